# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: publish
description: Copies a report to published/, once a person has approved those very bytes.
inputs:
  report: {type: file}

steps:
  publish:
    approval: required
    with:
      report: ${{ inputs.report }}
    run: [cp, --, "${{ inputs.report }}", "${{ workspace }}/published/"]
    write_scope: [published/]
