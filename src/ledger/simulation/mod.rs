//! The real ledger on a simulated disk: two processes commit, alone and in groups, read, erase, seal and write the
//! index while faults strike.
//!
//! Only the lock files, the note of the last commit and sled's own code are not simulated. `table` stands in for sled.
//!
//! `SEEDS=100000 cargo test --lib simulation` runs more, and `SEEDS=41..42` replays one.

mod disk;
mod lost_tree;
mod open_jobs;
mod table;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::store::{Folder, disk::Disk, padding::Padder};
use super::{Commit, Committed, FOLDER, Ledger, Options, Strays, Verified, last_ack, log::large};
use crate::contract::{Action, Actor, Command, Id};
use crate::seeds::seeds;
use crate::value::{Digest, FileRef, Time};
use crate::{Code, Error, Result};
use disk::{Aim, Fault, Machine, Process};
use open_jobs::OpenJobs;

const OPERATIONS: usize = 16;
/// An erasure removes the index, so some worlds have none and let the index grow old.
const MIXES: [&[Operation]; 2] = {
    use Operation::*;
    [
        &[Commit, Commit, Commit, CommitGroup, CommitGroup, Read, Erase, Erase, UpdateIndex, Seal, Seal],
        &[
            Commit,
            CommitGroup,
            ChangeOpenJob,
            ChangeOpenJob,
            ChangeOpenJob,
            Read,
            UpdateIndex,
            UpdateIndex,
            UpdateIndex,
            Seal,
        ],
    ]
};

#[test]
fn nothing_acknowledged_is_lost_and_nothing_is_partial() {
    assert_eq!(first_failure(seeds(0..200), World::run, |_| false), None);
}

#[test]
#[ignore = "needs two minutes; tests/all runs it"]
fn the_same_holds_for_thousands_of_seeds() {
    assert_eq!(first_failure(200..3000, World::run, |_| false), None);
}

#[test]
fn nothing_is_built_on_an_update_of_the_index_that_was_cut_off() {
    assert_eq!(first_failure(seeds(0..100), World::run_cut_off_update, |_| false), None);
}

#[test]
fn a_sync_that_is_left_out_is_noticed() {
    let of_segments: fn(&Path) -> bool = |path| path.extension() == Some("jsonl".as_ref());
    let kinds = [
        of_segments,
        |path| path.extension().is_some() && path.with_file_name("").ends_with("artifacts"),
        |path| path.extension() == Some("tmp".as_ref()) && path.with_file_name("").ends_with("log"),
        |path| path.ends_with("log"),
        |path| path.ends_with("artifacts"),
        |path| path.ends_with(FOLDER),
        |path| path.ends_with("project"),
    ];
    for (number, is_skipped) in kinds.into_iter().enumerate() {
        assert!(first_failure(0..500, World::run, is_skipped).is_some(), "kind {number}");
    }
}

