# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: podcast
description: Plans an episode from its sources, writes a script for two voices, and publishes it after an approval.
inputs:
  sources: {type: file, default: sources, description: A folder with chapters/ and questions/.}
  minutes: {type: number, default: 5, description: The longest that the episode may run.}
outputs:
  script: ${{ steps.episode.steps.script.files.text }}

steps:
  # Adds a step for each chapter. Each of those adds steps of its own, for the questions that it finds.
  episode:
    with:
      sources: ${{ inputs.sources }}
    assets: [plan_episode.sh]
    run: [sh, "${{ assets }}/plan_episode.sh", "${{ inputs.sources }}"]
    output: {type: object}
    plan: [plan_chapter, speak, join]

  timing:
    needs: [episode]
    with:
      script: ${{ steps.episode.steps.script.files.text }}
    # People speak about 150 words a minute.
    run: |
      LC_ALL=C awk '{ words += NF } END { printf "{\"minutes\": %.1f}", words / 150 }' text.md
    output:
      type: object
      required: [minutes]
      properties:
        minutes: {type: number}
    gate: output.minutes <= inputs.minutes
    on_fail:
      - halt: The script runs for ${{ output.minutes }} minutes, and the slot is ${{ inputs.minutes }}.

  publish:
    needs: [timing]
    approval: required
    with:
      script: ${{ steps.episode.steps.script.files.text }}
    run: [cp, text.md, "${{ workspace }}/published/episode.md"]
    write_scope: [published/]
