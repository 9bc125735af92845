//! A run as someone watches it: its projection, and the history that the projection has no use for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::NodeId;
use super::{Decision, Projection, Start, scope::StepScope};
use crate::Result;
use crate::contract::{Event, EventType, Id, Phase, Stream};
use crate::value::Time;
pub use crate::workflow::attempts::Attempt;
use crate::workflow::{Attempts, Diagram, DiagramEdge, DiagramNode, EdgeKind};

pub(crate) struct Chronicle {
    pub projection: Projection,
    pub attempts: Attempts,
    /// Each step's gate, every time that it was judged.
    pub rounds: HashMap<Arc<str>, Vec<Vec<GateReading>>>,
    /// How often each step has sent the work to each other, by a rework or a call.
    pub routes: BTreeMap<(Arc<str>, Arc<str>), u32>,
    pub moments: Vec<Moment>,
    /// The last event did not end its commit, which began the last moment.
    is_mid_moment: bool,
}

/// One condition of a gate, in one round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GateReading {
    pub name: String,
    pub condition: String,
    pub passed: bool,
    /// The short values that the condition read, by their paths.
    pub values: BTreeMap<String, serde_json::Value>,
    /// The job whose output was judged, if the step has one.
    pub job_id: Option<Id>,
}

/// A commit in which the run started, or decided something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Moment {
    /// The position of the commit's last event.
    pub position: u64,
    pub at: Time,
    pub actor: String,
    pub reason: String,
}

impl Chronicle {
    /// Starts from the projection after `started`, which is the run's first event.
    pub fn new(projection: Projection, started: &Event) -> Self {
        let mut chronicle = Self {
            projection,
            attempts: Attempts::default(),
            rounds: HashMap::new(),
            routes: BTreeMap::new(),
            moments: Vec::new(),
            is_mid_moment: false,
        };
        chronicle.note_moment(started);
        chronicle
    }

    pub fn start(&self) -> &Arc<Start> {
        self.projection.run.start()
    }

    /// Applies the next event of the run or of one of its jobs.
    pub fn evolve(&mut self, event: &Event) -> Result<()> {
        self.note_moment(event);
        // The projection forgets a job as it ends, so its measurements are taken first.
        self.note_job(event);
        for decision in self.projection.admit(event)?.iter().flat_map(|record| &record.decisions) {
            self.projection.run.apply(decision);
            self.attempts.apply(decision, event.at);
            self.note_decision(decision);
        }
        Ok(())
    }

    /// The earlier jobs that did the same work as this one, latest first.
    pub fn forerunners(&self, job_id: &Id) -> impl Iterator<Item = &Id> {
        let found = self.attempts.get_full(job_id).into_iter();
        found.flat_map(|(index, _, own)| {
            let earlier = self.attempts[..index].values().rev();
            earlier.filter(|other| other.does_the_work_of(own)).map(|other| &other.job_id)
        })
    }

