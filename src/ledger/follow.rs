//! Subscriptions: each matching position once, in order, with no gap.
//!
//! A follower keeps only its own position and pulls from there, so a slow one holds up nobody. One that has
//! caught up sleeps until an event that it wants is published, and then skips the events that it slept through.

use std::sync::Arc;

use tokio::task::JoinHandle;

use super::{Filter, Ledger, replica::Wakeup};
use crate::contract::{Actor, Event, EventType};
use crate::{Error, Result};

const BATCH_EVENTS_MAX: usize = 1024;
/// Bounds what each follower that has fallen behind holds.
const BATCH_BYTES_MAX: usize = 256 << 10;

/// Matching events, and the position that was reached.
type Batch = (Vec<Arc<Event>>, u64);

/// A subscription to the events that match a filter.
pub struct Follower {
    ledger: Ledger,
    /// Its `after` is the last position looked at.
    filter: Filter,
    wanted: fn(&Event) -> bool,
    /// Whoever it is for, if they came with a token.
    bearer: Option<Actor>,
    /// Present from when the follower falls asleep until it has noticed that it was woken.
    wakeup: Option<Wakeup>,
    /// A read of the log that a cancelled call began, so that impatient callers still get to its end.
    reading: Option<JoinHandle<Result<Batch>>>,
    _counted: Arc<()>,
}

impl Ledger {
    /// Follows the events after `filter.after` that match it, whichever process writes them.
    pub fn follow(&self, filter: Filter) -> Follower {
        let counted = self.replica().recent.followers.clone();
        self.replica().watcher.wake(self.replica());
        Follower {
            ledger: self.clone(),
            filter: Filter { before: None, limit: Some(BATCH_EVENTS_MAX), newest_first: false, ..filter },
            wanted: |_| true,
            bearer: None,
            wakeup: None,
            reading: None,
            _counted: counted,
        }
    }

    /// Follows the events after a position that `wanted` accepts. The others do not wake the follower.
    /// The writer calls `wanted` for each event, so it must be quick and must not use the ledger.
    pub fn follow_where(&self, after: u64, wanted: fn(&Event) -> bool) -> Follower {
        Follower { wanted, ..self.follow(Filter { after: Some(after), ..Filter::default() }) }
    }
}

impl Follower {
    /// Makes it fail once the actor's token no longer holds. Nothing recorded after that is delivered.
    #[must_use]
    pub(crate) fn on_behalf_of(self, actor: &Actor) -> Self {
        Self { bearer: actor.token().map(|_| actor.clone()), ..self }
    }

    /// Waits for the next matching events. It needs a Tokio runtime, and loses nothing if cancelled.
    pub async fn next(&mut self) -> Result<Vec<Arc<Event>>> {
        loop {
            if let Some(wakeup) = &self.wakeup {
                let slept_through = *wakeup.wait().await;
                self.wakeup = None;
                self.skip_to(slept_through);
            }
            let (events, position) = self.look().await?;
            self.skip_to(position);
            if !events.is_empty() {
                return Ok(events);
            }
            self.wakeup =
                self.ledger.replica().recent.sleep(self.position(), self.filter.id.as_ref(), self.wanted);
        }
    }

    /// The last position that has been looked at. Every match up to it has been returned.
    pub fn position(&self) -> u64 {
        let looked_at = self.filter.after.unwrap_or(0);
        let Some(wakeup) = &self.wakeup else { return looked_at };
        // A wakeup is set while the window is locked, so the window must be read first.
        let published = self.ledger.replica().recent.position();
        looked_at.max(wakeup.get().copied().unwrap_or(published))
    }

    /// Passes over the events up to `position`. A read that is under way may still deliver them.
    pub(crate) fn skip_to(&mut self, position: u64) {
        self.filter.after = self.filter.after.max(Some(position));
    }

    async fn look(&mut self) -> Result<Batch> {
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => match self.look_in_memory() {
                Some(found) => return Ok(found),
                None => self.reading.insert(self.read_back()),
            },
        };
        let read = reading.await;
        self.reading = None;
        read.map_err(|cause| Error::io("read the log", cause))?
    }

    /// The next batch, if the window covers it and the follower's token need not be checked again.
    fn look_in_memory(&self) -> Option<Batch> {
        let token = self.bearer.as_ref().and_then(Actor::token);
        if token.is_some_and(|token| token.has_expired(self.ledger.now())) {
            return None;
        }
        let needs_check = |event: &Event| token.is_some() && event.kind == EventType::TokenRevoked;
        let keep = |event: &Event| needs_check(event) || self.filter.matches(event) && (self.wanted)(event);
        let (events, position) = self.ledger.replica().recent.after(self.position(), keep)?;
        if events.iter().any(|event| needs_check(event)) { None } else { Some((events, position)) }
    }

    fn read_back(&self) -> JoinHandle<Result<Batch>> {
        let ledger = self.ledger.clone();
        let filter = self.filter.clone();
        let wanted = self.wanted;
        let bearer = self.bearer.clone();
        tokio::task::spawn_blocking(move || {
            let position = ledger.position()?;
            let page = ledger.log_kept(&filter, BATCH_BYTES_MAX, |event| Ok(wanted(event)));
            if let Some(bearer) = &bearer {
                ledger.check_token(bearer)?;
            }
            match page {
                // The job or run may be yet to come.
                Err(error) if error.code() == crate::Code::UnknownJob => Ok((Vec::new(), position)),
                page => page.map(|page| (page.events, page.next.unwrap_or(page.position))),
            }
        })
    }
}
