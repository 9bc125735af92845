//! Random workflows. Their steps are `s0`, `s1` and so on, and every step is downstream of the first.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::value::to_value;

/// A xorshift generator, so that a seed means the same on every platform and release.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) as usize % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

fn random_routes(dice: &mut Dice, targets: &[String]) -> Vec<Value> {
    let mut routes = Vec::new();
    if dice.one_in(3) {
        routes.push(json!({"if": dice.pick(&["stalled", "true"]), "effect": {"call": "analyst"}}));
    }
    if !dice.one_in(6) {
        let mut route =
            json!({"effect": {"rework": BTreeSet::from([dice.pick(targets), dice.pick(targets)])}});
        if dice.one_in(4) {
            route["max"] = json!(1 + dice.below(2));
        }
        routes.push(route);
    }
    let last =
        [json!("continue"), json!("continue"), json!("ignore"), json!("fail"), json!({"halt": "help"})];
    routes.push(json!({"effect": dice.pick(&last)}));
    routes
}

/// With `can_include`, the step may run the workflow `inner`.
fn random_step(
    dice: &mut Dice,
    name: &str,
    needs: &[String],
    upstream: &[String],
    can_include: bool,
) -> Value {
    let read = |name| (name, json!(format!("${{{{ steps.{name}.?output }}}}")));
    let mut step = json!({"name": name});
    let includes = can_include && dice.one_in(3);
    if includes {
        step["workflow"] = json!("inner");
    } else if dice.one_in(4) {
        step["capability"] = json!("model");
        step["tools"] = json!(["tool", "retried", "question"]);
        step["max_turns"] = json!(2 + dice.below(5));
    } else {
        step["capability"] = json!(dice.pick(&["plain", "plain", "retried", "retried", "question", "timer"]));
    }
    step["with"] = upstream.iter().map(read).collect();
    step["with"]["outer"] = json!("${{ inputs }}");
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
    let kind = if includes && dice.one_in(3) { 0 } else { dice.below(8) };
    match kind {
        0 => (step["for_each"], step["concurrency"]) = (json!(vec![0; dice.below(4)]), json!(2)),
        1 if !upstream.is_empty() => step["frozen_to"] = json!(dice.pick(upstream)),
        2..=4 => step["gate"] = json!([{"name": name, "if": "output.ok", "weight": 1}]),
        5 if !includes => step["plan"] = json!(["plain"]),
        6 => {
            let effects = [json!({"rework": [dice.pick(&targets)]}), json!({"call": "analyst"})];
            step["then"] = json!([{"if": "!output.ok", "effect": dice.pick(&effects)}]);
        }
        _ => {}
    }
    if kind != 5 && dice.one_in(6) {
        let every = dice.pick(&[json!("1s"), Value::Null]).clone();
        step["repeat"] = json!({"until": "output.ok", "max": 1 + dice.below(3), "every": every});
    }
    step
}

/// A workflow whose steps may include others to this `depth`.
pub fn random_workflow(dice: &mut Dice, steps_max: usize, depth: usize) -> Value {
    let mut steps = Vec::new();
    let mut upstreams = BTreeMap::<String, Vec<String>>::new();
    let count = 1 + dice.below(steps_max);
    for index in 0..count {
        let needs: BTreeSet<_> = (0..index.min(2)).map(|_| format!("s{}", dice.below(index))).collect();
        let upstream: BTreeSet<_> =
            needs.iter().flat_map(|need| upstreams[need].iter().chain([need])).cloned().collect();
        let name = format!("s{index}");
        let upstream = Vec::from_iter(upstream);
        steps.push(random_step(dice, &name, &Vec::from_iter(needs), &upstream, depth > 0));
        upstreams.insert(name, upstream);
    }
    if to_value(&steps).to_string().contains("analyst") {
        let verdict = [json!({"rework": ["s0"]}), json!("continue"), json!({"halt": "stuck"})];
        let then = json!([{"if": "output.ok", "effect": dice.pick(&verdict)}]);
        steps.push(json!({"name": "analyst", "capability": "plain", "then": then}));
    }
    let last = format!("steps.s{}.?output", count - 1);
    let mut workflow = json!({
        "name": "random",
        "max_reworks": dice.below(6),
        "steps": steps,
        "outputs": {"ok": format!("${{{{ {last}.hasValue() && run.reworks != 1 }}}}")},
        "metrics": [{"name": "reworks", "value": "run.reworks"}],
        "capabilities": {
            "plain": {"name": "plain", "worker": "w"},
            "retried": {"name": "retried", "worker": "w", "retry": {"times": 1}},
            "question": {"name": "question", "ask": "Well?"},
            "model": {"name": "model", "prompt": "Go on."},
            "tool": {"name": "tool", "worker": "w", "input": {"properties": {"token": {"type": "string"}}}},
            "timer": {"name": "timer", "wait": {"for": "1h"}},
        },
    });
    if depth > 0 {
        workflow["workflows"] = json!({"inner": random_workflow(dice, 3, depth - 1)});
    }
    workflow
}

/// Steps for `finally`: `f0` and `f2` always start, and `f1` needs `f0`.
pub fn random_finally(dice: &mut Dice) -> Value {
    let step = |name| json!({"name": name, "capability": "plain", "with": {"state": "${{ run.state }}"}});
    let mut steps = json!([step("f0"), step("f1"), step("f2")]);
    steps[1]["needs"] = json!(["f0"]);
    let effect = dice.pick(&[json!({"rework": ["f0"]}), json!("ignore"), json!("fail")]).clone();
    steps[1]["on_fail"] = json!([{"effect": effect}]);
    steps
}
