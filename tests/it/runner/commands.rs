//! What a command is given, and how its end is judged.

use jobledger::{Code, engine::Host};
use serde_json::json;

use super::{Desk, capability};

/// A variable that cargo sets for every test, and that the runner does not pass on by itself.
const SECRET: (&str, &str) = ("CARGO_PKG_LICENSE", env!("CARGO_PKG_LICENSE"));

#[tokio::test]
async fn a_megabyte_of_shell_syntax_arrives_as_the_same_bytes_and_nothing_runs() {
    let desk = Desk::new();
    let piece = "'\"`touch ran` $(touch ran) ${{ workspace }} \\ \n";
    let inputs = json!({"big": piece.repeat((1 << 20) / piece.len()), "small": piece});
    assert_eq!(desk.output("{run: [cat], output: {type: object}}", inputs.clone()).await, inputs);

    let echo = r#"
run: [sh, -c, 'printf %s. "$1$VALUE"; ls', sh, "${{ inputs.small }}"]
env: {VALUE: "${{ inputs.small }}"}"#;
    assert_eq!(desk.output(echo, inputs.clone()).await["text"], piece.repeat(2) + ".");

    let too_long = desk.run(r#"run: [echo, "${{ inputs.big }}"]"#, inputs).await.failure.unwrap();
    assert!(too_long.message.contains("standard input"), "{too_long:?}");
}

#[tokio::test]
async fn templates_read_the_scope_in_the_contracts_settings() {
    let desk = Desk::new();
    let mut work = desk.work(r#"run: [cat, "${{ steps.a.files.note }}"]"#, json!({}));
    let scope = json!({"steps": {"a": {"files": {"note": desk.file("note.txt", "hello")}}}});
    work.contract.settings.insert("scope".into(), scope);
    assert_eq!(desk.finish(work).await.output, Some(json!({"text": "hello"})));
}

#[tokio::test]
async fn the_environment_holds_only_the_basics_and_what_is_named() {
    let output = Desk::new().output("{run: [env], env: {COLOUR: red}}", json!({})).await;
    let lines: Vec<_> = output["text"].as_str().unwrap().lines().collect();
    assert!(lines.contains(&"COLOUR=red") && lines.contains(&"JOBLEDGER_KEY=the-key"), "{lines:?}");
    assert!(!lines.iter().any(|line| line.starts_with("CARGO_PKG")), "{lines:?}");
}

#[tokio::test]
async fn a_missing_program_is_a_failure_of_the_machinery_and_an_exit_status_is_not() {
    let desk = Desk::new();
    for missing in ["run: [no-such-program]", "run: no-such-program", "run: [./no-such-script]"] {
        assert!(desk.failure(missing).await.machinery, "{missing}");
    }
    let outcome =
        desk.run("{run: 'echo draft > a; echo out; echo err >&2; exit 3', files: {a: a}}", json!({})).await;
    let failure = outcome.failure.unwrap();
    assert_eq!((&*failure.message, failure.machinery), ("the command exited with status 3: err", false));
    assert_eq!(failure.log, "out\nerr");
    assert_eq!([desk.text(&outcome.logs["stderr"]), desk.text(&outcome.files["a"])], ["err\n", "draft\n"]);
}

#[tokio::test]
async fn bad_output_fails_the_job_with_its_cause() {
    let desk = Desk::with_settings("limits: {output_bytes: 1000}");
    desk.assert_fails("{run: echo hello, output: {type: object}}", "must be one JSON value").await;
    desk.assert_fails("{run: 'echo [1]', output: {type: array, items: {type: string}}}", "/output/0").await;
    desk.assert_fails("{run: echo 9007199254740993, output: {}}", "9007199254740993").await;
    desk.assert_fails("run: [yes]", "larger than `limits.output_bytes`").await;
    desk.assert_fails("run: kill -s KILL $$", "SIGKILL").await;
}

#[tokio::test]
async fn a_long_log_keeps_its_start_and_its_end() {
    let desk = Desk::with_settings("limits: {log_bytes: 100}");
    let log = desk.text(&desk.run("run: seq 100000 >&2", json!({})).await.logs["stderr"]);
    assert!(log.starts_with("1\n2\n") && log.ends_with("100000\n") && log.len() < 200, "{log}");
}

#[tokio::test]
async fn a_secret_is_in_nothing_that_is_stored() {
    let (desk, (name, value)) = (Desk::new(), SECRET);
    let step = |rest: &str| format!("env: {{TOKEN: {{from: {name}}}}}\n{rest}");
    let hidden = format!("[secret {name}]");

    let printed = desk.run(&step(r#"run: printf %s "$TOKEN"; printf %s "$TOKEN" >&2"#), json!({})).await;
    assert_eq!(printed.output, Some(json!({"text": hidden})));
    assert_eq!(desk.text(&printed.logs["stderr"]), hidden);

    let failed = desk.run(&step(r#"run: echo "$TOKEN"; false"#), json!({})).await;
    assert_eq!(failed.failure.unwrap().log, hidden);

    let report = r#"
run: echo "<testsuite><testcase name='$TOKEN'/></testsuite>" > r.xml
reports: {junit: r.xml}"#;
    assert_eq!(desk.output(&step(report), json!({})).await["tests"]["cases"][0]["name"], hidden);

    let file = "run: mkdir out; echo $TOKEN > out/a\nfiles: {out: out}";
    desk.assert_fails(&step(file), "holds `a`, which holds the value of the secret").await;

    for entry in walkdir::WalkDir::new(desk.path(".jobledger")) {
        let stored = std::fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains(value));
    }
}

#[tokio::test]
async fn a_variable_that_the_host_shares_is_no_secret() {
    let (name, value) = SECRET;
    let desk = Desk::with_settings(&format!("grants: {{env: [{name}]}}"));
    assert_eq!(desk.output(&format!(r#"run: printf %s "${name}""#), json!({})).await["text"], value);
}

#[test]
fn preflight_refuses_what_the_host_does_not_grant() {
    let desk = Desk::with_settings("grants: {secrets: [NOT_SET_HERE]}\nlimits: {timeout_max: 1m}");
    let refusal = |yaml| desk.runner.preflight(&desk.site, &capability(yaml)).unwrap_err().code();
    assert_eq!(refusal("{run: env, env: {A: {from: CARGO_PKG_LICENSE}}}"), Code::NotGranted);
    assert_eq!(refusal("{run: env, env: {A: {from: NOT_SET_HERE}}}"), Code::MissingVariable);
    assert_eq!(refusal("{run: env, timeout: 2m}"), Code::NotGranted);
}

#[test]
fn a_slip_in_the_settings_is_named() {
    let desk = Desk::new();
    std::fs::write(desk.path("jobledger.yaml"), "grants: {writ: [/srv]}").unwrap();
    let message = Host::load(desk.dir.path()).unwrap_err().to_string();
    assert!(message.contains("jobledger.yaml") && message.contains("writ"), "{message}");
}
