//! A model's server on loopback, which gives scripted responses in order and keeps the requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

pub struct ModelServer {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
    /// The body as it was sent, with its keys in their order.
    pub text: String,
    pub at: Instant,
}

impl ModelServer {
    /// Each response is the whole of what goes on the wire. The last one repeats.
    pub fn start(responses: impl IntoIterator<Item = String>) -> Self {
        let responses: Vec<String> = responses.into_iter().collect();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for (index, mut stream) in listener.incoming().flatten().enumerate() {
                let request = read_request(&stream);
                requests.lock().unwrap().push(request);
                // The client may hang up at the first error that it reads.
                let _ = stream.write_all(responses[index.min(responses.len() - 1)].as_bytes());
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn read_request(stream: &TcpStream) -> Request {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).unwrap() > 2 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    let text = String::from_utf8(body).unwrap();
    Request { head, body: serde_json::from_str(&text).unwrap(), text, at: Instant::now() }
}

/// `headers` are whole lines.
pub fn refusal(status: u16, headers: &str, error: Value) -> String {
    let body = json!({"type": "error", "error": error});
    format!(
        "HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-type: application/json\r\n{headers}\r\n{body}"
    )
}

pub fn stream(events: &[Value]) -> String {
    let event = |event: &Value| match (event.as_str(), event["type"].as_str()) {
        (Some(word), _) => format!("data: {word}\n\n"),
        (None, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        (None, None) => format!("data: {event}\n\n"),
    };
    let body: String = events.iter().map(event).collect();
    format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n\r\n{body}")
}

/// A reply that thinks first, and uses 100 tokens of input, 20 of output, and 300 read from and 40 written to the cache.
pub fn anthropic_events(text: &str, stop: &str) -> Vec<Value> {
    let usage = json!({
        "input_tokens": 100, "output_tokens": 1, "cache_read_input_tokens": 300, "cache_creation_input_tokens": 40,
    });
    let delta =
        |index: u8, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    vec![
        json!({"type": "message_start", "message": {"model": "m-2027", "stop_reason": null, "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}),
        delta(0, json!({"type": "thinking_delta", "thinking": "Hmm."})),
        json!({"type": "ping"}),
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}}),
        delta(1, json!({"type": "text_delta", "text": first})),
        delta(1, json!({"type": "text_delta", "text": second})),
        json!({"type": "content_block_stop", "index": 1}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20, "input_tokens": null}}),
        json!({"type": "message_stop"}),
    ]
}

/// A reply with the same usage as [`anthropic_events`], in the other convention.
pub fn openai_events(text: &str, stop: &str) -> Vec<Value> {
    let chunk = |delta: Value, stop: Value| json!({"model": "m-2027", "usage": null, "choices": [{"index": 0, "delta": delta, "finish_reason": stop}]});
    let details = json!({"cached_tokens": 300, "cache_write_tokens": 40});
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    vec![
        chunk(
            json!({"role": "assistant", "content": null, "refusal": null, "reasoning_content": "Hmm."}),
            Value::Null,
        ),
        chunk(json!({"content": first}), Value::Null),
        chunk(json!({"content": second}), Value::Null),
        chunk(json!({}), stop.into()),
        json!({"choices": [], "usage": {"prompt_tokens": 440, "completion_tokens": 20, "prompt_tokens_details": details}}),
        json!("[DONE]"),
    ]
}

pub fn anthropic(text: &str) -> String {
    stream(&anthropic_events(text, "end_turn"))
}

pub fn openai(text: &str) -> String {
    stream(&openai_events(text, "stop"))
}
