//! A job: what it produced, its contract field by field, its timeline, and the difference between two revisions.

use maud::{Markup, html};
use serde_json::Value;

use super::changes::difference;
use super::context::{PageContext, Params, address, attachment, path_of};
use super::frame::HtmlPage;
use super::parts::{
    PAGE_ROWS, actor, ago, approval_badge, approval_path, badge, clip, exact, older, pager, refusal,
    run_link, table, text, tone,
};
use super::{approval, audit, files, question};
use crate::api::{GetBlame, GetContract, GetDiff, GetStatus, JobStatus, ListEvents, UnifiedDiff};
use crate::contract::{Event, EventType, Id, Outcome, Status};
use crate::engine::review::value_text;
use crate::ledger::{At, Blame, FieldChange, Filter};
use crate::server::exchange::Reply;
use crate::value::FileRef;
use crate::{Error, Result};

const PAGE_FIELDS: usize = 200;
/// The most of one field's value that a row shows.
const FIELD_BYTES_MAX: usize = 16 << 10;
const OUTPUT_BYTES_MAX: usize = 256 << 10;

pub(super) fn show(context: &PageContext) -> Result<Reply> {
    page(context, None)
}

/// The page, with the reason why an answer was `refused`, if one was.
pub(super) fn page(context: &PageContext, refused: Option<&Error>) -> Result<Reply> {
    let (job_id, revision): (Id, Option<u64>) = (context.subject()?, context.query.get("revision")?);
    let JobStatus { status, outcome, question, .. } = context.send(GetStatus::new(&job_id, At::Latest))?;
    let filter = Filter {
        before: context.query.get("before")?,
        limit: Some(PAGE_ROWS),
        newest_first: true,
        ..Filter::of(&job_id)
    };
    let events = context.send(ListEvents(filter))?;
    let path = path_of("jobs", &job_id);
    let is_comparing = context.query.text("from").or(context.query.text("to")).is_some();
    let body = html! {
        #title data-live {
            header.title {
                h1 { (text(job_id.as_str())) }
                (badge(status.phase)) (approval_badge(status.approval.state))
                @if !status.erased && status.approval.state != crate::contract::ApprovalState::NotRequired {
                    @let is_asked = !status.phase.is_closed() && !status.approval.state.allows_start();
                    a.button.end.primary[is_asked] href=(approval_path(&job_id)) { @if is_asked { "Review" } @else { "What the approval covers" } }
                }
                p.dim {
                    "Revision " (status.contract_revision) " · created " (ago(status.created_at, context))
                    @if let Some(run_id) = &status.run_id { " in the run " (run_link(run_id)) }
                    (super::lists::call_origin(status.caller.as_deref(), status.session.as_ref()))
                }
            }
            (approval::verdict(&status))
        }
        @if let Some(error) = refused && !question.as_ref().is_some_and(|question| question.open) { (refusal("Nothing was recorded:", error)) }
        @if let Some(question) = &question { (question::section(context, &job_id, question, refused)) }
        .with-side {
            #content data-live {
                @if status.erased { p.notice { "This job's values were erased. Its timeline still says who changed which field, when and why." } }
                @else if is_comparing { (comparison(context, &job_id)?) }
                @else {
                    @if let Some(outcome) = outcome && revision.is_none() { (result(context, &outcome)) }
                    (contract(context, &status, revision)?)
                }
            }
            aside {
                @if !status.erased { (compare_form(context, &status, &path)) }
                #timeline data-live {
                    h2 { "Timeline" a.aside href=(address("/audit", "id", &job_id)) { "Audit →" } }
                    ol.timeline { @for event in &events.events { (entry(event, &status, &path)) } }
                    (older(context, events.next))
                }
            }
        }
    };
    Ok(HtmlPage::new("Jobs", &job_id, body).live(context, Some(&job_id)).despite(refused).show(context))
}

pub(super) fn download(context: &PageContext) -> Result<Reply> {
    let at = context.query.get("revision")?.map_or(At::Latest, At::Revision);
    let contract = context.send(GetContract::new(&context.subject()?, at))?;
    Ok(attachment("attachment; filename=contract.json", "application/json", format!("{contract:#}\n")))
}

