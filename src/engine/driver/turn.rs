//! One turn of a driver: build a commit, send it, and only then start the work.

use std::{collections::HashMap, mem, sync::Arc};

use super::layers::Ticket;
use super::work::Done;
use super::{Driver, Progress, Relay};
use crate::contract::{Action, Capability, Command, Id, Outcome, RunState};
use crate::engine::Work;
use crate::engine::history::{record_write, with_excerpts};
use crate::engine::model::Planner;
use crate::ledger::{Commit, Committed, RunWrite, Write};
use crate::value::from_value;
use crate::workflow::run::{Decision, Ending, Order, Record, Spend, key_of};
use crate::{Class, Code, Error, Result};

/// A record's reason names this many decisions.
const DECISIONS_NAMED_MAX: usize = 6;
const REASON_CHARS_MAX: usize = 2000;

/// A commit in the making.
pub(super) struct Turn {
    pub commit: Commit,
    /// The jobs that this turn has touched, as its writes leave them.
    pub tickets: HashMap<Id, Ticket>,
    /// The jobs that it starts.
    pub started: Vec<(Id, Arc<Capability>)>,
    /// What to report once it is durable.
    pub news: Vec<Progress>,
    /// The jobs that it offers to outside workers, each after its queue.
    pub offered: Vec<(String, Id)>,
    /// The worker whose finish it holds, and the job that it claims for them.
    pub relay: Option<(Relay, Option<Id>)>,
    /// The endings that the core has taken since its last record.
    took: Vec<Id>,
    /// The writes that finish each of the driver's `done` jobs end before this index.
    finishes: Vec<usize>,
    /// The indexes of the driver's `done` jobs that someone had cancelled, and that it so cannot finish.
    cancelled_at_work: Vec<usize>,
    revision: u64,
}

impl Driver {
    /// Commits all that can be done now. A refused commit is made anew from the ledger. If nothing there
    /// explains the refusal, the run is interrupted with it, which still records the finished jobs.
    pub(super) async fn turn(&mut self) -> Result<()> {
        let mut refused_at = None;
        loop {
            let mut turn = self.prepare_covered().await?;
            let commit = mem::replace(&mut turn.commit, Commit::new(&self.engine.actor));
            let error = match self.send(commit).await {
                Ok(committed) => {
                    self.salvage(&turn.cancelled_at_work).await;
                    return self.act(turn, &committed);
                }
                Err(error) if error.code().class() == Class::Fault || error.code() == Code::RunHeld => {
                    return Err(error);
                }
                Err(error) => error,
            };
            self.projection = self.engine.load(self.id()).await?;
            self.capabilities.clear();
            self.review_all();
            if turn.relay.is_some() {
                continue;
            }
            let is_unexplained =
                refused_at.replace(self.projection.position) == Some(self.projection.position);
            if !is_unexplained || self.blame_outcome(&turn, &error) {
                continue;
            }
            if matches!(self.order, Some(Order::Pause { .. })) {
                return Err(error);
            }
            self.order = Some(Order::Pause { reason: format!("the ledger refused the next step: {error}") });
        }
    }

    /// Lets the core take the ending of a job that this turn, or another process, has closed.
    pub(super) fn take(&mut self, turn: &mut Turn, job_id: &Id, ending: Ending) {
        if let Some(step) = self.projection.run.step_of(job_id).filter(|_| self.progress.is_some()) {
            let (at, failure) = (self.engine.ledger.now(), ending.failure().cloned());
            turn.news.push(Progress::Ended { step: step.clone(), job_id: job_id.clone(), at, failure });
        }
        self.running.stop(job_id);
        self.projection.jobs.remove(job_id);
        self.projection.run.take(job_id, ending);
        turn.tickets.remove(job_id);
        turn.took.push(job_id.clone());
    }

