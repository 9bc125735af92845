//! SARIF 2.1: the findings of a static analyser, by level. Section numbers are the specification's.

use std::{collections::HashMap, path::PathBuf};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{ITEMS_MAX, relative, shortened};
use crate::value::footprint;

/// The rule of a finding that says that the tool could not analyse something, if the tool names none.
const NOTIFICATION_RULE: &str = "tool-error";
/// The most bases that a URI is resolved through. It ends a loop of them.
const BASES_MAX: usize = 16;
/// Where the filling of a message's placeholders stops, since each may repeat a long argument.
const FILLED_BYTES_MAX: usize = 16 << 10;

#[derive(Default, Serialize)]
pub(super) struct SarifFindings {
    pub error: usize,
    warning: usize,
    note: usize,
    pub total: usize,
    results: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    rule: String,
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    Warning,
    Note,
}

/// A report, of which only one result at a time is built as a [`Value`], since real ones are large.
#[derive(Deserialize)]
struct SarifLog<'t> {
    #[serde(borrow)]
    runs: Option<Vec<HashMap<String, &'t RawValue>>>,
}

/// The descriptors of one kind in a run: its rules, or its notifications.
struct Descriptors<'r> {
    run: &'r Value,
    /// The key of the descriptors in each component of the tool.
    kind: &'static str,
    /// The driver, then the extensions.
    components: Vec<&'r Value>,
    /// The places of the descriptors with each id or GUID.
    by_name: HashMap<&'r str, Vec<DescriptorIndex>>,
    /// The levels that an invocation, by its index, gave to descriptors.
    overrides: HashMap<(usize, DescriptorIndex), &'r Value>,
}

/// A descriptor's component, and its index there.
type DescriptorIndex = (usize, usize);

/// Paths in the findings are made relative to the first of `roots` that holds them.
pub(super) fn read(text: &str, roots: &[PathBuf]) -> Result<SarifFindings, String> {
    let log: SarifLog = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
    let runs = log.runs.filter(|runs| !runs.is_empty()).ok_or("it has no `runs`")?;
    let mut findings = SarifFindings::default();
    for parts in runs {
        let run = &mut Value::Null;
        for key in ["tool", "invocations", "artifacts", "originalUriBaseIds", "properties"] {
            if let Some(part) = parts.get(key) {
                run[key] = build(part)?;
            }
        }
        let results = parts.get("results").and_then(|list| Vec::<&RawValue>::deserialize(*list).ok());
        let errors = tool_errors(run, roots);
        // An analyser that gave up has found nothing, which must not pass for clean code.
        let gave_up = items(&run["invocations"]).iter().any(|call| call["executionSuccessful"] == false);
        let Some(results) = results.filter(|_| !gave_up) else {
            let cause = errors.first().map(Finding::as_cause).unwrap_or_default();
            return Err(format!("it says that the analysis did not complete{cause}"));
        };
        if findings.total + results.len() > ITEMS_MAX {
            return Err(format!("it has more than {ITEMS_MAX} results"));
        }
        // bandit lists its metrics by file, and succeeds when it was given none.
        let metrics = run["properties"]["metrics"].as_object();
        if errors.is_empty() && metrics.is_some_and(|files| files.len() == 1 && files.contains_key("_totals"))
        {
            return Err("it says that no file was analysed".into());
        }
        let rules = Descriptors::new(run, "rules", "ruleConfigurationOverrides");
        for result in results {
            let result = build(result)?;
            if stands(&result) {
                findings.push(rules.result(&result, roots));
            }
        }
        errors.into_iter().for_each(|error| findings.push(error));
    }
    Ok(findings)
}

impl SarifFindings {
    pub fn merge(&mut self, other: Self) {
        other.results.into_iter().for_each(|finding| self.push(finding));
    }

    fn push(&mut self, finding: Finding) {
        match finding.level {
            Level::Error => self.error += 1,
            Level::Warning => self.warning += 1,
            Level::Note => self.note += 1,
        }
        self.total += 1;
        self.results.push(finding);
    }
}

impl Finding {
    /// The finding as the end of a sentence.
    fn as_cause(&self) -> String {
        let headline = self.message.lines().next().unwrap_or_default();
        match &self.file {
            Some(file) => format!(": {file}: {headline}"),
            None => format!(": {headline}"),
        }
    }
}

fn build(part: &RawValue) -> Result<Value, String> {
    footprint::check_json(part.get().as_bytes()).map_err(|error| error.message().to_owned())?;
    serde_json::from_str(part.get()).map_err(|cause| cause.to_string())
}

