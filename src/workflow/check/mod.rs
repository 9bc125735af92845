//! Finds what would break a hand-off, before anything runs.
//!
//! An error is something that the declarations do not allow, or a slip: something legal that would give a
//! wrong result without a word. What depends on the values is a warning, and
//! what the types here cannot express is left to the validation of each job.

mod approval;
mod fit;
mod functions;
mod guard;
mod handoff;
mod infer;
mod inline_code;
mod interface;
mod order;
mod prompt;
mod reference;
mod routes;
mod types;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use handoff::Signature;
use infer::{Graph, Inference};
pub(super) use interface::Outputs;
use order::StepOrder;
use types::{FieldPresence, Shape, TEXT, Type};

use super::findings::{Findings, Place, fault};
use super::run::Edition;
use super::{Effect, Severity, Step, Workflow};
use crate::contract::{Capability, Env, Program, RunState, Wait, WorkKind};
use crate::value::{Template, ValueTemplate};

/// Where a capability was written. One from the ledger has no places.
#[derive(Clone, Default)]
pub(super) struct CapabilityPlaces {
    pub(super) declaration: Option<Place>,
    /// Its prompt or its question.
    pub(super) prompt: Option<Place>,
    pub(super) system: Option<Place>,
    /// The variables that it has from the workflow's `defaults`.
    pub(super) default_variables: HashMap<String, Place>,
    /// Whether an error cost it a key, so that what it takes and gives is unknown.
    pub(super) is_partial: bool,
}

/// Where a workflow's parts were written, and which of them could not be read.
pub(super) struct WorkflowPlaces<'a> {
    pub(super) root: &'a Place,
    pub(super) origins: &'a HashMap<String, CapabilityPlaces>,
    /// The outputs of each included workflow, by its key.
    pub(super) included: HashMap<&'a str, &'a Outputs>,
    /// Each input's `from`.
    pub(super) input_sources: &'a HashMap<String, Place>,
    pub(super) partial_steps: &'a HashSet<String>,
    pub(super) lost_inputs: bool,
    /// Whether a step wrote it, as opposed to the user.
    pub(super) is_plan: bool,
    pub(super) edition: Edition,
    /// How a slip is reported. A run of the first edition has accepted plans that hold them.
    pub(super) slip: Severity,
}

/// Checks a workflow whose included ones have been checked, and returns what a caller can know of its outputs.
pub(super) fn workflow(workflow: &Workflow, source: &WorkflowPlaces, findings: &mut Findings) -> Outputs {
    let all_steps: Cow<[Step]> = if workflow.finally.is_empty() {
        Cow::Borrowed(&workflow.steps)
    } else {
        workflow.all_steps().cloned().collect()
    };
    let order = StepOrder::new(&all_steps, workflow.steps.len());
    routes::check_cycles(&order, source.root, findings);
    let inputs = match &workflow.inputs {
        _ if source.lost_inputs => Type::Any,
        Some(schema) => Type::of_inputs(schema),
        None => Shape::default().into(),
    };
    workflow
        .inputs
        .iter()
        .for_each(|schema| handoff::check_defaults(schema, &source.root.at("inputs"), findings));
    let mut prompts = HashMap::new();
    for (key, declared) in &workflow.capabilities {
        let origin = &source.origins[key];
        prompts.insert(key.as_str(), prompt_variables(declared, origin, findings));
        // A plan's capabilities were checked with the workflow that allows them.
        if !source.is_plan {
            inline_code::check(declared, origin.declaration.as_ref(), source.root, findings);
        }
    }
    check_tools(workflow, source, findings);
    let signatures = signatures(workflow, source);
    let run = run_type(source.edition, false);
    let checker = Checker { workflow, source, order, signatures, prompts, inputs, run };
    for at in 0..all_steps.len() {
        if findings.is_full() {
            return Outputs::default();
        }
        let place = checker.order.place(at, source.root);
        let included = workflow.included(&checker.order.steps[at]);
        let includes_gates = included.is_some_and(|included| included.has_gates());
        routes::Links { order: &checker.order, at, includes_gates, findings }.check(&place);
        checker.step(at, &place, findings);
    }
    let outputs = checker.outputs(findings);
    checker.check_metrics(findings);
    checker.check_input_sources(&outputs, findings);
    outputs
}

/// Checks a capability apart from any step.
pub(super) fn capability(capability: &Capability, origin: &CapabilityPlaces, findings: &mut Findings) {
    check_alone(capability, origin, Shape::open(), findings);
}

