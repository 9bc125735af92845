//! One job's talk with an agent: it opens or continues a session, sends prompts, and hears all that comes meanwhile.

use std::path::Path;
use std::time::Duration;

use agent_client_protocol::schema::{
    AuthenticateRequest, Implementation, InitializeRequest, InitializeResponse, LoadSessionRequest,
    NewSessionRequest, PromptRequest, PromptResponse, ProtocolVersion, RequestPermissionOutcome,
    ResumeSessionRequest, SessionId, SessionUpdate, SetSessionModeRequest, StopReason, ToolCallStatus,
};
use agent_client_protocol::{self as acp, ErrorCode, JsonRpcRequest};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, End, Incoming, Reply};
use super::home::SessionNote;
use super::permissions::{Permissions, Request};
use super::{QUOTED_CHARS_MAX, SharedHome, transcript::Transcript, usage::Spending};
use crate::contract::{Failure, Span};
use crate::engine::Agent;
use crate::engine::runner::live::Live;
use crate::engine::runner::{cancelled, failed, outage, secrets::Secrets};
use crate::workflow::run::Spend;

/// For an agent to start and open its session. A launcher such as `npx` may have to download it first.
const OPENING_TIME: Duration = Duration::from_secs(120);
/// For an agent that is cancelled to stop its tools and report what it spent.
const CANCELLING_TIME: Duration = Duration::from_secs(3);
/// How often a refreshed login is looked for. Until it is written back, a kill would lose it.
const SAVING_PAUSE: Duration = Duration::from_secs(1);
/// Some agents replay a loaded session only after they have answered. It is over once they are silent for this long.
const REPLAY_PAUSE: Duration = Duration::from_millis(300);

pub(super) struct Session<'a> {
    pub connection: Connection,
    pub permissions: Permissions<'a>,
    pub transcript: Transcript,
    pub spending: Spending,
    pub home: SharedHome,
    pub live: Live,
    pub secrets: Secrets,
    pub cancel: &'a CancellationToken,
    pub clock: Clock,
    /// The most that the agent may print.
    pub output_bytes: usize,
    /// Set once the session is open. What an agent sends before that is a replay of earlier turns.
    pub id: Option<SessionId>,
    /// Whether it goes on from an earlier job's.
    pub is_continued: bool,
    /// Whether the run's budget is in dollars.
    pub needs_cost: bool,
    pub turns: u32,
}

/// The step's timeout, which does not run while a person is being asked. Each such wait gets as long again.
pub(super) struct Clock {
    timeout: Span,
    began: Instant,
    /// The time that has gone on waits which are over.
    waited: Duration,
    waiting_since: Option<Instant>,
    next_saving: Instant,
}

