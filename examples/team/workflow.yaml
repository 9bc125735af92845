# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: fix
description: An agent writes a patch. It is tested, and committed to a branch once a person approves it.
worktree: true
inputs:
  task: string

steps:
  # A worker may be on any machine, so it gets the code as files.
  export:
    workdir: .
    run: git checkout-index --all --prefix="$JOBLEDGER_FOLDER/source/"
    files: {source: source}

  code:
    needs: [export]
    worker: coding
    with:
      task: ${{ inputs.task }}
      source: ${{ steps.export.files.source }}
    files: {patch: change.patch}

  test:
    needs: [code]
    with:
      patch: ${{ steps.code.files.patch }}
    workdir: .
    write_scope: [.]
    run: |
      git reset -q --hard    # a rework starts afresh
      git clean -qfd
      git apply "$JOBLEDGER_FOLDER/change.patch"
      python3 -B -m unittest
    on_fail:
      - rework: code
      - halt: No patch has passed the tests.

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
