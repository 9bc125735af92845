//! Checkpoints and receipts, against an administrator who can rewrite every file.

use std::os::unix::fs::PermissionsExt;

use jobledger::ledger::{PublicKey, Receipt};
use jobledger::value::{Digest, leaves};
use serde_json::json;

use super::*;
use crate::support::Ran;

const PUBLIC_KEY: &str = "config/jobledger/signing.key.pub";

/// Replaces text in the log, and hashes the chain afresh so that it holds.
pub(crate) fn rewrite_history(project: &Project, from: &str, to: &str) {
    let mut previous = Digest::default();
    let rechain = |line: &String| {
        let line = line.replace(from, to);
        let (head, _, body) = parts(&line);
        previous = Digest::of_parts(&[&previous.0, &Digest::of(body).0, head.as_bytes()]);
        format!("{head},\"hash\":\"{previous}\"{body}\n")
    };
    project.write(LOG, log_lines(project).iter().map(rechain).collect::<String>());
    _ = std::fs::remove_file(project.path().join(".jobledger/acknowledged"));
}

#[test]
fn a_rewritten_history_in_which_a_job_was_never_created_is_damage() {
    let project = Project::new();
    project.ok("create kept --capability label --reason new");
    project.ok("cancel kept --reason dropped");
    rewrite_history(&project, r#""job/kept","type":"cancelled""#, r#""job/stray","type":"cancelled""#);
    assert_eq!(project.fails("jobs", 1, "damaged")["position"], 3);
}

#[test]
fn a_checkpoint_shows_a_history_that_was_rewritten_or_cut_short() {
    let project = project();
    finish(&project, "job", "");
    project.write("signed", project.ok("checkpoint"));
    project.write("mailed", format!("\u{feff}{}\r\n", project.read("signed").replace('\n', "\r\n")));
    project.write("as.json", project.ok("checkpoint --json"));
    let lines = log_lines(&project);
    finish(&project, "later", "");
    for file in ["signed", "mailed", "as.json"] {
        project.ok(&format!("verify --checkpoint {file}"));
    }

    rewrite_history(&project, r#""actor":"ben""#, r#""actor":"eve""#);
    project.ok("verify");
    let error = project.fails("verify --checkpoint signed", 1, "history-changed");
    assert_eq!(
        error["message"],
        "the history was rewritten: the first 8 events are not those that were signed"
    );

    project.write(LOG, lines[..7].concat());
    project.ok("verify");
    let error = project.fails("verify --checkpoint signed", 1, "history-changed");
    assert_eq!(error["message"], "the history was cut short: the checkpoint has 8 events, and the log 7");

    project.write("forged", project.read("signed").replace("\n8\n", "\n7\n"));
    project.fails("verify --checkpoint forged", 1, "bad-signature");
    project.ok("keygen other.key");
    project.write("resigned", project.ok("checkpoint --signing-key other.key"));
    project.fails("verify --checkpoint resigned", 1, "bad-signature");
    project.fails("verify --checkpoint read.yaml", 2, "bad-input");
}

#[test]
fn a_key_is_private_lives_outside_the_ledger_and_is_never_overwritten() {
    let project = project();
    project.write("signed", project.ok("keygen keys/audit.key --name example.org"));
    assert_eq!(project.path().join("keys/audit.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    project.fails("keygen keys/audit.key", 4, "already-exists");
    project.fails("keygen .jobledger/audit.key", 2, "bad-input");
    project.fails("checkpoint --signing-key missing.key", 2, "bad-input");
    project.fails("verify --checkpoint signed", 2, "bad-input");
    let mistaken = project.fails("verify --checkpoint signed --public-key keys/audit.key", 2, "bad-input");
    assert_eq!(mistaken["message"], "keys/audit.key: this is not a public key");
}

#[test]
fn a_receipt_verifies_with_only_the_public_key_and_no_part_of_it_can_be_changed() {
    let project = project();
    project.write("policy.yaml", "approval: {approvers: [ben]}");
    project.ok("policy set policy.yaml --reason 'only ben'");
    start(&project, "job", &format!("--input topic={}", "tides".repeat(4000)));
    finish(&project, "other", "--input topic=UNRELATED");
    project.ok("receipt job");
    let (receipt, key) = (project.read("job.receipt.json"), project.read(PUBLIC_KEY));
    assert!(!receipt.contains("UNRELATED"));

    let offline = Project::empty();
    offline.write("receipt", &receipt);
    offline.write("key", &key);
    let claims = offline.json("verify --receipt receipt --public-key key");
    assert_eq!(
        (&claims["approval"]["actor"], &claims["uncovered_changes"]),
        (&json!("ben"), &json!(["/launch/host"]))
    );
    assert_eq!(claims["approval"]["contract"], project.json("show job --revision 1"));
    assert_eq!(claims["capability"]["worker"], "readers");
    let told = offline.ok("verify --receipt receipt --public-key key");
    assert!(told.contains("readers") && told.contains("/inputs/topic"), "{told}");
    offline.ok("keygen own");
    offline.fails("verify --receipt receipt --public-key own.pub", 1, "bad-signature");

    let (document, key): (Value, PublicKey) = (serde_json::from_str(&receipt).unwrap(), key.parse().unwrap());
    let holds =
        |document: &Value| Receipt::parse(&document.to_string()).is_ok_and(|read| read.verify(&key).is_ok());
    assert!(holds(&document));
    let mut padded = document.clone();
    padded["evidence"]["large"]["ab".repeat(32)] = json!("planted");
    assert!(!holds(&padded));
    let mut stripped = document.clone();
    stripped["claims"]["capability"] = Value::Null;
    assert!(!holds(&stripped));
    leaves(&document, &mut String::new(), &mut |path, leaf| {
        let mut changed = document.clone();
        *changed.pointer_mut(path).unwrap() = match leaf {
            Value::String(text) => {
                let (middle, old) = text.char_indices().nth(text.chars().count() / 3).unwrap();
                json!(format!(
                    "{}{}{}",
                    &text[..middle],
                    if old == '1' { '2' } else { '1' },
                    &text[middle + old.len_utf8()..]
                ))
            }
            Value::Bool(flag) => json!(!flag),
            other => json!(other.as_u64().unwrap_or(0) + 1),
        };
        assert!(!holds(&changed), "{path}");
    });
}

#[test]
fn a_receipt_cannot_be_given_an_approval_that_was_revoked() {
    let project = project();
    project.ok("create job --capability read --reason new");
    project.ok("approve job --revision 1 --actor chie --reason fine");
    project.fails("receipt job", 4, "wrong-phase");
    project.ok("revoke job --actor chie --reason 'not fine'");
    project.ok("approve job --revision 1 --overrule --actor ben --reason anyway");
    project.ok("queue job --reason ready");
    project.ok("start job --revision 1 --reason go");
    let mut receipt = project.json("receipt job --out -");
    assert_eq!(receipt["claims"]["approval"]["actor"], "ben");

    // Positions 3 and 4 are neighbours in the tree, so the creation's proof gives the first approval's.
    let lines = log_lines(&project);
    let created = receipt["evidence"]["events"][0].clone();
    let mut proof = created["proof"].clone();
    proof[0] = json!(Digest::of_parts(&[&[0], &parts(&lines[2]).1.parse::<Digest>().unwrap().0]));
    receipt["evidence"]["events"][1] =
        json!({"position": 4, "line": lines[3].trim_end(), "previous": parts(&lines[2]).1, "proof": proof});
    project.write("forged", receipt.to_string());
    let error = project.fails("verify --receipt forged", 1, "bad-receipt");
    assert_eq!(
        error["message"],
        "the receipt proves nothing: its events are not the ones that were signed for"
    );
}

#[test]
fn no_receipt_is_signed_for_a_start_that_broke_the_rules() {
    let project = project();
    start(&project, "job", "--input topic=tides");
    let started = project.json("show job");
    let mut forged = started.clone();
    (forged["inputs"]["topic"], forged["launch"]) = (json!("mini"), json!({}));
    rewrite_history(&project, r#""path":"/launch/host""#, r#""path":"/inputs/topic""#);
    rewrite_history(&project, &Digest::of_json(&started).to_string(), &Digest::of_json(&forged).to_string());
    let error = project.fails("receipt job", 1, "bad-receipt");
    assert_eq!(
        error["message"],
        "the receipt proves nothing: /inputs/topic changed between the approval and the start"
    );
}

#[test]
#[ignore = "needs Python; tests/all runs it"]
fn the_verifier_that_was_written_from_the_format_page_agrees() {
    let project = project();
    project.write("a.bin", [0xff, 0]);
    project.write("b.txt", "large ".repeat(4000));
    finish(
        &project,
        "kept",
        &format!("--input a=a.bin --input b=b.txt --input topic={}", "台本".repeat(4000)),
    );
    finish(&project, "gone", "--input a=read.yaml");
    project.write("signed", project.ok("checkpoint"));
    project.ok("erase gone --reason asked");
    let python = |arguments: &[&str]| {
        Ran::from(project.program("python3").arg(VERIFIER).args(arguments).output().unwrap())
    };
    let (verified, lines) = (project.json("verify"), log_lines(&project));
    let expected =
        format!("verified {} events, head {}\n", verified["events"], verified["head"].as_str().unwrap());
    assert_eq!(python(&[".", "signed", PUBLIC_KEY]).exits(0).stdout, expected);

    project.write(LOG, lines.concat() + "{\"position\0\0\0\n");
    assert_eq!(python(&["."]).exits(0).stdout, expected);
    project.write(LOG, lines.concat() + "\t\t\t");
    assert_eq!(python(&["."]).exits(0).stdout, expected);
    project.write(LOG, lines[..5].concat().trim_end().to_owned() + "x\t\t\t");
    assert!(python(&["."]).exits(1).stderr.starts_with("damaged at position 5"));
    project.write(LOG, lines.concat().replacen("reads well", "reads\0\0ell", 1));
    assert!(python(&["."]).exits(1).stderr.starts_with("damaged at position 5"));
    project.write(LOG, lines[..lines.len() - 1].concat());
    assert!(python(&["."]).exits(1).stderr.contains("no erasure accounts"));
    project.write(LOG, lines[..5].concat());
    assert!(python(&[".", "signed", PUBLIC_KEY]).exits(1).stderr.contains("not the one that was signed"));
}
