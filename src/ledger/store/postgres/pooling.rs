//! Refuses a pool that lends a server process for one transaction at a time, as PgBouncer can. Through it
//! the locks on runs would not hold, and our settings would stay behind for the pool's other clients.

use std::time::Duration;

use tokio_postgres::{Client, SimpleQueryMessage};

use super::connection::SqlError;

/// A pool that keeps a second client waiting this long has given its last process to the first for good.
const SECOND_CLIENT_WAIT: Duration = Duration::from_secs(2);

/// Two real sessions each keep a process of their own. In a pool by transaction, `second` takes the one
/// that `first` has just used, or `first` gets another the next time. Nothing here changes a setting.
pub(super) async fn require_sessions(first: &Client, second: &Client) -> Result<(), SqlError> {
    let own = process_of(first, "").await?;
    let Ok(other) = tokio::time::timeout(SECOND_CLIENT_WAIT, process_of(second, "BEGIN;")).await else {
        return Ok(());
    };
    let is_shared = other? == own || process_of(first, "").await? != own;
    second.batch_execute("ROLLBACK").await?;
    if is_shared {
        let message = "it is behind a pool in transaction mode, where locks and settings do not hold; \
                       connect directly, or through a pool in session mode";
        return Err(SqlError::Refused(None, message.into()));
    }
    Ok(())
}

/// The id of the server process that answers, after the statements in `before`.
async fn process_of(client: &Client, before: &str) -> Result<Option<String>, SqlError> {
    let messages = client.simple_query(&format!("{before} SELECT pg_backend_pid()")).await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    }))
}
