name: calculator
inputs:
  request: string
outputs:
  code: ${{ steps.implement.files.code }}
steps:
  design:
    prompt: prompts/design.md
    with:
      request: ${{ inputs.request }}
    files: {design: design.md}
  implement:
    needs: design
    prompt: Implement {{ design }}
    with:
      design: ${{ steps.design.files.design }}
    files: {code: calculator.py}
  write_tests:
    needs: implement
    frozen_to: design
    prompt: Write tests for {{ design }}
    with:
      design: ${{ steps.design.files.design }}
    files: {tests: test_calculator.py}
  unit:
    needs: [implement, write_tests]
    uses: pytest
    with:
      code: ${{ steps.implement.files.code }}
      tests: ${{ steps.write_tests.files.tests }}
    gate: output.tests.passed > 0 && output.tests.failed == 0 && output.coverage >= 50
    on_fail:
      - {if: stalled, call: analyst}
      - {rework: implement}
      - continue
  analyst:
    prompt: Say why this keeps failing. {{ feedback }}
    output: schemas/diagnosis.json
    then:
      - {if: output.verdict == "PATCH", rework: implement}
      - {if: output.verdict == "REPLAN", rework: design}
      - {if: output.verdict == "HALT", halt: "${{ output.report }}"}
  release:
    needs: unit
    if: run.passed
    approval: required
    with:
      code: ${{ steps.implement.files.code }}
    run: [cp, calculator.py, "${{ workspace }}/dist/"]
    write_scope: dist/
