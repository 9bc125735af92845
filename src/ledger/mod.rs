//! The ledger: a hash-chained log that is the only truth, and projections that answer queries.
//!
//! Any number of processes share one ledger by one protocol: lock, catch up with the log, decide,
//! append, sync, publish, unlock. Nothing is acknowledged, readable or delivered before its sync.
//!
//! The layers are `store`, `log`, `index`, `projection`, `replica` and `writer`, and each uses only those before
//! it. The other files put methods on [`Ledger`], or are small parts of one layer.

mod agent_homes;
mod artifacts;
mod attachments;
mod audit;
mod background;
mod backup;
mod calls;
mod cursors;
#[cfg_attr(not(feature = "postgres"), path = "no_database.rs")]
mod database;
mod erase;
mod expiry;
mod find;
mod follow;
mod grants;
mod index;
pub(crate) mod key_files;
mod last_ack;
mod list;
mod live;
mod log;
mod merkle;
mod projection;
mod proof;
mod query;
mod random;
mod references;
mod replica;
#[cfg(feature = "engine")]
mod search;
#[cfg(test)]
mod simulation;
mod store;
mod temporary;
#[cfg(test)]
mod tests;
mod uploads;
mod usage;
mod verify;
mod write;
mod writer;

use std::borrow::Borrow;
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

pub use artifacts::*;
pub use attachments::Attachments;
pub use audit::{Filter, Page};
pub use backup::Backup;
pub use erase::{Erasure, KeepCause, Kept, Pruning, Strays};
pub use find::{ListFilter, ListedJob, ListedRun, Spent};
pub use follow::Follower;
pub(crate) use grants::Declaration;
pub use index::{JobSummary, RunSummary};
pub use list::{AwakeRun, Listing, Offers, TimedJob};
pub(crate) use list::{CallSearch, RunSearch};
pub(crate) use live::{CONTEXT_BYTES, LivePiece, LiveWriter, live_key};
pub use proof::{
    Attested, Checkpoint, Claims, ConsistencyProof, PublicKey, Receipt, SigningKey, UnsignedReceipt,
};
pub use query::{At, Blame, FieldChange};
pub(crate) use references::{Inheritance, References};
#[cfg(feature = "engine")]
pub use search::{Hit, HitKind, HitPage};
pub(crate) use store::database_url::{is_database_url, may_name_database, opens_database};
pub use store::{Fence, Hold};
pub(crate) use temporary::{TempFolder, TempKind, remove_folder};
pub use usage::{Dimension, Outcomes, Usage, UsageGroup, UsageTotals};
pub use verify::Verified;
pub use writer::{Commit, Committed, RunWrite, Write, Written};

use crate::contract::{Actor, Id};
use crate::{Code, Error, Result, value::Time};
use projection::Projection;
use replica::{Database, Replica};
use store::Store;
use writer::Writer;

/// The name of a ledger's own folder.
pub(crate) const FOLDER: &str = ".jobledger";

/// A handle on a ledger. Clones share one writer and one memory, so open a ledger once per process.
///
/// ```
/// use jobledger::contract::{Actor, Command, Id};
/// use jobledger::ledger::{At, Ledger};
/// use jobledger::value::Edit;
/// use serde_json::json;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let actor = Actor::local("planner")?;
/// let job = Id::new("episode-12")?;
/// let ledger = Ledger::init(folder.path(), &actor)?;
/// ledger.send(&actor, Command::create(&job, json!({"capability": "write_script"}), "new episode"))?;
///
/// let topic = Edit::set("/inputs/topic", "tides");
/// let status = ledger.send(&actor, Command::append(&job, "materializer", 1, topic, "topic chosen"))?;
/// assert_eq!(status.contract_revision, 2);
/// assert!(ledger.job_at(&job, At::Revision(1))?.contract()?.get("inputs").is_none());
/// # Ok::<(), jobledger::Error>(())
/// ```
#[derive(Clone)]
pub struct Ledger {
    inner: Arc<Inner>,
}

