//! What an approver is shown, by `jobledger review` and by the API.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::server::Served;
use crate::support::Project;

const DEPLOY: &str = r#"
steps:
  build: {run: "echo built by $JOBLEDGER_JOB > app.txt; printf v1", files: {app: app.txt}}
  deploy:
    needs: build
    approval: required
    timeout: 5m
    with: {to: staging, app: "${{ steps.build.files.app }}"}
    env: {VERSION: "${{ steps.build.output.text }}"}
    run: [sh, -c, 'echo "$0 $VERSION"; cat app.txt', "${{ inputs.to }}"]
    on_fail: [{rework: build}]
"#;

fn waiting(workflow: &str) -> Project {
    let project = Project::new();
    project.write("w.yaml", workflow);
    let next = project.run("run w.yaml --id r").exits(5).stdout;
    assert!(next.ends_with("NEXT\n  jobledger review r.deploy.1\n  jobledger resume r\n"), "{next}");
    project
}

fn amend(project: &Project, job: &str, edit: &str, actor: &str) {
    let revision = project.json(&format!("status {job}"))["contract_revision"].take();
    let why = format!("--actor {actor} --reason 'the wish of {actor}'");
    project.ok(&format!("append {job} --layer materializer --expect {revision} {edit} {why}"));
}

/// The printed review up to what the approval covers, without its times.
fn changes(project: &Project, job: &str) -> String {
    let review = project.ok(&format!("review {job}"));
    let start = review.split_once("\nWhat the approval covers").unwrap().0;
    regex::Regex::new(r", \d{4}-\d\d-\d\d [\d:]{8}").unwrap().replace_all(start, "").into_owned()
}

/// Each difference in a file, as its name, its field and its lines.
fn file_differences(since: &Value) -> Vec<String> {
    let files = since["differences"].as_array().unwrap().iter().filter(|found| found["field"].is_string());
    let [name, field, diff] =
        ["name", "field", "diff"].map(|key| move |found: &Value| found[key].as_str().unwrap().to_owned());
    files.map(|found| format!("{} {}\n{}", name(found), field(found), diff(found))).collect()
}

/// Stores a file or a folder, and returns the reference to it.
fn stored(project: &Project, path: &str) -> Value {
    project.json(&format!("artifact put {path}"))
}

fn with_inputs(project: &Project, inputs: Value) {
    project.write("c.json", json!({"capability": "c", "inputs": inputs}).to_string());
    project.ok("create j --file c.json --reason planned");
}

#[test]
fn a_first_review_begins_with_every_change_even_one_that_was_changed_back() {
    let project = waiting(DEPLOY);
    assert_eq!(changes(&project, "r.deploy.1"), "r.deploy.1 needs your approval (revision 1)\n");
    amend(&project, "r.deploy.1", "--set /inputs/to=prod", "bot");
    amend(&project, "r.deploy.1", "--set /inputs/to=staging", "eve");
    let filled = |to| format!("sh -c 'echo \"$0 $VERSION\"; cat app.txt' {to}");
    let (staging, prod) = (filled("staging"), filled("prod"));
    assert_eq!(
        changes(&project, "r.deploy.1"),
        format!(
            "r.deploy.1 needs your approval (revision 3)

What changed since the job was written
created by aiko as materializer, revision 1:
  step deploy is ready
changed by bot as materializer, revision 2:
  the wish of bot
  run, filled in
    -{staging}
    +{prod}
  /inputs/to
    -staging
    +prod
changed by eve as materializer, revision 3:
  the wish of eve
  run, filled in
    -{prod}
    +{staging}
  /inputs/to
    -prod
    +staging
The covered fields and their files are the same as they were then.
"
        )
    );
    assert!(project.ok("review r.deploy.1").contains("\n  jobledger approve r.deploy.1 --revision 3 "));
}

#[test]
fn no_number_of_later_changes_hides_the_author_of_an_earlier_one() {
    let served = Served::new();
    with_inputs(&served, json!({"to": "staging", "n": 0}));
    let change = |token: &str, revision: u64, set: Value| {
        let change =
            json!({"layer": "materializer", "expected_revision": revision, "set": set, "reason": "r"});
        served.ask_as(token, "POST /v1/jobs/j/changes", change).is(200);
    };
    change(&served.token("eve", "admin"), 1, json!({"/inputs/to": "prod"}));
    for revision in 2..=101 {
        change(&served.admin, revision, json!({"/inputs/n": revision}));
    }
    let amended = served.ask("GET /v1/jobs/j/review", "").is(200)["amended"].take();
    assert_eq!(amended["earlier_edits"], json!({"eve": 1}));
    assert_eq!(amended["differences"][1]["diff"], "@@ -1 +1 @@\n-staging\n+prod\n");
}

