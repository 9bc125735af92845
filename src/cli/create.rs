//! `jobledger create`

use std::path::PathBuf;

use serde_json::Value;

use super::write::{Why, report};
use super::{Context, inputs};
use crate::api::{CreateJob, GetPolicy};
use crate::{Result, contract::Id};

/// Create a job, from a whole contract or from a capability and its inputs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger create episode-12 --capability write_script --input topic=tides --input notes=notes.md \\
      --reason \"new episode\"
  jobledger create episode-13 --file job-contract.json --reason \"from the planner\"")]
#[command(group = clap::ArgGroup::new("source").required(true).args(["file", "capability"]))]
pub(super) struct Create {
    /// The new job's id
    job: Id,
    /// The contract, in JSON or YAML; - is standard input. Files that its inputs name are found from its folder
    #[arg(long)]
    file: Option<PathBuf>,
    /// A declared capability, or a label for someone else's runner
    #[arg(long, value_name = "NAME")]
    capability: Option<String>,
    /// An input. Its declared type decides how VALUE is read, and a file or folder is stored
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "file")]
    input: Vec<String>,
    #[command(flatten)]
    why: Why,
}

impl Create {
    pub fn run(self, context: &Context) -> Result<()> {
        let (client, Why { reason, key }) = (context.client()?, self.why);
        let mut files = client.files()?;
        let mut request = CreateJob {
            job_id: self.job,
            reason,
            key,
            contract: None,
            capability: self.capability,
            inputs: None,
        };
        if let Some(name) = &request.capability {
            let schema = inputs::declared_schema(&client, name)?;
            let given =
                inputs::parse(&self.input, schema.as_ref(), None, &files.ledger, &mut files.attachments)?;
            request.inputs = Some(given).filter(|given| !given.is_empty());
        }
        if let Some(path) = &self.file {
            let contract = request.contract.insert(inputs::document(path)?);
            let pointers = &client.send(GetPolicy::default())?.pointers;
            if let Some(name) = contract.pointer(&pointers.capability).and_then(Value::as_str)
                && let Some(schema) = inputs::declared_schema(&client, name)?
                && let Some(given) = contract.pointer_mut(&pointers.inputs)
            {
                inputs::store_files(
                    given,
                    &schema,
                    inputs::folder_of(path),
                    &files.ledger,
                    &mut files.attachments,
                )?;
            }
        }
        report(context, "created", &client.send_with(request, files)?);
        Ok(())
    }
}
