//! One turn of the machine: a commit in the making, and the run core's part in it.

use std::cell::Cell;
use std::collections::HashMap;
use std::{mem, sync::Arc};

use super::{CheckoutReading, Effect, Lookup, RunMachine, Step, Succession};
use crate::contract::{self, Actor, Capability, Command, DISPATCHER, Event, EventType, Facts, Id, Job};
use crate::contract::{Phase, Pin, Policy, RunState};
use crate::ledger::{Commit, RunWrite, Write};
use crate::value::{Digest, FileRef, Time, to_value};
use crate::workflow::run::{Decision, Draft, Ending, Order, Record, excerpt_of};
use crate::{Code, Error, Result};

/// A record's reason names at most this many decisions, in this many characters.
const DECISIONS_NAMED_MAX: usize = 6;
const REASON_CHARS_MAX: usize = 2000;

/// A commit in the making.
pub(super) struct Turn {
    pub now: Time,
    pub commit: Commit,
    pub effects: Vec<Effect>,
    /// The jobs that this turn creates or changes, as the rules said that its commands leave them.
    pub jobs: HashMap<Id, Job>,
    /// The jobs that it starts here.
    pub started: Vec<Id>,
    /// The jobs that it offers to outside workers, each with its queue and its capability.
    pub offered: Vec<(Id, String, Arc<Capability>)>,
    /// The run's checkout, once the turn has read it.
    pub checkout: Option<CheckoutReading>,
    /// The endings that the core has taken since its last record.
    took: Vec<Id>,
    has_record: bool,
}

impl RunMachine {
    /// Works out all that can be committed now. After an error, the machine must be reloaded.
    pub async fn step(&mut self, now: Time, lookup: &mut impl Lookup) -> Result<Step> {
        self.adopt_last_resumer();
        let mut turn = Turn {
            now,
            commit: Commit::new(&self.mandate.actor),
            effects: Vec::new(),
            jobs: HashMap::new(),
            started: Vec::new(),
            offered: Vec::new(),
            checkout: None,
            took: Vec::new(),
            has_record: false,
        };
        self.settle_cancelled_jobs(&mut turn);
        if self.stopped_by.is_some() || self.projection.run.is_over() {
            turn.effects.extend(self.running.iter().cloned().map(Effect::Stop));
        }
        let worker_finishes = mem::take(&mut self.worker_finishes);
        if !self.projection.run.is_over() {
            for (job_id, ending) in mem::take(&mut self.projection.endings) {
                self.take_ending(&mut turn, &job_id, ending);
            }
            self.finish_results(&mut turn)?;
            let claimants = self.finish_for_workers(&mut turn, worker_finishes, lookup).await?;
            self.advance(&mut turn, lookup).await?;
            self.claim_for_workers(&mut turn, claimants, lookup);
            self.record_spending(&mut turn);
            self.record_state(&mut turn);
        }
        // An empty commit is refused if the process that overtook this one has also taken the run.
        let is_needed = !turn.commit.writes.is_empty() || self.was_overtaken;
        Ok(Step { commit: is_needed.then_some(turn.commit), effects: turn.effects })
    }

    /// Lets the core decide and the layers act, until neither has more to do.
    async fn advance(&mut self, turn: &mut Turn, lookup: &mut impl Lookup) -> Result<()> {
        let mut order = match self.stopped_by {
            Some(cause) if self.projection.run.paused_by().is_none() => Some(Order::stop(cause)),
            _ => self.pause.clone(),
        };
        loop {
            let drafts = self.decide(turn, order.take(), lookup).await?;
            for draft in drafts {
                self.materialize(turn, draft)?;
            }
            self.cover_checkout(turn, lookup).await?;
            self.dispatch(turn, lookup).await?;
            // An ending that the core has yet to hear of may make a wait obsolete, and no signal must go to that.
            if turn.took.is_empty() {
                self.end_waits(turn, lookup).await?;
            }
            // The layers close some jobs themselves, and the core must hear of those before others start.
            if turn.took.is_empty() {
                self.launch(turn, lookup).await?;
            }
            if turn.took.is_empty() {
                return Ok(());
            }
        }
    }

