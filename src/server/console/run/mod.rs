//! A run: where it stands, its graph, its gates and its jobs, now or at any moment of its history.

mod graph;
mod layout;
mod waterfall;

use maud::{Markup, html};

use super::context::{PageContext, address, path_of, redirect};
use super::frame::HtmlPage;
use super::parts::{
    PAGE_ROWS, actor, ago, approval_path, badge, count, exact, job_link, pager, refusal, run_link, text, tone,
};
use crate::api::{CancelRun, GateRounds, GetRunView, ReplayRun, ResumeRun, RunView};
use crate::contract::{Id, RunState};
use crate::engine::experiment::{dollars, score, time, tokens};
use crate::engine::review::value_text;
use crate::engine::run_view::VIEW_STEPS;
use crate::server::exchange::Reply;
use crate::workflow::run::{GateReading, Replay, RunStatus, StepState};
use crate::{Code, Error, Result};

/// How many of the jobs that wait are named above the graph.
const WAITING_SHOWN_MAX: usize = 5;

pub(super) fn show(context: &PageContext) -> Result<Reply> {
    page(context, html! {}, None)
}

pub(super) fn act(context: &PageContext) -> Result<Reply> {
    let (id, reason): (Id, _) = (context.subject()?, context.form.reason());
    let run_id = id.clone();
    let rework = context.form.get("rework")?.into_iter().collect();
    let acted = match context.form.text("action") {
        Some("cancel") => context.send(CancelRun { run_id, reason, key: None }),
        Some("resume") => {
            context.send(ResumeRun { run_id, rework, reason, budget: None, key: context.form.get("key")? })
        }
        Some("replay") => {
            return page(
                context,
                replayed(&context.send(ReplayRun { run_id, definition: None, key: None })?),
                None,
            );
        }
        _ => Err(Error::new(Code::BadInput, "the action must be cancel, resume or replay")),
    };
    match acted {
        Ok(_) => Ok(redirect(&path_of("runs", id))),
        Err(error) => page(context, refusal("That did not work:", &error), Some(&error)),
    }
}

fn page(context: &PageContext, notice: Markup, refused: Option<&Error>) -> Result<Reply> {
    let (run_id, query): (Id, _) = (context.subject()?, &context.query);
    let moment = query.get("moment")?;
    let step = query.get::<String>("step")?;
    let skip_steps = Some(query.offset("steps")?);
    let skip_jobs = Some(query.offset("jobs")?);
    let view = context.send(GetRunView {
        run_id: run_id.clone(),
        moment,
        step: step.clone(),
        skip_steps,
        skip_jobs,
        limit: Some(PAGE_ROWS),
    })?;
    let status = &view.status;
    let path = path_of("runs", &run_id);
    let step_path = |step: &str| query.clone().with("jobs", "").with("step", step).at(&path) + "#jobs";
    let body = html! {
        #title data-live { (title(context, status, &path)) (figures(&view)) }
        // The slider comes before the parts whose height depends on the moment, so that it stays under the pointer.
        (history(context, &view, moment, &path))
        (notice)
        #standing data-live { (standing(status, moment.is_some())) }
        #actions data-live { @if moment.is_none() && context.client.may_steer(&run_id)? { (actions(context, &view, &path)) } }
        .columns {
            section #steps data-live {
                h2 { "Steps" span.aside { (count(view.step_count, "step")) } }
                (graph::draw(&view, step.as_deref(), &step_path))
                (pager(context, "steps", VIEW_STEPS, view.step_count))
            }
            div {
                section #gates data-live {
                    @if !view.gates.is_empty() { h2 { "Gates, round by round" } (gates(&view)) }
                }
                section #jobs data-live {
                    h2 {
                        "Jobs" @if let Some(step) = &step { " of " (text(step)) }
                        span.aside { (count(view.job_count, "job")) @if step.is_some() { " · " a href=(step_path("")) { "Show all" } } }
                    }
                    (waterfall::draw(&view))
                    (pager(context, "jobs", PAGE_ROWS, view.job_count))
                }
            }
        }
    };
    Ok(HtmlPage::new("Runs", &run_id, body).live(context, Some(&run_id)).despite(refused).show(context))
}

