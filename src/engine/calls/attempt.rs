//! One try by an agent that runs elsewhere to make a call: which job is its own, and what has become of that.
//!
//! - A call starts once, and only the attempt whose digest is in its lease is told so.
//! - A job's id follows from the key or the attempt, so a request that is sent again finds what it made.
//! - A call without a key is taken over by an identical one if nobody waits for it. If its first client then
//!   comes back and finds it started, that client gets a new call.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::waiters::Waiter;
use super::{Call, CallContext, CallState, Calls, NewCall, Origin, Tool, Waiters, record};
use crate::contract::{Actor, Id, Job, Lease, Phase, Span};
use crate::engine::off_thread;
use crate::ledger::{CallSearch, Fence, Ledger, Listing};
use crate::value::{Digest, Exact};
use crate::{Code, Error, Result};

/// How many of a session's latest waiting calls are compared with a new one.
const WAITING_SEARCHED_MAX: usize = 1000;
/// How many calls in a row others may take over from one request.
const TAKEN_OVER_MAX: usize = 100;
/// Begin the ids of calls that have no key, and of those that have one.
const ID_PREFIX: &str = "call-";
const KEYED_ID_PREFIX: &str = "call-k";
/// Begins the key in the lease of a bound call.
const BOUND_PREFIX: &str = "bound:";

/// A request to make a call.
pub(crate) struct Attempt {
    pub tool: Tool,
    pub inputs: Exact,
    pub session: Option<Id>,
    pub key: Option<String>,
    /// What the client calls this attempt. Without a name, it ends with this request.
    pub name: Option<String>,
    /// Only whoever knows the name may end the call.
    pub is_bound: bool,
    pub context: CallContext,
    /// The call that an earlier request of this attempt was told to wait for.
    pub job_id: Option<Id>,
    pub wait: Duration,
    pub lease: Span,
}

/// An attempt that is under way.
struct Trial<'a> {
    calls: Calls,
    waiters: &'a Waiters,
    call: NewCall,
    asked: Digest,
    context: CallContext,
    session: Option<Id>,
    key: Option<String>,
    name: String,
    lease_key: String,
    /// Whether the client can send the request again as the same attempt.
    is_named: bool,
}

/// The job that an attempt is about.
enum Found {
    /// It needs no wait.
    Settled,
    /// The waiter is `None` if another request has the hold.
    Undecided(Option<Waiter>),
    /// It has just been taken over from a client that gave up.
    Adopted(Waiter),
}

impl Attempt {
    /// Makes or finds the call, and starts it if it may start within the wait. It waits no longer than `stopping`.
    pub async fn make(
        self,
        ledger: &Ledger,
        actor: &Actor,
        waiters: &Waiters,
        stopping: &CancellationToken,
    ) -> Result<Call> {
        let Self { tool, inputs, session, key, name, is_bound, context, job_id, wait, lease } = self;
        let deadline = Instant::now() + wait;
        let is_named = name.is_some();
        let name = name.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let asked = record::fingerprint(&tool.name, &inputs);
        let (capability, attachments) = tool.capability(ledger).await?;
        let lease_key = lease_key(&name, is_bound);
        let origin = Origin::Elsewhere { session: session.clone(), lease, lease_key: lease_key.clone() };
        let calls =
            Calls { ledger: ledger.clone(), actor: actor.vouched_for(), origin, fence: Fence::default() };
        let own_id = match &key {
            Some(key) => derive_id(KEYED_ID_PREFIX, &(actor.name(), &session, key))?,
            None => derive_id(ID_PREFIX, &(actor.name(), &session, &name))?,
        };
        let call = NewCall {
            settings: Some(record::settings(&asked, &inputs, &context)),
            attachments,
            ..NewCall::new(own_id, capability, inputs.value, "an agent calls a tool".into())
        };
        let mut trial =
            Trial { calls, waiters, call, asked, context, session, key, name, lease_key, is_named };
        let mut known_id = job_id;
        for _ in 0..TAKEN_OVER_MAX {
            let (job_id, found) = match known_id.take() {
                Some(job_id) => trial.rejoin(job_id).await?,
                None => trial.find().await?,
            };
            let job = trial.wait_for(&job_id, found, deadline, stopping).await?;
            if let Some(call) = trial.conclude(&job).await? {
                return Ok(call);
            }
            trial.call.job_id = derive_id(ID_PREFIX, &(&job_id, &trial.name))?;
        }
        Err(Error::new(Code::Busy, "identical calls keep taking this one over")
            .with_hint("send it again, with a `key`"))
    }
}