    /// Gives the core the ending of a job that this turn, or another process, has closed.
    pub(super) fn take_ending(&mut self, turn: &mut Turn, job_id: &Id, ending: Ending) {
        if self.running.contains(job_id) {
            turn.effects.push(Effect::Stop(job_id.clone()));
        }
        if self.projection.run.backoff(job_id).is_some() {
            self.backing_off.remove(job_id);
            self.backed_off.remove(job_id);
        }
        self.waits.shift_remove(job_id);
        self.projection.jobs.remove(job_id);
        self.projection.run.take(job_id, ending);
        turn.jobs.remove(job_id);
        turn.took.push(job_id.clone());
    }

    /// Records every decision that the core can make, and returns the jobs to create.
    async fn decide(
        &mut self,
        turn: &mut Turn,
        order: Option<Order>,
        lookup: &mut impl Lookup,
    ) -> Result<Vec<Draft>> {
        let mut record = Record { took: mem::take(&mut turn.took), order, ..Record::default() };
        if let Some(order) = &record.order {
            self.projection.run.obey(order);
        }
        let mut drafts = Vec::new();
        let mut excerpts = HashMap::new();
        while let Some(log) = self.decide_with(turn, &excerpts, &mut record.decisions, &mut drafts) {
            excerpts.insert(log, excerpt_of(&lookup.log(log).await?));
        }
        if !record.took.is_empty() || record.order.is_some() || !record.decisions.is_empty() {
            for part in record.into_parts() {
                let reason = describe(&part);
                self.record(turn, part, reason);
            }
        }
        Ok(drafts)
    }

    /// Applies the core's decisions until it has no more, or until it quotes a log that is neither in the
    /// commit nor among `excerpts`. That decision is left to be made again, and the log is returned.
    fn decide_with(
        &mut self,
        turn: &Turn,
        excerpts: &HashMap<Digest, String>,
        decisions: &mut Vec<Decision>,
        drafts: &mut Vec<Draft>,
    ) -> Option<Digest> {
        let missing = Cell::new(None);
        let excerpt = |log: &FileRef| {
            let attached = turn.commit.attachments.get(&log.sha256).map(excerpt_of);
            let found = attached.or_else(|| excerpts.get(&log.sha256).cloned());
            if found.is_none() {
                missing.set(Some(log.sha256));
            }
            found.unwrap_or_default()
        };
        while let Some((decision, draft)) = self.projection.run.decide(&excerpt) {
            if missing.get().is_some() {
                break;
            }
            self.projection.run.apply(&decision);
            decisions.push(decision);
            drafts.extend(draft);
        }
        missing.get()
    }

    /// Adds a record to the run's own stream.
    pub(super) fn record(&mut self, turn: &mut Turn, record: Record, reason: String) {
        let record = Record { read: self.heard, ..record };
        let revision = Some(self.projection.revision);
        turn.commit.push(record_write(self.projection.run.id(), revision, &record, None, reason));
        self.projection.revision += 1;
        self.projection.signals.read_to(self.heard);
        turn.has_record = true;
    }

    /// Puts the run's new state, and who may take the run over, on the turn's last record.
    fn record_state(&mut self, turn: &mut Turn) {
        let is_busy = self.has_due_jobs() || !self.running.is_empty() || !turn.started.is_empty();
        let state = self.projection.run.state(is_busy);
        let has_changed = mem::replace(&mut self.projection.state, state) != state;
        // Without a record, the index would take this turn's events for news that the run has not read.
        let has_news = !turn.commit.writes.is_empty() || self.projection.signals.has_unread();
        let needs_mark = state == RunState::Waiting && has_news;
        if !turn.has_record && (has_changed || needs_mark || self.mandate.must_record) {
            let reason = match state {
                RunState::Running if has_changed => "the wait is over".to_owned(),
                _ => format!("the run is {state}"),
            };
            self.record(turn, Record::default(), reason);
        }
        let last_record = turn.commit.writes.iter_mut().rev().find_map(|write| match write {
            Write::Run(record) => Some(record),
            _ => None,
        });
        let Some(last_record) = last_record else { return };
        if has_changed {
            last_record.state = Some(state);
        }
        match &self.mandate.succession {
            _ if self.mandate.actor.is_authenticated() => {}
            Succession::Never => {}
            Succession::OnceWaiting { .. } if state != RunState::Waiting => {}
            Succession::OnceWaiting { host } | Succession::Always { host } => {
                last_record.content["host"] = host.as_str().into();
            }
        }
    }

    /// An open job, as the turn's commands so far leave it.
    pub(super) fn job<'a>(&'a self, turn: &'a Turn, job_id: &Id) -> Option<&'a Job> {
        turn.jobs.get(job_id).or_else(|| self.projection.jobs.get(job_id))
    }

