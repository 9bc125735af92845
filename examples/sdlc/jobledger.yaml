# yaml-language-server: $schema=../../schemas/host.schema.json
# The key comes from ANTHROPIC_API_KEY. With a Claude subscription, write `provider: claude_cli` instead.
# Prices are dollars per million tokens: compare them with the provider's list before you trust a cost.
models:
  haiku:
    provider: anthropic
    id: claude-haiku-5-5
    requests_per_minute: 50
    price: {input: 0.10, output: 0.50}
  sonnet:
    provider: anthropic
    id: claude-sonnet-5-5
    requests_per_minute: 50
    price: {input: 2, output: 10}
  opus:
    provider: anthropic
    id: claude-opus-5-5
    requests_per_minute: 50
    price: {input: 4, output: 20}

# A step climbs one rung of its ladder each time a rework names it.
lineups:
  haiku: {models: [haiku]}
  sonnet: {models: [sonnet]}
  opus: {models: [opus]}
  recommended: {models: [sonnet, opus]}
  adaptive: {models: [haiku, sonnet, opus]}
  default: {models: [sonnet]}
