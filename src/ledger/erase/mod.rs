//! Erasure: a closed job's or run's values leave every file of the ledger, and the chain stays whole.
//!
//! The erasure's event is written first, so no blank line is ever unexplained. It lists the artifacts
//! that are to go, so a second attempt can finish after a crash. The last step blanks that list too.

mod forks;
mod survey;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::index::Key;
use super::log::{line, line::Parts};
use super::projection::Projection;
use super::replica::Locked;
use super::store::{Purpose, despite_erasures, require_generation};
use super::writer::refused::{RefusedFile, forget_refused, refused_files};
use super::{Ledger, temporary};
use crate::contract::{ADMIN, Actor, Content, Event, EventType, Id, Stream, check_reason};
use crate::{Code, Error, Result};
use survey::{Plan, Survey};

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

impl Ledger {
    /// Removes the values and artifacts of a closed job, or of a closed run and its jobs. Who changed
    /// which field, when and why remains. It reads the whole log, and is safe to repeat.
    ///
    /// A run is refused until its forks are erased, and a run's job until they are over.
    pub fn erase(&self, actor: &Actor, id: &Id, reason: &str, strays: Strays) -> Result<Erasure> {
        actor.require(ADMIN)?;
        check_reason(reason)?;
        despite_erasures(|| self.try_erase(actor, id, reason, strays))
    }

    fn try_erase(&self, actor: &Actor, id: &Id, reason: &str, strays: Strays) -> Result<Erasure> {
        let replica = self.replica();
        let root = self.read(|projection| {
            erasure_event(projection, actor, id, reason)?;
            Ok(projection.root.clone())
        })?;
        // Most of the reading is done before the lock, so that writers wait only for the rewriting.
        let mut survey = Survey::new(self.store(), id);
        let surveyed = survey.read_to(&root.head);
        let mut locked = replica.lock(Purpose::Steps, replica.timeout)?;
        require_generation(self.store(), root.generation).and(surveyed)?;
        let mut projection = locked.projection(Some(replica.timeout));
        let head = projection.head();
        survey.read_to(&head)?;
        let event = erasure_event(&mut projection, actor, id, reason)?;
        survey.forks.require_none_broken(&event, id, &mut projection)?;
        // It would keep the index open.
        drop(projection);

        let refused = refused_files(replica, survey.subjects())?;
        let plan = survey.plan(strays, &refused.iter().map(|file| file.sha256).collect())?;
        let erasure = Erasure {
            id: id.clone(),
            run_id: event.run_id.clone(),
            position: plan.finished_at.unwrap_or(head.position + 1),
            events: plan.events,
            artifacts: plan.artifacts.len() as u64,
            artifacts_kept: plan.artifacts_kept,
            strays_kept: plan.strays_kept,
        };
        if plan.finished_at.is_some() {
            self.store().forget(&[])?;
            self.remove_copies(id, &refused, &mut locked)?;
        } else {
            let erased = self.carry_out(id, plan, event, &refused, &mut locked);
            locked.restart();
            erased.inspect_err(|error| locked.fail(error))?;
        }
        Ok(erasure)
    }

    /// Appends the erasure's event, and removes what the plan lists.
    fn carry_out(
        &self,
        id: &Id,
        mut plan: Plan,
        mut event: Event,
        refused: &[RefusedFile],
        locked: &mut Locked,
    ) -> Result<()> {
        let store = self.store();
        let head = self.replica().projector().head();
        event.content = Content::Erasure { artifacts: plan.artifacts.clone() };
        event.envelope.position = head.position + 1;
        event.envelope.at = head.next_time(self.now());
        event.envelope.erases = plan.artifact_positions;
        event.envelope.end = Some(head.position);
        let mut text = Vec::new();
        let mark = line::write(event, &head, store, &mut text)?.mark();
        locked.append_lines(head, &text, mark)?;

        store.overwrite(&plan.blanks)?;
        store.forget(&plan.artifacts)?;
        self.remove_copies(id, refused, locked)?;
        plan.last_blanks
            .extend(Parts::of(&text[..text.len() - 1]).and_then(|parts| parts.erasure(head.offset)));
        store.overwrite(&plan.last_blanks)
    }

    /// Removes what is kept beside the log: live output, and this machine's own files.
    fn remove_copies(&self, id: &Id, refused: &[RefusedFile], locked: &mut Locked) -> Result<()> {
        let replica = self.replica();
        // This closes the index, if we have it open.
        locked.restart();
        // Each is tried, so that as little as possible is left.
        let removals = [
            self.remove_live(id),
            replica.remove_indexes(),
            temporary::remove_leftovers(&replica.disk),
            forget_refused(replica, refused),
            self.remove_agent_homes(id),
        ];
        removals.into_iter().collect::<Result<()>>().map_err(|error| match error.code() {
            Code::Io => error
                .within(format_args!("values of {id} may remain"))
                .with_hint("erase it again as a user who may remove those files, such as root"),
            _ => error,
        })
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
