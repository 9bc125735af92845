//! What tools measured, and whether any gate judges it.
//!
//! A report sets the exit status aside for the gate's sake. Where no gate reads it, a failure that it
//! shows must still count.

use std::collections::HashSet;

use serde_json::Value;

use super::Workflow;
use crate::contract::{Capability, Outcome, Report};
use crate::error::listed;
use crate::value::Expr;

/// The function behind the built-in capability `traceability`.
pub(crate) const TRACEABILITY_WORKER: &str = "jobledger.traceability";
const TRACEABILITY_KEYS: [&str; 3] = ["missing", "covered", "percent"];

/// The outputs that a workflow's gates read, and that each step's own `then` routes do: a step's name,
/// and a field unless it is the whole output.
#[derive(Default)]
pub(super) struct Judged {
    read: HashSet<Reading>,
    /// Those that are read in a way that can see a failed test or an error among the findings.
    seeing: HashSet<Reading>,
}

type Reading = (String, Option<String>);

impl Judged {
    /// `prefix` starts the full names of the workflow's steps.
    pub fn of(workflow: &Workflow, prefix: &str) -> Self {
        let mut judged = Self::default();
        for step in &workflow.steps {
            for gate in &step.gate {
                for path in gate.condition.paths() {
                    judged.add(&gate.condition, path, prefix, &step.name);
                }
            }
            for condition in step.then.iter().flat_map(|route| &route.condition) {
                for path in condition.paths().filter(|path| path[0] == "output") {
                    judged.add(condition, path, prefix, &step.name);
                }
            }
        }
        judged
    }

    /// Whether the field of a step's output is read at all.
    pub fn covers(&self, step: &str, field: &str) -> bool {
        holds(&self.read, step, field)
    }

    /// Whether it is read in a way that can see the failures in it.
    pub fn sees_failures(&self, step: &str, field: &str) -> bool {
        holds(&self.seeing, step, field)
    }

    /// Notes a `path` that a `condition` of the step `reader` reads, if it leads into some step's output.
    fn add(&mut self, condition: &Expr, mut path: &[String], prefix: &str, reader: &str) {
        let mut names = Vec::new();
        while let [steps, name, rest @ ..] = path
            && steps == "steps"
        {
            names.push(name.as_str());
            path = rest;
        }
        let within: Vec<&str> = path.iter().map(String::as_str).collect();
        let sees_failures = match within[..] {
            ["output", "tests", "cases", ..] => condition.source().contains("status"),
            ["output", "tests", count, ..] => count == "failed",
            ["output", "findings", "results", ..] => condition.source().contains("level"),
            ["output", "findings", count, ..] => count == "error" || count == "total",
            ["output", ..] => true,
            _ => return,
        };
        let name = if names.is_empty() { reader.to_owned() } else { names.join(".") };
        let reading = (format!("{prefix}{name}"), path.get(1).cloned());
        if sees_failures {
            self.seeing.insert(reading.clone());
        }
        self.read.insert(reading);
    }
}

fn holds(readings: &HashSet<Reading>, step: &str, field: &str) -> bool {
    [None, Some(field)].iter().any(|field| readings.contains(&(step.to_owned(), field.map(str::to_owned))))
}

/// The failure that a succeeded job measured, apart from the fields of its output that are `judged`.
/// Reading a report at all is enough to set the exit status aside.
pub(super) fn unjudged_failure(
    capability: &Capability,
    outcome: &Outcome,
    exit_code: Option<i64>,
    is_read: impl Fn(&str) -> bool,
    judged: impl Fn(&str) -> bool,
) -> Option<String> {
    let output = outcome.output.as_ref()?;
    if capability.worker.as_deref() == Some(TRACEABILITY_WORKER) {
        let missing = output["missing"].as_array().filter(|ids| !ids.is_empty())?;
        let ids = listed(missing.iter().filter_map(Value::as_str));
        return (!TRACEABILITY_KEYS.into_iter().any(judged)).then(|| format!("no passing test names {ids}"));
    }
    let unjudged: Vec<_> = capability.reports.keys().filter(|report| !judged(report.output_key())).collect();
    let shown = unjudged.iter().find_map(|report| match report {
        Report::Junit => {
            let cases = output["tests"]["cases"].as_array()?.iter().filter(|case| case["status"] == "failed");
            let names = listed(cases.filter_map(|case| case["name"].as_str()));
            (output["tests"]["failed"] != 0).then(|| format!("tests failed: {names}"))
        }
        Report::Sarif => {
            let errors = output["findings"]["error"].as_u64().filter(|errors| *errors > 0)?;
            Some(format!("findings at the level `error`: {errors}"))
        }
        Report::Cobertura | Report::Lcov | Report::Jacoco => None,
    });
    let status = exit_code
        .filter(|code| *code != 0 && !capability.reports.keys().any(|report| is_read(report.output_key())));
    shown.or_else(|| Some(format!("the command exited with status {}", status?)))
}

/// Whether jobs of this kind can succeed although what they measured is a failure.
pub(super) fn measures(capability: &Capability) -> bool {
    !capability.reports.is_empty() || capability.worker.as_deref() == Some(TRACEABILITY_WORKER)
}

/// A line for each failed test, and each finding at the level `error`, in a job's output.
pub(crate) fn evidence(output: &Value) -> impl Iterator<Item = String> {
    let lists =
        [("/tests/cases", "status", "failed", "name"), ("/findings/results", "level", "error", "rule")];
    lists.into_iter().flat_map(|(list, key, bad, name)| {
        let items = output.pointer(list).and_then(Value::as_array).into_iter().flatten();
        items.filter(move |item| item[key] == bad).map(move |item| {
            let [name, message] = [name, "message"].map(|key| item[key].as_str().unwrap_or_default());
            format!("{name}: {}", headline(message))
        })
    })
}

/// The first line of a message that says something. Go's tools start with a bare verdict and a banner.
fn headline(message: &str) -> &str {
    let mut lines = message.lines().map(str::trim);
    let first = lines.clone().next().unwrap_or_default();
    let is_filler = |line: &str| {
        matches!(line, "" | "Failed") || line.starts_with("=== ") || line.starts_with("--- FAIL")
    };
    lines.find(|line| !is_filler(line)).unwrap_or(first)
}
