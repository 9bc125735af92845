//! Erasure: a closed job's or run's values leave every file of the ledger, and the chain stays whole.
//!
//! The erasure's event is written first, so no blank line is ever unexplained. It lists the artifacts
//! that are to go, so a second attempt can finish after a crash. The last step blanks that list too.

mod forks;
mod prune;
mod survey;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::index::Key;
use super::log::{Logged, Place, blanks_at, line};
use super::projection::{Forgetting, Projection, is_timeout};
use super::replica::Locked;
use super::store::{Purpose, Store, despite_erasures};
use super::writer::refused::{RefusedFile, forget_refused, refused_files};
use super::{Ledger, References, temporary};
use crate::contract::{ADMIN, Actor, Content, Event, EventType, Id, Stream, check_reason};
use crate::{Code, Error, Result};
pub use prune::{KeepCause, Kept, Pruning};
use survey::{Plan, Survey};

/// How much of the log is rewritten at a time, which bounds the memory.
const BLANK_BYTES_MAX: u64 = 64 << 20;

/// What an erasure removed. Erasing again removes nothing more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Erasure {
    pub id: Id,
    /// The run that an erased job belongs to, whose own events and other jobs keep their values.
    pub run_id: Option<Id>,
    /// The position of the erasure's own event.
    pub position: u64,
    /// The events that lost their content.
    pub events: u64,
    pub artifacts: u64,
    /// The artifacts that stay because another job, run or capability holds them.
    pub artifacts_kept: u64,
    /// The artifacts that no event names, and that stay.
    pub strays_kept: u64,
}

/// What an erasure does with uploads that no event names, which someone may have stored for later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strays {
    Keep,
    /// Unless a job is started, since they may be its results.
    Remove,
}

/// An erasure of one or more subjects that has been worked out under the log's lock.
struct Prepared {
    /// One for each subject. They have no position yet.
    events: Vec<Event>,
    /// The subjects, and the jobs of those that are runs.
    ids: Vec<Id>,
    refused: Vec<RefusedFile>,
    plan: Plan,
}

impl Ledger {
    /// Removes the values and artifacts of a closed job, or of a closed run and its jobs. Who changed
    /// which field, when and why remains, and so does what was spent. It is safe to repeat.
    ///
    /// A run is refused until its forks are erased, and a run's job until they are over.
    pub fn erase(&self, actor: &Actor, id: &Id, reason: &str, strays: Strays) -> Result<Erasure> {
        actor.require(ADMIN)?;
        check_reason(reason)?;
        despite_erasures(|| self.try_erase(actor, id, reason, strays))
    }

    fn try_erase(&self, actor: &Actor, id: &Id, reason: &str, strays: Strays) -> Result<Erasure> {
        let replica = self.replica();
        // Writers need not wait while the references are read from the index, since they then stay in memory.
        self.read(|projection| {
            erasure_event(projection, actor, id, reason)?;
            References::load(projection).map(drop)
        })?;
        let mut locked = replica.lock(Purpose::Steps, replica.timeout)?;
        let mut projection = locked.projection(Some(replica.timeout));
        let event = erasure_event(&mut projection, actor, id, reason)?;
        let references = References::load(&mut projection)?;
        forks::require_none_broken(&event, id, &references, &mut projection)?;
        let run_id = event.run_id.clone();
        let prepared = self.prepare(vec![event], strays, &references, &mut projection)?;

        let plan = &prepared.plan;
        let erasure = Erasure {
            id: id.clone(),
            run_id,
            position: plan.finished_at.unwrap_or(projection.head().position + 1),
            events: plan.events,
            artifacts: plan.artifacts.len() as u64,
            artifacts_kept: plan.artifacts_kept,
            strays_kept: plan.strays_kept,
        };
        if plan.finished_at.is_some() {
            self.store().forget(&[])?;
            self.remove_copies(&prepared, Ok(()))?;
        } else {
            self.carry_out(prepared, projection, &mut locked)?;
        }
        Ok(erasure)
    }

    /// Works out what these `erased` events remove.
    fn prepare(
        &self,
        events: Vec<Event>,
        strays: Strays,
        references: &References,
        projection: &mut Projection,
    ) -> Result<Prepared> {
        let mut survey = Survey::default();
        for event in &events {
            survey.add(&event.stream, projection)?;
        }
        let ids = survey.ids().to_vec();
        let refused = refused_files(self.replica(), ids.iter())?;
        let refused_digests: Vec<_> = refused.iter().map(|file| file.sha256).collect();
        let plan = survey.plan(strays, &refused_digests, references, projection)?;
        Ok(Prepared { events, ids, refused, plan })
    }

