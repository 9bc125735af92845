//! The query for the log's tip, which also fetches the bytes that others have added since it was last made.

use parking_lot::Mutex;
use tokio_postgres::Row;

use crate::ledger::store::Tip;

/// Its parameters are the instance and [`Tail::end`]. The limit lets an answer fit a socket's buffer, so that
/// the server never waits for a stalled client to read it.
pub(super) const TIP_QUERY: &str = "
    SELECT tip.bytes, generation, takeovers, CASE WHEN tip.bytes - $2 BETWEEN 1 AND 131072
        THEN (SELECT string_agg(lines, '' ORDER BY start) FROM log WHERE start >= $2) END
    FROM head, (SELECT coalesce((SELECT start + length(lines) FROM log ORDER BY start DESC LIMIT 1), 0) AS bytes
                OFFSET 0) AS tip
    WHERE instance = $1";
const UNREAD_BYTES_MAX: usize = 1 << 20;

/// What [`TIP_QUERY`] found.
#[derive(Clone, Copy)]
pub(super) struct HeadRow {
    pub tip: Tip,
    pub takeovers: i64,
}

#[derive(Default)]
pub(super) struct Tail(Mutex<Fetched>);

#[derive(Default)]
struct Fetched {
    tip: Tip,
    /// The bytes before the tip that nobody has read yet. Each is given out once, so `verify` reads the rows.
    unread: Vec<u8>,
}

impl Tail {
    /// The furthest end of the log that this process knows of.
    pub fn end(&self) -> u64 {
        self.0.lock().tip.end
    }

    /// Takes in the answer to a [`TIP_QUERY`] from `from`. Answers may come in any order.
    pub fn note(&self, from: u64, row: &Row) -> HeadRow {
        let tip = Tip { end: row.get::<_, i64>(0) as u64, generation: row.get::<_, i64>(1) as u64 };
        let added = row.get::<_, Option<&[u8]>>(3).filter(|added| from + added.len() as u64 == tip.end);
        let mut fetched = self.0.lock();
        let has_shrunk = tip.end < from;
        if tip.generation != fetched.tip.generation || has_shrunk {
            let generation = tip.generation.max(fetched.tip.generation);
            *fetched = Fetched { tip: Tip { generation, ..tip }, unread: Vec::new() };
        } else if tip.end > fetched.tip.end {
            let new =
                added.zip(fetched.tip.end.checked_sub(from)).map(|(added, known)| &added[known as usize..]);
            match new.filter(|_| fetched.unread.len() < UNREAD_BYTES_MAX) {
                Some(new) => fetched.unread.extend_from_slice(new),
                None => fetched.unread.clear(),
            }
            fetched.tip = tip;
        }
        HeadRow { tip, takeovers: row.get(2) }
    }

    /// Notes a change by this process, which need not be fetched.
    pub fn skip_to(&self, tip: Tip) {
        let mut fetched = self.0.lock();
        *fetched = Fetched { tip: Tip { end: tip.end.max(fetched.tip.end), ..tip }, unread: Vec::new() };
    }

    /// Fills `buffer`, if all of it has been fetched.
    pub fn take(&self, offset: u64, buffer: &mut [u8]) -> Option<usize> {
        let mut fetched = self.0.lock();
        let at = offset.checked_sub(fetched.tip.end - fetched.unread.len() as u64)? as usize;
        buffer.copy_from_slice(fetched.unread.get(at..at + buffer.len())?);
        fetched.unread.drain(..at + buffer.len());
        Some(buffer.len())
    }
}
