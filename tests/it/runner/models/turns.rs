//! Steps with tools in whole runs: what each provider is sent, turn by turn.

use serde_json::{Value, json};

use super::media::{PNG, PNG_BASE64};
use crate::model_server::{ModelServer, anthropic, openai, refusal, stream};
use crate::support::Project;

const ECHO: &str = r#"{name: echo, description: Says it back., input: {word: string}, run: [printf, "%s", "${{ inputs.word }}"]}"#;
const BROKEN: &str = r#"{name: broken, description: Fails., run: "echo no disk >&2; exit 3"}"#;
const TAKES_SKETCH: &str = r#"with: {sketch: "${{ inputs.sketch }}"}"#;

/// A project whose step `ask` has these tools and further keys.
fn project(models: Value, tools: &str, keys: &str) -> Project {
    let project = Project::new();
    let step =
        format!("{{system: Be brief., prompt: Go on., retry: {{times: 0}}, tools: [{tools}], {keys}}}");
    project.write("workflow.yaml", format!("steps:\n  ask: {step}"));
    let host = json!({"models": models, "lineups": {"default": {"models": ["it"]}}});
    project.write("jobledger.yaml", host.to_string());
    project
}

/// Gives the workflow the input `sketch`, and the project a picture for it.
fn add_sketch(project: &Project) {
    project.write("workflow.yaml", format!("inputs: {{sketch: file}}\n{}", project.read("workflow.yaml")));
    project.write("in.png", PNG);
}

fn served(provider: &str, server: &ModelServer) -> Value {
    json!({"provider": provider, "id": "m", "url": server.url})
}

fn alone(provider: &str, server: &ModelServer) -> Value {
    json!({"it": served(provider, server)})
}

fn messages(server: &ModelServer, request: usize) -> Vec<Value> {
    server.requests()[request].body["messages"].as_array().unwrap().clone()
}

/// A reply of Anthropic's with these blocks, each given as its first event and its deltas.
fn anthropic_blocks(blocks: &[(Value, Vec<Value>)]) -> String {
    let mut events = vec![json!({"type": "message_start", "message": {"usage": {"input_tokens": 90000}}})];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(
            deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}),
    );
    events.push(json!({"type": "message_stop"}));
    stream(&events)
}

fn tool_use(id: &str, name: &str, pieces: &[&str]) -> (Value, Vec<Value>) {
    let deltas = pieces.iter().map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
    (json!({"type": "tool_use", "id": id, "name": name, "input": {}}), deltas.collect())
}

fn thinking(text: &str) -> (Value, Vec<Value>) {
    let deltas = vec![
        json!({"type": "thinking_delta", "thinking": text}),
        json!({"type": "signature_delta", "signature": "c2lnbmVk"}),
    ];
    (json!({"type": "thinking", "thinking": "", "signature": ""}), deltas)
}

