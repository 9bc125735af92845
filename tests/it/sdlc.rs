//! `examples/sdlc` as it ships, with scripted replies and the real pytest and bandit.

use include_dir::{Dir, include_dir};
use serde_json::{Value, json};

use crate::support::Project;

static SCRIPT: Dir = include_dir!("$CARGO_MANIFEST_DIR/tests/sdlc");

/// Replies with the first of `replies/STEP.N`, `replies/STEP.MODEL` and `replies/STEP`, and keeps each prompt.
const MODEL: &str = r#"job=${JOBLEDGER_JOB#*.}; step=${job%.*}; cat >"$job.prompt"
for reply in "$job" "$step.$JOBLEDGER_MODEL" "$step"; do [ -e "replies/$reply" ] && exec cat "replies/$reply"; done
exit 1"#;

const TEST_STEPS: [&str; 4] = ["unit_tests", "integration_tests", "functional_tests", "scenario_tests"];
/// Faults to put into the code: the text to find, and its replacement.
const SOUND: (&str, &str) = ("import ast", "import ast");
const FAILS_UNIT: (&str, &str) = ("math.sqrt(", "abs(");
const FAILS_SCENARIO: (&str, &str) = ("sum(added)", "added[-1]");
const FAILS_SECURITY: (&str, &str) =
    ("import math\n", "import hashlib\nimport math\n\nhashlib.md5(b'')  # nosec\n");

struct Sdlc {
    project: Project,
}

impl Sdlc {
    /// The example with its own lineups, and each of its models replaced by the script.
    fn new() -> Self {
        let project = Project::example("sdlc");
        let mut host =
            jobledger::value::parse_document(project.read("jobledger.yaml").as_bytes(), "host").unwrap();
        for model in host["models"].as_object_mut().unwrap().values_mut() {
            *model = json!({"provider": "command", "run": ["/bin/sh", "-c", MODEL]});
        }
        project.write("jobledger.yaml", host.to_string());
        let sdlc = Self { project };
        sdlc.reply("analyse", "# Analysis").reply("architect", "# Architecture").code("implement", SOUND);
        sdlc.reply("specify", &scripted("specification.md")).reply("design", &scripted("design.md"));
        for step in TEST_STEPS {
            sdlc.reply(step, &format!("```python\n{}```", scripted(&format!("{step}.py"))));
        }
        sdlc
    }

    fn reply(&self, name: &str, text: &str) -> &Self {
        self.project.write(&format!("replies/{name}"), text);
        self
    }

    fn code(&self, name: &str, (find, replacement): (&str, &str)) -> &Self {
        let file = |path| json!({"path": path, "text": scripted(path).replace(find, replacement)});
        self.reply(
            name,
            &json!({"files": {"code": [file("src/app.py"), file("src/calculator.py")]}}).to_string(),
        )
    }

    fn diagnosis(&self, verdict: &str) -> &Self {
        self.reply("analyst", &json!({"verdict": verdict, "report": "The root of it all."}).to_string())
    }

    /// The run's status, once it has exited as expected and its replay agrees.
    #[track_caller]
    fn run(&self, lineup: &str, exit: i32) -> Value {
        let status = self
            .project
            .run(&format!("run workflow.yaml --id r --lineup {lineup} --json"))
            .exits(exit)
            .json();
        self.project.ok("replay r");
        status
    }

    fn prompt(&self, job: &str) -> String {
        self.project.read(&format!("{job}.prompt"))
    }

    fn model_of(&self, job: &str) -> Value {
        self.project.json(&format!("show r.{job}"))["audit"]["model"].take()
    }
}

fn scripted(path: &str) -> String {
    SCRIPT.get_file(path).unwrap().contents_utf8().unwrap().to_owned()
}

fn ending(status: &Value) -> Value {
    json!([status["state"], status["reworks"], status["score"].as_f64(), status["outputs"]["verdict"]])
}

fn jobs<const N: usize>(status: &Value, steps: [&str; N]) -> [usize; N] {
    steps.map(|step| status["steps"][step]["jobs"].as_array().unwrap().len())
}

