//! How a server takes up the runs that nobody drives: parked ones that have news, those whose driver has
//! died, and those that a server's own stop interrupted.
//!
//! The router wakes a parked run as its news arrives. Beside that, a sweep asks the index for every run that
//! is awake, which covers a restart, the death of another server, and any race with another holder.

use std::collections::{HashMap, hash_map::Entry};
use std::ops::ControlFlow;
use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Driver, Supervisor, timers::Timer};
use crate::contract::{Actor, EventType, Id, RunState};
use crate::engine::Engine;
use crate::engine::history::{first_event, load};
use crate::engine::machine::record_write;
use crate::engine::runner::host_name;
use crate::ledger::{Commit, Filter, Hold, Ledger, Listing};
use crate::value::Time;
use crate::workflow::run::{Order, PauseCause, Projection, Record};
use crate::{Class, Code, Error, Result};

const SWEEP_PAUSE: Duration = Duration::from_secs(2);
/// After this many recoveries in a row that recorded nothing more, a run waits for a person.
const FRUITLESS_RECOVERIES_MAX: usize = 3;
/// The name that a server holds for as long as it serves. With a space in it, it is no run's id.
const ANY_SERVER: &str = "a server";

/// The part of a supervisor that only a server has.
pub(super) struct Server {
    pub since: Time,
    /// This machine's name, if the server takes over from its terminals.
    host: Option<String>,
    /// The runs that are being looked at, and whether each must be looked at again after that.
    waking: Mutex<HashMap<Id, bool>>,
    /// The awake runs that have been dealt with, each with the position of its last event then.
    dealt_with: Mutex<HashMap<Id, u64>>,
}

/// Why a run that nobody drives may be able to go on.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    /// It waits, and has an event that it has not read.
    News,
    /// It is recorded as running.
    Abandoned,
    /// It is interrupted, perhaps only because a server stopped.
    Interrupted,
}

/// Who may drive a run next, by its latest records.
struct Heritage {
    /// Whoever started or last resumed it, as of this revision.
    actor: Actor,
    revision: u64,
    heirs: Heirs,
    /// How many of the latest records only note that a server was taking it up.
    fruitless_recoveries: usize,
}

#[derive(PartialEq)]
enum Heirs {
    /// A server drove it last. Only a server records a run's turns as authenticated.
    AnyServer,
    /// A terminal on this machine handed it over.
    ServersOn(String),
    /// It needs the program or the terminal that drove it.
    Nobody,
}

impl Supervisor {
    /// Makes this supervisor answer for the whole ledger, and returns the work of doing so, which never ends.
    /// A server that lives no longer than one program should not `take_over_from_terminals`.
    pub fn serve(self: Arc<Self>, take_over_from_terminals: bool) -> impl Future<Output = Result<()>> {
        self.server.get_or_init(|| Server {
            since: self.ledger.now(),
            host: take_over_from_terminals.then(host_name),
            waking: Mutex::default(),
            dealt_with: Mutex::default(),
        });
        async move {
            let sweeping = async {
                let mut presence = HashMap::new();
                let mut has_seen_interrupted = false;
                loop {
                    match self.sweep(&mut presence, !has_seen_interrupted).await {
                        Ok(()) => has_seen_interrupted = true,
                        Err(error) => tracing::warn!(%error, "cannot look for runs to take up"),
                    }
                    tokio::time::sleep(SWEEP_PAUSE).await;
                }
            };
            self.with_router(sweeping).await
        }
    }

    /// Takes up a parked run that has had an event, if that lets it go on. A run that is recorded as running
    /// has a driver, or else the sweep finds it.
    pub(super) fn wake(self: &Arc<Self>, run_id: &Id) {
        self.look_at(run_id, false);
    }

    pub(super) fn take_up_soon(self: &Arc<Self>, run_id: &Id) {
        self.look_at(run_id, true);
    }

