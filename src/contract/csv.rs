//! Events for a spreadsheet.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Content, Event};
use crate::value;

/// Named as in an event's JSON form.
const CSV_COLUMNS: [&str; 18] = [
    "position",
    "at",
    "type",
    "job_id",
    "run_id",
    "actor",
    "authenticated",
    "layer",
    "reason",
    "expected_revision",
    "revision",
    "paths",
    "phase",
    "approval",
    "state",
    "key",
    "erased",
    "hash",
];

/// One row for each event, without its values.
pub(crate) fn events_csv(events: &[Arc<Event>], has_header: bool) -> String {
    let row = |event: &Arc<Event>| {
        let mut fields = value::to_value(&event.envelope);
        fields["job_id"] = json!(event.job_id());
        fields["run_id"] = json!(event.run());
        fields["paths"] = json!(event.paths.join(" "));
        fields["hash"] = json!(event.hash);
        fields["erased"] = json!(event.content == Content::Erased);
        let cell = |name| match &fields[name] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        CSV_COLUMNS.map(cell).to_vec()
    };
    let header = has_header.then(|| CSV_COLUMNS.map(String::from).to_vec());
    value::csv(header.into_iter().chain(events.iter().map(row)))
}
