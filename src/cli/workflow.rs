//! `jobledger workflow`

use std::path::PathBuf;

use super::text::{Cell, Styled};
use super::{Context, write::ReasonArgs};
use crate::Result;
use crate::api::{DeclareWorkflow, Definition, GetWorkflow, ListWorkflows, WorkflowSummary};

/// Declare and show the workflows that can be started by name, without the role admin
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger workflow add weekly.yaml --reason \"reviewed\"
  jobledger workflow list
  jobledger run weekly --input notes=notes/")]
pub(super) struct WorkflowArgs {
    #[command(subcommand)]
    action: WorkflowCommand,
}

#[derive(clap::Subcommand)]
enum WorkflowCommand {
    /// Check a workflow and declare it under its name, with its capabilities, prompts and assets
    Add {
        /// The workflow; - is standard input
        file: PathBuf,
        #[command(flatten)]
        why: ReasonArgs,
    },
    /// List the latest version of each workflow
    List,
    /// Print a workflow in the form that a run pins
    Show {
        /// The workflow's name
        name: String,
    },
}

impl WorkflowArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self.action {
            WorkflowCommand::Add { file, why: ReasonArgs { reason, key } } => {
                let mut files = client.files()?;
                let (definition, checked) = Definition::gather(&file, &client, Some(&mut files))?;
                checked.into_result()?;
                let declared = client.send_with(DeclareWorkflow { definition, reason, key }, files)?;
                let verb = if declared.event.recorded { "declared " } else { "already declared: " };
                context.out.print(&declared, |text| _ = text.add(verb).line(&declared.name));
            }
            WorkflowCommand::List => {
                context.out.list(
                    &client.send(ListWorkflows {})?,
                    "workflows",
                    &["NAME", "INPUTS", "DESCRIPTION"],
                    row,
                );
            }
            WorkflowCommand::Show { name } => context.out.json(&client.send(GetWorkflow { name })?),
        }
        Ok(())
    }
}

fn row(WorkflowSummary { name, description, inputs }: &WorkflowSummary) -> Vec<Cell> {
    let inputs = inputs
        .iter()
        .filter_map(|schema| schema.source()["properties"].as_object())
        .flat_map(|all| all.keys());
    let inputs: Vec<_> = inputs.map(String::as_str).collect();
    vec![
        name.plain(),
        inputs.join(", ").plain(),
        description.as_deref().unwrap_or_default().trim_end().plain(),
    ]
}
