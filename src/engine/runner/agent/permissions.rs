//! An agent's requests for permission. Each is a job, whose inputs are the action as the agent describes it.
//!
//! The job starts when the agent is told to go ahead, and finishes when the agent reports how the action went.

use std::collections::{BTreeSet, HashMap};

use agent_client_protocol::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, SelectedPermissionOutcome, ToolCall,
    ToolCallContent, ToolCallId, ToolCallStatus, ToolKind,
};
use futures_util::stream::{FuturesUnordered, StreamExt};
use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};

use super::connection::PermissionReply;
use crate::Result;
use crate::contract::{Capability, Failure, Id, Outcome, Requirement};
use crate::engine::calls::{Calls, NewCall, Verdict};
use crate::engine::review::UnifiedDiff;
use crate::engine::runner::{failed, outage, secrets::Secrets};
use crate::engine::{ActionKind, Agent};
use crate::value::{self, to_value};
use crate::workflow::run::permission_job;

/// Each request is a job in the ledger, and no honest task asks for more.
const REQUESTS_MAX: u32 = 2000;
/// Agents ask for a handful at once, and each is put before a person.
const UNDECIDED_MAX: usize = 32;

pub(super) struct Permissions<'a> {
    calls: &'a Calls,
    /// The agent's own job.
    parent: &'a Id,
    name: &'a str,
    agent: &'a Agent,
    count: u32,
    undecided: HashMap<Id, Request>,
    verdicts: FuturesUnordered<BoxFuture<'a, (Id, Result<Verdict>)>>,
    /// The jobs of the actions that were asked about, and that the agent has yet to report on. A refused one has none.
    asked: HashMap<ToolCallId, Vec<Id>>,
    /// Every job that may still be open.
    open: BTreeSet<Id>,
    /// The refusals whose reasons the agent has yet to hear. The protocol's answer has no place for one.
    untold: Vec<String>,
}

/// A request that has yet to be answered.
pub(super) struct Request {
    pub action: ToolCall,
    pub options: Vec<PermissionOption>,
    pub reply: PermissionReply,
}

impl<'a> Permissions<'a> {
    pub fn new(calls: &'a Calls, parent: &'a Id, name: &'a str, agent: &'a Agent) -> Self {
        Self {
            calls,
            parent,
            name,
            agent,
            count: 0,
            undecided: HashMap::new(),
            verdicts: FuturesUnordered::new(),
            asked: HashMap::new(),
            open: BTreeSet::new(),
            untold: Vec::new(),
        }
    }

    /// Makes the request's job, and answers at once unless it needs approval. Returns a line for the transcript.
    pub async fn ask(&mut self, request: Request, secrets: &Secrets) -> Result<String, Failure> {
        if self.count == REQUESTS_MAX {
            return Err(failed(format_args!("it asked for permission more than {REQUESTS_MAX} times")));
        }
        if self.undecided.len() == UNDECIDED_MAX {
            return Err(outage(format_args!("it asked for more than {UNDECIDED_MAX} permissions at once")));
        }
        self.count += 1;
        let job_id = permission_job(self.parent, self.count)?;
        let kind = kind_of(&request.action);
        let call = self.call_for(&job_id, &request.action, secrets);
        self.asked.entry(request.action.tool_call_id.clone()).or_default();
        self.open.insert(job_id.clone());

        let verdict = if self.agent.deny.contains(&kind) {
            Some(self.calls.refuse(call, format!("the host denies `{kind}` to {}", self.name)).await?)
        } else if self.consent(&request).is_none() {
            Some(self.calls.refuse(call, "the agent offered no way to allow it only once".into()).await?)
        } else {
            self.calls.open(call).await?
        };
        if let Some(verdict) = verdict {
            return Ok(self.answer(job_id, request, verdict));
        }
        let line = format!("{job_id} waits for approval: {}", request.action.title);
        self.undecided.insert(job_id.clone(), request);
        let calls = self.calls;
        let deciding = async move {
            let verdict = calls.verdict(&job_id).await;
            (job_id, verdict)
        };
        self.verdicts.push(deciding.boxed());
        Ok(line)
    }

    /// A request that waits for a person, if any does.
    pub fn waiting(&self) -> Option<&Id> {
        self.undecided.keys().min()
    }

    /// Answers the next request that is decided, and returns a line for the transcript. It is `None` at once if none
    /// waits, and loses nothing if cancelled.
    pub async fn answer_next(&mut self) -> Option<Result<String>> {
        let (job_id, verdict) = self.verdicts.next().await?;
        let request = self.undecided.remove(&job_id)?;
        Some(verdict.map(|verdict| self.answer(job_id, request, verdict)))
    }

    /// Finishes the jobs of an action that has ended. Fails if the agent has done what is denied without asking.
    pub async fn action_ended(&mut self, action: &ToolCall) -> Result<(), Failure> {
        let has_succeeded = action.status == ToolCallStatus::Completed;
        let kind = kind_of(action);
        let Some(job_ids) = self.asked.remove(&action.tool_call_id) else {
            if has_succeeded && self.agent.deny.contains(&kind) {
                return Err(outage(format_args!(
                    "it did a `{kind}` action without asking, and the host denies those; set the agent to ask first"
                )));
            }
            return Ok(());
        };
        for job_id in job_ids {
            let outcome = if has_succeeded {
                Outcome { output: Some(json!({})), ..Outcome::default() }
            } else {
                Outcome::failed("the agent reports that the action failed")
            };
            self.calls.finish(&job_id, outcome, "the agent has reported on it").await?;
            self.open.remove(&job_id);
        }
        Ok(())
    }