fn anthropic_echo(id: &str) -> String {
    anthropic_blocks(&[thinking("Hm."), tool_use(id, "echo", &[r#"{"word": "tide"}"#])])
}

/// A chat completion with these deltas.
fn openai_deltas(deltas: &[Value], stop: &str) -> String {
    let mut events: Vec<_> = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect();
    events.extend([json!({"choices": [{"delta": {}, "finish_reason": stop}]}), json!("[DONE]")]);
    stream(&events)
}

fn openai_call(name: &str, arguments: &str) -> String {
    let call = json!({"index": 0, "id": "functions.x:0", "function": {"name": name, "arguments": arguments}});
    openai_deltas(&[json!({"tool_calls": [call]})], "tool_calls")
}

#[test]
fn anthropic_gets_its_blocks_back_unchanged_and_all_results_in_one_message() {
    let calling = anthropic_blocks(&[
        thinking("Two calls."),
        (json!({"type": "redacted_thinking", "data": "b3BhcXVl"}), vec![]),
        (json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": "Looking."})]),
        tool_use("toolu_1", "echo", &["", r#"{"wo"#, r#"rd": "潮"}"#]),
        (json!({"type": "text", "text": "\n"}), vec![]),
        tool_use("toolu_2", "broken", &[""]),
    ]);
    let server = ModelServer::start([calling, anthropic("Done")]);
    let project = project(alone("anthropic", &server), &format!("{ECHO}, {BROKEN}"), "");
    assert_eq!(project.json("run workflow.yaml")["steps"]["ask"]["output"], json!({"text": "Done"}));

    let body = &server.requests()[1].body;
    let breakpoint = json!({"type": "ephemeral"});
    assert_eq!(body["system"], json!([{"type": "text", "text": "Be brief.", "cache_control": breakpoint}]));
    assert_eq!(body["cache_control"], breakpoint);
    assert_eq!(
        body["tools"][1],
        json!({"name": "broken", "description": "Fails.", "input_schema": {"type": "object", "properties": {}}})
    );
    assert_eq!(
        body["messages"][1],
        json!({"role": "assistant", "content": [
            {"type": "thinking", "thinking": "Two calls.", "signature": "c2lnbmVk"},
            {"type": "redacted_thinking", "data": "b3BhcXVl"},
            {"type": "text", "text": "Looking."},
            {"type": "tool_use", "id": "toolu_1", "name": "echo", "input": {"word": "潮"}},
            {"type": "tool_use", "id": "toolu_2", "name": "broken", "input": {}},
        ]})
    );
    let results = &body["messages"][2]["content"];
    assert_eq!(
        results[0],
        json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": "潮", "is_error": false})
    );
    assert_eq!(json!([results[1]["tool_use_id"], results[1]["is_error"]]), json!(["toolu_2", true]));
    assert!(results[1]["content"].as_str().unwrap().contains("no disk"), "{results}");
}

#[test]
fn a_chat_server_gets_back_its_calls_its_reasoning_and_its_signatures() {
    let piece = |index: u8, arguments: &str| json!({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]});
    let signed = json!({"google": {"thought_signature": "c2ln"}});
    let detail = |fields: Value| json!({"reasoning_details": [fields]});
    let calling = openai_deltas(
        &[
            json!({"reasoning_content": "Both."}),
            detail(json!({"type": "reasoning.text", "index": 0, "text": "Bo"})),
            detail(json!({"type": "reasoning.text", "index": 0, "text": "th.", "signature": "c2ln"})),
            json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "echo"}, "extra_content": signed}]}),
            json!({"tool_calls": [{"index": 1, "id": "b", "function": {"name": "echo"}}]}),
            piece(1, r#"{"word":"#),
            piece(0, r#"{"word":"ebb"}"#),
            piece(1, r#""flow"}"#),
        ],
        "tool_calls",
    );
    let server = ModelServer::start([calling, openai("Done")]);
    project(alone("openai", &server), ECHO, "").ok("run workflow.yaml");

    let function = |word: &str| json!({"name": "echo", "arguments": json!({"word": word}).to_string()});
    assert_eq!(
        messages(&server, 1),
        [
            json!({"role": "system", "content": "Be brief."}),
            json!({"role": "user", "content": "Go on."}),
            json!({
                "role": "assistant", "content": null, "reasoning_content": "Both.",
                "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "Both.", "signature": "c2ln"}],
                "tool_calls": [
                    {"id": "a", "type": "function", "function": function("ebb"), "extra_content": signed},
                    {"id": "b", "type": "function", "function": function("flow")},
                ],
            }),
            json!({"role": "tool", "tool_call_id": "a", "content": "ebb"}),
            json!({"role": "tool", "tool_call_id": "b", "content": "flow"}),
        ]
    );
    assert_eq!(server.requests()[0].body["tools"][0]["function"]["parameters"]["required"], json!(["word"]));
}

#[test]
fn calls_are_told_apart_however_a_server_numbers_them() {
    use jobledger::engine::model::{Provider, read_turn};
    let read = |pieces: Value, stop: &str| {
        let deltas: Vec<_> =
            pieces.as_array().unwrap().iter().map(|piece| json!({"tool_calls": [piece]})).collect();
        let (calls, _) = read_turn(Provider::OpenAi, openai_deltas(&deltas, stop).as_bytes())?;
        Ok::<_, jobledger::Error>(
            calls.iter().map(|call| json!([call.id, call.name, call.arguments])).collect::<Value>(),
        )
    };
    let whole = |index: Value, id: &str, n: u8| json!({"index": index, "id": id, "function": {"name": "f", "arguments": {"n": n}}});
    let given = json!([["a", "f", {"n": 1}], ["b", "f", {"n": 2}]]);
    let made = json!([["c00001000", "f", {"n": 1}], ["c00001001", "f", {"n": 2}]]);
    for (pieces, expected) in [
        (json!([whole(json!(0), "a", 1), whole(json!(0), "b", 2)]), &given),
        (json!([whole(json!(null), "a", 1), whole(json!(null), "b", 2)]), &given),
        (json!([whole(json!(null), "", 1), whole(json!(null), "", 2)]), &made),
        (json!([whole(json!(0), "a", 1), whole(json!(1), "a", 2)]), &made),
    ] {
        assert_eq!(&read(pieces, "stop").unwrap(), expected);
    }
    let unfinished = json!([{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{\"n\":"}}]);
    assert_eq!(read(unfinished.clone(), "tool_calls").unwrap(), json!([["a", "f", "{\"n\":"]]));
    assert!(read(unfinished, "length").is_err());
    assert!(read(json!([]), "tool_calls").is_err());
    let many = |count: usize| (0..count).map(|index| whole(json!(index), "", 0)).collect();
    assert!(read(many(1000), "stop").is_ok() && read(many(1001), "stop").is_err());
}

#[test]
fn a_call_that_no_server_would_take_back_is_sent_in_a_form_that_they_do() {
    let server = ModelServer::start([openai_call("no such.tool", "{'word'"), openai("Done")]);
    project(alone("openai", &server), ECHO, "").ok("run workflow.yaml");
    let sent = messages(&server, 1);
    assert_eq!(sent[2]["tool_calls"][0]["function"], json!({"name": "no_such_tool", "arguments": "{}"}));
    assert!(sent[3]["content"].as_str().unwrap().starts_with("The call was not made: "));
}

#[test]
fn another_process_sends_the_same_conversation_with_a_rejection_and_an_amendment() {
    let save = ECHO.replace("name: echo", "name: save, approval: required");
    let saving = anthropic_blocks(&[
        tool_use("toolu_2", "save", &[r#"{"word": "one"}"#]),
        tool_use("toolu_3", "save", &[r#"{"word": "two"}"#]),
    ]);
    let server = ModelServer::start([anthropic_echo("toolu_1"), saving, anthropic("Done")]);
    let project = project(alone("anthropic", &server), &format!("{ECHO}, {save}"), TAKES_SKETCH);
    add_sketch(&project);
    project.write("workflow.yaml", project.read("workflow.yaml").replace("Go on.", "'See {{ sketch }}'"));
    project.run("run workflow.yaml --id r --input sketch=in.png").exits(5);
    project.ok("reject r.ask.4 --revision 1 --reason 'not that one'");
    project.ok("append r.ask.5 --layer materializer --expect 1 --set /inputs/word=three --reason better");
    project.ok("approve r.ask.5 --revision 2 --reason fine");
    project.ok("resume r");

    let requests = server.requests();
    let start = requests[1].text.split_once("],\"cache_control\"").unwrap().0;
    assert!(start.contains(PNG_BASE64) && start.contains("c2lnbmVk"));
    assert!(requests[2].text.starts_with(start), "{}\n{start}", requests[2].text);
    for field in ["system", "tools"] {
        assert_eq!(requests[2].body[field], requests[1].body[field]);
    }
    let results = &messages(&server, 2)[4]["content"];
    assert_eq!(
        json!([results[0]["content"], results[0]["is_error"], results[1]["content"]]),
        json!([
            "The call was not made. aiko rejected it: not that one",
            true,
            "The arguments were changed before approval, to: {\"word\":\"three\"}\n\nthree",
        ])
    );
}

#[test]
fn reasoning_that_a_server_refuses_is_left_out() {
    let void = refusal(400, "", json!({"type": "invalid_request_error", "message": "Invalid signature"}));
    let server = ModelServer::start([anthropic_echo("toolu_1"), void.clone(), anthropic("Done")]);
    project(alone("anthropic", &server), ECHO, "").ok("run workflow.yaml");
    let first_blocks = [1, 2].map(|request| messages(&server, request)[1]["content"][0]["type"].clone());
    assert_eq!(first_blocks, ["thinking", "tool_use"]);

    let server = ModelServer::start([anthropic_echo("toolu_1"), void]);
    project(alone("anthropic", &server), ECHO, "").run("run workflow.yaml").exits(1);
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_long_result_loses_its_middle() {
    let server = ModelServer::start([openai_call("count", ""), openai("Done")]);
    let mut models = alone("openai", &server);
    models["it"]["result_bytes"] = 256.into();
    project(models, "{name: count, description: Counts., run: seq 1000}", "").ok("run workflow.yaml");
    let result = messages(&server, 1)[3]["content"].as_str().unwrap().to_owned();
    let note = "\n[This result is too long: 3636 of its 3892 bytes are left out here.]\n";
    assert!(
        result.starts_with("1\n2\n") && result.contains(note) && result.ends_with("999\n1000"),
        "{result}"
    );
}

#[test]
fn a_full_context_fails_the_step_with_its_cause() {
    for (provider, calling, error) in [
        (
            "anthropic",
            anthropic_echo("a"),
            json!({"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"}),
        ),
        ("openai", openai_call("echo", "{}"), json!({"code": "context_length_exceeded", "message": "9 > 8"})),
    ] {
        let server = ModelServer::start([calling, refusal(400, "", error)]);
        let status =
            project(alone(provider, &server), ECHO, "").run("run workflow.yaml --json").exits(1).json();
        let report = status["report"].as_str().unwrap();
        assert!(report.contains("the model's context is full") && report.contains("9 > 8"), "{report}");
        assert_eq!((&status["state"], server.requests().len()), (&json!("failed"), 2));
    }
}

#[test]
fn a_local_server_gets_the_replys_schema_only_once_it_needs_no_tool() {
    let server =
        ModelServer::start([openai_call("echo", r#"{"word": "7"}"#), openai("Seven"), openai(r#"{"n": 7}"#)]);
    let status = project(alone("openai", &server), ECHO, "output: {n: integer}").json("run workflow.yaml");
    assert_eq!(status["steps"]["ask"]["output"], json!({"n": 7}));
    let has_schema =
        server.requests().into_iter().map(|request| request.body.get("response_format").is_some());
    assert_eq!(has_schema.collect::<Vec<_>>(), [false, false, true]);
}

#[test]
fn a_later_turn_writes_the_steps_file_and_is_asked_again_if_it_says_nothing() {
    let server = ModelServer::start([openai_call("echo", r#"{"word": "7"}"#), openai(""), openai("Seven")]);
    let project = project(alone("openai", &server), ECHO, "files: {note: note.txt}");
    assert_eq!(project.json("run workflow.yaml")["steps"]["ask"]["files"]["note"]["size"], 5);
    let objection = messages(&server, 2).pop().unwrap();
    assert!(objection["content"].as_str().unwrap().contains("the reply is empty"));
}

#[test]
fn a_conversation_moves_to_another_provider_and_stays_there() {
    let first =
        ModelServer::start([anthropic_echo("toolu_1"), refusal(529, "", json!({"message": "Overloaded"}))]);
    let second = ModelServer::start([openai_call("echo", r#"{"word": "ebb"}"#), openai("Done")]);
    let mut models = json!({"it": served("anthropic", &first), "spare": served("openai", &second)});
    models["it"]["fallback"] = "spare".into();
    let project = project(models, ECHO, "");
    let progress = project.run("run workflow.yaml --id r").exits(0).stderr;
    let told: Vec<_> = progress.lines().filter(|line| line.contains("fell back")).collect();
    assert_eq!(told, ["ask  fell back    from it: HTTP 529: Overloaded (try 1 of 1)"]);

    let function = json!({"name": "echo", "arguments": r#"{"word":"tide"}"#});
    assert_eq!(
        messages(&second, 1)[2..4],
        [
            json!({"role": "assistant", "content": null, "tool_calls": [{"id": "c00001000", "type": "function", "function": function}]}),
            json!({"role": "tool", "tool_call_id": "c00001000", "content": "tide"}),
        ]
    );
    assert_eq!(first.requests().len(), 2);
    let audit = project.json("show r.ask.5")["audit"].take();
    assert_eq!(json!([audit["model"], audit["fallback"]]), json!(["spare", [{"from": "it"}]]));
}

#[test]
fn an_image_that_a_tool_makes_is_shown_and_named_by_a_path_that_another_tool_takes() {
    let tools = r#"{name: draw, description: Draws., input: {from: file}, run: [cp, "${{ inputs.from.path }}", out.png], files: {chart: out.png}}"#;
    let run = |provider: &str, media: bool, replies: [String; 2]| {
        let server = ModelServer::start(replies);
        let mut models = alone(provider, &server);
        models["it"]["media"] = media.into();
        let project = project(models, tools, TAKES_SKETCH);
        add_sketch(&project);
        project.ok("run workflow.yaml --input sketch=in.png");
        server.requests().pop().unwrap().body
    };
    let arguments = r#"{"from": "in.png"}"#;
    let paths = r#"The paths of its files: {"chart":"call-1.1/out.png"}"#;
    let label = r#"<attachment path="call-1.1/out.png" type="image/png"/>"#;

    let body =
        run("anthropic", true, [anthropic_blocks(&[tool_use("a", "draw", &[arguments])]), anthropic("Done")]);
    assert_eq!(body["tools"][0]["input_schema"]["properties"]["from"]["type"], "string");
    assert!(body["messages"][0]["content"].as_str().unwrap().ends_with(r#"by their paths: ["in.png"]"#));
    assert_eq!(
        body["messages"][2]["content"][0]["content"],
        json!([
            {"type": "text", "text": format!("{paths}\n{label}")},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_BASE64}},
        ])
    );

    let body = run("openai", true, [openai_call("draw", arguments), openai("Done")]);
    let image =
        json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{PNG_BASE64}")}});
    assert_eq!(
        body["messages"][4],
        json!({"role": "user", "content": [{"type": "text", "text": label}, image]})
    );

    let body = run("openai", false, [openai_call("draw", arguments), openai("Done")]);
    assert_eq!(body["messages"].as_array().unwrap().last().unwrap()["content"], paths);
}

#[test]
fn a_key_in_a_call_or_in_its_reasoning_is_not_stored() {
    const KEY: &str = "sk-made-up-0123456789";
    let arguments = json!({"word": KEY}).to_string();
    let server = ModelServer::start([
        anthropic_blocks(&[thinking(KEY), tool_use("a", "echo", &[&arguments])]),
        anthropic("Done"),
    ]);
    let mut models = alone("anthropic", &server);
    models["it"]["key_env"] = "GATEWAY_KEY".into();
    let mut project = project(models, ECHO, "");
    project.env.push(("GATEWAY_KEY", KEY.into()));
    project.ok("run workflow.yaml");

    let call =
        json!({"type": "tool_use", "id": "a", "name": "echo", "input": {"word": "[secret GATEWAY_KEY]"}});
    assert_eq!(messages(&server, 1)[1]["content"], json!([call]));
    for entry in walkdir::WalkDir::new(project.path()).into_iter().flatten() {
        if entry.file_type().is_file() {
            let bytes = std::fs::read(entry.path()).unwrap();
            assert!(!String::from_utf8_lossy(&bytes).contains(KEY), "{}", entry.path().display());
        }
    }
}

#[test]
fn a_program_reads_and_prints_the_json_form() {
    let script = r#"cat > asked; case $JOBLEDGER_FORMAT$JOBLEDGER_TURN in
        json1) echo '{"content": "Hm", "calls": [{"name": "echo", "arguments": {"word": "7"}}]}';;
        json2) echo '{"content": {"n": 7}, "usage": {"input": 30, "output": 4}}';; esac"#;
    let project = project(
        json!({"it": {"provider": "command", "run": ["sh", "-c", script]}}),
        ECHO,
        "output: {n: integer}",
    );
    assert_eq!(project.json("run workflow.yaml --id r")["steps"]["ask"]["output"], json!({"n": 7}));
    let asked: Value = serde_json::from_str(&project.read("asked")).unwrap();
    assert_eq!(json!([asked["system"], asked["tools"][0]["name"]]), json!(["Be brief.", "echo"]));
    assert_eq!(
        asked["messages"].as_array().unwrap()[1..],
        [
            json!({"role": "assistant", "content": "Hm", "calls": [{"id": "c00001000", "name": "echo", "arguments": {"word": "7"}}]}),
            json!({"role": "tool", "id": "c00001000", "name": "echo", "content": "7", "is_error": false}),
        ]
    );
    assert_eq!(project.json("show r.ask.3")["audit"]["tokens"], 34);
    assert!(project.json("debug r.ask.1 --out first")["prompt"].as_str().unwrap().starts_with("Go on."));
    assert!(project.fails("debug r.ask.3", 2, "bad-input").to_string().contains("--only messages"));
}

#[test]
fn a_program_that_prints_another_form_is_told_which() {
    for printed in ["Hello", "[]", r#"{"tool_calls": []}"#] {
        let project = project(json!({"it": {"provider": "command", "run": ["echo", printed]}}), ECHO, "");
        let status = project.run("run workflow.yaml --json").exits(1).json();
        assert_eq!(status["state"], "interrupted");
        assert!(status["report"].as_str().unwrap().contains("with JOBLEDGER_FORMAT=json"), "{status}");
    }
}

#[test]
fn claude_is_refused_for_a_step_with_tools_before_the_run_starts() {
    let project =
        project(json!({"it": {"provider": "claude_cli", "id": "m", "run": ["./absent"]}}), ECHO, "");
    let error = project.fails("run workflow.yaml", 2, "bad-model");
    assert!(error.to_string().contains("claude_cli cannot call a step's `tools`"), "{error}");
}
