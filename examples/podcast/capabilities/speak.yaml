# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Gives the paragraphs of a source to two voices in turn. A `prompt` could stand here instead.
input:
  type: object
  required: [sources, source]
  properties:
    sources: {type: file}
    source: {type: string}
env:
  SOURCE: ./${{ inputs.sources }}/${{ inputs.source }}
run: |
  tr -d '\r' < "$SOURCE" > source
  awk 'BEGIN { RS = ""; ORS = "\n\n" }
    /^Question:/ { next }
    /^#/ { print; next }
    { print (turns++ % 2 ? "**Guest:** " : "**Host:** ") $0 }' source > text.md
files: {text: text.md}
