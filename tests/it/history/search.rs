use jobledger::contract::{Actor, Command, Id};
use jobledger::ledger::{Commit, Ledger};
use serde_json::json;

use super::*;
use crate::server::Served;

/// Each hit as its job or run, its kind and its place.
fn places(project: &Project, text: &str) -> Vec<String> {
    let ran = project.command("search --json --").arg(text).output().unwrap();
    let place = |line: &str| {
        let hit: Value = serde_json::from_str(line).unwrap();
        let subject = hit["job_id"].as_str().or(hit["run_id"].as_str()).unwrap_or("-");
        let place = hit["path"].as_str().or(hit["pointer"].as_str()).unwrap_or_default();
        let line = hit["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
        format!("{subject} {} {place}{line}", hit["kind"].as_str().unwrap()).trim().to_owned()
    };
    let places: Vec<_> = String::from_utf8(ran.stdout).unwrap().lines().map(place).collect();
    assert_eq!(ran.status.code(), Some(places.is_empty().into()));
    places
}

fn create(project: &Project, job: &str, inputs: Value) {
    project.write("contract.json", json!({"capability": "label", "inputs": inputs}).to_string());
    project.ok(&format!("create {job} --file contract.json --reason new"));
}

#[test]
fn ids_reasons_and_values_are_found_newest_first_in_any_script() {
    let project = Project::new();
    create(&project, "潮汐-1", json!({"topics": ["月", "潮汐について"], "n": 90210}));
    project.ok("append 潮汐-1 --layer runner --expect 1 --set /audit/note=Tide --reason '潮汐 again'");
    assert_eq!(places(&project, "潮汐"), ["潮汐-1 reason", "潮汐-1 id", "潮汐-1 value /inputs/topics/1"]);
    assert_eq!(places(&project, "90210"), ["潮汐-1 value /inputs/n"]);
    assert_eq!(places(&project, "tide"), ["潮汐-1 value /audit/note"]);
    assert!(places(&project, "TIDE").is_empty());
    // These stand in every line, and are nobody's text.
    assert!(places(&project, "position").is_empty());

    let large = format!("{}say \"a\\b\"{}", "x".repeat(20_000), "y".repeat(50));
    create(
        &project,
        "odd",
        json!({"large": large, "name": "cafe\u{301} ПРИВЕТ (1+1)", "quote": "say \"a\\b\""}),
    );
    assert_eq!(places(&project, "\"a\\b\""), ["odd value /inputs/large", "odd value /inputs/quote"]);
    for text in ["café", "привет", "(1+1)"] {
        assert_eq!(places(&project, text), ["odd value /inputs/name"], "{text}");
    }
    assert!(project.ok("search xsay").contains(&format!("…{}say \"a\\b\"", "x".repeat(41))));
    project.fails("search ' '", 2, "bad-input");
}

#[test]
fn logs_and_text_files_are_found_with_their_lines_in_every_run_that_has_them() {
    let project = with_workflow(
        r#"name: w
steps:
  a:
    run: |
      w=need; w=${w}le; printf 'one\n%s\n' $w >&2
      (seq 9000; echo $w) > large.txt; printf '\0%s' $w > binary
      mkdir notes; echo $w > notes/a.txt; printf '\377\376n\0e\0e\0d\0l\0e\0' > notes/wide.txt
    files: {large: large.txt, binary: binary, notes: notes}"#,
    );
    let of = |job: &str| {
        ["file large.txt:9001", "file notes/a.txt:1", "file notes/wide.txt:1", "log stderr:2"]
            .map(|place| format!("{job} {place}"))
    };
    for run in ["r1", "r2"] {
        project.ok(&format!("run w.yaml --id {run}"));
    }
    assert_eq!(places(&project, "needle"), [of("r2.a.1"), of("r1.a.1")].concat());
    project.ok("erase r2 --reason asked");
    assert_eq!(places(&project, "needle"), of("r1.a.1"));
    project.ok("erase r1 --reason asked");
    assert!(places(&project, "needle").is_empty());
}

#[test]
fn pages_cover_a_long_log_once_and_in_order() {
    let project = Project::new();
    let ledger = Ledger::open(project.path()).unwrap();
    let mut commit = Commit::new(&Actor::local("aiko").unwrap());
    let file = ledger.attach_bytes(&mut commit.attachments, "a.txt", b"a needle").unwrap();
    for number in 0..5000 {
        let inputs = match number % 7 {
            0 => json!({"text": "needle"}),
            3 => json!({"file": file}),
            _ => json!({}),
        };
        let job = Id::new(&format!("j{number}")).unwrap();
        commit.push(Command::create(&job, json!({"capability": "c", "inputs": inputs}), "new"));
    }
    ledger.commit(commit).unwrap();
    let expected: Vec<_> =
        (0..5000).rev().filter(|number| [0, 3].contains(&(number % 7))).map(|n| format!("j{n}")).collect();
    for limit in [97, 10_000] {
        let mut found = Vec::new();
        let mut before = Some(u64::MAX);
        while before.is_some() {
            let page = ledger.search("needle", before, limit).unwrap();
            found.extend(page.hits.iter().map(|hit| hit.job_id.as_ref().unwrap().to_string()));
            before = page.next;
        }
        assert_eq!(found, expected);
    }
    assert_eq!(project.ok("search needle --limit 150 --csv").lines().count(), 151);
}

#[test]
fn a_hit_stays_text_and_tokens_are_not_searched() {
    let served = Served::new();
    create(&served, "job", json!({"text": "=cmd needle \u{1b}[2J"}));
    assert!(served.ok("search needle").contains("=cmd needle \\u{1b}[2J"));
    assert!(served.ok("search needle --csv").contains(",'=cmd needle"));
    let reader = served.token("needle-reader", "approver");
    let hits = served.ask_as(&reader, "GET /v1/search?text=needle", "").is(200);
    assert_eq!(column(&hits["hits"], "job_id"), json!(["job"]));
}
