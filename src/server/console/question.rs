//! A question on its job's page, with a form that is made from its schema, and its row in the inbox.
//!
//! The form is in no part of the page that the script replaces, so nothing that a person has typed is lost.

use maud::{Markup, html};

use super::context::{PageContext, path_of, redirect};
use super::parts::{ago, clip, exact, refusal, run_link, text};
use super::{files, job};
use crate::api::{AnswerQuestion, GetStatus, Unanswered};
use crate::contract::Id;
use crate::engine::{AnswerField, AnswerFile, Question, review::value_text};
use crate::ledger::At;
use crate::server::exchange::Reply;
use crate::value::{FileKind, FileRef};
use crate::{Error, Result};

/// A larger file would not fit in a form, and is answered from the command line.
const EDITED_BYTES_MAX: u64 = 16 << 10;
const ROW_BYTES_MAX: usize = 300;
const INPUT_BYTES_MAX: usize = 64 << 10;

/// Takes the form's answer, or shows the page again with what was typed and why it was refused.
pub(super) fn answer(context: &PageContext) -> Result<Reply> {
    let job_id: Id = context.subject()?;
    match send_answer(context, &job_id) {
        Ok(()) => Ok(redirect(&path_of("jobs", &job_id))),
        Err(error) => job::page(context, Some(&error)),
    }
}

pub(super) fn section(
    context: &PageContext,
    job_id: &Id,
    question: &Question,
    refused: Option<&Error>,
) -> Markup {
    html! {
        section #question {
            h2 { "Question" }
            p.prose { strong { (text(&question.text)) } }
            @if question.open {
                @for (name, input) in &question.inputs {
                    @if let Some(file) = FileRef::from_value(input) { (files::preview(context, name, &file, true)) }
                    @else { dl.fields { dt { (text(name)) } dd { (text(clip(&value_text(input), INPUT_BYTES_MAX).0)) } } }
                }
                @if let Some(error) = refused { (refusal("Nothing was recorded:", error)) }
                (form(context, job_id, question))
            }
        }
    }
}

pub(super) fn row(Unanswered { job, question }: &Unanswered, context: &PageContext) -> Markup {
    let path = path_of("jobs", &job.job_id);
    let (start, has_more) = clip(&question.text, ROW_BYTES_MAX);
    html! {
        li {
            .grow {
                p { a href=(path) { (text(start)) @if has_more { "…" } } }
                p.dim {
                    (text(job.job_id.as_str()))
                    @if let Some(run_id) = &job.run_id { " · run " (run_link(run_id)) }
                    " · " (ago(job.updated_at, context))
                    @if let Some(refusal) = &question.refusal { " · " (text(refusal.message())) }
                }
            }
            a.button href=(path) tabindex="-1" { @if question.refusal.is_none() { "Answer" } @else { "View" } }
        }
    }
}

fn send_answer(context: &PageContext, job_id: &Id) -> Result<()> {
    let mut request = AnswerQuestion::new(job_id, serde_json::Value::Null);
    let Some(question) = context.send(GetStatus::new(job_id, At::Latest))?.question else {
        // The refusal says what the job is instead.
        return context.send(request).map(drop);
    };
    let texts: Vec<_> =
        (0..question.fields().len()).map(|index| typed(context, &field_name(index))).collect();
    request.output = Some(question.output_from(&texts)?);
    let mut stored = context.client.files()?;
    for (index, (name, file)) in question.files.iter().enumerate() {
        let Some(before) = editable_text(context, file) else { continue };
        let mut after = typed(context, &file_name(index));
        if before.contains("\r\n") {
            after = after.replace('\n', "\r\n");
        }
        if after != before || file.start.is_none() {
            let edited = stored.add_bytes(&file.path, after.as_bytes())?;
            let kind = file.start.as_ref().map_or(FileKind::File, |start| start.kind);
            request.files.insert(name.clone(), FileRef { kind, ..edited });
        }
    }
    context.client.send_with(request, stored).map(drop)
}

fn form(context: &PageContext, job_id: &Id, question: &Question) -> Markup {
    let is_sent_back = context.form.text("action").is_some();
    html! {
        form.card method="post" action=(path_of("jobs", job_id)) {
            h2 { "Your answer" }
            @if let Some(refusal) = &question.refusal { p.dim { "You cannot answer it: " (text(refusal.message())) "." } }
            @else {
                @for (index, field) in question.fields().iter().enumerate() { (control(context, index, field)) }
                @for (index, (name, file)) in question.files.iter().enumerate() {
                    @if let Some(start) = editable_text(context, file) {
                        label {
                            (text(name)) " " span.dim { (text(&file.path)) }
                            // A browser drops one line break at the start of a text area.
                            textarea name=(file_name(index)) rows="12" { "\n" @if is_sent_back { (typed(context, &file_name(index))) } @else { (start) } }
                        }
                    } @else {
                        p.dim { "The file " code { (text(&file.path)) } " cannot be edited here. To replace it, use " code { "jobledger answer JOB --file " (text(name)) "=PATH" } "." }
                    }
                }
                .buttons { button.primary name="action" value="answer" { "Answer" } }
            }
            @if let Some(due) = question.due {
                p.dim {
                    "With no answer by " (exact(due)) " UTC, the step "
                    @if let Some(default) = &question.default { "takes " code { (text(default.to_string())) } "." } @else { "fails." }
                }
            }
        }
    }
}

fn control(context: &PageContext, index: usize, field: &AnswerField) -> Markup {
    let name = field_name(index);
    let sent = typed(context, &name);
    let choices = field.choices();
    let is_number =
        !field.types.is_empty() && field.types.iter().all(|kind| ["integer", "number"].contains(kind));
    html! {
        label {
            (text(field.label())) " " span.dim { (text(field.description().unwrap_or_default())) " (" (text(field.summary())) ")" }
            @if !choices.is_empty() {
                select name=(name) required[field.is_required] {
                    option value="" {}
                    @for choice in &choices { option value=(choice) selected[*choice == sent] { (choice) } }
                }
            } @else if is_number { input name=(name) inputmode="decimal" required[field.is_required] value=(sent); }
            @else { textarea name=(name) rows="2" required[field.is_required] { "\n" (sent) } }
        }
    }
}

/// The text that a file starts with, if a form can hold it.
fn editable_text(context: &PageContext, file: &AnswerFile) -> Option<String> {
    let Some(start) = &file.start else {
        return if file.path.ends_with('/') { None } else { Some(String::new()) };
    };
    if start.kind == FileKind::Folder || start.size.is_none_or(|size| size > EDITED_BYTES_MAX) {
        return None;
    }
    let mut bytes = Vec::new();
    context.client.copy_artifact(&start.sha256, &mut bytes).ok()?;
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// What the form holds under a name, with a browser's line endings undone.
fn typed(context: &PageContext, name: &str) -> String {
    context.form.text(name).unwrap_or_default().replace("\r\n", "\n")
}

fn field_name(index: usize) -> String {
    format!("field-{index}")
}

fn file_name(index: usize) -> String {
    format!("file-{index}")
}