#[test]
fn worlds_seal_segments_and_erase_within_them() {
    let root = real_root();
    let has_erased_and_sealed = |seed| {
        let world = World::new(seed, root.path(), |_| false);
        let machine = world.machine.clone();
        world.run();
        let machine = machine.lock();
        let mut sealed = machine.contents().filter(|(path, _)| path.extension() == Some("zst".as_ref()));
        sealed
            .any(|(_, bytes)| String::from_utf8_lossy(&with_frames_unpacked(bytes)).contains(r#""erased":""#))
    };
    assert!((0..40).filter(|seed| has_erased_and_sealed(*seed)).count() >= 5);
}

#[test]
fn a_seed_writes_the_same_bytes_each_time() {
    let root = real_root();
    let files_after = |seed| {
        let world = World::new(seed, root.path(), |_| false);
        let machine = world.machine.clone();
        world.run();
        machine.lock().digests()
    };
    for seed in seeds(0..20) {
        assert_eq!(files_after(seed), files_after(seed), "seed {seed}");
    }
}

fn real_root() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    // The ledger looks for its index on the real disk, before it turns to the simulated one.
    for part in ["log", "index/db"] {
        std::fs::create_dir_all(root.path().join("project").join(FOLDER).join(part)).unwrap();
    }
    root
}

fn first_failure(mut seeds: Range<u64>, run: fn(World), skips_sync: fn(&Path) -> bool) -> Option<u64> {
    let root = real_root();
    seeds.find(|seed| {
        catch_unwind(AssertUnwindSafe(|| run(World::new(*seed, root.path(), skips_sync)))).is_err()
    })
}

/// SplitMix64, so that a seed means the same whatever a library does later.
struct Dice(u64);

struct World {
    dice: Dice,
    machine: Arc<Mutex<Machine>>,
    /// The locks are in the real folder of this name.
    folder: PathBuf,
    segment_bytes: u64,
    /// What this world draws its operations from.
    operations: &'static [Operation],
    processes: [Option<(Process, Ledger)>; 2],
    actor: Actor,
    commits: Vec<Attempt>,
    open_jobs: OpenJobs,
}

/// What a process does next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Commit,
    CommitGroup,
    ChangeOpenJob,
    Read,
    Erase,
    UpdateIndex,
    Seal,
}

/// A commit that creates and closes some jobs.
struct Attempt {
    jobs: Vec<Expected>,
    /// `None` while nobody has been told.
    is_stored: Option<bool>,
}

struct Expected {
    id: Id,
    /// It is in the job's value and in its own files, and nowhere else.
    secret: String,
    files: Vec<(FileRef, Vec<u8>)>,
    is_erased: Option<bool>,
    /// Its last erasure failed. Even a repeat may have had work to do, on what other commits left behind.
    is_owed_erasure: bool,
}

impl World {
    fn new(seed: u64, root: &Path, skips_sync: fn(&Path) -> bool) -> Self {
        super::random::seeded::start(seed);
        let mut dice = Dice(seed);
        let folder = root.join("project").join(FOLDER);
        let mut machine = Machine::new(Dice(dice.below(u64::MAX)), root);
        machine.skips_sync = skips_sync;
        _ = std::fs::remove_file(folder.join(last_ack::FILE));
        _ = std::fs::remove_dir_all(folder.join("refused"));
        let machine = Arc::new(Mutex::new(machine));
        let segment_bytes = dice.pick(&[1, 1500, 5000, 1 << 20]);
        let actor = Actor::local("aiko").unwrap();
        let operations = dice.pick(&MIXES);
        Self {
            dice,
            machine,
            folder,
            segment_bytes,
            operations,
            processes: [None, None],
            actor,
            commits: Vec::new(),
            open_jobs: OpenJobs::default(),
        }
    }

    fn run(mut self) {
        for _ in 0..OPERATIONS {
            self.operate_under_faults();
        }
        self.reboot();
        let (ledger, _) = self.recover(0);
        for job in
            self.commits.iter_mut().flat_map(|commit| &mut commit.jobs).filter(|job| job.is_owed_erasure)
        {
            ledger.erase(&self.actor, &job.id, "again", Strays::Remove).unwrap();
            job.is_erased = Some(true);
        }
        self.commit(&ledger).unwrap();
        drop(ledger);
        self.reboot();
        let (ledger, verified) = self.recover(1);
        assert_eq!((verified.incomplete_bytes, verified.unfinished_erasures), (0, Vec::new()));

        self.erase(&ledger).unwrap();
        for lost in self.commits.iter().filter(|commit| commit.is_stored == Some(false)) {
            lost.jobs.iter().for_each(|job| require_gone(&self.machine.lock(), job));
        }
    }

