//! A run's progress, as its log tells it. So it reads the same whichever process drives the run.

use std::collections::{HashMap, HashSet};
use std::{pin::pin, sync::Arc};

use indexmap::{IndexMap, IndexSet};
use tokio::sync::mpsc::UnboundedSender;

use super::{model::Fallback, off_thread};
use crate::Result;
use crate::contract::{ApprovalState, Content, Event, EventType, Failure, Id, Waiting};
use crate::ledger::{Filter, Ledger};
use crate::value::{Time, from_value};
use crate::workflow::run::{Decision, Projection, RunStatus, asker_of, failure_in};

/// Something that has happened in a run. It is sent once it is durable.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Progress {
    Decided(Decision),
    /// A job cannot start until it is approved.
    NeedsApproval {
        step: Arc<str>,
        job_id: Id,
    },
    /// An agent's request for permission, which needed approval, is decided or withdrawn.
    PermissionSettled {
        step: Arc<str>,
        job_id: Id,
    },
    /// A job waits for an outside worker.
    Offered {
        step: Arc<str>,
        job_id: Id,
        queue: String,
    },
    /// A job waits for an answer, a signal or a time. It is told of in place of its start.
    Waiting {
        step: Arc<str>,
        job_id: Id,
        waiting: Waiting,
    },
    Started {
        step: Arc<str>,
        job_id: Id,
        at: Time,
    },
    /// The machinery of a job's model failed, and the job went on to its fallback. It is told of as the job ends.
    FellBack {
        step: Arc<str>,
        job_id: Id,
        /// Each model that failed, and how.
        failures: Vec<(String, String)>,
    },
    /// A job finished, or was cancelled.
    Ended {
        step: Arc<str>,
        job_id: Id,
        at: Time,
        failure: Option<Failure>,
        /// How many tools it asks for, if it is a model's turn. With any, it is not its step's result.
        calls: usize,
    },
}

/// Turns a run's events into its progress.
pub(crate) struct Narrator {
    run_id: Id,
    /// The last event that has been told.
    position: u64,
    updated_at: Time,
    steps: HashMap<Id, Arc<str>>,
    /// The jobs that wait for an approval, and those of them that have changed since they were last told of.
    unapproved: IndexSet<Id>,
    untold: IndexSet<Id>,
    /// The open questions and waits, and those of them that have yet to be told of.
    waits: HashSet<Id>,
    untold_waits: IndexMap<Id, Waiting>,
}

impl Narrator {
    /// Tells of what follows `position`, and first of what the run waits for in `status`.
    pub fn new(status: &RunStatus, position: u64) -> Self {
        let mut steps = HashMap::new();
        for (name, step) in &status.steps {
            let name: Arc<str> = name.as_str().into();
            steps.extend(step.jobs.iter().map(|job_id| (job_id.clone(), name.clone())));
        }
        let unapproved: IndexSet<Id> = status.approvals.keys().cloned().collect();
        let untold = unapproved.clone();
        let mut untold_waits = status.questions.clone();
        untold_waits.extend(status.waits.clone());
        Self {
            run_id: status.run_id.clone(),
            position,
            updated_at: status.updated_at,
            steps,
            unapproved,
            untold,
            waits: untold_waits.keys().cloned().collect(),
            untold_waits,
        }
    }

    /// The events that it has yet to be given.
    pub fn unheard(&self) -> Filter {
        Filter { after: Some(self.position), ..Filter::of(&self.run_id) }
    }

    /// The time of the last event that it has told of.
    pub fn updated_at(&self) -> Time {
        self.updated_at
    }

    pub fn step_of(&self, job_id: &Id) -> Option<&Arc<str>> {
        self.steps.get(job_id)
    }

    /// What the events amount to. It passes over those that it has had before.
    pub fn tell(&mut self, events: &[Arc<Event>]) -> Vec<Progress> {
        let mut told = Vec::new();
        for event in events {
            if event.position <= self.position {
                continue;
            }
            self.position = event.position;
            self.updated_at = event.at;
            match event.job_id() {
                Some(job_id) => told.extend(self.tell_of_job(job_id, event)),
                None if event.kind == EventType::RunDecided => self.tell_of_record(event, &mut told),
                None => {}
            }
            // One commit can both create a job and amend it.
            if event.end.is_some() {
                self.tell_of_waiting_jobs(&mut told);
            }
        }
        self.tell_of_waiting_jobs(&mut told);
        told
    }

