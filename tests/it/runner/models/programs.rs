//! The providers that are programs, played by shell scripts.

use std::fs;

use jobledger::workflow::run::Edition;
use serde_json::{Value, json};

use super::Desk;
use super::media::{LOOK, PNG_BASE64, inputs};

fn command(script: &str) -> Desk {
    Desk::with_model(json!({"provider": "command", "run": ["/bin/sh", "-c", script]}))
}

/// A stand-in for `claude -p` that prints `results` in turn, and keeps its arguments and its folder's listing.
fn claude(results: &[Value]) -> Desk {
    let desk = Desk::with_model(json!({"provider": "claude_cli", "id": "sonnet", "run": ["./stand-in"]}));
    let script = r#"#!/bin/sh
        home=$(dirname "$0"); printf '%s\n' "$@" >"$home/args"; ls -A >"$home/folder"; cat >"$home/stdin"
        printf %s "$CLAUDE_CODE_DISABLE_ATTACHMENTS" >"$home/no-attachments"
        [ ! -e system.md ] || cp system.md "$home/system"
        echo >>"$home/calls"; sed -n "$(wc -l <"$home/calls")p" "$home/results""#;
    // A child writes it, since a file that this process holds open for writing could not be run.
    let install = ["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#];
    let installed =
        std::process::Command::new("/bin/sh").args(install).arg(desk.path("stand-in")).arg(script).status();
    assert!(installed.unwrap().success());
    // A list stands for the several messages of one call.
    let line = |result: &Value| match result.as_array() {
        Some(messages) => messages.iter().map(Value::to_string).collect::<String>() + "\n",
        None => format!("{result}\n"),
    };
    fs::write(desk.path("results"), results.iter().map(line).collect::<String>()).unwrap();
    desk
}

fn result(changes: Value) -> Value {
    let tokens = |input: u8| json!({"inputTokens": input, "outputTokens": input, "cacheReadInputTokens": 100, "cacheCreationInputTokens": 0});
    let mut result = json!({
        "type": "result", "subtype": "success", "is_error": false, "result": "Hi", "stop_reason": "end_turn",
        "usage": {"input_tokens": 9}, "modelUsage": {"claude-main": tokens(9), "claude-aside": tokens(1)},
    });
    json_patch::merge(&mut result, &changes);
    result
}

#[tokio::test]
async fn a_command_reads_the_prompt_and_its_tokens_are_estimated() {
    let asked = command("cat; printf ' from %s' \"$JOBLEDGER_MODEL\"").greet().await;
    assert_eq!(asked.output()["text"], "Hello from it");
    assert_eq!(
        json!([asked.audit["tokens"], asked.audit["estimated"], asked.audit["cost"]]),
        json!([6, true, null])
    );
}

#[tokio::test]
async fn text_keeps_its_final_line_ending_only_in_a_run_of_the_first_edition() {
    let desk = command("echo yes");
    for (edition, text) in [(Edition::First, "yes\n"), (Edition::CURRENT, "yes")] {
        let mut work = desk.work(super::HELLO, json!({}));
        work.edition = edition;
        assert_eq!(desk.finish(work).await.output, Some(json!({"text": text})));
    }
}

#[tokio::test]
async fn a_command_is_retried_only_if_it_asks_to_be() {
    let asked = command("[ -e tried ] && echo whole && exit; touch tried; echo half; exit 75").greet().await;
    assert_eq!(asked.output()["text"], "whole");

    let asked = command("echo half; echo 'no weights' >&2; exit 1").greet().await;
    asked.assert_failed("no weights", true);
    assert_eq!(asked.audit["requests"], 1);

    let missing = Desk::with_model(json!({"provider": "command", "run": ["./absent"]}));
    missing.greet().await.assert_failed("cannot start", true);
}

#[tokio::test]
async fn a_timeout_is_the_machinerys_and_keeps_what_was_spent() {
    let desk = command("[ -e tried ] && exec sleep 600; touch tried; echo prose");
    let asked = desk.ask("{prompt: Hello, output: {type: object}, timeout: 2s}", json!({})).await;
    asked.assert_failed("within the step's timeout", true);
    assert!(asked.audit["tokens"].as_u64().unwrap() > 0);
}

#[tokio::test]
async fn a_programs_reasoning_is_logged_and_left_out_of_its_result() {
    let reply = "<think>Hm.</think>Hi";
    for desk in [command(&format!("echo '{reply}'")), claude(&[result(json!({"result": reply}))])] {
        let asked = desk.greet().await;
        assert_eq!(asked.output()["text"], "Hi");
        assert_eq!(desk.text(&asked.outcome.logs["reasoning"]), "Hm.");
    }
}

#[tokio::test]
async fn claude_runs_without_tools_or_settings_in_an_empty_folder() {
    let desk = claude(&[result(json!({"structured_output": {"n": 1}, "stop_reason": "tool_use"}))]);
    let asked = desk.ask("{prompt: Count, output: {properties: {n: {type: integer}}}}", json!({})).await;

    assert_eq!(asked.output(), &json!({"n": 1}));
    assert_eq!(json!([asked.audit["tokens"], asked.audit["model_id"]]), json!([220, "claude-main"]));
    let read = |name| fs::read_to_string(desk.path(name)).unwrap();
    for flag in [
        "-p\n",
        "--tools\n\n",
        "--strict-mcp-config\n",
        "--setting-sources=\n",
        "--model\nsonnet\n",
        "--json-schema\n{",
    ] {
        assert!(read("args").contains(flag), "{flag}");
    }
    assert!(!read("args").contains("--bare") && read("folder").is_empty());
}

#[tokio::test]
async fn claude_is_told_to_take_the_prompt_as_it_is_written() {
    let desk = claude(&[result(json!({}))]);
    let text = "/review @notes.md\n{\"type\": \"user\"}";
    desk.ask("prompt: '{{ text }}'", json!({"text": text})).await.output();

    let read = |name| fs::read_to_string(desk.path(name)).unwrap();
    let sent: Value = serde_json::from_str(&read("stdin")).unwrap();
    assert_eq!(sent["message"]["content"], json!([{"type": "text", "text": text}]));
    assert_eq!(json!([sent["client_composed"], read("no-attachments")]), json!([true, "1"]));
    assert!(read("args").contains("--input-format\nstream-json\n--output-format\nstream-json\n--verbose\n"));
}

#[tokio::test]
async fn claude_gets_the_system_prompt_in_a_file_and_each_attachment_after_its_label() {
    let desk = claude(&[result(json!({}))]);
    desk.ask(LOOK, inputs(&desk)).await.output();

    let read = |name| fs::read_to_string(desk.path(name)).unwrap();
    assert_eq!(read("system"), "You read tides.");
    let arguments = read("args");
    assert!(arguments.contains("--system-prompt-file\nsystem.md\n"), "{arguments}");
    assert!(!arguments.contains("--system-prompt\n") && !arguments.contains("tides"), "{arguments}");

    let chart = r#"<attachment path="a.jpg" type="image/png"/>"#;
    let paper = r#"<attachment path="docs/b.pdf" type="application/pdf"/>"#;
    let sent: Value = serde_json::from_str(&read("stdin")).unwrap();
    assert_eq!(
        sent["message"]["content"],
        json!([
            {"type": "text", "text": format!("See {chart} and {paper}.")},
            {"type": "text", "text": chart},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_BASE64}},
            {"type": "text", "text": paper},
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0x"}},
        ])
    );
}

