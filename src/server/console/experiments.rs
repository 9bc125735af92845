//! Experiments, with the charts and tables of the HTML report.

use maud::html;

use super::context::{PageContext, path_of};
use super::frame::HtmlPage;
use super::parts::{PAGE_ROWS, ago, badge, count, empty, older, pager, run_link, table, text};
use crate::api::{GetExperiment, ListExperiments};
use crate::{Result, error::listed, server::exchange::Reply};

pub(super) fn list(context: &PageContext) -> Result<Reply> {
    let page =
        context.send(ListExperiments { before: context.query.get("before")?, limit: Some(PAGE_ROWS) })?;
    let rows = html! {
        @for found in &page.experiments {
            tr {
                td { a.id href=(path_of("experiments", &found.experiment_id)) { (text(found.experiment_id.as_str())) } }
                td { (text(&found.workflow)) }
                td { (text(listed(&found.lineups))) }
                td.dim { (ago(found.started_at, context)) }
            }
        }
    };
    let body = html! {
        h1 { "Experiments" }
        @if page.experiments.is_empty() {
            (empty("No experiments here", "An experiment runs one workflow under several lineups of models, and compares them:", "jobledger experiment workflow.yaml --lineup A B --repeat 5"))
        } @else { (table(&["Experiment", "Workflow", "Lineups", "Started"], rows)) }
        (older(context, page.next))
    };
    Ok(HtmlPage::new("Experiments", "Experiments", body).show(context))
}

pub(super) fn show(context: &PageContext) -> Result<Reply> {
    let report = context.send(GetExperiment { experiment_id: context.subject()? })?;
    let runs = report.run_table();
    let headings: Vec<_> = runs.header.iter().map(String::as_str).collect();
    let rows = html! {
        @for (run, cells) in report.runs.iter().zip(&runs.rows).skip(context.query.offset("runs")?).take(PAGE_ROWS) {
            tr {
                td { (run_link(&run.run_id)) }
                td { (badge(run.state)) }
                @for (heading, cell) in headings.iter().zip(cells).skip(2) { td data-label=(heading) { (text(cell)) } }
            }
        }
    };
    let body = html! {
        header.title {
            h1 { (text(report.experiment_id.as_str())) }
            p.dim { (text(&report.workflow)) " · " (count(report.runs.len(), "run")) " under " (count(report.lineups.len(), "lineup")) }
        }
        @for finding in report.findings() { p.notice { (text(finding)) } }
        .charts { @for chart in report.charts() { .card { (chart.render()) } } }
        @for table in report.tables() { (table.render()) }
        h2 #runs { "Runs" }
        (table(&headings, rows))
        (pager(context, "runs", PAGE_ROWS, report.runs.len()))
    };
    Ok(HtmlPage::new("Experiments", &report.experiment_id, body).show(context))
}
