//! The log as a row of files, each named after the position of its first event.
//!
//! A write never spans two segments, and only a full segment is followed by another. So one look at
//! the last file tells whether another process has written. Only the last one is ever padded, and the
//! others are sealed in time. An offset counts the bytes of the lines, so sealing moves nothing.
//!
//! A process can die between any two steps here, and the power can fail long after that. So no step
//! relies on what an earlier process did without making it durable first.

mod names;
mod replace;
mod sealed;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use names::SegmentName;
use parking_lot::{Mutex, MutexGuard};
pub(in crate::ledger) use replace::Seal;
use sealed::SealedFile;

use super::disk::{Cursor, Disk, DiskFile, TempFile};
use super::padding::{PADDING, Padder, pad, unpadded_length};
use super::{failed, location::moved};
use crate::{Code, Error, Result};

/// A young log's segments are full at this length. The last one is never sealed, so it must be a small part.
pub(super) const SEGMENT_BYTES: u64 = 2 << 20;
/// Later segments are this fraction of the log before them, so that a long log has few files to list.
const SEGMENTS_PER_LOG: u64 = 64;
/// They grow by no more than this factor, since an erasure rewrites whole ones.
const GROWTH_MAX: u64 = 8;
/// The length up to which release 0.1.0 appends to a segment, without looking for a later one.
const FIRST_RELEASE_BYTES: u64 = 64 << 20;
/// How many segments are kept open for reading. Opening one again costs about as much as a read.
const READERS_MAX: usize = 32;
pub(super) const TORN: &str = "torn";

pub(super) struct Segments {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    /// The file whose length is the generation, which is odd from the start of an overwrite until its end.
    rewrites: PathBuf,
    full_bytes_min: u64,
    has_unsealed: AtomicBool,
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
    name: SegmentName,
    /// The offset of its first byte in the whole log.
    start: u64,
    /// Its length without padding, as last seen.
    length: u64,
    /// What [`SegmentList::reads`] was at its latest read.
    last_read: u64,
    reader: Option<Arc<dyn DiskFile>>,
    sealed_reader: Option<Arc<SealedFile>>,
    writer: Option<Arc<dyn DiskFile>>,
}

