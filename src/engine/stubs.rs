//! Checks a new run's stubs against its workflow, before anything is recorded.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::model::Models;
use super::runner::measure_stub;
use super::{Engine, NewRun};
use crate::contract::{Capability, WorkKind};
use crate::error::listed;
use crate::value::{self, FileRef};
use crate::workflow::Workflow;
use crate::workflow::run::{Edition, Ladders, Stub, Stubs, tool_names};
use crate::{Code, Error, Result};

/// The stubs ride in the run's first event, with its workflow and its inputs.
const STUBS_BYTES_MAX: usize = 16 << 20;

/// The steps that a run's stubs can name, as far as they are known before it starts.
#[derive(Default)]
pub(crate) struct StubTargets {
    /// Each step by its full name, and each of its tools as `STEP.TOOL`. One that does no work itself has no capability.
    steps: IndexMap<String, Option<Arc<Capability>>>,
    /// The steps whose plans will be known only as the run goes.
    open_planners: Vec<String>,
    /// Whether a step that has no stub may call a model.
    needs_model: bool,
}

impl StubTargets {
    /// The steps of `workflow`, of the workflows that it includes, and of the plans that `stubs` fix.
    pub fn of(workflow: &Workflow, stubs: &Stubs) -> Self {
        let mut targets = Self::default();
        targets.add(workflow, "", stubs);
        targets
    }

    /// What the step `name` does, or why it cannot have a stub.
    pub fn capability(&self, name: &str) -> Result<&Arc<Capability>> {
        let Some(found) = self.steps.get(name) else {
            let error = Error::new(Code::UnknownStep, format!("there is no step `{name}` to stub"));
            let is_its_planner = |planner: &&String| name.starts_with(&format!("{planner}."));
            if let Some(planner) = self.open_planners.iter().find(is_its_planner) {
                return Err(error.with_hint(format!("stub `{planner}` too, so that its plan is known")));
            }
            let within = self.workers_in("").find(|known| known.ends_with(&format!(".{name}")));
            return Err(match within {
                Some(known) => error.with_hint(format!("did you mean `{known}`?")),
                None => error
                    .with_hint(format!("the steps are {}", listed(self.workers_in(""))))
                    .suggest(name, self.workers_in("")),
            });
        };
        found.as_ref().ok_or_else(|| {
            let inner = listed(self.workers_in(&format!("{name}.")));
            let hint = match inner.as_str() {
                "" => "it is only a gate, so stub the steps that it reads".to_owned(),
                inner => format!("stub the steps of the workflow that it includes: {inner}"),
            };
            Error::new(Code::BadInput, format!("the step `{name}` has no job to stub")).with_hint(hint)
        })
    }

    /// The steps with jobs whose names begin with `prefix`.
    fn workers_in<'s>(&'s self, prefix: &'s str) -> impl Iterator<Item = &'s String> {
        self.steps
            .iter()
            .filter(move |(name, work)| work.is_some() && name.starts_with(prefix))
            .map(|(name, _)| name)
    }

    fn add(&mut self, workflow: &Workflow, prefix: &str, stubs: &Stubs) {
        let is_model = |capability: &Arc<Capability>| capability.kind() == WorkKind::Model;
        for step in workflow.all_steps() {
            let name = format!("{prefix}{}", step.name);
            let inner_prefix = format!("{name}.");
            let capability = workflow.capability(step);
            self.steps.insert(name.clone(), capability.cloned());
            for (tool, key) in tool_names(step).iter().zip(&step.tools) {
                self.steps.insert(format!("{name}.{tool}"), workflow.capabilities.get(key).cloned());
            }
            if let Some(included) = workflow.included(step) {
                self.add(included, &inner_prefix, stubs);
            }
            let Some(results) = stubs.get(&name) else {
                let planned = step.plan.iter().filter_map(|key| workflow.capabilities.get(key));
                self.needs_model |= capability.into_iter().chain(planned).any(is_model);
                if !step.plan.is_empty() {
                    self.open_planners.push(name);
                }
                continue;
            };
            if step.plan.is_empty() {
                continue;
            }
            // A plan that is refused adds no steps: the run fails its planner, as it would a real one.
            for output in results.iter().filter_map(|stub| stub.output.as_ref()) {
                if let Ok(plan) = workflow.plan_in(Edition::CURRENT, step, output) {
                    self.add(&plan, &inner_prefix, stubs);
                }
            }
        }
    }
}

