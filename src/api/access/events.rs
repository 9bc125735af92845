//! The events that a caller is shown.

use std::sync::Arc;

use super::{Admission, sees_run};
use crate::api::ApiCall;
use crate::contract::{Actor, Event, EventType, READER};
use crate::ledger::{Filter, Follower, Ledger};
use crate::{Code, Error, Result, value};

/// A subscription to the matching events that its caller may see.
pub(crate) struct Feed {
    call: ApiCall,
    follower: Follower,
    /// Events that have been taken from the follower. They wait here, so that a cancelled call loses none.
    unsifted: Arc<[Arc<Event>]>,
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
        Ok(Feed { call: self.0, follower, unsifted: Arc::default() })
    }
}

impl Feed {
    /// Waits for the next events. It needs a Tokio runtime, and loses nothing if cancelled.
    pub async fn next(&mut self) -> Result<Vec<Arc<Event>>> {
        if self.call.actor.has(READER) {
            return self.follower.next().await;
        }
        loop {
            if self.unsifted.is_empty() {
                self.unsifted = self.follower.next().await?.into();
            }
            let actor = self.call.actor.clone();
            let events = self.unsifted.clone();
            let seen = self.call.clone().read(true, move |ledger| sift(ledger, &actor, &events)).await?;
            self.unsifted = Arc::default();
            if !seen.is_empty() {
                return Ok(seen);
            }
        }
    }
}

/// Whether the actor may read the event. Who has which token concerns only admins and auditors.
pub(in crate::api) fn sees_event(ledger: &Ledger, actor: &Actor, event: &Event) -> Result<bool> {
    if matches!(event.kind, EventType::TokenCreated | EventType::TokenRevoked) {
        return Ok(actor.has(READER));
    }
    match event.run() {
        Some(run_id) => sees_run(ledger, actor, run_id),
        None => Ok(actor.reads_all()),
    }
}

fn sift(ledger: &Ledger, actor: &Actor, events: &[Arc<Event>]) -> Result<Vec<Arc<Event>>> {
    let mut seen = Vec::new();
    for event in events {
        if sees_event(ledger, actor, event)? {
            seen.push(event.clone());
        }
    }
    Ok(seen)
}
