//! Stores the files that a contract, or a change to one, names by their paths.

use std::path::Path;

use serde_json::{Value, json};

use super::inputs;
use crate::api::{Client, Files, GetContract, GetPolicy, Request};
use crate::contract::{Id, Pointers};
use crate::value::{Edit, Schema, pointer};
use crate::{Result, ledger::At};

/// The files of one request. No capability is looked up for a request that has no inputs.
pub(super) struct NamedFiles<'a> {
    client: &'a Client,
    /// The job, if it exists already.
    job: Option<&'a Id>,
    pub pointers: Pointers,
    found: Option<(Schema, Files)>,
}

impl<'a> NamedFiles<'a> {
    pub fn new(client: &'a Client, job: Option<&'a Id>) -> Result<Self> {
        let pointers = client.send(GetPolicy { job_id: job.cloned() })?.pointers.clone();
        Ok(Self { client, job, pointers, found: None })
    }

    /// Reads a contract or a merge patch, with a reference in place of each file's path.
    pub fn contract(&mut self, file: &Path) -> Result<Value> {
        self.store(inputs::document(file)?, inputs::folder_of(file))
    }

    /// Reads an RFC 6902 patch, likewise. What is wrong with it is for the ledger to say.
    pub fn patch(&mut self, file: &Path) -> Result<Value> {
        let mut patch = inputs::document(file)?;
        for operation in patch.as_array_mut().into_iter().flatten() {
            if matches!(operation["op"].as_str(), Some("add" | "replace"))
                && let Some(path) = operation["path"].as_str().map(str::to_owned)
                && pointer::check(&path).is_ok()
                && let Some(value) = operation.get_mut("value")
            {
                *value = self.value(&path, value.take(), inputs::folder_of(file))?;
            }
        }
        Ok(patch)
    }

    /// The same for a value that is to go at the pointer `path`. Its paths lead from `base`.
    pub fn value(&mut self, path: &str, value: Value, base: &Path) -> Result<Value> {
        Edit::set(path, value.clone()).check()?;
        let (mut part, list) = (json!({}), path.strip_suffix("/-"));
        let place = list.map_or_else(|| path.to_owned(), |list| format!("{list}/0"));
        list.map_or(Ok(()), |list| pointer::set(&mut part, list, json!([])))?;
        pointer::set(&mut part, &place, value.clone())?;
        Ok(self.store(part, base)?.pointer_mut(&place).map_or(value, Value::take))
    }

    /// Sends the request together with the files.
    pub fn send<R: Request>(self, request: R) -> Result<R::Reply> {
        match self.found {
            Some((_, files)) => self.client.send_with(request, files),
            None => self.client.send(request),
        }
    }

    /// `part` has the shape of the contract, or of some of it.
    fn store(&mut self, mut part: Value, base: &Path) -> Result<Value> {
        let mut capability = part.pointer(&self.pointers.capability).cloned();
        let Some(given) = part.pointer_mut(&self.pointers.inputs) else { return Ok(part) };
        if self.found.is_none() {
            if let Some(job) = self.job.filter(|_| capability.is_none()) {
                let current = self.client.send(GetContract::new(job, At::Latest))?;
                capability = current.pointer(&self.pointers.capability).cloned();
            }
            if let Some(name) = capability.as_ref().and_then(Value::as_str)
                && let Some(schema) = inputs::declared_schema(self.client, name)?
            {
                self.found = Some((schema, self.client.files()?));
            }
        }
        if let Some((schema, files)) = &mut self.found {
            inputs::store_files(given, schema, base, Some(files))?;
        }
        Ok(part)
    }
}
