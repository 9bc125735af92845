//! What to write in place of the keys of GitHub Actions, and of other workflow languages.

/// The fix for a foreign `key`, in a map whose own keys are `known`.
pub(super) fn fix(key: &str, known: &[String]) -> Option<&'static str> {
    let has = |ours: &str| known.iter().any(|key| key == ours);
    if has("finally") {
        in_workflow(key)
    } else if has("run") {
        in_step(key).or_else(|| in_command(key))
    } else if has("retry") && has("env") {
        in_defaults(key).or_else(|| in_command(key))
    } else {
        None
    }
}

fn in_workflow(key: &str) -> Option<&'static str> {
    Some(match key {
        "on" => {
            "write `schedule: {cron: …}` for a time, and `inputs` for what a run is given; \
             for an event, have its sender start the run"
        }
        "cron" => "write `schedule: {cron: \"0 7 * * *\", timezone: UTC}`",
        "env" => "write `defaults: {env: {NAME: value}}`",
        "timeout" | "timeout-minutes" => "write `defaults: {timeout: 10m}`, which limits each step",
        "retry" => "write `defaults: {retry: 2}`",
        "run-name" => "write `name`, and name one run with `jobledger run --id`",
        "permissions" => PERMISSIONS,
        _ => return None,
    })
}

fn in_step(key: &str) -> Option<&'static str> {
    Some(match key {
        "continue-on-error" | "continue_on_error" | "allow_failure" => {
            "write `on_fail: ignore`, or `on_fail: continue` to have the run end `degraded`"
        }
        "runs-on" => {
            "remove it, since a command runs on the host; to use another machine, write `worker: QUEUE`"
        }
        "strategy" => "write `for_each: [a, b]` for its matrix, and `concurrency` for its `max-parallel`",
        "max-parallel" => "write `concurrency`",
        "fail-fast" => "remove it; to go on after a failed item, write `on_fail: ignore`",
        "steps" => {
            "make each of them a step of its own with `needs`, or move them to a file and write `workflow: FILE`"
        }
        "outputs" => "write `output` for the JSON that the step prints, and `files` for what it writes",
        "id" | "name" => "a step's key is its name; for a longer text, write `description`",
        "environment" => "write `approval: required` for a review, and `env` for variables",
        "secrets" => "pass a host variable to a command with `env: [NAME]`",
        "permissions" => PERMISSIONS,
        "container" | "services" => "start it in the command, as in `run: [docker, run, …]`",
        "until" | "while" => "write `repeat: {until: CONDITION, max: 10}`",
        "sleep" => "write `wait: 10m`",
        _ => return None,
    })
}

fn in_defaults(key: &str) -> Option<&'static str> {
    Some(match key {
        "run" | "working-directory" => {
            "give each step its `workdir`, and start a script with `#!` for another shell than bash"
        }
        _ => return None,
    })
}

fn in_command(key: &str) -> Option<&'static str> {
    Some(match key {
        "timeout-minutes" => "write `timeout` with a unit, as in `timeout: 10m`",
        "working-directory" => "write `workdir`",
        "shell" => "a `run` string goes to bash; for another interpreter, start it with a `#!` line",
        _ => return None,
    })
}

const PERMISSIONS: &str =
    "give each step what it needs with `read_scope`, `write_scope`, `network` and `env`";
