use std::process::Stdio;

use crate::support::{Project, Ran};

#[test]
fn text_from_the_ledger_never_drives_the_terminal() {
    let project = Project::new();
    let nasty = "a\u{1b}[2J\u{9b}\u{202e}\rb";
    project.ok(&format!("create j --capability '{nasty}' --reason '{nasty}'"));
    project
        .ok(&format!("append j --layer runner --expect 1 --set '/audit/{nasty}={nasty}' --reason '{nasty}'"));
    project.ok(&format!("approve j --revision 2 --reason '{nasty}'"));
    let conflict = "append j --layer runner --expect 1 --set /audit/b=1 --reason r";
    for line in [
        "log",
        "log --json",
        "blame j",
        "show j",
        "diff j",
        "status j",
        "jobs",
        conflict,
        &format!("'{nasty}'"),
    ] {
        let Ran { stdout, stderr, .. } = project.run(line);
        let all = stdout + &stderr;
        assert!(
            all.contains("\\u") && !all.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
            "{line}: {all:?}"
        );
    }
    assert_eq!(project.json("show j")["capability"], nasty);
}

#[test]
fn a_pipe_gets_no_colour_unless_it_is_forced() {
    let mut project = Project::new();
    project.ok("create j --capability c --reason r");
    assert!(!project.ok("jobs").contains('\u{1b}'));
    project.env.push(("CLICOLOR_FORCE", "1".into()));
    assert!(project.ok("jobs").contains("\u{1b}[33mpending"));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let project = Project::new();
    project.write("large", "x".repeat(1 << 20));
    let sha256 = project.json("artifact put large")["sha256"].take();
    for line in
        ["log", "log --json", "completions bash", &format!("artifact get {}", sha256.as_str().unwrap())]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::from(project.command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap());
        assert_eq!(ran.exits(0).stderr, "");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_is_lost_is_a_fault() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let project = Project::new();
    let ran = Ran::from(project.command("log").stdout(full).output().unwrap());
    assert!(ran.exits(1).stderr.starts_with("error[io]: cannot write standard output"));
}

#[test]
fn typed_times_are_in_the_users_zone() {
    let mut project = Project::new();
    project.ok("create j --capability c --reason r");
    project.env.push(("TZ", "JST-9".into()));
    let ran = project.run("show j --as-of '2999-01-02 09:00'").exits(0);
    assert!(ran.stderr.starts_with("as of 2999-01-02T00:00:59.999999Z: revision 1"), "{}", ran.stderr);
}

#[test]
fn status_names_the_needs_that_a_job_waits_for() {
    let project = Project::new();
    project.write("contract.yaml", "{capability: label, needs: [fetch, misspelt]}");
    project.ok("create fetch --capability label -m r");
    project.ok("create report --file contract.yaml -m r");
    let needs = project.json("status report")["unmet_needs"].take();
    assert_eq!(needs, serde_json::json!({"fetch": "draft", "misspelt": null}));
    assert!(project.ok("status report").contains("misspelt (no such job)"));
}

#[test]
fn a_start_that_repeats_a_key_says_so() {
    let project = Project::new();
    for line in ["create j --capability label", "approve j --revision 1", "queue j"] {
        project.ok(&format!("{line} -m r"));
    }
    let start = "start j --revision 1 --key tonight -m r";
    assert!(project.json(start)["repeated"].is_null());
    assert_eq!(project.json(start)["repeated"], true);
    assert!(project.ok(start).starts_with("an earlier request"));
}
