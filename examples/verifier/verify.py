#!/usr/bin/env python3
"""Verify a ledger without jobledger, by docs/format.md alone.

    python3 verify.py FOLDER [CHECKPOINT PUBLIC_KEY]

It only reads, so use it on a ledger that is at rest, such as a backup. A checkpoint's signature
needs the `cryptography` package, a sealed segment the program `zstd`, and everything else only the
standard library.
"""

import json
import re
import subprocess
import sys
from base64 import b64decode
from collections.abc import Iterator
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any, NoReturn

LINE = re.compile(rb'(.*?),"hash":"([0-9a-f]{64})"(.*)\n')
ERASED = re.compile(rb',"erased":"([0-9a-f]{64})" *}')

Event = dict[str, Any]


def fail(position: int, fault: str) -> NoReturn:
    sys.exit(f"damaged at position {position}: {fault}")


def chained(line: bytes, previous: bytes) -> bytes | None:
    """The line's hash, if it is whole and follows `previous`."""
    if parts := LINE.fullmatch(line):
        head, claimed, body = parts.groups()
        erased = ERASED.fullmatch(body)
        digest = bytes.fromhex(erased[1].decode()) if erased else sha256(body).digest()
        found = sha256(previous + digest + head).digest()
        return found if found.hex().encode() == claimed else None
    return None


def is_incomplete(line: bytes, previous: bytes, position: int, later: Iterator[bytes]) -> bool:
    is_cut = not line.endswith(b"\n") and not chained(line[:-1] + b"\n", previous)
    has_hole = bool(re.search(rb"\A[\0\t]|[\0\t]{2}|[\0\t]\Z", line))
    ends = (re.search(rb',"end":(\d+),"hash":"', other) for other in later)
    return (is_cut or has_hole) and not any(end and int(end[1]) >= position for end in ends)


def segments(folder: Path) -> Iterator[bytes]:
    """The bytes of each segment, in order. If one has two files, the plain one counts."""
    files = [*folder.glob("log/*.jsonl.zst"), *folder.glob("log/*.jsonl")]
    for position, file in sorted({int(file.name.split(".")[0]): file for file in files}.items()):
        if file.suffix == ".jsonl":
            yield file.read_bytes()
            continue
        unpacked = subprocess.run(["zstd", "-dc", "--", file], stdout=subprocess.PIPE, check=False)
        if unpacked.returncode or len(unpacked.stdout) != int(file.name.split(".")[1]):
            fail(position, "its sealed segment is unsound")
        yield unpacked.stdout


def events(folder: Path) -> Iterator[Event]:
    """The events of every whole commit."""
    lines = (line.rstrip(b"\t") for segment in segments(folder) for line in BytesIO(segment))
    previous, commit = bytes(32), []
    for position, line in enumerate(lines, 1):
        if not (found := chained(line, previous)):
            if is_incomplete(line, previous, position, lines):
                return
            fail(position, "the line does not match the chain")
        event = json.loads(line)
        if event["position"] != position:
            fail(position, "the event is out of order")
        previous = found
        commit.append(event)
        if "end" in event:
            yield from commit
            commit = []


def check_terms(event: Event, approvals: dict[str, tuple[Event, set[str]]]) -> None:
    """Follows each job's approval, as its last event and its approvers, and holds a start to its terms."""
    stream, position = event["stream"], event["position"]
    if "terms" in event:
        approvers: set[str] = set()
        if event["type"] == "approved":
            approvers = {event["actor"], *(approvals[stream][1] if stream in approvals else ())}
        approvals[stream] = event, approvers
    if event["type"] == "started" and stream in approvals:
        last, approvers = approvals.pop(stream)
        if last["approval"] != "valid" or len(approvers) < last["terms"]["count"]:
            fail(position, "the job started with too few approvals")
        # Times are all in one form, so they sort as text.
        if "due" in last and last["due"] <= event["at"]:
            fail(position, "the job started after its approval had expired")


def verify(folder: Path) -> tuple[str, list[bytes]]:
    """The ledger's id, and its events' hashes."""
    ledger_id, hashes = "", []
    # Each blank position, with the streams whose erasure would account for it.
    blank: dict[int, set[str]] = {}
    approvals: dict[str, tuple[Event, set[str]]] = {}
    for event in events(folder):
        check_terms(event, approvals)
        position, content = event["position"], event.get("content")
        hashes.append(bytes.fromhex(event["hash"]))
        if position == 1:
            if event["type"] != "ledger_created" or not content or content["format"] != 1:
                fail(position, "this is not format 1")
            ledger_id = content["ledger_id"]
        if "erased" in event:
            if event["stream"] == "ledger" and event["type"] != "artifact_stored":
                fail(position, "this kind of event is never erased")
            blank[position] = {event["stream"], f"run/{event.get('run_id', '')}"}
        if event["type"] == "erased":
            listed = set(event.get("erases", []))
            blank = {at: by for at, by in blank.items() if event["stream"] not in by and at not in listed}
        if event["type"] == "artifact_stored" and content:
            data = content["text"].encode() if "text" in content else b64decode(content["base64"])
            if sha256(data).hexdigest() != content["sha256"]:
                fail(position, "the artifact does not have its digest")
        if not all((folder / "artifacts" / name).exists() for name in event.get("large", {}).values()):
            fail(position, "a large value is missing")
    if blank:
        fail(min(blank), "no erasure accounts for its blank content")
    for file in folder.glob("artifacts/" + "[0-9a-f]" * 64):
        if sha256(file.read_bytes()).hexdigest() != file.name:
            sys.exit(f"the artifact {file.name} has changed")
    return ledger_id, hashes


def merkle_root(entries: list[bytes]) -> bytes:
    if len(entries) < 2:
        return sha256(b"".join(b"\0" + entry for entry in entries)).digest()
    left = 1 << ((len(entries) - 1).bit_length() - 1)
    return sha256(b"\1" + merkle_root(entries[:left]) + merkle_root(entries[left:])).digest()


def verify_checkpoint(note: str, public_key: str, ledger_id: str, hashes: list[bytes]) -> None:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    text, signatures = note.rsplit("\n\n", 1)
    name, _, key = public_key.strip().split("+", 2)
    ours = [line.split()[2] for line in signatures.splitlines() if line.startswith(f"— {name} ")]
    try:
        signature = b64decode(ours[0])[4:]
        Ed25519PublicKey.from_public_bytes(b64decode(key)[1:]).verify(signature, f"{text}\n".encode())
    except (IndexError, InvalidSignature):
        sys.exit("the checkpoint has no valid signature by this key")
    origin, size, root = text.splitlines()[:3]
    if origin != f"jobledger/{ledger_id}" or merkle_root(hashes[: int(size)]) != b64decode(root):
        sys.exit("the history is not the one that was signed")


def main() -> None:
    if len(sys.argv) not in (2, 4):
        sys.exit(__doc__)
    folder, *signed = map(Path, sys.argv[1:])
    ledger_id, hashes = verify(folder if folder.name == ".jobledger" else folder / ".jobledger")
    if not hashes:
        sys.exit(f"there is no ledger in {folder}")
    if signed:
        note, public_key = (file.read_text(encoding="utf-8") for file in signed)
        verify_checkpoint(note, public_key, ledger_id, hashes)
    print(f"verified {len(hashes)} events, head {hashes[-1].hex()}")


if __name__ == "__main__":
    main()
