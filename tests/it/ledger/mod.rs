//! The ledger, through the library's public interface. `postgres` runs these tests again in a database.

mod agenda;
mod approval_rules;
mod approvers;
mod artifacts;
mod clock;
mod faults;
mod fold;
mod holds;
mod properties;
mod recovery;
mod rules;
mod sharing;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jobledger::contract::{Action, Actor, Capability, Command, Id, Outcome, Policy, Status};
use jobledger::ledger::{Commit, Ledger, Options};
use jobledger::value::{Edit, Time, from_value};
use jobledger::{Code, Error, Result};
use serde_json::{Value, json};

/// A URL that ends in `schema=`. If it is set, each ledger is a new schema there.
pub const DATABASE_VARIABLE: &str = "JOBLEDGER_TEST_DATABASE";

/// A ledger in a temporary folder, whose clock moves only when the test moves it.
struct Desk {
    ledger: Ledger,
    site: Site,
}

/// The folder of a ledger, which outlasts the handles on it.
struct Site {
    folder: tempfile::TempDir,
    /// The folder, or a database's URL.
    location: PathBuf,
    /// The `.jobledger` folder.
    own: PathBuf,
    clock: Arc<AtomicI64>,
}

impl Site {
    fn options(&self) -> Options {
        let clock = self.clock.clone();
        let clock = Arc::new(move || Time::from_micros(clock.load(Ordering::Relaxed)));
        Options { clock, state_folder: Some(self.folder.path().into()), ..Options::default() }
    }

    /// A handle that shares no memory or lock with any other, as another process's would not.
    fn handle(&self) -> Ledger {
        Ledger::open_with(&self.location, self.options()).unwrap()
    }

    fn open(self) -> Desk {
        Desk { ledger: self.handle(), site: self }
    }

    fn move_clock(&self, seconds: i64) {
        self.clock.fetch_add(seconds * 1_000_000, Ordering::Relaxed);
    }

    /// A path within `.jobledger`.
    fn path(&self, part: &str) -> PathBuf {
        self.own.join(part)
    }

    fn segment(&self) -> PathBuf {
        self.path("log/0000000000000001.jsonl")
    }

    fn delete_index(&self) {
        let (index, gone) = (self.path("index"), tempfile::tempdir_in(self.folder.path()).unwrap());
        // One rename, because a handle may be writing there.
        if index.exists() {
            fs::rename(index, gone.path().join("index")).unwrap();
        }
    }
}

impl Desk {
    fn new() -> Self {
        let clock = Arc::new(AtomicI64::new(1_800_000_000_000_000));
        let folder = tempfile::tempdir().unwrap();
        let schema = |url| PathBuf::from(format!("{url}s{}", rand::random::<u64>()));
        let location = std::env::var(DATABASE_VARIABLE).map_or(folder.path().into(), schema);
        let site = Site { folder, location, own: PathBuf::new(), clock };
        let ledger = Ledger::init_with(&site.location, &actor("aiko"), site.options()).unwrap();
        Self { site: Site { own: ledger.folder().into(), ..site }, ledger }
    }

    /// A desk with the job `j`, which needs approval and is at revision 1.
    fn with_job() -> Self {
        let desk = Self::new();
        desk.create("j", json!({"capability": "label", "inputs": {"topic": "tides"}})).unwrap();
        desk
    }

    fn close(self) -> Site {
        self.site
    }

    fn reopen(self) -> Self {
        self.close().open()
    }

    fn send(&self, command: Command) -> Result<Status> {
        self.ledger.send(&actor("aiko"), command)
    }

    fn commit(&self, commands: impl IntoIterator<Item = Command>) -> Result<jobledger::ledger::Committed> {
        self.ledger.commit(commit_by("aiko", commands))
    }

    fn create(&self, job: &str, contract: Value) -> Result<Status> {
        self.send(Command::create(&id(job), contract, "new"))
    }

    /// Changes a job at its current revision.
    fn edit(&self, job: &str, layer: &str, edit: Edit) -> Result<Status> {
        self.send(Command::append(&id(job), layer, self.status(job).contract_revision, edit, "edit"))
    }

    fn act(&self, job: &str, action: Action) -> Result<Status> {
        self.send(Command::new(&id(job), action, "step"))
    }

    /// Approves and queues a job at its current revision.
    fn queue(&self, job: &str) {
        self.act(job, approve(self.status(job).contract_revision)).unwrap();
        self.act(job, Action::Queue).unwrap();
    }

    fn start(&self, job: &str) {
        self.queue(job);
        self.act(job, Action::Start { revision: self.status(job).contract_revision }).unwrap();
    }

    fn set_policy(&self, policy: Value) -> Result<()> {
        self.ledger.set_policy(&actor("aiko"), from_value::<Policy>(&policy)?, "new policy")
    }

    /// Declares a capability, and returns its pin.
    fn declare(&self, capability: Value) -> String {
        let capability: Capability = from_value(&capability).unwrap();
        self.ledger.declare(&actor("aiko"), capability, "declared").unwrap().to_string()
    }

    fn status(&self, job: &str) -> Status {
        self.ledger.job(&id(job)).unwrap().status
    }

    fn contract(&self, job: &str) -> Value {
        Value::clone(self.ledger.job(&id(job)).unwrap().contract().unwrap())
    }

    /// Adds `count` changes of about 2 KB each to a job. The index is first written after 256 KiB.
    fn lengthen(&self, job: &str, count: u64) {
        self.commit(counting(job, self.status(job).contract_revision, count, 1500)).unwrap();
    }
}

fn id(text: &str) -> Id {
    Id::new(text).unwrap()
}

fn actor(name: &str) -> Actor {
    Actor::local(name).unwrap()
}

fn commit_by(name: &str, commands: impl IntoIterator<Item = Command>) -> Commit {
    commands.into_iter().fold(Commit::new(&actor(name)), Commit::with)
}

fn approve(revision: u64) -> Action {
    Action::Approve { revision, overrule: false }
}

fn succeed() -> Action {
    Action::Finish(Outcome::default())
}

/// The runner's changes to a job from revision `from` on, each with a reason of `reason_bytes`.
fn counting(job: &str, from: u64, count: u64, reason_bytes: usize) -> Vec<Command> {
    let change = |revision| {
        let edit = Edit::set(format!("/audit/count{}", revision % 3), revision);
        Command::append(&id(job), "runner", revision, edit, "x".repeat(reason_bytes))
    };
    (from..from + count).map(change).collect()
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, code: Code) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.code(), code, "{error:?}");
    error
}

/// Every file beneath `folder`, sorted.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}
