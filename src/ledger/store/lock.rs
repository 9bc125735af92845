//! A fair lock between processes.
//!
//! A process passes a gate on its way to the lock, and keeps the gate while it waits. A busy holder
//! that unlocks and comes straight back therefore queues behind whoever was waiting.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, os::unix::fs::MetadataExt};

use super::disk::{DiskFile, if_found};
use super::{failed, owner};
use crate::{Code, Error, Result};

const POLL_MIN: Duration = Duration::from_micros(50);
const POLL_MAX: Duration = Duration::from_millis(2);

pub(in crate::ledger) struct FairLock {
    path: PathBuf,
    gate: File,
    lock: File,
}

impl FairLock {
    /// Opens `lock` and `gate` in `folder`, making them if need be.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join("lock");
        Ok(Self { gate: open_lock_file(&folder.join("gate"))?, lock: open_lock_file(&path)?, path })
    }

    pub fn lock(&self, timeout: Duration) -> Result<()> {
        let deadline = Instant::now() + timeout;
        let queued = if try_lock(&self.gate, &self.path)? {
            None
        } else if timeout.is_zero() {
            return Err(gave_up(&self.lock, &self.path));
        } else {
            Some(self.queue_at_gate(timeout)?)
        };
        // Only the one who has the gate polls.
        let locked = wait_for(&self.lock, &self.path, deadline.saturating_duration_since(Instant::now()));
        _ = queued.as_ref().unwrap_or(&self.gate).unlock();
        locked
    }

    /// Takes the lock if nobody has it or is waiting for it.
    pub fn try_lock(&self) -> bool {
        !self.is_wanted() && self.lock.try_lock().is_ok()
    }

    pub fn unlock(&self) {
        _ = self.lock.unlock();
    }

    /// Whether another process is waiting for the lock that this one holds.
    pub fn is_wanted(&self) -> bool {
        self.gate.try_lock().and_then(|()| self.gate.unlock().map_err(TryLockError::Error)).is_err()
    }

    /// Waits for the gate in the kernel's queue, since polling would starve some of many waiters. That wait
    /// cannot time out, so it runs on a thread with its own handle. If the caller has given up by the time the
    /// thread has the gate, the handle is dropped, which frees the gate.
    fn queue_at_gate(&self, timeout: Duration) -> Result<File> {
        let path = self.path.with_file_name("gate");
        let gate = open_lock_file(&path);
        let (sender, reply) = oneshot::channel();
        let wait = move || _ = sender.send(gate.and_then(|gate| gate.lock().map(|()| gate)));
        std::thread::Builder::new().spawn(wait).map_err(failed("wait for", &path))?;
        reply
            .recv_timeout(timeout)
            .map_err(|_| gave_up(&self.lock, &self.path))?
            .map_err(failed("lock", &path))
    }
}

/// Polls until it has `file` locked.
pub(super) fn wait_for(file: &File, path: &Path, timeout: Duration) -> Result<()> {
    let mut waiting_since = None;
    let mut pause = POLL_MIN;
    while !try_lock(file, path)? {
        if waiting_since.get_or_insert_with(Instant::now).elapsed() >= timeout {
            return Err(gave_up(file, path));
        }
        std::thread::sleep(pause);
        pause = POLL_MAX.min(pause + pause / 4);
    }
    Ok(())
}

fn gave_up(file: &File, path: &Path) -> Error {
    Error::new(Code::Busy, format!("gave up waiting for {}, held by {}", path.display(), holder(file)))
}

/// Reading is enough to lock, so someone who may only read a ledger can still query it.
fn open_lock_file(path: &Path) -> io::Result<File> {
    loop {
        if let Some(file) = if_found(File::open(path))? {
            return Ok(file);
        }
        let folder = File::open(path.with_file_name(""))?;
        match owner::create_file(&folder, path.file_name().unwrap_or_default(), 0o666) {
            // Another process was quicker. A link that leads nowhere would look the same for ever.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists && !path.is_symlink() => {}
            created => return created,
        }
    }
}

fn try_lock(file: &File, path: &Path) -> Result<bool> {
    file.claim().map_err(failed("lock", path))
}

/// Names the process that has `file` locked. It asks the kernel, so that a commit need not write its name down.
pub(super) fn holder(file: &File) -> String {
    let named = || {
        let inode = format!(":{}", file.metadata().ok()?.ino());
        let locks = fs::read_to_string("/proc/locks").ok()?;
        let mut rows = locks.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let pid = rows.find(|row| row.get(5).is_some_and(|place| place.ends_with(&inode)))?[4].to_owned();
        let program = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        Some(format!("process {pid} ({})", program.trim()))
    };
    named().unwrap_or_else(|| "another process".to_owned())
}
