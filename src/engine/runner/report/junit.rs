//! JUnit XML. The counts come from the cases, since tools disagree on what a suite's totals include.
//! The totals count only where they claim failures that no case shows.

use std::collections::{HashMap, hash_map::Entry};

use quick_xml::events::BytesStart;
use serde::Serialize;

use super::xml::{Xml, attribute, count, walk_xml};
use super::{ITEMS_MAX, shortened};

/// How CTest starts the message of a test that it lists as skipped, although it fails the run.
const CTEST_NOT_RUN: [&str; 3] =
    ["Unable to find executable", "Required Files Missing", "Fixture dependency failed"];
/// pytest's messages for the errors at which it stops.
const PYTEST_STOPPED: [&str; 2] = ["collection failure", "internal error"];

#[derive(Default, Serialize)]
pub(super) struct Tests {
    passed: u32,
    pub failed: u32,
    skipped: u32,
    cases: Vec<TestCase>,
}

#[derive(Default, Serialize)]
struct TestCase {
    name: String,
    class: String,
    status: TestStatus,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip)]
    kind: CaseKind,
}

/// In the order in which one overrides another.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum TestStatus {
    #[default]
    Passed,
    Skipped,
    Failed,
}

/// What a case stands for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CaseKind {
    #[default]
    Test,
    /// Tests that the tool could not load or start.
    NotStarted,
    /// The test during which the tool was stopped. pytest writes it with no name and no result.
    Interrupted,
    /// This many failures, which only a suite's totals show.
    Totals(u32),
}

/// A `<testsuite>` or `<testsuites>` that is being read.
#[derive(Default)]
struct Suite {
    name: String,
    claimed_tests: Option<u64>,
    claimed_failures: u64,
    /// The failures that its cases, and the suites within it, account for.
    shown_failures: u64,
    /// Its own cases, without those of the suites within it.
    cases: Vec<TestCase>,
}

/// A `<testcase>` that is being read.
#[derive(Default)]
struct OpenCase {
    case: TestCase,
    /// The `message` and the text of each element that gave the case its status.
    details: Vec<(String, String)>,
    /// The `type` of the last such element.
    fault_type: String,
    /// What the test printed.
    printed: String,
    /// Its failures and errors, with those of tries that were repeated.
    faults: u64,
    /// Whether it stands for a failure outside any `<testcase>`, and ends with that.
    is_stray: bool,
}

/// Where the text of the present element belongs.
#[derive(Clone, Copy, Default)]
enum Sink {
    #[default]
    Nowhere,
    Details,
    Printed,
}

#[derive(Default)]
struct Parser {
    tests: Tests,
    suites: Vec<Suite>,
    open: Option<OpenCase>,
    sink: Sink,
    /// The cases, failures and suites so far.
    items: usize,
}

pub(super) fn read(text: &str) -> Result<Tests, String> {
    let mut parser = Parser::default();
    walk_xml(text, &["testsuites", "testsuite"], |part| {
        match part {
            Xml::Open(element) => parser.open(element)?,
            Xml::Text(text) => parser.text(text),
            Xml::Close(name) => parser.close(name),
        }
        Ok(())
    })?;
    Ok(parser.tests)
}

impl Tests {
    pub fn merge(&mut self, other: Self) {
        other.cases.into_iter().for_each(|case| self.push(case));
    }

    pub fn any_ran(&self) -> bool {
        self.passed > 0 || self.failed > 0
    }

    /// Why the report holds only some of the tests, given the tool's exit status.
    pub fn unfinished(&self, status: i64) -> Option<String> {
        self.cases.iter().find_map(|case| match case.kind {
            CaseKind::Interrupted => Some("the tool was interrupted".to_owned()),
            // With an exit status of 0 or 1, the tool was told to count this as an ordinary failure and to go on.
            CaseKind::NotStarted if status > 1 => {
                Some(format!("{}: {}", case.name, case.message.lines().next().unwrap_or_default()))
            }
            CaseKind::Test | CaseKind::NotStarted | CaseKind::Totals(_) => None,
        })
    }

