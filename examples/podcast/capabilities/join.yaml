# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Joins texts in order.
input:
  type: object
  required: [parts]
  properties:
    parts: {type: array, items: {type: file}}
# Every part is called text.md, so each is put in a folder of its own. Standard input says where.
run: |
  tr ',' '\n' | sed -n 's/.*"path":"\([^"]*\)".*/\1/p' | xargs cat > joined
  mv joined text.md
files: {text: text.md}
