//! Whether a prompt's template parses, and which variables it needs.

use std::collections::BTreeSet;

use minijinja::Environment;

use super::types::Shape;
use crate::contract::Capability;
use crate::error::listed;
use crate::workflow::findings::{Findings, Place, fault};
use crate::workflow::outline::find_words;

/// The variables that `text` cannot do without, and that only a job's inputs can supply.
pub(super) fn variables(text: &str, place: &Place, findings: &mut Findings) -> BTreeSet<String> {
    if text.contains("${{") {
        let hint = "a prompt is a Jinja template: pass the value through `with`, and write {{ NAME }}";
        findings
            .warn(place.near("${{"), fault("`${{ }}` is not an expression here, so the `$` is sent", hint));
    }
    let environment = Environment::new();
    let template = environment.template_from_str(text).map_err(|cause| {
        let message = format!("the prompt is not a valid template: {}", cause.detail().unwrap_or_default());
        let hint = "correct it, or put text with braces between {% raw %} and {% endraw %}";
        findings.error(place.line(cause.line().unwrap_or(1)), fault(message, hint));
    });
    let mut names =
        BTreeSet::from_iter(template.iter().flat_map(|template| template.undeclared_variables(false)));
    // The library also reports the names that a template tests for, or sets in a branch.
    let after_open = text.split('{').filter(|part| !part.is_empty());
    let tags: Vec<_> = after_open.filter_map(|part| Some(part.split_once('}')?.0)).collect();
    let is_in = |tag: &str, words: &str| find_words(tag, &(0..tag.len()), words).is_some();
    let tests = ["if", "elif", "set", "defined", "undefined", "default", "d", "or"];
    let testing: Vec<_> = tags.into_iter().filter(|tag| tests.iter().any(|test| is_in(tag, test))).collect();
    names.retain(|name| {
        let is_provided = name == "inputs" || Capability::REWORK_INPUTS.contains(&name.as_str());
        !is_provided
            && !environment.globals().any(|(global, _)| global == name)
            && !testing.iter().any(|tag| is_in(tag, name))
    });
    names
}

/// Reports each of `variables` that is not among `inputs`, which belong to `owner`.
pub(super) fn check(
    variables: &BTreeSet<String>,
    inputs: &Shape,
    owner: &str,
    place: &Place,
    findings: &mut Findings,
) {
    for name in variables.iter().filter(|name| inputs.field(name).is_none()) {
        let hint = match inputs.fields.is_empty() {
            true => format!("pass `{name}` through `with`"),
            false => format!("pass `{name}` through `with`, or use one of {}", listed(inputs.fields.keys())),
        };
        let error = fault(format!("the prompt uses `{name}`, which is not an input of `{owner}`"), hint);
        findings
            .error(place.near(&format!("{{{{ {name}")).near(name), error.suggest(name, inputs.fields.keys()));
    }
}
