//! Stored files. One is shown as text or downloaded, whatever it holds.

use maud::{Markup, html};

use super::context::{PageContext, Params};
use super::frame::HtmlPage;
use super::parts::{PAGE_ROWS, clip, count, name, pager, text};
use crate::Result;
use crate::api::{ReviewedFile, Route};
use crate::server::exchange::Reply;
use crate::value::{self, FileKind, FileRef};

/// How much of a file is shown among other things, and how much on its own page.
const PREVIEW_BYTES_MAX: usize = 64 << 10;
const PAGE_BYTES_MAX: usize = 4 << 20;

pub(super) fn show(context: &PageContext) -> Result<Reply> {
    let path = context.query.text("path").unwrap_or("file").to_owned();
    let kind = context.query.get("type")?.unwrap_or_default();
    let file = FileRef { path, sha256: context.subject()?, size: None, kind };
    let content = if kind == FileKind::Folder {
        let within = context.client.files_of(&file)?;
        html! {
            h2 #files { (count(within.len(), "file")) }
            (listing(within.iter().skip(context.query.offset("files")?)))
            (pager(context, "files", PAGE_ROWS, within.len()))
        }
    } else {
        let start = read(context, &file, PAGE_BYTES_MAX)?;
        html! {
            figure.file {
                figcaption { span.grow {} (download(&file)) }
                @match start {
                    Some((start, has_more)) => { pre { "\n" (text(start)) } @if has_more { p.dim { "This is only the start. Download it for the rest." } } }
                    None => p.dim { "It is not text. Download it to look at it." },
                }
            }
        }
    };
    let body = html! { header.title { h1 { (name(&file.path)) } p.dim { "SHA-256 " code { (file.sha256) } } } (content) };
    Ok(HtmlPage::new("", &file.path, body).show(context))
}

/// A file with the start of its text, or a folder with its first files.
pub(super) fn preview(context: &PageContext, label: &str, file: &FileRef, is_open: bool) -> Markup {
    if file.kind == FileKind::Folder
        && let Ok(within) = context.client.files_of(file)
    {
        return html! {
            figure.file {
                figcaption { span.grow { strong { (text(label)) } " " (link(file)) } span.dim { (count(within.len(), "file")) } }
                (listing(within.iter()))
            }
        };
    }
    let start = read(context, file, PREVIEW_BYTES_MAX).ok().flatten();
    let caption = html! {
        span.grow { strong { (text(label)) } " " @if label != file.path { code { (name(&file.path)) } } }
        span.dim { (size(file)) }
    };
    folded(file, caption, start.as_ref().map(|(start, has_more)| (start.as_str(), *has_more)), is_open)
}

/// A file of a review. Its caption says all that its text does not show, even while it is folded.
pub(super) fn reviewed(found: &ReviewedFile, is_open: bool) -> Markup {
    let content = found.text.as_deref().map(|whole| clip(whole, PREVIEW_BYTES_MAX));
    let mut remarks = found.remarks();
    if content.is_some_and(|(_, has_more)| has_more) {
        remarks.push("only its start is shown");
    }
    let caption = html! {
        span.grow { code { (name(&found.file.path)) } span.dim { " in " code { (name(&found.field)) } } }
        @if !remarks.is_empty() { span.remark { (remarks.join(", ")) } }
        @if let Some(size) = found.file.size && found.file.kind != FileKind::Folder { span.dim { (value::size(size)) } }
    };
    folded(&found.file, caption, content, is_open)
}

/// A file that unfolds to its text, if that is given, with whether there is more of it.
fn folded(file: &FileRef, caption: Markup, content: Option<(&str, bool)>, is_open: bool) -> Markup {
    html! {
        details.file open[is_open] {
            summary { (caption) }
            @if let Some((content, _)) = content { pre { "\n" (text(content)) } }
            p.dim {
                @match content {
                    Some((_, true)) => strong { "This is only the start. " },
                    None if file.kind != FileKind::Folder => "It cannot be shown here. ",
                    _ => {}
                }
                a href=(path(file)) { "Open" }
                @if file.kind != FileKind::Folder { " · " (download(file)) }
                " · " code title=(file.sha256) { (format!("{:.12}", file.sha256)) }
            }
        }
    }
}

pub(super) fn link(file: &FileRef) -> Markup {
    html! { a href=(path(file)) { code { (name(&file.path)) } } }
}

pub(super) fn size(file: &FileRef) -> String {
    let kind = (file.kind != FileKind::File).then(|| file.kind.to_string());
    crate::error::listed(kind.into_iter().chain(file.size.map(value::size)))
}

fn listing<'a>(files: impl Iterator<Item = &'a FileRef>) -> Markup {
    html! {
        ul.rows {
            @for file in files.take(PAGE_ROWS) { li { span.grow { (link(file)) } span.dim { (size(file)) } (download(file)) } }
        }
    }
}

fn path(file: &FileRef) -> String {
    let kind = if file.kind == FileKind::Folder { file.kind.name() } else { "" };
    Params::default().with("path", &file.path).with("type", kind).at(&format!("/files/{}", file.sha256))
}

fn download(file: &FileRef) -> Markup {
    html! { a href={ "/files/" (file.sha256) "/download" } download=[file.path.rsplit('/').next()] { "Download" } }
}

/// The start of a file and whether there is more, unless it is not text.
fn read(context: &PageContext, file: &FileRef, bytes_max: usize) -> Result<Option<(String, bool)>> {
    let admission = context.app.service.admit(&context.actor, &Route::GET_ARTIFACT)?;
    let start = admission.read_artifact_start(&file.sha256, bytes_max as u64 + 1)?;
    let has_more = start.len() > bytes_max;
    if !has_more && crate::value::Digest::of(&start) != file.sha256 {
        return Err(crate::Error::new(
            crate::Code::Damaged,
            format!("the artifact {} has changed", file.sha256),
        ));
    }
    Ok((!start.contains(&0)).then(|| (String::from_utf8_lossy(&start).into_owned(), has_more)))
}
