//! The four layers, as commands to the ledger. Each writes only its own section of a contract.

use std::{collections::BTreeSet, mem, sync::Arc};

use serde_json::{Map, Value, json};

use super::turn::Turn;
use super::work::Done;
use super::{Driver, Progress};
use crate::contract::{
    Action, ApprovalState, Capability, Command, Failure, Id, Job, Outcome, Phase, Pin, SnapshotKind,
};
use crate::contract::{DISPATCHER, LAUNCHER, REASON_BYTES_MAX, RUNNER};
use crate::engine::run_files::{files_in_contract, foreign};
use crate::ledger::Write;
use crate::value::{self, Edit, FileRef, Time};
use crate::workflow::run::{CUT_OFF, Draft, Edition, Ending, Exhausted, queue_of};
use crate::{Class, Code, Error, Result};

/// What the dispatcher and the launcher need to know of a job that has not started.
pub(super) struct Ticket {
    pub capability: Arc<Capability>,
    /// The contract before this turn, or `null` if the job is new.
    contract: Arc<Value>,
    /// The files that the contract names.
    files: Vec<FileRef>,
    pub revision: u64,
    phase: Phase,
    approval: ApprovalState,
    created_at: Option<Time>,
}

impl Driver {
    pub(super) fn materialize(&mut self, turn: &mut Turn, draft: Draft) {
        let Draft { job_id, pin, capability, mut contract, defaulted, reason } = draft;
        let files = files_in_contract(&contract);
        // The compiler fills these in again, and records whose they are.
        defaulted.iter().for_each(|path| _ = value::pointer::remove(&mut contract, path));
        if self.capabilities.insert(pin, capability.clone()).is_none() {
            let reason = format!("used by {}", self.id());
            turn.commit.push(Write::Capability {
                capability: capability.clone(),
                listed: false,
                reason,
                key: None,
            });
        }
        turn.commit.push(Command::new(
            &job_id,
            Action::Create { contract, run_id: Some(self.id().clone()) },
            reason,
        ));
        let approval =
            if capability.needs_approval() { ApprovalState::Pending } else { ApprovalState::NotRequired };
        let ticket = Ticket {
            capability,
            contract: Arc::default(),
            files,
            revision: 1,
            phase: Phase::Draft,
            approval,
            created_at: None,
        };
        turn.tickets.insert(job_id.clone(), ticket);
        self.unreviewed.insert(job_id);
    }

    /// Cancels the unstarted jobs that are obsolete or rejected, and queues those that may start.
    pub(super) fn dispatch(&mut self, turn: &mut Turn) -> Result<()> {
        let is_unstarted = |job_id: &&Id| {
            let phase = turn.tickets.get(*job_id).map(|ticket| ticket.phase);
            phase.or_else(|| Some(self.projection.jobs.get(*job_id)?.status.phase)) != Some(Phase::Started)
        };
        for job_id in self.projection.run.withdrawn().iter().filter(is_unstarted).cloned().collect::<Vec<_>>()
        {
            let reason = "its work is no longer wanted";
            self.cancel(turn, &job_id, reason, Failure::cancelled(reason));
        }
        let waited_out = self.end_backoffs();
        self.unreviewed.extend(waited_out.iter().cloned());
        let exhausted = self.projection.exhausted_budget();
        // Workers' outputs are recorded without the driver, so they can take a run past its room.
        let room = self.projection.run.require_room_for(None);
        if let Some(error) = exhausted.as_ref().map(budget_spent).or(room.clone().err()) {
            self.withdraw_offers(turn, &error);
        }
        if self.projection.run.is_stopping() {
            return Ok(());
        }
        for job_id in mem::take(&mut self.unreviewed) {
            let Some(step) = self.projection.run.step_of(&job_id).cloned() else { continue };
            let Some(mut ticket) = self.ticket(turn, &job_id)? else { continue };
            if ticket.approval == ApprovalState::Rejected {
                let reason = rejection(&self.projection.jobs[&job_id]);
                self.cancel(
                    turn,
                    &job_id,
                    &reason,
                    Failure { message: reason.clone(), ..Failure::default() },
                );
                continue;
            }
            if let Err(error) = require_budget(&ticket.capability, exhausted.as_ref()).and(room.clone()) {
                self.refuse(turn, &job_id, &error);
                continue;
            }
            if let Some(file) = self.foreign_file(turn, &ticket.files)? {
                self.refuse(turn, &job_id, &foreign(file));
                continue;
            }
            if !ticket.approval.allows_start() {
                turn.news.push(Progress::NeedsApproval { step, job_id: job_id.clone() });
            } else if let Some(due) = self.due(&job_id, &ticket).filter(|_| !waited_out.contains(&job_id)) {
                self.delayed.insert((due, job_id.clone()));
            } else {
                self.deliver(turn, step, &job_id, &mut ticket);
            }
            turn.tickets.insert(job_id, ticket);
        }
        Ok(())
    }

