//! `jobledger create`

use std::path::PathBuf;

use super::text::{OPEN, Styled};
use super::write::{ReasonArgs, report};
use super::{Context, inputs, named_files::NamedFiles};
use crate::api::{Client, CreateJob, ListCapabilities};
use crate::{Result, contract::Id, error::nearest};

/// Create a job, from a whole contract or from a capability and its inputs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger create episode-12 --capability write_script --input topic=tides --input notes=notes.md \\
      --reason \"new episode\"
  jobledger create episode-13 --file job-contract.json --reason \"from the planner\"")]
#[command(group = clap::ArgGroup::new("source").required(true).args(["file", "capability"]))]
pub(super) struct CreateArgs {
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
    why: ReasonArgs,
}

impl CreateArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let (client, ReasonArgs { reason, key }) = (context.client()?, self.why);
        let request =
            CreateJob { job_id: self.job, reason, key, contract: None, capability: None, inputs: None };
        let (written, name) = if let Some(file) = &self.file {
            let mut files = NamedFiles::new(&client, None)?;
            let contract = files.contract(file)?;
            let name = files.pointers.capability_in(&contract).unwrap_or_default().to_owned();
            (files.send(CreateJob { contract: Some(contract), ..request })?, name)
        } else {
            let name = self.capability.unwrap_or_default();
            let mut files = client.files()?;
            let schema = inputs::declared_schema(&client, &name)?;
            let given = inputs::parse(&self.input, schema.as_ref(), None, Some(&mut files))?;
            let capability = Some(name.clone());
            let inputs = Some(given).filter(|given| !given.is_empty());
            (client.send_with(CreateJob { capability, inputs, ..request }, files)?, name)
        };
        report(context, "created", &written);
        if !context.out.is_json
            && let Some(meant) = likely_meant(&client, &name)
        {
            let told =
                format!("`{name}` is not declared, so its inputs are not checked; did you mean `{meant}`?");
            context.out.note(|note| _ = note.line(told.styled(OPEN)));
        }
        Ok(())
    }
}

/// The declared capability that `name` may be a misspelling of, since the ledger accepts any name as a label.
/// The job exists already, so a failed look-up is ignored.
fn likely_meant(client: &Client, name: &str) -> Option<String> {
    let declared = client.send(ListCapabilities {}).ok()?.into_iter().map(|one| one.name);
    nearest(name, declared).filter(|meant| meant != name && !name.contains('@'))
}
