//! `--reuse`: a step takes the result of another run's job, if that job did the very work that is due.
//!
//! A result is taken once, so five samples of one prompt stay five, and a loop goes round as it did.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::node::{Ending, NodeId};
use super::{ConversationPart, Projection, Run};
use crate::contract::{ApprovalState, Capability, Content, Event, EventType, Id, Outcome, WorkKind};
use crate::value::Digest;

/// The jobs of a run, and of the runs that it rests on, in the order of their creation. Those that
/// succeeded have their result.
#[derive(Default)]
pub(crate) struct Harvest(IndexMap<Id, Option<Finished>>);

#[derive(Clone)]
struct Finished {
    work: Digest,
    ending: Ending,
}

/// The results that a run has yet to take.
#[derive(Default)]
pub(crate) struct Reusable {
    by_work: HashMap<Digest, VecDeque<Id>>,
    results: HashMap<Id, Finished>,
}

impl Harvest {
    /// Takes in an event, before `projection` does and so forgets the job's contract.
    pub fn note(&mut self, projection: &Projection, event: &Event) {
        let Some(job_id) = event.job_id() else { return };
        if event.kind == EventType::Created {
            self.0.insert(job_id.clone(), None);
        }
        if let Content::Finish { outcome, .. } = &event.content
            && let Some(job) = projection.jobs.get(job_id)
            && job.status.approval.state == ApprovalState::NotRequired
            && let Ok(contract) = job.contract()
        {
            let audit = contract["audit"].as_object().cloned().unwrap_or_default();
            self.add(job_id, contract, Ending::finished(Arc::clone(outcome), &audit));
        }
    }

    /// Keeps the result of a job that succeeded.
    pub(super) fn add(&mut self, job_id: &Id, contract: &Value, ending: Ending) {
        if ending.failure().is_none()
            && let Some(work) = work_of(contract)
        {
            self.0.insert(job_id.clone(), Some(Finished { work, ending: ending.under(contract) }));
        }
    }

    /// What `source` has to share: the results of its jobs, and those that it shares with others itself.
    pub fn offered_by(&self, source: &Run) -> Reusable {
        let offered = source.jobs_to_share();
        let mut reusable = Reusable::default();
        for (job_id, finished) in &self.0 {
            if let Some(finished) = finished.as_ref().filter(|_| offered.contains(job_id)) {
                reusable.by_work.entry(finished.work).or_default().push_back(job_id.clone());
                reusable.results.insert(job_id.clone(), finished.clone());
            }
        }
        reusable
    }
}

impl Run {
    /// A new run that takes these results where it can.
    pub(crate) fn reusing(self, reusable: Reusable) -> Self {
        Self { reusable, ..self }
    }

    /// The job whose result can stand in for that of a new job with this contract.
    pub(super) fn reusable_job(
        &self,
        node: NodeId,
        capability: &Capability,
        contract: &Value,
    ) -> Option<&Id> {
        if self.reusable.results.is_empty() || !self.may_reuse(node, capability) {
            return None;
        }
        self.reusable.by_work.get(&work_of(contract)?)?.front()
    }

    pub(super) fn reuse(&mut self, node: NodeId, item: usize, job_id: &Id, part: Option<&ConversationPart>) {
        let ending = match self.reusable.results.remove(job_id) {
            Some(Finished { work, ending }) => {
                if let Some(waiting) = self.reusable.by_work.get_mut(&work)
                    && let Some(place) = waiting.iter().position(|other| other == job_id)
                {
                    waiting.remove(place);
                }
                ending
            }
            None => Ending::without_job(Outcome::failed("its outcome was erased")),
        };
        let call = part.and_then(ConversationPart::call);
        self.weigh_output(call, &ending);
        self.assign_job(node, item, job_id, part);
        self.reused.entry(self.nodes[node].name.clone()).or_default().push(job_id.clone());
        match call {
            Some(index) => self.end_call(node, item, index, job_id, ending),
            None => self.end_item(node, item, ending),
        }
    }

    fn may_reuse(&self, node: NodeId, capability: &Capability) -> bool {
        // A contract does not say what the workspace held.
        let reads_workspace = capability.workdir.is_some() || !capability.read_scope.is_empty();
        if acts(capability) || capability.only_waits() || reads_workspace || self.must_run(node) {
            return false;
        }
        // A model sees only its inputs. A command or a worker may be looking at what has changed outside.
        capability.kind() == WorkKind::Model || !(self.has_acted || self.polls(node))
    }

    /// Whether the step, or one above it, pauses between its turns, as it does to wait for something outside.
    fn polls(&self, node: NodeId) -> bool {
        let pauses = |node| self.step(node).repeat.as_ref().is_some_and(|repeat| repeat.every.is_some());
        self.step_and_those_above(node).any(pauses)
    }

    fn step_and_those_above(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| self.step_above(*node))
    }

    /// Whether the step, or one above it, says `reuse: false` or is in `finally`. It neither takes nor shares.
    fn must_run(&self, node: NodeId) -> bool {
        self.is_final(node) || self.step_and_those_above(node).any(|node| !self.step(node).reuse)
    }

    /// A result that was reworked is shared, since the feedback on it leads to the next. One that its step
    /// failed on in the end is not, since the new run would only fail on it again.
    fn jobs_to_share(&self) -> HashSet<&Id> {
        let mut jobs: HashSet<&Id> = self.attempts.values().chain(self.reused.values()).flatten().collect();
        for node in self.all_nodes() {
            if self.must_run(node) {
                for job_id in self.attempts.get(&self.nodes[node].name).into_iter().flatten() {
                    jobs.remove(job_id);
                }
                continue;
            }
            let Some(result) = self.nodes[node].current() else { continue };
            let has_failed_as_a_whole =
                result.failure.is_some() && result.slots.iter().all(|slot| slot.failure().is_none());
            for slot in &result.slots {
                let Some(job_id) = slot.job() else { continue };
                if has_failed_as_a_whole || slot.failure().is_some() {
                    jobs.remove(job_id);
                } else {
                    jobs.insert(job_id);
                }
            }
        }
        jobs
    }
}

/// Whether a job changes something outside the run, as a write or an approved deployment does, or waits for
/// such a change. Nothing but the server's own word says that the tool of an MCP server does not.
pub(super) fn acts(capability: &Capability) -> bool {
    !capability.write_scope.is_empty()
        || capability.needs_approval()
        || capability.kind() == WorkKind::Wait
        || capability.mcp.is_some()
}

/// The digest of what a contract asks for: its capability, its inputs, and its settings, which hold the
/// model and the values in its command. A stubbed job does no work, so it has none.
fn work_of(contract: &Value) -> Option<Digest> {
    let mut settings = contract["settings"].as_object().cloned().unwrap_or_default();
    if settings.contains_key("stub") {
        return None;
    }
    settings.remove("key");
    Some(Digest::of_json(&(&contract["capability"], &contract["inputs"], settings)))
}
