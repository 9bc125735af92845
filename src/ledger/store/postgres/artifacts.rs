//! Large artifacts, which pass to and from the database a part at a time.

use std::io::{self, Read, Seek};
use std::sync::Arc;

use super::connection::SqlError;
use super::pool::Pool;
use crate::ledger::store::copy_hashing;
use crate::{Error, Result, value::Digest};

const PART_BYTES: usize = 1 << 20;

struct PartReader {
    pool: Arc<Pool>,
    sha256: Digest,
    number: i32,
    part: io::Cursor<Vec<u8>>,
}

/// The source is taken in whole first. So a slow one holds no transaction open, what is stored
/// already is not sent, and a lost connection costs only another try.
pub(super) fn put(pool: &Pool, source: &mut dyn Read) -> Result<(Digest, u64)> {
    let mut spool = tempfile::spooled_tempfile(PART_BYTES);
    let (sha256, length) =
        copy_hashing(source, &mut spool).map_err(|cause| Error::io("store an artifact", cause))?;
    if has(pool, &sha256)? {
        return Ok((sha256, length));
    }
    let unreadable = |cause: io::Error| SqlError::Refused(None, format!("a temporary file failed: {cause}"));
    pool.transact(|connection| {
        spool.rewind().map_err(unreadable)?;
        let mut part = Vec::new();
        for number in 0..=(length / PART_BYTES as u64) as i32 {
            part.clear();
            spool.by_ref().take(PART_BYTES as u64).read_to_end(&mut part).map_err(unreadable)?;
            let insert = "INSERT INTO artifacts VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            connection.query(insert, &[&&sha256.0[..], &number, &part])?;
        }
        Ok((sha256, length))
    })
}

pub(super) fn has(pool: &Pool, sha256: &Digest) -> Result<bool> {
    Ok(!pool.query("SELECT FROM artifacts WHERE sha256 = $1 AND part = 0", &[&&sha256.0[..]])?.is_empty())
}

pub(super) fn open(pool: &Arc<Pool>, sha256: &Digest) -> Result<Option<Box<dyn Read + Send>>> {
    let parts =
        |part| PartReader { pool: pool.clone(), sha256: *sha256, number: 0, part: io::Cursor::new(part) };
    Ok(fetch(pool, sha256, 0)?.map(|first| Box::new(parts(first)) as _))
}

fn fetch(pool: &Pool, sha256: &Digest, number: i32) -> Result<Option<Vec<u8>>> {
    let rows = pool
        .query("SELECT bytes FROM artifacts WHERE sha256 = $1 AND part = $2", &[&&sha256.0[..], &number])?;
    Ok(rows.first().map(|row| row.get(0)))
}

impl Read for PartReader {
    /// A missing part ends the artifact early, as if a file had been cut short. Its digest then fails.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.part.position() == PART_BYTES as u64 {
            let next = fetch(&self.pool, &self.sha256, self.number + 1).map_err(io::Error::other)?;
            self.number += 1;
            self.part = io::Cursor::new(next.unwrap_or_default());
        }
        self.part.read(buffer)
    }
}
