//! Model steps in whole runs: keys, lineups and budgets.

use jobledger::workflow::Workflow;
use serde_json::{Value, json};

use crate::model_server::{ModelServer, anthropic, openai, openai_events, refusal, stream};
use crate::support::Project;

const KEY: &str = "sk-made-up-0123456789";

const TWO_STEPS: &str = "
name: pair
steps:
  first: {prompt: ask.md, retry: {times: 1, backoff: 1ms}}
  second: {prompt: ask.md, needs: [first]}";

fn project(workflow: &str, host: Value) -> Project {
    let project = Project::new();
    project.write("workflow.yaml", workflow);
    project.write("ask.md", "Say yes.");
    project.write("jobledger.yaml", host.to_string());
    project
}

/// The models `small` and `large` on one server, and a default lineup that climbs from one to the other.
fn ladder(server: &ModelServer) -> Value {
    let model = |id| json!({"provider": "openai", "id": id, "url": server.url, "price": {"input": 1000, "output": 1000}});
    json!({"models": {"small": model("s"), "large": model("l")}, "lineups": {"default": {"models": ["small", "large"]}}})
}

fn asked_models(server: &ModelServer) -> Vec<Value> {
    server.requests().into_iter().map(|mut request| request.body["model"].take()).collect()
}

#[test]
fn a_key_reaches_its_server_and_nothing_that_is_stored_or_shown() {
    let quoted = refusal(401, "", json!({"message": format!("Incorrect API key: {KEY}")}));
    let server = ModelServer::start([anthropic(&format!("You sent {KEY}")), quoted]);
    let model = json!({"provider": "anthropic", "id": "m", "url": server.url, "key_env": "GATEWAY_KEY"});
    let mut project = project(TWO_STEPS, json!({"models": {"it": model}}));
    project.env.push(("GATEWAY_KEY", KEY.into()));

    let ran = project.run("run workflow.yaml").exits(1);
    assert!(server.requests()[0].head.contains(&format!("authorization: bearer {KEY}\r\n")));
    let shown = ran.stdout + &ran.stderr;
    assert!(shown.contains("Incorrect API key: [secret GATEWAY_KEY]") && !shown.contains(KEY), "{shown}");
    for entry in walkdir::WalkDir::new(project.path())
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
    {
        let bytes = std::fs::read(entry.path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(KEY), "{}", entry.path().display());
    }
}

#[test]
fn a_url_on_this_machine_gets_only_the_key_that_is_named() {
    for (provider, usual) in [("anthropic", "ANTHROPIC_API_KEY"), ("openai", "OPENAI_API_KEY")] {
        let server = ModelServer::start([refusal(401, "", json!({"message": "Who?"}))]);
        let model = json!({"provider": provider, "id": "m", "url": server.url});
        let mut project = project(TWO_STEPS, json!({"models": {"it": model}}));
        project.env.push((usual, KEY.into()));
        let status = project.run("run workflow.yaml --json").exits(1).json();
        assert!(status["report"].as_str().unwrap().contains(&format!("`key_env: {usual}`")), "{status}");
        assert!(!server.requests()[0].head.contains(KEY));
    }
}

#[test]
fn an_address_from_the_environment_gets_the_usual_key_if_there_is_one() {
    let server = ModelServer::start([refusal(401, "", json!({"message": "Who?"})), anthropic("yes")]);
    let mut project = project(TWO_STEPS, json!({"models": {"it": {"provider": "anthropic", "id": "m"}}}));
    project.env = vec![("ANTHROPIC_BASE_URL", server.url.clone())];
    let status = project.run("run workflow.yaml --id r --json").exits(1).json();
    assert!(
        status["report"].as_str().unwrap().contains("no key was sent: set ANTHROPIC_API_KEY"),
        "{status}"
    );

    for variable in ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"] {
        project.env = vec![("ANTHROPIC_BASE_URL", server.url.clone()), (variable, KEY.into())];
        project.ok("run workflow.yaml");
    }
    let sent = |index: usize| {
        ["authorization: bearer", "x-api-key:"]
            .map(|header| server.requests()[index].head.contains(&format!("{header} {KEY}\r\n")))
    };
    assert_eq!([0, 1, 3].map(sent), [[false, false], [true, true], [true, false]]);
}

#[test]
fn a_placeholder_for_a_key_is_not_hidden_in_replies() {
    let mut project = project(TWO_STEPS, ladder(&ModelServer::start([openai("Run ollama.")])));
    project.env.push(("OPENAI_API_KEY", "ollama".into()));
    assert_eq!(project.json("run workflow.yaml")["steps"]["first"]["output"]["text"], "Run ollama.");
}

/// The names that begin with `p_`, in the order in which `text` has them.
fn property_names(text: &str) -> String {
    let names: Vec<_> = text.match_indices("p_").map(|(at, _)| &text[at + 2..at + 3]).collect();
    names.concat()
}

