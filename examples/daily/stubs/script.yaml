# yaml-language-server: $schema=../../../schemas/stub.schema.json
# A scripted reply.
files:
  lines:
    text: |
      [
        {"speaker": "host", "text": "Welcome back. What has changed at the harbour this week?"},
        {"speaker": "guest", "text": "We can watch the tide minute by minute, and the eelgrass has spread fourfold."},
        {"speaker": "host", "text": "And for those of us who stay dry?"},
        {"speaker": "guest", "text": "An earlier ferry, and fish on Sundays."}
      ]
