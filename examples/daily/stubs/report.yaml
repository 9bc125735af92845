# yaml-language-server: $schema=../../../schemas/stub.schema.json
# A scripted reply.
files:
  report:
    text: |
      # The week at the harbour

      ## The water

      A radar gauge reports the tide every minute, and eelgrass has spread to four hectares.

      ## Getting about

      The first ferry will leave at 6:10, and the fish market is trying Sunday mornings.
