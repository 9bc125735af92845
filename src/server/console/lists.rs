//! The inbox, and the lists of runs and jobs.

use std::fmt::Display;

use maud::{Markup, html};

use super::context::{PageContext, address, path_of, redirect};
use super::frame::HtmlPage;
use super::parts::{
    PAGE_ROWS, actor, ago, approval_badge, approval_path, badge, clip, empty, job_link, older, run_link,
    table, text,
};
use crate::api::{GetRunView, ListApprovals, ListJobs, ListQuestions, ListRuns, Routed, Unapproved};
use crate::contract::{ApprovalState, Id, Phase, Pin, RunState};
use crate::ledger::{JobSummary, ListedRun, RunSummary};
use crate::{Result, server::exchange::Reply};

const APPROVAL_ROWS: usize = 25;
const RECENT_RUNS: usize = 8;
/// The most halted runs, and the most interrupted ones, that the inbox lists. Each report costs a read of its whole
/// run.
const STOPPED_RUNS: usize = 4;
const REPORT_BYTES_MAX: usize = 1200;

pub(super) fn inbox(context: &PageContext) -> Result<Reply> {
    // Signing in leads here, and a token that only starts runs has no inbox.
    if !context.client.admits(&ListApprovals::ROUTE) {
        return Ok(redirect("/runs"));
    }
    let approvals =
        context.send(ListApprovals { before: context.query.get("before")?, limit: Some(APPROVAL_ROWS) })?;
    let (mine, others): (Vec<_>, Vec<_>) = approvals.jobs.iter().partition(|job| job.refusal.is_none());
    let questions =
        context.send(ListQuestions { before: context.query.get("asked")?, limit: Some(APPROVAL_ROWS) })?;
    let latest = |state, limit| {
        context.send(ListRuns { state, limit: Some(limit), newest_first: true, ..ListRuns::default() })
    };
    let stopped = [RunState::Halted, RunState::Interrupted];
    let pages = [latest(Some(stopped[0]), STOPPED_RUNS)?, latest(Some(stopped[1]), STOPPED_RUNS)?];
    let recent = latest(None, RECENT_RUNS)?;
    let body = html! {
        h1 { "Inbox" }
        #inbox data-live {
            @if !questions.jobs.is_empty() || questions.next.is_some() {
                h2 { "Questions" }
                ul.rows { @for job in &questions.jobs { (super::question::row(job, context)) } }
                @if let Some(next) = questions.next { p { a href=(context.with("asked", next)) { "Older questions →" } } }
            }
            h2 { "Waiting for your approval" }
            @if mine.is_empty() {
                @let what = if approvals.next.is_some() { "Nothing on this page waits for you" } else if !questions.jobs.is_empty() { "No approval waits for you" } else { "Nothing waits for you" };
                (empty(what, "A job that needs your approval appears here as soon as it is created.", ""))
            } @else { ul.rows { @for job in &mine { (approval_row(job, context)) } } }
            @if !others.is_empty() {
                h2 { "Waiting for someone else" }
                ul.rows { @for job in others { (approval_row(job, context)) } }
            }
            (older(context, approvals.next))
            @if pages.iter().any(|page| !page.runs.is_empty()) {
                h2 { "Stopped runs" }
                ul.rows { @for run in pages.iter().flat_map(|page| &page.runs) { (stopped_row(run, context)) } }
                @for (state, _) in stopped.iter().zip(&pages).filter(|(_, page)| page.next.is_some()) {
                    p { a href=(address("/runs", "state", state)) { "All " (state) " runs →" } }
                }
            }
            h2 { "Recent runs" @if recent.next.is_some() { a.aside href="/runs" { "All runs →" } } }
            (run_table(&recent.runs, context))
        }
    };
    Ok(HtmlPage::new("Inbox", "Inbox", body).live(context, None).show(context))
}

pub(super) fn runs(context: &PageContext) -> Result<Reply> {
    let state = context.query.get("state")?;
    let before = context.query.get("before")?;
    let page = context.send(ListRuns {
        state,
        before,
        limit: Some(PAGE_ROWS),
        newest_first: true,
        ..ListRuns::default()
    })?;
    let body = html! {
        h1 { "Runs" }
        (choices(context, "/runs", "state", RunState::ALL))
        #runs data-live {
            @if page.runs.is_empty() && state.is_some() { (empty("No runs match", "Choose another state above.", "")) }
            @else { (run_table(&page.runs, context)) }
            (older(context, page.next))
        }
    };
    Ok(HtmlPage::new("Runs", "Runs", body).live(context, None).show(context))
}

