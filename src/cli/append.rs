//! `jobledger append`

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::write::{ReasonArgs, report};
use super::{Context, inputs, named_files::NamedFiles};
use crate::api::{AppendChange, Assignments, Client, GetCaller, GetContract};
use crate::contract::{Actor, Id, Pointers};
use crate::{Code, Error, Result, ledger::At, value::pointer};

/// Change a job's contract, as one of its layers
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger append episode-12 --layer materializer --expect 1 --set /settings/minutes=12 --reason \"shorter\"
  jobledger append episode-12 --layer launcher --expect 2 --merge launch.yaml --reason \"host chosen\"
  jobledger show episode-12 > job.json    # edit it, then:
  jobledger append episode-12 --layer runner --expect 3 --file job.json --reason \"measured\"")]
#[command(group = clap::ArgGroup::new("edit").required(true).multiple(true).args(["set", "unset", "patch", "merge", "file"]))]
#[command(group = clap::ArgGroup::new("document").args(["patch", "merge", "file"]).conflicts_with_all(["set", "unset"]))]
pub(super) struct AppendArgs {
    /// The job's id
    job: Id,
    /// The layer that makes the change. It must own every field that differs
    #[arg(long)]
    layer: String,
    /// The revision that you read
    #[arg(long, value_name = "N")]
    expect: u64,
    /// Set a field, making missing parents. VALUE is JSON if it parses as JSON, and text otherwise. Quote text
    /// that looks like a number: /version='"1.10"'. For an input that holds a file, VALUE is the path of another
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
    why: ReasonArgs,
}

impl AppendArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let layer = self.layer.clone();
        match self.send(context, &client) {
            // The reads that prepare a change may be refused first. Their error would name a role that is not
            // enough to write.
            Err(error) if error.code() == Code::MissingRole => Err(lack_of(&client, &layer).unwrap_or(error)),
            sent => sent,
        }
    }

    fn send(self, context: &Context, client: &Client) -> Result<()> {
        let ReasonArgs { reason, key } = self.why;
        let mut files = NamedFiles::new(client, Some(&self.job))?;
        let mut set = Vec::new();
        for text in &self.set {
            let (path, text) = inputs::pair(text)?;
            let value = if files.holds_file(path)? {
                inputs::typed(text, &["file", "null"])
            } else {
                read_value(client, &self.job, &files.pointers, path, text)
            };
            let value = value.map_err(|error| error.within(format_args!("--set {path}")))?;
            set.push((path.to_owned(), files.value(path, value, Path::new(""))?));
        }
        let request = AppendChange {
            job_id: self.job.clone(),
            reason,
            key,
            layer: self.layer,
            expected_revision: self.expect,
            patch: self.patch.map(|file| files.patch(&file)).transpose()?,
            merge: self.merge.map(|file| files.contract(&file)).transpose()?,
            contract: self.file.map(|file| files.contract(&file)).transpose()?,
            set: (!set.is_empty()).then_some(Assignments::InOrder(set)),
            unset: Some(self.unset).filter(|unset| !unset.is_empty()),
        };
        report(context, "changed", &files.send(request)?);
        Ok(())
    }
}

/// The refusal of a caller who may not act as `layer`, if this is one.
fn lack_of(client: &Client, layer: &str) -> Option<Error> {
    let caller = client.send(GetCaller {}).ok()?;
    let refusal = Actor::authenticated(&caller.actor, caller.roles?).ok()?.require(layer).err()?;
    let hint =
        format!("an admin makes such a token with `jobledger token create --actor NAME --role {layer}`");
    Some(refusal.followed_by(", so cannot amend a job as that layer").with_hint(hint))
}

/// Reads the VALUE of `--set`. For an input, its declared type decides, as it does for `create --input`.
fn read_value(client: &Client, job: &Id, pointers: &Pointers, path: &str, text: &str) -> Result<Value> {
    let below_inputs = path.strip_prefix(&pointers.inputs).and_then(|rest| rest.strip_prefix('/'));
    // Other values are read the same way whatever their type, so they cost no request.
    let is_number = text.trim().parse::<f64>().is_ok();
    let place = match below_inputs {
        Some(place) if is_number => place,
        _ => return inputs::untyped(text),
    };
    let contract = client.send(GetContract::new(job, At::Latest))?;
    let schema = match pointers.capability_in(&contract) {
        Some(name) => inputs::declared_schema(client, name)?,
        None => None,
    };
    let types = schema.as_ref().map(|schema| schema.types_at(place.split('/').map(pointer::unescape)));
    inputs::typed(text, &types.unwrap_or_default())
}