/// Settings for a handle. The defaults suit nearly everyone.
#[derive(Clone)]
pub struct Options {
    /// The clock that dates events, and that tokens and leases are judged by.
    pub clock: Arc<dyn Fn() -> Time + Send + Sync>,
    /// How long to wait for another process before giving up with `busy`.
    pub patience: Duration,
    /// Where this machine keeps its folder for each ledger in PostgreSQL. `None` is `jobledger` in
    /// `$XDG_STATE_HOME` or `~/.local/state`.
    pub state_folder: Option<PathBuf>,
}

/// Every event is looked up several times, and the default hasher would show in a profile.
type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
type HashSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;

/// What all clones of a handle share. The background threads do not hold it, so it can stop them when dropped.
struct Inner {
    replica: Arc<Replica>,
    writer: Arc<Writer>,
    options: Options,
    last_live_sweep: live::LastSweep,
}

impl Ledger {
    /// Opens the ledger in `folder`, or at a `postgres://` URL, making it first if there is none.
    pub fn init(folder: impl AsRef<Path>, actor: &Actor) -> Result<Self> {
        Self::init_with(folder, actor, Options::default())
    }

    /// Like [`Ledger::init`], with other settings.
    pub fn init_with(folder: impl AsRef<Path>, actor: &Actor, options: Options) -> Result<Self> {
        if let Some(address) = database::address(folder.as_ref())? {
            return database::init(&address, actor, options);
        }
        store::Folder::create(&own_folder(folder.as_ref())?)?;
        let ledger = Self::open_with(folder, options)?;
        // The first commit to an empty log writes the event that names the ledger.
        ledger.commit(Commit::new(actor))?;
        Ok(ledger)
    }

