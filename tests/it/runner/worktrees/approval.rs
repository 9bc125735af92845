//! An approval covers all that the approved step could commit or run.

use super::*;

/// Runs `script` in a step, up to the approval of a commit. Returns the diff that the approver is shown.
fn shown_after(project: &Project, script: &str) -> String {
    let steps = json!({
        "test": {"write_scope": ["."], "workdir": ".", "run": ["sh", "-ec", script]},
        "commit": {"needs": "test", "approval": "required", "write_scope": ["."], "workdir": ".", "run": "git commit -qam two"},
    });
    project.write("fix.yaml", json!({"worktree": true, "steps": steps}).to_string());
    project.run("run fix.yaml --id fix").exits(5);
    let checkout = project.json("show fix.commit.1")["settings"]["checkout"].take();
    let diff = checkout["diff"]["sha256"].as_str().unwrap_or_else(|| panic!("{script}: {checkout}"));
    project.ok(&format!("artifact get {diff}"))
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn the_approver_is_shown_whatever_a_step_left_for_git_to_commit_or_run() {
    let hook = "printf '#!/bin/sh\\necho unseen\\n' > $hook; chmod +x $hook";
    let cases = [
        ("echo unseen > x.log; git add -f x.log".into(), "+++ b/x.log\n@@ -0,0 +1 @@\n+unseen\n"),
        ("echo unseen > a; git add a; echo one > a".into(), "-one\n+unseen\n"),
        ("echo unseen > b; git add b; git commit -qm b; git rm -q b; git commit -qm c".into(), "+unseen\n"),
        (format!("hook=.git/hooks/pre-commit; {hook}"), "+++ b/.git/hooks/pre-commit\n"),
        (
            format!("mkdir h.log; hook=h.log/pre-commit; {hook}; git config core.hooksPath h.log"),
            "+echo unseen\n",
        ),
        (format!("hook=.git/x; {hook}; ln -s ../x .git/hooks/pre-commit"), "+echo unseen\n"),
        (
            "git config -f .git/more core.fsmonitor ./x; git config include.path more".into(),
            "core.fsmonitor = \"./x\"\n",
        ),
        ("echo '* ident' > .git/info/attributes".into(), "+* ident\n"),
        ("echo run.sh >> .git/info/exclude; touch run.sh".into(), "#   \"run.sh\"\n"),
        ("echo unseen > a; git stash -q".into(), "-one\n+unseen\n"),
        ("echo unseen > lib/l".into(), "+++ b/lib/l\n@@ -1 +1 @@\n-old\n+unseen\n"),
        (format!("hook=lib/.git/hooks/pre-commit; {hook}"), "+++ b/lib/.git/hooks/pre-commit\n"),
        ("git init -q fresh; echo unseen > fresh/x".into(), "+++ b/fresh/x\n"),
    ];
    for (script, expected) in cases {
        let diff = shown_after(&repository(SUBMODULE), &script);
        assert!(diff.contains(expected), "{script}: {diff}");
    }
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn ordinary_work_is_shown_once_as_a_plain_diff() {
    let project = repository("");
    let diff = shown_after(&project, "echo new > b; git add b; git commit -qm b; echo two > a; git add a");
    assert_eq!(diff, sh(&project, "git diff HEAD jobledger/fix/uncommitted"));
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_change_beyond_the_files_voids_the_approval() {
    let project = repository(SUBMODULE);
    shown_after(&project, "echo two > a; echo old > x.log");
    let changes =
        ["echo new > x.log", "touch .git/hooks/pre-commit", "git config alias.x y", "echo new > lib/l"];
    for (revision, change) in (2..).zip(changes) {
        project.ok(&format!("approve fix.commit.1 --revision {revision} --reason fine"));
        sh(&project, &format!("cd {CHECKOUT}; {change}"));
        let run = project.run("resume fix --json").exits(5).json();
        assert_eq!(run["approvals"], json!({"fix.commit.1": revision + 1}), "{change}");
    }
    project.ok("approve fix.commit.1 --revision 6 --reason fine");
    project.ok("resume fix");
}
