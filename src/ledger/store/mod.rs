//! Where the log's bytes and the large artifacts are kept.

mod attached;
pub(super) mod disk;
mod folder;
pub(super) mod lock;
pub(super) mod owner;
pub(super) mod padding;
mod place;
pub(super) mod postgres;
mod segments;

use std::sync::{Arc, Weak};
use std::{collections::HashSet, io, path::Path, time::Duration};

pub(super) use folder::Folder;
use sha2::{Digest as _, Sha256};

use crate::{Code, Error, Result, contract::Id, value::Digest};

/// The cause of an error whose read an erasure overtook.
#[derive(serde::Serialize)]
struct Overtaken;

/// The cause of an error whose write lost the lock before it began.
#[derive(serde::Serialize)]
struct LockLost;

/// A log of bytes, addressed by offset, and artifacts, addressed by digest.
pub(super) trait Store: Artifacts + Send + Sync {
    /// Keeps every other process from writing until [`Store::unlock`]. Waits are fair, and time out.
    fn lock(&self, purpose: Purpose) -> Result<()>;
    /// Takes the lock for an append, if that and the append need no wait on any other process.
    fn try_lock(&self) -> bool {
        false
    }
    fn unlock(&self);

    /// Fails if the ledger's path no longer leads to this store. [`Store::end`] then fails too.
    fn require_in_place(&self) -> Result<()> {
        Ok(())
    }

    /// The length of the log. Without the lock, its last bytes may not be durable yet.
    fn end(&self) -> Result<u64>;
    /// For a store that never shows a write before it is whole and durable, so that readers need no lock.
    fn durable_tip(&self) -> Option<Result<Tip>> {
        None
    }
    /// How long the current thread may park before it looks for other processes' commits. The store
    /// may unpark it sooner.
    fn watch(&self) -> Duration {
        Duration::from_millis(10)
    }
    /// Reads some bytes at `offset`, and none past the end.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize>;
    /// Makes durable whatever a writer that died has left. Needs the lock.
    fn sync(&self) -> Result<()>;
    /// Adds whole commits, the first event of which has `position`, at `offset`, which is the end.
    /// They are durable on return. After any error but `outcome-unknown`, nothing was added. Needs the lock.
    fn append(&self, offset: u64, position: u64, lines: &[u8]) -> Result<()>;
    /// Moves the bytes from `offset` on out of the log, and keeps them. Needs the lock.
    fn set_aside(&self, offset: u64) -> Result<()>;
    /// Replaces bytes of the log, durably. Even after a crash, each change is whole or absent. They are
    /// in order, and each lies within one line. Needs the lock.
    fn overwrite(&self, changes: &[Overwrite]) -> Result<()>;
    /// A number that starts at 0, and has risen before any reader can see an overwrite. So whatever is
    /// read after taking it under the lock is current for as long as it stays the same. Later reads
    /// see the log as it is now, and no older.
    fn generation(&self) -> Result<u64>;

    /// Stores all of `source`, durably, and returns its digest and length.
    fn put_artifact(&self, source: &mut dyn io::Read) -> Result<(Digest, u64)>;
    /// The same for an artifact that is of no use unless [`Store::keep_attached`] follows.
    fn put_attached(&self, source: &mut dyn io::Read) -> Result<(Digest, u64)> {
        self.put_artifact(source)
    }
    /// Notes, durably, that a commit has taken these attached artifacts.
    fn keep_attached(&self, _artifacts: &[Digest]) -> Result<()> {
        Ok(())
    }
    /// The attached artifacts that no commit took, and whose processes are known to have ended.
    fn abandoned(&self) -> Result<Vec<Digest>> {
        Ok(Vec::new())
    }
    /// Whether an artifact is stored, durably.
    fn has_artifact(&self, sha256: &Digest) -> Result<bool>;
    fn artifacts(&self) -> Result<Vec<Digest>>;
    /// Removes these artifacts, and all that was set aside or left half written, durably. Needs the lock.
    fn forget(&self, artifacts: &[Digest]) -> Result<()>;

