description: Lists the ids in a requirements document that no passing test names.
worker: jobledger.traceability
input:
  type: object
  required: [requirements, tests]
  additionalProperties: false
  properties:
    requirements: {type: file}
    tests:
      description: The `output.tests` of a step with a JUnit report, or a list of them.
      type: [object, array]
      required: [cases]
      items: {type: object, required: [cases]}
    pattern:
      description: A regular expression that matches one id.
      type: string
output:
  type: object
  required: [required, covered, missing, percent]
  additionalProperties: false
  properties:
    required: {type: array, items: {type: string}}
    covered: {type: array, items: {type: string}}
    missing: {type: array, items: {type: string}}
    percent: {type: number}
