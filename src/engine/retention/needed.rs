//! The closed runs and jobs that something will still read.
//!
//! A run that has started has its own copy of what its `from` gave it, so only future runs matter. Those are
//! known by the declared workflows and by each workflow's latest run. Any workflow may come to ask for another's
//! `last` success, so that stays whenever it has outputs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::contract::{Id, RunState, needs};
use crate::engine::first_event;
use crate::engine::input_sources::last_success;
use crate::ledger::{KeepCause, Kept, Ledger, ListedRun, Listing};
use crate::value::{Time, from_value};
use crate::workflow::run::Projection;
use crate::workflow::{InputSource, Workflow};
use crate::{Code, Result};

/// Each run or job that must stay, with the first reason that was found.
#[derive(Default)]
pub(super) struct Needed(HashMap<Id, Kept>);

/// A workflow that is expected to run again.
struct Reader {
    workflow: Arc<Workflow>,
    /// The earliest time at which its next run's span may end.
    span_end: Time,
}

impl Needed {
    /// `runs` are all that have not been pruned, the newest first.
    pub fn find(ledger: &Ledger, runs: &[ListedRun], now: Time) -> Result<Self> {
        let mut by_workflow: IndexMap<&str, Vec<&ListedRun>> = IndexMap::new();
        for run in runs {
            by_workflow.entry(&run.workflow).or_default().push(run);
        }
        let mut needed = Self::default();
        let mut readers = declared_readers(ledger, now)?;
        let declared: HashSet<String> = readers.iter().map(|reader| reader.workflow.name.clone()).collect();
        let mut witnesses = Vec::new();
        for (name, runs) in &by_workflow {
            let Some((run_id, workflow)) = latest_pinned(ledger, runs)? else { continue };
            let reads_a_span =
                workflow.input_sources.values().any(|it| matches!(it, InputSource::All { .. }));
            if reads_a_span && !declared.contains(*name) {
                witnesses.push((run_id, *name));
            }
            readers.push(Reader { workflow, span_end: now });
        }

        let mut read_by_last = HashSet::new();
        for reader in &readers {
            for source in reader.workflow.input_sources.values() {
                match source {
                    InputSource::Last { workflow, .. } => _ = read_by_last.insert(workflow.as_str()),
                    InputSource::All { workflow, since, .. } => {
                        let runs = by_workflow.get(workflow.as_str()).map_or(&[][..], Vec::as_slice);
                        needed.add_span(runs, reader.span_end.minus(since.0), &reader.workflow.name);
                    }
                }
            }
        }
        for name in by_workflow.keys() {
            needed.add_last_success(ledger, name, read_by_last.contains(name))?;
        }
        for (run_id, name) in witnesses {
            let reason =
                format!("only this run says which runs the next {name} reads, as that is not declared");
            needed.add(run_id, KeepCause::From, reason);
        }
        needed.add_needs_of_open_jobs(ledger)?;
        Ok(needed)
    }

    /// Why a run or job must stay, if it must.
    pub fn take(&mut self, id: &Id) -> Option<Kept> {
        self.0.remove(id)
    }

    fn add(&mut self, id: &Id, cause: KeepCause, reason: String) {
        self.0.entry(id.clone()).or_insert_with(|| Kept::new(id, cause, reason));
    }

    /// Adds those of `runs` that have succeeded after `since`.
    fn add_span(&mut self, runs: &[&ListedRun], since: Time, reader: &str) {
        for run in runs.iter().filter(|run| run.state == RunState::Succeeded && run.updated_at > since) {
            self.add(&run.run_id, KeepCause::From, format!("it is within the span that {reader} reads"));
        }
    }

    /// A success without outputs matters only if it `is_read`: it hides the older outputs of earlier ones.
    fn add_last_success(&mut self, ledger: &Ledger, workflow: &str, is_read: bool) -> Result<()> {
        for takes_stubbed in [false, true] {
            if let Some((run_id, success)) = last_success(ledger, workflow, takes_stubbed)?
                && (is_read || !success.outputs.is_empty())
            {
                let reason = format!("it is the last success of {workflow}, which a `from` would read");
                self.add(&run_id, KeepCause::From, reason);
            }
        }
        Ok(())
    }

    /// A run's jobs need only each other, so this looks at the jobs outside runs.
    fn add_needs_of_open_jobs(&mut self, ledger: &Ledger) -> Result<()> {
        for open in ledger.jobs(&Listing::default(), |phase, _| !phase.is_closed())? {
            if open.run_id.is_some() {
                continue;
            }
            let job = ledger.job(&open.job_id)?;
            // The job may have been closed and erased since it was listed.
            let Ok(contract) = job.contract() else { continue };
            for need in needs(contract, &*ledger.policy_of(&job)?)? {
                let run_id = match ledger.job(&need) {
                    Err(error) if error.code() == Code::UnknownJob => continue,
                    found => found?.status.run_id,
                };
                let reason = format!("the open job {} needs {need}", open.job_id);
                self.add(run_id.as_ref().unwrap_or(&need), KeepCause::Needs, reason);
            }
        }
        Ok(())
    }
}

fn declared_readers(ledger: &Ledger, now: Time) -> Result<Vec<Reader>> {
    let mut readers = Vec::new();
    for name in ledger.workflows()? {
        let declaration = ledger.declaration(&name)?;
        let workflow: Workflow = from_value(&declaration.workflow)?;
        // A server that was down starts the run of the latest due time late, and its span ends at that time.
        let latest_due = match &workflow.schedule {
            Some(schedule) => schedule.timetable()?.latest_between(declaration.at, now),
            None => None,
        };
        readers.push(Reader { workflow: Arc::new(workflow), span_end: latest_due.unwrap_or(now) });
    }
    Ok(readers)
}

/// The first of `runs` that has not been erased, with the workflow that it pinned.
fn latest_pinned<'a>(ledger: &Ledger, runs: &[&'a ListedRun]) -> Result<Option<(&'a Id, Arc<Workflow>)>> {
    for run in runs {
        match Projection::read_start(&*first_event(ledger, &run.run_id)?) {
            Err(error) if error.code() == Code::Erased => {}
            start => return Ok(Some((&run.run_id, start?.workflow.clone()))),
        }
    }
    Ok(None)
}
