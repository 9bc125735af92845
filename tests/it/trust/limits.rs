//! Both sides of the limits in docs/limits.md, each under a cap on memory and processor time.

use std::os::unix::process::CommandExt;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::json;

use super::*;
use crate::support::Ran;

const MIB: usize = 1 << 20;
/// Room for an unoptimised build, and far short of what unbounded work would take.
const CAPS: [(Resource, u64); 2] = [(Resource::Data, 3 << 30), (Resource::Cpu, 120)];

fn capped(project: &Project, line: &str) -> Ran {
    let mut command = project.command(&format!("{line} --json"));
    let cap = |(resource, most)| setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    // SAFETY: between fork and exec this makes only system calls.
    unsafe { command.pre_exec(move || Ok(CAPS.into_iter().try_for_each(cap)?)) };
    command.output().unwrap().into()
}

/// `prepare` gives a command line for a size. The first size must pass, and the second be refused with `words`.
#[track_caller]
fn both_sides([within, past]: [usize; 2], words: &str, prepare: impl Fn(&Project, usize) -> String) {
    let project = Project::new();
    let passed = capped(&project, &prepare(&project, within));
    assert!([0, 5].contains(&passed.status), "{within}: {:.500} {:.500}", passed.stdout, passed.stderr);

    let project = Project::new();
    let (line, before) = (prepare(&project, past), project.read(LOG));
    let refused = capped(&project, &line);
    let is_refused = [1, 2].contains(&refused.status) && refused.stdout.contains(words);
    assert!(is_refused, "{past}: {} {:.900} {:.500}", refused.status, refused.stdout, refused.stderr);
    assert!(refused.status == 1 || project.read(LOG) == before, "a refusal wrote something");
}

