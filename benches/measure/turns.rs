//! What a model's turn with one call costs: two jobs, each through all four layers with a sync before it starts.
//!
//! The model is a scripted server on loopback that answers at once. Its time and the transfer are counted too.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use jobledger::contract::{Actor, RunState};
use jobledger::engine::{Call, Engine, NewRun, Runner};
use jobledger::{ledger::Ledger, workflow::Workflow};
use serde_json::{Value, json};

use crate::Outcome;
use crate::options::{rounds, scaled};
use crate::report::{disk_bytes, medians, row};
use crate::steps::item;

pub fn measure() -> Outcome {
    for size in [25, 200, 1000] {
        let turns = scaled(size, 2 + size / 100);
        let [took, bytes] = medians(rounds(), || {
            let folder = tempfile::tempdir()?;
            Ok([converse(folder.path(), turns)?, disk_bytes(folder.path())?])
        })?;
        row(&format!("a turn with one call, in a loop of {size}"), 1e3 * took / turns as f64, "ms");
        if size > 25 {
            row(&format!("on disk per turn of {size}"), bytes / turns as f64, "bytes");
        }
    }
    Ok(())
}

/// The seconds that a loop of `turns` takes on a new ledger, after one of two turns as a warm-up.
#[tokio::main]
async fn converse(folder: &Path, turns: usize) -> Outcome<f64> {
    let turns_left = Arc::new(AtomicUsize::new(0));
    let model = json!({"provider": "openai", "id": "scripted", "url": serve(turns_left.clone())?});
    std::fs::write(folder.join("jobledger.yaml"), json!({"models": {"scripted": model}}).to_string())?;
    let actor = Actor::local("bench")?;
    let ledger = Ledger::init(folder, &actor)?;
    let runner = Runner::new(ledger.clone())?;
    runner.register("item", |call: Call| async move { Ok(item(call.inputs["n"].as_u64().unwrap_or(0))) });
    let engine = Engine::new(ledger, runner, actor);

    let tool =
        json!({"name": "item", "description": "Gets an item.", "worker": "item", "input": {"n": "integer"}});
    let step = json!({"prompt": "Get each item in turn.", "tools": [tool], "max_turns": turns});
    let workflow = Arc::new(Workflow::parse(&json!({"name": "turns", "steps": {"ask": step}}).to_string())?);
    turns_left.store(2, Ordering::SeqCst);
    engine.run(NewRun::new(workflow.clone())).await?;

    turns_left.store(turns, Ordering::SeqCst);
    let start = Instant::now();
    let status = engine.run(NewRun::new(workflow)).await?;
    let took = start.elapsed().as_secs_f64();
    assert_eq!(status.state, RunState::Succeeded, "{:?}", status.report);
    assert_eq!(status.steps["ask"].jobs.len(), 2 * turns - 1);
    Ok(took)
}

/// Starts a server that asks for a call until it has no turns left, and returns its address.
fn serve(turns_left: Arc<AtomicUsize>) -> Outcome<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let turns_left = turns_left.clone();
            std::thread::spawn(move || answer_all(&stream, &turns_left));
        }
    });
    Ok(url)
}

/// Answers the requests of one connection until it is closed.
fn answer_all(mut stream: &TcpStream, turns_left: &AtomicUsize) -> Outcome {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(1 << 16, stream);
    loop {
        let mut head = String::new();
        while reader.read_line(&mut head)? > "\r\n".len() {}
        let head = head.to_lowercase();
        let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) else {
            return Ok(());
        };
        let request_bytes = io::copy(&mut reader.by_ref().take(length.parse()?), &mut io::sink())?;
        let reply = reply(turns_left.fetch_sub(1, Ordering::SeqCst), request_bytes);
        let body = format!("data: {reply}\n\ndata: [DONE]\n\n");
        let head =
            format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {}", body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    }
}

fn reply(turns_left: usize, request_bytes: u64) -> Value {
    let function = json!({"name": "item", "arguments": json!({"n": turns_left}).to_string()});
    let call =
        json!({"index": 0, "id": format!("call_{turns_left}"), "type": "function", "function": function});
    let choice = match turns_left {
        1 => json!({"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}),
        _ => json!({"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}),
    };
    // With far fewer tokens, the server would seem to have cut the conversation short.
    let usage = json!({"prompt_tokens": request_bytes / 4, "completion_tokens": 20});
    json!({"model": "scripted", "choices": [choice], "usage": usage})
}