    async fn sweep(
        self: &Arc<Self>,
        presence: &mut HashMap<String, Hold>,
        with_interrupted: bool,
    ) -> Result<()> {
        let Some(server) = self.server.get() else { return Ok(()) };
        // Of several servers one has each name, and another takes it when that one goes.
        for name in server.host.iter().map(|host| servers_on(host)).chain([ANY_SERVER.to_owned()]) {
            if let Entry::Vacant(unheld) = presence.entry(name.clone())
                && let Ok(hold) = self.read(move |ledger| ledger.hold_name(&name)).await
            {
                unheld.insert(hold);
            }
        }
        self.load_leases().await?;
        // A server that lives no longer than one program would cut a scheduled run off.
        if server.host.is_some() {
            self.load_schedules().await?;
        }
        let (awake, is_driven) =
            self.read(|ledger| Ok((ledger.awake_runs()?, ledger.driven_runs()?))).await?;
        // What failed here may work on another machine.
        self.failures.lock().retain(|run_id, _| !is_driven(run_id));
        let mut earlier = std::mem::take(&mut *server.dealt_with.lock());
        for run in awake {
            if earlier.remove(&run.run_id) == Some(run.position) {
                server.dealt_with.lock().insert(run.run_id, run.position);
            } else if !is_driven(&run.run_id) && !self.is_resident(&run.run_id) {
                self.take_up_soon(&run.run_id);
            }
        }
        if with_interrupted {
            let is_interrupted = |state| state == RunState::Interrupted;
            for run in self.read(move |ledger| ledger.runs(&Listing::default(), is_interrupted)).await? {
                self.take_up_soon(&run.run_id);
            }
        }
        Ok(())
    }

    /// Tries to take a run up in the background. Calls for one run take turns.
    fn look_at(self: &Arc<Self>, run_id: &Id, even_if_running: bool) {
        let Some(server) = self.server.get() else { return };
        // A run's mailbox is also dropped when its runtime shuts down.
        if self.settings.stopping.is_cancelled() || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        match server.waking.lock().entry(run_id.clone()) {
            Entry::Occupied(mut looking) => return *looking.get_mut() = true,
            Entry::Vacant(free) => _ = free.insert(false),
        }
        let supervisor = self.clone();
        let run_id = run_id.clone();
        self.spawn(async move {
            let Some(server) = supervisor.server.get() else { return };
            loop {
                let taking_up = Box::pin(supervisor.take_up(server, &run_id, even_if_running));
                if let Some(Err(error)) = supervisor.settings.stopping.run_until_cancelled(taking_up).await {
                    if error.code() == Code::RunHeld || may_pass(&supervisor.ledger, &error) {
                        server.dealt_with.lock().remove(&run_id);
                        let due = supervisor.ledger.now().plus(SWEEP_PAUSE);
                        supervisor.timers.set(Timer::TakeUp(run_id.clone()), due);
                    } else {
                        supervisor.fail(&run_id, error);
                    }
                }
                let mut waking = server.waking.lock();
                if waking.insert(run_id.clone(), false) != Some(true) {
                    waking.remove(&run_id);
                    return;
                }
            }
        });
    }

