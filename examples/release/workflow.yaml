# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: release
description: Tests, scans and builds a Python package, and releases the wheel once a person approves it.
inputs:
  package: {type: file, default: package, description: The folder that holds pyproject.toml.}
  requirements: {type: file, default: requirements.md}
outputs:
  wheels: ${{ steps.build.files.wheels }}

# Every check goes on after a failure, so one run shows all that is wrong.
steps:
  test:
    with:
      package: ${{ inputs.package }}
    env:
      PYTHONPATH: ${{ inputs.package }}/src
    run:
      - pytest
      - ${{ inputs.package }}/tests
      - --quiet
      - --continue-on-collection-errors    # a module that does not import is a failed test, and the rest still run
      - --junitxml=junit.xml
      - --cov=${{ inputs.package }}/src
      - --cov-report=xml
    reports: {junit: junit.xml, cobertura: coverage.xml}
    gate:
      - {name: tests, if: output.tests.passed > 0 && output.tests.failed == 0, weight: 4}
      - {name: coverage, if: output.coverage >= 90, weight: 2}
    on_fail: [continue]

  security:
    with:
      package: ${{ inputs.package }}
    run: [bandit, -q, -r, "${{ inputs.package }}/src", -f, sarif, -o, bandit.sarif]
    reports: {sarif: bandit.sarif}
    gate:
      - {name: security, if: output.findings.error + output.findings.warning == 0, weight: 2}
    on_fail: [continue]

  trace:
    needs: [test]
    uses: traceability
    with:
      requirements: ${{ inputs.requirements }}
      tests: ${{ steps.test.output.tests }}
    gate:
      - {name: requirements, if: size(output.missing) == 0, weight: 2}
    on_fail: [continue]

  build:
    with:
      package: ${{ inputs.package }}
    run: [python3, -m, flit_core.wheel, --outdir, wheels, "${{ inputs.package }}"]
    files: {wheels: wheels}

  release:
    needs: [test, security, trace, build]
    if: run.passed
    approval: required
    with:
      wheels: ${{ steps.build.files.wheels }}
    run: cp wheels/*.whl "$JOBLEDGER_WORKSPACE/dist/"
    write_scope: [dist/]
