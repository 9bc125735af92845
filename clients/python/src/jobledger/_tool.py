"""A function as a tool: its arguments, results and exceptions, to the record and back."""

import base64
import inspect
import json
import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

from . import errors
from ._amend import amended, secrets_in
from ._frameworks import is_context, require_unregistered
from ._identity import identity_of, state_of
from ._shift import failure_of
from ._typed import hints_of, typed
from ._values import dumps, plain
from .types import Object

# Shorter text would be masked in words that have nothing to do with it.
MASKED_CHARS_MIN = 4


class Tool:
    def __init__(self, function: Callable[..., Any], name: str | None, ignore: Collection[str]) -> None:
        require_unregistered(function)
        inner = function
        # A partial's arguments are recorded and approved like any others.
        self.bound_args: tuple[Any, ...] = ()
        self.bound_kwargs: dict[str, Any] = {}
        while isinstance(inner, partial):
            self.bound_args = inner.args + self.bound_args
            self.bound_kwargs = inner.keywords | self.bound_kwargs
            inner = inner.func
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError("a generator works after its call has ended: return a list instead")
        self.function = inner
        self.name = name or getattr(inner, "__name__", type(inner).__name__)
        self.description = inspect.getdoc(inner)
        self.parameters = inspect.signature(inner).parameters
        self._annotated = inner if inspect.isroutine(inner) else type(inner).__call__
        self.ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in self.parameters.values())
        if not takes_any and (unknown := self.ignored - set(self.parameters)):
            raise TypeError(f"{self.name} has no parameter {', '.join(sorted(unknown))} to ignore")
        self.unrecorded = state_of(inner)
        bound = [*self.bound_args, *self.bound_kwargs.values()]
        if bound and (self.ignored or any(map(is_context, bound)) or any(secrets_in(bound))):
            self.unrecorded.append(function)
        self.receivers = {"self", "cls"} & set(list(self.parameters)[:1])
        self.ignored |= self.receivers
        self.signature = inspect.signature(inner)

    def hint(self, name: str) -> Any:
        return hints_of(self._annotated).get(name)

    def result(self, output_json: str) -> Any:
        """A recorded result, as the type that the function says it returns."""
        return typed(json.loads(output_json), self.hint("return"))


class Arguments:
    """Those of one call, by name. Defaults are the function's own affair, and are not recorded."""

    def __init__(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._tool = tool
        self._given: dict[str, Any] = {}
        self._hidden: dict[str, Any] = {}
        passed = tool.signature.bind(*tool.bound_args, *args, **(tool.bound_kwargs | kwargs))
        for name, value in passed.arguments.items():
            is_spread = tool.parameters[name].kind is Parameter.VAR_KEYWORD
            for key, each in value.items() if is_spread else [(name, value)]:
                if key in self._given or key in self._hidden:
                    raise TypeError(f"{tool.name} was given two arguments named {key}")
                is_hidden = name in tool.ignored or key in tool.ignored or is_context(each)
                (self._hidden if is_hidden else self._given)[key] = each

    def to_json(self) -> str:
        """As text, which keeps every digit of a number."""
        return dumps(plain(self._given, "/inputs", _argument))

    def target(self) -> str | None:
        """Names the objects that the call acts on, and that its inputs do not show."""
        receivers = [self._hidden[name] for name in self._tool.receivers if name in self._hidden]
        return " ".join(map(identity_of, [*self._tool.unrecorded, *receivers])) or None

    def bind(self, approved_json: str) -> Callable[[], Any]:
        """The function, with the inputs that were approved."""
        # An approver may have amended an argument, or the program may have changed one while it waited.
        now = json.loads(self.to_json())
        named = {}
        for name, approved in json.loads(approved_json).items():
            if name in now:
                named[name] = amended(self._given[name], now[name], approved, self._hint(name))
            elif name not in self._tool.ignored:
                named[name] = typed(approved, self._hint(name))
        named |= self._hidden
        args: list[Any] = []
        parameters = self._tool.parameters.values()
        has_rest = any(each.kind is Parameter.VAR_POSITIONAL for each in parameters)
        for each in parameters:
            if each.kind is Parameter.VAR_POSITIONAL:
                args += named.pop(each.name, ())
            elif each.kind is Parameter.POSITIONAL_ONLY or (
                has_rest and each.kind is Parameter.POSITIONAL_OR_KEYWORD
            ):
                args.append(named.pop(each.name, each.default))
                if args[-1] is Parameter.empty:
                    raise TypeError(f"the approved inputs of {self._tool.name} lack {each.name}")
        return partial(self._tool.function, *args, **named)

    def mask(self, text: str) -> str:
        """`text` without the arguments' secrets, and without any string that was left off the record."""
        for secret in [*self._hidden.values(), *secrets_in([self._given, self._hidden])]:
            if isinstance(secret, str) and len(secret) >= MASKED_CHARS_MIN:
                text = text.replace(secret, "***")
        return text

    def _hint(self, name: str) -> Any:
        parameter, hint = self._tool.parameters.get(name), self._tool.hint(name)
        if parameter and parameter.kind is Parameter.VAR_POSITIONAL:
            return list[hint]  # type: ignore[valid-type]
        return hint


def returned(value: Any) -> Object:
    """The fields that finish a call with `value`. The work is done, so no part of it is refused."""
    return {"output_json": dumps(plain(value, "/output", _result))}


def raised(error: BaseException, mask: Callable[[str], str] = str) -> Object:
    """The fields that finish a call with `error`."""
    message = mask(failure_of(error)["message"])
    if not isinstance(error, Exception):
        # A cancellation, Ctrl-C or an exit cuts the function off at any point.
        return {"unknown": True, "error": message}
    kind = type(error)
    exception = {"module": kind.__module__, "exception": kind.__qualname__}
    # Only what the message shows anyway: other arguments may be a whole request, with its headers.
    args = [mask(each) if isinstance(each, str) else each for each in error.args]
    shown = [each for each in args if isinstance(each, str | int) and str(each) in message]
    return {"error": message, **returned({**exception, "args": shown})}


def exception_of(output_json: str, message: str) -> Exception | None:
    """The exception that `raised` recorded, if its class is loaded and makes one with the same message."""
    with suppress(Exception):
        recorded = json.loads(output_json)
        kind = vars(sys.modules[recorded["module"]])[recorded["exception"]]
        if issubclass(kind, Exception):
            error: Exception = kind(*recorded["args"])
            if failure_of(error)["message"] == message:
                return error
    return None


def _text_for(value: Any) -> str | None:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    # NaN and the infinities, and pydantic's secrets, which print as stars.
    if isinstance(value, float) or hasattr(value, "get_secret_value"):
        return str(value)
    return None


def _argument(value: Any, pointer: str) -> str:
    if (text := _text_for(value)) is None:
        message = f"the {type(value).__name__} at {pointer} is not JSON, so nobody could approve it"
        raise errors.BadInput(message, "name its parameter in `ignore=` to leave it off the record")
    return text


def _result(value: Any, _pointer: str) -> str:
    text = _text_for(value)
    return f"<{type(value).__name__}>" if text is None else text
