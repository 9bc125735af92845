//! `jobledger verify`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::text::{DIM, GOOD, OPEN, Styled, Text};
use super::{Context, checkpoint::read_signed, inputs, keygen::Trusted, receipt::render_claims};
use crate::Result;
use crate::api::{GetConsistencyProof, VerifyCheckpoint, VerifyLedger};
use crate::ledger::{Checkpoint, ConsistencyProof, Receipt, Verified};

/// Check the hash chain, every artifact and the index; or check a receipt, or two checkpoints
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger verify
  jobledger verify --checkpoint monday.checkpoint
  jobledger verify --checkpoint friday.checkpoint --extends monday.checkpoint --proof week.proof
  jobledger verify --receipt episode-12.receipt.json --public-key signing.key.pub")]
pub(super) struct VerifyArgs {
    /// Also require that the history still begins as this checkpoint says
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Check only that --checkpoint extends this earlier one, by a consistency proof
    #[arg(long, value_name = "FILE", requires = "checkpoint")]
    extends: Option<PathBuf>,
    /// That proof, from `jobledger consistency`. With it no ledger is needed; without, the ledger is asked for one
    #[arg(long, value_name = "FILE", requires = "extends")]
    proof: Option<PathBuf>,
    /// Check this receipt instead, which needs no ledger
    #[arg(long, value_name = "FILE", conflicts_with_all = ["checkpoint", "extends", "proof"])]
    receipt: Option<PathBuf>,
    #[command(flatten)]
    trusted: Trusted,
}

impl VerifyArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        if let Some(path) = &self.receipt {
            let receipt =
                Receipt::parse(&inputs::text(path)?).map_err(|error| error.within(path.display()))?;
            let claims = receipt.verify(&self.trusted.key()?)?;
            context.out.print(claims, |text| render_claims(text.add("verified: ".styled(GOOD)), claims));
            return Ok(());
        }
        if let (Some(earlier), Some(later)) = (&self.extends, &self.checkpoint) {
            let key = self.trusted.key()?;
            let earlier = read_signed(earlier, &key)?;
            let later = read_signed(later, &key)?;
            return verify_consistency(context, &earlier, &later, self.proof.as_deref());
        }
        context.clean_up_on_interrupt()?;
        let checkpoint = self.checkpoint.map(|path| read_signed(&path, &self.trusted.key()?)).transpose()?;
        let verified = match checkpoint.clone() {
            Some(Checkpoint { ledger_id, size, root }) => {
                context.client()?.send(VerifyCheckpoint { ledger_id, size, root })
            }
            None => context.client()?.send(VerifyLedger::default()),
        }?;
        context.out.print(&verified, |text| render(text, &verified, checkpoint.as_ref()));
        Ok(())
    }
}

fn verify_consistency(
    context: &Context,
    earlier: &Checkpoint,
    later: &Checkpoint,
    proof: Option<&Path>,
) -> Result<()> {
    let proof = match proof {
        Some(path) => {
            ConsistencyProof::parse(&inputs::text(path)?).map_err(|error| error.within(path.display()))?
        }
        None => context.client()?.send(GetConsistencyProof::between(earlier, later))?,
    };
    proof.verify(earlier, later)?;
    context.out.print(&json!({"earlier": earlier, "later": later}), |text| {
        text.add("verified: ".styled(GOOD)).line(format_args!(
            "the {} events of the later checkpoint begin with the {} of the earlier",
            later.size, earlier.size
        ));
    });
    Ok(())
}

fn render(text: &mut Text, verified: &Verified, checkpoint: Option<&Checkpoint>) {
    text.add("verified".styled(GOOD));
    text.line(format_args!(" {} events and {} artifacts", verified.events, verified.artifacts));
    text.add("head ".styled(DIM)).line(verified.head);
    if let Some(checkpoint) = checkpoint {
        text.line(format_args!("the first {} events are those that the checkpoint signed", checkpoint.size));
    }
    if verified.incomplete_bytes > 0 {
        let bytes = verified.incomplete_bytes;
        let position = verified.events + 1;
        let warning =
            format!("{bytes} bytes from position {position} are an incomplete commit, as a crash leaves");
        text.line(format_args!("{warning}; the next write sets them aside").styled(OPEN));
    }
    for id in &verified.unfinished_erasures {
        text.line(format_args!("the erasure of {id} is incomplete; erase it again").styled(OPEN));
    }
}
