//! What a model is told, and what is made of its reply.

use jobledger::Code;
use jobledger::engine::{Host, model::Models};
use jobledger::value::{Digest, from_value};
use serde_json::{Value, json};

use super::Desk;
use crate::model_server::{ModelServer, anthropic, openai};

const JUDGE: &str = "
prompt: Judge
output:
  type: object
  required: [verdict, marks]
  properties: {verdict: {enum: [PATCH, HALT]}, marks: {type: integer, minimum: 1}}";

/// A desk whose model answers with the prompt.
fn echo() -> Desk {
    Desk::with_model(json!({"provider": "command", "run": ["/bin/sh", "-c", "cat"]}))
}

#[tokio::test]
async fn a_reply_against_the_schema_is_asked_for_again_with_the_errors() {
    let replies = [
        "I would patch it.",
        r#"{"verdict": "PATCH", "marks": 0}"#,
        "```json\n{\"verdict\": \"HALT\", \"marks\": 2}\n```",
    ];
    let server = ModelServer::start(replies.map(anthropic));
    let asked = Desk::with_server("anthropic", &server).ask(JUDGE, json!({})).await;
    assert_eq!(
        json!([asked.output(), asked.audit["tokens"]]),
        json!([{"verdict": "HALT", "marks": 2}, 3 * 460])
    );

    let last = &server.requests()[2].body;
    let said = |turn: usize| last["messages"][turn]["content"].as_str().unwrap();
    assert!(said(0).contains(r#""minimum":1"#) && said(2).contains("not JSON"), "{last}");
    assert!(said(3) == replies[1] && said(4).contains("/marks: 0 is less than the minimum of 1"), "{last}");
    let sent = &last["output_config"]["format"]["schema"];
    assert_eq!(
        json!([sent["properties"]["marks"], sent["additionalProperties"]]),
        json!([{"type": "integer"}, false])
    );
}

#[tokio::test]
async fn an_unknown_verdict_is_never_adopted() {
    let server = ModelServer::start([openai(r#"{"verdict": "MAYBE", "marks": 1}"#)]);
    let asked = Desk::with_server("openai", &server).ask(JUDGE, json!({})).await;
    asked.assert_failed("no usable reply in 3 tries: /verdict", false);
    assert_eq!(server.requests().len(), 3);
    assert_eq!(server.requests()[0].body["response_format"]["json_schema"]["strict"], true);
}

#[tokio::test]
async fn one_file_is_the_reply_without_its_fence_and_is_hashed_by_the_runner() {
    let server = ModelServer::start([openai(" \n"), openai("```python\nx = 1\n```")]);
    let desk = Desk::with_server("openai", &server);
    let inputs = json!({"old": desk.file("lib/a.py", "x = 0\n")});
    let asked = desk.ask("{prompt: '{{ old }}', files: {code: lib/a.py}}", inputs).await;
    assert_eq!(asked.outcome.files["code"].sha256, Digest::of("x = 1\n"));
    assert!(desk.text(&asked.outcome.logs["prompt"]).contains("complete content of the file `lib/a.py`"));
}

#[tokio::test]
async fn code_with_remarks_around_its_fence_is_asked_for_again() {
    let replies = ["It is:\n```python\nx = 0\n```", "It is:\n```python\nx = 0\n```\nEnjoy!", "x = 1\n"];
    for (path, adopted) in [("a.py", replies[2]), ("Makefile", replies[2]), ("a.md", replies[0])] {
        let desk = Desk::with_server("openai", &ModelServer::start(replies.map(openai)));
        let asked = desk.ask(&format!("{{prompt: Write, files: {{it: {path}}}}}"), json!({})).await;
        assert_eq!(asked.outcome.files["it"].sha256, Digest::of(adopted));
    }
}

#[tokio::test]
async fn a_folders_files_lose_their_fences_and_never_keep_remarks() {
    let reply =
        |text: &str| openai(&json!({"files": {"src": [{"path": "src/a.py", "text": text}]}}).to_string());
    let server = ModelServer::start(["It is:\n```\nx = 0\n```\nEnjoy!", "```python\nx = 1\n```"].map(reply));
    let desk = Desk::with_server("openai", &server);
    let asked = desk.ask("{prompt: Go, files: {src: src/}}", json!({})).await;
    let manifest: Value = serde_json::from_str(&desk.text(&asked.outcome.files["src"])).unwrap();
    assert_eq!(manifest["a.py"]["sha256"], json!(Digest::of("x = 1\n")));
}

#[tokio::test]
async fn reasoning_is_logged_and_is_no_part_of_any_result() {
    for (provider, respond) in [("anthropic", anthropic as fn(&str) -> String), ("openai", openai)] {
        let replies =
            ["<think>x = 0", "<think> Set x.</think>\n\nx = 1\n", "Be {brief}.\n</think>\n\n{\"n\": 1}"];
        let desk = Desk::with_server(provider, &ModelServer::start(replies.map(respond)));

        let asked = desk.ask("{prompt: Write, files: {code: a.py}}", json!({})).await;
        assert_eq!(desk.text(&asked.outcome.files["code"]), "x = 1\n");
        assert_eq!(desk.text(&asked.outcome.logs["reasoning"]), "Hmm. Set x.");
        assert_eq!(asked.audit["requests"], 2);

        let asked = desk.ask("{prompt: Count, output: {type: object}}", json!({})).await;
        assert_eq!(json!([asked.output(), asked.audit["requests"]]), json!([{"n": 1}, 1]));
    }
}

#[tokio::test]
async fn several_files_a_folder_and_an_output_come_in_one_reply() {
    let reply = json!({"files": {"notes": "# N", "site": [{"path": "site/css/a.css", "text": "p {}"}]}, "output": [1]});
    let server = ModelServer::start([openai(&reply.to_string())]);
    let desk = Desk::with_server("openai", &server);
    let yaml =
        "{prompt: Go, files: {notes: notes.md, site: site/}, output: {type: array, items: {type: integer}}}";
    let asked = desk.ask(yaml, json!({"old": desk.store("site", &[("site/stale.html", "old")])})).await;

    assert_eq!(asked.output(), &json!([1]));
    assert_eq!(desk.text(&asked.outcome.files["notes"]), "# N");
    let manifest: Value = serde_json::from_str(&desk.text(&asked.outcome.files["site"])).unwrap();
    assert_eq!(manifest, json!({"css/a.css": {"sha256": Digest::of("p {}"), "size": 4}}));
}

#[tokio::test]
async fn inputs_arrive_as_text_and_are_never_read_as_a_template() {
    let desk = echo();
    let yaml = "
prompt: '{{ note }}|{{ src }}|{{ data }}|{% if absent %}?{% endif %}{{ inputs.n }}'
input: {properties: {n: {description: How many}}}";
    let inputs = json!({
        "note": desk.file("note.md", "\u{feff}<b> {{ n }}"),
        "src": desk.store("src", &[("src/a.py", "a = 1\n")]),
        "data": {"on": true, "none": null},
        "n": 2,
    });
    let expected = "<b> {{ n }}|<file path=\"src/a.py\">\na = 1\n</file>\n|{\"none\":null,\"on\":true}|2\n\nAbout the inputs:\n- n: How many";
    assert_eq!(desk.ask(yaml, inputs).await.output()["text"], expected);
}

#[tokio::test]
async fn a_folders_symlink_is_shown_as_a_link() {
    let desk = echo();
    let made =
        desk.run("{run: 'mkdir src; echo 1 >src/a; ln -s a src/b', files: {src: src}}", json!({})).await;
    let asked = desk.ask("prompt: '{{ src }}'", json!({"src": made.files["src"]})).await;
    assert_eq!(
        asked.output()["text"],
        "<file path=\"src/a\">\n1\n</file>\n<link path=\"src/b\" target=\"a\"/>"
    );
}

#[tokio::test]
async fn a_rework_is_told_why_unless_its_template_says_so_itself() {
    let desk = echo();
    let cases = json!([{"name": "test_ok", "status": "passed"}, {"name": "test_sum", "status": "failed", "message": "3 != 4"}]);
    let output = json!({"tests": {"passed": 1, "failed": 1, "cases": cases}});
    let inputs = json!({
        "feedback": [{"step": "unit", "reason": "the gate failed", "output": output, "log": "Traceback"}],
        "previous": {"files": {"code": desk.file("a.py", "x = 3")}},
    });
    let text =
        desk.ask("prompt: 'Write{% if previous %} again{% endif %}'", inputs.clone()).await.output()["text"]
            .as_str()
            .unwrap()
            .to_owned();
    for part in ["Write again", "x = 3", "the gate failed", "test_sum: 3 != 4", "Traceback"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    assert!(!text.contains("test_ok"));
    let own = desk.ask("prompt: '{{ feedback[0].step }} {{ previous.files.code }}'", inputs).await;
    assert_eq!(own.output()["text"], "unit x = 3");
}

#[tokio::test]
async fn a_prompt_that_cannot_be_filled_in_calls_no_model() {
    let desk = echo();
    for (prompt, cause) in [
        ("{{ topik }}", "at `topik`"),
        ("{% if %}", "syntax error"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
        ("{% for a in range(99) %}{{ big }}{% endfor %}", "limited to 16 MiB"),
    ] {
        let asked =
            desk.ask(&json!({"prompt": prompt}).to_string(), json!({"big": "x".repeat(1 << 20)})).await;
        asked.assert_failed(cause, false);
        assert_eq!(asked.audit["requests"], Value::Null);
    }
}

#[test]
fn settings_that_could_never_work_are_refused_without_quoting_a_key() {
    let refusal = |host: Value| {
        let host: Host = from_value(&host).unwrap();
        Models::new(&host.models, &host.lineups).unwrap_err()
    };
    for model in [
        json!({"provider": "openai"}),
        json!({"provider": "command"}),
        json!({"provider": "command", "run": ["x"], "url": "http://localhost"}),
        json!({"provider": "openai", "id": "m", "url": "localhost:11434"}),
        json!({"provider": "openai", "id": "m", "url": "http://me:sk-hush@localhost"}),
        json!({"provider": "openai", "id": "m", "key_env": "sk-hush"}),
        json!({"provider": "openai", "id": "m", "requests_per_minute": 0}),
        json!({"provider": "openai", "id": "m", "price": {"input": -1, "output": 1}}),
    ] {
        let error = refusal(json!({"models": {"it": model}}));
        assert!(error.code() == Code::BadModel && !error.message().contains("hush"), "{model}: {error}");
    }
    let models = json!({"sonnet": {"provider": "command", "run": ["x"]}});
    let error = refusal(json!({"models": models, "lineups": {"a": {"models": ["sonet"]}}}));
    assert_eq!(error.hint(), "did you mean `sonnet`?");
}
