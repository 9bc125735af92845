//! `jobledger capability`

use std::{path::PathBuf, sync::Arc};

use super::text::{BOLD, Cell, DIM, Styled};
use super::{Context, write::Why};
use crate::api::{DeclareCapability, GetCapability, ListCapabilities, PinnedCapability};
use crate::{Result, engine, value};

/// Declare and show kinds of work
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger capability add capabilities/write_script.yaml --reason \"first version\"
  jobledger capability list
  jobledger capability show write_script")]
pub(super) struct Capability {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Declare a capability. Jobs that exist keep the version that they pinned
    Add {
        /// The declaration, in YAML or JSON. The file's stem is the name
        file: PathBuf,
        #[command(flatten)]
        why: Why,
    },
    /// List the latest version of each capability
    List,
    /// Show a capability as it is pinned
    Show {
        /// A name, or NAME@sha256:DIGEST for one version
        name: String,
    },
}

impl Capability {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self.action {
            Action::Add { file, why: Why { reason, key } } => {
                let mut files = client.files()?;
                let capability =
                    Arc::new(engine::load_capability(&file, Some(&files.ledger), &mut files.attachments)?);
                let declared = client.send_with(DeclareCapability { capability, reason, key }, files)?;
                let verb = if declared.event.recorded { "declared " } else { "already declared: " };
                context.out.print(&declared, |text| _ = text.add(verb).line(&declared.pin));
            }
            Action::List => {
                let all = client.send(ListCapabilities {})?;
                context.out.list(&all, "capabilities", &["NAME", "SHA256", "APPROVAL", "DESCRIPTION"], row);
            }
            Action::Show { name } => {
                let found = client.send(GetCapability { name })?;
                context.out.print(&found, |text| {
                    text.line((&found.pin).styled(BOLD))
                        .lines(&format!("{:#}", value::to_value(&found.capability)));
                });
            }
        }
        Ok(())
    }
}

fn row(PinnedCapability { name, pin, capability }: &PinnedCapability) -> Vec<Cell> {
    let approval = if capability.needs_approval() { "required" } else { "not_required" };
    let description = capability.description.as_deref().unwrap_or_default().trim_end();
    vec![name.plain(), format_args!("{:.12}", pin.digest).styled(DIM), approval.plain(), description.plain()]
}
