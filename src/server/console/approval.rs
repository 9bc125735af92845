//! The page on which a person approves or rejects.
//!
//! Its address names one revision, and its form decides on no other. Once a covered field has changed, that
//! address shows the change and has no decision on it, only the way on to the next revision's address. So
//! going back, reloading, paging or signing in again never puts an unseen revision behind the button.

use maud::{Markup, html};

use super::changes::{comparison, difference};
use super::context::{PageContext, Params, path_of, redirect};
use super::files;
use super::frame::HtmlPage;
use super::parts::{
    PAGE_ROWS, actor, ago, approval_badge, approval_path, badge, count, exact, job_link, name, pager,
    refusal, run_link, text,
};
use crate::api::{
    ApproveJob, GetReview, GetStatus, RejectJob, Review, RevokeApproval, UnifiedDiff, UpstreamWorker,
};
use crate::contract::{ApprovalState, Id, Phase, SnapshotKind, Status};
use crate::ledger::At;
use crate::server::exchange::Reply;
use crate::{Code, Error, Result};

/// How many files start unfolded.
const OPEN_FILES: usize = 8;

/// What the page's address says.
struct ApprovalQuery {
    job_id: Id,
    /// The revision to decide on.
    revision: u64,
    /// The revision that this person was first shown, if the job has changed under them.
    since: Option<u64>,
}

pub(super) fn show(context: &PageContext) -> Result<Reply> {
    let (job_id, since): (Id, _) = (context.subject()?, context.query.get("since")?);
    if let Some(revision) = context.query.get("revision")? {
        return page(context, &ApprovalQuery { job_id, revision, since }, None);
    }
    let revision = context.send(GetStatus::new(&job_id, At::Latest))?.status.contract_revision;
    Ok(redirect(&ApprovalQuery { job_id, revision, since }.url()))
}

pub(super) fn decide(context: &PageContext) -> Result<Reply> {
    let missing = |what| Error::new(Code::BadInput, format!("the form names no {what}"));
    let revision = context.form.get("revision")?.ok_or_else(|| missing("revision"))?;
    let address = ApprovalQuery { job_id: context.subject()?, revision, since: context.query.get("since")? };
    let job_id = address.job_id.clone();
    let reason = context.form.reason();
    let key = None;
    let overrule = context.form.text("overrule").is_some();
    let decided = match context.form.text("action") {
        Some("approve") => context.send(ApproveJob { job_id, reason, key, revision, overrule }),
        Some("reject") => context.send(RejectJob { job_id, reason, key, revision }),
        Some("revoke") => {
            let approval = context.form.get("approval")?.ok_or_else(|| missing("approval"))?;
            context.send(RevokeApproval { job_id, reason, key, approval: Some(approval) })
        }
        // Moving on to the next revision records nothing. It is a POST only to keep the reason that was typed.
        Some("continue") => return page(context, &address, None),
        _ => Err(Error::new(Code::BadInput, "the action must be approve, reject or revoke")),
    };
    match decided {
        Ok(_) => Ok(redirect(&ApprovalQuery { since: None, ..address }.url())),
        Err(error) => page(context, &address, Some(&error)),
    }
}

/// How the job's approval stands.
pub(super) fn verdict(status: &Status) -> Markup {
    html! { (last_decision(status)) (terms(status)) }
}

/// Under an approval rule: what it asks, how far that is met, and when its time runs out.
fn terms(status: &Status) -> Markup {
    let approval = &status.approval;
    let Some(terms) = &approval.terms else { return html! {} };
    let shows_tally = status.awaits_approval() || !approval.given.is_empty();
    html! {
        p.notice {
            strong { "Terms: " } (name(&terms.to_string())) "."
            @if shows_tally && let Some(tally) = approval.tally(str::to_owned) { " " strong { "Approvers: " } (name(&tally)) "." }
            @if let Some(due) = approval.due {
                @if approval.state.allows_start() { " It must start by " } @else { " It expires at " }
                (exact(due)) " UTC."
            }
        }
    }
}

