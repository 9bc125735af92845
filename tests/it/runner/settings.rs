//! `jobledger.yaml` edited under a runner, and the limits of the process.

use std::fs;
use std::os::unix::process::CommandExt;

use jobledger::Code;
use jobledger::engine::{Host, Runner};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::json;
use tempfile::TempDir;

use super::{Desk, capability};
use crate::support::{Project, Ran};

fn edit(desk: &Desk, settings: &str) {
    fs::write(desk.path("jobledger.yaml"), settings).unwrap();
}

#[tokio::test]
async fn an_edit_brings_new_models_grants_and_limits() {
    let desk = Desk::with_settings("limits: {jobs: 1}");
    let outside = TempDir::new().unwrap();
    let step = format!("{{run: ls, write_scope: ['{}']}}", outside.path().display());
    assert_eq!(desk.refusal(&step).await, Some(Code::NotGranted));

    // The same length, and most likely the same timestamp.
    edit(&desk, "limits: {jobs: 2}");
    desk.runner.refresh().await.unwrap();
    assert_eq!(desk.runner.host().limits.jobs.get(), 2);

    let settings = json!({
        "grants": {"write": [outside.path()]},
        "models": {"echo": {"provider": "command", "run": ["cat"]}},
        "limits": {"host_jobs": 3},
    });
    edit(&desk, &settings.to_string());
    assert_eq!(desk.runner.models().ladders(Some("echo")).unwrap_err().code(), Code::UnknownModel);
    desk.runner.clone().refresh().await.unwrap();
    assert_eq!(desk.runner.models().ladders(Some("echo")).unwrap().name, "echo");
    assert_eq!(desk.runner.host().limits.host_jobs(), 3);
    assert_eq!(desk.refusal(&step).await, None);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_path_that_an_edit_hides_is_hidden_from_the_next_command() {
    let desk = Desk::new();
    fs::write(desk.path("notes"), "private").unwrap();
    let step = "{run: cat notes, workdir: .}";
    assert_eq!(desk.output(step, json!({})).await["text"], "private");
    edit(&desk, "hidden: [notes]");
    desk.runner.refresh().await.unwrap();
    desk.assert_fails(step, "Permission denied").await;
}

#[tokio::test]
async fn a_broken_empty_or_missing_file_loosens_nothing_until_it_is_mended() {
    let desk = Desk::with_settings("limits: {timeout_max: 1m}");
    let is_granted = || desk.runner.preflight(&desk.site, &capability("{worker: w, timeout: 2m}")).is_ok();
    let texts = ["limits: {", "limit: {}", "lineups: {a: {models: [b]}}", "", "\n", "# limits: {}\n"];
    for broken in texts.into_iter().map(Some).chain([None]) {
        match broken {
            Some(settings) => edit(&desk, settings),
            None => fs::remove_file(desk.path("jobledger.yaml")).unwrap(),
        }
        for _ in 0..2 {
            let error = desk.runner.refresh().await.unwrap_err();
            assert!(error.message().contains("jobledger.yaml"), "{broken:?}: {error}");
        }
        assert!(!is_granted(), "{broken:?}");
    }
    edit(&desk, "{}");
    desk.runner.refresh().await.unwrap();
    assert!(is_granted());
}

#[test]
fn settings_that_a_program_gave_are_never_reloaded() {
    let desk = Desk::new();
    let runner = Runner::with_host(desk.ledger.clone(), Host::default()).unwrap();
    edit(&desk, "limits: {jobs: 1}");
    runner.reload().unwrap();
    assert_eq!(*runner.host(), Host::default());
}

fn run_with_open_files(project: &Project, soft: u64, hard: u64) -> Ran {
    let mut command = project.command("run w.yaml --json");
    let limit = Rlimit { current: Some(soft), maximum: Some(hard) };
    // SAFETY: between fork and exec this makes only a system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    command.output().unwrap().into()
}

#[cfg(target_os = "linux")]
#[test]
fn the_engine_raises_its_limit_on_open_files_and_its_commands_keep_the_users() {
    let project = Project::new();
    // The command's parent is its keeper, which has the engine's limit.
    let script = "echo $(ulimit -Sn) $(awk '/open files/ {print $4}' /proc/$PPID/limits)";
    project.write("w.yaml", json!({"name": "w", "steps": {"a": {"run": script}}}).to_string());
    let ran = run_with_open_files(&project, 300, 900);
    let status: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(status["steps"]["a"]["output"]["text"], "300 900", "{}", ran.stdout);
}

#[cfg(target_os = "linux")]
#[test]
fn a_lack_of_descriptors_is_never_taken_for_a_denial_or_a_failed_step() {
    let project = Project::new();
    project.write("w.yaml", "{name: w, steps: {a: {run: 'ls /usr >/dev/null', read_scope: [.]}}}");
    for limit in (20..200).step_by(3) {
        let ran = run_with_open_files(&project, limit, limit);
        if ran.status == 0 {
            assert!(limit > 20, "{limit} descriptors were enough");
            return;
        }
        let said = ran.stdout + &ran.stderr;
        assert!(said.contains("open files") && !said.contains("--unconfined"), "{limit}: {said}");
    }
    panic!("200 descriptors are not enough for one command");
}

#[test]
fn an_edit_during_a_run_restricts_its_next_step_but_does_not_move_it() {
    let project = Project::new();
    project.write("jobledger.yaml", "workspace: first");
    project.write("first/notes", "private");
    project.write("second/notes", "other");
    let served = crate::server::Served::start(project, "");
    let wait = "{run: 'touch flags/began; until test -e flags/go; do sleep 0.02; done', workdir: ., write_scope: [flags/]}";
    let source = format!("steps: {{a: {wait}, b: {{needs: a, run: cat notes, workdir: .}}}}");
    served.ask("POST /v1/runs", json!({"run_id": "r", "definition": {"source": source}})).is(201);
    crate::server::eventually(|| served.path().join("first/flags/began").exists());
    served.write("jobledger.yaml", "{workspace: second, hidden: [first/notes]}");
    served.write("first/flags/go", "");
    let status = served.ask("GET /v1/runs/r?wait=50", "").is(200);
    assert!(status["report"].as_str().is_some_and(|report| report.contains("Permission denied")), "{status}");
}
