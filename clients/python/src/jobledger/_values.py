"""Python's values as JSON. Neither pydantic nor numpy is imported: their values are known by their shape."""

import dataclasses
import json
import math
import os
import reprlib
from collections import deque
from collections.abc import Callable, Mapping, MappingView, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn
from uuid import UUID

from . import errors

# Deeper than the server reads, and shallow enough that a value which holds itself leaves stack to say so.
DEPTH_MAX = 200

Fallback = Callable[[Any, str], Any]
"""Takes a value that has no JSON form, and its JSON Pointer. It returns a stand-in, or raises."""

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def refuse(value: object, pointer: str) -> NoReturn:
    hint = "convert it to text, a finite number, a list or a dict"
    if isinstance(value, os.PathLike):
        hint = "for the file's bytes, put `client.store(path)` there; for its name, `str(path)`"
    elif isinstance(value, bytes):
        hint = "put `client.store(data)` there, or decode it"
    message = f"{reprlib.repr(value)} at {pointer or '/'} is not JSON"
    raise errors.BadInput(message, hint, {"paths": [pointer]})


def dumps(value: Any) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError):
        # Most values are JSON already, and the encoder alone is much quicker than the walk.
        return _encode(plain(value))


def plain(value: Any, pointer: str = "", fallback: Fallback = refuse) -> Any:
    """A copy of `value` that holds only JSON's types, and what `fallback` returns."""
    if value is None or type(value) in (str, int, bool):
        return value
    if pointer.count("/") > DEPTH_MAX:
        raise errors.BadInput(f"the value at {pointer[:60]}… holds itself, or is nested too deeply")
    if type(value) is float:
        return value if math.isfinite(value) else fallback(value, pointer)
    if isinstance(value, Mapping):
        return _object(value, pointer, fallback)
    if isinstance(value, list | tuple | deque | range | ValuesView | Set):
        items = [plain(item, f"{pointer}/{index}", fallback) for index, item in enumerate(value)]
        # A set's order differs from one process to the next, and equal values must be recorded alike.
        is_unordered = isinstance(value, Set) and not isinstance(value, MappingView)
        return sorted(items, key=repr) if is_unordered else items
    simpler = _simpler(value)
    if type(simpler) is type(value):
        return fallback(value, pointer)
    return plain(simpler, pointer, fallback)


def _object(value: Mapping[Any, Any], pointer: str, fallback: Fallback) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, field in value.items():
        name = plain(key, pointer, fallback)
        if not isinstance(name, str):
            name = dumps(name)
        if name in fields:
            raise errors.BadInput(f"two keys at {pointer or '/'} are both {name!r} in JSON")
        escaped = name.replace("~", "~0").replace("/", "~1")
        fields[name] = plain(field, f"{pointer}/{escaped}", fallback)
    return fields


def _simpler(value: Any) -> Any:
    """One step towards JSON, or `value` itself if none is known."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if hasattr(kind, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if hasattr(kind, "tolist"):
        # numpy would give a time in nanoseconds as a bare count.
        is_time = getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m")
        return (value.astype(str) if is_time else value).tolist()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    return value
