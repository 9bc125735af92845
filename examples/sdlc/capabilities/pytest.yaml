# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Runs one file of tests against the code, and measures how much of the code it reaches.
input:
  type: object
  required: [code, tests]
  properties:
    code: {type: file}
    tests: {type: file}
run:
  - pytest
  - ${{ inputs.tests }}
  - --quiet
  - --tb=short
  - --continue-on-collection-errors    # a module that does not import is a failed test, with its reports
  - --override-ini=pythonpath=${{ inputs.code }}
  - --junitxml=junit.xml
  - --cov=${{ inputs.code }}
  - --cov-report=xml:coverage.xml
reports: {junit: junit.xml, cobertura: coverage.xml}
timeout: 3m
