//! How far each receiver of notifications has been told of the log. The log itself records that, so every
//! machine sees the same cursor, and a backup keeps it.

use super::{Commit, Ledger, Write};
use crate::Result;
use crate::contract::{Actor, LEDGER};

impl Ledger {
    /// The position up to which the receiver has been told, unless it is new.
    pub(crate) async fn cursor(&self, receiver: &str) -> Result<Option<u64>> {
        self.read_async(receiver, |projection, receiver| {
            Ok(projection.root.catalog.cursors.get(receiver).copied())
        })
        .await
    }

    /// Moves the cursor, unless another process has moved it since it was at `from`.
    pub(crate) async fn move_cursor(
        &self,
        receiver: &str,
        from: Option<u64>,
        to: u64,
        reason: String,
    ) -> Result<()> {
        let write = Write::Cursor { receiver: receiver.to_owned(), from, to, reason };
        self.commit_async(Commit::new(&Actor::local(LEDGER)?).with(write)).await.map(drop)
    }
}
