//! A report as charts, and as one HTML page that loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::{self, Chart, Mark, Row, Tone};
use super::tables::{NONE, dollars, marked, metric, score, success, time, tokens};
use super::{LineupSummary, Report, Spread, Table, Trial, Verdict};

const STYLE: &str = include_str!("page.css");

/// One thing that is measured of every run.
struct Measure {
    title: &'static str,
    end: Option<f64>,
    unit: fn(f64) -> String,
    of_run: fn(&Trial) -> Option<f64>,
    of_lineup: fn(&LineupSummary) -> Option<Spread>,
    /// It is an estimate where the tokens are.
    from_tokens: bool,
}

const MEASURES: [Measure; 4] = [
    Measure {
        title: "Score",
        end: Some(100.0),
        unit: score,
        of_run: |run| run.score,
        of_lineup: |all| all.score,
        from_tokens: false,
    },
    Measure {
        title: "Tokens",
        end: None,
        unit: tokens,
        of_run: |run| Some(run.tokens as f64),
        of_lineup: |all| all.tokens,
        from_tokens: true,
    },
    Measure {
        title: "Cost",
        end: None,
        unit: dollars,
        of_run: |run| run.cost,
        of_lineup: |all| all.cost,
        from_tokens: true,
    },
    Measure {
        title: "Time",
        end: None,
        unit: time,
        of_run: |run| Some(run.seconds),
        of_lineup: |all| all.seconds,
        from_tokens: false,
    },
];

impl Measure {
    fn figure(&self, value: Option<f64>, estimated: bool) -> String {
        value.map_or(NONE.into(), |value| marked((self.unit)(value), estimated && self.from_tokens))
    }
}

impl Report {
    /// The success rates, each measure and metric that has figures, and reworks against outcome.
    pub(crate) fn charts(&self) -> Vec<Chart> {
        let measured = MEASURES.iter().map(|measure| self.measure_chart(measure));
        let measured = measured.chain(self.metric_names().into_iter().map(|name| self.metric_chart(name)));
        let charts = [self.success_chart()].into_iter().chain(measured).chain([self.rework_chart()]);
        charts.filter(|chart| chart.rows.iter().any(|row| !row.marks.is_empty())).collect()
    }

