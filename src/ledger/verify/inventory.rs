//! Accounts for everything that events name: it is stored, or an erasure says why not.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use crate::contract::{Content, Event, EventType, Id, Stream};
use crate::ledger::attachments::{attached_bytes, files_within};
use crate::ledger::log::{Logged, Place, damaged, read_line};
use crate::ledger::{projection::Projection, store::Store};
use crate::value::{Change, Digest, FileKind, FileRef};
use crate::{Code, Error, Result};

const UNEXPLAINED: &str = "its content is blank, and no erasure accounts for that";

pub(super) struct Inventory<'a> {
    store: &'a dyn Store,
    stored: HashMap<Digest, Stored>,
    /// Folders whose files have all been found.
    whole_folders: HashSet<Digest>,
    /// Each stream's first fault of a kind that a later erasure would explain, with the stream's run.
    faults: HashMap<Stream, (u64, Error)>,
    jobs_with_faults: HashMap<Id, Vec<Stream>>,
    blank_artifacts: BTreeSet<u64>,
    /// The jobs and runs of which some event still has its content.
    with_values: HashSet<Id>,
    unfinished_erasures: BTreeSet<Id>,
}

#[derive(Default)]
struct Stored {
    /// A small artifact's event.
    place: Option<Place>,
    first_named_at: Option<u64>,
}

impl<'a> Inventory<'a> {
    pub fn new(store: &'a dyn Store, files: &[Digest]) -> Self {
        Self {
            store,
            stored: files.iter().map(|sha256| (*sha256, Stored::default())).collect(),
            whole_folders: HashSet::new(),
            faults: HashMap::new(),
            jobs_with_faults: HashMap::new(),
            blank_artifacts: BTreeSet::new(),
            with_values: HashSet::new(),
            unfinished_erasures: BTreeSet::new(),
        }
    }

    /// Takes in the next event, which `fold` has applied.
    pub fn add(&mut self, logged: &Logged, fold: &mut Projection) -> Result<()> {
        let event = &*logged.event;
        if !matches!(event.content, Content::None | Content::Erased) {
            self.with_values.extend(event.job_id().into_iter().chain(event.run()).cloned());
        }
        match &event.content {
            _ if event.kind == EventType::Erased => return self.add_erasure(event),
            Content::Erased if event.kind == EventType::ArtifactStored => {
                self.blank_artifacts.insert(event.position);
                return Ok(());
            }
            Content::Erased => {
                self.add_fault(event, UNEXPLAINED);
                return Ok(());
            }
            Content::Artifact { sha256, .. } => {
                if attached_bytes(&event.content).map(Digest::of) != Some(*sha256) {
                    return Err(damaged(
                        event.position,
                        "its artifact does not have the digest that it gives",
                    ));
                }
                self.stored.entry(*sha256).or_default().place = Some(logged.place);
                return Ok(());
            }
            _ => {}
        }
        for file in &files_required_by(event, fold)? {
            if let Some(missing) = self.first_missing(file, event.position)? {
                self.add_fault(event, missing.not_stored());
            }
        }
        Ok(())
    }

    /// Adds to an error about an artifact the first event that needs it.
    pub fn locate(&self, sha256: &Digest, error: Error) -> Error {
        match self.stored.get(sha256).and_then(|stored| stored.first_named_at) {
            Some(position) if error.code() == Code::Damaged => {
                error.followed_by(&format!("; position {position} names it")).with("position", position)
            }
            _ => error,
        }
    }

    /// The number of artifacts and the unfinished erasures, or the first fault that nothing explained.
    pub fn finish(self) -> Result<(u64, Vec<Id>)> {
        let blank = self.blank_artifacts.first().map(|position| (*position, damaged(*position, UNEXPLAINED)));
        if let Some((_, error)) = self.faults.into_values().chain(blank).min_by_key(|(position, _)| *position)
        {
            return Err(error);
        }
        Ok((self.stored.len() as u64, self.unfinished_erasures.into_iter().collect()))
    }

