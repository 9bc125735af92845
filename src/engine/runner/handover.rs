//! What a worker is given, and what is made of its result. No size, path or hash is taken on trust.

use std::{collections::BTreeMap, io, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::judge::{drop_unfit_output, judge, judge_files};
use super::report::{DeclaredReport, Measurement};
use super::{Layout, offload};
use crate::contract::{Capability, Failure, Id, Job, Outcome};
use crate::engine::Limits;
use crate::error::listed;
use crate::ledger::{Attachments, Ledger};
use crate::value::{self, FileKind, FileRef, Manifest, is_default, is_inside};
use crate::workflow::run::{Stub, key_of};
use crate::{Code, Error, Result};

/// The folder, within the job's, of its capability's assets.
const ASSETS: &str = ".assets";
const STILL_HELD: &str = "you still hold the job: send what it declares, or finish it as failed";

/// A job that a worker holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Claim {
    pub job_id: Id,
    /// The same for a job and for those that replace it, for making side effects idempotent.
    pub key: String,
    /// The contract as its start pinned it.
    pub contract: Arc<Value>,
    /// If the job has files: its inputs, with each file's path in the job's folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<Map<String, Value>>,
    /// Every file and link of the job's folder, with the assets under `.assets`. A folder is listed only if
    /// empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<FileRef>,
    /// The path or glob of each tool report that the job must write, by the name of the log that it comes
    /// back as. The files of a glob come back as `NAME.1`, `NAME.2` and so on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reports: BTreeMap<String, String>,
}

/// What the worker who has claimed `job` is given. It takes a thread only if the job has files.
pub(crate) async fn hand_over(ledger: &Ledger, job: &Job, capability: &Capability) -> Result<Claim, Failure> {
    let contract = job.contract()?.clone();
    let reports = DeclaredReport::all(capability).into_iter();
    let mut claim = Claim {
        job_id: job.id().clone(),
        key: key_of(job.id(), &contract).to_owned(),
        contract,
        inputs: None,
        files: Vec::new(),
        reports: reports.map(|report| (report.log, report.pattern.to_owned())).collect(),
    };
    if capability.assets.is_empty() && FileRef::all_in(&claim.contract["inputs"]).is_empty() {
        return Ok(claim);
    }
    let ledger = ledger.clone();
    let mut assets = capability.assets.clone();
    for asset in &mut assets {
        asset.path = format!("{ASSETS}/{}", asset.path);
    }
    offload(move || {
        let inputs = claim.contract["inputs"].as_object().cloned().unwrap_or_default();
        let layout = Layout::of(&ledger, inputs, Map::new())?;
        for file in layout.files.into_iter().chain(assets) {
            let within = ledger.files_of(&file)?;
            claim.files.extend(if within.is_empty() { vec![file] } else { within });
        }
        Ok(Claim { inputs: Some(layout.inputs), ..claim })
    })
    .await?
}

/// Measures a worker's outcome, and refuses a success that lacks something declared. It takes a thread
/// only if the outcome has files.
pub(crate) async fn take_back(
    ledger: &Ledger,
    limits: &Limits,
    job: &Job,
    capability: &Arc<Capability>,
    outcome: Outcome,
    attachments: &Attachments,
) -> Result<Outcome> {
    let limit_bytes = limits.file_bytes;
    let has_files = !outcome.files.is_empty()
        || !outcome.logs.is_empty()
        || outcome.output.iter().any(|output| !FileRef::all_in(output).is_empty());
    if !has_files {
        return Uploads { ledger, attachments, limit_bytes }.check(job, capability, outcome);
    }
    let ledger = ledger.clone();
    let attachments = attachments.clone();
    let job = job.clone();
    let capability = capability.clone();
    offload(move || {
        Uploads { ledger: &ledger, attachments: &attachments, limit_bytes }.check(&job, &capability, outcome)
    })
    .await?
}

