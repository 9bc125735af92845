//! Backup: a copy from one store to another, byte for byte, while writers carry on.

mod update;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::last_ack::Ack;
use super::log::{Mark, is_damage};
use super::replica::extent::Extent;
use super::store::{Folder, Purpose, Store, changed, despite_erasures, failed};
use super::{HashSet, Ledger, TempFolder, TempKind, database, own_folder};
use crate::{Code, Error, Result, value::Digest};

/// The log is copied in writes of about this size.
const BATCH_BYTES: usize = 4 << 20;

/// A copy that was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backup {
    /// The copy's own `.jobledger` folder, or its database's URL without the password.
    pub ledger: String,
    /// The events that it holds.
    pub events: u64,
    /// Those of them that an earlier backup had not copied.
    pub copied: u64,
    /// The hash of the last event that was copied.
    pub head: Digest,
    /// For a salvage: the damage that was left behind, and what the copy lacks because of it.
    pub damage: Vec<Error>,
}

/// What to do on meeting damage.
#[derive(Clone, Copy, PartialEq)]
enum OnDamage {
    Fail,
    KeepWhatIsSound,
}

impl Ledger {
    /// Copies the ledger, as of one commit, into `folder` or to a `postgres://` URL. A new copy appears only once
    /// it is durable and has verified. An earlier backup there gets what is new, and loses what has been erased.
    pub fn backup(&self, folder: impl AsRef<Path>) -> Result<Backup> {
        match Ledger::open_with(&folder, self.inner.options.clone()) {
            Err(error) if error.code() == Code::NoLedger => {
                despite_erasures(|| self.copy_to(folder.as_ref(), OnDamage::Fail))
            }
            earlier => self.update_backup(&earlier?),
        }
    }

    /// Like [`Ledger::backup`], for a damaged ledger: it copies the commits before the damage, and the
    /// artifacts that are sound.
    pub fn salvage(&self, folder: impl AsRef<Path>) -> Result<Backup> {
        despite_erasures(|| self.copy_to(folder.as_ref(), OnDamage::KeepWhatIsSound))
    }

    fn copy_to(&self, location: &Path, on_damage: OnDamage) -> Result<Backup> {
        let Some(address) = database::address(location)? else {
            return self.copy_to_folder(location, on_damage);
        };
        let fill = |draft| self.fill(draft, address.to_string(), on_damage);
        database::create_filled(&address, self.inner.options.clone(), fill)
    }

    fn copy_to_folder(&self, folder: &Path, on_damage: OnDamage) -> Result<Backup> {
        let folder = own_folder(folder)?;
        let draft = self.draft_beside(&folder)?;
        let options = self.inner.options.clone();
        Folder::create(draft.path())?;
        let target = Arc::new(Folder::open(draft.path(), options.patience)?);
        let copy = Ledger::on(target, draft.path().to_owned(), options)?;
        let backup = self.fill(copy, folder.display().to_string(), on_damage)?;

        fs::rename(draft.path(), &folder).map_err(failed("create", &folder))?;
        let parent = fs::File::open(folder.with_file_name(""));
        parent.and_then(|parent| parent.sync_all()).map_err(failed("sync", &folder))?;
        Ok(backup)
    }

    /// Fills and verifies `draft`, which is empty and is to become `ledger`.
    fn fill(&self, draft: Ledger, ledger: String, on_damage: OnDamage) -> Result<Backup> {
        let extent = self.replica().extent()?;
        let mut damage = Vec::new();
        let mut note = |result: Result<()>| match result {
            Err(error) if on_damage != OnDamage::Fail && is_damage(&error) => {
                damage.push(error);
                Ok(())
            }
            result => result,
        };
        let target = draft.store();
        let copied = while_locked(target, || {
            copy_artifacts(extent.store, target, &mut note)?;
            copy_log(&extent, Mark::default(), target, &mut note)
        });
        let head = extent.unless_erased(copied)?;
        draft.replica().note_copied(Ack { position: head.position, hash: head.hash });
        note(draft.verify().map(drop))?;
        Ok(Backup { ledger, events: head.position, copied: head.position, head: head.hash, damage })
    }

    /// A folder that can become `folder`, and is as private as this ledger.
    fn draft_beside(&self, folder: &Path) -> Result<TempFolder> {
        if folder.symlink_metadata().is_ok() {
            return Err(Error::new(
                Code::AlreadyExists,
                format!("there is already a ledger at {}", folder.display()),
            )
            .with_hint("name a new folder"));
        }
        let parent = folder.with_file_name("");
        let resolved = |path: &Path| path.canonicalize().ok();
        let nearest = parent.ancestors().find_map(resolved);
        if nearest.zip(resolved(self.folder())).is_some_and(|(nearest, own)| nearest.starts_with(own)) {
            return Err(Error::new(Code::BadInput, "a backup cannot lie inside the ledger's own folder")
                .with_hint("name a folder elsewhere, best on another disk"));
        }
        let make = || {
            fs::create_dir_all(&parent)?;
            let mode = fs::metadata(self.folder())?.permissions().mode() | 0o700;
            TempFolder::new_in(&parent, TempKind::Backup, mode).map(|draft| draft.noted_in(self))
        };
        make().map_err(failed("write in", &parent))
    }
}

fn while_locked<T>(target: &dyn Store, work: impl FnOnce() -> Result<T>) -> Result<T> {
    target.lock(Purpose::Steps)?;
    let done = work();
    target.unlock();
    done
}

/// Copies the large artifacts that the target lacks. `note` may let damage pass, here and below.
fn copy_artifacts(
    source: &dyn Store,
    target: &dyn Store,
    note: &mut dyn FnMut(Result<()>) -> Result<()>,
) -> Result<()> {
    let artifacts = source.artifacts()?;
    let present: HashSet<_> = target.artifacts()?.into_iter().collect();
    for sha256 in artifacts.iter().filter(|sha256| !present.contains(sha256)) {
        let Some(mut file) = source.open_artifact(sha256)? else { continue };
        let (found, _) = target.put_artifact(&mut file)?;
        if found != *sha256 {
            target.forget(Some(found).filter(|found| !artifacts.contains(found)).as_slice())?;
            note(Err(changed(sha256)))?;
        }
    }
    Ok(())
}

/// Copies the commits after `from`, where the target ends, and returns the point after the last.
fn copy_log(
    source: &Extent,
    from: Mark,
    target: &dyn Store,
    note: &mut dyn FnMut(Result<()>) -> Result<()>,
) -> Result<Mark> {
    let mut written = from;
    let mut head = from;
    let mut batch = Vec::new();
    let read = source.read(from, |commit, lines| {
        if batch.len() >= BATCH_BYTES {
            append(target, &written, &batch)?;
            batch.clear();
            written = head;
        }
        batch.extend_from_slice(lines);
        head = commit.last().map_or(head, |last| last.mark());
        Ok(())
    });
    // With no sound commit there is nothing to salvage.
    if head.position == 0 {
        read.map(drop)?
    } else {
        note(read.map(drop))?
    }
    append(target, &written, &batch).map(|()| head)
}

/// Seals as it goes, so that the copy never needs much more room than it ends with.
fn append(target: &dyn Store, after: &Mark, lines: &[u8]) -> Result<()> {
    if !lines.is_empty() {
        target.append(after.offset, after.position + 1, lines)?;
    }
    while target.has_unsealed()
        && let Some(seal) = target.begin_seal()?
    {
        seal.complete()?;
    }
    Ok(())
}
