//! What needs only a run's events: its status, its replay, and cancelling it from any process.

use std::{cell::OnceCell, sync::Arc};

use super::runs::closed;
use crate::contract::{Action, Actor, Command, Content, DISPATCHER, Event, EventType, Id, RunState};
use crate::ledger::{Attachments, Commit, Filter, Ledger, RunWrite};
use crate::value::to_value;
use crate::workflow::Workflow;
use crate::workflow::run::{
    Chronicle, Excerpt, Order, Projection, Record, Replay, Replayer, Run, RunStatus, Start, erased,
};
use crate::{Class, Result};

/// How much of the end of a log goes into feedback. Replay depends on it.
const EXCERPT_BYTES: usize = 4000;
/// A cancel can lose a race with a job's own end, and then looks again.
const CANCEL_TRIES_MAX: usize = 20;

/// Where a run stands.
pub fn run_status(ledger: &Ledger, run_id: &Id) -> Result<RunStatus> {
    note_driver(ledger, load(ledger, run_id)?.status())
}

/// Marks a present status if the run is recorded as running but has no driver, or waits and has one.
pub(crate) fn note_driver(ledger: &Ledger, mut status: RunStatus) -> Result<RunStatus> {
    status.worktree = super::Worktree::status(ledger, &status.run_id);
    status.attended = status.state == RunState::Waiting && ledger.has_driver(&status.run_id)?;
    // Its driver may have recorded the run's end and left since it was read.
    if status.state == RunState::Running && !ledger.has_driver(&status.run_id)? {
        status.abandoned = ledger.run(&status.run_id)?.is_some_and(|run| run.state == RunState::Running);
    }
    Ok(status)
}

/// Feeds a run's recorded results to the core again, and compares each decision and each contract
/// with the record. With `edited`, it finds the first that this workflow would change. It writes nothing.
pub fn replay(ledger: &Ledger, run_id: &Id, edited: Option<Arc<Workflow>>) -> Result<Replay> {
    let projection = begin(ledger, run_id, edited.as_ref())?;
    let later = Filter { after: Some(projection.position), ..Filter::of(run_id) };
    let mut replayer = Replayer::new(projection);
    with_excerpts(ledger, &Attachments::default(), |excerpt| {
        ledger.visit(&later, |event| match event.content {
            Content::Erased => Err(erased(event)),
            _ => replayer.feed(event, excerpt),
        })
    })??;
    Ok(replayer.finish())
}

/// Ends a run for good, and cancels its open jobs. Its driver, in whichever process, then stops them.
/// Cancelling it again changes nothing.
pub fn cancel_run(ledger: &Ledger, actor: &Actor, run_id: &Id, reason: &str) -> Result<RunStatus> {
    actor.require(DISPATCHER)?;
    let mut projection = load(ledger, run_id)?;
    let mut tries = 0;
    while !projection.run.is_over() || !projection.jobs.is_empty() {
        let mut commit = Commit::new(actor);
        // A busy driver would win every race, so after the first the run is stopped before its jobs are.
        if !projection.run.is_over() {
            let order = Some(Order::Cancel { reason: reason.to_owned() });
            let record = Record { read: projection.position, order, ..Record::default() };
            let revision = (tries == 0).then_some(projection.revision);
            commit.push(record_write(
                run_id,
                revision,
                &record,
                Some(RunState::Cancelled),
                reason.to_owned(),
            ));
        }
        if projection.run.is_over() || tries == 0 {
            let cancel = |job_id| {
                Command::new(job_id, Action::Cancel, format!("its run was cancelled: {reason}")).into()
            };
            commit.writes.extend(projection.jobs.keys().map(cancel));
        }
        tries += 1;
        match ledger.commit(commit) {
            Err(error)
                if tries < CANCEL_TRIES_MAX
                    && matches!(error.code().class(), Class::Conflict | Class::Refused) => {}
            committed => drop(committed?),
        }
        catch_up(ledger, &mut projection, None)?;
    }
    if projection.state == RunState::Cancelled { Ok(projection.status()) } else { Err(closed(&projection)) }
}

