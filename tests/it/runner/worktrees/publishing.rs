//! However a run stops, its work outlasts its checkout.

use super::*;

/// Runs a script in the user's repository once the run's checkout is gone.
fn afterwards(project: &Project, script: &str) -> String {
    sh(project, &format!("rm -rf {CHECKOUT}; git fsck --no-dangling; {script}"))
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_failed_run_keeps_its_commits_and_its_uncommitted_edits() {
    let project = repository("");
    let script =
        "echo two > a; git commit -qam two; echo three > a; echo new > b; echo noise > c.log; exit 1";
    let kept = run_script(&project, script).exits(1).json()["worktree"].take();
    assert_eq!(kept["uncommitted"], "jobledger/fix/uncommitted");
    let shown = "git show jobledger/fix:a jobledger/fix/uncommitted:a; git ls-tree --name-only jobledger/fix/uncommitted";
    assert_eq!(afterwards(&project, shown), "two\nthree\n.gitignore\na\nb\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn the_summary_names_the_uncommitted_edits_until_a_step_commits_them() {
    let story = |project: &Project| {
        let summary = project.run("run fix.yaml --id fix").exits(5).stdout;
        assert!(summary.contains("uncommitted edits  jobledger/fix/uncommitted\n"), "{summary}");
        assert_eq!(sh(project, "git show jobledger/fix/uncommitted:a"), "two\n");
        project.ok("approve fix.commit.1 --revision 2 --reason fine");
        let kept = project.json("resume fix")["worktree"].take();
        assert_eq!((&kept["branch"], &kept["uncommitted"]), (&json!("jobledger/fix"), &json!(null)));
        assert_eq!(
            sh(project, "git for-each-ref --format='%(refname)' refs/jobledger"),
            "refs/jobledger/fix/head\n"
        );
    };
    story(&fixing(""));
    story(&Served::start(fixing(""), ""));
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn other_branches_tags_stashes_and_a_detached_commit_are_kept() {
    let project = repository("git tag v0");
    let script = "git switch -qc side; echo side > a; git commit -qam side; git tag -am v1 v1
        git switch -q --detach v0; echo first > a; git stash -q; echo second > b; git stash -qu
        echo detached > a; git commit -qam detached";
    let kept = run_script(&project, script).exits(0).json()["worktree"].take();
    let names = ["heads/side", "stash/0", "stash/1", "tags/v1"].map(|name| format!("jobledger/fix/{name}"));
    assert_eq!(kept["other_refs"], json!(names));
    let [side, second, first, tag] = names;
    let shown = format!("git show jobledger/fix:a {side}:a {second}^3:b {first}:a {tag}:a; git tag");
    assert_eq!(afterwards(&project, &shown), "detached\nside\nsecond\nfirst\nside\nv0\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn work_in_a_submodule_or_in_a_new_repository_is_kept() {
    let project = repository(SUBMODULE);
    let script = "grep -q old lib/l; echo committed > lib/l; git -C lib commit -qam l; git commit -qam lib
        echo edited > lib/l; git init -q fresh; echo x > fresh/x";
    let kept = run_script(&project, script).exits(0).json()["worktree"].take();
    assert_eq!(kept["other_refs"], json!(["jobledger/fix/uncommitted in lib/", "jobledger/fix in lib/"]));
    let shown = "git show jobledger/fix/uncommitted:fresh/x; cat lib/l
        git -C lib show $(git rev-parse jobledger/fix:lib):l jobledger/fix/uncommitted:l";
    assert_eq!(afterwards(&project, shown), "x\nold\ncommitted\nedited\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_branch_that_cannot_be_made_fails_the_command_and_a_resume_makes_it_once() {
    let project = repository("git branch jobledger");
    let run = run_script(&project, "echo two > a; git commit -qam two").exits(1).json();
    assert_eq!((&run["state"], &run["worktree"]["branch"]), (&json!("succeeded"), &json!(null)));
    assert_eq!(sh(&project, "git show jobledger/fix/head:a; git branch -qD jobledger"), "two\n");

    assert_eq!(project.json("resume fix")["branch"], "jobledger/fix");
    sh(&project, "git merge -q jobledger/fix; git branch -qd jobledger/fix");
    project.ok("resume fix");
    assert_eq!(sh(&project, "git branch; cat a"), "* main\ntwo\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_cancelled_run_keeps_its_edits() {
    let served = Served::start(repository(""), "");
    let step = json!({"write_scope": ["."], "workdir": ".", "run": "echo half > a; touch begun; sleep 600"});
    served.write("fix.yaml", json!({"worktree": true, "steps": {"edit": step}}).to_string());
    served.ok("workflow add fix.yaml --reason r");
    served.ask("POST /v1/runs", json!({"workflow": "fix", "run_id": "fix"})).is(201);
    eventually(|| served.path().join(CHECKOUT).join("begun").exists());
    served.ok("cancel fix --reason enough");
    eventually(|| !sh(&served, "git branch --list jobledger/fix").is_empty());
    assert_eq!(sh(&served, "git show jobledger/fix/uncommitted:a"), "half\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_run_of_the_same_name_in_a_new_ledger_keeps_the_earlier_ones_edits() {
    let project = repository("");
    run_script(&project, "echo earlier > a").exits(0);
    sh(&project, "rm -rf .jobledger");
    project.ok("init");
    run_script(&project, "true").exits(0);
    let shown = "git show $(git for-each-ref --format='%(refname)' refs/jobledger | grep uncommitted):a";
    assert_eq!(sh(&project, shown), "earlier\n");
}
