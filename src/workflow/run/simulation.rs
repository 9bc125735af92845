//! A seeded simulation of the core over random graphs, outcomes, completion orders and crashes.
//!
//! Every job returns a token of its own, and every step is given the tokens of all the steps
//! upstream of it, so the contracts show which results each job rested on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{CUT_OFF, Decision, Edition, Ending, Order, Record, Run, Start};
use crate::contract::{Failure, Id, Outcome, RunState};
use crate::value::{from_value, to_value};
use crate::workflow::{Effect, Workflow};

const SEEDS: u64 = 1500;
const TURNS_MAX: usize = 2000;

/// A xorshift generator, so that a seed means the same on every platform and release.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) as usize % bound
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

fn random_routes(dice: &mut Dice, targets: &[String]) -> Vec<Value> {
    let mut routes = Vec::new();
    if dice.one_in(3) {
        routes.push(json!({"if": dice.pick(&["stalled", "true"]), "effect": {"call": "analyst"}}));
    }
    if !dice.one_in(6) {
        routes.push(json!({"effect": {"rework": BTreeSet::from([dice.pick(targets), dice.pick(targets)])}}));
    }
    let last = [json!("continue"), json!("continue"), json!("fail"), json!({"halt": "help"})];
    routes.push(json!({"effect": dice.pick(&last)}));
    routes
}

fn random_step(dice: &mut Dice, name: &str, needs: &[String], upstream: &[String]) -> Value {
    let read = |name| (name, json!(format!("${{{{ steps.{name}.?output }}}}")));
    let mut step = json!({"name": name, "capability": dice.pick(&["plain", "retried"])});
    step["with"] = upstream.iter().map(read).collect();
    step[*dice.pick(&["needs", "needs", "needs_any"])] = json!(needs);
    let targets = [upstream, &[name.to_owned()]].concat();
    if dice.one_in(12) {
        step["if"] = json!(dice.pick(&["run.reworks % 2 == 1", "run.passed"]));
    }
    if dice.one_in(5) {
        step["on_error"] = json!("continue");
    }
    if !dice.one_in(4) {
        step["on_fail"] = random_routes(dice, &targets).into();
    }
    match dice.below(8) {
        0 => (step["for_each"], step["concurrency"]) = (json!(vec![0; dice.below(4)]), json!(2)),
        1 if !upstream.is_empty() => step["frozen_to"] = json!(dice.pick(upstream)),
        2..=4 => step["gate"] = json!([{"name": name, "if": "output.ok", "weight": 1}]),
        5 => step["plan"] = json!(["plain"]),
        6 => {
            let effects = [json!({"rework": [dice.pick(&targets)]}), json!({"call": "analyst"})];
            step["then"] = json!([{"if": "!output.ok", "effect": dice.pick(&effects)}]);
        }
        _ => {}
    }
    step
}

/// A workflow whose first step is upstream of every other, and each step's upstream.
fn random_workflow(dice: &mut Dice) -> (Workflow, BTreeMap<String, Vec<String>>) {
    let mut steps = Vec::new();
    let mut upstreams = BTreeMap::<String, Vec<String>>::new();
    for index in 0..2 + dice.below(8) {
        let needs: BTreeSet<_> = (0..index.min(2)).map(|_| format!("s{}", dice.below(index))).collect();
        let upstream: BTreeSet<_> =
            needs.iter().flat_map(|need| upstreams[need].iter().chain([need])).cloned().collect();
        let name = format!("s{index}");
        let upstream = Vec::from_iter(upstream);
        steps.push(random_step(dice, &name, &Vec::from_iter(needs), &upstream));
        upstreams.insert(name, upstream);
    }
    if to_value(&steps).to_string().contains("analyst") {
        let verdict = [json!({"rework": ["s0"]}), json!("continue"), json!({"halt": "stuck"})];
        let then = json!([{"if": "output.ok", "effect": dice.pick(&verdict)}]);
        steps.push(json!({"name": "analyst", "capability": "plain", "then": then}));
    }
    let capabilities = json!({
        "plain": {"name": "plain", "worker": "w"},
        "retried": {"name": "retried", "worker": "w", "retry": {"times": 1}},
    });
    let workflow =
        json!({"name": "random", "max_reworks": dice.below(6), "steps": steps, "capabilities": capabilities});
    (from_value(&workflow).unwrap(), upstreams)
}

