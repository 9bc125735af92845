//! What a model is told of a call: its output and files, why it failed, or who rejected it.

use std::fmt::Write;

use serde_json::Value;

use super::media::{Media, MediaType};
use super::message::{Content, Mask, ToolResult};
use super::settings::Model;
use crate::Result;
use crate::contract::{self, ApprovalState, CallResult, Id, Job, Outcome};
use crate::ledger::{At, Filter, Ledger};
use crate::value::{FileKind, FileRef};

/// About 16,000 tokens, so that a few long results do not fill a context.
const RESULT_BYTES_DEFAULT: usize = 64 << 10;
/// The files that are attached to one result, and the size of each: 5 MiB once it is encoded. Every later
/// turn sends them again. The others are only named.
const MEDIA_MAX: usize = 8;
const MEDIA_BYTES_MAX: u64 = (5 << 20) / 4 * 3;

/// Reads the results of calls for one model.
pub(super) struct ResultReader<'a> {
    pub ledger: &'a Ledger,
    pub model: &'a Model,
    pub mask: Mask<'a>,
}

/// A result before it is cut to length.
#[derive(Default)]
struct Report {
    paragraphs: Vec<String>,
    /// Each has the path by which the model can give it to a tool.
    files: Vec<FileRef>,
    is_error: bool,
}

impl ResultReader<'_> {
    /// The result of the call at `index` among those of the turn with this number.
    pub fn read(&self, turn: u32, index: usize, result: &CallResult) -> Result<ToolResult> {
        let report = match result {
            CallResult::Refused(reason) => Report::error(format!("The call was not made: {reason}")),
            CallResult::Job(job_id) => {
                self.report(job_id, &|file| CallResult::path_of(turn, index + 1, file))?
            }
        };
        let mut text = (self.mask)(report.paragraphs.join("\n\n"));
        // Providers refuse a blank text.
        if text.trim().is_empty() {
            text = "The call succeeded, and has no output.".to_owned();
        }
        let mut text = cut(text, self.model.result_bytes.unwrap_or(RESULT_BYTES_DEFAULT));
        let media = self.media_among(&report.files)?;
        for file in &media {
            _ = write!(text, "\n{}", file.label());
        }
        Ok(ToolResult { content: Content::with_media(&text, media), is_error: report.is_error })
    }

    fn report(&self, job_id: &Id, path_of: &dyn Fn(&FileRef) -> String) -> Result<Report> {
        let job = self.ledger.job(job_id)?;
        let approval = &job.status.approval;
        if approval.state == ApprovalState::Rejected {
            let actor = approval.actor.as_deref().unwrap_or_default();
            let reason = approval.reason.as_deref().unwrap_or_default();
            return Ok(Report::error(format!("The call was not made. {actor} rejected it: {reason}")));
        }
        let Some(outcome) = self.ledger.outcome(job_id)? else {
            return Ok(Report::error(format!("The call did not finish: {}", self.why_cancelled(job_id)?)));
        };
        let mut report = Report::of(&outcome, path_of);
        if let Some(inputs) = self.amended_inputs(&job)? {
            report.paragraphs.insert(0, format!("The arguments were changed before approval, to: {inputs}"));
        }
        Ok(report)
    }

    fn why_cancelled(&self, job_id: &Id) -> Result<String> {
        let kind = Some(contract::EventType::Cancelled);
        let events = self.ledger.log(&Filter { kind, limit: Some(1), ..Filter::of(job_id) })?.events;
        Ok(match events.first().map(|event| (&event.content, &event.reason)) {
            Some((contract::Content::Cancel { failure }, _)) => failure.message.clone(),
            Some((_, reason)) => format!("cancelled: {reason}"),
            None => "it has no result".to_owned(),
        })
    }

    /// The inputs that an approved job ran with, if they are not those that the model gave.
    fn amended_inputs(&self, job: &Job) -> Result<Option<Value>> {
        if job.status.approval.state != ApprovalState::Valid {
            return Ok(None);
        }
        let created = self.ledger.job_at(job.id(), At::Revision(1))?;
        let inputs = &job.contract()?["inputs"];
        Ok((*inputs != created.contract()?["inputs"]).then(|| inputs.clone()))
    }

    fn media_among(&self, files: &[FileRef]) -> Result<Vec<Media>> {
        let mut media: Vec<Media> = Vec::new();
        if self.model.media == Some(false) {
            return Ok(media);
        }
        for file in files {
            if media.len() == MEDIA_MAX {
                break;
            }
            let fits = file.kind != FileKind::Folder && file.size.is_some_and(|size| size <= MEDIA_BYTES_MAX);
            if !fits || media.iter().any(|attached| attached.path == file.path) {
                continue;
            }
            let start = self.ledger.read_artifact_start(&file.sha256, MediaType::SIGNATURE_BYTES)?;
            if MediaType::of(&start).is_some() {
                media.extend(Media::of(file, &self.ledger.read_artifact(&file.sha256)?));
            }
        }
        Ok(media)
    }
}

