//! `jobledger graph`

use std::path::PathBuf;

use super::{Context, check};
use crate::Result;
use crate::workflow::Diagram;

/// Draw a workflow's steps and routes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger graph workflow.yaml
  jobledger graph workflow.yaml --format dot | dot -Tsvg > workflow.svg")]
pub(super) struct GraphArgs {
    /// A workflow, or `-` for standard input
    file: PathBuf,
    /// The language to draw in
    #[arg(long, value_enum, default_value_t = Format::Mermaid)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Mermaid,
    Dot,
}

impl GraphArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let diagram = Diagram::of(&check::workflow(&self.file, context)?.into_result()?);
        context.out.print(&diagram, |text| {
            text.lines(&match self.format {
                Format::Mermaid => diagram.mermaid(),
                Format::Dot => diagram.dot(),
            });
        });
        Ok(())
    }
}
