//! Every error code, with its class, its meaning and its usual hint.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a caller should react. Exit statuses and HTTP statuses follow from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The request is malformed.
    BadInput,
    /// The request is past a stated limit.
    TooLarge,
    NotFound,
    /// The caller read a revision that is no longer current.
    Conflict,
    /// This actor or layer may not do that.
    Forbidden,
    /// A rule refuses the request in the present state.
    Refused,
    /// Nothing was written, and the same request may succeed later.
    Unavailable,
    /// The machine or the stored data failed.
    Fault,
}

macro_rules! codes {
    ($($variant:ident $name:literal $class:ident $meaning:literal $hint:literal;)*) => {
        /// The stable name of an error.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            /// Every code, in the order of the manual.
            pub const ALL: &[Code] = &[$(Code::$variant),*];

            /// As JSON and messages spell it, such as `not-owner`.
            pub fn name(self) -> &'static str {
                match self { $(Code::$variant => $name,)* }
            }

            /// How a caller should react.
            pub fn class(self) -> Class {
                match self { $(Code::$variant => Class::$class,)* }
            }

            /// One sentence on when it arises.
            pub fn meaning(self) -> &'static str {
                match self { $(Code::$variant => $meaning,)* }
            }

            /// The usual next step. An error may carry a better one.
            pub fn hint(self) -> &'static str {
                match self { $(Code::$variant => $hint,)* }
            }
        }
    };
}

