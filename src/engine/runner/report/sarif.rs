//! SARIF 2.1: the findings of a static analyser, by level.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use super::shortened;

#[derive(Serialize)]
pub(super) struct Findings {
    error: usize,
    warning: usize,
    note: usize,
    total: usize,
    results: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    rule: String,
    level: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
}

pub(super) fn read(text: &str) -> Result<Findings, String> {
    let log: Value = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
    if items(&log["runs"]).is_empty() {
        return Err("it has no `runs`".into());
    }
    let mut results = Vec::new();
    for run in items(&log["runs"]) {
        // An analyser that gave up has found nothing, which must not pass for clean code.
        let gave_up = items(&run["invocations"]).iter().any(|call| call["executionSuccessful"] == false);
        if gave_up || !run["results"].is_array() {
            return Err("it says that the analysis did not complete".into());
        }
        let rules = items(&run["tool"]["driver"]["rules"]);
        let extensions = items(&run["tool"]["extensions"]).iter().flat_map(|pack| items(&pack["rules"]));
        let by_id: HashMap<_, _> =
            extensions.chain(rules).filter_map(|rule| Some((rule["id"].as_str()?, rule))).collect();
        for result in items(&run["results"]).iter().filter(|result| stands(result)) {
            let id = result["ruleId"].as_str().or(result["rule"]["id"].as_str());
            let by_index = || rules.get(usize::try_from(whole(&result["ruleIndex"])?).ok()?);
            let rule = id.and_then(|id| by_id.get(id).copied()).or_else(by_index).unwrap_or(&Value::Null);
            results.push(finding(result, id, rule));
        }
    }
    let count = |level| results.iter().filter(|finding| finding.level == level).count();
    Ok(Findings {
        error: count("error"),
        warning: count("warning"),
        note: count("note"),
        total: results.len(),
        results,
    })
}

/// Whether a result is a fault that nobody has suppressed or fixed.
fn stands(result: &Value) -> bool {
    let accepted = |suppression: &Value| suppression["status"].as_str().is_none_or(|s| s == "accepted");
    !matches!(result["kind"].as_str(), Some("pass" | "notApplicable"))
        && result["baselineState"] != "absent"
        && !items(&result["suppressions"]).iter().any(accepted)
}

fn finding(result: &Value, id: Option<&str>, rule: &Value) -> Finding {
    let is_fault = result["kind"].as_str().is_none_or(|kind| kind == "fail");
    let usual = if is_fault { rule["defaultConfiguration"]["level"].as_str() } else { Some("none") };
    let place = &result["locations"][0]["physicalLocation"];
    Finding {
        rule: id.or(rule["id"].as_str()).unwrap_or_default().to_owned(),
        level: match result["level"].as_str().or(usual) {
            Some("error") => "error",
            Some("note" | "none") => "note",
            _ => "warning",
        },
        message: shortened(result["message"]["text"].as_str().unwrap_or_default()),
        file: place["artifactLocation"]["uri"].as_str().map(String::from),
        line: whole(&place["region"]["startLine"]),
    }
}

/// Tools that pass a report on may have turned `7` into `7.0` or `"7"`.
fn whole(number: &Value) -> Option<u64> {
    let number = number.as_f64().or_else(|| number.as_str()?.parse().ok())?;
    (number >= 0.0).then_some(number as u64)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
