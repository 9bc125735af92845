"""Writes a podcast's lines as a script to read aloud, and prints how long that takes."""

import json
import sys
from pathlib import Path

WORDS_A_MINUTE = 150

lines = json.loads(Path(json.load(sys.stdin)["lines"]["path"]).read_bytes())
script = "\n\n".join(f"**{line['speaker'].title()}:** {line['text']}" for line in lines)
Path("script.md").write_text(script + "\n", encoding="utf-8")
words = sum(len(line["text"].split()) for line in lines)
print(json.dumps({"minutes": round(words / WORDS_A_MINUTE, 1)}))
