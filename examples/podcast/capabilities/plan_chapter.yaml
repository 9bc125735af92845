# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Plans the narration of a chapter, and an answer to each listener's question that it names.
input:
  type: object
  required: [sources, chapter]
  properties:
    sources: {type: file}
    chapter: {type: string}
assets: [plan_chapter.sh]
run: [sh, "${{ assets }}/plan_chapter.sh", "${{ inputs.sources }}", "${{ inputs.chapter }}"]
output: {type: object}
