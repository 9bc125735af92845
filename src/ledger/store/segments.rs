//! The log as a row of files, each named after the position of its first event.
//!
//! A write never spans two segments, and only a full segment is followed by another. So one look at
//! the last file tells whether another process has written. Only the last one is ever padded.
//!
//! A process can die between any two steps here, and the power can fail long after that. So no step
//! relies on what an earlier process did without making it durable first.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::disk::{Cursor, Disk, DiskFile, TempFile};
use super::padding::{PADDING, Padder, pad, unpadded_length};
use super::{Overwrite, failed, location::moved};
use crate::{Code, Error, Result};

/// Small enough for an editor or `jq`, and to rewrite.
pub(super) const SEGMENT_BYTES: u64 = 64 << 20;
/// How many segments are kept open for reading. Opening one again costs about as much as a read.
const READERS_MAX: usize = 32;
pub(super) const TORN: &str = "torn";

pub(super) struct Segments {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    /// The file whose length is the generation, which is odd from the start of an overwrite until its end.
    rewrites: PathBuf,
    full_bytes: u64,
    /// Readers need this, so it is never held during a sync.
    known: Mutex<SegmentList>,
    padder: Mutex<Padder>,
}

#[derive(Default)]
struct SegmentList {
    segments: Vec<Segment>,
    /// The open files are no older than this generation.
    generation: u64,
    /// The number of reads so far.
    reads: u64,
}

struct Segment {
    path: PathBuf,
    /// The offset of its first byte in the whole log.
    start: u64,
    /// Its length without padding, as last seen.
    length: u64,
    /// What [`SegmentList::reads`] was at its latest read.
    last_read: u64,
    reader: Option<Arc<dyn DiskFile>>,
    writer: Option<Arc<dyn DiskFile>>,
}

