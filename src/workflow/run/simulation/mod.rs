//! A seeded simulation of the core over random graphs, outcomes, completion orders, orders and crashes.
//! Each run is then forked or reused.
//!
//! Every job returns a token of its own, and every step is given the tokens of all the steps
//! upstream of it, so the contracts show which results each job rested on.

mod conversations;
mod workflows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use workflows::{Dice, random_finally, random_workflow};

use super::node::{NodeId, NodePhase};
use super::{CUT_OFF, ConversationPart, Decision, Edition, Ending, Harvest, Order, Record, Run, Start};
use crate::contract::{Failure, Id, Outcome, RunState};
use crate::seeds::seeds;
use crate::value::{from_value, to_value};
use crate::workflow::Effect;

const SEEDS: u64 = 600;
const TURNS_MAX: usize = 20_000;
/// The most reworks that a person orders in one run.
const ORDERS_MAX: u32 = 3;

struct World {
    dice: Dice,
    run: Run,
    /// Makes the run as it was before its first record.
    begin: Box<dyn Fn() -> Run>,
    /// The log, as JSON, and the endings that its records name. The jobs of a source are kept too.
    records: Vec<Value>,
    endings: BTreeMap<Id, Ending>,
    contracts: BTreeMap<Id, Value>,
    harvest: Harvest,
    open: Vec<Id>,
    /// The key of each item's jobs in a turn, by the step, the item, the turn and their part in its
    /// conversation, in the step's present round.
    keys: BTreeMap<(NodeId, usize, u32, String), String>,
    reused: BTreeSet<Id>,
    ordered_reworks: u32,
    cancels: u32,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut dice = Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
        let depth = dice.below(3);
        let mut workflow = random_workflow(&mut dice, 9 - 2 * depth, depth);
        if dice.one_in(3) {
            workflow["finally"] = random_finally(&mut dice);
        }
        let edition = if depth == 0 && dice.one_in(2) { Edition::First } else { Edition::CURRENT };
        let start = json!({"edition": edition, "workflow": workflow, "inputs": {}, "concurrency": 2});
        let start = Arc::new(from_value::<Start>(&start).unwrap());
        Self::beginning_with(dice, Box::new(move || Run::new(Id::new("r").unwrap(), start.clone())))
    }

    fn beginning_with(dice: Dice, begin: Box<dyn Fn() -> Run>) -> Self {
        Self {
            dice,
            run: begin(),
            begin,
            records: Vec::new(),
            endings: BTreeMap::new(),
            contracts: BTreeMap::new(),
            harvest: Harvest::default(),
            open: Vec::new(),
            keys: BTreeMap::new(),
            reused: BTreeSet::new(),
            ordered_reworks: 0,
            cancels: 0,
        }
    }

    /// A run that forks this one from a random step, or else reuses it.
    fn into_heir(mut self) -> Self {
        let from = self.random_step().filter(|_| !self.dice.one_in(3));
        let dice = Dice(self.dice.0);
        let endings = self.endings.clone();
        let contracts = self.contracts.clone();
        let begin = move || {
            let id = Id::new("heir").unwrap();
            let start = self.run.start.clone();
            match &from {
                Some(from) => self.fold(|run, decision| run.apply(decision)).fork(id, start, from).unwrap(),
                None => Run::new(id, start).reusing(self.harvest.offered_by(&self.run)),
            }
        };
        Self { endings, contracts, ..Self::beginning_with(dice, Box::new(begin)) }
    }

    /// A step at any depth that a person may name.
    fn random_step(&mut self) -> Option<String> {
        let node = *self.dice.pick(&self.run.all_nodes());
        let name = self.run.nodes[node].name.to_string();
        self.run.find_step(&name).is_ok().then_some(name)
    }

    fn play(&mut self) {
        self.turn(Vec::new(), None);
        for _ in 0..TURNS_MAX {
            match self.run.state(!self.open.is_empty()) {
                RunState::Running if self.dice.one_in(20) => self.crash(),
                RunState::Running if self.dice.one_in(40) => {
                    self.turn(Vec::new(), Some(Order::stop(super::PauseCause::Person)))
                }
                RunState::Running if self.dice.one_in(150) => self.cancel(),
                RunState::Running if self.ordered_reworks < ORDERS_MAX && self.dice.one_in(25) => {
                    self.order_rework()
                }
                RunState::Running => {
                    let took = (0..=self.dice.below(self.open.len())).map(|_| self.end_a_job()).collect();
                    self.turn(took, None);
                }
                RunState::Interrupted => self.turn(Vec::new(), Some(Order::Resume { budget: None })),
                RunState::Halted if self.ordered_reworks < ORDERS_MAX => self.order_rework(),
                RunState::Halted => self.cancel(),
                RunState::Waiting => panic!("the run has nothing to wait for"),
                RunState::Succeeded | RunState::Degraded | RunState::Failed | RunState::Cancelled => return,
            }
        }
        panic!("the run does not end");
    }

    /// Sends the work back to a random step, unless the run refuses that one.
    fn order_rework(&mut self) {
        let steps = Vec::from_iter(self.random_step());
        if steps.is_empty() || self.run.check_rework(&steps).is_err() {
            return;
        }
        self.ordered_reworks += 1;
        self.turn(
            Vec::new(),
            Some(Order::Rework { steps, by: "a".into(), reason: "b".into(), budget: None }),
        );
    }

    fn cancel(&mut self) {
        self.cancels += 1;
        self.turn(Vec::new(), Some(Order::Cancel { reason: "enough".into() }));
    }

    fn end_a_job(&mut self) -> (Id, Ending) {
        let job_id = self.open.swap_remove(self.dice.below(self.open.len()));
        let node = self.run.jobs[&job_id].node;
        let is_turn = matches!(self.run.jobs[&job_id].part, Some(ConversationPart::Turn(_)));
        let mut outcome = Outcome::default();
        match self.dice.below(20) {
            _ if self.run.withdrawn().contains(&job_id) && self.dice.one_in(2) => {
                return (job_id, Ending::cancelled(Failure::cancelled("obsolete"), &Map::new()));
            }
            roll @ (0 | 1) => {
                outcome = Outcome::failed("broken");
                outcome.failure.as_mut().unwrap().machinery = roll == 0;
            }
            _ if is_turn && !self.dice.one_in(3) => outcome.calls = self.random_calls(&job_id),
            _ if !self.run.step(node).plan.is_empty() => {
                let check = json!({"uses": "plain", "needs": ["a"], "gate": "output.ok", "on_fail": [{"rework": "a"}, "continue"]});
                let first = json!({"uses": "plain", "with": {"token": job_id}});
                outcome.output = Some(json!({"steps": {"a": first, "b": check}}));
            }
            roll => outcome.output = Some(json!({"token": job_id, "ok": roll > 7})),
        }
        (job_id, Ending::finished(Arc::new(outcome), &Map::new()))
    }

    /// Forgets everything but the log, folds it without deciding, and cuts some of the open jobs off.
    fn crash(&mut self) {
        self.run = self.fold(|run, decision| run.apply(decision));
        let audit = Map::from_iter([(CUT_OFF.to_owned(), true.into())]);
        let cut_off = self.open.split_off(self.dice.below(self.open.len() + 1));
        let ending = Ending::finished(Arc::new(Outcome::failed("cut off")), &audit);
        self.turn(cut_off.into_iter().map(|job_id| (job_id, ending.clone())).collect(), None);
    }

    fn turn(&mut self, took: Vec<(Id, Ending)>, order: Option<Order>) {
        let mut record = Record { order, ..Record::default() };
        for (job_id, ending) in took {
            self.run.take(&job_id, ending.clone());
            self.harvest.add(&job_id, &self.contracts[&job_id], ending.clone());
            self.endings.insert(job_id.clone(), ending);
            record.took.push(job_id);
        }
        record.order.iter().for_each(|order| self.run.obey(order));
        while let Some((decision, draft)) = self.run.decide(&|_| String::new()) {
            if let (Decision::Created { step, item, turn, part, .. }, Some(draft)) = (&decision, draft) {
                let node = self.run.names[step];
                if let Some(part) = part {
                    self.check_part(node, part, &draft.contract);
                }
                self.check_start(node, (*item, *turn), part.as_ref(), &draft.job_id, &draft.contract);
                self.open.push(draft.job_id.clone());
                assert!(
                    self.contracts.insert(draft.job_id, draft.contract).is_none(),
                    "a job id is used twice"
                );
            }
            self.check_decision(&decision);
            self.run.apply(&decision);
            record.decisions.push(decision);
            assert!(record.decisions.len() < TURNS_MAX, "the core never comes to rest");
        }
        self.records.push(to_value(&record));
    }

    fn check_decision(&mut self, decision: &Decision) {
        let run = &self.run;
        match decision {
            Decision::Reworked { steps } => {
                let reached = run.downstream(run.named(steps), &BTreeSet::new());
                let is_running = |node: &&NodeId| !run.nodes[**node].open_jobs.is_empty();
                let mut running = reached.iter().filter(is_running);
                assert!(running.all(|node| run.nodes[*node].doomed_by == 0), "a rework did not wait");
                self.keys.retain(|(node, ..), _| run.nodes[*node].doomed_by == 0);
            }
            Decision::Judged { step, .. } => self.keys.retain(|(node, ..), _| *node != run.names[step]),
            Decision::Called { callee, .. } => self.keys.retain(|(node, ..), _| *node != run.names[callee]),
            Decision::Opened { step, item, .. } => {
                let parent = &run.nodes[run.names[step]];
                let open = parent.subflows.values().filter(|group| !run.subflow(**group).is_closed).count();
                let is_fresh = matches!(parent.phase, NodePhase::Pending);
                // An item keeps its place from turn to turn, even if a person has reopened another meanwhile.
                let has_place = parent.subflows.contains_key(item);
                assert!(is_fresh || has_place || open < 2, "{step} opens more subflows than its concurrency");
            }
            Decision::Repeated { step, turn, .. } => {
                assert!(*turn <= run.step(run.names[step]).repeat.as_ref().unwrap().max);
            }
            Decision::Reused { step, job_id, .. } => {
                assert!(self.reused.insert(job_id.clone()), "{job_id} is reused twice");
                assert!(self.endings[job_id].failure().is_none());
                assert!(!run.capability(run.names[step]).unwrap().only_waits() && !step.starts_with('f'));
            }
            _ => {}
        }
    }

    /// The steps of its own group that a step is given the results of.
    fn upstream(&self, node: NodeId) -> Vec<(&String, NodeId)> {
        let names = self.run.step(node).with.keys();
        names.filter_map(|name| Some((name, self.run.sibling(node, name)?))).collect()
    }

    /// An item starts once a turn, with everything upstream of it, and of the steps around it, settled and
    /// not about to be redone.
    fn check_start(
        &mut self,
        node: NodeId,
        (item, turn): (usize, u32),
        part: Option<&ConversationPart>,
        job_id: &Id,
        contract: &Value,
    ) {
        let parents = self.run.subflows_above(node).map(|subflow| subflow.parent);
        for (name, need) in parents.chain([node]).flat_map(|node| self.upstream(node)) {
            let need = &self.run.nodes[need];
            assert!(
                need.phase.is_settled() && need.doomed_by == 0,
                "{job_id} starts before {name} is current"
            );
        }
        // A call rests on what the turn that asked for it does.
        let inputs = self.first_inputs(match part.and_then(ConversationPart::call) {
            Some(_) => &self.contracts[&from_value::<Id>(&contract["needs"][0]).unwrap()],
            None => contract,
        });
        for (name, need) in self.upstream(node) {
            assert_eq!(inputs.get(name), self.output(need), "{job_id} starts on an obsolete {name}");
        }
        let conclusion = self.run.conclusion.as_ref().map(|end| end.state.name());
        assert_eq!(inputs["state"].as_str(), conclusion, "{job_id} starts out of turn");
        let key = super::key_of(job_id, contract);
        let first =
            self.keys.entry((node, item, turn, format!("{part:?}"))).or_insert_with(|| key.to_owned());
        assert_eq!(first, key, "an item runs twice in a turn");
    }

    fn output(&self, node: NodeId) -> Option<&Value> {
        let result = self.run.nodes[node].current()?;
        result.output().or(result.is_ignored.then_some(&Value::Null))
    }

    /// Success means that every gate, review and loop passed on its last job, and that all work but frozen
    /// work is current. What is in a subflow whose failure was ignored does not count.
    fn check_success(&self) {
        for node in self.run.all_nodes() {
            let state = &self.run.nodes[node];
            let step = self.run.step(node);
            if self.run.subflows_above(node).any(|subflow| subflow.failure.is_some()) {
                continue;
            }
            let is_judged = state.current().is_some_and(|result| !result.is_ignored) && !state.is_called();
            let reviews = self.run.start.edition > Edition::First
                && step.then.iter().any(|route| matches!(route.effect, Effect::Rework(_)));
            if !step.gate.is_empty() || is_judged && (reviews || step.repeat.is_some()) {
                for slot in &state.current().unwrap().slots {
                    let output = slot.product().unwrap().output.as_ref().unwrap();
                    assert_eq!(output["ok"], true, "{} did not pass", state.name);
                }
            }
            let is_current = |name: &String| step.frozen_to.as_ref().is_none_or(|anchor| anchor == name);
            for (name, need) in self.upstream(node).into_iter().filter(|(name, _)| is_current(name)) {
                for slot in state.current().iter().flat_map(|result| &result.slots) {
                    let inputs = match (slot.job(), slot.subflow()) {
                        (Some(job_id), _) => self.first_inputs(&self.contracts[job_id]),
                        (None, Some(group)) => &self.run.subflow(group).inputs,
                        (None, None) => continue,
                    };
                    assert_eq!(
                        inputs.get(name),
                        self.output(need),
                        "{} rests on an obsolete {name}",
                        state.name
                    );
                }
            }
        }
    }

    /// No limit was passed, and `finally` ran unless a second cancel cut it short.
    fn check_end(&self) {
        for group in &self.run.groups {
            assert!(group.reworks.charged <= group.workflow.max_reworks + self.ordered_reworks);
        }
        for node in 0..self.run.nodes.len() {
            for (place, uses) in &self.run.nodes[node].route_uses {
                assert!(*uses <= self.run.step(node).routes().nth(*place).unwrap().max.unwrap());
            }
        }
        if self.run.finally.is_some() && self.cancels < 2 {
            assert!(self.run.attempts.contains_key("f0") && self.run.attempts.contains_key("f2"));
        }
        assert_eq!(self.cancels > 0, self.run.state(false) == RunState::Cancelled);
        if self.run.state(false) == RunState::Succeeded {
            self.check_success();
        }
        self.check_replay();
    }

    fn check_replay(&self) {
        let replayed = self.fold(|run, recorded| {
            let (decision, draft) = run.decide(&|_| String::new()).expect("the replay decides less");
            assert_eq!(&decision, recorded);
            assert!(draft.is_none_or(|draft| draft.contract == self.contracts[&draft.job_id]));
            run.apply(&decision);
        });
        assert_eq!(replayed.state(false), self.run.state(false));
    }

    fn fold(&self, each: impl Fn(&mut Run, &Decision)) -> Run {
        let mut run = (self.begin)();
        for record in self.records.iter().map(|record| from_value::<Record>(record).unwrap()) {
            record.took.iter().for_each(|job_id| run.take(job_id, self.endings[job_id].clone()));
            record.order.iter().for_each(|order| run.obey(order));
            record.decisions.iter().for_each(|decision| each(&mut run, decision));
        }
        run
    }
}

#[test]
fn random_runs_end_on_current_results_and_replay_agrees() {
    let mut ends = BTreeSet::new();
    let mut kinds = BTreeSet::new();
    for seed in seeds(0..SEEDS) {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            world.play();
            world.check_end();
            let mut records = world.records.clone();
            let mut heir = world.into_heir();
            heir.play();
            heir.check_end();
            records.append(&mut heir.records);
            (heir.run.state(false), records)
        });
        let (end, records) = outcome.unwrap_or_else(|_| panic!("seed {seed} fails"));
        ends.insert(end);
        let decisions = records.iter().filter_map(|record| record["decisions"].as_array()).flatten();
        kinds.extend(decisions.map(|decision| decision["type"].to_string()));
    }
    assert_eq!(
        (ends.len(), kinds.len()),
        (4, 28),
        "the runs should reach every end and decision: {ends:?} {kinds:?}"
    );
}
