//! Cobertura, LCOV and JaCoCo, as the percentage of lines that ran.

use std::{
    collections::HashMap,
    iter::repeat,
    path::{Path, PathBuf},
};

use super::relative;
use super::xml::{Xml, attribute, count, walk_xml};

/// Whether each line ran, by source file and line number.
type LineHits = HashMap<String, HashMap<u64, bool>>;

/// What one report measured.
#[derive(Default)]
pub(super) struct Lines {
    files: LineHits,
    /// The report's own count of the lines that ran, and of all lines.
    totals: Option<(f64, f64)>,
    /// The report's own share of the lines that ran.
    rate: Option<f64>,
}

/// What all of a job's reports measured. A line counts once, and has run if any report says so.
#[derive(Default)]
pub(super) struct Coverage {
    files: LineHits,
    /// The totals of the reports that list no lines.
    unlisted: (f64, f64),
    reports: usize,
    /// The first report's own figure, which stands if there is no other report.
    stated: Option<f64>,
    /// Whether some report gives nothing but a rate, which cannot be weighed against another.
    has_bare_rate: bool,
}

impl Coverage {
    /// Adds the report at `path`.
    pub fn merge(&mut self, lines: Lines, path: &str, roots: &[PathBuf]) -> Result<(), String> {
        self.reports += 1;
        if self.reports == 1 {
            self.stated = lines.stated();
        }
        if lines.files.is_empty() {
            let (covered, all) = lines.totals.unwrap_or_default();
            self.unlisted = (self.unlisted.0 + covered, self.unlisted.1 + all);
            self.has_bare_rate |= lines.totals.is_none() && lines.rate.is_some();
        }
        if self.has_bare_rate && self.reports > 1 {
            return Err("it or an earlier report gives a rate but no lines, so they cannot be merged".into());
        }
        for (source, lines) in lines.files {
            let known = self.files.entry(locate(&source, path, roots)).or_default();
            for (number, has_run) in lines {
                *known.entry(number).or_default() |= has_run;
            }
        }
        Ok(())
    }

    pub fn percent(&self) -> f64 {
        if let (1, Some(stated)) = (self.reports, self.stated) {
            return stated;
        }
        let (mut covered, mut all) = self.unlisted;
        for has_run in self.files.values().flat_map(HashMap::values) {
            covered += f64::from(*has_run);
            all += 1.0;
        }
        percent(covered, all)
    }
}

impl Lines {
    fn add(&mut self, source: &str, number: u64, has_run: bool) {
        if !self.files.contains_key(source) {
            self.files.insert(source.to_owned(), HashMap::new());
        }
        if let Some(lines) = self.files.get_mut(source) {
            *lines.entry(number).or_default() |= has_run;
        }
    }

    fn stated(&self) -> Option<f64> {
        let (part, whole) = self.totals.or(self.rate.map(|rate| (rate, 1.0)))?;
        Some(percent(part, whole))
    }
}

/// One name for a source file, whichever report names it. The packages of one repository may each have
/// a `src/index.js`, so a relative path is looked for from the report's folder upwards.
fn locate(source: &str, report: &str, roots: &[PathBuf]) -> String {
    if Path::new(source).is_relative() {
        for folder in Path::new(report).ancestors().skip(1) {
            let path = folder.join(relative(source, &[]));
            if roots.iter().any(|root| root.join(&path).is_file()) {
                return path.to_string_lossy().into_owned();
            }
        }
    }
    relative(source, roots).to_owned()
}