    /// Opens the ledger in `folder`, which is a `.jobledger` folder or holds one, or at a `postgres://`
    /// URL. It never makes one.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(folder, Options::default())
    }

    /// Like [`Ledger::open`], with other settings.
    pub fn open_with(folder: impl AsRef<Path>, options: Options) -> Result<Self> {
        if let Some(address) = database::address(folder.as_ref())? {
            return database::open(&address, options);
        }
        let folder = own_folder(folder.as_ref())?;
        Self::on(Arc::new(store::Folder::open(&folder, options.patience)?), folder, options)
    }

    /// The ledger in `store`, with its index under `folder`.
    fn on(store: Arc<dyn Store>, folder: PathBuf, options: Options) -> Result<Self> {
        Self::new(store, folder, None, options)
    }

    fn new(
        store: Arc<dyn Store>,
        folder: PathBuf,
        database: Option<Database>,
        options: Options,
    ) -> Result<Self> {
        let replica = Replica::new(store, folder, database, options.patience)?;
        let writer = Writer::new(replica.clone(), options.clock.clone());
        Ok(Self { inner: Arc::new(Inner { replica, writer, options, last_live_sweep: Default::default() }) })
    }

    /// Opens the nearest ledger in `start` or a folder above it, as git finds a repository.
    pub fn find(start: impl AsRef<Path>) -> Result<Self> {
        let start = absolute(start.as_ref())?;
        let found = start.ancestors().find(|folder| folder.join(FOLDER).is_dir());
        Self::open(found.ok_or_else(|| {
            Error::new(Code::NoLedger, format!("there is no ledger in {} or above it", start.display()))
        })?)
    }

    /// The database's URL without its password, if the ledger is in PostgreSQL.
    pub fn database(&self) -> Option<&str> {
        self.replica().database.as_ref().map(|database| database.url.as_str())
    }

    /// The ledger's own `.jobledger` folder. For a database it is this machine's, and holds no record.
    pub fn folder(&self) -> &Path {
        &self.replica().folder
    }

    /// The folder that holds the ledger and its `jobledger.yaml`.
    pub fn root(&self) -> &Path {
        self.folder().parent().unwrap_or(self.folder())
    }

    /// Fails with `ledger-moved` unless [`Ledger::folder`] still leads to this ledger. Ask before making
    /// anything at a path that was derived from it.
    pub(crate) fn require_in_place(&self) -> Result<()> {
        self.store().require_in_place()
    }

    /// The time by this handle's clock.
    pub fn now(&self) -> Time {
        (self.inner.options.clock)()
    }

    fn replica(&self) -> &Arc<Replica> {
        &self.inner.replica
    }

    fn store(&self) -> &dyn Store {
        &*self.inner.replica.store
    }

    /// Answers a query from one view. It may be asked more than once.
    fn read<T>(&self, query: impl FnMut(&mut Projection) -> Result<T>) -> Result<T> {
        self.replica().read(query)
    }

    /// Answers a query on this thread if memory can, and on a blocking thread otherwise.
    async fn read_async<A, T>(
        &self,
        argument: &A,
        query: impl Fn(&mut Projection, &A) -> Result<T> + Send + 'static,
    ) -> Result<T>
    where
        A: ToOwned<Owned: Send> + ?Sized + 'static,
        T: Send + 'static,
    {
        // A caller who polls in a loop must not keep other tasks from running.
        tokio::task::coop::consume_budget().await;
        if let Some(answer) = self.replica().read_memory(|projection| query(projection, argument)) {
            return answer;
        }
        let argument = argument.to_owned();
        self.on_thread(move |ledger| ledger.read(|projection| query(projection, argument.borrow()))).await
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ledger = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&ledger)).await;
        done.map_err(|cause| Error::io("read the ledger", cause))?
    }

    /// Makes this process the run's one driver until the hold is dropped or the process ends. In
    /// PostgreSQL a process that falls silent loses it too, which [`Hold::fence`] guards against.
    pub fn hold_run(&self, run_id: &Id) -> Result<Hold> {
        self.store().hold_name(run_id.as_str())
    }

    /// Whether any process holds the run now. It writes nothing, and takes the run from nobody.
    pub fn has_driver(&self, run_id: &Id) -> Result<bool> {
        self.store().is_name_held(run_id.as_str())
    }

    /// Like [`Ledger::hold_run`], for a name that no run can have, such as one with a space.
    pub(crate) fn hold_name(&self, name: &str) -> Result<Hold> {
        self.store().hold_name(name)
    }

    /// Whether any process holds the name now.
    pub(crate) fn is_name_held(&self, name: &str) -> Result<bool> {
        self.store().is_name_held(name)
    }

    /// Tells which runs are known to have a driver now. Only a database knows of any.
    pub(crate) fn driven_runs(&self) -> Result<impl Fn(&Id) -> bool + use<>> {
        let driven = self.store().driven()?;
        Ok(move |run_id: &Id| driven.contains(&crate::value::Digest::of(run_id.as_str())))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            clock: Arc::new(|| chrono::Utc::now().into()),
            patience: Duration::from_secs(60),
            state_folder: None,
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.writer.close();
        self.replica.close();
    }
}

impl TempFolder {
    /// Lets an erasure in `ledger` find the folder, should this process be killed.
    pub fn noted_in(self, ledger: &Ledger) -> Self {
        self.noted_on(&ledger.replica().disk)
    }
}

impl std::fmt::Debug for Ledger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Ledger").field(&self.folder()).finish()
    }
}

fn own_folder(folder: &Path) -> Result<PathBuf> {
    // It is not quoted, since it may hold a password.
    let name = folder.to_string_lossy();
    if name.contains("://") || may_name_database(&name) {
        return Err(Error::new(Code::BadInput, "that address does not name a ledger's own storage")
            .with_hint("name a folder, or a database as postgres://USER@HOST/DATABASE"));
    }
    absolute(folder).map(|folder| if folder.ends_with(FOLDER) { folder } else { folder.join(FOLDER) })
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(store::failed("find", path))
}
