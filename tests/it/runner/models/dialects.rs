//! The ways in which servers of one protocol differ from each other.

use serde_json::{Value, json};

use super::Desk;
use crate::model_server::{ModelServer, anthropic, anthropic_events, openai, openai_events, refusal, stream};

const LIST: &str = "
prompt: List
output:
  properties:
    names: {type: array, maxItems: 3, items: {type: string, maxLength: 20}}
    notes: {type: string, maxLength: 1001}";

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

fn with_usage(usage: Value) -> String {
    let mut events = openai_events("12345678", "stop");
    events[4]["usage"] = usage;
    stream(&events)
}

#[tokio::test]
async fn content_in_parts_is_read_whole_or_not_at_all() {
    let reply = |part: Value| {
        let mut events = openai_events("x = 1", "stop");
        events[0] = delta(json!({"content": [part, {"type": "text", "text": "import os\n"}]}));
        ModelServer::start([stream(&events)])
    };
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]});
    let desk = Desk::with_server("openai", &reply(thinking));
    let asked = desk.greet().await;
    assert_eq!(asked.output()["text"], "import os\nx = 1");
    assert_eq!(desk.text(&asked.outcome.logs["reasoning"]), "Hm.");

    for unknown in [json!({"type": "image_url"}), json!({"type": "text", "text": {"value": "a"}}), json!(7)] {
        Desk::with_server("openai", &reply(unknown)).greet().await.assert_failed("is not text", true);
    }
}

#[tokio::test]
async fn thinking_is_counted_once_wherever_the_server_reports_it() {
    let thinking = json!({"reasoning_tokens": 5000});
    for usage in [
        json!({"prompt_tokens": 20, "completion_tokens": 100, "total_tokens": 5120}),
        json!({"prompt_tokens": 20, "completion_tokens": 100, "completion_tokens_details": thinking}),
        json!({"prompt_tokens": 20, "completion_tokens": 5100, "total_tokens": 5120, "completion_tokens_details": thinking}),
    ] {
        let asked = Desk::with_server("openai", &ModelServer::start([with_usage(usage)])).greet().await;
        assert_eq!(json!([asked.audit["usage"]["output"], asked.audit["estimated"]]), json!([5100, null]));
    }
}

#[tokio::test]
async fn a_stream_that_breaks_while_the_model_thinks_is_estimated() {
    let thought = "four".repeat(1000);
    let mut thinking = anthropic_events("", "end_turn")[..3].to_vec();
    thinking[2]["delta"]["thinking"] = json!(thought);
    for (provider, events, tokens) in [
        ("openai", vec![delta(json!({"reasoning": thought}))], 1002),
        ("openai", vec![delta(json!({"reasoning": thought, "reasoning_content": thought}))], 1002),
        ("openai", vec![delta(json!({"role": "assistant"}))], 2),
        ("anthropic", thinking, 1440),
    ] {
        let desk = Desk::with_server(provider, &ModelServer::start([stream(&events)]));
        let asked = desk.ask("{prompt: Hello, retry: {times: 0}}", json!({})).await;
        asked.assert_failed("cut off", true);
        assert_eq!(json!([asked.audit["tokens"], asked.audit["estimated"]]), json!([tokens, true]));
    }
}

#[tokio::test]
async fn a_servers_own_breakdown_is_retried_and_its_word_for_the_end_is_taken() {
    let dialects =
        [("anthropic", anthropic_events as fn(&str, &str) -> Vec<Value>), ("openai", openai_events)];
    for (provider, events) in dialects {
        for reason in ["error", "abort", "insufficient_system_resource"] {
            let broken = stream(&events("half", reason));
            let server = ModelServer::start([broken.clone(), stream(&events("whole", "eos")), broken]);
            let desk = Desk::with_server(provider, &server);
            assert_eq!(desk.greet().await.output()["text"], "whole");
            desk.greet().await.assert_failed(&format!("`{reason}` (try 3 of 3)"), true);
        }
    }
}

