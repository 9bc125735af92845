//! The routes whose bodies are streams: events, and artifacts in both directions.

use std::io::{self, Read};
use std::{sync::Arc, time::Duration};

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, header, request::Parts};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use sha2::{Digest as _, Sha256};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::exchange::{Reply, header_text, json_reply, reply};
use super::{App, body::Chunks, routes::from_url};
use crate::api::{Admission, Route, off_thread};
use crate::contract::Event;
use crate::ledger::Filter;
use crate::{Code, Error, Result, value::Digest};

/// The most uploads at once. Each holds a blocking thread, and other requests need the rest of those.
pub(super) const UPLOADS_MAX: usize = 128;
const ARTIFACT_BYTES_MAX: u64 = 4 << 30;
const CHUNK_BYTES: usize = 256 << 10;
/// Often enough that no proxy takes a quiet stream for a dead one.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Server-sent events. The stream is pulled by its connection, so a slow reader only falls behind.
pub(super) async fn follow(app: Arc<App>, admission: Admission, mut parts: Parts, _: Body) -> Result<Reply> {
    let mut filter: Filter = from_url(&mut parts).await?;
    if let Some(last) = header_text(&parts.headers, "last-event-id")?.filter(|last| !last.is_empty()) {
        filter.after =
            Some(last.parse().map_err(|_| Error::new(Code::BadInput, "Last-Event-ID is not a position"))?);
    }
    let state = (admission.follow(filter)?, Vec::new().into_iter(), app.metrics.subscribers.hold());
    let frames = stream::unfold(state, async |(mut follower, mut unsent, counted)| {
        if unsent.len() == 0 {
            match tokio::time::timeout(KEEP_ALIVE, follower.next()).await {
                Ok(Ok(events)) => unsent = events.into_iter(),
                // The reader connects again, and is told why then.
                Ok(Err(error)) => {
                    tracing::info!(code = error.code().name(), "a subscription ended");
                    return None;
                }
                Err(_quiet) => {}
            }
        }
        Some((encode(&mut unsent), (follower, unsent, counted)))
    });
    let frames = stream::once(async { encode(&mut std::iter::empty()) }).chain(frames);
    let frames = frames.take_until(app.service.stopping().child_token().cancelled_owned());
    let mut reply = reply(200, "text/event-stream", Body::from_stream(frames.map(io::Result::Ok)));
    reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    reply.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(reply)
}

/// The next few events, or a comment if there are none.
fn encode(events: &mut impl Iterator<Item = Arc<Event>>) -> Vec<u8> {
    let mut frames = Vec::new();
    while frames.len() < CHUNK_BYTES / 8
        && let Some(event) = events.next()
    {
        frames.extend_from_slice(format!("id: {}\ndata: ", event.position).as_bytes());
        serde_json::to_writer(&mut frames, &event).expect("our types have only text keys");
        frames.extend_from_slice(b"\n\n");
    }
    if frames.is_empty() { b":\n\n".to_vec() } else { frames }
}

/// An artifact, always as a download. Damage is an error, or breaks the stream before its last bytes.
pub(super) async fn download(
    app: Arc<App>,
    admission: Admission,
    mut parts: Parts,
    _: Body,
) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Named {
        sha256: Digest,
    }
    let Named { sha256 } = from_url(&mut parts).await?;
    let first = app.service.on_thread(move || {
        Download { source: admission.open_artifact(&sha256)?, hasher: Sha256::new(), sha256 }.read()
    });
    let body = match first.await? {
        (whole, None) => Body::from(whole),
        (start, rest) => {
            let rest = stream::try_unfold(rest, async |rest| match rest {
                Some(rest) => off_thread(move || rest.read()).await.map(Some),
                None => Ok(None),
            });
            Body::from_stream(stream::once(async { Ok(start) }).chain(rest))
        }
    };
    let mut reply = reply(200, "application/octet-stream", body);
    reply.headers_mut().insert(header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
    Ok(reply)
}

/// The unread part of an artifact. It is read a chunk at a time, so a slow client holds no thread.
struct Download {
    source: Box<dyn Read + Send>,
    hasher: Sha256,
    sha256: Digest,
}

impl Download {
    fn read(mut self) -> Result<(Vec<u8>, Option<Self>)> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = self.source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        read.map_err(|cause| Error::io(format_args!("read the artifact {}", self.sha256), cause))?;
        self.hasher.update(&chunk);
        if chunk.len() == CHUNK_BYTES {
            return Ok((chunk, Some(self)));
        }
        if Digest(self.hasher.finalize().into()) != self.sha256 {
            tracing::error!(sha256 = %self.sha256, "an artifact has changed");
            return Err(Error::new(Code::Damaged, format!("the artifact {} has changed", self.sha256)));
        }
        Ok((chunk, None))
    }
}

pub(super) async fn upload(app: Arc<App>, admission: Admission, _: Parts, body: Body) -> Result<Reply> {
    let mut chunks = Chunks::new(body, ARTIFACT_BYTES_MAX, app.stall_timeout)?;
    let _turn = app.wait_for(app.uploads.acquire()).await?;
    let (sender, mut receiver) = tokio::sync::mpsc::channel::<Option<Bytes>>(16);
    // Only `None` ends the file. A sender that is dropped without it means a broken upload, which must not be
    // stored.
    let received = stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|chunk| chunk.ok_or(io::ErrorKind::ConnectionAborted).transpose())
    });
    let mut source = SyncIoBridge::new(StreamReader::new(received.fuse()));
    let pass_on = async move {
        loop {
            let chunk = chunks.next().await?;
            let is_last = chunk.is_none();
            if sender.send(chunk).await.is_err() || is_last {
                return Ok::<_, Error>(());
            }
        }
    };
    let (passed, stored) = tokio::join!(pass_on, off_thread(move || admission.store_artifact(&mut source)));
    Ok(json_reply(Route::STORE_ARTIFACT.status, &passed.and(stored)?))
}
