//! Reads the reports that tools write, so that a gate rests on what was measured.
//!
//! Commands, functions and outside workers differ only in where the bytes come from. All of them add
//! their reports to a [`Measurement`], which fills the output and says whether a gate may decide.

mod coverage;
mod junit;
mod sarif;
#[cfg(test)]
mod tests;
mod xml;

use std::{collections::HashSet, path::PathBuf};

use serde_json::{Map, Value};

pub(super) use coverage::percent;

use crate::contract::{Capability, Report};
use crate::value::{Digest, decode, to_value};
use coverage::Coverage;
use junit::Tests;
use sarif::SarifFindings;

/// The most that one job's reports of one format may hold together.
const REPORT_BYTES_MAX: u64 = 256 << 20;
/// The most reports of one job. Each is a log in its outcome.
const REPORT_FILES_MAX: usize = 10_000;
/// The most tests or findings in one report. An output cannot hold many more, and this bounds memory.
const ITEMS_MAX: usize = 1_000_000;
/// The longest message kept for one test or finding. The stored report has the rest.
const MESSAGE_CHARS_MAX: usize = 2000;
/// From here up, a status is that of `timeout`, of a program that could not start, or of a signal.
const ABNORMAL_STATUS_MIN: i64 = 124;

/// One path or glob under a capability's `reports`.
pub(super) struct DeclaredReport<'c> {
    pub format: Report,
    pub pattern: &'c str,
    /// The name of its log: `junit`, then `junit-2` and so on. Several files are `junit.1`, `junit.2`….
    pub log: String,
}

/// What all the reports of one job say together.
#[derive(Default)]
pub(super) struct Measurement {
    /// The folders that the job worked in, to which the paths in its reports are made relative.
    roots: Vec<PathBuf>,
    tests: Option<Tests>,
    coverage: Option<Coverage>,
    findings: Option<SarifFindings>,
    /// The format and size of each report.
    sizes: Vec<(Report, u64)>,
    /// The path and content of each report, so that one which two globs match counts once.
    seen: HashSet<(Report, String, Digest)>,
    /// The logs of the declared reports in which a test ran.
    tested: HashSet<String>,
}

/// The value that one report gives its job's output, or why it is unreadable.
#[doc(hidden)]
pub fn read(format: Report, bytes: &[u8]) -> Result<Value, String> {
    let mut measurement = Measurement::default();
    measurement.add(&DeclaredReport { format, pattern: "", log: String::new() }, "", bytes)?;
    Ok(measurement.fields(None)[format.output_key()].take())
}

impl<'c> DeclaredReport<'c> {
    pub fn all(capability: &'c Capability) -> Vec<Self> {
        let mut declared = Vec::new();
        for (&format, paths) in &capability.reports {
            for (pattern, number) in paths.as_slice().iter().zip(1..) {
                let log = if number == 1 { format.to_string() } else { format!("{format}-{number}") };
                declared.push(Self { format, pattern, log });
            }
        }
        declared
    }

    /// Whether the log of this name is one of its files.
    pub fn owns(&self, log: &str) -> bool {
        log.split('.').next() == Some(&self.log)
    }

    /// A sentence about the file at `path`, or about the whole pattern.
    pub fn describe_fault(&self, path: &str, fault: &str) -> String {
        format!("the {} report `{path}` {fault}", self.format)
    }
}

impl Measurement {
    pub fn new(roots: &[PathBuf]) -> Self {
        Self { roots: roots.to_vec(), ..Self::default() }
    }

    /// Counts a report against the limits. To be called before its bytes are read.
    pub fn reserve(&mut self, format: Report, size_bytes: u64) -> Result<(), String> {
        self.sizes.push((format, size_bytes));
        if self.sizes.len() > REPORT_FILES_MAX {
            return Err(format!("is one more than the {REPORT_FILES_MAX} reports that a job may have"));
        }
        let sizes = self.sizes.iter().filter(|(other, _)| *other == format);
        if sizes.map(|(_, size)| size).sum::<u64>() > REPORT_BYTES_MAX {
            return Err(format!("is larger than {REPORT_BYTES_MAX} bytes, with any others of its format"));
        }
        Ok(())
    }