/// Brings a run's chronicle up to `position`, or up to date. Without a `kept` one, it starts from the beginning.
pub(crate) fn chronicle(
    ledger: &Ledger,
    run_id: &Id,
    kept: Option<Chronicle>,
    position: Option<u64>,
) -> Result<Chronicle> {
    let mut chronicle = match kept {
        Some(kept) => kept,
        None => Chronicle::new(begin(ledger, run_id, None)?, &read_start(ledger, run_id, None)?.0),
    };
    let (after, before) = (Some(chronicle.projection.position), position.map(|position| position + 1));
    ledger.visit(&Filter { after, before, ..Filter::of(run_id) }, |event| chronicle.evolve(event))?;
    Ok(chronicle)
}

pub(super) fn load(ledger: &Ledger, run_id: &Id) -> Result<Projection> {
    let mut projection = begin(ledger, run_id, None)?;
    catch_up(ledger, &mut projection, None).map(|()| projection)
}

pub(super) fn record_write(
    run_id: &Id,
    expected_revision: Option<u64>,
    record: &Record,
    state: Option<RunState>,
    reason: String,
) -> RunWrite {
    let (run_id, kind, layer) = (run_id.clone(), EventType::RunDecided, DISPATCHER.to_owned());
    RunWrite { run_id, expected_revision, kind, state, layer, reason, content: to_value(record), key: None }
}

/// Lets the core read the ends of logs, which may be in a commit that is yet to be sent. The core
/// cannot fail, so a log that cannot be read is reported afterwards.
pub(super) fn with_excerpts<T>(
    ledger: &Ledger,
    unsent: &Attachments,
    work: impl FnOnce(Excerpt) -> T,
) -> Result<T> {
    let end = |bytes: &[u8]| {
        String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(EXCERPT_BYTES)..]).into_owned()
    };
    let fault = OnceCell::new();
    let worked = work(&|log| match unsent.get(&log.sha256) {
        Some(bytes) => end(bytes),
        None => end(&ledger.read_artifact(&log.sha256).map_err(|error| fault.set(error)).unwrap_or_default()),
    });
    fault.into_inner().map_or(Ok(worked), Err)
}

/// The projection after a run's first event. A fork's rests on those of the runs that it came from.
fn begin(ledger: &Ledger, run_id: &Id, edited: Option<&Arc<Workflow>>) -> Result<Projection> {
    let mut forks = Vec::new();
    let (mut id, (mut started, mut start)) = (run_id.clone(), read_start(ledger, run_id, edited)?);
    while let Some(origin) = start.fork.clone() {
        forks.push((id, started, start, origin.clone()));
        (started, start) = read_start(ledger, &origin.run_id, edited)?;
        id = origin.run_id;
    }
    let mut projection = Projection::new(Run::new(id, start), &started);
    for (id, started, start, origin) in forks.into_iter().rev() {
        catch_up(ledger, &mut projection, Some(origin.position + 1))?;
        projection = Projection::new(projection.run.fork(id, start, &origin.from)?, &started);
    }
    Ok(projection)
}

fn read_start(
    ledger: &Ledger,
    run_id: &Id,
    edited: Option<&Arc<Workflow>>,
) -> Result<(Arc<Event>, Arc<Start>)> {
    ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
    let started = ledger.log(&Filter { limit: Some(1), ..Filter::of(run_id) })?.events.pop();
    let started = started.ok_or_else(|| run_id.unknown_run())?;
    let mut start = Projection::read_start(&started)?;
    if let Some(workflow) = edited {
        let start = Arc::make_mut(&mut start);
        workflow.inputs.iter().for_each(|schema| schema.fill_defaults(&mut start.inputs));
        start.workflow = workflow.clone();
    }
    Ok((started, start))
}

fn catch_up(ledger: &Ledger, projection: &mut Projection, before: Option<u64>) -> Result<()> {
    let unseen = Filter { after: Some(projection.position), before, ..Filter::of(projection.run.id()) };
    ledger.visit(&unseen, |event| projection.evolve(event))
}
