//! Where a run stands, for people: its steps, gates, score and outputs, and what to type next.

use std::collections::BTreeSet;

use super::elapsed;
use crate::cli::Context;
use crate::cli::text::{BOLD, Cell, DIM, OPEN, Styled, Text, local_time, state};
use crate::contract::{RunState, Waiting};
use crate::value::FileRef;
pub(super) use crate::value::quoted;
use crate::workflow::run::{RunStatus, StepState, StepStatus};

const ROWS_MAX: usize = 30;
const LINE_CHARS_MAX: usize = 160;

/// A run that has just been driven has shown its steps already, so it is told without them.
pub(in crate::cli) fn render(text: &mut Text, status: &RunStatus, with_steps: bool) {
    let mut facts = vec![elapsed(status.duration())];
    facts.extend(status.score.map(|score| format!("score {score}")));
    facts.extend(
        (status.reworks > 0)
            .then(|| format!("{} rework{}", status.reworks, if status.reworks == 1 { "" } else { "s" })),
    );
    facts.extend(status.lineup.iter().map(|name| format!("lineup {name}")));
    if !status.stubs.is_empty() {
        facts.push(format!("stubbed {}", status.stubs.join(" and ")));
    }
    facts.extend(status.marked_tokens(|tokens| format!("{tokens} tokens")));
    facts.extend(status.marked_cost(|cost| format!("${cost:.4}")));
    facts
        .extend(status.fork.iter().map(|origin| format!("forked from {} at {}", origin.run_id, origin.from)));
    for (input, run_ids) in &status.sources {
        match &run_ids[..] {
            [] => facts.push(format!("{input} from no earlier run")),
            [run_id] => facts.push(format!("{input} from {run_id}")),
            _ => facts.push(format!("{input} from {} runs", run_ids.len())),
        }
    }
    facts.extend(status.reuse.iter().map(|source| format!("reuses {source}")));
    facts.extend(status.ending.map(|end| format!("to end as {end} after its `finally` steps")));
    text.add((&status.run_id).styled(BOLD))
        .add(" ")
        .add(state(status.state))
        .line(format_args!(": {}", facts.join(", ")));
    if let Some(report) = &status.report {
        text.line("").lines(report);
    }
    if status.abandoned {
        text.line("").line("its driver has gone, so nothing is being done".styled(OPEN));
    }
    let waits = status.questions.iter().chain(&status.waits);
    let rows: Vec<_> =
        waits.map(|(job_id, waiting)| vec![job_id.plain(), describe_wait(waiting).plain()]).collect();
    if !rows.is_empty() {
        text.line("").table(&[], abridged(rows));
    }
    let mut unclaimed = status.unclaimed().peekable();
    if unclaimed.peek().is_some() {
        text.line("").line(format_args!("no worker has claimed {}", crate::error::listed(unclaimed)));
    }
    if with_steps {
        let rows =
            status.steps.iter().filter(|(_, step)| !step.called || step.job_id.is_some()).map(step_row);
        text.line("").table(&["STEP", "STATE", "REWORKS", "JOB", ""], rows);
    }
    let gates = status.gates().map(|(name, step, gate)| {
        let verdict =
            gate.passed.map_or(step.state.name(), |passed| if passed { "passed" } else { "failed" });
        vec![name.plain(), state(verdict), gate.weight.plain()]
    });
    let is_file = |value| !FileRef::all_in(value).is_empty();
    let outputs =
        status.outputs.iter().filter(|(_, value)| with_steps || !is_file(value)).map(|(name, value)| {
            let shown = FileRef::from_value(value).map(|file| format!("{} {}", file.path, file.sha256));
            vec![name.plain(), first_line(&shown.unwrap_or_else(|| value.to_string())).plain()]
        });
    let metrics = status.metrics.iter().map(|(name, number)| vec![name.plain(), number.plain()]);
    let tables: [(&[&str], Vec<_>); 3] = [
        (&["GATE", "RESULT", "WEIGHT"], gates.collect()),
        (&["METRIC", "VALUE"], metrics.collect()),
        (&["OUTPUT", "VALUE"], outputs.collect()),
    ];
    for (headings, rows) in tables.into_iter().filter(|(_, rows)| !rows.is_empty()) {
        text.line("").table(headings, if with_steps { rows } else { abridged(rows) });
    }
}