pub(super) fn jobs(context: &PageContext) -> Result<Reply> {
    let phase = context.query.get("phase")?;
    let approval = context.query.get("approval")?;
    let before = context.query.get("before")?;
    let session: Option<Id> = context.query.get("session")?;
    let page = context.send(ListJobs {
        session: session.clone(),
        phase,
        approval,
        before,
        limit: Some(PAGE_ROWS),
        newest_first: true,
        ..ListJobs::default()
    })?;
    let rows = html! {
        @for job in &page.jobs {
            tr {
                td { (job_link(&job.job_id)) }
                td { (badge(job.phase)) " " (approval_badge(job.approval)) }
                td.dim { (text(capability(job))) }
                td {
                    @if let Some(run_id) = &job.run_id { (run_link(run_id)) }
                    @if let Some(session) = &job.session { (session_link(session)) }
                }
                td.dim { (ago(job.updated_at, context)) }
            }
        }
    };
    let body = html! {
        h1 { "Jobs" }
        @if let Some(session) = &session {
            p {
                "The calls of the session " (session_link(session)) " · "
                a href=(address("/audit", "session", session)) { "Their events" } " · "
                a href="/jobs" { "All jobs" }
            }
        }
        (choices(context, "/jobs", "phase", Phase::ALL))
        (choices(context, "/jobs", "approval", ApprovalState::ALL))
        #jobs data-live {
            @if page.jobs.is_empty() && (phase.is_some() || approval.is_some() || session.is_some()) {
                (empty("No jobs match", "Choose another phase or approval above.", ""))
            } @else if page.jobs.is_empty() {
                (empty("No jobs here", "Every step of a run is a job. To make one of your own:", "jobledger create JOB --capability NAME --reason WHY"))
            } @else { (table(&["Job", "State", "Capability", "Run or session", "Updated"], rows)) }
            (older(context, page.next))
        }
    };
    Ok(HtmlPage::new("Jobs", "Jobs", body).live(context, None).show(context))
}

/// Who made a call, and in which session. Any other job has nothing here.
pub(super) fn call_origin(caller: Option<&str>, session: Option<&Id>) -> Markup {
    html! {
        @if let Some(caller) = caller { " · a call by " (actor(caller)) }
        @if let Some(session) = session { " in the session " (session_link(session)) }
    }
}

fn session_link(session: &Id) -> Markup {
    html! { a.id href=(address("/jobs", "session", session)) { (text(session.as_str())) } }
}

fn approval_row(Unapproved { job, refusal, standing }: &Unapproved, context: &PageContext) -> Markup {
    let path = approval_path(&job.job_id);
    html! {
        li {
            .grow {
                p { a.id href=(path) { (text(job.job_id.as_str())) } " " (approval_badge(job.approval)) }
                p.dim {
                    (text(capability(job))) " · revision " (job.contract_revision)
                    @if let Some(run_id) = &job.run_id { " · run " (run_link(run_id)) }
                    (call_origin(job.caller.as_deref(), job.session.as_ref()))
                    " · " (ago(job.updated_at, context))
                    @if let Some(tally) = standing.as_ref().and_then(|approval| approval.tally(str::to_owned)) { " · " (super::parts::name(&tally)) }
                    @if let Some(refusal) = refusal { " · " (text(refusal.message())) }
                }
            }
            a.button href=(path) tabindex="-1" { @if refusal.is_none() { "Review" } @else { "View" } }
        }
    }
}

fn stopped_row(run: &RunSummary, context: &PageContext) -> Markup {
    let view = context.send(GetRunView { limit: Some(1), ..GetRunView::new(run.run_id.clone()) });
    let report = view.map_or_else(|error| error.to_string(), |view| view.status.report.unwrap_or_default());
    let (start, has_more) = clip(&report, REPORT_BYTES_MAX);
    html! {
        li {
            .grow {
                p { (run_link(&run.run_id)) " " (badge(run.state)) }
                p.dim { (text(&run.workflow)) " · " (ago(run.updated_at, context)) }
                blockquote.prose { (text(start)) @if has_more { "…" } }
            }
            a.button href=(path_of("runs", &run.run_id)) tabindex="-1" { "Open" }
        }
    }
}

fn run_table(runs: &[ListedRun], context: &PageContext) -> Markup {
    if runs.is_empty() {
        return empty(
            "No runs here",
            "Start one, and it appears as it works:",
            "jobledger init --example notes\njobledger run workflow.yaml",
        );
    }
    let rows = html! {
        @for run in runs {
            tr {
                td { (run_link(&run.run_id)) }
                td { (badge(run.state)) }
                td { (text(&run.workflow)) }
                td { (actor(&run.actor)) }
                td.dim { (ago(run.updated_at, context)) }
            }
        }
    };
    table(&["Run", "State", "Workflow", "Started by", "Updated"], rows)
}

/// Links that set one field of the query, and go back to the first page.
fn choices(context: &PageContext, path: &str, name: &str, words: &[impl Display]) -> Markup {
    let chosen = context.query.text(name).unwrap_or_default();
    html! {
        nav.choices aria-label=(name) {
            @for word in std::iter::once(String::new()).chain(words.iter().map(ToString::to_string)) {
                a href=(context.query.clone().with("before", "").with(name, &word).at(path)) aria-current=[(word == chosen).then_some("true")] {
                    @if word.is_empty() { "any " (name) } @else { (word.replace('_', " ")) }
                }
            }
        }
    }
}

/// The capability's name, without its digest.
fn capability(job: &JobSummary) -> &str {
    let named = job.capability.as_deref().unwrap_or("a job");
    clip(Pin::name_in(named), 255).0
}
