"""Prints the items of an RSS or Atom feed that have not been seen."""

import json
import os
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen
from xml.etree import ElementTree

# This status interrupts the run rather than failing it, so that it can be resumed.
OUTAGE = 75


def read(feed: str) -> bytes:
    if not feed.startswith(("http://", "https://")):
        return Path(os.environ["JOBLEDGER_WORKSPACE"], feed).read_bytes()
    try:
        with urlopen(feed, timeout=60) as reply:
            return bytes(reply.read())
    except OSError as error:
        print(f"cannot fetch {feed}: {error}", file=sys.stderr)
        is_our_mistake = isinstance(error, HTTPError) and error.code < 500 and error.code != 429
        sys.exit(1 if is_our_mistake else OUTAGE)


def text(entry: ElementTree.Element, *names: str) -> str:
    """The text of the first of these elements that has any."""
    for name in names:
        for element in entry.iterfind("{*}" + name):
            found = "".join(element.itertext()).strip() or element.get("href")
            if found:
                return found
    return ""


inputs = json.load(sys.stdin)
seen = set(json.loads(Path(inputs["seen"]["path"]).read_bytes())) if "seen" in inputs else set()
root = ElementTree.fromstring(read(inputs["feed"]))
items = []
for entry in root.findall(".//{*}item") + root.findall(".//{*}entry"):
    item = {
        "id": text(entry, "guid", "id", "link", "title"),
        "title": text(entry, "title"),
        "link": text(entry, "link"),
        "text": text(entry, "encoded", "content", "description", "summary"),
    }
    if item["id"] not in seen:
        seen.add(item["id"])
        items.append(item)
print(json.dumps({"items": items}))
