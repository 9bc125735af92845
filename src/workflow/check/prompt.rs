//! Whether a prompt's template parses, and which variables it needs.

use std::collections::BTreeSet;

use minijinja::Environment;

use super::types::Shape;
use crate::contract::Capability;
use crate::error::listed;
use crate::workflow::findings::{Findings, Place, fault};
use crate::workflow::outline::find_words;
use crate::workflow::{Severity, Step};

/// The template library recurses once for each operator in a tag.
const OPERATORS_MAX: usize = 200;

/// What a capability's templates read.
#[derive(Default)]
pub(super) struct Prompts {
    /// Its prompt, or its question.
    pub(super) prompt: PromptVariables,
    pub(super) system: PromptVariables,
}

/// What a prompt reads.
#[derive(Default)]
pub(super) struct PromptVariables {
    mentioned: BTreeSet<String>,
    /// The variables that the prompt cannot do without, and that only a job's inputs can supply.
    required: BTreeSet<String>,
    /// Such as "prompt" or "question", for messages.
    what: &'static str,
}

pub(super) fn variables(
    what: &'static str,
    text: &str,
    place: &Place,
    findings: &mut Findings,
) -> PromptVariables {
    if text.contains("${{") {
        let hint = "a prompt is a Jinja template: pass the value through `with`, and write {{ NAME }}";
        findings
            .warn(place.near("${{"), fault("`${{ }}` is not an expression here, so the `$` is sent", hint));
    }
    template_variables(what, text, place, findings)
}

pub(super) fn question_variables(text: &str, place: &Place, findings: &mut Findings) -> PromptVariables {
    if text.contains("${{") {
        let hint = "a question is a Jinja template: pass the value through `with`, and write {{ NAME }}";
        findings.error(place.near("${{"), fault("`${{ }}` is not an expression here", hint));
        return PromptVariables::default();
    }
    if text.trim().is_empty() {
        findings.error(place.clone(), fault("the question is empty", "write what the person is to decide"));
    }
    template_variables("question", text, place, findings)
}

fn template_variables(
    what: &'static str,
    text: &str,
    place: &Place,
    findings: &mut Findings,
) -> PromptVariables {
    let tags = tags(text);
    if let Some(tag) = tags.iter().find(|tag| operators(tag) > OPERATORS_MAX) {
        let message = format!("a tag of the {what} has more than {OPERATORS_MAX} operators");
        findings.error(place.near(tag), fault(message, "split it, or move its text out of the tag"));
        return PromptVariables::default();
    }
    let environment = Environment::new();
    let template = environment.template_from_str(text).map_err(|cause| {
        let message = format!("the {what} is not a valid template: {}", cause.detail().unwrap_or_default());
        let hint = "correct it, or put text with braces between {% raw %} and {% endraw %}";
        findings.error(place.line(cause.line().unwrap_or(1), 1), fault(message, hint));
    });
    let mentioned =
        BTreeSet::from_iter(template.iter().flat_map(|template| template.undeclared_variables(false)));
    // The library also reports the names that a template tests for, or sets in a branch.
    let is_in = |tag: &str, words: &str| find_words(tag, &(0..tag.len()), words).is_some();
    let tests = ["if", "elif", "set", "defined", "undefined", "default", "d", "or"];
    let tags: Vec<_> =
        tags.iter().map(|tag| (tag.trim(), tests.iter().any(|test| is_in(tag, test)))).collect();
    let is_required = |name: &&String| {
        let is_provided = *name == "inputs" || Capability::REWORK_INPUTS.contains(&name.as_str());
        // A test comes too late for a name that has been printed already.
        let first = tags.iter().find(|(tag, is_test)| tag == name || *is_test && is_in(tag, name));
        !is_provided
            && !environment.globals().any(|(global, _)| global == *name)
            && !first.is_some_and(|(_, is_test)| *is_test)
    };
    PromptVariables { required: mentioned.iter().filter(is_required).cloned().collect(), mentioned, what }
}

/// What stands within each `{{ }}` and `{% %}`, in order.
fn tags(text: &str) -> Vec<&str> {
    let between =
        |open, close| text.split(close).filter_map(move |part: &str| Some(part.split_once(open)?.1));
    let mut tags: Vec<_> = between("{{", "}}").chain(between("{%", "%}")).collect();
    tags.sort_by_key(|tag| tag.as_ptr());
    tags
}

fn operators(tag: &str) -> usize {
    let words =
        tag.split(|c: char| !c.is_alphabetic()).filter(|word| ["and", "or", "if", "is"].contains(word));
    words.count() + tag.matches(['.', '|', '(', '[', '+', '-', '*', '/', '%', '~']).count()
}

/// Reports each required variable that is not among `inputs`, which belong to `owner`.
pub(super) fn check(
    variables: &PromptVariables,
    inputs: &Shape,
    owner: &str,
    place: &Place,
    findings: &mut Findings,
) {
    for name in variables.required.iter().filter(|name| inputs.field(name).is_none()) {
        let hint = match inputs.fields.is_empty() {
            true => format!("pass `{name}` through `with`"),
            false => format!("pass `{name}` through `with`, or use one of {}", listed(inputs.fields.keys())),
        };
        let what = variables.what;
        let error = fault(format!("the {what} uses `{name}`, which is not an input of `{owner}`"), hint);
        findings
            .error(place.near(&format!("{{{{ {name}")).near(name), error.suggest(name, inputs.fields.keys()));
    }
}

/// Reports each value in a step's `with` that its model would never see, unless it `is_opened` some other way.
pub(super) fn check_unused(
    prompts: &Prompts,
    step: &Step,
    is_opened: impl Fn(&str) -> bool,
    place: &Place,
    severity: Severity,
    findings: &mut Findings,
) {
    let is_mentioned =
        |name: &str| prompts.prompt.mentioned.contains(name) || prompts.system.mentioned.contains(name);
    if findings.has_errors() || is_mentioned("inputs") {
        return;
    }
    let is_appended = |name: &str| Capability::REWORK_INPUTS.contains(&name);
    for name in step.with.keys().filter(|name| !is_mentioned(name) && !is_appended(name) && !is_opened(name))
    {
        let message = format!("the prompt does not use `{name}`, so the model never sees it");
        let hint = format!("write {{{{ {name} }}}} in the prompt, or remove it here");
        findings.add(severity, place.at("with").key(name), fault(message, hint));
    }
}

/// Warns of a declared file that is named like a folder. Only a final `/` tells a model to write several.
pub(super) fn check_files(capability: &Capability, place: &Place, findings: &mut Findings) {
    for (name, path) in &capability.files {
        let last = path.rsplit('/').next().unwrap_or_default();
        if last.starts_with(char::is_lowercase) && !last.contains('.') && !path.starts_with("bin/") {
            let hint = format!("if it is a folder, write `{path}/`");
            findings.warn(
                place.at("files").at(name),
                fault(format!("the model will write `{path}` as one file"), hint),
            );
        }
    }
}
