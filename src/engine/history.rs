//! What needs only a run's events: its status, its replay, and cancelling it from any process.

use std::{cell::OnceCell, sync::Arc};

use super::logs::keep_output_of_cancelled_jobs;
use super::machine::record_write;
use super::supervisor::has_server;
use crate::contract::{Action, Actor, Command, Content, DISPATCHER, Event, Id, RunState};
use crate::ledger::{Commit, Filter, Ledger, RunWrite, Write};
use crate::value::FileRef;
use crate::workflow::Workflow;
use crate::workflow::run::{
    Chronicle, Harvest, Order, Projection, Record, Replay, Replayer, Reusable, ReuseSource, Run, RunStatus,
    Start, erased, excerpt_of,
};
use crate::{Class, Code, Error, Result};

/// A cancel can lose a race with a job's own end, and then looks again.
const CANCEL_TRIES_MAX: usize = 20;

/// Where a run stands.
pub fn run_status(ledger: &Ledger, run_id: &Id) -> Result<RunStatus> {
    note_driver(ledger, load(ledger, run_id)?.status())
}

/// Completes a present status with what the log cannot say: whether anyone is there to take the run further,
/// where its checkout's work is, and how long it has taken so far.
pub(crate) fn note_driver(ledger: &Ledger, mut status: RunStatus) -> Result<RunStatus> {
    let run_id = &status.run_id;
    status.worktree = super::Worktree::status(ledger, run_id);
    if status.state == RunState::Waiting {
        status.attended = ledger.has_driver(run_id)? || has_server(ledger, run_id)?;
    } else if status.state == RunState::Running && !ledger.has_driver(run_id)? {
        // Its driver may have recorded the run's end and left since it was read.
        status.abandoned = ledger.run(run_id)?.is_some_and(|run| run.state == RunState::Running);
    }
    status.measure_to(ledger.now());
    Ok(status)
}

/// Feeds a run's recorded results to the core again, and compares each decision and each contract
/// with the record. With `edited`, it finds the first that this workflow would change. It writes nothing.
pub fn replay(ledger: &Ledger, run_id: &Id, edited: Option<Arc<Workflow>>) -> Result<Replay> {
    let projection = begin(ledger, run_id, edited.as_ref())?;
    let later = Filter { after: Some(projection.position), ..Filter::of(run_id) };
    let mut replayer = Replayer::new(projection);
    // The core cannot fail, so a log that cannot be read is reported afterwards.
    let fault = OnceCell::new();
    let excerpt = |log: &FileRef| match ledger.read_artifact(&log.sha256) {
        Ok(bytes) => excerpt_of(&bytes),
        Err(error) => {
            _ = fault.set(error);
            String::new()
        }
    };
    let fed = ledger.visit(&later, |event| match event.content {
        Content::Erased => Err(erased(event)),
        _ => replayer.feed(event, &excerpt),
    });
    fault.into_inner().map_or(fed, Err)?;
    Ok(replayer.finish())
}

/// Ends a run for good, and cancels its open jobs. Its driver, in whichever process, then stops them.
/// Cancelling a run that has ended so changes nothing.
///
/// A run with `finally` steps stays open for a driver to run those. A second cancel ends it at once.
pub fn cancel_run(ledger: &Ledger, actor: &Actor, run_id: &Id, reason: &str) -> Result<RunStatus> {
    cancel_run_once(ledger, actor, run_id, reason, None)
}

/// Like [`cancel_run`]. A repeat under the same `key` does not count as a second cancel.
pub(crate) fn cancel_run_once(
    ledger: &Ledger,
    actor: &Actor,
    run_id: &Id,
    reason: &str,
    key: Option<String>,
) -> Result<RunStatus> {
    actor.require(DISPATCHER)?;
    let mut projection = load(ledger, run_id)?;
    if projection.run.is_over() || projection.run.start().workflow.finally.is_empty() {
        return end_run(ledger, actor, projection, reason);
    }
    let mut tries = 0;
    loop {
        // No run is at revision 0, so the ledger answers that only if it is a repeat. A first cancel must
        // not pass a rival, which would make it the second, but a busy driver would win every race.
        let is_first = projection.run.outlasts_a_cancel();
        let revision = if is_first { Some(projection.revision).filter(|_| tries == 0) } else { Some(0) };
        let record = Record { order: Some(Order::Cancel { reason: reason.to_owned() }), ..Record::default() };
        let write = record_write(run_id, revision, &record, Some(RunState::Running), reason.to_owned());
        let noted = ledger.commit(Commit::new(actor).with(RunWrite { key: key.clone(), ..write }));
        catch_up(ledger, &mut projection, None)?;
        match noted {
            Ok(_) => break,
            Err(_) if projection.run.is_over() => return end_run(ledger, actor, projection, reason),
            Err(error) if error.code() != Code::RevisionConflict => return Err(error),
            Err(_) if !is_first => return end_run(ledger, actor, projection, reason),
            // A rival's cancel came first, and this one was not meant to cut `finally` short.
            Err(_) if !projection.run.outlasts_a_cancel() => break,
            Err(_) => tries += 1,
        }
    }
    for _ in 0..CANCEL_TRIES_MAX {
        let mut commit = Commit::new(actor);
        let stopped = projection.jobs.keys().filter(|job_id| !projection.run.is_final_job(job_id));
        commit.writes.extend(stopped.map(|job_id| cancel_job(job_id, reason)));
        if commit.writes.is_empty() {
            break;
        }
        match ledger.commit(commit) {
            Err(error) if has_lost_a_race(&error) => {}
            committed => drop(committed?),
        }
        catch_up(ledger, &mut projection, None)?;
    }
    keep_output_of_cancelled_jobs(ledger, actor, run_id);
    note_driver(ledger, projection.status())
}

