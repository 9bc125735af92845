//! `jobledger append`

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::write::{Why, report};
use super::{Context, inputs};
use crate::api::{AppendChange, Assignments, Client, Files, GetContract, GetPolicy};
use crate::value::{Schema, pointer};
use crate::{Result, contract::Id, ledger::At};

/// Change a job's contract, as one of its layers
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger append episode-12 --layer materializer --expect 1 --set /settings/minutes=12 --reason \"shorter\"
  jobledger append episode-12 --layer launcher --expect 2 --merge launch.yaml --reason \"host chosen\"
  jobledger show episode-12 > job.json    # edit it, then:
  jobledger append episode-12 --layer runner --expect 3 --file job.json --reason \"measured\"")]
#[command(group = clap::ArgGroup::new("edit").required(true).multiple(true).args(["set", "unset", "patch", "merge", "file"]))]
#[command(group = clap::ArgGroup::new("document").args(["patch", "merge", "file"]).conflicts_with_all(["set", "unset"]))]
pub(super) struct Append {
    /// The job's id
    job: Id,
    /// The layer that makes the change. It must own every field that differs
    #[arg(long)]
    layer: String,
    /// The revision that you read
    #[arg(long, value_name = "N")]
    expect: u64,
    /// Set a field, making missing parents. VALUE is JSON if it parses as JSON, and text otherwise
    #[arg(long, value_name = "POINTER=VALUE", num_args = 1..)]
    set: Vec<String>,
    /// Remove a field
    #[arg(long, value_name = "POINTER", num_args = 1..)]
    unset: Vec<String>,
    /// An RFC 6902 patch, in JSON or YAML; - is standard input
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// An RFC 7396 merge patch
    #[arg(long, value_name = "FILE")]
    merge: Option<PathBuf>,
    /// The whole contract as `show` printed it, edited
    #[arg(long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    why: Why,
}

/// Stores the files that a change names as inputs, and looks nothing up for a change that names none.
struct NamedFiles<'a> {
    client: &'a Client,
    job: &'a Id,
    /// The pointers to the contract's capability and its inputs.
    pointers: crate::contract::Pointers,
    found: Option<(Schema, Files)>,
}

impl Append {
    pub fn run(self, context: &Context) -> Result<()> {
        let (client, Why { reason, key }) = (context.client()?, self.why);
        let pointers = client.send(GetPolicy { job_id: Some(self.job.clone()) })?.pointers.clone();
        let mut named = NamedFiles { client: &client, job: &self.job, pointers, found: None };
        let mut read = |path: &PathBuf| named.store(inputs::document(path)?, inputs::folder_of(path));
        let (merge, contract) =
            (self.merge.as_ref().map(&mut read).transpose()?, self.file.as_ref().map(read).transpose()?);
        let set: Vec<_> = self.set.iter().map(|text| named.assignment(text)).collect::<Result<_>>()?;
        let request = AppendChange {
            job_id: self.job.clone(),
            reason,
            key,
            layer: self.layer,
            expected_revision: self.expect,
            patch: self.patch.as_deref().map(inputs::document).transpose()?,
            merge,
            contract,
            set: (!set.is_empty()).then_some(Assignments::InOrder(set)),
            unset: Some(self.unset).filter(|unset| !unset.is_empty()),
        };
        let written = match named.found {
            Some((_, files)) => client.send_with(request, files)?,
            None => client.send(request)?,
        };
        report(context, "changed", &written);
        Ok(())
    }
}

impl NamedFiles<'_> {
    fn assignment(&mut self, text: &str) -> Result<(String, Value)> {
        let (path, text) = inputs::pair(text)?;
        let (path, value) = (path.to_owned(), inputs::json_or_text(text)?);
        crate::value::Edit::set(&path, value.clone()).check()?;
        let mut part = json!({});
        pointer::set(&mut part, &path, value.clone())?;
        let stored = self.store(part, Path::new(""))?.pointer_mut(&path).map(Value::take);
        Ok((path, stored.unwrap_or(value)))
    }

    /// `part` has the shape of the contract, or of some of it.
    fn store(&mut self, mut part: Value, base: &Path) -> Result<Value> {
        let renamed = part.pointer(&self.pointers.capability).cloned();
        let Some(given) = part.pointer_mut(&self.pointers.inputs) else { return Ok(part) };
        if self.found.is_none() {
            let current = self.client.send(GetContract::new(self.job, At::Latest))?;
            let name =
                renamed.as_ref().or(current.pointer(&self.pointers.capability)).and_then(Value::as_str);
            if let Some(schema) = name.map_or(Ok(None), |name| inputs::declared_schema(self.client, name))? {
                self.found = Some((schema, self.client.files()?));
            }
        }
        if let Some((schema, files)) = &mut self.found {
            inputs::store_files(given, schema, base, &files.ledger, &mut files.attachments)?;
        }
        Ok(part)
    }
}
