//! Segments that have been compressed.

use serde_json::json;

use super::*;
use crate::support::Ran;

/// A ledger with an approved job, whose events are in the first of two sealed segments.
fn sealed() -> Project {
    let project = project();
    start(&project, "job", "--input topic=SECRET");
    project.write("early.checkpoint", project.ok("checkpoint"));
    project.ok("receipt job --out early.receipt");
    fill_log(&project, "other", 5);
    assert_eq!(segments(&project, "zst").len(), 2);
    project
}

#[test]
fn sealing_changes_nothing_that_can_be_asked() {
    let project = sealed();
    let stored: u64 = segments(&project, "zst").iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(stored < 400_000, "{stored}");
    for _ in 0..2 {
        assert_eq!(project.json("show job --revision 1")["inputs"]["topic"], "SECRET");
        assert_eq!(project.json("verify --checkpoint early.checkpoint")["events"], 1007);
        project.ok("verify --receipt early.receipt");
        project.ok("receipt job --out -");
        assert_eq!(project.ok("log --json").lines().count(), 1007);
        assert!(project.ok("search '<of other-250>'").contains("/inputs/text"));
        remove_index(&project);
    }
}

#[test]
fn an_erasure_reaches_a_sealed_segment() {
    let project = sealed();
    project.ok("finish job --reason done");
    assert!(holders(&project, "SECRET").contains(&segments(&project, "zst")[0]));
    let second = std::fs::read(&segments(&project, "zst")[1]).unwrap();
    project.ok("erase job --reason asked");
    assert_eq!(holders(&project, "SECRET"), [] as [PathBuf; 0]);
    assert!(std::fs::read(&segments(&project, "zst")[1]).unwrap() == second);
    // The index was carried over, and is what a fresh fold gives.
    assert_eq!(project.json("verify --checkpoint early.checkpoint")["index"], true);
}

#[test]
fn damage_to_a_sealed_segment_is_reported_and_mended_from_a_backup() {
    let project = sealed();
    let segment = &segments(&project, "zst")[1];
    let sound = std::fs::read(segment).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for damaged in [&flipped[..], &sound[..sound.len() - 1], &[]] {
        std::fs::write(segment, damaged).unwrap();
        let position = project.fails("verify", 1, "damaged")["position"].as_u64().unwrap();
        assert!((390..830).contains(&position), "{position}");
        project.ok("show job");
    }
    assert!(project.json("backup rescued --salvage")["events"].as_u64() > Some(380));

    // What `unzstd --rm` leaves is a segment too, and is sealed again by the next writer.
    std::fs::write(segment.with_extension(""), zstd::decode_all(&*sound).unwrap()).unwrap();
    std::fs::remove_file(segment).unwrap();
    project.ok("verify");
    project.ok("finish job --reason done");
    assert!(std::fs::read(segment).unwrap() == sound);
}

#[test]
fn a_long_padded_segment_of_release_0_1_is_sealed_after_the_next_write() {
    let project = sealed();
    let head = project.json("verify")["head"].take();
    let mut whole = Vec::new();
    for segment in segments(&project, "zst") {
        whole.extend(zstd::decode_all(&*std::fs::read(&segment).unwrap()).unwrap());
        std::fs::remove_file(segment).unwrap();
    }
    let last = &segments(&project, "jsonl")[0];
    whole.extend(std::fs::read(last).unwrap());
    std::fs::remove_file(last).unwrap();
    whole.extend([b'\t'; 5000]);
    project.write(LOG, whole);
    remove_index(&project);

    assert_eq!(project.json("verify")["head"], head);
    assert_eq!(segments(&project, "zst").len(), 0);
    project.ok("finish job --reason done");
    assert_eq!([segments(&project, "zst").len(), segments(&project, "jsonl").len()], [1, 1]);
    assert_eq!(project.json("verify --checkpoint early.checkpoint")["events"], 1008);
}

#[test]
fn a_process_reads_on_while_another_seals() {
    let project = project();
    start(&project, "job", "");
    let reader = Ledger::open(project.path()).unwrap();
    reader.job(&id("job")).unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| fill_log(&project, "other", 5));
        while !writer.is_finished() {
            reader.verify().unwrap();
        }
    });
    assert_eq!(reader.log(&Default::default()).unwrap().events.len(), 1007);
    reader.commit(closed_job("last", json!({}))).unwrap();
}

#[test]
#[ignore = "needs zstd, jq and Python; tests/all runs it"]
fn common_tools_and_the_example_verifier_read_a_sealed_log() {
    let project = sealed();
    let run = |program: &str, arguments: &[&str]| {
        Ran::from(project.program(program).args(arguments).output().unwrap()).exits(0).stdout
    };
    let positions = run("sh", &["-c", "zstd -dcf .jobledger/log/*.jsonl* | jq .position"]);
    assert!(positions.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=1007));
    let verified = run("python3", &[VERIFIER, ".", "early.checkpoint", "config/jobledger/signing.key.pub"]);
    assert!(verified.starts_with("verified 1007 events"), "{verified}");
}
