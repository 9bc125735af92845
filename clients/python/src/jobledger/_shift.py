"""What a worker does, in threads or in tasks alike: claim, work, finish, and keep its leases."""

import logging
import shutil
import tempfile
import time
import traceback
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from . import _files, _reports, errors
from ._api import AsyncClient, new_key
from ._error import Error, Fault, Unavailable
from ._invoke import Invoke
from .types import Claim, Failure, Object

T = TypeVar("T")
log = logging.getLogger("jobledger")

# How long one claim waits, and so how soon an idle worker notices that it should stop.
WAIT_SECONDS = 1.0
TEXT_CHARS_MAX = 4000


class Outage(Exception):
    """Says that the machinery failed rather than the work. It interrupts the run, and costs no rework."""


class Job:
    """A job that this worker holds."""

    def __init__(self, claim: Claim) -> None:
        self.job_id = claim["job_id"]
        self.key = claim["key"]
        """The same for a job and for those that replace it, for making side effects idempotent."""
        self.contract = claim["contract"]
        self.inputs: Object = claim.get("inputs") or self.contract.get("inputs", {})
        """Each file among them has its `path` under `folder`."""
        self.audit: Object = {}
        """What you put here is recorded in the contract. A run adds up `tokens` and `cost`."""
        self.is_lost = False
        """Set once the job is cancelled, timed out or cut off. Long work should look, and give up."""
        self._folder: Path | None = None

    @property
    def folder(self) -> Path:
        """A fresh folder with the job's files. Write its declared files here. It is removed afterwards."""
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="jobledger-"))
        return self._folder

    def path(self, name: str) -> Path:
        """Where the input file or folder of this name is."""
        return self.folder / str(self.inputs[name]["path"])

    def output_path(self, name: str) -> Path:
        """Where the declared file or folder of this name must be written."""
        path = self.folder / str(self.contract["outputs"][name]["path"])
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class Shift:
    """Any number of `work` loops, and one `keep_leases` for all of them."""

    def __init__(
        self, client: AsyncClient, function: Callable[[Job], Any], invoke: Invoke, queue: str, lease: float
    ) -> None:
        self.client, self._function, self._invoke = client, function, invoke
        self._queue, self._lease = queue, lease
        self._held: dict[Job, float] = {}
        self.is_stopping = self.is_over = False

    async def work(self) -> None:
        claim = None
        while claim or not self.is_stopping:
            if not claim:
                claim = await self._exchange(None)
                continue
            job = Job(claim)
            self._held[job] = time.monotonic()
            try:
                claim = await self._hand_in(job, await self._perform(job, claim))
            except (errors.LeaseLost, errors.NotHolder) as refusal:
                log.warning("a result was refused: %s", refusal.message)
                claim = None
            finally:
                del self._held[job]

    async def keep_leases(self) -> None:
        """A job that is over within a sixth of its lease never needs a heartbeat."""
        pause = self._lease / 6
        while not self.is_over:
            await self.client._io.sleep(pause)
            for job, since in self._held.copy().items():
                if time.monotonic() - since >= pause and not (job.is_lost or self.is_over):
                    try:
                        await self.client.heartbeat(job.job_id)
                    except errors.LeaseLost:
                        job.is_lost = True
                    except Error as error:
                        log.warning("cannot renew the lease on %s: %s", job.job_id, error)

    async def _hand_in(self, job: Job, finish: Object) -> Claim | None:
        """A result that the ledger or a proxy refuses fails the job. If that is refused too, it raises."""
        try:
            return await self._exchange(finish)
        except (errors.LeaseLost, errors.NotHolder):
            raise
        except Error as refusal:
            is_outage = isinstance(refusal, Fault) or finish.get("failure", {}).get("machinery", False)
            message = _storable(f"the job's result was refused: {refusal.message}"[:TEXT_CHARS_MAX])
            return await self._exchange(_failed(job, {"message": message, "machinery": is_outage}))

    async def _exchange(self, finish: Object | None) -> Claim | None:
        """Hands in a result and asks for the next job, for as long as the server is away."""
        key = new_key()

        async def attempt() -> Claim | None:
            if not self.is_stopping:
                return await self.client.claim(
                    self._queue, wait=WAIT_SECONDS, lease=self._lease, finish=finish, key=key
                )
            if finish:
                await self.client.finish(**finish)
            return None

        return await self._patiently(attempt)

    async def _perform(self, job: Job, claim: Claim) -> Object:
        """Does the job, and returns the request that finishes it."""
        client = self.client
        try:
            for file in claim.get("files", ()):
                await self._patiently(partial(client.restore, file, job.folder))
            reports = claim.get("reports", {})
            leftovers = await client._io.call(lambda: _reports.stamps(job.folder, reports)) if reports else {}
            result = await self._invoke(partial(self._function, job))
            if job.audit:
                await self._patiently(lambda: client.heartbeat(job.job_id, audit=job.audit))
            if result.error is not None:
                return _raised(job, result.error)
            logs = (
                await client._io.call(lambda: _reports.written(job.folder, reports, leftovers))
                if reports
                else {}
            )
            return await self._patiently(lambda: self._collect(job, logs, result.value))
        except Exception as cause:
            return _raised(job, cause)
        finally:
            if folder := job._folder:
                await client._io.call(lambda: shutil.rmtree(folder, ignore_errors=True))

    async def _collect(self, job: Job, logs: dict[str, str], output: Any) -> Object:
        declared = {
            name: file["path"]
            for name, file in job.contract.get("outputs", {}).items()
            if isinstance(file, dict) and "path" in file
        }
        finish = _finish(job, "the work is done")
        finish["output"] = await _files.store_within(self.client._http, output, "/output")
        for kind, paths in (("files", declared), ("logs", logs)):
            for name, path in paths.items():
                if not (job.folder / path).exists():
                    raise FileNotFoundError(f"the job did not write {path} in its folder")
                finish.setdefault(kind, {})[name] = await self.client.store(job.folder / path, path)
        return finish

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """An outage of the server must not lose work that is done, nor pass for a failure of it."""
        while True:
            is_last_try = self.is_stopping
            try:
                return await attempt()
            except (Unavailable, errors.OutcomeUnknown) as error:
                if is_last_try:
                    raise Outage(str(error)) from error
                log.warning("still trying: %s", error)
                await self.client._io.sleep(WAIT_SECONDS)


def _finish(job: Job, reason: str) -> Object:
    return {"job_id": job.job_id, "reason": reason, "key": new_key()}


def _raised(job: Job, error: BaseException) -> Object:
    log.warning("%s failed", job.job_id, exc_info=error)
    return _failed(job, {**failure_of(error), "machinery": isinstance(error, Outage)})


def _failed(job: Job, failure: Failure) -> Object:
    reason = "the machinery failed" if failure["machinery"] else "the work failed"
    return {**_finish(job, reason), "failure": failure}


def failure_of(error: BaseException) -> Failure:
    """An exception as the ledger records it."""
    # Unlike `str(error)`, this survives an exception that cannot describe itself.
    described = traceback.TracebackException.from_exception(error)
    message = f"{type(error).__name__}: {described}"[:TEXT_CHARS_MAX]
    trace = "".join(described.format())[-TEXT_CHARS_MAX:]
    return {"message": _storable(message), "log": _storable(trace)}


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
