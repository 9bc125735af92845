//! Stores the files that a contract, or a change to one, names by their paths.

use std::{path::Path, sync::Arc};

use serde_json::{Value, json};

use super::inputs;
use crate::api::{Client, Files, GetContract, GetPolicy, Request};
use crate::contract::{Id, Pointers};
use crate::value::{Edit, FileKind, FileRef, Schema, pointer, to_value};
use crate::{Result, ledger::At};

/// Where a run's job has the values that its command reads, other than its inputs.
const SCOPE: &str = "/settings/scope";

/// The files of one request. Nothing is looked up for a request that has no inputs.
pub(super) struct NamedFiles<'a> {
    client: &'a Client,
    /// The job, if it exists already.
    job: Option<&'a Id>,
    pub pointers: Pointers,
    /// That job's contract, once it has been needed.
    current: Option<Arc<Value>>,
    schema: Option<Schema>,
    files: Option<Files>,
}

impl<'a> NamedFiles<'a> {
    pub fn new(client: &'a Client, job: Option<&'a Id>) -> Result<Self> {
        let pointers = client.send(GetPolicy { job_id: job.cloned() })?.pointers.clone();
        Ok(Self { client, job, pointers, current: None, schema: None, files: None })
    }

    /// Whether the job has a file or a folder at the pointer `path`.
    pub fn holds_file(&mut self, path: &str) -> Result<bool> {
        if !pointer::is_within(path, &self.pointers.inputs) && !pointer::is_within(path, SCOPE) {
            return Ok(false);
        }
        Ok(self.current()?.pointer(path).and_then(FileRef::from_value).is_some())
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
        let mut part = json!({});
        let list = path.strip_suffix("/-");
        let place = list.map_or_else(|| path.to_owned(), |list| format!("{list}/0"));
        list.map_or(Ok(()), |list| pointer::set(&mut part, list, json!([])))?;
        pointer::set(&mut part, &place, value.clone())?;
        Ok(self.store(part, base)?.pointer_mut(&place).map_or(value, Value::take))
    }

    /// Sends the request together with the files.
    pub fn send<R: Request>(self, request: R) -> Result<R::Reply> {
        match self.files {
            Some(files) => self.client.send_with(request, files),
            None => self.client.send(request),
        }
    }

    /// `part` has the shape of the contract, or of some of it.
    fn store(&mut self, mut part: Value, base: &Path) -> Result<Value> {
        let capability = part.pointer(&self.pointers.capability).cloned();
        if let Some(given) = part.pointer_mut(&self.pointers.inputs) {
            self.store_declared(given, capability, base)?;
        }
        for mut place in [self.pointers.inputs.clone(), SCOPE.to_owned()] {
            if let Some(given) = part.pointer_mut(&place)
                && let Some(held) = self.current()?.pointer(&place)
            {
                self.store_replacements(given, held, &mut place, false, base)?;
            }
        }
        Ok(part)
    }

    /// Stores the inputs that the capability's schema types as files.
    fn store_declared(
        &mut self,
        given: &mut Value,
        mut capability: Option<Value>,
        base: &Path,
    ) -> Result<()> {
        if self.schema.is_none() {
            if capability.is_none() {
                capability = self.current()?.pointer(&self.pointers.capability).cloned();
            }
            if let Some(name) = capability.as_ref().and_then(Value::as_str) {
                self.schema = inputs::declared_schema(self.client, name)?;
            }
        }
        let Some(schema) = self.schema.clone() else { return Ok(()) };
        inputs::store_files(given, &schema, base, Some(self.files()?))
    }

    /// Stores each text that takes the place of a file, or joins a list of files, as the file that it names.
    /// `held` is what the job has at `place`.
    fn store_replacements(
        &mut self,
        given: &mut Value,
        held: &Value,
        place: &mut String,
        is_in_list: bool,
        base: &Path,
    ) -> Result<()> {
        let parts: Vec<(String, &mut Value)> = match given {
            Value::String(path) => {
                let Some(old) = FileRef::from_value(held) else { return Ok(()) };
                let mut new = inputs::store(&base.join(path), Some(self.files()?)).map_err(|error| {
                    error.within(format_args!("{place} holds a file")).with_hint(
                        "give the path of the file that takes its place; to make it text, `--unset` it first",
                    )
                })?;
                // With no schema to say otherwise, the command may well open the file by its name.
                if !is_in_list && (old.kind == FileKind::Folder) == (new.kind == FileKind::Folder) {
                    new.path = old.path;
                }
                *given = to_value(&new);
                return Ok(());
            }
            Value::Object(fields) => fields.iter_mut().map(|(key, part)| (key.clone(), part)).collect(),
            Value::Array(items) => {
                items.iter_mut().enumerate().map(|(at, item)| (at.to_string(), item)).collect()
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => return Ok(()),
        };
        for (key, part) in parts {
            let held_part = match held {
                Value::Array(items) => key.parse().ok().and_then(|at: usize| items.get(at).or(items.last())),
                _ => held.get(&key),
            };
            if let Some(held_part) = held_part {
                let is_in_list = is_in_list || held.is_array();
                pointer::descend(place, &key, |place| {
                    self.store_replacements(part, held_part, place, is_in_list, base)
                })?;
            }
        }
        Ok(())
    }

    /// The job's contract, or `null` if the job is yet to be created.
    fn current(&mut self) -> Result<Arc<Value>> {
        if self.current.is_none()
            && let Some(job) = self.job
        {
            self.current = Some(self.client.send(GetContract::new(job, At::Latest))?);
        }
        Ok(self.current.clone().unwrap_or_default())
    }

    fn files(&mut self) -> Result<&mut Files> {
        let files = match self.files.take() {
            Some(files) => files,
            None => self.client.files()?,
        };
        Ok(self.files.insert(files))
    }
}
