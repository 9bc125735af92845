# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Saves a finding as a new note. It fails if a note has that name already.
input:
  name: {type: string, pattern: "^[a-z0-9-]+\\.md$"}
  text: string
env: {NAME: "${{ inputs.name }}", TEXT: "${{ inputs.text }}"}
run: |
  set -o noclobber
  printf '%s\n' "$TEXT" > "$NAME"
  echo "saved $NAME"
workdir: notes
write_scope: notes/
network: false
