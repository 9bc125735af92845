//! A ledger in a folder on one machine.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use super::attached::AttachmentMarks;
use super::disk::{Cursor, Disk, RealDisk, TempFile, if_found};
use super::holds::FolderHolds;
use super::location::Location;
use super::lock::FairLock;
use super::padding::Padder;
use super::segments::{SEGMENT_BYTES, Seal, Segments, TORN};
use super::{Artifacts, Hold, Holds, Locking, Overwrite, Purpose, ReadLog, WriteArtifacts, WriteLog};
use super::{LiveParts, LocalFiles, Sealing, copy_hashing, failed, no_ledger};
use crate::{Result, value::Digest};

const DRIVERS: &str = "drivers";
const LIVE: &str = "live";

/// The log and the artifacts are reached through a [`Disk`], so that the simulation can stand in for it. Locks
/// and holds end with their process and need no durability, so they use the real file system.
pub(in crate::ledger) struct Folder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    location: Location,
    segments: Segments,
    marks: AttachmentMarks,
    lock: FairLock,
    timeout: Duration,
    artifacts: PathBuf,
    holds: FolderHolds,
}

impl Folder {
    /// Makes the folders of a ledger, which its first commit makes durable. It is safe to repeat.
    pub fn create(folder: &Path) -> Result<()> {
        if fs::read_dir(folder.join("log")).is_ok_and(|mut segments| segments.next().is_some()) {
            return Ok(());
        }
        for part in ["artifacts", "log"] {
            fs::create_dir_all(folder.join(part)).map_err(failed("create", folder))?;
        }
        // Contracts and logs are often private, and a merged log would be a damaged one.
        fs::write(folder.join(".gitignore"), "*\n").map_err(failed("write to", folder))
    }

    pub fn open(folder: &Path, timeout: Duration) -> Result<Self> {
        let disk = if_found(RealDisk::at(folder)).map_err(failed("read", folder))?;
        let disk = disk.ok_or_else(|| no_ledger(folder.display()))?;
        Self::open_on(Arc::new(disk), SEGMENT_BYTES, Padder::USUAL, folder, timeout)
    }

    pub fn open_on(
        disk: Arc<dyn Disk>,
        segment_bytes: u64,
        padder: Padder,
        folder: &Path,
        timeout: Duration,
    ) -> Result<Self> {
        let log = folder.join("log");
        if disk.length(&log).map_err(failed("read", &log))?.is_none() {
            return Err(no_ledger(folder.display()));
        }
        let artifacts = folder.join("artifacts");
        Ok(Self {
            segments: Segments::new(disk.clone(), log, segment_bytes, padder),
            lock: FairLock::open(folder).map_err(failed("open the lock in", folder))?,
            location: Location::of(folder).map_err(failed("read", folder))?,
            marks: AttachmentMarks::new(disk.clone(), folder, &artifacts),
            timeout,
            artifacts,
            holds: FolderHolds::new(folder.join(DRIVERS), timeout),
            path: folder.to_owned(),
            disk,
        })
    }

    fn artifact_path(&self, sha256: &Digest) -> PathBuf {
        self.artifacts.join(sha256.hex().as_str())
    }

    /// Stores an artifact. `before_naming` is told its digest and whether it is new. Any name that it makes or
    /// removes in `artifacts/` becomes durable by the same sync.
    fn put(
        &self,
        source: &mut dyn io::Read,
        before_naming: impl Fn(&Digest, bool) -> io::Result<()>,
    ) -> Result<(Digest, u64)> {
        self.location.check()?;
        let disk = &*self.disk;
        let folder = &self.artifacts;
        let mut put = || -> io::Result<_> {
            if disk.length(folder)?.is_none() {
                disk.create_folder(folder)?;
                disk.sync_folder(&self.path)?;
            }
            let mut temporary = TempFile::new(disk, folder, 0o444)?;
            let (sha256, length) = copy_hashing(source, &mut temporary.cursor)?;
            // A name appears only once its bytes are durable, so one that exists can be trusted.
            let is_new = disk.length(&self.artifact_path(&sha256))?.is_none();
            before_naming(&sha256, is_new)?;
            if is_new {
                temporary.keep_as(&self.artifact_path(&sha256))?;
            }
            Ok((sha256, length))
        };
        let stored = put().map_err(failed("store an artifact in", folder))?;
        self.sync_folder(folder).map(|()| stored)
    }

    fn sync_folder(&self, folder: &Path) -> Result<()> {
        self.disk.sync_folder(folder).map_err(failed("sync", folder))
    }

    /// Syncs the ledger's folder and all those above it, since any of them may be new.
    fn sync_ancestors(&self) -> Result<()> {
        for (depth, folder) in self.path.ancestors().enumerate() {
            let synced = self.sync_folder(folder);
            // Above the project, a folder may be someone else's, or on a file system that cannot sync.
            if depth < 2 {
                synced?;
            }
        }
        Ok(())
    }

    fn remove_leftovers(&self, folder: &Path) -> Result<()> {
        for path in self.disk.list(folder).map_err(failed("read", folder))? {
            let is_torn = path.extension().is_some_and(|kind| kind == TORN);
            if is_torn || TempFile::is_abandoned(&*self.disk, &path).map_err(failed("remove", &path))? {
                self.disk.remove(&path).map_err(failed("remove", &path))?;
            }
        }
        if_found(self.disk.sync_folder(folder)).map(drop).map_err(failed("sync", folder))
    }
}

impl Artifacts for Folder {
    fn open_artifact(&self, sha256: &Digest) -> Result<Option<Box<dyn io::Read + Send>>> {
        let path = self.artifact_path(sha256);
        let file = if_found(self.disk.open(&path, false)).map_err(failed("read", &path))?;
        Ok(file.map(|file| Box::new(Cursor { file, offset: 0 }) as _))
    }
}

