//! What each step takes and gives, and whether its `with` supplies that.

use std::rc::Rc;

use serde_json::{Map, Value};

use super::fit::{self, Mismatch};
use super::infer::Inference;
use super::interface::{self, Outputs};
use super::types::{FieldPresence, Others, Shape, TEXT, Type};
use crate::contract::{Capability, Report, Wait, WorkKind};
use crate::error::{listed, nearest};
use crate::value::{Expr, Schema, ValueTemplate, Violations, pointer};
use crate::workflow::findings::{Findings, Place, fault};
use crate::workflow::{Severity, Step, Workflow};

/// The types of a step's jobs. Steps that differ in nothing that matters here share one.
#[derive(Default)]
pub(super) struct Signature {
    /// The declared inputs.
    pub(super) inputs: Option<Rc<Shape>>,
    /// What `steps.NAME` holds.
    pub(super) result: Type,
    /// The same where a failure is ignored, which leaves null for what the job would have given.
    pub(super) ignored: Type,
    /// The `output` and `files` of one turn of a `repeat`, for one item.
    pub(super) turn: Type,
    /// Whether `output.coverage` comes from a report.
    pub(super) has_coverage: bool,
}

impl Signature {
    pub(super) fn new(capability: Option<&Capability>, is_list: bool, plans: bool) -> Self {
        let files: Vec<_> = capability.iter().flat_map(|capability| capability.files.keys()).collect();
        // When a model step declares files, its reply goes into them.
        let has_output = |found: &&Capability| {
            found.kind() != WorkKind::Model || found.files.is_empty() || found.output.is_some()
        };
        let inputs = capability.and_then(|capability| Type::of_inputs(capability.input.as_ref()?).shape());
        let mut reports = capability.iter().flat_map(|capability| capability.reports.keys());
        let has_coverage =
            reports.any(|report| matches!(report, Report::Cobertura | Report::Lcov | Report::Jacoco));
        let is_timer = |found: &Capability| matches!(found.wait, Some(Wait::For(_) | Wait::Until(_)));
        let output = capability.filter(has_output).filter(|found| !is_timer(found)).map(output);
        Self { inputs, has_coverage, ..Self::giving(output, &files, is_list, plans) }
    }

    /// For a step that includes `workflow`.
    pub(super) fn of_workflow(workflow: &Workflow, outputs: &Outputs, is_list: bool) -> Self {
        let inputs = match &workflow.inputs {
            Some(schema) => Type::of_inputs(schema).shape(),
            None => Some(Rc::default()),
        };
        Self { inputs, ..Self::giving(Some(outputs.0.clone()), &[], is_list, false) }
    }

    /// For a step each of whose jobs gives this output and these files.
    fn giving(output: Option<Type>, files: &[&String], is_list: bool, plans: bool) -> Self {
        let produced = |output: Option<Type>, file: Type| {
            let mut fields = vec![("files", Type::object(files.iter().map(|name| (*name, file.clone()))))];
            fields.extend(output.map(|output| ("output", output)));
            fields
        };
        let result = |output: Option<Type>, file: Type| {
            let each = |kind| if is_list { Type::list(kind) } else { kind };
            let mut fields = produced(output.map(each), each(file));
            fields.push(("state", Type::one_of(["succeeded", "failed", "skipped"])));
            fields.push(("passed", Type::Bool));
            fields.extend(plans.then_some(("steps", Type::Any)));
            Type::object(fields)
        };
        let or_null = |kind| Type::any_of([kind, Type::Null]);
        // A failed item keeps its place in a list, but a failed step has no files at all.
        let lost_file = if is_list { or_null(Type::File) } else { Type::File.optional() };
        Self {
            result: result(output.clone(), Type::File),
            ignored: result(output.clone().map(or_null), lost_file),
            turn: Type::object(produced(output, Type::File)),
            ..Self::default()
        }
    }
}

fn output(capability: &Capability) -> Type {
    let declared = match &capability.output {
        Some(schema) => Type::of_output(schema),
        None if capability.worker.is_some() || capability.ask.is_some() || capability.wait.is_some() => {
            Type::Any
        }
        None => Type::object([("text", TEXT)]),
    };
    if capability.reports.is_empty() {
        return declared;
    }
    let mut shape = Shape::of(&declared);
    let measured = capability
        .reports
        .keys()
        .map(|report| (report.output_key().into(), (measure(*report), FieldPresence::Required)));
    shape.fields.extend(measured);
    if capability.has_exit_code() {
        shape.fields.insert(Capability::EXIT_CODE.into(), (Type::Int, FieldPresence::Required));
    }
    shape.into()
}

fn measure(report: Report) -> Type {
    let counts = |names: &'static [&str]| names.iter().map(|name| (*name, Type::Int));
    match report {
        Report::Junit => {
            let status = Type::one_of(["passed", "failed", "skipped"]);
            let case = Type::object([
                ("name", TEXT),
                ("class", TEXT),
                ("status", status),
                ("message", TEXT.optional()),
            ]);
            Type::object(counts(&["passed", "failed", "skipped"]).chain([("cases", Type::list(case))]))
        }
        Report::Cobertura | Report::Lcov | Report::Jacoco => Type::Number,
        Report::Sarif => {
            let place = [("file", TEXT.optional()), ("line", Type::Int.optional())];
            let result =
                Type::object(["rule", "level", "message"].map(|name| (name, TEXT)).into_iter().chain(place));
            Type::object(
                counts(&["error", "warning", "note", "total"]).chain([("results", Type::list(result))]),
            )
        }
    }
}

