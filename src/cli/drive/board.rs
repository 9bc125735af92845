//! Progress on standard error: a line for each thing that happens and, at a terminal, the steps at work.

use std::collections::{HashMap, HashSet};
use std::io::{IsTerminal, Write};
use std::sync::Arc;

use indexmap::IndexMap;

use super::elapsed;
use crate::cli::output::Output;
use crate::cli::text::{BAD, BOLD, Cell, DIM, GOOD, OPEN, Styled, Text};
use crate::contract::Id;
use crate::engine::Progress;
use crate::value::Time;
use crate::workflow::run::{ConversationPart, Decision, RunStatus};

const LIVE_STEPS_MAX: usize = 12;
const NAME_WIDTH_MAX: usize = 24;
const VERB_WIDTH: usize = 11;
/// With wrapping off, a live line takes one row however narrow the terminal is.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

pub(super) struct Board<'a> {
    out: &'a Output,
    is_quiet: bool,
    can_redraw: bool,
    /// How many lines of steps at work are on the screen.
    live_lines: usize,
    active: IndexMap<Arc<str>, Activity>,
    reworks: HashMap<Arc<str>, u32>,
    /// For each `for_each`: the items that have succeeded, and how many there are.
    items: HashMap<Arc<str>, (usize, usize)>,
    /// The latest turn of each step that has repeated in its round.
    turns: HashMap<Arc<str>, u32>,
    /// The other runs' jobs whose results each step has taken in its round.
    reused: HashMap<Arc<str>, Vec<Id>>,
    /// The latest turn of each step's model, if it has tools.
    model_turns: HashMap<Arc<str>, u32>,
    /// The tool of each call that has not ended.
    tool_calls: HashMap<Id, String>,
    name_width: usize,
}

/// A step with open jobs.
#[derive(Default)]
struct Activity {
    /// When its first job started, and when its latest ended.
    since: Option<Time>,
    until: Option<Time>,
    running: HashSet<Id>,
    /// What it does while no job of it runs.
    waits_for: Option<String>,
}

impl Activity {
    fn is_over(&self) -> bool {
        self.running.is_empty() && self.until.is_some()
    }
}

type Line = (Cell, Arc<str>, String);

impl<'a> Board<'a> {
    pub fn new(out: &'a Output, status: &RunStatus, is_quiet: bool) -> Self {
        let is_quiet = is_quiet || status.state.is_closed();
        if !is_quiet {
            out.note(|text| _ = text.add("run ").line((&status.run_id).styled(BOLD)));
        }
        let can_redraw =
            std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let steps = || status.steps.iter().map(|(name, step)| (Arc::from(name.as_str()), step));
        let reworks = steps().map(|(name, step)| (name, step.reworks)).collect();
        let items = steps().filter_map(|(name, step)| Some((name, step.items?))).collect();
        let name_width = status.steps.keys().map(String::len).max().unwrap_or(0).min(NAME_WIDTH_MAX);
        Self {
            out,
            is_quiet,
            can_redraw,
            live_lines: 0,
            active: IndexMap::new(),
            reworks,
            items,
            turns: HashMap::new(),
            reused: HashMap::new(),
            model_turns: steps().filter_map(|(name, step)| Some((name, step.model_turn?))).collect(),
            tool_calls: steps().flat_map(|(_, step)| step.tool_calls.clone()).collect(),
            name_width,
        }
    }

    pub fn show(&mut self, events: &[Progress]) {
        let lines: Vec<_> = events.iter().filter_map(|event| self.note(event)).collect();
        if self.is_quiet {
            return;
        }
        self.hide();
        // Plans and included workflows add steps, whose names are longer.
        let widest = lines.iter().map(|(_, step, _)| step.len()).max().unwrap_or(0);
        self.name_width = self.name_width.max(widest.min(NAME_WIDTH_MAX));
        self.out.note(|text| lines.into_iter().for_each(|line| self.render(text, line)));
        if self.can_redraw && !self.active.is_empty() {
            control(WRAP_OFF);
            self.out.note(|text| self.render_live(text));
            control(WRAP_ON);
            self.live_lines = self.active.len().min(LIVE_STEPS_MAX + 1);
        }
    }

