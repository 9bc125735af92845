//! Horizontal charts as HTML with inline SVG. They need [`STYLE`], and no script or inline style.
//!
//! Labels are HTML and marks are placed in percent, so a chart fits any width and no text is clipped.

use maud::{Markup, html};

/// The rules for the class `chart`. A page may override the `--chart-*` colours.
pub const STYLE: &str = include_str!("charts.css");

/// Rows of marks along one axis that starts at zero, or below it if a mark does.
pub struct Chart {
    pub title: String,
    /// How to read the marks.
    pub legend: &'static str,
    /// The end of the axis. `None` fits it to the marks.
    pub end: Option<f64>,
    /// Writes a value of the axis.
    pub unit: fn(f64) -> String,
    pub rows: Vec<Row>,
}

/// One label, its marks, and its figure in words.
pub struct Row {
    pub label: String,
    pub marks: Vec<Mark>,
    pub figure: String,
}

/// Later marks are drawn over earlier ones.
pub enum Mark {
    Bar {
        from: f64,
        to: f64,
        tone: Tone,
    },
    /// A line with a tick at each end.
    Whisker {
        from: f64,
        to: f64,
    },
    /// One observation, with a tooltip.
    Dot {
        at: f64,
        tone: Tone,
        title: String,
    },
}

/// Good and bad also differ in fill, for readers who do not see their colours.
#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Good,
    Bad,
}

impl Chart {
    pub fn render(&self) -> Markup {
        let extents = || self.rows.iter().flat_map(|row| &row.marks).map(Mark::extent);
        let end = self.end.unwrap_or_else(|| round_up(extents().map(|(_, to)| to).fold(0.0, f64::max)));
        let lowest = extents().map(|(from, _)| from).fold(0.0, f64::min);
        let start = if lowest < 0.0 { -round_up(-lowest) } else { 0.0 };
        html! {
            figure.chart {
                figcaption { strong { (self.title) } span { (self.legend) } }
                @for row in &self.rows {
                    span.label title=(row.label) { (row.label) }
                    svg role="img" aria-label={ (row.label) ": " (row.figure) } width="100%" height="28" {
                        @for x in ["0%", "50%", "100%"] { line.grid x1=(x) x2=(x) y1="0" y2="28" {} }
                        @for (index, mark) in row.marks.iter().enumerate() { (mark.render(start, end, index)) }
                    }
                    span.figure { (row.figure) }
                }
                span.axis { span { @if start < 0.0 { ((self.unit)(start)) } @else { "0" } } span { ((self.unit)(start.midpoint(end))) } span { ((self.unit)(end)) } }
            }
        }
    }
}

impl Mark {
    fn extent(&self) -> (f64, f64) {
        match self {
            Self::Bar { from, to, .. } | Self::Whisker { from, to } => (*from, *to),
            Self::Dot { at, .. } => (*at, *at),
        }
    }

    fn render(&self, start: f64, end: f64, index: usize) -> Markup {
        let width = |length: f64| format!("{:.2}%", (length / (end - start) * 100.0).clamp(0.0, 100.0));
        let x = |value: f64| width(value - start);
        html! {
            @match self {
                Self::Bar { from, to, tone } => rect class=(tone.class()) x=(x(*from)) width=(width(to - from)) y="4" height="20" {},
                Self::Whisker { from, to } => {
                    line x1=(x(*from)) x2=(x(*to)) y1="14" y2="14" {}
                    @for at in [from, to] { line x1=(x(*at)) x2=(x(*at)) y1="9" y2="19" {} }
                }
                // Three heights keep equal values from hiding one another.
                Self::Dot { at, tone, title } => {
                    circle class=(tone.class()) cx=(x(*at)) cy=(7 + index % 3 * 7) r="3.5" { title { (title) } }
                }
            }
        }
    }
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Bad => "bad",
        }
    }
}

/// The next round number whose half is round too.
fn round_up(value: f64) -> f64 {
    if value <= 0.0 {
        return 2.0;
    }
    let scale = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .map(|step| step * scale)
        .into_iter()
        .find(|end| *end >= value)
        .unwrap_or(10.0 * scale)
}