codes! {
    // Values
    BadInput "bad-input" BadInput "An argument or a field is missing or malformed."
        "correct it and try again";
    BadSyntax "bad-syntax" BadInput "A document is not valid JSON or YAML, or repeats a key."
        "correct the document at that place";
    BadEncoding "bad-encoding" BadInput "A file is neither UTF-8 nor UTF-16 with a byte order mark."
        "save the file as UTF-8";
    UnsafeInteger "unsafe-integer" BadInput "An integer would lose digits in its RFC 8785 form."
        "write it as a string";
    BadPointer "bad-pointer" BadInput "A JSON Pointer is malformed or leads nowhere."
        "a pointer looks like /inputs/topic, with ~1 for a slash in a name and ~0 for a tilde";
    BadPatch "bad-patch" BadInput "An operation of a JSON Patch cannot be applied."
        "compare the patch with the current contract";
    BadSchema "bad-schema" BadInput "A JSON Schema is invalid, or refers to another document."
        "correct the schema, and keep shared parts under its own $defs";
    SchemaViolation "schema-violation" BadInput "A contract, input or output does not fit its schema."
        "change the value at that place to fit the schema";
    TooLarge "too-large" TooLarge "The input is past a limit of size, count or nesting."
        "split the work, or pass large data as a file";

    // Contracts
    BadId "bad-id" BadInput "An id, name or key is empty, too long or holds a forbidden character."
        "use short text without slashes or control characters";
    BlankReason "blank-reason" BadInput "Every write needs a reason."
        "say why, for whoever audits this later";
    BadPolicy "bad-policy" BadInput "A policy contradicts itself."
        "correct the policy and set it again";
    BadCapability "bad-capability" BadInput "A capability's declaration is incomplete or contradicts itself."
        "correct the declaration";
    UnknownLayer "unknown-layer" BadInput "The job's policy has no such layer."
        "`jobledger policy show` lists the layers";
    UnknownJob "unknown-job" NotFound "No job has that id."
        "`jobledger jobs` lists the jobs; those of a run are named RUN.STEP.N";
    UnknownRevision "unknown-revision" NotFound "The job has no such revision, snapshot or moment."
        "`jobledger log JOB` lists its history";
    UnknownCapability "unknown-capability" NotFound "No capability has that name or digest."
        "`jobledger capability list` lists the declared ones";
    RevisionConflict "revision-conflict" Conflict "The contract has changed since the caller read it."
        "read it again, then decide whether your request still applies";
    NotOwner "not-owner" Forbidden "A change touches fields that its layer does not own."
        "leave those fields as they are, or have their owners change them";
    WrongLayer "wrong-layer" Forbidden "The policy gives that transition to another layer."
        "`jobledger policy show` lists who makes each transition";
    MissingRole "missing-role" Forbidden "The actor lacks the role that the request needs."
        "use a token that has the role";
    NotApprover "not-approver" Forbidden "The policy does not list the actor as an approver."
        "ask one of the policy's approvers";
    OwnWork "own-work" Forbidden "The policy forbids approving what one wrote."
        "ask another approver";
    AlreadyApproved "already-approved" Refused "The job needs several approvers, and has this one's approval already."
        "ask another approver";
    AlreadyExists "already-exists" Refused "A job or run has that id already."
        "choose another id; a retry is a new job";
    WrongPhase "wrong-phase" Refused "The job's phase does not allow that."
        "`jobledger status JOB` shows where it stands";
    Sealed "sealed" Refused "The job has started, so the fields that approval covers are fixed."
        "cancel the job and create a new one";
    NotApproved "not-approved" Refused "The job has no valid approval."
        "read it with `jobledger review JOB`, then `jobledger approve JOB --revision N --reason …`";
    OverruleNeeded "overrule-needed" Refused "The same contract was rejected, or its approval revoked."
        "change what was objected to, or approve with --overrule";
    NeedsUnmet "needs-unmet" Refused "A job that this one needs has not succeeded."
        "wait for those jobs; if one failed or was cancelled, point this job's needs at the job that replaces it";
    KeyReused "key-reused" Refused "The idempotency key was used for another request on this job."
        "repeat the first request exactly, or use a new key; a job with other contents needs a new id too";
    Erased "erased" NotFound "The values were erased."
        "`jobledger log` still shows who changed which field, when and why";

    // The ledger
    NoLedger "no-ledger" NotFound "There is no ledger at that place, or in any folder above."
        "run `jobledger init`, or name one with --ledger";
    UnknownArtifact "unknown-artifact" NotFound "No artifact has that digest."
        "store the file first, and use the digest that the ledger gives it";
    Busy "busy" Unavailable "Another process held the ledger for too long, or too many writes are waiting."
        "try again; if a holder is named and stuck, end it";
    Io "io" Fault "A file or the network failed."
        "check the path, its permissions and the free space";
    OutcomeUnknown "outcome-unknown" Fault "A write or sync failed, so the commit may or may not be stored."
        "fix the disk, open the ledger again, and repeat the request with the same idempotency key";
    Damaged "damaged" Fault "The log or an artifact differs from what was written."
        "restore that file from a backup, or keep what is sound with `jobledger backup FOLDER --salvage`";
    LostEvents "lost-events" Fault "The log no longer holds events that were acknowledged."
        "restore the log; to accept the loss instead, delete `acknowledged*` and `index` in .jobledger, which for a database is under ~/.local/state/jobledger";
    LedgerMoved "ledger-moved" Unavailable "The ledger's folder was moved, deleted or replaced while a process had it open."
        "start the command or the server again where the ledger is; `jobledger resume RUN` carries a run on";
    UnknownFormat "unknown-format" Fault "A newer jobledger wrote this ledger."
        "upgrade jobledger";
    HistoryChanged "history-changed" Fault "The log does not begin with the history that a checkpoint vouches for."
        "compare it with a backup, and with older checkpoints to narrow the place";
    BadSignature "bad-signature" Fault "A checkpoint or receipt was altered, or signed by another key."
        "check that this is the signer's public key";
    BadReceipt "bad-receipt" Fault "A receipt's evidence does not support what it claims."
        "ask for a new receipt, and trust nothing in this one";

    // Workflows
    BadWorkflow "bad-workflow" BadInput "A workflow, or a plan that a step returned, did not pass the checker."
        "correct each of the problems listed";
    BadExpression "bad-expression" BadInput "A condition or a `${{ }}` is not valid CEL."
        "correct the expression; text needs quotes, and the operators are && || ! == !=";
    ExpressionFailed "expression-failed" BadInput "An expression has no result for the values that it was given."
        "compare the expression with the values that it reads";
    UnknownRun "unknown-run" NotFound "No run has that id."
        "`jobledger runs` lists the runs";
    RunHeld "run-held" Refused "Another process is driving the run."
        "wait for it, or watch with `jobledger status RUN`";
    RunClosed "run-closed" Refused "The run has ended for good."
        "`jobledger fork RUN --from STEP` starts a new run from its results";
    RunDiffers "run-differs" Refused "The id belongs to a run that another request started."
        "choose another --id, or go on with that run by `jobledger resume RUN`";
    BudgetSpent "budget-spent" Refused "The run's jobs have used up its budget."
        "raise it with `jobledger resume RUN --max-tokens N` or `--max-usd N`";
    UnknownStep "unknown-step" NotFound "The run has no step of that name."
        "`jobledger status RUN` lists the steps";
    UnknownSignal "unknown-signal" NotFound "No step of the run waits for a signal of that name."
        "send one of the names that its steps have in `wait: {signal: NAME}`";

    // Running steps
    NotGranted "not-granted" Refused "A step asks for more than this host grants."
        "ask for less, or grant it in jobledger.yaml";
    CannotConfine "cannot-confine" Refused "This host cannot confine commands."
        "if you trust the workflow with all your files, pass --unconfined";
    MissingVariable "missing-variable" Refused "A step asks for a variable that the host has not set."
        "export the variable, then run or resume again";
    NoRepository "no-repository" BadInput "A worktree needs a git repository with a commit."
        "name one with --workspace or, for a server, as `workspace` in its jobledger.yaml";
    GitFailed "git-failed" Fault "Git could not make, compare or publish a run's worktree."
        "mend what git reports, then resume the run";

    // Models
    BadModel "bad-model" BadInput "A model or lineup in the host settings is incomplete or contradicts itself."
        "correct it in jobledger.yaml";
    UnknownModel "unknown-model" NotFound "The host settings have no such model or lineup."
        "add one under `models` in jobledger.yaml, such as `sonnet: {provider: anthropic, id: claude-sonnet-5-6}`";
    UnknownAgent "unknown-agent" NotFound "The host settings have no such coding agent."
        "add it under `agents` in jobledger.yaml, such as `coder: {run: [opencode, acp]}`";
    BadPrompt "bad-prompt" BadInput "A prompt's template cannot be filled in with the job's inputs."
        "correct the template, or pass the input under `with`";
    ModelFailed "model-failed" Fault "A model's reply is cut off, refused, truncated or of the wrong form."
        "the job's `reply` log holds what arrived";
    UnknownExperiment "unknown-experiment" NotFound "No run belongs to an experiment with that id."
        "`jobledger experiment` without a file lists them";

    // MCP servers
    UnknownMcpServer "unknown-mcp-server" NotFound "The host settings have no such MCP server."
        "add it under `mcp` in jobledger.yaml, as in `tides: {run: [tides-server]}`";
    McpFailed "mcp-failed" Fault "An MCP server is missing, does not answer, or breaks the protocol."
        "check it under `mcp` in jobledger.yaml; a program can read only what its `read` and `write` name";

    // Workers
    NotHolder "not-holder" Forbidden "Only the worker that claimed a job may send its heartbeat or its finish."
        "claim a job, and act on it under the same name; to take one from a worker, cancel it";
    LeaseLost "lease-lost" Refused "The worker's lease ran out, or its job timed out or was cancelled."
        "drop the work and claim another job; if it needs longer, send heartbeats or ask for a longer lease";

    // Calls
    ReplayDiffers "replay-differs" Refused "A call is not the one that the replayed session recorded next."
        "if the agent is meant to have changed, record a new session";

    // The network
    UnknownToken "unknown-token" NotFound "No token has that id, or it is revoked already."
        "`jobledger token list` lists the tokens";
    UnknownWorkflow "unknown-workflow" NotFound "No workflow is declared under that name."
        "`jobledger workflow list` lists the declared ones";
    UnknownRoute "unknown-route" NotFound "The server has no such path."
        "/openapi.json lists the routes; an id in a path must be percent-encoded";
    WrongMethod "wrong-method" BadInput "The path does not take that HTTP method."
        "the Allow header lists those that it takes";
    TooSlow "too-slow" Unavailable "A request's body stalled, or only trickled in."
        "send it again, all at once";
    Unauthenticated "unauthenticated" Forbidden "The request has no token, or one that is unknown, expired or revoked."
        "send `Authorization: Bearer TOKEN`, or set JOBLEDGER_TOKEN; `jobledger token create` makes one";
    CrossOrigin "cross-origin" Forbidden "A form was sent to the console from a page that is not the console's."
        "open the console itself, and send the form from there";
    Unreachable "unreachable" Unavailable "The server could not be reached, or what answered is not a jobledger."
        "check the URL and that `jobledger serve` is running; for a private certificate, set JOBLEDGER_CA";
}
