//! The request for the logs of a job or a run, stored and live.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::runs::WAIT_SECONDS_MAX;
use super::{ApiCall, Request};
use crate::Result;
use crate::contract::Id;
use crate::engine::logs::{LogCursor, LogReader};
pub use crate::engine::logs::{LogEntry, LogPage};

const PAGE_BYTES: usize = 1 << 20;
/// Bounds what one request can make the server hold.
const PAGE_BYTES_MAX: usize = 4 << 20;
/// Live output leaves no event to wait for, so a request that waits looks as often as jobs publish.
const POLL_PAUSE: Duration = Duration::from_millis(100);

/// A page of the logs of a job or a run: what finished jobs have stored, and what the others have printed so far.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetLogs {
    /// A job, or a run with all of its jobs.
    pub id: Id,
    /// The `next` of the previous page.
    pub after: Option<String>,
    /// Only the logs of these names, such as `stdout,stderr`.
    pub only: Option<String>,
    /// Waits up to this many seconds, and at most 50, until there is text or nothing more can come.
    pub wait: Option<u64>,
    /// About the most text to return: 1 MiB by default, and at most 4 MiB.
    pub max_bytes: Option<usize>,
}

impl GetLogs {
    /// The first page of all the logs, without a wait.
    pub fn new(id: Id) -> Self {
        Self { id, after: None, only: None, wait: None, max_bytes: None }
    }

    async fn page(&self, call: &ApiCall) -> Result<LogPage> {
        let Self { id, after, only, max_bytes, .. } = self.clone();
        let reading = call.clone().blocking(move |call| {
            // The token may have been revoked during a wait.
            call.ledger().check_token(&call.actor)?;
            let cursor = after.as_deref().map(LogCursor::parse).transpose()?.unwrap_or_default();
            let max_bytes = max_bytes.unwrap_or(PAGE_BYTES).min(PAGE_BYTES_MAX);
            LogReader::new(call.ledger(), only.as_deref(), max_bytes).read(&id, cursor)
        });
        reading.await
    }
}

impl Request for GetLogs {
    type Reply = LogPage;

    async fn answer(mut self, call: ApiCall) -> Result<LogPage> {
        let deadline = Instant::now() + Duration::from_secs(self.wait.unwrap_or(0).min(WAIT_SECONDS_MAX));
        loop {
            let page = self.page(&call).await?;
            let has_news = !page.entries.is_empty() || page.more || page.done;
            if has_news || Instant::now() >= deadline || call.service.stopping().is_cancelled() {
                return Ok(page);
            }
            self.after = Some(page.next);
            sleep(POLL_PAUSE).await;
        }
    }
}
