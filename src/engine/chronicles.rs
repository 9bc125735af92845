//! A cache of the chronicles of the runs that people are looking at, so that looking again costs only the new events.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::contract::{EventType, Id};
use crate::ledger::{Filter, Ledger};
use crate::workflow::run::Chronicle;
use crate::{Result, engine};

/// The runs whose chronicles are kept. Those least recently read go first.
const KEPT_RUNS_MAX: usize = 16;

/// By run, the most recently read first.
#[derive(Default)]
pub(crate) struct Chronicles(Mutex<VecDeque<(Id, Arc<Mutex<Folds>>)>>);

/// One run as it is now, and as it stood at the past position that was last asked for.
#[derive(Default)]
struct Folds {
    present: Option<Chronicle>,
    past: Option<Chronicle>,
}

impl Chronicles {
    /// Looks at a run as it is now, or as it stood at `position`.
    pub fn read<T>(
        &self,
        ledger: &Ledger,
        run_id: &Id,
        position: Option<u64>,
        look: impl FnOnce(&Chronicle) -> T,
    ) -> Result<T> {
        ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
        let folds = self.folds(run_id);
        let mut folds = folds.lock();
        let seen = folds.present.as_ref().map(|present| present.projection.position);
        let erasures =
            Filter { after: seen, kind: Some(EventType::Erased), limit: Some(1), ..Filter::of(run_id) };
        // What has been erased from the ledger must not live on here.
        if seen.is_none() || !ledger.log(&erasures)?.events.is_empty() {
            *folds = Folds::default();
        }
        let slot = if position.is_some() { &mut folds.past } else { &mut folds.present };
        let kept =
            slot.take().filter(|kept| position.is_none_or(|position| kept.projection.position <= position));
        Ok(look(slot.insert(engine::chronicle(ledger, run_id, kept, position)?)))
    }

    fn folds(&self, run_id: &Id) -> Arc<Mutex<Folds>> {
        let mut kept = self.0.lock();
        let found = kept.iter().position(|(id, _)| id == run_id).and_then(|index| kept.remove(index));
        let folds = found.map(|(_, folds)| folds).unwrap_or_default();
        kept.push_front((run_id.clone(), folds.clone()));
        kept.truncate(KEPT_RUNS_MAX);
        folds
    }
}