    /// Appends the erasure's events in one commit, and removes what its plan lists.
    fn carry_out(
        &self,
        mut prepared: Prepared,
        mut projection: Projection,
        locked: &mut Locked,
    ) -> Result<()> {
        let head = projection.head();
        let mut text = Vec::new();
        let erasures = self.write_events(&mut prepared, &mut projection, &mut text)?;
        let plan = &prepared.plan;
        let blanked: Vec<_> = plan.blanks.iter().map(|place| place.position).collect();
        let forgetting = Forgetting {
            erasures: &erasures,
            subject_places: &plan.subject_places,
            blanked: &blanked,
            artifacts: &plan.artifacts,
        };
        // An index that cannot be copied, as on a full disk, is rebuilt instead. A busy one could not be removed.
        let remainder = match projection.remainder(&forgetting) {
            Err(error) if is_timeout(&error) => return Err(error),
            remainder => remainder.unwrap_or_default(),
        };

        let mut last_blanks = plan.last_blanks.clone();
        last_blanks.extend(erasures.iter().map(|erasure| erasure.place));
        let store = self.store();
        let mut remove = || {
            locked.append_lines(head, &text, erasures.last().map_or(head, Logged::mark))?;
            blank(store, &plan.blanks)?;
            store.forget(&plan.artifacts)?;
            // This closes the index, if we have it open.
            locked.restart();
            self.remove_copies(&prepared, self.replica().remove_indexes())?;
            blank(store, &last_blanks)
        };
        let removed = remove();
        locked.restart();
        removed.inspect_err(|error| locked.fail(error))?;
        // Without an index, the next request folds the log again.
        _ = remainder.map(|remainder| self.replica().refill_index(remainder));
        Ok(())
    }

    /// Adds the lines of the erasure's events to `text`. The first event lists the artifacts of all.
    fn write_events(
        &self,
        prepared: &mut Prepared,
        projection: &mut Projection,
        text: &mut Vec<u8>,
    ) -> Result<Vec<Logged>> {
        let head = projection.head();
        let at = head.next_time(self.now());
        let last_position = head.position + prepared.events.len() as u64;
        let mut artifacts = std::mem::take(&mut prepared.plan.own_artifacts);
        let mut written: Vec<Logged> = Vec::new();
        for mut event in std::mem::take(&mut prepared.events) {
            let previous = written.last().map_or(head, Logged::mark);
            event.content = Content::Erasure { artifacts: std::mem::take(&mut artifacts) };
            event.envelope.position = previous.position + 1;
            event.envelope.at = at;
            event.envelope.erases = std::mem::take(&mut prepared.plan.artifact_positions);
            event.envelope.summary = projection.erasure_summary(&event.stream)?;
            event.envelope.end = (event.position == last_position).then_some(head.position);
            written.push(line::write(event, &previous, self.store(), text)?);
        }
        Ok(written)
    }

    /// Removes what is kept beside the log: live output, and this machine's own files. It reports a failure to
    /// remove the `index` in the same way.
    fn remove_copies(&self, Prepared { ids, refused, .. }: &Prepared, index: Result<()>) -> Result<()> {
        let replica = self.replica();
        // Each is tried, so that as little as possible is left.
        let removals = [
            index,
            self.remove_live_of(ids),
            temporary::remove_leftovers(&replica.disk),
            forget_refused(replica, refused),
            ids.iter().try_for_each(|id| self.remove_agent_homes(id)),
        ];
        removals.into_iter().collect::<Result<()>>().map_err(|error| match error.code() {
            Code::Io => error
                .within("erased values may remain")
                .with_hint("erase again as a user who may remove those files, such as root"),
            _ => error,
        })
    }
}

/// Erases the bodies of the lines at `places`, which are in order, and raises the generation even if there are none.
pub(super) fn blank(store: &dyn Store, mut places: &[Place]) -> Result<()> {
    loop {
        let mut bytes = 0;
        let has_room = |place: &&Place| {
            bytes += u64::from(place.length);
            bytes <= BLANK_BYTES_MAX
        };
        let count = places.iter().take_while(has_room).count().max(1).min(places.len());
        let part;
        (part, places) = places.split_at(count);
        store.overwrite(&blanks_at(store, part)?)?;
        if places.is_empty() {
            return Ok(());
        }
    }
}

/// The event that erases `id`, if that is a job or a run that is over.
fn erasure_event(projection: &mut Projection, actor: &Actor, id: &Id, reason: &str) -> Result<Event> {
    let mut event =
        Event::new(Stream::Run(id.clone()), EventType::Erased, actor, ADMIN, reason, Content::None);
    if projection.record(&Key::Run(id.clone()))?.is_none() {
        let record = projection.job_record(id)?;
        let status = &record.job().ok_or_else(|| id.unknown_job())?.status;
        if !status.phase.is_closed() {
            return Err(still_open(id, status.phase));
        }
        event.envelope.stream = Stream::Job(id.clone());
        event.envelope.run_id = status.run_id.clone();
        event.envelope.caller = status.caller.clone();
        event.envelope.session = status.session.clone();
        event.envelope.revision = Some(status.contract_revision);
    }
    let record = event.run().map_or(Ok(None), |run_id| projection.record(&Key::Run(run_id.clone())))?;
    match record.as_ref().and_then(|record| record.run()) {
        Some(run) if !run.state.is_closed() => Err(still_open(&run.run_id, run.state)),
        _ => Ok(event),
    }
}

fn still_open(id: &Id, state: impl std::fmt::Display) -> Error {
    Error::new(Code::WrongPhase, format!("only what is over can be erased, and the state of {id} is {state}"))
        .with_hint(format!("let it finish, or run `jobledger cancel {id} --reason …`"))
}
