//! A page of a run's jobs along one axis of time.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::api::RunView;
use crate::contract::{ApprovalState, Phase};
use crate::engine::experiment::{dollars, time, tokens};
use crate::server::console::context::path_of;
use crate::server::console::parts::{empty, text, tone};
use crate::value::Time;
use crate::workflow::run::Attempt;

/// An idle period is shortened to at most this share of the time in which jobs were at work.
const IDLE_SHARE_MAX: f64 = 0.1;

/// The position on the axis, in percent, of each time at which a job was created, started or ended.
struct Axis(BTreeMap<Time, f64>);

/// Open jobs reach as far as the run's own duration.
pub(super) fn draw(view: &RunView) -> Markup {
    let now = view.status.measured_to();
    if view.jobs.is_empty() {
        return empty("No jobs here", "A step gets its job once the steps that it needs have settled.", "");
    }
    let axis = Axis::new(&view.jobs, now);
    let has_models = view.status.tokens > 0;
    html! {
        .card.flush {
            table.waterfall {
                thead { tr { th scope="col" { "Job" } th scope="col" { "Timeline" } th scope="col" { "Took" } @if has_models { th.spend scope="col" { "Model" } } } }
                tbody {
                    @for job in &view.jobs {
                        @let (word, [created, started, ended]) = (state(job, view), times(job, now));
                        @let name = job.job_id.as_str().strip_prefix(view.status.run_id.as_str()).unwrap_or_default();
                        tr.(tone(word)) {
                            th scope="row" { a href=(path_of("jobs", &job.job_id)) title=(job.job_id) { (text(name.trim_start_matches('.'))) }
                                @if let Some(part) = &job.part { " " span.dim { (text(part.to_string())) } }
                            }
                            td.bar {
                                svg width="100%" height="14" role="img" aria-label=(word) {
                                    (axis.bar("wait", created, started))
                                    @if job.started_at.is_some() { (axis.bar("work", started, ended)) }
                                }
                            }
                            td.took {
                                @if word == Phase::Succeeded.name() { (time(ended.since(started).as_secs_f64())) } @else { span { (word) } }
                                @if job.phase == Phase::Started { " " (time(ended.since(started).as_secs_f64())) }
                            }
                            @if has_models { td.dim.spend { (text(spend(job))) } }
                        }
                    }
                }
            }
            p.legend { span.work { "working" } span.wait { "waiting; long waits are drawn shorter" } }
        }
    }
}

impl Axis {
    fn new(jobs: &[Attempt], now: Time) -> Self {
        let mut changes: BTreeMap<Time, i32> = BTreeMap::new();
        for (at, change) in jobs.iter().flat_map(|job| times(job, now).into_iter().zip([0, 1, -1])) {
            *changes.entry(at).or_default() += change;
        }
        let mut stretches = Vec::new();
        let mut working = 0;
        let mut last = None;
        for (&at, change) in &changes {
            stretches.push((at, at.since(last.unwrap_or(at)).as_secs_f64(), working > 0));
            (working, last) = (working + change, Some(at));
        }
        let busy: f64 =
            stretches.iter().filter(|(.., is_busy)| *is_busy).map(|(_, seconds, _)| seconds).sum();
        let mut places = BTreeMap::new();
        let mut end = 0.0;
        for (at, seconds, is_busy) in stretches {
            end += if is_busy || busy == 0.0 { seconds } else { seconds.min(busy * IDLE_SHARE_MAX) };
            places.insert(at, end);
        }
        places.values_mut().for_each(|place| *place *= 100.0 / end.max(1e-6));
        Self(places)
    }

    fn bar(&self, class: &str, from: Time, to: Time) -> Markup {
        let [from_x, to_x] = [from, to].map(|at| format!("{:.1}%", self.0[&at]));
        html! { line.(class) x1=(from_x) x2=(to_x) y1="7" y2="7" { title { (time(to.since(from).as_secs_f64())) } } }
    }
}

/// When a job was created, began to work and ended. One that never worked begins as it ends.
fn times(job: &Attempt, now: Time) -> [Time; 3] {
    let ended = job.ended_at.unwrap_or(now);
    [job.created_at, job.started_at.unwrap_or(ended), ended]
}

fn state(job: &Attempt, view: &RunView) -> &'static str {
    let has_gates = view.gates.contains_key(&*job.step);
    match (job.phase, job.approval) {
        (Phase::Succeeded, _) if job.failure.is_some() && has_gates => "gate failed",
        (Phase::Succeeded, _) if job.failure.is_some() => "failed",
        (_, ApprovalState::Rejected) => "rejected",
        (Phase::Draft | Phase::Queued, _) => "waiting",
        (Phase::Started, _) => "running",
        (phase, _) => phase.name(),
    }
}

fn spend(job: &Attempt) -> String {
    let mark = if job.estimated { "~" } else { "" };
    let parts = [
        job.model.clone(),
        job.tokens.map(|count| format!("{mark}{} tok", tokens(count as f64))),
        job.cost.map(|cost| format!("{mark}{}", dollars(cost))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}
