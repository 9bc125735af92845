# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: summarise
description: Summarises one article, and tries again if the summary is too long.
max_reworks: 2
inputs:
  article: {type: object}
outputs:
  summary: ${{ steps.write.output.summary }}

steps:
  write:
    with:
      article: ${{ inputs.article }}
    prompt: |
      Summarise this article in one sentence of at most 140 characters. Use only what it says.

      # {{ article.title }}

      {{ article.text }}
    output: {summary: string}
    gate: size(output.summary) > 0 && size(output.summary) <= 140
    on_fail:
      - rework: write
