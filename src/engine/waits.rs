//! What questions and waits have in common: what a new one waits for, and the outputs and files that end one.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{files_in_inputs, model};
use crate::contract::{Capability, Span, Wait, Waiting};
use crate::ledger::Ledger;
use crate::value::{Digest, FileKind, FileRef, Template, Time, decode};
use crate::workflow::run::{Edition, with_inputs};
use crate::{Class, Code, Error, Result};

/// A terminal or a program stays with a run that has a wait which ends this soon.
pub(crate) const SHORT_WAIT: Duration = Duration::from_secs(60);
/// Far more than a person reads. Longer material goes in the step's inputs, which are shown with the question.
const QUESTION_BYTES_MAX: usize = 256 << 10;

/// A file that an answer comes with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AnswerFile {
    pub path: String,
    /// The input at the same path. It stands unless the answer brings another.
    pub start: Option<FileRef>,
}

/// What a job waits for if it starts `now`, apart from the text of a question.
pub(super) fn waiting_of(
    edition: Edition,
    contract: &Value,
    capability: &Capability,
    now: Time,
) -> Result<Waiting> {
    // The host's limit on a job's time is for work, so only the step's own `timeout` counts here.
    let mut waiting =
        Waiting { due: capability.timeout.map(|timeout| now.plus(timeout.0)), ..Waiting::default() };
    let fill = |template: &str| {
        let object = |value: &Value| value.as_object().cloned().unwrap_or_default();
        let settings = object(&contract["settings"]);
        let scope = object(&contract["settings"]["scope"]);
        Template::new(template).render(&with_inputs(edition, scope, &object(&contract["inputs"]), &settings))
    };
    match &capability.wait {
        None => {}
        Some(Wait::Signal(name)) => waiting.signal = Some(name.clone()),
        Some(Wait::For(template)) => {
            let span = fill(template).and_then(|text| text.trim().parse::<Span>());
            waiting.due = Some(now.plus(span.map_err(|error| error.within("`wait`"))?.0));
        }
        Some(Wait::Until(template)) => {
            let time = fill(template).and_then(|text| text.trim().parse());
            waiting.due = Some(time.map_err(|error| error.within("`until`"))?);
        }
    }
    Ok(waiting)
}

/// An answer's or a signal's output with the schema's defaults filled in, if it fits that schema.
pub(super) fn complete_output(capability: &Capability, given: Option<Value>) -> Result<Option<Value>> {
    let Some(schema) = &capability.output else { return Ok(given) };
    let mut output = given.unwrap_or_else(|| Map::new().into());
    schema.fill_defaults(&mut output);
    schema.validate(&output, "/output")?;
    Ok(Some(output))
}

/// The files that a question's contract declares, by name.
pub(super) fn starting_files(contract: &Value) -> BTreeMap<String, AnswerFile> {
    let mut inputs = contract["inputs"].as_object().cloned().unwrap_or_default();
    // An earlier answer's file has the same path, but the person must see what this round has produced.
    for name in Capability::REWORK_INPUTS {
        inputs.remove(name);
    }
    let given = files_in_inputs(&inputs);
    let mut files = BTreeMap::new();
    for (name, declared) in contract["outputs"].as_object().into_iter().flatten() {
        let Some(path) = declared["path"].as_str() else { continue };
        let start = given.iter().find(|file| file.path.trim_end_matches('/') == path.trim_end_matches('/'));
        files.insert(name.clone(), AnswerFile { path: path.to_owned(), start: start.cloned() });
    }
    files
}

/// A question with the job's inputs filled in. It blocks. A small file that the last step produced is in `unsent`,
/// since one commit ends that step and asks the question.
pub(super) fn question_text(
    ledger: &Ledger,
    unsent: &HashMap<Digest, Vec<u8>>,
    template: &str,
    contract: &Value,
) -> Result<String> {
    let too_large = || {
        Error::new(Code::TooLarge, format!("a question is limited to {} KiB", QUESTION_BYTES_MAX >> 10))
            .with_hint("leave long material out of `ask`; the step's inputs are shown with the question")
    };
    // The template turns any error into its own, but a fault of the ledger must be tried again.
    let mut fault = None;
    let mut read = |file: &FileRef| {
        if file.kind == FileKind::Folder {
            return Ok(file.path.clone());
        }
        let bytes = match unsent.get(&file.sha256) {
            Some(bytes) => bytes.clone(),
            None => ledger.read_artifact_start(&file.sha256, QUESTION_BYTES_MAX as u64 + 1).inspect_err(
                |error| {
                    if matches!(error.code().class(), Class::Fault | Class::Unavailable) {
                        fault = Some(error.clone());
                    }
                },
            )?,
        };
        if bytes.len() > QUESTION_BYTES_MAX {
            return Err(too_large());
        }
        Ok(decode(&bytes).map_err(|error| error.within(&file.path))?.into_owned())
    };
    let inputs = contract["inputs"].as_object().cloned().unwrap_or_default();
    let filled = model::fill_template(template, &inputs, &mut read);
    let text = filled.map_err(|error| fault.unwrap_or_else(|| error.within("`ask`")))?;
    if text.len() > QUESTION_BYTES_MAX {
        return Err(too_large());
    }
    Ok(text.trim_end().to_owned())
}
