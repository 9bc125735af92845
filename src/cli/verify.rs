//! `jobledger verify`

use std::path::{Path, PathBuf};

use super::text::{DIM, GOOD, OPEN, Styled, Text};
use super::{Context, inputs, keygen::Trusted, receipt::render_claims};
use crate::api::{VerifyCheckpoint, VerifyLedger};
use crate::ledger::{Checkpoint, PublicKey, Receipt, Verified};
use crate::{Result, value::parse_json};

/// Check the hash chain, every artifact and the index; or check a receipt
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger verify
  jobledger verify --checkpoint monday.checkpoint
  jobledger verify --receipt episode-12.receipt.json --public-key signing.key.pub")]
pub(super) struct VerifyArgs {
    /// Also require that the history still begins as this checkpoint says
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Check this receipt instead, which needs no ledger
    #[arg(long, value_name = "FILE", conflicts_with = "checkpoint")]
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
        context.clean_up_on_interrupt()?;
        let checkpoint =
            self.checkpoint.map(|path| read_checkpoint(&path, &self.trusted.key()?)).transpose()?;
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

/// The file holds what `checkpoint` printed, with or without `--json`.
fn read_checkpoint(path: &Path, key: &PublicKey) -> Result<Checkpoint> {
    let text = inputs::text(path)?;
    let json = parse_json(&text).unwrap_or_default();
    Checkpoint::open(json["checkpoint"].as_str().unwrap_or(&text), key)
        .map_err(|error| error.within(path.display()))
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
