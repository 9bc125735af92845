//! Follows the log for one receiver, and sends it each message in order.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::message::{Message, occasion_of};
use super::{Receiver, delivery::deliver};
use crate::contract::Event;
use crate::engine::{net::Clients, off_thread};
use crate::ledger::{Follower, Ledger};
use crate::{Code, Error, Result};

const BACKOFF_FIRST: Duration = Duration::from_secs(1);
const BACKOFF_MAX: Duration = Duration::from_secs(300);
/// The pause between looks at a cursor that another process is about to move.
const RIVAL_PAUSE: Duration = Duration::from_millis(100);
/// How long a sender waits for an event before it looks how far it has come, in general and once it is to finish.
const IDLE_PAUSE: Duration = Duration::from_secs(10);
const FINISHING_PAUSE: Duration = Duration::from_millis(5);
/// A cursor is also moved past this many events that had nothing to tell, so that the next process reads few.
const UNTOLD_EVENTS_MAX: u64 = 4096;

/// One receiver's part of a [`Notifier`](super::Notifier).
pub(super) struct Sender {
    pub ledger: Ledger,
    pub receiver: Receiver,
    /// What errors and the log call it.
    pub name: String,
    /// The name of its cursor.
    pub id: String,
    pub public_url: Option<String>,
    /// Where its cursor begins, if it has none.
    pub start: u64,
    pub clients: Arc<Clients>,
    /// Once cancelled, the sender ends at its first failure, or when it has sent all that the log then held.
    pub finishing: CancellationToken,
}

impl Sender {
    /// Sends messages until it is to finish. An error means that some may be left.
    pub async fn run(self) -> Result<()> {
        let mut backoff = BACKOFF_FIRST;
        while let Err(error) = self.follow_log(&mut backoff).await {
            self.back_off(error, &mut backoff).await?;
        }
        Ok(())
    }

    /// The receiver's cursor, which is recorded first if the receiver is new.
    pub async fn cursor(&self) -> Result<u64> {
        loop {
            if let Some(position) = self.ledger.cursor(&self.id).await? {
                return Ok(position);
            }
            self.ledger.move_cursor(&self.id, None, self.start, format!("{} is new", self.name)).await?;
        }
    }

    async fn follow_log(&self, backoff: &mut Duration) -> Result<()> {
        let mut follower =
            self.ledger.follow_where(self.cursor().await?, |event| occasion_of(event).is_some());
        let mut end = None;
        loop {
            if end.is_none() && self.finishing.is_cancelled() {
                end = Some(self.ledger.position_async().await?);
            }
            for event in self.next_events(&mut follower, end.is_some()).await? {
                let Some(message) = self.message_about(&event).await? else { continue };
                while let Err(error) = self.send(&message, event.position).await {
                    self.back_off(error, backoff).await?;
                }
                *backoff = BACKOFF_FIRST;
            }
            let reached = follower.position();
            let cursor = self.cursor().await?;
            if reached > cursor + UNTOLD_EVENTS_MAX {
                let reason = format!("there was nothing to tell {}", self.name);
                self.ledger.move_cursor(&self.id, Some(cursor), reached, reason).await?;
            }
            if end.is_some_and(|end| reached >= end) {
                return Ok(());
            }
        }
    }

    /// The next events that may have something to tell, or none if they are long in coming.
    async fn next_events(&self, follower: &mut Follower, is_finishing: bool) -> Result<Vec<Arc<Event>>> {
        tokio::select! {
            biased;
            events = follower.next() => events,
            () = self.finishing.cancelled(), if !is_finishing => Ok(Vec::new()),
            () = sleep(if is_finishing { FINISHING_PAUSE } else { IDLE_PAUSE }) => Ok(Vec::new()),
        }
    }

    async fn message_about(&self, event: &Arc<Event>) -> Result<Option<Message>> {
        if !occasion_of(event).is_some_and(|occasion| self.receiver.on.contains(&occasion)) {
            return Ok(None);
        }
        let ledger = self.ledger.clone();
        let event = event.clone();
        let public_url = self.public_url.clone();
        off_thread(move || Message::about(&ledger, &event, public_url.as_deref())).await
    }

    /// Tries once to send the message of the event at `position`, unless another process does.
    ///
    /// The hold lasts for one try only, so a process that cannot reach the receiver stops no other.
    async fn send(&self, message: &Message, position: u64) -> Result<()> {
        while self.cursor().await? < position {
            let ledger = self.ledger.clone();
            let name = format!("the receiver {}", self.id);
            let _hold = match off_thread(move || ledger.hold_name(&name)).await {
                Err(error) if error.code() == Code::RunHeld => {
                    sleep(RIVAL_PAUSE).await;
                    continue;
                }
                held => held?,
            };
            let cursor = self.cursor().await?;
            if cursor < position {
                deliver(&self.receiver, message, &self.clients, &self.ledger).await?;
                let reason = format!("{} was told of event {position}", self.name);
                self.ledger.move_cursor(&self.id, Some(cursor), position, reason).await?;
            }
        }
        Ok(())
    }

    /// Waits before the next try, or gives the error back if there is to be none.
    async fn back_off(&self, error: Error, backoff: &mut Duration) -> Result<()> {
        if self.finishing.is_cancelled() {
            return Err(error);
        }
        let retry_in_seconds = backoff.as_secs();
        tracing::warn!(receiver = self.name, %error, hint = error.hint(), retry_in_seconds, "cannot notify");
        self.finishing.run_until_cancelled(sleep(*backoff)).await;
        *backoff = BACKOFF_MAX.min(2 * *backoff);
        Ok(())
    }
}
