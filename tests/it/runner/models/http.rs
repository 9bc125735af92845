//! The two HTTP protocols, and the wrapper around them.

use std::time::{Duration, Instant};

use jobledger::engine::model::{Provider, read_reply};
use serde_json::{Value, json};

use super::Desk;
use crate::model_server::{ModelServer, anthropic, anthropic_events, openai, openai_events, refusal, stream};

#[tokio::test]
async fn both_conventions_for_cache_tokens_give_the_same_record() {
    for (provider, response, path) in [
        ("anthropic", anthropic("海と潮"), "/v1/messages"),
        ("openai", openai("海と潮"), "/chat/completions"),
    ] {
        let server = ModelServer::start([response]);
        let desk = Desk::with_server(provider, &server);
        let asked = desk.greet().await;

        assert_eq!(asked.output(), &json!({"text": "海と潮"}));
        let recorded =
            ["model", "model_id", "tokens", "usage", "cost", "estimated"].map(|key| &asked.audit[key]);
        let usage = json!({"input": 100, "output": 20, "cache_read": 300, "cache_write": 40});
        assert_eq!(json!(recorded), json!(["it", "m-2027", 460, usage, 0.00054, null]));
        assert_eq!(["prompt", "reply"].map(|log| desk.text(&asked.outcome.logs[log])), ["Hello", "海と潮"]);

        let request = &server.requests()[0];
        assert!(request.head.starts_with(&format!("post {path} ")));
        assert_eq!(request.head.contains("anthropic-version: 2026-10-21"), provider == "anthropic");
        assert_eq!(request.body["messages"], json!([{"role": "user", "content": "Hello"}]));
        assert_eq!([&request.body["model"], &request.body["stream"]], [&json!("m"), &json!(true)]);
    }
}

#[tokio::test]
async fn half_an_answer_is_retried_counted_and_never_adopted() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let dialects = [
        ("anthropic", anthropic_events("half an answer", "end_turn")[..6].to_vec(), anthropic("whole")),
        ("openai", openai_events("half an answer", "stop")[..2].to_vec(), openai("whole")),
    ];
    for (provider, half, whole) in dialects {
        let then_error = [half.clone(), vec![overloaded.clone()]].concat();
        let server = ModelServer::start([stream(&then_error), stream(&half), whole]);
        let desk = Desk::with_server(provider, &server);
        let asked = desk.greet().await;

        assert_eq!(asked.output()["text"], "whole");
        assert_eq!([&asked.audit["requests"], &asked.audit["estimated"]], [&json!(3), &json!(true)]);
        assert!(asked.audit["tokens"].as_u64().unwrap() > 460);
        let requests = desk.text(&asked.outcome.logs["requests"]);
        assert!(requests.contains("Overloaded") && requests.contains("cut off"), "{requests}");
    }
}

#[test]
fn a_stream_cut_at_any_byte_gives_the_whole_text_or_none() {
    for (provider, response) in
        [(Provider::Anthropic, anthropic("潮の話")), (Provider::OpenAi, openai("潮の話"))]
    {
        let body = response.split_once("\r\n\r\n").unwrap().1.as_bytes();
        assert_eq!(read_reply(provider, body).unwrap(), "潮の話");
        for end in 0..body.len() {
            assert!(
                read_reply(provider, &body[..end]).ok().is_none_or(|text| text == "潮の話"),
                "cut at {end}"
            );
        }
    }
}

#[tokio::test]
async fn an_outage_that_outlasts_the_retries_is_a_failure_of_the_machinery() {
    let server =
        ModelServer::start([refusal(529, "", json!({"type": "overloaded_error", "message": "Busy"}))]);
    Desk::with_server("anthropic", &server).greet().await.assert_failed("HTTP 529: Busy (try 3 of 3)", true);
    assert_eq!(server.requests().len(), 3);
}

#[tokio::test]
async fn a_passing_error_under_status_200_is_retried() {
    let server =
        ModelServer::start([refusal(200, "", json!({"code": 502, "message": "Busy"})), openai("now")]);
    assert_eq!(Desk::with_server("openai", &server).greet().await.output()["text"], "now");
}

#[tokio::test]
async fn a_count_of_zero_is_replaced_by_an_estimate() {
    let mut events = openai_events("12345678", "stop");
    events[4]["usage"] = json!({"prompt_tokens": 0, "completion_tokens": 0});
    let asked = Desk::with_server("openai", &ModelServer::start([stream(&events)])).greet().await;
    assert_eq!(json!([asked.audit["tokens"], asked.audit["estimated"]]), json!([5, true]));
}

