//! Tells people when a job waits for them or a run ends, by a webhook or a command.
//!
//! Messages follow from the log, so nothing queues them and nothing that writes to the ledger waits for one.
//!
//! Invariants:
//! - Each receiver has a cursor in the log. It passes an event only once that event's message has been taken, so
//!   a kill can repeat a message and cannot lose one.
//! - A process sends only while it has the receiver's hold, and reads the cursor again after taking that.
//! - A sender keeps one batch of events in memory, however far behind it is.

mod delivery;
mod message;
mod sender;
mod settings;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(super) use settings::check_settings;
pub use settings::{Occasion, Receiver};

use super::{Engine, Host, Runner, Supervisor, net::Clients, off_thread};
use crate::ledger::Ledger;
use crate::{Code, Error, Result};
use sender::Sender;

const SETTINGS_PAUSE: Duration = Duration::from_secs(1);
/// How long a process that is about to end goes on sending.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends the messages that the host's `notify` asks for, in the background, until it is dropped.
pub struct Notifier {
    ledger: Ledger,
    runner: Runner,
    /// The settings that the senders work by.
    host: Arc<Host>,
    /// The end of the log just before those settings were last known to be in force.
    position: u64,
    /// Each receiver's name, and its sender.
    senders: Vec<(String, AbortOnDropHandle<Result<()>>)>,
    finishing: CancellationToken,
}

impl Engine {
    /// Begins to send notifications, as `jobledger run` and a server do. Call it before starting runs, since a
    /// new receiver is told only of what happens from here on.
    pub async fn notifier(&self) -> Result<Notifier> {
        Notifier::start(&self.supervisor).await
    }
}

impl Notifier {
    pub(crate) async fn start(supervisor: &Supervisor) -> Result<Self> {
        let mut notifier = Self {
            ledger: supervisor.ledger.clone(),
            runner: supervisor.runner.clone(),
            host: Arc::default(),
            position: supervisor.ledger.position_async().await?,
            senders: Vec::new(),
            finishing: CancellationToken::new(),
        };
        notifier.apply_settings().await?;
        Ok(notifier)
    }

    /// Keeps the receivers in step with `jobledger.yaml`.
    pub(crate) async fn follow_settings(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(SETTINGS_PAUSE).await;
            let Ok(position) = self.ledger.position_async().await else { continue };
            // A broken file leaves the last good settings in force, and a person hears of it at a start.
            _ = self.runner.refresh().await;
            match self.apply_settings().await {
                Ok(()) => self.position = position,
                Err(error) => tracing::warn!(%error, "cannot record a new receiver of notifications"),
            }
        }
    }

    /// Spends up to five seconds on the messages that are due. It returns an error for each receiver that may
    /// still lack some, which the next notifier on this ledger sends.
    pub async fn finish(self) -> Vec<Error> {
        self.finishing.cancel();
        let deadline = Instant::now() + FINISH_TIMEOUT;
        let mut errors = Vec::new();
        for (name, sender) in self.senders {
            let error = match tokio::time::timeout_at(deadline, sender).await {
                Ok(Ok(Ok(()))) => continue,
                Ok(Ok(Err(error))) => error,
                Ok(Err(panic)) => Error::io("send its messages", panic),
                Err(_) => {
                    let seconds = FINISH_TIMEOUT.as_secs();
                    Error::new(
                        Code::Unreachable,
                        format!("it has not taken its messages in {seconds} seconds"),
                    )
                }
            };
            errors.push(error.within(name));
        }
        errors
    }

    /// Replaces the senders if the settings have changed. It returns once each new receiver has its cursor.
    async fn apply_settings(&mut self) -> Result<()> {
        let host = self.runner.host();
        if host.notify == self.host.notify && host.public_url == self.host.public_url {
            return Ok(());
        }
        let ledger = self.ledger.clone();
        let ledger_id = off_thread(move || ledger.id()).await?;
        let clients = Arc::new(Clients::default());
        let mut senders = Vec::new();
        for (index, receiver) in host.notify.iter().enumerate() {
            let sender = Sender {
                ledger: self.ledger.clone(),
                receiver: receiver.clone(),
                name: Receiver::name(index),
                id: receiver.id(&ledger_id),
                public_url: host.public_url.clone(),
                start: self.position,
                clients: clients.clone(),
                finishing: self.finishing.clone(),
            };
            sender.cursor().await?;
            senders.push(sender);
        }
        self.senders.clear();
        for sender in senders {
            self.senders.push((sender.name.clone(), AbortOnDropHandle::new(tokio::spawn(sender.run()))));
        }
        self.host = host;
        Ok(())
    }
}
