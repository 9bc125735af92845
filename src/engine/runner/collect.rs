//! Takes from a job's folder what it declared. Every path, size and hash comes from the bytes there.

mod places;

use std::{fs, io, path::Path};

use serde_json::Value;

use super::judge::{judge, judge_files};
use super::report::{DeclaredReport, Measurement};
use super::{Execution, failed};
use crate::Class;
use crate::contract::{Failure, Report};
use crate::value::{self, FileRef};
pub(super) use places::OutputFolders;

impl Execution {
    /// Keeps what a job has produced, and checks it against the capability.
    ///
    /// A command with reports comes here whatever its exit status, and fails unless they explain that.
    pub(super) fn collect(&mut self, output: Value, places: &OutputFolders) -> Result<(), Failure> {
        let files = self.keep_files(places);
        let measurement = self.read_reports(places).map_err(failed)?;
        let exit_code = self.record.audit.get("exit_code").and_then(Value::as_i64);
        let mut output = self.hide_output(output);
        self.measure_references(&mut output, places)?;
        let measured = self.hide_output(measurement.fields(exit_code));
        self.outcome.output = Some(output);
        judge(&self.work.capability, &mut self.outcome, &measurement, measured, exit_code).map_err(failed)?;
        match self.outcome.failure.take() {
            Some(failure) => Err(failure),
            None => files.and_then(|()| self.judge_kept_files()),
        }
    }

    /// Checks the stored bytes rather than the folder's, since those are what later steps get.
    fn judge_kept_files(&self) -> Result<(), Failure> {
        let read = |file: &FileRef| match self.attachments.get(&file.sha256) {
            Some(bytes) => Ok(bytes.to_vec()),
            None => self.executor.shared.ledger.read_artifact(&file.sha256),
        };
        judge_files(&self.work.capability, &self.outcome.files, read).map_err(|error| {
            match error.code().class() {
                Class::Fault | Class::Unavailable | Class::NotFound => error.into(),
                _ => failed(error),
            }
        })
    }

    /// Stores each declared file that it can, and reports the first that it cannot.
    pub(super) fn keep_files(&mut self, places: &OutputFolders) -> Result<(), Failure> {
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

    /// Reads every report, and keeps each as a log. One that is unusable does not lose the others.
    fn read_reports(&mut self, places: &OutputFolders) -> Result<Measurement, String> {
        let capability = self.work.capability.clone();
        let mut measurement = Measurement::new(places.roots());
        let mut faults = Vec::new();
        for declared in DeclaredReport::all(&capability) {
            let files = places.find_reports(declared.pattern).unwrap_or_else(|fault| {
                faults.push(declared.describe_fault(declared.pattern, &fault));
                Vec::new()
            });
            for (file, number) in files.iter().zip(1..) {
                let bytes = self.load_report(declared.format, &file.real, &mut measurement);
                let bytes = bytes.map_err(|fault| declared.describe_fault(&file.path, &fault))?;
                if let Err(fault) = measurement.add(&declared, &file.path, &bytes) {
                    faults.push(declared.describe_fault(&file.path, &format!("is unreadable: {fault}")));
                }
                let log = if files.len() == 1 {
                    declared.log.clone()
                } else {
                    format!("{}.{number}", declared.log)
                };
                self.record.logs.insert(log, self.secrets.hide(bytes));
            }
        }
        faults.into_iter().next().map_or(Ok(measurement), Err)
    }

    fn load_report(
        &self,
        format: Report,
        real: &Path,
        measurement: &mut Measurement,
    ) -> Result<Vec<u8>, String> {
        self.require_unhidden(real)?;
        let facts = real.metadata().map_err(unreadable)?;
        if !facts.is_file() {
            return Err("is not a regular file".into());
        }
        measurement.reserve(format, facts.len())?;
        fs::read(real).map_err(unreadable)
    }

    /// Replaces each file that the output names, or claims a hash for, by what is really in the folder.
    fn measure_references(&mut self, output: &mut Value, places: &OutputFolders) -> Result<(), Failure> {
        let schema = self.work.capability.output.as_ref().filter(|_| !places.roots().is_empty());
        let typed = schema.map(|schema| schema.file_places(output)).unwrap_or_default();
        for place in typed {
            if let Some(file) = output.pointer_mut(&place)
                && let Some(path) = file.as_str().or(file["path"].as_str())
            {
                *file = serde_json::json!({"path": path, "sha256": value::Digest::default()});
            }
        }
        FileRef::replace_all_in(output, &mut |FileRef { path, .. }| {
            self.store(&path, places, &format!("the file `{path}` that the output names"))
        })
    }
}

pub(super) fn unreadable(cause: io::Error) -> String {
    format!("cannot be read: {cause}")
}
