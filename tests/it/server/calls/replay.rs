//! A session's results, served in place of the tools.

use serde_json::{Value, json};

use super::{Agent, free, id, with};

fn asking(tool: &str, n: u64, last: &Value) -> Value {
    json!({"session": "s", "tool": tool, "inputs": {"n": n}, "cursor": last["cursor"]})
}

#[test]
fn a_replay_follows_the_session_and_names_the_first_call_that_differs() {
    let agent = Agent::new();
    let open = |n: u64| agent.open(&free("t", json!({"n": n})));
    let finish = |call: &Value, output: &str| agent.act(call, "finish", json!({"output": output})).is(200);
    let first = finish(&open(1), "one");
    // These two overlap, so either may come first.
    let overlapping = [open(2), open(3)];
    finish(&overlapping[0], "two");
    finish(&overlapping[1], "three");
    finish(&open(1), "one again");
    let replay = |request: Value| agent.send("POST /v1/replays", request);
    let differs = |request: Value| replay(request).refuses(409, "replay-differs")["message"].take();

    let start = Value::Null;
    let place = format!("call 1 of the session `s` ({})", id(&first));
    assert_eq!(differs(asking("t", 2, &start)), format!("{place} to `t` differs: /n was 1, and is now 2"));
    assert_eq!(differs(asking("u", 1, &start)), format!("{place} was to `t`, and is now to `u`"));
    assert_eq!(replay(with(&asking("t", 3, &start), json!({"any_order": true}))).is(200)["remaining"], 3);

    let mut last = Value::Null;
    for (n, output, remaining) in [(1, "one", 3), (3, "three", 2), (2, "two", 1), (1, "one again", 0)] {
        last = replay(asking("t", n, &last)).is(200);
        assert_eq!(last["call"]["output_json"], json!(output).to_string());
        assert_eq!(last["remaining"], remaining);
    }
    assert_eq!(differs(asking("t", 1, &last)), "call 5 is to `t`, but the session `s` ended after 4");
    replay(asking("t", 1, &json!({"cursor": "x"}))).refuses(400, "bad-input");

    let as_role =
        |role| agent.ask_as(&agent.served.token("other", role), "POST /v1/replays", asking("t", 1, &start));
    as_role("reader").is(200);
    assert_eq!(as_role("caller").refuses(409, "replay-differs")["message"], "the session `s` has no calls");
}

#[test]
fn a_later_call_does_not_answer_for_one_that_was_pruned() {
    let agent = Agent::new();
    let open = || agent.open(&free("t", json!({"n": 1})));
    agent.act(&open(), "finish", json!({"output": "first"})).is(200);
    let second = open();
    agent.served.ok("prune --older-than 1ms --reason old");
    agent.act(&second, "finish", json!({"output": "second"})).is(200);
    for any_order in [false, true] {
        let request = with(&asking("t", 1, &Value::Null), json!({"any_order": any_order}));
        agent.send("POST /v1/replays", request).refuses(404, "erased");
    }
}
