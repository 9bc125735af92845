//! JUnit XML. The counts come from the cases, since tools disagree on what a suite's totals include.

use serde::Serialize;

use super::{Xml, attribute, shortened, walk_xml};

#[derive(Serialize)]
pub(super) struct Tests {
    passed: usize,
    failed: usize,
    skipped: usize,
    cases: Vec<Case>,
}

#[derive(Default, Serialize)]
struct Case {
    name: String,
    class: String,
    status: Status,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
}

/// In the order in which one overrides another.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    #[default]
    Passed,
    Skipped,
    Failed,
}

pub(super) fn read(text: &str) -> Result<Tests, String> {
    let mut cases: Vec<Case> = Vec::new();
    let (mut in_case, mut wants_text) = (false, false);
    walk_xml(text, &["testsuites", "testsuite"], |part| {
        match part {
            Xml::Open(element) if element.local_name().into_inner() == "testcase" => {
                let status = match attribute(element, "status")?.as_deref() {
                    Some("notrun" | "disabled" | "skipped") => Status::Skipped,
                    Some("fail" | "failed") => Status::Failed,
                    _ => Status::Passed,
                };
                let name = attribute(element, "name")?.unwrap_or_default();
                let class = attribute(element, "classname")?.unwrap_or_default();
                cases.push(Case { name, class, status, message: String::new() });
                in_case = true;
            }
            Xml::Open(element) => {
                let status = match element.local_name().into_inner() {
                    "failure" | "error" => Status::Failed,
                    "skipped" if in_case => Status::Skipped,
                    _ => return Ok(()),
                };
                if !in_case {
                    cases.push(Case { name: "(outside any test)".into(), ..Case::default() });
                }
                if let Some(case) = cases.last_mut().filter(|case| status >= case.status) {
                    case.status = status;
                    case.message = attribute(element, "message")?.unwrap_or_default();
                    wants_text = case.message.is_empty();
                }
            }
            Xml::Text(text) if wants_text => {
                cases.last_mut().into_iter().for_each(|case| case.message += text)
            }
            Xml::Text(_) => {}
            Xml::Close(name) => (in_case, wants_text) = (in_case && name != "testcase", false),
        }
        Ok(())
    })?;
    cases.iter_mut().for_each(|case| case.message = shortened(&case.message));
    let count = |status| cases.iter().filter(|case| case.status == status).count();
    Ok(Tests {
        passed: count(Status::Passed),
        failed: count(Status::Failed),
        skipped: count(Status::Skipped),
        cases,
    })
}
