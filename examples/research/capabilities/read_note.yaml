# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Prints a whole note.
input:
  name: {type: string, pattern: "^[^/]+\\.md$", description: "The note's name, as search_notes prints it"}
run: [cat, --, "${{ inputs.name }}"]
workdir: notes
network: false