impl Session<'_> {
    /// Greets the agent, and continues the `earlier` session if the agent can, or else begins one.
    pub async fn open(
        &mut self,
        agent: &Agent,
        cwd: &Path,
        earlier: Option<SessionNote>,
    ) -> Result<(), Failure> {
        let client = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        let greeting = self.call(InitializeRequest::new(ProtocolVersion::V1).client_info(client)).await?;
        let greeting = greeting.map_err(|error| refusal("start", &error))?;
        if greeting.protocol_version != ProtocolVersion::V1 {
            let version = &greeting.protocol_version;
            return Err(outage(format_args!(
                "it speaks version {version} of the protocol, and not version 1"
            )));
        }
        if let Some(method) = &agent.auth {
            let answer = self.call(AuthenticateRequest::new(method.clone())).await?;
            answer.map_err(|error| refusal_to_open("authenticate", &error, &greeting))?;
        }

        let mut id = None;
        if let Some(SessionNote { session_id, cost }) = earlier {
            let session_id = SessionId::new(session_id);
            self.is_continued = self.continue_session(&greeting, &session_id, cwd).await?;
            if self.is_continued {
                self.spending.continue_from(cost);
                id = Some(session_id);
            } else {
                self.transcript.note("the agent cannot continue its session, and begins another");
            }
        }
        let id = match id {
            Some(id) => id,
            None => {
                let answer = self.call(NewSessionRequest::new(cwd)).await?;
                answer.map_err(|error| refusal_to_open("open a session", &error, &greeting))?.session_id
            }
        };
        if let Some(mode) = &agent.mode {
            let answer = self.call(SetSessionModeRequest::new(id.clone(), mode.clone())).await?;
            answer.map_err(|error| refusal(&format!("take the mode `{mode}`"), &error))?;
        }
        self.id = Some(id);
        self.save().await
    }

    /// Has the agent take one turn. If that is stopped, the agent is cancelled.
    pub async fn prompt(&mut self, text: String) -> Result<(), Failure> {
        let id = self.id.clone().expect("the session is opened before its first turn");
        self.transcript.prompt(&text, self.turns == 0);
        self.spending.prompted(&text);
        self.turns += 1;
        let mut reply =
            self.connection.request(PromptRequest::new(id.clone(), vec![text.into()])).fuse().boxed();
        let answer = match self.wait_for(&mut reply).await {
            Ok(answer) => answer.map_err(|error| refusal("do the work", &error))?,
            Err(failure) => {
                self.connection.cancel(&id);
                self.permissions.cancel_undecided();
                _ = tokio::time::timeout(CANCELLING_TIME, self.hear_out(reply)).await;
                return Err(failure);
            }
        };
        self.end_turn(&answer);
        if self.needs_cost && !self.spending.has_cost() {
            return Err(outage(
                "the budget is in dollars, and it reports no cost; give it a `price` in jobledger.yaml",
            ));
        }
        match answer.stop_reason {
            StopReason::EndTurn => Ok(()),
            // Some agents give up their turn when they are refused.
            StopReason::Cancelled if self.permissions.has_untold() => Ok(()),
            StopReason::MaxTokens => Err(failed("it reached its limit on tokens before it was done")),
            StopReason::MaxTurnRequests => Err(failed("it reached its limit on requests before it was done")),
            StopReason::Refusal => Err(failed("its model refused to go on")),
            _ => Err(outage("it broke off its turn")),
        }
    }

    /// What the step's next job needs to continue the session.
    pub fn note(&self) -> Option<SessionNote> {
        let session_id = self.id.as_ref()?.to_string();
        Some(SessionNote { session_id, cost: self.spending.session_cost() })
    }

    /// Keeps what a kill must not lose: a refreshed login, and which session this is.
    async fn save(&mut self) -> Result<(), Failure> {
        self.home.save(self.note()).await?;
        self.home.hide_login(&mut self.secrets);
        self.clock.next_saving = Instant::now() + SAVING_PAUSE;
        Ok(())
    }

    async fn continue_session(
        &mut self,
        greeting: &InitializeResponse,
        id: &SessionId,
        cwd: &Path,
    ) -> Result<bool, Failure> {
        let abilities = &greeting.agent_capabilities;
        // Loading replays the whole conversation, which resuming spares.
        if abilities.session_capabilities.resume.is_some() {
            return Ok(self.call(ResumeSessionRequest::new(id.clone(), cwd)).await?.is_ok());
        }
        let is_loaded =
            abilities.load_session && self.call(LoadSessionRequest::new(id.clone(), cwd)).await?.is_ok();
        if is_loaded {
            self.skip_replay().await?;
        }
        Ok(is_loaded)
    }

    /// Old messages must not count as this job's answer, nor old actions as done again.
    async fn skip_replay(&mut self) -> Result<(), Failure> {
        let deadline = self.clock.deadline(true);
        while let Ok(incoming) = tokio::time::timeout(REPLAY_PAUSE, self.connection.next()).await {
            if matches!(incoming, Incoming::End) {
                return Err(self.fault());
            }
            if self.cancel.is_cancelled() {
                return Err(cancelled());
            }
            if Instant::now() > deadline {
                return Err(self.lateness());
            }
            self.hear(incoming).await?;
        }
        Ok(())
    }

    async fn call<R>(&mut self, request: R) -> Result<acp::Result<R::Response>, Failure>
    where
        R: JsonRpcRequest<Response: Send + 'static>,
    {
        let mut reply = self.connection.request(request);
        self.wait_for(&mut reply).await
    }

    /// Hears the agent until it has replied, and until all that it sent before the reply has been heard.
    async fn wait_for<T>(&mut self, reply: &mut Reply<T>) -> Result<acp::Result<T>, Failure> {
        let answer = loop {
            self.clock.set_waiting(self.permissions.waiting().is_some());
            let deadline = self.clock.deadline(self.id.is_none());
            tokio::select! {
                biased;
                () = self.cancel.cancelled() => return Err(cancelled()),
                () = sleep_until(deadline) => return Err(self.lateness()),
                () = sleep_until(self.clock.next_saving) => self.save().await?,
                Some(line) = self.permissions.answer_next() => self.transcript.note(&line?),
                incoming = self.connection.next() => match incoming {
                    Incoming::End => match reply.now_or_never() {
                        Some(answer) => break answer,
                        None => return Err(self.fault()),
                    },
                    incoming => self.hear(incoming).await?,
                },
                answer = &mut *reply => break answer,
            }
        };
        while let Some(incoming) = self.connection.try_next() {
            self.hear(incoming).await?;
        }
        Ok(answer)
    }

    /// Hears the end of a cancelled turn, for what it spent.
    async fn hear_out(&mut self, mut reply: Reply<PromptResponse>) {
        loop {
            tokio::select! {
                biased;
                incoming = self.connection.next() => match incoming {
                    Incoming::Update(update) => _ = self.take_update(*update).await,
                    Incoming::Permission(_, reply) => reply.send(RequestPermissionOutcome::Cancelled),
                    Incoming::End => return,
                },
                answer = &mut reply => {
                    if let Ok(answer) = answer {
                        self.end_turn(&answer);
                    }
                    return;
                }
            }
        }
    }

    async fn hear(&mut self, incoming: Incoming) -> Result<(), Failure> {
        match incoming {
            Incoming::Update(update) if self.id.is_some() => self.take_update(*update).await,
            Incoming::Update(_) | Incoming::End => Ok(()),
            Incoming::Permission(request, reply) => {
                // The request may quote a token that the agent has just got.
                self.save().await?;
                let action = self.transcript.describe(request.tool_call);
                let request = Request { action, options: request.options, reply };
                let line = self.permissions.ask(request, &self.secrets).await?;
                self.transcript.note(&line);
                Ok(())
            }
        }
    }

    async fn take_update(&mut self, update: SessionUpdate) -> Result<(), Failure> {
        if ends_action(&update) {
            // Its result may quote a token that the agent has just got.
            self.save().await?;
        }
        let mut ended = None;
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.transcript.say(chunk),
            SessionUpdate::AgentThoughtChunk(chunk) => self.transcript.think(&chunk),
            SessionUpdate::Plan(plan) => self.transcript.plan(&plan),
            SessionUpdate::ToolCall(action) => ended = self.transcript.act(action.into()),
            SessionUpdate::ToolCallUpdate(update) => ended = self.transcript.act(update),
            SessionUpdate::UsageUpdate(usage) => {
                self.spending.update(&usage);
                self.publish_spending();
            }
            _ => {}
        }
        let Some(action) = ended else { return Ok(()) };
        self.spending.acted(&action);
        self.publish_spending();
        self.permissions.action_ended(&action).await
    }

    fn end_turn(&mut self, answer: &PromptResponse) {
        self.spending.end_turn(answer.usage.as_ref());
        self.publish_spending();
    }

    fn publish_spending(&self) {
        self.live.set_spend(Spend::of(&self.spending.audit()));
    }

    fn lateness(&self) -> Failure {
        let timeout = self.clock.timeout;
        if let Some(job_id) = self.permissions.waiting() {
            return outage(format_args!("nobody decided {job_id} within the step's timeout, {timeout}"));
        }
        if self.id.is_some() {
            return failed(format_args!("it timed out after {timeout}"));
        }
        outage(format_args!(
            "it opened no session within {}; check that `run` starts it in its mode for the Agent Client Protocol",
            timeout.min(Span(OPENING_TIME))
        ))
    }

    fn fault(&self) -> Failure {
        match self.connection.end() {
            End::Closed => outage("it ended before it had answered"),
            End::NotText => outage("it printed bytes that are not UTF-8"),
            End::Garbage(line) => outage(format_args!(
                "it printed a line that is no message of the Agent Client Protocol: {:.QUOTED_CHARS_MAX$}",
                self.secrets.hide_text(line)
            )),
            End::Flood => {
                outage(format_args!("it printed more than `limits.output_bytes`, {}", self.output_bytes))
            }
        }
    }
}