    /// An update of the index is cut off, another process builds on what it left, and then the power fails.
    /// Random operations hardly ever line up like this.
    fn run_cut_off_update(mut self) {
        use Operation::*;
        for operation in [ChangeOpenJob, ChangeOpenJob, UpdateIndex] {
            self.operate(0, operation, Aim::AnyStep, Vec::new());
        }
        self.machine.lock().sync_everything();
        for _ in 0..4 {
            self.operate(0, ChangeOpenJob, Aim::AnyStep, Vec::new());
        }
        let kill = (1 + self.dice.below(6), Fault::Kill);
        self.operate(0, UpdateIndex, Aim::ChangesIn("db"), vec![kill]);
        let next = self.dice.pick(&[Read, UpdateIndex]);
        self.operate(1, next, Aim::AnyStep, Vec::new());
        self.reboot();
        self.recover(0);
    }

    /// Starts a process after a reboot, and checks all that it finds.
    fn recover(&mut self, which: usize) -> (Ledger, Verified) {
        let ledger = self.ledger(which).unwrap();
        // `verify` goes first, since a read that finds the index wanting has it rebuilt.
        let verified = ledger.verify().unwrap();
        self.read_everything(&ledger).unwrap();
        ledger.close_index();
        (ledger, verified)
    }

    fn operate_under_faults(&mut self) {
        use Operation::*;
        let which = self.dice.below(2) as usize;
        let operation = self.dice.pick(self.operations);
        let (aim, steps_max) = match operation {
            _ if self.dice.one_in(3) => (Aim::AnyStep, self.dice.pick(&[10, 25, 50])),
            Commit | CommitGroup | ChangeOpenJob => (Aim::ChangesIn("log"), 3),
            UpdateIndex | Read => (Aim::ChangesIn("db"), 8),
            Seal => (Aim::ChangesIn("log"), 8),
            Erase => (Aim::AnyStep, self.dice.pick(&[50, 150])),
        };
        let steps = 1 + self.dice.below(steps_max);
        let fault = self.dice.pick(&[Fault::Kill, Fault::Kill, Fault::PowerCut, Fault::Failure, Fault::Full]);
        let mut faults = Vec::from_iter((!self.dice.one_in(4)).then_some((steps, fault)));
        // The power may also fail while the first fault is being dealt with.
        faults.extend(self.dice.one_in(8).then(|| (steps + 1 + self.dice.below(5), Fault::PowerCut)));
        self.operate(which, operation, aim, faults);
        if self.machine.lock().is_off || self.dice.one_in(12) {
            self.reboot();
        } else if self.dice.one_in(3) {
            self.machine.lock().write_back();
        }
    }

    /// `faults` gives each fault with the number of the step at which it strikes.
    fn operate(&mut self, which: usize, operation: Operation, aim: Aim, faults: Vec<(u64, Fault)>) {
        use Operation::*;
        self.machine.lock().faults = faults;
        self.machine.lock().aim = aim;

        let result = self.ledger(which).and_then(|ledger| {
            let result = match operation {
                Commit => self.commit(&ledger),
                CommitGroup => self.commit_group(&ledger),
                ChangeOpenJob => self.open_jobs.change_one(&ledger, &self.actor, &mut self.dice),
                Read => self.read_everything(&ledger),
                Erase => self.erase(&ledger),
                UpdateIndex => ledger.update_index(),
                Seal => seal(&ledger, self.dice.pick(&[1, 1, usize::MAX])),
            };
            // No indexer runs, so nothing else would let the other process have the index.
            ledger.close_index();
            result
        });
        // A process that closes the ledger removes its padding, and the faults may strike then too.
        if self.dice.one_in(5) {
            self.processes[which] = None;
        }
        self.machine.lock().clear_faults();
        let code = result.as_ref().err().map(Error::code);
        let is_fault =
            |error: &Error| ["simulated", "is dead"].iter().any(|word| error.message().contains(word));
        assert!(result.as_ref().err().is_none_or(is_fault), "{result:?}");
        self.processes[which].take_if(|(process, _)| process.is_dead() || code == Some(Code::OutcomeUnknown));
    }

