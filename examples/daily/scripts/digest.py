"""Writes the morning's digest, and adds what it holds to the items that have been seen."""

import json
import sys
from pathlib import Path

inputs = json.load(sys.stdin)
seen = json.loads(Path(inputs["seen"]["path"]).read_bytes()) if "seen" in inputs else []
summaries = []
lines = []
for index, item in enumerate(inputs["items"]):
    result = inputs["results"][index]
    heading = f"- [{item['title']}]({item['link']})"
    if result is None:
        lines.append(f"{heading}: no summary yet")
        continue
    lines.append(f"{heading}: {result['summary']}")
    summaries.append({"title": item["title"], "link": item["link"], "summary": result["summary"]})
    seen.append(item["id"])

body = "\n".join(lines) or "Nothing is new."
Path("digest.md").write_text(f"# {inputs['date']}\n\n{body}\n", encoding="utf-8")
Path("seen.json").write_text(json.dumps(seen))
print(json.dumps({"summaries": summaries}))