    pub(super) fn prepare(&mut self) -> Result<Turn> {
        let is_over = self.projection.run.is_over();
        let was_cancelled =
            |index: &usize| is_over || !self.projection.jobs.contains_key(&self.done[*index].job_id);
        let mut turn = Turn {
            commit: Commit::new(&self.engine.actor),
            tickets: HashMap::new(),
            started: Vec::new(),
            news: Vec::new(),
            offered: Vec::new(),
            relay: None,
            took: Vec::new(),
            finishes: Vec::new(),
            cancelled_at_work: (0..self.done.len()).filter(was_cancelled).collect(),
            revision: self.projection.revision,
        };
        let relay = self.relay.take();
        self.record_lost_spend(&mut turn);
        if is_over {
            self.running.stop_all();
            return Ok(turn);
        }
        for (job_id, ending) in mem::take(&mut self.projection.endings) {
            self.take(&mut turn, &job_id, ending);
        }
        for index in 0..self.done.len() {
            let done = &mut self.done[index];
            done.refuse_masked_output(&self.projection.run);
            if let Some(output) = &done.outcome.output
                && let Err(error) = self.projection.run.require_room_for(Some(output))
            {
                let logs = done.outcome.logs.clone();
                done.outcome = Arc::new(Outcome { logs, ..Outcome::failed(error.message()) });
            }
            let job_id = done.job_id.clone();
            if let Some(error) = done.refusal.clone().filter(|_| self.projection.jobs.contains_key(&job_id)) {
                self.refuse(&mut turn, &job_id, &error);
            } else if let Some(ending) = self.finish(&mut turn, &self.done[index])? {
                self.take(&mut turn, &self.done[index].job_id.clone(), ending);
            }
            turn.finishes.push(turn.commit.writes.len());
        }
        if let Some(relay) = relay {
            self.relay_finish(&mut turn, relay);
        }
        // The layers close some jobs themselves, which the core must hear of before others start.
        let mut order = self.order.clone();
        loop {
            self.decide(&mut turn, order.take())?;
            self.dispatch(&mut turn)?;
            if turn.took.is_empty() {
                self.launch(&mut turn)?;
            }
            if turn.took.is_empty() {
                break;
            }
        }
        self.relay_claim(&mut turn);
        self.record_state(&mut turn);
        Ok(turn)
    }

    /// Records what the jobs that someone closed under this driver had spent by then.
    fn record_lost_spend(&mut self, turn: &mut Turn) {
        let mut spent = Spend::default();
        for &index in &turn.cancelled_at_work {
            spent.add(Spend::of(&self.done[index].audit));
        }
        if !spent.is_nothing() {
            self.projection.run.spend(spent);
            let record = Record { read: self.projection.position, spent, ..Record::default() };
            self.record(turn, &record, "count what cancelled jobs had spent".into());
        }
    }

    /// Keeps the logs and files of jobs that were cancelled at work. Each has a commit of its own, because
    /// the run must go on even if it is refused, as it is for a job that has since been erased.
    async fn salvage(&self, cancelled_at_work: &[usize]) {
        for &index in cancelled_at_work {
            let Done { job_id, outcome, attachments, .. } = &self.done[index];
            if outcome.logs.is_empty() && outcome.files.is_empty() {
                continue;
            }
            let action = Action::Salvage(Outcome::clone(outcome));
            let commit = Commit { attachments: attachments.clone(), ..Commit::new(&self.engine.actor) };
            let commit = commit.with(Command::new(job_id, action, "what it had done when it was cancelled"));
            if let Err(error) = self.send(commit).await {
                tracing::warn!(%job_id, %error, "cannot keep the logs of a cancelled job");
            }
        }
    }

    /// Records every decision that the core can make, and creates the jobs among them.
    fn decide(&mut self, turn: &mut Turn, order: Option<Order>) -> Result<()> {
        let run = &mut self.projection.run;
        let mut record = Record {
            read: self.projection.position,
            took: mem::take(&mut turn.took),
            order,
            ..Record::default()
        };
        record.order.iter().for_each(|order| run.obey(order));
        let mut drafts = Vec::new();
        with_excerpts(&self.engine.ledger, &turn.commit.attachments, |excerpt| {
            while let Some((decision, draft)) = run.decide(excerpt) {
                run.apply(&decision);
                record.decisions.push(decision);
                drafts.extend(draft);
            }
        })?;
        if !record.took.is_empty() || record.order.is_some() || !record.decisions.is_empty() {
            self.record(turn, &record, describe(&record));
        }
        if self.progress.is_some() {
            turn.news.extend(record.decisions.into_iter().map(Progress::Decided));
        }
        drafts.into_iter().for_each(|draft| self.materialize(turn, draft));
        Ok(())
    }

    fn record(&self, turn: &mut Turn, record: &Record, reason: String) {
        let key = self.order_key.clone().filter(|_| record.order.is_some());
        turn.commit
            .push(RunWrite { key, ..record_write(self.id(), Some(turn.revision), record, None, reason) });
        turn.revision += 1;
    }

