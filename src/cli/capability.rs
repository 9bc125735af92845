//! `jobledger capability`

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use super::text::{BOLD, Cell, DIM, Styled};
use super::{Context, history, output::CsvArgs, write::ReasonArgs};
use crate::api::{Client, DeclareCapability, GetCapability, ListCapabilities, PinnedCapability};
use crate::{Result, contract::Pin, value};

/// Declare and show kinds of work
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger capability add capabilities/write_script.yaml --reason \"first version\"
  jobledger capability list
  jobledger capability show write_script
  jobledger capability history write_script")]
pub(super) struct CapabilityArgs {
    #[command(subcommand)]
    action: CapabilityCommand,
}

#[derive(clap::Subcommand)]
enum CapabilityCommand {
    /// Declare a capability. Jobs that exist keep the version that they pinned
    Add {
        /// The declaration, in YAML or JSON. The file's stem is the name
        file: PathBuf,
        #[command(flatten)]
        why: ReasonArgs,
    },
    /// List the latest version of each capability
    List,
    /// Show a capability as it is pinned
    Show {
        /// A name, or NAME@sha256:DIGEST for one version. The start of the digest will do
        name: String,
    },
    /// List a capability's versions: who declared each, why, what it changed, and how its jobs fared
    History {
        /// The capability's name
        name: String,
        #[command(flatten)]
        csv: CsvArgs,
    },
}

impl CapabilityArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self.action {
            CapabilityCommand::Add { file, why: ReasonArgs { reason, key } } => {
                let mut files = client.files()?;
                let capability = Arc::new(client.load_capability(&file, &mut files)?);
                let declared = client.send_with(DeclareCapability { capability, reason, key }, files)?;
                let verb = if declared.event.recorded { "declared " } else { "already declared: " };
                context.out.print(&declared, |text| _ = text.add(verb).line(&declared.pin));
            }
            CapabilityCommand::List => {
                let all = client.send(ListCapabilities {})?;
                context.out.list(&all, "capabilities", &["NAME", "SHA256", "APPROVAL", "DESCRIPTION"], row);
            }
            CapabilityCommand::Show { name } => {
                let found = client.send(GetCapability { name: completed(&client, name)? })?;
                context.out.print(&found, |text| {
                    text.line((&found.pin).styled(BOLD))
                        .lines(&format!("{:#}", value::to_value(&found.capability)));
                });
            }
            CapabilityCommand::History { name, csv } => {
                let mut versions = history::of_capability(&client, &name)?;
                history::add_usage(&client, &name, &mut versions)?;
                if versions.is_empty() {
                    // This request is sent only for its error, which suggests the name that was meant.
                    client.send(GetCapability { name })?;
                }
                if csv.is_wanted {
                    history::print_csv(&context.out, &versions);
                } else {
                    history::print(&context.out, &versions);
                }
            }
        }
        Ok(())
    }
}

/// The one pin that starts with `typed`, if that is part of a pin. Otherwise `typed` as it is.
pub(super) fn completed(client: &Client, typed: String) -> Result<String> {
    let name = match typed.split_once('@') {
        Some((name, _)) if typed.parse::<Pin>().is_err() => name,
        _ => return Ok(typed),
    };
    let pins = history::of_capability(client, name)?.into_iter().filter_map(|version| version.pin);
    let mut matches: BTreeSet<_> =
        pins.map(|pin| pin.to_string()).filter(|pin| pin.starts_with(&typed)).collect();
    match matches.pop_first() {
        Some(only) if matches.is_empty() => Ok(only),
        _ => Ok(typed),
    }
}

fn row(PinnedCapability { name, pin, capability }: &PinnedCapability) -> Vec<Cell> {
    let approval = capability.approval.as_ref().map_or("by the policy".into(), ToString::to_string);
    let description = capability.description.as_deref().unwrap_or_default().trim_end();
    vec![name.plain(), format_args!("{:.12}", pin.digest).styled(DIM), approval.plain(), description.plain()]
}
