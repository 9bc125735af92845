//! The `traceability` capability: which ids in a requirements document appear in a passing test.

use std::{
    collections::{HashMap, HashSet},
    fs,
};

use indexmap::IndexSet;
use regex::Regex;
use serde_json::{Value, json};

use super::{Call, CallError, report::percent};
use crate::value::{FileRef, decode};

const PATTERN_DEFAULT: &str = r"(?:REQ|NFR|FR|SR|US|AC)(?:-[A-Z]+)*-[0-9]+(?:[.-][0-9]+)*";

pub(super) fn trace(call: Call) -> Result<Value, CallError> {
    let file = call.inputs.get("requirements").and_then(FileRef::from_value);
    let (file, folder) = file.zip(call.folder).ok_or("`requirements` must be a file")?;
    let bytes =
        fs::read(folder.join(&file.path)).map_err(|cause| format!("cannot read {}: {cause}", file.path))?;
    let document = decode(&bytes)?;
    let pattern = call.inputs.get("pattern").and_then(Value::as_str).unwrap_or(PATTERN_DEFAULT);
    let required = ids_in(&document, &Regex::new(pattern)?);
    if required.is_empty() {
        return Err(format!("{} holds no id that matches `{pattern}`; set `pattern`", file.path).into());
    }

    let tests = call.inputs.get("tests").unwrap_or(&Value::Null);
    let suites = tests.as_array().map_or(std::slice::from_ref(tests), Vec::as_slice);
    let cases = suites.iter().filter_map(|suite| suite["cases"].as_array()).flatten();
    let is_named = named_by(&required, passing_names(&cases.collect::<Vec<_>>()).into_iter());
    let (covered, missing): (Vec<&str>, Vec<&str>) = required.iter().partition(|id| is_named[&words(id)]);
    let percent = percent(covered.len() as f64, required.len() as f64);
    Ok(json!({"required": required, "covered": covered, "missing": missing, "percent": percent}))
}

/// The names and classes of the tests that passed. A test that also failed, in another report or with
/// other parameters, vouches only for what the parameters of its passing cases name.
fn passing_names<'c>(cases: &[&'c Value]) -> Vec<&'c str> {
    let mut failed_tests = HashSet::new();
    let mut failed_cases = HashSet::new();
    for case in cases.iter().filter(|case| case["status"] == "failed") {
        let (class, test, parameters) = name_parts(case);
        failed_tests.insert((class, test));
        failed_cases.insert((class, test, parameters));
    }
    let mut names = Vec::new();
    for case in cases.iter().filter(|case| case["status"] == "passed") {
        let (class, test, parameters) = name_parts(case);
        if !failed_tests.contains(&(class, test)) {
            names.extend([class, test]);
        }
        if !failed_cases.contains(&(class, test, parameters)) {
            names.push(parameters);
        }
    }
    names
}

/// A case's class, its test's name, and what follows that: parameters, or the name of a subtest in Go.
fn name_parts(case: &Value) -> (&str, &str, &str) {
    let name = case["name"].as_str().unwrap_or_default();
    let (test, parameters) = name.split_at(name.find(['[', '(', '/']).unwrap_or(name.len()));
    (case["class"].as_str().unwrap_or_default(), test, parameters)
}

/// The matches that do not start inside a word, as `US-1` does in `BUS-1`.
fn ids_in<'d>(document: &'d str, pattern: &Regex) -> IndexSet<&'d str> {
    let starts_word = |at: usize| !document[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
    let found = pattern.find_iter(document).filter(|id| starts_word(id.start()));
    found.map(|id| id.as_str()).filter(|id| !words(id).is_empty()).collect()
}

/// For each id, as words, whether a name holds it. The longest id wins, so `req_1_2` is not also `REQ-1`.
fn named_by<'n>(ids: &IndexSet<&str>, names: impl Iterator<Item = &'n str>) -> HashMap<Vec<String>, bool> {
    let mut is_named: HashMap<_, _> = ids.iter().map(|id| (words(id), false)).collect();
    let longest = is_named.keys().map(Vec::len).max().unwrap_or(0);
    // A test's parameters, in brackets, never continue the id before them.
    for name in names.flat_map(|name| name.split(['[', '('])).map(words) {
        for start in 0..name.len() {
            let mut runs = (start + 1..=name.len().min(start + longest)).rev().map(|end| &name[start..end]);
            if let Some(named) =
                runs.find(|run| is_named.contains_key(*run)).and_then(|id| is_named.get_mut(id))
            {
                *named = true;
            }
        }
    }
    is_named
}

/// Splits so that `REQ-012`, `req_12` and `Req12` read alike.
fn words(text: &str) -> Vec<String> {
    let letters: Vec<char> = text.chars().collect();
    let joined = |a: &char, b: &char| {
        a.is_alphanumeric()
            && b.is_alphanumeric()
            && a.is_numeric() == b.is_numeric()
            && !(a.is_lowercase() && b.is_uppercase())
    };
    let runs = letters.chunk_by(joined).filter(|run| run[0].is_alphanumeric());
    runs.map(|run| String::from_iter(run).trim_start_matches('0').to_lowercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_with_any_failure_covers_nothing() {
        let cases = [
            ("req_1", "passed"),
            ("req_1", "failed"),
            ("req_2[a]", "passed"),
            ("req_2[b]", "failed"),
            ("TestReq3/a", "passed"),
            ("TestReq3", "failed"),
            ("each[REQ-4]", "passed"),
            ("each[REQ-5]", "failed"),
            ("req_6", "passed"),
        ];
        let cases = cases.map(|(name, status)| json!({"class": "c", "name": name, "status": status}));
        assert_eq!(passing_names(&cases.each_ref()), ["[a]", "/a", "[REQ-4]", "c", "req_6", ""]);
    }

    #[test]
    fn an_id_is_named_in_any_spelling_but_not_by_a_longer_one() {
        let document = "REQ-1, REQ-1.2, **REQ-007**, _FR-3_, REQ-4, REQ-4.1 and REQ-9. Take BUS-5.";
        let ids = ids_in(document, &Regex::new(PATTERN_DEFAULT).unwrap());
        assert_eq!(
            Vec::from_iter(ids.clone()),
            ["REQ-1", "REQ-1.2", "REQ-007", "FR-3", "REQ-4", "REQ-4.1", "REQ-9"]
        );

        let names = ["test_req_1_2_adds", "testReq7", "test_x[FR-3]", "test_req_4[1]", "test_req_90"];
        let is_named = named_by(&ids, names.into_iter());
        let missing: Vec<_> = ids.into_iter().filter(|id| !is_named[&words(id)]).collect();
        assert_eq!(missing, ["REQ-1", "REQ-4.1", "REQ-9"]);
    }
}