    fn tell_of_record(&mut self, event: &Event, told: &mut Vec<Progress>) {
        for decision in Projection::read_record(event).unwrap_or_default().decisions {
            if let Decision::Created { step, job_id, .. } = &decision {
                self.steps.insert(job_id.clone(), step.clone());
            }
            told.push(Progress::Decided(decision));
        }
    }

    fn tell_of_job(&mut self, job_id: &Id, event: &Event) -> Option<Progress> {
        let is_closed = event.phase.is_some_and(|phase| phase.is_closed());
        let needs_approval = match event.approval {
            Some(state) => {
                matches!(state, ApprovalState::Pending | ApprovalState::Stale | ApprovalState::Revoked)
            }
            None => !is_closed && self.unapproved.contains(job_id),
        };
        let was_unapproved = self.unapproved.contains(job_id);
        if needs_approval {
            self.unapproved.insert(job_id.clone());
            self.untold.insert(job_id.clone());
        } else if self.unapproved.swap_remove(job_id) {
            self.untold.shift_remove(job_id);
        }
        // A request for permission is part of its agent's job, and matters here only while it holds that up.
        if let Some(asker) = asker_of(job_id) {
            let step = self.steps.get(&asker).filter(|_| was_unapproved && !needs_approval)?.clone();
            return Some(Progress::PermissionSettled { step, job_id: job_id.clone() });
        }
        if is_closed {
            self.waits.remove(job_id);
            self.untold_waits.shift_remove(job_id);
        } else if self.waits.contains(job_id) {
            return None;
        } else if let Some(waiting) = wait_begun_by(event) {
            self.waits.insert(job_id.clone());
            self.untold_waits.insert(job_id.clone(), waiting);
        }
        let step = self.steps.get(job_id)?.clone();
        let job_id = job_id.clone();
        let at = event.at;
        match &event.content {
            Content::Finish { outcome, .. } if is_closed => Some(Progress::Ended {
                step,
                job_id,
                at,
                failure: outcome.failure.clone(),
                calls: outcome.calls.len(),
            }),
            _ if is_closed => {
                Some(Progress::Ended { step, job_id, at, failure: Some(failure_in(event)), calls: 0 })
            }
            Content::Patch { patch } => {
                let value_at = |path: &str| patch.iter().find(|change| change.path == path)?.value.as_ref();
                if let Some(queue) = value_at("/dispatch/queue") {
                    return Some(Progress::Offered { step, job_id, queue: queue.as_str()?.to_owned() });
                }
                let fallbacks: Vec<Fallback> = from_value(value_at("/audit/fallback")?).ok()?;
                let failures: Vec<_> =
                    fallbacks.into_iter().filter_map(|left| Some((left.from, left.reason?))).collect();
                (!failures.is_empty()).then_some(Progress::FellBack { step, job_id, failures })
            }
            _ if event.kind == EventType::Started => Some(Progress::Started { step, job_id, at }),
            _ => None,
        }
    }

    fn tell_of_waiting_jobs(&mut self, told: &mut Vec<Progress>) {
        for job_id in self.untold.drain(..) {
            if let Some(step) = self.steps.get(asker_of(&job_id).as_ref().unwrap_or(&job_id)).cloned() {
                told.push(Progress::NeedsApproval { step, job_id });
            }
        }
        for (job_id, waiting) in self.untold_waits.drain(..) {
            if let Some(step) = self.steps.get(&job_id).cloned() {
                told.push(Progress::Waiting { step, job_id, waiting });
            }
        }
    }
}

fn wait_begun_by(event: &Event) -> Option<Waiting> {
    let Content::Patch { patch } = &event.content else { return None };
    let change = patch.iter().find(|change| change.path == Waiting::PLACE)?;
    from_value(change.value.as_ref()?).ok()
}

/// Does `work`, and sends all that the run records meanwhile to `progress`. It stood as `before` at `position`.
pub(super) async fn narrate<T>(
    ledger: &Ledger,
    before: &RunStatus,
    position: u64,
    progress: UnboundedSender<Progress>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut narrator = Narrator::new(before, position);
    let mut follower = ledger.follow(narrator.unheard());
    let mut work = pin!(work);
    // Whoever was watching may have gone, which is no reason to stop.
    let send = |told: Vec<Progress>| told.into_iter().for_each(|item| _ = progress.send(item));
    send(narrator.tell(&[]));
    let result = loop {
        tokio::select! {
            result = &mut work => break result?,
            Ok(events) = follower.next() => send(narrator.tell(&events)),
        }
    };
    let ledger = ledger.clone();
    let unheard = narrator.unheard();
    send(narrator.tell(&off_thread(move || ledger.log(&unheard)).await?.events));
    Ok(result)
}
