# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: research
description: Answers a question from a folder of notes.
inputs:
  question: {type: string, default: Can the ferry land at low water?}
outputs:
  answer: ${{ steps.research.output.answer }}
  sources: ${{ steps.research.output.sources }}

steps:
  research:
    system: >-
      You answer from the notes alone, and name each note that you rely on.
      If the answer takes more than one note, save it as a new one.
    prompt: "{{ question }}"
    with: {question: "${{ inputs.question }}"}
    tools: [search_notes, read_note, {uses: save_note, approval: required}]
    max_turns: 10
    output:
      answer: string
      sources: {type: array, items: {type: string}}
    gate: size(output.sources) > 0