/// Measures the files of a stub as those of a worker's result are, and refuses what breaks a schema. It blocks.
pub(in crate::engine) fn measure_stub(
    ledger: &Ledger,
    limits: &Limits,
    attachments: &Attachments,
    capability: &Capability,
    stub: &mut Stub,
) -> Result<()> {
    let uploads = Uploads { ledger, attachments, limit_bytes: limits.file_bytes };
    for file in stub.files.values_mut() {
        *file = uploads.measure(file.clone())?;
    }
    let Some(output) = &mut stub.output else { return Ok(()) };
    FileRef::replace_all_in(output, &mut |file| uploads.measure(file))?;
    let outcome = Outcome { output: Some(output.clone()), ..Outcome::default() };
    capability
        .check_outcome(&outcome)
        .and_then(|()| judge_files(capability, &stub.files, |file| uploads.read(file)))
        .map_err(|error| error.with_hint("correct the stub, which must fit the step as a real result does"))
}

/// Measures the stored files that a value names, and refuses one that is not there. It blocks.
pub(in crate::engine) fn measure_stored(ledger: &Ledger, limits: &Limits, value: &mut Value) -> Result<()> {
    let uploads = Uploads { ledger, attachments: &Attachments::default(), limit_bytes: limits.file_bytes };
    FileRef::replace_all_in(value, &mut |file| uploads.measure(file))
}

/// Refuses a file that does not fit its schema, in a result that no runner or claim has judged. It blocks.
pub(crate) fn check_file_schemas(
    ledger: &Ledger,
    attachments: &Attachments,
    capability: &Capability,
    mut files: BTreeMap<String, FileRef>,
) -> Result<()> {
    let uploads = Uploads { ledger, attachments, limit_bytes: u64::MAX };
    files.retain(|name, _| capability.file_schemas.contains_key(name));
    for (name, file) in &mut files {
        file.size = Some(uploads.size(file)?);
        // The declared path says whether it is JSON or YAML.
        if let Some(declared) = capability.files.get(name) {
            file.path.clone_from(declared);
        }
    }
    judge_files(capability, &files, |file| uploads.read(file))
}

/// The files that a worker has sent: those in the ledger, and those that wait for its commit.
struct Uploads<'a> {
    ledger: &'a Ledger,
    attachments: &'a Attachments,
    /// `limits.file_bytes`.
    limit_bytes: u64,
}

