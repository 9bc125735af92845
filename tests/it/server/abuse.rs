//! Requests that are oversized, slow or malformed.

use std::io::{Read, Write};
use std::net::Shutdown;

use serde_json::json;

use super::http::create;
use super::{Answer, Served};
use crate::support::Project;

fn head(served: &Served, path: &str, framing: &str) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nAuthorization: Bearer {}\r\nConnection: close\r\n{framing}\r\n\r\n",
        served.admin
    )
}

#[test]
fn a_malformed_request_is_refused_with_a_code_and_writes_nothing() {
    let served = Served::new();
    let before = served.json("verify");
    let with = |value: &str| {
        format!(
            r#"{{"job_id": "j", "reason": "r", "contract": {{"capability": "c", "inputs": {{"a": {value}}}}}}}"#
        )
    };
    for (request, body, status, code) in [
        ("POST /v1/jobs", "{".into(), 400, "bad-syntax"),
        ("POST /v1/jobs", "[]".into(), 400, "bad-input"),
        ("POST /v1/jobs", String::new(), 400, "bad-input"),
        ("POST /v1/jobs", with("1, \"a\": 2"), 400, "bad-syntax"),
        ("POST /v1/jobs", with("9007199254740993"), 400, "unsafe-integer"),
        ("POST /v1/jobs", with(&"[".repeat(100_000)), 413, "too-large"),
        ("POST /v1/jobs", with(&format!("[{}0]", "0,".repeat(2_000_000))), 413, "too-large"),
        ("POST /v1/jobs", with(&format!("[{}0]", r#"{"\"":0},"#.repeat(100_000))), 413, "too-large"),
        (
            "POST /v1/jobs",
            with("1").replace("\"reason\"", "\"actor\": \"boss\", \"reason\""),
            400,
            "bad-input",
        ),
        ("POST /v1/jobs?key=k", with("1"), 400, "bad-input"),
        ("POST /v1/jobs/a/cancel", json!({"job_id": "b", "reason": "r"}).to_string(), 400, "bad-input"),
        ("POST /v1/commits", json!({"commands": [{"type": "erase"}]}).to_string(), 400, "bad-input"),
        ("POST /v1/commits\nIdempotency-Key: ", json!({"commands": []}).to_string(), 400, "bad-id"),
        ("GET /v1/jobs/..%2F..%2Fx", String::new(), 400, "bad-input"),
        ("GET /v1/jobs/%ff", String::new(), 400, "bad-input"),
        ("GET /v1/jobs/j?revison=1", String::new(), 400, "bad-input"),
        ("GET /v1/jobs/j?revision=1&snapshot=start", String::new(), 400, "bad-input"),
        ("GET /v1/events?limit=-1", String::new(), 400, "bad-input"),
        ("GET /v1/events/stream?limit=1", String::new(), 400, "bad-input"),
        ("GET /v1/events/stream?before=9", String::new(), 400, "bad-input"),
        ("GET /v1/events/stream?newest_first=true", String::new(), 400, "bad-input"),
        ("GET /v1/events/stream?field=x", String::new(), 400, "bad-pointer"),
        ("GET /v1/events/stream\nLast-Event-ID: x", String::new(), 400, "bad-input"),
    ] {
        served.ask(request, body).refuses(status, code);
    }
    assert_eq!(Answer::read(served.open("\0\0 not HTTP\r\n\r\n")).status, 400);
    assert_eq!(served.json("verify"), before);
}

#[test]
fn an_oversized_request_is_refused_without_being_read() {
    let served = Served::new();
    for path in ["/v1/jobs", "/v1/artifacts"] {
        Answer::read(served.open(head(&served, path, "Content-Length: 5000000000")))
            .refuses(413, "too-large");
    }
    let mut endless = served.open(head(&served, "/v1/jobs", "Transfer-Encoding: chunked"));
    for _ in 0..17 {
        write!(endless, "100000\r\n{}\r\n", " ".repeat(1 << 20)).unwrap();
    }
    Answer::read(endless).refuses(413, "too-large");
    assert_eq!(served.ask(&format!("GET /health\nX-Padding: {}", "x".repeat(1 << 20)), "").status, 431);

    let punctuation = json!({"capability": "c", "inputs": {"text": "\"{,".repeat(200_000)}});
    served.ask("POST /v1/jobs", json!({"job_id": "text", "contract": punctuation, "reason": "r"})).is(201);
    let largest = create("j").to_string();
    served.ask("POST /v1/jobs", " ".repeat((16 << 20) - largest.len()) + &largest).is(201);
}

#[test]
fn a_request_that_stalls_or_breaks_off_is_dropped_and_stores_nothing() {
    let served = Served::start(Project::new(), "--patience 1s");
    let begun = |path| served.open(head(&served, path, "Content-Length: 2000000") + &"x".repeat(1 << 20));
    let (mut no_head, no_body, no_file) =
        (served.open("GET /health HT"), begun("/v1/jobs"), begun("/v1/artifacts"));
    let broken = begun("/v1/artifacts");
    broken.shutdown(Shutdown::Write).unwrap();
    assert_eq!(no_head.read(&mut [0]).unwrap(), 0);
    Answer::read(no_body).refuses(408, "too-slow");
    Answer::read(no_file).refuses(408, "too-slow");
    assert_eq!(served.json("verify")["artifacts"], 0);
}

#[test]
fn large_requests_that_find_no_room_are_told_to_come_back_while_small_ones_pass() {
    let served = Served::start(Project::new(), "--patience 1s");
    let part = " ".repeat(64 << 10);
    let begin = |_| served.open(head(&served, "/v1/jobs", "Content-Length: 16000000") + &part);
    let mut large = [0, 1, 2].map(begin);
    served.ask("POST /v1/jobs", create("small")).is(201);
    // Two have room, and keep it for as long as they keep sending.
    let refused = loop {
        std::thread::sleep(std::time::Duration::from_millis(100));
        let answered = large.iter_mut().position(|stream| {
            stream.set_nonblocking(true).unwrap();
            _ = stream.write(&part.as_bytes()[..8192]);
            let has_reply = stream.peek(&mut [0]).is_ok();
            stream.set_nonblocking(false).unwrap();
            has_reply
        });
        if let Some(index) = answered {
            break Answer::read(large[index].try_clone().unwrap());
        }
    };
    refused.refuses(503, "busy");
    assert!(refused.head.contains("retry-after: 1"));
}
