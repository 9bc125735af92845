//! The materializer, the dispatcher and the launcher, as commands to the ledger. Each writes only its own
//! section of a contract. The runner's part is in `results.rs`.

use std::{mem, sync::Arc};

use serde_json::{Map, Value, json};

use super::turn::Turn;
use super::{Effect, Lookup, RunMachine, checkout};
use crate::contract::{Action, ApprovalState, Capability, Command, Failure, Id, Job, Phase, SnapshotKind};
use crate::contract::{DISPATCHER, LAUNCHER, REASON_BYTES_MAX};
use crate::engine::files_in_contract;
use crate::ledger::Write;
use crate::value::{self, Edit, FileRef};
use crate::workflow::run::{Draft, Edition, Ending, Exhausted, queue_of};
use crate::{Class, Code, Error, Result};

impl RunMachine {
    /// Creates a job that the core has decided on, declaring its capability and its tools first if need be.
    pub(super) fn materialize(&mut self, turn: &mut Turn, draft: Draft) -> Result<()> {
        let Draft { job_id, pin, capability, mut contract, defaulted, reason, tools, .. } = draft;
        let run_id = self.projection.run.id().clone();
        // The compiler fills the defaults in again, and records that they are the capability's.
        for path in &defaulted {
            value::pointer::remove(&mut contract, path);
        }
        for (pin, capability) in tools.into_iter().chain([(pin, capability)]) {
            if self.capabilities.insert(pin, capability.clone()).is_none() {
                let reason = format!("used by {run_id}");
                turn.commit.push(Write::Capability { capability, listed: false, reason, key: None });
            }
        }
        self.apply(turn, Command::new(&job_id, Action::Create { contract, run_id: Some(run_id) }, reason))?;
        self.unreviewed.insert(job_id);
        Ok(())
    }

    /// Cancels the unstarted jobs that are obsolete, rejected or unaffordable, and queues those that may start.
    pub(super) async fn dispatch(&mut self, turn: &mut Turn, lookup: &mut impl Lookup) -> Result<()> {
        for job_id in self.projection.run.withdrawn().clone() {
            // A job that only waits has no work in progress to lose.
            if self.is_unstarted(turn, &job_id) || self.waits.contains_key(&job_id) {
                let reason = "its work is no longer wanted";
                self.cancel(turn, &job_id, reason, Failure::cancelled(reason));
            }
        }
        let exhausted = self.projection.exhausted_budget();
        // Workers' outputs can be recorded without the machine, and so take a run past its room.
        let room = self.projection.run.require_room_for(None);
        if let Some(error) = exhausted.as_ref().map(budget_spent).or(room.clone().err()) {
            self.withdraw_offers(turn, &error);
        }
        if self.projection.run.is_stopping() {
            return Ok(());
        }
        for job_id in mem::take(&mut self.unreviewed) {
            if !self.is_unstarted(turn, &job_id) {
                continue;
            }
            let Some(capability) = self.capability_or_cancel(turn, &job_id, lookup).await? else { continue };
            self.expire_if_overdue(turn, &job_id)?;
            let Some(job) = self.job(turn, &job_id) else { continue };
            if job.status.approval.state == ApprovalState::Rejected {
                let reason = rejection(job);
                self.cancel(
                    turn,
                    &job_id,
                    &reason,
                    Failure { message: reason.clone(), ..Failure::default() },
                );
                continue;
            }
            let may_start = job.status.approval.state.allows_start();
            let files = files_in_contract(job.contract()?);
            if let Err(error) = require_budget(&capability, exhausted.as_ref()).and(room.clone()) {
                self.refuse(turn, &job_id, &error);
            } else if let Some(file) = self.foreign_file(turn, files, lookup).await? {
                self.refuse(turn, &job_id, &foreign(&file));
            } else if may_start && !self.backs_off(turn, &job_id) {
                let runs_here = self.projection.run.is_stubbed(&job_id) || lookup.runs_here(&capability);
                let queue = capability.worker.clone().filter(|_| !runs_here);
                self.queue(turn, &job_id, queue, capability.clone())?;
                if self.only_waits(&job_id, &capability) {
                    self.begin_wait(turn, &job_id, capability, lookup).await?;
                }
            }
        }
        Ok(())
    }

