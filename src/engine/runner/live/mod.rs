//! What a job has printed and spent so far, while it is at work.
//!
//! The job's own code only adds to memory, through [`Live`]. A timer beside the job does the rest: it
//! publishes the output in the ledger's store, and reports the spending to the job's run. So a job that
//! ends before the first tick costs no I/O.

mod audit_file;
mod masking;
mod publisher;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Execution;
use super::secrets::Secrets;
use crate::contract::Failure;
use crate::workflow::run::Spend;
use audit_file::AuditFile;
pub(super) use audit_file::path_in as audit_path_in;

/// How much output waits for the next tick. What a job prints beyond this is missing only from its live log.
const PENDING_BYTES_MAX: usize = 1 << 20;

/// A job's handle for its live output and its running spend. No call blocks on I/O, and clones share all.
#[derive(Clone, Default)]
pub(crate) struct Live(Arc<LiveState>);

/// One of a job's streams of text. The job stores the same text as its log of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Channel {
    /// What a model or an agent is asked.
    Prompt,
    Reasoning,
    /// An agent's tool calls and plans, a line for each.
    Actions,
    Reply,
    Stdout,
    Stderr,
}

#[derive(Default)]
struct LiveState {
    pending: Mutex<Pending>,
    spend: Mutex<Spend>,
    /// The secrets that only this job knows of.
    secrets: Mutex<Vec<(String, Vec<u8>)>>,
    audit_file: Mutex<Option<AuditFile>>,
    is_published: AtomicBool,
}

/// The output since the last tick, not yet masked.
#[derive(Default)]
struct Pending {
    chunks: Vec<(Channel, Vec<u8>)>,
    bytes: usize,
    /// How many bytes of each channel came after `chunks`, and found no room.
    dropped: BTreeMap<Channel, usize>,
}

impl Channel {
    /// In the order in which a finished job's logs are shown.
    pub const ALL: [Self; 6] =
        [Self::Prompt, Self::Reasoning, Self::Actions, Self::Reply, Self::Stdout, Self::Stderr];

    /// The name of its log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Reasoning => "reasoning",
            Self::Actions => "actions",
            Self::Reply => "reply",
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

impl Live {
    /// Adds output as it comes. A chunk may end within a character or a secret.
    pub fn write(&self, channel: Channel, bytes: &[u8]) {
        let mut pending = self.0.pending.lock();
        let (kept, dropped) = bytes.split_at(bytes.len().min(PENDING_BYTES_MAX - pending.bytes));
        pending.bytes += kept.len();
        match pending.chunks.last_mut() {
            _ if kept.is_empty() => {}
            Some((last_channel, chunk)) if *last_channel == channel => chunk.extend_from_slice(kept),
            Some(_) | None => pending.chunks.push((channel, kept.to_vec())),
        }
        if !dropped.is_empty() {
            *pending.dropped.entry(channel).or_default() += dropped.len();
        }
    }

    /// Says what the job has spent in all so far. It becomes the job's cost, unless its audit gives one.
    pub fn set_spend(&self, spend: Spend) {
        *self.0.spend.lock() = spend;
    }

    /// Masks a secret that the runner does not know of, in all output that is written from here on.
    pub fn hide(&self, name: &str, value: &[u8]) {
        self.0.secrets.lock().push((name.to_owned(), value.to_vec()));
    }

    /// Whether the ledger's store may hold some of the output, which is then to be removed.
    pub fn is_published(&self) -> bool {
        self.0.is_published.load(Relaxed)
    }

    /// Takes the job's spend from `$JOBLEDGER_AUDIT`, for a command with this temporary folder.
    pub(super) fn watch_audit_file(&self, temporary: &Path) {
        *self.0.audit_file.lock() = Some(AuditFile::new(audit_path_in(temporary)));
    }

    /// Reads the rest of `$JOBLEDGER_AUDIT` once the command has ended, and fails if any line was bad.
    pub(super) fn close_audit_file(&self) -> Result<(), Failure> {
        let Some(mut file) = self.0.audit_file.lock().take() else { return Ok(()) };
        let read = file.read_to_end();
        self.set_spend(file.spend());
        read
    }

    /// Reads the lines that `$JOBLEDGER_AUDIT` has gained.
    fn poll_audit_file(&self) -> Result<(), Failure> {
        let mut slot = self.0.audit_file.lock();
        let Some(file) = slot.as_mut() else { return Ok(()) };
        let read = file.read_new_lines();
        self.set_spend(file.spend());
        read
    }

    fn spend(&self) -> Spend {
        *self.0.spend.lock()
    }

    fn add_secrets_to(&self, secrets: &mut Secrets) {
        for (name, value) in self.0.secrets.lock().iter() {
            secrets.add(name, value);
        }
    }
}

impl Execution {
    /// Puts the running spend in the audit, unless the job has put a count there itself.
    pub(super) fn record_spend(&mut self) {
        let spend = self.live.spend();
        if spend != Spend::default() && !Spend::is_in(&self.record.audit) {
            self.record.audit.extend(spend.to_audit());
        }
    }
}
