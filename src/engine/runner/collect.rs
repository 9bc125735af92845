//! Takes from a job's folder what it declared. Every path, size and hash comes from the bytes there.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use super::{Attempt, failed, report};
use crate::contract::{Failure, Report};
use crate::value::{self, FileRef, is_inside, to_value};

pub(crate) const REPORT_BYTES_MAX: u64 = 256 << 20;

/// The folders in which a job may have left its files: its own first, then its `workdir`.
#[derive(Default)]
pub(super) struct Places {
    roots: Vec<PathBuf>,
    /// The reports that were there before the job ran.
    leftovers: Vec<Stamp>,
}

/// Tells one writing of a file from another: its inode, and when that last changed.
type Stamp = (u64, i64, i64);

impl Places {
    /// To be called before the job runs.
    pub(super) fn new<'p>(roots: Vec<PathBuf>, reports: impl IntoIterator<Item = &'p String>) -> Self {
        let candidates = reports.into_iter().flat_map(|path| roots.iter().map(move |root| root.join(path)));
        let leftovers = candidates.filter_map(|path| stamp(&path)).collect();
        Self { roots, leftovers }
    }

    /// The real path of something that the job left.
    pub(super) fn find(&self, path: &str) -> Result<PathBuf, String> {
        if !is_inside(path) {
            return Err("is outside the job's folder".into());
        }
        let root = self.roots.iter().find(|root| root.join(path).symlink_metadata().is_ok());
        let root = root.ok_or("is missing")?;
        within(&root.join(path), root)
    }
}

impl Attempt {
    /// Keeps what a job that succeeded has produced, and checks it against the capability.
    pub(super) fn collect(&mut self, output: Value, places: &Places) -> Result<(), Failure> {
        let files = self.keep_files(places);
        let measured = self.read_reports(places)?;
        let mut output = self.secrets.hide_value(output);
        self.measure_references(&mut output, places)?;
        if !measured.is_empty() {
            if output.is_null() {
                output = Map::new().into();
            }
            let not_object = || failed("the output must be an object, for the reports to join it");
            output.as_object_mut().ok_or_else(not_object)?.extend(measured);
        }
        value::check(&output).map_err(|error| failed(error.within("the output")))?;
        self.outcome.output = Some(output);
        if let Err(violation) = self.work.capability.check_outcome(&self.outcome) {
            // Later steps may read a failed step's output, and they count on its schema.
            self.outcome.output = None;
            return Err(failed(violation));
        }
        files
    }

    /// Stores each declared file that it can, and reports the first that it cannot.
    pub(super) fn keep_files(&mut self, places: &Places) -> Result<(), Failure> {
        let mut result = Ok(());
        for (name, declared) in self.work.contract.outputs.clone() {
            let path = declared["path"].as_str().unwrap_or_default();
            match self.store(path, places, &format!("the declared file `{path}`")) {
                Ok(file) => drop(self.outcome.files.insert(name, file)),
                Err(failure) => result = result.and(Err(failure)),
            }
        }
        result
    }

    fn read_reports(&mut self, places: &Places) -> Result<Map<String, Value>, Failure> {
        let mut measured = Map::new();
        for (format, path) in &self.work.capability.clone().reports {
            let unusable = |fault| failed(format_args!("the {format} report `{path}` {fault}"));
            let value = self.read_report(*format, path, places).map_err(unusable)?;
            measured.insert(format.output_key().to_owned(), self.secrets.hide_value(value));
        }
        Ok(measured)
    }

    fn read_report(&mut self, format: Report, path: &str, places: &Places) -> Result<Value, String> {
        let real = places.find(path)?;
        if stamp(&real).is_some_and(|stamp| places.leftovers.contains(&stamp)) {
            return Err("was there before the job, which did not write it again".into());
        }
        let facts = real.metadata().map_err(unreadable)?;
        if !facts.is_file() {
            return Err("is not a regular file".into());
        }
        if facts.len() > REPORT_BYTES_MAX {
            return Err(format!("is larger than {REPORT_BYTES_MAX} bytes"));
        }
        let bytes = fs::read(real).map_err(unreadable)?;
        let value = report::read(format, &bytes).map_err(|fault| format!("is unreadable: {fault}"));
        self.record.logs.insert(format.name().to_owned(), self.secrets.hide(bytes));
        value
    }

    /// Replaces each file that the output names, or claims a hash for, by what is really in the folder.
    fn measure_references(&mut self, output: &mut Value, places: &Places) -> Result<(), Failure> {
        let schema = self.work.capability.output.as_ref().filter(|_| !places.roots.is_empty());
        let typed = schema.map(|schema| schema.file_places(output)).unwrap_or_default();
        for place in typed {
            if let Some(file) = output.pointer_mut(&place)
                && let Some(path) = file.as_str().or(file["path"].as_str())
            {
                *file = serde_json::json!({"path": path, "sha256": value::Digest::default()});
            }
        }
        self.measure_claims(output, places)
    }

    fn measure_claims(&mut self, value: &mut Value, places: &Places) -> Result<(), Failure> {
        if let Some(FileRef { path, .. }) = FileRef::from_value(value) {
            *value =
                to_value(&self.store(&path, places, &format!("the file `{path}` that the output names"))?);
            return Ok(());
        }
        match value {
            Value::Object(fields) => {
                fields.values_mut().try_for_each(|field| self.measure_claims(field, places))
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.measure_claims(item, places)),
            _ => Ok(()),
        }
    }
}

/// Where `path` really leads, if that is under `root`.
pub(super) fn within(path: &Path, root: &Path) -> Result<PathBuf, String> {
    let real = path.canonicalize().map_err(|_| "is a symlink that leads nowhere")?;
    if real.starts_with(root) { Ok(real) } else { Err("is a symlink that leaves its folder".into()) }
}

fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|facts| (facts.ino(), facts.ctime(), facts.ctime_nsec()))
}

pub(super) fn unreadable(cause: io::Error) -> String {
    format!("cannot be read: {cause}")
}
