# yaml-language-server: $schema=../../../schemas/capability.schema.json
description: Prints each line of the notes that holds a word, after the name of its note.
input:
  word: {type: string, minLength: 1}
env: {WORD: "${{ inputs.word }}"}
# grep exits with 1 when nothing matches, which is an answer and no failure.
run: grep -iFH -e "$WORD" -- *.md || [ $? = 1 ]
workdir: notes
network: false
