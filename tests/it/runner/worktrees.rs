//! A run's own checkout.

use std::{fs, process::Command};

use jobledger::{Code, contract::Id, engine::Site, engine::Worktree};
use serde_json::json;

use super::Desk;
use crate::support::Project;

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

    let diff = worktree.diff().unwrap();
    assert!(diff.contains("-one\n+two\n") && diff.contains("+new\n"), "{diff}");
    assert_eq!(worktree.publish().unwrap(), "jobledger/fix");
    assert_eq!(shell(&desk, "git show jobledger/fix:app/a; cat app/a; git status --short"), "two\none\n");

    let resumed =
        Worktree::open(&desk.runner, &Site::new(&desk.dir).unwrap(), &Id::new("fix").unwrap()).unwrap();
    assert_eq!(resumed.diff().unwrap(), diff);
}

#[tokio::test]
#[ignore = "needs git; tests/all runs it"]
async fn publishing_follows_an_amend_but_keeps_the_users_own_commits() {
    let (desk, worktree) = in_worktree("app", "fix .. 2");
    desk.output(&editing("echo two > a; git commit -qam two"), json!({})).await;
    let branch = worktree.publish().unwrap();
    desk.output(&editing("git commit -q --amend -m better"), json!({})).await;
    worktree.publish().unwrap();

    shell(&desk, &format!("git switch -q {branch}; git commit -q --allow-empty -m mine; git switch -q -"));
    assert_eq!(worktree.publish().unwrap_err().code(), Code::GitFailed);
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
    assert!(worktree.diff().unwrap().contains("+two\n"));
    worktree.publish().unwrap();
    assert!(!fs::exists(desk.path("ran")).unwrap());
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_run_keeps_its_worktree_across_a_wait_and_ends_with_a_branch() {
    let project = Project::new();
    let git = |script: &str| project.program("sh").args(["-ec", script]).output().unwrap().stdout;
    let workflow = json!({"name": "fix", "steps": {
        "edit": {"write_scope": ["."], "workdir": ".", "run": "echo two > a"},
        "commit": {"needs": ["edit"], "approval": "required", "write_scope": ["."], "workdir": ".", "run": "git commit -qam two"},
    }});
    project.write("fix.json", workflow.to_string());
    git(
        "git init -q; git config user.name Test; git config user.email test@example.com; echo one > a; git add a; git commit -qm one",
    );
    assert!(project.run("run fix.json --json").stdout.contains("--worktree"));

    project.run("run fix.json --id fix --worktree").exits(5);
    project.ok("approve fix.commit.1 --revision 1 --reason 'the diff is right'");
    project.ok("resume fix");
    assert_eq!(git("git show jobledger/fix:a; cat a"), b"two\none\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_review_shows_the_checkout_that_the_run_works_in_or_says_that_it_cannot() {
    let project = Project::new();
    let shell =
        |script: &str| assert!(project.program("sh").args(["-ec", script]).status().unwrap().success());
    let edit = "echo two > a; echo 'a -diff' > .gitattributes";
    let workflow = json!({"name": "fix", "steps": {
        "edit": {"write_scope": ["."], "workdir": ".", "run": edit},
        "ship": {"needs": ["edit"], "approval": "required", "run": "true"},
    }});
    project.write("fix.json", workflow.to_string());
    shell(
        "git init -q old; cd old; echo one > a; git add a
        git -c user.name=Test -c user.email=test@example.com commit -qm one",
    );
    project.run("run fix.json --id fix --worktree --workspace old").exits(5);
    shell(
        r#"mv old new; echo "$PWD/new/.git/objects" > .jobledger/worktrees/fix/.git/objects/info/alternates"#,
    );
    project.run("resume fix --workspace new").exits(5);
    let checkout = project.path().join(".jobledger/worktrees/fix");

    let served = crate::server::Served::start(project, "");
    let diff = served.ask("GET /v1/jobs/fix.ship.1/review", "").is(200)["checkout"].take();
    assert!(diff.as_str().unwrap().contains("-one\n+two\n"), "{diff}");
    fs::remove_dir_all(&checkout).unwrap();
    let page = served.ask("GET /jobs/fix.ship.1/approval", "").body;
    assert!(page.contains("Its changes cannot be shown") && !checkout.exists(), "{page}");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_workspace_outside_any_repository_is_refused() {
    let desk = Desk::new();
    let opened = Worktree::open(&desk.runner, &desk.site, &Id::new("fix").unwrap());
    assert_eq!(opened.err().unwrap().code(), Code::NoRepository);
}
