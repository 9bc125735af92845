//! Tells the person at once when a command waits for another process, and what a gateway has to report.
//!
//! The ledger logs such a wait. A server shows its whole log; every other command shows only this, through a
//! subscriber that costs nothing to set up.

use std::fmt::Debug;

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber, field::Field};

use super::Output;

const TARGET: &str = "jobledger::wait";

struct WaitNotes;

/// Prints each wait on standard error from here on.
pub(super) fn show() {
    _ = tracing::subscriber::set_global_default(WaitNotes);
}

impl Subscriber for WaitNotes {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && [TARGET, crate::engine::mcp::LOG_TARGET].contains(&metadata.target())
    }

    fn event(&self, event: &Event) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                Output::new(false).note(|text| _ = text.line(format_args!("note: {value:?}")));
            }
        });
    }

    // No span is enabled, so none of these has anything to do.

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
