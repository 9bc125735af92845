# yaml-language-server: $schema=../../schemas/host.schema.json
models:
  # It prints the reply that is scripted for each turn, whatever it is asked.
  scripted: {provider: command, run: [sh, -c, 'cat "replies/$JOBLEDGER_TURN.json"']}
  sonnet: {provider: anthropic, id: claude-sonnet-5-6}
lineups:
  default: {models: [scripted]}
  hosted: {models: [sonnet]}
