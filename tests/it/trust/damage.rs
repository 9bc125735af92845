//! `verify` finds every change to the stored bytes, names its position, and changes nothing.

mod moves;

use std::fs;

use jobledger::value::Digest;
use jobledger::{Code, ledger::Ledger};
use serde_json::json;

use super::*;

/// Has a line of each build: with values, without, in the middle of a commit, a small artifact, and erased.
fn small_ledger() -> Project {
    let project = Project::new();
    let ledger = Ledger::open(project.path()).unwrap();
    ledger.commit(closed_job("gone", json!({"topic": "tides"}))).unwrap();
    ledger.erase(&actor(), &id("gone"), "asked to", Strays::Keep).unwrap();
    let mut commit = closed_job("台本", json!({}));
    ledger.attach_bytes(&mut commit.attachments, "a", b"\xff").unwrap();
    ledger.commit(commit).unwrap();
    project
}

/// The position that `verify` names for this log, if it finds any fault.
fn fault_in(project: &Project, log: &[u8]) -> Option<u64> {
    project.write(LOG, log);
    let before = files_under(project.path());
    let verified = Ledger::open(project.path()).unwrap().verify();
    assert!(files_under(project.path()) == before, "verify changed something");
    let error = verified.err()?;
    assert!([Code::Damaged, Code::LostEvents].contains(&error.code()), "{error:?}");
    error.field("position")?.as_u64()
}

fn remove_proof(project: &Project) {
    fs::remove_file(project.path().join(".jobledger/acknowledged")).unwrap();
}

fn change_each_byte(changes: impl Fn(usize, u8) -> Vec<u8>) {
    for has_proof in [true, false] {
        let project = small_ledger();
        if !has_proof {
            remove_proof(&project);
        }
        let log = project.read(LOG).into_bytes();
        let last_line = log.len() - log_lines(&project).last().unwrap().len();
        let mut position = 1;
        for (at, byte) in log.iter().enumerate() {
            for changed in changes(at, *byte).into_iter().filter(|changed| changed != byte) {
                let found = fault_in(&project, &[&log[..at], &[changed], &log[at + 1..]].concat());
                // A zero at the edge of a line in the last write is also what a power cut leaves.
                let is_at_edge = at == 0 || log[at - 1] == b'\n' || at + 1 == log.len();
                if found.is_none() && !has_proof && changed == 0 && is_at_edge {
                    let verified = Ledger::open(project.path()).unwrap().verify().unwrap();
                    assert!(verified.incomplete_bytes >= (log.len() - last_line) as u64 && position > 4);
                } else {
                    assert_eq!(found, Some(position), "byte {at} as {changed}, proof: {has_proof}");
                }
            }
            position += u64::from(*byte == b'\n');
        }
    }
}

#[test]
fn every_flipped_byte_is_found() {
    change_each_byte(|at, byte| vec![byte ^ (1 << (at % 8))]);
}

#[test]
#[ignore = "needs a minute; tests/all runs it"]
fn every_flipped_bit_and_every_zero_space_or_newline_is_found() {
    change_each_byte(|_, byte| (0..8).map(|bit| byte ^ (1 << bit)).chain(*b"\0 \n").collect());
}

#[test]
fn every_removed_repeated_or_swapped_line_is_found() {
    for has_proof in [true, false] {
        let project = small_ledger();
        if !has_proof {
            remove_proof(&project);
        }
        let lines = log_lines(&project);
        let fault_after = |change: &dyn Fn(&mut Vec<String>)| {
            let mut changed = lines.clone();
            change(&mut changed);
            fault_in(&project, changed.concat().as_bytes())
        };
        for (at, position) in (0..lines.len()).zip(1..) {
            // Only `acknowledged` or a checkpoint can tell a log that lost its end from a shorter one.
            let is_noticed = has_proof || at + 1 < lines.len();
            assert_eq!(fault_after(&|lines| drop(lines.remove(at))), is_noticed.then_some(position));
            assert_eq!(fault_after(&|lines| lines.insert(at, lines[at].clone())), Some(position + 1));
            for other in at + 1..lines.len() {
                assert_eq!(fault_after(&|lines| lines.swap(at, other)), Some(position));
            }
        }
    }
}