fn result(context: &PageContext, Outcome { output, files, logs, calls, failure }: &Outcome) -> Markup {
    let output = output.as_ref().map(|output| match output.as_object().filter(|fields| fields.len() == 1) {
        Some(fields) if let Some(Value::String(printed)) = fields.get("text") => printed.clone(),
        _ => format!("{output:#}"),
    });
    html! {
        h2 { "Result" }
        @if let Some(failure) = failure {
            .notice.bad {
                p { strong { @if failure.machinery { "The machinery failed: " } @else { "Failed: " } } span.prose { (text(clip(&failure.message, OUTPUT_BYTES_MAX).0)) } }
                @if !failure.log.is_empty() { pre { (text(clip(&failure.log, OUTPUT_BYTES_MAX).0)) } }
            }
        }
        @if let Some((start, has_more)) = output.as_deref().filter(|output| !matches!(*output, "" | "{}")).map(|output| clip(output, OUTPUT_BYTES_MAX)) {
            details.file open {
                summary { strong { "output" } }
                pre.short { "\n" (text(start)) }
                @if has_more { p.dim { "This is only the start. " code { "jobledger status JOB --json" } " prints it all." } }
            }
        } @else if failure.is_none() && files.is_empty() && calls.is_empty() { p.dim { "It succeeded, with no output and no files." } }
        @if !calls.is_empty() { p.dim { "The model asked for these tools. Its step goes on with their results." } }
        @for call in calls.iter().take(PAGE_ROWS) {
            @let arguments = format!("{:#}", call.arguments);
            @let (start, has_more) = clip(&arguments, FIELD_BYTES_MAX);
            details.file open {
                summary { strong { (text(clip(&call.name, FIELD_BYTES_MAX).0)) } }
                pre.short { "\n" (text(start)) }
                @if has_more { p.dim { "This is only the start. " code { "jobledger status JOB --json" } " prints it all." } }
            }
        }
        @if let Some(more @ 1..) = calls.len().checked_sub(PAGE_ROWS) { p.dim { "And " (more) " more." } }
        @for (title, named, is_open) in [("Files", files, true), ("Logs", logs, false)] {
            @if !named.is_empty() { h3 { (title) } }
            @for (name, file) in named.iter().take(PAGE_ROWS) { (files::preview(context, name, file, is_open)) }
            @for file in named.values().skip(PAGE_ROWS) { (files::link(file)) " " }
        }
    }
}

fn contract(context: &PageContext, status: &Status, revision: Option<u64>) -> Result<Markup> {
    let job_id = &status.job_id;
    let shown = revision.unwrap_or(status.contract_revision);
    let fields = context.send(GetBlame::new(job_id, At::Revision(shown)))?;
    let mut fields = rows_of(&fields, 0, &*context.send(GetContract::new(job_id, At::Revision(shown)))?);
    fields.sort_by_key(|field| !field.covered);
    let path = path_of("jobs", job_id);
    let page = fields.iter().skip(context.query.offset("fields")?).take(PAGE_FIELDS);
    let rows = html! {
        @for field in page {
            tr {
                th scope="row" { a href=(Params::default().with("id", job_id).with("field", &field.path).at("/audit")) { code { (text(&field.path)) } } }
                td.value { (value(&field.value)) }
                td.dim { (text(field.owner.as_deref().unwrap_or("nobody"))) @if field.covered { "\u{a0}" span.covered title="An approval covers this field" { "◆" } } }
                td.dim title={ (field.reason) " (" (field.at) ")" } { a href=(address(&path, "to", field.revision)) { "r" (field.revision) } " " (actor(&field.actor))
                    @if let Some(pin) = &field.default_of { ", the default of " (text(&pin.name)) } }
            }
        }
    };
    Ok(html! {
        @if shown != status.contract_revision {
            p.notice.warn { "This is revision " (shown) " of " (status.contract_revision) ". " a href=(path) { "Show the latest" } }
        }
        h2 #fields { "Contract" span.aside { span.covered { "◆" } " covered by approval · " a href=(address(&format!("{path}/contract"), "revision", shown)) { "Download" } } }
        .contract { (table(&["Field", "Value", "Owner", "Last change"], rows)) }
        (pager(context, "fields", PAGE_FIELDS, fields.len()))
    })
}

