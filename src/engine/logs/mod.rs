//! The logs of a job or a run as one series of pages: what finished jobs have stored, and then the live output
//! of those at work. A reader who follows a job to its end passes from the one to the other with no repeat.

mod cursor;
mod left_behind;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::runner::live::Channel;
use crate::contract::{Content, Event, Id, Job, Outcome, Phase, Pin, RunState, SnapshotKind};
use crate::ledger::{Filter, Ledger, LivePiece, live_key};
use crate::value::FileRef;
use crate::{Code, Error, Result};
pub(crate) use cursor::LogCursor;
use cursor::{JobCursor, Place};
pub(super) use left_behind::{attach_live_output, keep_output_of_cancelled_jobs};

/// How many finished jobs one page may have, and how much of their results it holds in memory.
const PAGE_JOBS_MAX: usize = 200;
const PAGE_RESULT_BYTES_MAX: usize = 16 << 20;
/// How much of a stored log is shown. A worker's can be of any size.
const STORED_BYTES_MAX: u64 = 16 << 20;
/// The name under which the JSON result of a command or an MCP server's tool is shown. No log holds it.
const OUTPUT: &str = "output";
/// A model's logs that repeat its others as JSON. They are read only if asked for by name.
const TRANSCRIPTS: [&str; 2] = ["messages", "requests"];
/// A model's system prompt, which is shown before the channels.
const SYSTEM: &str = "system";

/// A stretch of the logs of a job or a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogPage {
    pub entries: Vec<LogEntry>,
    /// The `after` of the next page.
    pub next: String,
    /// The page is full, so the next one can be had at once.
    pub more: bool,
    /// Nothing follows: the job has ended, or the run has ended or stopped.
    pub done: bool,
}

/// Some text of one log. It goes on where that log's previous entry ended, perhaps within a line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogEntry {
    pub job_id: Id,
    /// Such as `stdout`, `stderr`, `prompt`, `reasoning`, `reply` or `actions`.
    pub log: String,
    pub text: String,
}

/// Reads one page.
pub(crate) struct LogReader<'a> {
    ledger: &'a Ledger,
    /// The names of the logs that are wanted, if not the usual ones.
    only: Option<Vec<&'a str>>,
    entries: Vec<LogEntry>,
    room_bytes: usize,
    /// Something was left for the next page.
    is_full: bool,
}

/// The text of a finished job's log.
enum Stored<'o> {
    File(&'o FileRef),
    Text(String),
}

impl<'a> LogReader<'a> {
    /// A reader of about `max_bytes` of text. `only` lists the names of the logs to read, with commas.
    pub fn new(ledger: &'a Ledger, only: Option<&'a str>, max_bytes: usize) -> Self {
        let only = only.map(|names| names.split(',').map(str::trim).collect());
        Self { ledger, only, entries: Vec::new(), room_bytes: max_bytes.max(1), is_full: false }
    }

    /// The page of the job or run `id` that begins at `cursor`.
    pub fn read(mut self, id: &Id, mut cursor: LogCursor) -> Result<LogPage> {
        // This is asked first, since all that a job or a run stores is stored by then.
        let has_stopped = self.has_stopped(id)?;
        self.read_finished(id, &mut cursor)?;
        if !self.is_full {
            self.read_live(id, &mut cursor)?;
        }
        let more = self.is_full;
        Ok(LogPage { entries: self.entries, next: cursor.to_text(), more, done: has_stopped && !more })
    }

    fn has_stopped(&self, id: &Id) -> Result<bool> {
        if let Some(run) = self.ledger.run(id)? {
            // A cancel is recorded at once. The driver then stops the jobs, and stores their logs.
            let is_stopping = run.state == RunState::Cancelled && self.ledger.has_driver(id)?;
            return Ok(!is_stopping && !matches!(run.state, RunState::Running | RunState::Waiting));
        }
        let job = match self.ledger.job(id) {
            Err(error) if error.code() == Code::UnknownJob => {
                return Err(Error::new(Code::UnknownJob, format!("there is no job or run `{id}`"))
                    .with_hint("`jobledger jobs` and `jobledger runs` list them"));
            }
            job => job?,
        };
        match &job.status.run_id {
            Some(run_id) if job.status.phase == Phase::Cancelled && !has_stored_logs(&job) => {
                Ok(self.ledger.live_parts(id)?.is_empty() || !self.ledger.has_driver(run_id)?)
            }
            Some(_) | None => Ok(job.status.phase.is_closed()),
        }
    }

    /// Reads the jobs that have finished since the cursor, in that order.
    fn read_finished(&mut self, id: &Id, cursor: &mut LogCursor) -> Result<()> {
        let filter = Filter { after: Some(cursor.position), limit: Some(PAGE_JOBS_MAX), ..Filter::of(id) };
        let is_finish = |event: &Event| Ok(matches!(event.content, Content::Finish { .. }));
        let page = self.ledger.log_kept(&filter, PAGE_RESULT_BYTES_MAX, is_finish)?;
        for event in &page.events {
            if let (Some(job_id), Content::Finish { outcome, .. }) = (event.job_id(), &event.content) {
                let key = live_key(job_id);
                self.read_stored(job_id, outcome, cursor.jobs.entry(key.clone()).or_default())?;
                if self.is_full {
                    return Ok(());
                }
                cursor.jobs.remove(&key);
            }
            cursor.position = event.position;
        }
        self.is_full = page.next.is_some();
        if !self.is_full {
            cursor.position = cursor.position.max(page.position);
        }
        Ok(())
    }