/// The commands that take the run further. `options` are added to `resume`.
pub(in crate::cli) fn render_next(text: &mut Text, context: &Context, status: &RunStatus, options: &str) {
    let ledger = context.ledger_option().map(|name| format!(" --ledger {}", quoted(name)));
    let (run, ledger) = (quoted(status.run_id.as_str()), ledger.unwrap_or_default());
    let mut commands = Vec::new();
    if status.state != RunState::Halted {
        // The review ends with the command that approves the revision which it has shown.
        let waiting = status.approvals.keys().take(ROWS_MAX);
        commands.extend(waiting.map(|job_id| format!("review {}", quoted(job_id.as_str()))));
    }
    for job_id in status.questions.keys().take(ROWS_MAX) {
        let job = quoted(job_id.as_str());
        commands.extend([format!("review {job}"), format!("answer {job} KEY=VALUE")]);
    }
    let signals: BTreeSet<_> = status.waits.values().filter_map(|waiting| waiting.signal.as_ref()).collect();
    commands.extend(signals.into_iter().map(|name| format!("signal {run} {}", quoted(name))));
    let failed = status
        .steps
        .values()
        .filter(|step| step.state == StepState::Failed)
        .filter_map(|step| step.job_id.as_ref());
    commands.extend(failed.take(3).map(|job_id| format!("status {}", quoted(job_id.as_str()))));
    match status.state {
        RunState::Waiting if status.approvals.is_empty() && status.questions.is_empty() => {
            // Its contract names the queue.
            commands
                .extend(status.unclaimed().next().map(|job_id| format!("show {}", quoted(job_id.as_str()))));
            commands.extend((!status.attended).then(|| format!("resume {run}{options} --wait")))
        }
        RunState::Waiting if status.attended => {}
        RunState::Waiting | RunState::Interrupted => commands.push(format!("resume {run}{options}")),
        RunState::Halted => {
            commands.push(format!("resume {run}{options} --rework STEP --reason \"what to do differently\""))
        }
        RunState::Degraded | RunState::Failed => commands.push(format!("attempts {run}")),
        RunState::Running if status.abandoned => commands.push(format!("resume {run}{options}")),
        RunState::Running if !status.approvals.is_empty() => {}
        RunState::Running | RunState::Succeeded | RunState::Cancelled => return,
    }
    text.line("");
    if !commands.is_empty() {
        text.line("NEXT".styled(DIM));
    }
    commands.iter().for_each(|command| _ = text.line(format_args!("  jobledger {command}{ledger}")));
    if status.attended {
        text.line("the run then goes on by itself; once it has ended, `resume` copies its files".styled(DIM));
    }
}

/// After an answer or a signal: the command that takes the run further, unless something will by itself.
pub(in crate::cli) fn render_resume(text: &mut Text, context: &Context, status: &RunStatus) {
    if status.state == RunState::Waiting && !status.attended {
        let ledger = context.ledger_option().map(|name| format!(" --ledger {}", quoted(name)));
        let run = quoted(status.run_id.as_str());
        text.line("").line("NEXT".styled(DIM));
        text.line(format_args!("  jobledger resume {run}{}", ledger.unwrap_or_default()));
    }
}

/// Such as `waits for the signal paid, until 2027-01-31 14:05:00`.
pub(super) fn describe_wait(waiting: &Waiting) -> String {
    let until = waiting.due.map(|due| format!("until {}", local_time(due)));
    match (&waiting.question, &waiting.signal, until) {
        (Some(question), _, None) => format!("asks: {}", first_line(question)),
        (Some(question), _, Some(until)) => format!("asks, {until}: {}", first_line(question)),
        (None, Some(name), None) => format!("waits for the signal {name}"),
        (None, Some(name), Some(until)) => format!("waits for the signal {name}, {until}"),
        (None, None, until) => format!("waits {}", until.unwrap_or_default()),
    }
}

fn step_row((name, step): (&String, &StepStatus)) -> Vec<Cell> {
    let reworks = if step.reworks > 0 { step.reworks.to_string() } else { String::new() };
    let job = step.job_id.as_ref().map(ToString::to_string).unwrap_or_default();
    let mut notes = Vec::new();
    notes.extend(step.turn.map(|turn| format!("turn {turn}")));
    notes.extend(step.model_turn.map(|turn| format!("model turn {turn}")));
    if !step.tool_calls.is_empty() {
        let tools: BTreeSet<_> = step.tool_calls.values().collect();
        notes.push(format!("calls {}", crate::error::listed(tools)));
    }
    match step.reused.len() {
        0 => {}
        1 if step.jobs.is_empty() && step.items.is_none() => notes.push("reused".to_owned()),
        count => notes.push(format!("{count} reused")),
    }
    if step.stubbed {
        notes.push("stubbed".to_owned());
    }
    if step.ignored {
        notes.push("ignored".to_owned());
    }
    let items = step.items.map(|(done, count)| format!("{done} of {count} items"));
    notes.extend(step.failure.as_deref().map(first_line).or(items));
    let detail = notes.join(", ");
    vec![name.plain(), state(step.state), reworks.plain(), job.plain(), detail.styled(DIM)]
}

/// The first rows, and a count of the rest.
pub(super) fn abridged(mut rows: Vec<Vec<Cell>>) -> Vec<Vec<Cell>> {
    if let Some(more @ 1..) = rows.len().checked_sub(ROWS_MAX) {
        rows.truncate(ROWS_MAX);
        rows.push(vec![format_args!("{more} more").styled(DIM)]);
    }
    rows
}

pub(super) fn first_line(text: &str) -> String {
    let line: String = text.lines().next().unwrap_or_default().chars().take(LINE_CHARS_MAX).collect();
    if line.len() < text.trim_end().len() { line + "…" } else { line }
}
