//! What readers and writers do while a sync is under way, a lock is kept, or the disk is full.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use super::store::disk::{Disk, DiskFile, RealDisk};
use super::store::{Folder, padding::PADDING, padding::Padder};
use super::{At, Commit, FOLDER, Filter, Ledger, Listing, Options, Strays};
use crate::contract::{Action, Actor, Command, Id};
use crate::{Code, Result, value::Edit};

/// A ledger with the job `j` at revision 1, on a disk that the test controls.
struct Fixture {
    ledger: Ledger,
    faults: Arc<Faults>,
    root: tempfile::TempDir,
}

/// Says whether the disk has no room for a write of these bytes to this file.
type IsFull = fn(&Path, &[u8]) -> bool;

#[derive(Default)]
struct Faults {
    /// The log's next sync says on the first channel that it has begun, and ends when the second is closed.
    stall: Mutex<Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>>,
    is_full: Mutex<Option<IsFull>>,
    refused_writes: Mutex<usize>,
    /// A sync takes this long, and does nothing.
    sync_time: Mutex<Duration>,
    last_synced_by: Mutex<Option<ThreadId>>,
}

struct FaultyDisk(RealDisk, Arc<Faults>);

struct FaultyFile(Arc<dyn DiskFile>, PathBuf, Arc<Faults>);

#[test]
fn no_read_waits_for_a_sync_or_sees_what_it_has_not_made_durable() {
    let fixture = Fixture::new();
    let other = fixture.other_process();
    assert_eq!(revision(&other), 1);
    // The other process has yet to see this commit when the next one stalls.
    fixture.ledger.commit(append(1)).unwrap();
    let stalled = fixture.stall(append(2).with(create("new")));

    for ledger in [&fixture.ledger, &other] {
        assert_eq!(revision(ledger), 2);
        assert_eq!(ledger.job_at(&id("j"), At::Revision(1)).unwrap().revision(), 1);
        assert_eq!(ledger.job(&id("new")).unwrap_err().code(), Code::UnknownJob);
        assert_eq!(ledger.jobs(&Listing::default(), |_, _| true).unwrap().len(), 1);
        assert_eq!(ledger.log(&Filter::default()).unwrap().events.len(), 3);
        ledger.replica().check_health().unwrap();
    }
    assert_eq!(without_thread(fixture.ledger.job_async(&id("j"))).unwrap().revision(), 2);

    stalled().unwrap();
    assert_eq!([revision(&fixture.ledger), revision(&other)], [3, 3]);
}

#[test]
fn a_reader_beside_a_writer_sees_a_commit_whose_own_writer_died_before_noting_it() {
    let fixture = Fixture::new();
    let reader = fixture.other_process();
    assert_eq!(revision(&reader), 1);
    let note = fixture.ledger.folder().join("acknowledged");
    let earlier = std::fs::read(&note).unwrap();
    let keyed = || change(1).with_key("k");
    fixture.ledger.send(&actor(), keyed()).unwrap();
    std::fs::write(&note, earlier).unwrap();

    fixture.other_process().send(&actor(), keyed()).unwrap();
    let _lock = fixture.keep("lock");
    assert_eq!(revision(&reader), 2);
}

#[test]
fn a_writer_finds_the_note_that_another_has_made_anew() {
    let fixture = Fixture::new();
    std::fs::remove_file(fixture.ledger.folder().join("acknowledged")).unwrap();
    let other = fixture.other_process();
    other.commit(append(1)).unwrap();
    assert_eq!(revision(&fixture.ledger), 2);
    fixture.ledger.commit(append(2)).unwrap();
    let _lock = fixture.keep("lock");
    assert_eq!(revision(&other), 3);
}

#[test]
fn a_task_syncs_on_its_own_thread_only_if_it_is_alone_and_the_disk_is_quick() {
    let fixture = Fixture::new();
    let ledger = &fixture.ledger;
    let synced_here = || *fixture.faults.last_synced_by.lock() == Some(thread::current().id());
    let next = || ledger.commit_async(append(revision(ledger)));
    // A busy machine can make any one append look slow.
    let is_ever_alone = || (0..1000).any(|_| wait(next()).is_ok() && synced_here());
    assert!(is_ever_alone());

    let pair_is_handed_over = |round| {
        let other = ledger.commit_async(Commit::new(&actor()).with(create(&format!("other-{round}"))));
        wait(async { tokio::try_join!(biased; next(), other) }).unwrap();
        !synced_here()
    };
    assert!((0..8).any(pair_is_handed_over));
    assert!(is_ever_alone());

    *fixture.faults.sync_time.lock() = Duration::from_millis(2);
    wait(next()).unwrap();
    for _ in 0..10 {
        wait(next()).unwrap();
        assert!(!synced_here());
    }
}

