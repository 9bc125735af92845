# yaml-language-server: $schema=../../schemas/host.schema.json
workspace: shop # the repository that a server's runs work on; `run` takes --workspace
agents:
  coder:
    run: [python3, ./agent.py] # scripted; docs/coding-agents.md has the settings of real ones
    allow: [read, search, edit] # any other request waits for a person
