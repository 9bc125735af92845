//! `jobledger show`

use super::text::{DIM, Styled};
use super::{Context, inputs};
use crate::api::{GetContract, GetStatus};
use crate::contract::{Id, SnapshotKind};
use crate::{Result, ledger::At, value::Time};

/// Print a job's contract, now or at a point in its history
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger show episode-12
  jobledger show episode-12 --revision 2
  jobledger show episode-12 --as-of \"2027-01-31 14:05\"
  jobledger show episode-12 --snapshot approval")]
pub(super) struct ShowArgs {
    /// The job's id
    job: Id,
    #[command(flatten)]
    point: PointArgs,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(super) struct PointArgs {
    /// As it stood at this revision
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
    /// As it stood at the end of this time: a date, a date and time, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = inputs::last_moment)]
    as_of: Option<Time>,
    /// At its latest snapshot of this kind
    #[arg(long, value_name = "KIND", value_parser = inputs::word(SnapshotKind::ALL, SnapshotKind::name))]
    snapshot: Option<SnapshotKind>,
    /// After every event up to this position in the log
    #[arg(long, value_name = "N")]
    position: Option<u64>,
}

impl ShowArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let mut at = self.point.at();
        if let At::Time(time) = at {
            let status = client.send(GetStatus::new(&self.job, at))?.status;
            let revision = status.contract_revision;
            let position = status.position;
            let used = format!("as of {time}: revision {revision}, after the event at position {position}");
            context.out.note(|text| _ = text.line(used.styled(DIM)));
            at = At::Position(position);
        }
        context.out.json(&client.send(GetContract::new(&self.job, at))?);
        Ok(())
    }
}

impl PointArgs {
    pub fn at(&self) -> At {
        let revision = self.revision.map(At::Revision);
        let time = self.as_of.map(At::Time);
        revision
            .or(time)
            .or(self.snapshot.map(At::Snapshot))
            .or(self.position.map(At::Position))
            .unwrap_or_default()
    }
}