fn create(project: &Project, inputs: &str) -> String {
    project.write("job.json", format!(r#"{{"capability": "label", "inputs": {inputs}}}"#));
    "create job --file job.json --reason new".into()
}

fn patch(project: &Project, inputs: &str, operations: Value) -> String {
    project.ok(&create(project, inputs));
    project.write("patch.json", operations.to_string());
    "append job --layer materializer --expect 1 --patch patch.json --reason many".into()
}

fn workflow(project: &Project, command: &str, steps: Value) -> String {
    project.write("w.json", json!({"name": "w", "steps": steps}).to_string());
    format!("{command} w.json")
}

fn gate(project: &Project, command: &str, condition: String) -> String {
    workflow(project, command, json!({"a": {"gate": condition}}))
}

#[test]
fn the_memory_of_an_output() {
    both_sides([10_000, 600_000], "96 MiB of memory", |p, n| {
        let list = p.write("list.json", format!("[{}0]", r#"{"id":1},"#.repeat(n)));
        let step = json!({"run": ["cat", list], "read_scope": [list], "output": {"type": "array"}});
        workflow(p, "run", json!({"a": step}))
    });
}

#[test]
fn names_and_reasons() {
    let create = |rest: String| format!("create --capability label {rest}");
    both_sides([255, 256], "bad-id", |_, n| create(format!("{} -m new", "潮".repeat(n))));
    both_sides([255, 256], "bad-id", |_, n| create(format!("job -m new --actor {}", "a".repeat(n))));
    both_sides([255, 256], "bad-id", |_, n| create(format!("job -m new --key {}", "k".repeat(n))));
    both_sides([16 << 10, (16 << 10) + 1], "too-large", |_, n| create(format!("job -m {}", "r".repeat(n))));
    both_sides([100, 101], "bad-workflow", |p, n| {
        workflow(p, "run", json!({"s".repeat(n): {"run": "true"}}))
    });
    both_sides([128, 129], "bad-id", |p, n| gate(p, &format!("run --id {}", "r".repeat(n)), "true".into()));
}

#[test]
fn nesting_aliases_operations_and_fields() {
    both_sides([100, 101], "too-large", |p, n| {
        create(p, &format!(r#"{{"a": {}1{}}}"#, "[".repeat(n - 2), "]".repeat(n - 2)))
    });
    let yaml = |project: &Project, inputs: String| {
        project.write("job.yaml", format!("capability: label\ninputs:\n  a0: &a0 lol\n{inputs}"));
        "create job --file job.yaml --reason new".to_owned()
    };
    both_sides([50_000, 50_001], "bad-syntax", |p, n| yaml(p, format!("  b: [{}]", "*a0,".repeat(n))));
    let tenfold = |level: usize| format!("  a{}: &a{0} [{}]\n", level + 1, format!("*a{level},").repeat(10));
    both_sides([4, 30], "bad-syntax", |p, n| yaml(p, (0..n).map(tenfold).collect()));
    both_sides([10_000, 10_001], "too-large", |p, n| {
        patch(p, r#"{"a": []}"#, json!(vec![json!({"op": "add", "path": "/inputs/a/-", "value": 1}); n]))
    });
    both_sides([1000, 1001], "bad-policy", |p, n| {
        let fields: BTreeMap<_, _> =
            (0..n).map(|at| (format!("/f{at}"), json!({"owner": "materializer"}))).collect();
        p.write("policy.json", json!({"fields": fields}).to_string());
        "policy set policy.json --reason wide".into()
    });
}

#[test]
fn expressions_and_prompts() {
    both_sides([16 << 10, (16 << 10) + 1], "16 KiB", |p, n| {
        gate(p, "run", format!("'{}' != ''", "x".repeat(n - 8)))
    });
    both_sides([3990, 4001], "bad-workflow", |p, n| {
        gate(p, "run", format!("[{}].all(x, true)", "1,".repeat(n)))
    });
    both_sides([32, 33], "32 deep", |p, n| gate(p, "run", format!("{} > 0", vec!["1"; n].join("+"))));
    both_sides([100_000, 100_001], "100000", |p, n| gate(p, "run", format!("size(lists.range({n})) > 0")));
    both_sides([200, 201], "200 operators", |p, n| {
        workflow(p, "check", json!({"a": {"prompt": format!("{{{{ 1{} }}}}", " + 1".repeat(n))}}))
    });
}

#[test]
fn a_schema_whose_faults_double_at_each_level_is_still_answered() {
    let twice = |part: Value| json!({"anyOf": [part, part]});
    let level = |at: usize| (format!("d{at}"), twice(json!({"$ref": format!("#/$defs/d{}", at + 1)})));
    let mut levels: BTreeMap<_, _> = (0..60).map(level).collect();
    levels.insert("d60".into(), json!({"required": ["b"]}));
    let in_the_schema = json!({"$defs": levels, "$ref": "#/$defs/d0"});
    let in_the_value = twice(json!({"required": ["a"], "properties": {"a": {"$ref": "#"}}}));
    for schema in [in_the_schema, in_the_value] {
        let project = Project::new();
        project.write("label.json", json!({"name": "label", "input": schema}).to_string());
        capped(&project, "capability add label.json --reason new").exits(0);
        let deep = (0..60).fold(json!({}), |inner, _| json!({"a": inner}));
        let refused = capped(&project, &create(&project, &deep.to_string())).exits(2).json();
        assert_eq!(refused["error"]["code"], "schema-violation");
    }
}

#[test]
fn a_schema_fetches_nothing() {
    let (project, listener) = (Project::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let file = project.write("other.json", "{}");
    for place in
        [format!("http://{}/s.json", listener.local_addr().unwrap()), format!("file://{}", file.display())]
    {
        project.write("label.json", json!({"name": "label", "input": {"$ref": place}}).to_string());
        capped(&project, "capability add label.json --reason new").exits(2);
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
#[ignore = "needs a minute; tests/all runs it"]
fn the_sizes_of_values() {
    both_sides([64 * MIB - 200, 64 * MIB], "too-large", |p, n| {
        create(p, &format!(r#"{{"a": "{}"}}"#, "x".repeat(n)))
    });
    both_sides([63, 64], "too-large", |p, n| {
        let copies = vec![json!({"op": "copy", "from": "/inputs/a", "path": "/inputs/b"}); n];
        patch(p, &json!({"a": "x".repeat(MIB)}).to_string(), copies.into())
    });
    both_sides([255, 257], "too-large", |p, n| create(p, &json!({"k".repeat(MIB): vec![0; n]}).to_string()));
}

#[test]
#[ignore = "needs a minute; tests/all runs it"]
fn the_sizes_of_what_steps_produce() {
    let letters = |bytes: usize| format!("head -c {bytes} /dev/zero | tr '\\0' x");
    both_sides([32 * MIB, 32 * MIB + 1], "output", |p, n| {
        workflow(p, "run", json!({"a": {"run": letters(n)}}))
    });
    both_sides([MIB, MIB + 1], "limit", |p, n| {
        p.write("jobledger.yaml", format!("limits: {{file_bytes: {MIB}}}"));
        workflow(p, "run", json!({"a": {"run": letters(n) + " > out", "files": {"out": "out"}}}))
    });
    let model = |project: &Project, run: &str, prompt: String| {
        let host = json!({"models": {"m": {"provider": "command", "run": ["sh", "-c", run]}}, "lineups": {"default": {"models": ["m"]}}});
        project.write("jobledger.yaml", host.to_string());
        workflow(project, "run", json!({"a": {"prompt": prompt}}))
    };
    both_sides([16 * MIB, 16 * MIB + 1], "16 MiB", |p, n| {
        model(p, "wc -c", format!("x {}", "x".repeat(n - 2)))
    });
    both_sides([100, 2000], "fuel", |p, n| {
        model(
            p,
            "wc -c",
            format!("go {{% for a in range({n}) %}}{{% for b in range(2000) %}}{{% endfor %}}{{% endfor %}}"),
        )
    });
}

#[test]
#[ignore = "needs a minute; tests/all runs it"]
fn the_sizes_of_workflows() {
    both_sides([999, 1001], "1000000", |p, n| {
        gate(p, "run", format!("[lists.range(1000)].all(l, lists.range({n}).all(a, l.all(b, true)))"))
    });
    both_sides([100_000, 100_001], "100000 steps", |p, n| {
        workflow(p, "check", (0..n).map(|at| (format!("s{at}"), json!({"gate": "true"}))).collect())
    });
    both_sides([100_000, 100_001], "100000", |p, n| {
        workflow(p, "run", json!({"a": {"for_each": vec![0; n], "approval": "required", "run": "true"}}))
    });
}

#[test]
#[ignore = "needs a minute; tests/all runs it"]
fn the_sizes_of_reports_and_replies() {
    both_sides([256 * MIB, 256 * MIB + 1], "is larger than", |p, n| {
        let run =
            format!("echo '<testsuite><testcase name=\"a\"/></testsuite>' > r.xml; truncate -s {n} r.xml");
        workflow(p, "run", json!({"a": {"run": run, "reports": {"junit": "r.xml"}}}))
    });
    let ask = |project: &Project, model: Value| {
        project.write("jobledger.yaml", json!({"models": {"m": model}}).to_string());
        workflow(project, "run", json!({"a": {"prompt": "Go on", "files": {"reply": "reply.txt"}}}))
    };
    both_sides([64 * MIB, 64 * MIB + 1], "64 MiB", |p, n| {
        ask(p, json!({"provider": "command", "run": ["head", "-c", n.to_string(), "/dev/zero"]}))
    });
    both_sides([256 * MIB, 256 * MIB + 1], "256 MiB", |p, n| {
        let response = crate::model_server::openai("Done");
        let (head, events) = response.split_once("\r\n\r\n").unwrap();
        let comment = ":".repeat(n - events.len() - 1);
        let server = crate::model_server::ModelServer::start([format!("{head}\r\n\r\n{comment}\n{events}")]);
        ask(p, json!({"provider": "openai", "id": "m", "url": server.url}))
    });
}

#[test]
#[ignore = "needs a minute; tests/all runs it"]
fn the_sizes_of_plans_outputs_and_folders() {
    both_sides([16, 17], "16 deep", |p, n| {
        let script = r#"n=$(tr -dc 0-9); [ "$n" = 0 ] && exec echo '{"steps": {}}'
            printf '{"steps": {"a": {"uses": "nest", "plan": "nest", "with": {"n": %s}}}}' $((n - 1))"#;
        p.write("capabilities/nest.json", json!({"run": script}).to_string());
        workflow(p, "run", json!({"a": {"uses": "nest", "plan": "nest", "with": {"n": n}}}))
    });
    both_sides([100_000, 100_001], "100000 steps", |p, n| {
        let mut steps: Value =
            (2..n).map(|at| (format!("s{at}"), json!({"uses": "wait", "needs": "first"}))).collect();
        steps["first"] = json!({"uses": "wait"});
        let plan = p.write("plan.json", json!({"steps": steps}).to_string());
        p.write("capabilities/wait.yaml", "{run: 'true', approval: required}");
        workflow(p, "run", json!({"a": {"run": ["cat", plan], "read_scope": [plan], "plan": "wait"}}))
    });
    both_sides([47, 49], "48 MiB", |p, n| {
        let outputs: Value = (0..n).map(|at| (format!("o{at}"), "${{ steps.a.output.text }}")).collect();
        let steps = json!({"a": {"run": format!("head -c {MIB} /dev/zero | tr '\\0' x")}});
        p.write("w.json", json!({"outputs": outputs, "steps": steps}).to_string());
        "run w.json".into()
    });
    both_sides([200_000, 200_001], "200000 files", |p, n| {
        // Links are quicker to make than files, and a thousand to one file suit every file system.
        for at in 0..n {
            match at % 1000 {
                0 => drop(p.write(&format!("many/{at}"), "")),
                since => {
                    let [first, link] = [at - since, at].map(|name| p.path().join(format!("many/{name}")));
                    std::fs::hard_link(first, link).unwrap();
                }
            }
        }
        workflow(p, "check", json!({"a": {"run": "true", "assets": "many"}}))
    });
}
