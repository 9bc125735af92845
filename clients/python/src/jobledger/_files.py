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
from ._values import plain, refuse
from .types import FileRef

_EMPTY_FOLDER = b"{}"


async def store_bytes(http: Http, data: bytes, path: str) -> FileRef:
    stored = await http.json(Request("POST", "/v1/artifacts", upload=(len(data), lambda: [data])))
    return {"path": path, "sha256": stored["sha256"], "size": stored["size"]}


async def store_path(http: Http, source: Path, path: str) -> FileRef:
    if not source.is_dir():
        return await _store_file(http, source, path)
    manifest: dict[str, Any] = {}
    root = source.resolve()
    members = await http.io.call(lambda: dict(_members_of(root)))
    # In the order and form of RFC 8785, so that a folder has one digest whoever stores it.
    for name in sorted(members, key=lambda name: name.encode("utf-16-be")):
        entry = members[name]
        if "link" in entry:
            file = await store_bytes(http, entry["link"].encode(), name)
        elif "folder" in entry:
            file = await store_bytes(http, _EMPTY_FOLDER, name)
        else:
            file = await _store_file(http, root / name, name)
            entry = {"executable": True} if "type" in file else {}
        manifest[name] = {**entry, "sha256": file["sha256"], "size": file["size"]}
    listing = json.dumps(manifest, ensure_ascii=False, separators=(",", ":")).encode()
    folder = await store_bytes(http, listing, path)
    folder["size"], folder["type"] = sum(entry["size"] for entry in manifest.values()), "folder"
    return folder


async def store_within(http: Http, value: Any, pointer: str = "") -> Any:
    """`value` as JSON, with each `Path` in it stored and replaced by a reference."""
    references: list[tuple[Path, dict[str, Any]]] = []

    def refer(other: Any, at: str) -> dict[str, Any]:
        if not isinstance(other, Path):
            refuse(other, at)
        references.append((other, {}))
        return references[-1][1]

    converted = plain(value, pointer, refer)
    for source, reference in references:
        reference.update(await store_path(http, source, os.path.basename(os.path.abspath(source))))
    return converted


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
        _make_folders(folder, path)
        for name, entry in json.loads(await read(http, file["sha256"])).items():
            member: FileRef = {"path": name, "sha256": entry["sha256"]}
            if entry.get("folder"):
                if entry["sha256"] != hashlib.sha256(_EMPTY_FOLDER).hexdigest():
                    raise errors.BadInput(f"{name!r} is not an empty folder")
                member["type"] = "folder"
            elif entry.get("link") is not None:
                member["type"] = "link"
            elif entry.get("executable"):
                member["type"] = "executable"
            await restore(http, member, target)
        return target
    _make_folders(folder, path.parent)
    if file.get("type") == "link":
        leads_to = (await read(http, file["sha256"])).decode(errors="replace")
        if not _stays_inside(file["path"], leads_to):
            raise errors.BadInput(f"the link {file['path']!r} leaves its folder")
        target.unlink(missing_ok=True)
        target.symlink_to(leads_to)
        return target
    # Under another name until it is whole, and never written through a link.
    draft = target.with_name(f".{os.urandom(8).hex()}")
    mode = 0o777 if file.get("type") == "executable" else 0o666
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as copy:
            await _copy(http, file["sha256"], copy)
        return draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def digest_of(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as source:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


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


def _members_of(root: Path, within: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """The files, links and empty folders in a folder, apart from ledgers. No link is followed."""
    paths = [path for path in (root / within).iterdir() if path.name != ".jobledger"]
    if within and not paths:
        yield within.removesuffix("/"), {"folder": True}
    for path in paths:
        name = within + path.name
        if path.is_symlink():
            yield name, {"link": _link_target(root, name)}
        elif path.is_dir():
            yield from _members_of(root, f"{name}/")
        else:
            yield name, {}


def _link_target(root: Path, name: str) -> str:
    """A link that stays inside only while the folder is where it is gets the relative path to that place."""
    link = root / name
    written = os.readlink(link)
    if _stays_inside(name, written):
        return written
    if not link.exists() or not link.resolve().is_relative_to(root):
        raise errors.BadInput(f"cannot store {link}: it is a link that leaves the folder")
    return os.path.relpath(link.resolve(), link.parent)


def _stays_inside(path: str, target: str) -> bool:
    """Whether a link climbs no higher than its own depth, and only before it descends.

    Any chain of such links stays in the folder. `a/../b` would climb from wherever a link `a` leads.
    """
    if not target or target.startswith("/") or "\0" in target:
        return False
    steps = PurePosixPath(target).parts
    climbs = steps.count("..")
    return climbs < len(PurePosixPath(path).parts) and ".." not in steps[climbs:]


def _make_folders(root: Path, path: PurePosixPath) -> None:
    """Makes each folder of `path` under `root`, never through a link."""
    root.mkdir(parents=True, exist_ok=True)
    folder = root
    for name in path.parts:
        folder /= name
        if folder.is_symlink() or folder.is_file():
            raise errors.BadInput(f"{folder} is a link or a file, where a folder must go")
        folder.mkdir(exist_ok=True)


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
