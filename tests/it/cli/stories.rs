//! What must be the same whether the ledger is a folder or a server.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use jobledger::value::Digest;
use serde_json::{Value, json};

use crate::support::Project;

/// Declares a test of each story, on the project that `$project` makes, with an optional attribute.
macro_rules! stories {
    ($project:expr) => {
        $crate::cli::stories::stories!($project, #[cfg(test)]);
    };
    ($project:expr, #[$attribute:meta]) => {
        $crate::cli::stories::stories!($project, #[$attribute]; a_job_goes_from_draft_to_its_outcome
            refusals_have_their_exit_statuses every_way_to_give_a_change_works history_can_be_read_at_any_point
            declared_types_decide_inputs_and_files_are_stored a_key_makes_every_write_repeatable
            the_log_is_filtered_and_followed ids_in_any_script_survive
            an_input_is_traced_to_whoever_chose_it every_way_to_give_a_change_stores_its_files);
    };
    ($project:expr, #[$attribute:meta]; $($story:ident)*) => {$(
        #[test]
        #[$attribute]
        fn $story() {
            let project = $project;
            $crate::cli::stories::tell::$story(&project);
        }
    )*};
}
pub(crate) use stories;

stories!(Project::new());

const SCRIPT: &str = "
input:
  type: object
  required: [topic]
  properties:
    topic: {type: string}
    minutes: {type: integer, default: 12}
    notes: {type: file}
    sources: {type: array, items: {type: file}}
approval: required
worker: writers
";

