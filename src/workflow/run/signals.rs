//! The signals that a run has been sent, and that no wait has received yet.
//!
//! A signal is a record in the run's own stream, which any process may append. The run's driver gives it to a
//! wait, whose contract then names it. The core sees only that job's ending.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Record;
use crate::contract::{Content, Event, Waiting};
use crate::value::{Time, present};

/// What a record holds of a signal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    pub name: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
}

/// A signal that waits for its step.
pub(crate) struct KeptSignal {
    pub signal: Signal,
    pub sender: String,
    pub at: Time,
}

#[derive(Default)]
pub(crate) struct Signals {
    /// By the revision of the run that recorded each, and so oldest first.
    pub kept: BTreeMap<u64, KeptSignal>,
    /// The position of the latest signal, until a driver has recorded that it has read that far.
    unread: Option<u64>,
}

impl Signals {
    /// Whether the run has a signal that no driver has tried to deliver.
    pub fn has_unread(&self) -> bool {
        self.unread.is_some()
    }

    /// Takes note that a driver has read the run's events up to `position`.
    pub fn read_to(&mut self, position: u64) {
        self.unread.take_if(|unread| *unread <= position);
    }

    pub(super) fn take_record(&mut self, event: &Event, record: &Record) {
        self.read_to(record.read);
        let Some(signal) = record.signal.clone() else { return };
        let kept = KeptSignal { signal, sender: event.actor.clone(), at: event.at };
        self.kept.insert(event.revision.unwrap_or_default(), kept);
        self.unread = Some(event.position);
    }

    /// Lets go of the signal that a job's event receives, if it receives one.
    pub(super) fn take_job_event(&mut self, event: &Event) {
        let Content::Patch { patch } = &event.content else { return };
        let received = patch.iter().find(|change| change.path == Waiting::RECEIVED);
        if let Some(revision) = received.and_then(|change| change.value.as_ref()?.as_u64()) {
            self.kept.remove(&revision);
        }
    }
}
