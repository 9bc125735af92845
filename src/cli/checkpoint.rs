//! `jobledger checkpoint`

use serde_json::json;

use super::{Context, keygen::Signer};
use crate::{Result, api::GetCheckpoint};

/// Print a signed summary of the history, which later shows any rewriting
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger checkpoint > monday.checkpoint
  jobledger verify --checkpoint monday.checkpoint

Keep checkpoints where the ledger's administrator cannot replace them.")]
pub(super) struct CheckpointArgs {
    #[command(flatten)]
    signer: Signer,
}

impl CheckpointArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let checkpoint = context.client()?.send(GetCheckpoint::default())?;
        let key = self.signer.key(context)?;
        let signed = checkpoint.sign(&key);
        let reply = json!({
            "ledger_id": checkpoint.ledger_id,
            "size": checkpoint.size,
            "root": checkpoint.root,
            "public_key": key.public().to_string(),
            "checkpoint": signed,
        });
        context.out.print(&reply, |text| _ = text.lines(&signed));
        Ok(())
    }
}
