//! A report in words and cells, the same for a terminal and a page, and as CSV.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::{Comparison, GateRate, LineupSummary, Report, Spread, Trial, Verdict};

/// Stands for a figure that was not measured.
pub(super) const NONE: &str = "-";

/// Plain text in rows. Whoever shows it escapes it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table {
    pub title: &'static str,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Report {
    /// The lineups, the metrics, the gates and the reworks, as far as they have rows.
    pub(crate) fn tables(&self) -> Vec<Table> {
        let tables = [self.lineup_table(), self.metric_table(), self.gate_table(), self.rework_table()];
        tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    /// What the figures do and do not show, in sentences.
    pub(crate) fn findings(&self) -> Vec<String> {
        let (told, untold): (Vec<_>, Vec<_>) = self.comparisons.iter().partition(|pair| pair.distinguishable);
        let ahead = |Comparison { lineups: (a, b), p_value, .. }: &Comparison| {
            let p = if *p_value < 0.0001 { "< 0.0001".to_owned() } else { format!("= {p_value:.4}") };
            format!("{a} succeeds more often than {b} (p {p}).")
        };
        let mut findings: Vec<_> = told.iter().copied().map(ahead).collect();
        findings.extend(too_few(&untold, told.is_empty()));
        let with = |verdict| self.runs.iter().filter(move |run| run.verdict == verdict);
        if let Some(first) = with(Verdict::Machinery).next() {
            let count = with(Verdict::Machinery).count();
            let all = self.runs.len();
            let cause = first.report.as_deref().unwrap_or("unknown");
            findings.push(format!(
                "The machinery stopped {count} of {all} runs, which count for no lineup. The first: {cause}"
            ));
        }
        if let count @ 1.. = with(Verdict::Unfinished).count() {
            findings.push(format!(
                "{count} of {} runs are unfinished, and count for no lineup.",
                self.runs.len()
            ));
        }
        if self.lineups.iter().any(|lineup| lineup.estimated) {
            findings.push(
                "A ~ marks tokens, and their cost, that are partly estimated from the text's size.".into(),
            );
        }
        findings
    }

    /// One row for each run, with a column for each gate and each metric.
    pub(crate) fn runs_csv(&self) -> String {
        let fixed = "run_id lineup repeat state verdict score reworks tokens estimated cost_usd seconds";
        let row = |run: &Trial| {
            let gates = self.gate_names().map(|name| cell(run.gates.get(name).copied().flatten()));
            let fixed = [
                text(run.run_id.as_str()),
                text(&run.lineup),
                run.repeat.to_string(),
                run.state.to_string(),
                run.verdict.to_string(),
                cell(run.score),
                run.reworks.to_string(),
                run.tokens.to_string(),
                run.estimated.to_string(),
                cell(run.cost),
                run.seconds.to_string(),
            ];
            let metrics = self.metric_names().into_iter().map(|name| cell(run.metrics.get(name)));
            fixed.into_iter().chain(gates).chain(metrics).collect()
        };
        self.csv(fixed, self.runs.iter().map(row))
    }

    /// One row for each lineup, with a column for each gate's pass rate and each metric's median.
    pub(crate) fn lineups_csv(&self) -> String {
        let fixed = "lineup succeeded failed machinery unfinished success_rate score_median score_min score_max \
                     tokens_median cost_usd_median seconds_median";
        let row = |lineup: &LineupSummary| {
            let counts = [lineup.succeeded, lineup.failed, lineup.machinery, lineup.unfinished];
            let [score, tokens, cost, seconds] =
                [lineup.score, lineup.tokens, lineup.cost, lineup.seconds].map(|spread| Some(spread?.median));
            let (min, max) = lineup.score.map(|score| (score.min, score.max)).unzip();
            let figures = [lineup.success_rate, score, min, max, tokens, cost, seconds];
            let figures = figures.into_iter().chain(lineup.gates.values().map(|gate| gate.rate));
            let median = |name: &String| Some(lineup.metrics.get(name)?.median);
            let figures = figures.chain(self.metric_names().into_iter().map(median));
            let counts = counts.map(|count| count.to_string());
            [text(&lineup.lineup)].into_iter().chain(counts).chain(figures.map(cell)).collect()
        };
        self.csv(fixed, self.lineups.iter().map(row))
    }

    fn csv(&self, fixed: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
        let gates = self.gate_names().map(|name| format!("gate:{name}"));
        let metrics = self.metric_names().into_iter().map(|name| format!("metric:{name}"));
        let header = fixed.split_whitespace().map(str::to_owned).chain(gates).chain(metrics).collect();
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in [header].into_iter().chain(rows) {
            writer.write_record(&row).expect("every row has the header's length");
        }
        String::from_utf8_lossy(&writer.into_inner().expect("writing to memory cannot fail")).into_owned()
    }

    fn gate_names(&self) -> impl Iterator<Item = &String> {
        self.lineups.iter().take(1).flat_map(|lineup| lineup.gates.keys())
    }

    /// The metrics that any run has.
    pub(super) fn metric_names(&self) -> IndexSet<&String> {
        self.runs.iter().flat_map(|run| run.metrics.keys()).collect()
    }

    fn metric_table(&self) -> Table {
        let spread = |lineup: &LineupSummary, name: &String| match lineup.metrics.get(name) {
            None => NONE.into(),
            Some(Spread { median, min, max }) if min == max => metric(*median),
            Some(Spread { median, min, max }) => {
                format!("{} ({} to {})", metric(*median), metric(*min), metric(*max))
            }
        };
        let rows =
            self.metric_names().into_iter().map(|name| self.across(name, |lineup| spread(lineup, name)));
        Table {
            title: "Metrics (median and range)",
            header: self.across("metric", name),
            rows: rows.collect(),
        }
    }

    fn lineup_table(&self) -> Table {
        let row = |lineup: &LineupSummary| {
            let median =
                |spread: Option<Spread>, show: fn(f64) -> String| spread.map(|spread| show(spread.median));
            let marked = |figure| marked(figure, lineup.estimated);
            let cells = [
                Some(lineup.lineup.clone()),
                success(lineup),
                median(lineup.score, score),
                lineup.score.map(|spread| format!("{} to {}", score(spread.min), score(spread.max))),
                median(lineup.tokens, tokens).map(marked),
                median(lineup.cost, dollars).map(marked),
                median(lineup.seconds, time),
                Some(lineup.machinery.to_string()),
            ];
            cells.map(|cell| cell.unwrap_or(NONE.into())).into()
        };
        let header = ["lineup", "success", "score", "range", "tokens", "cost", "time", "machinery"];
        let rows = self.lineups.iter().map(row).collect();
        Table { title: "Lineups (medians)", header: header.map(Into::into).into(), rows }
    }

    fn gate_table(&self) -> Table {
        let passes =
            |GateRate { passed, failed, not_reached, .. }| match (passed + failed + not_reached, not_reached)
            {
                (0, _) => NONE.into(),
                (all, 0) => format!("{passed}/{all}"),
                (all, _) => format!("{passed}/{all} ({not_reached} not reached)"),
            };
        let rows = self.gate_names().map(|name| self.across(name, |lineup| passes(lineup.gates[name])));
        Table { title: "Gates passed at the end", header: self.across("gate", name), rows: rows.collect() }
    }

    fn rework_table(&self) -> Table {
        let ended = |lineup: &LineupSummary, reworks| {
            let row = lineup.reworks.iter().find(|row| row.reworks == reworks);
            row.map_or(NONE.into(), |row| format!("{}/{}", row.succeeded, row.succeeded + row.failed))
        };
        let rows =
            self.rework_counts().map(|count| self.across(&count.to_string(), |lineup| ended(lineup, count)));
        Table {
            title: "Runs that succeeded, by reworks",
            header: self.across("reworks", name),
            rows: rows.collect(),
        }
    }

    pub(super) fn rework_counts(&self) -> impl Iterator<Item = u32> {
        let rows = self.lineups.iter().flat_map(|lineup| &lineup.reworks);
        rows.map(|row| row.reworks).collect::<BTreeSet<_>>().into_iter()
    }

    /// A row with a cell for each lineup.
    fn across(&self, first: &str, cell: impl Fn(&LineupSummary) -> String) -> Vec<String> {
        [first.to_owned()].into_iter().chain(self.lineups.iter().map(cell)).collect()
    }
}

