# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: fix
description: A coding agent fixes a failing test. Its work is committed to a branch once a person approves the diff.
worktree: true
budget: {usd: 1}
inputs:
  task: string

steps:
  code:
    agent: coder
    prompt: "Make the tests pass. The task: {{ task }}"
    with:
      task: ${{ inputs.task }}
    workdir: .
    write_scope: [.]

  test:
    needs: [code]
    workdir: .
    run: python3 -B -m unittest
    on_fail:
      - rework: code
      - halt: No change has passed the tests.

  commit:
    needs: [test]
    approval: required
    with:
      task: ${{ inputs.task }}
    env:
      TASK: ${{ inputs.task }}
    workdir: .
    write_scope: [.]
    run: |
      git add --all
      git commit -qm "$TASK"