    fn add_erasure(&mut self, event: &Event) -> Result<()> {
        let (Stream::Job(id) | Stream::Run(id)) = &event.stream else {
            return Err(damaged(event.position, "it erases neither a job nor a run"));
        };
        for stream in self.jobs_with_faults.remove(id).iter().flatten().chain([&event.stream]) {
            self.faults.remove(stream);
        }
        event.erases.iter().for_each(|position| _ = self.blank_artifacts.remove(position));
        // An erasure's last step blanks its own content. A line restored from a backup undoes it too.
        self.unfinished_erasures.extend(self.with_values.take(id));
        Ok(())
    }

    fn add_fault(&mut self, event: &Event, fault: impl std::fmt::Display) {
        self.faults.entry(event.stream.clone()).or_insert_with(|| {
            if let Some(run_id) = &event.run_id {
                self.jobs_with_faults.entry(run_id.clone()).or_default().push(event.stream.clone());
            }
            (event.position, damaged(event.position, fault))
        });
    }

    /// The file itself or, for a folder, the first file within it that is not stored.
    fn first_missing(&mut self, file: &FileRef, position: u64) -> Result<Option<FileRef>> {
        let Some(stored) = self.stored.get_mut(&file.sha256) else { return Ok(Some(file.clone())) };
        stored.first_named_at.get_or_insert(position);
        if file.kind != FileKind::Folder || self.whole_folders.contains(&file.sha256) {
            return Ok(None);
        }
        let event = stored.place.map(|place| read_line(self.store, &place, None)).transpose()?;
        for within in files_within(file, event.as_ref(), self.store)? {
            if let Some(missing) = self.first_missing(&within, position)? {
                return Ok(Some(missing));
            }
        }
        self.whole_folders.insert(file.sha256);
        Ok(None)
    }
}

/// The files that the ledger must have, as long as the event has its values.
pub(in crate::ledger) fn files_required_by(event: &Event, fold: &mut Projection) -> Result<Vec<FileRef>> {
    match &event.content {
        Content::Capability { capability, .. } => Ok(capability.assets.clone()),
        Content::Finish { outcome, .. } => {
            Ok(outcome.files.values().chain(outcome.logs.values()).cloned().collect())
        }
        Content::Contract { contract, .. } if holds_file(contract) => declared_inputs(event, fold),
        Content::Patch { patch } if patch.iter().any(may_set_file) => declared_inputs(event, fold),
        _ => Ok(Vec::new()),
    }
}

/// The files that the event's job takes as declared inputs. Any other reference may be to a file kept elsewhere.
fn declared_inputs(event: &Event, fold: &mut Projection) -> Result<Vec<FileRef>> {
    let Some(record) = event.job_id().map(|id| fold.job_record(id)).transpose()? else {
        return Ok(Vec::new());
    };
    let Some((job, Ok(contract))) = record.job().map(|job| (job, job.contract())) else {
        return Ok(Vec::new());
    };
    let policy = fold.policy(job.policy, job.status.has_default_fields())?;
    let pin = policy.pointers.pin_in(contract);
    let capability = pin.map_or(Ok(None), |pin| fold.capability(&pin))?;
    let schema = capability.as_ref().and_then(|capability| capability.input.as_ref());
    let Some((schema, inputs)) = schema.zip(contract.pointer(&policy.pointers.inputs)) else {
        return Ok(Vec::new());
    };
    Ok(schema
        .file_places(inputs)
        .iter()
        .filter_map(|place| FileRef::from_value(inputs.pointer(place)?))
        .collect())
}

fn may_set_file(change: &Change) -> bool {
    change.path.ends_with("/sha256") || change.value.as_ref().is_some_and(holds_file)
}

fn holds_file(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.contains_key("sha256") || fields.values().any(holds_file),
        Value::Array(items) => items.iter().any(holds_file),
        _ => false,
    }
}