/// Checks each capability that a model may call. One with no `input` is offered with no arguments.
fn check_tools(workflow: &Workflow, source: &WorkflowPlaces, findings: &mut Findings) {
    let keys: BTreeSet<_> = workflow.all_steps().flat_map(|step| &step.tools).collect();
    for key in keys {
        check_alone(&workflow.capabilities[key], &source.origins[key], Shape::default(), findings);
    }
}

/// Checks that a capability reads only its declared inputs, or those of `undeclared` if it has no schema.
fn check_alone(
    capability: &Capability,
    origin: &CapabilityPlaces,
    undeclared: Shape,
    findings: &mut Findings,
) {
    let inputs = match Signature::new(Some(capability), false, false).inputs {
        _ if origin.is_partial => Shape::open(),
        Some(declared) => Rc::unwrap_or_clone(declared),
        None if capability.input.is_some() => Shape::open(),
        None => undeclared,
    };
    let variables = prompt_variables(capability, origin, findings);
    for (variables, place) in [(&variables.prompt, &origin.prompt), (&variables.system, &origin.system)] {
        if let Some(place) = place {
            prompt::check(variables, &inputs, &capability.name, place, findings);
        }
    }
    if let Some(place) = &origin.declaration {
        inline_code::check(capability, Some(place), place, findings);
        let mut inference = Inference::new(findings, None, Severity::Error);
        check_command(&mut inference, capability, origin, inputs, |path| place.below(path));
    }
}

struct Checker<'a> {
    workflow: &'a Workflow,
    source: &'a WorkflowPlaces<'a>,
    order: StepOrder<'a>,
    signatures: Vec<Rc<Signature>>,
    /// The variables of each capability's prompts.
    prompts: HashMap<&'a str, prompt::Prompts>,
    inputs: Type,
    run: Type,
}

