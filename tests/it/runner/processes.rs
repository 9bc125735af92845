//! No process outlives its job.

use std::{fs, path::Path, process::Stdio, time::Duration};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Desk;
use crate::support::Project;

/// A step that leaves three processes holding its standard output, lists them in `out/pids`, and goes on
/// to `then`. One has left the session, and one has also been orphaned and ignores SIGTERM.
fn breeding(then: &str) -> String {
    let script = format!(
        "sleep 600 & echo $! > new; setsid sleep 600 & echo $! >> new
        (trap '' TERM; env -i setsid sleep 600 & echo $! >> new)
        mv new $JOBLEDGER_WORKSPACE/out/pids; {then}"
    );
    format!("write_scope: [out]\nrun: {}\n", json!(script))
}

async fn eventually(holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.unwrap();
}

fn survivors(workspace: &Path) -> usize {
    let pids = fs::read_to_string(workspace.join("out/pids")).unwrap();
    assert_eq!(pids.lines().count(), 3);
    pids.lines().filter(|pid| Path::new("/proc").join(pid).exists()).count()
}

#[tokio::test]
async fn a_normal_exit_ends_what_the_command_left_running() {
    let desk = Desk::new();
    assert_eq!(desk.output(&breeding("echo done"), json!({})).await["text"], "done");
    assert_eq!(survivors(desk.dir.path()), 0);
}

#[tokio::test]
async fn a_timeout_ends_even_a_command_that_ignores_sigterm() {
    let desk = Desk::new();
    desk.assert_fails(&(breeding("trap '' TERM; sleep 600") + "timeout: 2s"), "timed out after 2s").await;
    assert_eq!(survivors(desk.dir.path()), 0);
}

#[tokio::test]
async fn a_cancel_lets_the_command_tidy_up_and_ends_the_rest() {
    let (desk, cancel) = (Desk::new(), CancellationToken::new());
    let tidy =
        "(trap 'sleep 0.1; echo tidied' TERM; sleep 600 & : > $JOBLEDGER_WORKSPACE/out/ready; wait) & wait";
    let cancelling = async {
        eventually(|| desk.path("out/ready").exists()).await;
        cancel.cancel();
    };
    let (finished, ()) =
        tokio::join!(desk.runner.run(desk.work(&breeding(tidy), json!({})), &cancel), cancelling);
    assert_eq!(finished.outcome.failure.unwrap().log, "tidied");
    assert_eq!(survivors(desk.dir.path()), 0);
}

#[tokio::test]
async fn dropping_the_future_ends_the_processes() {
    let (desk, step) = (Desk::new(), breeding("wait"));
    tokio::select! {
        outcome = desk.run(&step, json!({})) => panic!("it ended by itself: {outcome:?}"),
        () = eventually(|| desk.path("out/pids").exists()) => {}
    }
    eventually(|| survivors(desk.dir.path()) == 0).await;
}

#[tokio::test]
async fn a_killed_engine_leaves_no_process_and_the_next_removes_its_folders() {
    let (mut project, temporary) = (Project::new(), tempfile::tempdir().unwrap());
    project.env.push(("TMPDIR", temporary.path().display().to_string()));
    project.write(
        "hang.yaml",
        format!("name: hang\nsteps:\n  a:\n    {}", breeding("wait").replace('\n', "\n    ")),
    );
    let mut engine =
        project.command("run hang.yaml").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| project.path().join("out/pids").exists()).await;
    assert_eq!(survivors(project.path()), 3);
    engine.kill().unwrap();
    engine.wait().unwrap();
    eventually(|| survivors(project.path()) == 0).await;

    let folders = || fs::read_dir(&temporary).unwrap().count();
    assert_eq!(folders(), 1);
    project.write("quick.yaml", "{name: quick, steps: {a: {run: ls}}}");
    project.ok("run quick.yaml");
    assert_eq!(folders(), 0);
}

#[tokio::test]
async fn many_commands_at_once_each_get_their_own_answer() {
    let desk = Desk::new();
    // Each runs a script that was written a moment ago, while other jobs were starting.
    let mut script = desk.file("go", "#!/bin/sh\necho $1");
    script["type"] = "executable".into();
    let step = r#"{run: [./go, "${{ inputs.n }}"], output: {}}"#;
    let jobs = (0..200).map(|n| desk.output(step, json!({"script": script, "n": n})));
    let expected: Vec<_> = (0..200).collect();
    assert_eq!(futures_util::future::join_all(jobs).await, expected);
}