fn cancel_job(job_id: &Id, reason: &str) -> Write {
    Command::new(job_id, Action::Cancel, format!("its run was cancelled: {reason}")).into()
}

fn has_lost_a_race(error: &Error) -> bool {
    matches!(error.code().class(), Class::Conflict | Class::Refused)
}

/// Records the cancel that ends a run, and cancels all of its open jobs.
fn end_run(ledger: &Ledger, actor: &Actor, mut projection: Projection, reason: &str) -> Result<RunStatus> {
    let run_id = &projection.run.id().clone();
    let mut tries = 0;
    while !projection.run.is_over() || !projection.jobs.is_empty() || !projection.permissions.is_empty() {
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
            let open = projection.jobs.keys().chain(projection.permissions.keys());
            commit.writes.extend(open.map(|job_id| cancel_job(job_id, reason)));
        }
        tries += 1;
        match ledger.commit(commit) {
            Err(error) if tries < CANCEL_TRIES_MAX && has_lost_a_race(&error) => {}
            committed => drop(committed?),
        }
        catch_up(ledger, &mut projection, None)?;
    }
    keep_output_of_cancelled_jobs(ledger, actor, run_id);
    // A driver removes them itself, once its agents are gone.
    if super::agents::are_used_by(&projection.run) && !ledger.has_driver(run_id)? {
        super::agents::remove_homes(ledger, run_id);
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

/// A run's `run_started` event.
pub(crate) fn first_event(ledger: &Ledger, run_id: &Id) -> Result<Arc<Event>> {
    ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
    let first = ledger.log(&Filter { limit: Some(1), ..Filter::of(run_id) })?.events.pop();
    first.ok_or_else(|| run_id.unknown_run())
}

pub(super) fn closed(projection: &Projection) -> Error {
    let message = format!("{} has ended as {}", projection.run.id(), projection.state);
    Error::new(Code::RunClosed, message).with("state", projection.state)
}

/// What `source` has to share with a new run that reuses it, as of now.
pub(super) fn results_to_reuse(ledger: &Ledger, source: Id) -> Result<(ReuseSource, Reusable)> {
    let mut harvest = Harvest::default();
    let mut projection = begin_and_harvest(ledger, &source, None, Some(&mut harvest))?;
    harvest_events(ledger, &mut projection, None, &mut harvest)?;
    let reusable = harvest.offered_by(&projection.run);
    Ok((ReuseSource { run_id: source, position: projection.position }, reusable))
}

/// The projection after a run's first event. It rests on those of the runs that it forks or reuses.
fn begin(ledger: &Ledger, run_id: &Id, edited: Option<&Arc<Workflow>>) -> Result<Projection> {
    begin_and_harvest(ledger, run_id, edited, None)
}

/// The same, with the results of those runs added to `wanted`.
fn begin_and_harvest(
    ledger: &Ledger,
    run_id: &Id,
    mut edited: Option<&Arc<Workflow>>,
    wanted: Option<&mut Harvest>,
) -> Result<Projection> {
    let mut heirs = Vec::new();
    let mut id = run_id.clone();
    let (mut started, mut start) = read_start(ledger, run_id, edited)?;
    while let Some((source, position)) = start.source() {
        let source = source.clone();
        // A run that is reused has a workflow of its own.
        edited = edited.filter(|_| start.fork.is_some());
        heirs.push((id, started, start, position));
        (started, start) = read_start(ledger, &source, edited)?;
        id = source;
    }
    let needs_harvest = wanted.is_some() || heirs.iter().any(|(_, _, start, _)| start.fork.is_none());
    let mut own = Harvest::default();
    let harvest = wanted.unwrap_or(&mut own);
    let mut projection = Projection::new(Run::new(id, start), &started);
    for (id, started, start, position) in heirs.into_iter().rev() {
        if needs_harvest {
            harvest_events(ledger, &mut projection, Some(position + 1), harvest)?;
        } else {
            catch_up(ledger, &mut projection, Some(position + 1))?;
        }
        let run = match start.fork.clone() {
            Some(origin) => projection.run.fork(id, start, &origin.from)?,
            None => Run::new(id, start).reusing(harvest.offered_by(&projection.run)),
        };
        projection = Projection::new(run, &started);
    }
    Ok(projection)
}

/// Like [`catch_up`], and adds the results of the run's jobs to `harvest`.
fn harvest_events(
    ledger: &Ledger,
    projection: &mut Projection,
    before: Option<u64>,
    harvest: &mut Harvest,
) -> Result<()> {
    let unseen = Filter { after: Some(projection.position), before, ..Filter::of(projection.run.id()) };
    ledger.visit(&unseen, |event| {
        harvest.note(projection, event);
        projection.evolve(event)
    })
}

fn read_start(
    ledger: &Ledger,
    run_id: &Id,
    edited: Option<&Arc<Workflow>>,
) -> Result<(Arc<Event>, Arc<Start>)> {
    let started = first_event(ledger, run_id)?;
    let mut start = Projection::read_start(&started)?;
    if let Some(workflow) = edited {
        let start = Arc::make_mut(&mut start);
        workflow.inputs.iter().for_each(|schema| schema.fill_defaults(&mut start.inputs));
        start.workflow = workflow.clone();
    }
    Ok((started, start))
}

/// Applies the run's later events, or those of them `before` a position.
pub(super) fn catch_up(ledger: &Ledger, projection: &mut Projection, before: Option<u64>) -> Result<()> {
    let unseen = Filter { after: Some(projection.position), before, ..Filter::of(projection.run.id()) };
    ledger.visit(&unseen, |event| projection.evolve(event))
}
