//! Proofs for people who do not trust the ledger's administrator: checkpoints and receipts.
//!
//! The events' hashes are the entries of a Merkle tree, which is computed when asked for and never stored.

mod key;
mod merkle;
mod receipt;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use key::{PublicKey, SigningKey};
pub use receipt::{Attested, Claims, Receipt, UnsignedReceipt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::log::{Mark, Reader};
use super::{Ledger, projection::lost_events, store::despite_erasures};
use crate::{Code, Error, Result, value::Digest};

const ORIGIN: &str = "jobledger/";

/// A ledger's history up to one commit, in a few bytes. Erasure does not change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    pub ledger_id: String,
    /// The number of events.
    pub size: u64,
    /// The root of the Merkle tree over their hashes.
    pub root: Digest,
}

impl Ledger {
    /// The checkpoint of the log as it is now. It follows the chain from the first event.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        self.read_tree(|_, _| ()).map(|(checkpoint, _)| checkpoint)
    }

    /// The checkpoint and the tree's entries. `visit` sees each position with its line, perhaps more than once.
    fn read_tree(&self, mut visit: impl FnMut(u64, &[u8])) -> Result<(Checkpoint, Vec<Digest>)> {
        despite_erasures(|| {
            let (head, ledger_id) =
                self.read(|projection| Ok((projection.head(), projection.root.catalog.ledger_id.clone())))?;
            let extent = self.replica().extent()?;
            let mut reader = Reader::new(extent.store, Mark::default(), head.offset);
            let mut hashes = Vec::new();
            extent.unless_erased((1..=head.position).try_for_each(|position| {
                reader.expect_with(|_, _| Ok(()))?;
                hashes.push(reader.mark().hash);
                visit(position, reader.line());
                Ok(())
            }))?;
            if reader.mark().hash != head.hash {
                return Err(lost_events(head.position));
            }
            Ok((Checkpoint { ledger_id, size: head.position, root: merkle::root(&hashes) }, hashes))
        })
    }
}

impl Checkpoint {
    /// The signed text, in the form of c2sp.org/tlog-checkpoint.
    pub fn sign(&self, key: &SigningKey) -> String {
        key.sign(&self.text())
    }

    /// Reads a signed checkpoint, if `key` signed it.
    pub fn open(signed: &str, key: &PublicKey) -> Result<Self> {
        Self::parse(&key.open(signed)?)
    }

    /// Requires that a ledger, whose first events have `hashes`, has this history.
    pub(super) fn require(&self, ledger_id: &str, hashes: &[Digest]) -> Result<()> {
        let size = self.size;
        let found = hashes.len() as u64;
        let fault = if ledger_id != self.ledger_id {
            format!("the checkpoint is of the ledger {}, and this is {ledger_id}", self.ledger_id)
        } else if found < size {
            format!("the history was cut short: the checkpoint has {size} events, and the log {found}")
        } else if merkle::root(hashes) != self.root {
            format!("the history was rewritten: the first {size} events are not those that were signed")
        } else {
            return Ok(());
        };
        Err(Error::new(Code::HistoryChanged, fault).with("checkpoint_size", size))
    }

    fn text(&self) -> String {
        format!(
            "{ORIGIN}{}\n{}\n{}\n",
            self.ledger_id.escape_default(),
            self.size,
            BASE64_STANDARD.encode(self.root.0)
        )
    }

    fn parse(text: &str) -> Result<Self> {
        let mut lines = text.lines();
        let mut read = || {
            let ledger_id = lines.next()?.strip_prefix(ORIGIN)?.to_owned();
            let size = lines.next()?.parse().ok()?;
            Some(Self {
                ledger_id,
                size,
                root: Digest(BASE64_STANDARD.decode(lines.next()?).ok()?.try_into().ok()?),
            })
        };
        read().ok_or_else(|| Error::new(Code::BadInput, "the signed text is not a jobledger checkpoint"))
    }
}
