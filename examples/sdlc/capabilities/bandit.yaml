# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Looks for security faults in Python code. HIGH severity and a file that does not parse are errors.
input:
  type: object
  required: [code]
  properties:
    code: {type: file}
# The code under test gets no say: neither its `# nosec` comments nor a `.bandit` file count.
run: [bandit, --recursive, "${{ inputs.code }}", --ignore-nosec, --ini, /dev/null, --format, sarif, --output, bandit.sarif]
reports: {sarif: bandit.sarif}
timeout: 3m