pub(super) fn read_cobertura(text: &str) -> Result<Lines, String> {
    let mut lines = Lines::default();
    let mut folders: Vec<String> = Vec::new();
    let mut in_folder = false;
    let mut source = String::new();
    walk_xml(text, &["coverage"], |part| {
        match part {
            Xml::Open(element) => match element.local_name().into_inner() {
                "coverage" => {
                    if let (Some(covered), Some(all)) =
                        (count(element, "lines-covered")?, count(element, "lines-valid")?)
                    {
                        if covered > all {
                            return Err("it covers more lines than it has".into());
                        }
                        lines.totals = Some((covered as f64, all as f64));
                    }
                    lines.rate = attribute(element, "line-rate")?.and_then(|rate| rate.parse().ok());
                }
                "source" => {
                    folders.push(String::new());
                    in_folder = true;
                }
                "class" => source = under(&folders, &attribute(element, "filename")?.unwrap_or_default()),
                "line" => {
                    if let (Some(number), Some(hits)) = (count(element, "number")?, count(element, "hits")?) {
                        lines.add(&source, number, hits > 0);
                    }
                }
                _ => {}
            },
            Xml::Text(text) => {
                if in_folder && let Some(folder) = folders.last_mut() {
                    *folder += text;
                }
            }
            Xml::Close(_) => in_folder = false,
        }
        Ok(())
    })?;
    if !lines.stated().is_some_and(|percent| (0.0..=100.0).contains(&percent)) {
        return Err("<coverage> has no `line-rate` between 0 and 1".into());
    }
    Ok(lines)
}

/// The path of a file that Cobertura names from one of its `<source>` folders, without saying which.
fn under(folders: &[String], name: &str) -> String {
    let mut paths = folders.iter().map(|folder| Path::new(folder.trim()).join(name));
    let path = paths.clone().next();
    let path = if folders.len() > 1 { paths.find(|path| path.is_file()).or(path) } else { path };
    path.map_or_else(|| name.to_owned(), |path| path.to_string_lossy().into_owned())
}

/// Reads only the `DA` lines, which every version of the format writes alike.
pub(super) fn read_lcov(text: &str) -> Result<Lines, String> {
    let mut measured = Lines::default();
    let mut source = None;
    let lines = text.lines().zip(1..).flat_map(|(line, number)| line.split('\r').zip(repeat(number)));
    for (line, number) in lines {
        if let Some(path) = line.strip_prefix("SF:") {
            source = Some(path);
        } else if let Some(counts) = line.strip_prefix("DA:") {
            let mut fields = counts.split(',').map(|field| field.trim().parse::<f64>().ok());
            let (Some(source), Some(Some(place)), Some(Some(hits))) = (source, fields.next(), fields.next())
            else {
                return Err(format!("line {number} is malformed"));
            };
            measured.add(source, place as u64, hits > 0.0);
        }
    }
    if !text.trim_end().ends_with("end_of_record") {
        return Err("it does not end with `end_of_record`".into());
    }
    Ok(measured)
}

/// A line has run if any of its instructions has, as JaCoCo itself counts.
pub(super) fn read_jacoco(text: &str) -> Result<Lines, String> {
    let mut lines = Lines::default();
    let mut package = String::new();
    let mut source = String::new();
    let mut depth = 0;
    walk_xml(text, &["report"], |part| {
        let element = match part {
            Xml::Open(element) => element,
            Xml::Text(_) => return Ok(()),
            Xml::Close(_) => {
                depth -= 1;
                return Ok(());
            }
        };
        depth += 1;
        let number = |name| count(element, name)?.ok_or_else(|| format!("an element has no count `{name}`"));
        match element.local_name().into_inner() {
            "package" => package = attribute(element, "name")?.unwrap_or_default(),
            "sourcefile" => source = format!("{package}/{}", attribute(element, "name")?.unwrap_or_default()),
            "line" => lines.add(&source, number("nr")?, count(element, "ci")?.unwrap_or(0) > 0),
            // Every package, class and method has counters too. The report's own are its children.
            "counter" if depth == 2 && attribute(element, "type")?.as_deref() == Some("LINE") => {
                let covered = number("covered")? as f64;
                lines.totals = Some((covered, covered + number("missed")? as f64));
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(lines)
}

/// To two places, rounded down so that a gate is never passed by rounding. Nothing measured is 0.
pub(in crate::engine::runner) fn percent(part: f64, whole: f64) -> f64 {
    // 0.57 * 10,000 is slightly under 5,700 in binary.
    const HAIR: f64 = 1e-9;
    if whole == 0.0 { 0.0 } else { (part * 10_000.0 / whole + HAIR).floor() / 100.0 }
}
