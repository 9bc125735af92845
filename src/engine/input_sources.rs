//! An input's `from`: the outputs of earlier runs, looked up once, when a run starts.

use std::collections::{BTreeMap, BTreeSet};
use std::{ops::ControlFlow, time::Duration};

use serde_json::{Map, Value};

use super::{NewRun, RunFiles, experiment::is_trial, first_event};
use crate::contract::{EventType, Id, RunState};
use crate::ledger::{Filter, Ledger, RunSearch};
use crate::value::{FileRef, Time, VALUE_BYTES_MAX, weight};
use crate::workflow::InputSource;
use crate::workflow::run::{Decision, Projection, Start};
use crate::{Code, Error, Result};

/// The most runs that one `all` takes from. A run every minute makes 10,080 in a week.
const RUNS_MAX: usize = 50_000;

/// For each input that was left to its `from`, the runs whose outputs it got.
pub(super) type Sources = BTreeMap<String, Vec<Id>>;

/// Looks up one input of a new run.
struct Lookup<'a> {
    ledger: &'a Ledger,
    /// The new run's due time, if it has one. The span of an `all` ends there, however late the run starts.
    due: Option<Time>,
    /// A stub's result is no real one, so it may reach only a run that is marked as stubbed itself.
    takes_stubbed: bool,
    /// The names of the outputs of the runs that were looked at, if any were.
    seen_outputs: Option<BTreeSet<String>>,
}

/// How a run that succeeded ended.
pub(super) struct Success {
    at: Time,
    pub outputs: Map<String, Value>,
}

/// Gives the run each input that it lacks and that earlier runs have a value for. It blocks.
pub(super) fn fill_from_earlier_runs(
    ledger: &Ledger,
    run: &mut NewRun,
    due: Option<Time>,
) -> Result<Sources> {
    let mut sources = Sources::new();
    for (name, source) in &run.workflow.input_sources {
        if run.inputs.contains_key(name) {
            continue;
        }
        let mut lookup = Lookup { ledger, due, takes_stubbed: !run.stubs.is_empty(), seen_outputs: None };
        let found = match source {
            InputSource::Last { workflow, output } => lookup.last(workflow, output),
            InputSource::All { workflow, since, output } => lookup.all(workflow, since.0, output),
        };
        let locate = |error: Error| error.within(format_args!("the input `{name}`"));
        let found = found.map_err(locate)?;
        let (InputSource::Last { workflow, output } | InputSource::All { workflow, output, .. }) = source;
        // The loader has checked a workflow's own outputs, which its earlier runs may well lack.
        if found.is_empty() && *workflow != run.workflow.name {
            lookup.require_known(workflow, output).map_err(locate)?;
        }
        let (run_ids, mut values): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        if !values.is_empty() {
            let is_list = matches!(source, InputSource::All { .. });
            run.inputs.insert(name.clone(), if is_list { values.into() } else { values.remove(0) });
        }
        sources.insert(name.clone(), run_ids);
    }
    Ok(sources)
}

/// Gives a repeated request the inputs that its run took from earlier ones, whatever has succeeded since.
pub(super) fn fill_as_pinned(run: &mut NewRun, pinned: &Start) {
    for name in pinned.sources.keys() {
        if let Some(value) = pinned.inputs.get(name) {
            run.inputs.entry(name).or_insert_with(|| value.clone());
        }
    }
}

/// Says what `from` came to, if that may be why the inputs do not fit.
pub(crate) fn explain_sources(error: Error, sources: &Sources) -> Error {
    if error.code() != Code::SchemaViolation {
        return error;
    }
    let mut told = String::new();
    for (name, run_ids) in sources {
        told += &match &run_ids[..] {
            [] => format!("; no earlier run has a value for `{name}`"),
            [run_id] => format!("; `{name}` is from the run {run_id}"),
            [first, .., last] => format!("; `{name}` is from the runs {first} to {last}"),
        };
    }
    error.followed_by(&told)
}

