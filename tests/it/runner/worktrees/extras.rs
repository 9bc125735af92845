//! What a checkout gets beyond the commit: remotes, and copies of ignored files.

use serde_json::json;

use super::{CHECKOUT, repository, run_script, sh};
use crate::support::Project;

/// Runs `steps` as `fix`, in a checkout with a copy of `paths`.
fn copying(project: &Project, paths: &str, steps: &str) -> crate::support::Ran {
    project.write("fix.yaml", format!("worktree: {{copy: [{paths}]}}\nsteps:\n{steps}"));
    project.run("run fix.yaml --id fix --json")
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn an_approved_step_pushes_to_the_users_remote() {
    let project = repository(
        "git init -q --bare .home/bare.git; git remote add origin .home/bare.git; git push -q origin main
        git remote set-head origin main",
    );
    let bare = project.path().join(".home/bare.git");
    project.write("jobledger.yaml", json!({"grants": {"write": [bare]}}).to_string());
    let steps = json!({
        "edit": {"write_scope": ["."], "workdir": ".", "run": "git diff --quiet origin; echo two > a; git commit -qam two"},
        "push": {"needs": "edit", "approval": "required", "write_scope": [".", bare], "workdir": ".", "run": "git push -q origin HEAD"},
    });
    project.write("fix.yaml", json!({"worktree": true, "steps": steps}).to_string());
    project.run("run fix.yaml --id fix").exits(5);
    assert!(!project.ok("review fix.push.1").contains("remote.origin"));

    sh(&project, &format!("git -C {CHECKOUT} config remote.origin.pushurl /elsewhere"));
    project.ok("approve fix.push.1 --revision 2 --reason fine");
    project.run("resume fix").exits(5);
    assert!(project.ok("review fix.push.1").contains("remote.origin.pushurl = \"/elsewhere\""));

    sh(&project, &format!("git -C {CHECKOUT} config --unset remote.origin.pushurl"));
    let revision = project.run("resume fix --json").exits(5).json()["approvals"]["fix.push.1"].take();
    project.ok(&format!("approve fix.push.1 --revision {revision} --reason fine"));
    project.ok("resume fix");
    assert_eq!(sh(&project, "git -C .home/bare.git show jobledger/fix:a"), "two\n");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn no_login_reaches_the_checkout() {
    let project = repository(
        "git remote add origin https://aiko:hunter2@example.invalid/a.git
        git remote set-url --push origin ssh://git@example.invalid/a.git
        git remote add short forge:b.git; git config --global url.https://hunter2@example.invalid/.insteadOf forge:
        git config http.extraHeader 'Authorization: Bearer hunter2'; git config remote.origin.proxy http://a:hunter2@proxy.invalid
        git config credential.helper '!echo password=hunter2'",
    );
    let run =
        run_script(&project, "git remote -v; git config --list | grep -c hunter2 || true").exits(0).json();
    assert_eq!(
        run["steps"]["edit"]["output"]["text"],
        "origin\thttps://example.invalid/a.git (fetch)\norigin\tssh://git@example.invalid/a.git (push)\n\
         short\thttps://example.invalid/b.git (fetch)\nshort\thttps://example.invalid/b.git (push)\n0"
    );
    assert_eq!(sh(&project, &format!("grep -rl hunter2 {CHECKOUT} || true")), "");
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn removing_the_address_for_pushing_is_shown_to_the_approver() {
    let project = repository("git remote add origin /upstream; git remote set-url --push origin /fork");
    let steps = "  edit: {write_scope: [.], workdir: ., run: git config --unset remote.origin.pushurl}
  push: {needs: edit, approval: required, run: 'true'}";
    project.write("fix.yaml", format!("worktree: true\nsteps:\n{steps}"));
    project.run("run fix.yaml --id fix").exits(5);
    assert!(project.ok("review fix.push.1").contains("removed: remote.origin.pushurl = \"/fork\""));
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn copied_files_are_covered_by_approval_and_never_published() {
    let project = repository(
        "printf '.env\\nlocal/\\n' >> .gitignore; git commit -qam ignore
        echo KEY=hunter2 > .env; mkdir local; echo deep > local/b",
    );
    let steps = "  edit: {write_scope: [.], workdir: ., run: 'cat local/b > a; grep -q KEY .env; : > .gitignore; git add -A; git commit -qm two'}
  after: {needs: edit, approval: required, run: 'true'}";
    copying(&project, ".env, local", steps).exits(5);
    let review = project.ok("review fix.after.1");
    assert!(review.contains(".env") && !review.contains("hunter2"), "{review}");
    project.ok("approve fix.after.1 --revision 2 --reason fine");
    project.write(&format!("{CHECKOUT}/.env"), "KEY=other");
    let waiting = project.run("resume fix --json").exits(5).json();
    assert_eq!(
        json!([waiting["approvals"], waiting["worktree"]["uncommitted"]]),
        json!([{"fix.after.1": 3}, null])
    );
    assert_eq!(
        sh(&project, "git ls-tree -r --name-only jobledger/fix; git show jobledger/fix:a; cat .env"),
        ".gitignore\na\ndeep\nKEY=hunter2\n"
    );
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_file_that_is_missing_unignored_or_protected_is_refused_before_the_run() {
    let project = repository("echo x > loose; echo x > private.log; echo x > late; echo late >> .gitignore");
    project.write("jobledger.yaml", "hidden: [private.log]");
    for (path, said) in [
        ("none.log", "there is no"),
        ("loose", "git does not ignore `loose`"),
        ("a", "git tracks `a`"),
        ("late", "git does not ignore `late`"),
        ("private.log", "is hidden"),
        (".jobledger", "belongs to a ledger"),
    ] {
        let error = copying(&project, path, "  a: {run: 'true'}").json()["error"].take();
        assert!(error["message"].as_str().is_some_and(|message| message.contains(said)), "{path}: {error}");
        assert_eq!(project.json("runs"), json!([]));
    }
}
