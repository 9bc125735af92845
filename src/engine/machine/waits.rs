//! Questions, timers and waits for signals: jobs that start and then only wait.
//!
//! Such a job takes no slot and keeps no run busy. Anyone who may answer a question finishes it on the ledger. Only
//! the machine ends the others, so a signal goes to one wait, and wins over a timeout exactly if it came first.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::turn::Turn;
use super::{Lookup, RunMachine};
use crate::contract::{Action, Capability, Command, Failure, Id, Job, LAUNCHER, Outcome, RUNNER, Waiting};
use crate::engine::waits::{complete_output, starting_files};
use crate::value::{Edit, Time, to_value};
use crate::workflow::run::{Ending, KeptSignal};
use crate::{Class, Result};

impl RunMachine {
    /// The earliest time at which one of the run's questions or waits ends by itself.
    pub fn next_due(&self) -> Option<Time> {
        self.waits.values().filter_map(|waiting| waiting.due).min()
    }

    /// Brings `waits` into step with a job of the projection.
    pub(super) fn note_wait(&mut self, job_id: &Id) {
        if let Some(waiting) = self.projection.jobs.get(job_id).and_then(Waiting::of_open) {
            self.waits.insert(job_id.clone(), waiting);
        }
    }

    /// Starts a queued job that only waits. If its question or its time cannot be worked out, the job fails.
    pub(super) async fn begin_wait(
        &mut self,
        turn: &mut Turn,
        job_id: &Id,
        capability: Arc<Capability>,
        lookup: &mut impl Lookup,
    ) -> Result<()> {
        let Some(job) = self.job(turn, job_id) else { return Ok(()) };
        let revision = job.revision();
        let waiting = match lookup.waiting(job.contract()?.clone(), capability, turn.now, &turn.commit).await
        {
            Ok(waiting) => waiting,
            Err(error) if matches!(error.code().class(), Class::Fault | Class::Unavailable) => {
                return Err(error);
            }
            Err(error) => {
                let failure =
                    Failure { message: format!("{error} ({})", error.hint()), ..Failure::default() };
                self.cancel(turn, job_id, &format!("it cannot start: {}", error.code().name()), failure);
                return Ok(());
            }
        };
        let reason = match waiting {
            Waiting { question: Some(_), .. } => "it waits for an answer",
            Waiting { signal: Some(_), .. } => "it waits for a signal",
            _ => "it waits for its time",
        };
        let edit = Edit::set(Waiting::PLACE, to_value(&waiting));
        self.apply(turn, Command::append(job_id, LAUNCHER, revision, edit, reason))?;
        self.apply(turn, Command::new(job_id, Action::Start { revision }, reason))?;
        self.waits.insert(job_id.clone(), waiting);
        Ok(())
    }

    /// Ends each wait whose signal or time has come, oldest first.
    pub(super) async fn end_waits(&mut self, turn: &mut Turn, lookup: &mut impl Lookup) -> Result<()> {
        let mut candidates = Vec::new();
        for (job_id, waiting) in &self.waits {
            if waiting.is_over(turn.now) || self.signals_for(waiting).next().is_some() {
                candidates.push((job_id.clone(), waiting.clone()));
            }
        }
        for (job_id, waiting) in candidates {
            let Some(capability) = self.capability_or_cancel(turn, &job_id, lookup).await? else { continue };
            // Two steps may wait for one name, and want different outputs.
            let signal = self.signals_for(&waiting).find_map(|(revision, kept)| {
                let output = complete_output(&capability, kept.signal.output.clone()).ok()?;
                Some((*revision, output))
            });
            if let Some((revision, output)) = signal {
                self.receive(turn, &job_id, revision, output)?;
            } else if waiting.is_over(turn.now) {
                self.end_on_time(turn, &job_id, &waiting, capability, lookup).await?;
            }
        }
        Ok(())
    }