    /// Starts queued jobs while the run and the host have room. One that the host refuses is cancelled.
    pub(super) async fn launch(&mut self, turn: &mut Turn, lookup: &mut impl Lookup) -> Result<()> {
        if self.projection.run.is_stopping() {
            return Ok(());
        }
        let concurrency = self.projection.run.start().concurrency as usize;
        let exhausted = self.projection.exhausted_budget();
        while let Some(job_id) = self.ready.pop_front() {
            let Some(capability) = self.capability_or_cancel(turn, &job_id, lookup).await? else { continue };
            if self.expire_if_overdue(turn, &job_id)? {
                continue;
            }
            let has_room = self.running.len() + turn.started.len() < concurrency;
            // A step of `finally` must not tidy up while a cancelled job is still being stopped.
            let run = &self.projection.run;
            let is_early =
                run.is_final_job(&job_id) && self.running.iter().any(|other| run.step_of(other).is_none());
            if !has_room || is_early || self.waits_for_checkout(turn, &job_id) {
                self.ready.push_front(job_id);
                break;
            }
            if !lookup.reserve_slot(&job_id, &capability) {
                turn.effects.push(Effect::AwaitSlot);
                self.ready.push_front(job_id);
                break;
            }
            let Some(job) = self.job(turn, &job_id) else { continue };
            let revision = job.revision();
            let launch = require_budget(&capability, exhausted.as_ref())
                .and(checkout::require_shown(job.contract()?))
                .and_then(|()| {
                    if self.projection.run.is_stubbed(&job_id) {
                        // Nothing runs, so the job needs no secret, grant or sandbox.
                        return Ok(Map::from_iter([("sandbox".to_owned(), "none".into())]));
                    }
                    lookup.preflight(&capability)
                });
            match launch {
                Ok(launch) => {
                    let edit = section_edit("launch", launch);
                    let reason = "the host grants what it asks for";
                    turn.commit.push(Command::append(&job_id, LAUNCHER, revision, edit, reason));
                    turn.commit.push(Command::new(&job_id, Action::Start { revision }, "preflight passed"));
                    turn.effects.push(Effect::Start(job_id.clone()));
                    turn.started.push(job_id);
                }
                Err(error) => self.refuse(turn, &job_id, &error),
            }
        }
        Ok(())
    }

    /// The capability of an open job. The supervisor needs it to run one that the last step started.
    pub fn known_capability(&self, job: &Job) -> Option<&Arc<Capability>> {
        self.capabilities.get(job.contract().ok()?["capability"].as_str()?)
    }