/// Checks each value of `with` against the declared inputs, and returns what the job will be given.
pub(super) fn check_with(
    inference: &mut Inference,
    step: &Step,
    declared: Option<&Shape>,
    place: &Place,
) -> Shape {
    let mut given = Vec::new();
    for (name, value) in &step.with {
        let at = place.at("with").at(name);
        if inference.findings.has_error_at(&at) {
            given.push((name, Type::Any));
            continue;
        }
        let wanted = declared.and_then(|declared| declared.field(name));
        inference.is_required =
            wanted.as_ref().is_some_and(|(_, presence)| *presence == FieldPresence::Required);
        let found = inference.value(value, &at);
        let is_absent = inference.is_required && matches!(found, Type::Optional(_));
        let mismatch = wanted.and_then(|(wanted, _)| fit::mismatch(name, &found, &wanted));
        if let Some((mismatch, error)) = mismatch.or_else(|| is_absent.then(|| fit::optional(name))) {
            match mismatch {
                Mismatch::Optional if is_guarded(inference, value) => {}
                Mismatch::Sometimes => inference.findings.warn(at, error),
                Mismatch::Optional | Mismatch::Always => inference.findings.error(at, error),
            }
        }
        given.push((name, found));
    }
    inference.is_required = false;
    Shape::of(&Type::object(given))
}

/// Whether the step's `if`, or a test in the value itself, may rule out an absent or null value.
fn is_guarded(inference: &Inference, value: &ValueTemplate) -> bool {
    let is_tested = |path: &[String]| {
        inference.guards.reads(&path[..path.len().min(2)]) || inference.guards.reads(&["run"])
    };
    let has_choice = |expr: &Expr| expr.source().contains("null") || expr.source().contains("has(");
    value.exprs().any(|expr| has_choice(expr) || expr.paths().any(is_tested))
}

/// Checks the `with` of a step against the inputs of the workflow that it includes.
pub(super) fn check_included(
    step: &Step,
    included: &Workflow,
    signature: &Signature,
    place: &Place,
    findings: &mut Findings,
) {
    let Some(declared) = &signature.inputs else { return };
    check_names(step, declared, place, findings);
    interface::check_sources_are_passed(step, included, declared, place, findings);
    if let Some(schema) = &included.inputs {
        check_constants(step, schema, place, findings);
    }
}

/// Reports the inputs that `with` lacks, and those that it should not have.
pub(super) fn check_names(step: &Step, declared: &Shape, place: &Place, findings: &mut Findings) {
    // The engine adds some inputs to a job. An included workflow gets only what `with` gives it.
    let is_added =
        |name: &str| Capability::REWORK_INPUTS.contains(&name) || step.repeat.is_some() && name == "turn";
    let is_ours = |name: &String| step.workflow.is_some() || !is_added(name);
    let is_required = |name: &String| declared.fields[name].1 == FieldPresence::Required;
    let mut lacking: Vec<_> = declared.fields.keys().filter(|name| !step.with.contains_key(*name)).collect();
    for name in step.with.keys().filter(|name| is_ours(name) && declared.field(name).is_none()) {
        let meant = nearest(name, lacking.iter().copied());
        let hint = match meant {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!(
                "remove it or declare it; the declared inputs are: {}",
                listed(declared.fields.keys())
            ),
        };
        let is_refused = matches!(declared.others, Others::Forbidden) || meant.is_some_and(is_required);
        let severity = if is_refused { Severity::Error } else { Severity::Warning };
        findings.add(
            severity,
            place.at("with").key(name),
            fault(format!("the step declares no input `{name}`"), hint),
        );
        lacking.retain(|other| Some(*other) != meant);
    }
    for name in lacking.into_iter().filter(|name| is_required(name) && is_ours(name)) {
        let hint = format!("add `{name}` to `with`; it is {}", declared.fields[name].0);
        findings.error(
            place.key("with"),
            fault(format!("the input `{name}` is required, but not supplied"), hint),
        );
    }
}

/// Validates the values of `with` that hold no expression, which need not wait for the hand-off.
pub(super) fn check_constants(step: &Step, schema: &Schema, place: &Place, findings: &mut Findings) {
    let constants = step.with.iter().filter(|(_, value)| value.exprs().next().is_none());
    let constants: Map<_, _> = constants.map(|(name, value)| (name.clone(), value.source())).collect();
    report_violations(schema, constants, findings, |path| place.at("with").below(path));
}

/// Validates the defaults of inputs. A file's default is a path, which only a run can read.
pub(super) fn check_defaults(schema: &Schema, place: &Place, findings: &mut Findings) {
    let mut defaults = Value::Object(Map::new());
    schema.fill_defaults(&mut defaults);
    let files = schema.file_places(&defaults);
    let Value::Object(mut defaults) = defaults else { return };
    defaults.retain(|name, _| !files.iter().any(|file| pointer::is_within(file, &format!("/{name}"))));
    report_violations(schema, defaults, findings, |path| place.below(path).at("default"));
}

/// `values` are only some of the inputs, so what is wrong with them as a whole does not count.
fn report_violations(
    schema: &Schema,
    mut values: Map<String, Value>,
    findings: &mut Findings,
    place: impl Fn(&str) -> Place,
) {
    values.retain(|name, _| !findings.has_error_at(&place(&format!("/{name}"))));
    if values.is_empty() {
        return;
    }
    let mut filled = Value::Object(values.clone());
    schema.fill_defaults(&mut filled);
    let Err(error) = schema.validate(&filled, "") else { return };
    let Some(Violations { violations }) = error.cause() else { return };
    for violation in violations {
        if pointer::segments(&violation.path).next().is_some_and(|name| values.contains_key(name)) {
            let hint = "change the value to fit the input's schema";
            findings.error(place(&violation.path), fault(&violation.message, hint));
        }
    }
}
