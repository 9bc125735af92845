//! A long read in two halves: one thread follows the chain and parses, while the caller's folds.

use std::sync::mpsc;

use super::Logged;
use crate::{Error, Result};

/// How much of the log passes between the two threads at a time, and how many such batches may wait.
const BATCH_BYTES: u64 = 64 << 10;
const BATCHES_WAITING_MAX: usize = 16;

/// Runs `read` on another thread, and visits each event that it passes on.
pub(in crate::ledger) fn read_beside<T: Send>(
    read: impl FnOnce(&mut dyn FnMut(Logged) -> Result<()>) -> Result<T> + Send,
    mut visit: impl FnMut(&Logged) -> Result<()>,
) -> Result<T> {
    let (batches, waiting) = mpsc::sync_channel::<Vec<Logged>>(BATCHES_WAITING_MAX);
    // Memory is freed fastest by the thread that took it.
    let (visited, spent) = mpsc::channel::<Vec<Logged>>();
    let read = move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let result = read(&mut |logged| {
            bytes += logged.bytes;
            batch.push(logged);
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
