//! Real tools under confinement, and the reports that they really write.

mod reports;

use serde_json::{Value, json};

use super::Desk;

const CALCULATOR: &str = "\
def add(a, b):
    return a + b

def unused(text):
    return eval(text)
";

const CALCULATOR_TESTS: &str = "\
import multiprocessing, pytest
from calculator import add

@pytest.fixture
def broken():
    raise OSError('no <database>')

@pytest.mark.parametrize('n', [1, 2])
def test_adds(n, tmp_path):
    (tmp_path / 'sum').write_text(str(add(n, 1)))
    multiprocessing.Lock()

def test_wrong(): assert add(1, 1) == 3
def test_setup_error(broken): pass
@pytest.mark.skip
def test_skipped(): pass
@pytest.mark.xfail
def test_known(): assert False
";

fn counts(tests: &Value) -> [&Value; 3] {
    [&tests["passed"], &tests["failed"], &tests["skipped"]]
}

#[tokio::test]
#[ignore = "needs pytest and pytest-cov; tests/all runs it"]
async fn pytest_with_coverage_reports_its_failures_to_the_gate() {
    let desk = Desk::new();
    let inputs = json!({
        "code": desk.file("calculator.py", CALCULATOR),
        "tests": desk.file("test_calculator.py", CALCULATOR_TESTS),
    });
    for (option, format) in [("xml", "cobertura"), ("lcov", "lcov")] {
        let step = format!(
            "run: pytest --junitxml=junit.xml --cov=calculator --cov-report={option}:covered\n\
             reports: {{junit: junit.xml, {format}: covered}}"
        );
        let output = desk.output(&step, inputs.clone()).await;
        assert_eq!(counts(&output["tests"]), [2, 2, 2], "{output}");
        assert_eq!(output["coverage"], 75.0);
        assert!(output["tests"]["cases"][3]["message"].as_str().unwrap().contains("no <database>"));
    }

    let unimportable = json!({"tests": desk.file("test_a.py", "import missing")});
    let step = "{run: pytest --continue-on-collection-errors --junitxml=r.xml, reports: {junit: r.xml}}";
    assert_eq!(counts(&desk.output(step, unimportable).await["tests"]), [0, 1, 0]);
}

#[tokio::test]
#[ignore = "needs pytest; tests/all runs it"]
async fn pytest_that_stops_early_fails_the_job() {
    let desk = Desk::new();
    for (tests, cause) in [
        ("import missing", "collection failure"),
        ("", "shows no test that ran"),
        ("import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('no database')", "was interrupted"),
        ("import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('done', 0)", "was interrupted"),
        ("def test_a(): assert False\ndef test_b(): raise KeyboardInterrupt", "was interrupted"),
    ] {
        let inputs = json!({"tests": desk.file("test_a.py", tests)});
        let outcome = desk.run("{run: pytest --junitxml=r.xml, reports: {junit: r.xml}}", inputs).await;
        let message = outcome.failure.unwrap().message;
        assert!(message.contains(cause), "{tests}: {message}");
    }
}

#[tokio::test]
#[ignore = "needs bandit; tests/all runs it"]
async fn bandit_reports_findings_by_level() {
    let desk = Desk::new();
    let step = "{run: bandit -q -f sarif -o found.sarif a.py, reports: {sarif: found.sarif}}";
    let risky = format!("{CALCULATOR}import hashlib\nhashlib.md5(b'')\nassert True\n");
    let findings = &desk.output(step, json!({"code": desk.file("a.py", &risky)})).await["findings"];
    assert_eq!(
        [&findings["error"], &findings["warning"], &findings["note"], &findings["total"]],
        [1, 1, 1, 3]
    );
    let first = &findings["results"][0];
    assert_eq!(json!([first["rule"], first["file"], first["line"]]), json!(["B307", "a.py", 5]));

    assert_eq!(desk.output(step, json!({"code": desk.file("a.py", "x = 1")})).await["findings"]["total"], 0);

    let unparsed = &desk.output(step, json!({"code": desk.file("a.py", "def broken(:")})).await["findings"];
    assert_eq!(json!([unparsed["error"], unparsed["results"][0]["file"]]), json!([1, "a.py"]));
}

#[tokio::test]
#[ignore = "needs cargo-nextest; tests/all runs it"]
async fn cargo_builds_and_nextest_reports() {
    let desk = Desk::new();
    let package = [
        ("tiny/Cargo.toml", "[package]\nname = 'tiny'\nedition = '2021'"),
        ("tiny/.config/nextest.toml", "[profile.default]\nretries = 1\njunit.path = 'junit.xml'"),
        ("tiny/src/lib.rs", "#[test] fn good() {} #[test] fn bad() { panic!(\"\\x1b[31m<red>\") }"),
    ];
    let step = "run: cd tiny && cargo nextest run --offline --no-fail-fast\n\
                reports: {junit: tiny/target/nextest/default/junit.xml}";
    let output = desk.output(step, json!({"package": desk.store("tiny", &package)})).await;
    assert_eq!(counts(&output["tests"]), [1, 1, 0], "{output}");
}

#[tokio::test]
#[ignore = "needs git; tests/all runs it"]
async fn git_commits_and_clones_in_the_jobs_folder() {
    let step = "run: git init -q a && cd a && echo 1 > f && git add f \
                && git -c user.name=Test -c user.email=test@example.com commit -qm one \
                && git gc -q && git clone -q . ../b && cat ../b/f";
    assert_eq!(Desk::new().output(step, json!({})).await["text"], "1");
}
