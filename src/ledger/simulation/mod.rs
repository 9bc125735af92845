//! The real ledger on a simulated disk: two processes commit, read and erase while faults strike.
//!
//! `SEEDS=100000 cargo test --lib simulation` runs more, and `SEEDS=41..42` replays one.

mod disk;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::store::{Folder, disk::Disk, padding::Padder};
use super::{Commit, FOLDER, Ledger, Options, Strays, last_ack, log::large};
use crate::contract::{Action, Actor, Command, Id};
use crate::value::{Digest, FileRef, Time};
use crate::{Code, Error, Result};
use disk::{Fault, Machine, Process};

const OPERATIONS: usize = 10;

#[test]
fn nothing_acknowledged_is_lost_and_nothing_is_partial() {
    assert_eq!(first_failure(seeds(0..200), |_| false), None);
}

#[test]
#[ignore = "needs half a minute; tests/all runs it"]
fn the_same_holds_for_thousands_of_seeds() {
    assert_eq!(first_failure(200..3000, |_| false), None);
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
        assert!(first_failure(0..500, is_skipped).is_some(), "kind {number}");
    }
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(asked) = std::env::var("SEEDS") else { return usual };
    let (first, end) = asked.split_once("..").unwrap_or(("0", &asked));
    first.parse().unwrap()..end.parse().unwrap()
}

fn first_failure(mut seeds: Range<u64>, skips_sync: fn(&Path) -> bool) -> Option<u64> {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(root.path().join("project").join(FOLDER).join("log")).unwrap();
    seeds.find(|seed| {
        catch_unwind(AssertUnwindSafe(|| World::new(*seed, root.path(), skips_sync).run())).is_err()
    })
}

/// SplitMix64, so that a seed means the same whatever a library does later.
struct Dice(u64);

struct World {
    dice: Dice,
    machine: Arc<Mutex<Machine>>,
    /// Locks and the index, which may be lost at any time, are in the real folder of this name.
    folder: PathBuf,
    segment_bytes: u64,
    processes: [Option<(Process, Ledger)>; 2],
    actor: Actor,
    commits: Vec<Attempt>,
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
        let (mut dice, folder) = (Dice(seed), root.join("project").join(FOLDER));
        let mut machine = Machine::new(Dice(dice.below(u64::MAX)), root);
        machine.skips_sync = skips_sync;
        _ = std::fs::remove_file(folder.join(last_ack::FILE));
        _ = std::fs::remove_dir_all(folder.join("refused"));
        let (machine, segment_bytes) = (Arc::new(Mutex::new(machine)), dice.pick(&[1, 1500, 5000, 1 << 20]));
        let actor = Actor::local("aiko").unwrap();
        Self { dice, machine, folder, segment_bytes, processes: [None, None], actor, commits: Vec::new() }
    }

    fn run(mut self) {
        for _ in 0..OPERATIONS {
            self.operate_under_faults();
        }
        self.reboot();
        let ledger = self.ledger(0).unwrap();
        self.read_everything(&ledger).unwrap();
        ledger.verify().unwrap();
        for job in
            self.commits.iter_mut().flat_map(|commit| &mut commit.jobs).filter(|job| job.is_owed_erasure)
        {
            ledger.erase(&self.actor, &job.id, "again", Strays::Remove).unwrap();
            job.is_erased = Some(true);
        }
        self.commit(&ledger).unwrap();
        self.reboot();
        let ledger = self.ledger(1).unwrap();
        self.read_everything(&ledger).unwrap();
        let verified = ledger.verify().unwrap();
        assert_eq!((verified.incomplete_bytes, verified.unfinished_erasures), (0, Vec::new()));

        self.erase(&ledger).unwrap();
        for lost in self.commits.iter().filter(|commit| commit.is_stored == Some(false)) {
            lost.jobs.iter().for_each(|job| require_gone(&self.machine.lock(), job));
        }
    }

    fn operate_under_faults(&mut self) {
        let (which, kind) = (self.dice.below(2) as usize, self.dice.below(8));
        let steps_max = self.dice.pick(&[10, 25, if kind < 2 { 150 } else { 50 }]);
        let steps = 1 + self.dice.below(steps_max);
        let fault = self.dice.pick(&[Fault::Kill, Fault::Kill, Fault::PowerCut, Fault::Failure, Fault::Full]);
        let mut faults = Vec::from_iter((!self.dice.one_in(4)).then_some((steps, fault)));
        // The power may also fail while the first fault is being dealt with.
        faults.extend(self.dice.one_in(8).then(|| (steps + 1 + self.dice.below(5), Fault::PowerCut)));
        self.machine.lock().faults = faults;

        let result = self.ledger(which).and_then(|ledger| match kind {
            0 | 1 => self.erase(&ledger),
            2 => self.read_everything(&ledger),
            _ => self.commit(&ledger),
        });
        // A process that closes the ledger removes its padding, and the faults may strike then too.
        if self.dice.one_in(5) {
            self.processes[which] = None;
        }
        let is_off = {
            let mut machine = self.machine.lock();
            (machine.faults, machine.is_full) = (Vec::new(), false);
            machine.is_off
        };
        let code = result.as_ref().err().map(Error::code);
        let is_fault =
            |error: &Error| ["simulated", "is dead"].iter().any(|word| error.message().contains(word));
        assert!(result.as_ref().err().is_none_or(is_fault), "{result:?}");
        self.processes[which].take_if(|(process, _)| process.is_dead() || code == Some(Code::OutcomeUnknown));
        if is_off || self.dice.one_in(12) {
            self.reboot();
        }
    }

    fn reboot(&mut self) {
        self.processes = [None, None];
        self.machine.lock().reboot();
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
            self.processes[which] =
                Some((process, Ledger::on(Arc::new(store), self.folder.clone(), options)?));
        }
        Ok(self.processes[which].as_ref().unwrap().1.clone())
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<()> {
        let (mut commit, mut jobs) = (Commit::new(&self.actor), Vec::new());
        for _ in 0..self.dice.pick(&[1, 1, 2]) {
            let id = Id::new(&format!("job-{:x}", self.dice.below(u64::MAX)))?;
            let (secret, mut files) = (format!("<secret of {id}>"), Vec::new());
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
        let result = ledger.commit(commit);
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
        Ok(())
    }
}

fn require_gone(machine: &Machine, job: &Expected) {
    let own = job.files.iter().filter(|(_, bytes)| bytes.starts_with(job.secret.as_bytes()));
    let traces: Vec<_> =
        own.map(|(_, bytes)| Digest::of(bytes).to_string()).chain([job.secret.clone()]).collect();
    for (path, bytes) in machine.contents() {
        let text = String::from_utf8_lossy(bytes);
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