    /// Starts queued jobs while there is room. One that the host refuses is cancelled with the reason.
    pub(super) fn launch(&mut self, turn: &mut Turn) -> Result<()> {
        let room = if self.projection.run.is_stopping() { 0 } else { self.pinned().concurrency as usize };
        let exhausted = self.projection.exhausted_budget();
        while self.running.len() + turn.started.len() < room
            && !self.waits_for_checkout(turn)
            && let Some(job_id) = self.queue.pop_front()
        {
            let ticket = self.ticket(turn, &job_id)?;
            let Some(mut ticket) = ticket.filter(|t| t.phase == Phase::Queued && t.approval.allows_start())
            else {
                continue;
            };
            match require_budget(&ticket.capability, exhausted.as_ref())
                .and_then(|()| self.preflight(&ticket))
            {
                Ok(launch) => {
                    turn.commit.writes.extend(ticket.append(
                        &job_id,
                        LAUNCHER,
                        "launch",
                        launch,
                        "the host grants what it asks for",
                    ));
                    turn.commit.push(Command::new(
                        &job_id,
                        Action::Start { revision: ticket.revision },
                        "preflight passed",
                    ));
                    turn.started.push((job_id.clone(), ticket.capability.clone()));
                    turn.tickets.insert(job_id, Ticket { phase: Phase::Started, ..ticket });
                }
                Err(error) => self.refuse(turn, &job_id, &error),
            }
        }
        Ok(())
    }

    /// Records what a job measured and produced, unless someone has closed it in the meantime.
    pub(super) fn finish(&self, turn: &mut Turn, done: &Done) -> Result<Option<Ending>> {
        let Some(job) = self.projection.jobs.get(&done.job_id) else { return Ok(None) };
        let (contract, mut revision) = (job.contract()?, job.revision());
        let audit = append(
            job.id(),
            contract,
            &mut revision,
            RUNNER,
            "audit",
            done.audit.clone(),
            "measured while it ran",
        );
        let reason = match &done.outcome.failure {
            None => "the work is done",
            Some(_) if done.audit.contains_key(CUT_OFF) => "it was cut off",
            Some(failure) if failure.machinery => "the machinery failed",
            Some(_) => "the work failed",
        };
        turn.commit.writes.extend(audit);
        turn.commit.push(Command::new(job.id(), Action::Finish(Outcome::clone(&done.outcome)), reason));
        turn.commit.attachments.extend(done.attachments.clone());
        Ok(Some(Ending::finished(done.outcome.clone(), &done.audit)))
    }

