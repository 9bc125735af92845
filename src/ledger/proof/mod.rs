//! Proofs for people who do not trust the ledger's administrator: checkpoints, consistency proofs and receipts.
//!
//! The events' hashes are the entries of a Merkle tree. The projections keep its root and its large subtrees.

mod consistency;
mod key;
mod receipt;
mod tree;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use consistency::ConsistencyProof;
pub use key::{PublicKey, SigningKey};
pub use receipt::{Attested, Claims, Receipt, UnsignedReceipt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tree::Tree;

use super::Ledger;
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
    /// The checkpoint of the history as it was recorded. Only the end of the log is read, so this does not show
    /// that the rest is intact: [`Ledger::verify`] does.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        self.read(|projection| Ok(Tree::new(projection)?.latest))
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

    /// Reads a signed checkpoint, whoever signed it. That is enough to ask a ledger for a proof.
    pub fn read_unchecked(signed: &str) -> Result<Self> {
        Self::parse(signed.trim_start())
    }

    /// Requires that this is the history that was `found` in a ledger, when that was read up to this size.
    pub(super) fn require_same(&self, found: &Self) -> Result<()> {
        self.require_ledger(&found.ledger_id)?;
        found.require_size(self.size)?;
        if found.root == self.root {
            return Ok(());
        }
        let size = self.size;
        Err(self.history_changed(format!(
            "the history was rewritten: the first {size} events are not those that were signed"
        )))
    }

    fn require_ledger(&self, ledger_id: &str) -> Result<()> {
        if ledger_id == self.ledger_id {
            return Ok(());
        }
        let own = &self.ledger_id;
        Err(self.history_changed(format!("the checkpoint is of the ledger {own}, and this is {ledger_id}")))
    }

    /// Requires that this history is long enough to hold a checkpoint of `size` events.
    fn require_size(&self, size: u64) -> Result<()> {
        let found = self.size;
        if found >= size {
            return Ok(());
        }
        let fault =
            format!("the history was cut short: the checkpoint has {size} events, and the log {found}");
        Err(Error::new(Code::HistoryChanged, fault).with("checkpoint_size", size))
    }

    fn history_changed(&self, fault: String) -> Error {
        Error::new(Code::HistoryChanged, fault).with("checkpoint_size", self.size)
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
        read().ok_or_else(|| {
            Error::new(Code::BadInput, "this is not a jobledger checkpoint")
                .with_hint("give what `jobledger checkpoint` printed")
        })
    }
}
