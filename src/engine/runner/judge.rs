//! Judges a job's output and reports, whether a command, a function, a model or a worker produced them.

use serde_json::Value;

use super::failed;
use super::report::Measurement;
use crate::contract::{Capability, Outcome};
use crate::{Code, Error, Result, value};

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
