//! The log as a row of files, each named after the position of its first event.
//!
//! A write never spans two segments, and only a full segment is followed by another. So one look at
//! the last file tells whether another process has written.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{failed, sync_folder};
use crate::{Code, Error, Result};

/// Small enough for an editor or `jq`, and to rewrite.
const SEGMENT_BYTES: u64 = 64 << 20;

pub(super) struct Segments {
    folder: PathBuf,
    known: Mutex<Vec<Segment>>,
}

struct Segment {
    path: PathBuf,
    /// The offset of its first byte in the whole log.
    start: u64,
    reader: Option<Arc<File>>,
    writer: Option<Arc<File>>,
}

impl Segments {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, known: Mutex::default() }
    }

    pub fn end(&self) -> Result<u64> {
        let mut known = self.known.lock();
        if let Some(last) = known.last_mut() {
            let file = last.reader()?.metadata().map_err(failed("read", &last.path))?;
            // A file with no name left has been replaced or removed.
            if file.len() < SEGMENT_BYTES && file.nlink() > 0 {
                return Ok(last.start + file.len());
            }
        }
        self.list(&mut known)
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut known = self.known.lock();
        let Some(segment) = known.iter_mut().rfind(|segment| segment.start <= offset) else { return Ok(0) };
        let (file, start) = (segment.reader()?, segment.start);
        drop(known);
        file.read_at(buffer, offset - start).map_err(failed("read", &self.folder))
    }

    pub fn sync(&self) -> Result<()> {
        let Some(file) = self.known.lock().last_mut().map(Segment::reader).transpose()? else {
            return Ok(());
        };
        file.sync_data().map_err(|cause| unknown_outcome(&failed("sync", &self.folder)(cause)))
    }

    pub fn append(&self, offset: u64, position: u64, lines: &[u8]) -> Result<()> {
        let mut known = self.known.lock();
        if known.last().is_none_or(|last| offset - last.start >= SEGMENT_BYTES) {
            let path = self.folder.join(format!("{position:016}.jsonl"));
            File::create_new(&path).map_err(failed("create", &path))?;
            known.push(Segment { path, start: offset, reader: None, writer: None });
        }
        let last = known.last_mut().expect("a segment was just ensured");
        let (file, length) = (last.writer()?, offset - last.start);
        drop(known);
        // The name is durable before any event is in the file, even if its maker died before this.
        if length == 0 {
            sync_folder(&self.folder)?;
        }
        if let Err(cause) = file.write_all_at(lines, length) {
            let error = failed("write to", &self.folder)(cause);
            let undone = file.set_len(length).and_then(|()| file.sync_data());
            return Err(if undone.is_ok() { error } else { unknown_outcome(&error) });
        }
        file.sync_data().map_err(|cause| unknown_outcome(&failed("sync", &self.folder)(cause)))
    }

    pub fn set_aside(&self, offset: u64) -> Result<()> {
        let mut torn = vec![0; (self.end()? - offset) as usize];
        let mut known = self.known.lock();
        let Some(last) = known.last_mut().filter(|last| last.start <= offset) else {
            return Err(Error::new(Code::Damaged, "an incomplete commit lies before the last segment"));
        };
        let (file, length) = (last.writer()?, offset - last.start);
        let kept = last.path.with_extension(format!("{length}.{}.torn", uuid::Uuid::new_v4().simple()));
        last.reader()?.read_exact_at(&mut torn, length).map_err(failed("read", &last.path))?;
        let keep =
            File::create_new(&kept).and_then(|mut copy| copy.write_all(&torn).and_then(|()| copy.sync_all()));
        keep.map_err(failed("write", &kept))?;
        sync_folder(&self.folder)?;
        file.set_len(length).and_then(|()| file.sync_data()).map_err(failed("shorten", &last.path))
    }

    fn list(&self, known: &mut Vec<Segment>) -> Result<u64> {
        let entries = fs::read_dir(&self.folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut paths: Vec<_> =
            entries.map_err(failed("read", &self.folder))?.iter().map(|entry| entry.path()).collect();
        paths.retain(|path| {
            let is_numbered = path.file_stem().and_then(|stem| stem.to_str()?.parse::<u64>().ok()).is_some();
            is_numbered && path.extension().is_some_and(|extension| extension == "jsonl")
        });
        paths.sort_unstable();
        let (mut listed, mut end) = (Vec::new(), 0);
        for path in paths {
            let length = fs::metadata(&path).map_err(failed("read", &path))?.len();
            listed.push(Segment { path, start: end, reader: None, writer: None });
            end += length;
        }
        *known = listed;
        Ok(end)
    }
}

impl Segment {
    fn reader(&mut self) -> Result<Arc<File>> {
        if let Some(file) = &self.reader {
            return Ok(file.clone());
        }
        let file = File::open(&self.path).map_err(failed("read", &self.path))?;
        Ok(self.reader.insert(Arc::new(file)).clone())
    }

    fn writer(&mut self) -> Result<Arc<File>> {
        if let Some(file) = &self.writer {
            return Ok(file.clone());
        }
        let file = File::options().write(true).open(&self.path).map_err(failed("write to", &self.path))?;
        Ok(self.writer.insert(Arc::new(file)).clone())
    }
}

fn unknown_outcome(cause: &Error) -> Error {
    Error::new(Code::OutcomeUnknown, format!("{cause}; the outcome of the last commits is unknown"))
}