    /// Adds the report at `path`, or says why it is unreadable.
    pub fn add(&mut self, declared: &DeclaredReport, path: &str, bytes: &[u8]) -> Result<(), String> {
        let text = decode(bytes).map_err(|error| error.to_string())?;
        let path = path.trim_start_matches("./");
        let is_new = self.seen.insert((declared.format, path.to_owned(), Digest::of(bytes)));
        let lines = match declared.format {
            Report::Junit => {
                let tests = junit::read(&text)?;
                if tests.any_ran() {
                    self.tested.insert(declared.log.clone());
                }
                if is_new {
                    self.tests.get_or_insert_default().merge(tests);
                }
                return Ok(());
            }
            _ if !is_new => return Ok(()),
            Report::Sarif => {
                let findings = sarif::read(&text, &self.roots)?;
                self.findings.get_or_insert_default().merge(findings);
                return Ok(());
            }
            Report::Cobertura => coverage::read_cobertura(&text)?,
            Report::Lcov => coverage::read_lcov(&text)?,
            Report::Jacoco => coverage::read_jacoco(&text)?,
        };
        self.coverage.get_or_insert_default().merge(lines, path, &self.roots)
    }

    /// Why the job has failed whatever a gate would say, if it has. Only a command has an `exit_code`.
    pub fn failure(&self, capability: &Capability, exit_code: Option<i64>) -> Option<String> {
        for declared in DeclaredReport::all(capability) {
            if declared.format == Report::Junit && !self.tested.contains(&declared.log) {
                return Some(declared.describe_fault(declared.pattern, "shows no test that ran"));
            }
        }
        let status = exit_code.unwrap_or(0);
        if let Some(cause) = self.tests.as_ref().and_then(|tests| tests.unfinished(status)) {
            return Some(format!("the tests did not all run: {cause}"));
        }
        if status == 0 || self.explains(status) {
            return None;
        }
        Some("no failed test or finding in its reports explains that".into())
    }

    /// Whether a tool would exit with `status` because of what the reports show.
    fn explains(&self, status: i64) -> bool {
        if status >= ABNORMAL_STATUS_MIN {
            return false;
        }
        if self.tests.as_ref().is_some_and(|tests| tests.failed > 0) {
            return true;
        }
        let Some(findings) = &self.findings else { return false };
        // Some linters exit with 1 for a warning. Others do not, so a warning is no excuse for a crash
        // (which is 2 for most of them), nor for a test tool in the same command.
        findings.error > 0 || (findings.total > 0 && status == 1 && self.tests.is_none())
    }

    /// The object that the job's output gains, which is empty if it has no reports.
    pub fn fields(&self, exit_code: Option<i64>) -> Value {
        let mut fields = Map::new();
        if let Some(tests) = &self.tests {
            fields.insert(Report::Junit.output_key().into(), to_value(tests));
        }
        if let Some(coverage) = &self.coverage {
            fields.insert(Report::Lcov.output_key().into(), coverage.percent().into());
        }
        if let Some(findings) = &self.findings {
            fields.insert(Report::Sarif.output_key().into(), to_value(findings));
        }
        if let Some(code) = exit_code.filter(|_| !fields.is_empty()) {
            fields.insert(Capability::EXIT_CODE.into(), code.into());
        }
        fields.into()
    }
}

/// A long message loses its middle, since some tools put the cause first and others last.
fn shortened(message: &str) -> String {
    let message = message.trim();
    let length = message.chars().count();
    if length <= MESSAGE_CHARS_MAX {
        return message.to_owned();
    }
    let half = MESSAGE_CHARS_MAX / 2;
    let head = message.chars().take(half);
    let tail = message.chars().skip(length - half + 1);
    head.chain(['…']).chain(tail).collect()
}

/// `path` from the first of `roots` that holds it, or else as it is.
fn relative<'p>(path: &'p str, roots: &[PathBuf]) -> &'p str {
    let inner = roots.iter().find_map(|root| std::path::Path::new(path).strip_prefix(root).ok()?.to_str());
    inner.unwrap_or(path).trim_start_matches("./")
}
