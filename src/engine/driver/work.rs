//! The jobs that are running in this process, and what they come back with.

use std::{collections::HashMap, sync::Arc};

use futures_util::FutureExt;
use serde_json::{Map, Value};
use tokio::task::{self, JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::contract::{Failure, Id, Outcome};
use crate::engine::{Finished, Host, Runner, Work};
use crate::ledger::Attachments;
use crate::workflow::run::{CUT_OFF, Run};

#[derive(Default)]
pub(super) struct Running {
    tasks: JoinSet<Done>,
    jobs: HashMap<task::Id, Id>,
    stops: HashMap<Id, CancellationToken>,
}

/// A job's result, kept until a commit has recorded it.
pub(super) struct Done {
    pub job_id: Id,
    pub outcome: Arc<Outcome>,
    pub audit: Map<String, Value>,
    pub attachments: Attachments,
    pub refusal: Option<crate::Error>,
}

impl Running {
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Starts a job. If it `is_alone`, it gets no task unless it has to wait, and may be done at once.
    pub fn start(&mut self, runner: &Runner, work: Work, is_alone: bool) -> Option<Done> {
        let (job_id, stop) = (work.contract.job_id.clone(), CancellationToken::new());
        let mut job = Box::pin(run(runner.clone(), work, stop.clone()));
        if is_alone && let Some(done) = job.as_mut().now_or_never() {
            return Some(done);
        }
        self.jobs.insert(self.tasks.spawn(job).id(), job_id.clone());
        self.stops.insert(job_id, stop);
        None
    }

    pub fn stop(&self, job_id: &Id) {
        self.stops.get(job_id).into_iter().for_each(CancellationToken::cancel);
    }

    pub fn stop_all(&self) {
        self.stops.values().for_each(CancellationToken::cancel);
    }

    /// `None` at once if nothing is running.
    pub async fn next(&mut self) -> Option<Done> {
        let joined = self.tasks.join_next_with_id().await?;
        self.collect(joined)
    }

    pub fn try_next(&mut self) -> Option<Done> {
        let joined = self.tasks.try_join_next_with_id()?;
        self.collect(joined)
    }

    fn collect(&mut self, joined: Result<(task::Id, Done), JoinError>) -> Option<Done> {
        let job_id = self.jobs.remove(&joined.as_ref().map_or_else(JoinError::id, |(task, _)| *task))?;
        self.stops.remove(&job_id);
        Some(joined.map_or_else(|fault| Done::broken(job_id, fault.to_string()), |(_, done)| done))
    }
}

impl Done {
    /// A job whose driver died under it.
    pub fn cut_off(job_id: Id) -> Self {
        let mut done = Self::broken(job_id, "the job was cut off: its driver ended before it did".into());
        done.audit.insert(CUT_OFF.into(), true.into());
        done
    }

    /// Fails the job if `run` reads a part of its output in which a secret was masked. The expression
    /// would get other text than the job produced, and could take the wrong branch unnoticed.
    pub fn refuse_masked_output(&mut self, run: &Run) {
        let Some(Value::Object(masked)) = self.audit.get(Runner::MASKED) else { return };
        if self.outcome.output.is_none() {
            return;
        }
        for (pointer, name) in masked {
            let Some(reader) = run.reader_in_job(&self.job_id, pointer) else { continue };
            let mut message = format!(
                "the output holds the value of the secret {}, which is masked, and `{reader}` reads it; \
                 keep it out of the output, or if it is no secret, list it under `grants.env` in {}",
                name.as_str().unwrap_or_default(),
                Host::FILE
            );
            let outcome = Arc::make_mut(&mut self.outcome);
            let earlier = outcome.failure.take().unwrap_or_default();
            if !earlier.message.is_empty() {
                message = format!("{}, and {message}", earlier.message);
            }
            outcome.failure = Some(Failure { message, ..earlier });
            outcome.output = None;
            return;
        }
    }

    pub fn broken(job_id: Id, message: String) -> Self {
        let failure = Some(Failure { message, machinery: true, ..Failure::default() });
        let outcome = Arc::new(Outcome { failure, ..Outcome::default() });
        Self { job_id, outcome, audit: Map::new(), attachments: Attachments::default(), refusal: None }
    }
}

async fn run(runner: Runner, work: Work, stop: CancellationToken) -> Done {
    let job_id = work.contract.job_id.clone();
    let Finished { outcome, mut audit, attachments, refusal } = runner.run(work, &stop).await;
    if stop.is_cancelled() && outcome.failure.as_ref().is_some_and(|failure| failure.machinery) {
        audit.insert(CUT_OFF.into(), true.into());
    }
    Done { job_id, outcome: Arc::new(outcome), audit, attachments, refusal }
}
