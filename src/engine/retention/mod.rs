//! Retention: which closed runs and jobs are old enough to prune, and which of those must stay all the same.
//!
//! The ledger does the erasing, and knows about forks. The engine knows what else still needs a run: an input's
//! `from`, an open job's `needs`, and a checkout with work that is nowhere else.

mod needed;
mod server;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PruneOptions, Supervisor, Worktree};
use crate::contract::{ADMIN, Actor, Id, Span, check_reason};
use crate::ledger::{KeepCause, Kept, Ledger, ListFilter, ListedRun, Listing, Pruning};
use crate::value::Time;
use crate::{Code, Error, Result};
use needed::Needed;

/// How many jobs are listed at a time. Most belong to runs, and are passed over.
const JOB_PAGE_ROWS: usize = 4096;

/// How long closed runs and jobs keep their values. A server prunes what is older.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retention {
    /// The age at which a run or a job is pruned, counted from its last event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub older_than: Option<Span>,
    /// The ages for the runs of these workflows, in place of `older_than`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub workflows: BTreeMap<String, Span>,
    /// The reason that each erasure records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Retention {
    /// One age, for the runs of `workflow` or else for everything.
    pub(crate) fn of(age: Span, workflow: Option<String>, reason: String) -> Self {
        let reason = Some(reason);
        match workflow {
            Some(workflow) => Self { older_than: None, workflows: [(workflow, age)].into(), reason },
            None => Self { older_than: Some(age), workflows: BTreeMap::new(), reason },
        }
    }

    /// Refuses a setting that could never be applied.
    pub(super) fn check(&self) -> Result<()> {
        if self.shortest_age().is_none() {
            return Err(Error::new(Code::BadInput, "`retention` gives no age")
                .with_hint("write `retention: {older_than: 90d}`, or give ages under its `workflows`"));
        }
        check_reason(self.reason()).map_err(|error| error.within("`retention`"))
    }

    /// Refuses a workflow that the ledger has never heard of, if a slip in its name would do harm: the real
    /// workflow's runs would go at the general age, or the one thing that was asked for would silently not happen.
    fn check_for(&self, ledger: &Ledger) -> Result<()> {
        check_reason(self.reason())?;
        let declared = ledger.workflows()?;
        for (name, age) in &self.workflows {
            let matters = match self.older_than {
                Some(general) => general < *age,
                None => self.workflows.len() == 1,
            };
            if !matters || declared.contains(name) {
                continue;
            }
            let its_runs = ListFilter { workflow: Some(name.clone()), pruned: true, ..ListFilter::default() };
            let first = Listing { limit: Some(1), ..Listing::default() };
            if ledger.find_runs(&its_runs, &first, |_| true)?.is_empty() {
                return Err(Error::new(Code::UnknownWorkflow, format!("no workflow `{name}` has run here"))
                    .with_hint("`jobledger runs` shows each run's workflow")
                    .suggest(name, &declared));
            }
        }
        Ok(())
    }

    fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or("older than the server's retention")
    }

    fn shortest_age(&self) -> Option<Duration> {
        self.older_than.iter().chain(self.workflows.values()).map(|age| age.0).min()
    }

    fn has_expired(&self, run: &ListedRun, now: Time) -> bool {
        let age = self.workflows.get(&run.workflow).or(self.older_than.as_ref());
        run.state.is_closed() && age.is_some_and(|age| run.updated_at <= now.minus(age.0))
    }
}

impl Supervisor {
    /// Prunes what has outlived `retention`, or says what that would do. It blocks.
    pub(crate) fn prune(&self, actor: &Actor, retention: &Retention, is_dry_run: bool) -> Result<Pruning> {
        actor.require(ADMIN)?;
        retention.check_for(&self.ledger)?;
        let ledger = &self.ledger;
        let now = ledger.now();
        let newest_first = Listing { newest_first: true, ..Listing::default() };
        let runs = ledger.find_runs(&ListFilter::default(), &newest_first, |_| true)?;
        let expired_runs = runs.iter().filter(|run| retention.has_expired(run, now));
        let mut expired: Vec<_> =
            expired_runs.map(|run| (run.created_position, run.run_id.clone())).collect();
        let run_ids: HashSet<Id> = expired.iter().map(|(_, run_id)| run_id.clone()).collect();
        if let Some(age) = retention.older_than {
            expired.extend(closed_jobs_until(ledger, now.minus(age.0))?);
        }
        expired.sort_unstable_by_key(|(position, _)| std::cmp::Reverse(*position));
        let expired: Vec<Id> = expired.into_iter().map(|(_, id)| id).collect();

        let mut needed =
            if expired.is_empty() { Needed::default() } else { Needed::find(ledger, &runs, now)? };
        let options = PruneOptions { is_dry_run, unconfined: self.settings.unconfined };
        let mut checkouts = 0;
        let mut release = |id: &Id| {
            if self.settings.stopping.is_cancelled() {
                return Err(Error::new(Code::Busy, "the pruning was stopped before its end")
                    .with_hint("prune again, which goes on from there"));
            }
            let kept = needed.take(id);
            if kept.is_some() || !run_ids.contains(id) {
                return Ok(kept);
            }
            // The checkout goes first, since only the run's values say which repository it belongs to.
            match Worktree::prune_closed(&self.runner, id, options) {
                Ok(has_checkout) => checkouts += u64::from(has_checkout),
                Err(error) => {
                    let reason = format!("its checkout stays: {}", error.message());
                    return Ok(Some(Kept::new(id, KeepCause::Checkout, reason)));
                }
            }
            Ok(None)
        };
        let pruning = ledger.prune(actor, &expired, retention.reason(), is_dry_run, &mut release)?;
        if !is_dry_run {
            pruning.runs.iter().for_each(|run_id| Worktree::forget_status(ledger, run_id));
        }
        Ok(Pruning { checkouts, ..pruning })
    }
}

/// The closed jobs outside runs that have had no event since `until`, each with the position of its first.
fn closed_jobs_until(ledger: &Ledger, until: Time) -> Result<Vec<(u64, Id)>> {
    let filter = ListFilter { until: Some(until), ..ListFilter::default() };
    let mut listing = Listing { limit: Some(JOB_PAGE_ROWS), ..Listing::default() };
    let mut found = Vec::new();
    loop {
        let page = ledger.find_jobs(&filter, &listing, |phase, _| phase.is_closed())?;
        let expired = page.iter().filter(|job| job.run_id.is_none() && job.updated_at <= until);
        found.extend(expired.map(|job| (job.created_position, job.job_id.clone())));
        if page.len() < JOB_PAGE_ROWS {
            return Ok(found);
        }
        listing.after = page.last().map(|job| job.created_position);
    }
}
