//! A job's command with its values filled in, for whoever approves it.

use serde_json::{Map, Value};

use super::runner::Layout;
use crate::ledger::Ledger;
use crate::workflow::run::{Edition, with_inputs};
use crate::{Code, Error, Result};

/// What the `${{ }}` of a job's command will see. Files have their paths within the job's folder. The
/// folders themselves are chosen at the start, so each stands as the variable that will name it.
pub(crate) fn command_scope(ledger: &Ledger, edition: Edition, contract: &Value) -> Result<Value> {
    let object = |value: &Value| -> Map<String, Value> { value.as_object().cloned().unwrap_or_default() };
    let settings = object(&contract["settings"]);
    let layout = Layout::of(ledger, object(&contract["inputs"]), object(&contract["settings"]["scope"]))
        .map_err(|failure| Error::new(Code::BadInput, failure.message))?;
    let mut scope = with_inputs(edition, layout.scope, &layout.inputs, &settings);
    for name in ["workspace", "folder", "assets"] {
        scope[name] = format!("$JOBLEDGER_{}", name.to_uppercase()).into();
    }
    Ok(scope)
}