fn column(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

fn events(project: &Project, options: &str) -> Value {
    project.ok(&format!("log {options} --json")).lines().map(|line| line.parse::<Value>().unwrap()).collect()
}

pub mod tell {
    use super::*;

    pub fn a_job_goes_from_draft_to_its_outcome(project: &Project) {
        let created = project.ok("create j --capability label --input n=1 --reason new");
        assert_eq!(created, "created j: revision 1, draft, approval pending\n");
        let approved = project.json("approve j --revision 1 --reason fine");
        let digest = Digest::of_json(&project.json("show j"));
        assert_eq!(approved["snapshots"][0]["sha256"], json!(digest));
        project.ok("queue j --reason next");
        project.ok("start j --revision 1 --reason go");
        project.write("script.md", "# Tides\n");
        project
            .run_with_input("finish j --output - --file script=script.md --reason done", "words: 2")
            .exits(0);

        let status = project.json("status j");
        assert_eq!([&status["phase"], &status["approval"]["state"]], ["succeeded", "valid"]);
        assert_eq!(column(&status["snapshots"], "kind"), json!(["approval", "queue", "start", "finish"]));
        assert_eq!(status["outcome"]["output"], json!({"words": 2}));
        let script = status["outcome"]["files"]["script"]["sha256"].as_str().unwrap();
        assert_eq!(project.ok(&format!("artifact get {script}")), "# Tides\n");
        assert!(project.ok("status j").contains("\"words\": 2"));
        assert_eq!(column(&project.json("jobs --phase succeeded"), "job_id"), json!(["j"]));
        assert_eq!(project.json("jobs --approval pending"), json!([]));
        assert_eq!(project.json("verify")["artifacts"], 1);
    }

    pub fn refusals_have_their_exit_statuses(project: &Project) {
        project.ok("create j --capability label --reason new");
        project.fails("create j --capability label --reason again", 4, "already-exists");
        project.fails("queue j --reason early", 4, "not-approved");
        project.fails("append j --layer runner --expect 1 --set /inputs/a=1 --reason x", 4, "not-owner");
        project.fails("append j --layer runer --expect 1 --set /audit/a=1 --reason x", 2, "unknown-layer");
        project.ok("append j --layer materializer --expect 1 --set /inputs/a=1 --reason first");
        let conflict = project.fails(
            "append j --layer runner --expect 1 --set /audit/a=1 --reason x",
            3,
            "revision-conflict",
        );
        assert_eq!(
            [&conflict["current_revision"], &conflict["changes"][0]["actor"]],
            [&json!(2), &json!("aiko")]
        );
        project.fails("approve j --revision 1 --reason unseen", 3, "revision-conflict");
        project.ok("reject j --revision 2 --reason no");
        project.fails("approve j --revision 2 --reason yes", 4, "overrule-needed");
        project.ok("approve j --revision 2 --overrule --reason yes");
        assert_eq!(project.json("revoke j --reason no")["approval"]["state"], "revoked");
        assert_eq!(project.json("cancel j --reason over")["phase"], "cancelled");
        project.fails("finish j --failed --reason late", 4, "wrong-phase");
        project.fails("show k", 2, "unknown-job");
        project.fails("show j --revision 9", 2, "unknown-revision");
        project.fails(&format!("artifact get {}", Digest::of("absent")), 2, "unknown-artifact");
    }

    pub fn every_way_to_give_a_change_works(project: &Project) {
        project.ok("create j --capability label --reason new");
        let append = |revision, edit| {
            project.json(&format!("append j --layer runner --expect {revision} {edit} --reason r"))
        };
        append(1, "--set /audit/list=[] --set /audit/list/-=a=b --set /audit/list/-=2 --set /audit/old=null");
        project.write("patch.yaml", "- {op: add, path: /audit/patched, value: true}");
        append(2, "--patch patch.yaml");
        project.write("merge.json", "\u{feff}{\"audit\": {\"merged\": 1}}\r\n");
        append(3, "--merge merge.json");
        project.write("whole.json", project.ok("show j").replace("\"merged\": 1", "\"merged\": 2"));
        append(4, "--file whole.json");
        append(5, "--unset /audit/old");
        let same = append(6, "--set /audit/merged=2.0");
        assert_eq!([&same["recorded"], &same["contract_revision"]], [&json!(false), &json!(6)]);
        assert_eq!(
            project.json("show j")["audit"],
            json!({"list": ["a=b", 2], "merged": 2, "patched": true})
        );
    }

    pub fn history_can_be_read_at_any_point(project: &Project) {
        project.ok("create j --capability label --input topic=tides --reason new");
        let approved = project.json("approve j --revision 1 --reason fine");
        project
            .ok("append j --layer materializer --expect 1 --set /inputs/topic=moons --reason 'a better one'");
        for point in ["--revision 1", "--snapshot approval"] {
            assert_eq!(project.json(&format!("show j {point}"))["inputs"]["topic"], "tides");
        }
        let past =
            project.run(&format!("show j --as-of {}", approved["updated_at"].as_str().unwrap())).exits(0);
        assert_eq!(past.json()["contract_revision"], 1);
        assert!(past.stderr.ends_with(&format!("at position {}\n", approved["position"])), "{}", past.stderr);
        project.fails("show j --as-of 2h", 2, "unknown-revision");

        let diff = "j, revision 1 to 2\n/inputs/topic\n  - \"tides\"\n  + \"moons\"\n";
        assert_eq!([project.ok("diff j"), project.ok("diff j approval")], [diff, diff]);
        let blame = project.json("blame j");
        let topic = blame.as_array().unwrap().iter().find(|field| field["path"] == "/inputs/topic").unwrap();
        assert_eq!(
            [&topic["actor"], &topic["layer"], &topic["reason"]],
            ["aiko", "materializer", "a better one"]
        );
    }

    pub fn declared_types_decide_inputs_and_files_are_stored(project: &Project) {
        project.write("script.yaml", SCRIPT);
        let pin = project.json("capability add script.yaml --reason first")["pin"].take();
        assert_eq!(column(&project.json("capability list"), "pin"), json!([pin]));
        project.write("in/notes.md", "notes");
        let large = "x".repeat(600_000);
        project.write("in/more/deep/large.txt", &large);
        project.ok("create a --capability script --input topic=12 --input notes=in/notes.md --reason r");
        let notes = json!({"path": "notes.md", "sha256": Digest::of("notes"), "size": 5});
        let contract = project.json("show a");
        assert_eq!(contract["inputs"], json!({"topic": "12", "minutes": 12, "notes": notes}));
        assert_eq!(contract["capability"], pin);

        project.write(
            "in/job.yaml",
            "{capability: script, inputs: {topic: t, sources: [{path: notes.md}, more]}}",
        );
        project.ok("create b --file in/job.yaml --reason r");
        let sources = project.json("show b")["inputs"]["sources"].take();
        assert_eq!(sources[0], notes);
        project.ok(&format!("artifact get {} --folder --out back", sources[1]["sha256"].as_str().unwrap()));
        assert_eq!(project.read("back/deep/large.txt"), large);

        project.write("new.md", "revised");
        project.ok("append a --layer materializer --expect 1 --set /inputs/notes=new.md --reason r");
        let get = format!(
            "artifact get {} --out copy.md",
            project.json("show a")["inputs"]["notes"]["sha256"].as_str().unwrap()
        );
        project.ok(&get);
        assert_eq!(project.read("copy.md"), "revised");
        project.fails(&get, 4, "already-exists");
        project.fails(
            "create c --capability script --input topic=t --input minutes=x --reason r",
            2,
            "schema-violation",
        );
        project.fails(
            "create c --capability script --input topic=t --input notes=gone --reason r",
            2,
            "bad-input",
        );
    }

    pub fn every_way_to_give_a_change_stores_its_files(project: &Project) {
        project.write("script.yaml", SCRIPT);
        project.ok("capability add script.yaml --reason first");
        project.ok("create j --capability script --input topic=t --reason r");
        for name in ["a", "b", "c"] {
            project.write(&format!("in/{name}"), name);
        }
        project.write("in/merge.yaml", "inputs: {sources: [a]}");
        project.write("in/patch.yaml", "- {op: add, path: /inputs/sources/-, value: b}");
        let edits = ["--merge in/merge.yaml", "--patch in/patch.yaml", "--set /inputs/sources/-=in/c"];
        for (revision, edit) in (1..).zip(edits) {
            project.ok(&format!("append j --layer materializer --expect {revision} {edit} --reason r"));
        }
        let sources = column(&project.json("show j")["inputs"]["sources"], "sha256");
        assert_eq!(sources, json!(["a", "b", "c"].map(Digest::of)));
    }

    pub fn an_input_is_traced_to_whoever_chose_it(project: &Project) {
        let declare = |cents, reason| {
            project.write("match.yaml", format!("input: {{cents: {{type: integer, default: {cents}}}}}"));
            project.json(&format!("capability add match.yaml --reason {reason}"))["pin"].take()
        };
        let first = declare(5, "first");
        project.write(
            "policy.yaml",
            "{fields: {/task: {owner: materializer}}, pointers: {capability: /task/kind, inputs: /task/with}}",
        );
        project.ok("policy set policy.yaml --reason ours");
        project.ok("create monday --capability match --reason daily");
        let second = declare(50, "wider");
        project.ok("create tuesday --capability match --reason daily");
        project.ok("create given --capability match --input cents=50 --reason daily");

        assert_eq!(column(&project.json("jobs"), "capability"), json!([first, second, second]));
        assert_eq!(column(&project.json("jobs --last 2"), "job_id"), json!(["tuesday", "given"]));
        let defaults = |job| column(&project.json(&format!("blame {job}")), "default_of");
        assert_eq!([defaults("tuesday"), defaults("given")], [json!([null, second]), json!([null, null])]);
        let short = &first.as_str().unwrap()[.."match@sha256:".len() + 12];
        assert!(project.ok("blame monday").contains(&format!("the default of {short}\n")));
        assert!(project.ok("log --type capability_declared").contains(short));
        assert_eq!(project.json(&format!("capability show {short}"))["pin"], first);
        project.fails("capability show match@sha256:", 2, "unknown-capability");

        let changes = project.json("diff tuesday --against monday")["changes"].take();
        assert_eq!(column(&changes, "after"), json!([second, 50]));
        let history = project.json("capability history match");
        assert_eq!(column(&history, "reason"), json!(["first", "wider"]));
        let widened = json!({"path": "/input/properties/cents/default", "before": 5, "after": 50});
        assert_eq!(column(&history, "changes"), json!([[], [widened]]));
        project.fails("capability history matsh", 2, "unknown-capability");
        assert!(project.ok("policy history").contains("aiko: ours\n"));

        project.ok("append tuesday --layer materializer --expect 1 --set /task/with/cents=7 --reason r");
        assert_eq!(defaults("tuesday"), json!([null, null]));
        let slip = project.run("create slip --capability matsh --reason daily").exits(0);
        assert!(slip.stderr.ends_with("did you mean `match`?\n"), "{}", slip.stderr);
    }

    pub fn a_key_makes_every_write_repeatable(project: &Project) {
        project.write("script.yaml", SCRIPT);
        project.write("policy.yaml", "approval: {approvers: [aiko]}");
        let writes = [
            "policy set policy.yaml",
            "capability add script.yaml",
            "create j --capability script --input topic=t",
            "append j --layer runner --expect 1 --set /audit/a=1",
            "reject j --revision 2",
            "approve j --revision 2 --overrule",
            "queue j",
            "start j --revision 2",
            "finish j --failed",
        ];
        let send = |(key, write)| project.json(&format!("{write} --reason r --key k{key}"));
        let mut first: Vec<_> = writes.iter().enumerate().map(send).collect();
        // A start's repeat says that it is one.
        first[7]["repeated"] = true.into();
        let log = events(project, "");
        assert_eq!(writes.iter().enumerate().map(send).collect::<Vec<_>>(), first);
        assert_eq!(events(project, ""), log);
        project.fails("cancel j --reason r --key k3", 4, "key-reused");
        assert_eq!(project.json("policy show")["approval"]["approvers"], json!(["aiko"]));
    }

    pub fn the_log_is_filtered_and_followed(project: &Project) {
        project.ok("create a --capability label --reason one");
        project.ok("create b --capability label --reason two");
        project.ok("append a --layer runner --expect 1 --set /audit/n=1 --reason three");
        let reasons = |options| column(&events(project, options), "reason");
        assert_eq!(reasons("a"), json!(["one", "three"]));
        assert_eq!(reasons("--field /audit/n --actor aiko --layer runner --since 1h"), json!(["three"]));
        assert_eq!(reasons("--actor ben"), json!([]));
        let by_another = project.command("log a --json").env("JOBLEDGER_ACTOR", "ben").output().unwrap();
        assert_eq!(by_another.stdout.lines().count(), 2, "who is asking is no filter");
        assert_eq!(reasons("--type created"), json!(["one", "two"]));
        assert_eq!(reasons("--last 2"), json!(["two", "three"]));
        assert_eq!(reasons("--until 2020-01-31"), json!([]));
        project.fails("log c", 2, "unknown-job");

        let mut follower = project.command("log a --follow").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.nth(1).unwrap().ends_with("three  /audit/n"));
        project.ok("cancel b --reason unseen");
        project.ok("cancel a --reason four");
        assert!(lines.next().unwrap().ends_with("four"));
        drop(lines);
        assert!(follower.wait().unwrap().success(), "it ends when its reader does");
    }

    pub fn ids_in_any_script_survive(project: &Project) {
        for id in ["第12話", "a b?c#d%2F&e+f", "{job_id}"] {
            project.ok(&format!("create '{id}' --capability 'a label/with ?' --reason 新規"));
            project.ok(&format!("append '{id}' --layer runner --expect 1 --set /audit/名=値 --reason 測定"));
            assert_eq!(project.json(&format!("show '{id}'"))["job_id"], id);
            assert_eq!(
                column(&events(project, &format!("'{id}' --field /audit/名")), "reason"),
                json!(["測定"])
            );
        }
    }
}