    /// Clears the live lines until the next [`Board::show`].
    pub fn hide(&mut self) {
        if let lines @ 1.. = std::mem::take(&mut self.live_lines) {
            control(&format!("\r\x1b[{lines}A\x1b[J"));
        }
    }

    /// Takes in an event, and gives its line if it deserves one.
    fn note(&mut self, event: &Progress) -> Option<Line> {
        let (step, verb, detail) = match event {
            Progress::Decided(decision) => return self.note_decision(decision),
            Progress::NeedsApproval { step, job_id } => {
                self.active.entry(step.clone()).or_default().waits_for = Some("an approval".into());
                let purpose =
                    self.tool_calls.get(job_id).map(|tool| format!(" to call {tool}")).unwrap_or_default();
                (step, "waiting".styled(OPEN), format!("{job_id} needs an approval{purpose}"))
            }
            Progress::PermissionSettled { step, .. } => {
                self.active.get_mut(step)?.waits_for = None;
                return None;
            }
            Progress::Offered { step, job_id, queue } => {
                let activity = self.active.entry(step.clone()).or_default();
                if activity.waits_for.replace(format!("a worker of {queue}")).is_some() {
                    return None;
                }
                (step, "waiting".styled(OPEN), format!("{job_id} is in the queue {queue}"))
            }
            Progress::FellBack { step, failures, .. } => {
                let failures: Vec<_> =
                    failures.iter().map(|(model, cause)| format!("from {model}: {cause}")).collect();
                (step, "fell back".styled(OPEN), failures.join("; "))
            }
            Progress::Waiting { step, job_id, waiting } => {
                let awaited = match (&waiting.question, &waiting.signal) {
                    (Some(_), _) => "an answer".to_owned(),
                    (None, Some(name)) => format!("the signal {name}"),
                    (None, None) => "its time".to_owned(),
                };
                let was_waiting =
                    self.active.entry(step.clone()).or_default().waits_for.replace(awaited).is_some();
                // The first item of a `for_each` speaks for the others, unless each has a question of its own.
                if was_waiting && self.items.contains_key(step) && waiting.question.is_none() {
                    return None;
                }
                (step, "waiting".styled(OPEN), format!("{job_id} {}", super::summary::describe_wait(waiting)))
            }
            Progress::Started { step, job_id, at } => {
                let activity = self.active.entry(step.clone()).or_default();
                let is_first = activity.since.is_none();
                activity.since.get_or_insert(*at);
                activity.running.insert(job_id.clone());
                (is_first && !self.can_redraw).then(|| (step, "started".styled(DIM), self.rework_of(step)))?
            }
            Progress::Ended { step, job_id, at, failure, calls } => {
                if let Some(activity) = self.active.get_mut(step) {
                    activity.running.remove(job_id);
                    activity.until = Some(*at);
                }
                if let Some(tool) = self.tool_calls.remove(job_id) {
                    let failure = failure.as_ref().filter(|failure| !failure.machinery)?;
                    let detail = format!("{tool}, {job_id}: {}", failure.message);
                    return Some(("call failed".styled(BAD), step.clone(), detail));
                }
                let (done, _) = self.items.get_mut(step)?;
                *done += usize::from(failure.is_none() && *calls == 0);
                let failure = failure.as_ref().filter(|failure| !failure.machinery)?;
                (step, "job failed".styled(BAD), format!("{job_id}: {}", failure.message))
            }
        };
        Some((verb, step.clone(), detail))
    }

