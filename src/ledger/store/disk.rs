//! The few things that a folder asks of a file system, so that a simulated one can stand in for it.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

use super::owner;
use super::table::{Table, open_sled};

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
    /// Makes a folder within one that exists, unless it is there.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;
    /// Moves a file within its folder. If it replaces one, it takes over its owner and permissions.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, if it is there.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes a folder with all that is in it, if it is there. It goes by the path alone.
    fn remove_folder(&self, folder: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Opens the table that keeps its files in `folder`, or makes one. It goes by the path alone.
    fn open_table(&self, folder: &Path) -> io::Result<Arc<dyn Table>>;
}

pub(in crate::ledger) trait DiskFile: Send + Sync {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// After an error, any prefix may have been written.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn shorten(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// The file's length, unless it has been replaced or removed.
    fn length(&self) -> io::Result<Option<u64>>;
    /// The file's length, even if it has lost its name.
    fn size(&self) -> io::Result<u64>;
    /// Marks the file as in use until this handle is closed, unless another handle has.
    fn claim(&self) -> io::Result<bool>;
}

/// The machine's own file system, as seen from one ledger's folder.
///
/// A path within that folder is followed from the open folder. So even if the folder is moved at that
/// very moment, nothing is ever written at its old path, or in a ledger that has taken its place.
pub(in crate::ledger) struct RealDisk {
    path: PathBuf,
    folder: File,
}

/// Reads or writes a file from front to back.
pub(in crate::ledger) struct Cursor {
    pub file: Arc<dyn DiskFile>,
    pub offset: u64,
}

/// A file that gets its real name only once its bytes are durable, and is removed otherwise.
pub(super) struct TempFile<'a> {
    disk: &'a dyn Disk,
    path: PathBuf,
    pub cursor: Cursor,
}

impl<'a> TempFile<'a> {
    pub fn new(disk: &'a dyn Disk, folder: &Path, mode: u32) -> io::Result<Self> {
        let path = folder.join(temporary_name());
        let temporary = Self { cursor: Cursor { file: disk.create(&path, mode)?, offset: 0 }, disk, path };
        temporary.cursor.file.claim().map(|_| temporary)
    }

    /// The name is durable once the folder is synced.
    pub fn keep_as(self, path: &Path) -> io::Result<()> {
        self.cursor.file.sync()?;
        self.disk.rename(&self.path, path)
    }

    pub fn is_draft(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == TEMPORARY)
    }

    /// Whether `path` is a draft whose writer has died.
    pub fn is_abandoned(disk: &dyn Disk, path: &Path) -> io::Result<bool> {
        if !Self::is_draft(path) {
            return Ok(false);
        }
        if_found(disk.open(path, false))?.map_or(Ok(false), |file| file.claim())
    }
}

impl Drop for TempFile<'_> {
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

impl RealDisk {
    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self { path: folder.to_owned(), folder: File::open(folder)? })
    }

    /// The path that the folder had when it was opened.
    pub fn folder(&self) -> &Path {
        &self.path
    }

    /// The way to `path` from the open folder. A path outside it stays absolute.
    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        match path.strip_prefix(&self.path) {
            Ok(within) if within.as_os_str().is_empty() => Path::new("."),
            Ok(within) => within,
            Err(_) => path,
        }
    }

    fn open_file(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.folder, self.relative(path), flags, Mode::empty())?.into())
    }

    /// The folder that is to hold `path`, and the name within it.
    fn open_parent<'a>(&self, path: &'a Path) -> io::Result<(File, &'a OsStr)> {
        let name = path.file_name().ok_or(ErrorKind::InvalidInput)?;
        Ok((self.open_file(&path.with_file_name(""), OFlags::DIRECTORY)?, name))
    }
}

impl Disk for RealDisk {
    fn open(&self, path: &Path, for_writing: bool) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(self.open_file(path, if for_writing { OFlags::RDWR } else { OFlags::RDONLY })?))
    }

    fn create(&self, path: &Path, mode: u32) -> io::Result<Arc<dyn DiskFile>> {
        let (folder, name) = self.open_parent(path)?;
        Ok(Arc::new(owner::create_file(&folder, name, mode)?))
    }

    fn length(&self, path: &Path) -> io::Result<Option<u64>> {
        let found = rustix::fs::statat(&self.folder, self.relative(path), AtFlags::empty());
        if_found(found.map(|found| found.st_size as u64).map_err(Into::into))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        let Some(opened) = if_found(self.open_file(folder, OFlags::DIRECTORY))? else { return Ok(paths) };
        for entry in Dir::new(opened)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                paths.push(folder.join(name));
            }
        }
        Ok(paths)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let (parent, name) = self.open_parent(folder)?;
        owner::create_folder(&parent, name)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if let Some(replaced) = if_found(self.open_file(to, OFlags::RDONLY))? {
            let replaced = replaced.metadata()?;
            let file = self.open_file(from, OFlags::NOFOLLOW)?;
            // Only root may give a file away, and anyone in the group may still hand it to the group.
            _ = fchown(&file, Some(replaced.uid()), Some(replaced.gid()))
                .or_else(|_| fchown(&file, None, Some(replaced.gid())));
            file.set_permissions(replaced.permissions())?;
        }
        Ok(rustix::fs::renameat(&self.folder, self.relative(from), &self.folder, self.relative(to))?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let removed = rustix::fs::unlinkat(&self.folder, self.relative(path), AtFlags::empty());
        if_found(removed.map_err(Into::into)).map(drop)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.open_file(folder, OFlags::DIRECTORY)?.sync_all()
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        match std::fs::remove_dir_all(folder) {
            Err(cause) if cause.kind() == ErrorKind::NotADirectory => std::fs::remove_file(folder),
            removed => if_found(removed).map(drop),
        }
    }

    fn open_table(&self, folder: &Path) -> io::Result<Arc<dyn Table>> {
        let db = open_sled(folder)?;
        owner::hand_over(folder);
        Ok(Arc::new(db))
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
        use rustix::fs::{StatxFlags, statx};
        let file = statx(self, c"", AtFlags::EMPTY_PATH, StatxFlags::NLINK | StatxFlags::SIZE)?;
        Ok((file.stx_nlink > 0).then_some(file.stx_size))
    }

    #[cfg(not(target_os = "linux"))]
    fn length(&self) -> io::Result<Option<u64>> {
        self.metadata().map(|file| (file.nlink() > 0).then_some(file.len()))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn claim(&self) -> io::Result<bool> {
        match self.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }
}

/// A name for a file that an erasure removes unless it is claimed.
pub(super) fn temporary_name() -> String {
    format!("{}.{TEMPORARY}", crate::ledger::random::uuid().simple())
}

pub(in crate::ledger) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
