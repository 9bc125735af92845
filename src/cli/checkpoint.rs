//! `jobledger checkpoint`, and how other commands read its file.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Context, inputs, keygen::Signer};
use crate::api::{GetCheckpoint, GetConsistencyProof};
use crate::ledger::{Checkpoint, PublicKey};
use crate::{Result, value::parse_json};

/// Print a signed summary of the history, which later shows any rewriting
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger checkpoint > monday.checkpoint
  jobledger checkpoint --extends monday.checkpoint > tuesday.checkpoint
  jobledger verify --checkpoint monday.checkpoint

Keep checkpoints where the ledger's administrator cannot replace them.")]
pub(super) struct CheckpointArgs {
    /// Sign only if the history begins as in this earlier checkpoint, which the same key signed
    #[arg(long, value_name = "FILE")]
    extends: Option<PathBuf>,
    #[command(flatten)]
    signer: Signer,
}

impl CheckpointArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let checkpoint = client.send(GetCheckpoint::default())?;
        let key = self.signer.key(context)?;
        if let Some(path) = &self.extends {
            let earlier = read_signed(path, &key.public())?;
            // A history that is now shorter is the ledger's fault, and the request says so.
            let later = Some(checkpoint.size.max(earlier.size));
            let proof = client.send(GetConsistencyProof { earlier: earlier.size, later })?;
            proof.verify(&earlier, &checkpoint)?;
        }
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

/// The checkpoint in a file, if `key` signed it.
pub(super) fn read_signed(path: &Path, key: &PublicKey) -> Result<Checkpoint> {
    read(path, |signed| Checkpoint::open(signed, key))
}

/// The file holds what `checkpoint` printed, with or without `--json`.
pub(super) fn read(path: &Path, open: impl FnOnce(&str) -> Result<Checkpoint>) -> Result<Checkpoint> {
    let text = inputs::text(path)?;
    let json = parse_json(&text).unwrap_or_default();
    open(json["checkpoint"].as_str().unwrap_or(&text)).map_err(|error| error.within(path.display()))
}