/// The last decision, if it stands.
fn last_decision(Status { approval, .. }: &Status) -> Markup {
    let (tone, verb) = match approval.state {
        ApprovalState::Valid => ("good", "Approved"),
        ApprovalState::Rejected => ("bad", "Rejected"),
        ApprovalState::Revoked => ("bad", "Approval revoked"),
        ApprovalState::NotRequired | ApprovalState::Pending | ApprovalState::Stale => return html! {},
    };
    html! {
        p.notice.(tone) {
            strong { (verb) } " by " (actor(approval.actor.as_deref().unwrap_or_default())) ": "
            span.prose { (text(approval.reason.as_deref().unwrap_or_default())) }
        }
    }
}

impl ApprovalQuery {
    fn query(&self) -> Params {
        let since = self.since.map(|since| since.to_string()).unwrap_or_default();
        Params::default().with("revision", self.revision).with("since", since)
    }

    fn url(&self) -> String {
        self.query().at(&approval_path(&self.job_id))
    }
}

fn page(context: &PageContext, address: &ApprovalQuery, refused: Option<&Error>) -> Result<Reply> {
    let ApprovalQuery { job_id, revision, since } = address;
    let review_after = |shown| context.send(GetReview { shown: Some(shown), ..GetReview::new(job_id) });
    let mut review = review_after(since.unwrap_or(*revision))?;
    if *revision > review.status.contract_revision {
        return Err(job_id.unknown_revision(*revision, review.status.contract_revision));
    }
    let is_outdated = review.covered_revision > *revision;
    if is_outdated && since.is_some() {
        review = review_after(*revision)?;
    }
    let status = &review.status;
    // The script reads the page with `live`, and takes from it only the parts that decide nothing.
    let is_live = context.query.text("live").is_some();
    let source = if is_outdated { address.query() } else { address.query().with("live", 1) };
    let context = &context.keeping("revision", revision);
    let body = html! {
        header.title #title data-live data-source=(source.at(&approval_path(job_id))) {
            h1 { "Review " (job_link(job_id)) }
            (badge(status.phase)) (approval_badge(status.approval.state))
            p.dim { "Created " (ago(status.created_at, context)) @if let Some(run_id) = &status.run_id { " in the run " (run_link(run_id)) } (super::lists::call_origin(status.caller.as_deref(), status.session.as_ref())) }
        }
        @if let Some(about) = review.about_call() { p.dim { (text(about)) } }
        #outdated.pinned data-live aria-live="assertive" {
            @if is_outdated && is_live {
                p.notice.warn {
                    strong { "This job has changed since you opened it. " }
                    a href=(address.url()) { "Show what changed" }
                }
            }
        }
        @match refused {
            Some(error) if error.code() == Code::RevisionConflict => p.notice.bad role="alert" {
                strong { "Nothing was recorded. " }
                @if is_outdated { "The job changed while you were reading. Look at the changes, then decide again." }
                @else { "The job was approved again while you were reading. Read that approval, then decide again." }
            },
            Some(error) => (refusal("Nothing was recorded:", error)),
            None if is_outdated => p.notice.warn role="alert" { strong { "This job has changed since you opened it." } },
            None => {}
        }
        #verdict data-live { (verdict(status)) }
        .with-side {
            @if is_outdated {
                div { @if let Some(unseen) = &review.unseen { (comparison(context, "changes", unseen, job_id)?) } }
                aside { (way_on(context, address, status)) }
            } @else {
                div {
                    @for (list, since) in ["changes", "earlier", "earliest"].into_iter().zip(review.comparisons()) {
                        (comparison(context, list, since, job_id)?)
                    }
                    (workers(&review.workers))
                    (covered(context, &review, *revision)?)
                }
                aside { (form(context, address, &review)) }
            }
        }
    };
    Ok(HtmlPage::new("Inbox", format_args!("Review {job_id}"), body)
        .live(context, Some(job_id))
        .despite(refused)
        .show(context))
}

fn workers(workers: &[UpstreamWorker]) -> Markup {
    html! {
        @if !workers.is_empty() { h2 { (UpstreamWorker::HEADING) } }
        @for worker in workers { p.notice.warn[worker.is_caller] { (name(&worker.sentence())) } }
    }
}

