# yaml-language-server: $schema=../../schemas/host.schema.json
workspace: shop # the repository that the server's runs work on
