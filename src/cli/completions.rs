//! `jobledger completions`

use clap::CommandFactory;

use super::{Cli, Context};
use crate::Result;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(jobledger completions bash)
  jobledger completions fish > ~/.config/fish/completions/jobledger.fish")]
pub(super) struct CompletionsArgs {
    /// The shell
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "jobledger", &mut script);
        context.out.bytes(&script);
        Ok(())
    }
}