impl Lookup<'_> {
    /// The latest run that succeeded and its output, if there is such a run and it has one.
    fn last(&mut self, workflow: &str, output: &str) -> Result<Vec<(Id, Value)>> {
        let Some((run_id, success)) = last_success(self.ledger, workflow, self.takes_stubbed)? else {
            return Ok(Vec::new());
        };
        let value = self.output_of(&run_id, success, output)?;
        Ok(value.map(|value| (run_id, value)).into_iter().collect())
    }

    /// The same for each run that succeeded within `span`, the oldest first. Runs count by their end, so one that
    /// is still open at one weekly report is in the next.
    fn all(&mut self, workflow: &str, span: Duration, output: &str) -> Result<Vec<(Id, Value)>> {
        let span_micros = i64::try_from(span.as_micros()).unwrap_or(i64::MAX);
        let end = self.due.unwrap_or_else(|| self.ledger.now());
        let since = Time::from_micros(end.micros().saturating_sub(span_micros));
        let mut found = Vec::new();
        let mut bytes = 0;
        let ledger = self.ledger;
        ledger.search_runs(&successes(workflow, Some(since)), |run| {
            if run.updated_at > since
                && let Some(success) = success_of(ledger, &run.run_id, self.takes_stubbed)?
                && since < success.at
                && self.due.is_none_or(|due| success.at <= due)
                && let Some(value) = self.output_of(&run.run_id, success, output)?
            {
                bytes += weight(&value);
                found.push((run.run_id, value));
            }
            if found.len() > RUNS_MAX || bytes > VALUE_BYTES_MAX {
                let mebibytes = VALUE_BYTES_MAX >> 20;
                let message = format!("`all` finds more than {RUNS_MAX} runs, or {mebibytes} MiB of outputs");
                return Err(Error::new(Code::TooLarge, message).with_hint("shorten `since`, or pass files"));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        found.reverse();
        Ok(found)
    }

    /// Refuses an output that neither the workflow's declaration nor the runs that were looked at have. A misspelt
    /// one would otherwise be absent for ever, without a word.
    fn require_known(self, workflow: &str, output: &str) -> Result<()> {
        let mut known = self.seen_outputs;
        match self.ledger.workflow(workflow) {
            Ok(declared) => {
                let names = declared["outputs"].as_object().into_iter().flat_map(Map::keys);
                known.get_or_insert_default().extend(names.cloned());
            }
            Err(error) if error.code() == Code::UnknownWorkflow => {}
            Err(error) => return Err(error),
        }
        let Some(known) = known.filter(|known| !known.contains(output)) else { return Ok(()) };
        Err(Error::new(Code::BadInput, format!("{workflow} has no output `{output}`"))
            .with_hint(
                "correct the input's `from`, or declare a version of that workflow which has the output",
            )
            .suggest(output, &known))
    }

    fn output_of(&mut self, run_id: &Id, mut success: Success, name: &str) -> Result<Option<Value>> {
        self.seen_outputs.get_or_insert_default().extend(success.outputs.keys().cloned());
        let Some(value) = success.outputs.remove(name).filter(|value| !value.is_null()) else {
            return Ok(None);
        };
        // A file among a run's inputs becomes its own, and any value of the right shape passes for a file.
        let named = FileRef::all_in(&value);
        if !named.is_empty() {
            let mut files = RunFiles::default();
            files.catch_up(self.ledger, run_id)?;
            if let Some(foreign) = named.iter().find(|file| !files.holds(file)) {
                let sha256 = foreign.sha256;
                let message =
                    format!("the output `{name}` of {run_id} names {sha256}, which is no file of that run");
                return Err(Error::new(Code::UnknownArtifact, message)
                    .with_hint("give the input yourself, as in --input KEY=PATH"));
            }
        }
        Ok(Some(value))
    }
}

/// The run that `last` reads, and how it ended. It blocks.
pub(super) fn last_success(
    ledger: &Ledger,
    workflow: &str,
    takes_stubbed: bool,
) -> Result<Option<(Id, Success)>> {
    let mut found = None;
    ledger.search_runs(&successes(workflow, None), |run| {
        found = success_of(ledger, &run.run_id, takes_stubbed)?.map(|success| (run.run_id, success));
        Ok(if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(found)
}

/// How the run ended, unless it is no source for another.
fn success_of(ledger: &Ledger, run_id: &Id, takes_stubbed: bool) -> Result<Option<Success>> {
    let start = match Projection::read_start(&*first_event(ledger, run_id)?) {
        Err(error) if error.code() == Code::Erased => return Ok(None),
        start => start?,
    };
    // Each run of an experiment must get the same inputs, and none is the workflow's real work.
    if is_trial(&start) || !start.stubs.is_empty() && !takes_stubbed {
        return Ok(None);
    }
    let mut ending = None;
    let records = Filter { kind: Some(EventType::RunDecided), newest_first: true, ..Filter::of(run_id) };
    ledger.scan(&records, |event| {
        if event.state != Some(RunState::Succeeded) {
            return ControlFlow::Continue(());
        }
        ending = Some(event);
        ControlFlow::Break(())
    })?;
    let Some(ending) = ending else { return Ok(None) };
    for decision in Projection::read_record(&ending)?.decisions.into_iter().rev() {
        if let Decision::Ended { outputs, .. } = decision {
            return Ok(Some(Success { at: ending.at, outputs }));
        }
    }
    Ok(None)
}

fn successes(workflow: &str, ended_since: Option<Time>) -> RunSearch<'_> {
    RunSearch { workflow, states: |state| state == RunState::Succeeded, id_prefix: "", ended_since }
}
