//! `jobledger workflow`

use std::path::PathBuf;

use super::text::{Cell, Styled, state, time};
use super::{Context, write::ReasonArgs};
use crate::Result;
use crate::api::{Client, DeclareWorkflow, Definition, GetWorkflow, ListWorkflows, WorkflowSummary};
use crate::engine::ScheduleStatus;
use crate::error::nearest;
use crate::workflow::{InputSource, Schedule, Workflow};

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
    /// List the latest version of each workflow, with its schedule's next and last time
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
                let workflow = checked.into_result()?;
                let declared = client.send_with(DeclareWorkflow { definition, reason, key }, files)?;
                let verb = if declared.event.recorded { "declared " } else { "already declared: " };
                context.out.print(&declared, |text| {
                    text.add(verb).line(&declared.name);
                    if let Some(Schedule { cron, timezone }) = &workflow.schedule {
                        text.line(format_args!("`jobledger serve` runs it at \"{cron}\" in {timezone}"));
                    }
                });
                note_undeclared_sources(context, &client, &workflow)?;
            }
            WorkflowCommand::List => {
                let workflows = client.send(ListWorkflows {})?;
                let has_schedules = workflows.iter().any(|workflow| workflow.schedule.is_some());
                let headings: &[&str] = if has_schedules {
                    &["NAME", "INPUTS", "SCHEDULE", "NEXT", "LAST", "STATE", "DESCRIPTION"]
                } else {
                    &["NAME", "INPUTS", "DESCRIPTION"]
                };
                context.out.list(&workflows, "workflows", headings, |workflow| row(workflow, has_schedules));
            }
            WorkflowCommand::Show { name } => context.out.json(&client.send(GetWorkflow { name })?),
        }
        Ok(())
    }
}

/// A `from` may name a workflow that is run only from its file, or is yet to come. More often it is a slip.
fn note_undeclared_sources(context: &Context, client: &Client, workflow: &Workflow) -> Result<()> {
    if workflow.input_sources.is_empty() {
        return Ok(());
    }
    let declared: Vec<_> = client.send(ListWorkflows {})?.into_iter().map(|listed| listed.name).collect();
    for (input, source) in &workflow.input_sources {
        let (InputSource::Last { workflow: name, .. } | InputSource::All { workflow: name, .. }) = source;
        if declared.contains(name) {
            continue;
        }
        let mut note = format!("note: the input `{input}` is from `{name}`, which is not declared");
        if let Some(meant) = nearest(name, &declared) {
            note += &format!("; did you mean `{meant}`?");
        }
        context.out.note(|text| _ = text.line(&note));
    }
    Ok(())
}

fn row(workflow: &WorkflowSummary, has_schedules: bool) -> Vec<Cell> {
    let WorkflowSummary { name, description, inputs, schedule } = workflow;
    let inputs = inputs
        .iter()
        .filter_map(|schema| schema.source()["properties"].as_object())
        .flat_map(|all| all.keys());
    let inputs: Vec<_> = inputs.map(String::as_str).collect();
    let mut cells = vec![name.plain(), inputs.join(", ").plain()];
    if has_schedules {
        cells.extend(schedule_cells(schedule.as_ref()));
    }
    cells.push(description.as_deref().unwrap_or_default().trim_end().plain());
    cells
}

/// The schedule, its next time, its last time, and what came of that.
fn schedule_cells(schedule: Option<&ScheduleStatus>) -> [Cell; 4] {
    let mut cells = [(); 4].map(|()| "".plain());
    let Some(schedule) = schedule else { return cells };
    cells[0] = format!("{} {}", schedule.cron, schedule.timezone).plain();
    if let Some(next) = schedule.next {
        cells[1] = time(next);
    }
    if let Some(last) = &schedule.last {
        cells[2] = time(last.due);
        cells[3] = if last.skipped { state("skipped") } else { state(last.state) };
    }
    cells
}
