"""Files and folders, to the ledger and back."""

import hashlib
import io
import json
import os
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import quote

from . import errors
from ._error import Error
from ._http import Http, Request, Retries
from ._io import CHUNK_BYTES
from .types import FileRef


async def store_bytes(http: Http, data: bytes, path: str) -> FileRef:
    stored = await http.json(Request("POST", "/v1/artifacts", upload=(len(data), lambda: [data])))
    return {"path": path, "sha256": stored["sha256"], "size": stored["size"]}


async def store_path(http: Http, source: Path, path: str) -> FileRef:
    if not source.is_dir():
        return await _store_file(http, source, path)
    manifest: dict[str, Any] = {}
    names = await http.io.call(lambda: list(_names_in(source.resolve())))
    # In the order and form of RFC 8785, so that a folder has one digest whoever stores it.
    for name in sorted(names, key=lambda name: name.encode("utf-16-be")):
        file = await _store_file(http, source / name, name)
        mode = {"executable": True} if "type" in file else {}
        manifest[name] = {**mode, "sha256": file["sha256"], "size": file["size"]}
    listing = json.dumps(manifest, ensure_ascii=False, separators=(",", ":")).encode()
    folder = await store_bytes(http, listing, path)
    folder["size"], folder["type"] = sum(entry["size"] for entry in manifest.values()), "folder"
    return folder


async def store_within(http: Http, value: Any) -> Any:
    """`value`, with each `Path` in it stored and replaced by a reference."""
    if isinstance(value, Path):
        return await store_path(http, value, os.path.basename(os.path.abspath(value)))
    if isinstance(value, dict):
        return {name: await store_within(http, field) for name, field in value.items()}
    if isinstance(value, list | tuple):
        return [await store_within(http, item) for item in value]
    return value


async def read(http: Http, sha256: str) -> bytes:
    target = io.BytesIO()
    await _copy(http, sha256, target)
    return target.getvalue()


async def restore(http: Http, file: FileRef, folder: Path) -> Path:
    path = PurePosixPath(file["path"])
    if path.is_absolute() or ".." in path.parts:
        raise errors.BadInput(f"the path {file['path']!r} leaves its folder")
    target = folder / path
    if file.get("type") == "folder":
        target.mkdir(parents=True, exist_ok=True)
        for name, entry in json.loads(await read(http, file["sha256"])).items():
            member: FileRef = {"path": name, "sha256": entry["sha256"]}
            member["type"] = "executable" if entry.get("executable") else "file"
            await restore(http, member, target)
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    # Under another name until it is whole, and never written through a link.
    draft = target.with_name(f".{os.urandom(8).hex()}")
    mode = 0o777 if file.get("type") == "executable" else 0o666
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as copy:
            await _copy(http, file["sha256"], copy)
        return draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


async def _store_file(http: Http, source: Path, path: str) -> FileRef:
    if not source.is_file() or not os.access(source, os.R_OK):
        raise errors.BadInput(f"cannot store {source}: it is not a file that can be read")
    facts = source.stat()

    def chunks() -> Iterator[bytes]:
        with source.open("rb") as file:
            left = facts.st_size
            while chunk := file.read(min(left, 4 * CHUNK_BYTES)):
                left -= len(chunk)
                yield chunk
            if left or file.read(1):
                raise errors.BadInput(f"{source} changed while it was being stored")

    stored = await http.json(Request("POST", "/v1/artifacts", upload=(facts.st_size, chunks)))
    file: FileRef = {"path": path, "sha256": stored["sha256"], "size": stored["size"]}
    if facts.st_mode & 0o100:
        file["type"] = "executable"
    return file


def _names_in(root: Path, within: str = "") -> Iterator[str]:
    """The files in a folder, apart from ledgers. A link is followed only if it stays inside."""
    for path in (root / within).iterdir():
        real = path.resolve()
        if path.is_symlink() and (root not in real.parents or real in path.parents):
            raise errors.BadInput(f"cannot store {path}: it is a link that leaves the folder, or a loop")
        if not path.is_dir():
            yield within + path.name
        elif path.name != ".jobledger":
            yield from _names_in(root, f"{within}{path.name}/")


async def _copy(http: Http, sha256: str, target: BinaryIO) -> None:
    request = Request("GET", f"/v1/artifacts/{quote(sha256, '')}")
    retries = Retries(http, request)
    while True:
        digest = hashlib.sha256()
        target.seek(0)
        target.truncate()
        try:
            with closing(await http.begin(request, retries)) as exchange:
                while chunk := await exchange.read():
                    digest.update(chunk)
                    _write(target, chunk)
            break
        except (OSError, Error) as cause:
            await retries.pause_or_raise(cause)
    if digest.hexdigest() != sha256:
        raise errors.Damaged(f"the server sent other bytes for the artifact {sha256}")


def _write(target: BinaryIO, chunk: bytes) -> None:
    try:
        target.write(chunk)
    except OSError as cause:
        # A full disk must not pass for a broken connection.
        raise errors.Io(f"cannot write a file: {cause}") from cause
