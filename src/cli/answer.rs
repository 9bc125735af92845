//! `jobledger answer`, and a question as the other commands show it.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::{Map, Value};

use super::text::{BOLD, DIM, OPEN, Styled, Text, brief, time};
use super::{Context, drive::summary, finish, inputs};
use crate::api::{AnswerQuestion, Client, Files, GetRun, GetStatus};
use crate::contract::Id;
use crate::engine::{Question, review::value_text};
use crate::value::{Schema, quoted};
use crate::{Code, Error, Result, error::listed, ledger::At};

/// Answer a question that a run has asked
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger review morning-1.length.1
  jobledger answer morning-1.length.1 minutes=15
  jobledger answer post-7.edit.1 --file draft=draft.md")]
pub(super) struct AnswerArgs {
    /// The job's id
    job: Id,
    /// A field of the answer, read as the question's schema types it
    #[arg(value_name = "KEY=VALUE")]
    values: Vec<String>,
    /// The answer, in JSON or YAML; - is standard input. KEY=VALUE overrides its fields
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A file that the question declares. One that is left out stays as it was given
    #[arg(long, value_name = "NAME=PATH")]
    file: Vec<String>,
    /// A note for whoever audits this later
    #[arg(long, short = 'm', value_name = "TEXT")]
    reason: Option<String>,
    /// An idempotency key: the same command again returns its first result
    #[arg(long)]
    key: Option<String>,
}

impl AnswerArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let status = client.send(GetStatus::new(&self.job, At::Latest));
        let question = status.map_err(|error| naming_questions(&client, &self.job, error))?.question;
        let schema = question.and_then(|question| question.schema);
        let mut stored = client.files()?;
        let output = self.read_output(schema.as_ref(), &mut stored)?;
        let files = finish::store(&self.file, &mut stored)?;
        let request = AnswerQuestion { job_id: self.job, output, files, reason: self.reason, key: self.key };
        let written = client.send_with(request, stored)?;
        context.out.print(&written, |text| {
            text.add("answered ").line((&written.status.job_id).styled(BOLD));
            if let Some(run_id) = written.status.run_id.clone()
                && let Ok(run) = client.send(GetRun { run_id, wait: None })
            {
                summary::render_resume(text, context, &run);
            }
        });
        Ok(())
    }

    fn read_output(&self, schema: Option<&Schema>, stored: &mut Files) -> Result<Option<Value>> {
        let mut output = None;
        if let Some(path) = &self.output {
            let mut document = inputs::document(path)?;
            if let Some(schema) = schema {
                inputs::store_files(&mut document, schema, inputs::folder_of(path), Some(stored))?;
            }
            output = Some(document);
        }
        if self.values.is_empty() {
            return Ok(output);
        }
        let mut output = output.unwrap_or_else(|| Map::new().into());
        let Value::Object(fields) = &mut output else {
            return Err(Error::new(Code::BadInput, "KEY=VALUE needs --output to hold an object")
                .with_hint("give the whole answer in the file"));
        };
        let mut seen = HashSet::new();
        for pair in &self.values {
            let (key, text) = inputs::pair(pair).map_err(|error| {
                let first =
                    schema.and_then(|schema| schema.source()["properties"].as_object()?.keys().next());
                error.with_hint(format!(
                    "name its field, as in {}={}",
                    first.map_or("text", String::as_str),
                    quoted(pair)
                ))
            })?;
            if !seen.insert(key) {
                return Err(Error::new(Code::BadInput, format!("{key} is given twice"))
                    .with_hint(format!("give it once; a list is written '{key}=[\"a\", \"b\"]'")));
            }
            let types = schema.map(|schema| schema.property_types(key)).unwrap_or_default();
            fields.insert(key.to_owned(), inputs::typed(text, &types).map_err(|error| error.within(key))?);
        }
        if let Some(schema) = schema {
            inputs::store_files(&mut output, schema, "".as_ref(), Some(stored))?;
        }
        Ok(Some(output))
    }
}

/// The question and its inputs. Their lines are indented, so that none can pass for a heading.
pub(super) fn render(text: &mut Text, job_id: &Id, question: &Question) {
    text.line(format_args!("{job_id} {}", if question.open { "asks" } else { "asked" }).styled(BOLD));
    indented(text, &question.text);
    for (name, input) in &question.inputs {
        text.line("").line(name.styled(DIM));
        indented(text, &value_text(input));
    }
}

/// What an answer to an open question needs, and what happens without one.
pub(super) fn render_wanted(text: &mut Text, question: &Question) {
    if !question.open {
        return;
    }
    let mut rows = Vec::new();
    for field in question.fields() {
        let description = field.description().unwrap_or_default();
        rows.push(vec![field.label().plain(), field.summary().plain(), description.styled(DIM)]);
    }
    for (name, file) in &question.files {
        let start = match &file.start {
            Some(start) => format!("it starts as `jobledger artifact get {}`", start.sha256),
            None => String::new(),
        };
        rows.push(vec![name.plain(), format_args!("the file {}", file.path).plain(), start.styled(DIM)]);
    }
    text.line("").table(&["ANSWER", "TAKES", ""], rows);
    if let Some(due) = question.due {
        let then =
            question.default.as_ref().map_or("fails".into(), |default| format!("takes {}", brief(default)));
        text.line("").add("With no answer by ").add(time(due)).line(format_args!(", the step {then}"));
    }
}

/// The command that answers an open question.
pub(super) fn render_next(text: &mut Text, context: &Context, job_id: &Id, question: &Question) {
    if !question.open {
        return;
    }
    if let Some(refusal) = &question.refusal {
        text.line("").line(format_args!("You cannot answer it: {}", refusal.message()).styled(OPEN));
    }
    let mut command = format!("  jobledger answer {}", quoted(job_id.as_str()));
    for field in question.fields() {
        match field.name {
            Some(name) => command += &format!(" {}=VALUE", quoted(name)),
            None => command += " --output FILE",
        }
    }
    for (name, file) in &question.files {
        command += &format!(" --file {}", quoted(&format!("{name}={}", file.path)));
    }
    command.extend(context.ledger_option().map(|name| format!(" --ledger {}", quoted(name))));
    text.line("").line("NEXT".styled(DIM)).line(command);
}

/// If `typed` is a run or one of its steps rather than a job, the hint names that run's open questions.
fn naming_questions(client: &Client, typed: &Id, error: Error) -> Error {
    if error.code() != Code::UnknownJob {
        return error;
    }
    let typed = typed.as_str();
    let starts = typed.rmatch_indices('.').map(|(end, _)| &typed[..end]);
    for run_id in [typed].into_iter().chain(starts).filter_map(|start| Id::new(start).ok()) {
        if let Ok(run) = client.send(GetRun { run_id, wait: None })
            && !run.questions.is_empty()
        {
            return error.with_hint(format!("name the question's job: {}", listed(run.questions.keys())));
        }
    }
    error
}

fn indented(text: &mut Text, body: &str) {
    for line in body.lines() {
        text.add("  ").line(line);
    }
}
