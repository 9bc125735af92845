//! From the top-level keys of a workflow's file to its definition.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value};

use super::document::{Document, stem};
use super::keys::read_keys;
use super::step::expression;
use super::written::{Condition, ScheduleEntry, WorktreeEntry};
use super::{Loader, WorkflowFile};
use crate::contract::Id;
use crate::value::{ValueTemplate, is_inside};
use crate::workflow::check::Outputs;
use crate::workflow::findings::{Place, fault};
use crate::workflow::schedule::AtKey;
use crate::workflow::{Metric, Schedule, Workflow};

/// Leaves room for a step's name in the name of its capability.
const NAME_CHARS_MAX: usize = 100;

impl Loader<'_> {
    /// Reads and checks the file into `self.workflow`.
    pub(super) fn read_workflow(&mut self, document: &Document, path: &Path) -> Outputs {
        let root = &document.root;
        let (file, is_partial) = read_keys::<WorkflowFile>(&document.value, root, &mut self.findings);
        let name = file.name.or(Some(stem(path)).filter(|stem| stem != "-")).unwrap_or("workflow".into());
        if Id::new(&name).is_err() || name.contains('@') || name.chars().count() > NAME_CHARS_MAX {
            let hint = format!("set `name` to at most {NAME_CHARS_MAX} characters, without slashes or `@`");
            self.findings.error(root.at("name"), fault(format!("`{name}` cannot name a workflow"), hint));
        }
        if file.steps.is_empty() && !is_partial {
            let hint = "add one under `steps`, such as `greet: {run: [echo, hello]}`";
            self.findings.error(root.at("steps"), fault("the workflow has no steps", hint));
        }
        if file.budget.is_some_and(|budget| budget.usd.is_some_and(|usd| usd < 0.0)) {
            self.findings.error(root.below("/budget/usd"), fault("the budget is negative", "use 0 or more"));
        }
        self.check_names("an output", file.outputs.keys(), &root.at("outputs"));
        let unset = Workflow::default();
        self.workflow = Workflow {
            name,
            description: file.description,
            outputs: file
                .outputs
                .into_iter()
                .map(|(name, value)| (name, ValueTemplate::new(value)))
                .collect(),
            max_reworks: file.max_reworks.unwrap_or(unset.max_reworks),
            stall_after: file.stall_after.unwrap_or(unset.stall_after),
            concurrency: file.concurrency.map(u32::from),
            budget: file.budget.unwrap_or_default(),
            schedule: file.schedule.and_then(|written| self.schedule(&written, &root.at("schedule"))),
            metrics: self.metrics(file.metrics, &root.at("metrics")),
            ..unset
        };
        self.read_worktree(file.worktree, &root.at("worktree"));
        self.check_run_settings(root);
        self.lost_inputs = is_partial;
        if let Some(source) = file.inputs {
            self.workflow.inputs = self.workflow_inputs(source, &root.at("inputs"));
            self.lost_inputs = self.workflow.inputs.is_none();
        }
        if let Some(written) = &file.defaults {
            self.read_defaults(written, &root.at("defaults"));
        }
        self.workflow.steps = self.read_steps(&file.steps, &document.step_order, &root.at("steps"));
        self.read_finally(&file.finally, &file.steps, &root.at("finally"));
        if !self.check_extent(root) {
            return Outputs::default();
        }
        self.check_workflow(root)
    }

    fn read_finally(&mut self, written: &Map<String, Value>, steps: &Map<String, Value>, place: &Place) {
        if written.is_empty() {
            return;
        }
        if self.includes.is_within_a_caller() {
            let message = "`finally` runs at the end of a whole run, so an included workflow cannot have one";
            self.findings.error(place.as_key(), fault(message, "move these steps to the outermost workflow"));
        }
        let taken: HashSet<_> = steps.keys().map(|name| Id::lookalike_key(name)).collect();
        let mut distinct = written.clone();
        for name in written.keys().filter(|name| taken.contains(&Id::lookalike_key(name))) {
            let message = format!("`{name}` is the name of one of the `steps` already");
            self.findings.error(place.key(name), fault(message, "rename one of the two"));
            distinct.remove(name);
        }
        let order = self.written_order(place);
        self.workflow.finally = self.read_steps(&distinct, &order, place);
    }

    fn schedule(&mut self, written: &Value, place: &Place) -> Option<Schedule> {
        const HINT: &str = "write `schedule: {cron: \"0 7 * * *\", timezone: Asia/Tokyo}`";
        if !written.is_object() {
            self.findings.error(place.clone(), fault("`schedule` is not a map", HINT));
            return None;
        }
        let (entry, is_partial) = read_keys::<ScheduleEntry>(written, place, &mut self.findings);
        if entry.cron.is_none() && !is_partial {
            self.findings.error(place.clone(), fault("`schedule` has no `cron`", HINT));
        }
        let schedule =
            Schedule { cron: entry.cron?, timezone: entry.timezone.unwrap_or_else(|| "UTC".into()) };
        if let Err(error) = schedule.check() {
            let key = error.cause::<AtKey>().map_or("cron", |at| at.key);
            self.findings.error(place.at(key), error);
        }
        Some(schedule)
    }

    fn metrics(&mut self, written: Map<String, Value>, place: &Place) -> Vec<Metric> {
        if written.is_empty() {
            return Vec::new();
        }
        self.check_names("a metric", written.keys(), place);
        let mut metrics = Vec::new();
        for (name, value) in written {
            let source = match value {
                Value::String(source) => source,
                Value::Number(constant) => constant.to_string(),
                _ => {
                    let hint = "write one that gives a number, such as `size(steps.fetch.output.items)`";
                    self.findings
                        .error(place.at(&name), fault(format!("`{name}` is not an expression"), hint));
                    continue;
                }
            };
            metrics.push(Metric { name, value: expression(Condition::Source(source)) });
        }
        let order = self.written_order(place);
        metrics.sort_by_cached_key(|metric| order.iter().position(|name| *name == metric.name));
        metrics
    }

    fn read_worktree(&mut self, written: Option<Value>, place: &Place) {
        let entry = match written {
            None | Some(Value::Bool(false)) => return,
            Some(Value::Bool(true)) => WorktreeEntry::default(),
            Some(map @ Value::Object(_)) => read_keys(&map, place, &mut self.findings).0,
            Some(_) => {
                let hint = "write true or false, or `{copy: [.env]}`";
                return self.findings.error(place.clone(), fault("`worktree` cannot take this value", hint));
            }
        };
        self.workflow.worktree = true;
        for path in entry.copy.as_slice() {
            let mut parts = path.split('/').filter(|part| !matches!(*part, "" | ".")).peekable();
            let is_whole_repository = parts.peek().is_none();
            let is_in_git = parts.any(|part| part.eq_ignore_ascii_case(".git"));
            if !is_inside(path) || is_whole_repository || is_in_git || path.contains("${{") {
                let hint = "write a fixed path from the top of the repository, without `..` or `.git`";
                let error = fault(format!("`{path}` cannot be copied into a checkout"), hint);
                self.findings.error(place.at("copy").near(path), error);
            }
            self.workflow.worktree_copy.push(path.clone());
        }
    }

    /// The keys of the map at `place`, as they were written.
    fn written_order(&self, place: &Place) -> Vec<String> {
        let keys = self.findings.key_order(place).map(|written| written.keys()).unwrap_or_default();
        keys.into_iter().map(str::to_owned).collect()
    }
}
