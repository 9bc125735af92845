//! Everything that runs in this process for one ledger. The library, the command line and the server all
//! drive their runs through a supervisor.
//!
//! | Part | Job |
//! |---|---|
//! | `start` | Starts, resumes and forks runs, and records people's orders |
//! | `driver`, `task` | One run that this process holds, and the loop that performs its machine's effects |
//! | `router` | Reads the log, and passes each event to whatever it wakes |
//! | `timers` | The one queue of things to do at a time |
//! | `queues`, `leases` | Outside workers: their claims, and the jobs that they hold |
//! | `waits` | The timers of questions and waits |
//! | `slots` | The one cap on the jobs at work on this host |
//! | `recovery` | How a server takes up parked and abandoned runs |
//! | `schedules` | How a server starts the runs of scheduled workflows |
//!
//! Invariants:
//! - Only the process that has a run's [`Hold`] starts its jobs. Anyone may append an order or an approval.
//! - A run is *resident* while it has a task and a mailbox here. Otherwise it is *parked*, and costs nothing.
//! - A task registers its mailbox before it last reads the log, and lets the hold go before it removes the
//!   mailbox. So each event is read, delivered, or seen by the router as one for a parked run.
//! - Nothing here is the only record of anything. What a kill loses, the log and its index bring back.
//! - No function here blocks a thread of the runtime, except for a lone commit's sync.

mod cut_off_calls;
mod driver;
mod jobs;
mod leases;
mod live_output;
mod queues;
mod recovery;
mod router;
mod schedules;
#[cfg(test)]
mod simulation;
mod slots;
mod start;
mod task;
mod timers;
mod waits;
mod workplace;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use driver::{Drive, Driver};
pub(crate) use leases::HeldFinish;
pub(crate) use recovery::has_server;
pub(crate) use schedules::check_schedulable;
pub(super) use schedules::has_failed_to_start;
pub use schedules::{ScheduleStatus, ScheduledRun};
pub(crate) use start::Opened;

use super::machine::Succession;
use super::runner::host_name;
use super::{Runner, off_thread};
use crate::contract::Id;
use crate::ledger::{Commit, Committed, Hold, Ledger};
use crate::{Error, Result};
use task::Message;

/// How many runs may stay resident between two moves of their outside workers. The others park at once.
const LINGERING_RUNS_MAX: usize = 256;
/// How many runs may have git at work on their checkouts at once. Each takes processes and descriptors.
const GIT_USERS_MAX: usize = 8;

/// How many jobs' due times are acted on at once. After a long downtime, every wait may be due.
const DUE_CHECKS_MAX: usize = 64;

/// See [the module](self).
pub(crate) struct Supervisor {
    pub(super) ledger: Ledger,
    pub(super) runner: Runner,
    pub settings: Settings,
    /// Set once this supervisor answers for the whole ledger.
    server: OnceLock<recovery::Server>,
    /// The mailboxes of the resident runs.
    residents: Mutex<HashMap<Id, mpsc::UnboundedSender<Message>>>,
    /// Why a run that could go on has no task.
    failures: Mutex<HashMap<Id, Error>>,
    has_new_failure: Notify,
    router: router::Router,
    timers: timers::Timers,
    queues: queues::Queues,
    leases: leases::Leases,
    schedules: schedules::Schedules,
    slots: slots::Slots,
    /// One permit for each run that may be at work.
    admission: Arc<Semaphore>,
    lingering: Arc<Semaphore>,
    git_users: Semaphore,
    due_checks: Semaphore,
    tasks: TaskTracker,
    #[cfg(test)]
    faults: simulation::Faults,
}

/// How a supervisor drives the runs that requests set going.
#[derive(Clone)]
pub(crate) struct Settings {
    /// Lets commands read and write wherever this process can.
    pub unconfined: bool,
    /// The workspace of new runs, in place of the host's.
    pub start_in: Option<PathBuf>,
    /// Where commands work, in place of the workspace that each run has pinned.
    pub workspace: Option<PathBuf>,
    /// Whether a run stays resident while it waits. A server parks it instead, since it can wake it.
    pub stays: bool,
    /// Whether a server on this machine may take over a run once it waits.
    pub hands_over: bool,
    /// The most runs at work at once. A request for one more is refused, and a parked run waits its turn.
    pub runs_max: usize,
    /// Stops the runs' jobs, and ends every wait.
    pub stopping: CancellationToken,
}