    fn read_stored(&mut self, job_id: &Id, outcome: &Outcome, cursor: &mut JobCursor) -> Result<()> {
        for (log, stored) in self.stored_logs(job_id, outcome)? {
            let text = match stored {
                _ if !self.wants(log) => continue,
                Stored::File(file) => self.text_of(file)?,
                Stored::Text(text) => text,
            };
            let place = cursor.logs.entry(log.to_owned()).or_default();
            let start = place.find_in(&text);
            let end = start + self.add(job_id, log, &text[start..]);
            *place = Place::new(end as u64, &text.as_bytes()[..end]);
            if self.is_full {
                break;
            }
        }
        Ok(())
    }

    /// A finished job's logs by name: the channels in their order, and then the others.
    fn stored_logs<'o>(&self, job_id: &Id, outcome: &'o Outcome) -> Result<Vec<(&'o str, Stored<'o>)>> {
        let mut logs: Vec<_> =
            outcome.logs.iter().map(|(name, file)| (name.as_str(), Stored::File(file))).collect();
        if !outcome.calls.is_empty() {
            let lines = outcome.calls.iter().map(|call| format!("{} {}\n", call.name, call.arguments));
            logs.push((Channel::Actions.name(), Stored::Text(lines.collect())));
        }
        if let Some(output) = &outcome.output
            && !outcome.logs.contains_key(Channel::Stdout.name())
        {
            logs.extend(self.output_as_log(job_id, output)?.map(|(name, text)| (name, Stored::Text(text))));
        }
        let rank = |name: &str| Channel::ALL.iter().position(|channel| channel.name() == name);
        logs.sort_by_key(|(name, _)| (*name != SYSTEM, rank(name).unwrap_or(Channel::ALL.len())));
        Ok(logs)
    }

    /// A result in place of a log, with its name. A command keeps no log of its standard output if its result
    /// says the same, and a tool says nothing but its result.
    fn output_as_log(&self, job_id: &Id, output: &Value) -> Result<Option<(&'static str, String)>> {
        let job = self.ledger.job(job_id)?;
        let Some(pin) = job.contract()?["capability"].as_str().filter(|pin| pin.parse::<Pin>().is_ok())
        else {
            return Ok(None);
        };
        let capability = self.ledger.capability(pin)?;
        if capability.run.is_some() && capability.output.is_none() {
            return Ok(output["text"].as_str().map(|text| (Channel::Stdout.name(), text.to_owned())));
        }
        let is_shown = capability.run.is_some() || capability.mcp.is_some();
        Ok(is_shown.then(|| (OUTPUT, format!("{output}\n"))))
    }

    fn text_of(&self, file: &FileRef) -> Result<String> {
        let bytes = self.ledger.read_artifact_start(&file.sha256, STORED_BYTES_MAX + 1)?;
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if bytes.len() as u64 > STORED_BYTES_MAX {
            text += &format!("\n[… the rest is in the artifact {} …]\n", file.sha256);
        }
        Ok(text)
    }

    /// Reads the output of the jobs that are still at work, or are being stopped.
    fn read_live(&mut self, id: &Id, cursor: &mut LogCursor) -> Result<()> {
        let mut is_stored = BTreeMap::new();
        for name in self.ledger.live_parts(id)? {
            if cursor.jobs.get(&name.job).is_some_and(|job| name.number < job.part) {
                continue;
            }
            let Some(part) = self.ledger.read_live_part(&name)? else { continue };
            // The output of a job that has ended may linger, but its stored logs are the ones to read.
            if !is_stored.contains_key(&name.job) {
                is_stored.insert(name.job.clone(), has_stored_logs(&self.ledger.job(&part.job_id)?));
            }
            if is_stored[&name.job] {
                continue;
            }
            let job = cursor.jobs.entry(name.job.clone()).or_default();
            for piece in &part.pieces {
                self.read_piece(&part.job_id, piece, job);
                if self.is_full {
                    return Ok(());
                }
            }
            job.part = name.number + u64::from(part.is_closed);
        }
        Ok(())
    }

    fn read_piece(&mut self, job_id: &Id, piece: &LivePiece, cursor: &mut JobCursor) {
        if !self.wants(&piece.log) {
            return;
        }
        let place = cursor.logs.entry(piece.log.clone()).or_default();
        if place.offset >= piece.offset + piece.text.len() as u64 {
            return;
        }
        if place.offset < piece.offset {
            let missed_bytes = piece.offset - place.offset;
            self.push(job_id, &piece.log, &format!("\n[… {missed_bytes} bytes left out …]\n"));
        }
        let start = piece.text.ceil_char_boundary(place.offset.saturating_sub(piece.offset) as usize);
        let end = start + self.add(job_id, &piece.log, &piece.text[start..]);
        *place = Place::new(piece.offset + end as u64, &piece.context_at(end));
    }

    fn wants(&self, log: &str) -> bool {
        match &self.only {
            Some(only) => only.contains(&log),
            None => !TRANSCRIPTS.contains(&log),
        }
    }

    /// Adds as much of `text` as there is room for, and returns how many bytes that was.
    fn add(&mut self, job_id: &Id, log: &str, text: &str) -> usize {
        let length = text.ceil_char_boundary(self.room_bytes);
        self.room_bytes = self.room_bytes.saturating_sub(length);
        self.is_full = length < text.len();
        self.push(job_id, log, &text[..length]);
        length
    }

    fn push(&mut self, job_id: &Id, log: &str, text: &str) {
        match self.entries.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.job_id == *job_id && last.log == log => last.text += text,
            Some(_) | None => {
                self.entries.push(LogEntry {
                    job_id: job_id.clone(),
                    log: log.to_owned(),
                    text: text.to_owned(),
                });
            }
        }
    }
}

fn has_stored_logs(job: &Job) -> bool {
    job.snapshot(SnapshotKind::Finish).is_some()
}