#[test]
fn content_that_is_blanked_without_an_erasure_is_damage() {
    let project = project();
    project.write("a.txt", "small");
    finish(&project, "job", "--input a=a.txt");
    let lines = log_lines(&project);
    for (at, line) in lines.iter().enumerate() {
        let (head, hash, body) = parts(line);
        let blank = format!(r#","erased":"{}""#, Digest::of(body));
        let mut changed = lines.clone();
        changed[at] = format!("{head},\"hash\":\"{hash}\"{blank:width$}}}\n", width = body.len() - 1);
        assert_eq!(fault_in(&project, changed.concat().as_bytes()), Some(at as u64 + 1), "{line}");
    }
}

#[test]
fn a_missing_or_changed_artifact_is_found_even_within_a_folder() {
    let project = project();
    let [alone, within, value] = ["alone ", "within ", "value "].map(|word| word.repeat(4000));
    project.write("a.txt", &alone);
    project.write("notes/deep/b.txt", &within);
    project.ok(&format!(
        "create job --capability read --input a=a.txt --input b=notes --input 'topic={value}' -m new"
    ));
    let created = project.json("status job")["position"].clone();
    for bytes in [alone, within, json!(value).to_string()] {
        let name = format!(".jobledger/artifacts/{}", Digest::of(&bytes));
        fs::remove_file(project.path().join(&name)).unwrap();
        assert_eq!(project.fails("verify", 1, "damaged")["position"], created);
        project.write(&name, bytes.replace('e', "E").replace('w', "W"));
        assert_eq!(project.fails("verify", 1, "damaged")["position"], created);
        project.write(&name, bytes);
    }
    project.write(
        "elsewhere.json",
        json!({"capability": "label", "inputs": {"a": {"path": "a", "sha256": Digest::of("")}}}).to_string(),
    );
    project.ok("create other --file elsewhere.json --reason 'its file is kept by its own runner'");
    assert_eq!(project.json("verify")["artifacts"], 4);
}

#[test]
fn a_folder_that_lists_a_file_nobody_stored_is_refused_so_it_cannot_pass_for_damage() {
    let project = project();
    let manifest = json!({"a.txt": {"sha256": Digest::of("late"), "size": 4}}).to_string();
    let folder = json!({"path": "notes", "sha256": Digest::of(&manifest), "type": "folder"});
    project.write("job.json", json!({"capability": "read", "inputs": {"a": folder}}).to_string());
    project.write("manifest", manifest);
    project.write("a.txt", "late");
    project.ok("artifact put manifest");
    project.fails("create job --file job.json --reason new", 2, "unknown-artifact");
    project.ok("artifact put a.txt");
    project.ok("create job --file job.json --reason new");
    project.ok("verify");
}

#[test]
fn an_index_that_differs_from_the_log_is_found_and_left_as_it_is() {
    let project = Project::new();
    fill_index(&project, "job");
    project.ok("create late --capability label --reason 'not yet in the index'");
    let before = files_under(project.path());
    assert_eq!(project.json("verify")["index"], true);
    assert!(files_under(project.path()) == before);

    let tamperings: [fn(&sled::Db); 3] = [
        |db| {
            let (name, mut pack) = pack_of_job(db);
            let last = pack.len() - 4;
            pack[last] ^= 1;
            db.insert(name, pack).unwrap();
        },
        |db| drop(db.remove(pack_of_job(db).0)),
        |db| drop(db.insert("ainvented", b"\x09ainvented\x01x")),
    ];
    fn pack_of_job(db: &sled::Db) -> (sled::IVec, sled::IVec) {
        db.range("jjob-7"..).next().unwrap().unwrap()
    }
    let folder = project.path().join(".jobledger/index/db");
    for tamper in tamperings {
        let db = sled::Config::new().path(&folder).flush_every_ms(None).open().unwrap();
        tamper(&db);
        db.flush().unwrap();
        drop(db);
        let error = project.fails("verify", 1, "damaged");
        assert_eq!(error["hint"], "delete .jobledger/index/db; it is rebuilt from the log");
        fs::remove_dir_all(&folder).unwrap();
        project.ok("show job-7");
        assert_eq!(project.json("verify")["index"], true);
    }
}

#[test]
fn a_large_index_is_compared_in_bounded_memory_with_the_same_result() {
    let project = Project::new();
    let ledger = Ledger::open(project.path()).unwrap();
    let jobs = (0..4500).flat_map(|number| closed_job(&format!("job-{number}"), json!({})).writes);
    ledger.commit(Commit { writes: jobs.collect(), ..Commit::new(&actor()) }).unwrap();
    assert_eq!(ledger.verify().unwrap().events, 9001);
    drop(ledger);
    assert_eq!(project.json("verify")["index"], true);
}

#[test]
fn a_damaged_ledger_is_read_up_to_the_damage_and_salvaged() {
    for has_index in [true, false] {
        let project = Project::new();
        let ledger = Ledger::open(project.path()).unwrap();
        for number in 0..700 {
            ledger.commit(closed_job(&format!("job-{number}"), json!({}))).unwrap();
        }
        drop(ledger);
        project.write(LOG, project.read(LOG).replacen("job/job-600", "job/job-6OO", 1));
        if !has_index {
            remove_index(&project);
        }
        let listed = project.run("log").exits(1);
        assert_eq!(listed.stdout.lines().count(), 1201);
        assert!(listed.stderr.contains("damaged at position 1202"), "{listed:?}");
        project.fails("backup copy", 1, "damaged");

        let salvaged = project.json("backup copy --salvage");
        assert_eq!((&salvaged["events"], &salvaged["damage"][0]["position"]), (&json!(1201), &json!(1202)));
        project.ok("create job-600 --capability label --reason again --ledger copy");
        assert_eq!(project.json("verify --ledger copy")["events"], 1202);
    }
}

#[test]
fn a_salvage_that_lost_an_erasures_event_is_mended_by_erasing_again() {
    let project = project();
    project.write("a.txt", "small");
    finish(&project, "job", "--input a=a.txt");
    project.ok("erase job --reason asked");
    project.write(LOG, project.read(LOG).replace("asked", "asKed"));
    assert_eq!(project.json("backup copy --salvage")["damage"].as_array().unwrap().len(), 2);
    project.fails("verify --ledger copy", 1, "damaged");
    project.ok("erase job --reason asked --ledger copy");
    project.ok("verify --ledger copy");
}