impl Models {
    /// The lineup for a new run: the chosen one, or the default unless `stubs` stand in for every model step.
    pub(crate) fn lineup_beside(
        &self,
        stubs: &Stubs,
        workflow: &Workflow,
        chosen: Option<Ladders>,
    ) -> Result<Option<Ladders>> {
        if chosen.is_none() && !stubs.is_empty() && !StubTargets::of(workflow, stubs).needs_model {
            return self.default_for_agents(workflow);
        }
        let lineup = self.lineup_for(workflow, chosen)?;
        // A stub may stand in for an agent that this host lacks.
        if stubs.is_empty() {
            self.check_agents(workflow, lineup.as_ref())?;
        }
        Ok(lineup)
    }
}

impl Engine {
    /// The run's stubs as it pins them: each result is whole, and fits its step. It blocks if there are any.
    pub(super) fn checked_stubs(&self, run: &NewRun) -> Result<Stubs> {
        let mut stubs = run.stubs.clone();
        if stubs.is_empty() {
            return Ok(stubs);
        }
        let written = value::to_value(&stubs);
        value::check(&written).map_err(|error| error.within("the stubs"))?;
        if value::weight(&written) > STUBS_BYTES_MAX {
            let message = format!("the stubs are over {} MiB", STUBS_BYTES_MAX >> 20);
            return Err(Error::new(Code::TooLarge, message).with_hint("give large results as files"));
        }
        let targets = StubTargets::of(&run.workflow, &run.stubs);
        let limits = &self.runner().host().limits;
        for (name, results) in &mut stubs {
            let capability = targets.capability(name)?;
            let count = results.len();
            if count == 0 {
                return Err(Error::new(Code::BadInput, format!("the stub of `{name}` has no result"))
                    .with_hint("give it at least one"));
            }
            for (stub, number) in results.iter_mut().zip(1..) {
                let checked = complete(stub, capability)
                    .and_then(|()| measure_stub(self.ledger(), limits, &run.attachments, capability, stub));
                checked.map_err(|error| error.within(result_name(name, number, count)))?;
            }
        }
        Ok(stubs)
    }
}

/// Names one of a step's `count` results in a message.
pub(crate) fn result_name(step: &str, number: usize, count: usize) -> String {
    if count == 1 {
        format!("the stub of `{step}`")
    } else {
        format!("result {number} in the stub of `{step}`")
    }
}

/// Fills in what the real job would have, and refuses a result that it could not give.
fn complete(stub: &mut Stub, capability: &Capability) -> Result<()> {
    let unfit = |fault: String, hint: &str| Error::new(Code::SchemaViolation, fault).with_hint(hint);
    if stub.fail.is_some() {
        if stub.output.is_some() || !stub.files.is_empty() {
            return Err(unfit("it has both `fail` and a result".into(), "give only one of them"));
        }
        return Ok(());
    }
    for (name, file) in &mut stub.files {
        let Some(path) = capability.files.get(name) else {
            return Err(unfit(format!("the step declares no file `{name}`"), "remove it from `files`")
                .suggest(name, capability.files.keys()));
        };
        if path.ends_with('/') && file.kind != value::FileKind::Folder {
            return Err(unfit(format!("the step declares `{name}` as the folder {path}"), "give a folder"));
        }
        *file = FileRef { path: path.clone(), ..file.clone() };
    }
    let missing = listed(capability.files.keys().filter(|name| !stub.files.contains_key(*name)));
    if !missing.is_empty() {
        return Err(unfit(format!("it lacks the files {missing}"), "give each under `files`, as NAME: PATH"));
    }

    let gives_text = capability.output.is_none()
        && matches!(capability.kind(), WorkKind::Command | WorkKind::Model | WorkKind::Agent);
    let output = stub.output.get_or_insert_with(|| match capability.kind() {
        WorkKind::Command if gives_text => json!({"text": ""}),
        WorkKind::Wait => Value::Null,
        WorkKind::Command
        | WorkKind::Model
        | WorkKind::Agent
        | WorkKind::Mcp
        | WorkKind::Worker
        | WorkKind::Ask => json!({}),
    });
    if gives_text && !output.is_object() {
        let fault = "the step declares no `output`, so its output is an object with `text`";
        return Err(unfit(fault.into(), "write `output: {text: …}`"));
    }
    for field in capability.reports.keys().map(|format| format.output_key()) {
        if output.get(field).is_none() {
            let fault = format!("its output lacks `{field}`, which the step's reports would give");
            return Err(unfit(fault, "write it as `jobledger status JOB` shows it for a real job"));
        }
    }
    if let Some(fields) = output.as_object_mut().filter(|_| capability.has_exit_code()) {
        fields.entry(Capability::EXIT_CODE).or_insert(0.into());
    }
    Ok(())
}
