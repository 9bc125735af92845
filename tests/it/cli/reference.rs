//! The reference pages are generated from the help and the error codes.

use jobledger::{Code, cli, server};

use crate::support::{Project, assert_generated};

const CLI_INTRODUCTION: &str = "# The command line

This page is generated from `jobledger help`.

| Variable | Meaning |
|---|---|
| `JOBLEDGER` | The ledger's folder or its server's URL, as `--ledger` |
| `JOBLEDGER_ACTOR` | Who is acting on a folder, as `--actor` |
| `JOBLEDGER_TOKEN` | The token for a [server](server.md) |
| `JOBLEDGER_CA` | A PEM file of the certificates to trust for a server, in place of the system's |
| `NO_COLOR`, `CLICOLOR_FORCE` | No colour on a terminal, or colour in a pipe |
| `TZ` | The zone in which times are shown, and typed ones are read. JSON always has UTC |

With `--json`, standard output holds one JSON document (`log`: one a line), and that is an [error](errors.md) if the
command failed. Notes and progress go to standard error. A FILE is JSON or YAML, and `-` is standard input.
";

const ERRORS_INTRODUCTION: &str = r#"# Errors

Every interface reports an error in one shape. Programs should match on `code`, which is stable. Some codes bring more
fields, such as `current_revision` and `changes` on a conflict, or `index` for the command that a commit was refused for.

```json
{"error": {"code": "unknown-job", "message": "there is no job `j`", "hint": "`jobledger jobs` lists the jobs; those of a run are named RUN.STEP.N", "job_id": "j"}}
```

| Code | Exit | HTTP | Meaning | What to do |
|---|---|---|---|---|
"#;

/// Adds the help of `command` and of each command beneath it.
fn describe(project: &Project, command: &str, page: &mut String) {
    let help = project.ok(&format!("{command} -h"));
    let depth = command.split_whitespace().count();
    let sections =
        help.trim_end().split("\n\n").filter(|section| depth == 0 || !section.starts_with("Global options:"));
    let shown = sections.collect::<Vec<_>>().join("\n\n");
    assert!(depth != 1 || shown.contains("Examples:"), "{command} has no examples");
    *page += &format!("\n{} jobledger{command}\n\n```text\n{shown}\n```\n", "#".repeat(2 + depth / 2));

    let listed =
        help.split_once("Commands:\n").and_then(|(_, rest)| rest.split("\n\n").next()).unwrap_or_default();
    let names = listed
        .lines()
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    for name in names.filter(|name| *name != "help") {
        describe(project, &format!("{command} {name}"), page);
    }
}

#[test]
fn the_command_line_reference_matches_the_help() {
    let (mut project, mut page) = (Project::empty(), CLI_INTRODUCTION.to_owned());
    project.env.push(("COLUMNS", "110".into()));
    describe(&project, "", &mut page);
    assert_generated("docs/cli.md", &page);
}

#[test]
fn the_error_reference_matches_the_codes() {
    let row = |code: &Code| {
        let [meaning, hint] = [code.meaning(), code.hint()].map(|text| text.replace('|', "\\|"));
        let (exit, status) = (cli::exit_status(*code), server::http_status(*code));
        format!("| `{}` | {exit} | {status} | {meaning} | {hint} |\n", code.name())
    };
    assert_generated(
        "docs/errors.md",
        &(ERRORS_INTRODUCTION.to_owned() + &Code::ALL.iter().map(row).collect::<String>()),
    );
}
