//! Values that people type or name: `KEY=VALUE`, documents, times, and the files that inputs refer to.

use std::{path::Path, str::FromStr};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Map, Value};

use crate::api::{Client, Files, GetCapability};
use crate::ledger::hash_path;
use crate::value::{self, FileRef, Period, Schema, Time};
pub(super) use crate::value::{typed, untyped};
use crate::workflow::Workflow;
use crate::{Class, Code, Error, Result, engine};

/// Reads a file of JSON or YAML. `-` is standard input.
pub(super) fn document(path: &Path) -> Result<Value> {
    let (bytes, name) = read(path)?;
    // Empty input would parse as `null` in YAML, but it usually means that a program earlier in the pipe failed.
    if bytes.trim_ascii().is_empty() {
        return Err(Error::new(Code::BadInput, format!("{name} is empty"))
            .with_hint("check the program that should have written it"));
    }
    let document = value::parse_document(&bytes, &name)?;
    let respelt = value::respelt_numbers(&value::decode(&bytes)?, &document, |_| true);
    if let Some((place, error)) = respelt.into_iter().next() {
        return Err(error.within(format_args!("{name}, at {place}")));
    }
    Ok(document)
}

/// Reads a file of text, likewise.
pub(super) fn text(path: &Path) -> Result<String> {
    let (bytes, name) = read(path)?;
    value::decode(&bytes).map(Into::into).map_err(|error| error.within(name))
}

/// The bytes, up to just past the limit, and what to call their source.
fn read(path: &Path) -> Result<(Vec<u8>, String)> {
    let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
    Ok((engine::read_named(path)?, name))
}

/// The first moment of a typed time, which is in the user's zone unless it names another.
pub(super) fn first_moment(text: &str) -> Result<Time> {
    period(text).map(|period| period.first)
}

/// Its last moment, likewise.
pub(super) fn last_moment(text: &str) -> Result<Time> {
    period(text).map(|period| period.last)
}

fn period(text: &str) -> Result<Period> {
    Period::parse_typed(text, chrono::Utc::now().into(), &chrono::Local)
}

/// A parser for one of a few words, which help and completions list.
pub(super) fn word<T>(all: &[T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T> + use<T>
where
    T: Copy + Send + Sync + FromStr<Err = Error> + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(|word| word.parse())
}

/// Splits `KEY=VALUE` at its first `=`.
pub(super) fn pair(text: &str) -> Result<(&str, &str)> {
    text.split_once('=').ok_or_else(|| {
        Error::new(Code::BadInput, format!("`{text}` has no `=`")).with_hint(format!("write {text}=VALUE"))
    })
}

/// The inputs that `--input KEY=VALUE` options give. The type that `schema` declares decides how each
/// is read, and the files that they name are stored. Defaults are filled in only if `declared_in` names
/// the file that their paths lead from.
pub(super) fn parse(
    pairs: &[String],
    schema: Option<&Schema>,
    declared_in: Option<&Path>,
    mut files: Option<&mut Files>,
) -> Result<Map<String, Value>> {
    let mut inputs = Map::new();
    for text in pairs {
        let (key, text) = pair(text)?;
        let types = schema.map(|schema| schema.property_types(key)).unwrap_or_default();
        let value = typed(text, &types).map_err(|error| error.within(format_args!("--input {key}")))?;
        if inputs.insert(key.to_owned(), value).is_some() {
            return Err(Error::new(Code::BadInput, format!("--input {key} is given twice"))
                .with_hint(format!("give it once; a list is written --input '{key}=[\"a\", \"b\"]'")));
        }
    }
    let mut inputs = Value::Object(inputs);
    if let Some(schema) = schema {
        store_files(&mut inputs, schema, Path::new(""), files.as_deref_mut())?;
        if let Some(file) = declared_in {
            schema.fill_defaults(&mut inputs);
            store_files(&mut inputs, schema, folder_of(file), files)?;
        }
    }
    let Value::Object(inputs) = inputs else { return Ok(Map::new()) };
    Ok(inputs)
}

/// The same for a run of `workflow`. An input with a `from` gets no default here, since that would count as given.
pub(super) fn of_run(
    pairs: &[String],
    workflow: &Workflow,
    declared_in: Option<&Path>,
    files: Option<&mut Files>,
) -> Result<Map<String, Value>> {
    let mut inputs = parse(pairs, workflow.inputs.as_ref(), declared_in, files)?;
    let is_given = |name: &str| pairs.iter().any(|text| pair(text).is_ok_and(|(key, _)| key == name));
    inputs.retain(|name, _| is_given(name) || !workflow.input_sources.contains_key(name));
    Ok(inputs)
}

/// Stores each file or folder that `inputs` names by a path from `base`, and puts its reference there.
pub(super) fn store_files(
    inputs: &mut Value,
    schema: &Schema,
    base: &Path,
    mut files: Option<&mut Files>,
) -> Result<()> {
    for place in schema.file_places(inputs) {
        let Some(named) = inputs.pointer_mut(&place).filter(|named| named.get("sha256").is_none()) else {
            continue;
        };
        let Some(path) = named.as_str().or(named["path"].as_str()) else { continue };
        let stored = store(&base.join(path), files.as_deref_mut());
        *named = value::to_value(&stored.map_err(|error| error.within(format_args!("the input {place}")))?);
    }
    Ok(())
}

/// Adds a file or folder to `files` under its own name. Without `files`, it is only hashed.
pub(super) fn store(source: &Path, files: Option<&mut Files>) -> Result<FileRef> {
    // `.` and `..` have no name of their own.
    let whole = source.file_name().map_or_else(|| source.canonicalize().ok(), |_| Some(source.to_owned()));
    let name = whole.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    match files {
        Some(files) => files.add_path(&name, source),
        None => hash_path(&name, source),
    }
}

/// The input schema of the capability called `name`, if that is declared and has one.
pub(super) fn declared_schema(client: &Client, name: &str) -> Result<Option<Schema>> {
    match client.send(GetCapability { name: name.to_owned() }) {
        Ok(declared) => Ok(declared.capability.input.clone()),
        // Any other name is a label, and some labels cannot even be asked for in a URL.
        Err(error) if error.code().class() == Class::NotFound => Ok(None),
        // Every layer may read capabilities. For anyone else, the refusal of the write itself names the missing
        // role better.
        Err(error) if error.code() == Code::MissingRole => Ok(None),
        Err(error) => Err(error),
    }
}

/// The folder from which the paths in a document lead.
pub(super) fn folder_of(document: &Path) -> &Path {
    document.parent().unwrap_or(Path::new(""))
}
