//! `jobledger verify`

use super::Context;
use super::text::{DIM, GOOD, OPEN, Styled};
use crate::{Result, api::VerifyLedger};

/// Check the hash chain and every artifact
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger verify
  jobledger verify --json | jq -r .head")]
pub(super) struct Verify {}

impl Verify {
    pub fn run(self, context: &Context) -> Result<()> {
        let verified = context.client()?.send(VerifyLedger::default())?;
        context.out.print(&verified, |text| {
            text.add("verified".styled(GOOD));
            text.line(format_args!(" {} events and {} artifacts", verified.events, verified.artifacts));
            text.add("head ".styled(DIM)).line(verified.head);
            if verified.incomplete_bytes > 0 {
                let bytes = verified.incomplete_bytes;
                text.line(
                    format_args!("a crash left {bytes} bytes of a commit, which the next write sets aside")
                        .styled(OPEN),
                );
            }
        });
        Ok(())
    }
}
