"""The shapes of replies, which are plain JSON. A server's /openapi.json describes each field."""

from typing import Any, Literal, TypedDict

Object = dict[str, Any]
Phase = Literal["draft", "queued", "started", "succeeded", "failed", "cancelled"]
ApprovalState = Literal["not_required", "pending", "valid", "stale", "rejected", "revoked"]
SnapshotKind = Literal["approval", "queue", "start", "finish"]
CallState = Literal["waiting", "started", "in_progress", "succeeded", "failed", "refused", "unknown"]
RunState = Literal[
    "running", "waiting", "interrupted", "halted", "succeeded", "degraded", "failed", "cancelled"
]


class _FileRef(TypedDict):
    path: str
    sha256: str


class FileRef(_FileRef, total=False):
    size: int
    type: Literal["file", "executable", "folder", "link"]


class _Approval(TypedDict):
    state: ApprovalState


class Approval(_Approval, total=False):
    actor: str
    reason: str


class Snapshot(TypedDict):
    kind: SnapshotKind
    revision: int
    sha256: str | None
    actor: str
    reason: str
    at: str
    position: int


class Failure(TypedDict, total=False):
    message: str
    machinery: bool
    log: str


class Outcome(TypedDict, total=False):
    output: Any
    files: dict[str, FileRef]
    logs: dict[str, FileRef]
    failure: Failure


class _Status(TypedDict):
    job_id: str
    contract_revision: int
    phase: Phase
    approval: Approval
    snapshots: list[Snapshot]
    position: int
    created_at: str
    updated_at: str


class Status(_Status, total=False):
    run_id: str
    erased: bool
    recorded: bool
    repeated: bool
    outcome: Outcome
    unmet_needs: dict[str, Phase | None]
    question: Object


class JobSummary(TypedDict):
    job_id: str
    contract_revision: int
    phase: Phase
    approval: ApprovalState
    capability: str | None
    run_id: str | None
    created_position: int
    updated_at: str
    model: str | None
    tokens: int
    cost: float | None


class _Blame(TypedDict):
    path: str
    value: Any
    owner: str | None
    covered: bool
    revision: int
    actor: str
    layer: str
    reason: str
    at: str
    position: int


class Blame(_Blame, total=False):
    default_of: str


class _Event(TypedDict):
    position: int
    at: str
    stream: str
    type: str
    actor: str
    authenticated: bool
    layer: str
    reason: str
    hash: str


class Event(_Event, total=False):
    job_id: str
    run_id: str
    revision: int
    expected_revision: int
    paths: list[str]
    phase: Phase
    approval: ApprovalState
    state: RunState
    content: Any
    erased: bool


class Waiting(TypedDict, total=False):
    question: str
    signal: str
    due: str
    expired: bool


class _RunStatus(TypedDict):
    run_id: str
    workflow: str
    state: RunState
    reworks: int
    score: float | None
    waiting: list[str]
    steps: dict[str, Object]
    outputs: Object
    report: str | None
    tokens: int
    cost: float | None
    started_at: str
    updated_at: str


class RunStatus(_RunStatus, total=False):
    duration_ms: int
    abandoned: bool
    attended: bool
    approvals: dict[str, int]
    questions: dict[str, Waiting]
    waits: dict[str, Waiting]
    due: str
    cost_partial: bool
    estimated: bool
    lineup: str
    stubs: list[str]
    ending: RunState
    metrics: dict[str, float]
    reuse: str
    sources: dict[str, list[str]]
    labels: dict[str, str]
    worktree: Object


class _Claim(TypedDict):
    job_id: str
    key: str
    contract: Object


class Claim(_Claim, total=False):
    inputs: Object
    files: list[FileRef]
    reports: dict[str, str]


class _Call(TypedDict):
    job_id: str
    tool: str
    state: CallState
    inputs_json: str
    position: int


class Call(_Call, total=False):
    session: str
    inputs: Object
    amended: bool
    nested: bool
    reason: str
    output: Any
    output_json: str


class LogEntry(TypedDict):
    job_id: str
    log: str
    text: str


class Lease(TypedDict):
    worker: str
    queue: str
    length: str
    until: str
    deadline: str
