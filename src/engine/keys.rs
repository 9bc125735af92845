//! Idempotency keys for runs. A key names the run that it starts, or marks the order that it gave.

use std::ops::ControlFlow;

use super::runs::id_stem;
use super::{Driver, Engine, Fork, Resume};
use crate::contract::{EventType, Id, check_key};
use crate::ledger::Filter;
use crate::workflow::run::{Order, Origin, Projection};
use crate::{Code, Error, Result, value::Digest};

impl Engine {
    /// The id of the run of `workflow` that this engine's actor starts under `key`.
    pub(crate) fn keyed_id(&self, workflow: &str, key: &str) -> Result<Id> {
        check_key(key)?;
        Id::new(&format!("{}-{:.16}", id_stem(workflow), Digest::of_json(&(self.actor.name(), key))))
    }

    /// Gives a fork the id that `key` stands for. If that fork has been made, also returns its id.
    pub(crate) fn keyed_fork(
        &self,
        source: &Id,
        mut fork: Fork,
        key: Option<&str>,
    ) -> Result<(Fork, Option<Id>)> {
        let Some(key) = key else { return Ok((fork, None)) };
        let id = fork.id.take().map_or_else(|| self.keyed_id(source.as_str(), key), Ok)?;
        let made = self.ledger.run(&id)?.map(|_| super::run_status(&self.ledger, &id)).transpose()?;
        let is_same = |origin: &Origin| origin.run_id == *source && origin.from == fork.from;
        if made.as_ref().is_some_and(|made| !made.fork.as_ref().is_some_and(is_same)) {
            return Err(Error::new(Code::KeyReused, format!("{id} exists, and is not that fork")));
        }
        Ok((Fork { id: Some(id), ..fork }, made.map(|made| made.run_id)))
    }

    /// Like [`Engine::resume`], but a repeat under the same key orders no second rework.
    pub(crate) async fn resume_once(
        &self,
        run_id: &Id,
        resume: Resume,
        key: Option<String>,
    ) -> Result<Driver> {
        match key {
            Some(key) if self.has_ordered(run_id, &key, &resume)? => {
                self.resume(run_id, Resume::default()).await
            }
            key => self.resume(run_id, resume).await.map(|mut driver| {
                driver.order_key = key;
                driver
            }),
        }
    }

    /// Whether this actor has given this order under `key`. Any other use of the key is an error.
    pub(crate) fn has_ordered(&self, run_id: &Id, key: &str, resume: &Resume) -> Result<bool> {
        check_key(key)?;
        self.ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
        let mut found = None;
        self.ledger.scan(&Filter { kind: Some(EventType::RunDecided), ..Filter::of(run_id) }, |event| {
            found = Some(event).filter(|event| event.key.as_deref() == Some(key));
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let Some(event) = found else { return Ok(false) };
        let is_same = match Projection::read_record(&event)?.order {
            Some(Order::Rework { steps, reason, budget, .. }) => {
                steps == resume.rework && reason == resume.reason && budget == resume.budget
            }
            Some(Order::Resume { budget }) => resume.rework.is_empty() && budget == resume.budget,
            _ => resume.rework.is_empty() && resume.budget.is_none(),
        };
        if is_same && event.actor == self.actor.name() {
            return Ok(true);
        }
        Err(event.key_reused())
    }
}