fn title(context: &PageContext, status: &RunStatus, path: &str) -> Markup {
    html! {
        header.title {
            h1 { (text(status.run_id.as_str())) }
            (badge(status.state))
            form.end method="post" action=(path) {
                a.button href=(address("/audit", "id", &status.run_id)) { "Audit" } " "
                button name="action" value="replay" title="Decide the run again from its record, and compare. Nothing is run." { "Replay" }
            }
            p.dim {
                (text(&status.workflow)) " · started " (ago(status.started_at, context))
                @if let Some(lineup) = &status.lineup { " · lineup " (text(lineup)) }
                @if let Some(origin) = &status.fork { " · forked from " (run_link(&origin.run_id)) " at " (text(&origin.from)) }
                @if let Some(source) = &status.reuse { " · reuses " (run_link(source)) }
            }
        }
    }
}

fn figures(RunView { status, .. }: &RunView) -> Markup {
    let figures = [
        ("Score", status.score.map(score)),
        ("Reworks", Some(status.reworks.to_string())),
        ("Time", Some(time(status.duration().as_secs_f64()))),
        ("Tokens", status.marked_tokens(|count| tokens(count as f64))),
        ("Cost", status.marked_cost(dollars)),
    ];
    html! {
        dl.figures {
            @for (name, figure) in figures { @if let Some(figure) = figure { div { dt { (name) } dd { (figure) } } } }
            @for (name, number) in &status.metrics { div { dt { (text(name)) } dd { (number) } } }
        }
    }
}

/// Why the run has stopped, and whom it waits for.
fn standing(status: &RunStatus, is_past: bool) -> Markup {
    html! {
        @if status.abandoned { p.notice.warn { "The process that drove this run has gone. Resume it to go on." } }
        @if let Some(end) = status.ending { p.notice.warn { "The run will end as " (end) " once its finally steps have run. A second cancel ends it without them." } }
        @if let Some(report) = &status.report { .notice.(tone(status.state.name())) { p.prose { (text(report)) } } }
        @for job_id in status.waiting.iter().take(WAITING_SHOWN_MAX) {
            @let needs_approval = status.approvals.contains_key(job_id);
            .notice.split.warn {
                p.grow {
                    (job_link(job_id)) " waits"
                    @if needs_approval {
                        " for an approval"
                        @if let Some(tool) = status.tool_of(job_id) { " to call " code { (text(tool)) } }
                    }
                    @else if let Some(waiting) = status.questions.get(job_id).or(status.waits.get(job_id)) {
                        @if waiting.question.is_some() { " for an answer" }
                        @if let Some(name) = &waiting.signal { " for the signal " code { (text(name)) } }
                        @if let Some(due) = waiting.due { " until " (super::parts::exact(due)) " UTC" }
                    }
                    @else { " for an outside worker" }
                    "."
                }
                @if status.questions.contains_key(job_id) && !is_past { a.button.primary href=(path_of("jobs", job_id)) { "Answer" } }
                @if needs_approval && !is_past { a.button.primary href=(approval_path(job_id)) { "Review" } }
            }
        }
        @if let Some(more @ 1..) = status.waiting.len().checked_sub(WAITING_SHOWN_MAX) { p.dim { "And " (count(more, "more job")) "." } }
    }
}

