//! The model's approval rules: the ones that scripts use, and what they ask of a job.

use std::collections::BTreeSet;

use serde_json::{Value, json};

const SECOND_MICROS: i64 = 1_000_000;

/// The strictest of the rules that have applied to a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub groups: BTreeSet<String>,
    /// The approvers needed beyond the first.
    pub further: usize,
    pub within_micros: Option<i64>,
    pub valid_micros: Option<i64>,
}

/// The `approval` of each declared capability.
pub fn declarations() -> [(&'static str, Value); 4] {
    let tiers = json!([
        {"if": "inputs.a == 1", "within": "5s"},
        {"if": "inputs.a == 2", "group": "dba", "valid_for": "2s"},
    ]);
    [
        ("gated", json!("required")),
        ("open", json!("not_required")),
        ("pair", json!({"group": "sre", "count": 2, "within": "8s", "valid_for": "4s"})),
        ("tiered", tiers),
    ]
}

/// The group that an actor decides for. `aiko` has direct access, and so decides for all.
pub fn group_of(actor: &str) -> Option<&'static str> {
    match actor {
        "ben" => Some("sre"),
        "cy" => Some("dba"),
        _ => None,
    }
}

/// The rules of `approval` that apply to a contract.
pub fn applying(approval: &Value, contract: &Value) -> Vec<Value> {
    let mut rules = match approval {
        Value::Array(rules) => rules.clone(),
        Value::Object(_) => vec![approval.clone()],
        word if word == "required" => vec![json!({})],
        _ => Vec::new(),
    };
    rules.retain(|rule| {
        let Some(condition) = rule["if"].as_str() else { return true };
        let wanted = condition.strip_prefix("inputs.a == ").unwrap().parse().ok();
        contract["inputs"].get("a").is_none_or(|found| found.as_f64() == wanted)
    });
    rules
}

impl Terms {
    pub fn tighten(&mut self, rules: &[Value]) {
        for rule in rules {
            self.groups.extend(rule["group"].as_str().map(str::to_owned));
            self.further = self.further.max(rule["count"].as_u64().unwrap_or(1) as usize - 1);
            self.within_micros = least(self.within_micros, micros(&rule["within"]));
            self.valid_micros = least(self.valid_micros, micros(&rule["valid_for"]));
        }
    }

    pub fn admit(&self, actor: &str) -> bool {
        group_of(actor).is_none_or(|own| self.groups.iter().all(|group| group == own))
    }
}

pub fn least(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

fn micros(span: &Value) -> Option<i64> {
    Some(span.as_str()?.strip_suffix('s')?.parse::<i64>().unwrap() * SECOND_MICROS)
}
