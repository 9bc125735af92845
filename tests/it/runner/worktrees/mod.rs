//! A run's own checkout.

mod approval;
mod extras;
mod pruning;
mod publishing;
mod repositories;
mod tools;

use std::{fs, process::Command};

use jobledger::{contract::Id, engine::Site, engine::Worktree};
use serde_json::json;

use super::Desk;
use crate::server::{Served, eventually};
use crate::support::{Project, Ran};

/// Runs a script in the user's own checkout.
fn shell(desk: &Desk, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(&desk.dir).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A desk in a repository with one commit, whose steps work in a run's checkout of `folder`.
fn in_worktree(folder: &str, run_id: &str) -> (Desk, Worktree) {
    let mut desk = Desk::new();
    shell(
        &desk,
        "git init -q; git config user.name Test; git config user.email test@example.com
        printf '.jobledger\\njobledger.yaml\\n' > .gitignore; mkdir app; echo one > app/a; git add .; git commit -qm one",
    );
    let site = Site { workspace: Site::new(desk.path(folder)).unwrap().workspace, ..desk.site.clone() };
    let worktree = Worktree::open(&desk.runner, &site, &Id::new(run_id).unwrap()).unwrap();
    desk.site = worktree.site().clone();
    (desk, worktree)
}

fn editing(script: &str) -> String {
    json!({"write_scope": ["."], "workdir": ".", "run": script}).to_string()
}

#[tokio::test]
#[ignore = "needs git; tests/all runs it"]
async fn a_step_edits_and_commits_and_the_users_checkout_stays_as_it_was() {
    let (desk, worktree) = in_worktree(".", "fix");
    desk.output(&editing("echo two > app/a; git commit -qam two; echo new > b"), json!({})).await;

    let diff = worktree.inspect([]).unwrap().diff;
    assert!(diff.contains("-one\n+two\n") && diff.contains("+new\n"), "{diff}");
    assert_eq!(worktree.publish().unwrap().branch.unwrap(), "jobledger/fix");
    assert_eq!(shell(&desk, "git show jobledger/fix:app/a; cat app/a; git status --short"), "two\none\n");

    let resumed =
        Worktree::open(&desk.runner, &Site::new(&desk.dir).unwrap(), &Id::new("fix").unwrap()).unwrap();
    assert_eq!(resumed.inspect([]).unwrap().diff, diff);
}

#[tokio::test]
#[ignore = "needs git; tests/all runs it"]
async fn publishing_follows_an_amend_but_keeps_the_users_own_commits() {
    let (desk, worktree) = in_worktree("app", "fix .. 2");
    desk.output(&editing("echo two > a; git commit -qam two"), json!({})).await;
    let branch = worktree.publish().unwrap().branch.unwrap();
    desk.output(&editing("git commit -q --amend -m better"), json!({})).await;
    worktree.publish().unwrap();

    shell(&desk, &format!("git switch -q {branch}; git commit -q --allow-empty -m mine; git switch -q -"));
    assert_eq!(worktree.publish().unwrap().error, None);
    desk.output(&editing("git commit -q --allow-empty -m later"), json!({})).await;
    let refused = worktree.publish().unwrap();
    assert_eq!(
        refused.error,
        Some(format!("cannot move the branch {branch}: it has commits from elsewhere"))
    );
    assert_eq!(
        shell(&desk, &format!("git log --format=%s {}", refused.other_refs[0])),
        "later\nbetter\none\n"
    );
    assert_eq!(shell(&desk, &format!("git log --format=%s {branch}")), "mine\nbetter\none\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs git; tests/all runs it"]
async fn a_step_reaches_neither_the_main_repository_nor_the_git_that_the_engine_runs() {
    let (desk, worktree) = in_worktree(".", "fix");
    let main = desk.dir.path().display();
    for target in
        ["app/a", ".git/config", ".git/hooks/pre-commit", ".git/objects/new", ".jobledger/worktrees/new"]
    {
        desk.assert_fails(&editing(&format!("echo x >> {main}/{target}")), "exited with status").await;
    }
    let configure = format!(
        "git config core.fsmonitor 'touch {main}/ran'; git config filter.hide.clean 'echo one'
        echo '* filter=hide' > .gitattributes; echo two > app/a"
    );
    desk.output(&editing(&configure), json!({})).await;
    assert!(worktree.inspect([]).unwrap().diff.contains("+two\n"));
    assert_eq!(worktree.publish().unwrap().error, None);
    assert!(!fs::exists(desk.path("ran")).unwrap());
}

/// A repository with one commit, and the workflow `fix`: it edits, and commits once that is approved.
fn fixing(more: &str) -> Project {
    let project = Project::new();
    let steps = "worktree: true
steps:
  edit: {write_scope: [.], workdir: ., run: \"echo two > a; echo 'a -diff' > .gitattributes\"}
  commit: {needs: edit, approval: required, write_scope: [.], workdir: ., run: git add .gitattributes && git commit -qam two}";
    project.write("fix.yaml", format!("{steps}\n  {more}"));
    sh(&project, "git init -q; git config user.name Test; git config user.email test@example.com");
    sh(&project, "echo one > a; git add a; git commit -qm one");
    project
}

fn sh(project: &Project, script: &str) -> String {
    Ran::from(project.program("sh").args(["-ec", script]).output().unwrap()).exits(0).stdout
}

/// A repository with one commit and a home folder of its own, after `setup` has run in it.
fn repository(setup: &str) -> Project {
    let mut project = Project::new();
    let home = project.path().join(".home").display().to_string();
    project.env.extend([("HOME", home.clone()), ("XDG_CONFIG_HOME", format!("{home}/xdg"))]);
    let start = "mkdir .home; git config --global user.name Test; git config --global user.email test@example.com
        git init -q -b main; printf '.home\\n*.log\\n' > .gitignore; echo one > a; git add .gitignore a; git commit -qm one";
    sh(&project, &format!("{start}\n{setup}"));
    project
}

/// Makes the submodule `lib`, with the file `l`.
const SUBMODULE: &str =
    "git init -q .home/lib; echo old > .home/lib/l; git -C .home/lib add l; git -C .home/lib commit -qm l
    git -c protocol.file.allow=always submodule -q add \"$PWD/.home/lib\" lib; git commit -qm lib";

/// Writes a workflow that runs `script` in its checkout, and runs it as `fix`.
fn run_script(project: &Project, script: &str) -> Ran {
    let step = json!({"write_scope": ["."], "workdir": ".", "run": ["sh", "-ec", script]});
    project.write("fix.yaml", json!({"worktree": true, "steps": {"edit": step}}).to_string());
    project.run("run fix.yaml --id fix --json")
}

const CHECKOUT: &str = ".jobledger/worktrees/fix";

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_change_to_the_checkout_voids_the_approval() {
    let project = fixing("");
    project.run("run fix.yaml --id fix").exits(5);
    project.ok("approve fix.commit.1 --revision 2 --reason 'the diff is right'");
    project.write(&format!("{CHECKOUT}/a"), "unseen\n");
    assert_eq!(project.run("resume fix --json").exits(5).json()["approvals"], json!({"fix.commit.1": 3}));
    assert_eq!(project.json("status fix.commit.1")["approval"]["state"], "stale");

    project.ok("approve fix.commit.1 --revision 3 --reason 'so is this'");
    project.ok("resume fix");
    project.ok("replay fix");
    assert_eq!(sh(&project, "git show jobledger/fix:a; cat a"), "unseen\none\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn an_approved_job_waits_for_the_steps_that_could_change_the_checkout() {
    let wait = "until [ -e ../../../go ]; do sleep 0.05; done; echo late > a";
    let served = Served::start(
        fixing(&format!("late: {{needs: edit, write_scope: [.], workdir: ., run: '{wait}'}}")),
        "",
    );
    served.ok("workflow add fix.yaml --reason r");
    served.ask("POST /v1/runs", json!({"workflow": "fix", "run_id": "fix"})).is(201);
    eventually(|| served.run("approve fix.commit.1 --revision 2 --reason fine").status == 0);
    eventually(|| served.json("status fix.commit.1")["phase"] == "queued");
    served.write("go", "");
    let run = served.ask("GET /v1/runs/fix/result?wait=50", "").is(200);
    assert_eq!(run["approvals"], json!({"fix.commit.1": 4}), "{run}");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn an_agent_starts_a_run_in_the_hosts_workspace_and_the_record_keeps_the_diff() {
    let (repository, mut project) = (fixing(""), Project::new());
    project.env.push(("MADE_UP", "not-for-readers".into()));
    let workflow =
        repository.read("fix.yaml").replacen("run: \"", "env: [MADE_UP], run: \"echo $MADE_UP > b; ", 1);
    project.write("fix.yaml", workflow);
    project.write("jobledger.yaml", json!({"workspace": repository.path()}).to_string());
    let served = Served::start(project, "");
    served.ok("workflow add fix.yaml --reason r");
    let agent = served.token("agent", "run:fix");
    served.ask_as(&agent, "POST /v1/runs", json!({"workflow": "fix", "run_id": "fix"})).is(201);
    served.ask("GET /v1/runs/fix/result?wait=50", "").is(200);

    fs::remove_dir_all(served.path().join(CHECKOUT)).unwrap();
    let diff = served.ask("GET /v1/jobs/fix.commit.1/review", "").is(200)["checkout"].take();
    assert!(
        ["-one\n+two\n", "+[secret MADE_UP]\n"].iter().all(|part| diff.as_str().unwrap().contains(part)),
        "{diff}"
    );
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_run_does_not_go_on_without_its_checkout_or_with_one_that_cannot_be_read() {
    let project = fixing("");
    project.run("run fix.yaml --id fix").exits(5);
    sh(&project, &format!("mv {CHECKOUT} aside"));
    project.fails("resume fix", 2, "no-repository");

    sh(&project, &format!("mv aside {CHECKOUT}; echo broken > {CHECKOUT}/.git/HEAD"));
    project.run("resume fix");
    project.ok("approve fix.commit.1 --revision 3 --reason 'without looking'");
    project.run("resume fix").exits(1);
    assert!(project.ok("log fix.commit.1 --json").contains("no approval can cover"));
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_workspace_outside_any_repository_is_refused_before_a_run_is_recorded() {
    let project = Project::new();
    project.write("w.yaml", "steps: {a: {run: 'true'}}");
    project.fails("run w.yaml --id r --worktree", 2, "no-repository");
    project.fails("replay r", 2, "unknown-run");
}
