//! Request bodies, within limits on their size, their pace, and the memory of all of them together.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::App;
use crate::value::{self, footprint};
use crate::{Code, Error, Result};

pub(super) const JSON_BYTES_MAX: u64 = 16 << 20;
/// Room for the longest reason, with every byte of it encoded.
const FORM_BYTES_MAX: u64 = 64 << 10;
/// The most bytes of large bodies that the server holds at once.
pub(super) const HELD_BYTES_MAX: usize = 32 << 20;
/// The most memory that those bodies may take once parsed, which can be a hundred times their text.
pub(super) const PARSED_BYTES_MAX: usize = 64 << 20;
/// A body up to this size reserves no memory, since the cap on connections bounds their sum. It is parsed on the
/// runtime's thread.
const SMALL_BYTES_MAX: usize = 32 << 10;
/// Beyond the stall timeout, a client gets a second for this many bytes.
const BYTES_PER_SECOND_MIN: f64 = 16_384.0;

/// A body's chunks, until it is too long or too slow.
pub(super) struct Chunks {
    stream: BodyDataStream,
    bytes: u64,
    bytes_max: u64,
    stall_timeout: Duration,
    /// How much longer the client may keep the server waiting. Each chunk adds time in proportion to its length.
    credit: Duration,
}

impl Chunks {
    pub fn new(body: Body, bytes_max: u64, stall_timeout: Duration) -> Result<Self> {
        check_length(body.size_hint().lower(), bytes_max)?;
        Ok(Self {
            stream: body.into_data_stream(),
            bytes: 0,
            bytes_max,
            stall_timeout,
            credit: stall_timeout,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let deadline = Instant::now() + self.credit;
        let chunk = timeout_at(deadline, self.stream.next()).await;
        let chunk =
            chunk.map_err(|_| Error::new(Code::TooSlow, "the request's body came too slowly"))?.transpose();
        let chunk = chunk
            .map_err(|cause| Error::new(Code::BadInput, format!("the request's body broke off: {cause}")))?;
        let Some(chunk) = chunk else { return Ok(None) };
        self.bytes += chunk.len() as u64;
        check_length(self.bytes, self.bytes_max)?;
        let earned = Duration::from_secs_f64(chunk.len() as f64 / BYTES_PER_SECOND_MIN);
        self.credit = (deadline.saturating_duration_since(Instant::now()) + earned).min(self.stall_timeout);
        Ok(Some(chunk))
    }
}

impl App {
    /// A whole JSON body and, if it is large, its shares of memory, to be held until it is answered.
    pub(super) async fn read_whole(
        &self,
        body: Body,
    ) -> Result<(Vec<u8>, Option<[OwnedSemaphorePermit; 2]>)> {
        let length = body.size_hint().exact().unwrap_or(JSON_BYTES_MAX);
        let mut chunks = Chunks::new(body, JSON_BYTES_MAX, self.stall_timeout)?;
        let mut whole = Vec::new();
        let mut share = None;
        while let Some(chunk) = chunks.next().await? {
            whole.extend_from_slice(&chunk);
            if whole.len() > SMALL_BYTES_MAX && share.is_none() {
                share = Some(self.share_of(&self.body_bytes, length as usize).await?);
            }
        }
        // A body of unknown length was given room for the longest.
        let Some(text) = share.and_then(|mut share| share.split(whole.len())) else {
            return Ok((whole, None));
        };
        let measure = move || Ok((footprint::of_json(value::decode(&whole)?.as_bytes()), whole));
        let (parsed_bytes, whole) = self.service.on_thread(measure).await?;
        footprint::check(parsed_bytes, PARSED_BYTES_MAX)?;
        let parsed = self.share_of(&self.parsed_bytes, parsed_bytes).await?;
        Ok((whole, Some([text, parsed])))
    }

    async fn share_of(&self, memory: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.wait_for(memory.clone().acquire_many_owned(bytes as u32)).await
    }

    /// The body of a form, which is read before anyone is known to be signed in.
    pub(super) async fn read_form(&self, body: Body) -> Result<Vec<u8>> {
        let mut chunks = Chunks::new(body, FORM_BYTES_MAX, self.stall_timeout)?;
        let mut whole = Vec::new();
        while let Some(chunk) = chunks.next().await? {
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    }

    /// Waits for a permit, and fails with `busy` after the stall timeout.
    pub(super) async fn wait_for<T, E>(&self, share: impl Future<Output = Result<T, E>>) -> Result<T> {
        let share = tokio::time::timeout(self.stall_timeout, share).await.ok().and_then(Result::ok);
        share.ok_or_else(|| {
            Error::new(Code::Busy, "too many large requests are in progress")
                .with_hint("try again in a moment")
        })
    }
}

fn check_length(bytes: u64, bytes_max: u64) -> Result<()> {
    if bytes > bytes_max {
        let limit = if bytes_max < 1 << 20 {
            format!("{} KiB", bytes_max >> 10)
        } else {
            format!("{} MiB", bytes_max >> 20)
        };
        return Err(Error::new(Code::TooLarge, format!("the request's body is over {limit}")));
    }
    Ok(())
}
