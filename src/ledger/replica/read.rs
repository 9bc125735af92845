//! Reads: each sees every commit that any process acknowledged before it began, and waits for no sync.
//!
//! The latest view will do if it reaches the log's end, or if our own writer has the lock. Otherwise another
//! process has written. A database shows only durable commits. In a folder, the note of the last acknowledged
//! commit says how much is durable, and a process that has the lock has acknowledged nothing beyond it.
//!
//! A read does wait for the lock if it is a process's first, since the note may lag after a power cut. It also
//! waits for an erasure, and if there is no note.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Replica, State};
use crate::contract::EventType;
use crate::ledger::last_ack::Ack;
use crate::ledger::log::Logged;
use crate::ledger::projection::{Projection, Projector, is_timeout, needs_index};
use crate::ledger::store::{Purpose, Tip, despite_erasures, is_overtaken};
use crate::{Code, Error, Result};

/// How often a reader that waits to catch up looks whether another thread has done it. That thread may
/// keep the state for a sync afterwards.
const RECHECK_PAUSE: Duration = Duration::from_millis(1);

impl Replica {
    /// Answers a query from one view. If an erasure overtakes the query, it is asked again.
    pub fn read<T>(self: &Arc<Self>, mut query: impl FnMut(&mut Projection) -> Result<T>) -> Result<T> {
        despite_erasures(|| {
            let mut projection = self.caught_up()?.read(Some(self.timeout));
            let generation = projection.root.generation;
            let answer = query(&mut projection);
            projection.finish();
            self.wake_indexer();
            if answer.as_ref().is_err_and(is_overtaken) {
                let mut state = self.state()?;
                if self.projector().generation == generation {
                    self.restart(&mut state, generation);
                }
            }
            answer
        })
    }

    /// The same, unless that takes catching up, the index or a database's answer.
    pub fn read_memory<T>(&self, query: impl FnOnce(&mut Projection) -> Result<T>) -> Option<Result<T>> {
        if self.database.is_some() {
            return None;
        }
        let goal = self.goal().ok()??;
        let mut projection = self.projector_reaching(goal)?.read(None);
        let answer = query(&mut projection);
        projection.finish();
        match answer {
            Err(error) if needs_index(&error) => None,
            answer => Some(answer),
        }
    }

    /// Fails if the log cannot be read. Another process that keeps a lock is no failure, and is not waited for.
    pub fn check_health(self: &Arc<Self>) -> Result<()> {
        if let Some(goal) = self.goal()? {
            if self.projector_reaching(goal).is_some() {
                return Ok(());
            }
            let Some(mut state) = self.state.try_lock() else { return Ok(()) };
            match self.catch_up_beside_writers(&mut state, goal, Duration::ZERO) {
                Ok(Some(_)) => return Ok(()),
                Err(error) if is_timeout(&error) => return Ok(()),
                Ok(None) | Err(_) => {}
            }
        }
        self.caught_up().map(drop)
    }

    fn caught_up(self: &Arc<Self>) -> Result<Arc<Projector>> {
        if let Some(goal) = self.goal()? {
            let began_at = Instant::now();
            loop {
                if let Some(projector) = self.projector_reaching(goal) {
                    return Ok(projector);
                }
                let Some(mut state) = self.state.try_lock_for(RECHECK_PAUSE) else { continue };
                let timeout = self.timeout.saturating_sub(began_at.elapsed());
                match self.catch_up_beside_writers(&mut state, goal, timeout)? {
                    Some(projector) => return Ok(projector),
                    None => break,
                }
            }
        }
        let _locked = self.lock(Purpose::Read, self.timeout)?;
        Ok(self.projector())
    }

    /// How far a view must reach to be current. `None` if only a read under the lock can tell.
    fn goal(&self) -> Result<Option<Tip>> {
        let is_appending = self.is_appending.load(Ordering::Acquire);
        let Some(projector) = self.started_projector() else { return Ok(None) };
        let generation = projector.generation;
        let reached = projector.head().offset;
        if is_appending {
            self.store.require_in_place()?;
            return Ok(Some(Tip { end: reached, generation }));
        }
        let tip = match self.store.durable_tip() {
            Some(tip) => tip?,
            None => Tip { end: self.store.end()?, generation },
        };
        Ok((tip.end >= reached && tip.generation == generation).then_some(tip))
    }

    fn projector_reaching(&self, goal: Tip) -> Option<Arc<Projector>> {
        let is_appending = self.is_appending.load(Ordering::Acquire);
        let projector = self.started_projector()?;
        let is_current = is_appending || projector.head().offset >= goal.end;
        (is_current && projector.generation == goal.generation).then_some(projector)
    }

    /// Catches up without waiting for the log's lock. Returns `None` if it takes the lock after all.
    fn catch_up_beside_writers(
        self: &Arc<Self>,
        state: &mut State,
        goal: Tip,
        timeout: Duration,
    ) -> Result<Option<Arc<Projector>>> {
        let Some(projector) = self.started_projector() else { return Ok(None) };
        let is_current = if projector.generation != goal.generation {
            Ok(false)
        } else if self.database.is_some() {
            let folded = self.fold_unlocked(&projector, goal.end, Ack::default(), timeout, |_| Ok(()));
            folded.map(|()| projector.head().offset >= goal.end)
        } else {
            self.catch_up_with_note(state, &projector, timeout)
        };
        self.wake_indexer();
        match is_current {
            Ok(true) => Ok(Some(projector)),
            Err(error) if is_timeout(&error) => Err(error),
            // An erasure may be the cause of any other failure, so the read under the lock will judge it.
            Ok(false) | Err(_) => Ok(None),
        }
    }

    /// Returns whether the projector has every acknowledged commit of a folder.
    fn catch_up_with_note(
        &self,
        state: &mut State,
        projector: &Arc<Projector>,
        timeout: Duration,
    ) -> Result<bool> {
        // Another process has written, and may have made the note anew.
        state.last_ack.close();
        let Some(ack) = state.last_ack.read() else { return Ok(false) };
        let end = self.store.end()?;
        self.fold_unlocked(projector, end, ack, timeout, refuse_erasure)?;
        let head = projector.head();
        if head.position < ack.position || head.offset > end {
            return Ok(false);
        }
        // What lies beyond the note is being synced or, if nobody has the lock, was left by a writer that died.
        if head.offset < end
            && let Some(_lock) = self.try_lock_log()
        {
            self.catch_up(state, Purpose::Read, timeout)?;
        }
        Ok(true)
    }
}

/// Once a view has an erasure's event, nothing more makes a reader of a folder look at the generation.
fn refuse_erasure(logged: &Logged) -> Result<()> {
    match logged.event.kind {
        EventType::Erased => Err(Error::new(Code::Erased, "an erasure is folded only under the lock")),
        _ => Ok(()),
    }
}