#[test]
fn the_example_passes_the_checker() {
    Project::example("sdlc").ok("check workflow.yaml");
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn a_clean_pass_ships() {
    let sdlc = Sdlc::new();
    let status = sdlc.run("sonnet", 0);
    assert_eq!(ending(&status), json!(["succeeded", 0, 100.0, "SHIP"]));
    assert_eq!(status["steps"]["traceability"]["output"]["covered"].as_array().unwrap().len(), 4);
    assert_eq!(sdlc.project.read("runs/r/src/calculator.py"), scripted("src/calculator.py"));
    assert!(sdlc.project.read("runs/r/release.md").contains("SHIP"));
    assert!(sdlc.prompt("analyse.1").contains("scientific calculator"));
    assert!(!sdlc.prompt("unit_tests.1").contains("def value_of"), "the tests' author saw the code");
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn one_rework_patches_the_code_against_frozen_tests() {
    let sdlc = Sdlc::new();
    let status = sdlc.code("implement.1", FAILS_UNIT).run("sonnet", 0);
    assert_eq!(ending(&status), json!(["succeeded", 1, 100.0, "SHIP"]));
    assert_eq!(jobs(&status, ["implement", "unit", "unit_tests", "analyst"]), [2, 2, 1, 0]);
    for part in [
        "This is a rework",
        r#"<file path="src/app.py">"#,
        "return abs(value_of(argument))",
        "assert 16.0 == 4",
    ] {
        assert!(sdlc.prompt("implement.2").contains(part), "{part}");
    }
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn an_unusable_reply_and_code_that_does_not_import_are_both_sent_back() {
    let sdlc = Sdlc::new();
    sdlc.reply("unit_tests.haiku", "").code("implement.1", ("import math", "import math ("));
    let status = sdlc.run("adaptive", 0);
    assert_eq!(ending(&status), json!(["succeeded", 2, 100.0, "SHIP"]));
    assert_eq!(sdlc.model_of("unit_tests.2"), "sonnet");
    let prompt = sdlc.prompt("implement.2");
    assert!(prompt.contains("tests: 0 passed, 1 failed") && prompt.contains("SyntaxError"), "{prompt}");
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn only_the_step_that_is_sent_back_escalates() {
    let sdlc = Sdlc::new();
    let status =
        sdlc.code("implement.haiku", FAILS_UNIT).code("implement.sonnet", FAILS_UNIT).run("adaptive", 0);
    assert_eq!(ending(&status), json!(["succeeded", 2, 100.0, "SHIP"]));
    let models =
        ["implement.1", "implement.2", "implement.3", "scenario_tests.1"].map(|job| sdlc.model_of(job));
    assert_eq!(models, ["haiku", "sonnet", "opus", "haiku"]);
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn a_replan_thaws_the_tests() {
    let sdlc = Sdlc::new();
    let mistaken = scripted("unit_tests.py").replace(r#""zero")"#, r#""ZERO_DIVISION")"#);
    let status = sdlc.reply("unit_tests.1", &mistaken).diagnosis("REPLAN").run("sonnet", 0);
    assert_eq!(ending(&status), json!(["succeeded", 3, 100.0, "SHIP"]));
    assert_eq!(jobs(&status, ["specify", "design", "implement", "unit_tests", "analyst"]), [1, 2, 4, 2, 1]);
    assert!(sdlc.prompt("analyst.1").contains("ZERO_DIVISION"));
    assert!(sdlc.prompt("design.2").contains("The root of it all."));
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn a_halt_hands_a_report_to_a_person_who_can_resume() {
    let sdlc = Sdlc::new();
    sdlc.code("implement", FAILS_UNIT).diagnosis("HALT");
    let status = sdlc.run("sonnet", 5);
    assert_eq!(json!([status["state"], status["reworks"]]), json!(["halted", 2]));
    assert!(status["report"].as_str().unwrap().starts_with("The root of it all."));

    let status =
        sdlc.code("implement", SOUND).project.json("resume r --rework implement --reason 'Use math.sqrt'");
    assert_eq!(ending(&status), json!(["succeeded", 3, 100.0, "SHIP"]));
    assert!(sdlc.prompt("implement.4").contains("Use math.sqrt"));
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn at_the_limit_the_run_finishes_degraded_and_the_release_is_held() {
    let sdlc = Sdlc::new();
    sdlc.reply("triage", r#"{"root_cause": "implement", "report": "A weak hash."}"#);
    let status = sdlc.code("implement", FAILS_SECURITY).diagnosis("PATCH").run("sonnet", 1);
    assert_eq!(ending(&status), json!(["degraded", 4, 85.0, "HOLD"]));
    assert_eq!(jobs(&status, ["implement", "security", "triage", "analyst"]), [5, 5, 3, 2]);
    assert_eq!(jobs(&status, TEST_STEPS), [1; 4]);
    assert!(sdlc.project.read("runs/r/release.md").contains("| security | FAILED |"));
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn triage_sends_each_failure_to_its_root_cause() {
    let sdlc = Sdlc::new();
    sdlc.reply("functional_tests.1", &scripted("functional_tests.py").replace("req_004_", ""));
    sdlc.reply("triage.1", r#"{"root_cause": "functional_tests", "report": "No test names REQ-004."}"#);
    sdlc.reply("triage.2", r#"{"root_cause": "implement", "report": "The memory forgets."}"#);
    let status = sdlc.code("implement.1", FAILS_SCENARIO).run("sonnet", 0);
    assert_eq!(ending(&status), json!(["succeeded", 2, 100.0, "SHIP"]));
    assert_eq!(jobs(&status, ["implement", "functional_tests", "scenario_tests"]), [2, 2, 1]);
    let prompt = sdlc.prompt("triage.1");
    assert!(
        prompt.contains(r#"missing: ["REQ-004"]"#) && prompt.contains("test_adding_up_a_bill: "),
        "{prompt}"
    );
}

#[test]
#[ignore = "needs pytest, Flask and bandit; tests/all runs it"]
fn a_file_that_bandit_cannot_parse_is_sent_back() {
    let sdlc = Sdlc::new();
    let mut reply: Value = serde_json::from_str(&sdlc.project.read("replies/implement")).unwrap();
    reply["files"]["code"].as_array_mut().unwrap().push(json!({"path": "src/tool.py", "text": "def f(:"}));
    sdlc.reply("implement.1", &reply.to_string());
    reply["files"]["code"][2]["text"] = "def f(): pass".into();
    sdlc.reply("implement.2", &reply.to_string());
    sdlc.reply("triage", r#"{"root_cause": "implement", "report": "A syntax error."}"#);
    assert_eq!(ending(&sdlc.run("sonnet", 0)), json!(["succeeded", 1, 100.0, "SHIP"]));
    assert_eq!(sdlc.project.json("status r.security.1")["outcome"]["output"]["findings"]["error"], 1);
}
