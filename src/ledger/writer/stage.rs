//! Decides one commit. Each write sees the ones before it, and the projections change only if all pass.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Commit, RunWrite, Write, Written};
use crate::contract::{ADMIN, Action, Actor, Capability, Command, Content, Event, EventType, Facts, Id, Job};
use crate::contract::{LEDGER, Phase, Pin, Policy, StaleRead, Stream, Token, decide};
use crate::ledger::attachments::{Attachments, files_within};
use crate::ledger::index::Key;
use crate::ledger::log::FORMAT;
use crate::ledger::projection::{Projection, needs_index};
use crate::ledger::{HashMap, HashSet};
use crate::value::{Digest, FileKind, FileRef, Time};
use crate::{Code, Error, Result, error::listed};

/// A conflict lists at most this many of the changes that the caller missed, the latest ones.
const MISSED_CHANGES_MAX: usize = 20;
/// Every process keeps all tokens in memory.
const TOKENS_MAX: usize = 10_000;
/// How many stored folders are remembered as having all their files.
const WHOLE_FOLDERS_MAX: usize = 4096;

/// A commit that passed.
pub(super) struct Decided {
    pub events: Vec<Event>,
    pub writes: Vec<Verdict>,
}

pub(super) enum Verdict {
    /// The write records the event at this index.
    Records(usize),
    /// The write records nothing, and this is its result.
    Answered(Box<Written>),
}

/// The projections as the writes decided so far would leave them.
struct Stage<'a> {
    projection: &'a mut Projection,
    actor: &'a Actor,
    attachments: &'a Attachments,
    now: Time,
    /// No later write will look at what this one stages.
    is_last_write: bool,
    events: Vec<Event>,
    jobs: HashMap<Id, StagedJob>,
    run_revisions: HashMap<Id, u64>,
    policies: Vec<(u64, Arc<Policy>)>,
    capabilities: HashMap<Pin, Arc<Capability>>,
    listed: HashMap<String, Pin>,
    artifacts: HashSet<Digest>,
    keys: HashSet<(Stream, String)>,
}

/// A job that the commit has changed. It is copied only if a later write looks at it.
struct StagedJob {
    /// The job before the event below, unless that is as the projections have it.
    before: Option<Box<Job>>,
    /// The index of an event that has yet to be applied.
    event: Option<usize>,
}

/// `requests` holds each write's fingerprint, if it has a key.
pub(super) fn decide_commit(
    commit: &Commit,
    requests: &[Option<Digest>],
    projection: &mut Projection,
    now: Time,
) -> Result<Decided> {
    projection.root.catalog.check_token(&commit.actor, now)?;
    let mut stage = Stage {
        now,
        projection,
        actor: &commit.actor,
        attachments: &commit.attachments,
        is_last_write: false,
        events: Vec::with_capacity(commit.writes.len()),
        jobs: HashMap::default(),
        run_revisions: HashMap::default(),
        policies: Vec::new(),
        capabilities: HashMap::default(),
        listed: HashMap::default(),
        artifacts: HashSet::default(),
        keys: HashSet::default(),
    };
    if stage.projection.head().position == 0 {
        let content =
            Content::Ledger { ledger_id: crate::ledger::random::uuid().to_string(), format: FORMAT };
        stage.record(stage.ledger_event(EventType::LedgerCreated, LEDGER, "a new ledger", content));
    }
    let has_had_erasure = stage.projection.root.generation > 0;
    for sha256 in &commit.attachments.files {
        if has_had_erasure && stage.projection.store().open_artifact(sha256)?.is_none() {
            return Err(Error::new(
                Code::UnknownArtifact,
                format!("the artifact {sha256} was erased after it was attached"),
            ));
        }
    }
    for (sha256, content) in commit.attachments.contents() {
        if !stage.has_artifact(sha256)? {
            stage.artifacts.insert(*sha256);
            stage.record(stage.ledger_event(
                EventType::ArtifactStored,
                LEDGER,
                "a small artifact",
                content(),
            ));
        }
    }
    let mut writes = Vec::with_capacity(commit.writes.len());
    for (index, (write, request)) in commit.writes.iter().zip(requests).enumerate() {
        stage.is_last_write = index + 1 == commit.writes.len();
        writes.push(stage.write(write, *request).map_err(|error| commit.locate(index, error))?);
    }
    Ok(Decided { events: stage.events, writes })
}

