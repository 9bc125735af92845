//! Tool calls by an agent that runs elsewhere: what recording one costs, and reading one session among many.

use jobledger::api::{CallState, Client, FinishCall, ListCalls, ListEvents, OpenCall, ReplayCall, Service};
use jobledger::contract::{Id, Requirement};
use jobledger::ledger::Filter;

use crate::Outcome;
use crate::appends::new_ledger;
use crate::options::scaled;
use crate::report::{median_seconds, row};
use crate::served::Served;

const SESSION_CALLS: u64 = 20;
const READ_ROUNDS: u64 = 21;
const TOOL: &str = "search";

pub fn measure() -> Outcome {
    let calls = scaled(10_000, 5 * SESSION_CALLS);
    let folder = tempfile::tempdir()?;
    let (ledger, actor) = new_ledger(folder.path())?;
    let local = Client::local(Service::new(ledger), actor);
    row("a call on a folder", 1e3 * median_seconds(calls, |number| call(&local, number))?, "ms");
    drop(local);

    let server = Served::start(folder.path())?;
    let client = server.client()?;
    row("a call over HTTP", 1e3 * median_seconds(calls, |number| call(&client, calls + number))?, "ms");

    let session = session_of(calls / 2)?;
    let list = |_| {
        let page = client.send(ListCalls { session: Some(session.clone()), ..ListCalls::default() })?;
        require(page.calls.len() as u64 == SESSION_CALLS, "the session lacks calls")
    };
    row(&format!("one session's calls among {}", 2 * calls), 1e3 * median_seconds(READ_ROUNDS, list)?, "ms");
    let log = |_| {
        let page = client.send(ListEvents(Filter { session: Some(session.clone()), ..Filter::default() }))?;
        require(!page.events.is_empty(), "the session has no events")
    };
    row("that session's events", 1e3 * median_seconds(READ_ROUNDS, log)?, "ms");
    let mut cursor = None;
    let replay = |number| {
        let inputs_json = Some(inputs_of(number));
        let request = ReplayCall { inputs_json, cursor: cursor.take(), ..ReplayCall::new(&session, TOOL) };
        cursor = Some(client.send(request)?.cursor);
        Ok(())
    };
    row("replaying one of its calls", 1e3 * median_seconds(SESSION_CALLS, replay)?, "ms");
    Ok(())
}

/// Opens and finishes a call that needs no approval.
fn call(client: &Client, number: u64) -> Outcome {
    let opened = client.send(OpenCall {
        inputs_json: Some(inputs_of(number)),
        session: Some(session_of(number)?),
        approval: Some(Requirement::NotRequired),
        ..OpenCall::new(TOOL)
    })?;
    let output_json = Some(r#"{"hits": ["one", "two"]}"#.to_owned());
    let finished = client.send(FinishCall { output_json, ..FinishCall::new(&opened.job_id) })?;
    require(finished.state == CallState::Succeeded, "the call has not succeeded")
}

fn inputs_of(number: u64) -> String {
    format!(r#"{{"query": "tides", "page": {}}}"#, number % SESSION_CALLS)
}

fn session_of(number: u64) -> Outcome<Id> {
    Ok(Id::new(&format!("chat-{}", number / SESSION_CALLS))?)
}

fn require(holds: bool, fault: &str) -> Outcome {
    if holds { Ok(()) } else { Err(fault.into()) }
}
