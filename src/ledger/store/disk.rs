//! The few things that a folder asks of a file system, so that a simulated one can stand in for it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const TEMPORARY: &str = "tmp";

/// A name is durable only after [`Disk::sync_folder`], and bytes only after [`DiskFile::sync`].
pub(in crate::ledger) trait Disk: Send + Sync {
    fn open(&self, path: &Path, for_writing: bool) -> io::Result<Arc<dyn DiskFile>>;
    /// Makes a file that must not exist yet.
    fn create(&self, path: &Path, mode: u32) -> io::Result<Arc<dyn DiskFile>>;
    /// The length of what is at `path`, if anything is.
    fn length(&self, path: &Path) -> io::Result<Option<u64>>;
    /// A missing folder is empty, since some ways of copying drop empty ones.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    fn create_folders(&self, folder: &Path) -> io::Result<()>;
    /// Moves a file within its folder. If it replaces one, it takes over its owner and permissions.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, if it is there.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
}

pub(in crate::ledger) trait DiskFile: Send + Sync {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// After an error, any prefix may have been written.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn shorten(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// The file's length, unless it has been replaced or removed.
    fn length(&self) -> io::Result<Option<u64>>;
    /// Marks the file as in use until this handle is closed, unless another handle has.
    fn claim(&self) -> io::Result<bool>;
}

/// The machine's own file system.
pub(in crate::ledger) struct RealDisk;

/// Reads or writes a file from front to back.
pub(super) struct Cursor {
    pub file: Arc<dyn DiskFile>,
    pub offset: u64,
}

/// A file that gets its real name only once its bytes are durable, and is removed otherwise.
pub(super) struct Draft<'a> {
    disk: &'a dyn Disk,
    path: PathBuf,
    pub cursor: Cursor,
}

impl<'a> Draft<'a> {
    pub fn new(disk: &'a dyn Disk, folder: &Path, mode: u32) -> io::Result<Self> {
        let path = folder.join(format!("{}.{TEMPORARY}", uuid::Uuid::new_v4().simple()));
        let draft = Self { cursor: Cursor { file: disk.create(&path, mode)?, offset: 0 }, disk, path };
        draft.cursor.file.claim().map(|_| draft)
    }

    /// The name is durable once the folder is synced.
    pub fn keep_as(self, path: &Path) -> io::Result<()> {
        self.cursor.file.sync()?;
        self.disk.rename(&self.path, path)
    }

    /// Whether `path` is a draft whose writer has died.
    pub fn is_abandoned(disk: &dyn Disk, path: &Path) -> io::Result<bool> {
        if path.extension().is_none_or(|extension| extension != TEMPORARY) {
            return Ok(false);
        }
        if_found(disk.open(path, false))?.map_or(Ok(false), |file| file.claim())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        _ = self.disk.remove(&self.path);
    }
}

impl io::Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(self.offset, buffer).inspect(|read| self.offset += *read as u64)
    }
}

impl io::Write for Cursor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Disk for RealDisk {
    fn open(&self, path: &Path, for_writing: bool) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::options().read(true).write(for_writing).open(path)?))
    }

    fn create(&self, path: &Path, mode: u32) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::options().write(true).create_new(true).mode(mode).open(path)?))
    }

    fn length(&self, path: &Path) -> io::Result<Option<u64>> {
        if_found(fs::metadata(path).map(|found| found.len()))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        if_found(fs::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
    }

    fn create_folders(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if let Some(replaced) = if_found(fs::metadata(to))? {
            // Only root may give a file away, and anyone in the group may still hand it to the group.
            _ = std::os::unix::fs::chown(from, Some(replaced.uid()), Some(replaced.gid()))
                .or_else(|_| std::os::unix::fs::chown(from, None, Some(replaced.gid())));
            fs::set_permissions(from, replaced.permissions())?;
        }
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if_found(fs::remove_file(path)).map(drop)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }
}

impl DiskFile for File {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn shorten(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    /// Asks for no times. Once those have been read, Linux stamps the next write, and its sync must store that.
    #[cfg(target_os = "linux")]
    fn length(&self) -> io::Result<Option<u64>> {
        use rustix::fs::{AtFlags, StatxFlags, statx};
        let file = statx(self, c"", AtFlags::EMPTY_PATH, StatxFlags::NLINK | StatxFlags::SIZE)?;
        Ok((file.stx_nlink > 0).then_some(file.stx_size))
    }

    #[cfg(not(target_os = "linux"))]
    fn length(&self) -> io::Result<Option<u64>> {
        self.metadata().map(|file| (file.nlink() > 0).then_some(file.len()))
    }

    fn claim(&self) -> io::Result<bool> {
        match self.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }
}

pub(in crate::ledger) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
