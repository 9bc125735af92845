//! Checks the whole record from its first byte, trusting no projection and changing nothing.

use std::collections::HashSet;
use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::artifacts::attached_bytes;
use super::log::{Mark, Reader, damaged};
use super::{Ledger, projection::lost_events};
use crate::Result;
use crate::contract::{Content, Event};
use crate::value::{Digest, FileRef};

/// What a verification covered. Any fault is an error that names its position instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub events: u64,
    /// The hash of the last event, which stands for the whole history.
    pub head: Digest,
    pub artifacts: u64,
    /// The bytes of a final commit that a crash left incomplete. The next write sets them aside.
    pub incomplete_bytes: u64,
}

impl Ledger {
    /// Checks the hash chain, every artifact, and that nothing acknowledged has gone from the end.
    pub fn verify(&self) -> Result<Verified> {
        let store = &*self.shared.store;
        let lock = self.shared.lock_log()?;
        let (end, witnessed) = (store.end()?, self.shared.witnessed().unwrap_or_default());
        drop(lock);

        let files = store.artifacts()?;
        let mut artifacts: HashSet<Digest> = files.iter().copied().collect();
        let (mut reader, mut head) = (Reader::new(store, Mark::default(), end), Mark::default());
        loop {
            let commit = reader.next_commit()?;
            let Some(last) = commit.last() else { break };
            head = last.mark();
            for logged in &commit {
                if logged.event.position == witnessed.0 && logged.event.hash != witnessed.1 {
                    return Err(lost_events(witnessed.0));
                }
                check_artifacts(&logged.event, &mut artifacts)?;
            }
        }
        if head.position < witnessed.0 {
            return Err(lost_events(head.position + 1));
        }
        files.iter().try_for_each(|sha256| self.copy_artifact(sha256, &mut io::sink()).map(drop))?;
        let (events, incomplete_bytes) = (head.position, end - head.offset);
        Ok(Verified { events, head: head.hash, artifacts: artifacts.len() as u64, incomplete_bytes })
    }
}

/// Adds the artifact that an event carries to those `stored`, and requires the ones that it names.
fn check_artifacts(event: &Event, stored: &mut HashSet<Digest>) -> Result<()> {
    let named: Vec<&FileRef> = match &event.content {
        Content::Artifact { sha256, .. }
            if attached_bytes(&event.content).map(Digest::of) != Some(*sha256) =>
        {
            return Err(damaged(event.position, "its artifact does not have the digest that it gives"));
        }
        Content::Artifact { sha256, .. } => {
            stored.insert(*sha256);
            Vec::new()
        }
        Content::Capability { capability, .. } => capability.assets.iter().collect(),
        Content::Finish { outcome, .. } => outcome.files.values().chain(outcome.logs.values()).collect(),
        _ => Vec::new(),
    };
    match named.into_iter().find(|file| !stored.contains(&file.sha256)) {
        Some(file) => Err(damaged(event.position, file.not_stored())),
        None => Ok(()),
    }
}
