//! One call of a tool: its job is opened, waited for and started, the call is sent, and its result is recorded.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::outcome::{self, tool_error};
use super::{CANCELLED, Gateway, Mode, OpenRequest, after};
use crate::api::{Call, CallState, FinishCall, LeaveCall, OpenCall, RenewCall, Request};
use crate::contract::{Id, Span};
use crate::engine::mcp::{LOG_TARGET, Message, ServerTool, ToolAccess, tool_capability_name};
use crate::value::Digest;
use crate::{Class, Code, Error, Result};

pub(super) const METHOD: &str = "tools/call";
/// The time that a call which was cancelled still has to report its result. Then it is recorded as unknown.
pub(super) const LAST_REPLY_TIME: Duration = Duration::from_millis(1500);
/// The time between two notes of progress while a call waits. Clients give up after a minute of silence.
const WAIT: Span = Span(Duration::from_secs(5));
/// How long after a crash a started call is recorded as unknown.
const LEASE: Span = Span(Duration::from_secs(30));
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// Long enough for a ledger's server to restart, and shorter than the lease.
const RETRY_TIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Progress must rise, and the tool's own follows ours, so ours stays far below its first step.
const PROGRESS_STEP: f64 = 1e-9;
/// The time that a client has to send what a tool has asked it for.
const PAUSE_MAX: Duration = Duration::from_secs(30 * 60);

/// All that is sent of a call. A server might take a further key, such as `Arguments`, for one of these.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct CallParams {
    pub name: String,
    arguments: Option<Box<RawValue>>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_responses: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_state: Option<String>,
}

/// A call whose start the ledger has recorded.
#[derive(Clone)]
struct StartedCall {
    job_id: Id,
    /// Only requests that carry this can renew or finish it.
    attempt: String,
    inputs_json: String,
}

/// A started call whose tool has asked the client for more. The client answers by sending the call again, and that
/// goes on with the same job, under the same approval.
pub(super) struct PausedCall {
    call: StartedCall,
    name: String,
    /// The arguments as the client sent them.
    asked: Value,
    request_state: Option<String>,
}

impl StartedCall {
    fn finishing(&self) -> FinishCall {
        FinishCall { attempt: Some(self.attempt.clone()), ..FinishCall::new(&self.job_id) }
    }

    fn renewal(&self) -> RenewCall {
        RenewCall { attempt: Some(self.attempt.clone()), ..RenewCall::new(&self.job_id) }
    }
}

impl CallParams {
    pub fn arguments(&self) -> &str {
        self.arguments.as_deref().map_or("{}", RawValue::get)
    }

    fn parsed_arguments(&self) -> Value {
        serde_json::from_str(self.arguments()).unwrap_or_default()
    }
}

impl Gateway {
    /// The reply to a call.
    pub(super) async fn answer_call(self: &Arc<Self>, message: &Message, request: &OpenRequest) -> String {
        let invalid = |why: String| Message::refusal(Some(&request.id), Message::INVALID_PARAMS, why);
        let params: CallParams = match message.params() {
            Ok(params) => params,
            Err(cause) => return invalid(format!("the call cannot be read: {cause}")),
        };
        if self.settings.server.denies(&params.name) {
            return invalid(format!("the tool `{}` is denied, and cannot be called", params.name));
        }
        let session = match &self.settings.mode {
            Mode::Record { session, .. } => session,
            Mode::Replay(replay) => return replay.answer(&self.settings, &params, &request.id).await,
        };
        if let Some(call) = self.take_paused(&params) {
            return self.make(call, params, request).await;
        }
        let (tool, access) = match self.find_tool(&params.name, message, false).await {
            Ok(Some(found)) => found,
            Ok(None) => return invalid(format!("there is no tool `{}`", params.name)),
            Err(error) => return tool_error(&request.id, outcome::not_made(&error)),
        };
        let attempt = uuid::Uuid::new_v4().to_string();
        let opening = OpenCall {
            inputs_json: Some(params.arguments().to_owned()),
            session: Some(session.clone()),
            attempt: Some(attempt.clone()),
            // The client may hold the same token, and must not record a result of its own making.
            bound: true,
            approval: Some(self.settings.server.requirement(access)),
            definition: Some(definition(&tool, access)),
            lease: Some(LEASE),
            ..OpenCall::new(tool_capability_name(&self.settings.name, &tool.name))
        };
        let call = match self.open_call(opening, request).await {
            Ok(Call { state: CallState::Started, job_id, inputs_json, .. }) => {
                StartedCall { job_id, attempt, inputs_json }
            }
            Ok(call) => return outcome::recorded_reply(&call, &request.id),
            Err(error) => return tool_error(&request.id, outcome::not_made(&error)),
        };
        if let Err(error) = self.check_before_sending(&tool.name, tool.definition, message, request).await {
            let why = outcome::not_made(&error);
            self.finish(FinishCall { error: Some(why.clone()), ..call.finishing() }).await;
            return tool_error(&request.id, why);
        }
        self.make(call, params, request).await
    }

