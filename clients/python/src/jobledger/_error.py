"""The kinds of error. `errors` has a subclass of one of them for each code."""

from typing import Any, ClassVar

_BY_CODE: dict[str, type["Error"]] = {}


class Error(Exception):
    """What went wrong and what to do next. `fields` holds facts such as `current_revision` or `paths`."""

    code: str = ""
    status: ClassVar[int] = 0

    def __init__(self, message: str, hint: str = "", fields: dict[str, Any] | None = None) -> None:
        super().__init__(message, hint, fields)
        self.message, self.hint, self.fields = message, hint, fields or {}

    def __init_subclass__(cls) -> None:
        _BY_CODE.setdefault(cls.code, cls)

    def __str__(self) -> str:
        return f"{self.message} (hint: {self.hint})" if self.hint else self.message


class BadRequest(Error):
    """The request is malformed, or past a limit."""

    status = 400


class NotFound(Error):
    """The request names something that is not there."""

    status = 404


class Conflict(Error):
    """The caller read a revision that is no longer current."""


class Forbidden(Error):
    """This actor or layer may not do that."""

    status = 403


class Refused(Error):
    """A rule refuses the request in the present state."""

    status = 409


class Unavailable(Error):
    """Nothing was written, and the same request may succeed later."""

    status = 503


class Fault(Error):
    """The server's machine or its stored data failed."""

    status = 500


def read_error(body: dict[str, Any], status: int = 0) -> Error:
    """The exception for an error's JSON. A code from a newer server gets the kind that its status implies."""
    fields = dict(body)
    code, message, hint = fields.pop("code"), fields.pop("message"), fields.pop("hint", "")
    by_status = (kind for kind in Error.__subclasses__() if kind.status == status != 0)
    error = (_BY_CODE.get(code) or next(by_status, Error))(message, hint, fields)
    error.code = code
    return error
