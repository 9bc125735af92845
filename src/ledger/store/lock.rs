//! A fair lock between processes.
//!
//! A process passes a gate on its way to the lock, and keeps the gate while it waits. A busy holder
//! that unlocks and comes straight back therefore queues behind whoever was waiting.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, os::unix::fs::MetadataExt};

use super::{disk::DiskFile, failed};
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

    pub fn lock(&self, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        self.wait_for(&self.gate, deadline)?;
        let locked = self.wait_for(&self.lock, deadline);
        _ = self.gate.unlock();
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

    /// Polls, because the system's blocking wait cannot time out.
    fn wait_for(&self, file: &File, deadline: Instant) -> Result<()> {
        let mut pause = POLL_MIN;
        while !try_lock(file, &self.path)? {
            if Instant::now() >= deadline {
                let message =
                    format!("gave up waiting for {}, held by {}", self.path.display(), holder(&self.lock));
                return Err(Error::new(Code::Busy, message));
            }
            std::thread::sleep(pause);
            pause = POLL_MAX.min(pause + pause / 4);
        }
        Ok(())
    }
}

/// Reading is enough to lock, so someone who may only read a ledger can still query it.
pub(super) fn open_lock_file(path: &Path) -> io::Result<File> {
    File::open(path).or_else(|_| File::options().append(true).create(true).open(path))
}

pub(super) fn try_lock(file: &File, path: &Path) -> Result<bool> {
    file.claim().map_err(failed("lock", path))
}

/// Names the process that has `file` locked. Asking the kernel keeps any record off the commit path.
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