struct World {
    dice: Dice,
    run: Run,
    upstreams: BTreeMap<String, Vec<String>>,
    /// The log, as JSON, and the endings that its records name.
    records: Vec<Value>,
    endings: BTreeMap<Id, Ending>,
    contracts: BTreeMap<Id, Value>,
    open: Vec<Id>,
    /// The keys of each step's jobs since a rework last reached it.
    keys: BTreeMap<String, BTreeSet<String>>,
    ordered_reworks: u32,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut dice = Dice(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
        let (workflow, upstreams) = random_workflow(&mut dice);
        let edition = if dice.one_in(4) { Edition::First } else { Edition::CURRENT };
        let start = json!({"edition": edition, "workflow": workflow, "inputs": {}, "concurrency": 2});
        let start = from_value::<Start>(&start).unwrap();
        let run = Run::new(Id::new("r").unwrap(), Arc::new(start));
        let (records, endings, contracts, open, keys) = Default::default();
        Self { dice, run, upstreams, records, endings, contracts, open, keys, ordered_reworks: 0 }
    }

    fn play(&mut self) {
        self.priority(Vec::new(), None);
        for _ in 0..TURNS_MAX {
            match self.run.state(!self.open.is_empty()) {
                RunState::Running if self.dice.one_in(12) => self.crash(),
                RunState::Running if self.dice.one_in(40) => {
                    self.priority(Vec::new(), Some(Order::stop(super::PauseCause::Person)))
                }
                RunState::Running => {
                    let took = (0..=self.dice.below(self.open.len())).map(|_| self.end_a_job()).collect();
                    self.priority(took, None);
                }
                RunState::Interrupted => self.priority(Vec::new(), Some(Order::Resume { budget: None })),
                RunState::Halted if self.ordered_reworks < 2 => {
                    let steps = vec!["s0".to_owned()];
                    self.run.check_rework(&steps).unwrap();
                    self.ordered_reworks += 1;
                    self.priority(
                        Vec::new(),
                        Some(Order::Rework { steps, by: "a".into(), reason: "b".into(), budget: None }),
                    );
                }
                RunState::Halted => {
                    self.priority(Vec::new(), Some(Order::Cancel { reason: "enough".into() }))
                }
                RunState::Waiting => panic!("the run has nothing to wait for"),
                RunState::Succeeded | RunState::Degraded | RunState::Failed | RunState::Cancelled => return,
            }
        }
        panic!("the run does not end");
    }