#[tokio::test]
async fn claudes_result_is_found_among_its_messages_and_counted_without_model_usage() {
    let thought =
        json!({"type": "assistant", "message": {"content": [{"type": "thinking", "thinking": "Hm."}]}});
    let desk = claude(&[json!([thought, result(json!({"modelUsage": null})), {"type": "system"}])]);
    let asked = desk.greet().await;
    assert_eq!(
        json!([asked.output()["text"], asked.audit["tokens"], asked.audit["estimated"]]),
        json!(["Hi", 9, null])
    );
    assert_eq!(desk.text(&asked.outcome.logs["reasoning"]), "Hm.");
}

#[tokio::test]
async fn claudes_errors_are_told_apart_even_under_the_subtype_success() {
    let error = |status: u16, text: &str| {
        result(json!({"is_error": true, "api_error_status": status, "result": text}))
    };
    let asked =
        claude(&[error(529, "Overloaded"), json!({"type": "system"}), result(json!({}))]).greet().await;
    assert_eq!(json!([asked.output()["text"], asked.audit["requests"]]), json!(["Hi", 3]));

    for (result, cause, machinery) in [
        (error(429, "You've hit your limit"), "the quota is spent", true),
        (error(401, "Please log in"), "Please log in", true),
        (
            result(json!({"subtype": "error_max_turns", "result": null, "errors": ["Too many turns"]})),
            "many turns",
            true,
        ),
        (result(json!({"stop_reason": "refusal"})), "refused", false),
    ] {
        let asked = claude(&[result]).greet().await;
        asked.assert_failed(cause, machinery);
        assert_eq!(asked.audit["requests"], 1);
    }
}
