//! Finds where in one event the text stands.

use serde_json::Value;

use super::files::{Files, HITS_MAX};
use super::pattern::Pattern;
use super::{Hit, HitKind};
use crate::Result;
use crate::contract::{Content, Event, EventType, Stream, is_ledgers};
use crate::value::{Digest, FileKind, FileRef, pointer::descend, to_value};

struct Finder<'a> {
    event: &'a Event,
    pattern: &'a Pattern,
    files: &'a Files<'a>,
    hits: Vec<Hit>,
}

/// The hits in an event's id, reason and values, and in the files that it names.
pub(super) fn hits_in(event: &Event, pattern: &Pattern, files: &Files) -> Result<Vec<Hit>> {
    use EventType::*;
    // A small file is found by the events that name it. Not every reader may see tokens.
    if matches!(event.kind, ArtifactStored | TokenCreated | TokenRevoked | Notified) {
        return Ok(Vec::new());
    }
    let mut finder = Finder { event, pattern, files, hits: Vec::new() };
    // Every event repeats its id, so that counts only in the first.
    if let (Created | RunStarted, Stream::Job(id) | Stream::Run(id)) = (event.kind, &event.stream) {
        finder.look_at(HitKind::Id, None, id.as_str());
    }
    finder.look_at(HitKind::Reason, None, &event.reason);
    let root = &mut String::new();
    match &event.content {
        Content::Contract { contract: value, .. }
        | Content::Run(value)
        | Content::Workflow { workflow: value, .. } => {
            finder.walk(value, root)?;
        }
        Content::Patch { patch } => {
            for change in patch {
                change.value.iter().try_for_each(|value| finder.walk(value, &mut change.path.clone()))?;
            }
        }
        Content::Finish { outcome, .. } => finder.walk(&to_value(outcome), root)?,
        Content::Capability { capability, .. } => finder.walk(&to_value(capability), root)?,
        Content::Policy { policy, .. } => finder.walk(&to_value(policy), root)?,
        Content::Cancel { failure } => finder.walk(&to_value(failure), &mut "/failure".to_owned())?,
        _ => {}
    }
    finder.hits.truncate(HITS_MAX);
    Ok(finder.hits)
}

impl Finder<'_> {
    fn walk(&mut self, value: &Value, pointer: &mut String) -> Result<()> {
        // A contract repeats its job's id.
        if self.hits.len() >= HITS_MAX || self.event.kind == EventType::Created && is_ledgers(pointer) {
            return Ok(());
        }
        if let Some(file) = FileRef::from_value(value) {
            self.look_at(HitKind::Value, Some(pointer), &file.path);
            self.look_at_text(pointer, file.sha256.hex().as_str());
            return self.look_in(pointer, Some(&file.path), &file.sha256, file.kind == FileKind::Folder);
        }
        match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    descend(pointer, key, |pointer| self.walk(field, pointer))?;
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    descend(pointer, &index.to_string(), |pointer| self.walk(item, pointer))?;
                }
            }
            Value::String(text) => {
                self.look_at_text(pointer, text);
                // A change may have replaced only the digest of a file.
                if let Ok(sha256) = text.parse() {
                    self.look_in(pointer, None, &sha256, true)?;
                }
            }
            Value::Number(number) => self.look_at(HitKind::Value, Some(pointer), &number.to_string()),
            Value::Bool(_) | Value::Null => {}
        }
        Ok(())
    }

    /// Looks at a value that may be a digest, or end in one as a pin does.
    fn look_at_text(&mut self, pointer: &str, text: &str) {
        let (name, last) = text.rsplit_once("@sha256:").unwrap_or(("", text));
        let hides_digest = !self.pattern.may_be_digest && last.parse::<Digest>().is_ok();
        self.look_at(HitKind::Value, Some(pointer), if hides_digest { name } else { text });
    }

    fn look_at(&mut self, kind: HitKind, pointer: Option<&str>, text: &str) {
        if let Some(excerpt) = self.pattern.excerpt(text.as_bytes()) {
            self.hits.push(self.hit(kind, pointer, excerpt));
        }
    }

    fn look_in(&mut self, pointer: &str, path: Option<&str>, sha256: &Digest, is_folder: bool) -> Result<()> {
        let is_log = self.event.kind == EventType::Finished && pointer.starts_with("/logs/");
        let kind = if is_log { HitKind::Log } else { HitKind::File };
        for found in &*self.files.hits(sha256, is_folder)? {
            let (path, sha256) = match (&found.member, path) {
                (Some((name, own)), Some(folder)) => (Some(format!("{folder}/{name}")), *own),
                (Some((name, own)), None) => (Some(name.clone()), *own),
                (None, path) => (path.map(str::to_owned), *sha256),
            };
            let hit = self.hit(kind, Some(pointer), found.text.clone());
            self.hits.push(Hit { path, sha256: Some(sha256), line: found.line, ..hit });
        }
        Ok(())
    }

    fn hit(&self, kind: HitKind, pointer: Option<&str>, text: String) -> Hit {
        let event = self.event;
        Hit {
            position: event.position,
            at: event.at,
            job_id: event.job_id().cloned(),
            run_id: event.run().cloned(),
            kind,
            pointer: pointer.map(str::to_owned),
            path: None,
            sha256: None,
            line: None,
            text,
        }
    }
}