#[test]
fn a_query_keeps_its_view_while_commits_are_published() {
    let fixture = Fixture::new();
    let seen = fixture.ledger.read(|projection| {
        for revision in 1..100 {
            fixture.ledger.commit(append(revision))?;
        }
        Ok((projection.head().position, projection.job(&id("j"))?.revision()))
    });
    assert_eq!(seen.unwrap(), (2, 1));
    assert_eq!(fixture.ledger.job_at(&id("j"), At::Revision(70)).unwrap().revision(), 70);
}

#[test]
fn whatever_memory_can_answer_goes_on_while_another_process_keeps_the_index() {
    let fixture = Fixture::indexed();
    let ledger = fixture.other_process();
    ledger.commit(append(301)).unwrap();
    let index = fixture.keep("index/lock");

    // Only the index knows that the id is free.
    let created = ledger.submit(Commit::new(&actor()).with(create("new")));
    let cancelled = ledger.submit(Commit::new(&actor()).with(Command::new(&id("new"), Action::Cancel, "no")));
    assert_eq!(ledger.commit(append(302)).unwrap().position, 304);
    assert_eq!(revision(&ledger), 303);
    ledger.replica().check_health().unwrap();

    drop(index);
    assert_eq!([wait(created).unwrap().position, wait(cancelled).unwrap().position], [305, 306]);
}

#[test]
fn health_does_not_wait_for_the_index_that_catching_up_needs() {
    let fixture = Fixture::indexed();
    let ledger = fixture.other_process();
    ledger.position().unwrap();
    fixture.ledger.commit(append(301)).unwrap();
    let index = fixture.keep("index/lock");
    ledger.replica().check_health().unwrap();
    drop(index);
    assert_eq!(revision(&ledger), 302);
}

#[test]
fn closing_writes_the_commits_that_are_deferred() {
    let fixture = Fixture::indexed();
    let ledger = fixture.other_process();
    ledger.commit(append(301)).unwrap();
    let index = fixture.keep("index/lock");
    drop(ledger.submit(Commit::new(&actor()).with(create("new"))));
    ledger.commit(append(302)).unwrap();
    drop(index);
    drop(ledger);
    fixture.ledger.job(&id("new")).unwrap();
}

#[test]
fn a_read_that_an_erasure_overtakes_is_asked_again() {
    let fixture = Fixture::indexed();
    fixture.ledger.send(&actor(), Command::new(&id("j"), Action::Cancel, "over")).unwrap();
    fixture.ledger.update_index().unwrap();
    fixture.ledger.close_index();
    let mut attempts = 0;
    let job = fixture.other_process().read(|projection| {
        attempts += 1;
        if attempts == 1 {
            fixture.ledger.erase(&actor(), &id("j"), "asked to", Strays::Keep)?;
        }
        projection.job(&id("j"))
    });
    assert!(job.unwrap().status.erased);
    assert_eq!(attempts, 2);
}

#[test]
fn a_commit_that_the_disk_has_no_room_for_can_be_sent_again() {
    let fixture = Fixture::new();
    let keyed = |revision| Commit::new(&actor()).with(change(revision).with_key(format!("k{revision}")));
    fixture.ledger.commit(keyed(1)).unwrap();
    *fixture.faults.is_full.lock() = Some(|path, _| is_log(path));
    for _ in 0..2 {
        assert_eq!(fixture.ledger.commit(keyed(2).with(create("new"))).unwrap_err().code(), Code::Io);
        assert_eq!(revision(&fixture.ledger), 2);
        assert_eq!(fixture.ledger.job(&id("new")).unwrap_err().code(), Code::UnknownJob);
    }
    *fixture.faults.is_full.lock() = None;
    assert!(!fixture.ledger.commit(keyed(2).with(create("new"))).unwrap().writes[0].repeated);
    assert!(fixture.ledger.commit(keyed(1)).unwrap().writes[0].repeated);
    assert_eq!(fixture.other_process().verify().unwrap().events, 5);
}

#[test]
fn a_disk_without_room_for_padding_or_the_index_still_takes_commits() {
    let faults: [IsFull; 2] = [|_, bytes| bytes.first() == Some(&PADDING), |path, _| !is_log(path)];
    for is_full in faults {
        let fixture = Fixture::indexed();
        *fixture.faults.is_full.lock() = Some(is_full);
        // That is more than the padding which was laid down so far.
        for revision in 301..700 {
            fixture.ledger.commit(append(revision)).unwrap();
        }
        _ = fixture.ledger.update_index();
        assert!(*fixture.faults.refused_writes.lock() > 0);
        assert_eq!(revision(&fixture.ledger), 700);

        *fixture.faults.is_full.lock() = None;
        fixture.ledger.commit(append(700)).unwrap();
        fixture.ledger.update_index().unwrap();
        let verified = fixture.other_process().verify().unwrap();
        assert_eq!((verified.events, verified.index, verified.incomplete_bytes), (702, true, 0));
    }
}