    async fn take_up(self: &Arc<Self>, server: &Server, run_id: &Id, even_if_running: bool) -> Result<()> {
        let Some((cause, position)) = self.cause_to_go_on(run_id).await? else { return Ok(()) };
        if self.is_resident(run_id) || cause == Cause::Abandoned && !even_if_running {
            return Ok(());
        }
        // Its holder hears the news too. If that one leaves first, the run is still awake for the sweep.
        let id = run_id.clone();
        if cause != Cause::Interrupted && self.ask_holds(move |ledger| ledger.has_driver(&id)).await? {
            return Ok(());
        }
        let admission = self.admission.clone().acquire_owned().await.ok();
        server.dealt_with.lock().extend(position.map(|position| (run_id.clone(), position)));
        let id = run_id.clone();
        let host = server.host.clone();
        if !self.read(move |ledger| is_servers_to_drive(ledger, &id, host, cause)).await? {
            return Ok(());
        }
        let hold = self.hold(run_id).await?;
        let id = run_id.clone();
        let heritage = self.read(move |ledger| heritage(ledger, &id)).await?;
        let Some(mut driver) = self.recover(run_id, hold, &heritage).await? else { return Ok(()) };
        driver.admission = admission;
        // A run that a terminal handed over stays as confined as it was there.
        let is_servers_own = heritage.heirs == Heirs::AnyServer;
        match driver.locate(None, self.settings.unconfined && is_servers_own).await {
            Ok(_) => {}
            // A server on another machine may have the workspace or the checkout that this one lacks.
            Err(error) if is_servers_own && self.ledger.database().is_some() => return Err(error),
            Err(error) => {
                let reason = format!("the server cannot take the run up: {error} ({})", error.hint());
                return self.note_recovery(run_id, &driver.hold, &heritage.actor, Some(reason)).await;
            }
        }
        if cause != Cause::News {
            tracing::info!(%run_id, "picked up a run");
        }
        driver.spawn_located();
        Ok(())
    }

    /// The cause, and for an awake run the position of its last event.
    async fn cause_to_go_on(&self, run_id: &Id) -> Result<Option<(Cause, Option<u64>)>> {
        if let Some(awake) = self.ledger.awake_run_async(run_id).await? {
            let cause = if awake.state == RunState::Running { Cause::Abandoned } else { Cause::News };
            return Ok(Some((cause, Some(awake.position))));
        }
        let is_interrupted =
            self.ledger.run_async(run_id).await?.is_some_and(|run| run.state == RunState::Interrupted);
        Ok(is_interrupted.then_some((Cause::Interrupted, None)))
    }

    /// The driver for a run that this server has just taken, or `None` after interrupting the run.
    ///
    /// A recovery is recorded before the run is read, since reading it may be what exhausts the host. A job
    /// that kills its host once it has started is bounded by the run core's count of cut-offs.
    async fn recover(
        self: &Arc<Self>,
        run_id: &Id,
        hold: Hold,
        heritage: &Heritage,
    ) -> Result<Option<Driver>> {
        let is_abandoned =
            self.ledger.run_async(run_id).await?.is_some_and(|run| run.state == RunState::Running);
        if is_abandoned && heritage.fruitless_recoveries >= FRUITLESS_RECOVERIES_MAX {
            let reason = format!(
                "the server ended {FRUITLESS_RECOVERIES_MAX} times in a row as it took this run up, perhaps for lack of memory"
            );
            return self.note_recovery(run_id, &hold, &heritage.actor, Some(reason)).await.map(|()| None);
        }
        if is_abandoned {
            self.note_recovery(run_id, &hold, &heritage.actor, None).await?;
        }
        // A file that is broken now leaves the last good settings in force, and a person hears of it at a start.
        _ = self.runner.refresh().await;
        let engine = Engine { supervisor: self.clone(), actor: heritage.actor.clone() };
        let projection = engine.load(run_id).await?;
        if projection.run.paused_by() == Some(PauseCause::Shutdown) && !projection.run.is_over() {
            engine.record_order(run_id, Order::Resume { budget: None }, None).await?;
        }
        let mut driver = Driver::new(&engine, projection, hold);
        driver.mandate.as_of = heritage.revision;
        // The record shows that this recovery was not fruitless, even if the run only waits out a backoff.
        driver.mandate.must_record = is_abandoned;
        Ok(Some(driver))
    }

