//! Reads the reports that tools write, so that a gate rests on what was measured.

mod coverage;
mod junit;
mod sarif;

use quick_xml::{Reader, XmlVersion, events::BytesStart, events::Event};
use serde_json::Value;

pub(super) use coverage::percent;

use crate::contract::Report;
use crate::value::{DEPTH_MAX, decode, to_value};

/// The longest message kept for one test or finding. The stored report has the rest.
const MESSAGE_CHARS_MAX: usize = 2000;

/// The value that a report gives its job's output, or why it is unreadable.
pub fn read(format: Report, bytes: &[u8]) -> Result<Value, String> {
    let text = decode(bytes).map_err(|error| error.to_string())?;
    match format {
        Report::Junit => junit::read(&text).map(|tests| to_value(&tests)),
        Report::Cobertura => coverage::read_cobertura(&text).map(Value::from),
        Report::Lcov => coverage::read_lcov(&text).map(Value::from),
        Report::Sarif => sarif::read(&text).map(|findings| to_value(&findings)),
    }
}

enum Xml<'x> {
    Open(&'x BytesStart<'x>),
    Text(&'x str),
    Close(&'x str),
}

/// Visits a whole document whose root is one of `roots`. One that a crash cut short is an error.
fn walk_xml(
    text: &str,
    roots: &[&str],
    mut visit: impl FnMut(Xml) -> Result<(), String>,
) -> Result<(), String> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut depth, mut has_root) = (0, false);
    loop {
        let event = reader.read_event();
        match event.map_err(|cause| format!("at byte {}: {cause}", reader.error_position()))? {
            Event::Start(element) => {
                let name = element.local_name().into_inner();
                if depth == 0 && !roots.contains(&name) {
                    return Err(format!("it starts with <{name}>, not <{}>", roots[0]));
                }
                if depth == DEPTH_MAX {
                    return Err(format!("it nests deeper than {DEPTH_MAX} levels"));
                }
                (depth, has_root) = (depth + 1, true);
                visit(Xml::Open(&element))?;
            }
            Event::End(element) => {
                depth -= 1;
                visit(Xml::Close(element.local_name().into_inner()))?;
            }
            Event::Text(text) => visit(Xml::Text(&text))?,
            Event::CData(text) => visit(Xml::Text(&text))?,
            Event::GeneralRef(name) => {
                let written = format!("&{};", &*name);
                visit(Xml::Text(quick_xml::escape::unescape(&written).as_deref().unwrap_or(&written)))?;
            }
            Event::Eof if depth > 0 => return Err("it ends in the middle of an element".into()),
            Event::Eof if !has_root => return Err(format!("it has no <{}>", roots[0])),
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

fn attribute(element: &BytesStart, name: &str) -> Result<Option<String>, String> {
    let found = element.try_get_attribute(name).map_err(|cause| cause.to_string())?;
    let value = found.map(|found| found.normalized_value(XmlVersion::Implicit1_0).map(String::from));
    value.transpose().map_err(|cause| cause.to_string())
}

fn shortened(message: &str) -> String {
    message.trim().chars().take(MESSAGE_CHARS_MAX).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn value(format: Report, text: &str) -> Value {
        read(format, text.as_bytes()).unwrap()
    }

    #[test]
    fn cases_are_counted_and_the_totals_that_a_suite_claims_are_not() {
        let report = r#"<testsuites tests="9" failures="0"><testsuite><testsuite>
            <testcase name="a" classname="c"><flakyFailure message="once"/></testcase>
            <testcase name="b"><error>1 &lt; <![CDATA[2]]></error><skipped/></testcase>
            <testcase name="c" status="notrun"/></testsuite></testsuite></testsuites>"#;
        let cases = json!([
            {"name": "a", "class": "c", "status": "passed"},
            {"name": "b", "class": "", "status": "failed", "message": "1 < 2"},
            {"name": "c", "class": "", "status": "skipped"},
        ]);
        assert_eq!(
            value(Report::Junit, report),
            json!({"passed": 1, "failed": 1, "skipped": 1, "cases": cases})
        );
    }

    #[test]
    fn an_error_outside_any_case_is_a_failure() {
        let report = r#"<testsuite name="s"><error message="setup died"/></testsuite>"#;
        assert_eq!(value(Report::Junit, report)["failed"], 1);
    }

    #[test]
    fn a_line_that_two_records_mention_counts_once() {
        let report =
            "SF:a\r\nDA:1,0\r\nDA:2,0\r\nend_of_record\r\nSF:a\nFNL:0,1\nDA:1,3,abc\nend_of_record\n";
        assert_eq!(value(Report::Lcov, report), 50.0);
        assert_eq!(value(Report::Lcov, &report.replace('\n', "\r")), 50.0);
    }

    #[test]
    fn coverage_is_never_rounded_up_to_a_threshold() {
        let report = r#"<coverage line-rate="0.8" lines-covered="79999" lines-valid="100000"/>"#;
        assert_eq!(value(Report::Cobertura, report), 79.99);
        assert_eq!(value(Report::Cobertura, r#"<coverage line-rate="0.57"/>"#), 57.0);
        assert_eq!(
            value(Report::Cobertura, r#"<coverage line-rate="1" lines-valid="0" lines-covered="0"/>"#),
            0.0
        );
    }

    #[test]
    fn a_finding_takes_its_level_from_its_rule_and_a_suppressed_one_is_left_out() {
        let report = json!({"runs": [{
            "tool": {"driver": {"rules": [{"id": "R1", "defaultConfiguration": {"level": "error"}}]}},
            "results": [
                {"ruleId": "R1"}, {"ruleIndex": 0.0}, {"ruleId": "R2"}, {"ruleId": "R1", "kind": "pass"},
                {"ruleId": "R1", "suppressions": [{"kind": "inSource"}]},
            ],
        }]});
        let findings = value(Report::Sarif, &report.to_string());
        assert_eq!([&findings["error"], &findings["warning"], &findings["total"]], [2, 1, 3]);
    }

    #[test]
    fn a_report_that_is_empty_cut_short_or_of_another_format_is_unreadable() {
        let unreadable = [
            (Report::Junit, r#"<testsuite><testcase name="a"/>"#),
            (Report::Junit, "<coverage/>"),
            (Report::Cobertura, r#"<coverage line-rate="NaN"/>"#),
            (Report::Lcov, "SF:a\nDA:1,1\n"),
            (Report::Sarif, r#"{"runs": []}"#),
            (
                Report::Sarif,
                r#"{"runs": [{"results": [], "invocations": [{"executionSuccessful": false}]}]}"#,
            ),
        ];
        for (format, text) in unreadable.into_iter().chain(Report::ALL.iter().map(|format| (*format, ""))) {
            assert!(read(format, text.as_bytes()).is_err(), "{format}: {text}");
        }
    }
}