impl Supervisor {
    pub fn new(ledger: Ledger, runner: Runner, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            admission: Arc::new(Semaphore::new(settings.runs_max.min(Semaphore::MAX_PERMITS))),
            ledger,
            runner,
            settings,
            server: OnceLock::new(),
            residents: Mutex::default(),
            failures: Mutex::default(),
            has_new_failure: Notify::new(),
            router: router::Router::default(),
            timers: timers::Timers::default(),
            queues: queues::Queues::default(),
            leases: leases::Leases::default(),
            schedules: schedules::Schedules::default(),
            slots: slots::Slots::default(),
            lingering: Arc::new(Semaphore::new(LINGERING_RUNS_MAX)),
            git_users: Semaphore::new(GIT_USERS_MAX),
            due_checks: Semaphore::new(DUE_CHECKS_MAX),
            tasks: TaskTracker::new(),
            #[cfg(test)]
            faults: simulation::Faults::default(),
        })
    }

    /// Returns once every task has ended, as each does after [`Settings::stopping`].
    pub async fn stopped(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(super) fn is_resident(&self, run_id: &Id) -> bool {
        self.residents.lock().contains_key(run_id)
    }

    /// What has kept this process from driving the run, if anything has.
    pub fn failure(&self, run_id: &Id) -> Option<Error> {
        self.failures.lock().get(run_id).cloned()
    }

    /// Waits for that.
    pub async fn until_failure(&self, run_id: &Id) -> Error {
        loop {
            let failed = self.has_new_failure.notified();
            match self.failure(run_id) {
                Some(error) => return error,
                None => failed.await,
            }
        }
    }

    /// Returns once the run is not at work here, and its checkout has been published.
    pub(super) async fn until_idle(&self, run_id: &Id) {
        let (reply, replied) = oneshot::channel();
        if self.send(run_id, Message::WhenIdle(reply)) {
            // A task that ends drops the reply, which says the same.
            _ = replied.await;
        }
    }

    /// Returns whether the run is resident, and so has got the message.
    fn send(&self, run_id: &Id, message: Message) -> bool {
        self.residents.lock().get(run_id).is_some_and(|mailbox| mailbox.send(message).is_ok())
    }

    pub(crate) fn is_server(&self) -> bool {
        self.server.get().is_some()
    }

    fn succession(&self) -> Succession {
        if self.is_server() {
            Succession::Always { host: host_name() }
        } else if self.settings.hands_over {
            Succession::OnceWaiting { host: host_name() }
        } else {
            Succession::Never
        }
    }

    fn fail(&self, run_id: &Id, error: Error) {
        tracing::error!(%run_id, code = error.code().name(), %error, "cannot drive a run");
        self.failures.lock().insert(run_id.clone(), error);
        self.has_new_failure.notify_waiters();
    }

    /// Does work in the background, which [`Supervisor::stopped`] waits for.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        #[cfg(test)]
        let work = self.faults.until_killed(work);
        self.tasks.spawn(work);
    }

    /// Every commit of the supervisor's goes through here.
    async fn commit(&self, commit: Commit) -> Result<Committed> {
        #[cfg(test)]
        if self.faults.are_on() {
            return self.faults.commit(&self.ledger, commit).await;
        }
        self.ledger.commit_async(commit).await
    }

    /// Takes the right to drive a run, or fails with `run-held`.
    async fn hold(&self, run_id: &Id) -> Result<Hold> {
        let run_id = run_id.clone();
        self.ask_holds(move |ledger| ledger.hold_run(&run_id)).await
    }

    /// Asks about holds, which in a folder never waits and in a database is a round trip.
    async fn ask_holds<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.ledger.database() {
            None => question(&self.ledger),
            Some(_) => self.read(question).await,
        }
    }

    /// Does blocking work on the ledger, away from the runtime's threads.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ledger = self.ledger.clone();
        #[cfg(test)]
        if self.faults.are_on() {
            self.faults.delay().await;
            return query(&ledger);
        }
        off_thread(move || query(&ledger)).await
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            unconfined: false,
            start_in: None,
            workspace: None,
            stays: true,
            hands_over: false,
            runs_max: usize::MAX,
            stopping: CancellationToken::new(),
        }
    }
}
