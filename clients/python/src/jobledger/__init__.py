"""The client of jobledger: `Client`, `AsyncClient`, `local` for a private server, `@worker` and `Calls`."""

from . import errors, types
from ._api import AsyncClient
from ._blocking import Client
from ._call import CallError, CallFailed, CallRefused, CallUnknown, CallWaiting
from ._calls import Calls
from ._error import BadRequest, Conflict, Error, Fault, Forbidden, NotFound, Refused, Unavailable
from ._local import local
from ._shift import Job, Outage
from ._worker import Worker, worker

__all__ = [
    "AsyncClient",
    "BadRequest",
    "CallError",
    "CallFailed",
    "CallRefused",
    "CallUnknown",
    "CallWaiting",
    "Calls",
    "Client",
    "Conflict",
    "Error",
    "Fault",
    "Forbidden",
    "Job",
    "NotFound",
    "Outage",
    "Refused",
    "Unavailable",
    "Worker",
    "errors",
    "local",
    "types",
    "worker",
]
