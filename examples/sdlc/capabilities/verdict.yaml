# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Writes the release verdict from what the gates measured. No model has a part in it.
input:
  type: object
  required: [passed, score, reworks, gates]
  properties:
    passed: {type: boolean}
    score: {type: number}
    reworks: {type: integer}
    gates: {type: object, additionalProperties: {type: boolean}}
assets: [verdict.py]
run: [python3, "${{ assets }}/verdict.py"]
output:
  type: object
  required: [verdict, score]
  properties:
    verdict: {enum: [SHIP, HOLD]}
    score: {type: number}
files: {report: release.md}