fn actions(context: &PageContext, RunView { status, moment, .. }: &RunView, path: &str) -> Markup {
    if status.state.is_closed() {
        return html! {};
    }
    let is_halted = status.state == RunState::Halted;
    let typed = context.form.reason();
    let has_run = |state| !matches!(state, StepState::Pending | StepState::Skipped);
    let steps = status.steps.iter().filter(|(_, step)| has_run(step.state) && !step.called);
    html! {
        .actions {
            @if status.state != RunState::Running || status.abandoned {
                details.card open[is_halted] {
                    summary { "Resume, or send work back" }
                    form method="post" action=(path) {
                        // A second click on the same page orders no second rework.
                        input type="hidden" name="key" value={ "console-" (moment.position) };
                        label {
                            "Send the work back to"
                            select #rework name="rework" required[is_halted] {
                                option value="" { @if is_halted { "Choose a step" } @else { "No step: just go on" } }
                                @for (name, _) in steps { option selected[context.form.text("rework") == Some(name)] { (name) } }
                            }
                        }
                        label { "Feedback for that step" textarea #feedback name="reason" rows="2" required[is_halted] { (typed) } }
                        button.primary name="action" value="resume" { "Resume" }
                    }
                }
            }
            details.card {
                summary { "Cancel the run" }
                form method="post" action=(path) {
                    label { "Why it is cancelled" textarea #why name="reason" rows="2" required {} }
                    button.danger name="action" value="cancel" { "Cancel for good" }
                }
            }
        }
    }
}

fn replayed(replay: &Replay) -> Markup {
    let agreed =
        format!("{} and {}", count(replay.decisions, "decision"), count(replay.contracts, "contract"));
    html! {
        @match &replay.divergence {
            None => p.notice.good role="status" { strong { "The replay agrees with the record. " } (agreed) " came out the same." },
            Some(found) => .notice.bad role="alert" {
                p { strong { "The replay differs at event " (found.position) ": " } (text(&found.message)) }
                pre { "recorded: " (text(value_text(&found.recorded))) "\nreplayed: " (text(value_text(&found.replayed))) }
                p.dim { "Before that, " (agreed) " agreed." }
            },
        }
    }
}

/// The control that steps through the run's moments. Its last stop is the present.
fn history(context: &PageContext, view: &RunView, moment: Option<usize>, path: &str) -> Markup {
    let last = view.moment_count;
    let shown = moment.unwrap_or(view.moment_count);
    let link = |id, label, to: Option<usize>| {
        let to = to.map(|to| if to < last { context.with("moment", to) } else { context.with("moment", "") });
        html! { a.button id=(id) href=[to] data-in-place { (label) } }
    };
    html! {
        form.card.history action=(path) aria-label="History" {
            #stepper.buttons data-live {
                (link("earlier", "← Earlier", (shown > 1).then(|| shown - 1)))
                (link("later", "Later →", moment.map(|shown| shown + 1)))
                (link("now", "Now", moment.map(|_| last)))
            }
            input #moment type="range" name="moment" min="1" max=(last) value=(shown) aria-label="Moment in the run's history";
            noscript { button { "Show" } }
            p #happened data-live aria-live="polite" {
                strong.past[moment.is_some()] { @if moment.is_some() { "Looking back: " (shown) " of " (last) } @else { "Latest" } }
                " · " (text(&view.moment.reason)) " " span.dim { "· " (actor(&view.moment.actor)) " · " (exact(view.moment.at)) " UTC" }
            }
        }
    }
}

fn gates(view: &RunView) -> Markup {
    html! {
        table.list.gates {
            @for (step, GateRounds { first, rounds }) in &view.gates {
                @for (index, gate) in rounds.last().into_iter().flatten().enumerate() {
                    tr {
                        th scope="row" {
                            (text(step)) @if gate.name != *step { span.dim { " · " (text(&gate.name)) } }
                            code.dim { (text(&gate.condition)) }
                        }
                        td { ol.rounds { @for (number, round) in (*first..).zip(rounds) { @if let Some(found) = round.get(index) { (reading(number, found)) } } } }
                    }
                }
            }
        }
    }
}

fn reading(number: usize, gate: &GateReading) -> Markup {
    let (word, sign) = if gate.passed { ("passed", "✓") } else { ("failed", "✕") };
    let end = |path: &str| path.rsplit('.').next().unwrap_or_default().to_owned();
    let label = |path: &str| match gate.values.keys().filter(|other| end(other) == end(path)).count() {
        1 => end(path),
        _ => path.trim_start_matches("steps.").to_owned(),
    };
    html! {
        li {
            a.(tone(word)) href=[gate.job_id.as_ref().map(|job_id| path_of("jobs", job_id))] {
                strong { span role="img" aria-label=(word) { (sign) } " Round " (number) }
                @for (path, value) in &gate.values {
                    span title=(path) { (text(label(path))) " " b { (text(value.to_string())) } }
                }
            }
        }
    }
}
