"""Every request, once. `Client` runs these same methods without an event loop."""

import json
import math
import os
import random
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast
from urllib.parse import quote, urlencode

from . import _files, _program, _times, errors
from ._error import Error
from ._http import Http, Request, Retries, Settings
from ._io import Io, LoopIo
from ._times import When
from ._values import dumps
from .types import (
    ApprovalState,
    Blame,
    Call,
    Claim,
    Event,
    Failure,
    FileRef,
    JobSummary,
    Lease,
    LogEntry,
    Object,
    Phase,
    RunState,
    RunStatus,
    SnapshotKind,
    Status,
)

Self = TypeVar("Self", bound="AsyncClient")
Place = str | os.PathLike[str]

# The server waits no longer in one request.
WAIT_SECONDS_MAX = 50
PAGE_ITEMS = 1000


class AsyncClient:
    """A client of a server, for asyncio.

    `url`, `token` and `ca` default to JOBLEDGER, JOBLEDGER_TOKEN and JOBLEDGER_CA. `url` may be a list
    of servers that share one ledger. A request that gets no answer within `timeout` seconds, or finds
    the server down or busy, is sent again for `patience` seconds. Each write has an idempotency `key`,
    yours or a random one, so that it is recorded once.
    """

    _io: ClassVar[Io] = LoopIo()

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        ca: Place | None = None,
        timeout: float = 60,
        patience: float = 30,
    ) -> None:
        url, token = url or os.environ.get("JOBLEDGER"), token or os.environ.get("JOBLEDGER_TOKEN")
        if not url or not token:
            hint = (
                "give both, or set JOBLEDGER and JOBLEDGER_TOKEN; for a folder, use jobledger.local(folder)"
            )
            raise errors.BadInput("a client needs a URL and a token", hint)
        trusted = os.fspath(ca or os.environ.get("JOBLEDGER_CA", "")) or None
        urls = [url] if isinstance(url, str) else url
        self._http = Http(Settings(urls, token.strip(), trusted, timeout, patience), self._io)

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the kept connections."""
        self._http.close()

    async def request(self, method: str, path: str, /, **fields: Any) -> Any:
        """Any route of /openapi.json. Fields that are None are left out."""
        given = _given(fields)
        if method == "GET":
            return await self._http.json(Request(method, _query(path, given), wait=given.get("wait", 0)))
        return await self._http.json(_write(method, path, given))

    # Jobs

    async def create(
        self,
        job_id: str,
        contract: Object | None = None,
        *,
        reason: str,
        capability: str | None = None,
        inputs: Object | None = None,
        key: str | None = None,
    ) -> Status:
        """Creates a job, from a whole contract or from a capability. A `Path` among the inputs is stored."""
        inputs = await _files.store_within(self._http, inputs, "/inputs")
        fields = {"contract": contract, "capability": capability, "inputs": inputs}
        return cast(
            Status, await self.request("POST", "/v1/jobs", job_id=job_id, reason=reason, key=key, **fields)
        )

    async def append(
        self,
        job_id: str,
        *,
        layer: str,
        expected_revision: int,
        reason: str,
        set: Object | None = None,
        unset: Sequence[str] | None = None,
        patch: Sequence[Object] | None = None,
        merge: Object | None = None,
        contract: Object | None = None,
        key: str | None = None,
    ) -> Status:
        """Changes a contract by `set` and `unset` (JSON Pointers), `patch`, `merge` or a whole `contract`."""
        edit = {"set": set, "unset": unset, "patch": patch, "merge": merge, "contract": contract}
        return await self._act(
            job_id, "changes", reason, key, layer=layer, expected_revision=expected_revision, **edit
        )

    async def update(
        self, job_id: str, change: Callable[[Object], object], *, layer: str, reason: str, tries: int = 50
    ) -> Status:
        """Reads a contract, lets `change` edit it, and appends that. After a conflict it begins again."""
        pause = 0.002
        while True:
            contract = await self.contract(job_id)
            revision = contract["contract_revision"]
            changed = change(contract)
            # An edited copy is as good. Anything else is a by-product, such as what `pop` returned.
            if isinstance(changed, dict) and changed.get("job_id") == job_id:
                contract = changed
            try:
                return await self.append(
                    job_id, layer=layer, expected_revision=revision, reason=reason, contract=contract
                )
            except errors.RevisionConflict:
                if (tries := tries - 1) <= 0:
                    raise
            await self._io.sleep(random.uniform(0, pause := min(2 * pause, 0.25)))

    async def approve(
        self, job_id: str, *, revision: int, reason: str, overrule: bool = False, key: str | None = None
    ) -> Status:
        """Approves the revision that you read."""
        return await self._act(job_id, "approve", reason, key, revision=revision, overrule=overrule)

    async def reject(self, job_id: str, *, revision: int, reason: str, key: str | None = None) -> Status:
        """Refuses approval to the revision that you read."""
        return await self._act(job_id, "reject", reason, key, revision=revision)

    async def revoke(
        self, job_id: str, *, reason: str, approval: int | None = None, key: str | None = None
    ) -> Status:
        """Withdraws the approval of a job that has not started.

        `approval` is the `position` of the snapshot that you read. With it, a later approval is not revoked.
        """
        return await self._act(job_id, "revoke", reason, key, approval=approval)

    async def answer(
        self,
        job_id: str,
        output: Any = None,
        *,
        files: Mapping[str, Path | FileRef] | None = None,
        reason: str | None = None,
        key: str | None = None,
    ) -> Status:
        """Answers a run's question. Each `Path` is stored, and a file that is left out stays as it was."""
        given = await _files.store_within(self._http, {"output": output, "files": dict(files or {})})
        return cast(
            Status, await self.request("POST", f"{_job(job_id)}/answer", reason=reason, key=key, **given)
        )

    async def queue(self, job_id: str, *, reason: str, key: str | None = None) -> Status:
        """Queues a job, if it is approved and its needs have succeeded."""
        return await self._act(job_id, "queue", reason, key)

    async def start(self, job_id: str, *, revision: int, reason: str, key: str | None = None) -> Status:
        """Starts a queued job. Of racing starts one wins, unless they share a `key`."""
        return await self._act(job_id, "start", reason, key, revision=revision)

    async def finish(
        self,
        job_id: str,
        output: Any = None,
        *,
        reason: str,
        files: Mapping[str, Path | FileRef] | None = None,
        logs: Mapping[str, Path | FileRef] | None = None,
        failure: Failure | None = None,
        key: str | None = None,
    ) -> Status:
        """Ends a started or claimed job. Each `Path` in what it produced is stored."""
        produced = {"output": output, "files": dict(files or {}), "logs": dict(logs or {})}
        produced = await _files.store_within(self._http, produced)
        return await self._act(job_id, "finish", reason, key, failure=failure, **produced)

    async def cancel(self, job_id: str, *, reason: str, key: str | None = None) -> Status:
        """Cancels a job that has not finished."""
        return await self._act(job_id, "cancel", reason, key)

    async def commit(self, commands: Sequence[Object], *, key: str | None = None) -> list[Status]:
        """Applies all of the commands or none. Each is a request's fields, with its `type`."""
        return cast(
            list[Status], (await self.request("POST", "/v1/commits", commands=commands, key=key))["results"]
        )

    async def contract(
        self,
        job_id: str,
        *,
        revision: int | None = None,
        as_of: When | None = None,
        snapshot: SnapshotKind | None = None,
    ) -> Object:
        """A job's contract, now or at one point in its history."""
        point = {"revision": revision, "as_of": _times.last(as_of), "snapshot": snapshot}
        return cast(Object, await self.request("GET", _job(job_id), **point))

    async def status(self, job_id: str) -> Status:
        """Where a job stands, with its `outcome` once it has finished."""
        return cast(Status, await self.request("GET", f"{_job(job_id)}/status"))

    async def blame(
        self,
        job_id: str,
        *,
        revision: int | None = None,
        as_of: When | None = None,
        snapshot: SnapshotKind | None = None,
    ) -> list[Blame]:
        """For each field, who last changed it, when and why: now or at one point in the job's history."""
        point = {"revision": revision, "as_of": _times.last(as_of), "snapshot": snapshot}
        return cast(list[Blame], await self.request("GET", f"{_job(job_id)}/blame", **point))

    async def diff(
        self,
        job_id: str,
        before: int | SnapshotKind | None = None,
        after: int | SnapshotKind | None = None,
        *,
        against: str | None = None,
    ) -> list[Object]:
        """What differs between two revisions or snapshots. By default, the last change.

        With `against`, `before` is a point in that other job, by default its latest.
        """
        diff = await self.request(
            "GET", f"{_job(job_id)}/diff", to=after, against=against, **{"from": before}
        )
        return cast(list[Object], diff["changes"])

    def jobs(
        self,
        *,
        phase: Phase | None = None,
        approval: ApprovalState | None = None,
        session: str | None = None,
        workflow: str | None = None,
        capability: str | None = None,
        model: str | None = None,
        actor: str | None = None,
        since: When | None = None,
        until: When | None = None,
        id: str | None = None,
        pruned: bool = False,
    ) -> AsyncGenerator[JobSummary, None]:
        """Every matching job with its cost, oldest first. `id` is any part of one."""
        wanted = {"phase": phase, "approval": approval, "session": session, "id": id, "pruned": pruned}
        return self._pages("jobs", wanted | _filters(workflow, capability, model, actor, since, until))

    def events(
        self,
        id: str | None = None,
        *,
        follow: bool = False,
        after: int | None = None,
        actor: str | None = None,
        layer: str | None = None,
        field: str | None = None,
        type: str | None = None,
        session: str | None = None,
        since: When | None = None,
        until: When | None = None,
    ) -> AsyncGenerator[Event, None]:
        """The events of a job, a run or the ledger, each once and in order. With `follow` it never ends."""
        times = {"since": _times.first(since), "until": _times.last(until)}
        filters = dict(actor=actor, layer=layer, field=field, type=type, session=session)
        wanted = _given({"id": id, "after": after, **filters, **times})
        return self._follow(wanted) if follow else self._pages("events", wanted)

    async def logs(
        self, id: str, *, follow: bool = False, only: str | Sequence[str] = ()
    ) -> AsyncGenerator[LogEntry, None]:
        """What a job or a run's jobs have printed so far, or with `follow` until it has ended or stopped."""
        names = only if isinstance(only, str) else ",".join(only)
        wanted = {"only": names or None, "wait": WAIT_SECONDS_MAX if follow else None}
        after = None
        while True:
            page = await self.request("GET", f"/v1/logs/{quote(id, '')}", after=after, **wanted)
            for entry in page["entries"]:
                yield entry
            if page["done"] or not (page["more"] or follow):
                return
            after = page["next"]

    # Files

    async def store(self, source: Place | bytes, path: str | None = None) -> FileRef:
        """Stores bytes, a file or a folder. `path` is where it will appear in a job's folder."""
        if isinstance(source, bytes):
            return await _files.store_bytes(self._http, source, path or "data")
        return await _files.store_path(
            self._http, Path(source), path or os.path.basename(os.path.abspath(source))
        )

    async def read(self, file: FileRef | str) -> bytes:
        """The bytes of a stored file, given its reference or its digest."""
        return await _files.read(self._http, file if isinstance(file, str) else file["sha256"])

    async def restore(self, file: FileRef, folder: Place) -> Path:
        """Writes a stored file or folder to its path under `folder`, and returns that."""
        return await _files.restore(self._http, file, Path(folder))

    # Declarations

    async def set_policy(self, file: Place, *, reason: str) -> None:
        """Sets the policy of new jobs from a YAML or JSON file. It needs `admin`."""
        await self._declare("policy", "set", file, reason)

    async def declare_capability(self, file: Place, *, reason: str) -> str:
        """Declares the capability in a YAML or JSON file, and returns its pin. It needs `admin`."""
        return cast(str, (await self._declare("capability", "add", file, reason))["pin"])

    async def declare_workflow(self, file: Place, *, reason: str) -> str:
        """Declares the workflow in a file, with all that it names, and returns its name. It needs `admin`."""
        return cast(str, (await self._declare("workflow", "add", file, reason))["name"])

    async def workflows(self) -> list[Object]:
        """The declared workflows that the caller may see, each with its `schedule` if it has one."""
        return cast(list[Object], await self.request("GET", "/v1/workflows"))

    async def mcp_tools(self, server: str) -> list[Object]:
        """The tools that one of the host's MCP servers has now, each with its `definition` and `access`."""
        listed = await self.request("GET", f"/v1/mcp-servers/{quote(server, '')}/tools")
        return cast(list[Object], listed["tools"])

    async def accept_mcp_tools(self, server: str, tools: Mapping[str, str], *, reason: str) -> None:
        """Accepts tools, each by its name and the `definition` that was read. It needs `admin`."""
        path = f"/v1/mcp-servers/{quote(server, '')}/accept"
        await self.request("POST", path, tools=dict(tools), reason=reason)

    # Runs

    async def start_run(
        self,
        workflow: str | Object,
        inputs: Object | None = None,
        *,
        files: Mapping[str, str | Object] | None = None,
        run_id: str | None = None,
        lineup: str | None = None,
        stubs: Mapping[str, Object | Sequence[Object]] | None = None,
        reuse: str | None = None,
        key: str | None = None,
    ) -> RunStatus:
        """Starts a declared workflow by its name or, with `admin`, a definition. It returns at once.

        `files` holds the workflows, capabilities, prompts and schemas that a definition names, by path.
        It takes the results of the run `reuse` for the jobs whose capability, inputs and model are the same.
        `stubs` needs `admin`. It gives a step a fixed result, or a list of them for successive jobs.
        """
        named: dict[str, Any]
        if not isinstance(workflow, str):
            texts = {
                path: file if isinstance(file, str) else dumps(file) for path, file in (files or {}).items()
            }
            named = {"definition": {"source": dumps(workflow), "files": texts}}
        elif files:
            raise ValueError("a declared workflow has its files already: pass `files` only with a definition")
        else:
            named = {"workflow": workflow}
        if stubs:
            lists = {step: [given] if isinstance(given, Mapping) else given for step, given in stubs.items()}
            named["stubs"] = await _files.store_within(self._http, lists, "/stubs")
        inputs = await _files.store_within(self._http, inputs, "/inputs")
        started = await self.request(
            "POST", "/v1/runs", inputs=inputs, run_id=run_id, lineup=lineup, reuse=reuse, key=key, **named
        )
        return cast(RunStatus, started)

    async def run_status(self, run_id: str) -> RunStatus:
        """Where a run stands now."""
        return cast(RunStatus, await self.request("GET", _run(run_id)))

    async def wait(self, run_id: str, *, timeout: float = math.inf) -> RunStatus:
        """Waits until a run has stopped or needs an approval or an answer, or else raises `TimeoutError`."""
        deadline = time.monotonic() + timeout
        while True:
            seconds = math.ceil(min(max(deadline - time.monotonic(), 0), WAIT_SECONDS_MAX))
            status: RunStatus = await self.request("GET", f"{_run(run_id)}/result", wait=seconds)
            needs_person = status.get("approvals") or status.get("questions")
            if needs_person or status["state"] not in ("running", "waiting"):
                return status
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the run {run_id} is still {status['state']}")

    async def resume_run(
        self, run_id: str, *, rework: Sequence[str] = (), reason: str = "", key: str | None = None
    ) -> RunStatus:
        """Goes on after an interruption or, with steps to `rework` and a reason, after a halt."""
        return cast(
            RunStatus,
            await self.request("POST", f"{_run(run_id)}/resume", rework=rework, reason=reason, key=key),
        )

    async def fork_run(
        self,
        run_id: str,
        step: str,
        *,
        new_id: str | None = None,
        lineup: str | None = None,
        key: str | None = None,
    ) -> RunStatus:
        """Starts a run that shares every result that is not `step`'s or downstream of it."""
        fields = {"from": step, "new_id": new_id, "lineup": lineup, "key": key}
        return cast(RunStatus, await self.request("POST", f"{_run(run_id)}/fork", **fields))

    async def signal(
        self, run_id: str, name: str, output: Any = None, *, key: str | None = None
    ) -> RunStatus:
        """Sends a run a signal. If no step waits for it yet, it is kept for the next that does."""
        output = await _files.store_within(self._http, output, "/output")
        return cast(
            RunStatus, await self.request("POST", f"{_run(run_id)}/signal", name=name, output=output, key=key)
        )

    async def cancel_run(self, run_id: str, *, reason: str) -> RunStatus:
        """Ends a run for good, and cancels its open jobs."""
        return cast(RunStatus, await self.request("POST", f"{_run(run_id)}/cancel", reason=reason))

    def runs(
        self,
        *,
        state: RunState | None = None,
        workflow: str | None = None,
        capability: str | None = None,
        model: str | None = None,
        actor: str | None = None,
        since: When | None = None,
        until: When | None = None,
        id: str | None = None,
        pruned: bool = False,
    ) -> AsyncGenerator[Object, None]:
        """Every matching run with its cost, oldest first. `id` is any part of one."""
        wanted = {"state": state, "id": id, "pruned": pruned}
        return self._pages("runs", wanted | _filters(workflow, capability, model, actor, since, until))

    # History

    async def usage(
        self,
        by: str | Sequence[str] = "workflow",
        *,
        timezone: str | None = None,
        session: str | None = None,
        workflow: str | None = None,
        capability: str | None = None,
        model: str | None = None,
        actor: str | None = None,
        since: When | None = None,
        until: When | None = None,
    ) -> Object:
        """Tokens, cost, time and outcomes, as `groups` and a `total`. Days begin in `timezone`, or in UTC."""
        names = by if isinstance(by, str) else ",".join(by)
        wanted = _filters(workflow, capability, model, actor, since, until)
        usage = await self.request("GET", "/v1/usage", by=names, timezone=timezone, session=session, **wanted)
        return cast(Object, usage)

    async def trace(
        self, subject: str | Path | FileRef, *, down: bool = False, limit: int | None = None
    ) -> Object:
        """The `nodes` and `edges` that led to something or, with `down`, that were made from it.

        A string is a job, a run, a digest or a pin. A `Path` is a file, which is known by its bytes.
        """
        if isinstance(subject, Path):
            subject = await self._io.call(partial(_files.digest_of, subject))
        elif not isinstance(subject, str):
            subject = subject["sha256"]
        return cast(Object, await self.request("GET", "/v1/trace", subject=subject, down=down, limit=limit))

    async def search(self, text: str) -> AsyncGenerator[Object, None]:
        """Every place where `text` stands in ids, reasons, values, logs and text files, newest first."""
        before = None
        while True:
            page = await self.request("GET", "/v1/search", text=text, before=before, limit=PAGE_ITEMS)
            for hit in page["hits"]:
                yield hit
            if (before := page["next"]) is None:
                return

    async def prune(
        self, older_than: str, *, reason: str, workflow: str | None = None, dry_run: bool = False
    ) -> Object:
        """Erases the closed runs and jobs that have reached an age, such as "90d". It needs `admin`."""
        fields = {"older_than": older_than, "reason": reason, "workflow": workflow, "dry_run": dry_run}
        return cast(Object, await self.request("POST", "/v1/prunings", **fields))

    # Calls

    async def calls(self, *, session: str | None = None) -> AsyncGenerator[Call, None]:
        """The recorded calls of tools, oldest first. `inputs` and `output` have every digit."""
        async for call in self._pages("calls", {"session": session}):
            for name in ("inputs", "output"):
                if text := call.get(f"{name}_json"):
                    call[name] = json.loads(text)
            yield call

    # Workers

    async def claim(
        self,
        queue: str,
        *,
        wait: float = 0,
        lease: float = 30,
        finish: Object | None = None,
        key: str | None = None,
    ) -> Claim | None:
        """Takes a queue's oldest job, waiting up to 50 seconds for one. `finish` first ends a held job."""
        fields: Object = {
            "queue": queue,
            "wait": _span(wait),
            "lease": _span(lease),
            "finish": finish,
            "key": key,
        }
        request = _write("POST", "/v1/claims", fields)
        request.wait = min(wait, WAIT_SECONDS_MAX)
        return cast("Claim | None", (await self._http.json(request))["claim"])

    async def heartbeat(self, job_id: str, *, audit: Object | None = None) -> Lease:
        """Renews the lease on a claimed job, and sets fields of its `audit`."""
        return cast(Lease, await self.request("POST", f"{_job(job_id)}/heartbeat", audit=audit))

    async def create_token(self, actor: str, *roles: str, expires_at: datetime | None = None) -> str:
        """Makes a token and returns its secret. It needs `admin`."""
        expiry = expires_at and _text(expires_at)
        return cast(
            str,
            (await self.request("POST", "/v1/tokens", actor=actor, roles=roles, expires_at=expiry))["token"],
        )

    def _twin(self, kind: type[Self]) -> Self:
        """A client of the same servers, which may wait in another way."""
        twin = object.__new__(kind)
        twin._http = self._http.twin(kind._io)
        return twin

    async def _act(self, job_id: str, verb: str, reason: str, key: str | None, **fields: Any) -> Status:
        return cast(
            Status, await self.request("POST", f"{_job(job_id)}/{verb}", reason=reason, key=key, **fields)
        )

    async def _declare(self, kind: str, verb: str, file: Place, reason: str) -> Any:
        """Only the program knows which other files a declaration names."""
        settings, url = self._http.settings, self._http.servers[0].url
        env = {"JOBLEDGER": url, "JOBLEDGER_TOKEN": settings.token, "JOBLEDGER_CA": settings.ca or ""}
        arguments = (kind, verb, f"--reason={reason}", "--", os.fspath(file))
        return await self._io.call(lambda: _program.run(*arguments, env=env))

    async def _pages(self, things: str, wanted: Object) -> AsyncGenerator[Any, None]:
        while True:
            page = await self.request("GET", f"/v1/{things}", limit=PAGE_ITEMS, **wanted)
            for thing in page[things]:
                yield thing
            if page["next"] is None:
                return
            wanted["after"] = page["next"]

    async def _follow(self, wanted: Object) -> AsyncGenerator[Event, None]:
        request = Request("GET", "")
        retries = Retries(self._http, request)
        while True:
            request.target, pending = _query("/v1/events/stream", wanted), bytearray()
            try:
                with closing(await self._http.begin(request, retries)) as exchange:
                    while chunk := await exchange.read():
                        pending += chunk
                        if b"\n" not in chunk:
                            continue
                        *lines, pending = pending.split(b"\n")
                        for event in (json.loads(line[5:]) for line in lines if line.startswith(b"data:")):
                            wanted["after"] = event["position"]
                            yield event
                        retries.succeeded()
                raise ConnectionError("it closed the stream")
            except (OSError, Error) as cause:
                await retries.pause_or_raise(cause)


def new_key() -> str:
    return os.urandom(12).hex()


def _filters(
    workflow: str | None,
    capability: str | None,
    model: str | None,
    actor: str | None,
    since: When | None,
    until: When | None,
) -> Object:
    names = {"workflow": workflow, "capability": capability, "model": model, "actor": actor}
    return {**names, "since": _times.first(since), "until": _times.last(until)}


def _given(fields: Object) -> Object:
    return {name: field for name, field in fields.items() if field is not None}


def _write(method: str, path: str, fields: Object) -> Request:
    key = fields["key"] = fields.get("key") or new_key()
    return Request(method, path, dumps(fields).encode(), key=key)


def _query(path: str, fields: Object) -> str:
    return f"{path}?{urlencode({name: _text(field) for name, field in fields.items()})}" if fields else path


def _text(field: Any) -> str:
    if isinstance(field, datetime):
        # Without its decimals, a time would stand for the whole second.
        return field.astimezone().isoformat(timespec="microseconds")
    return field if isinstance(field, str) else dumps(field)


def _span(seconds: float) -> str:
    return f"{round(min(seconds, 1e9) * 1000)}ms"


def _job(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, '')}"


def _run(run_id: str) -> str:
    return f"/v1/runs/{quote(run_id, '')}"
