# yaml-language-server: $schema=../../schemas/workflow.schema.json
name: daily
description: Gathers what is new in a feed each morning, and summarises each item.
schedule: {cron: "0 7 * * *", timezone: Asia/Tokyo}
defaults: {timeout: 5m}
inputs:
  feed: {type: string, default: feeds/news.xml, description: "An RSS or Atom feed: a file under feeds/, or a URL."}
  seen: {type: file, required: false, from: {last: daily, output: seen}}
outputs:
  digest: ${{ steps.digest.files.digest }}
  seen: ${{ steps.digest.files.seen }}
  summaries: ${{ steps.digest.output.summaries }}
metrics:
  new: size(steps.gather.output.items)
  summarised: size(steps.digest.output.summaries)

steps:
  gather:
    with:
      feed: ${{ inputs.feed }}
      seen: ${{ inputs.?seen }}
    assets: [scripts/gather.py]
    read_scope: [feeds/]
    run: [python3, "${{ assets }}/scripts/gather.py"]
    output:
      items:
        type: array
        items: {type: object, required: [id, title, link, text]}
    retry: 2
    # The feed changes although the step's inputs do not.
    reuse: false

  each:
    needs: gather
    for_each: ${{ steps.gather.output.items }}
    workflow: summarise.yaml
    with:
      article: ${{ item }}
    # One bad item does not cost the morning's digest.
    on_fail: ignore

  # Only an item that has a summary counts as seen, so the others are tried again tomorrow.
  digest:
    needs: each
    with:
      date: ${{ run.date }}
      items: ${{ steps.gather.output.items }}
      results: ${{ steps.each.output }}
      seen: ${{ inputs.?seen }}
    assets: [scripts/digest.py]
    run: [python3, "${{ assets }}/scripts/digest.py"]
    output:
      summaries: {type: array}
    files:
      digest: digest.md
      seen: {path: seen.json, schema: {type: array, items: {type: string}}}