    pub fn has_untold(&self) -> bool {
        !self.untold.is_empty()
    }

    /// What to tell the agent of the refusals since it was last told.
    pub fn take_untold(&mut self) -> Vec<String> {
        std::mem::take(&mut self.untold)
    }

    /// Tells the agent that no waiting request will be decided.
    pub fn cancel_undecided(&mut self) {
        self.verdicts.clear();
        for (_, request) in self.undecided.drain() {
            request.reply.send(RequestPermissionOutcome::Cancelled);
        }
    }

    /// Cancels the jobs that are still open. If that fails, the run's machine does it.
    pub async fn close(mut self) {
        self.cancel_undecided();
        for job_id in &self.open {
            if let Err(error) = self.calls.withdraw(job_id, "its agent ended without reporting on it").await {
                tracing::warn!(%job_id, %error, "cannot cancel an agent's request");
            }
        }
    }

    fn call_for(&self, job_id: &Id, action: &ToolCall, secrets: &Secrets) -> NewCall {
        let kind = kind_of(action);
        let is_free = self.agent.allow.contains(&kind) || self.agent.deny.contains(&kind);
        let capability = Capability {
            name: format!("agent.{kind}"),
            description: Some(format!("The coding agent {} asks for permission", self.name)),
            approval: Some(if is_free { Requirement::NotRequired } else { Requirement::Required }),
            ..Capability::default()
        };
        let reason = format!("asked for by the agent of {}", self.parent);
        NewCall::new(job_id.clone(), capability, secrets.hide_value(inputs_of(action)), reason)
    }

    /// The option that allows the request. Allowing for always would spare later requests their approval.
    fn consent<'r>(&self, request: &'r Request) -> Option<&'r PermissionOption> {
        let is_always_allowed = self.agent.allow.contains(&kind_of(&request.action));
        let always = option(request, PermissionOptionKind::AllowAlways).filter(|_| is_always_allowed);
        option(request, PermissionOptionKind::AllowOnce).or(always)
    }

    fn answer(&mut self, job_id: Id, request: Request, verdict: Verdict) -> String {
        let title = &request.action.title;
        let (chosen, line) = match verdict {
            Verdict::Started => {
                self.asked.entry(request.action.tool_call_id.clone()).or_default().push(job_id.clone());
                (self.consent(&request), format!("{job_id} is allowed: {title}"))
            }
            Verdict::Refused(reason) => {
                self.open.remove(&job_id);
                self.untold.push(format!("{title}: {reason}"));
                let refusal = option(&request, PermissionOptionKind::RejectOnce)
                    .or(option(&request, PermissionOptionKind::RejectAlways));
                (refusal, format!("{job_id} is refused: {reason}"))
            }
        };
        let outcome = chosen.map_or(RequestPermissionOutcome::Cancelled, |option| {
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
        });
        request.reply.send(outcome);
        line
    }
}

pub(super) fn kind_of(action: &ToolCall) -> ActionKind {
    match action.kind {
        ToolKind::Read => ActionKind::Read,
        ToolKind::Search => ActionKind::Search,
        ToolKind::Edit => ActionKind::Edit,
        ToolKind::Move => ActionKind::Move,
        ToolKind::Delete => ActionKind::Delete,
        ToolKind::Execute => ActionKind::Execute,
        ToolKind::Fetch => ActionKind::Fetch,
        ToolKind::Think => ActionKind::Think,
        ToolKind::SwitchMode => ActionKind::SwitchMode,
        _ => ActionKind::Other,
    }
}

fn option(request: &Request, kind: PermissionOptionKind) -> Option<&PermissionOption> {
    request.options.iter().find(|option| option.kind == kind)
}

/// All that the agent has said of an action.
fn inputs_of(action: &ToolCall) -> Value {
    let mut inputs = json!({"title": action.title});
    if let Some(arguments) = &action.raw_input {
        // The ledger would take an object with a `sha256` for a stored file, and refuses some numbers.
        let is_plain = value::check(arguments).is_ok() && value::FileRef::all_in(arguments).is_empty();
        inputs["arguments"] = if is_plain { arguments.clone() } else { arguments.to_string().into() };
    }
    let paths: Vec<_> = action.locations.iter().map(|location| to_value(&location.path)).collect();
    let mut changes = String::new();
    let mut notes = Vec::new();
    for content in &action.content {
        match content {
            ToolCallContent::Diff(diff) => {
                let path = diff.path.to_string_lossy();
                let old = diff.old_text.as_deref().unwrap_or_default();
                changes += &format!("+++ {path}\n{}", UnifiedDiff::between(&path, old, &diff.new_text).diff);
            }
            ToolCallContent::Content(content) => {
                notes.extend(super::text_of(&content.content).map(Value::from))
            }
            _ => {}
        }
    }
    if !changes.is_empty() {
        inputs["diff"] = changes.into();
    }
    for (name, items) in [("paths", paths), ("notes", notes)] {
        if !items.is_empty() {
            inputs[name] = items.into();
        }
    }
    inputs
}