#[tokio::test]
async fn an_error_is_understood_in_each_servers_spelling() {
    let listed = "HTTP/1.1 403 No\r\nconnection: close\r\n\r\n[{\"error\": {\"message\": \"No project\"}}]";
    let routed = json!({"message": "It failed", "metadata": {"raw": "No such model"}});
    for (response, cause, requests) in [
        (stream(&[json!({"error": {"code": "400", "message": "Too long"}})]), "Too long", 1),
        (listed.to_owned(), "HTTP 403: No project", 1),
        (refusal(400, "", routed), "It failed: No such model", 1),
        (refusal(400, "x-should-retry: true\r\n", json!({"message": "Later"})), "Later", 3),
    ] {
        let server = ModelServer::start([response]);
        Desk::with_server("openai", &server).greet().await.assert_failed(cause, true);
        assert_eq!(server.requests().len(), requests, "{cause}");
    }
}

#[tokio::test]
async fn a_server_that_refuses_max_tokens_gets_the_newer_name_from_then_on() {
    let unsupported = json!({"message": "No", "param": "max_tokens", "code": "unsupported_parameter"});
    let server = ModelServer::start([refusal(400, "", unsupported), openai("Hi")]);
    let desk = Desk::with_model(json!({"provider": "openai", "id": "m", "url": server.url, "max_tokens": 9}));
    for _ in 0..2 {
        assert_eq!(desk.ask("{prompt: Hello, retry: {times: 0}}", json!({})).await.output()["text"], "Hi");
    }
    let limits = |body: &Value| json!([body["max_tokens"], body["max_completion_tokens"]]);
    let sent: Value = server.requests().iter().map(|request| limits(&request.body)).collect();
    assert_eq!(sent, json!([[9, null], [null, 9], [null, 9]]));
}

#[tokio::test]
async fn bounds_are_sent_where_they_are_taken() {
    let text = json!({"type": "string"});
    let plain = json!({"names": {"type": "array", "items": text}, "notes": text});
    let names = json!({"type": "array", "maxItems": 3, "items": {"type": "string", "maxLength": 20}});
    let bounded = json!({"names": names, "notes": text});

    let server = ModelServer::start([refusal(400, "", json!({"message": "Invalid argument"})), openai("{}")]);
    assert_eq!(Desk::with_server("openai", &server).ask(LIST, json!({})).await.output(), &json!({}));
    let sent =
        [0, 1].map(|at| server.requests()[at].body["response_format"]["json_schema"]["schema"].clone());
    assert_eq!([&sent[0]["properties"], &sent[1]["properties"]], [&bounded, &plain]);

    let server = ModelServer::start([anthropic("{}")]);
    Desk::with_server("anthropic", &server).ask(LIST, json!({})).await;
    assert_eq!(server.requests()[0].body["output_config"]["format"]["schema"]["properties"], plain);
}

#[tokio::test]
async fn a_prompt_that_the_server_cut_is_a_failure_of_the_machinery() {
    let yaml = "prompt: '{{ text }}'";
    // Both servers report 440 tokens, most of them from their cache.
    for (provider, response) in [("anthropic", anthropic("Hi")), ("openai", openai("Hi"))] {
        let desk = Desk::with_server(provider, &ModelServer::start([response]));
        for cut in ["the tide turns ".repeat(300), "潮".repeat(4000)] {
            let asked = desk.ask(yaml, json!({"text": cut})).await;
            asked.assert_failed("the server read 440 tokens", true);
            assert_eq!(json!([asked.audit["requests"], asked.audit["tokens"]]), json!([1, 460]));
        }
        let well_packed = format!("{}\n{}tide\n", "=".repeat(80), " ".repeat(80)).repeat(100);
        assert_eq!(desk.ask(yaml, json!({"text": well_packed})).await.output()["text"], "Hi");
    }

    let uncounted = ModelServer::start([with_usage(json!({"prompt_tokens": 0, "completion_tokens": 2}))]);
    let asked = Desk::with_server("openai", &uncounted).ask(yaml, json!({"text": "the ".repeat(900)})).await;
    assert_eq!(asked.output()["text"], "12345678");
    assert_eq!(json!([asked.audit["tokens"], asked.audit["estimated"]]), json!([902, true]));
}