/// The notifications at the level `error`. Each says that something was not analysed (3.20.21).
fn tool_errors(run: &Value, roots: &[PathBuf]) -> Vec<Finding> {
    let catalog = Descriptors::new(run, "notifications", "notificationConfigurationOverrides");
    let mut errors = Vec::new();
    for (index, invocation) in items(&run["invocations"]).iter().enumerate() {
        for key in ["toolExecutionNotifications", "toolConfigurationNotifications"] {
            for notification in items(&invocation[key]) {
                let reference = &notification["descriptor"];
                let id = reference["id"].as_str();
                let place = catalog.find(reference, id, whole(&reference["index"]));
                let mut finding = catalog.finding(notification, id, place, Some(index), roots);
                if finding.rule.is_empty() {
                    finding.rule = NOTIFICATION_RULE.into();
                }
                if finding.level == Level::Error {
                    errors.push(finding);
                }
            }
        }
    }
    errors
}

/// Whether a result is a fault that nobody has suppressed or fixed.
fn stands(result: &Value) -> bool {
    let accepted = |suppression: &Value| suppression["status"].as_str().is_none_or(|s| s == "accepted");
    !matches!(result["kind"].as_str(), Some("pass" | "notApplicable"))
        && result["baselineState"] != "absent"
        && !items(&result["suppressions"]).iter().any(accepted)
}

impl<'r> Descriptors<'r> {
    fn new(run: &'r Value, kind: &'static str, overrides_key: &str) -> Self {
        let components: Vec<_> =
            [&run["tool"]["driver"]].into_iter().chain(items(&run["tool"]["extensions"])).collect();
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (at, component) in components.iter().enumerate() {
            for (index, descriptor) in items(&component[kind]).iter().enumerate() {
                for name in ["id", "guid"].iter().filter_map(|key| descriptor[key].as_str()) {
                    by_name.entry(name).or_default().push((at, index));
                }
            }
        }
        let mut catalog = Self { run, kind, components, by_name, overrides: HashMap::new() };
        for (index, invocation) in items(&run["invocations"]).iter().enumerate() {
            for change in items(&invocation[overrides_key]) {
                let reference = &change["descriptor"];
                let level = &change["configuration"]["level"];
                if level.is_string()
                    && let Some(place) =
                        catalog.find(reference, reference["id"].as_str(), whole(&reference["index"]))
                {
                    catalog.overrides.insert((index, place), level);
                }
            }
        }
        catalog
    }

    fn result(&self, result: &Value, roots: &[PathBuf]) -> Finding {
        let reference = &result["rule"];
        let id = result["ruleId"].as_str().or(reference["id"].as_str());
        let index = whole(&reference["index"]).or(whole(&result["ruleIndex"]));
        let invocation = match whole(&result["provenance"]["invocationIndex"]) {
            Some(index) => Some(index),
            // A run's only invocation need not be named (3.48.6).
            None if items(&self.run["invocations"]).len() == 1 => Some(0),
            None => None,
        };
        self.finding(result, id, self.find(reference, id, index), invocation, roots)
    }

    /// The descriptor that a reference leads to: by its index, else its GUID, else its id (3.52.3).
    fn find(&self, reference: &Value, id: Option<&str>, index: Option<usize>) -> Option<DescriptorIndex> {
        let component = self.component(&reference["toolComponent"]);
        if let Some(index) = index {
            let place = (component.unwrap_or(0), index);
            let found = self.descriptor(place);
            // Some tools give an index into another list, which the id beside it shows.
            let fits = match (id, found["id"].as_str()) {
                (Some(id), Some(found)) => lineage(id).any(|name| name == found),
                _ => found.is_object(),
            };
            if fits {
                return Some(place);
            }
        }
        let names = reference["guid"].as_str().into_iter().chain(id.into_iter().flat_map(lineage));
        let mut places = names.filter_map(|name| self.by_name.get(name)).flatten().copied();
        places.find(|(at, _)| component.is_none_or(|component| component == *at))
    }

    /// The component that a reference names, if it names one (3.54.2).
    fn component(&self, reference: &Value) -> Option<usize> {
        if let Some(index) = whole(&reference["index"]) {
            return index.checked_add(1);
        }
        let key = ["guid", "name"].into_iter().find(|key| reference[key].is_string())?;
        self.components.iter().position(|component| component[key] == reference[key])
    }

