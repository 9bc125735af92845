//! Many threads and handles on one folder. Each handle has its own memory and locks, as a process does.

use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{process, thread};

use super::fold::Fold;
use super::*;

#[test]
fn threads_on_several_handles_lose_no_update() {
    let desk = Desk::with_job();
    let handles = [desk.ledger.clone(), desk.site.handle(), desk.site.handle()];
    let increment = |ledger: &Ledger| loop {
        let job = ledger.job(&id("j")).unwrap();
        let edit =
            Edit::set("/audit/count", job.contract().unwrap()["audit"]["count"].as_u64().unwrap_or(0) + 1);
        match ledger
            .send(&actor("ben"), Command::append(&id("j"), "runner", job.revision(), edit, "x".repeat(2000)))
        {
            Ok(_) => break,
            Err(error) => assert_eq!(error.code(), Code::RevisionConflict),
        }
    };
    thread::scope(|scope| {
        for ledger in handles.iter().cycle().take(9) {
            scope.spawn(move || (0..20).for_each(|_| increment(ledger)));
        }
    });
    for ledger in &handles {
        assert_eq!(ledger.job(&id("j")).unwrap().contract().unwrap()["audit"]["count"], 180);
    }
    assert_eq!(desk.ledger.verify().unwrap().events, 182);
}

#[test]
fn handles_that_come_and_go_take_turns_with_the_index() {
    let desk = Desk::with_job();
    desk.lengthen("j", 200);
    let site = desk.close();
    let work = |job: String| {
        site.handle()
            .send(&actor("ben"), Command::create(&id(&job), json!({"capability": "label"}), "new"))
            .unwrap();
        for round in 0..5 {
            let changes = counting(&job, 1 + round * 15, 15, 1500);
            site.handle().commit(commit_by("ben", changes)).unwrap();
        }
    };
    let lasting = site.handle();
    thread::scope(|scope| {
        let workers = ["a", "b", "c"].map(|job| scope.spawn(move || work(job.to_owned())));
        while !workers.iter().all(thread::ScopedJoinHandle::is_finished) {
            assert!(lasting.jobs(&Default::default(), |_, _| true).unwrap().len() <= 4);
            thread::sleep(Duration::from_millis(5));
        }
    });
    let fold = Fold::of(&lasting);
    assert_eq!(fold.events.len(), 202 + 3 * 76);
    [lasting, site.handle()].iter().for_each(|ledger| fold.check(ledger, 50));
}

#[test]
fn a_wait_times_out_and_names_the_holder() {
    let desk = Desk::with_job();
    desk.lengthen("j", 200);
    let site = desk.close();
    for lock in ["lock", "index/lock"] {
        let holder = fs::File::open(site.path(lock)).unwrap();
        holder.lock().unwrap();
        let options = Options { patience: Duration::from_millis(20), ..site.options() };
        let ledger = Ledger::open_with(site.folder.path(), options).unwrap();
        let cancel = Command::new(&id("j"), Action::Cancel, "stop").with_key("k");
        let error = refused(ledger.send(&actor("ben"), cancel.clone()), Code::Busy);
        let name =
            if cfg!(target_os = "linux") { format!("process {}", process::id()) } else { "process".into() };
        assert!(error.message().contains(&name), "{error}");
        holder.unlock().unwrap();
        assert_eq!(ledger.send(&actor("ben"), cancel).unwrap().position, 203);
    }
}

#[test]
fn a_run_has_one_driver_at_a_time() {
    let desk = Desk::new();
    let (hold, other) = (desk.ledger.hold_run(&id("r")).unwrap(), desk.site.handle());
    refused(other.hold_run(&id("r")).map(drop), Code::RunHeld);
    other.hold_run(&id("another")).unwrap();
    drop(hold);
    other.hold_run(&id("r")).unwrap();
}

#[test]
fn a_read_only_ledger_answers_queries_and_refuses_writes() {
    // Permissions do not bind root, so root runs this test again as nobody.
    if rustix::process::geteuid().is_root() {
        let mut again = process::Command::new("/proc/self/exe");
        again.args(["--exact", thread::current().name().unwrap()]).env_remove("TMPDIR").uid(65534).gid(65534);
        let ran = crate::support::Ran::from(again.output().unwrap()).exits(0);
        return assert!(ran.stdout.contains("1 passed"), "{ran:?}");
    }
    let desk = Desk::with_job();
    desk.lengthen("j", 200);
    let site = desk.close();
    let chmod = |mode| process::Command::new("chmod").args(["-R", mode]).arg(site.folder.path()).status();
    let contents = || files_in(&site.path("")).iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>();
    let before = contents();
    assert!(chmod("a-w").unwrap().success());

    let ledger = site.handle();
    refused(ledger.send(&actor("ben"), Command::new(&id("j"), Action::Cancel, "stop")), Code::Io);
    Fold::of(&ledger).check(&ledger, 50);
    assert_eq!(ledger.verify().unwrap().events, 202);
    drop(ledger);
    assert!(contents() == before);
    assert!(chmod("u+w").unwrap().success());
}

#[test]
fn a_long_list_is_the_same_from_every_handle() {
    let desk = Desk::with_job();
    let each = |step: usize, action: Action| {
        let jobs = (0..600).step_by(step).map(|n| id(&format!("job-{n}")));
        jobs.map(|job| Command::new(&job, action.clone(), "one of many")).collect::<Vec<_>>()
    };
    desk.commit(each(1, Action::Create { contract: json!({"capability": "label"}), run_id: None })).unwrap();
    let desk = desk.reopen();
    desk.commit(each(7, approve(1))).unwrap();
    let other = desk.site.handle();
    other.commit(commit_by("ben", each(290, Action::Cancel))).unwrap();
    let fold = Fold::of(&other);
    [other, desk.ledger, desk.site.handle()].iter().for_each(|ledger| fold.check_list(ledger));
}
