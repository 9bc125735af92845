//! The four layers, as commands to the ledger. Each writes only its own section of a contract.

use std::{mem, sync::Arc};

use serde_json::{Map, Value, json};

use super::turn::Turn;
use super::work::Done;
use super::{Driver, Progress};
use crate::contract::{
    Action, ApprovalState, Capability, Command, Id, Job, Outcome, Phase, Pin, SnapshotKind,
};
use crate::contract::{DISPATCHER, LAUNCHER, REASON_BYTES_MAX, RUNNER};
use crate::ledger::Write;
use crate::value::{self, Edit, Time, from_value};
use crate::workflow::run::{CUT_OFF, Draft, Ending, REJECTED};
use crate::{Class, Code, Error, Result};

/// What the dispatcher and the launcher need to know of a job that has not started.
pub(super) struct Ticket {
    pub capability: Arc<Capability>,
    /// The contract before this turn, or `null` if the job is new.
    contract: Arc<Value>,
    pub revision: u64,
    phase: Phase,
    approval: ApprovalState,
    created_at: Option<Time>,
}

impl Driver {
    pub(super) fn materialize(&mut self, turn: &mut Turn, draft: Draft) {
        let Draft { job_id, pin, capability, mut contract, defaulted, reason } = draft;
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
            self.cancel(turn, &job_id, "its work is no longer wanted".into());
        }
        while self.delayed.first().is_some_and(|(due, _)| *due <= self.engine.ledger.now()) {
            self.unreviewed.extend(self.delayed.pop_first().map(|(_, job_id)| job_id));
        }
        self.delayed.retain(|(_, job_id)| self.projection.run.step_of(job_id).is_some());
        if self.projection.run.is_stopping() {
            return Ok(());
        }
        for job_id in mem::take(&mut self.unreviewed) {
            let Some(step) = self.projection.run.step_of(&job_id).cloned() else { continue };
            let Some(mut ticket) = self.ticket(turn, &job_id)? else { continue };
            match (ticket.approval, self.due(&job_id, &ticket)) {
                (ApprovalState::Rejected, _) => {
                    self.cancel(turn, &job_id, rejection(&self.projection.jobs[&job_id]));
                    continue;
                }
                (ApprovalState::Pending | ApprovalState::Stale | ApprovalState::Revoked, _) => {
                    turn.news.push(Progress::NeedsApproval { step, job_id: job_id.clone() });
                }
                (ApprovalState::NotRequired | ApprovalState::Valid, Some(due)) => {
                    _ = self.delayed.insert((due, job_id.clone()));
                }
                (ApprovalState::NotRequired | ApprovalState::Valid, None) => {
                    self.deliver(turn, step, &job_id, &mut ticket)
                }
            }
            turn.tickets.insert(job_id, ticket);
        }
        Ok(())
    }

    /// Starts queued jobs while there is room. One that the host refuses is cancelled with the reason.
    pub(super) fn launch(&mut self, turn: &mut Turn) -> Result<()> {
        let room = if self.projection.run.is_stopping() { 0 } else { self.pinned().concurrency as usize };
        while self.running.len() + turn.started.len() < room
            && !self.waits_for_checkout(turn)
            && let Some(job_id) = self.queue.pop_front()
        {
            let ticket = self.ticket(turn, &job_id)?;
            let Some(mut ticket) = ticket.filter(|t| t.phase == Phase::Queued && t.approval.allows_start())
            else {
                continue;
            };
            match self.preflight(&ticket) {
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
                Err(error) => self.cancel(turn, &job_id, format!("{error} ({})", error.hint())),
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

    fn preflight(&self, ticket: &Ticket) -> Result<Map<String, Value>> {
        if let Some(spent) = self.projection.run.spent_budget().filter(|_| ticket.capability.prompt.is_some())
        {
            return Err(Error::new(Code::BudgetSpent, format!("the run's budget is spent: {spent}")));
        }
        super::checkout::require_shown(&ticket.contract)?;
        let site = self.site.as_ref().expect("a driver has its site before its first turn");
        let write_scope = match &*ticket.contract {
            Value::Null => ticket.capability.write_scope.clone(),
            contract => from_value::<Option<_>>(&contract["write_scope"])?.unwrap_or_default(),
        };
        self.engine.runner.preflight(site, &ticket.capability, &write_scope)
    }

    fn cancel(&mut self, turn: &mut Turn, job_id: &Id, reason: String) {
        let ending = Ending::cancelled(&reason, &Map::new());
        turn.commit.push(Command::new(job_id, Action::Cancel, reason));
        self.take(turn, job_id, ending);
    }

    /// When a retry's backoff ends, if it has not yet.
    fn due(&self, job_id: &Id, ticket: &Ticket) -> Option<Time> {
        let micros = i64::try_from(self.projection.run.backoff(job_id)?.as_micros()).unwrap_or(i64::MAX);
        let now = self.engine.ledger.now();
        // The log's time never goes back, so it can be ahead of the clock.
        let created_at = ticket.created_at.map_or(now, |created_at| created_at.min(now));
        Some(Time::from_micros(created_at.micros().saturating_add(micros))).filter(|due| *due > now)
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
                    contract,
                    revision,
                    phase,
                    approval,
                    created_at: Some(status.created_at),
                }))
            }
            Err(error) if error.code().class() == Class::NotFound => {
                self.cancel(turn, job_id, error.to_string());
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

/// The reason for cancelling a rejected job, which becomes its step's feedback.
fn rejection(job: &Job) -> String {
    let approval = &job.status.approval;
    let [actor, reason] = [&approval.actor, &approval.reason].map(|text| text.as_deref().unwrap_or_default());
    let mut text = format!("{REJECTED}{actor}: {reason}");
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
