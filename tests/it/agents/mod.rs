//! Coding agents as steps, with a scripted agent.

mod faults;
mod logins;
mod outside;
mod permissions;
mod sessions;

use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Project, Ran};

const ONE_STEP: &str = "steps:\n  fix: {agent: coder, prompt: Fix it., workdir: src, write_scope: [src]}\n";

/// A project whose agent `coder` follows `script`, and has `settings` besides its `run`. Its home is `home/`.
fn project(script: &str, settings: &str, workflow: &str) -> Project {
    let mut project = Project::new();
    let program = project.write("agent.sh", include_str!("agent.sh"));
    std::fs::set_permissions(program, std::fs::Permissions::from_mode(0o755)).unwrap();
    project.write("script.sh", script);
    project.write("src/keep", "");
    project.write("home/keep", "");
    project.write("w.yaml", workflow);
    project.write(
        "jobledger.yaml",
        format!("agents:\n  coder: {{run: [./agent.sh, ./script.sh], {settings}}}\n"),
    );
    project.env.push(("HOME", project.path().join("home").display().to_string()));
    project
}

/// Starts the run `r`, and leaves it at work.
fn start(project: &Project) -> Child {
    let mut command = project.command("run w.yaml --id r --json");
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(run: Child) -> Ran {
    run.wait_with_output().unwrap().into()
}

#[track_caller]
fn until(mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never came to that");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn await_approval(project: &Project, job_id: &str) {
    until(|| project.run("jobs --approval pending").stdout.contains(job_id));
}

fn phase(project: &Project, job_id: &str) -> Value {
    project.json(&format!("status {job_id}"))["phase"].take()
}

fn audit(project: &Project, job_id: &str) -> Value {
    project.json(&format!("show {job_id}"))["audit"].take()
}

/// One of a finished job's logs.
fn log(project: &Project, job_id: &str, name: &str) -> String {
    let ledger = jobledger::ledger::Ledger::open(project.path()).unwrap();
    let outcome = ledger.outcome(&job_id.parse().unwrap()).unwrap().unwrap();
    String::from_utf8(ledger.read_artifact(&outcome.logs[name].sha256).unwrap()).unwrap()
}

fn has_homes(project: &Project) -> bool {
    project.path().join(".jobledger/agents").read_dir().unwrap().next().is_some()
}

/// Whether the process whose id is in the file `src/pid` is still there.
fn is_alive(project: &Project) -> bool {
    std::path::Path::new("/proc").join(project.read("src/pid").trim()).exists()
}