    fn descriptor(&self, (component, index): DescriptorIndex) -> &'r Value {
        self.components.get(component).map_or(&Value::Null, |component| &component[self.kind][index])
    }

    /// A result or a notification, with what it leaves to its descriptor filled in (3.27.10, 3.11.7).
    fn finding(
        &self,
        item: &Value,
        id: Option<&str>,
        place: Option<DescriptorIndex>,
        invocation: Option<usize>,
        roots: &[PathBuf],
    ) -> Finding {
        let descriptor = place.map_or(&Value::Null, |place| self.descriptor(place));
        let level = if let Some(level) = item["level"].as_str() {
            Some(level)
        } else if item["kind"].as_str().is_some_and(|kind| kind != "fail") {
            Some("none")
        } else if let Some(level) = invocation.zip(place).and_then(|key| self.overrides.get(&key)) {
            level.as_str()
        } else {
            descriptor["defaultConfiguration"]["level"].as_str()
        };
        let component = self.components[place.map_or(0, |(component, _)| component)];
        let location = &item["locations"][0]["physicalLocation"];
        Finding {
            rule: id.or(descriptor["id"].as_str()).unwrap_or_default().to_owned(),
            level: match level {
                Some("error") => Level::Error,
                Some("note" | "none") => Level::Note,
                _ => Level::Warning,
            },
            message: shortened(&message(&item["message"], descriptor, component)),
            file: path(self.run, &location["artifactLocation"], roots),
            line: whole(&location["region"]["startLine"]).map(|line| line as u64),
        }
    }
}

/// A hierarchical id, then each shorter one that it refines: `a/b/c`, `a/b`, `a`.
fn lineage(id: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(id), |id| Some(id.rsplit_once('/')?.0))
}

/// A message's text, or the one that its `id` names, with its arguments in place (3.11.5).
fn message(message: &Value, descriptor: &Value, component: &Value) -> String {
    let id = message["id"].as_str().unwrap_or_default();
    let sources = [message, &descriptor["messageStrings"][id], &component["globalMessageStrings"][id]];
    let mut rest = sources.iter().find_map(|source| source["text"].as_str()).unwrap_or(id);
    // Tools that use no placeholders quote code without doubling its braces.
    if message["text"].is_string() && message["arguments"].is_null() {
        return rest.to_owned();
    }
    let mut filled = String::new();
    while let Some(start) = rest.find(['{', '}'])
        && filled.len() < FILLED_BYTES_MAX
    {
        filled += &rest[..start];
        let (brace, after) = rest[start..].split_at(1);
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        let argument =
            after[..digits].parse().ok().and_then(|index: usize| message["arguments"][index].as_str());
        match (argument, after[digits..].strip_prefix('}')) {
            (Some(argument), Some(after)) if brace == "{" => {
                filled += argument;
                rest = after;
            }
            _ => {
                filled += brace;
                rest = after.strip_prefix(brace).unwrap_or(after);
            }
        }
    }
    filled + rest
}

/// The file that a location names, through the run's artifacts and bases (3.4.4, 3.4.5).
fn path(run: &Value, location: &Value, roots: &[PathBuf]) -> Option<String> {
    let mut location = location;
    if location["uri"].is_null() {
        location = &run["artifacts"][whole(&location["index"])?]["location"];
    }
    let mut uri = location["uri"].as_str()?.to_owned();
    for _ in 0..BASES_MAX {
        let Some(base) = location["uriBaseId"].as_str().filter(|_| !is_absolute(&uri)) else { break };
        location = &run["originalUriBaseIds"][base];
        let Some(folder) = location["uri"].as_str() else { break };
        let whole = format!("{}/{uri}", folder.trim_end_matches('/'));
        // A base elsewhere, as in a container, says less than the path from it does.
        if is_absolute(&whole) && is_absolute(relative(&decoded(&whole), roots)) {
            break;
        }
        uri = whole;
    }
    let path = decoded(&uri);
    // A worker's folder is known only from the report.
    let workdir = run["invocations"][0]["workingDirectory"]["uri"].as_str().map(decoded).map(PathBuf::from);
    let workdir = workdir.filter(|folder| folder.is_absolute());
    Some(relative(relative(&path, roots), workdir.as_slice()).to_owned())
}

fn is_absolute(uri: &str) -> bool {
    uri.starts_with('/') || uri.starts_with("file:") || uri.contains("://")
}

/// A file's URI as a path. A URI of any other scheme stays as it is.
fn decoded(uri: &str) -> String {
    let path = ["file://localhost", "file://", "file:"].iter().find_map(|scheme| uri.strip_prefix(scheme));
    if path.is_none() && uri.contains("://") {
        return uri.to_owned();
    }
    percent_decode_str(path.unwrap_or(uri)).decode_utf8_lossy().into_owned()
}

/// Tools that pass a report on may have turned `7` into `7.0` or `"7"`.
fn whole(number: &Value) -> Option<usize> {
    let number = number.as_f64().or_else(|| number.as_str()?.parse().ok())?;
    (number >= 0.0).then_some(number as usize)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
