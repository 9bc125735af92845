//! `jobledger usage`

use std::time::Duration;

use super::Context;
use super::drive::elapsed;
use super::filters::{FilterArgs, cost};
use super::output::CsvArgs;
use super::text::{BOLD, Cell, DIM, Styled, Text};
use crate::contract::{Id, Pin};
use crate::engine::experiment::tokens;
use crate::ledger::{Dimension, Outcomes, Usage, UsageTotals};
use crate::value::to_value;
use crate::{Result, api::GetUsage};

const RUN_COLUMNS: &str =
    "runs.count runs.succeeded runs.degraded runs.failed runs.cancelled runs.open runs.seconds";
pub(super) const JOB_COLUMNS: &str = "jobs.count jobs.succeeded jobs.failed jobs.cancelled jobs.open jobs.seconds \
    tokens cost cost_partial estimated";

/// Add up tokens, cost, time and outcomes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger usage --since 30d
  jobledger usage --by workflow,model --since 2027-01-01 --until 2027-01-31
  jobledger usage --by day --workflow daily --csv > january.csv

Erased and pruned jobs count too. A job counts on the day of its creation.")]
pub(super) struct UsageArgs {
    /// Any of workflow, capability, version, model, actor, session, day and month, with commas
    #[arg(long, value_name = "NAMES", default_value = "workflow")]
    by: Vec<String>,
    /// The zone in which days begin, such as Asia/Tokyo; by default, this machine's
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Only the calls of this session
    #[arg(long)]
    session: Option<Id>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    csv: CsvArgs,
}

impl UsageArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { by, timezone, session, filter, csv } = self;
        let FilterArgs { workflow, capability, model, actor, since, until } = filter;
        let has_zone = timezone.is_some();
        let timezone = timezone.or_else(|| jiff::tz::TimeZone::system().iana_name().map(str::to_owned));
        let by = Some(by.join(","));
        let request = GetUsage {
            by,
            timezone: timezone.clone(),
            workflow,
            capability,
            model,
            actor,
            session,
            since: since.map(|since| since.written(has_zone)),
            until: until.map(|until| until.written(has_zone)),
        };
        let usage = context.client_as(|| context.login())?.send(request)?;
        if csv.is_wanted {
            let mut columns: Vec<_> = usage.by.iter().map(|dimension| dimension.name()).collect();
            columns.extend(RUN_COLUMNS.split(' ').filter(|_| usage.total.runs.is_some()));
            columns.extend(JOB_COLUMNS.split(' '));
            context.out.csv(&columns, &usage.groups);
        } else {
            context.out.print(&usage, |text| render(text, &usage, timezone.as_deref().unwrap_or("UTC")));
        }
        Ok(())
    }
}

fn render(text: &mut Text, usage: &Usage, timezone: &str) {
    if usage.groups.is_empty() {
        text.line("no jobs or runs match".styled(DIM));
        return;
    }
    let mut headings: Vec<_> = usage.by.iter().map(|dimension| dimension.name().to_uppercase()).collect();
    headings.extend(usage.total.runs.map(|_| "RUNS".to_owned()));
    headings.extend(["JOBS", "TIME", "TOKENS", "COST"].map(str::to_owned));
    let mut rows = Vec::new();
    for group in &usage.groups {
        let values = to_value(group);
        let names = usage.by.iter().map(|dimension| name(values[dimension.name()].as_str()));
        rows.push(names.chain(figures(&group.totals)).collect::<Vec<_>>());
    }
    if rows.len() > 1 {
        let names =
            (0..usage.by.len()).map(|index| if index == 0 { "total".styled(BOLD) } else { "".plain() });
        rows.push(names.chain(figures(&usage.total)).collect());
    }
    text.table(&headings.iter().map(String::as_str).collect::<Vec<_>>(), rows);

    let spent = &usage.total.spent;
    let has_dates = usage.by.iter().any(|dimension| matches!(dimension, Dimension::Day | Dimension::Month));
    let notes = [
        has_dates.then(|| format!("days begin at midnight in {timezone}")),
        spent.estimated.then(|| "~ marks an estimate".to_owned()),
        spent
            .cost_partial
            .then(|| "some tokens have no price, and + marks a cost that leaves them out".to_owned()),
    ];
    for note in notes.into_iter().flatten() {
        text.line(note.styled(DIM));
    }
}

fn name(value: Option<&str>) -> Cell {
    match value {
        Some(value) => {
            value.parse::<Pin>().map_or_else(|_| value.plain(), |pin| super::history::short_pin(&pin).plain())
        }
        None => "-".styled(DIM),
    }
}

/// The runs if they are counted, the jobs, their time at work, the tokens and the cost.
fn figures(totals: &UsageTotals) -> Vec<Cell> {
    let mut cells: Vec<_> = totals.runs.iter().chain([&totals.jobs]).map(outcomes).collect();
    cells.push(elapsed(Duration::from_secs_f64(totals.jobs.seconds)).plain());
    cells.push(tokens(totals.spent.tokens as f64).plain());
    cells.push(cost(&totals.spent));
    cells
}

/// The count, with all that did not succeed.
pub(super) fn outcomes(counted: &Outcomes) -> Cell {
    let Outcomes { count, degraded, failed, cancelled, open, .. } = *counted;
    let others = [(failed, "failed"), (degraded, "degraded"), (cancelled, "cancelled"), (open, "open")];
    let others: Vec<_> = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    if others.is_empty() { count.plain() } else { format_args!("{count} ({})", others.join(", ")).plain() }
}