/// One sentence on the pairs that cannot be told apart, and one on the pair that is nearest to it.
fn too_few(pairs: &[&Comparison], is_all: bool) -> Option<String> {
    let named = |Comparison { lineups: (a, b), .. }: &&Comparison| format!("{a} from {b}");
    let which = match pairs.len() {
        0 => return None,
        2.. if is_all => "any two lineups apart".to_owned(),
        _ => crate::error::listed(pairs.iter().map(named)),
    };
    let nearest =
        pairs.iter().filter_map(|pair| Some((pair.runs_needed?, pair))).min_by_key(|(runs, _)| *runs);
    let advice = nearest
        .map(|(runs, pair)| format!(" If the rates held, {runs} runs of each would tell {}.", named(pair)));
    Some(format!("Too few runs to tell {which} by success rate.{}", advice.unwrap_or_default()))
}

fn name(lineup: &LineupSummary) -> String {
    lineup.lineup.clone()
}

pub(super) fn success(lineup: &LineupSummary) -> Option<String> {
    Some(format!("{}/{} ({:.0}%)", lineup.succeeded, lineup.counted(), lineup.success_rate? * 100.0))
}

pub(super) fn marked(figure: String, is_estimate: bool) -> String {
    if is_estimate { format!("~{figure}") } else { figure }
}

pub(crate) fn score(points: f64) -> String {
    ((points * 100.0).round() / 100.0).to_string()
}

/// A workflow's own number, to two decimal places or to four digits, whichever shows more.
pub(super) fn metric(number: f64) -> String {
    let places = (3.0 - number.abs().log10().floor()).clamp(2.0, 15.0) as usize;
    format!("{number:.places$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub(crate) fn tokens(count: f64) -> String {
    match count {
        ..10_000.0 => format!("{count:.0}"),
        ..999_500.0 => format!("{:.0}k", count / 1e3),
        _ => format!("{:.2}M", count / 1e6),
    }
}

pub(crate) fn dollars(cost: f64) -> String {
    if cost > 0.0 && cost < 0.1 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}

pub(crate) fn time(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn cell(figure: Option<impl ToString>) -> String {
    figure.map(|figure| figure.to_string()).unwrap_or_default()
}

/// A spreadsheet would run a cell that begins like a formula.
fn text(name: &str) -> String {
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name.to_owned() }
}