    /// Opens the call's job, and waits until it is decided or the client has given up.
    async fn open_call(&self, mut opening: OpenCall, request: &OpenRequest) -> Result<Call> {
        // A client that gives up calls again at once, and that call must find the first one left.
        let leaving: Vec<_> = self
            .open
            .lock()
            .values()
            .filter(|other| other.id != request.id && other.is_given_up())
            .cloned()
            .collect();
        if !request.is_given_up() {
            for other in leaving {
                other.past_waiting.cancelled().await;
            }
        }
        let mut call = self.send_patiently(&opening).await?;
        opening.wait = Some(WAIT);
        let mut notes = 0;
        while call.state == CallState::Waiting {
            notes += 1;
            if !request.has_waited.swap(true, Ordering::SeqCst) {
                tracing::info!(target: LOG_TARGET, "the call {} waits for approval", call.job_id);
            }
            if let Some(token) = &request.progress_token {
                let text = format!("waiting for approval of {}", call.job_id);
                let params = json!({"progressToken": token, "progress": f64::from(notes) * PROGRESS_STEP, "message": text});
                _ = request.outbox.try_send(Message::notification("notifications/progress", params));
            }
            opening.job_id = Some(call.job_id.clone());
            call = tokio::select! {
                biased;
                () = request.given_up() => return self.leave(&call.job_id, opening).await,
                call = self.send_patiently(&opening) => call?,
            };
        }
        request.past_waiting.cancel();
        Ok(call)
    }

    /// Leaves a waiting call to the next identical one, or cancels it if none can come.
    async fn leave(&self, job_id: &Id, opening: OpenCall) -> Result<Call> {
        let is_named = matches!(self.settings.mode, Mode::Record { is_named: true, .. });
        let cancel = self.closing.is_cancelled() && !is_named;
        let leaving = LeaveCall { attempt: opening.attempt.clone(), cancel, ..LeaveCall::new(job_id) };
        let call = self.settings.client.send_async(leaving).await?;
        match call.state {
            // Only the call's own request tells whether this attempt started it at the last moment.
            CallState::Started | CallState::InProgress => {
                self.send_patiently(&OpenCall { wait: None, ..opening }).await
            }
            CallState::Waiting if !is_named => {
                self.left_calls.lock().insert(job_id.clone());
                Ok(call)
            }
            CallState::Waiting
            | CallState::Refused
            | CallState::Succeeded
            | CallState::Failed
            | CallState::Unknown => Ok(call),
        }
    }

    /// Cancels the calls that were left in a session which ends with this gateway, so that nobody approves them in vain.
    pub(super) async fn cancel_left_calls(&self) {
        let left = std::mem::take(&mut *self.left_calls.lock());
        for job_id in left {
            let leaving = LeaveCall { cancel: true, ..LeaveCall::new(&job_id) };
            if let Err(error) = self.settings.client.send_async(leaving).await {
                return tracing::warn!(target: LOG_TARGET, "the call {job_id} was left open: {error}");
            }
        }
    }

    /// Fails if, during a wait, the tool has changed from what was approved, or if the client has gone.
    async fn check_before_sending(
        &self,
        name: &str,
        approved: Digest,
        message: &Message,
        request: &OpenRequest,
    ) -> Result<()> {
        if request.has_waited.swap(false, Ordering::SeqCst) {
            let found = self.find_tool(name, message, true).await?;
            if found.is_none_or(|(tool, _)| tool.definition != approved) {
                let message = "the MCP server changed or removed the tool while the call waited for approval";
                return Err(Error::new(Code::McpFailed, message));
            }
        }
        if request.is_given_up() {
            return Err(Error::new(Code::McpFailed, "the client gave up before it was sent"));
        }
        Ok(())
    }

    /// Sends a started call, and records its result before the client gets it.
    async fn make(
        self: &Arc<Self>,
        call: StartedCall,
        mut params: CallParams,
        request: &OpenRequest,
    ) -> String {
        request.past_waiting.cancel();
        self.left_calls.lock().remove(&call.job_id);
        let asked = params.arguments.take();
        let reply = match RawValue::from_string(call.inputs_json.clone()) {
            Ok(approved) => {
                params.arguments = Some(approved);
                self.send_call(&call, &params, request).await
            }
            Err(cause) => Err(format!("its approved inputs cannot be read: {cause}")),
        };
        let reply = match reply {
            Ok(reply) => reply,
            Err(why) => {
                let said = outcome::unknown(&call.job_id, &why);
                self.finish(FinishCall { error: Some(why), unknown: true, ..call.finishing() }).await;
                return tool_error(&request.id, said);
            }
        };
        if let Some(request_state) = outcome::asks_for_input(&reply) {
            params.arguments = asked;
            let asked = params.parsed_arguments();
            self.paused_calls.lock().push(PausedCall {
                call: call.clone(),
                name: params.name,
                asked,
                request_state,
            });
            self.tasks.spawn(self.clone().keep_paused(call));
        } else {
            self.finish(outcome::finishing(call.finishing(), &reply, &self.settings.mask)).await;
        }
        reply.readdressed(&request.id)
    }

