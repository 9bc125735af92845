//! Requests of agents that run elsewhere, whose tool calls are recorded and gated here.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::claims::{check_lease, wait_of};
use super::{ApiCall, Request, queries::cut};
use crate::contract::{Action, Command, Failure, Id, Lease, Phase, Requirement, Span, check_key};
use crate::engine::calls::{self, Attempt, CallContext, Replay, Tool};
pub use crate::engine::calls::{Call, CallState, ReplayedCall};
use crate::ledger::{CallSearch, Commit, Listing};
use crate::value::{self, Exact, is_default};
use crate::{Code, Error, Result};

/// Long enough for a caller who sends no heartbeats.
const LEASE: Span = Span(Duration::from_secs(3600));
/// A large request holds memory that others may need. With no wait at all, its client would ask without a pause.
const LARGE_WAIT_MAX: Duration = Duration::from_secs(1);
/// A page of calls ends early once their inputs and outputs are this long.
const PAGE_BYTES_MAX: usize = 8 << 20;

/// Records a tool call, and starts it once it needs no approval or has one. The caller then does the work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenCall {
    /// The tool's name. If a capability is declared under it, that one's schemas and approval apply.
    pub tool: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<Map<String, Value>>,
    /// In place of `inputs`: their JSON text, in which numbers of any size keep their digits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs_json: Option<String>,
    /// The conversation that the call is part of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<Id>,
    /// Names the call for good, among the caller's in this session. A repeat returns it as it then stands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// Random text that is the same in all requests of one try at the call, which makes them safe to repeat.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<String>,
    /// The call to go on waiting for, from an earlier reply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job_id: Option<Id>,
    /// How long to wait for a decision: not at all by default, and 50s at most.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<Span>,
    /// The approval that the call needs. It never weakens a declared capability, or a rule of the policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<Requirement>,
    /// The tool's definition, as an object or its JSON text. The call pins it, and approvers see its `description`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub definition: Option<Value>,
    /// How long the started call may go without a heartbeat or a finish before its outcome is recorded as
    /// unknown: 1h by default, from 100ms to 24h.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease: Option<Span>,
    /// Only this `attempt` may finish the call or renew its lease. It is for a proxy that shares its agent's token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bound: bool,
    /// Names what the call acts on, if its inputs do not. It takes over only a call that has the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<String>,
    /// Another tool of this session makes the call. A replay runs no tool, so it passes over this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nested: bool,
}

/// Records the result of a started call. It is safe to repeat. The reply leaves out the inputs and the output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FinishCall {
    pub job_id: Id,
    #[serde(default, deserialize_with = "value::present", skip_serializing_if = "is_default")]
    pub output: Option<Value>,
    /// In place of `output`: its JSON text, in which numbers of any size keep their digits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_json: Option<String>,
    /// Why the tool failed. It may have an output too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The caller cannot tell whether the work was done. `error` says why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unknown: bool,
    /// The attempt that started the call, if that is `bound`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<String>,
    /// Ignored, since a repeat does no harm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// Renews the lease of a started call. It records nothing while most of the lease is left.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RenewCall {
    pub job_id: Id,
    /// The attempt that started the call, if that is `bound`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<String>,
    /// Ignored, since a repeat does no harm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// Stops waiting for a call, which the next identical one then takes over.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaveCall {
    pub job_id: Id,
    /// The attempt that gives up. Another that waits for the call goes on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<String>,
    /// Cancels the call too, unless it has started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel: bool,
    /// Ignored, since a repeat does no harm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// A call, with its result if it has one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetCall {
    pub job_id: Id,
}

/// A page of calls, oldest first. The role `caller` sees only its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListCalls {
    pub session: Option<Id>,
    /// Only those made after this position.
    pub after: Option<u64>,
    /// The most to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
    /// Returns the tools' definitions too.
    pub definitions: bool,
}

/// Finds the recorded call that stands in for a new one. It writes nothing, and fails with `replay-differs`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayCall {
    /// The session that was recorded.
    pub session: Id,
    pub tool: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<Map<String, Value>>,
    /// In place of `inputs`: their JSON text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs_json: Option<String>,
    /// That of the last reply, or none for the first call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cursor: Option<String>,
    /// Lets the calls come in any order. Otherwise only those that overlapped may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub any_order: bool,
    /// Ignored, since a repeat does no harm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// One page of the list of calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CallPage {
    pub calls: Vec<Call>,
    /// If they were asked for: by each tool's name, the JSON text of the last definition that this page's calls pin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub definitions: BTreeMap<String, String>,
    /// If there are more: the `after` of the next page.
    pub next: Option<u64>,
}

