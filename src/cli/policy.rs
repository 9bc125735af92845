//! `jobledger policy`

use std::{path::PathBuf, sync::Arc};

use super::text::{DIM, PATH, Styled, Text};
use super::{Context, history, write::ReasonArgs};
use crate::api::{GetPolicy, SetPolicy};
use crate::contract::{self, Id, Transitions};
use crate::{Result, engine};

/// Set or show who owns which field, who makes each transition, and who approves
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger policy show
  jobledger policy set policy.yaml --reason \"our own contract shape\"
  jobledger policy history")]
pub(super) struct PolicyArgs {
    #[command(subcommand)]
    action: PolicyCommand,
}

#[derive(clap::Subcommand)]
enum PolicyCommand {
    /// Set the policy of jobs created from now on
    Set {
        /// The policy, in YAML or JSON; - is standard input
        file: PathBuf,
        #[command(flatten)]
        why: ReasonArgs,
    },
    /// Show the policy that new jobs get
    Show {
        /// Show the policy that this job was created under instead
        #[arg(long)]
        job: Option<Id>,
    },
    /// List the policies that have been set: by whom, why, and what each changed
    History,
}

impl PolicyArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self.action {
            PolicyCommand::Set { file, why: ReasonArgs { reason, key } } => {
                let policy = Arc::new(engine::load_policy(&file)?);
                let set = client.send(SetPolicy { policy, reason, key })?;
                let told =
                    if set.recorded { "set the policy of new jobs" } else { "that is the policy already" };
                context.out.print(&set, |text| _ = text.line(told));
            }
            PolicyCommand::Show { job } => {
                let policy = client.send(GetPolicy { job_id: job })?;
                context.out.print(&policy, |text| render(text, &policy));
            }
            PolicyCommand::History => history::print(&context.out, &history::of_policy(&client)?),
        }
        Ok(())
    }
}

fn render(
    text: &mut Text,
    contract::Policy { schema, fields, transitions, pointers, approval }: &contract::Policy,
) {
    let yes_or_no = |holds| if holds { "yes" } else { "no" };
    let rows = fields.iter().map(|(path, field)| {
        vec![path.styled(PATH), (&field.owner).plain(), yes_or_no(field.approval).plain()]
    });
    text.table(&["FIELD", "OWNER", "COVERED BY APPROVAL"], rows);

    let Transitions { create, queue, start, finish, cancel } = transitions;
    let layers =
        [("create", create), ("queue", queue), ("start", start), ("finish", finish), ("cancel", cancel)];
    text.line("")
        .table(&["TRANSITION", "LAYER"], layers.map(|(name, layer)| vec![name.plain(), layer.plain()]));

    let approvers = approval.approvers.as_ref().map_or("any".into(), |names| names.join(", "));
    let authors_may_approve = approval.separate.map_or("only admins", |separate| yes_or_no(!separate));
    let by_default = approval.default.to_string();
    let settings = [
        ("approval, unless declared", by_default.as_str()),
        ("approvers", &approvers),
        ("authors may approve", authors_may_approve),
        ("capability at", &pointers.capability),
        ("inputs at", &pointers.inputs),
        ("needs at", &pointers.needs),
        ("schema", if schema.is_some() { "yes; --json prints it" } else { "none" }),
    ];
    text.line("").table(&[], settings.map(|(name, value)| vec![name.styled(DIM), value.plain()]));
}