#[test]
fn properties_reach_the_request_and_the_prompt_in_their_written_order() {
    let workflow = "
name: order
steps:
  short:
    prompt: ask.md
    output: &review
      p_z: string
      p_a: {type: array, items: {type: object, properties: {p_y: {type: string}, p_b: {type: string}}}}
  alias: {needs: [short], prompt: Say it again., output: *review}
  reversed: {needs: [alias], prompt: ask.md, output: {p_a: {type: array, items: {type: object, properties: {p_b: {type: string}, p_y: {type: string}}}}, p_z: string}}
  file: {needs: [reversed], prompt: ask.md, output: review.json}
  added: {needs: [file], uses: ask, output: *review}
  declared: {needs: [added], uses: review}";
    let schema = r##"{
        "properties": {"p_z": {"type": "string"}, "p_a": {"type": "array", "items": {"$ref": "#/$defs/note"}}},
        "$defs": {"note": {"anyOf": [{"properties": {"p_y": {"type": "string"}, "p_b": {"type": "string"}}}]}}
    }"##;
    for (provider, respond) in [("anthropic", anthropic as fn(&str) -> String), ("openai", openai)] {
        let server = ModelServer::start([respond(r#"{"p_z": "", "p_a": []}"#)]);
        let project = project(
            workflow,
            json!({"models": {"it": {"provider": provider, "id": "m", "url": server.url}}}),
        );
        project.write("review.json", schema);
        project.write("capabilities/ask.yaml", "prompt: Say yes.");
        project.write("capabilities/review.yaml", "{prompt: Say yes., output: ../review.json}");
        project.ok("run workflow.yaml");

        // Each request names the properties in the prompt and then in the schema, and `required` repeats two.
        let orders: Vec<_> = server.requests().iter().map(|request| property_names(&request.text)).collect();
        let written = "zaybzazaybza";
        assert_eq!(orders, [written, written, "abyzazabyzaz", "ybzazayb", written, "ybzazayb"]);
        assert!(server.requests().iter().all(|request| !request.text.contains("propertyOrdering")));
    }
}

#[test]
fn only_a_prompt_pins_the_order_of_its_properties() {
    let pin = |work: &str, output: &str| {
        let workflow = Workflow::parse(&format!("steps: {{it: {{{work}, output: {output}}}}}")).unwrap();
        let output = workflow.capability(&workflow.steps[0]).unwrap().output.clone().unwrap();
        output.source().get("propertyOrdering").cloned()
    };
    assert_eq!(pin("prompt: Say yes.", "{z: string, a: string}"), Some(json!(["z", "a"])));
    assert_eq!(pin("prompt: Say yes.", "{a: string, z: string}"), None);
    assert_eq!(pin("run: [cat]", "{z: string, a: string}"), None);
}

#[test]
fn a_misspelt_step_in_a_lineup_is_refused_and_another_workflows_is_not() {
    let server = ModelServer::start([openai("yes")]);
    let mut host = ladder(&server);
    host["lineups"]["slip"] = json!({"models": ["small"], "steps": {"secnod": ["large"]}});
    host["lineups"]["shared"] =
        json!({"models": ["small"], "steps": {"second": ["large"], "review": ["large"]}});
    let project = project(TWO_STEPS, host);
    project.ok("run workflow.yaml --id r --lineup shared");
    for command in [
        "run workflow.yaml --lineup",
        "fork r --from first --lineup",
        "experiment workflow.yaml --lineup small",
    ] {
        let error = project.fails(&format!("{command} slip"), 2, "bad-model");
        assert!(error["hint"].as_str().unwrap().starts_with("did you mean `second`?"), "{error}");
    }
    assert_eq!(asked_models(&server), ["s", "l"]);
}

#[test]
fn a_runs_cost_has_no_rounding_error() {
    let mut host = ladder(&ModelServer::start([openai("yes")]));
    host["models"]["small"]["price"] = json!({"input": 0, "output": 5000});
    let project = project("{name: thrice, steps: {each: {prompt: ask.md, for_each: [1, 2, 3]}}}", host);
    assert_eq!(project.json("run workflow.yaml")["cost"], 0.3);
}

#[test]
fn claude_gets_no_key_that_would_replace_the_subscription() {
    let script =
        r#"printf '{"type":"result","subtype":"success","result":"key: %s"}' "${ANTHROPIC_API_KEY:+set}""#;
    let model =
        json!({"provider": "claude_cli", "id": "sonnet", "run": ["/bin/sh", "-c", script, "stand-in"]});
    let mut project = project(TWO_STEPS, json!({"models": {"it": model}}));
    project.env.push(("ANTHROPIC_API_KEY", KEY.into()));
    assert_eq!(project.json("run workflow.yaml")["steps"]["first"]["output"]["text"], "key: ");
}

#[test]
fn a_rework_escalates_and_an_outage_never_does() {
    let busy = || refusal(503, "", json!({"message": "Busy"}));
    let server = ModelServer::start([busy(), busy(), openai("no"), openai("yes")]);
    let workflow = "
name: ladder
steps:
  say:
    prompt: ask.md
    retry: {times: 1, backoff: 1ms}
    gate: output.text == 'yes'
    on_fail: [{rework: say}]";
    let project = project(workflow, ladder(&server));
    let status = project.run("run workflow.yaml --id r --json").exits(1).json();
    assert_eq!(json!([status["state"], status["reworks"]]), json!(["interrupted", 0]));

    // The run has pinned its lineup, so this edit does not reach it.
    project.write("jobledger.yaml", ladder(&server).to_string().replace(r#""l""#, r#""edited""#));
    assert_eq!(project.json("resume r")["reworks"], 1);
    assert_eq!(asked_models(&server), ["s", "s", "s", "l"]);

    project.ok("fork r --from say --lineup large");
    assert_eq!(asked_models(&server)[4], "edited");
}

#[test]
fn a_truncated_rework_loses_neither_the_work_nor_the_feedback() {
    let truncated = || stream(&openai_events("half", "length"));
    let server = ModelServer::start([
        openai("draft one"),
        truncated(),
        truncated(),
        openai("draft two"),
        openai("yes"),
    ]);
    let workflow = "
name: patch
steps:
  say: {prompt: ask.md, on_fail: [{rework: say}]}
  judge: {needs: [say], gate: steps.say.output.text == 'yes', on_fail: [{rework: say}]}";
    let project = project(workflow, ladder(&server));
    project.ok("run workflow.yaml --id r");
    project.ok("replay r");
    let counts = |index: usize| {
        let prompt = server.requests()[index].body["messages"][0]["content"].to_string();
        [r#"{\"text\":\"draft one"#, r#"from=\"judge"#, r#"from=\"say"#]
            .map(|part| prompt.matches(part).count())
    };
    assert_eq!([1, 2, 3, 4].map(counts), [[1, 1, 0], [1, 1, 1], [1, 1, 2], [0, 1, 0]]);
}

#[test]
fn a_spent_budget_is_remembered_until_it_is_raised() {
    let (tokens, usd) = ("--max-tokens 1000", "--max-usd 1");
    for (budget, raise, other) in [("tokens: 400", tokens, usd), ("usd: 0.4", usd, tokens)] {
        let server = ModelServer::start([openai("yes")]);
        let project = project(&format!("{TWO_STEPS}\nbudget: {{{budget}}}"), ladder(&server));
        for command in ["run workflow.yaml --id r --json", "resume r --json"] {
            let status = project.run(command).exits(1).json();
            assert_eq!(
                json!([status["state"], status["tokens"], status["cost"]]),
                json!(["interrupted", 460, 0.46])
            );
            assert_eq!(server.requests().len(), 1);
        }
        project.run(&format!("resume r {other}")).exits(1);
        assert_eq!(project.json(&format!("resume r {raise}"))["tokens"], 920);
    }
}

#[test]
fn a_reply_in_prose_takes_no_route() {
    let server = ModelServer::start([openai("I think we should PATCH.")]);
    let workflow = "
name: judge
steps:
  analyst:
    prompt: ask.md
    output: {verdict: {enum: [PATCH, HALT]}}
    then: [{if: output.verdict == 'PATCH', rework: analyst}, {halt: Over to you}]";
    let status = project(workflow, ladder(&server)).run("run workflow.yaml --json").exits(1).json();
    assert_eq!(json!([status["state"], status["reworks"], status["tokens"]]), json!(["failed", 0, 3 * 460]));
}

#[test]
fn a_plan_that_the_run_would_refuse_is_asked_for_again() {
    let plans = [
        (json!({"Greet Them": {"uses": "greet"}}), "as in `greet_them`"),
        (json!({"hello": {"uses": "wave"}}), "the plan may use greet"),
        (json!({"hello": {"uses": "greet", "needs": ["absent"]}}), "`absent`"),
    ];
    let reply = |steps: &Value| openai(&json!({"steps": steps}).to_string());
    for (bad, objection) in plans {
        let server =
            ModelServer::start([reply(&bad), reply(&json!({"hello": {"uses": "greet"}})), reply(&bad)]);
        let project = project("steps: {think: {prompt: ask.md, plan: [greet]}}", ladder(&server));
        project.write("capabilities/greet.yaml", "run: [echo, hello]");

        assert_eq!(project.json("run workflow.yaml --id r")["reworks"], 0);
        project.ok("replay r");
        let told = server.requests()[1].body["messages"][2]["content"].to_string();
        assert!(told.contains(objection), "{told}");

        assert_eq!(project.run("run workflow.yaml --json").exits(1).json()["state"], "failed");
        assert_eq!(server.requests().len(), 5);
    }
}

#[test]
fn a_run_without_its_models_is_refused_before_it_starts() {
    let project = project(TWO_STEPS, json!({}));
    project.fails("run workflow.yaml", 2, "unknown-model");
    project.write("jobledger.yaml", ladder(&ModelServer::start([openai("yes")])).to_string());
    assert_eq!(
        project.fails("run workflow.yaml --lineup lagre", 2, "unknown-model")["hint"],
        "did you mean `large`?"
    );
    project.write("jobledger.yaml", "models: {free: {provider: command, run: [/bin/cat]}}");
    project.fails("run workflow.yaml --max-usd 5", 2, "bad-model");
    assert!(!project.ok("runs").contains("pair"));
}