    /// Puts the run's new state on the turn's last record, which may have to be one with nothing else.
    fn record_state(&mut self, turn: &mut Turn) {
        let run = &self.projection.run;
        let is_due = !(self.queue.is_empty() && self.delayed.is_empty() || run.is_stopping());
        let state = run.state(is_due || !self.running.is_empty() || !turn.started.is_empty());
        if mem::replace(&mut self.projection.state, state) == state {
            return;
        }
        if turn.revision == self.projection.revision {
            let reason = if state == RunState::Running {
                "the wait is over".into()
            } else {
                format!("the run is {state}")
            };
            self.record(turn, &Record { read: self.projection.position, ..Record::default() }, reason);
        }
        let mut records = turn
            .commit
            .writes
            .iter_mut()
            .filter_map(|write| if let Write::Run(write) = write { Some(write) } else { None });
        if let Some(last) = records.next_back() {
            last.state = Some(state);
        }
    }

    async fn send(&self, commit: Commit) -> Result<Committed> {
        let commit = Commit { fence: self.hold.fence(), ..commit };
        if commit.writes.is_empty() {
            Ok(Committed { position: self.projection.position, writes: Vec::new() })
        } else {
            self.engine.ledger.commit_async(commit).await
        }
    }

    fn act(&mut self, turn: Turn, committed: &Committed) -> Result<()> {
        (self.order, self.order_key, self.projection.revision) = (None, None, turn.revision);
        self.done.clear();
        if turn.news.iter().any(|news| matches!(news, Progress::NeedsApproval { .. })) {
            self.handle.needs_approval.cancel();
        }
        turn.news.into_iter().for_each(|news| self.report(news));
        for event in committed.events().filter(|event| event.run().is_some()) {
            self.projection.evolve(event)?;
            self.report_start(event);
        }
        self.news.skip(committed);
        if let Some((relay, claimed)) = turn.relay {
            let claimed = claimed.and_then(|job_id| self.projection.jobs.get(&job_id).cloned());
            _ = relay.reply.send(claimed);
        }
        let is_alone = turn.started.len() == 1 && self.running.is_empty();
        for (job_id, capability) in turn.started {
            // It is run as the ledger has it, since someone may have amended it before approving.
            let (Some(job), Some(site)) = (self.projection.jobs.get(&job_id), self.site.clone()) else {
                continue;
            };
            let contract = job.contract()?;
            let key = key_of(&job_id, contract).to_owned();
            let edition = self.pinned().edition;
            let definition = self.projection.run.definition_of(&job_id);
            let planner = definition.and_then(|(workflow, step)| Planner::of(edition, workflow, step));
            let work = Work { edition, contract: from_value(contract)?, capability, site, key, planner };
            self.done.extend(self.running.start(&self.engine.runner, work, is_alone));
        }
        Ok(())
    }

    /// If the ledger refused what a job produced, fails that job with the cause.
    fn blame_outcome(&mut self, turn: &Turn, error: &Error) -> bool {
        let index = error.field("index").and_then(|index| usize::try_from(index.as_u64()?).ok());
        let blamed = index.and_then(|index| turn.finishes.iter().position(|end| index < *end));
        let Some(done) = blamed.map(|blamed| &mut self.done[blamed]) else { return false };
        let outcome = Arc::new(Outcome::failed(format!("the ledger refused the job's result: {error}")));
        if done.outcome == outcome {
            return false;
        }
        *done = Done {
            refusal: None,
            outcome,
            job_id: done.job_id.clone(),
            audit: mem::take(&mut done.audit),
            attachments: Default::default(),
        };
        true
    }
}

fn describe(record: &Record) -> String {
    let order = record.order.iter().map(|order| match order {
        Order::Pause { .. } => "stop until resumed".to_owned(),
        Order::Resume { .. } => "resume".to_owned(),
        Order::Rework { reason, .. } | Order::Cancel { reason } => reason.clone(),
    });
    let telling = record.decisions.iter().filter(|decision| !matches!(decision, Decision::Settled { .. }));
    let mut parts: Vec<_> =
        order.chain(telling.take(DECISIONS_NAMED_MAX + 1).map(Decision::to_string)).collect();
    if let Some(more) = parts.get_mut(DECISIONS_NAMED_MAX) {
        *more = "and more".into();
    }
    parts.truncate(DECISIONS_NAMED_MAX + 1);
    match record.took.first() {
        Some(job_id) if parts.is_empty() => format!("{job_id} has ended"),
        _ if parts.is_empty() => "go on".into(),
        _ => parts.join("; ").chars().take(REASON_CHARS_MAX).collect(),
    }
}
