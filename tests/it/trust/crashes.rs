//! Real processes on a real disk. The simulation in src/ledger/simulation covers what a power cut adds.

use std::process::Stdio;
use std::time::Instant;

use jobledger::{Code, ledger::Ledger};
use serde_json::json;

use super::*;
use crate::support::Ran;

/// `ROUNDS=1000 cargo test killed` runs more.
#[test]
fn processes_that_are_killed_at_any_moment_lose_nothing_that_they_acknowledged() {
    let rounds = std::env::var("ROUNDS").map_or(30, |rounds| rounds.parse().unwrap());
    let project = Project::new();
    let work = |worker: u32| {
        // Each command is killed at some point of the time that it last took.
        let mut durations = [std::time::Duration::from_millis(50); 3];
        let mut acknowledged = Vec::new();
        for round in 0..rounds {
            let job = format!("job-{worker}-{round}");
            let text = format!("<{job}>").repeat(if round % 2 == 0 { 2000 } else { 500 });
            let lines = [
                format!("create {job} --capability label --input text={text}"),
                format!("cancel {job}"),
                format!("erase {job}"),
            ];
            let mut steps = 0;
            for (line, duration) in lines.iter().zip(&mut durations).take(if round % 3 == 0 { 3 } else { 2 })
            {
                let began = Instant::now();
                let mut child =
                    project.command(&format!("{line} --reason r")).stdout(Stdio::null()).spawn().unwrap();
                if rand::random_ratio(2, 5) {
                    std::thread::sleep(duration.mul_f64(rand::random()));
                    child.kill().unwrap();
                }
                match child.wait().unwrap().code() {
                    None => break,
                    status => assert_eq!(status, Some(0), "{job}"),
                }
                (*duration, steps) = (began.elapsed(), steps + 1);
            }
            acknowledged.push((job, text, steps));
        }
        acknowledged
    };
    let jobs = std::thread::scope(|scope| {
        [0, 1, 2].map(|worker| scope.spawn(move || work(worker))).map(|worker| worker.join().unwrap())
    });

    let ledger = Ledger::open(project.path()).unwrap();
    for unfinished in ledger.verify().unwrap().unfinished_erasures {
        ledger.erase(&actor(), &unfinished, "again", Strays::Keep).unwrap();
    }
    for (name, text, steps) in jobs.concat() {
        match ledger.job(&id(&name)) {
            Err(error) => assert_eq!((error.code(), steps), (Code::UnknownJob, 0)),
            Ok(job) if job.status.erased => {
                assert!(steps >= 2 && holders(&project, &format!("<{name}>")).is_empty())
            }
            Ok(job) => {
                assert_eq!(job.contract().unwrap()["inputs"]["text"], text);
                assert!(steps < 2 || steps == 2 && job.status.phase.is_closed());
            }
        }
    }
    project.ok("create last --capability label --reason 'still takes writes'");
    assert_eq!(project.json("verify")["incomplete_bytes"], 0);
}

#[test]
fn a_write_that_does_not_fit_is_refused_and_leaves_the_ledger_as_it_was() {
    let project = Project::new();
    let before = project.read(LOG);
    for length in [5000, 50_000] {
        let line = format!(
            "jobledger create job --capability label --input text={} -m new --json",
            "x".repeat(length)
        );
        let cramped =
            project.program("sh").args(["-c", &format!("trap '' XFSZ; ulimit -f 2; {line}")]).output();
        assert_eq!(Ran::from(cramped.unwrap()).exits(1).json()["error"]["code"], "io");
        assert_eq!((project.read(LOG), holders(&project, "xxx")), (before.clone(), Vec::new()));
    }
    project.ok("create job --capability label --reason 'there is room again'");
    assert_eq!(project.json("verify")["events"], json!(2));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs strace; tests/all runs it"]
fn every_write_is_synced_before_it_is_acknowledged() {
    let project = project();
    project.write("large.txt", "large ".repeat(4000));
    let lines = [
        "init --ledger fresh",
        "create job --capability read --input a=large.txt -m r",
        "cancel job -m r",
        "erase job -m r",
        "backup copy",
    ];
    // The index and the notes beside it are never synced.
    let is_record = |file: &str| {
        let notes = ["/index/", "/acknowledged", "/temporary/", ".attached"];
        file.contains("/.jobledger") && !notes.iter().any(|note| file.contains(note))
    };
    for line in lines {
        let calls = "trace=write,pwrite64,fdatasync,fsync,rename,renameat,renameat2";
        let mut strace = project.program("strace");
        strace.args(["-f", "-y", "-o", "trace", "-e", calls, "jobledger"]).args(line.split(' '));
        Ran::from(strace.output().unwrap()).exits(0);

        let (trace, mut unsynced, mut writes) = (project.read("trace"), std::collections::BTreeSet::new(), 0);
        for call in trace.lines().take_while(|call| !call.contains(" write(1<")) {
            let file = call.split(['<', '>']).nth(1).unwrap_or_default();
            if call.contains(" pwrite64(") && is_record(file) {
                writes += usize::from(unsynced.insert(PathBuf::from(file)));
            } else if call.contains("sync(") {
                unsynced.remove(Path::new(file));
            } else if call.contains(" rename") {
                let [from, to] = [1, 3].map(|at| Path::new(file).join(call.split('"').nth(at).unwrap()));
                assert!(!unsynced.contains(&from), "{line}: renamed before its sync: {call}");
                unsynced.insert(to.parent().unwrap().to_owned());
            }
        }
        assert!(
            writes > 0 && trace.contains(" write(1<") && unsynced.is_empty(),
            "{line}: {unsynced:?}\n{trace}"
        );
    }
}