#[test]
fn the_command_runs_with_what_the_review_shows_and_a_file_stays_a_file() {
    let project = waiting(DEPLOY);
    let refused = "append r.deploy.1 --layer materializer --expect 1 --set /inputs/app=absent --reason r";
    let error = project.run(&format!("{refused} --json")).exits(2).json()["error"].take();
    assert!(error["message"].as_str().unwrap().starts_with("/inputs/app holds a file"), "{error}");

    project.write("12", "mended\n");
    let edit = "--set /inputs/app=12 /inputs/to=prod /settings/scope/steps/build/output/text=v2";
    amend(&project, "r.deploy.1", edit, "ben");
    let review = project.json("review r.deploy.1");
    let fields = &review["fields"];
    assert!(fields["run, filled in"].as_str().unwrap().ends_with("' prod"), "{fields}");
    assert_eq!([&fields["env VERSION, filled in"], &fields["timeout"]], ["v2", "5m"]);
    assert_eq!(
        file_differences(&review["amended"]),
        ["app.txt /inputs/app\n@@ -1 +1 @@\n-built by r.build.1\n+mended\n"]
    );
    project.ok("approve r.deploy.1 --revision 2 --reason fine");
    assert_eq!(project.json("resume r")["steps"]["deploy"]["output"]["text"], "prod v2\nmended");
}

