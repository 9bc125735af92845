//! Holds on runs. The tests of their files make a ledger in a folder, even where the others use a database.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use jobledger::Code;
use jobledger::ledger::Ledger;
use jobledger::value::Digest;

use super::{Desk, actor, files_in, id, refused};

/// A ledger, and its `drivers` folder.
fn in_folder() -> (tempfile::TempDir, Ledger, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::init(folder.path(), &actor("aiko")).unwrap();
    let drivers = ledger.folder().join("drivers");
    fs::create_dir_all(&drivers).unwrap();
    (folder, ledger, drivers)
}

fn file_name(run: &str) -> String {
    Digest::of(run).to_string()
}

/// Leaves what a process that held these runs does when it is killed.
fn leave_abandoned(drivers: &std::path::Path, runs: &[&str]) {
    let anchor = drivers.join("dead.holder");
    File::create(&anchor).unwrap();
    for run in runs {
        fs::hard_link(&anchor, drivers.join(file_name(run))).unwrap();
    }
}

#[test]
fn a_handle_cannot_hold_a_run_twice() {
    let desk = Desk::new();
    let hold = desk.ledger.hold_run(&id("r")).unwrap();
    assert!(desk.ledger.has_driver(&id("r")).unwrap());
    refused(desk.ledger.hold_run(&id("r")).map(drop), Code::RunHeld);
    drop(hold);
    assert!(!desk.ledger.has_driver(&id("r")).unwrap());
    desk.ledger.hold_run(&id("r")).unwrap();
}

#[test]
fn thousands_of_holds_share_one_open_file_and_leave_nothing() {
    let (_folder, ledger, drivers) = in_folder();
    let holds: Vec<_> =
        (0..3000).map(|number| ledger.hold_run(&id(&format!("r{number}"))).unwrap()).collect();
    let inodes: BTreeSet<_> = files_in(&drivers).iter().map(|file| file.metadata().unwrap().ino()).collect();
    assert_eq!(inodes.len(), 1);
    drop(ledger);
    drop(holds);
    assert_eq!(files_in(&drivers), [] as [PathBuf; 0]);
}

#[test]
fn asking_about_a_driver_never_refuses_one() {
    let (folder, ledger, drivers) = in_folder();
    let other = Ledger::open(folder.path()).unwrap();
    std::thread::scope(|scope| {
        let holder = scope.spawn(|| {
            for round in 0..500 {
                if round % 2 == 1 {
                    leave_abandoned(&drivers, &["r"]);
                }
                ledger.hold_run(&id("r")).unwrap();
            }
        });
        while !holder.is_finished() {
            other.has_driver(&id("r")).unwrap();
        }
    });
}

#[test]
fn one_of_several_handles_takes_over_from_a_dead_process() {
    let (folder, _ledger, drivers) = in_folder();
    let handles: Vec<_> = (0..4).map(|_| Ledger::open(folder.path()).unwrap()).collect();
    let is_taken = AtomicBool::new(false);
    for _ in 0..100 {
        leave_abandoned(&drivers, &["r", "s"]);
        is_taken.store(false, Ordering::SeqCst);
        let take = |ledger: &Ledger| match ledger.hold_run(&id("r")) {
            Ok(hold) => {
                assert!(!is_taken.swap(true, Ordering::SeqCst));
                Some(hold)
            }
            Err(error) => {
                assert_eq!(error.code(), Code::RunHeld);
                None
            }
        };
        let holds: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = handles.iter().map(|ledger| scope.spawn(|| take(ledger))).collect();
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(holds.len(), 1);
        assert!(!drivers.join(file_name("s")).exists());
    }
}

#[test]
fn what_a_dead_process_held_is_removed_though_nobody_asks_for_it() {
    let (_folder, ledger, drivers) = in_folder();
    leave_abandoned(&drivers, &["a", "b"]);
    assert!(!ledger.has_driver(&id("a")).unwrap());
    ledger.hold_run(&id("r")).unwrap();
    drop(ledger);
    assert_eq!(files_in(&drivers), [] as [PathBuf; 0]);
}

#[test]
fn a_process_that_locks_a_file_for_each_run_as_release_0_1_does_is_kept_out_and_keeps_us_out() {
    let (_folder, ledger, drivers) = in_folder();
    let theirs = File::create(drivers.join(file_name("theirs"))).unwrap();
    theirs.try_lock().unwrap();
    assert!(ledger.has_driver(&id("theirs")).unwrap());
    refused(ledger.hold_run(&id("theirs")).map(drop), Code::RunHeld);

    let _ours = ledger.hold_run(&id("ours")).unwrap();
    assert!(File::open(drivers.join(file_name("ours"))).unwrap().try_lock().is_err());
}

#[test]
fn holds_go_on_after_their_folder_is_deleted() {
    let (_folder, ledger, drivers) = in_folder();
    let _before = ledger.hold_run(&id("a")).unwrap();
    fs::remove_dir_all(drivers).unwrap();
    let _after = ledger.hold_run(&id("b")).unwrap();
    assert!(ledger.has_driver(&id("b")).unwrap());
}
