//! Checks the whole record from its first byte, trusting no projection and changing nothing.

mod inventory;

use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::log::{Logged, Mark, read_ahead};
use super::merkle::Frontier;
use super::projection::{Comparison, IndexCopy};
use super::replica::extent::Extent;
use super::store::{copy_checked, despite_erasures};
use super::{Checkpoint, Ledger};
use crate::contract::Id;
use crate::{Result, value::Digest};
use inventory::Inventory;
pub(super) use inventory::files_required_by;

/// What a verification covered. Any fault is an error that names its position instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub events: u64,
    /// The hash of the last event, which stands for the whole history.
    pub head: Digest,
    pub artifacts: u64,
    /// Whether there was an index to compare with a fresh fold.
    pub index: bool,
    /// The bytes of a final commit that a crash left incomplete. The next write sets them aside.
    pub incomplete_bytes: u64,
    /// The jobs and runs whose erasure was interrupted or partly undone. Erasing them again completes it.
    pub unfinished_erasures: Vec<Id>,
}

impl Ledger {
    /// Checks the hash chain, every artifact, the index, and that nothing acknowledged has gone from the end.
    pub fn verify(&self) -> Result<Verified> {
        despite_erasures(|| self.try_verify(None))
    }

    /// Like [`Ledger::verify`], and requires that the log still begins with the checkpoint's history.
    pub fn verify_against(&self, checkpoint: &Checkpoint) -> Result<Verified> {
        despite_erasures(|| self.try_verify(Some(checkpoint)))
    }

    fn try_verify(&self, checkpoint: Option<&Checkpoint>) -> Result<Verified> {
        let replica = self.replica();
        // Taken first, so that it cannot be ahead of the extent.
        let index = IndexCopy::take(replica.index_folder(), self.store(), &replica.disk, replica.timeout)?;
        let extent = replica.extent()?;
        extent.unless_erased(self.check(&extent, index, checkpoint))
    }

    fn check(
        &self,
        extent: &Extent,
        index: Option<IndexCopy>,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Verified> {
        let files = extent.store.artifacts()?;
        let has_index = index.is_some();
        let mut inventory = Inventory::new(extent.store, &files);
        let mut signed_part = Frontier::default();
        let checkpoint_size = checkpoint.map_or(0, |checkpoint| checkpoint.size);
        let mut fold = Comparison::new(self.replica().store.clone(), index, extent.generation, extent.end);
        let read = |pass: &mut dyn FnMut(_) -> _| {
            extent.read(Mark::default(), |commit, _| commit.into_iter().try_for_each(&mut *pass))
        };
        let head = read_ahead(
            read,
            |logged: &Logged| logged.bytes,
            |logged| {
                if logged.event.position <= checkpoint_size {
                    signed_part.push(&logged.event.hash, |_, _| {});
                }
                fold.apply(logged)?;
                inventory.add(logged, &mut fold.fresh)
            },
        )?;
        if let Some(checkpoint) = checkpoint {
            let ledger_id = fold.fresh.root.catalog.ledger_id.clone();
            let size = head.position.min(checkpoint_size);
            checkpoint.require_same(&Checkpoint { ledger_id, size, root: signed_part.root() })?;
        }
        for sha256 in &files {
            if let Some(file) = extent.store.open_artifact(sha256)? {
                copy_checked(file, sha256, &mut io::sink())
                    .map_err(|error| inventory.locate(sha256, error))?;
            }
        }
        let (artifacts, unfinished_erasures) = inventory.finish()?;
        fold.finish()?;
        let events = head.position;
        let incomplete_bytes = extent.end - head.offset;
        Ok(Verified {
            events,
            head: head.hash,
            artifacts,
            index: has_index,
            incomplete_bytes,
            unfinished_erasures,
        })
    }
}
