//! `jobledger worktree prune`.

use serde_json::Value;

use super::{CHECKOUT, fixing, repository, run_script, sh};
use crate::support::Project;

/// Why pruning keeps the checkout of `fix`.
fn reason_to_keep(project: &Project) -> Value {
    let kept = project.json("worktree prune")[0]["kept"].take();
    project.run("worktree prune fix").exits(4);
    assert!(project.path().join(CHECKOUT).exists());
    kept
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_checkout_goes_once_all_its_work_is_in_the_repository() {
    let project = repository("");
    run_script(
        &project,
        "echo two > a; git commit -qam two; git tag -am t v2; echo three > b; echo x > x.log",
    )
    .exits(0);
    assert!(project.ok("worktree prune --dry-run").contains("would be removed"));

    project.write(&format!("{CHECKOUT}/b"), "by hand");
    assert_eq!(reason_to_keep(&project), "it has work that jobledger/fix/uncommitted does not hold");
    project.write(&format!("{CHECKOUT}/b"), "three\n");

    sh(&project, "git merge -q jobledger/fix; git branch -qd jobledger/fix");
    assert_eq!(project.json("worktree prune")[0]["kept"], Value::Null);
    assert_eq!(
        sh(&project, "ls .jobledger/worktrees; git show jobledger/fix/uncommitted:b"),
        "fix.json\nthree\n"
    );
    project.ok("resume fix");
    project.ok("worktree prune fix");
    project.fails("worktree prune fax", 2, "unknown-run");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn an_open_run_and_unpublished_work_keep_their_checkout() {
    let project = fixing("");
    project.run("run fix.yaml --id fix").exits(5);
    assert_eq!(reason_to_keep(&project), "its run is waiting");

    sh(&project, "git switch -q jobledger/fix");
    project.ok("approve fix.commit.1 --revision 2 --reason fine");
    project.run("resume fix").exits(1);
    assert_eq!(reason_to_keep(&project), "its work is not published; `jobledger resume fix` does that");
    sh(&project, "git switch -q -");
    project.ok("resume fix");
    project.ok("worktree prune fix");
    assert!(!project.path().join(CHECKOUT).exists());
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_repository_that_a_step_made_keeps_the_checkout() {
    let project = repository("");
    run_script(&project, "git init -q inner; echo x > inner/x").exits(0);
    assert_eq!(reason_to_keep(&project), "it holds the repository inner/, whose history is nowhere else");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_linked_worktree_in_an_ignored_folder_keeps_the_checkout() {
    let project = repository(super::SUBMODULE);
    run_script(
        &project,
        "git worktree add -q all.log/side; echo work > all.log/side/new; touch all.log/.git",
    )
    .exits(0);
    assert_eq!(
        reason_to_keep(&project),
        "it holds the repository all.log/side/, whose history is nowhere else"
    );
    sh(&project, &format!("rm -r {CHECKOUT}/all.log/side"));
    project.ok("worktree prune fix");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_version_that_is_only_staged_keeps_the_checkout() {
    let project = repository("");
    let script = "echo two > a; echo b > b; git add a b; echo one > a; echo c > c; git add -N c";
    run_script(&project, script).exits(0);
    assert_eq!(reason_to_keep(&project), "a version of a is staged, and is nowhere else");
    sh(&project, &format!("git -C {CHECKOUT} add a"));
    project.ok("worktree prune fix");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn the_checkout_of_an_erased_run_goes_too() {
    let project = repository("");
    run_script(&project, "echo two > a").exits(0);
    project.ok("erase fix --reason asked");
    project.ok("worktree prune fix");
    assert!(!project.path().join(CHECKOUT).exists());
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn debug_never_takes_the_users_checkout_for_one_that_was_pruned() {
    let project = repository("");
    run_script(&project, "git clean -fdx").exits(0);
    project.ok("debug fix.edit.1 --out before");
    project.ok("worktree prune fix");
    project.fails("debug fix.edit.1 --out after", 2, "bad-input");
    project.ok("debug fix.edit.1 --out after --workspace before");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn pruning_a_run_takes_its_checkout_unless_that_has_work_of_its_own() {
    let project = repository("");
    run_script(&project, "echo two > a; git commit -qam two").exits(0);
    project.write(&format!("{CHECKOUT}/b"), "by hand");
    let pruning = project.json("prune --older-than 1ms --reason old");
    assert_eq!((&pruning["kept"][0]["cause"], &pruning["checkouts"]), (&"checkout".into(), &0.into()));
    project.ok("status fix");

    std::fs::remove_file(project.path().join(CHECKOUT).join("b")).unwrap();
    assert_eq!(project.json("prune --older-than 1ms --dry-run")["checkouts"], 1);
    assert!(project.path().join(CHECKOUT).exists());
    assert_eq!(project.json("prune --older-than 1ms --reason old")["checkouts"], 1);
    assert_eq!(sh(&project, "ls .jobledger/worktrees; git show jobledger/fix:a"), "two\n");
}
