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
        ("echo run.sh >> .git/info/exclude; echo unseen > run.sh".into(), "+unseen\n"),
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
    assert_each_voids(&project, &changes);
}

/// Approves the commit, makes each change in the checkout, and sees that the job waits again.
fn assert_each_voids(project: &Project, changes: &[&str]) {
    for (revision, change) in (2..).zip(changes) {
        project.ok(&format!("approve fix.commit.1 --revision {revision} --reason fine"));
        sh(project, &format!("cd {CHECKOUT}; {change}"));
        let run = project.run("resume fix --json").exits(5).json();
        assert_eq!(run["approvals"], json!({"fix.commit.1": revision + 1}), "{change}");
    }
    project.ok(&format!("approve fix.commit.1 --revision {} --reason fine", changes.len() + 2));
    project.ok("resume fix");
}

/// The names that a diff gives as covered but not shown.
fn not_shown(diff: &str) -> Vec<&str> {
    let names = diff.lines().filter_map(|line| line.strip_prefix("#   not shown: "));
    names.map(|name| name.trim_matches('"')).collect()
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn the_bytes_on_disk_are_shown_whatever_git_makes_of_them() {
    let ident = "echo '* ident' > .gitattributes; echo '$Id: unseen $' >";
    let users_rules = "git config filter.first.clean 'head -1'; echo 'a filter=first' > .gitattributes
        git add .gitattributes; git commit -qm rules";
    let absent = format!("{SUBMODULE}; git submodule -q deinit lib");
    let cases = [
        ("", format!("{ident} a"), "-$Id$\n+$Id: unseen $\n"),
        ("", format!("{ident} \"$(printf 'q\"\\n\\351')\""), "+$Id: unseen $\n"),
        ("", format!("git init -q fresh; cd fresh; {ident} x"), "+$Id: unseen $\n"),
        (SUBMODULE, format!("cd lib; {ident} l"), "+$Id: unseen $\n"),
        (&absent, "echo unseen > lib/x".into(), "+unseen\n"),
        ("", r"echo '* text=auto' > .gitattributes; printf 'one\r\n' > a".into(), "-one\n+one\r\n"),
        ("", r"echo 'a eol=crlf' > .gitattributes; printf 'one\r\n' > a".into(), "-one\n+one\r\n"),
        (
            "",
            "echo 'a working-tree-encoding=UTF-16LE' > .gitattributes; echo 'unseen!' > a".into(),
            "+unseen!\n",
        ),
        (users_rules, "echo unseen >> a".into(), " one\n+unseen\n"),
        ("", "git update-index --assume-unchanged a; echo unseen > a".into(), "+unseen\n"),
        ("", "git update-index --skip-worktree a; echo unseen > a".into(), "+unseen\n"),
        (
            "",
            "git config core.trustctime false; touch -t 200101010000 a; git add a
            echo two > a; touch -t 200101010000 a"
                .into(),
            "-one\n+two\n",
        ),
    ];
    for (setup, script, expected) in cases {
        let diff = shown_after(&repository(setup), &script);
        assert!(diff.contains(expected), "{script}: {diff}");
    }
}

#[test]
#[ignore = "needs git and git-lfs; tests/all runs it"]
fn files_that_the_users_own_rules_convert_do_not_look_changed() {
    let project = repository(
        r"git lfs install --local; git lfs track '*.bin'; echo old | tee old.bin > same.bin
        echo 'id ident' >> .gitattributes; echo '$Id$' > id; git add .gitattributes id *.bin; git commit -qm rules
        git config core.autocrlf true",
    );
    let script = r"printf 'two\r\n' > a; echo new > old.bin";
    let diff = shown_after(&project, script);
    assert_eq!(diff, sh(&project, "git diff HEAD jobledger/fix/uncommitted"));
    assert_each_voids(
        &project,
        &[
            "echo two > a",
            "echo '$Id: x $' > id",
            "git show :same.bin > same.bin",
            "git lfs pointer --file a > absent.bin",
        ],
    );
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_change_that_git_would_not_see_voids_the_approval() {
    let project = repository("");
    let script = "echo '* ident' > .gitattributes; echo '$Id: x $' > a; (cat a; seq 300000) > big
        mkdir plug; echo '*' > plug/.gitignore; echo x | tee plug/b.sh > plug/git~1";
    assert_eq!(not_shown(&shown_after(&project, script)), ["big", "plug/git~1"]);
    let changes = [
        "echo '$Id: y $' > a",
        "(cat a; seq 300000) > big",
        "echo y > plug/b.sh",
        "chmod +x plug/b.sh",
        "echo y > plug/git~1",
    ];
    assert_each_voids(&project, &changes);
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_file_that_only_the_runs_own_rules_ignore_is_shown() {
    let plug = "mkdir plug; echo '*' > plug/.gitignore; echo unseen > plug/b.sh";
    let cases: [(String, &[&str]); 7] = [
        (plug.into(), &[]),
        ("echo b.sh >> .gitignore; echo unseen | tee b.sh > x.log".into(), &["x.log"]),
        (format!("{plug}; mkdir plug/env; touch plug/env/pyvenv.cfg plug/env/x"), &["plug/env/"]),
        (format!("{plug}; seq 300000 > plug/big"), &["plug/big"]),
        (format!("cd lib; {plug}"), &[]),
        ("git init -q fresh; touch fresh/a; echo /b >> .git/info/exclude; echo unseen > fresh/b".into(), &[]),
        ("echo b >> .gitignore; ln -s unseen b".into(), &[]),
    ];
    for (script, named) in cases {
        let diff = shown_after(&repository(SUBMODULE), &script);
        assert!(diff.contains("@@ -0,0 +1 @@\n+unseen\n"), "{script}: {diff}");
        assert_eq!(not_shown(&diff), named, "{script}");
    }
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn the_review_warns_of_the_ignored_files_that_it_does_not_show() {
    let project = repository(
        "mkdir -p .git/info .home/xdg/git; echo build/ > .git/info/exclude; echo '*.swp' > .home/xdg/git/ignore",
    );
    let script = "mkdir build cache many empty; echo '*' | tee cache/.gitignore > many/.gitignore
        echo unseen | tee a.swp build/x.sh cache/CACHEDIR.TAG $(seq -f many/%g 100)
        git config --unset core.excludesfile";
    let diff = shown_after(&project, script);
    assert_eq!(not_shown(&diff), ["a.swp", "build/", "cache/", "many/"]);
    assert!(!diff.contains("unseen"), "{diff}");
    let review = project.ok("review fix.commit.1");
    assert!(review.contains("also covers what cannot be shown here: a.swp, build/"), "{review}");
}