impl Clock {
    pub fn start(timeout: Span) -> Self {
        let now = Instant::now();
        Self {
            timeout,
            began: now,
            waited: Duration::ZERO,
            waiting_since: None,
            next_saving: now + SAVING_PAUSE,
        }
    }

    fn set_waiting(&mut self, is_waiting: bool) {
        if is_waiting {
            self.waiting_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = self.waiting_since.take() {
            self.waited += since.elapsed();
        }
    }

    fn deadline(&self, is_opening: bool) -> Instant {
        // A longer time might not fit in an instant.
        const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
        let allowed = self.timeout.0.min(if is_opening { OPENING_TIME } else { YEAR });
        self.waiting_since.unwrap_or(self.began + self.waited) + allowed
    }
}

fn ends_action(update: &SessionUpdate) -> bool {
    let status = match update {
        SessionUpdate::ToolCall(action) => Some(action.status),
        SessionUpdate::ToolCallUpdate(update) => update.fields.status,
        _ => None,
    };
    matches!(status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed))
}

fn refusal(action: &str, error: &acp::Error) -> Failure {
    let mut message = format!("it could not {action}: {}", error.message);
    if let Some(data) = error.data.as_ref().filter(|data| !data.is_null()) {
        message += &format!(" {data}");
    }
    if error.code == ErrorCode::AuthRequired {
        message += " (name its login's files under `login`, or its key under `env`)";
    }
    outage(message)
}

fn refusal_to_open(action: &str, error: &acp::Error, greeting: &InitializeResponse) -> Failure {
    let mut failure = refusal(action, error);
    let methods: Vec<_> = greeting.auth_methods.iter().map(|method| method.id().to_string()).collect();
    if error.code == ErrorCode::AuthRequired && !methods.is_empty() {
        failure.message += &format!(" (`auth` can be {})", methods.join(", "));
    }
    failure
}
