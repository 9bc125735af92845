//! A question as people see it, and the commit that answers it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::runner::take_back;
use super::waits::{AnswerFile, complete_output, starting_files};
use super::{Supervisor, off_thread};
use crate::contract::{Action, Actor, Capability, Command, Id, Job, Outcome, Phase, Waiting};
use crate::error::listed;
use crate::ledger::{Attachments, Commit, Ledger};
use crate::value::{self, FileRef, Schema, Time, is_default};
use crate::{Code, Error, Result};

/// The one field of an answer that has no schema, as a command's printed text is.
const TEXT: &str = "text";

/// What a job asks a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Question {
    pub text: String,
    /// Whether it still takes an answer.
    pub open: bool,
    /// The job's inputs, to be shown with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Map<String, Value>,
    /// What the answer's output must fit. Without one, any will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema: Option<Schema>,
    /// The files that the answer comes with, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, AnswerFile>,
    /// When it times out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: Option<Time>,
    /// The output that the job then takes. Without one, it fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Option<Value>,
    /// Why the caller may not answer it, if it is open and they may not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusal: Option<Error>,
}

/// One thing that a terminal or a form asks for.
pub(crate) struct AnswerField<'a> {
    /// `None` for the whole output, if the schema names no properties.
    pub name: Option<&'a str>,
    pub types: Vec<&'a str>,
    pub is_required: bool,
    /// The field's own part of the schema.
    schema: &'a Value,
}

/// An answer as it was given.
pub(crate) struct Answer {
    pub job_id: Id,
    pub output: Option<Value>,
    pub files: BTreeMap<String, FileRef>,
    pub attachments: Attachments,
    pub reason: String,
    pub key: Option<String>,
}

impl Question {
    /// What the job asks or has asked, as `actor` sees it. It blocks.
    pub(crate) fn of(ledger: &Ledger, job: &Job, actor: &Actor) -> Result<Option<Self>> {
        let Some(waiting) = Waiting::of(job) else { return Ok(None) };
        let open = job.status.phase == Phase::Started && !waiting.is_over(ledger.now());
        let Some(text) = waiting.question else { return Ok(None) };
        let contract = job.contract()?;
        let capability = ledger.capability(contract["capability"].as_str().unwrap_or_default())?;
        Ok(Some(Self {
            text,
            open,
            inputs: contract["inputs"].as_object().cloned().unwrap_or_default(),
            schema: capability.output.clone(),
            files: starting_files(contract),
            due: waiting.due,
            default: capability.default.clone(),
            refusal: if open { ledger.refusal_to_answer(job, actor)? } else { None },
        }))
    }

    /// What to ask for.
    pub(crate) fn fields(&self) -> Vec<AnswerField<'_>> {
        AnswerField::all(self.schema.as_ref())
    }

    /// The output that these texts make, one for each of [`Question::fields`]. An empty one is left out.
    pub(crate) fn output_from(&self, texts: &[String]) -> Result<Value> {
        let mut output = Map::new();
        for (field, text) in self.fields().iter().zip(texts).filter(|(_, text)| !text.is_empty()) {
            let typed = value::typed(text, &field.types).map_err(|error| error.within(field.label()))?;
            let Some(name) = field.name else { return Ok(typed) };
            output.insert(name.to_owned(), typed);
        }
        Ok(output.into())
    }
}

