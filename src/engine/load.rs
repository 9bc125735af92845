//! Reads workflows, capabilities and policies from files. The path `-` is standard input.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::{path::Path, sync::Arc};

use super::{Host, model::Models};
use crate::contract::{Capability, Policy};
use crate::ledger::{Attachments, Ledger, hash_path};
use crate::value::{FileRef, VALUE_BYTES_MAX};
use crate::workflow::{Checked, NoSources, Sources, Workflow, read_capability, read_policy, read_workflow};
use crate::{Code, Error, Result};

/// The capabilities that need no declaring.
const BUILT_IN: [(&str, &str); 1] = [("traceability", include_str!("builtin/traceability.yaml"))];

/// Reads and checks a workflow. With a ledger, `uses` can name its capabilities, and assets are attached.
pub fn load_workflow(
    path: &Path,
    ledger: Option<&Ledger>,
    attachments: &mut Attachments,
) -> Result<Workflow> {
    read_workflow(&read_named(path)?, path, &mut Files { ledger, attachments: Some(attachments) })
        .into_result()
}

/// Like [`load_workflow`], but stores nothing, and keeps the warnings.
pub fn check_workflow(path: &Path, ledger: Option<&Ledger>) -> Result<Checked<Workflow>> {
    Ok(read_workflow(&read_named(path)?, path, &mut Files { ledger, attachments: None }))
}

/// Reads and checks a capability. With a ledger, its assets are attached.
pub fn load_capability(
    path: &Path,
    ledger: Option<&Ledger>,
    attachments: &mut Attachments,
) -> Result<Capability> {
    read_capability(&read_named(path)?, path, &mut Files { ledger, attachments: Some(attachments) })
        .into_result()
}

/// Like [`load_capability`], but stores nothing, and keeps the warnings.
pub fn check_capability(path: &Path) -> Result<Checked<Capability>> {
    Ok(read_capability(&read_named(path)?, path, &mut Files::default()))
}

/// Reads and checks the host's settings, with their models and lineups.
pub(crate) fn check_host(path: &Path) -> Result<Checked<Host>> {
    let checked = Host::read(&read_named(path)?, path);
    if let Some(host) = &checked.value {
        Models::of(host).map_err(|error| error.within(path.display()))?;
        super::mcp::check_servers(host).map_err(|error| error.within(path.display()))?;
        super::notify::check_settings(host).map_err(|error| error.within(path.display()))?;
    }
    Ok(checked)
}

/// Reads and checks a policy, with the schema file that it may name.
pub fn load_policy(path: &Path) -> Result<Policy> {
    read_policy(&read_named(path)?, path, &mut Files::default()).into_result()
}

#[derive(Default)]
pub(crate) struct Files<'a> {
    pub ledger: Option<&'a Ledger>,
    pub attachments: Option<&'a mut Attachments>,
}

impl Sources for Files<'_> {
    fn read(&mut self, path: &Path) -> Result<Option<Vec<u8>>> {
        match File::open(path).and_then(read_bounded) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|cause| unreadable(path, &cause)),
        }
    }

    fn asset(&mut self, path: &Path, name: &str) -> Result<Option<FileRef>> {
        let stored = path.exists().then(|| match (self.ledger, &mut self.attachments) {
            (Some(ledger), Some(attachments)) => ledger.attach_path(attachments, name, path),
            _ => hash_path(name, path),
        });
        stored.transpose()
    }

    fn declared(&mut self, name: &str) -> Result<Option<Arc<Capability>>> {
        match self.ledger.map(|ledger| ledger.capability(name)) {
            Some(Err(error)) if error.code() == Code::UnknownCapability => {}
            Some(found) => return found.map(Some),
            None => {}
        }
        let text = BUILT_IN.iter().find(|(known, _)| *known == name);
        let read = text.map(|(name, text)| read_capability(text.as_bytes(), Path::new(name), &mut NoSources));
        read.map(|read| read.into_result().map(Arc::new)).transpose()
    }

    fn list(&self, folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }

    fn declared_names(&self) -> Vec<String> {
        let pins = self.ledger.and_then(|ledger| ledger.capabilities().ok()).unwrap_or_default();
        pins.into_iter().map(|pin| pin.name).chain(BUILT_IN.map(|(name, _)| name.to_owned())).collect()
    }
}

pub(crate) fn read_named(path: &Path) -> Result<Vec<u8>> {
    let read = if path == "-" { read_bounded(io::stdin()) } else { File::open(path).and_then(read_bounded) };
    read.map_err(|cause| unreadable(path, &cause))
}

/// Stops one byte past the limit, which is enough for the parser to refuse.
pub(crate) fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(VALUE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    Error::new(Code::BadInput, format!("cannot read {}: {cause}", path.display()))
        .with_hint("name a JSON or YAML file, or `-` for standard input")
}
