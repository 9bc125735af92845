//! The page on which a person approves or rejects. Its form names the revision that the page shows,
//! and the script never redraws either, so nothing is approved unseen.

use maud::{Markup, html};

use super::files;
use super::frame::Page;
use super::parts::{
    PAGE_ROWS, actor, ago, approval_badge, approval_path, badge, count, difference, job_link, pager, refusal,
    run_link, text,
};
use super::visit::{Visit, address, path_of, redirect};
use crate::api::{ApproveJob, GetReview, RejectJob, Review, RevokeApproval, Since, UnifiedDiff};
use crate::contract::{ApprovalState, Id, Phase, Status};
use crate::server::exchange::Reply;
use crate::{Code, Error, Result};

/// How many files start unfolded.
const OPEN_FILES: usize = 8;

pub(super) fn show(visit: &Visit) -> Result<Reply> {
    page(visit, visit.query.get("since")?, None)
}

pub(super) fn decide(visit: &Visit) -> Result<Reply> {
    let (id, reason, key): (Id, _, _) = (visit.subject()?, visit.form.reason(), None);
    let revision = visit
        .form
        .get("revision")?
        .ok_or_else(|| Error::new(Code::BadInput, "the form names no revision"))?;
    let (job_id, overrule) = (id.clone(), visit.form.text("overrule").is_some());
    let decided = match visit.form.text("action") {
        Some("approve") => visit.send(ApproveJob { job_id, reason, key, revision, overrule }),
        Some("reject") => visit.send(RejectJob { job_id, reason, key, revision }),
        Some("revoke") => visit.send(RevokeApproval { job_id, reason, key, approval: None }),
        _ => Err(Error::new(Code::BadInput, "the action must be approve, reject or revoke")),
    };
    match decided {
        Ok(_) => Ok(redirect(&approval_path(&id))),
        Err(error) => page(visit, Some(revision), Some(&error)),
    }
}

/// The review against the revision `seen` if a covered field has been written since, and then that revision too.
fn review_since(visit: &Visit, job_id: &Id, seen: Option<u64>) -> Result<(Review, Option<u64>)> {
    let against = |since| visit.send(GetReview { job_id: job_id.clone(), since });
    if seen.is_none() {
        return Ok((against(None)?, None));
    }
    // In this order, a change between the two reads is never missed.
    let (usual, compared) = (against(None)?, against(seen)?);
    let has_changed = compared.since.as_ref().is_some_and(|since| !since.edits.is_empty());
    Ok(if has_changed { (compared, seen) } else { (usual, None) })
}

/// `seen` is a revision that this person was shown before.
fn page(visit: &Visit, seen: Option<u64>, refused: Option<&Error>) -> Result<Reply> {
    let job_id: Id = visit.subject()?;
    // The script asks with `showing`, to learn whether the page in the browser is out of date.
    let showing = visit.query.get("showing")?;
    let (review, seen) = review_since(visit, &job_id, showing.or(seen))?;
    let (status, path) = (&review.status, approval_path(&job_id));
    let outdated = showing.and(seen);
    // The next page of files has a form of its own, so it must know what this one showed.
    let visit = &visit.keeping("since", seen.unwrap_or(status.contract_revision));
    let body = html! {
        header.title #title data-live data-source=(address(&path, "showing", status.contract_revision)) {
            h1 { "Review " (job_link(&job_id)) }
            (badge(status.phase)) (approval_badge(status.approval.state))
            p.dim { "Created " (ago(status.created_at, visit)) @if let Some(run_id) = &status.run_id { " in the run " (run_link(run_id)) } }
        }
        #outdated.pinned data-live aria-live="assertive" {
            @if let Some(revision) = outdated {
                p.notice.warn {
                    strong { "This job has changed since you opened it. " }
                    a href=(address(&path, "since", revision)) { "Show what changed" }
                }
            }
        }
        @match refused {
            Some(error) if error.code() == Code::RevisionConflict => p.notice.bad role="alert" {
                strong { "Nothing was recorded. " } "The job changed while you were reading. Look at the changes, then decide again."
            },
            Some(error) => (refusal("Nothing was recorded:", error)),
            None => {}
        }
        #verdict data-live { (verdict(status)) }
        .with-side {
            div {
                @if let Some(since) = &review.since { (changes(visit, since, status, seen.is_some())?) }
                (covered(visit, &review)?)
            }
            aside { (form(visit, &review)) }
        }
    };
    Ok(Page::new("Inbox", format_args!("Review {job_id}"), body)
        .live(visit, Some(&job_id))
        .despite(refused)
        .show(visit))
}

