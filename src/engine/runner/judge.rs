//! Judges a job's output, files and reports, whether a command, a function, a model or a worker produced them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::failed;
use super::report::Measurement;
use crate::contract::{Capability, Outcome};
use crate::value::{self, FileKind, FileRef, Schema};
use crate::{Code, Error, Result};

/// Refuses a declared file that does not fit its schema. `read` gives a file's bytes, and is asked only for
/// those that have a schema and are small enough.
pub(super) fn judge_files(
    capability: &Capability,
    files: &BTreeMap<String, FileRef>,
    read: impl Fn(&FileRef) -> Result<Vec<u8>>,
) -> Result<()> {
    for (name, schema) in &capability.file_schemas {
        let Some(file) = files.get(name) else { continue };
        let path = &file.path;
        if file.kind == FileKind::Folder {
            let message = format!("`{path}` is a folder, and its schema is for a file of JSON or YAML");
            return Err(Error::new(Code::SchemaViolation, message));
        }
        if file.size.is_some_and(|size| size > value::VALUE_BYTES_MAX as u64) {
            let limit = value::VALUE_BYTES_MAX >> 20;
            let message =
                format!("the file `{path}` is over {limit} MiB, too large to check against its schema");
            return Err(
                Error::new(Code::TooLarge, message).with_hint("split it, or declare it with no `schema`")
            );
        }
        judge_file(path, &read(file)?, schema)?;
    }
    Ok(())
}

/// Refuses the content of the file at `path`, with the place of the fault, unless it fits `schema`.
pub(in crate::engine) fn judge_file(path: &str, bytes: &[u8], schema: &Schema) -> Result<()> {
    let document = value::parse_json_or_yaml(bytes, path)
        .map_err(|error| error.within(format_args!("the file `{path}` cannot be read")))?;
    let fit = schema.validate(&document, "");
    fit.map_err(|error| {
        error.within(format_args!("the file `{path}` does not fit its schema")).with("file", path)
    })
}

/// Puts the `measured` fields into the outcome's output, over whatever the job claimed in them, and
/// fails the outcome if its reports show that the job has failed. Only a command has an `exit_code`.
///
/// An output that does not fit the capability is an error, and is removed from the outcome.
pub(super) fn judge(
    capability: &Capability,
    outcome: &mut Outcome,
    measurement: &Measurement,
    measured: Value,
    exit_code: Option<i64>,
) -> Result<()> {
    let mut output = outcome.output.take().unwrap_or_default();
    join(&mut output, measured)?;
    value::check(&output).map_err(|error| error.within("the output"))?;
    outcome.output = Some(output);
    drop_unfit_output(capability, outcome)?;
    outcome.failure = measurement.failure(capability, exit_code).map(failed);
    Ok(())
}

/// Removes an output that breaks the capability's schema, and returns the violation. Later steps may
/// read even a failed step's output, and they count on its schema.
pub(super) fn drop_unfit_output(capability: &Capability, outcome: &mut Outcome) -> Result<()> {
    let checked = capability.check_outcome(outcome);
    if checked.is_err() {
        outcome.output = None;
    }
    checked
}

fn join(output: &mut Value, measured: Value) -> Result<()> {
    let Value::Object(fields) = measured else { return Ok(()) };
    match output {
        _ if fields.is_empty() => {}
        Value::Null => *output = fields.into(),
        Value::Object(output) => output.extend(fields),
        _ => {
            let message = "the output must be an object, for the reports to join it";
            return Err(Error::new(Code::SchemaViolation, message));
        }
    }
    Ok(())
}