    /// The picture of these steps. Those of a plan or a subflow lie between the step above them and whatever needs it.
    pub fn diagram<'a>(&self, steps: impl Iterator<Item = &'a str>) -> Diagram {
        let run = &self.projection.run;
        let shown: Vec<NodeId> = steps.filter_map(|name| run.names.get(name).copied()).collect();
        let name = |node: NodeId| run.nodes[node].name.to_string();
        let mut nodes = Vec::new();
        let mut edges = Vec::new();
        for &node in &shown {
            let group = &run.groups[run.nodes[node].group];
            let step = run.step(node);
            let within = run.subflows_above(node).next().map(|subflow| name(subflow.parent));
            let finally = run.is_final(node);
            nodes.push(DiagramNode {
                name: name(node),
                within,
                finally,
                ..DiagramNode::of(&group.workflow, step)
            });
            let mut link = |from, to, edge: &DiagramEdge| {
                if shown.contains(&from) && shown.contains(&to) {
                    edges.push(DiagramEdge { from: name(from), to: name(to), ..edge.clone() });
                }
            };
            let plain = |kind| DiagramEdge::new(String::new(), String::new(), kind);
            let is_first = step.all_needs().next().is_none() && !run.nodes[node].is_called();
            if let Some(above) = run.step_above(node).filter(|_| is_first || group.planner.is_some()) {
                link(above, node, &plain(EdgeKind::Needs));
            }
            for edge in DiagramEdge::all_of(step) {
                let (Some(from), Some(to)) = (run.sibling(node, &edge.from), run.sibling(node, &edge.to))
                else {
                    continue;
                };
                link(from, to, &edge);
                if edge.is_route() {
                    continue;
                }
                for &other in &shown {
                    let is_last = run.nodes[other].dependents.is_empty() && !run.nodes[other].is_called();
                    if run.planners(other).any(|planner| planner == from)
                        || is_last && run.is_inside(other, from)
                    {
                        link(other, to, &plain(edge.kind));
                    }
                }
            }
        }
        Diagram { name: run.start.workflow.name.clone(), nodes, edges }
    }

    fn note_moment(&mut self, event: &Event) {
        let is_own = matches!(event.stream, Stream::Run(_));
        match self.moments.last_mut() {
            Some(last) if self.is_mid_moment && !is_own => last.position = event.position,
            _ if is_own => {
                let actor = event.actor.clone();
                let reason = event.reason.clone();
                self.moments.push(Moment { position: event.position, at: event.at, actor, reason });
            }
            _ => return,
        }
        self.is_mid_moment = event.end.is_none();
    }

    fn note_job(&mut self, event: &Event) {
        let Some(attempt) = event.job_id().and_then(|job_id| self.attempts.get_mut(job_id)) else { return };
        attempt.phase = event.phase.unwrap_or(attempt.phase);
        attempt.approval = event.approval.unwrap_or(attempt.approval);
        if event.kind == EventType::Started {
            attempt.started_at = Some(event.at);
        } else if event.phase.is_some_and(Phase::is_closed) {
            attempt.ended_at = Some(event.at);
            let Some(Ok(contract)) = self.projection.jobs.get(&attempt.job_id).map(|job| job.contract())
            else {
                return;
            };
            let audit = &contract["audit"];
            attempt.model = audit["model"].as_str().or(audit["agent"].as_str()).map(str::to_owned);
            attempt.tokens = audit["tokens"].as_u64();
            attempt.cost = audit["cost"].as_f64();
            attempt.estimated = audit["estimated"] == true;
        }
    }

    fn note_decision(&mut self, decision: &Decision) {
        let mut count =
            |from: &Arc<str>, to: &Arc<str>| *self.routes.entry((from.clone(), to.clone())).or_default() += 1;
        match decision {
            Decision::SentBack { step, to, .. } => to.iter().for_each(|to| count(step, to)),
            Decision::Called { step, callee, .. } => count(step, callee),
            Decision::Judged { step, gates, .. } if !gates.is_empty() => {
                let round = self.read_gate(step, gates);
                self.rounds.entry(step.clone()).or_default().extend(round);
            }
            _ => {}
        }
    }

    /// What a step's gate has just seen. Whether it held is taken from the record.
    fn read_gate(&self, step: &str, held: &[bool]) -> Option<Vec<GateReading>> {
        let run = &self.projection.run;
        let node = *run.names.get(step)?;
        let result = run.nodes[node].result.as_deref()?;
        let scope = StepScope::new(run, node).with_result(result);
        let readings = run.step(node).gate.iter().zip(held).map(|(gate, passed)| GateReading {
            name: gate.name.clone(),
            condition: gate.condition.to_string(),
            passed: *passed,
            values: scope.values_read(&gate.condition),
            job_id: result.slots.last().and_then(|slot| slot.job().cloned()),
        });
        Some(readings.collect())
    }
}
