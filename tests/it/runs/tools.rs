//! Steps with tools, on a scripted model: each turn and each call is a job.

use std::fs;

use jobledger::Code;
use jobledger::contract::{ApprovalState, Phase};
use jobledger::engine::Outage;
use jobledger::value::Edit;
use jobledger::workflow::Budget;
use jobledger::workflow::run::Stub;

use super::*;

/// Keeps each request under its job's id, and gives the reply for its turn or else the last one.
const MODEL: &str =
    r#"cat > "asked/$JOBLEDGER_JOB"; cat "replies/$JOBLEDGER_TURN" 2>/dev/null || cat replies/last"#;
const ADD: &str =
    "{name: add, description: Adds., worker: add, input: {a: integer, b: {type: integer, default: 1}}}";

/// A rig whose model makes these calls, a list for each turn, and then says `done`.
fn scripted(turns: &[Value]) -> Rig {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, value: Value| fs::write(folder.path().join(name), value.to_string()).unwrap();
    for name in ["asked", "replies"] {
        fs::create_dir(folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("jobledger.yaml"), host(MODEL)).unwrap();
    write("replies/last", json!({"content": "done"}));
    for (calls, number) in turns.iter().zip(1..) {
        write(&format!("replies/{number}"), json!({"calls": calls, "usage": {"input": 9, "output": 1}}));
    }
    let rig = Rig::in_folder(folder);
    rig.function("add", |call| Ok(json!(call.inputs.values().filter_map(Value::as_i64).sum::<i64>())));
    rig
}

/// The settings of a host whose model is this script.
fn host(script: &str) -> String {
    json!({"models": {"scripted": {"provider": "command", "run": ["sh", "-c", script]}}}).to_string()
}

fn call(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments})
}

fn add(a: i64) -> Value {
    call("add", json!({"a": a}))
}

/// The workflow of one step, `ask`, with these tools and further keys.
fn asking(tools: &str, keys: &str) -> String {
    format!("steps:\n  ask: {{prompt: Go on., tools: [{tools}], {keys}}}")
}

impl Rig {
    /// The results of calls that the model was shown in one of its jobs.
    fn shown(&self, job: &str) -> Vec<String> {
        let request: Value =
            serde_json::from_slice(&fs::read(self.folder.path().join("asked").join(job)).unwrap()).unwrap();
        let results =
            request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool");
        results.map(|result| result["content"].as_str().unwrap().to_owned()).collect()
    }

    fn requests(&self) -> usize {
        fs::read_dir(self.folder.path().join("asked")).unwrap().count()
    }

    fn results(&self, job: &str) -> Value {
        self.contract(job)["settings"]["conversation"]["results"].clone()
    }
}

