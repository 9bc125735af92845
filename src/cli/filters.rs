//! The options by which `jobs`, `runs` and `usage` choose jobs and runs, and how they show what was spent.

use super::inputs;
use super::text::{Cell, Styled};
use crate::Result;
use crate::engine::experiment::dollars;
use crate::ledger::Spent;
use crate::value::{Period, Time};

#[derive(clap::Args)]
pub(super) struct FilterArgs {
    /// Only this workflow's
    #[arg(long, value_name = "NAME")]
    pub workflow: Option<String>,
    /// Only the work of this capability: a name, or NAME@sha256:DIGEST for one version
    #[arg(long, value_name = "NAME")]
    pub capability: Option<String>,
    /// Only the work of this model or coding agent
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Only what this actor started or created
    #[arg(long, value_name = "NAME")]
    pub actor: Option<String>,
    /// Created from the start of this time: a date, a date and time, or an age such as 30d
    #[arg(long, value_name = "TIME", value_parser = |text: &str| TypedTime::read(text, inputs::first_moment))]
    pub since: Option<TypedTime>,
    /// Created up to the end of this time
    #[arg(long, value_name = "TIME", value_parser = |text: &str| TypedTime::read(text, inputs::last_moment))]
    pub until: Option<TypedTime>,
}

/// A time as it was typed, and the moment that it means in this machine's zone.
#[derive(Clone)]
pub(super) struct TypedTime {
    text: String,
    pub moment: Time,
}

impl TypedTime {
    fn read(text: &str, moment_of: fn(&str) -> Result<Time>) -> Result<Self> {
        Ok(Self { text: text.to_owned(), moment: moment_of(text)? })
    }

    /// For a request. If the user named a zone, a date stays as it was typed, to be read in that zone.
    pub fn written(self, has_zone: bool) -> String {
        let is_age = Period::parse(&self.text, &chrono::Utc).is_err();
        if has_zone && !is_age { self.text } else { self.moment.to_string() }
    }
}

// The further options of `jobs` and `runs`.
#[derive(clap::Args)]
pub(super) struct ListArgs {
    /// Only those whose id has this text in it
    #[arg(long, value_name = "TEXT")]
    pub id: Option<String>,
    /// Also those that have been pruned
    #[arg(long)]
    pub pruned: bool,
    /// Only the last N matches
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
}

impl ListArgs {
    /// The wanted items, oldest first. `page` gives the newest ones before a position, up to a limit, and its `next`.
    pub fn collect<T>(
        &self,
        page: impl Fn(Option<u64>, usize) -> Result<(Vec<T>, Option<u64>)>,
    ) -> Result<Vec<T>> {
        let count = self.last.unwrap_or(usize::MAX);
        let mut items = Vec::new();
        let mut before = None;
        while items.len() < count {
            let found;
            (found, before) = page(before, count - items.len())?;
            items.extend(found);
            if before.is_none() {
                break;
            }
        }
        items.reverse();
        Ok(items)
    }
}

/// A cost, with `~` before an estimate and `+` after one that leaves out tokens without a price.
pub(super) fn cost(spent: &Spent) -> Cell {
    let Some(cost) = spent.cost else { return "".plain() };
    let estimate = if spent.estimated { "~" } else { "" };
    let partial = if spent.cost_partial { "+" } else { "" };
    format_args!("{estimate}{}{partial}", dollars(cost)).plain()
}