impl Fixture {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join(FOLDER);
        Folder::create(&folder).unwrap();
        let faults = Arc::<Faults>::default();
        let disk = Arc::new(FaultyDisk(RealDisk::at(&folder).unwrap(), faults.clone()));
        let options = Options::default();
        let store = Folder::open_on(disk, 64 << 20, Padder::new(0, 64 << 10), &folder, options.patience);
        let ledger = Ledger::on(Arc::new(store.unwrap()), folder, options).unwrap();
        ledger.send(&actor(), create("j")).unwrap();
        Self { ledger, faults, root }
    }

    /// The same with `j` at revision 301, all of which is in the index.
    fn indexed() -> Self {
        let fixture = Self::new();
        fixture.ledger.commit((1..=300).map(change).fold(Commit::new(&actor()), Commit::with)).unwrap();
        fixture.ledger.update_index().unwrap();
        fixture.ledger.close_index();
        fixture
    }

    /// A handle that shares no memory or lock with the first. Any wait for a lock that the test keeps fails it.
    fn other_process(&self) -> Ledger {
        let options = Options { patience: Duration::from_secs(20), ..Options::default() };
        Ledger::open_with(self.root.path(), options).unwrap()
    }

    /// Takes a lock as a process would that is then suspended.
    fn keep(&self, lock: &str) -> File {
        let folder = self.ledger.folder().join(lock);
        // Whoever holds the gate is seen to be waiting.
        let gate = File::open(folder.with_file_name("gate")).unwrap();
        gate.lock().unwrap();
        let file = File::open(folder).unwrap();
        file.lock().unwrap();
        file
    }

    /// Returns once the commit's sync has begun. Calling the result lets the sync end.
    fn stall(&self, commit: Commit) -> impl FnOnce() -> Result<()> {
        let (began, has_begun) = mpsc::channel();
        let (release, is_released) = mpsc::channel();
        *self.faults.stall.lock() = Some((began, is_released));
        let committed = self.ledger.submit(commit);
        has_begun.recv().unwrap();
        move || {
            drop(release);
            wait(committed).map(drop)
        }
    }
}

fn actor() -> Actor {
    Actor::local("aiko").unwrap()
}

fn id(text: &str) -> Id {
    Id::new(text).unwrap()
}

fn create(job: &str) -> Command {
    Command::create(&id(job), json!({"capability": "label"}), "new")
}

fn change(revision: u64) -> Command {
    Command::append(&id("j"), "runner", revision, Edit::set("/audit/count", revision), "counted")
}

fn append(revision: u64) -> Commit {
    Commit::new(&actor()).with(change(revision))
}

fn revision(ledger: &Ledger) -> u64 {
    ledger.job(&id("j")).unwrap().revision()
}

fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "jsonl")
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

/// There is no runtime here, so a future that wants a thread panics.
fn without_thread<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(answer) => answer,
        Poll::Pending => panic!("it waits"),
    }
}

impl Disk for FaultyDisk {
    fn open(&self, path: &Path, for_writing: bool) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(FaultyFile(self.0.open(path, for_writing)?, path.to_owned(), self.1.clone())))
    }

    fn create(&self, path: &Path, mode: u32) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(FaultyFile(self.0.create(path, mode)?, path.to_owned(), self.1.clone())))
    }

    fn length(&self, path: &Path) -> io::Result<Option<u64>> {
        self.0.length(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.0.list(folder)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.0.create_folder(folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        self.0.remove_folder(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.0.sync_folder(folder)
    }

    fn open_table(&self, folder: &Path) -> io::Result<Arc<dyn super::store::table::Table>> {
        self.0.open_table(folder)
    }
}

impl DiskFile for FaultyFile {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let Self(file, path, faults) = self;
        if faults.is_full.lock().is_some_and(|is_full| is_full(path, bytes)) {
            *faults.refused_writes.lock() += 1;
            file.write(offset, &bytes[..bytes.len() / 2])?;
            return Err(ErrorKind::StorageFull.into());
        }
        file.write(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        let Self(_, path, faults) = self;
        let stall = faults.stall.lock().take_if(|_| is_log(path));
        if let Some((began, is_released)) = stall {
            began.send(()).unwrap();
            _ = is_released.recv();
        }
        thread::sleep(*faults.sync_time.lock());
        *faults.last_synced_by.lock() = Some(thread::current().id());
        Ok(())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(offset, buffer)
    }

    fn shorten(&self, length: u64) -> io::Result<()> {
        self.0.shorten(length)
    }

    fn length(&self) -> io::Result<Option<u64>> {
        self.0.length()
    }

    fn claim(&self) -> io::Result<bool> {
        self.0.claim()
    }
}
