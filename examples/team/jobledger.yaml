# yaml-language-server: $schema=../../schemas/host.schema.json
workspace: shop # the repository that the server's runs work on
hidden: [tokens] # an agent's code runs in `test`, and must not read these