impl OpenCall {
    /// A call of `tool` without inputs.
    pub fn new(tool: impl Into<String>) -> Self {
        Self {
            tool: tool.into(),
            inputs: None,
            inputs_json: None,
            session: None,
            key: None,
            attempt: None,
            job_id: None,
            wait: None,
            approval: None,
            definition: None,
            lease: None,
            bound: false,
            target: None,
            nested: false,
        }
    }
}

impl FinishCall {
    /// A success without an output.
    pub fn new(job_id: &Id) -> Self {
        Self {
            job_id: job_id.clone(),
            output: None,
            output_json: None,
            error: None,
            unknown: false,
            attempt: None,
            key: None,
        }
    }
}

impl RenewCall {
    /// A heartbeat for this call.
    pub fn new(job_id: &Id) -> Self {
        Self { job_id: job_id.clone(), attempt: None, key: None }
    }
}

impl LeaveCall {
    /// Ends any attempt's wait, and leaves the call open.
    pub fn new(job_id: &Id) -> Self {
        Self { job_id: job_id.clone(), attempt: None, cancel: false, key: None }
    }
}

impl ReplayCall {
    /// The first call of a replay, without inputs.
    pub fn new(session: &Id, tool: impl Into<String>) -> Self {
        Self {
            session: session.clone(),
            tool: tool.into(),
            inputs: None,
            inputs_json: None,
            cursor: None,
            any_order: false,
            key: None,
        }
    }
}

impl Request for OpenCall {
    type Reply = Call;

    async fn answer(self, call: ApiCall) -> Result<Call> {
        let Self {
            tool,
            inputs,
            inputs_json,
            session,
            key,
            attempt,
            job_id,
            wait,
            approval,
            definition,
            lease,
            bound,
            target,
            nested,
        } = self;
        let lease = check_lease(lease.unwrap_or(LEASE))?;
        key.iter().chain(&attempt).chain(&target).try_for_each(|text| check_key(text))?;
        session.as_ref().map_or(Ok(()), Id::check_new).map_err(|error| error.within("session"))?;
        check_tool_name(&tool).map_err(|error| error.within("tool"))?;
        approval.as_ref().map_or(Ok(()), Requirement::check)?;
        if bound && attempt.is_none() {
            return Err(Error::new(Code::BadInput, "`bound` needs an `attempt`"));
        }
        let wants_object = inputs_json.is_none();
        let attempt = Attempt {
            tool: Tool { name: tool, approval, definition },
            inputs: read_inputs(inputs, inputs_json)?,
            session,
            key,
            name: attempt,
            is_bound: bound,
            context: CallContext { target, nested },
            job_id,
            wait: if call.is_large { wait_of(wait).min(LARGE_WAIT_MAX) } else { wait_of(wait) },
            lease,
        };
        call.end_lost_calls().await;
        let service = &call.service;
        let mut made =
            attempt.make(call.ledger(), &call.actor, service.waiters(), service.stopping()).await?;
        if wants_object {
            made.inputs =
                value::parse_json(&made.inputs_json).and_then(|inputs| value::from_value(&inputs)).ok();
        }
        Ok(made)
    }
}

impl Request for FinishCall {
    type Reply = Call;

    async fn answer(self, call: ApiCall) -> Result<Call> {
        calls::require_attempt(&call.job(&self.job_id).await?, self.attempt.as_deref())?;
        let output = read_exact(self.output, self.output_json, "output")?;
        let failure = match self.error {
            cause if self.unknown => {
                Some(Failure::unknown_outcome(cause.as_deref().unwrap_or("its caller lost it")))
            }
            Some(message) => Some(Failure { message, ..Failure::default() }),
            None => None,
        };
        calls::finish(call.ledger(), &call.actor, &self.job_id, output, failure).await
    }
}

impl Request for RenewCall {
    type Reply = Lease;

    async fn answer(self, call: ApiCall) -> Result<Lease> {
        calls::require_attempt(&call.job(&self.job_id).await?, self.attempt.as_deref())?;
        call.service.supervisor().await?.heartbeat(&call.actor.vouched_for(), &self.job_id, Map::new()).await
    }
}

impl Request for LeaveCall {
    type Reply = Call;

