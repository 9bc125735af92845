# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: notes
description: Turns a folder of dated notes into a weekly report and a to-do list.
inputs:
  notes:
    type: file
    default: notes
    description: A folder of Markdown or text files whose names start with their date.
  until:
    type: string
    default: latest
    pattern: "^(latest|[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01]))$"
    description: The last day of the week to report on.
outputs:
  report: ${{ steps.report.files.report }}
  todo: ${{ steps.todo.files.todo }}

steps:
  read:
    with:
      notes: ${{ inputs.notes }}
      until: ${{ inputs.until }}
    assets: [scripts/read.sh]
    run: [sh, "${{ assets }}/scripts/read.sh", "${{ inputs.notes }}", "${{ inputs.until }}"]
    files: {lines: lines.tsv}
    output:
      type: object
      required: [from, until, notes, undated]
      properties:
        from: {type: string}
        until: {type: string}
        notes: {type: integer}
        undated: {type: array, items: {type: string}}

  # These three run side by side, each in a fresh folder that holds only lines.tsv.
  tasks:
    needs: [read]
    with:
      lines: ${{ steps.read.files.lines }}
    assets: [scripts/tasks.sh]
    run: [sh, "${{ assets }}/scripts/tasks.sh", "${{ steps.read.output.until }}"]
    files: {open: open.tsv, done: done.md}
    output:
      type: object
      required: [open, overdue, done]
      properties:
        open: {type: integer}
        overdue: {type: integer}
        done: {type: integer}

  topics:
    needs: [read]
    with:
      lines: ${{ steps.read.files.lines }}
    assets: [scripts/topics.sh]
    run: [sh, "${{ assets }}/scripts/topics.sh"]
    files: {topics: topics.md}

  decisions:
    needs: [read]
    with:
      lines: ${{ steps.read.files.lines }}
    assets: [scripts/decisions.sh]
    run: [sh, "${{ assets }}/scripts/decisions.sh"]
    files: {decisions: decisions.md}

  # A report that left out a note would mislead, so nothing is written unless both hold.
  complete:
    needs: [read, tasks, topics, decisions]
    gate:
      - {name: week_has_notes, if: steps.read.output.notes > 0}
      - {name: every_note_is_dated, if: size(steps.read.output.undated) == 0}
    on_fail:
      - halt: >-
          Notes in the week: ${{ steps.read.output.notes }}.
          Files whose names do not start with a date: ${{ steps.read.output.undated }}.

  report:
    needs: [complete]
    with:
      done: ${{ steps.tasks.files.done }}
      topics: ${{ steps.topics.files.topics }}
      decisions: ${{ steps.decisions.files.decisions }}
    env:
      WEEK: ${{ steps.read.output.from }} to ${{ steps.read.output.until }}
      NOTES: ${{ steps.read.output.notes }}
      DONE: ${{ steps.tasks.output.done }}
      OPEN: ${{ steps.tasks.output.open }}
      OVERDUE: ${{ steps.tasks.output.overdue }}
    assets: [scripts/report.sh]
    run: [sh, "${{ assets }}/scripts/report.sh"]
    files: {report: report.md}

  todo:
    needs: [complete]
    with:
      open: ${{ steps.tasks.files.open }}
    assets: [scripts/todo.sh]
    run: [sh, "${{ assets }}/scripts/todo.sh"]
    files: {todo: todo.md}