    /// Asks the rules what a command does to `job`. The ledger asks them again when it commits.
    pub(super) fn ask(
        &self,
        turn: &Turn,
        job: Option<&Job>,
        command: &Command,
        actor: &Actor,
    ) -> Result<Option<Event>> {
        let run_started = turn.checkout.as_ref().map(|checkout| &*checkout.run_started);
        let mut facts = RunFacts { now: turn.now, capabilities: &self.capabilities, run_started };
        contract::decide(job, command, actor, &mut facts)
    }

    /// Adds a command to the commit, and keeps the job as the rules say that it leaves it. A command that
    /// nothing in the turn builds on is just pushed, which spares deciding it twice.
    pub(super) fn apply(&self, turn: &mut Turn, command: Command) -> Result<()> {
        let job_id = &command.job_id;
        let job = turn.jobs.remove(job_id).or_else(|| self.projection.jobs.get(job_id).cloned());
        let Some(mut event) = self.ask(turn, job.as_ref(), &command, &self.mandate.actor)? else {
            turn.jobs.extend(job.map(|job| (job_id.clone(), job)));
            return Ok(());
        };
        event.envelope.at = turn.now;
        let mut job = job.unwrap_or_else(|| Job::blank(job_id, &event));
        job.evolve(&event);
        turn.jobs.insert(job_id.clone(), job);
        turn.commit.push(command);
        Ok(())
    }
}

/// What the rules need to know about a run's job. Whether files are stored, and whether other jobs have
/// succeeded, can only refuse a command and never change its event, so the ledger alone checks those.
struct RunFacts<'a> {
    now: Time,
    capabilities: &'a HashMap<Arc<str>, Arc<Capability>>,
    run_started: Option<&'a Event>,
}

impl Facts for RunFacts<'_> {
    fn now(&self) -> Time {
        self.now
    }

    fn current_policy(&self) -> u64 {
        0
    }

    /// Every policy gives a run's jobs the default fields.
    fn policy(&mut self, _position: u64, _for_run: bool) -> Result<Arc<Policy>> {
        static DEFAULT: std::sync::LazyLock<Arc<Policy>> = std::sync::LazyLock::new(Arc::default);
        Ok(DEFAULT.clone())
    }

    fn latest(&mut self, _name: &str) -> Option<Pin> {
        None
    }

    fn capability(&mut self, pin: &Pin) -> Result<Option<Arc<Capability>>> {
        Ok(self.capabilities.get(pin.to_string().as_str()).cloned())
    }

    fn phase(&mut self, _job_id: &Id) -> Result<Option<Phase>> {
        Ok(Some(Phase::Succeeded))
    }

    fn run_started(&mut self, run_id: &Id) -> Result<Event> {
        let missing = || Error::new(Code::UnknownJob, format!("the start of {run_id} has not been read"));
        self.run_started.cloned().ok_or_else(missing)
    }

    fn require_stored(&mut self, _file: &FileRef) -> Result<()> {
        Ok(())
    }
}

/// The write that adds a record to a run's own stream.
pub(crate) fn record_write(
    run_id: &Id,
    expected_revision: Option<u64>,
    record: &Record,
    state: Option<RunState>,
    reason: String,
) -> RunWrite {
    RunWrite {
        run_id: run_id.clone(),
        expected_revision,
        kind: EventType::RunDecided,
        state,
        layer: DISPATCHER.to_owned(),
        reason,
        content: to_value(record),
        key: None,
    }
}

/// The reason of a record's event. It outlives erasure, so it names steps and jobs but no values.
fn describe(record: &Record) -> String {
    let mut parts: Vec<String> = record.order.iter().map(Order::to_string).collect();
    let telling = record.decisions.iter().filter(|decision| !matches!(decision, Decision::Settled { .. }));
    parts.extend(telling.take(DECISIONS_NAMED_MAX + 1).map(Decision::to_string));
    if parts.len() > DECISIONS_NAMED_MAX {
        parts.truncate(DECISIONS_NAMED_MAX);
        parts.push("and more".into());
    }
    match record.took.first() {
        _ if !parts.is_empty() => parts.join("; ").chars().take(REASON_CHARS_MAX).collect(),
        Some(job_id) => format!("{job_id} has ended"),
        None => "go on".into(),
    }
}