    /// Takes the right to drive a run, or says who has it.
    fn hold(&self, run_id: &Id) -> Result<Hold>;
    /// The digests of the ids of runs that are known to have a driver, without trying to take each.
    fn driven(&self) -> Result<HashSet<Digest>> {
        Ok(HashSet::new())
    }
    /// Whether one run has a driver. A [`Store::hold`] at the same instant may be refused.
    fn is_held(&self, run_id: &Id) -> Result<bool> {
        Ok(self.driven()?.contains(&Digest::of(run_id.as_str())))
    }
}

/// All that reading an event needs besides its line.
pub(super) trait Artifacts {
    fn open_artifact(&self, sha256: &Digest) -> Result<Option<Box<dyn io::Read + Send>>>;
}

/// What the log is locked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Read,
    /// One append at most, after which the lock may be gone.
    Append,
    /// Several changes, with no other writer between them.
    Steps,
}

/// The log's end and generation, as of one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Tip {
    pub end: u64,
    pub generation: u64,
}

/// New bytes for as many old ones.
pub(super) struct Overwrite {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

/// The right to drive one run, which ends when this is dropped.
pub struct Hold(Arc<dyn Held>);

/// Has a commit refused with `run-held` unless a [`Hold`] still stands. The default refuses nothing.
#[derive(Clone, Debug, Default)]
pub struct Fence(Option<Weak<dyn Held>>);

trait Held: Send + Sync {
    /// Fails if another process has taken the run. Needs the lock.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl Hold {
    /// Put in a commit, this refuses it once the hold has been lost.
    pub fn fence(&self) -> Fence {
        Fence(Some(Arc::downgrade(&self.0)))
    }
}

impl Fence {
    /// Needs the lock.
    pub(super) fn check(&self) -> Result<()> {
        let Some(held) = &self.0 else { return Ok(()) };
        held.upgrade().ok_or_else(|| Error::new(Code::RunHeld, "the run's driver has let it go"))?.check()
    }
}

/// The store took the lock back before anything was written, so the work may be done again.
fn lock_lost() -> Error {
    Error::new(Code::Busy, "the ledger's lock was lost to a stall or a broken connection")
        .with("lock_lost", true)
        .caused_by(LockLost)
}

pub(super) fn is_lock_lost(error: &Error) -> bool {
    error.cause::<LockLost>().is_some()
}

/// Fails if an erasure has touched the log since `generation`, so that what was read must be read again.
pub(super) fn require_generation(store: &dyn Store, generation: u64) -> Result<()> {
    if store.generation()? == generation {
        return Ok(());
    }
    Err(Error::new(Code::Busy, "an erasure changed the log while it was being read")
        .with("overtaken", true)
        .caused_by(Overtaken))
}

pub(super) fn is_overtaken(error: &Error) -> bool {
    error.cause::<Overtaken>().is_some()
}

/// Repeats `attempt` for as long as erasures overtake it.
pub(super) fn despite_erasures<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(error) if is_overtaken(&error) => {}
            result => return result,
        }
    }
}

/// Copies `source` to `target`, and returns the digest and length of what passed.
pub(super) fn copy_hashing(
    source: &mut dyn io::Read,
    target: &mut dyn io::Write,
) -> io::Result<(Digest, u64)> {
    let mut source = io::BufReader::with_capacity(256 << 10, source);
    let (mut hasher, mut length) = (Sha256::new(), 0);
    loop {
        let bytes = io::BufRead::fill_buf(&mut source)?;
        if bytes.is_empty() {
            return Ok((Digest(hasher.finalize().into()), length));
        }
        hasher.update(bytes);
        target.write_all(bytes)?;
        let taken = bytes.len();
        length += taken as u64;
        io::BufRead::consume(&mut source, taken);
    }
}

/// For `map_err`: "cannot VERB PATH: cause".
pub(super) fn failed<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| Error::io(format_args!("{verb} {}", path.display()), cause)
}

fn no_ledger(place: impl std::fmt::Display) -> Error {
    Error::new(Code::NoLedger, format!("there is no ledger at {place}"))
}