    fn push(&mut self, case: TestCase) {
        let total = match case.status {
            TestStatus::Passed => &mut self.passed,
            TestStatus::Skipped => &mut self.skipped,
            TestStatus::Failed => &mut self.failed,
        };
        *total = total.saturating_add(if let CaseKind::Totals(count) = case.kind { count } else { 1 });
        self.cases.push(case);
    }
}

impl Parser {
    fn open(&mut self, element: &BytesStart) -> Result<(), String> {
        let name = element.local_name().into_inner();
        self.items += usize::from(matches!(name, "testcase" | "testsuite" | "failure" | "error" | "skipped"));
        if self.items > ITEMS_MAX {
            return Err(format!("it has more than {ITEMS_MAX} tests, suites and failures"));
        }
        match name {
            "testsuites" | "testsuite" => self.suites.push(Suite::new(element)?),
            "testcase" => {
                self.close_case();
                self.open = Some(OpenCase::new(element)?);
            }
            "failure" | "error" => {
                let open = self.open.get_or_insert_with(OpenCase::stray);
                open.faults += 1;
                self.sink = open.mark(TestStatus::Failed, element)?;
            }
            _ => {
                let Some(open) = &mut self.open else { return Ok(()) };
                match name {
                    "skipped" => self.sink = open.mark(TestStatus::Skipped, element)?,
                    "flakyFailure" | "flakyError" | "rerunFailure" | "rerunError" => open.faults += 1,
                    "system-out" | "system-err" => self.sink = Sink::Printed,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn text(&mut self, text: &str) {
        let Some(open) = &mut self.open else { return };
        match (self.sink, open.details.last_mut()) {
            (Sink::Details, Some((_, body))) => *body += text,
            (Sink::Printed, _) => open.printed += text,
            (Sink::Details | Sink::Nowhere, _) => {}
        }
    }

    fn close(&mut self, name: &str) {
        self.sink = Sink::Nowhere;
        match name {
            "testsuites" | "testsuite" => self.close_suite(),
            "testcase" => self.close_case(),
            "failure" | "error" if self.open.as_ref().is_some_and(|open| open.is_stray) => self.close_case(),
            _ => {}
        }
    }

    fn close_case(&mut self) {
        let (Some(open), Some(suite)) = (self.open.take(), self.suites.last_mut()) else { return };
        let faults = open.faults;
        let case = open.finish();
        let shown = faults.max(u64::from(case.status == TestStatus::Failed));
        suite.shown_failures = suite.shown_failures.saturating_add(shown);
        suite.cases.push(case);
    }

    fn close_suite(&mut self) {
        let Some(mut suite) = self.suites.pop() else { return };
        for case in suite.take_final_cases() {
            self.tests.push(case);
        }
        let unshown = suite.claimed_failures.saturating_sub(suite.shown_failures);
        if let Some(outer) = self.suites.last_mut() {
            outer.shown_failures =
                outer.shown_failures.saturating_add(suite.shown_failures.max(suite.claimed_failures));
        }
        if unshown > 0 {
            self.tests.push(TestCase {
                name: if suite.name.is_empty() { "(outside any test)".into() } else { suite.name },
                status: TestStatus::Failed,
                message: format!("failures or errors that only the suite's totals show: {unshown}"),
                kind: CaseKind::Totals(unshown.try_into().unwrap_or(u32::MAX)),
                ..TestCase::default()
            });
        }
    }
}

impl Suite {
    fn new(element: &BytesStart) -> Result<Self, String> {
        let failures = count(element, "failures")?.unwrap_or(0);
        let errors = count(element, "errors")?.unwrap_or(0);
        Ok(Self {
            name: attribute(element, "name")?.unwrap_or_default(),
            claimed_tests: count(element, "tests")?,
            claimed_failures: failures.saturating_add(errors),
            ..Self::default()
        })
    }

    /// One case for each test. pytest writes every try that it repeated as a case with no result, which
    /// reads as a pass. Other tools let two tests share a name, and count both in the suite's total.
    fn take_final_cases(&mut self) -> Vec<TestCase> {
        let cases = std::mem::take(&mut self.cases);
        let lists_tries =
            self.name == "pytest" || self.claimed_tests.is_some_and(|tests| tests < cases.len() as u64);
        if !lists_tries && self.claimed_tests.is_some() {
            return cases;
        }
        let mut kept: Vec<TestCase> = Vec::new();
        let mut latest = HashMap::new();
        for case in cases {
            if let Entry::Occupied(at) = latest.entry((case.class.clone(), case.name.clone())) {
                let earlier: &mut TestCase = &mut kept[*at.get()];
                // Without a total to go by, only a pass and a failure of one name are taken for one test.
                let disagree = (earlier.status == TestStatus::Failed) != (case.status == TestStatus::Failed);
                if lists_tries || disagree {
                    if case.status > earlier.status {
                        *earlier = case;
                    }
                    continue;
                }
            }
            latest.insert((case.class.clone(), case.name.clone()), kept.len());
            kept.push(case);
        }
        kept
    }
}

impl OpenCase {
    fn new(element: &BytesStart) -> Result<Self, String> {
        let status =
            match (attribute(element, "status")?.as_deref(), attribute(element, "result")?.as_deref()) {
                (Some("fail" | "failed" | "failure" | "error"), _) => TestStatus::Failed,
                (Some("notrun" | "disabled" | "skipped"), _) | (_, Some("skipped")) => TestStatus::Skipped,
                _ => TestStatus::Passed,
            };
        let name = attribute(element, "name")?.unwrap_or_default();
        let class = attribute(element, "classname")?.unwrap_or_default();
        Ok(Self { case: TestCase { name, class, status, ..TestCase::default() }, ..Self::default() })
    }

    fn stray() -> Self {
        let case = TestCase { name: "(outside any test)".into(), ..TestCase::default() };
        Self { case, is_stray: true, ..Self::default() }
    }

    /// Takes a status from `element`, unless the case has a worse one.
    fn mark(&mut self, status: TestStatus, element: &BytesStart) -> Result<Sink, String> {
        if status < self.case.status {
            return Ok(Sink::Nowhere);
        }
        if status > self.case.status {
            self.details.clear();
        }
        self.case.status = status;
        self.details.push((attribute(element, "message")?.unwrap_or_default(), String::new()));
        self.fault_type = attribute(element, "type")?.unwrap_or_default();
        Ok(Sink::Details)
    }

    fn finish(self) -> TestCase {
        let Self { mut case, details, fault_type, printed, .. } = self;
        if case.name.is_empty() && case.status == TestStatus::Passed {
            let name = "(unnamed)".into();
            let message = "the tool stopped before this test had a result".into();
            return TestCase {
                name,
                status: TestStatus::Failed,
                message,
                kind: CaseKind::Interrupted,
                ..case
            };
        }
        let headline = details.first().map_or("", |(message, _)| message);
        let could_not_start = match case.status {
            TestStatus::Skipped => CTEST_NOT_RUN.iter().any(|start| headline.starts_with(start)),
            TestStatus::Failed => PYTEST_STOPPED.contains(&headline),
            TestStatus::Passed => false,
        };
        if could_not_start {
            case.status = TestStatus::Failed;
            case.kind = CaseKind::NotStarted;
        }

        let mut parts = Vec::new();
        for (message, body) in &details {
            if !body.trim().starts_with(message.trim()) {
                parts.push(message.trim());
            }
            parts.push(body.trim());
        }
        // CTest gives the cause only as the test's output, and nextest a timeout only as the type.
        if case.status == TestStatus::Failed && details.iter().all(|(_, body)| body.trim().is_empty()) {
            if headline.is_empty() {
                parts.push(&fault_type);
            }
            parts.push(printed.trim());
        }
        parts.retain(|part| !part.is_empty());
        case.message = shortened(&parts.join("\n"));
        case
    }
}