    /// Records that a server is taking the run up or, given a `failure`, that it leaves the run for a person.
    async fn note_recovery(
        &self,
        run_id: &Id,
        hold: &Hold,
        actor: &Actor,
        failure: Option<String>,
    ) -> Result<()> {
        let mut record = Record { recovery: true, ..Record::default() };
        let mut state = None;
        let mut reason = "take the run up after its driver ended";
        if let Some(failure) = failure {
            tracing::warn!(%run_id, failure, "left a run interrupted");
            record.order = Some(Order::Pause { reason: failure, cause: Some(PauseCause::Fault) });
            state = Some(RunState::Interrupted);
            reason = "the server cannot take the run up";
        }
        let write = record_write(run_id, None, &record, state, reason.to_owned());
        self.commit(Commit { fence: hold.fence(), ..Commit::new(actor) }.with(write)).await.map(drop)
    }
}

/// Whether a server is there that would take the run up by itself. It blocks.
pub(crate) fn has_server(ledger: &Ledger, run_id: &Id) -> Result<bool> {
    if !ledger.is_name_held(ANY_SERVER)? {
        return Ok(false);
    }
    match heritage(ledger, run_id)?.heirs {
        Heirs::AnyServer => Ok(true),
        Heirs::ServersOn(host) => ledger.is_name_held(&servers_on(&host)),
        Heirs::Nobody => Ok(false),
    }
}

/// Whether the ledger may be back at a later try.
pub(super) fn may_pass(ledger: &Ledger, error: &Error) -> bool {
    match error.code() {
        Code::Io => true,
        // After a failed sync, a ledger in a folder refuses everything until it is opened again.
        Code::OutcomeUnknown => ledger.database().is_some(),
        code => code.class() == Class::Unavailable,
    }
}

/// The name that a server holds if it takes over from the terminals of its machine.
fn servers_on(host: &str) -> String {
    format!("{ANY_SERVER} on {host}")
}

/// Whether a server, which takes over from terminals on `host`, should drive the run.
fn is_servers_to_drive(ledger: &Ledger, run_id: &Id, host: Option<String>, cause: Cause) -> Result<bool> {
    let is_heir = match heritage(ledger, run_id)?.heirs {
        Heirs::AnyServer => true,
        Heirs::ServersOn(theirs) => Some(theirs) == host,
        Heirs::Nobody => false,
    };
    Ok(is_heir
        && (cause != Cause::Interrupted
            || load(ledger, run_id)?.run.paused_by() == Some(PauseCause::Shutdown)))
}

/// Reads the run's records back to its last turn, which names its heirs. Any process may have added an order since.
fn heritage(ledger: &Ledger, run_id: &Id) -> Result<Heritage> {
    let mut latest = Vec::new();
    let records = Filter { kind: Some(EventType::RunDecided), newest_first: true, ..Filter::of(run_id) };
    ledger.scan(&records, |event| {
        let record = Projection::read_record(&event);
        // Sending a signal does not make the run's work the sender's.
        if record.as_ref().is_ok_and(|record| record.signal.is_some()) {
            return ControlFlow::Continue(());
        }
        let is_note = record.as_ref().is_ok_and(|record| record.read == 0);
        latest.push(record.map(|record| (event, record)));
        if is_note { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    let mut latest = latest.into_iter().collect::<Result<Vec<_>>>()?;
    if latest.last().is_none_or(|(_, record)| record.read == 0) {
        latest.push((first_event(ledger, run_id)?, Record::default()));
    }
    let (turn_event, turn) = &latest[latest.len() - 1];
    let heirs = match &turn.host {
        Some(host) => Heirs::ServersOn(host.clone()),
        None if turn_event.authenticated => Heirs::AnyServer,
        None => Heirs::Nobody,
    };
    let is_fruitless = |record: &Record| record.recovery && record.order.is_none();
    let (newest, _) = &latest[0];
    Ok(Heritage {
        actor: Actor::engine_for(&newest.actor, newest.authenticated && turn_event.authenticated),
        revision: newest.revision.unwrap_or_default(),
        heirs,
        fruitless_recoveries: latest.iter().take_while(|(_, record)| is_fruitless(record)).count(),
    })
}
