//! System prompts, images and PDFs.

use jobledger::ledger::Attachments;
use jobledger::value::to_value;
use serde_json::{Value, json};

use super::Desk;
use crate::model_server::{ModelServer, anthropic, openai};

/// Only a file's first bytes are read, so these pass for a picture.
pub(super) const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
pub(super) const PNG_BASE64: &str = "iVBORw0KGgo=";

pub(super) const LOOK: &str =
    "{system: 'You read {{ topic }}.', prompt: 'See {{ chart }} and {{ paper }}.{% if unseen %}{% endif %}'}";
const BEFORE_CHART: &str = r#"See <attachment path="a.jpg" type="image/png"/>"#;
const BEFORE_PAPER: &str = r#" and <attachment path="docs/b.pdf" type="application/pdf"/>"#;

pub(super) fn inputs(desk: &Desk) -> Value {
    let store = |path: &str, bytes: &[u8]| {
        let mut attachments = Attachments::default();
        let file = desk.ledger.attach_bytes(&mut attachments, path, bytes).unwrap();
        desk.keep(attachments);
        to_value(&file)
    };
    json!({"topic": "tides", "chart": store("a.jpg", PNG), "paper": store("docs/b.pdf", b"%PDF-1"), "unseen": store("c.png", PNG)})
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[tokio::test]
async fn anthropic_gets_each_file_where_the_prompt_prints_it() {
    let server = ModelServer::start([anthropic("Seen")]);
    let desk = Desk::with_server("anthropic", &server);
    let asked = desk.ask(LOOK, inputs(&desk)).await;

    let body = &server.requests()[0].body;
    let file = |kind: &str, media_type: &str, data: &str| json!({"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}});
    assert_eq!(
        body["messages"][0]["content"],
        json!([
            text(BEFORE_CHART),
            file("image", "image/png", PNG_BASE64),
            text(BEFORE_PAPER),
            file("document", "application/pdf", "JVBERi0x"),
            text(".")
        ])
    );
    assert_eq!(json!([body["system"], body["cache_control"]]), json!([[text("You read tides.")], null]));
    let logs = ["system", "prompt"].map(|name| desk.text(&asked.outcome.logs[name]));
    assert_eq!(logs, ["You read tides.".to_owned(), format!("{BEFORE_CHART}{BEFORE_PAPER}.")]);
}

#[tokio::test]
async fn a_chat_server_gets_files_as_data_urls() {
    let server = ModelServer::start([openai("Seen")]);
    let desk = Desk::with_server("openai", &server);
    desk.ask(LOOK, inputs(&desk)).await.output();

    let image =
        json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{PNG_BASE64}")}});
    let paper = json!({"type": "file", "file": {"filename": "b.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}});
    assert_eq!(
        server.requests()[0].body["messages"],
        json!([
            {"role": "system", "content": "You read tides."},
            {"role": "user", "content": [text(BEFORE_CHART), image, text(BEFORE_PAPER), paper, text(".")]},
        ])
    );
}

#[tokio::test]
async fn a_program_gets_text_unless_there_is_a_file_to_send() {
    let script = r#"if [ $JOBLEDGER_FORMAT = json ]; then printf '{"content": %s}' "$(cat)"; else cat; fi"#;
    let desk = Desk::with_model(json!({"provider": "command", "run": ["/bin/sh", "-c", script]}));
    let plain = desk.ask("{system: Be brief., prompt: Hello}", json!({})).await;
    assert_eq!(plain.output()["text"], "Be brief.\n\nHello");

    let asked = desk.ask(LOOK, inputs(&desk)).await;
    let request: Value = serde_json::from_str(asked.output()["text"].as_str().unwrap()).unwrap();
    assert_eq!(
        request["messages"][0]["content"][1],
        json!({"type": "file", "path": "a.jpg", "media_type": "image/png", "base64": PNG_BASE64})
    );
}

#[tokio::test]
async fn a_file_is_never_dropped_in_silence() {
    let server = ModelServer::start([openai("Seen")]);
    let desk = Desk::with_model(json!({"provider": "openai", "id": "m", "url": server.url, "media": false}));
    desk.ask(LOOK, inputs(&desk)).await.assert_failed("it has `media: false`", true);
    let in_system = desk.ask("{system: '{{ chart }}', prompt: Hello}", inputs(&desk)).await;
    in_system.assert_failed("put `a.jpg` in the `prompt`", false);
    assert!(server.requests().is_empty());
}