#[test]
fn the_review_has_every_key_of_the_capability_and_the_paths_that_clashing_files_get() {
    let project = waiting(
        r#"
steps:
  one: {run: echo 1 > a.txt, files: {a: a.txt}}
  two: {run: echo 2 > a.txt, files: {a: a.txt}}
  deploy:
    needs: [one, two]
    approval: required
    network: false
    read_scope: [w.yaml]
    with: {left: "${{ steps.one.files.a }}"}
    run: [echo, "${{ inputs.left }}", "${{ steps.two.files.a }}"]
"#,
    );
    let fields = project.json("review r.deploy.1")["fields"].take();
    assert_eq!([&fields["network"], &fields["read_scope"]], ["false", r#"["w.yaml"]"#]);
    project.ok("approve r.deploy.1 --revision 1 --reason fine");
    let printed = project.json("resume r")["steps"]["deploy"]["output"]["text"].take();
    assert_eq!(printed, "left/a.txt steps/two/files/a/a.txt");
    assert_eq!(fields["run, filled in"], format!("echo {}", printed.as_str().unwrap()));
}

#[test]
fn a_list_of_files_stays_one_however_it_is_amended() {
    let project = Project::new();
    for name in ["a", "b", "c"] {
        project.write(name, name);
    }
    with_inputs(&project, json!({"parts": [stored(&project, "a")], "title": "a"}));
    amend(&project, "j", "--set /inputs/parts/-=b /inputs/title=b", "ben");
    project.write("m.yaml", "inputs: {parts: [a, b, c]}");
    amend(&project, "j", "--merge m.yaml", "ben");
    let parts = ["a", "b", "c"].map(|name| stored(&project, name));
    assert_eq!(project.json("show j")["inputs"], json!({"parts": parts, "title": "b"}));
    assert_eq!(project.json("show j --revision 2")["inputs"]["parts"], json!(parts[..2]));
}

#[test]
fn the_review_after_a_rejection_has_the_objection_and_what_the_rework_changed() {
    let project = waiting(DEPLOY);
    project.ok("reject r.deploy.1 --revision 1 --actor ben --reason 'the old build'");
    project.run("resume r").exits(5);
    let shown = changes(&project, "r.deploy.2");
    let objection = "What changed since r.deploy.1 was rejected\n\
        rejected by ben as approver, revision 1:\n  the old build\n";
    let rework = "app.txt in /inputs/app\n  -built by r.build.1\n  +built by r.build.2\n";
    assert!(shown.contains(objection) && shown.ends_with(rework), "{shown}");
}

#[test]
fn a_fork_does_not_hide_a_rejection() {
    let project = waiting(DEPLOY);
    project.run("fork r --from deploy --id early").exits(5);
    project.ok("reject r.deploy.1 --revision 1 --actor ben --reason 'the old build'");
    project.run("fork r --from deploy --id same").exits(5);
    project.run("fork same --from build --id rebuilt").exits(5);
    let objection = "What changed since r.deploy.1 was rejected\n\
        rejected by ben as approver, revision 1:\n  the old build\n";
    for (job, difference) in [
        ("early.deploy.1", "the same as they were then.\n"),
        ("same.deploy.1", "the same as they were then.\n"),
        ("rebuilt.deploy.1", "  -built by r.build.1\n  +built by rebuilt.build.1\n"),
    ] {
        let shown = changes(&project, job);
        assert!(shown.contains(objection) && shown.ends_with(difference), "{shown}");
    }
}

#[test]
fn the_review_names_the_outside_workers_behind_a_job_and_marks_the_reader() {
    let served = Served::new();
    let workflow = "steps:
  count: {worker: counting, output: {words: string}}
  between: {needs: count, run: 'true'}
  deploy: {needs: between, approval: required, with: {w: '${{ steps.count.output.words }}'}, run: 'true'}";
    served.write("w.yaml", workflow);
    served.run("run w.yaml --id r").exits(5);
    let token = served.token("wanda", "worker:counting,approver");
    served.ask_as(&token, "POST /v1/claims", json!({"queue": "counting", "wait": "50s"})).is(200);
    let finish = json!({"reason": "r", "output": {"words": "many"}});
    served.ask_as(&token, "POST /v1/jobs/r.count.1/finish", finish).is(200);
    served.ask("GET /v1/runs/r/result?wait=50", "").is(200);

    let review = served.ask_as(&token, "GET /v1/jobs/r.deploy.1/review", "").is(200);
    assert_eq!(review["workers"], json!([{"actor": "wanda", "jobs": ["r.count.1"], "is_caller": true}]));
    let shown = changes(&served, "r.deploy.1");
    assert!(
        shown.ends_with("Outside workers whose results it needs\n  wanda finished r.count.1\n"),
        "{shown}"
    );
    let page = served.ask_as(&token, "GET /jobs/r.deploy.1/approval?revision=1", "").body;
    assert!(page.contains("You (wanda) finished r.count.1, so this job rests on your own work"), "{page}");
}

#[test]
fn a_retry_is_compared_with_what_was_approved_and_a_replacement_with_what_it_replaces() {
    let project = waiting(
        "steps: {deploy: {approval: required, with: {to: all}, run: 'false', retry: {times: 1}, on_fail: [{rework: deploy}]}}",
    );
    amend(&project, "r.deploy.1", "--set /inputs/to=staff", "ben");
    project.ok("approve r.deploy.1 --revision 2 --actor ben --reason 'only staff'");
    project.run("resume r").exits(5);
    let shown = changes(&project, "r.deploy.2");
    for part in ["since r.deploy.1 was approved", "  only staff\n", "/inputs/to\n  -staff\n  +all\n"] {
        assert!(shown.contains(part), "{part}: {shown}");
    }

    let project = waiting(DEPLOY);
    project.run("resume r --rework build --reason again").exits(5);
    let shown = changes(&project, "r.deploy.2");
    assert!(shown.contains("since r.deploy.1, which this job replaces"), "{shown}");
}

#[test]
fn a_decision_does_not_hide_the_changes_before_it() {
    let project = Project::new();
    with_inputs(&project, json!({"n": 1}));
    amend(&project, "j", "--set /inputs/n=2", "bot");
    project.ok("approve j --revision 2 --actor ben --reason fine");
    project.ok("revoke j --actor ben --reason 'too many'");
    assert!(project.ok("review j").contains("jobledger approve j --revision 2 --overrule"));
    amend(&project, "j", "--set /inputs/n=3", "eve");
    assert_eq!(
        changes(&project, "j"),
        "j needs your approval (revision 3)

What changed since the approval of revision 2 was revoked
revoked by ben as approver, revision 2:
  too many
changed by eve as materializer, revision 3:
  the wish of eve
/inputs/n
  -2
  +3

What changed after the job was written, up to revision 2
created by aiko as materializer, revision 1:
  planned
changed by bot as materializer, revision 2:
  the wish of bot
/inputs/n
  -1
  +2
"
    );
}

#[test]
fn hidden_characters_are_spelt_out_and_ordinary_text_is_not() {
    let project = Project::new();
    let ordinary = "第12話\u{3000}مرحبا 👩\u{200d}💻";
    with_inputs(&project, json!({"k\u{200e}": "a\u{ad}b\r\nc \nd", "line": "prod\n", "title": ordinary}));
    project.ok("append j --layer materializer --expect 1 --set /inputs/n=1 --reason 'why\u{e0041}'");
    let review = project.ok("review j");
    for part in
        ["/inputs/k\\u{200e}\n  a\\u{ad}b\\r\n  c\\u{20}\n  d\n", "\"prod\\n\"", "why\\u{e0041}", ordinary]
    {
        assert!(review.contains(part), "{part}: {review}");
    }
    assert!(project.ok("log").contains("why\\u{e0041}"));
    assert!(project.ok("show j").contains("a\\u00adb"));
    assert_eq!(project.json("review j")["amended"]["edits"][0]["reason"], "why\u{e0041}");
}

#[test]
fn a_file_is_compared_with_the_one_in_its_place_and_not_with_its_namesake() {
    let project = Project::new();
    let file = |text: &str| {
        project.write("a.txt", text);
        stored(&project, "a.txt")
    };
    let (one, two) = (file("one\n"), file("two\n"));
    with_inputs(&project, json!({"left": one, "right": two, "list": [one, two]}));
    let swapped = json!({"left": two, "right": one, "list": [file("new\n"), one, two]});
    project.write("m.json", json!({"inputs": swapped}).to_string());
    amend(&project, "j", "--merge m.json", "bot");
    assert_eq!(
        file_differences(&project.json("review j")["amended"]),
        [
            "a.txt /inputs/left\n@@ -1 +1 @@\n-one\n+two\n",
            "a.txt /inputs/list/0\n\\ Added: a file\n@@ -0,0 +1 @@\n+new\n",
            "a.txt /inputs/right\n@@ -1 +1 @@\n-two\n+one\n"
        ]
    );
}

#[test]
fn every_change_within_a_folder_is_told() {
    let project = Project::new();
    for (name, text) in
        [("crlf", "a\n"), ("end", "a\n"), ("link", "crlf"), ("logo", "\0a"), ("run", "x\n"), ("入力", "")]
    {
        project.write(&format!("d/{name}"), text);
    }
    with_inputs(&project, json!({"d": stored(&project, "d")}));
    let logo =
        [stored(&project, "d/logo"), stored(&project, project.write("d/logo", "\0b").to_str().unwrap())];
    let folder = project.path().join("d");
    project.write("d/crlf", "a\r\n");
    project.write("d/end", "a");
    project.write("d/large", "x".repeat(5 << 20));
    std::fs::create_dir(folder.join("empty")).unwrap();
    std::fs::remove_file(folder.join("link")).unwrap();
    symlink("crlf", folder.join("link")).unwrap();
    std::fs::set_permissions(folder.join("run"), PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::rename(folder.join("入力"), folder.join("入カ")).unwrap();
    amend(&project, "j", "--set /inputs/d=d", "bot");

    let hidden = |side, why, file: &Value| {
        format!(
            "\\ The {side} content is not shown: it is {why} (sha256 {})\n",
            file["sha256"].as_str().unwrap()
        )
    };
    let large = hidden("new", "more than fits in a review", &stored(&project, "d/large"));
    let binary = hidden("old", "not UTF-8 text", &logo[0]) + &hidden("new", "not UTF-8 text", &logo[1]);
    assert_eq!(
        file_differences(&project.json("review j")["amended"]),
        [
            "d/crlf /inputs/d\n@@ -1 +1 @@\n-a\n+a\r\n",
            "d/empty /inputs/d\n\\ Added: an empty folder\n",
            "d/end /inputs/d\n@@ -1 +1 @@\n-a\n+a\n\\ No newline at the end\n",
            &format!("d/large /inputs/d\n\\ Added: a file\n{large}"),
            "d/link /inputs/d\n\\ It was a file, and is a symlink\n",
            &format!("d/logo /inputs/d\n{binary}"),
            "d/run /inputs/d\n\\ It was a file, and is an executable file\n",
            "d/入カ /inputs/d\n\\ This is another name than d/入力: U+529B became U+30AB\n\\ Added: a file\n",
            "d/入力 /inputs/d\n\\ Removed: a file\n",
        ]
    );
    assert!(project.ok("review j").contains("also covers what cannot be shown here: d/large, d/logo\n"));
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn the_checkout_that_the_engine_wrote_is_no_amendment_and_hides_nothing() {
    let project = Project::new();
    project.write("a", "pay\n");
    project.write("b", b"\x82\xa0\n");
    let edit = r"printf 'p\320\260y\r\n' > a; printf '\202\242\n' > b; printf '\0' > c";
    let steps = json!({
        "edit": {"write_scope": ["."], "workdir": ".", "run": edit},
        "deploy": {"needs": "edit", "approval": "required", "run": "true"},
    });
    project.write("w.yaml", json!({"worktree": true, "steps": steps}).to_string());
    let init = "git init -q; git add a b; git -c user.name=a -c user.email=a@example.com commit -qm one";
    assert!(project.program("sh").args(["-ec", init]).status().unwrap().success());
    project.run("run w.yaml --id r").exits(5);
    assert_eq!(changes(&project, "r.deploy.1"), "r.deploy.1 needs your approval (revision 2)\n");
    let review = project.ok("review r.deploy.1");
    for part in [
        "  -pay\n  +p\\u{430}y\\r\n  \\ U+0061 became U+0430\n",
        "or in bytes that are not UTF-8",
        "cannot be shown here: c\n",
    ] {
        assert!(review.contains(part), "{part}: {review}");
    }
}
