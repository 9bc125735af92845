"""An exception for each error code. It is generated from src/code.rs."""

from ._error import BadRequest, Conflict, Fault, Forbidden, NotFound, Refused, Unavailable


class BadInput(BadRequest):
    """An argument or a field is missing or malformed."""

    code = "bad-input"


class BadSyntax(BadRequest):
    """A document is not valid JSON or YAML, or repeats a key."""

    code = "bad-syntax"


class BadEncoding(BadRequest):
    """A file is neither UTF-8 nor UTF-16 with a byte order mark."""

    code = "bad-encoding"


class UnsafeInteger(BadRequest):
    """An integer would lose digits in its RFC 8785 form."""

    code = "unsafe-integer"


class BadPointer(BadRequest):
    """A JSON Pointer is malformed or leads nowhere."""

    code = "bad-pointer"


class BadPatch(BadRequest):
    """An operation of a JSON Patch cannot be applied."""

    code = "bad-patch"


class BadSchema(BadRequest):
    """A JSON Schema is invalid, or refers to another document."""

    code = "bad-schema"


class SchemaViolation(BadRequest):
    """A contract, input or output does not fit its schema."""

    code = "schema-violation"


class TooLarge(BadRequest):
    """The input is past a limit of size, count or nesting."""

    code = "too-large"


class BadId(BadRequest):
    """An id, name or key is empty, too long or holds a forbidden character."""

    code = "bad-id"


class BlankReason(BadRequest):
    """Every write needs a reason."""

    code = "blank-reason"


class BadPolicy(BadRequest):
    """A policy contradicts itself."""

    code = "bad-policy"


class BadCapability(BadRequest):
    """A capability's declaration is incomplete or contradicts itself."""

    code = "bad-capability"


class UnknownLayer(BadRequest):
    """The job's policy has no such layer."""

    code = "unknown-layer"


class UnknownJob(NotFound):
    """No job has that id."""

    code = "unknown-job"


class UnknownRevision(NotFound):
    """The job has no such revision, snapshot or moment."""

    code = "unknown-revision"


class UnknownCapability(NotFound):
    """No capability has that name or digest."""

    code = "unknown-capability"


class RevisionConflict(Conflict):
    """The contract has changed since the caller read it."""

    code = "revision-conflict"


class NotOwner(Forbidden):
    """A change touches fields that its layer does not own."""

    code = "not-owner"


class WrongLayer(Forbidden):
    """The policy gives that transition to another layer."""

    code = "wrong-layer"


class MissingRole(Forbidden):
    """The actor lacks the role that the request needs."""

    code = "missing-role"


class NotApprover(Forbidden):
    """The policy does not list the actor as an approver."""

    code = "not-approver"


class OwnWork(Forbidden):
    """The policy forbids approving what one wrote."""

    code = "own-work"


class AlreadyApproved(Refused):
    """The job needs several approvers, and has this one's approval already."""

    code = "already-approved"


class AlreadyExists(Refused):
    """A job or run has that id already."""

    code = "already-exists"


class WrongPhase(Refused):
    """The job's phase does not allow that."""

    code = "wrong-phase"


class Sealed(Refused):
    """The job has started, so the fields that approval covers are fixed."""

    code = "sealed"


class NotApproved(Refused):
    """The job has no valid approval."""

    code = "not-approved"


class OverruleNeeded(Refused):
    """The same contract was rejected, or its approval revoked."""

    code = "overrule-needed"


class NeedsUnmet(Refused):
    """A job that this one needs has not succeeded."""

    code = "needs-unmet"


class KeyReused(Refused):
    """The idempotency key was used for another request on this job."""

    code = "key-reused"


class Erased(NotFound):
    """The values were erased."""

    code = "erased"


class NoLedger(NotFound):
    """There is no ledger at that place, or in any folder above."""

    code = "no-ledger"


class UnknownArtifact(NotFound):
    """No artifact has that digest."""

    code = "unknown-artifact"


class Busy(Unavailable):
    """Another process held the ledger for too long, or too many writes are waiting."""

    code = "busy"


class Io(Fault):
    """A file or the network failed."""

    code = "io"


class OutcomeUnknown(Fault):
    """A write or sync failed, so the commit may or may not be stored."""

    code = "outcome-unknown"


class Damaged(Fault):
    """The log or an artifact differs from what was written."""

    code = "damaged"


class LostEvents(Fault):
    """The log no longer holds events that were acknowledged."""

    code = "lost-events"


