//! A consistency proof: that one checkpoint's history begins with another's. It reveals no event.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Checkpoint, tree::Tree};
use crate::ledger::{Ledger, merkle};
use crate::value::{self, Digest};
use crate::{Code, Error, Result};

/// The proof that a later checkpoint extends an earlier one. It needs no signature, since it is checked against
/// two checkpoints that have one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsistencyProof {
    pub earlier: Checkpoint,
    pub later: Checkpoint,
    /// The consistency path of RFC 9162, section 2.1.4.
    pub proof: Vec<Digest>,
}

impl Ledger {
    /// The proof that the first `later` events begin with the first `earlier`. By default, `later` is all of them.
    pub fn consistency_proof(&self, earlier: u64, later: Option<u64>) -> Result<ConsistencyProof> {
        if earlier == 0 {
            return Err(Error::new(Code::BadInput, "no checkpoint has 0 events")
                .with_hint("give the number on the checkpoint's second line"));
        }
        if let Some(later) = later {
            require_in_order(earlier, later)?;
        }
        self.read(|projection| {
            let mut tree = Tree::new(projection)?;
            let later = later.unwrap_or(tree.latest.size);
            tree.latest.require_size(earlier.max(later))?;
            let earlier = tree.checkpoint_at(earlier)?;
            let later = tree.checkpoint_at(later)?;
            let proof = tree.consistency_proof(&earlier, &later)?;
            Ok(ConsistencyProof { earlier, later, proof })
        })
    }
}

impl ConsistencyProof {
    /// Reads a proof's file.
    pub fn parse(text: &str) -> Result<Self> {
        value::parse_json(text).and_then(|json| value::from_value(&json)).map_err(|error| {
            error
                .within("this is not a consistency proof")
                .with_hint("give what `jobledger consistency` printed")
        })
    }

    /// Requires, with no ledger, that `later` extends `earlier`. Take both from [`Checkpoint::open`], and not from
    /// whoever gave the proof.
    pub fn verify(&self, earlier: &Checkpoint, later: &Checkpoint) -> Result<()> {
        require_in_order(earlier.size, later.size)?;
        if (self.earlier.size, self.later.size) != (earlier.size, later.size) {
            let message = format!(
                "the proof leads from {} events to {}, and the checkpoints have {} and {}",
                self.earlier.size, self.later.size, earlier.size, later.size
            );
            return Err(Error::new(Code::BadInput, message)
                .with_hint("make the proof of these two with `jobledger consistency EARLIER LATER`"));
        }
        earlier.require_ledger(&later.ledger_id)?;
        earlier.require_same(&self.earlier)?;
        later.require_same(&self.later)?;
        if merkle::is_consistent((earlier.size, earlier.root), (later.size, later.root), &self.proof) {
            return Ok(());
        }
        Err(earlier.history_changed(format!(
            "the proof does not show that the {} events begin with the earlier {}: it was altered, or the history was",
            later.size, earlier.size
        )))
    }
}

fn require_in_order(earlier: u64, later: u64) -> Result<()> {
    if earlier <= later {
        return Ok(());
    }
    let message = format!("the earlier checkpoint has {earlier} events, and the later only {later}");
    Err(Error::new(Code::BadInput, message)
        .with_hint("name the earlier one first; if you did, the history was cut short between them"))
}
