//! `jobledger blame`

use super::text::{PATH, Styled, brief, time};
use super::{Context, show::Point};
use crate::{Result, api::GetBlame, contract::Id};

/// Show, for each field of a job's contract, who last changed it and why
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger blame episode-12
  jobledger blame episode-12 --snapshot start")]
pub(super) struct Blame {
    /// The job's id
    job: Id,
    #[command(flatten)]
    point: Point,
}

impl Blame {
    pub fn run(self, context: &Context) -> Result<()> {
        let fields = context.client()?.send(GetBlame::new(&self.job, self.point.at()))?;
        context.out.print(&fields, |text| {
            let rows = fields.iter().map(|field| {
                let crate::ledger::Blame { path, value, revision, actor, layer, reason, at, .. } = field;
                vec![
                    path.styled(PATH),
                    brief(value).plain(),
                    revision.plain(),
                    time(*at),
                    actor.plain(),
                    layer.plain(),
                    reason.plain(),
                ]
            });
            text.table(&["FIELD", "VALUE", "REV", "TIME", "ACTOR", "LAYER", "REASON"], rows);
        });
        Ok(())
    }
}