class LedgerMoved(Unavailable):
    """The ledger's folder was moved, deleted or replaced while a process had it open."""

    code = "ledger-moved"


class UnknownFormat(Fault):
    """A newer jobledger wrote this ledger."""

    code = "unknown-format"


class HistoryChanged(Fault):
    """The log does not begin with the history that a checkpoint vouches for."""

    code = "history-changed"


class BadSignature(Fault):
    """A checkpoint or receipt was altered, or signed by another key."""

    code = "bad-signature"


class BadReceipt(Fault):
    """A receipt's evidence does not support what it claims."""

    code = "bad-receipt"


class BadWorkflow(BadRequest):
    """A workflow, or a plan that a step returned, did not pass the checker."""

    code = "bad-workflow"


class BadExpression(BadRequest):
    """A condition or a `${{ }}` is not valid CEL."""

    code = "bad-expression"


class ExpressionFailed(BadRequest):
    """An expression has no result for the values that it was given."""

    code = "expression-failed"


class UnknownRun(NotFound):
    """No run has that id."""

    code = "unknown-run"


class RunHeld(Refused):
    """Another process is driving the run."""

    code = "run-held"


class RunClosed(Refused):
    """The run has ended for good."""

    code = "run-closed"


class RunDiffers(Refused):
    """The id belongs to a run that another request started."""

    code = "run-differs"


class BudgetSpent(Refused):
    """The run's jobs have used up its budget."""

    code = "budget-spent"


class UnknownStep(NotFound):
    """The run has no step of that name."""

    code = "unknown-step"


class UnknownSignal(NotFound):
    """No step of the run waits for a signal of that name."""

    code = "unknown-signal"


class NotGranted(Refused):
    """A step asks for more than this host grants."""

    code = "not-granted"


class CannotConfine(Refused):
    """This host cannot confine commands."""

    code = "cannot-confine"


class MissingVariable(Refused):
    """A step asks for a variable that the host has not set."""

    code = "missing-variable"


class NoRepository(BadRequest):
    """A worktree needs a git repository with a commit."""

    code = "no-repository"


class GitFailed(Fault):
    """Git could not make, compare or publish a run's worktree."""

    code = "git-failed"


class BadModel(BadRequest):
    """A model or lineup in the host settings is incomplete or contradicts itself."""

    code = "bad-model"


class UnknownModel(NotFound):
    """The host settings have no such model or lineup."""

    code = "unknown-model"


class UnknownAgent(NotFound):
    """The host settings have no such coding agent."""

    code = "unknown-agent"


class BadPrompt(BadRequest):
    """A prompt's template cannot be filled in with the job's inputs."""

    code = "bad-prompt"


class ModelFailed(Fault):
    """A model's reply is cut off, refused, truncated or of the wrong form."""

    code = "model-failed"


class UnknownExperiment(NotFound):
    """No run belongs to an experiment with that id."""

    code = "unknown-experiment"


class UnknownMcpServer(NotFound):
    """The host settings have no such MCP server."""

    code = "unknown-mcp-server"


class McpFailed(Fault):
    """An MCP server is missing, does not answer, or breaks the protocol."""

    code = "mcp-failed"


class NotHolder(Forbidden):
    """Only the worker that claimed a job may send its heartbeat or its finish."""

    code = "not-holder"


class LeaseLost(Refused):
    """The worker's lease ran out, or its job timed out or was cancelled."""

    code = "lease-lost"


class ReplayDiffers(Refused):
    """A call is not the one that the replayed session recorded next."""

    code = "replay-differs"


class UnknownToken(NotFound):
    """No token has that id, or it is revoked already."""

    code = "unknown-token"


class UnknownWorkflow(NotFound):
    """No workflow is declared under that name."""

    code = "unknown-workflow"


class UnknownRoute(NotFound):
    """The server has no such path."""

    code = "unknown-route"


class WrongMethod(BadRequest):
    """The path does not take that HTTP method."""

    code = "wrong-method"


class TooSlow(Unavailable):
    """A request's body stalled, or only trickled in."""

    code = "too-slow"


class Unauthenticated(Forbidden):
    """The request has no token, or one that is unknown, expired or revoked."""

    code = "unauthenticated"


class CrossOrigin(Forbidden):
    """A form was sent to the console from a page that is not the console's."""

    code = "cross-origin"


class Unreachable(Unavailable):
    """The server could not be reached, or what answered is not a jobledger."""

    code = "unreachable"