impl Trial<'_> {
    /// Starts the call at once, finds its job, takes over an identical one, or makes one that waits.
    async fn find(&self) -> Result<(Id, Found)> {
        let own_id = self.call.job_id.clone();
        match self.calls.start_at_once(&self.call).await {
            Ok(true) => return Ok((own_id, Found::Settled)),
            Ok(false) => {}
            Err(error) if error.code() == Code::AlreadyExists => return self.rejoin(own_id).await,
            Err(error) => return Err(error),
        }
        if self.key.is_none()
            && let Some((job_id, waiter)) = self.adopt().await?
        {
            return Ok((job_id, Found::Adopted(waiter)));
        }
        // The hold comes first, so that the job never looks abandoned.
        let waiter = self.join(&own_id).await?;
        match self.calls.propose(&self.call).await {
            Ok(()) => Ok((own_id, Found::Undecided(waiter))),
            Err(error) if error.code() == Code::AlreadyExists => self.rejoin(own_id).await,
            Err(error) => Err(error),
        }
    }

    /// Goes on with a job that an earlier request made or took over.
    async fn rejoin(&self, job_id: Id) -> Result<(Id, Found)> {
        let job = self.calls.ledger.job_async(&job_id).await?;
        if job.status.caller.as_deref() != Some(self.calls.actor.name()) {
            return Err(job_id.unknown_job());
        }
        job.contract()?;
        if !record::was_asked_as(&job, &self.asked) || job.status.session != self.session {
            return Err(Error::new(
                Code::KeyReused,
                format!("{job_id} is a call of another tool, inputs or session"),
            )
            .with_hint(
                "repeat the first request exactly, or use a new `key` and `attempt` without `job_id`",
            ));
        }
        if !matches!(job.status.phase, Phase::Draft | Phase::Queued) {
            return Ok((job_id, Found::Settled));
        }
        let waiter = self.join(&job_id).await?;
        Ok((job_id, Found::Undecided(waiter)))
    }

    /// The oldest identical call that has not started, and for which nobody waits.
    async fn adopt(&self) -> Result<Option<(Id, Waiter)>> {
        let ledger = self.calls.ledger.clone();
        let caller = self.calls.actor.name().to_owned();
        let session = self.session.clone();
        let pin = json!(self.call.capability.pin());
        let asked = self.asked;
        let context = self.context.clone();
        let is_identical =
            move |job: &Job| record::was_asked_as(job, &asked) && CallContext::of(job) == context;
        let identical = off_thread(move || {
            let search = CallSearch { caller: Some(&caller), session: session.as_ref(), with_pruned: false };
            let latest =
                Listing { limit: Some(WAITING_SEARCHED_MAX), newest_first: true, ..Listing::default() };
            let mut identical = Vec::new();
            for summary in ledger.calls(&search, &latest, |phase, _| phase == Phase::Draft)? {
                if summary.session == session
                    && summary.capability.as_deref() == pin.as_str()
                    && !summary.job_id.as_str().starts_with(KEYED_ID_PREFIX)
                    && is_identical(&ledger.job(&summary.job_id)?)
                {
                    identical.push(summary.job_id);
                }
            }
            Ok(identical)
        });
        for job_id in identical.await?.into_iter().rev() {
            if let Some(waiter) = self.join(&job_id).await?
                && self.calls.ledger.job_async(&job_id).await?.status.phase == Phase::Draft
            {
                return Ok(Some((job_id, waiter)));
            }
        }
        Ok(None)
    }

    async fn join(&self, job_id: &Id) -> Result<Option<Waiter>> {
        self.waiters.join(&self.calls.ledger, job_id, &self.name).await
    }

    /// Waits for the decision and acts on it. Returns the job as it then stands.
    async fn wait_for(
        &self,
        job_id: &Id,
        found: Found,
        deadline: Instant,
        stopping: &CancellationToken,
    ) -> Result<Job> {
        let ledger = &self.calls.ledger;
        let waiter = match found {
            Found::Settled => return ledger.job_async(job_id).await,
            // The client must know the id before the call starts, or a lost reply would lose the call.
            Found::Adopted(waiter) if self.is_named => {
                waiter.linger();
                return ledger.job_async(job_id).await;
            }
            Found::Adopted(waiter) => Some(waiter),
            Found::Undecided(waiter) => waiter,
        };
        let waiter = parking_lot::Mutex::new(waiter);
        let given_up = async {
            let held = waiter.lock().as_ref().map(|waiter| waiter.left.clone());
            let left = match held {
                Some(left) => left,
                None => self.join_when_free(job_id, &waiter).await,
            };
            left.cancelled().await;
        };
        let interrupted = async {
            tokio::select! {
                () = tokio::time::sleep_until(deadline) => {}
                () = stopping.cancelled() => {}
                () = given_up => {}
            }
        };
        let verdict = self.calls.verdict_until(job_id, interrupted).await?;
        if let Some(waiter) = waiter.into_inner().filter(|_| verdict.is_none() && self.is_named) {
            waiter.linger();
        }
        ledger.job_async(job_id).await
    }

    /// Takes the hold once its holder lets go, as another server does soon after this client's last request to it.
    async fn join_when_free(
        &self,
        job_id: &Id,
        slot: &parking_lot::Mutex<Option<Waiter>>,
    ) -> CancellationToken {
        const PAUSE: Duration = Duration::from_millis(500);
        loop {
            tokio::time::sleep(PAUSE).await;
            if let Ok(Some(waiter)) = self.join(job_id).await {
                return slot.lock().insert(waiter).left.clone();
            }
        }
    }

    /// What to tell the client, or `None` if another attempt has taken the call over.
    async fn conclude(&self, job: &Job) -> Result<Option<Call>> {
        let starter = Lease::of(job).and_then(|lease| lease.key);
        let is_own_start = starter.as_ref() == Some(&self.lease_key);
        if starter.is_some() && !is_own_start && self.key.is_none() {
            return Ok(None);
        }
        let mut call = super::read(&self.calls.ledger, job).await?;
        if is_own_start && call.state == CallState::InProgress {
            call.state = CallState::Started;
        }
        Ok(Some(call))
    }
}

/// Refuses to end or renew a bound call for any attempt but the one that started it.
pub(crate) fn require_attempt(job: &Job, name: Option<&str>) -> Result<()> {
    let Some(key) = Lease::of(job).and_then(|lease| lease.key) else { return Ok(()) };
    if !key.starts_with(BOUND_PREFIX) || name.is_some_and(|name| lease_key(name, true) == key) {
        return Ok(());
    }
    Err(Error::new(Code::NotHolder, format!("{} is bound to the attempt that started it", job.id()))
        .with_hint("send that `attempt`"))
}

/// What a lease says of the attempt that took it. Readers see it, so it does not give the name away.
fn lease_key(name: &str, is_bound: bool) -> String {
    format!("{}{:.32}", if is_bound { BOUND_PREFIX } else { "" }, Digest::of(name))
}

fn derive_id(prefix: &str, source: &impl serde::Serialize) -> Result<Id> {
    Id::new(&format!("{prefix}{:.16}", Digest::of_json(source)))
}