impl Uploads<'_> {
    /// The outcome with its paths, sizes and reports as the stored bytes have them.
    fn check(&self, job: &Job, capability: &Capability, mut outcome: Outcome) -> Result<Outcome> {
        let declared = &job.contract()?["outputs"];
        let declared = declared.as_object().into_iter().flatten();
        let declared: BTreeMap<_, _> =
            declared.filter_map(|(name, file)| Some((name, file["path"].as_str()?))).collect();
        for (name, file) in &mut outcome.files {
            match declared.get(name) {
                Some(path) if path.ends_with('/') && file.kind != FileKind::Folder => {
                    return Err(unfit_result(
                        job,
                        format_args!("declares `{name}` as the folder {path}, not a file"),
                    ));
                }
                Some(path) => file.path = (*path).to_owned(),
                None if capability.name.is_empty() => {}
                None => {
                    return Err(unfit_result(job, format_args!("declares no file `{name}`"))
                        .suggest(name, declared.keys()));
                }
            }
        }
        for file in outcome.files.values_mut().chain(outcome.logs.values_mut()) {
            *file = self.measure(file.clone())?;
        }
        if let Some(output) = &mut outcome.output {
            FileRef::replace_all_in(output, &mut |file| self.measure(file))?;
        }
        if outcome.failure.is_some() {
            // A failed job's reports are not read, and what it claims must not pass for measured.
            if let Some(Value::Object(fields)) = &mut outcome.output {
                for format in capability.reports.keys() {
                    fields.remove(format.output_key());
                }
            }
            _ = drop_unfit_output(capability, &mut outcome);
            return Ok(outcome);
        }
        let missing: Vec<_> = declared.keys().filter(|name| !outcome.files.contains_key(**name)).collect();
        if !missing.is_empty() {
            return Err(unfit_result(job, format_args!("must come back with the files {}", listed(missing))));
        }
        judge_files(capability, &outcome.files, |file| self.read(file))
            .map_err(|error| error.with_hint(STILL_HELD))?;
        self.read_reports(job, capability, &mut outcome)?;
        Ok(outcome)
    }

    /// Fills the output from the reports among the logs, and fails the job if they show that it has.
    fn read_reports(&self, job: &Job, capability: &Capability, outcome: &mut Outcome) -> Result<()> {
        // Without reports nothing joins the output, and the ledger checks a success against its schema.
        if capability.reports.is_empty() {
            return Ok(());
        }
        let unusable = |fault: &str| unfit_result(job, format_args!("cannot succeed, because {fault}"));
        let mut measurement = Measurement::default();
        for declared in DeclaredReport::all(capability) {
            let logs: Vec<_> = outcome.logs.iter().filter(|(name, _)| declared.owns(name)).collect();
            if logs.is_empty() {
                let fault = format_args!("must come back with its report as the log `{}`", declared.log);
                return Err(unfit_result(job, fault));
            }
            for (_, log) in logs {
                let describe_fault = |fault: String| unusable(&declared.describe_fault(&log.path, &fault));
                measurement.reserve(declared.format, log.size.unwrap_or(0)).map_err(describe_fault)?;
                let added = measurement.add(&declared, &log.path, &self.read(log)?);
                added.map_err(|fault| describe_fault(format!("is unreadable: {fault}")))?;
            }
        }
        judge(capability, outcome, &measurement, measurement.fields(None), None)
    }

    /// Hashes the stored bytes again, and sets the reference's size from them.
    fn measure(&self, file: FileRef) -> Result<FileRef> {
        let bad = |fault: &str| Error::new(Code::BadInput, format!("`{}` {fault}", file.path));
        if !is_inside(&file.path) {
            return Err(bad("is outside the job's folder"));
        }
        if file.kind == FileKind::Link {
            return Err(bad("is a link, which only a folder can hold"));
        }
        let limit_bytes = self.limit_bytes;
        let mut size = self.size(&file)?;
        if file.kind == FileKind::Folder {
            let listing = if size <= value::VALUE_BYTES_MAX as u64 { self.read(&file)? } else { Vec::new() };
            let manifest: Manifest =
                serde_json::from_slice(&listing).map_err(|_| bad("is not a stored folder"))?;
            file.check_manifest(&manifest)?;
            size = 0;
            for (path, entry) in manifest {
                let member = FileRef { path, sha256: entry.sha256, size: None, kind: FileKind::File };
                if size <= limit_bytes && self.size(&member)? != entry.size {
                    return Err(bad(&format!("lists `{}` with a wrong size", member.path)));
                }
                size = size.saturating_add(entry.size);
            }
        }
        if size > limit_bytes {
            let message = format!("`{}` is larger than `limits.file_bytes`, {limit_bytes}", file.path);
            return Err(Error::new(Code::TooLarge, message));
        }
        Ok(FileRef { size: Some(size), ..file })
    }

    fn size(&self, file: &FileRef) -> Result<u64> {
        self.copy(file, &mut io::sink())
    }

    fn read(&self, file: &FileRef) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(file, &mut bytes).map(|_| bytes)
    }

    fn copy(&self, file: &FileRef, target: &mut dyn io::Write) -> Result<u64> {
        let Some(mut bytes) = self.attachments.get(&file.sha256) else {
            let copied = self.ledger.copy_artifact(&file.sha256, target);
            return copied.map_err(|error| {
                if error.code() == Code::UnknownArtifact { file.not_stored() } else { error }
            });
        };
        io::copy(&mut bytes, target).map_err(|cause| Error::io("read an artifact", cause))
    }
}

fn unfit_result(job: &Job, fault: impl std::fmt::Display) -> Error {
    Error::new(Code::SchemaViolation, format!("{} {fault}", job.id())).with_hint(STILL_HELD)
}
