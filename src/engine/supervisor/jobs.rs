//! The jobs of one run that are at work in this process.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{self, JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::slots::Slot;
use super::workplace::Workplace;
use crate::Result;
use crate::contract::{Capability, Id, Job};
use crate::engine::machine::JobResult;
use crate::engine::model::Planner;
use crate::engine::runner::live::Live;
use crate::engine::{Finished, Runner, Work};
use crate::value::from_value;
use crate::workflow::run::{CUT_OFF, Run, Spend, key_of};

/// Dropping it ends the jobs, as a crash would.
#[derive(Default)]
pub(super) struct Jobs {
    tasks: JoinSet<JobResult>,
    /// Which job each task runs, for when one panics.
    job_ids: HashMap<task::Id, Id>,
    handles: HashMap<Id, JobHandle>,
    /// The result of a job that ended without ever having to wait.
    ended_at_once: Option<JobResult>,
    pub spends: Arc<SpendInbox>,
    /// The jobs that have ended, and whose live output is to be removed once their results are recorded.
    pub published: Vec<Id>,
}

struct JobHandle {
    stop: CancellationToken,
    live: Live,
}

/// The latest spend of each job that has reported since the run's task last looked.
#[derive(Default)]
pub(super) struct SpendInbox {
    reports: Mutex<Vec<(Id, Spend)>>,
    has_reports: Notify,
}

impl SpendInbox {
    /// Waits for reports, and takes them. It loses nothing if cancelled.
    pub async fn take(&self) -> Vec<(Id, Spend)> {
        self.has_reports.notified().await;
        std::mem::take(&mut self.reports.lock())
    }

    fn put(&self, job_id: &Id, spend: Spend) {
        let mut reports = self.reports.lock();
        reports.retain(|(reporter, _)| reporter != job_id);
        reports.push((job_id.clone(), spend));
        self.has_reports.notify_one();
    }
}

/// What the runner needs for a job, but for an agent's context.
pub(super) fn work_of(
    run: &Run,
    job: &Job,
    capability: Arc<Capability>,
    workplace: &Workplace,
) -> Result<Work> {
    let contract = job.contract()?;
    let edition = run.start().edition;
    Ok(Work {
        run_id: run.id().clone(),
        edition,
        contract: from_value(contract)?,
        agent: None,
        capability,
        site: workplace.site.clone(),
        key: key_of(job.id(), contract).to_owned(),
        planner: run
            .definition_of(job.id())
            .and_then(|(workflow, step)| Planner::of(edition, workflow, step)),
        stub: run.stub_of(job.id()).cloned(),
    })
}

impl Jobs {
    /// Starts a job, which keeps its slot until it has ended.
    pub fn start(&mut self, runner: Runner, run_id: Id, work: Work, slot: Option<Slot>) {
        let job_id = work.contract.job_id.clone();
        #[cfg(test)]
        let work = super::simulation::without_model(&runner, work);
        let stop = CancellationToken::new();
        let live = Live::default();
        self.handles.insert(job_id.clone(), JobHandle { stop: stop.clone(), live: live.clone() });
        let spends = self.spends.clone();
        let mut job = Box::pin(async move {
            let job_id = work.contract.job_id.clone();
            if slot.is_some() {
                // A command or a model call gets the settings as they are now. A broken file changes nothing.
                _ = runner.refresh().await;
            }
            // An agent spends whether or not it has said so yet, so a budget that others use up must stop it.
            let is_agent = work.capability.agent.is_some();
            let report = |spend: Spend| {
                if is_agent || !spend.is_nothing() {
                    spends.put(&job_id, spend);
                }
            };
            let Finished { outcome, mut audit, attachments, refusal } =
                runner.run_live(&run_id, work, &stop, &live, report).await;
            drop(slot);
            #[cfg(test)]
            let outcome = super::simulation::as_turn(outcome);
            if stop.is_cancelled() && outcome.failure.as_ref().is_some_and(|failure| failure.machinery) {
                audit.insert(CUT_OFF.into(), true.into());
            }
            JobResult { job_id, outcome: Arc::new(outcome), audit, attachments, refusal }
        });
        // A lone job gets a task only if it has to wait, which spares a chain of quick functions a wake-up of
        // another thread at each step.
        let is_alone = self.tasks.is_empty() && self.ended_at_once.is_none();
        if is_alone && let Some(result) = job.as_mut().now_or_never() {
            self.handles.remove(&job_id);
            self.ended_at_once = Some(result);
            return;
        }
        self.job_ids.insert(self.tasks.spawn(job).id(), job_id);
    }

    pub fn stop(&self, job_id: &Id) {
        if let Some(handle) = self.handles.get(job_id) {
            handle.stop.cancel();
        }
    }

    /// The next job to end, or `None` at once if none is at work.
    pub async fn next(&mut self) -> Option<JobResult> {
        if self.ended_at_once.is_some() {
            // Such jobs would otherwise never give the router, or any other task, a turn.
            tokio::task::coop::consume_budget().await;
            return self.ended_at_once.take();
        }
        let joined = self.tasks.join_next_with_id().await?;
        self.result_of(joined)
    }

    /// A job that has ended already.
    pub fn try_next(&mut self) -> Option<JobResult> {
        if self.ended_at_once.is_some() {
            return self.ended_at_once.take();
        }
        let joined = self.tasks.try_join_next_with_id()?;
        self.result_of(joined)
    }

    fn result_of(&mut self, joined: Result<(task::Id, JobResult), JoinError>) -> Option<JobResult> {
        let task_id = joined.as_ref().map_or_else(JoinError::id, |(task_id, _)| *task_id);
        let job_id = self.job_ids.remove(&task_id)?;
        if self.handles.remove(&job_id).is_some_and(|handle| handle.live.is_published()) {
            self.published.push(job_id.clone());
        }
        Some(match joined {
            Ok((_, result)) => result,
            Err(panic) => JobResult::broken(job_id, panic.to_string()),
        })
    }
}
