//! The files that belong to a run.
//!
//! Any value of the right shape passes for a reference to a file, and a workflow can assemble one from
//! text that a stranger chose. So a reference in a job's first contract proves nothing. A file belongs to
//! a run only if it came in where its sender was checked: as an input, with the workflow, in a job's
//! result, or by an amendment.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::history::first_event;
use crate::Result;
use crate::contract::{Content, EventType, Id, Outcome};
use crate::ledger::{At, Filter, Ledger};
use crate::value::{Digest, FileKind, FileRef, from_value};

/// A digest, and whether it is opened as a folder. The bytes of a plain file could list anyone's digests.
type Key = (Digest, bool);

/// A run's files, as far as its events have been read.
#[derive(Default)]
pub(crate) struct RunFiles {
    own: HashMap<Key, FileRef>,
    /// Those of the runs that it forks or reuses. One becomes its own when a job is given it.
    shared: HashSet<Key>,
    /// The results of those runs' jobs. Their files become its own when it reuses one.
    shared_results: HashMap<Id, Arc<Outcome>>,
    /// The last event that has been read.
    position: Option<u64>,
}

impl RunFiles {
    /// Reads the events that the run has gained since the last call.
    pub fn catch_up(&mut self, ledger: &Ledger, run_id: &Id) -> Result<()> {
        if self.position.is_none() {
            let mut origin = source_of(ledger, run_id)?;
            while let Some((run_id, position)) = origin {
                let mut source = Self::default();
                source.read(ledger, &run_id, Some(position + 1))?;
                self.shared.extend(source.own.into_keys());
                self.shared_results.extend(source.shared_results);
                origin = source_of(ledger, &run_id)?;
            }
        }
        self.read(ledger, run_id, None)
    }

    /// Adds what one of the run's jobs produced.
    pub fn add_result(&mut self, outcome: &Outcome) {
        self.add(files_in_result(outcome.files.values().chain(outcome.logs.values()), &outcome.output));
    }

    /// Whether a job of the run may be given this file.
    pub fn holds(&self, file: &FileRef) -> bool {
        self.own.contains_key(&key(file)) || self.shared.contains(&key(file))
    }

    /// The run's inputs and assets, and what its jobs were given and produced.
    pub fn into_own(self) -> Vec<FileRef> {
        self.own.into_values().collect()
    }

    fn add(&mut self, files: Vec<FileRef>) {
        self.own.extend(files.into_iter().map(|file| (key(&file), file)));
    }

    fn read(&mut self, ledger: &Ledger, run_id: &Id, before: Option<u64>) -> Result<()> {
        let mut position = self.position;
        let mut amendments = Vec::new();
        ledger.visit(&Filter { after: position, before, ..Filter::of(run_id) }, |event| {
            position = Some(event.position);
            match &event.content {
                Content::Run(start) if event.kind == EventType::RunStarted => {
                    self.add(FileRef::all_in(&start["workflow"]));
                    self.add(start["inputs"].as_object().map(files_in_inputs).unwrap_or_default());
                }
                Content::Contract { contract, .. } if !self.shared.is_empty() => {
                    let mut given = files_in_contract(contract);
                    given.retain(|file| self.holds(file));
                    self.add(given);
                }
                Content::Patch { .. } if event.covered => {
                    amendments.extend(event.job_id().cloned().zip(event.revision));
                }
                Content::Run(record) if !self.shared_results.is_empty() => {
                    let decisions = record["decisions"].as_array().into_iter().flatten();
                    for decision in decisions.filter(|decision| decision["type"] == "reused") {
                        let job_id: Id = from_value(&decision["job_id"])?;
                        if let Some(outcome) = self.shared_results.remove(&job_id) {
                            self.add_result(&outcome);
                        }
                    }
                }
                Content::Finish { outcome, .. } => {
                    self.add_result(outcome);
                    // Only a source is read up to a position.
                    if let Some(job_id) = event.job_id().filter(|_| before.is_some()) {
                        self.shared_results.insert(job_id.clone(), outcome.clone());
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        for (job_id, revision) in amendments {
            self.add(files_brought_by(ledger, &job_id, revision)?);
        }
        self.position = position;
        Ok(())
    }
}

/// The files among the inputs of a run or a job. The inputs as a whole are never one, whatever their names.
pub(crate) fn files_in_inputs(inputs: &Map<String, Value>) -> Vec<FileRef> {
    inputs.values().flat_map(FileRef::all_in).collect()
}

/// The files of a job's result: the `declared` files and logs, and those that its output names.
pub(crate) fn files_in_result<'a>(
    declared: impl Iterator<Item = &'a FileRef>,
    output: &Option<Value>,
) -> Vec<FileRef> {
    declared.cloned().chain(output.iter().flat_map(FileRef::all_in)).collect()
}

/// The files that a contract gives its job.
pub(crate) fn files_in_contract(contract: &Value) -> Vec<FileRef> {
    let mut files = Vec::new();
    for (name, section) in contract.as_object().into_iter().flatten() {
        match (name.as_str(), section) {
            // A worker may write anything here, so what looks like a file is not one.
            ("audit", _) => {}
            ("inputs", Value::Object(inputs)) => files.extend(files_in_inputs(inputs)),
            _ => files.extend(FileRef::all_in(section)),
        }
    }
    files
}

fn key(file: &FileRef) -> Key {
    (file.sha256, file.kind == FileKind::Folder)
}

/// The files that a job has at `revision`, and did not have just before.
fn files_brought_by(ledger: &Ledger, job_id: &Id, revision: u64) -> Result<Vec<FileRef>> {
    let files_at = |revision| -> Result<Vec<FileRef>> {
        Ok(files_in_contract(ledger.job_at(job_id, At::Revision(revision))?.contract()?))
    };
    let earlier: HashSet<Key> = files_at(revision - 1)?.iter().map(key).collect();
    let mut files = files_at(revision)?;
    files.retain(|file| !earlier.contains(&key(file)));
    Ok(files)
}

/// The run that this one forks or reuses, and the last event of it that counts.
fn source_of(ledger: &Ledger, run_id: &Id) -> Result<Option<(Id, u64)>> {
    let started = first_event(ledger, run_id)?;
    let Content::Run(start) = &started.content else { return Ok(None) };
    let Some(source) = start.get("fork").or_else(|| start.get("reuse")) else { return Ok(None) };
    Ok(Some((from_value(&source["run_id"])?, from_value(&source["position"])?)))
}
