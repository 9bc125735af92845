"""Brings an argument in line with what was approved.

Only the parts that differ are made anew, since a record is not the whole value: it has stars for a secret,
and text for a date.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args, get_origin, is_typeddict

from ._typed import hints_of, recorded_names, typed


def amended(value: Any, recorded: Any, approved: Any, hint: Any) -> Any:
    """`value`, whose JSON is `recorded`, or a copy of it whose JSON is `approved`."""
    if _is_same(recorded, approved):
        return value
    kind = type(value)
    if isinstance(recorded, dict) and isinstance(approved, dict):
        if kind is dict:
            return _dict(value, recorded, approved, hint)
        if (changes := _changed_fields(value, recorded, approved)) is not None:
            if dataclasses.is_dataclass(kind):
                return dataclasses.replace(value, **changes)
            return value.model_copy(update=changes)
    has_secrets = isinstance(recorded, dict | list) and any(secrets_in(value))
    if kind in (list, tuple) and isinstance(approved, list) and len(approved) == len(value):
        changed = sum(not _is_same(*pair) for pair in zip(recorded, approved, strict=True))
        # Items that changed places would each get the other's secret.
        if changed == 1 or not has_secrets:
            parts = get_args(hint) if get_origin(hint) is list else ()
            items = zip(value, recorded, approved, strict=True)
            return kind(amended(*item, parts[0] if parts else None) for item in items)
    if has_secrets and approved:
        raise TypeError(f"the amended {kind.__name__} cannot be made, since its secrets are not recorded")
    return typed(approved, hint or kind)


def secrets_in(whole: Any) -> Iterator[Any]:
    """What pydantic's secrets hold, anywhere in `whole`. What is left off the record may hold itself."""
    pending = [whole]
    seen: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if hasattr(type(value), "get_secret_value"):
            yield value.get_secret_value()
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value
        else:
            pending += [getattr(value, name, None) for name in _fields_of(type(value)).values()]


def _dict(value: dict[Any, Any], recorded: dict[str, Any], approved: dict[str, Any], hint: Any) -> Any:
    item_hint = get_args(hint)[-1] if get_origin(hint) in (dict, Mapping) and get_args(hint) else None
    hints = hints_of(hint) if is_typeddict(hint) else {}
    keys = dict(zip(recorded, value, strict=True))
    added = {name: item for name, item in approved.items() if name not in keys}
    kept = {
        key: amended(value[key], recorded[name], approved[name], item_hint or hints.get(name))
        for name, key in keys.items()
        if name in approved
    }
    return kept | typed(added, hint)


def _changed_fields(value: Any, recorded: dict[str, Any], approved: dict[str, Any]) -> dict[str, Any] | None:
    """The new values of a dataclass's or a model's fields, or None if setting fields is not enough."""
    names, hints = _fields_of(type(value)), hints_of(type(value))
    if not names or recorded.keys() != approved.keys():
        return None
    changes = {}
    for key in recorded:
        if _is_same(recorded[key], approved[key]):
            continue
        # A literal tells the classes of a union apart.
        if key not in names or get_origin(hint := hints.get(names[key])) is Literal:
            return None
        changes[names[key]] = amended(getattr(value, names[key]), recorded[key], approved[key], hint)
    return changes


def _fields_of(kind: type) -> dict[str, str]:
    """The fields' names, by their keys in the record."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field.name for field in dataclasses.fields(kind)}
    return recorded_names(kind)


def _is_same(one: Any, other: Any) -> bool:
    """Equality of JSON values. Python's own takes True for 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)