    /// The whole report as a self-contained page.
    pub(crate) fn html(&self) -> String {
        let findings = self.findings();
        let unsuccessful: Vec<_> = self
            .runs
            .iter()
            .filter(|run| run.verdict != Verdict::Succeeded)
            .filter_map(|run| Some((run, run.report.as_ref()?)))
            .collect();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Experiment " (self.experiment_id) }
                    style { (PreEscaped(STYLE)) (PreEscaped(charts::STYLE)) }
                }
                body {
                    h1 { "Experiment " (self.experiment_id) }
                    p { "Workflow: " (self.workflow) ". Runs: " (self.runs.len()) ". Computed from the ledger." }
                    @if !findings.is_empty() { ul.findings { @for finding in findings { li { (finding) } } } }
                    .charts { @for chart in self.charts() { (chart.render()) } }
                    @for table in self.tables().into_iter().chain([self.run_table()]) { (table.render()) }
                    @if !unsuccessful.is_empty() {
                        h2 { "Why runs did not succeed" }
                        dl { @for (run, report) in unsuccessful { dt { (run.run_id) } dd { (report) } } }
                    }
                }
            }
        };
        page.into_string()
    }

    /// Every run, with its id first.
    pub(crate) fn run_table(&self) -> Table {
        let row = |run: &Trial| {
            let measures =
                MEASURES.iter().map(|measure| measure.figure((measure.of_run)(run), run.estimated));
            let facts = [run.run_id.to_string(), run.state.to_string(), run.reworks.to_string()];
            let own = |name: &String| run.metrics.get(name).map_or(NONE.into(), |number| metric(*number));
            facts.into_iter().chain(measures).chain(self.metric_names().into_iter().map(own)).collect()
        };
        let header = ["run", "state", "reworks", "score", "tokens", "cost", "time"];
        Table {
            title: "Runs",
            header: header
                .map(String::from)
                .into_iter()
                .chain(self.metric_names().into_iter().cloned())
                .collect(),
            rows: self.runs.iter().map(row).collect(),
        }
    }

    fn success_chart(&self) -> Chart {
        let row = |lineup: &LineupSummary| {
            let bar = lineup.success_rate.map(|to| Mark::Bar { from: 0.0, to, tone: Tone::Plain });
            let whisker = lineup.success_interval.map(|(from, to)| Mark::Whisker { from, to });
            let figure = success(lineup).unwrap_or(NONE.into());
            Row { label: lineup.lineup.clone(), marks: bar.into_iter().chain(whisker).collect(), figure }
        };
        Chart {
            title: "Success rate".into(),
            legend: "The line is the 95% confidence interval.",
            end: Some(1.0),
            unit: |rate| format!("{:.0}%", rate * 100.0),
            rows: self.lineups.iter().map(row).collect(),
        }
    }

    fn measure_chart(&self, measure: &Measure) -> Chart {
        let median = |lineup: &LineupSummary| {
            let median = (measure.of_lineup)(lineup).map(|spread| spread.median);
            (median, measure.figure(median, lineup.estimated))
        };
        Chart { end: measure.end, ..self.spread_chart(measure.title, measure.unit, measure.of_run, median) }
    }

    fn metric_chart(&self, name: &str) -> Chart {
        let median = |lineup: &LineupSummary| {
            let median = lineup.metrics.get(name).map(|spread| spread.median);
            (median, median.map_or(NONE.into(), metric))
        };
        self.spread_chart(name, metric, |run| run.metrics.get(name).copied(), median)
    }

    /// `median` gives a lineup's median, and that in words.
    fn spread_chart(
        &self,
        title: &str,
        unit: fn(f64) -> String,
        of_run: impl Fn(&Trial) -> Option<f64>,
        median: impl Fn(&LineupSummary) -> (Option<f64>, String),
    ) -> Chart {
        let dot = |run: &Trial| {
            let at = of_run(run)?;
            let tone = if run.verdict == Verdict::Succeeded { Tone::Good } else { Tone::Bad };
            Some(Mark::Dot { at, tone, title: format!("{}: {}", run.run_id, unit(at)) })
        };
        let row = |lineup: &LineupSummary| {
            let (median, figure) = median(lineup);
            let bar = median.map(|median| Mark::Bar {
                from: median.min(0.0),
                to: median.max(0.0),
                tone: Tone::Plain,
            });
            let runs = self.runs.iter().filter(|run| run.lineup == lineup.lineup && run.verdict.counts());
            let marks = bar.into_iter().chain(runs.filter_map(dot)).collect();
            Row { label: lineup.lineup.clone(), marks, figure }
        };
        Chart {
            title: title.into(),
            legend: "The bar is the median. A dot is a run, hollow if it failed.",
            end: None,
            unit,
            rows: self.lineups.iter().map(row).collect(),
        }
    }

    fn rework_chart(&self) -> Chart {
        let row = |reworks: u32| {
            let with = |verdict| {
                self.runs.iter().filter(|run| run.reworks == reworks && run.verdict == verdict).count()
            };
            let succeeded = with(Verdict::Succeeded) as f64;
            let all = succeeded + with(Verdict::Failed) as f64;
            let bars = [(0.0, succeeded, Tone::Good), (succeeded, all, Tone::Bad)];
            let bars = bars.into_iter().filter(|(from, to, _)| to > from);
            Row {
                label: format!("{reworks} rework{}", if reworks == 1 { "" } else { "s" }),
                marks: bars.map(|(from, to, tone)| Mark::Bar { from, to, tone }).collect(),
                figure: format!("{succeeded}/{all}"),
            }
        };
        Chart {
            title: "Reworks against outcome".into(),
            legend: "The runs of all lineups: solid if they succeeded, hollow if they failed.",
            end: None,
            unit: |runs| runs.to_string(),
            rows: self.rework_counts().map(row).collect(),
        }
    }
}

impl Table {
    /// A heading and the table, escaped.
    pub fn render(&self) -> Markup {
        html! {
            h2 { (self.title) }
            .scrolls {
                table {
                    thead { tr { @for name in &self.header { th { (name) } } } }
                    tbody { @for row in &self.rows { tr { @for cell in row { td { (cell) } } } } }
                }
            }
        }
    }
}
