//! `jobledger claim`

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::text::{BOLD, DIM, Styled};
use super::{Context, Exit};
use crate::api::{ClaimJob, Client};
use crate::contract::Span;
use crate::{Code, Error, Result, engine};

/// Take the oldest job of a queue, as a worker. Exits with 5 if there is none
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger claim render --wait 1m --into work --json
  jobledger finish episode.render.1 --output result.json --file video=work/out.mp4 --reason \"rendered\"")]
pub(super) struct ClaimArgs {
    /// The queue that a capability's `worker` names
    queue: String,
    /// How long to wait for a job
    #[arg(long, value_name = "SPAN", default_value = "0s")]
    wait: Span,
    /// How long the job stays yours without `jobledger heartbeat`
    #[arg(long, value_name = "SPAN", default_value = "10m")]
    lease: Span,
    /// Write the job's files in this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// An idempotency key: the same command again returns the same job, while you hold it
    #[arg(long)]
    key: Option<String>,
}

impl ClaimArgs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let client = context.client()?;
        self.into.as_deref().map_or(Ok(()), make_empty)?;
        let Some(claim) = self.wait_for_job(&client)? else {
            let note = format!("no job is waiting in {}", self.queue);
            context.out.print(&(), |_| context.out.note(|text| _ = text.line(note.styled(DIM))));
            return Ok(Exit::Waiting);
        };
        if let Some(folder) = &self.into {
            for file in &claim.files {
                client.restore(file, folder)?;
            }
        }
        context.out.print(&claim, |text| _ = text.line((&claim.job_id).styled(BOLD)));
        Ok(Exit::Done)
    }

    /// Repeats the claim until a job comes or `--wait` is over, since one request waits at most 50 seconds.
    fn wait_for_job(&self, client: &Client) -> Result<Option<engine::Claim>> {
        let began = Instant::now();
        loop {
            let wait = Some(Span(self.wait.0.saturating_sub(began.elapsed())));
            let queue = self.queue.clone();
            let key = self.key.clone();
            let claim =
                client.send(ClaimJob { queue, wait, lease: Some(self.lease), finish: None, key })?.claim;
            if claim.is_some() || began.elapsed() >= self.wait.0 {
                return Ok(claim);
            }
        }
    }
}

/// Makes sure that the folder is empty, since a file left over from another job could pass for this one's.
fn make_empty(folder: &Path) -> Result<()> {
    let entries = std::fs::create_dir_all(folder).and_then(|()| folder.read_dir());
    match entries.map_err(|cause| Error::io(format_args!("use {}", folder.display()), cause))?.next() {
        None => Ok(()),
        Some(_) => Err(Error::new(Code::BadInput, format!("{} is not empty", folder.display()))
            .with_hint("give each job a new folder")),
    }
}
