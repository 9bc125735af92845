//! The advice for a denial is a grant that then works, or else the general rule.

use std::os::unix::net::UnixListener;

use serde_json::json;

use super::User;

const GENERAL: &str = "a step reads only its `workdir`";

/// A script that fails with a scripted complaint, in the words of a tool that the tests do not need.
fn complain(lines: &str) -> String {
    format!("cat >&2 <<'END'\n{lines}\nEND\nfalse")
}

#[track_caller]
fn assert_advises(failure: &str, advice: &str) {
    assert!(failure.contains(advice), "{failure}");
}

#[test]
fn words_are_not_taken_for_paths() {
    let user = User::new();
    let top = user.project.path().display();
    let failure = |lines: &str| user.failure(&complain(lines), json!({"workdir": "."}));
    let npm = format!("Error: EACCES: permission denied, mkdir '{top}/node_modules'\n  code: 'EACCES',");
    assert_advises(&failure(&npm), "add `write_scope: [node_modules]`");
    user.project.write(".git/refs/tags/v0", "");
    let git = format!("fatal: Unable to create '{top}/.git/refs/tags/v1.lock': Permission denied");
    assert_advises(&failure(&git), "add `write_scope: [.git]`");
    let cargo = format!("error: Permission denied (os error 13) at path \"{top}/targetCmQt2s\"");
    assert_advises(&failure(&cargo), "add `write_scope: [target]`");
    for lines in [
        "ERROR: permission denied for table 'users'",
        "tool: bind: Permission denied",
        "GET /api/users: permission denied",
    ] {
        assert_advises(&failure(lines), GENERAL);
    }
}

#[test]
fn no_grant_is_advised_while_a_forbidden_path_is_needed() {
    let user = User::new();
    user.project.write(".env", "A=1");
    user.project.write("jobledger.yaml", "{}");
    assert_advises(&user.failure("cat jobledger.yaml .env", json!({"workdir": "."})), "no step may use");
}

#[test]
fn at_the_top_of_the_workspace_the_advice_is_a_scope_that_is_accepted() {
    let user = User::new();
    let here = json!({"workdir": "."});
    assert_advises(
        &user.failure("echo x > out.txt", here.clone()),
        "out.txt first and add `write_scope: [out.txt]`",
    );
    user.project.write("out.txt", "");
    let scoped = json!({"workdir": ".", "write_scope": "out.txt"});
    user.text("echo x > out.txt", scoped.clone());
    assert_advises(
        &user.failure("sed -i s/x/y/ out.txt", scoped),
        "no step can add, remove or replace a file",
    );

    assert_advises(&user.failure("mkdir -p v1.2/a", here), "add `write_scope: [v1.2/]`");
    user.text("mkdir -p v1.2/a", json!({"workdir": ".", "write_scope": "v1.2/"}));
}

#[test]
fn replacing_or_removing_a_file_takes_its_folder() {
    let user = User::new();
    user.project.write("src/a", "x");
    for script in ["sed -i s/x/y/ src/a", "rm src/a"] {
        assert_advises(&user.failure(script, json!({"workdir": "."})), "add `write_scope: [src]`");
        user.text(script, json!({"workdir": ".", "write_scope": "src"}));
    }
}

#[test]
fn no_scope_is_advised_for_another_cause_or_an_unknown_place() {
    let user = User::new();
    user.project.write("src/a.sh", "true");
    for script in ["src/a.sh", "cd src; echo > b.txt"] {
        assert_advises(&user.failure(script, json!({"workdir": "."})), GENERAL);
    }
}

#[test]
fn writing_a_file_outside_takes_a_write_grant_whether_or_not_it_can_be_read() {
    let user = User::new();
    let file = user.write("data/f", "");
    let script = format!("echo y > {}", file.display());
    for settings in ["{}", "grants: {read: [~/data/f]}"] {
        user.project.write("jobledger.yaml", settings);
        let advice = format!("add `write_scope: [{}]`, and list that under `grants.write`", file.display());
        assert_advises(&user.failure(&script, json!({})), &advice);
    }
    user.project.write("jobledger.yaml", "grants: {write: [~/data/f]}");
    user.text(&script, json!({"write_scope": [file]}));
}

#[test]
fn an_editable_install_needs_its_source() {
    let user = User::new();
    user.project.write("src/plain.py", "");
    user.project.write("lib/mapped/__init__.py", "");
    let top = user.project.path().display();
    let packages = ".venv/lib/python3.12/site-packages";
    user.project.write(&format!("{packages}/plain.pth"), format!("{top}/src\n"));
    let mapping = format!("MAPPING = {{'mapped': '{top}/lib/mapped'}}");
    user.project.write(&format!("{packages}/__editable___mapped_finder.py"), mapping);
    let failure = |module| {
        user.failure(&complain(&format!("ModuleNotFoundError: No module named '{module}'")), json!({}))
    };
    assert_advises(&failure("plain"), "add `read_scope: [src]`");
    assert_advises(&failure("mapped"), "add `read_scope: [lib/mapped]`");
    assert!(!failure("absent").contains("read_scope"));
}

#[test]
fn a_linked_worktree_needs_the_main_repository() {
    let user = User::new();
    user.write("main/.git/worktrees/linked/commondir", "../..\n");
    let main = user.home().join("main/.git");
    user.project.write(".git", format!("gitdir: {}/worktrees/linked\n", main.display()));
    let failure = user.failure(&complain("fatal: not a git repository"), json!({"workdir": "."}));
    assert_advises(&failure, &format!("read {}, list it under `grants.read`", main.display()));
}

#[test]
#[ignore = "needs Python; tests/all runs it"]
fn a_socket_that_the_script_names_gets_its_grant() {
    let user = User::new();
    let socket = user.home().join("my.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    let connect = format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect({socket:?})'");
    // A kernel before 7.1 denies no socket, and so there is nothing to advise.
    if user.text(&format!("{connect} || echo denied"), json!({})) == "denied" {
        assert_advises(
            &user.failure(&connect, json!({})),
            &format!("add `write_scope: [{}]`", socket.display()),
        );
    }
    user.project.write("jobledger.yaml", "grants: {write: [~/my.sock]}");
    user.text(&connect, json!({"write_scope": [socket]}));
}