    fn end_a_job(&mut self) -> (Id, Ending) {
        let job_id = self.open.swap_remove(self.dice.below(self.open.len()));
        let step = self.run.step_of(&job_id).unwrap();
        let mut outcome = Outcome::default();
        match self.dice.below(20) {
            _ if self.run.withdrawn().contains(&job_id) && self.dice.one_in(2) => {
                return (job_id, Ending::cancelled(Failure::cancelled("obsolete"), &Map::new()));
            }
            roll @ (0 | 1) => {
                outcome = Outcome::failed("broken");
                outcome.failure.as_mut().unwrap().machinery = roll == 0;
            }
            _ if !self.run.step(self.run.names[step]).plan.is_empty() => {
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
        self.priority(cut_off.into_iter().map(|job_id| (job_id, ending.clone())).collect(), None);
    }

    fn priority(&mut self, took: Vec<(Id, Ending)>, order: Option<Order>) {
        let mut record = Record { order, ..Record::default() };
        for (job_id, ending) in took {
            self.run.take(&job_id, ending.clone());
            self.endings.insert(job_id.clone(), ending);
            record.took.push(job_id);
        }
        record.order.iter().for_each(|order| self.run.obey(order));
        while let Some((decision, draft)) = self.run.decide(&|_| String::new()) {
            if let (Decision::Created { step, .. }, Some(draft)) = (&decision, draft) {
                self.check_start(step, &draft.job_id, &draft.contract);
                self.open.push(draft.job_id.clone());
                assert!(
                    self.contracts.insert(draft.job_id, draft.contract).is_none(),
                    "a job id is used twice"
                );
            }
            if let Decision::Reworked { steps } = &decision {
                self.forget_round(steps);
            }
            self.run.apply(&decision);
            record.decisions.push(decision);
            assert!(record.decisions.len() < TURNS_MAX, "the core never comes to rest");
        }
        self.records.push(to_value(&record));
    }

    fn forget_round(&mut self, targets: &[Arc<str>]) {
        let is_reached = |step: &String| {
            targets
                .iter()
                .any(|target| **target == **step || self.upstreams[step].iter().any(|up| **up == **target))
        };
        let running = self.open.iter().map(|job_id| self.run.step_of(job_id).unwrap().to_string());
        assert!(
            !running.filter(|step| self.upstreams.contains_key(step)).any(|step| is_reached(&step)),
            "a rework did not wait"
        );
        self.keys.retain(|step, _| !is_reached(step));
    }

    /// A step starts once a round, with everything upstream settled and not about to be redone.
    fn check_start(&mut self, step: &str, job_id: &Id, contract: &Value) {
        let Some(upstream) = self.upstreams.get(step) else { return };
        for name in upstream {
            let node = &self.run.nodes[self.run.names[name.as_str()]];
            assert!(node.phase.is_settled() && node.doomed_by == 0, "{step} starts before {name} is current");
            assert_eq!(
                contract["inputs"].get(name),
                self.output(name),
                "{step} starts on an obsolete {name}"
            );
        }
        let keys = self.keys.entry(step.to_owned()).or_default();
        keys.insert(super::key_of(job_id, contract).to_owned());
        let items = self.run.step(self.run.names[step]).for_each.as_ref().map(|list| list.source());
        assert!(
            keys.len() <= items.map_or(1, |list| list.as_array().unwrap().len()),
            "{step} runs twice in a round"
        );
    }

    fn output(&self, step: &str) -> Option<&Value> {
        self.run.nodes[self.run.names[step]].current()?.output()
    }

    /// Success means that the last job of every gate and review passed, and that all work but frozen work is current.
    fn check_success(&self) {
        for node in self.run.all_nodes() {
            let state = &self.run.nodes[node];
            let step = self.run.step(node);
            let reviews = !state.is_called()
                && self.run.start.edition > Edition::First
                && step.then.iter().any(|route| matches!(route.effect, Effect::Rework(_)));
            if !step.gate.is_empty() || reviews && state.current().is_some() {
                let last = self.run.attempts[&state.name].last().unwrap();
                assert_eq!(
                    self.endings[last].outcome.output.as_ref().unwrap()["ok"],
                    true,
                    "{last} did not pass"
                );
            }
            let upstream = self.upstreams.get(&*state.name).into_iter().flatten();
            for name in upstream.filter(|name| step.frozen_to.as_ref().is_none_or(|anchor| anchor == *name)) {
                for slot in state.current().iter().flat_map(|result| &result.slots) {
                    let given = self.contracts[&slot.latest]["inputs"].get(name);
                    assert_eq!(given, self.output(name), "{} rests on an obsolete {name}", slot.latest);
                }
            }
        }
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
        let mut run = Run::new(self.run.id.clone(), self.run.start.clone());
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
    for seed in 0..SEEDS {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            world.play();
            assert!(world.run.reworks <= world.run.start.workflow.max_reworks + world.ordered_reworks);
            if world.run.state(false) == RunState::Succeeded {
                world.check_success();
            }
            world.check_replay();
            (world.run.state(false), world.records)
        });
        let (end, records) = outcome.unwrap_or_else(|_| panic!("seed {seed} fails"));
        ends.insert(end);
        let decisions = records.iter().filter_map(|record| record["decisions"].as_array()).flatten();
        kinds.extend(decisions.map(|decision| decision["type"].to_string()));
    }
    assert_eq!(
        (ends.len(), kinds.len()),
        (4, 18),
        "the runs should reach every end and decision: {ends:?} {kinds:?}"
    );
}
