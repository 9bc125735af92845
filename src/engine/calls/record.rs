//! How a call by an agent that runs elsewhere is kept in its job, and read from it again.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Result;
use crate::contract::{ApprovalState, CALL_NUMBERS, Id, Job, Outcome, Phase, SnapshotKind};
use crate::engine::machine::rejection;
use crate::value::{Digest, Exact, is_default, words};

/// Where a contract lists the strings in its job's output that stand for numbers.
pub(super) const OUTPUT_NUMBERS: &str = "/audit/numbers";

/// A tool call, as its caller sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Call {
    pub job_id: Id,
    /// Empty if the call was erased, as its inputs are.
    pub tool: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<Id>,
    pub state: CallState,
    /// The inputs to work on, as JSON text with every digit of every number.
    pub inputs_json: String,
    /// The same as an object, for a caller who sent one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<Map<String, Value>>,
    /// The inputs are not those that were asked for: someone has amended them, or defaults were filled in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub amended: bool,
    /// Another tool of its session made it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nested: bool,
    /// Why it was refused, failed or has no known outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// What the tool returned, as JSON text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_json: Option<String>,
    /// The position of its first event, by which calls are ordered.
    pub position: u64,
}

words! {
    /// Where a call stands. Only `started` tells its caller to do the work.
    CallState {
        /// It has not started. Send the request again, with the call's `job_id`.
        Waiting = "waiting",
        /// This request has started it. Do the work, and finish the call.
        Started = "started",
        /// Another attempt has started it, and has yet to finish it.
        InProgress = "in_progress",
        /// It was rejected, expired or was cancelled, and never started.
        Refused = "refused",
        Succeeded = "succeeded",
        Failed = "failed",
        /// It started, and nobody can say whether the work was done.
        Unknown = "unknown",
    }
}

impl Call {
    /// The call in `job`, without its inputs and its output.
    pub(crate) fn outline(job: &Job, outcome: Option<&Outcome>) -> Self {
        let failure = outcome.and_then(|outcome| outcome.failure.as_ref());
        let message = failure.map(|failure| failure.message.clone());
        let is_cut_off = failure.is_some_and(|failure| failure.machinery);
        let (state, reason) = match job.status.phase {
            Phase::Started => (CallState::InProgress, None),
            Phase::Succeeded => (CallState::Succeeded, None),
            Phase::Failed if is_cut_off => (CallState::Unknown, message),
            Phase::Failed => (CallState::Failed, message),
            Phase::Cancelled if job.snapshot(SnapshotKind::Start).is_some() => {
                (CallState::Unknown, Some("it was cancelled after it had started".into()))
            }
            Phase::Draft | Phase::Queued | Phase::Cancelled
                if job.status.approval.state == ApprovalState::Rejected =>
            {
                (CallState::Refused, Some(rejection(job)))
            }
            Phase::Cancelled => (CallState::Refused, Some("it was cancelled".into())),
            Phase::Draft | Phase::Queued => (CallState::Waiting, None),
        };
        Self {
            job_id: job.id().clone(),
            tool: job.contract().map_or("", |contract| tool_in(contract)).to_owned(),
            session: job.status.session.clone(),
            state,
            inputs_json: String::new(),
            inputs: None,
            amended: false,
            nested: CallContext::of(job).nested,
            reason,
            output_json: None,
            position: job.created_position(),
        }
    }

    /// The whole call. It is an error if that was erased.
    pub(crate) fn of(job: &Job, outcome: Option<&Outcome>) -> Result<Self> {
        let contract = job.contract()?;
        let inputs = inputs_in(contract);
        let output_numbers = contract.pointer(OUTPUT_NUMBERS).unwrap_or(&Value::Null);
        let output = outcome.and_then(|outcome| outcome.output.as_ref());
        Ok(Self {
            inputs_json: inputs.to_json(),
            amended: !was_asked_as(job, &fingerprint(tool_in(contract), &inputs)),
            output_json: output.map(|output| Exact::stored(output, output_numbers).to_json()),
            ..Self::outline(job, outcome)
        })
    }
}

/// What tells apart calls of one tool with the same inputs. It is part of the contract's `settings`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CallContext {
    #[serde(skip_serializing_if = "is_default")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub nested: bool,
}

impl CallContext {
    /// That of the call in `job`. An erased call has the default.
    pub(super) fn of(job: &Job) -> Self {
        job.contract()
            .ok()
            .and_then(|contract| Self::deserialize(&contract["settings"]).ok())
            .unwrap_or_default()
    }
}

/// What two calls of one tool with the same inputs have in common.
pub(super) fn fingerprint(tool: &str, inputs: &Exact) -> Digest {
    Digest::of_json(&(tool, &inputs.value, &inputs.numbers))
}

/// The `settings` of a new call's contract. They keep what was asked for, whatever becomes of the inputs.
pub(super) fn settings(asked: &Digest, inputs: &Exact, context: &CallContext) -> Value {
    let mut settings = json!(context);
    settings["asked"] = json!(asked);
    if !inputs.numbers.is_empty() {
        settings["numbers"] = json!(inputs.numbers);
    }
    settings
}

pub(super) fn was_asked_as(job: &Job, fingerprint: &Digest) -> bool {
    job.contract().is_ok_and(|contract| contract["settings"]["asked"] == json!(fingerprint))
}

pub(super) fn inputs_in(contract: &Value) -> Exact {
    let no_inputs = json!({});
    Exact::stored(
        contract.get("inputs").unwrap_or(&no_inputs),
        contract.pointer(CALL_NUMBERS).unwrap_or(&Value::Null),
    )
}

pub(super) fn tool_in(contract: &Value) -> &str {
    let capability = contract["capability"].as_str().unwrap_or_default();
    capability.split_once('@').map_or(capability, |(name, _)| name)
}