impl Checker<'_> {
    fn inference<'i>(&'i self, reader: Option<usize>, findings: &'i mut Findings) -> Inference<'i> {
        let mut inference = Inference::new(
            findings,
            Some(Graph {
                order: &self.order,
                signatures: &self.signatures,
                reader,
                is_plan: self.source.is_plan,
            }),
            self.source.slip,
        );
        inference.bind("inputs", self.inputs.clone());
        inference.bind("steps", Type::Steps);
        if reader.is_some_and(|reader| self.order.is_final(reader)) {
            inference.bind("run", run_type(self.source.edition, true));
        } else {
            inference.bind("run", self.run.clone());
        }
        inference
    }

    fn step(&self, at: usize, place: &Place, findings: &mut Findings) {
        let step = &self.order.steps[at];
        let signature = &self.signatures[at];
        let is_partial = self.source.partial_steps.contains(&step.name);
        let mut inference = self.inference(Some(at), findings);
        for need in step.needs.iter().filter_map(|need| self.order.index.get(need.as_str())) {
            inference.guards.inherit(&self.order.steps[*need]);
        }
        step.condition.iter().for_each(|condition| inference.condition(condition, &place.at("if")));
        inference.assume(step.condition.as_ref());
        let roots = inference.names.len();
        if let Some(items) = &step.for_each {
            let item = item_type(&mut inference, items, &place.at("for_each"));
            inference.bind("item", item);
            inference.bind("index", Type::Int);
        } else if is_partial {
            ["item", "index"].into_iter().for_each(|name| inference.bind(name, Type::Any));
        }
        // The key that a step lost may have been its `repeat`.
        if step.repeat.is_some() || is_partial && !self.source.is_plan {
            inference.bind("turn", Type::Int);
            inference.bind("previous", Type::any_of([signature.turn.clone(), Type::Null]));
        }
        let job_names = inference.names.len();
        let given = handoff::check_with(&mut inference, step, signature.inputs.as_deref(), place);
        if !signature.result.is_unknown() {
            match self.workflow.included(step) {
                Some(included) => {
                    handoff::check_included(step, included, signature, place, inference.findings)
                }
                None => self.check_job(&mut inference, at, given, place),
            }
        }
        if let Some(repeat) = &step.repeat {
            inference.names.truncate(job_names);
            inference.bind_result(&signature.turn);
            inference.condition(&repeat.until, &place.at("repeat").at("until"));
        }
        inference.names.truncate(roots);
        inference.bind_result(&signature.result);
        inference.bind("stalled", Type::Bool);
        check_verdicts(&mut inference, step, place);
    }

    /// Checks that the inputs which a job is given serve its schema, its prompt and its command.
    fn check_job(&self, inference: &mut Inference, at: usize, mut inputs: Shape, place: &Place) {
        let step = &self.order.steps[at];
        let declared = self.signatures[at].inputs.as_deref();
        let (Some(key), Some(capability)) = (&step.capability, self.workflow.capability(step)) else {
            return;
        };
        if let (Some(declared), Some(schema)) = (declared, &capability.input) {
            handoff::check_names(step, declared, place, inference.findings);
            handoff::check_constants(step, schema, place, inference.findings);
            for (name, (kind, presence)) in &declared.fields {
                let given = inputs.field(name).filter(|_| *presence == FieldPresence::Optional);
                inputs.fields.insert(name.clone(), (kind.clone(), given.map_or(*presence, |given| given.1)));
            }
        }
        if step.repeat.is_some() {
            inputs.fields.insert("turn".into(), (Type::Int, FieldPresence::Required));
        }
        let can_expire = matches!(capability.wait, Some(Wait::Signal(_))) || capability.ask.is_some();
        if can_expire && capability.default.is_some() && capability.timeout.is_none() {
            let error = fault("the step has no `timeout`, so it never takes its `default`", "add `timeout`");
            inference.findings.error(place.key("default"), error);
        }
        let origin = &self.source.origins[key];
        let uses = place.at("uses");
        let prompts = &self.prompts[key.as_str()];
        for (variables, written) in [(&prompts.prompt, &origin.prompt), (&prompts.system, &origin.system)] {
            let written = written.as_ref().unwrap_or(&uses);
            prompt::check(variables, &inputs, &step.name, written, inference.findings);
        }
        if capability.prompt.is_some() {
            // A tool can be handed a file of the step, and an agent can open one, although no prompt shows it.
            let opens_files = step.max_turns.is_some() || capability.agent.is_some();
            let is_opened =
                |name: &str| opens_files && inputs.field(name).is_some_and(|(kind, _)| may_hold_file(&kind));
            prompt::check_unused(prompts, step, is_opened, place, self.source.slip, inference.findings);
        }
        if step.in_place {
            let mut overlaid = Shape::of(&self.inputs);
            overlaid.fields.extend(inputs.fields);
            return check_command(inference, capability, origin, overlaid, |path| place.below(path));
        }
        let mut own = Inference::new(inference.findings, None, self.source.slip);
        own.preamble = format!("in the step `{}`", step.name);
        check_command(&mut own, capability, origin, inputs, |path| match &origin.declaration {
            // The step may have added the rule. The capability's own rules are checked in its file too.
            _ if path == "/approval" => place.below(path),
            Some(file) => file.below(path),
            None => uses.clone(),
        });
    }
}

/// What `run` holds. Only a step of `finally` knows how the run ends.
fn run_type(edition: Edition, is_ended: bool) -> Type {
    let mut fields =
        vec![("id", TEXT), ("passed", Type::Bool), ("score", Type::Number), ("reworks", Type::Int)];
    if edition > Edition::First {
        fields.extend([("started_at", TEXT), ("date", TEXT)]);
    }
    if is_ended {
        let endings = RunState::ALL.iter().filter(|state| state.is_closed());
        fields.push(("state", Type::one_of(endings.map(|state| state.name()))));
    }
    Type::object(fields)
}

fn signatures(workflow: &Workflow, source: &WorkflowPlaces) -> Vec<Rc<Signature>> {
    let mut shared = HashMap::new();
    let signature = |step: &Step| {
        let lost_key = step.capability.as_ref().is_some_and(|key| source.origins[key].is_partial);
        if lost_key || source.partial_steps.contains(&step.name) {
            return Rc::default();
        }
        let is_list = step.for_each.is_some();
        let plans = !step.plan.is_empty();
        let new = || match workflow.included(step).zip(step.workflow.as_deref()) {
            Some((included, key)) => Signature::of_workflow(included, source.included[key], is_list),
            None => Signature::new(workflow.capability(step).map(|found| &**found), is_list, plans),
        };
        let key = (step.capability.clone(), step.workflow.clone(), is_list, plans);
        Rc::clone(shared.entry(key).or_insert_with(|| Rc::new(new())))
    };
    workflow.all_steps().map(signature).collect()
}

fn may_hold_file(kind: &Type) -> bool {
    kind.clone().unwrapped().members().iter().any(|member| match member {
        Type::List(item) => may_hold_file(item),
        other => matches!(other, Type::File),
    })
}

