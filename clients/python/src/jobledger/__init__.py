"""The client of jobledger: `Client`, `AsyncClient`, `local` for a private server, and `@worker`."""

from . import errors, types
from ._api import AsyncClient
from ._blocking import Client
from ._error import BadRequest, Conflict, Error, Fault, Forbidden, NotFound, Refused, Unavailable
from ._local import local
from ._shift import Job, Outage
from ._worker import Worker, worker

__all__ = [
    "AsyncClient",
    "BadRequest",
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
