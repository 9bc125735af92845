"""Tells apart the objects that decide what a call does, but are not among its recorded inputs."""

import inspect
import weakref
from collections.abc import Callable
from typing import Any

from ._api import new_key

# By `id`, since two objects that are equal may still be two accounts.
_identities: dict[int, str] = {}


def identity_of(value: object) -> str:
    """A random name that `value` keeps while it lives, and that no other object or later process gets."""
    if known := _identities.get(id(value)):
        return known
    try:
        weakref.finalize(value, _identities.pop, id(value), None)
    except TypeError:
        # Its `id` could pass to another object unnoticed, so it counts as a new one each time.
        return new_key()
    return _identities.setdefault(id(value), new_key())


def state_of(function: Callable[..., Any]) -> list[object]:
    """What holds the state of `function`: a method's object, or a callable object or closure itself."""
    function = inspect.unwrap(function, stop=inspect.ismethod)
    owner = getattr(function, "__self__", None)
    if owner is not None and not inspect.ismodule(owner):
        return [owner]
    has_state = not inspect.isroutine(function) or getattr(function, "__closure__", None)
    return [function] if has_state else []
