//! That one checkpoint extends another.

use jobledger::Code;
use serde_json::json;

use super::*;

const VERIFY: &str = "verify --checkpoint later --extends earlier --proof proof --public-key key";

/// A ledger with the checkpoints `earlier` and `later`, between which Ben has approved a job.
fn with_checkpoints() -> Project {
    let project = project();
    finish(&project, "first", "");
    project.write("earlier", project.ok("checkpoint"));
    finish(&project, "second", "");
    project.write("later", project.ok("checkpoint --extends earlier"));
    project
}

#[test]
fn an_auditor_needs_only_two_checkpoints_the_proof_and_the_key() {
    let project = with_checkpoints();
    project.ok("erase first --reason asked");
    project.ok("verify --checkpoint later --extends earlier");
    let auditor = Project::empty();
    for name in ["earlier", "later"] {
        auditor.write(name, project.read(name));
    }
    auditor.write("key", project.read("config/jobledger/signing.key.pub"));
    let proof = project.ok("consistency earlier later");
    auditor.write("proof", format!("\u{feff}{}", proof.replace('\n', "\r\n")));
    auditor.ok(VERIFY);
    auditor.fails(
        "verify --checkpoint earlier --extends later --proof proof --public-key key",
        2,
        "bad-input",
    );

    let proof: Value = serde_json::from_str(&proof).unwrap();
    for index in 0..proof["proof"].as_array().unwrap().len() {
        let mut changed = proof.clone();
        changed["proof"][index] = json!("ab".repeat(32));
        auditor.write("proof", changed.to_string());
        auditor.fails(VERIFY, 1, "history-changed");
    }
}

#[test]
fn a_rewritten_history_gets_no_proof_and_no_new_signature() {
    let project = with_checkpoints();
    rewrite_history(&project, r#""actor":"ben""#, r#""actor":"eve""#);
    project.fails("checkpoint --extends earlier", 1, "history-changed");
    project.write("later", project.ok("checkpoint"));
    project.fails("consistency earlier later", 1, "history-changed");
    project.fails("verify --checkpoint later --extends earlier", 1, "history-changed");
}

#[test]
fn any_two_sizes_have_a_proof_whose_roots_are_those_of_the_log() {
    let project = Project::new();
    let ledger = Ledger::open(project.path()).unwrap();
    let mut checkpoints = vec![ledger.checkpoint().unwrap()];
    // The index keeps the roots of whole blocks of 512 events.
    for (number, size) in [2_u64, 511, 512, 513, 1024, 1536, 1537, 2100].into_iter().enumerate() {
        let mut commit = Commit::new(&actor());
        for index in ledger.position().unwrap()..size {
            commit.push(Command::create(
                &id(&format!("j{number}-{index}")),
                json!({"capability": "c"}),
                "new",
            ));
        }
        ledger.commit(commit).unwrap();
        checkpoints.push(ledger.checkpoint().unwrap());
    }
    drop(ledger);
    let ledger = Ledger::open(project.path()).unwrap();
    for (index, earlier) in checkpoints.iter().enumerate() {
        ledger.verify_against(earlier).unwrap();
        for later in &checkpoints[index..] {
            ledger.consistency_proof(earlier.size, Some(later.size)).unwrap().verify(earlier, later).unwrap();
        }
    }
    assert_eq!(ledger.consistency_proof(2101, None).unwrap_err().code(), Code::HistoryChanged);
    assert_eq!(ledger.consistency_proof(0, None).unwrap_err().code(), Code::BadInput);
}