impl Stage<'_> {
    fn write(&mut self, write: &Write, request: Option<Digest>) -> Result<Verdict> {
        if let Write::JobAs(actor, _) = write {
            self.projection.root.catalog.check_token(actor, self.now)?;
        }
        if let Some(first) = self.first_result(write, request)? {
            return Ok(Verdict::Answered(Box::new(first)));
        }
        let event = match write {
            Write::Job(command) => return self.job(self.actor, command, request),
            Write::JobAs(actor, command) => return self.job(actor, command, request),
            Write::Policy { policy, reason, .. } => self.set_policy(policy, reason)?,
            Write::Capability { capability, listed, reason, .. } => {
                self.declare(capability, *listed, reason)?
            }
            Write::Workflow { name, workflow, reason, .. } => self.declare_workflow(name, workflow, reason),
            Write::Token { token, reason, .. } => Some(self.create_token(token, reason)?),
            Write::Revocation { token_id, reason, .. } => Some(self.revoke_token(token_id, reason)?),
            Write::Run(run) => Some(self.run(run)?),
            Write::Cursor { receiver, from, to, reason } => self.move_cursor(receiver, *from, *to, reason),
        };
        let Some(mut event) = event else { return Ok(Verdict::Answered(Box::default())) };
        event.envelope.key = write.key().map(str::to_owned);
        event.request = request;
        Ok(Verdict::Records(self.record(event)))
    }

    /// The first result of a write that is being retried under its key.
    fn first_result(&mut self, write: &Write, request: Option<Digest>) -> Result<Option<Written>> {
        let Some(key) = write.key() else { return Ok(None) };
        let stream = write.stream();
        if !self.keys.insert((stream.clone(), key.to_owned())) {
            let message = format!("the key `{key}` is on two writes to {stream} in one commit");
            return Err(Error::new(Code::KeyReused, message).with("key", key));
        }
        let Some(event) = self.projection.keyed_event(&stream, key)? else { return Ok(None) };
        if event.content == Content::Erased {
            return Err(Error::new(
                Code::Erased,
                format!("the request with the key `{key}` was recorded, then erased"),
            ));
        }
        if event.request != request {
            return Err(event.key_reused());
        }
        let job = match event.job_id() {
            Some(job_id) => {
                self.projection.job_after(job_id, |entry| entry.place.position <= event.position)?
            }
            None => None,
        };
        let status = job.map(|job| job.status);
        Ok(Some(Written { event: Some(Arc::new(event)), status, repeated: true }))
    }

    fn job(&mut self, actor: &Actor, command: &Command, request: Option<Digest>) -> Result<Verdict> {
        let id = &command.job_id;
        if let Action::Create { .. } | Action::Call { .. } = &command.action {
            if self.run_revision(id)?.is_some() {
                return Err(id.taken());
            }
            if let Action::Create { run_id: Some(run_id), .. } = &command.action {
                self.run_revision(run_id)?.ok_or_else(|| run_id.unknown_run())?;
            } else {
                self.require_unreserved(id)?;
            }
        }
        let staged = self.take_staged(id)?;
        let record = if staged.is_none() { self.projection.record(&Key::Job(id.clone()))? } else { None };
        let job = staged.as_deref().or(record.as_ref().and_then(|record| record.job()));
        if command.action != Action::Expire
            && job.is_some_and(|job| job.status.approval.is_overdue(self.now()))
        {
            self.jobs.extend(staged.map(|job| (id.clone(), StagedJob { before: Some(job), event: None })));
            self.expire(actor, id)?;
            return self.job(actor, command, request);
        }
        let decided =
            decide(job, command, actor, self).map_err(|error| self.with_missed_changes(id, error))?;
        let Some(mut event) = decided else {
            let status = job.map(|job| job.status.clone());
            self.jobs.extend(staged.map(|job| (id.clone(), StagedJob { before: Some(job), event: None })));
            return Ok(Verdict::Answered(Box::new(Written { status, ..Written::default() })));
        };
        event.request = request;
        let index = self.record(event);
        if !self.is_last_write {
            self.jobs.insert(id.clone(), StagedJob { before: staged, event: Some(index) });
        }
        Ok(Verdict::Records(index))
    }

    /// Stages the expiry of an overdue approval, so that no command depends on a timer having fired.
    /// The job is not overdue after it, since any new time limit starts now.
    fn expire(&mut self, actor: &Actor, job_id: &Id) -> Result<()> {
        let was_last_write = std::mem::replace(&mut self.is_last_write, false);
        self.job(actor, &Command::expire(job_id), None)?;
        self.is_last_write = was_last_write;
        Ok(())
    }

    /// The job as the writes so far leave it, if any of them changed it.
    fn take_staged(&mut self, job_id: &Id) -> Result<Option<Box<Job>>> {
        let Some(StagedJob { before, event }) = self.jobs.remove(job_id) else { return Ok(None) };
        let Some(event) = event.map(|index| &self.events[index]) else { return Ok(before) };
        let mut job = match before {
            Some(job) => job,
            None => {
                let record = self.projection.record(&Key::Job(job_id.clone()))?;
                let recorded = record.and_then(|record| record.job().cloned());
                Box::new(recorded.unwrap_or_else(|| Job::blank(job_id, event)))
            }
        };
        job.evolve(event);
        Ok(Some(job))
    }

    fn set_policy(&mut self, policy: &Arc<Policy>, reason: &str) -> Result<Option<Event>> {
        if self.policy(self.current_policy(), false)? == *policy {
            return Ok(None);
        }
        self.policies.push((self.next_position(), policy.clone()));
        Ok(Some(self.ledger_event(
            EventType::PolicySet,
            ADMIN,
            reason,
            Content::Policy { policy: policy.clone(), sparse: true },
        )))
    }

    fn declare(&mut self, capability: &Arc<Capability>, listed: bool, reason: &str) -> Result<Option<Event>> {
        let pin = capability.pin();
        let is_declared = if listed {
            self.latest(&pin.name).as_ref() == Some(&pin)
        } else {
            self.capability(&pin)?.is_some()
        };
        if is_declared {
            return Ok(None);
        }
        capability.assets.iter().try_for_each(|asset| self.require_stored(asset))?;
        self.capabilities.insert(pin.clone(), capability.clone());
        if listed {
            self.listed.insert(pin.name.clone(), pin.clone());
        }
        let content = Content::Capability { pin, listed, capability: capability.clone() };
        Ok(Some(self.ledger_event(EventType::CapabilityDeclared, ADMIN, reason, content)))
    }

    fn declare_workflow(&self, name: &str, workflow: &Arc<Value>, reason: &str) -> Option<Event> {
        let sha256 = Digest::of_value(workflow);
        let latest = self.projection.root.catalog.workflows.get(name);
        let is_staged = self.events.iter().any(|event| event.kind == EventType::WorkflowDeclared);
        if !is_staged && latest.is_some_and(|(latest, _)| *latest == sha256) {
            return None;
        }
        let content = Content::Workflow { name: name.to_owned(), sha256, workflow: workflow.clone() };
        Some(self.ledger_event(EventType::WorkflowDeclared, ADMIN, reason, content))
    }

    fn create_token(&mut self, token: &Token, reason: &str) -> Result<Event> {
        token.check(&*self.policy(self.current_policy(), false)?, self.now)?;
        let tokens = &self.projection.root.catalog.tokens;
        if tokens.contains_key(&token.token_id) {
            return Err(Error::new(Code::AlreadyExists, format!("a token has the id {}", token.token_id)));
        }
        if tokens.len() >= TOKENS_MAX {
            return Err(Error::new(Code::TooLarge, format!("there are {TOKENS_MAX} tokens already"))
                .with_hint("revoke those that have expired or are not used"));
        }
        let content = Content::Token { token: Arc::new(token.clone()) };
        Ok(self.ledger_event(EventType::TokenCreated, ADMIN, reason, content))
    }

    fn revoke_token(&self, token_id: &str, reason: &str) -> Result<Event> {
        if !self.projection.root.catalog.tokens.contains_key(token_id) {
            return Err(Error::new(Code::UnknownToken, format!("there is no token `{token_id}`")));
        }
        let content = Content::Revocation { token_id: token_id.to_owned() };
        Ok(self.ledger_event(EventType::TokenRevoked, ADMIN, reason, content))
    }

    fn move_cursor(&self, receiver: &str, from: Option<u64>, to: u64, reason: &str) -> Option<Event> {
        if self.projection.root.catalog.cursors.get(receiver).copied() != from {
            return None;
        }
        let content = Content::Cursor { receiver: receiver.to_owned(), position: to };
        Some(self.ledger_event(EventType::Notified, LEDGER, reason, content))
    }

    fn run(&mut self, write: &RunWrite) -> Result<Event> {
        let RunWrite { run_id, expected_revision, kind, state, layer, reason, content, .. } = write;
        let revision = match (kind, self.run_revision(run_id)?, *expected_revision) {
            (EventType::RunStarted, None, Some(0)) if self.phase(run_id)?.is_none() => {
                self.require_unreserved(run_id).map(|()| 0)?
            }
            (EventType::RunStarted, ..) => return Err(run_id.taken()),
            (EventType::RunDecided, None, _) => return Err(run_id.unknown_run()),
            (EventType::RunDecided, Some(revision), Some(expected)) if revision != expected => {
                let message = format!("run {run_id} is at revision {revision}, not {expected}");
                return Err(Error::new(Code::RevisionConflict, message).with("current_revision", revision));
            }
            (EventType::RunDecided, Some(_), None) if self.has_ended(run_id)? => {
                return Err(Error::new(Code::RunClosed, format!("run {run_id} has ended")));
            }
            (EventType::RunDecided, Some(revision), _) => revision,
            (other, ..) => return Err(Error::new(Code::BadInput, format!("a run has no `{other}` events"))),
        };
        self.run_revisions.insert(run_id.clone(), revision + 1);
        let content = Content::Run(Arc::new(content.clone()));
        let mut event = Event::new(Stream::Run(run_id.clone()), *kind, self.actor, layer, reason, content);
        event.envelope.expected_revision = *expected_revision;
        event.envelope.revision = Some(revision + 1);
        event.envelope.state = *state;
        Ok(event)
    }

    fn has_ended(&mut self, run_id: &Id) -> Result<bool> {
        let record = self.projection.record(&Key::Run(run_id.clone()))?;
        Ok(record.is_some_and(|record| record.run().is_some_and(|run| run.state.is_closed())))
    }

    /// Refuses an id that no new job or run may have. Whoever took that of a run's next job would stall the run.
    fn require_unreserved(&mut self, id: &Id) -> Result<()> {
        id.check_new()?;
        for run_id in id.possible_runs() {
            if self.run_revision(&run_id)?.is_some() {
                let message = format!("the id `{id}` is kept for a job of the run `{run_id}`");
                return Err(Error::new(Code::BadId, message).with_hint("choose one that is not RUN.STEP.N"));
            }
        }
        Ok(())
    }

    fn run_revision(&mut self, run_id: &Id) -> Result<Option<u64>> {
        if let Some(revision) = self.run_revisions.get(run_id) {
            return Ok(Some(*revision));
        }
        Ok(self.projection.record(&Key::Run(run_id.clone()))?.and_then(|record| Some(record.run()?.revision)))
    }

    /// Adds to a conflict what changed since the revision that the caller read, and by whom.
    fn with_missed_changes(&mut self, job_id: &Id, error: Error) -> Error {
        let Some(&StaleRead { expected_revision: read }) = error.cause() else {
            return error;
        };
        let recorded = match self.projection.job_events_back_from(job_id, u64::MAX, 2 * MISSED_CHANGES_MAX) {
            Err(busy) if needs_index(&busy) => return busy,
            recorded => recorded.unwrap_or_default(),
        };
        let newest_first =
            self.events.iter().rev().filter(|event| event.job_id() == Some(job_id)).chain(&recorded);
        let is_missed = |event: &&Event| {
            !event.paths.is_empty() && event.revision.is_some_and(|revision| revision > read)
        };
        let mut missed: Vec<_> = newest_first.filter(is_missed).take(MISSED_CHANGES_MAX).collect();
        missed.reverse();
        let told = missed.iter().rev().take(3).rev().map(|event| {
            let revision = event.revision.unwrap_or(0);
            let paths = listed(&event.paths);
            format!(
                "; in revision {revision}, {} as {} changed {paths} ({})",
                event.actor, event.layer, event.reason
            )
        });
        let fields = missed.iter().map(|event| {
            json!({"revision": event.revision, "actor": event.actor, "layer": event.layer, "reason": event.reason, "at": event.at, "paths": event.paths})
        });
        error.followed_by(&told.collect::<String>()).with("changes", fields.collect::<Vec<_>>())
    }

    fn has_artifact(&mut self, sha256: &Digest) -> Result<bool> {
        Ok(self.artifacts.contains(sha256) || self.projection.has_artifact(sha256)?)
    }

    fn ledger_event(&self, kind: EventType, layer: &str, reason: &str, content: Content) -> Event {
        Event::new(Stream::Ledger, kind, self.actor, layer, reason, content)
    }

    fn next_position(&self) -> u64 {
        self.projection.head().position + self.events.len() as u64 + 1
    }

    fn record(&mut self, mut event: Event) -> usize {
        event.envelope.position = self.next_position();
        event.envelope.at = self.now();
        self.events.push(event);
        self.events.len() - 1
    }
}

