//! Reads a workflow or a capability from the sender's files, with all that it names.

use std::{path::Path, sync::Arc};

use super::{Client, Files};
use crate::api::{Definition, GetCapability, workflows::name_of};
use crate::contract::Capability;
use crate::engine::load::{self, Files as Local};
use crate::value::{self, FileRef};
use crate::workflow::{Checked, Sources, Workflow, read_capability, read_workflow};
use crate::{Class, Code, Result};

impl Definition {
    /// Reads the workflow at `path` and all that it names, and checks it against the client's ledger.
    /// Its assets are added to `files`, or else only hashed.
    pub fn gather(
        path: &Path,
        client: &Client,
        files: Option<&mut Files>,
    ) -> Result<(Self, Checked<Workflow>)> {
        let bytes = load::read_named(path)?;
        let mut gatherer = Gatherer { client, files, definition: Self::default() };
        let checked = read_workflow(&bytes, path, &mut gatherer);
        // Text that cannot be decoded is among the problems.
        let source = value::decode(&bytes).unwrap_or_default().into_owned();
        Ok((Self { source, path: Some(name_of(path)), ..gatherer.definition }, checked))
    }
}

impl Client {
    /// Reads and checks the capability at `path`. Its assets are added to `files`.
    pub(crate) fn load_capability(&self, path: &Path, files: &mut Files) -> Result<Capability> {
        let mut gatherer = Gatherer { client: self, files: Some(files), definition: Definition::default() };
        read_capability(&load::read_named(path)?, path, &mut gatherer).into_result()
    }
}

/// The sender's own files, noted as they are read.
struct Gatherer<'a> {
    client: &'a Client,
    /// Takes the assets. Without it they are only hashed.
    files: Option<&'a mut Files>,
    definition: Definition,
}

impl Gatherer<'_> {
    fn local(&self) -> Local<'_> {
        Local { ledger: self.files.as_ref().and_then(|files| files.ledger.as_ref()), attachments: None }
    }
}

impl Sources for Gatherer<'_> {
    fn read(&mut self, path: &Path) -> Result<Option<Vec<u8>>> {
        let bytes = self.local().read(path)?;
        let text = bytes.as_deref().and_then(|bytes| value::decode(bytes).ok());
        self.definition.files.extend(text.map(|text| (name_of(path), text.into_owned())));
        Ok(bytes)
    }

    fn asset(&mut self, path: &Path, name: &str) -> Result<Option<FileRef>> {
        let asset = match &mut self.files {
            Some(files) if path.exists() => Some(files.add_path(name, path)?),
            _ => self.local().asset(path, name)?,
        };
        self.definition.assets.extend(asset.clone().map(|asset| (name_of(path), asset)));
        Ok(asset)
    }

    fn declared(&mut self, name: &str) -> Result<Option<Arc<Capability>>> {
        match self.client.send(GetCapability { name: name.to_owned() }) {
            // A token that may not read the declared capabilities can still use the built-in ones.
            Err(error) if error.code().class() == Class::NotFound || error.code() == Code::MissingRole => {
                self.local().declared(name)
            }
            found => found.map(|found| Some(found.capability)),
        }
    }

    fn list(&self, folder: &Path) -> Vec<String> {
        self.local().list(folder)
    }

    fn declared_names(&self) -> Vec<String> {
        self.local().declared_names()
    }
}
