//! Whether a run's jobs have an event that its driver has yet to read.

use serde::{Deserialize, Serialize};

use crate::contract::{Content, Event, EventType};

/// An event of a run's job counts as read in two cases. Its commit also holds a `run_decided` event of the
/// run, so the driver wrote it. Or some `run_decided` event has a `read` at or beyond its position.
///
/// A record that holds a signal is news in the same way as a job's event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct ReadState {
    /// The furthest `read` of any `run_decided` event.
    read: u64,
    /// The position of the last `run_decided` event.
    decided: u64,
    /// The position of the last job event that the driver did not write.
    foreign: u64,
    /// What `foreign` was before its commit, in case that commit goes on to a `run_decided` event.
    foreign_before: u64,
}

impl ReadState {
    /// Takes in an event of the run or of one of its jobs. The commit before it ended at `committed`.
    pub fn add(&mut self, event: &Event, committed: u64) {
        let is_signal = matches!(&event.content, Content::Run(record) if record.get("signal").is_some());
        if event.kind == EventType::RunDecided && !is_signal {
            self.decided = event.position;
            if self.foreign > committed {
                self.foreign = self.foreign_before;
            }
            if let Content::Run(record) = &event.content {
                self.read = self.read.max(record["read"].as_u64().unwrap_or(0));
            }
        } else if (is_signal || event.job_id().is_some()) && self.decided <= committed {
            if self.foreign <= committed {
                self.foreign_before = self.foreign;
            }
            self.foreign = event.position;
        }
    }

    pub fn has_unread(&self) -> bool {
        self.foreign > self.read
    }
}