impl Facts for Stage<'_> {
    fn now(&self) -> Time {
        self.projection.head().next_time(self.now)
    }

    fn current_policy(&self) -> u64 {
        self.policies.last().map_or(self.projection.current_policy(), |(position, _)| *position)
    }

    fn policy(&mut self, position: u64, for_run: bool) -> Result<Arc<Policy>> {
        match self.policies.iter().find(|(staged, _)| *staged == position) {
            Some((_, policy)) => Ok(if for_run { Arc::new(policy.for_runs()) } else { policy.clone() }),
            None => self.projection.policy(position, for_run),
        }
    }

    fn latest(&mut self, name: &str) -> Option<Pin> {
        self.listed.get(name).or(self.projection.root.catalog.capabilities.get(name)).cloned()
    }

    fn capability(&mut self, pin: &Pin) -> Result<Option<Arc<Capability>>> {
        match self.capabilities.get(pin) {
            Some(staged) => Ok(Some(staged.clone())),
            None => self.projection.capability(pin),
        }
    }

    fn phase(&mut self, job_id: &Id) -> Result<Option<Phase>> {
        if let Some(StagedJob { before, event }) = self.jobs.get(job_id)
            && let Some(phase) = event
                .and_then(|index| self.events[index].phase)
                .or(before.as_ref().map(|job| job.status.phase))
        {
            return Ok(Some(phase));
        }
        Ok(self
            .projection
            .record(&Key::Job(job_id.clone()))?
            .and_then(|record| Some(record.job()?.status.phase)))
    }

    fn run_started(&mut self, run_id: &Id) -> Result<Event> {
        let staged = self
            .events
            .iter()
            .find(|event| event.kind == EventType::RunStarted && event.run() == Some(run_id));
        staged.cloned().map_or_else(|| self.projection.run_started(run_id), Ok)
    }

    fn require_stored(&mut self, file: &FileRef) -> Result<()> {
        if !self.has_artifact(&file.sha256)? {
            return Err(file.not_stored());
        }
        // What comes with a commit was stored whole. A folder that was sent apart may list anything.
        let is_attached =
            self.attachments.get(&file.sha256).is_some() || self.attachments.files.contains(&file.sha256);
        if file.kind != FileKind::Folder
            || is_attached
            || self.projection.scratch.whole_folders.contains(&file.sha256)
        {
            return Ok(());
        }
        let event = self.projection.artifact_event(&file.sha256)?;
        let mut is_whole_already = true;
        for within in files_within(file, event.as_ref(), self.projection.store())? {
            is_whole_already &= !self.artifacts.contains(&within.sha256);
            self.require_stored(&within)?;
        }
        if is_whole_already {
            let whole_folders = &mut self.projection.scratch.whole_folders;
            if whole_folders.len() >= WHOLE_FOLDERS_MAX {
                whole_folders.clear();
            }
            whole_folders.insert(file.sha256);
        }
        Ok(())
    }
}