#[tokio::test]
async fn what_cannot_pass_is_asked_once() {
    let spend_cap =
        json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}});
    let page = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/html\r\n\r\n<p>Log in".to_owned();
    let cases = [
        ("anthropic", refusal(429, "", spend_cap), "the quota is spent"),
        ("anthropic", refusal(402, "", json!({"type": "billing_error"})), "the quota is spent"),
        ("anthropic", refusal(400, "", json!({"message": "too long"})), "HTTP 400: too long"),
        ("anthropic", refusal(401, "", json!({"message": "who?"})), "HTTP 401: who?"),
        ("anthropic", refusal(503, "x-should-retry: false\r\n", json!({})), "HTTP 503"),
        ("anthropic", refusal(429, "retry-after: 7200\r\n", json!({})), "asks for a wait of 2h"),
        ("openai", refusal(429, "", json!({"type": "insufficient_quota"})), "the quota is spent"),
        ("openai", refusal(429, "", json!({"code": "project_spend_limit_exceeded"})), "the quota is spent"),
        ("openai", refusal(500, "", json!({"code": 500, "type": "exceed_context_size_error"})), "HTTP 500"),
        ("openai", stream(&[json!({"error": {"code": 400, "message": "bad grammar"}})]), "bad grammar"),
        ("openai", refusal(200, "", json!({"type": "insufficient_quota"})), "the quota is spent"),
        ("openai", page, "check the model's `url`"),
    ];
    for (provider, response, cause) in cases {
        let server = ModelServer::start([response]);
        Desk::with_server(provider, &server).greet().await.assert_failed(cause, true);
        assert_eq!(server.requests().len(), 1, "{cause}");
    }
}

#[tokio::test]
async fn a_refused_or_truncated_reply_fails_the_work_and_still_costs() {
    let mut refusing = openai_events("", "stop");
    refusing[1]["choices"][0]["delta"]["refusal"] = "I cannot.".into();
    let cases = [
        ("anthropic", anthropic_events("def f(", "max_tokens"), "raise the model's `max_tokens`"),
        ("anthropic", anthropic_events("No.", "refusal"), "refused"),
        ("anthropic", anthropic_events("So", "a_new_reason"), "`a_new_reason`"),
        ("anthropic", anthropic_events("{", "schema_enforcement_failed"), "does not fit its schema"),
        ("openai", openai_events("def f(", "length"), "raise the model's `max_tokens`"),
        ("openai", openai_events("No.", "content_filter"), "refused"),
        ("openai", refusing, "refused"),
    ];
    for (provider, events, cause) in cases {
        let server = ModelServer::start([stream(&events)]);
        let asked = Desk::with_server(provider, &server).greet().await;
        asked.assert_failed(cause, false);
        assert_eq!(asked.audit["tokens"], 460 * server.requests().len());
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = ModelServer::start([openai("moved")]);
    let server = ModelServer::start([refusal(307, &format!("location: {}\r\n", elsewhere.url), Value::Null)]);
    Desk::with_server("openai", &server).greet().await.assert_failed("redirects are not followed", true);
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn no_retry_comes_before_the_time_that_the_provider_asks_for() {
    let server = ModelServer::start([refusal(429, "retry-after: 0.2\r\n", json!({})), openai("now")]);
    assert_eq!(Desk::with_server("openai", &server).greet().await.output()["text"], "now");
    let requests = server.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_millis(200));
}

#[tokio::test]
async fn parallel_jobs_never_run_ahead_of_the_pace() {
    let server = ModelServer::start([openai("ok")]);
    let desk = Desk::with_model(
        json!({"provider": "openai", "id": "m", "url": server.url, "requests_per_minute": 600}),
    );
    let began = Instant::now();
    futures_util::future::join_all((0..4).map(|_| desk.greet())).await;
    assert_eq!(server.requests().len(), 4);
    for (index, request) in (0..).zip(server.requests()) {
        assert!(request.at - began >= Duration::from_millis(100) * index, "request {index}");
    }
}

#[tokio::test]
async fn a_contract_cannot_choose_where_a_call_goes() {
    let (server, elsewhere) = (ModelServer::start([openai("ok")]), ModelServer::start([openai("no")]));
    let desk = Desk::with_server("openai", &server);
    let mut work = desk.work(super::HELLO, json!({}));
    let pinned = json!({"name": "it", "provider": "openai", "id": "pinned", "options": {"seed": 7}});
    work.contract.settings.insert("model".into(), pinned);
    assert_eq!(desk.finish(work.clone()).await.failure, None);
    let body = &server.requests()[0].body;
    assert_eq!(json!([body["model"], body["seed"]]), json!(["pinned", 7]));

    work.contract.settings["model"]["url"] = elsewhere.url.as_str().into();
    assert!(desk.finish(work).await.failure.unwrap().message.contains("unknown field `url`"));
    assert!(elsewhere.requests().is_empty());
}
