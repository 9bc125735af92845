//! Brings an earlier backup up to date. It reads only the end of the backup's log, and builds no index there.
//!
//! Erasures are carried over before their events are. So an update that is interrupted leaves nothing that the
//! next one would overlook.

use std::path::PathBuf;

use super::{BATCH_BYTES, Backup, copy_artifacts, copy_log, while_locked};
use crate::contract::EventType;
use crate::ledger::erase::blank;
use crate::ledger::index::digest_hash;
use crate::ledger::last_ack::Ack;
use crate::ledger::log::{Logged, Mark, Place, Reader, damaged, is_damage};
use crate::ledger::replica::extent::Extent;
use crate::ledger::store::despite_erasures;
use crate::ledger::verify::files_required_by;
use crate::ledger::{Filter, HashSet, Ledger};
use crate::value::{Digest, FileKind};
use crate::{Code, Error, Result};

impl Ledger {
    pub(super) fn update_backup(&self, backup: &Ledger) -> Result<Backup> {
        if self.identity() == backup.identity() {
            return Err(no_backup(backup, "is this very ledger"));
        }
        let mut first_found = None;
        let head = despite_erasures(|| {
            while_locked(backup.store(), || {
                let from = self.end_of(backup)?;
                first_found.get_or_insert(from.position);
                let extent = self.replica().extent()?;
                extent.unless_erased(self.copy_after(&extent, from, backup))
            })
        })?;
        let copied = head.position - first_found.unwrap_or(0);
        Ok(Backup {
            ledger: backup.location(),
            events: head.position,
            copied,
            head: head.hash,
            damage: Vec::new(),
        })
    }

    fn copy_after(&self, extent: &Extent, from: Mark, backup: &Ledger) -> Result<Mark> {
        let target = backup.store();
        self.require_files_after(extent, from)?;
        copy_artifacts(extent.store, target, &mut |damage| damage)?;
        let erased = self.erased_after(extent, &from)?;
        if !erased.is_empty() {
            blank(target, &erased)?;
            backup.replica().remove_indexes()?;
        }
        let head = copy_log(extent, from, target, &mut |damage| damage)?;
        backup.replica().note_copied(Ack { position: head.position, hash: head.hash });
        let unwanted = extent.unless_erased(self.artifacts_only_in(backup))?;
        target.forget(&unwanted)?;
        Ok(head)
    }

    /// Fails if this ledger has lost a file that its events after `from` need. With them, the backup would not verify.
    fn require_files_after(&self, extent: &Extent, from: Mark) -> Result<()> {
        let mut found = HashSet::default();
        extent.read(from, |commit, _| {
            for Logged { event, .. } in commit.iter().filter(|logged| !logged.mentions.digests.is_empty()) {
                let mut unchecked = self.read(|projection| files_required_by(event, projection))?;
                while let Some(file) = unchecked.pop() {
                    if !found.insert(file.sha256) {
                        continue;
                    }
                    if !self.has_artifact(&file.sha256)? {
                        return Err(damaged(event.position, file.not_stored()));
                    }
                    if file.kind == FileKind::Folder {
                        unchecked.extend(self.files_of(&file)?);
                    }
                }
            }
            Ok(())
        })?;
        Ok(())
    }

    /// The point after the backup's last whole commit, if this ledger's history begins with the backup's.
    fn end_of(&self, backup: &Ledger) -> Result<Mark> {
        let target = backup.store();
        // An erasure in another process may have replaced the files that this one has open.
        target.generation()?;
        let end = target.end()?;
        let first = Reader::new(target, Mark::default(), end).next_event()?;
        if first.map(|first| first.event.hash) != self.hash_at(1)? {
            return Err(no_backup(backup, "is another ledger"));
        }
        // A line that follows this point in our chain shows that all before it is ours too.
        let near_end = end.saturating_sub(2 * BATCH_BYTES as u64);
        let start = self.read(|projection| projection.block_start_before(near_end))?;
        let mut reader = Reader::new(target, start, end);
        let mut head = None;
        loop {
            match reader.next_commit() {
                Ok(commit) if commit.is_empty() => break,
                Ok(commit) => head = commit.last().map(|last| last.mark()),
                // A power cut in an earlier update may have left holes before lines that did reach the disk.
                Err(error) if is_damage(&error) => break,
                Err(error) => return Err(error),
            }
        }
        let acknowledged = backup.replica().last_ack().position;
        let Some(head) = head.filter(|head| head.position >= acknowledged) else {
            return Err(no_backup(backup, "has gone its own way, or is damaged"));
        };
        if self.hash_at(head.position)? != Some(head.hash) {
            return Err(no_backup(backup, "has events that this ledger lacks"));
        }
        target.sync()?;
        if head.offset < end {
            target.set_aside(head.offset)?;
        }
        Ok(head)
    }

    /// The lines up to `from` that the erasures after it, within the extent, are about. They are in order.
    fn erased_after(&self, extent: &Extent, from: &Mark) -> Result<Vec<Place>> {
        let filter =
            Filter { kind: Some(EventType::Erased), after: Some(from.position), ..Filter::default() };
        let mut erased = Vec::new();
        for erasure in self.log(&filter)?.events {
            let places = self.read(|projection| projection.places_of(&erasure.stream))?;
            if places.iter().any(|place| place.position == erasure.position && place.offset < extent.end) {
                let listed = &erasure.erases[..erasure.erases.partition_point(|at| *at <= from.position)];
                erased.extend(self.read(|projection| projection.places_at(listed))?);
                erased.extend(places.into_iter().filter(|place| place.position <= from.position));
            }
        }
        erased.sort_unstable_by_key(|place| place.position);
        erased.dedup();
        Ok(erased)
    }

    /// The large artifacts that this ledger has given up. One that it has lost, and still names, is not among them.
    fn artifacts_only_in(&self, backup: &Ledger) -> Result<Vec<Digest>> {
        let own: HashSet<_> = self.store().artifacts()?.into_iter().collect();
        let mut surplus = backup.store().artifacts()?;
        surplus.retain(|sha256| !own.contains(sha256));
        if !surplus.is_empty() {
            // This ledger may have lost a folder's own list of files too.
            let named = self.references()?.with_artifacts_of(backup)?.named(&[])?;
            surplus.retain(|sha256| !named.contains(&digest_hash(sha256)));
        }
        Ok(surplus)
    }

    fn hash_at(&self, position: u64) -> Result<Option<Digest>> {
        let filter = Filter { after: Some(position - 1), limit: Some(1), ..Filter::default() };
        Ok(self.log(&filter)?.events.first().map(|event| event.hash))
    }

    /// What tells a ledger from its copies, by whatever path or address it was opened.
    fn identity(&self) -> PathBuf {
        match &self.replica().database {
            Some(database) => database.index.clone(),
            None => self.folder().canonicalize().unwrap_or_else(|_| self.folder().to_owned()),
        }
    }

    fn location(&self) -> String {
        self.database().map_or_else(|| self.folder().display().to_string(), str::to_owned)
    }
}

fn no_backup(found: &Ledger, fault: &str) -> Error {
    Error::new(Code::AlreadyExists, format!("the ledger at {} {fault}", found.location()))
        .with_hint("name a new place, or an earlier backup that has not been written to")
}
