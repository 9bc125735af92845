//! Where the log's bytes and the large artifacts are kept: in a folder, or in PostgreSQL.
//!
//! A store knows nothing of events, and uses no other part of the ledger.

mod attached;
pub(super) mod compression;
pub(super) mod database_url;
pub(super) mod disk;
mod folder;
mod holds;
mod location;
pub(super) mod lock;
pub(super) mod owner;
pub(super) mod padding;
#[cfg(feature = "postgres")]
pub(super) mod postgres;
mod segments;
pub(super) mod table;

use std::sync::{Arc, Weak};
use std::{collections::HashSet, io, path::Path, time::Duration};

pub(super) use folder::Folder;
use segments::Seal;
use sha2::{Digest as _, Sha256};

use crate::{Code, Error, Result, contract::Id, value::Digest};

/// Everything that a ledger keeps. Code that needs only one of the jobs takes that job's trait.
pub(super) trait Store:
    Locking + ReadLog + WriteLog + Sealing + WriteArtifacts + Holds + LiveParts + LocalFiles
{
}

impl<T: Locking + ReadLog + WriteLog + Sealing + WriteArtifacts + Holds + LiveParts + LocalFiles> Store
    for T
{
}

/// The lock that admits one writer at a time, among all processes.
pub(super) trait Locking {
    /// Keeps every other process from writing until [`Locking::unlock`]. Waits are fair, and time out.
    fn lock(&self, purpose: Purpose) -> Result<()>;
    /// Takes the lock for an append, if that and the append need no wait on any other process.
    fn try_lock(&self) -> bool {
        false
    }
    fn unlock(&self);
}

/// The log as bytes, addressed by offset. None of this needs the lock.
pub(super) trait ReadLog: Artifacts + Send + Sync {
    /// The length of the log. Without the lock, its last bytes may not be durable yet.
    fn end(&self) -> Result<u64>;
    /// For a store that never shows a write before it is whole and durable, so that readers need no lock.
    fn durable_tip(&self) -> Option<Result<Tip>> {
        None
    }
    /// Reads some bytes at `offset`, and none past the end.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize>;
    /// A number that starts at 0, and has risen before any reader can see an overwrite. So whatever is
    /// read after taking it under the lock is current for as long as it stays the same. Later reads
    /// see the log as it is now, and no older.
    fn generation(&self) -> Result<u64>;
    /// How long the current thread may park before it looks for other processes' commits. The store
    /// may unpark it sooner.
    fn watch(&self) -> Duration {
        Duration::from_millis(10)
    }
}

/// The changes to the log. Each needs the lock, and is durable on return.
pub(super) trait WriteLog {
    /// Makes durable whatever a writer that died has left.
    fn sync(&self) -> Result<()>;
    /// Adds whole commits, the first event of which has `position`, at `offset`, which is the end.
    /// After any error but `outcome-unknown`, nothing was added.
    fn append(&self, offset: u64, position: u64, lines: &[u8]) -> Result<()>;
    /// Moves the bytes from `offset` on out of the log, and keeps them.
    fn set_aside(&self, offset: u64) -> Result<()>;
    /// Replaces bytes of the log. Even after a crash, each change is whole or absent. The changes are in
    /// order, and each lies within one line.
    fn overwrite(&self, changes: &[Overwrite]) -> Result<()>;
}

/// Compressing the parts of the log that take no more appends. It changes nothing that a reader sees.
pub(super) trait Sealing {
    /// Whether there is known to be something to seal. Asking is cheap.
    fn has_unsealed(&self) -> bool {
        false
    }
    /// Needs the lock.
    fn begin_seal(&self) -> Result<Option<Seal<'_>>> {
        Ok(None)
    }
}

/// Large artifacts, addressed by digest. This is all that reading an event needs besides its line.
pub(super) trait Artifacts {
    fn open_artifact(&self, sha256: &Digest) -> Result<Option<Box<dyn io::Read + Send>>>;
}