#[tokio::test]
async fn calls_run_together_and_their_results_go_back_in_the_order_asked() {
    let rig = scripted(&[json!([call("slow", json!({})), add(2)]), json!([add(5)])]);
    rig.after("slow", "r.ask.3");
    let tools = format!("{ADD}, {{name: slow, description: Waits., worker: slow}}");
    let body =
        asking(&tools, "input: {topic: string}, with: {topic: sums}").replace("Go on.", "'{{ topic }}'");
    let status = rig.run(&body).await;
    let step = &status.steps["ask"];
    assert_eq!((status.state, &step.output), (RunState::Succeeded, &json!({"text": "done"})));
    assert_eq!((step.jobs.len(), step.model_turn), (6, Some(3)));
    assert_eq!(rig.contract("r.ask.3")["inputs"], json!({"a": 2, "b": 1}));
    let second = rig.contract("r.ask.4");
    assert_eq!(
        (&second["inputs"], &second["settings"]["conversation"], &second["needs"]),
        (
            &json!({}),
            &json!({"number": 2, "after": "r.ask.1", "results": [{"job": "r.ask.2"}, {"job": "r.ask.3"}]}),
            &json!(["r.ask.1", "r.ask.2", "r.ask.3"])
        )
    );
    assert_eq!(rig.shown("r.ask.6"), [r#"{"n":2}"#, "3", "6"]);
}

#[tokio::test]
async fn a_call_that_cannot_be_made_gets_no_job_and_the_model_is_told_why() {
    let calls = json!([
        call("subtract", json!({})),
        call("add", json!({"a": "one"})),
        call("add", json!({"a": 1, "feedback": []})),
        call("add", json!("[1, 2]")),
        call("add", json!("{\"a\": ")),
        call("add", json!("{\"a\": 12345678901234567890}")),
        call("plain", json!({"PATH": "/tmp"})),
        call("open", json!({"previous": 1})),
    ]);
    let rig = scripted(&[calls]);
    let open = "{name: open, description: Echoes., worker: echo, input: {type: object}}";
    let status = rig
        .run(&asking(&format!("{ADD}, {{name: plain, description: Echoes., worker: echo}}, {open}"), ""))
        .await;
    assert_eq!((status.state, rig.called().len()), (RunState::Succeeded, 0));
    let unreadable = ["{\"a\": ", "{\"a\": 12345678901234567890}"].map(|text| {
        format!("the arguments cannot be read as JSON: {}", jobledger::value::parse_json(text).unwrap_err())
    });
    let reasons = [
        "there is no tool of that name; the tools are add, plain, open",
        r#"the arguments do not fit: /a: "one" is not of type "integer""#,
        "the arguments do not fit: Additional properties are not allowed ('feedback' was unexpected)",
        "the arguments are not one JSON object",
        unreadable[0].as_str(),
        unreadable[1].as_str(),
        "the tool takes no arguments, and was given PATH",
        "the tool takes no argument `previous`",
    ];
    assert_eq!(rig.results("r.ask.2"), json!(reasons.map(|reason| json!({"refused": reason}))));
}

#[tokio::test]
async fn only_the_first_64_calls_of_a_turn_are_made() {
    let rig = scripted(&[(0..65).map(add).collect()]);
    rig.run(&asking(ADD, "")).await;
    let results = rig.results("r.ask.66");
    assert_eq!((rig.called().len(), &results[63]), (64, &json!({"job": "r.ask.65"})));
    assert_eq!(results[64], json!({"refused": "a turn may make 64 calls; make this one in the next"}));
}

#[tokio::test]
async fn a_failed_call_is_retried_under_its_key_and_then_goes_to_the_model() {
    let rig = scripted(&[json!([call("try", json!({}))])]);
    let status = rig
        .run(&asking("{name: try, description: Tries., worker: broken, retry: {times: 1, backoff: 1ms}}", ""))
        .await;
    let keys: Vec<_> = rig.calls.lock().unwrap().iter().map(|call| call.key.clone()).collect();
    assert_eq!((status.state, keys), (RunState::Succeeded, vec!["r.ask.2".to_owned(); 2]));
    assert_eq!(
        (rig.results("r.ask.4"), &rig.contract("r.ask.4")["needs"]),
        (json!([{"job": "r.ask.3"}]), &json!(["r.ask.1"]))
    );
    assert!(rig.shown("r.ask.4")[0].contains("it broke"));
}

#[tokio::test]
async fn an_outage_of_a_tool_interrupts_the_step_and_a_resume_makes_only_that_call_again() {
    for (keys, interrupts) in [("", true), ("on_error: continue", false)] {
        let rig = scripted(&[json!([call("flaky", json!({})), add(1)])]);
        rig.function("flaky", |call| {
            if number(call) == 2 { Err(Outage("no power".into()).into()) } else { Ok(json!(7)) }
        });
        let status = rig
            .run(&asking(&format!("{ADD}, {{name: flaky, description: Tries., worker: flaky}}"), keys))
            .await;
        if !interrupts {
            assert!(status.state == RunState::Succeeded && rig.shown("r.ask.4")[0].contains("no power"));
            continue;
        }
        assert_eq!(
            (status.state, status.report.unwrap()),
            (RunState::Interrupted, "r.ask.2: no power".into())
        );
        assert_eq!(rig.resume(Resume::default()).await.state, RunState::Succeeded);
        assert_eq!(
            (rig.shown("r.ask.5"), rig.called().len(), rig.requests()),
            (vec!["7".into(), "2".into()], 3, 2)
        );
    }
}

#[tokio::test]
async fn each_call_is_approved_by_its_arguments_and_a_rejection_goes_back_with_its_reason() {
    let rig = scripted(&[json!([add(1), add(2)])]);
    let status = rig.run(&asking(&ADD.replace("worker:", "approval: required, worker:"), "")).await;
    assert_eq!(Vec::from_iter(status.approvals.keys()), [&id("r.ask.2"), &id("r.ask.3")]);
    assert_eq!(Vec::from_iter(status.steps["ask"].tool_calls.values()), ["add", "add"]);
    rig.send("r.ask.2", Action::Reject { revision: 1 }, "not that one");
    rig.approve("r.ask.3");
    assert_eq!(rig.resume(Resume::default()).await.state, RunState::Succeeded);
    let shown = rig.shown("r.ask.4");
    assert!(shown[0].contains("not that one") && shown[1] == "3", "{shown:?}");
    assert_eq!(rig.called(), ["ask.3"]);
}

#[tokio::test]
async fn a_step_is_approved_once_and_no_amendment_moves_a_turn_in_its_conversation() {
    let rig = scripted(&[json!([add(1)])]);
    assert_eq!(rig.run(&asking(ADD, "approval: required")).await.state, RunState::Waiting);
    let edit = Edit::set("/settings/conversation/after", json!("another.ask.1"));
    let amendment = Command::append(&id("r.ask.1"), "materializer", 1, edit, "go on from there");
    assert_eq!(rig.ledger().send(&actor(), amendment).unwrap_err().code(), Code::BadInput);
    rig.approve("r.ask.1");
    assert_eq!(rig.resume(Resume::default()).await.state, RunState::Succeeded);
    assert_eq!(rig.ledger().job(&id("r.ask.3")).unwrap().status.approval.state, ApprovalState::NotRequired);
}

#[tokio::test]
async fn the_last_turn_may_answer_but_its_calls_are_not_made() {
    let turns = [json!([add(1)]), json!([add(2)])];
    assert_eq!(scripted(&turns).run(&asking(ADD, "max_turns: 3")).await.state, RunState::Succeeded);
    let rig = scripted(&turns);
    let status = rig.run(&asking(ADD, "max_turns: 2")).await;
    assert_eq!(
        status.report.unwrap(),
        "ask failed: the model still calls tools in turn 2, which is its `max_turns`"
    );
    assert_eq!(rig.called(), ["ask.2"]);
}

#[tokio::test]
async fn a_spent_budget_stops_the_loop_and_a_larger_one_takes_it_on_from_there() {
    let rig = scripted(&[json!([add(1)]), json!([add(2)]), json!([add(3)])]);
    let status = rig.run(&format!("budget: {{tokens: 15}}\n{}", asking(ADD, ""))).await;
    assert_eq!((status.state, status.tokens, rig.requests()), (RunState::Interrupted, 20, 2));
    let budget = Some(Budget { tokens: Some(100_000), usd: None });
    let status = rig.resume(Resume { budget, ..Resume::default() }).await;
    assert_eq!((status.state, rig.requests(), rig.called().len()), (RunState::Succeeded, 4, 3));
}

#[tokio::test]
async fn a_rework_and_each_item_have_a_conversation_of_their_own() {
    let rig = scripted(&[json!([add(1)])]);
    let keys = "for_each: [1, 2, 3], concurrency: 1, gate: 'run.reworks == 1', on_fail: [{rework: ask}]";
    let status = rig.run(&asking(ADD, keys)).await;
    assert_eq!(status.steps["ask"].output, json!(vec![json!({"text": "done"}); 3]));
    assert_eq!(rig.called(), [2, 5, 8, 11, 14, 17].map(|number| format!("ask.{number}")));
    assert_eq!(rig.contract("r.ask.10")["inputs"]["previous"]["output"], json!({"text": "done"}));
    assert_eq!(rig.shown("r.ask.18"), ["2"]);
}

#[tokio::test]
async fn a_cancel_closes_the_calls_that_wait() {
    let rig = scripted(&[json!([add(1)])]);
    rig.run(&asking(&ADD.replace("worker:", "approval: required, worker:"), "")).await;
    let status = engine::cancel_run(rig.ledger(), &actor(), &id("r"), "enough").unwrap();
    assert_eq!(
        (states(&status), status.steps["ask"].tool_calls.len()),
        ("ask cancelled: cancelled".into(), 0)
    );
    assert_eq!(rig.ledger().job(&id("r.ask.2")).unwrap().status.phase, Phase::Cancelled);
}

#[tokio::test]
async fn a_stub_stands_in_for_a_tool_or_for_the_whole_step() {
    let stub = |output| Stub { output: Some(output), ..Stub::default() };
    let rig = scripted(&[json!([add(1), add(1)]), json!([add(1)])]);
    let mut run = new_run(&asking(ADD, ""));
    run.stubs.insert("ask.add".into(), vec![stub(json!(10)), stub(json!(20))]);
    rig.start(run).await;
    assert_eq!((rig.shown("r.ask.6"), rig.called().len()), (["10", "20", "20"].map(String::from).into(), 0));

    let rig = scripted(&[json!([add(1)])]);
    let mut run = new_run(&asking(ADD, ""));
    run.stubs.insert("ask".into(), vec![stub(json!({"text": "fixed"}))]);
    assert_eq!((&rig.start(run).await.steps["ask"].output["text"], rig.requests()), (&json!("fixed"), 0));
}

#[tokio::test]
async fn reuse_takes_the_turns_up_to_the_first_call_that_must_be_made_again() {
    let rig = scripted(&[json!([add(1)]), json!([call("save", json!({}))])]);
    let body =
        asking(&format!("{ADD}, {{name: save, description: Saves., worker: echo, approval: required}}"), "");
    rig.run(&body).await;
    rig.approve("r.ask.4");
    rig.resume(Resume::default()).await;

    let status = rig.start(NewRun { id: Some(id("again")), reuse: Some(id("r")), ..new_run(&body) }).await;
    assert_eq!(status.steps["ask"].reused, ["r.ask.1", "r.ask.2", "r.ask.3"].map(id));
    rig.approve("again.ask.1");
    let driver = rig.engine.resume(&id("again"), Resume::default()).await.unwrap();
    assert_eq!(rig.checked(driver.drive(Drive::default()).await.unwrap()).state, RunState::Succeeded);
    assert_eq!((rig.shown("again.ask.2"), rig.requests()), (vec!["2".into(), r#"{"n":1}"#.into()], 4));
}

#[tokio::test]
async fn a_file_is_named_by_its_path_and_never_by_a_digest() {
    let stored = json!({"path": "note.txt", "sha256": jobledger::value::Digest::of("quiet\n")});
    let shout = |text: Value| call("shout", json!({"text": text}));
    let rig = scripted(&[
        json!([shout(json!("note.txt")), shout(stored), shout(json!("/etc/passwd"))]),
        json!([shout(json!("call-1.1/loud.txt"))]),
    ]);
    let status = rig
        .run(
            r#"steps:
  write: {run: "echo quiet > note.txt", files: {note: note.txt}}
  ask:
    needs: [write]
    prompt: "Shout this: {{ note }}"
    with: {note: "${{ steps.write.files.note }}"}
    tools:
      - name: shout
        description: Shouts.
        input: {text: file}
        run: [sh, -c, 'said=$(cat "$0"); rm "$0"; echo "$said!" | tee loud.txt', "${{ inputs.text.path }}"]
        files: {loud: loud.txt}"#,
        )
        .await;
    assert_eq!(status.state, RunState::Succeeded, "{:?}", status.report);
    let results = json!([
        {"job": "r.ask.2"},
        {"refused": "`text` holds a reference to a file; give the file's path, as a string"},
        {"refused": "/text: there is no such file; the files are note.txt"},
    ]);
    assert_eq!(rig.results("r.ask.3"), results);
    let shown = rig.shown("r.ask.5");
    assert!(shown[0].contains("call-1.1/loud.txt") && shown[3].contains("quiet!!"), "{shown:?}");
}

#[tokio::test]
async fn a_model_is_told_each_input_file_by_a_path_that_leads_to_it() {
    let show = |path: &str| call("show", json!({"text": path}));
    let rig = scripted(&[json!([show("parts/0/part.txt"), show("parts/1/part.txt")])]);
    rig.run(
        r#"steps:
  write: {for_each: [one, two], run: [sh, -c, 'echo "$0" > part.txt', "${{ item }}"], files: {part: part.txt}}
  ask:
    needs: [write]
    prompt: Read them.
    with: {parts: "${{ steps.write.files.part }}"}
    tools: [{name: show, description: Shows., input: {text: file}, run: [cat, "${{ inputs.text }}"]}]"#,
    )
    .await;
    let request: Value =
        serde_json::from_slice(&fs::read(rig.folder.path().join("asked/r.ask.1")).unwrap()).unwrap();
    let prompt = request["messages"][0]["content"].as_str().unwrap();
    assert!(prompt.ends_with(r#"["parts/0/part.txt","parts/1/part.txt"]"#), "{prompt}");
    assert_eq!(rig.shown("r.ask.4"), ["one", "two"]);
}

#[tokio::test]
async fn a_digest_in_a_calls_arguments_or_in_its_output_leads_to_no_file() {
    let sha256 = jobledger::value::Digest::of("quiet\n");
    let rig = scripted(&[json!([
        call("complete", json!({"note": {"sha256": sha256}})),
        call("print", json!({"text": json!({"note": {"path": "note.txt", "sha256": sha256}}).to_string()})),
        call("verify", json!({"path": "note.txt", "sha256": sha256})),
    ])]);
    rig.run(
        r#"steps:
  write: {run: "echo quiet > note.txt", files: {note: note.txt}}
  ask:
    needs: [write]
    prompt: Go on.
    tools:
      - name: complete
        description: Has a default.
        input: {note: {type: object, properties: {path: {type: string, default: note.txt}}}}
        run: cat note.txt
      - {name: print, description: Prints., input: {text: string}, output: {type: object}, run: [echo, "${{ inputs.text }}"]}
      - {name: verify, description: Verifies., input: {path: string, sha256: string}, workdir: replies, run: [echo, "${{ inputs.path }}"]}"#,
    )
    .await;
    let shown = rig.shown("r.ask.4");
    assert!(shown[0].contains("the arguments hold part of a reference to a file"), "{shown:?}");
    assert!(shown[1].contains("the file `note.txt` that the output names is missing"), "{shown:?}");
    assert_eq!(shown[2], "note.txt");
}

#[tokio::test]
async fn a_models_text_does_not_become_an_option() {
    let rig = scripted(&[json!([
        call("name", json!({"path": "--version"})),
        call("safe", json!({"path": "--version"}))
    ])]);
    let tools = r#"{name: name, description: Names., input: {path: string}, run: [basename, "${{ inputs.path }}"]},
        {name: safe, description: Names., input: {path: string}, run: [basename, --, "${{ inputs.path }}"]}"#;
    rig.run(&asking(tools, "")).await;
    let refusal =
        "The call was not made: `path` begins with `-`, so the tool's program would take it for an option";
    assert_eq!(rig.shown("r.ask.3"), [refusal, "--version"]);
}

#[tokio::test]
async fn a_program_that_the_model_misspells_is_for_the_model_to_mend() {
    let rig = scripted(&[json!([call("shell", json!({"line": "ehco hello"}))])]);
    let shell = r#"{name: shell, description: Runs., input: {line: string}, env: {LINE: "${{ inputs.line }}"}, run: 'eval "$LINE"'}"#;
    assert_eq!(rig.run(&asking(shell, "")).await.state, RunState::Succeeded);
    assert!(rig.shown("r.ask.3")[0].contains("ehco: command not found"));

    let rig = scripted(&[json!([call("absent", json!({}))])]);
    let absent = "{name: absent, description: Is not installed., run: [no-such-program]}";
    assert_eq!(rig.run(&asking(absent, "")).await.state, RunState::Interrupted);
}

#[tokio::test]
async fn a_question_to_a_person_and_another_prompt_are_tools_too() {
    let rig = scripted(&[json!([call("confirm", json!({"what": "the date"})), call("sum_up", json!({}))])]);
    fs::write(
        rig.folder.path().join("jobledger.yaml"),
        host(&format!("[ $JOBLEDGER_FORMAT = json ] || exec echo brief; {MODEL}")),
    )
    .unwrap();
    let tools = "{name: confirm, description: Asks., ask: 'Is {{ what }} right?', input: {what: string}, output: {ok: boolean}}, \
        {name: sum_up, description: Sums up., prompt: Be brief.}";
    let status = rig.run(&asking(tools, "")).await;
    assert_eq!(status.questions[&id("r.ask.2")].question.as_deref(), Some("Is the date right?"));
    let answer = jobledger::contract::Outcome { output: Some(json!({"ok": true})), ..Default::default() };
    rig.send("r.ask.2", Action::Answer(answer), "it is");
    assert_eq!(rig.resume(Resume::default()).await.state, RunState::Succeeded);
    let shown = rig.shown("r.ask.4");
    assert_eq!((shown[0].as_str(), shown[1].trim()), (r#"{"ok":true}"#, "brief"));
}

#[tokio::test]
async fn a_run_can_be_read_after_any_job_of_its_loop_is_erased() {
    for number in 1..=5 {
        let rig = scripted(&[json!([add(1)]), json!([add(2)])]);
        rig.run(&asking(ADD, "")).await;
        let job_id = id(&format!("r.ask.{number}"));
        rig.ledger().erase(&actor(), &job_id, "asked to", jobledger::ledger::Strays::Keep).unwrap();
        let status = engine::run_status(rig.ledger(), &id("r")).unwrap();
        assert_eq!((states(&status), status.steps["ask"].jobs.len()), ("ask succeeded: succeeded".into(), 5));
    }
}

#[tokio::test]
async fn the_last_hundred_of_1000_turns_take_no_more_room_than_the_second_hundred() {
    let rig = scripted(&(1..1000).map(|turn| json!([add(turn)])).collect::<Vec<_>>());
    // Each request holds all the earlier turns, so keeping them all would take the room that the ledger does not.
    let forgetful = MODEL.replace("asked/$JOBLEDGER_JOB", "/dev/null");
    fs::write(rig.folder.path().join("jobledger.yaml"), host(&forgetful)).unwrap();
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let (ledger, noted) = (rig.ledger().clone(), sizes.clone());
    rig.function("add", move |call| {
        if call.inputs["a"].as_u64().unwrap() % 100 == 99 {
            noted.lock().unwrap().push(stored_bytes(&ledger));
        }
        Ok(call.inputs["a"].clone())
    });
    let status = rig.run(&asking(ADD, "max_turns: 1000")).await;
    assert_eq!((status.state, status.steps["ask"].model_turn), (RunState::Succeeded, Some(1000)));
    let sizes = sizes.lock().unwrap();
    let (second, last) = (sizes[1] - sizes[0], sizes[9] - sizes[8]);
    assert!(last * 100 < second * 103, "{second} and then {last} bytes for a hundred turns");
}
