//! What the ledger survives, proves, keeps and forgets.

mod backup;
mod consistency;
mod crashes;
mod damage;
mod editions;
mod erasure;
mod fixture;
mod limits;
mod proofs;
mod pruning;
mod sealing;

pub(crate) use proofs::rewrite_history;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jobledger::contract::{Action, Actor, Command, Id};
use jobledger::ledger::{Commit, Ledger, Strays};
use serde_json::{Value, json};

use crate::support::Project;

const LOG: &str = ".jobledger/log/0000000000000001.jsonl";
pub(crate) const VERIFIER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/verifier/verify.py");

/// A ledger with a capability `read` that takes files, and a place for keys that is not the user's own.
fn project() -> Project {
    let mut project = Project::new();
    project.env.push(("XDG_CONFIG_HOME", project.path().join("config").display().to_string()));
    let input = "{type: object, properties: {topic: {type: string}, a: {type: file}, b: {type: file}}}";
    project.write("read.yaml", format!("name: read\nworker: readers\napproval: required\ninput: {input}\n"));
    project.ok("capability add read.yaml --reason new");
    project
}

/// Takes a new job through approval to its start, with an uncovered change on the way.
fn start(project: &Project, job: &str, inputs: &str) {
    project.ok(&format!("create {job} --capability read {inputs} --reason new"));
    project.ok(&format!("approve {job} --revision 1 --actor ben --reason 'reads well'"));
    project.ok(&format!("append {job} --layer launcher --expect 1 --set /launch/host=mini --reason placed"));
    project.ok(&format!("queue {job} --reason ready"));
    project.ok(&format!("start {job} --revision 2 --reason go"));
}

fn finish(project: &Project, job: &str, inputs: &str) {
    start(project, job, inputs);
    project.ok(&format!("finish {job} --reason done"));
}

fn actor() -> Actor {
    Actor::local("aiko").unwrap()
}

fn id(text: &str) -> Id {
    Id::new(text).unwrap()
}

/// A commit that creates a job and closes it.
fn closed_job(job: &str, inputs: Value) -> Commit {
    let create = Command::create(&id(job), json!({"capability": "label", "inputs": inputs}), "new");
    Commit::new(&actor()).with(create).with(Command::new(&id(job), Action::Cancel, "over"))
}

/// Writes enough that the index is saved to sled when the ledger closes.
fn fill_index(project: &Project, name: &str) {
    let ledger = Ledger::open(project.path()).unwrap();
    for number in 0..30 {
        ledger.commit(closed_job(&format!("{name}-{number}"), json!({"text": "x".repeat(10_000)}))).unwrap();
    }
    drop(ledger);
    assert!(project.path().join(".jobledger/index/db").exists());
}

fn files_under(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files =
        walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|entry| Some((entry.path().to_owned(), std::fs::read(entry.path()).ok()?))).collect()
}

/// The files of the ledger that hold `trace`, or are named after it.
fn holders(project: &Project, trace: &str) -> Vec<PathBuf> {
    holders_under(&project.path().join(".jobledger"), trace)
}

/// It also looks inside each zstd frame, since sealed segments and the index are compressed.
fn holders_under(folder: &Path, trace: &str) -> Vec<PathBuf> {
    let holds = |path: &Path, bytes: &[u8]| {
        let mut unpacked = Vec::new();
        for start in memchr::memmem::find_iter(bytes, &zstd::zstd_safe::MAGICNUMBER.to_le_bytes()) {
            if let Ok(length) = zstd::zstd_safe::find_frame_compressed_size(&bytes[start..]) {
                unpacked.extend(zstd::decode_all(&bytes[start..start + length]).unwrap_or_default());
            }
        }
        let has = |bytes: &[u8]| memchr::memmem::find(bytes, trace.as_bytes()).is_some();
        path.ends_with(trace) || has(bytes) || has(&unpacked)
    };
    let files = files_under(folder);
    files.into_iter().filter(|(path, bytes)| holds(path, bytes)).map(|(path, _)| path).collect()
}

/// Writes about `megabytes` of closed jobs `NAME-0`, `NAME-1` and so on, and waits for the sealing.
fn fill_log(project: &Project, name: &str, megabytes: usize) {
    let ledger = Ledger::open(project.path()).unwrap();
    for number in 0..100 * megabytes {
        let job = format!("{name}-{number}");
        let text = format!("<of {job}>{}", "x".repeat(10_000));
        ledger.commit(closed_job(&job, json!({"text": text}))).unwrap();
    }
    crate::server::eventually(|| segments(project, "jsonl").len() == 1);
}

/// The files of the log with this extension, in order.
fn segments(project: &Project, extension: &str) -> Vec<PathBuf> {
    let entries = project.path().join(".jobledger/log").read_dir().unwrap().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    paths
}

fn remove_index(project: &Project) {
    std::fs::remove_dir_all(project.path().join(".jobledger/index")).unwrap();
}

fn log_lines(project: &Project) -> Vec<String> {
    project.read(LOG).split_inclusive('\n').map(str::to_owned).collect()
}

/// The head, the hash and the body of a line.
fn parts(line: &str) -> (&str, &str, &str) {
    let (head, rest) = line.trim_end().split_once(r#","hash":""#).unwrap();
    (head, &rest[..64], &rest[65..])
}