/// Storing, listing and removing large artifacts. Each change is durable on return.
pub(super) trait WriteArtifacts {
    /// Stores all of `source`, and returns its digest and length.
    fn put_artifact(&self, source: &mut dyn io::Read) -> Result<(Digest, u64)>;
    /// The same for an artifact that is of no use unless [`WriteArtifacts::keep_attached`] follows.
    fn put_attached(&self, source: &mut dyn io::Read) -> Result<(Digest, u64)> {
        self.put_artifact(source)
    }
    /// Notes that a commit has taken these attached artifacts.
    fn keep_attached(&self, _artifacts: &[Digest]) -> Result<()> {
        Ok(())
    }
    /// The attached artifacts that no commit took, and whose processes are known to have ended.
    fn abandoned(&self) -> Result<Vec<Digest>> {
        Ok(Vec::new())
    }
    /// Whether an artifact is stored durably, so that an event may name it.
    fn has_artifact(&self, sha256: &Digest) -> Result<bool>;
    fn artifacts(&self) -> Result<Vec<Digest>>;
    /// The length of an artifact, or 0 if it is not stored.
    fn artifact_length(&self, sha256: &Digest) -> Result<u64>;
    /// Removes these artifacts, and all that was set aside or left half written. Needs the lock.
    fn forget(&self, artifacts: &[Digest]) -> Result<()>;
}

/// Names that one handle at a time can hold, such as the id of a run that it drives.
pub(super) trait Holds {
    /// Takes the hold on a name, or fails with `run-held` and says who has it.
    fn hold_name(&self, name: &str) -> Result<Hold>;
    /// Whether anyone holds a name. Asking keeps nobody from taking it.
    fn is_name_held(&self, name: &str) -> Result<bool>;
    /// The digests of the names that are known to be held, without asking about each.
    fn driven(&self) -> Result<HashSet<Digest>> {
        Ok(HashSet::new())
    }
}

/// The parts of running jobs' output, by name. None of this is durable, or needs the lock.
pub(super) trait LiveParts {
    /// Makes a part, or makes it longer: `bytes` begin with all that it held. Meanwhile a reader may see any
    /// start of them.
    fn write_live(&self, name: &str, bytes: &[u8]) -> Result<()>;
    fn read_live(&self, name: &str) -> Result<Option<Vec<u8>>>;
    fn live_names(&self) -> Result<Vec<String>>;
    /// Removes a part, if it is there.
    fn remove_live(&self, name: &str) -> Result<()>;
}

/// What the index needs in order to keep its files beside the store.
pub(super) trait LocalFiles {
    /// Fails if the ledger's path no longer leads to this store. [`ReadLog::end`] then fails too.
    fn require_in_place(&self) -> Result<()> {
        Ok(())
    }
    /// The disk through which to reach the files in `folder`, which exists.
    fn disk_for(&self, folder: &Path) -> io::Result<Arc<dyn disk::Disk>> {
        Ok(Arc::new(disk::RealDisk::at(folder)?))
    }
}

/// The cause of an error whose read an erasure overtook.
#[derive(serde::Serialize)]
struct Overtaken;

/// The cause of an error whose write lost the lock before it began.
#[derive(serde::Serialize)]
struct LockLost;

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

impl Overwrite {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// Makes the part of the change that falls within `stretch`, which begins at the offset `start`.
    fn apply(&self, stretch: &mut [u8], start: u64) {
        let new = self.bytes.iter().skip(start.saturating_sub(self.offset) as usize);
        for (old, new) in stretch.iter_mut().skip(self.offset.saturating_sub(start) as usize).zip(new) {
            *old = *new;
        }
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

fn held_by(name: &str, holder: &str) -> Error {
    match Id::new(name) {
        Ok(run_id) => Error::new(Code::RunHeld, format!("run {run_id} is being driven by {holder}"))
            .with("run_id", run_id),
        Err(_) => Error::new(Code::RunHeld, format!("`{name}` is held by {holder}")),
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
pub(super) fn require_generation(store: &dyn ReadLog, generation: u64) -> Result<()> {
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
    let mut hasher = Sha256::new();
    let mut length = 0;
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

/// Copies a stored artifact, and fails if it is not what its name says.
pub(super) fn copy_checked(
    mut source: Box<dyn io::Read + Send>,
    sha256: &Digest,
    target: &mut dyn io::Write,
) -> Result<u64> {
    let (found, length) = copy_hashing(&mut source, target)
        .map_err(|cause| Error::io(format_args!("copy the artifact {sha256}"), cause))?;
    if found == *sha256 { Ok(length) } else { Err(changed(sha256)) }
}

pub(super) fn changed(sha256: &Digest) -> Error {
    Error::new(Code::Damaged, format!("the artifact {sha256} has changed")).with("sha256", sha256)
}

/// For `map_err`: "cannot VERB PATH: cause".
pub(super) fn failed<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| Error::io(format_args!("{verb} {}", path.display()), cause)
}

fn no_ledger(place: impl std::fmt::Display) -> Error {
    Error::new(Code::NoLedger, format!("there is no ledger at {place}"))
}