impl Report {
    fn error(text: String) -> Self {
        Self { paragraphs: vec![text], files: Vec::new(), is_error: true }
    }

    fn of(outcome: &Outcome, path_of: &dyn Fn(&FileRef) -> String) -> Self {
        let mut report = Self { is_error: outcome.failure.is_some(), ..Self::default() };
        if let Some(failure) = &outcome.failure {
            report.paragraphs.push(format!("The call failed: {}", failure.message));
            if !failure.log.trim().is_empty() {
                report.paragraphs.push(format!("The end of its log:\n{}", failure.log));
            }
        }
        let mut output = outcome.output.clone().unwrap_or_default();
        report.name_files(&mut output, path_of);
        match &output {
            Value::Null => {}
            Value::Object(fields) if fields.is_empty() => {}
            Value::Object(fields)
                if fields.len() == 1
                    && let Some(Value::String(text)) = fields.get("text") =>
            {
                report.paragraphs.push(text.clone());
            }
            other => report.paragraphs.push(other.to_string()),
        }
        if !outcome.files.is_empty() {
            let mut files = crate::value::to_value(&outcome.files);
            report.name_files(&mut files, path_of);
            report.paragraphs.push(format!("The paths of its files: {files}"));
        }
        report.paragraphs.retain(|paragraph| !paragraph.is_empty());
        report
    }

    /// Replaces each file in `value` by its path, since a model never names a file by a digest.
    fn name_files(&mut self, value: &mut Value, path_of: &dyn Fn(&FileRef) -> String) {
        match (FileRef::from_value(value), value) {
            (Some(file), value) => {
                let path = path_of(&file);
                *value = path.as_str().into();
                self.files.push(FileRef { path, ..file });
            }
            (None, Value::Object(fields)) => {
                fields.values_mut().for_each(|field| self.name_files(field, path_of))
            }
            (None, Value::Array(items)) => items.iter_mut().for_each(|item| self.name_files(item, path_of)),
            (None, _) => {}
        }
    }
}

/// Takes out the middle of a text that is over `bytes_max`. Its end stays, since a log's cause and a result's
/// files are there.
fn cut(text: String, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        return text;
    }
    let head = &text[..text.floor_char_boundary(bytes_max / 4 * 3)];
    let tail = &text[text.ceil_char_boundary(text.len() - bytes_max / 4)..];
    let left_out = text.len() - head.len() - tail.len();
    format!(
        "{head}\n[This result is too long: {left_out} of its {} bytes are left out here.]\n{tail}",
        text.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_cut_only_past_the_limit_and_between_characters() {
        assert_eq!(cut("海と潮と".into(), 12), "海と潮と");
        assert_eq!(
            cut("海と潮と波と風".into(), 16),
            "海と潮と\n[This result is too long: 6 of its 21 bytes are left out here.]\n風"
        );
    }
}