    /// Hands a job to this engine, or to the queue of outside workers.
    fn deliver(&mut self, turn: &mut Turn, step: Arc<str>, job_id: &Id, ticket: &mut Ticket) {
        let queue = ticket.capability.worker.clone().filter(|_| !self.engine.runner.runs(&ticket.capability));
        let mut dispatch = Map::new();
        if queue.is_some() || !ticket.contract["dispatch"]["queue"].is_null() {
            dispatch.insert("queue".into(), queue.clone().into());
        }
        let approved = self.projection.jobs.get(job_id).and_then(|job| job.snapshot(SnapshotKind::Approval));
        if let Some(snapshot) = approved {
            let reference =
                json!({"actor": snapshot.actor, "revision": snapshot.revision, "sha256": snapshot.sha256});
            dispatch.insert("approval".into(), reference);
        }
        let reason =
            if queue.is_some() { "an outside worker does this work" } else { "the engine does this work" };
        turn.commit.writes.extend(ticket.append(job_id, DISPATCHER, "dispatch", dispatch, reason));
        if mem::replace(&mut ticket.phase, Phase::Queued) == Phase::Draft {
            let reason = if approved.is_some() {
                "it is approved, and its needs are met"
            } else {
                "its needs are met"
            };
            turn.commit.push(Command::new(job_id, Action::Queue, reason));
        }
        match queue {
            Some(queue) => {
                turn.offered.push((queue.clone(), job_id.clone()));
                turn.news.push(Progress::Offered { step, job_id: job_id.clone(), queue });
            }
            None => self.queue.push_back(job_id.clone()),
        }
    }