    fn reboot(&mut self) {
        // The processes end first for the disk, so that closing their ledgers writes nothing.
        self.machine.lock().reboot();
        self.processes = [None, None];
        if self.dice.one_in(2) {
            _ = std::fs::remove_file(self.folder.join(last_ack::FILE));
        }
    }

    /// The ledger as one of the processes has it, starting that if it is not running.
    fn ledger(&mut self, which: usize) -> Result<Ledger> {
        if self.processes[which].is_none() {
            let process = Process::start(&self.machine);
            for part in ["artifacts", "log"] {
                process.create_folder(&self.folder.join(part)).map_err(|cause| Error::io("start", cause))?;
            }
            let options = Options { clock: Arc::new(Time::default), ..Options::default() };
            let store = Folder::open_on(
                Arc::new(process.clone()),
                self.segment_bytes,
                Padder::new(self.dice.pick(&[0, 0, 1, u32::MAX]), self.dice.pick(&[8 << 10, 16 << 10])),
                &self.folder,
                options.patience,
            )?;
            let ledger = Ledger::on(Arc::new(store), self.folder.clone(), options)?;
            // A thread would touch the disk at moments that no seed decides.
            ledger.stop_threads();
            self.processes[which] = Some((process, ledger));
        }
        Ok(self.processes[which].as_ref().unwrap().1.clone())
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        let (commit, jobs) = self.new_commit(ledger)?;
        self.note(jobs, ledger.commit(commit))
    }

    /// Several commits share one write and one sync. Some are refused at their last write.
    fn commit_group(&mut self, ledger: &Ledger) -> Result<()> {
        let mut commits = Vec::new();
        let mut expected = Vec::new();
        for _ in 0..2 + self.dice.below(3) {
            let (mut commit, jobs) = self.new_commit(ledger)?;
            let is_refused = self.dice.one_in(4);
            if is_refused {
                commit.push(Command::new(&jobs[0].id, Action::Queue, "too late"));
            }
            commits.push(commit);
            expected.push((jobs, is_refused));
        }
        let mut faults = Vec::new();
        for ((jobs, is_refused), result) in expected.into_iter().zip(ledger.commit_group(commits)) {
            assert!(!is_refused || result.is_err());
            match self.note(jobs, result) {
                Err(error) if !is_refused || error.code() != Code::WrongPhase => faults.push(error),
                Ok(()) | Err(_) => {}
            }
        }
        // An unknown outcome ends the process, so it goes before any other fault.
        faults.into_iter().max_by_key(|error| error.code() == Code::OutcomeUnknown).map_or(Ok(()), Err)
    }

    fn new_commit(&mut self, ledger: &Ledger) -> Result<(Commit, Vec<Expected>)> {
        let mut commit = Commit::new(&self.actor);
        let mut jobs = Vec::new();
        for _ in 0..self.dice.pick(&[1, 1, 2]) {
            let id = Id::new(&format!("job-{:x}", self.dice.below(u64::MAX)))?;
            let secret = format!("<secret of {id}>");
            let mut files = Vec::new();
            for _ in 0..self.dice.below(3) {
                let start = if self.dice.one_in(2) { &secret } else { "shared by many" };
                let bytes = self.dice.padded(start, 3).into_bytes();
                files.push((ledger.attach_bytes(&mut commit.attachments, "file", &bytes)?, bytes));
            }
            let named: Vec<_> = files.iter().map(|(file, _)| file).collect();
            let inputs = json!({"value": self.dice.padded(&secret, 10), "files": named});
            commit.push(Command::create(&id, json!({"capability": "c", "inputs": inputs}), "new"));
            commit.push(Command::new(&id, Action::Cancel, "over"));
            jobs.push(Expected { id, secret, files, is_erased: Some(false), is_owed_erasure: false });
        }
        Ok((commit, jobs))
    }

