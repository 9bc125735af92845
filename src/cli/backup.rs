//! `jobledger backup`

use std::path::PathBuf;

use super::Context;
use super::text::{DIM, OPEN, Styled};
use crate::Result;

/// Copy the ledger while it is in use, and verify the copy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger backup /mnt/backups/monday
  jobledger log --ledger /mnt/backups/monday
  jobledger backup 'postgres://aiko@db.example.com/work?schema=podcast'
  jobledger backup rescued --salvage")]
pub(super) struct BackupArgs {
    /// Where the copy's .jobledger goes, or a postgres:// URL. An earlier backup there gets only what is new
    #[arg(value_name = "FOLDER|URL")]
    folder: PathBuf,
    /// The ledger is damaged: copy the commits before the damage, and the artifacts that are sound
    #[arg(long)]
    salvage: bool,
}

impl BackupArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        context.clean_up_on_interrupt()?;
        let ledger = context.ledger()?;
        let backup = if self.salvage { ledger.salvage(&self.folder) } else { ledger.backup(&self.folder) }?;
        context.out.print(&backup, |text| {
            text.add(format_args!("copied {} events to ", backup.copied)).add(&backup.ledger);
            if backup.copied < backup.events {
                text.add(format_args!(", which now has {}", backup.events));
            }
            text.line("");
            text.add("head ".styled(DIM)).line(backup.head);
            for damage in &backup.damage {
                text.line(damage.message().styled(OPEN));
            }
        });
        Ok(())
    }
}
