//! Cobertura and LCOV, as the percentage of lines that ran.

use std::{collections::HashMap, iter::repeat};

use super::{Xml, attribute, walk_xml};

pub(super) fn read_cobertura(text: &str) -> Result<f64, String> {
    let mut coverage = None;
    walk_xml(text, &["coverage"], |part| {
        if let Xml::Open(root) = part
            && root.local_name().into_inner() == "coverage"
        {
            let number = |name| attribute(root, name).map(|text| text?.parse::<f64>().ok());
            coverage = match (number("lines-covered")?, number("lines-valid")?) {
                (Some(covered), Some(lines)) => Some(percent(covered, lines)),
                _ => number("line-rate")?.map(|rate| percent(rate, 1.0)),
            };
        }
        Ok(())
    })?;
    let plausible = coverage.filter(|percent| (0.0..=100.0).contains(percent));
    plausible.ok_or_else(|| "<coverage> has no `line-rate` between 0 and 1".into())
}

/// Reads only the `DA` lines, which every version of the format writes alike.
pub(super) fn read_lcov(text: &str) -> Result<f64, String> {
    let mut has_run: HashMap<(&str, &str), bool> = HashMap::new();
    let mut source = None;
    let lines = text.lines().zip(1..).flat_map(|(line, number)| line.split('\r').zip(repeat(number)));
    for (line, number) in lines {
        if let Some(path) = line.strip_prefix("SF:") {
            source = Some(path);
        } else if let Some(counts) = line.strip_prefix("DA:") {
            let mut fields = counts.split(',');
            let place = source.zip(fields.next());
            let hits = fields.next().and_then(|hits| hits.trim().parse::<f64>().ok());
            let (place, hits) = place.zip(hits).ok_or_else(|| format!("line {number} is malformed"))?;
            *has_run.entry(place).or_default() |= hits > 0.0;
        }
    }
    if !text.trim_end().ends_with("end_of_record") {
        return Err("it does not end with `end_of_record`".into());
    }
    Ok(percent(has_run.values().filter(|ran| **ran).count() as f64, has_run.len() as f64))
}

/// To two places, rounded down so that a gate is never passed by rounding. Nothing measured is 0.
pub(in crate::engine::runner) fn percent(part: f64, whole: f64) -> f64 {
    // 0.57 * 10,000 is a hair under 5,700 in binary.
    const HAIR: f64 = 1e-9;
    if whole == 0.0 { 0.0 } else { (part * 10_000.0 / whole + HAIR).floor() / 100.0 }
}
