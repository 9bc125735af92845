//! Compares the index with a fresh fold of the log.
//!
//! Opening sled changes its files, so the comparison works on a copy. The copy is brought up to the
//! log's end as any process would, and so holds exactly what queries would answer from.

use std::fs;
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use super::{Projection, Projector, next_batch};
use crate::ledger::index::{Answers, Index, Item, Key, Stored};
use crate::ledger::log::{AtPosition, Logged, Reader};
use crate::ledger::store::{Store, disk::RealDisk, failed};
use crate::ledger::temporary::{TempFolder, TempKind};
use crate::{Code, Error, Result};

/// The fold first lets go of what it no longer needs when it holds this many items.
const ITEMS_HELD_MIN: usize = 4096;
/// Nobody else knows of the copy, so there is nobody to wait for.
const NO_WAIT: Duration = Duration::ZERO;

pub(in crate::ledger) struct IndexCopy {
    folder: PathBuf,
    _within: TempFolder,
}

pub(in crate::ledger) struct Comparison {
    pub fresh: Projection,
    /// A fault in the index is reported last, since damage to the log would explain it.
    index: Option<Result<Arc<Index>>>,
    /// The number of items that matched the index and were dropped.
    matched: usize,
    items_held_max: usize,
    _copy: Option<IndexCopy>,
}

impl IndexCopy {
    /// Copies the index in `folder`, if there is one. The copy's temporary folder is noted on `disk`.
    pub fn take(
        folder: &Path,
        store: &dyn Store,
        disk: &Arc<RealDisk>,
        timeout: Duration,
    ) -> Result<Option<Self>> {
        if !Index::exists(folder) {
            return Ok(None);
        }
        let _lock = Index::lock(folder, store, timeout)?;
        let copy = || {
            let within = TempFolder::new(TempKind::Other)?.noted_on(disk);
            let copy = within.path().join("index");
            fs::create_dir(&copy)?;
            // An erasure may have removed it while we waited.
            for entry in walkdir::WalkDir::new(folder.join("db")).into_iter().filter_map(Result::ok) {
                let target = copy.join(entry.path().strip_prefix(folder).expect("it was found there"));
                match entry.file_type().is_dir() {
                    true => fs::create_dir(target)?,
                    false => drop(fs::copy(entry.path(), target)?),
                }
            }
            Ok(Some(Self { folder: copy, _within: within }))
        };
        copy().map_err(failed("make a temporary copy of", folder))
    }

    fn open_at(&self, store: Arc<dyn Store>, generation: u64, end: u64) -> Result<Arc<Index>> {
        let kept = Projector::new(store, self.folder.clone(), generation);
        kept.start_from_index(NO_WAIT)?;
        let index = kept.index.ask(NO_WAIT, |index| Ok(index.clone()))?;
        let answers = index.answers();
        if index.require_tree().is_err() {
            rebuild_under(&kept, &answers, end)?;
        } else if !index.bears_out(&answers) {
            return Err(index_differs_at(kept.head().position));
        }
        catch_up(&kept, end)?;
        Ok(index)
    }
}

impl Comparison {
    /// Starts a fold of the log up to `end`. Without an index, it only folds.
    pub fn new(store: Arc<dyn Store>, copy: Option<IndexCopy>, generation: u64, end: u64) -> Self {
        // It is never published, so its changes are all that it has.
        let fresh = Projector::new(store.clone(), PathBuf::new(), generation).read(None);
        let index = copy.as_ref().map(|copy| copy.open_at(store, generation, end));
        Self { fresh, index, matched: 0, items_held_max: ITEMS_HELD_MIN, _copy: copy }
    }

    pub fn apply(&mut self, logged: &Logged) -> Result<()> {
        if self.fresh.changes.len() >= self.items_held_max {
            self.drop_settled();
            self.items_held_max = ITEMS_HELD_MIN.max(2 * self.fresh.changes.len());
        }
        self.fresh.apply(logged)
    }

    pub fn finish(self) -> Result<()> {
        let Some(index) = self.index.transpose()? else { return Ok(()) };
        let fresh = self.fresh;
        let mut first_wrong = None;
        for (key, slot) in &fresh.changes {
            let is_same = index.has_bytes_of(key, &slot.item, fresh.store())
                || index
                    .get(key, fresh.store())
                    .is_ok_and(|kept| matches!(kept, Some(Stored::Whole(item)) if item == slot.item));
            if !is_same {
                first_wrong =
                    Some(first_wrong.map_or(slot.changed_at, |first: u64| first.min(slot.changed_at)));
            }
        }
        let is_whole = || {
            let root = index.root().is_ok_and(|root| root == fresh.root || fresh.head().position == 0);
            root && index.items().is_ok_and(|items| items == self.matched + fresh.changes.len())
        };
        let wrong = first_wrong.or_else(|| (!is_whole()).then_some(fresh.head().position));
        wrong.map_or(Ok(()), |position| Err(index_differs_at(position)))
    }

    /// A job that already equals its copy in the index has no more events, unless the index is wrong.
    /// Then its next event starts a record that matches nothing.
    fn drop_settled(&mut self) {
        let store = &*self.fresh.projector.store;
        let held = self.fresh.changes.len();
        self.fresh.changes.retain(|key, slot| match (key, &self.index, &slot.item) {
            (Key::Job(_) | Key::Chunk(..), Some(Ok(index)), item) => !index.has_bytes_of(key, item, store),
            (Key::Job(_), _, Item::Record(record)) => {
                !record.job().is_some_and(|job| job.status.phase.is_closed())
            }
            (key, ..) => !matches!(key, Key::Chunk(..)),
        });
        self.matched += held - self.fresh.changes.len();
    }
}

/// Rebuilds a sled that failed, and puts the front's `answers` back over it, since queries still believe those.
///
/// An answer may be ahead of the front's root, so it need not equal what a rebuild gives. It is compared once it
/// has caught up. The rebuild goes on to `end`, because such an answer may refer to items from beyond the root.
fn rebuild_under(kept: &Arc<Projector>, answers: &Answers, end: u64) -> Result<()> {
    // Asking for what fails has the index rebuilt as far as its root.
    kept.index.ask(NO_WAIT, |index| index.require_tree())?;
    if !kept.index.ask(NO_WAIT, |index| index.bears_out_absences(answers))? {
        return Err(index_differs_at(kept.head().position));
    }
    catch_up(kept, end)?;
    kept.index.ask(NO_WAIT, |index| {
        index.put_back(answers);
        index.root().map(|root| kept.start_at(root))
    })
}

/// Folds the log from the projector's head up to `end`, and writes the index.
fn catch_up(kept: &Arc<Projector>, end: u64) -> Result<()> {
    let mut reader = Reader::new(&*kept.store, kept.head(), end);
    while let batch = next_batch(&mut reader, u64::MAX)?
        && !batch.is_empty()
    {
        kept.fold(&batch, NO_WAIT)?;
    }
    kept.update_index(NO_WAIT)
}

pub(in crate::ledger) fn index_differs_at(position: u64) -> Error {
    Error::new(
        Code::Damaged,
        format!("the log is sound, but the index differs from it at position {position}"),
    )
    .with_hint("delete .jobledger/index/db; it is rebuilt from the log")
    .caused_by(AtPosition { position })
}
