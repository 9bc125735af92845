//! `jobledger blame`

use super::text::{DIM, PATH, Styled, brief, time};
use super::{Context, history::short_pin, show::PointArgs};
use crate::{Result, api::GetBlame, contract::Id, value::quoted};

/// Show, for each field of a job's contract, who last changed it and why
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger blame episode-12
  jobledger blame episode-12 --snapshot start")]
pub(super) struct BlameArgs {
    /// The job's id
    job: Id,
    #[command(flatten)]
    point: PointArgs,
}

impl BlameArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let fields = context.client()?.send(GetBlame::new(&self.job, self.point.at()))?;
        context.out.print(&fields, |text| {
            let rows = fields.iter().map(|field| {
                let crate::ledger::Blame { path, value, revision, actor, layer, reason, at, .. } = field;
                let default =
                    field.default_of.as_ref().map(|pin| format!("the default of {}", short_pin(pin)));
                vec![
                    path.styled(PATH),
                    brief(value).plain(),
                    revision.plain(),
                    time(*at),
                    actor.plain(),
                    layer.plain(),
                    default.as_ref().unwrap_or(reason).plain(),
                ]
            });
            text.table(&["FIELD", "VALUE", "REV", "TIME", "ACTOR", "LAYER", "REASON"], rows);
            if let Some(pin) = fields.iter().find_map(|field| field.default_of.as_ref()) {
                let next =
                    format!("who chose the defaults: jobledger capability history {}", quoted(&pin.name));
                text.line("").line(next.styled(DIM));
            }
        });
        Ok(())
    }
}
