//! Whether a prompt's template parses, and which variables it needs.

use std::collections::BTreeSet;

use minijinja::Environment;

use super::types::Shape;
use crate::contract::Capability;
use crate::error::listed;
use crate::workflow::findings::{Findings, Place, fault};
use crate::workflow::outline::find_words;

/// The template library recurses once for each operator in a tag.
const OPERATORS_MAX: usize = 200;

/// The variables that `text` cannot do without, and that only a job's inputs can supply.
pub(super) fn variables(text: &str, place: &Place, findings: &mut Findings) -> BTreeSet<String> {
    if text.contains("${{") {
        let hint = "a prompt is a Jinja template: pass the value through `with`, and write {{ NAME }}";
        findings
            .warn(place.near("${{"), fault("`${{ }}` is not an expression here, so the `$` is sent", hint));
    }
    let tags: Vec<_> = tags(text).collect();
    if let Some(tag) = tags.iter().find(|tag| operators(tag) > OPERATORS_MAX) {
        let message = format!("a tag of the prompt has more than {OPERATORS_MAX} operators");
        findings.error(place.near(tag), fault(message, "split it, or move its text out of the tag"));
        return BTreeSet::new();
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

/// What stands within each `{{ }}` and `{% %}`.
fn tags(text: &str) -> impl Iterator<Item = &str> {
    let between =
        |open, close| text.split(close).filter_map(move |part: &str| Some(part.split_once(open)?.1));
    between("{{", "}}").chain(between("{%", "%}"))
}

fn operators(tag: &str) -> usize {
    let words =
        tag.split(|c: char| !c.is_alphabetic()).filter(|word| ["and", "or", "if", "is"].contains(word));
    words.count() + tag.matches(['.', '|', '(', '[', '+', '-', '*', '/', '%', '~']).count()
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
