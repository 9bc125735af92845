//! `jobledger finish`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::write::{ReasonArgs, report};
use super::{Context, inputs};
use crate::api::{Files, FinishJob};
use crate::{Result, contract::Id, value::FileRef};

/// End a started job, with what it produced
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger finish episode-12 --output result.json --file script=out/script.md --reason \"written\"
  jobledger finish episode-12 --failed --log stderr=errors.txt --reason \"the source was offline\"")]
pub(super) struct FinishArgs {
    /// The job's id
    job: Id,
    /// The job failed
    #[arg(long)]
    failed: bool,
    /// The job's output, in JSON or YAML; - is standard input
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Store a file or folder that the job produced
    #[arg(long, value_name = "NAME=PATH")]
    file: Vec<String>,
    /// Store a log of the work
    #[arg(long, value_name = "NAME=PATH")]
    log: Vec<String>,
    #[command(flatten)]
    why: ReasonArgs,
}

impl FinishArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let (client, ReasonArgs { reason, key }) = (context.client()?, self.why);
        let mut stored = client.files()?;
        let request = FinishJob {
            job_id: self.job,
            reason,
            key,
            failed: self.failed,
            failure: None,
            output: self.output.as_deref().map(inputs::document).transpose()?,
            files: store(&self.file, &mut stored)?,
            logs: store(&self.log, &mut stored)?,
        };
        report(context, "finished", &client.send_with(request, stored)?);
        Ok(())
    }
}

pub(super) fn store(pairs: &[String], files: &mut Files) -> Result<BTreeMap<String, FileRef>> {
    let store_one = |text: &String| {
        let (name, path) = inputs::pair(text)?;
        Ok((name.to_owned(), inputs::store(Path::new(path), Some(files))?))
    };
    pairs.iter().map(store_one).collect()
}