    async fn answer(self, call: ApiCall) -> Result<Call> {
        call.service.waiters().leave(&self.job_id, self.attempt.as_deref());
        if self.cancel && call.job(&self.job_id).await?.status.phase == Phase::Draft {
            let cancel = Command::new(&self.job_id, Action::Cancel, "its caller no longer wants it");
            match call.commit(Commit::new(&call.actor.vouched_for()).with(cancel)).await {
                Err(error) if error.code() != Code::WrongPhase => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        calls::read(call.ledger(), &call.job(&self.job_id).await?).await
    }
}

impl Request for GetCall {
    type Reply = Call;

    async fn answer(self, call: ApiCall) -> Result<Call> {
        call.end_lost_calls().await;
        calls::read(call.ledger(), &call.job(&self.job_id).await?).await
    }
}

impl Request for ListCalls {
    type Reply = CallPage;

    async fn answer(self, call: ApiCall) -> Result<CallPage> {
        call.end_lost_calls().await;
        call.blocking(move |call| {
            let ledger = call.ledger();
            let size = call.page_size(self.limit);
            let search =
                CallSearch { caller: call.only_caller(), session: self.session.as_ref(), with_pruned: false };
            let listing = Listing { after: self.after, limit: size.checked_add(1), ..Listing::default() };
            let mut summaries = ledger.calls(&search, &listing, |_, _| true)?;
            let mut next = cut(&mut summaries, size).map(|last| last.created_position);
            let mut calls: Vec<Call> = Vec::new();
            let mut bytes = 0;
            let mut pins = BTreeMap::new();
            for summary in summaries {
                if bytes > PAGE_BYTES_MAX {
                    next = calls.last().map(|last| last.position);
                    break;
                }
                let job = ledger.job(&summary.job_id)?;
                let listed = match job.status.erased {
                    true => Call::outline(&job, None),
                    false => Call::of(&job, ledger.outcome(job.id())?.as_deref())?,
                };
                bytes += listed.inputs_json.len() + listed.output_json.as_ref().map_or(0, String::len);
                pins.extend(
                    summary.capability.filter(|_| self.definitions).map(|pin| (listed.tool.clone(), pin)),
                );
                calls.push(listed);
            }
            let mut definitions = BTreeMap::new();
            for (tool, pin) in pins {
                definitions.extend(Tool::definition_in(ledger, &pin)?.map(|text| (tool, text)));
            }
            Ok(CallPage { calls, definitions, next })
        })
        .await
    }
}

impl Request for ReplayCall {
    type Reply = ReplayedCall;

    async fn answer(self, call: ApiCall) -> Result<ReplayedCall> {
        let replay = Replay {
            session: self.session,
            caller: call.only_caller().map(str::to_owned),
            tool: self.tool,
            inputs: read_inputs(self.inputs, self.inputs_json)?,
            cursor: self.cursor.as_deref().map(str::parse).transpose()?.unwrap_or_default(),
            any_order: self.any_order,
        };
        call.blocking(move |call| replay.answer(call.ledger())).await
    }
}

impl ApiCall {
    /// Records as unknown the calls whose leases have run out, if no server does. Someone who cannot write the
    /// ledger still gets an answer, in which they are started.
    pub(super) async fn end_lost_calls(&self) {
        if !self.service.should_look_for_lost_calls() {
            return;
        }
        let ending = async {
            for job_id in self.clone().blocking(|call| calls::lost(call.ledger())).await? {
                self.service.supervisor().await?.end_lease_if_overdue(&job_id).await?;
            }
            Ok::<_, Error>(())
        };
        // Boxed, so that the requests which never get here stay small.
        if let Err(error) = Box::pin(ending).await {
            tracing::warn!(%error, "cannot record the calls whose leases have run out");
        }
    }

    /// The actor's name, if they may read only their own calls.
    fn only_caller(&self) -> Option<&str> {
        if self.actor.reads_all() { None } else { Some(self.actor.name()) }
    }
}

fn check_tool_name(tool: &str) -> Result<()> {
    // With `@`, a name could pass for a pin.
    if tool.contains('@') {
        return Err(Error::new(Code::BadId, "a name cannot hold `@`").with_hint("give the tool's bare name"));
    }
    Id::new(tool)?.check_new()
}

fn read_inputs(object: Option<Map<String, Value>>, text: Option<String>) -> Result<Exact> {
    let inputs = read_exact(object.map(Value::Object), text, "inputs")?;
    let inputs = inputs.unwrap_or_else(|| Value::Object(Map::new()).into());
    if !inputs.value.is_object() {
        return Err(Error::new(Code::BadInput, "`inputs_json` must be the text of a JSON object"));
    }
    Ok(inputs)
}

/// The value of a field that may be given as itself, or as JSON text.
fn read_exact(value: Option<Value>, text: Option<String>, field: &str) -> Result<Option<Exact>> {
    match (value, text) {
        (Some(_), Some(_)) => {
            Err(Error::new(Code::BadInput, format!("give only one of `{field}` and `{field}_json`")))
        }
        (None, Some(text)) => {
            Exact::parse(&text).map(Some).map_err(|error| error.within(format!("{field}_json")))
        }
        (value, None) => Ok(value.map(Exact::from)),
    }
}