impl AnswerField<'_> {
    fn all(schema: Option<&Schema>) -> Vec<AnswerField<'_>> {
        let Some(schema) = schema else {
            let types = vec!["string"];
            return vec![AnswerField { name: Some(TEXT), types, is_required: false, schema: &Value::Null }];
        };
        let source = schema.source();
        let Some(properties) = source["properties"].as_object() else {
            let types = schema.types_at([""; 0]);
            return vec![AnswerField { name: None, types, is_required: true, schema: source }];
        };
        let required = source["required"].as_array().map_or(&[][..], Vec::as_slice);
        let mut fields = Vec::new();
        for (name, property) in properties {
            fields.push(AnswerField {
                name: Some(name),
                types: schema.property_types(name),
                is_required: required.iter().any(|other| other == name) && property.get("default").is_none(),
                schema: property,
            });
        }
        fields
    }

    pub fn label(&self) -> &str {
        self.name.unwrap_or("answer")
    }

    pub fn description(&self) -> Option<&str> {
        self.schema["description"].as_str()
    }

    /// The only values that it takes, as they are typed. Empty if they cannot be listed.
    pub fn choices(&self) -> Vec<String> {
        match self.schema["enum"].as_array() {
            Some(members) => members.iter().map(as_typed).collect(),
            None if self.types == ["boolean"] => vec!["true".into(), "false".into()],
            None => Vec::new(),
        }
    }

    /// What it takes, in a few words, such as `integer, at most 60`.
    pub fn summary(&self) -> String {
        let choices = self.choices();
        let mut parts = vec![if choices.is_empty() { self.types.join(" or ") } else { choices.join(" | ") }];
        for (keyword, words) in [("minimum", "at least"), ("maximum", "at most"), ("default", "by default")] {
            if let Some(bound) = self.schema.get(keyword) {
                parts.push(format!("{words} {}", as_typed(bound)));
            }
        }
        if !self.is_required && self.schema.get("default").is_none() {
            parts.push("optional".into());
        }
        parts.retain(|part| !part.is_empty());
        parts.join(", ")
    }
}

impl Supervisor {
    /// The commit of an answer in `actor`'s name, with its files measured, or the reason that it does not fit.
    pub async fn answer_commit(&self, actor: &Actor, answer: Answer) -> Result<Commit> {
        let Answer { job_id, output, mut files, attachments, reason, key } = answer;
        let job = self.ledger.job_async(&job_id).await?;
        let ledger = self.ledger.clone();
        let asked = job.clone();
        let answerer = actor.clone();
        let refusal = off_thread(move || ledger.refusal_to_answer(&asked, &answerer)).await?;
        let waiting = Waiting::of(&job).unwrap_or_default();
        // The ledger knows a repeat by its key, although the first answer has closed the job.
        let may_be_repeat = key.is_some() && waiting.question.is_some() && job.status.phase.is_closed();
        if let Some(refusal) = refusal.filter(|_| !may_be_repeat) {
            return Err(refusal);
        }
        if job.status.phase == Phase::Started && waiting.is_over(self.ledger.now()) {
            return Err(Waiting::too_late(&job));
        }

        let contract = job.contract()?;
        let capability =
            self.ledger.capability_async(contract["capability"].as_str().unwrap_or_default()).await?;
        let still_open = |error: Error| match error.code() {
            Code::SchemaViolation => {
                error.with_hint(format!("the question stays open; {}", wanted(&capability)))
            }
            _ => error,
        };
        require_known_fields(&capability, output.as_ref()).map_err(still_open)?;
        let output = complete_output(&capability, output).map_err(still_open)?;
        for (name, file) in starting_files(contract) {
            if let Some(start) = file.start {
                files.entry(name).or_insert(start);
            }
        }
        let outcome =
            Outcome { output: output.or_else(|| Some(Map::new().into())), files, ..Outcome::default() };
        let host = self.runner.host();
        let measured = take_back(&self.ledger, &host.limits, &job, &capability, outcome, &attachments).await;
        let command =
            Command { key, ..Command::new(&job_id, Action::Answer(measured.map_err(still_open)?), reason) };
        Ok(Commit { attachments, ..Commit::new(actor) }.with(command))
    }
}

/// Refuses a field that the schema does not name, unless it says that there may be others. A misspelt optional
/// field would otherwise leave its default in force, against what the person meant.
fn require_known_fields(capability: &Capability, output: Option<&Value>) -> Result<()> {
    let (Some(schema), Some(Value::Object(given))) = (&capability.output, output) else { return Ok(()) };
    let has = |keyword: &&str| schema.source().get(keyword).is_some();
    let may_have_others = ["additionalProperties", "patternProperties"].iter().any(has);
    if !has(&"properties") || may_have_others {
        return Ok(());
    }
    match given.keys().find(|name| !schema.mentions(name)) {
        Some(name) => {
            Err(Schema::violation(vec![("/output".into(), format!("the question has no field `{name}`"))]))
        }
        None => Ok(()),
    }
}

/// Says what an answer to such a question must have.
fn wanted(capability: &Capability) -> String {
    let fields = AnswerField::all(capability.output.as_ref());
    let fields = fields.iter().map(|field| format!("{} ({})", field.label(), field.summary()));
    let files = capability.files.keys().map(|name| format!("the file {name}"));
    format!("answer again with {}", listed(fields.chain(files)))
}

fn as_typed(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