/// The last decision, if it stands.
pub(super) fn verdict(Status { approval, .. }: &Status) -> Markup {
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

fn changes(visit: &Visit, since: &Since, status: &Status, was_seen: bool) -> Result<Markup> {
    let is_own = since.job_id == status.job_id;
    if is_own && !was_seen && since.edits.is_empty() {
        return Ok(html! {});
    }
    Ok(html! {
        section #changes {
            h2 {
                "What changed since "
                @if was_seen { "revision " (since.revision) ", which you were shown" }
                @else if is_own { "revision " (since.revision) " was approved" }
                @else { (job_link(&since.job_id)) " was approved" }
            }
            ul.edits {
                @for edit in since.edits.iter().rev() {
                    li {
                        (actor(&edit.actor)) span.dim { " as " (text(&edit.layer)) " · revision " (edit.revision.unwrap_or(1)) " · " (ago(edit.at, visit)) }
                        p.prose { (text(&edit.reason)) }
                    }
                }
            }
            @if since.differences.is_empty() { p.notice { "The covered fields and their files are the same as they were then." } }
            @for found in since.differences.iter().skip(visit.query.offset("changes")?).take(PAGE_ROWS) { (difference(found)) }
            (pager(visit, "changes", PAGE_ROWS, since.differences.len()))
        }
    })
}

fn covered(visit: &Visit, review: &Review) -> Result<Markup> {
    let shown = review.files.iter().skip(visit.query.offset("files")?).take(PAGE_ROWS);
    Ok(html! {
        @if let Some(diff) = &review.checkout {
            h2 { "The run's checkout" }
            @if diff.is_empty() { p.notice { "It has no changes." } }
            @else { (difference(&UnifiedDiff { name: "changes since the run began".into(), diff: diff.clone() })) }
        }
        h2 { "What the approval covers" span.aside { "revision " (review.status.contract_revision) } }
        dl.fields { @for (name, value) in &review.fields { dt { (text(name)) } dd { (text(value)) } } }
        @if !review.files.is_empty() {
            h2 #files { "The files that it refers to" span.aside { (count(review.files.len(), "file")) } }
            @for (index, found) in shown.enumerate() {
                (files::folded(&found.file, None, found.text.as_deref().map(|text| (text, false)), index < OPEN_FILES))
            }
            (pager(visit, "files", PAGE_ROWS, review.files.len()))
        }
    })
}

fn form(visit: &Visit, Review { status, refusal, .. }: &Review) -> Markup {
    let (state, revision) = (status.approval.state, status.contract_revision);
    let is_open = matches!(status.phase, Phase::Draft | Phase::Queued) && state != ApprovalState::NotRequired;
    // Someone who wrote part of a job may not approve it, but may still stop it.
    let may_stop = refusal.as_ref().is_none_or(|refusal| refusal.code() == Code::OwnWork);
    html! {
        form.card method="post" action=(approval_path(&status.job_id)) {
            h2 { "Your decision" }
            @if !is_open {
                p.dim { @if state == ApprovalState::NotRequired { "This job needs no approval." } @else { "There is nothing left to decide." } }
            } @else if let Some(refusal) = refusal { p.dim { "You cannot approve it: " (text(refusal.message())) "." } }
            @if is_open && may_stop {
                input type="hidden" name="revision" value=(revision);
                label { "Reason" textarea name="reason" rows="3" required placeholder="Why? It is kept for good." { (visit.form.reason()) } }
                @if matches!(state, ApprovalState::Rejected | ApprovalState::Revoked) && refusal.is_none() {
                    label.check { input type="checkbox" name="overrule"; "Overrule the earlier decision" }
                }
                .buttons {
                    @if state == ApprovalState::Valid { button.danger name="action" value="revoke" { "Revoke the approval" } }
                    @else {
                        @if refusal.is_none() { button.primary name="action" value="approve" { "Approve revision " (revision) } }
                        button.danger name="action" value="reject" { "Reject" }
                    }
                }
            }
            p.dim { a href=(path_of("jobs", &status.job_id)) { "The job's history" } " · " a href="/" { "Back to the inbox" } }
        }
    }
}