    /// The kept signals that have the wait's name and came in time for it, oldest first.
    fn signals_for<'a>(&'a self, waiting: &'a Waiting) -> impl Iterator<Item = (&'a u64, &'a KeptSignal)> {
        self.projection.signals.kept.iter().filter(move |(_, kept)| {
            waiting.signal.as_ref() == Some(&kept.signal.name) && waiting.due.is_none_or(|due| kept.at <= due)
        })
    }

    fn receive(&mut self, turn: &mut Turn, job_id: &Id, revision: u64, output: Option<Value>) -> Result<()> {
        let Some(job_revision) = self.job(turn, job_id).map(Job::revision) else { return Ok(()) };
        let Some(kept) = self.projection.signals.kept.remove(&revision) else { return Ok(()) };
        let reason = format!("{} sent the signal {}", kept.sender, kept.signal.name);
        let edit = Edit::set(Waiting::RECEIVED, revision);
        turn.commit.push(Command::append(job_id, LAUNCHER, job_revision, edit, &reason));
        self.finish_wait(turn, job_id, Outcome { output, ..Outcome::default() }, &reason, Map::new());
        Ok(())
    }

    /// Ends a timer, or times out a question or a wait for a signal.
    async fn end_on_time(
        &mut self,
        turn: &mut Turn,
        job_id: &Id,
        waiting: &Waiting,
        capability: Arc<Capability>,
        lookup: &mut impl Lookup,
    ) -> Result<()> {
        let Some(job) = self.job(turn, job_id) else { return Ok(()) };
        let missing = match (&waiting.question, &waiting.signal) {
            (Some(_), _) => "no answer".to_owned(),
            (None, Some(name)) => format!("no signal {name}"),
            (None, None) => {
                self.finish_wait(turn, job_id, Outcome::default(), "its time has come", Map::new());
                return Ok(());
            }
        };
        let lapse = format!("{missing} came in time");
        let expiry = Waiting::expire(job);
        let mut outcome = default_outcome(job, &capability, &lapse)?;
        if outcome.failure.is_none() && !capability.file_schemas.is_empty() {
            match lookup.check_files(capability, outcome.files.clone(), &turn.commit).await {
                Ok(()) => {}
                Err(error) if matches!(error.code().class(), Class::Fault | Class::Unavailable) => {
                    return Err(error);
                }
                Err(error) => outcome = Outcome::failed(format!("{lapse}, and {error}")),
            }
        }
        let reason = match outcome.failure {
            None => format!("{lapse}, so it takes its default"),
            Some(_) => lapse,
        };
        self.apply(turn, expiry)?;
        let revision = self.job(turn, job_id).map_or(0, Job::revision);
        let mut audit = Map::from_iter([("timed_out".to_owned(), true.into())]);
        if outcome.failure.is_none() {
            audit.insert("took_default".into(), true.into());
        }
        let edit = super::layers::section_edit("audit", audit.clone());
        turn.commit.push(Command::append(job_id, RUNNER, revision, edit, "it timed out"));
        self.finish_wait(turn, job_id, outcome, &reason, audit);
        Ok(())
    }

    fn finish_wait(
        &mut self,
        turn: &mut Turn,
        job_id: &Id,
        outcome: Outcome,
        reason: &str,
        audit: Map<String, Value>,
    ) {
        turn.commit.push(Command::new(job_id, Action::Finish(outcome.clone()), reason));
        self.take_ending(turn, job_id, Ending::finished(Arc::new(outcome), &audit));
    }
}

/// What comes of a job that has timed out: its default with its files unedited, or else a failure.
fn default_outcome(job: &Job, capability: &Capability, lapse: &str) -> Result<Outcome> {
    let timeout =
        capability.timeout.map(|timeout| format!(" (its timeout is {timeout})")).unwrap_or_default();
    let Some(default) = &capability.default else {
        return Ok(Outcome::failed(format!("{lapse}{timeout}, and the step has no `default`")));
    };
    let mut outcome = match complete_output(capability, Some(default.clone())) {
        Ok(output) => Outcome { output, ..Outcome::default() },
        Err(error) => {
            return Ok(Outcome::failed(format!("{lapse}, and the `default` does not fit: {error}")));
        }
    };
    for (name, file) in starting_files(job.contract()?) {
        let Some(start) = file.start else {
            return Ok(Outcome::failed(format!(
                "{lapse}, and no input is at {}, for the file `{name}`",
                file.path
            )));
        };
        outcome.files.insert(name, start);
    }
    Ok(outcome)
}