    fn note_decision(&mut self, decision: &Decision) -> Option<Line> {
        if let Decision::Reworked { steps } = decision {
            steps.iter().for_each(|step| *self.reworks.entry(step.clone()).or_default() += 1);
            self.active.retain(|_, activity| !activity.running.is_empty());
        }
        if let Decision::Concluded { state, .. } = decision {
            self.active.clear();
            return Some(("begins".styled(OPEN), "finally".into(), format!("the run will end as {state}")));
        }
        if let Decision::Closed { step, .. } = decision {
            // The jobs of a workflow that failed may have been withdrawn, and their steps get no verdict.
            let prefix = format!("{step}.");
            self.active.retain(|name, activity| !name.starts_with(&prefix) || !activity.is_over());
        }
        let step = decision.step()?;
        if let Decision::Created { job_id, part: Some(part), .. } = decision {
            self.note_part(step, job_id, part);
        }
        let (verb, detail) = match decision {
            Decision::Expanded { items, .. } => {
                return self.items.insert(step.clone(), (0, *items)).and(None);
            }
            Decision::Created { backoff: Some(backoff), job_id, turn: 1.., .. } => {
                self.active.entry(step.clone()).or_default().waits_for = Some("its next try".into());
                ("waiting".styled(OPEN), format!("{job_id} starts in {backoff}"))
            }
            Decision::Reused { job_id, part, .. } => {
                self.reused.entry(step.clone()).or_default().push(job_id.clone());
                // Whether a reused turn was its item's last shows only in the step's verdict.
                self.count_item(step, part.is_none());
                return None;
            }
            Decision::Created {
                backoff: None,
                job_id,
                part: Some(ConversationPart::Call { tool, .. }),
                ..
            } if !self.items.contains_key(step) => ("uses".styled(DIM), format!("{tool}, as {job_id}")),
            Decision::RefusedCall { reason, .. } => ("bad call".styled(OPEN), reason.clone()),
            Decision::Closed { item, failure, .. } => {
                let is_item = self.count_item(step, failure.is_none());
                let failure = failure.as_ref().filter(|_| is_item)?;
                ("item failed".styled(BAD), format!("item {}: {failure}", item + 1))
            }
            Decision::GaveUp { item, failure, after_turn, .. } => {
                self.items.get(step)?;
                if *after_turn {
                    self.uncount_item(step);
                }
                ("item failed".styled(BAD), format!("item {}: {failure}", item + 1))
            }
            Decision::Repeated { item, turn, .. } => {
                self.turns.insert(step.clone(), *turn);
                if self.uncount_item(step) {
                    ("repeats".styled(OPEN), format!("item {}, turn {turn}", item + 1))
                } else {
                    ("repeats".styled(OPEN), format!("turn {turn}"))
                }
            }
            Decision::Ignored { .. } => ("ignored".styled(DIM), "the run goes on without its result".into()),
            Decision::Created { backoff: Some(backoff), job_id, .. } => {
                self.active.entry(step.clone()).or_default().waits_for = Some("its retry".into());
                ("retrying".styled(OPEN), format!("as {job_id}, in {backoff}"))
            }
            Decision::Judged { failure, .. } => {
                let times =
                    self.active.shift_remove(step).and_then(|activity| activity.since.zip(activity.until));
                let took = times.map(|(since, until)| elapsed(until.since(since)));
                let items = self.items.get(step).map(|(done, count)| {
                    format!("{} of {count} items", if failure.is_none() { count } else { done })
                });
                let turns =
                    self.turns.remove(step).filter(|_| items.is_none()).map(|turn| format!("{turn} turns"));
                let reused = self.reused.remove(step).map(|jobs| match &jobs[..] {
                    [job_id] => format!("reused {job_id}"),
                    _ => format!("reused {} results", jobs.len()),
                });
                let model_turns = self.model_turns.remove(step).filter(|turns| items.is_none() && *turns > 1);
                let model_turns = model_turns.map(|turns| format!("{turns} model turns"));
                let detail = joined([
                    took,
                    items,
                    turns,
                    model_turns,
                    reused,
                    Some(self.rework_of(step)),
                    failure.clone(),
                ]);
                (if failure.is_some() { "failed".styled(BAD) } else { "succeeded".styled(GOOD) }, detail)
            }
            Decision::Interrupted { reason, .. } => {
                self.active.shift_remove(step);
                ("interrupted".styled(BAD), reason.clone())
            }
            Decision::Overturned { failure, .. } => ("failed".styled(BAD), failure.clone()),
            Decision::Skipped { reason, .. } => ("skipped".styled(DIM), reason.clone()),
            Decision::Kept { .. } => ("kept".styled(DIM), "its result is frozen".into()),
            Decision::Called { callee, .. } => ("calls".styled(OPEN), callee.to_string()),
            Decision::SentBack { to, .. } => ("sends back".styled(OPEN), format!("to {}", to.join(", "))),
            Decision::Planned { plan, .. } if !plan.steps.is_empty() => {
                ("planned".styled(GOOD), crate::error::listed(plan.steps.iter().map(|step| &step.name)))
            }
            Decision::Halted { .. } => ("halts".styled(BAD), String::new()),
            Decision::Created { .. }
            | Decision::Planned { .. }
            | Decision::Opened { .. }
            | Decision::LeftLoop { .. }
            | Decision::GroupFailed { .. }
            | Decision::Concluded { .. }
            | Decision::ItemFailed { .. }
            | Decision::Returned { .. }
            | Decision::Dropped { .. }
            | Decision::Reworked { .. }
            | Decision::Settled { .. }
            | Decision::Failed { .. }
            | Decision::Ended { .. } => return None,
        };
        Some((verb, step.clone(), detail))
    }