fn covered(context: &PageContext, review: &Review, revision: u64) -> Result<Markup> {
    let shown = review.files.iter().skip(context.query.offset("files")?).take(PAGE_ROWS);
    Ok(html! {
        @if let Some(diff) = &review.checkout {
            h2 { "The run's checkout" }
            @if diff.is_empty() { p.notice { "It has no changes." } }
            @else { (difference(&UnifiedDiff { name: "changes since the run began".into(), field: None, diff: diff.clone() })) }
        }
        h2 { "What the approval covers" span.aside { "revision " (revision) } }
        dl.fields { @for (key, value) in &review.fields { dt { (name(key)) } dd { (text(value)) } } }
        @if !review.files.is_empty() {
            h2 #files { "The files that it refers to" span.aside { (count(review.files.len(), "file")) } }
            @for (index, found) in shown.enumerate() { (files::reviewed(found, index < OPEN_FILES)) }
            (pager(context, "files", PAGE_ROWS, review.files.len()))
        }
    })
}

/// Leads from an address that is out of date to that of the revision whose changes the page shows.
fn way_on(context: &PageContext, from: &ApprovalQuery, status: &Status) -> Markup {
    let since = Some(from.since.unwrap_or(from.revision));
    let next = ApprovalQuery { job_id: from.job_id.clone(), revision: status.contract_revision, since };
    let label = format!("Review revision {}", next.revision);
    let reason = context.form.reason();
    html! {
        form.card method="post" action=(next.url()) {
            h2 { "Your decision" }
            p.dim { "Revision " (from.revision) " can no longer be decided on. Read what changed, then go on to the job as it is now." }
            @if reason.is_empty() { a.button.primary href=(next.url()) { (label) } }
            @else {
                input type="hidden" name="revision" value=(next.revision);
                input type="hidden" name="reason" value=(reason);
                button.primary name="action" value="continue" { (label) }
            }
        }
    }
}

fn form(context: &PageContext, address: &ApprovalQuery, review: &Review) -> Markup {
    let Review { status, refusal, .. } = review;
    let state = status.approval.state;
    let is_open = matches!(status.phase, Phase::Draft | Phase::Queued) && state != ApprovalState::NotRequired;
    // Someone who wrote part of a job, or whose approval is counted already, may not approve it, but may still stop it.
    let may_stop = refusal
        .as_ref()
        .is_none_or(|refusal| matches!(refusal.code(), Code::OwnWork | Code::AlreadyApproved));
    let standing = if state == ApprovalState::Valid { status.snapshot(SnapshotKind::Approval) } else { None };
    let has_more_pages = review.files.len() > PAGE_ROWS
        || review.comparisons().iter().any(|since| since.differences.len() > PAGE_ROWS);
    html! {
        form.card method="post" action=(address.url()) {
            h2 { "Your decision" }
            @if !is_open {
                p.dim { @if state == ApprovalState::NotRequired { "This job needs no approval." } @else { "There is nothing left to decide." } }
            } @else if let Some(refusal) = refusal { p.dim { "You cannot approve it: " (text(refusal.message())) "." } }
            @if let Some(gaps) = review.gaps() { p.notice.warn { (name(&gaps)) } }
            @if has_more_pages { p.notice.warn { "The files or the changes fill more than one page." } }
            @if is_open && may_stop {
                input type="hidden" name="revision" value=(address.revision);
                @if let Some(approval) = standing {
                    input type="hidden" name="approval" value=(approval.position);
                    p.dim { (actor(&approval.actor)) " approved revision " (approval.revision) " " (ago(approval.at, context)) "." }
                }
                label { "Reason" textarea name="reason" rows="3" required placeholder="Why? It is kept for good." { (context.form.reason()) } }
                @if matches!(state, ApprovalState::Rejected | ApprovalState::Revoked) && refusal.is_none() {
                    label.check { input type="checkbox" name="overrule"; "Overrule the earlier decision" }
                }
                .buttons {
                    @if standing.is_some() { button.danger name="action" value="revoke" { "Revoke the approval" } }
                    @else {
                        @if refusal.is_none() { button.primary name="action" value="approve" { "Approve revision " (address.revision) } }
                        button.danger name="action" value="reject" { "Reject" }
                    }
                }
            }
            p.dim { a href=(path_of("jobs", &status.job_id)) { "The job's history" } " · " a href="/" { "Back to the inbox" } }
        }
    }
}
