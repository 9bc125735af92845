# yaml-language-server: $schema=../../../schemas/stub.schema.json
# A scripted reply for the one new item.
output: {summary: "The fish market opens on Sunday mornings, for a trial of three months."}
