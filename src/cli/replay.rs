//! `jobledger replay`

use std::path::PathBuf;

use super::diff::render_changes;
use super::text::{BAD, BOLD, GOOD, Styled};
use super::{Context, Exit};
use crate::api::{Definition, ReplayRun};
use crate::{Result, contract::Id, ledger::FieldChange};

/// Decide a run again from its recorded results, and compare. It runs nothing and writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger replay week-12
  jobledger replay calc-1 --workflow edited.yaml

Exit status: 0 everything agrees; 1 a decision or a contract differs")]
pub(super) struct ReplayArgs {
    /// The run's id
    run: Id,
    /// Name the first decision or contract that this definition would change
    #[arg(long, value_name = "FILE")]
    workflow: Option<PathBuf>,
}

impl ReplayArgs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let client = context.client()?;
        let gathered = self.workflow.map(|file| Definition::gather(&file, &client, None)).transpose()?;
        let definition =
            gathered.map(|(definition, checked)| checked.into_result().map(|_| definition)).transpose()?;
        let replay = client.send(ReplayRun { run_id: self.run, definition, key: None })?;
        context.out.print(&replay, |text| {
            let counts = format!("{} decisions and {} contracts", replay.decisions, replay.contracts);
            text.add((&replay.run_id).styled(BOLD)).add(" ");
            let Some(found) = &replay.divergence else {
                text.add("agrees".styled(GOOD)).line(format_args!(" with its record: {counts}"));
                return;
            };
            text.add("differs".styled(BAD))
                .line(format_args!(" at position {}, after {counts} that agree", found.position));
            render_changes(
                text.line(&found.message),
                &FieldChange::between(&found.recorded, &found.replayed),
            );
        });
        Ok(if replay.agrees { Exit::Done } else { Exit::Failed })
    }
}
