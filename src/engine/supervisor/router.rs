//! Reads the log and the timers, and passes each event or timer to whatever it wakes.
//!
//! The router has no task of its own. Whoever needs it runs beside it, through [`Supervisor::with_router`]:
//! one of them does the routing for all, and another takes over when that one leaves. So a process that
//! drives nothing and waits for nothing does not watch the log.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;

use super::{Supervisor, task::Message, timers::Timer};
use crate::Result;
use crate::contract::{Event, EventType, Id, Lease, Phase, Waiting};

/// The pause after each batch of events. A busy run's own events come back too, and would otherwise wake the
/// router at every commit.
const BATCH_PAUSE: Duration = Duration::from_millis(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Router {
    users: Mutex<Users>,
    /// Held by the user who does the routing.
    lead: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Users {
    count: usize,
    /// The log has been routed up to here, since the count was last 0.
    position: Option<u64>,
}

/// One call of [`Supervisor::with_router`].
struct User<'a>(&'a Supervisor);

impl Supervisor {
    /// Does `work`, during which every event that is recorded, and every timer, is routed.
    pub(super) async fn with_router<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _user = User::join(self);
        if self.router.users.lock().position.is_none() {
            let head = self.ledger.position_async().await?;
            self.router.users.lock().position.get_or_insert(head);
        }
        let routing = async {
            let _lead = self.router.lead.lock().await;
            Box::pin(futures_util::future::join(self.route_events(), self.route_timers())).await.0
        };
        tokio::select! {
            biased;
            result = work => result,
            never = routing => match never {},
        }
    }

    async fn route_events(self: &Arc<Self>) -> Infallible {
        let routed = self.router.users.lock().position.unwrap_or_default();
        let mut follower = self.ledger.follow_where(routed, is_routed);
        loop {
            let pause = match follower.next().await {
                Ok(events) => {
                    self.route(events);
                    self.router.users.lock().position = Some(follower.position());
                    BATCH_PAUSE
                }
                Err(error) => {
                    tracing::error!(%error, "cannot follow the log");
                    // Each run meets the fault for itself, and deals with it as its terms say.
                    for mailbox in self.residents.lock().values() {
                        _ = mailbox.send(Message::CatchUp(None));
                    }
                    PAUSE_AFTER_ERROR
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn route_timers(self: &Arc<Self>) -> Infallible {
        loop {
            match self.timers.next(&self.ledger).await {
                // A run that has gone sets its timers again when it comes back.
                Timer::Backoff { run_id, job_id } => _ = self.send(&run_id, Message::Timer(job_id)),
                Timer::Due(job_id) | Timer::Approval(job_id) => self.check_due_soon(job_id),
                Timer::TakeUp(run_id) => self.take_up_soon(&run_id),
                Timer::Schedule(name) => self.check_schedule_soon(name),
            }
        }
    }

    fn route(self: &Arc<Self>, events: Vec<Arc<Event>>) {
        let mut by_run: IndexMap<&Id, Vec<Arc<Event>>> = IndexMap::new();
        let mut offered = IndexSet::new();
        let mut timed = IndexSet::new();
        for event in &events {
            if let Some(run_id) = event.run() {
                by_run.entry(run_id).or_default().push(event.clone());
            }
            let Some(job_id) = event.job_id() else { continue };
            self.route_approval_timer(job_id, event);
            match event.phase {
                Some(Phase::Started) => _ = offered.swap_remove(job_id),
                Some(phase) if phase.is_closed() => {
                    timed.swap_remove(job_id);
                    self.forget_lease(job_id);
                }
                _ if may_offer(event) => _ = offered.insert(job_id),
                _ if sets_due_time(event) && self.answers_for_due_time(event) => _ = timed.insert(job_id),
                _ => {}
            }
        }
        for (run_id, events) in by_run {
            if !self.send(run_id, Message::Events(events)) {
                self.wake(run_id);
            }
        }
        self.announce_soon(offered.into_iter());
        for job_id in timed {
            if !self.leases.is_watched(job_id) {
                self.check_due_soon(job_id.clone());
            }
        }
    }
}

/// Whether an event could wake a run or a worker, or bears on a lease or on an approval's time limit.
fn is_routed(event: &Event) -> bool {
    let moves_on = event.phase.is_some_and(|phase| phase != Phase::Draft);
    event.run().is_some()
        || moves_on
        || event.terms.is_some()
        || may_offer(event)
        || changes(event, Lease::PLACE)
}

/// Whether a worker might claim the event's job because of it.
fn may_offer(event: &Event) -> bool {
    matches!(event.kind, EventType::Queued | EventType::Approved) || changes(event, "/dispatch/queue")
}

fn sets_due_time(event: &Event) -> bool {
    changes(event, Lease::PLACE) || changes(event, Waiting::PLACE)
}

fn changes(event: &Event, place: &str) -> bool {
    event.kind == EventType::Changed && event.paths.iter().any(|path| path.starts_with(place))
}

impl<'a> User<'a> {
    fn join(supervisor: &'a Supervisor) -> Self {
        supervisor.router.users.lock().count += 1;
        Self(supervisor)
    }
}

impl Drop for User<'_> {
    fn drop(&mut self) {
        let mut users = self.0.router.users.lock();
        users.count -= 1;
        if users.count == 0 {
            users.position = None;
            // Leases can now come and go unseen.
            self.0.forget_leases();
        }
    }
}
