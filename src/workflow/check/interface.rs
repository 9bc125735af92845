//! What a workflow shows to the outside: its outputs, its metrics, and the inputs that earlier runs supply.

use super::types::{FieldPresence, Shape, Type};
use super::{Checker, fit};
use crate::error::listed;
use crate::workflow::findings::{Findings, Place, fault};
use crate::workflow::{InputSource, Step, Workflow};

/// The type of the object of a workflow's outputs. By default nothing is known about it.
#[derive(Clone, Default)]
pub(in crate::workflow) struct Outputs(pub(super) Type);

impl Checker<'_> {
    pub(super) fn outputs(&self, findings: &mut Findings) -> Outputs {
        let mut inference = self.inference(None, findings);
        let mut fields = Vec::new();
        for (name, value) in &self.workflow.outputs {
            inference.may_lack_result = false;
            let mut kind = inference.value(value, &self.source.root.at("outputs").at(name));
            // The type of a whole step is its index here, which means nothing to a caller.
            let mut paths = value.exprs().flat_map(|expr| expr.paths());
            if paths.any(|path| path[0] == "steps" && path.len() <= 2) {
                kind = Type::Any;
            }
            fields.push((name, if inference.may_lack_result { kind.optional() } else { kind }));
        }
        Outputs(Type::object(fields))
    }

    pub(super) fn check_metrics(&self, findings: &mut Findings) {
        let mut inference = self.inference(None, findings);
        for metric in &self.workflow.metrics {
            let place = self.source.root.at("metrics").at(&metric.name);
            let kind = inference.expr(&metric.value, &place).unwrapped();
            if kind.is_unknown() || kind.members().iter().any(Type::is_number) {
                continue;
            }
            let hint = match kind {
                Type::Bool => "count it, as in `CONDITION ? 1 : 0`",
                Type::List(_) => "count its items with `size(…)`",
                _ => "name a field that is a number, or convert it with `double(…)`",
            };
            let message = format!("a metric must be a number, but `{}` is {kind}", metric.name);
            inference.findings.error(place, fault(message, hint));
        }
    }

    /// Checks each `from`. The outputs of another workflow are not known before the run.
    pub(super) fn check_input_sources(&self, outputs: &Outputs, findings: &mut Findings) {
        let inputs = Shape::of(&self.inputs);
        let outputs = Shape::of(&outputs.0);
        for (name, source) in &self.workflow.input_sources {
            let place = &self.source.input_sources[name];
            let (InputSource::Last { workflow, output } | InputSource::All { workflow, output, .. }) = source;
            let mut found = Type::Any;
            if *workflow == self.workflow.name {
                let Some((kind, _)) = outputs.field(output) else {
                    let hint =
                        format!("add it to `outputs`, or use one of {}", listed(outputs.fields.keys()));
                    let hint = if outputs.fields.is_empty() { "add it to `outputs`".into() } else { hint };
                    let error = fault(format!("`{workflow}` has no output `{output}`"), hint);
                    findings.error(place.at("output"), error.suggest(output, outputs.fields.keys()));
                    continue;
                };
                found = kind;
            }
            if matches!(source, InputSource::All { .. }) {
                found = Type::list(found);
            }
            let Some((wanted, _)) = inputs.field(name) else { continue };
            let Some((fit::Mismatch::Always, error)) = fit::mismatch(name, &found, &wanted) else { continue };
            let hint = match source {
                InputSource::All { .. } => {
                    "`all` gives a list: declare `type: array`, with the output's type in `items`"
                }
                InputSource::Last { .. } => "give the input the type of that output",
            };
            findings.error(place.clone(), error.with_hint(hint));
        }
    }
}

/// Reports each input of an included workflow that would silently go without its `from`.
pub(super) fn check_sources_are_passed(
    step: &Step,
    included: &Workflow,
    declared: &Shape,
    place: &Place,
    findings: &mut Findings,
) {
    for name in included.input_sources.keys().filter(|name| !step.with.contains_key(*name)) {
        // A required one is reported like any other that is missing.
        if declared.field(name).is_some_and(|(_, presence)| presence != FieldPresence::Required) {
            let message = format!("the input `{name}` has a `from`, which applies only when a run starts");
            let hint =
                format!("give this workflow an input with that `from`, and pass it as `{name}` in `with`");
            findings.error(place.key("workflow"), fault(message, hint));
        }
    }
}