impl Locking for Folder {
    fn lock(&self, _: Purpose) -> Result<()> {
        // A waiter opens the gate by its path, so a move is the likelier cause of a failure.
        self.lock.lock(self.timeout).or_else(|error| self.location.check().and(Err(error)))
    }

    fn try_lock(&self) -> bool {
        self.lock.try_lock()
    }

    fn unlock(&self) {
        self.lock.unlock();
    }
}

impl ReadLog for Folder {
    fn end(&self) -> Result<u64> {
        self.location.check()?;
        self.segments.end()
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.segments.read(offset, buffer)
    }

    fn generation(&self) -> Result<u64> {
        self.segments.generation()
    }
}

impl WriteLog for Folder {
    fn sync(&self) -> Result<()> {
        self.segments.sync()
    }

    fn append(&self, offset: u64, position: u64, lines: &[u8]) -> Result<()> {
        // Someone may have deleted the lock of a writer that was suspended, and written since.
        self.location.check()?;
        if offset == 0 {
            self.sync_ancestors()?;
        }
        self.segments.append(offset, position, lines)
    }

    fn set_aside(&self, offset: u64) -> Result<()> {
        self.segments.set_aside(offset)
    }

    fn overwrite(&self, changes: &[Overwrite]) -> Result<()> {
        self.location.check()?;
        self.segments.overwrite(changes)
    }
}

impl Sealing for Folder {
    fn has_unsealed(&self) -> bool {
        self.segments.has_unsealed()
    }

    fn begin_seal(&self) -> Result<Option<Seal<'_>>> {
        self.location.check()?;
        self.segments.begin_seal()
    }
}

impl WriteArtifacts for Folder {
    fn put_artifact(&self, source: &mut dyn io::Read) -> Result<(Digest, u64)> {
        self.put(source, |sha256, _| self.marks.remove(sha256))
    }

    fn put_attached(&self, source: &mut dyn io::Read) -> Result<(Digest, u64)> {
        self.put(
            source,
            |sha256, is_new| if is_new { self.marks.mark(sha256) } else { self.marks.join(sha256) },
        )
    }

    fn keep_attached(&self, artifacts: &[Digest]) -> Result<()> {
        for sha256 in artifacts {
            self.marks.remove(sha256).map_err(failed("write in", &self.artifacts))?;
        }
        self.sync_folder(&self.artifacts)
    }

    fn abandoned(&self) -> Result<Vec<Digest>> {
        self.marks.abandoned().map_err(failed("read", &self.artifacts))
    }

    fn has_artifact(&self, sha256: &Digest) -> Result<bool> {
        let length =
            self.disk.length(&self.artifact_path(sha256)).map_err(failed("read", &self.artifacts))?;
        // Whoever stored it may have died before its name was durable.
        if length.is_some() { self.sync_folder(&self.artifacts).map(|()| true) } else { Ok(false) }
    }

    fn artifacts(&self) -> Result<Vec<Digest>> {
        let paths = self.disk.list(&self.artifacts).map_err(failed("read", &self.artifacts))?;
        Ok(paths.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect())
    }

    fn artifact_length(&self, sha256: &Digest) -> Result<u64> {
        let path = self.artifact_path(sha256);
        Ok(self.disk.length(&path).map_err(failed("read", &path))?.unwrap_or(0))
    }

    fn forget(&self, artifacts: &[Digest]) -> Result<()> {
        for sha256 in artifacts {
            let path = self.artifact_path(sha256);
            self.disk
                .remove(&path)
                .and_then(|()| self.marks.remove(sha256))
                .map_err(failed("remove", &path))?;
        }
        [&*self.artifacts, self.segments.folder(), &self.path]
            .into_iter()
            .try_for_each(|folder| self.remove_leftovers(folder))
    }
}

impl LocalFiles for Folder {
    fn require_in_place(&self) -> Result<()> {
        self.location.check()
    }

    fn disk_for(&self, _: &Path) -> io::Result<Arc<dyn Disk>> {
        Ok(self.disk.clone())
    }
}

impl Holds for Folder {
    fn hold_name(&self, name: &str) -> Result<Hold> {
        self.location.check()?;
        self.holds.hold(name, || self.disk.create_folder(&self.path.join(DRIVERS)))
    }

    fn is_name_held(&self, name: &str) -> Result<bool> {
        self.location.check()?;
        self.holds.is_held(name)
    }
}

impl LiveParts for Folder {
    fn write_live(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let folder = self.path.join(LIVE);
        let path = folder.join(name);
        let write = || {
            let file = match if_found(self.disk.open(&path, true))? {
                Some(file) => file,
                None => self.disk.create_folder(&folder).and_then(|()| self.disk.create(&path, 0o666))?,
            };
            file.write(0, bytes)
        };
        write().map_err(failed("write", &path))
    }

    fn read_live(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.path.join(LIVE).join(name);
        let Some(file) = if_found(self.disk.open(&path, false)).map_err(failed("read", &path))? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut Cursor { file, offset: 0 }, &mut bytes).map_err(failed("read", &path))?;
        Ok(Some(bytes))
    }

    fn live_names(&self) -> Result<Vec<String>> {
        let folder = self.path.join(LIVE);
        let paths = self.disk.list(&folder).map_err(failed("read", &folder))?;
        Ok(paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn remove_live(&self, name: &str) -> Result<()> {
        let path = self.path.join(LIVE).join(name);
        self.disk.remove(&path).map_err(failed("remove", &path))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.segments.has_padded() && self.lock.try_lock() {
            _ = self.segments.remove_padding();
            self.lock.unlock();
        }
    }
}
