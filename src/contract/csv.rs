//! Events for a spreadsheet.

use std::sync::Arc;

use serde_json::json;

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
        fields
    };
    value::csv_of(&CSV_COLUMNS, events.iter().map(row), has_header)
}
