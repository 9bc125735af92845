# yaml-language-server: $schema=../../../schemas/stub.schema.json
# Scripted replies: one for each of the three items, and then one for the rework of the second.
- output: {summary: "A radar gauge on the north pier reports the tide every minute, as open data."}
- output:
    summary: >-
      From next month the first ferry of the day will leave half an hour earlier than it does at present, so that its
      passengers can meet the early train, while the last ferry keeps its time.
- output: {summary: "Eelgrass covers four hectares of the bay, up from one five years ago."}
- output: {summary: "From next month the first ferry leaves at 6:10, to meet the early train."}