impl Segments {
    pub fn new(disk: Arc<dyn Disk>, folder: PathBuf, full_bytes_min: u64, padder: Padder) -> Self {
        Self {
            disk,
            rewrites: folder.with_file_name("rewrites"),
            folder,
            full_bytes_min,
            has_unsealed: AtomicBool::new(false),
            known: Mutex::default(),
            padder: Mutex::new(padder),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn end(&self) -> Result<u64> {
        let known = &mut self.known.lock().segments;
        if let Some(last) = known.last_mut().filter(|last| !last.name.is_sealed())
            && let Ok(file) = self.reader(last)
            && let Some(file_length) = file.length().map_err(failed("read", &last.name.path))?
            && self.measure(last, file_length)? < self.full_bytes(last.start)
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
        let within = offset - segment.start;
        if segment.name.is_sealed() {
            let file = self.sealed_reader(segment)?;
            let name = segment.name.clone();
            drop(known);
            return file.read(within, buffer).map_err(unreadable("read", &name.path));
        }
        let file = match self.reader(segment) {
            Err(_) if self.was_sealed(segment)? => {
                self.list(&mut known.segments)?;
                drop(known);
                return self.read(offset, buffer);
            }
            opened => opened?,
        };
        drop(known);
        file.read(within, buffer).map_err(failed("read", &self.folder))
    }

    pub fn sync(&self) -> Result<()> {
        let mut known = self.known.lock();
        let Some(last) = known.segments.last_mut().filter(|last| !last.name.is_sealed()) else {
            return Ok(());
        };
        let path = last.name.path.clone();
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
        if length == 0 {
            self.shut_out_first_release()?;
        }
        if let Err(cause) = file.write(length, lines) {
            let error = failed("write to", &self.folder)(cause);
            return Err(if cut(&*file, length).is_ok() { error } else { unknown_outcome(&error) });
        }
        let bytes = lines.len() as u64;
        let grown = length + bytes;
        let room = self.full_bytes(offset - length).saturating_sub(grown);
        let padding = self.padder.lock().after_append(bytes, offset + bytes, room);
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
        let can_be_cut = |last: &&mut Segment| last.start <= offset && !last.name.is_sealed();
        let Some(last) = known.segments.last_mut().filter(can_be_cut) else {
            return Err(Error::new(Code::Damaged, "an incomplete commit lies before the last segment"));
        };
        let file = self.writer(last)?;
        let length = offset - last.start;
        let path = last.name.path.clone();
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

    /// The file that takes a write at `offset`, and its length.
    fn writer_at(&self, offset: u64, position: u64) -> Result<(Arc<dyn DiskFile>, u64)> {
        let mut known = self.known.lock();
        let is_full =
            |last: &Segment| last.name.is_sealed() || offset - last.start >= self.full_bytes(last.start);
        if known.segments.last().is_none_or(is_full) {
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
        if let Some(full) = known.segments.last_mut().filter(|last| !last.name.is_sealed()) {
            let file = self.writer(full)?;
            let length = offset - full.start;
            full.close();
            let settle = || {
                // A segment that was begun under a higher limit may still be padded.
                if file.length()? > Some(length) {
                    file.shorten(length)?;
                }
                // Its last writer may have shortened it too, and died before the sync.
                file.sync()
            };
            MutexGuard::unlocked(known, settle).map_err(failed("sync", &self.folder))?;
            self.has_unsealed.store(true, Ordering::Relaxed);
        }
        let name = SegmentName::plain(&self.folder, position);
        self.disk.create(&name.path, 0o666).map_err(failed("create", &name.path))?;
        known.segments.push(Segment::new(name, offset, 0));
        Ok(())
    }

    /// Seals at once the first segment that is followed before [`FIRST_RELEASE_BYTES`]. A process of that release
    /// which was left running would go on appending to it, and fork the chain. Without the file, it fails instead.
    fn shut_out_first_release(&self) -> Result<()> {
        let is_due = match &self.known.lock().segments[..] {
            [earlier @ .., full, _] => {
                !full.name.is_sealed() && earlier.last().is_none_or(|it| it.length >= FIRST_RELEASE_BYTES)
            }
            _ => false,
        };
        if is_due && let Some(seal) = self.begin_seal()? {
            seal.complete()?;
        }
        Ok(())
    }

    /// The length at which the segment that begins at the offset `start` is full.
    fn full_bytes(&self, start: u64) -> u64 {
        (start / SEGMENTS_PER_LOG).clamp(self.full_bytes_min, GROWTH_MAX * self.full_bytes_min)
    }

    /// Finds the segments afresh, and returns the log's end.
    fn list(&self, known: &mut Vec<Segment>) -> Result<u64> {
        let listed = self.find_segments().map_err(failed("read", &self.folder))?;
        // Someone is deleting the ledger, and the next write must not start a new one.
        if listed.is_empty() && !known.is_empty() {
            return Err(moved(&self.folder));
        }
        let has_unsealed = listed.iter().rev().skip(1).any(|segment| !segment.name.is_sealed());
        self.has_unsealed.store(has_unsealed, Ordering::Relaxed);
        *known = listed;
        match known.last_mut() {
            None => Ok(0),
            Some(last) if last.name.is_sealed() => Ok(last.start + last.length),
            // An erasure may have replaced the file since, but with one of the same length.
            Some(last) => match self.measure(last, last.length) {
                Ok(length) => Ok(last.start + length),
                Err(_) if self.was_sealed(last)? => self.list(known),
                Err(error) => Err(error),
            },
        }
    }

    fn find_segments(&self) -> io::Result<Vec<Segment>> {
        let mut missing = None;
        'listing: loop {
            let mut names = SegmentName::all_in(&*self.disk, &self.folder)?;
            names.dedup_by_key(|name| name.position);
            let mut listed = Vec::new();
            let mut end = 0_u64;
            for name in names {
                let length = match name.sealed_length {
                    Some(length) => Some(length),
                    None => self.disk.length(&name.path)?,
                };
                // It was sealed after the listing, unless the next listing has it too.
                if length.is_none() && missing.replace(name.position) != Some(name.position) {
                    continue 'listing;
                }
                let length = length.unwrap_or(0);
                listed.push(Segment::new(name, end, length));
                end = end.checked_add(length).ok_or(io::ErrorKind::FileTooLarge)?;
            }
            return Ok(listed);
        }
    }

    /// Whether a segment that is known as plain has been sealed since, by any process.
    fn was_sealed(&self, segment: &Segment) -> Result<bool> {
        let path = &segment.name.path;
        if segment.name.is_sealed() || self.disk.length(path).map_err(failed("read", path))?.is_some() {
            return Ok(false);
        }
        let names = SegmentName::all_in(&*self.disk, &self.folder).map_err(failed("read", &self.folder))?;
        Ok(names.iter().any(|name| name.position == segment.name.position && name.is_sealed()))
    }

    /// Notes and returns the segment's length without padding.
    fn measure(&self, segment: &mut Segment, file_length: u64) -> Result<u64> {
        let length = unpadded_length(&*self.reader(segment)?, file_length, segment.length);
        length.map_err(failed("read", &segment.name.path)).inspect(|length| segment.length = *length)
    }

    /// A plain segment's file.
    fn reader(&self, segment: &mut Segment) -> Result<Arc<dyn DiskFile>> {
        if let Some(file) = &segment.reader {
            return Ok(file.clone());
        }
        let file = self.disk.open(&segment.name.path, false).map_err(failed("read", &segment.name.path))?;
        Ok(segment.reader.insert(file).clone())
    }

    fn sealed_reader(&self, segment: &mut Segment) -> Result<Arc<SealedFile>> {
        if let Some(file) = &segment.sealed_reader {
            return Ok(file.clone());
        }
        let path = &segment.name.path;
        let file = self.disk.open(path, false).and_then(|file| SealedFile::open(file, segment.length));
        Ok(segment.sealed_reader.insert(Arc::new(file.map_err(unreadable("read", path))?)).clone())
    }

    fn writer(&self, segment: &mut Segment) -> Result<Arc<dyn DiskFile>> {
        if let Some(file) = &segment.writer {
            return Ok(file.clone());
        }
        let path = &segment.name.path;
        let file = self.disk.open(path, true).map_err(failed("write to", path))?;
        Ok(segment.writer.insert(file).clone())
    }
}

impl SegmentList {
    /// The segment that holds `offset`. If one too many would be open, the one longest unread is closed.
    fn make_room_to_read(&mut self, offset: u64) -> Option<&mut Segment> {
        let number = self.segments.partition_point(|segment| segment.start <= offset).checked_sub(1)?;
        if !self.segments[number].is_open() {
            // The last one stays open, since every request looks at its length.
            let (_, earlier) = self.segments.split_last_mut()?;
            let open: Vec<_> = earlier.iter_mut().filter(|segment| segment.is_open()).collect();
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
    fn new(name: SegmentName, start: u64, length: u64) -> Self {
        Self { name, start, length, last_read: 0, reader: None, sealed_reader: None, writer: None }
    }

    fn is_open(&self) -> bool {
        self.reader.is_some() || self.sealed_reader.is_some()
    }

    fn close(&mut self) {
        self.reader = None;
        self.sealed_reader = None;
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

/// Like [`failed`], and reports a sealed file that makes no sense as damage.
fn unreadable<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| match cause.kind() {
        io::ErrorKind::InvalidData => {
            Error::new(Code::Damaged, format!("the sealed segment {} is unsound: {cause}", path.display()))
        }
        _ => failed(verb, path)(cause),
    }
}

fn unknown_outcome(cause: &Error) -> Error {
    Error::new(Code::OutcomeUnknown, format!("{cause}; the outcome of the last commits is unknown"))
}

#[cfg(test)]
mod tests {
    use super::super::disk::RealDisk;
    use super::*;

    #[test]
    fn the_first_full_segment_is_gone_before_the_next_has_a_line() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(RealDisk::at(folder.path()).unwrap());
        let segments = Segments::new(disk, folder.path().into(), 1, Padder::USUAL);
        segments.append(0, 1, b"a").unwrap();
        let held_by_another = std::fs::File::open(SegmentName::plain(folder.path(), 1).path).unwrap();
        segments.append(1, 2, b"b").unwrap();
        assert_eq!(DiskFile::length(&held_by_another).unwrap(), None);
        assert_eq!(segments.end().unwrap(), 2);
    }

    #[test]
    fn a_log_of_many_segments_keeps_few_of_them_open() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(RealDisk::at(folder.path()).unwrap());
        let segments = Segments::new(disk, folder.path().into(), 1, Padder::USUAL);
        let open =
            || segments.known.lock().segments.iter().filter(|segment| segment.reader.is_some()).count();
        let count = SEGMENTS_PER_LOG;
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