/// The variables of a capability's prompts or question.
fn prompt_variables(
    capability: &Capability,
    origin: &CapabilityPlaces,
    findings: &mut Findings,
) -> prompt::Prompts {
    let mut prompts = prompt::Prompts::default();
    let place = origin.prompt.clone().unwrap_or_default();
    if let Some(question) = &capability.ask {
        prompts.prompt = prompt::question_variables(question, &place, findings);
    } else if let Some(text) = &capability.prompt {
        prompts.prompt = prompt::variables("prompt", text, &place, findings);
    }
    if let Some(text) = &capability.system {
        let place = origin.system.clone().unwrap_or_default();
        prompts.system = prompt::variables("system prompt", text, &place, findings);
    }
    if let Some(place) = &origin.declaration
        && capability.kind() == WorkKind::Model
    {
        prompt::check_files(capability, place, findings);
    }
    prompts
}

fn item_type(inference: &mut Inference, items: &ValueTemplate, place: &Place) -> Type {
    let list = inference.value(items, place).unwrapped();
    let items = list
        .members()
        .iter()
        .filter_map(|one| if let Type::List(item) = one { Some((**item).clone()) } else { None });
    match items.collect::<Vec<_>>() {
        _ if list.is_unknown() => Type::Any,
        items if items.is_empty() => {
            let hint = "give it a list, such as `[a, b]`, `${{ steps.STEP.output.FIELD }}` or `${{ lists.range(3) }}`";
            inference.findings.error(place.clone(), fault(format!("`for_each` is {list}, not a list"), hint));
            Type::Any
        }
        items => Type::any_of(items),
    }
}

/// Checks the `${{ }}` in a `run` list, in `env` and in `wait`, and the conditions of `approval`.
fn check_command(
    inference: &mut Inference,
    capability: &Capability,
    origin: &CapabilityPlaces,
    mut inputs: Shape,
    place: impl Fn(&str) -> Place,
) {
    for name in Capability::REWORK_INPUTS {
        inputs.fields.entry(name.to_owned()).or_insert((Type::Any, FieldPresence::Optional));
    }
    inference.bind("inputs", inputs.into());
    approval::check(inference, capability, &place("/approval"));
    if let Some(Wait::For(length)) = &capability.wait {
        let place = place("/wait");
        let kind = inference.template(&Template::new(length), &place);
        if let Some((fit::Mismatch::Always, error)) = fit::mismatch("wait", &kind, &TEXT) {
            inference.findings.error(place, error.with_hint("add the unit, as in `${{ inputs.seconds }}s`"));
        }
    }
    if let Some(Wait::Until(time)) = &capability.wait {
        let place = place("/wait/until");
        let kind = inference.template(&Template::new(time), &place);
        if let Some((fit::Mismatch::Always, error)) = fit::mismatch("until", &kind, &TEXT) {
            inference.findings.error(place, error.with_hint("give it a time, such as 2030-01-31T09:00:00Z"));
        }
    }
    ["workspace", "assets", "folder"].into_iter().for_each(|name| inference.bind(name, TEXT));
    let argv = if let Some(Program::Argv(argv)) = &capability.run { argv.as_slice() } else { &[] };
    for (at, word) in argv.iter().enumerate() {
        inference.template(&Template::new(word), &place(&format!("/run/{at}")));
    }
    for (name, value) in &capability.env {
        if let Env::Value(text) = value {
            let at = origin.default_variables.get(name).cloned().unwrap_or_else(|| place("/env").at(name));
            inference.template(&Template::new(text), &at);
        }
    }
}

/// Checks the gate and the routes, which see the step's own result.
fn check_verdicts(inference: &mut Inference, step: &Step, place: &Place) {
    for (at, gate) in step.gate.iter().enumerate() {
        inference.condition(&gate.condition, &place.at("gate").at(at).at("if"));
    }
    for (key, routes) in [("then", &step.then), ("on_fail", &step.on_fail)] {
        for (at, route) in routes.iter().enumerate() {
            let place = place.at(key).at(at);
            let mark = inference.guards.mark();
            route.condition.iter().for_each(|condition| inference.condition(condition, &place.at("if")));
            if let Effect::Halt(report) = &route.effect {
                inference.assume(route.condition.as_ref());
                inference.template(report, &place.at("halt"));
            }
            inference.guards.restore(mark);
        }
    }
}
