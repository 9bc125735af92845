//! `jobledger signal`

use std::path::PathBuf;

use super::text::{BOLD, Styled};
use super::{Context, drive::summary, inputs};
use crate::{Result, api::SignalRun, contract::Id};

/// Send a run a signal that one of its steps waits for, now or later
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger signal release-7 deployed
  jobledger signal order-31 paid --output payment.json --key payment-882")]
pub(super) struct SignalArgs {
    /// The run's id
    run: Id,
    /// The signal's name, as in `wait: {signal: NAME}`
    name: String,
    /// The output of the step that receives it, in JSON or YAML; - is standard input
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// An idempotency key: the same command again sends no second signal
    #[arg(long)]
    key: Option<String>,
}

impl SignalArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let output = self.output.as_deref().map(inputs::document).transpose()?;
        let request = SignalRun { run_id: self.run, name: self.name.clone(), output, key: self.key };
        let status = context.client()?.send(request)?;
        context.out.print(&status, |text| {
            text.add(format_args!("sent the signal {} to ", self.name)).line((&status.run_id).styled(BOLD));
            summary::render_resume(text, context, &status);
        });
        Ok(())
    }
}
