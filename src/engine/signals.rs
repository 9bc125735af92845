//! Sends a signal to a run, from any process. The run's driver gives it to a wait.

use indexmap::IndexSet;

use super::Host;
use super::history::load;
use super::machine::record_write;
use super::runner::measure_stored;
use super::waits::complete_output;
use crate::contract::{Actor, Capability, Id, Wait, Waiting};
use crate::error::listed;
use crate::ledger::{Commit, Ledger, RunWrite};
use crate::value::{FileRef, weight};
use crate::workflow::run::{Projection, Record, Signal};
use crate::{Code, Error, Result};

/// Whoever reads a run holds its kept signals, so both their number and their size are bounded.
const KEPT_MAX: usize = 1000;
const OUTPUT_BYTES_MAX: usize = 256 << 10;

/// Records a signal in `actor`'s name. A repeat under the same `key` records nothing.
pub(crate) fn send_signal(
    ledger: &Ledger,
    actor: &Actor,
    run_id: &Id,
    mut signal: Signal,
    key: Option<String>,
) -> Result<()> {
    let projection = load(ledger, run_id)?;
    let refusal =
        measure_files(ledger, &mut signal).and_then(|()| require_awaited(&projection, &signal)).err();
    // The run may have moved on since this very request was taken. No run is at revision 0, so the ledger then
    // answers only a repeat.
    let expected_revision = match &refusal {
        None => None,
        Some(_) if key.is_some() => Some(0),
        Some(refusal) => return Err(refusal.clone()),
    };
    let reason = format!("send the signal {}", signal.name);
    let record = Record { signal: Some(signal), ..Record::default() };
    let write = RunWrite { key, ..record_write(run_id, expected_revision, &record, None, reason) };
    ledger.commit(Commit::new(actor).with(write)).map(drop).map_err(|error| refusal.unwrap_or(error))
}

/// Refuses a file that is not stored, with which the step would succeed and the next could never start.
fn measure_files(ledger: &Ledger, signal: &mut Signal) -> Result<()> {
    match &mut signal.output {
        Some(output) if !FileRef::all_in(output).is_empty() => {
            measure_stored(ledger, &Host::load(ledger.root())?.limits, output)
        }
        _ => Ok(()),
    }
}

/// Refuses an output in which the schema's defaults would complete a reference to a file. The file would become
/// the run's, although nobody had checked that the sender may read it.
fn require_whole_references(capability: &Capability, signal: &Signal) -> Result<()> {
    let (Some(schema), Some(given)) = (&capability.output, &signal.output) else { return Ok(()) };
    let Ok(Some(completed)) = complete_output(capability, Some(given.clone())) else { return Ok(()) };
    match schema.file_completed(given, &completed) {
        Some(file) => Err(Error::new(Code::BadInput, format!("the signal names {} only in part", file.path))
            .with_hint("give the file's `path` and `sha256`, and a folder's `type`")),
        None => Ok(()),
    }
}

/// Refuses a signal that no wait of the run could receive.
fn require_awaited(projection: &Projection, signal: &Signal) -> Result<()> {
    let run = &projection.run;
    let name = &signal.name;
    let mut names = IndexSet::new();
    let mut declared: Vec<&Capability> = Vec::new();
    for capability in run.start().workflow.all_capabilities() {
        if let Some(Wait::Signal(awaited)) = &capability.wait {
            names.insert(awaited);
            if awaited == name {
                declared.push(capability);
            }
        }
    }
    let awaited = match names.is_empty() {
        true => "no step of it has `wait: {signal: NAME}`".to_owned(),
        false => format!("the run waits for: {}", listed(&names)),
    };
    if declared.is_empty() {
        let message = format!("no step of {} waits for the signal `{name}`", run.id());
        return Err(Error::new(Code::UnknownSignal, message).with("signals", &names).with_hint(awaited));
    }
    if signal.output.as_ref().is_some_and(|output| weight(output) > OUTPUT_BYTES_MAX) {
        let message = format!("a signal's output is limited to {} KiB", OUTPUT_BYTES_MAX >> 10);
        return Err(
            Error::new(Code::TooLarge, message).with_hint("send where the data is, for a step to fetch")
        );
    }
    if projection.signals.kept.len() >= KEPT_MAX {
        let message = format!("{} has {KEPT_MAX} signals that no step has received", run.id());
        return Err(Error::new(Code::TooLarge, message).with_hint("let the run catch up, then send it again"));
    }
    for capability in &declared {
        require_whole_references(capability, signal)?;
    }

    // A step that waits now is the one that is meant, unless an earlier signal is on its way there.
    let mut open = Vec::new();
    if !projection.signals.kept.values().any(|kept| kept.signal.name == *name) {
        for job in projection.jobs.values() {
            if Waiting::of_open(job).is_some_and(|waiting| waiting.signal.as_ref() == Some(name))
                && let Some((workflow, step)) = run.definition_of(job.id())
            {
                open.extend(workflow.capability(step).map(|capability| &**capability));
            }
        }
    }
    let mut misfit = None;
    for capability in if open.is_empty() { declared } else { open } {
        match complete_output(capability, signal.output.clone()) {
            Ok(_) => return Ok(()),
            Err(error) => misfit = Some(error),
        }
    }
    let Some(misfit) = misfit else { return Ok(()) };
    Err(misfit.within(format_args!("the signal `{name}`")).with("signals", &names).with_hint(format!(
        "send it again with an output that fits the step's, as by --output FILE; {awaited}"
    )))
}