    fn note_part(&mut self, step: &Arc<str>, job_id: &Id, part: &ConversationPart) {
        match part {
            ConversationPart::Call { tool, .. } => {
                drop(self.tool_calls.insert(job_id.clone(), tool.to_string()))
            }
            ConversationPart::Turn(number) => {
                self.model_turns.insert(step.clone(), *number);
                // Whatever its calls waited for has come.
                if let Some(activity) = self.active.get_mut(step).filter(|_| !self.items.contains_key(step)) {
                    activity.waits_for = None;
                }
            }
        }
    }

    /// Counts an item that has ended, and returns whether the step has items.
    fn count_item(&mut self, step: &str, has_succeeded: bool) -> bool {
        let Some((done, _)) = self.items.get_mut(step) else { return false };
        *done += usize::from(has_succeeded);
        true
    }

    /// Takes back the success of an item's turn that was not its last. Returns whether the step has items.
    fn uncount_item(&mut self, step: &str) -> bool {
        let Some((done, _)) = self.items.get_mut(step) else { return false };
        *done = done.saturating_sub(1);
        true
    }

    fn rework_of(&self, step: &str) -> String {
        self.reworks
            .get(step)
            .filter(|count| **count > 0)
            .map(|count| format!("rework {count}"))
            .unwrap_or_default()
    }

    fn render(&self, text: &mut Text, (verb, step, detail): Line) {
        let detail = super::summary::first_line(&detail);
        text.rows(&mut vec![self.name_width, VERB_WIDTH], [vec![step.plain(), verb, detail.styled(DIM)]]);
    }

    fn render_live(&self, text: &mut Text) {
        for (step, activity) in self.active.iter().take(LIVE_STEPS_MAX) {
            let waits_for = activity.waits_for.as_ref().filter(|_| activity.running.is_empty());
            let time = activity
                .since
                .map(|since| format!("{}s", Time::from(chrono::Utc::now()).since(since).as_secs()));
            let items = self.items.get(step).map(|(done, count)| format!("{done} of {count} items"));
            let model_turn = self.model_turns.get(step).map(|turn| format!("model turn {turn}"));
            let detail = joined([
                waits_for.map(|what| format!("for {what}")).or(time),
                items.or(model_turn),
                Some(self.rework_of(step)),
            ]);
            let verb = if waits_for.is_some() { "waiting" } else { "running" };
            self.render(text, (verb.styled(OPEN), step.clone(), detail));
        }
        if let Some(more @ 1..) = self.active.len().checked_sub(LIVE_STEPS_MAX) {
            text.line(format_args!("and {more} more").styled(DIM));
        }
    }
}

impl Drop for Board<'_> {
    fn drop(&mut self) {
        self.hide();
    }
}

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// Writes an escape sequence, which [`Text`] would never let through.
fn control(sequence: &str) {
    _ = std::io::stderr().write_all(sequence.as_bytes());
}