    /// The capability that an open job pins now, which an amendment may have changed. If there is no such
    /// capability, the job is cancelled.
    pub(super) async fn capability_or_cancel(
        &mut self,
        turn: &mut Turn,
        job_id: &Id,
        lookup: &mut impl Lookup,
    ) -> Result<Option<Arc<Capability>>> {
        let Some(job) = self.job(turn, job_id) else { return Ok(None) };
        if let Some(capability) = self.known_capability(job) {
            return Ok(Some(capability.clone()));
        }
        let pin = job.contract()?["capability"].as_str().unwrap_or_default().to_owned();
        match lookup.capability(pin.clone()).await {
            Ok(capability) => {
                self.capabilities.insert(pin.into(), capability.clone());
                Ok(Some(capability))
            }
            Err(error) if error.code().class() == Class::NotFound => {
                self.refuse(turn, job_id, &error);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn is_unstarted(&self, turn: &Turn, job_id: &Id) -> bool {
        let is_unstarted = |job: &Job| job.status.phase != Phase::Started;
        self.job(turn, job_id).is_some_and(is_unstarted) && !turn.started.contains(job_id)
    }

    /// Records the expiry of the job's approval if that is due, and says whether it was.
    fn expire_if_overdue(&self, turn: &mut Turn, job_id: &Id) -> Result<bool> {
        let is_overdue = self.job(turn, job_id).is_some_and(|job| job.status.approval.is_overdue(turn.now));
        if is_overdue {
            self.apply(turn, Command::expire(job_id))?;
        }
        Ok(is_overdue)
    }

    /// Whether nothing will work on the job, so that it needs no room to start.
    fn only_waits(&self, job_id: &Id, capability: &Capability) -> bool {
        capability.only_waits() && !self.projection.run.is_stubbed(job_id)
    }

    /// Hands a job to this engine or, given a `queue`, to its outside workers.
    fn queue(
        &mut self,
        turn: &mut Turn,
        job_id: &Id,
        queue: Option<String>,
        capability: Arc<Capability>,
    ) -> Result<()> {
        let Some(job) = self.job(turn, job_id) else { return Ok(()) };
        let is_draft = job.status.phase == Phase::Draft;
        let approval = job.snapshot(SnapshotKind::Approval);
        let queue_reason = match approval {
            Some(_) => "it is approved, and its needs are met",
            None => "its needs are met",
        };
        let mut dispatch = Map::new();
        if queue.is_some() || queue_of(job).is_some() {
            dispatch.insert("queue".into(), queue.clone().into());
        }
        if let Some(approval) = approval {
            let reference =
                json!({"actor": approval.actor, "revision": approval.revision, "sha256": approval.sha256});
            dispatch.insert("approval".into(), reference);
        }
        if !dispatch.is_empty() {
            let reason = match queue {
                Some(_) => "an outside worker does this work",
                None => "the engine does this work",
            };
            let edit = section_edit("dispatch", dispatch);
            self.apply(turn, Command::append(job_id, DISPATCHER, job.revision(), edit, reason))?;
        }
        let only_waits = self.only_waits(job_id, &capability);
        let command = Command::new(job_id, Action::Queue, queue_reason);
        if is_draft && only_waits {
            self.apply(turn, command)?;
        } else if is_draft {
            turn.commit.push(command);
        }
        match queue {
            None if only_waits => {}
            None => self.ready.push_back(job_id.clone()),
            Some(queue) if is_draft => turn.offered.push((job_id.clone(), queue, capability)),
            Some(_) => {}
        }
        Ok(())
    }

    /// Whether the job is a retry whose backoff has yet to end. If so, this sets its timer.
    fn backs_off(&mut self, turn: &mut Turn, job_id: &Id) -> bool {
        let Some(backoff) = self.projection.run.backoff(job_id) else { return false };
        let Some(job) = self.job(turn, job_id) else { return false };
        // A wrong clock may have dated the job ahead. It then waits from now.
        let due = job.status.created_at.min(turn.now).plus(backoff);
        // The ledger dates a job a little after the turn that made it, so its first timer may be that much early.
        let is_dated_ahead = job.status.created_at > turn.now;
        if due <= turn.now || is_dated_ahead && self.backed_off.contains(job_id) {
            self.backing_off.remove(job_id);
            return false;
        }
        if self.backing_off.insert(job_id.clone()) {
            turn.effects.push(Effect::SetTimer { job_id: job_id.clone(), due });
        }
        true
    }

    /// The first of a job's files that does not belong to the run.
    async fn foreign_file(
        &mut self,
        turn: &mut Turn,
        mut files: Vec<FileRef>,
        lookup: &mut impl Lookup,
    ) -> Result<Option<FileRef>> {
        // The checkout's diff is the engine's own, and the log does not show that until this turn is committed.
        if let Some(checkout) = &turn.checkout {
            let diff = FileRef::all_in(&checkout.fields);
            files.retain(|file| !diff.contains(file));
        }
        // A run of the first edition could name any stored file, and an open one has to go on.
        if files.is_empty() || self.projection.run.start().edition == Edition::First {
            return Ok(None);
        }
        lookup.foreign_file(files, &turn.commit).await
    }

    /// Takes back the jobs that outside workers could still claim.
    fn withdraw_offers(&mut self, turn: &mut Turn, error: &Error) {
        let mut offered = Vec::new();
        for job in self.projection.jobs.values() {
            if job.status.phase == Phase::Queued && queue_of(job).is_some() {
                offered.push((job.status.position, job.id().clone()));
            }
        }
        offered.sort_unstable();
        for (_, job_id) in offered {
            self.refuse(turn, &job_id, error);
        }
    }

    /// Cancels a job that cannot start. The error may quote values and a reason outlives erasure, so the
    /// reason gives only the error's code.
    pub(super) fn refuse(&mut self, turn: &mut Turn, job_id: &Id, error: &Error) {
        let failure = Failure::cancelled(format_args!("{error} ({})", error.hint()));
        self.cancel(turn, job_id, &format!("it cannot start: {}", error.code().name()), failure);
    }

    pub(super) fn cancel(&mut self, turn: &mut Turn, job_id: &Id, reason: &str, failure: Failure) {
        turn.commit.push(Command::new(job_id, Action::Withdraw(failure.clone()), reason));
        self.take_ending(turn, job_id, Ending::cancelled(failure, &Map::new()));
    }
}

/// The edit that sets fields in one section of a contract.
pub(super) fn section_edit(section: &str, fields: Map<String, Value>) -> Edit {
    let set = fields.into_iter().map(|(name, field)| (format!("/{section}/{name}"), field)).collect();
    Edit::Fields { set, unset: Vec::new() }
}

/// Refuses a job that the run's budget has no room for. A question and a wait spend nothing, and few commands do,
/// so only a budget that has been exceeded keeps them from starting.
fn require_budget(capability: &Capability, exhausted: Option<&Exhausted>) -> Result<()> {
    let may_spend = capability.run.is_none() && !capability.only_waits();
    match exhausted {
        Some(exhausted) if exhausted.is_exceeded || may_spend => Err(budget_spent(exhausted)),
        Some(_) | None => Ok(()),
    }
}

fn budget_spent(exhausted: &Exhausted) -> Error {
    Error::new(Code::BudgetSpent, format!("the run's budget is spent: {}", exhausted.amount))
}

/// The refusal of a job whose contract names a file that is not its run's.
fn foreign(file: &FileRef) -> Error {
    let message = format!("{} ({}) is not one of the run's files", file.path, file.sha256);
    Error::new(Code::UnknownArtifact, message)
        .with_hint("give the run the file itself as an input, and not its `path` and `sha256` as text")
}

/// The reason for cancelling a rejected job, which becomes its step's feedback.
pub(in crate::engine) fn rejection(job: &Job) -> String {
    let actor = job.status.approval.actor.as_deref().unwrap_or_default();
    let reason = job.status.approval.reason.as_deref().unwrap_or_default();
    let mut text = format!("rejected by {actor}: {reason}");
    text.truncate(text.floor_char_boundary(REASON_BYTES_MAX));
    text
}
