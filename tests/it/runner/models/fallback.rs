//! Moving to another model when the machinery of one fails.

use jobledger::Code;
use jobledger::engine::{Host, model::Models};
use jobledger::value::from_value;
use serde_json::{Value, json};

use super::Desk;
use crate::model_server::{ModelServer, anthropic, anthropic_events, openai, refusal, stream};
use crate::support::Project;

/// The settings of the model `it`, which falls back to `spare`.
fn host(mut it: Value, spare: Value) -> Value {
    it["fallback"] = "spare".into();
    json!({"models": {"it": it, "spare": spare}, "lineups": {"default": {"models": ["it"]}}})
}

fn served(provider: &str, server: &ModelServer, price: u32) -> Value {
    json!({"provider": provider, "id": "m", "url": server.url, "price": {"input": price, "output": price}})
}

fn script(text: &str) -> Value {
    json!({"provider": "command", "run": ["/bin/sh", "-c", text]})
}

#[tokio::test]
async fn the_record_says_who_answered_why_and_what_both_cost() {
    let broken = stream(&anthropic_events("Half", "end_turn")[..9]);
    let first =
        ModelServer::start([broken, refusal(402, "", json!({"type": "billing_error", "message": "Pay"}))]);
    let second = ModelServer::start([openai("Hi")]);
    let desk = Desk::with_settings(
        &host(served("anthropic", &first, 1000), served("openai", &second, 1)).to_string(),
    );
    let asked = desk.greet().await;

    assert_eq!(asked.output()["text"], "Hi");
    let fallback = json!([{"from": "it", "reason": "the quota is spent: HTTP 402: Pay"}]);
    assert_eq!(
        json!(["model", "fallback", "requests", "tokens", "cost"].map(|key| &asked.audit[key])),
        json!(["spare", fallback, 3, 920, 0.46046])
    );
}

#[tokio::test]
async fn a_failure_of_the_work_does_not_fall_back() {
    let first = ModelServer::start([stream(&anthropic_events("No", "refusal"))]);
    let second = ModelServer::start([anthropic("Hi")]);
    let desk = Desk::with_settings(
        &host(served("anthropic", &first, 1), served("anthropic", &second, 1)).to_string(),
    );
    desk.greet().await.assert_failed("refused", false);
    assert!(second.requests().is_empty());
}

#[tokio::test]
async fn when_all_fail_each_cause_is_given() {
    let desk = Desk::with_settings(
        &host(script("echo one >&2; exit 1"), script("echo two >&2; exit 1")).to_string(),
    );
    let failed = |words: &str| format!("`/bin/sh` failed (exit status: 1): {words}");
    let cause = format!("model it: {}; then its fallback, model spare: {}", failed("one"), failed("two"));
    desk.greet().await.assert_failed(&cause, true);
}

#[tokio::test]
async fn a_model_that_hangs_leaves_time_for_its_fallback() {
    let desk = Desk::with_settings(&host(script("exec sleep 600"), script("echo Hi")).to_string());
    let asked = desk.ask("{prompt: Hello, timeout: 8s}", json!({})).await;
    assert_eq!(json!([asked.output()["text"], asked.audit["model"]]), json!(["Hi", "spare"]));
}

#[test]
fn a_fallback_must_exist_and_lead_to_an_end() {
    let refusal = |fallback: &str| {
        let mut spare = script("true");
        spare["fallback"] = fallback.into();
        let host: Host = from_value(&host(script("true"), spare)).unwrap();
        Models::new(&host.models, &host.lineups).unwrap_err()
    };
    assert_eq!(refusal("it").message(), "model it: the fallbacks go in a circle: it, spare, it");
    assert_eq!(refusal("spare").code(), Code::BadModel);
    assert_eq!(refusal("spar").hint(), "did you mean `spare`?");
}

#[test]
fn a_budget_in_dollars_needs_the_fallbacks_price() {
    let mut it = script("echo Hi");
    it["price"] = json!({"input": 1, "output": 1});
    let project = Project::new();
    project.write("jobledger.yaml", host(it, script("echo Hi")).to_string());
    project.write("workflow.yaml", "steps: {ask: {prompt: Say hello.}}");
    let error = project.fails("run workflow.yaml --max-usd 1", 2, "bad-model");
    assert!(error.to_string().contains("the model `spare` has no price"), "{error}");
}
