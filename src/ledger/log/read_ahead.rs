//! Reads a long stretch of the log on two threads: one checks and parses, while the caller's thread folds.

use std::sync::mpsc;

use crate::{Error, Result};

/// How much of the log passes between the two threads at a time, and how many such batches may wait.
const BATCH_BYTES: u64 = 64 << 10;
const BATCHES_WAITING_MAX: usize = 16;

/// Runs `read` on another thread, and visits each event that it passes on. `bytes_of` says how large one is.
pub(in crate::ledger) fn read_ahead<E: Send, T: Send>(
    read: impl FnOnce(&mut dyn FnMut(E) -> Result<()>) -> Result<T> + Send,
    bytes_of: fn(&E) -> u64,
    mut visit: impl FnMut(&E) -> Result<()>,
) -> Result<T> {
    let (batches, waiting) = mpsc::sync_channel::<Vec<E>>(BATCHES_WAITING_MAX);
    // Batches go back to the reading thread, because memory is freed fastest by the thread that allocated it.
    let (visited, spent) = mpsc::channel::<Vec<E>>();
    let read = move || {
        let mut batch = Vec::new();
        let mut bytes = 0;
        let result = read(&mut |event| {
            bytes += bytes_of(&event);
            batch.push(event);
            if bytes < BATCH_BYTES {
                return Ok(());
            }
            bytes = 0;
            spent.try_iter().for_each(drop);
            batches.send(std::mem::take(&mut batch)).map_err(|cause| Error::io("read the log", cause))
        });
        _ = batches.send(batch);
        result
    };
    std::thread::scope(|scope| {
        let reader = scope.spawn(read);
        for batch in waiting {
            batch.iter().try_for_each(&mut visit)?;
            _ = visited.send(batch);
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
