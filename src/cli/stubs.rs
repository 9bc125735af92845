//! Reads the files that `--stub STEP=FILE` names.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::inputs;
use crate::api::Files;
use crate::engine::{StubTargets, result_name};
use crate::value::{self, FileRef};
use crate::workflow::Workflow;
use crate::workflow::run::{Stub, Stubs};
use crate::{Code, Error, Result};

const FORM: &str = "a result has `output` and `files`, or `fail`; a list of results serves successive jobs";

/// The file of a `--stub`: one result, or a list of them for successive jobs.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the file for editors")]
pub(super) enum StubFile {
    One(WrittenStub),
    Several(Vec<WrittenStub>),
}

/// One result, as a person writes it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenStub {
    #[serde(default, deserialize_with = "value::present")]
    output: Option<Value>,
    #[serde(default)]
    files: BTreeMap<String, WrittenFile>,
    fail: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a path, or {text: CONTENT}")]
enum WrittenFile {
    /// It leads from the stub's own file.
    Path(String),
    Text {
        text: String,
    },
}

/// The stubs that `pairs` give. The files that they name are added to `files`, or else only hashed.
pub(super) fn read(pairs: &[String], workflow: &Workflow, mut files: Option<&mut Files>) -> Result<Stubs> {
    let mut stubs = Stubs::new();
    let mut folders = BTreeMap::new();
    for pair in pairs {
        let (step, path) = pair.split_once('=').ok_or_else(|| {
            Error::new(Code::BadInput, format!("--stub {pair} has no `=`"))
                .with_hint("write --stub STEP=FILE")
        })?;
        let results = read_file(step, Path::new(path), files.as_deref_mut())?;
        if stubs.insert(step.to_owned(), results).is_some() {
            return Err(Error::new(Code::BadInput, format!("--stub {step} is given twice"))
                .with_hint("give it once; its file may hold a list of results"));
        }
        folders.insert(step, inputs::folder_of(Path::new(path)));
    }
    if stubs.is_empty() {
        return Ok(stubs);
    }

    // An output names a file by its path wherever its schema has the type `file`.
    let targets = StubTargets::of(workflow, &stubs);
    for (step, results) in &mut stubs {
        let Some(schema) = &targets.capability(step)?.output else { continue };
        for output in results.iter_mut().filter_map(|stub| stub.output.as_mut()) {
            inputs::store_files(output, schema, folders[step.as_str()], files.as_deref_mut())?;
        }
    }
    Ok(stubs)
}

fn read_file(step: &str, path: &Path, mut files: Option<&mut Files>) -> Result<Vec<Stub>> {
    let written = match inputs::document(path)? {
        Value::Array(results) => results,
        result => vec![result],
    };
    let mut stubs = Vec::new();
    for (result, number) in written.iter().zip(1..) {
        let stub = read_result(result, inputs::folder_of(path), files.as_deref_mut());
        let place = format!("{}, {}", path.display(), result_name(step, number, written.len()));
        stubs.push(stub.map_err(|error| error.within(place))?);
    }
    Ok(stubs)
}

fn read_result(result: &Value, folder: &Path, mut files: Option<&mut Files>) -> Result<Stub> {
    if !result.is_object() {
        return Err(Error::new(Code::BadInput, "it is not a map").with_hint(FORM));
    }
    let written: WrittenStub = value::from_value(result).map_err(|error| error.with_hint(FORM))?;
    let mut stub = Stub { output: written.output, files: BTreeMap::new(), fail: written.fail };
    for (name, file) in written.files {
        let stored: Result<FileRef> = match (file, files.as_deref_mut()) {
            (WrittenFile::Path(path), files) => inputs::store(&folder.join(path), files),
            (WrittenFile::Text { text }, Some(files)) => files.add_bytes(&name, text.as_bytes()),
            (WrittenFile::Text { text }, None) => Files::default().add_bytes(&name, text.as_bytes()),
        };
        let stored = stored.map_err(|error| error.within(format_args!("the file `{name}`")))?;
        stub.files.insert(name, stored);
    }
    Ok(stub)
}