    /// The first of a job's files that does not belong to the run.
    fn foreign_file<'f>(&mut self, turn: &Turn, files: &'f [FileRef]) -> Result<Option<&'f FileRef>> {
        // A run of the first edition could name any stored file, and an open one has to go on.
        if self.pinned().edition == Edition::First || files.iter().all(|file| self.files.holds(file)) {
            return Ok(None);
        }
        for write in &turn.commit.writes {
            if let Write::Job(command) | Write::JobAs(_, command) = write
                && let Action::Finish(outcome) = &command.action
            {
                self.files.add_result(outcome);
            }
        }
        if !files.iter().all(|file| self.files.holds(file)) {
            self.files.catch_up(&self.engine.ledger, self.projection.run.id())?;
        }
        Ok(files.iter().find(|file| !self.files.holds(file)))
    }

    fn preflight(&self, ticket: &Ticket) -> Result<Map<String, Value>> {
        super::checkout::require_shown(&ticket.contract)?;
        let site = self.site.as_ref().expect("a driver has its site before its first turn");
        self.engine.runner.preflight(site, &ticket.capability)
    }

    /// Takes back the jobs that outside workers could still claim.
    fn withdraw_offers(&mut self, turn: &mut Turn, error: &Error) {
        let is_offered = |job: &&Job| job.status.phase == Phase::Queued && queue_of(job).is_some();
        let mut offered: Vec<_> = self.projection.jobs.values().filter(is_offered).collect();
        offered.sort_by_key(|job| job.status.position);
        let offered: Vec<Id> = offered.into_iter().map(|job| job.id().clone()).collect();
        for job_id in offered {
            self.refuse(turn, &job_id, error);
        }
    }

    /// Cancels a job that cannot start. The error may quote values and a reason outlives erasure, so the
    /// reason gives only the error's code.
    pub(super) fn refuse(&mut self, turn: &mut Turn, job_id: &Id, error: &Error) {
        let failure = Failure::cancelled(format_args!("{error} ({})", error.hint()));
        self.cancel(turn, job_id, &format!("it cannot start: {}", error.code().name()), failure);
    }

    fn cancel(&mut self, turn: &mut Turn, job_id: &Id, reason: &str, failure: Failure) {
        turn.commit.push(Command::new(job_id, Action::Withdraw(failure.clone()), reason));
        self.take(turn, job_id, Ending::cancelled(failure, &Map::new()));
    }

    /// When a retry's backoff ends, if it has not yet.
    fn due(&self, job_id: &Id, ticket: &Ticket) -> Option<Time> {
        let micros = i64::try_from(self.projection.run.backoff(job_id)?.as_micros()).unwrap_or(i64::MAX);
        let now = self.engine.ledger.now();
        // A wrong clock may have dated the job ahead. It then waits from now.
        let created_at = ticket.created_at.map_or(now, |created_at| created_at.min(now));
        Some(Time::from_micros(created_at.micros().saturating_add(micros))).filter(|due| *due > now)
    }

    /// Takes out the jobs whose backoff is over, and forgets those that are no longer open.
    fn end_backoffs(&mut self) -> BTreeSet<Id> {
        let mut waited_out = BTreeSet::new();
        self.delayed.retain(|(due, job_id)| {
            let Some(backoff) = self.projection.run.backoff(job_id) else { return false };
            let left = due.since(self.engine.ledger.now());
            // More can be left than the whole backoff only if the clock has been set back.
            let is_over = left.is_zero() || left > backoff;
            if is_over {
                waited_out.insert(job_id.clone());
            }
            !is_over
        });
        waited_out
    }

    /// Takes out the ticket of a job that is open and has not started.
    fn ticket(&mut self, turn: &mut Turn, job_id: &Id) -> Result<Option<Ticket>> {
        if let Some(ticket) = turn.tickets.get(job_id) {
            return Ok(if ticket.phase == Phase::Started { None } else { turn.tickets.remove(job_id) });
        }
        let Some(job) = self.projection.jobs.get(job_id).filter(|job| job.status.phase != Phase::Started)
        else {
            return Ok(None);
        };
        match self.capability_of(job) {
            Ok(capability) => {
                let (status, contract) = (&job.status, job.contract()?.clone());
                let (revision, phase, approval) =
                    (status.contract_revision, status.phase, status.approval.state);
                Ok(Some(Ticket {
                    capability,
                    files: files_in_contract(&contract),
                    contract,
                    revision,
                    phase,
                    approval,
                    created_at: Some(status.created_at),
                }))
            }
            Err(error) if error.code().class() == Class::NotFound => {
                self.refuse(turn, job_id, &error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The capability that the contract pins now, which an amendment may have changed.
    fn capability_of(&self, job: &Job) -> Result<Arc<Capability>> {
        let pin = job.contract()?["capability"].as_str().unwrap_or_default();
        match self.capabilities.get(pin) {
            Some(capability) => Ok(capability.clone()),
            None => pin.parse::<Pin>().and_then(|_| self.engine.ledger.capability(pin)),
        }
    }
}

impl Ticket {
    fn append(
        &mut self,
        job_id: &Id,
        layer: &str,
        section: &str,
        fields: Map<String, Value>,
        reason: &str,
    ) -> Option<Write> {
        append(job_id, &self.contract, &mut self.revision, layer, section, fields, reason)
    }
}

/// Refuses a job that the run's budget has no room for. A command spends nothing that is recorded, so
/// only a budget that has been exceeded stops it.
fn require_budget(capability: &Capability, exhausted: Option<&Exhausted>) -> Result<()> {
    match exhausted {
        Some(exhausted) if exhausted.is_exceeded || capability.run.is_none() => Err(budget_spent(exhausted)),
        Some(_) | None => Ok(()),
    }
}

fn budget_spent(exhausted: &Exhausted) -> Error {
    Error::new(Code::BudgetSpent, format!("the run's budget is spent: {}", exhausted.amount))
}

/// The reason for cancelling a rejected job, which becomes its step's feedback.
fn rejection(job: &Job) -> String {
    let approval = &job.status.approval;
    let [actor, reason] = [&approval.actor, &approval.reason].map(|text| text.as_deref().unwrap_or_default());
    let mut text = format!("rejected by {actor}: {reason}");
    text.truncate(text.floor_char_boundary(REASON_BYTES_MAX));
    text
}

/// Sets fields in a layer's section and advances `revision`, unless they have those values already.
fn append(
    job_id: &Id,
    contract: &Value,
    revision: &mut u64,
    layer: &str,
    section: &str,
    mut fields: Map<String, Value>,
    reason: &str,
) -> Option<Write> {
    fields.retain(|key, new| contract[section].get(key).is_none_or(|old| !value::equal(old, new)));
    if fields.is_empty() {
        return None;
    }
    let set = fields.into_iter().map(|(key, field)| (format!("/{section}/{key}"), field)).collect();
    *revision += 1;
    Some(
        Command::append(job_id, layer, *revision - 1, Edit::Fields { set, unset: Vec::new() }, reason).into(),
    )
}
