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
/// A longer wait is reported, so that a person knows why nothing happens.
const SILENT_WAIT_MAX: Duration = Duration::from_millis(250);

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
        let mut wait = Wait::new(&self.lock, &self.path, timeout);
        let queued =
            if try_lock(&self.gate, &self.path)? { None } else { Some(self.queue_at_gate(&mut wait)?) };
        // Only the one who has the gate polls.
        let locked = wait.poll();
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
    fn queue_at_gate(&self, wait: &mut Wait) -> Result<File> {
        let mut left = wait.time_left()?;
        let path = self.path.with_file_name("gate");
        let gate = open_lock_file(&path).map_err(failed("lock", &path))?;
        let (sender, reply) = oneshot::channel();
        let queue = move || _ = sender.send(gate.lock().map(|()| gate));
        std::thread::Builder::new().spawn(queue).map_err(failed("wait for", &path))?;
        loop {
            if let Ok(gate) = reply.recv_timeout(left.min(SILENT_WAIT_MAX)) {
                return gate.map_err(failed("lock", &path));
            }
            left = wait.time_left()?;
        }
    }
}

/// One wait for the lock on a file.
pub(super) struct Wait<'a> {
    file: &'a File,
    path: &'a Path,
    timeout: Duration,
    /// The clock is first read when the lock turns out to be taken.
    began_at: Option<Instant>,
    is_reported: bool,
}

impl<'a> Wait<'a> {
    pub fn new(file: &'a File, path: &'a Path, timeout: Duration) -> Self {
        Self { file, path, timeout, began_at: None, is_reported: false }
    }

    /// Polls until it has the file locked.
    pub fn poll(&mut self) -> Result<()> {
        let mut pause = POLL_MIN;
        while !try_lock(self.file, self.path)? {
            self.time_left()?;
            std::thread::sleep(pause);
            pause = POLL_MAX.min(pause + pause / 4);
        }
        Ok(())
    }

    /// Fails once the time is up. Before that, it reports a long wait once.
    fn time_left(&mut self) -> Result<Duration> {
        let waited = self.began_at.get_or_insert_with(Instant::now).elapsed();
        let what = || format!("{}, held by {}", self.path.display(), holder(self.file));
        if waited >= self.timeout {
            return Err(Error::new(Code::Busy, format!("gave up waiting for {}", what())));
        }
        if waited >= SILENT_WAIT_MAX && !self.is_reported {
            tracing::warn!(target: "jobledger::wait", "waiting for {}", what());
            self.is_reported = true;
        }
        Ok(self.timeout - waited)
    }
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
