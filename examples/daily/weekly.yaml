# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: weekly
description: Makes a report and a podcast script from the week's summaries.
schedule: {cron: "0 9 * * 0", timezone: Asia/Tokyo}
inputs:
  days: {type: array, default: [], from: {all: daily, since: 7d, output: summaries}}
outputs:
  report: ${{ steps.report.files.report }}
  script: ${{ steps.render.files.script }}

steps:
  report:
    if: inputs.days.exists(day, size(day) > 0)
    with:
      days: ${{ inputs.days }}
    prompt: |
      Write this week's report in Markdown. Group the items by theme, and use only what they say.

      {% for day in days %}{% for item in day %}
      - {{ item.title }} ({{ item.link }}): {{ item.summary }}
      {% endfor %}{% endfor %}
    files: {report: report.md}

  length:
    needs: report
    with:
      report: ${{ steps.report.files.report }}
    ask: How many minutes should this week's episode run?
    output:
      minutes: {type: integer, minimum: 1, maximum: 60}
    timeout: 2h
    default: {minutes: 10}

  script:
    needs: length
    with:
      report: ${{ steps.report.files.report }}
      minutes: ${{ steps.length.output.minutes }}
    prompt: |
      Turn this report into a talk between a host and a guest, of at most {{ minutes * 150 }} words.

      {{ report }}
    files:
      lines:
        path: lines.json
        schema:
          type: array
          minItems: 2
          items:
            type: object
            required: [speaker, text]
            properties:
              speaker: {enum: [host, guest]}
              text: {type: string}

  render:
    needs: script
    with:
      lines: ${{ steps.script.files.lines }}
    assets: [scripts/render.py]
    run: [python3, "${{ assets }}/scripts/render.py"]
    output: {minutes: number}
    files: {script: script.md}
    gate: output.minutes <= steps.length.output.minutes
    # A week with no news has no episode.
    optional: true
    on_fail:
      - rework: script
      - halt: The script still runs for ${{ output.minutes }} minutes.
