use crate::support::Project;

#[test]
fn bad_input_gets_a_code_and_a_hint_and_writes_nothing() {
    let project = Project::new();
    project.ok("create j --capability label --reason new");
    project.write("broken.json", "{\"capability\": ");
    project.write("twice.json", r#"{"capability": "a", "capability": "b"}"#);
    project.write("latin.yaml", b"capability: caf\xe9");
    project.write("deep.json", "[".repeat(100_000));
    project.write("list.yaml", "[1]");
    project.write("null.yaml", "null");
    project.write("script.yaml", "input: {properties: {notes: {type: file}, n: {type: integer}}}\nworker: w");
    project.ok("capability add script.yaml --reason r");
    let before = project.ok("log --json");
    let append = "append j --layer runner --expect 1 --reason r";
    let cases = [
        ("create k --file broken.json --reason r".to_owned(), "bad-syntax"),
        ("create k --file twice.json --reason r".into(), "bad-syntax"),
        ("create k --file latin.yaml --reason r".into(), "bad-encoding"),
        ("create k --file deep.json --reason r".into(), "too-large"),
        ("create k --file list.yaml --reason r".into(), "bad-input"),
        ("create k --file absent.json --reason r".into(), "bad-input"),
        ("create k --file . --reason r".into(), "bad-input"),
        ("create k --capability c --input topic --reason r".into(), "bad-input"),
        ("create k --capability c --input a=1 --input a=2 --reason r".into(), "bad-input"),
        ("create k --capability c --input n=9007199254740993 --reason r".into(), "unsafe-integer"),
        (
            "create k --capability script --input notes=list.yaml --input n=x --reason r".into(),
            "schema-violation",
        ),
        ("create k --capability c --reason ' '".into(), "blank-reason"),
        ("create a/b --capability c --reason r".into(), "bad-id"),
        ("create k --reason r".into(), "bad-input"),
        (format!("{append} --set audit=1"), "bad-pointer"),
        (format!("{append} --set {}=1", "/a".repeat(50_000)), "too-large"),
        (format!("{append} --set '/audit/a={{\"b\": 1, \"b\": 2}}'"), "bad-syntax"),
        (format!("{append} --patch list.yaml"), "bad-patch"),
        (format!("{append} --patch null.yaml"), "bad-patch"),
        (format!("{append} --patch list.yaml --set /audit/a=1"), "bad-input"),
        (append.into(), "bad-input"),
        ("show j --as-of yesterday".into(), "bad-input"),
        ("show j --revision 1 --snapshot start".into(), "bad-input"),
        ("diff j first".into(), "bad-input"),
        ("log --field inputs".into(), "bad-pointer"),
        ("log --layer runer".into(), "unknown-layer"),
        (format!("{append} --set /audit/a=1 audit=2"), "bad-pointer"),
        ("jobs --phase done".into(), "bad-input"),
        ("artifact get 9f86".into(), "bad-input"),
        ("capability show scrip".into(), "unknown-capability"),
        ("aprove j".into(), "bad-input"),
        (String::new(), "bad-input"),
    ];
    for (line, code) in cases {
        assert_ne!(project.fails(&line, 2, code)["hint"], "");
    }
    assert_eq!(project.ok("log --json"), before);
}

#[test]
fn a_document_that_is_refused_has_its_cause_named() {
    let project = Project::new();
    let cases = [
        ("a.json", "```json\n{}\n```", "Markdown fence"),
        ("a.yaml", "```yaml\ncapability: c\n```", "Markdown fence"),
        ("a.json", "{\n  // ours\n}", "no comments"),
        ("a.json", r#"{"capability": "é", "inputs": {"rate": NaN}}"#, "no NaN"),
        ("piped", r#"{"capability": "c", "inputs": {"rate": -Infinity}}"#, "no NaN"),
        ("piped", r#"{"capability": "c", "inputs": {"rate": None}}"#, "null, true and false"),
        ("a.yaml", "inputs:\n  a:\u{a0}1\n  b: 2", "no-break spaces"),
        ("a.yaml", "\n", "a.yaml is empty"),
        ("a.json", r#"{"job_id": "other", "capability": "c"}"#, "leave them out"),
    ];
    for (name, text, cause) in cases {
        project.write(name, text);
        let ran = project.run(&format!("create j --file {name} --reason r"));
        assert!(ran.status != 0 && ran.stderr.contains(cause), "{text}: {ran:?}");
    }
}

#[test]
fn a_command_that_reads_makes_no_ledger() {
    let project = Project::empty();
    for line in ["jobs", "log", "verify", "show j", "jobs --ledger elsewhere"] {
        project.fails(line, 2, "no-ledger");
    }
    assert_eq!(project.path().read_dir().unwrap().count(), 0);
}

#[test]
fn people_get_errors_on_standard_error() {
    let ran = Project::new().run("show j").exits(2);
    assert_eq!(
        ran.stderr,
        "error[unknown-job]: there is no job `j`\nhint: `jobledger jobs` lists the jobs; those of a run are named RUN.STEP.N\n"
    );
    assert_eq!(ran.stdout, "");
}