impl Segments {
    pub fn new(disk: Arc<dyn Disk>, folder: PathBuf, full_bytes: u64, padder: Padder) -> Self {
        Self {
            disk,
            rewrites: folder.with_file_name("rewrites"),
            folder,
            full_bytes,
            known: Mutex::default(),
            padder: Mutex::new(padder),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn end(&self) -> Result<u64> {
        let known = &mut self.known.lock().segments;
        if let Some(last) = known.last_mut()
            && let Some(file_length) = self.reader(last)?.length().map_err(failed("read", &last.path))?
            && self.measure(last, file_length)? < self.full_bytes
        {
            return Ok(last.start + last.length);
        }
        self.list(known)
    }

    pub fn generation(&self) -> Result<u64> {
        let mut known = self.known.lock();
        let generation =
            self.disk.length(&self.rewrites).map_err(failed("read", &self.rewrites))?.unwrap_or(0);
        if std::mem::replace(&mut known.generation, generation) != generation || generation % 2 == 1 {
            known.segments.iter_mut().for_each(Segment::close);
        }
        Ok(generation)
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut known = self.known.lock();
        let Some(segment) = known.make_room_to_read(offset) else { return Ok(0) };
        let start = segment.start;
        let file = self.reader(segment)?;
        drop(known);
        file.read(offset - start, buffer).map_err(failed("read", &self.folder))
    }

    pub fn sync(&self) -> Result<()> {
        let mut known = self.known.lock();
        let Some(last) = known.segments.last_mut() else { return Ok(()) };
        let path = last.path.clone();
        let file = self.reader(last)?;
        drop(known);
        file.sync().map_err(|cause| {
            // The system may now count unwritten bytes as written. Writing them again makes the next sync real.
            _ = read_from(&file, 0).and_then(|bytes| self.disk.open(&path, true)?.write(0, &bytes));
            unknown_outcome(&failed("sync", &path)(cause))
        })
    }

    pub fn append(&self, offset: u64, position: u64, lines: &[u8]) -> Result<()> {
        let (file, length) = self.writer_at(offset, position)?;
        if let Err(cause) = file.write(length, lines) {
            let error = failed("write to", &self.folder)(cause);
            return Err(if cut(&*file, length).is_ok() { error } else { unknown_outcome(&error) });
        }
        let bytes = lines.len() as u64;
        let grown = length + bytes;
        let padding =
            self.padder.lock().after_append(bytes, offset + bytes, self.full_bytes.saturating_sub(grown));
        // Padding only saves time, so a disk that has no room for it may still take the lines.
        _ = pad(&*file, grown, padding);
        file.sync().map_err(|cause| {
            // Left in the cache, these lines could pass for durable with the next process.
            _ = cut(&*file, length);
            unknown_outcome(&failed("sync", &self.folder)(cause))
        })?;
        if let Some(last) = self.known.lock().segments.last_mut() {
            last.length = grown;
        }
        Ok(())
    }

    pub fn has_padded(&self) -> bool {
        self.padder.lock().has_padded()
    }

    /// Removes the tabs at the end of the file that is open for writing. Needs the lock.
    ///
    /// It trusts neither the file's name nor its last known length, since someone may have restored a backup.
    pub fn remove_padding(&self) -> io::Result<()> {
        let writer = self.known.lock().segments.last().and_then(|last| last.writer.clone());
        let Some(file) = writer else { return Ok(()) };
        file.length()?.map_or(Ok(()), |length| file.shorten(unpadded_length(&*file, length, 0)?))
    }

    pub fn set_aside(&self, offset: u64) -> Result<()> {
        let mut known = self.known.lock();
        let Some(last) = known.segments.last_mut().filter(|last| last.start <= offset) else {
            return Err(Error::new(Code::Damaged, "an incomplete commit lies before the last segment"));
        };
        let file = self.writer(last)?;
        let length = offset - last.start;
        let path = last.path.clone();
        drop(known);
        let kept = path.with_extension(format!("{length}.{}.{TORN}", uuid::Uuid::new_v4().simple()));
        let keep = || {
            let mut copy = TempFile::new(&*self.disk, &self.folder, 0o444)?;
            let mut torn = read_from(&file, length)?;
            while torn.pop_if(|byte| *byte == PADDING).is_some() {}
            copy.cursor.write_all(&torn)?;
            copy.keep_as(&kept)?;
            self.disk.sync_folder(&self.folder)
        };
        keep().map_err(failed("write", &kept))?;
        cut(&*file, length).map_err(failed("shorten", &path))
    }

    /// Replaces whole files, since a write in place could be torn in the middle of a line.
    pub fn overwrite(&self, mut changes: &[Overwrite]) -> Result<()> {
        let generation = (self.generation()? + 1) | 1;
        self.set_generation(generation)?;
        let places: Vec<_> =
            self.known.lock().segments.iter().map(|segment| (segment.start, segment.path.clone())).collect();
        for (start, path) in places.iter().rev() {
            let within;
            (changes, within) = changes.split_at(changes.partition_point(|change| change.offset < *start));
            if !within.is_empty() {
                self.rewrite(path, *start, within).map_err(failed("rewrite", path))?;
            }
        }
        self.disk.sync_folder(&self.folder).map_err(failed("sync", &self.folder))?;
        self.set_generation(generation + 1)
    }

    fn rewrite(&self, path: &Path, start: u64, changes: &[Overwrite]) -> io::Result<()> {
        let mut bytes = read_from(&self.disk.open(path, false)?, 0)?;
        for change in changes {
            let at = (change.offset - start) as usize;
            let place = bytes.get_mut(at..at + change.bytes.len()).ok_or(io::ErrorKind::UnexpectedEof)?;
            place.copy_from_slice(&change.bytes);
        }
        let mut temporary = TempFile::new(&*self.disk, &self.folder, 0o600)?;
        temporary.cursor.write_all(&bytes)?;
        temporary.keep_as(path)
    }

    fn set_generation(&self, generation: u64) -> Result<()> {
        let folder = self.rewrites.with_file_name("");
        let raise = || {
            let mut temporary = TempFile::new(&*self.disk, &folder, 0o666)?;
            temporary.cursor.write_all(&vec![b'\n'; generation as usize])?;
            temporary.keep_as(&self.rewrites)?;
            self.disk.sync_folder(&folder)
        };
        raise().map_err(failed("write", &self.rewrites))?;
        self.generation().map(drop)
    }

    /// The file that takes a write at `offset`, and its length.
    fn writer_at(&self, offset: u64, position: u64) -> Result<(Arc<dyn DiskFile>, u64)> {
        let mut known = self.known.lock();
        if known.segments.last().is_none_or(|last| offset - last.start >= self.full_bytes) {
            self.start_segment(&mut known, offset, position)?;
        }
        let last = known.segments.last().expect("a segment was just ensured");
        // Whoever made or replaced the file may have died before its name was durable.
        if offset == last.start || known.generation > 0 && last.writer.is_none() {
            MutexGuard::unlocked(&mut known, || self.disk.sync_folder(&self.folder))
                .map_err(failed("sync", &self.folder))?;
        }
        let last = known
            .segments
            .last_mut()
            .filter(|last| last.start <= offset)
            .ok_or_else(|| moved(&self.folder))?;
        Ok((self.writer(last)?, offset - last.start))
    }

    fn start_segment(&self, known: &mut MutexGuard<SegmentList>, offset: u64, position: u64) -> Result<()> {
        if let Some(full) = known.segments.last_mut() {
            // The last writer of the full segment may have shortened it and died before the sync.
            let file = self.reader(full)?;
            full.close();
            MutexGuard::unlocked(known, || file.sync()).map_err(failed("sync", &self.folder))?;
        }
        let path = self.folder.join(format!("{position:016}.jsonl"));
        self.disk.create(&path, 0o666).map_err(failed("create", &path))?;
        known.segments.push(Segment::new(path, offset, 0));
        Ok(())
    }

    fn list(&self, known: &mut Vec<Segment>) -> Result<u64> {
        let mut paths = self.disk.list(&self.folder).map_err(failed("read", &self.folder))?;
        paths.retain(|path| {
            let is_numbered = path.file_stem().and_then(|stem| stem.to_str()?.parse::<u64>().ok()).is_some();
            is_numbered && path.extension().is_some_and(|extension| extension == "jsonl")
        });
        // Someone is deleting the ledger, and the next write must not start a new one.
        if paths.is_empty() && !known.is_empty() {
            return Err(moved(&self.folder));
        }
        paths.sort_unstable();
        let mut listed = Vec::new();
        let mut end = 0;
        for path in paths {
            let length = self.disk.length(&path).map_err(failed("read", &path))?.unwrap_or(0);
            listed.push(Segment::new(path, end, length));
            end += length;
        }
        *known = listed;
        let Some(last) = known.last_mut() else { return Ok(0) };
        // An erasure may have replaced the file since, but with one of the same length.
        Ok(last.start + self.measure(last, last.length)?)
    }

    /// Notes and returns the segment's length without padding.
    fn measure(&self, segment: &mut Segment, file_length: u64) -> Result<u64> {
        let length = unpadded_length(&*self.reader(segment)?, file_length, segment.length);
        length.map_err(failed("read", &segment.path)).inspect(|length| segment.length = *length)
    }

    fn reader(&self, segment: &mut Segment) -> Result<Arc<dyn DiskFile>> {
        if let Some(file) = &segment.reader {
            return Ok(file.clone());
        }
        let file = self.disk.open(&segment.path, false).map_err(failed("read", &segment.path))?;
        Ok(segment.reader.insert(file).clone())
    }

    fn writer(&self, segment: &mut Segment) -> Result<Arc<dyn DiskFile>> {
        if let Some(file) = &segment.writer {
            return Ok(file.clone());
        }
        let file = self.disk.open(&segment.path, true).map_err(failed("write to", &segment.path))?;
        Ok(segment.writer.insert(file).clone())
    }
}

impl SegmentList {
    /// The segment that holds `offset`. If one too many would be open, the one longest unread is closed.
    fn make_room_to_read(&mut self, offset: u64) -> Option<&mut Segment> {
        let number = self.segments.partition_point(|segment| segment.start <= offset).checked_sub(1)?;
        if self.segments[number].reader.is_none() {
            // The last one stays open, since every request looks at its length.
            let (_, earlier) = self.segments.split_last_mut()?;
            let open: Vec<_> = earlier.iter_mut().filter(|segment| segment.reader.is_some()).collect();
            if open.len() >= READERS_MAX {
                open.into_iter().min_by_key(|segment| segment.last_read)?.close();
            }
        }
        self.reads += 1;
        let segment = &mut self.segments[number];
        segment.last_read = self.reads;
        Some(segment)
    }
}

impl Segment {
    fn new(path: PathBuf, start: u64, length: u64) -> Self {
        Self { path, start, length, last_read: 0, reader: None, writer: None }
    }

    fn close(&mut self) {
        self.reader = None;
        self.writer = None;
    }
}

/// Ends a file at `length`. The rest is zeroed first, or a crash could blend it with the next write.
fn cut(file: &dyn DiskFile, length: u64) -> io::Result<()> {
    let surplus = file.length()?.unwrap_or(length).saturating_sub(length);
    // A full disk that copies on write may refuse even this, and the bytes must go all the same.
    _ = file.write(length, &vec![0; surplus as usize]).and_then(|()| file.sync());
    file.shorten(length)?;
    file.sync()
}

fn read_from(file: &Arc<dyn DiskFile>, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(file.length()?.unwrap_or(0).saturating_sub(offset) as usize);
    Cursor { file: file.clone(), offset }.read_to_end(&mut bytes).map(|_| bytes)
}

fn unknown_outcome(cause: &Error) -> Error {
    Error::new(Code::OutcomeUnknown, format!("{cause}; the outcome of the last commits is unknown"))
}

#[cfg(test)]
mod tests {
    use super::super::disk::RealDisk;
    use super::*;

    #[test]
    fn a_log_of_many_segments_keeps_few_of_them_open() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(RealDisk::at(folder.path()).unwrap());
        let segments = Segments::new(disk, folder.path().into(), 1, Padder::USUAL);
        let open =
            || segments.known.lock().segments.iter().filter(|segment| segment.reader.is_some()).count();
        let count = 2 * READERS_MAX as u64;
        for number in 0..count {
            segments.append(number, number + 1, &[b'0' + number as u8]).unwrap();
        }
        assert_eq!(open(), 0);
        for number in (0..count).chain(0..count) {
            let mut byte = [0];
            segments.read(number, &mut byte).unwrap();
            assert_eq!(byte, [b'0' + number as u8]);
        }
        assert_eq!(open(), READERS_MAX + 1);
    }
}
