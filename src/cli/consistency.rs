//! `jobledger consistency`

use std::path::PathBuf;

use super::{Context, checkpoint};
use crate::{Result, api::GetConsistencyProof, ledger::Checkpoint};

/// Print the proof that one checkpoint extends another, for an auditor who has no ledger
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger consistency monday.checkpoint friday.checkpoint > week.proof
  jobledger verify --checkpoint friday.checkpoint --extends monday.checkpoint --proof week.proof

A proof is a few dozen hashes at most, and reveals no event. Making one needs no key.")]
pub(super) struct ConsistencyArgs {
    /// The file of the earlier checkpoint
    earlier: PathBuf,
    /// The file of the later checkpoint
    later: PathBuf,
}

impl ConsistencyArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let earlier = checkpoint::read(&self.earlier, Checkpoint::read_unchecked)?;
        let later = checkpoint::read(&self.later, Checkpoint::read_unchecked)?;
        let proof = context.client()?.send(GetConsistencyProof::between(&earlier, &later))?;
        proof.verify(&earlier, &later)?;
        context.out.json(&proof);
        Ok(())
    }
}