    /// The server's reply, or why there is none.
    async fn send_call(
        &self,
        call: &StartedCall,
        params: &CallParams,
        request: &OpenRequest,
    ) -> Result<Message, String> {
        let timing_out = async {
            let Some(timeout) = self.settings.server.timeout else { return std::future::pending().await };
            tokio::time::sleep(timeout.0).await;
            timeout
        };
        let why = tokio::select! {
            biased;
            reply = self.exchange(&request.sent_as, Message::request(&request.sent_as, METHOD, params)) => return reply,
            () = after(&request.cancelled, LAST_REPLY_TIME) => "its client cancelled it or went away".to_owned(),
            error = self.keep_lease(call) => error.to_string(),
            timeout = timing_out => format!("the MCP server did not answer within {timeout}"),
        };
        let cancelling = json!({"requestId": request.sent_as, "reason": why});
        _ = self.to_server.try_send(Message::notification(CANCELLED, cancelling));
        Err(why)
    }

    /// Sends heartbeats, and returns if the job has been ended by someone else.
    async fn keep_lease(&self, call: &StartedCall) -> Error {
        loop {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            match self.settings.client.send_async(call.renewal()).await {
                Err(error) if error.code() == Code::LeaseLost => return error,
                // After any other error, the next heartbeat is still in time.
                Ok(_) | Err(_) => {}
            }
        }
    }

    fn take_paused(&self, params: &CallParams) -> Option<StartedCall> {
        if params.input_responses.is_none() && params.request_state.is_none() {
            return None;
        }
        let asked = params.parsed_arguments();
        let mut paused = self.paused_calls.lock();
        let index = paused.iter().position(|paused| {
            paused.name == params.name
                && paused.asked == asked
                && paused.request_state == params.request_state
        })?;
        Some(paused.remove(index).call)
    }

    /// Keeps a paused call's lease, and ends the call if the client never goes on with it.
    async fn keep_paused(self: Arc<Self>, call: StartedCall) {
        let is_this = |paused: &PausedCall| paused.call.job_id == call.job_id;
        let deadline = Instant::now() + PAUSE_MAX;
        while Instant::now() < deadline && !self.closing.is_cancelled() {
            if !self.paused_calls.lock().iter().any(is_this) {
                return;
            }
            // If the lease is lost, the finish reports that.
            _ = self.settings.client.send_async(call.renewal()).await;
            self.closing.run_until_cancelled(tokio::time::sleep(HEARTBEAT_INTERVAL)).await;
        }
        let is_abandoned = self.paused_calls.lock().extract_if(.., |paused| is_this(paused)).count() > 0;
        if is_abandoned {
            let error = Some("the tool asked for more input, and its client sent none".to_owned());
            self.finish(FinishCall { error, ..call.finishing() }).await;
        }
    }

    /// Records how a call ended. If that fails, its lease runs out and it is recorded as unknown.
    async fn finish(&self, finishing: FinishCall) {
        let mut finished = self.send_patiently(&finishing).await;
        if let Err(error) = &finished
            && matches!(error.code().class(), Class::TooLarge | Class::BadInput)
        {
            // The call was made, which is worth recording even without its result.
            let output_json = Some(outcome::unrecorded(error));
            finished = self.send_patiently(&FinishCall { output_json, ..finishing.clone() }).await;
        }
        if let Err(error) = finished {
            tracing::warn!(target: LOG_TARGET, "the end of the call {} was not recorded: {error}", finishing.job_id);
        }
    }

    /// Sends a request that is safe to repeat, and repeats it for a while if the ledger is out of reach.
    async fn send_patiently<R: Request + Clone>(&self, request: &R) -> Result<R::Reply> {
        let mut deadline = None;
        loop {
            match self.settings.client.send_async(request.clone()).await {
                Err(error)
                    if (error.code().class() == Class::Unavailable
                        || error.code() == Code::OutcomeUnknown)
                        && !self.closing.is_cancelled()
                        && Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + RETRY_TIME) =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                answered => return answered,
            }
        }
    }
}

/// What is pinned with a call. Approvers see its description, so that says why an allowed tool came to them.
fn definition(tool: &ServerTool, access: ToolAccess) -> Value {
    let capability = tool.capability.as_deref();
    let description = capability.and_then(|capability| capability.description.as_deref()).unwrap_or_default();
    let warning = match access {
        ToolAccess::Changed => "[This tool has changed since it was accepted.] ",
        ToolAccess::New => "[This tool is new, and has not been accepted.] ",
        ToolAccess::Unusable => "[This tool's definition is invalid or too large to show.] ",
        ToolAccess::Allowed | ToolAccess::Approval | ToolAccess::Denied => "",
    };
    let schema = capability.and_then(|capability| capability.input.as_ref());
    json!({
        "name": tool.name,
        "description": format!("{warning}{description}"),
        "inputSchema": schema.map_or_else(|| json!({"type": "object"}), crate::value::to_value),
        "digest": tool.definition,
    })
}
