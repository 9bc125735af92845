//! A value may be an interpreter's argument, and never part of its script.

use super::*;

fn with_run(run: &str) -> String {
    format!("inputs: {{n: string}}\nsteps:\n  a:\n    run: {}", run.replace('%', "${{ inputs.n }}"))
}

#[test]
fn a_value_in_an_inline_script_is_refused_with_the_safe_form() {
    assert_problems(
        &with_run(r#"[sh, -c, "echo %"]"#),
        &[
            r#"error 4 «${{» …`sh` runs, and can run as code → set `env: {VALUE: "${{ inputs.n }}"}`, and write "$VALUE""#,
        ],
    );
    for run in [
        r#"[/bin/bash, -e, -o, pipefail, -c, "echo %"]"#,
        r#"[bash, -euo, pipefail, -c, "echo %"]"#,
        r#"[zsh, -lc, "%"]"#,
        r#"[sh, -ce, --, "echo %"]"#,
        r#"[python3.12, -u, -X, dev, -c, "print('%')"]"#,
        r#"[python, "-cprint('%')"]"#,
        r#"[node, "--eval=console.log('%')"]"#,
        r#"[node, -p, "'%'"]"#,
        r#"[perl, -e, "1;", -ne, "print '%'"]"#,
        r#"[ruby, -e, "puts '%'"]"#,
        r#"[awk, -F, ",", "/%/"]"#,
        r#"[jq, -r, --arg, a, b, ".%"]"#,
        r#"[sed, -i, "s/a/%/", f]"#,
        r#"[env, A=1, timeout, "5", sh, -c, "echo %"]"#,
        r#"[uv, run, python, -c, "print('%')"]"#,
        r#"[perl, -Mautodie, -e, "print '%'"]"#,
        r#"[ruby, -rdate, -e, "puts '%'"]"#,
        r#"[taskset, "1", sh, -c, "echo %"]"#,
        r#"[pnpm, exec, node, -e, "'%'"]"#,
        r#"[ssh, -p, "22", host, echo, "%"]"#,
        r#"[psql, work, -c, "SELECT '%'"]"#,
        r#"[sqlite3, a.db, "SELECT '%'"]"#,
        r#"[su, someone, -c, "echo %"]"#,
    ] {
        assert_problems(&with_run(run), &["error 4 «${{» …can run as code"]);
    }
}

#[test]
fn a_value_that_is_only_an_argument_passes() {
    for run in [
        r#"[sh, -c, 'echo "$1"', sh, "%"]"#,
        r#"[bash, "%/script.sh", -c, "%"]"#,
        r#"[python3, -c, "import sys", "%"]"#,
        r#"[python3, -m, pytest, -c, "%"]"#,
        r#"[python3, tool.py, -c, "%"]"#,
        r#"[awk, -v, "n=%", "{print n}", "%"]"#,
        r#"[awk, -f, "%/a.awk", "%"]"#,
        r#"[jq, --arg, n, "%", "$n", "%"]"#,
        r#"[sed, -e, p, "%"]"#,
        r#"[grep, -e, "%", sh]"#,
        r#"[apt-get, install, jq, "%"]"#,
        r#"[ssh, -i, "%", "%", uptime]"#,
        r#"[psql, -v, "n=%", -f, a.sql, "%"]"#,
    ] {
        assert_problems(&with_run(run), &[]);
    }
}
