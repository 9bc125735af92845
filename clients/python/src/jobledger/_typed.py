"""JSON as the type that an annotation names: the way back from `_values.plain`."""

import base64
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from ._values import plain


def typed(value: Any, hint: Any) -> Any:
    """It validates nothing: where `hint` names no type that was converted, `value` stays as it is."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return _one_of(value, parts)
    if value is None or not isinstance(kind, type):
        return value
    if hasattr(kind, "model_validate"):
        return _model(value, kind)
    if issubclass(kind, Enum | Decimal | UUID | PurePath):
        return kind(value)
    if issubclass(kind, date | time):
        return kind.fromisoformat(value)
    if kind is timedelta:
        return timedelta(seconds=value)
    if kind is bytes:
        return base64.b64decode(value, validate=True)
    if kind is float:
        return float(value)
    if isinstance(value, dict):
        return _object(value, kind, parts)
    if isinstance(value, list):
        return _array(value, kind, parts)
    return value


def hints_of(annotated: Any) -> dict[str, Any]:
    try:
        return get_type_hints(annotated)
    except (NameError, TypeError):
        # An annotation may name what only a type checker imports.
        return {}


def recorded_names(kind: type) -> dict[str, str]:
    """The names of a pydantic model's fields, by their keys in its JSON."""
    fields = getattr(kind, "model_fields", {})
    return {field.serialization_alias or name: name for name, field in fields.items()}


def _one_of(value: Any, choices: tuple[Any, ...]) -> Any:
    if type(value) in choices:
        return value
    candidates = []
    for choice in choices:
        with suppress(TypeError, ValueError, ArithmeticError, AttributeError):
            if (converted := typed(value, choice)) is not value:
                candidates.append(converted)
    # An earlier class may take the value by dropping some of its fields.
    faithful = (each for each in candidates if plain(each, fallback=lambda part, _: part) == value)
    return next(faithful, candidates[0] if candidates else value)


def _model(value: Any, kind: Any) -> Any:
    """A pydantic model may read a field under another key than it writes, and would then take its default."""
    names = recorded_names(kind)
    if not isinstance(value, dict) or kind.__pydantic_root_model__:
        return kind.model_validate(value)
    fields = {}
    for key, item in value.items():
        if key in names:
            field = kind.model_fields[names[key]]
            key = field.validation_alias if isinstance(field.validation_alias, str) else names[key]
            if isinstance(item, dict | list):
                item = typed(item, field.annotation)
        fields[key] = item
    return kind.model_validate(fields)


def _object(value: dict[str, Any], kind: type, parts: tuple[Any, ...]) -> Any:
    if issubclass(kind, Mapping) and len(parts) == 2:
        key_hint, hint = parts
        return {
            int(key) if key_hint is int else typed(key, key_hint): typed(field, hint)
            for key, field in value.items()
        }
    hints = hints_of(kind)
    fields = {name: typed(field, hints.get(name)) for name, field in value.items()}
    if dataclasses.is_dataclass(kind):
        derived = {field.name for field in dataclasses.fields(kind) if not field.init}
        return kind(**{name: field for name, field in fields.items() if name not in derived})
    # A TypedDict.
    return fields if issubclass(kind, dict) else value


def _array(value: list[Any], kind: type, parts: tuple[Any, ...]) -> Any:
    if kind.__module__ == "numpy":
        return sys.modules["numpy"].array(value)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        hints = hints_of(kind)
        return kind(*(typed(item, hints.get(name)) for item, name in zip(value, kind._fields, strict=True)))
    if kind is tuple and parts and parts[-1] is not Ellipsis:
        return tuple(typed(item, part) for item, part in zip(value, parts, strict=True))
    if kind not in (list, tuple, set, frozenset, Sequence):
        return value
    items = [typed(item, parts[0] if parts else None) for item in value]
    return kind(items) if kind in (tuple, set, frozenset) else items