    /// Keeps what the caller of a commit was told.
    fn note(&mut self, jobs: Vec<Expected>, result: Result<Committed>) -> Result<()> {
        // A process that is dead tells nobody anything.
        let is_told = |error: &Error| error.code() != Code::OutcomeUnknown && !self.machine.lock().is_off;
        let is_stored = result.as_ref().map_or_else(|error| is_told(error).then_some(false), |_| Some(true));
        self.commits.push(Attempt { jobs, is_stored });
        result.map(drop)
    }

    fn erase(&mut self, ledger: &Ledger) -> Result<()> {
        let stored = self.commits.iter_mut().filter(|commit| commit.is_stored == Some(true));
        let mut jobs: Vec<_> = stored.flat_map(|commit| &mut commit.jobs).collect();
        let chosen = self.dice.below(jobs.len() as u64) as usize;
        let Some(job) = jobs.get_mut(chosen) else { return Ok(()) };
        job.is_erased.take_if(|is_erased| !*is_erased);
        let erased = ledger.erase(&self.actor, &job.id, "asked to", Strays::Remove);
        job.is_owed_erasure = erased.is_err();
        erased.map(|_| job.is_erased = Some(true))
    }

    /// Whatever a read shows must stay so, like anything else that was acknowledged.
    fn read_everything(&mut self, ledger: &Ledger) -> Result<()> {
        for commit in &mut self.commits {
            let mut found = Vec::new();
            for expected in &commit.jobs {
                match ledger.job(&expected.id) {
                    Err(error) if error.code() == Code::UnknownJob => {}
                    job => found.push((expected, job?)),
                }
            }
            let is_stored = *commit.is_stored.get_or_insert(!found.is_empty());
            assert_eq!(found.len(), if is_stored { commit.jobs.len() } else { 0 }, "{}", commit.jobs[0].id);
            for (expected, job) in found {
                assert!(job.status.phase.is_closed());
                assert!(expected.is_erased.is_none_or(|is_erased| is_erased == job.status.erased));
                if expected.is_erased == Some(true) {
                    require_gone(&self.machine.lock(), expected);
                } else if !job.status.erased {
                    assert!(
                        job.contract()?["inputs"]["value"].as_str().unwrap().starts_with(&expected.secret)
                    );
                    for (file, bytes) in &expected.files {
                        assert!(ledger.read_artifact(&file.sha256)? == *bytes);
                    }
                }
            }
        }
        self.open_jobs.check(ledger)
    }
}

fn seal(ledger: &Ledger, segments_max: usize) -> Result<()> {
    for _ in 0..segments_max {
        if !ledger.replica().seal_one()? {
            break;
        }
    }
    Ok(())
}

/// A file's bytes, followed by those of every whole zstd frame in it.
fn with_frames_unpacked(bytes: &[u8]) -> Vec<u8> {
    let mut all = bytes.to_vec();
    for start in memchr::memmem::find_iter(bytes, &zstd::zstd_safe::MAGICNUMBER.to_le_bytes()) {
        if let Ok(length) = zstd::zstd_safe::find_frame_compressed_size(&bytes[start..]) {
            all.extend(zstd::decode_all(&bytes[start..start + length]).unwrap_or_default());
        }
    }
    all
}

fn require_gone(machine: &Machine, job: &Expected) {
    let own = job.files.iter().filter(|(_, bytes)| bytes.starts_with(job.secret.as_bytes()));
    let traces: Vec<_> =
        own.map(|(_, bytes)| Digest::of(bytes).to_string()).chain([job.secret.clone()]).collect();
    for (path, bytes) in machine.contents() {
        let bytes = with_frames_unpacked(bytes);
        let text = String::from_utf8_lossy(&bytes);
        assert!(!traces.iter().any(|trace| text.contains(trace)), "{} is in {}", job.id, path.display());
    }
}

impl Dice {
    /// 0 if `bound` is.
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound.max(1)
    }

    fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// `start`, made large enough for a file of its own once in `odds` times.
    fn padded(&mut self, start: &str, odds: u64) -> String {
        start.to_owned() + &"x".repeat(if self.one_in(odds) { large::BYTES_MIN } else { 0 })
    }
}