/// One row for each file, and for each part of a section that was set as a whole. `leaves` share `depth` segments.
fn rows_of(leaves: &[Blame], depth: usize, contract: &Value) -> Vec<Blame> {
    let prefix =
        |leaf: &Blame, depth| leaf.path.match_indices('/').nth(depth).map_or(leaf.path.len(), |(end, _)| end);
    let Some(latest) = leaves.iter().max_by_key(|leaf| leaf.position) else { return Vec::new() };
    let path = &latest.path[..prefix(latest, depth)];
    let value = contract.pointer(path).unwrap_or(&latest.value);
    let has_one_owner =
        leaves.iter().all(|leaf| (&leaf.owner, leaf.covered) == (&latest.owner, latest.covered));
    let is_one_change = || {
        depth >= 2
            && leaves
                .iter()
                .all(|leaf| (leaf.position, &leaf.default_of) == (latest.position, &latest.default_of))
            && FileRef::all_in(value).is_empty()
    };
    if path == latest.path || has_one_owner && (FileRef::from_value(value).is_some() || is_one_change()) {
        return vec![Blame { path: path.to_owned(), value: value.clone(), ..latest.clone() }];
    }
    let parts = leaves.chunk_by(|a, b| a.path[..prefix(a, depth + 1)] == b.path[..prefix(b, depth + 1)]);
    parts.flat_map(|part| rows_of(part, depth + 1, contract)).collect()
}

fn value(value: &Value) -> Markup {
    if let Some(file) = FileRef::from_value(value) {
        return html! { (files::link(&file)) " " span.dim { (files::size(&file)) } };
    }
    let whole = value_text(value);
    let (start, has_more) = clip(&whole, FIELD_BYTES_MAX);
    html! { pre { (text(start)) } @if has_more { span.dim { "… download the contract for the rest" } } }
}

fn comparison(context: &PageContext, job_id: &Id) -> Result<Markup> {
    let from = context.query.get("from")?;
    let to = context.query.get("to")?;
    let path = path_of("jobs", job_id);
    let diff = match context.send(GetDiff { job_id: job_id.clone(), from, to, against: None }) {
        Ok(diff) => diff,
        Err(error) => return Ok(refusal("Nothing to compare:", &error)),
    };
    let lines = |FieldChange { path, before, after }: &FieldChange| {
        let [old, new] = [before, after].map(|side| side.as_ref().map(value_text).unwrap_or_default());
        difference(&UnifiedDiff::between(path, &old, &new))
    };
    Ok(html! {
        h2 #changes { "From revision " (diff.from_revision) " to " (diff.to_revision) a.aside href=(path) { "Back to the contract" } }
        @if diff.changes.is_empty() { p.notice { "Nothing differs." } }
        @for change in diff.changes.iter().skip(context.query.offset("changes")?).take(PAGE_FIELDS) { (lines(change)) }
        (pager(context, "changes", PAGE_FIELDS, diff.changes.len()))
    })
}

fn compare_form(context: &PageContext, status: &Status, path: &str) -> Markup {
    let kinds: std::collections::BTreeSet<_> =
        status.snapshots.iter().map(|snapshot| snapshot.kind).collect();
    html! {
        h2 { "Compare revisions" }
        form.inline action=(path) {
            label { "From" input name="from" list="snapshots" size="6" required value=(context.query.text("from").unwrap_or("1")); }
            label { "To" input name="to" list="snapshots" size="6" placeholder="latest" value=[context.query.text("to")]; }
            datalist #snapshots { @for kind in kinds { option value=(kind) {} } }
            button { "Compare" }
        }
    }
}

fn entry(event: &Event, status: &Status, path: &str) -> Markup {
    let snapshot = status.snapshots.iter().find(|snapshot| snapshot.position == event.position);
    let word = audit::action_name(event);
    let revision = event.revision.unwrap_or(1);
    html! {
        li.(tone(word)) {
            p { strong { (word) } " by " (audit::author(event)) }
            p.prose { (text(&event.reason)) }
            (audit::effects(event))
            p.dim {
                (exact(event.at)) " UTC"
                @if !status.erased {
                    " · " a href=(address(path, "revision", revision)) { "revision " (revision) }
                    @if event.kind == EventType::Changed { " · " a href=(address(path, "to", revision)) { "diff" } }
                }
            }
            @if let Some(sha256) = snapshot.and_then(|snapshot| snapshot.sha256) {
                p.dim { "snapshot " code title=(sha256) { (format!("{sha256:.12}")) } }
            }
        }
    }
}
