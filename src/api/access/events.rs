//! The events that a caller is shown.

use std::sync::Arc;

use super::{Admission, sees_run};
use crate::api::ApiCall;
use crate::contract::{Actor, Event, EventType, Id, READER};
use crate::ledger::{Filter, Follower, Ledger};
use crate::{Code, Error, Result, value};

/// A subscription to the matching events that its caller may see.
pub(crate) struct Feed {
    call: ApiCall,
    follower: Follower,
    /// Events that have been taken from the follower. They wait here, so that a cancelled call loses none.
    unchecked: Arc<[Arc<Event>]>,
}

impl Admission {
    /// Answers [`crate::api::Route::FOLLOW_EVENTS`].
    pub fn follow(self, filter: Filter) -> Result<Feed> {
        if filter.limit.is_some() || filter.before.is_some() || filter.newest_first {
            let message = "a subscription takes no `limit`, `before` or `newest_first`";
            return Err(Error::new(Code::BadInput, message)
                .with_hint("leave them out, or read a page from /v1/events"));
        }
        filter.field.as_deref().map_or(Ok(()), value::pointer::check)?;
        // The filter's id is not checked, because its job or run may be yet to come.
        let follower = self.0.ledger().follow(filter).on_behalf_of(&self.0.actor);
        Ok(Feed { call: self.0, follower, unchecked: Arc::default() })
    }
}

impl Feed {
    /// Waits for the next events. It needs a Tokio runtime, and loses nothing if cancelled.
    pub async fn next(&mut self) -> Result<Vec<Arc<Event>>> {
        if self.call.actor.has(READER) {
            return self.follower.next().await;
        }
        loop {
            if self.unchecked.is_empty() {
                self.unchecked = self.follower.next().await?.into();
            }
            let mut seen = Vec::new();
            for event in self.unchecked.iter() {
                let is_seen = match visibility(&self.call.actor, event) {
                    Visibility::Decided(is_seen) => is_seen,
                    Visibility::IfOwnRun(run_id) => self.call.owns_run(run_id).await?,
                };
                if is_seen {
                    seen.push(event.clone());
                }
            }
            self.unchecked = Arc::default();
            if !seen.is_empty() {
                return Ok(seen);
            }
        }
    }
}

/// Whether the actor may read the event.
pub(in crate::api) fn sees_event(ledger: &Ledger, actor: &Actor, event: &Event) -> Result<bool> {
    match visibility(actor, event) {
        Visibility::Decided(is_seen) => Ok(is_seen),
        Visibility::IfOwnRun(run_id) => sees_run(ledger, actor, run_id),
    }
}

/// What an actor's roles say about reading an event.
enum Visibility<'a> {
    Decided(bool),
    IfOwnRun(&'a Id),
}

fn visibility<'a>(actor: &Actor, event: &'a Event) -> Visibility<'a> {
    // Who has which token concerns only admins and auditors.
    if matches!(event.kind, EventType::TokenCreated | EventType::TokenRevoked) {
        return Visibility::Decided(actor.has(READER));
    }
    match event.run() {
        Some(run_id) if !actor.reads_all() => Visibility::IfOwnRun(run_id),
        _ => Visibility::Decided(actor.reads_all()),
    }
}
