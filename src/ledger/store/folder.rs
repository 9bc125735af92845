//! A ledger in a folder on one machine.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::lock::{self, FairLock};
use super::{Hold, Store, copy_hashing, failed, segments::Segments, sync_folder};
use crate::{Code, Error, Result, contract::Id, value::Digest};

pub(in crate::ledger) struct Folder {
    segments: Segments,
    lock: FairLock,
    patience: Duration,
    artifacts: PathBuf,
    drivers: PathBuf,
}

/// A run's lock file, which is removed while still held so that finished runs leave none.
struct DriverLock {
    path: PathBuf,
    _file: File,
}

impl Folder {
    /// Makes the folders of a ledger, durably. It is safe to repeat.
    pub fn create(folder: &Path) -> Result<()> {
        if fs::read_dir(folder.join("log")).is_ok_and(|mut segments| segments.next().is_some()) {
            return Ok(());
        }
        let new_levels = folder.ancestors().take_while(|level| !level.exists()).count().max(1);
        for part in ["artifacts", "log"] {
            fs::create_dir_all(folder.join(part)).map_err(failed("create", folder))?;
        }
        // Contracts and logs are often private, and a merged log would be a damaged one.
        fs::write(folder.join(".gitignore"), "*\n").map_err(failed("write to", folder))?;
        folder.ancestors().take(new_levels + 1).try_for_each(sync_folder)
    }

    pub fn open(folder: &Path, patience: Duration) -> Result<Self> {
        let log = folder.join("log");
        if !log.try_exists().map_err(failed("read", &log))? {
            return Err(Error::new(Code::NoLedger, format!("there is no ledger at {}", folder.display())));
        }
        Ok(Self {
            segments: Segments::new(log),
            lock: FairLock::open(folder).map_err(failed("open the lock in", folder))?,
            patience,
            artifacts: folder.join("artifacts"),
            drivers: folder.join("drivers"),
        })
    }

    fn artifact_path(&self, sha256: &Digest) -> PathBuf {
        self.artifacts.join(sha256.hex().as_str())
    }
}

impl Store for Folder {
    fn lock(&self) -> Result<()> {
        self.lock.lock(self.patience)
    }

    fn unlock(&self) {
        self.lock.unlock();
    }

    fn end(&self) -> Result<u64> {
        self.segments.end()
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.segments.read(offset, buffer)
    }

    fn sync(&self) -> Result<()> {
        self.segments.sync()
    }

    fn append(&self, offset: u64, position: u64, lines: &[u8]) -> Result<()> {
        self.segments.append(offset, position, lines)
    }

    fn set_aside(&self, offset: u64) -> Result<()> {
        self.segments.set_aside(offset)
    }

    fn put_artifact(&self, source: &mut dyn io::Read) -> Result<(Digest, u64)> {
        let mut put = || -> io::Result<_> {
            fs::create_dir_all(&self.artifacts)?;
            let read_only = fs::Permissions::from_mode(0o444);
            let mut file = tempfile::Builder::new().permissions(read_only).tempfile_in(&self.artifacts)?;
            let (sha256, length) = copy_hashing(source, &mut file)?;
            // A name appears only once its bytes are durable, so one that exists can be trusted.
            if !self.artifact_path(&sha256).exists() {
                file.as_file().sync_data()?;
                file.persist(self.artifact_path(&sha256))?;
            }
            Ok((sha256, length))
        };
        let stored = put().map_err(failed("store an artifact in", &self.artifacts))?;
        sync_folder(&self.artifacts).map(|()| stored)
    }

    fn has_artifact(&self, sha256: &Digest) -> Result<bool> {
        let exists = self.artifact_path(sha256).try_exists().map_err(failed("read", &self.artifacts))?;
        // Whoever stored it may have died before its name was durable.
        if exists { sync_folder(&self.artifacts).map(|()| true) } else { Ok(false) }
    }

    fn open_artifact(&self, sha256: &Digest) -> Result<Option<Box<dyn io::Read + Send>>> {
        let path = self.artifact_path(sha256);
        match File::open(&path) {
            Ok(file) => Ok(Some(Box::new(file))),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(failed("read", &path)(cause)),
        }
    }

    fn artifacts(&self) -> Result<Vec<Digest>> {
        let entries = match fs::read_dir(&self.artifacts).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            // Some ways of copying a ledger drop empty folders.
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(failed("read", &self.artifacts))?,
        };
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    fn hold(&self, run_id: &Id) -> Result<Hold> {
        let path = self.drivers.join(Digest::of(run_id.as_str()).hex().as_str());
        fs::create_dir_all(&self.drivers).map_err(failed("create", &self.drivers))?;
        loop {
            let file = lock::open_lock_file(&path).map_err(failed("open", &path))?;
            if !lock::try_lock(&file, &path)? {
                let message = format!("run {run_id} is being driven by {}", lock::holder(&file));
                return Err(Error::new(Code::RunHeld, message).with("run_id", run_id));
            }
            // The last holder may have removed the file between our opening and locking it.
            if file.metadata().map_err(failed("read", &path))?.nlink() > 0 {
                return Ok(Hold(Box::new(DriverLock { path, _file: file })));
            }
        }
    }
}

impl Drop for DriverLock {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
