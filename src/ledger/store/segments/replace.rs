//! Replaces a segment's file: with its sealed form, or with one in which some bytes are overwritten.
//!
//! A new file is whole and durable before it gets its name. While a segment has a plain file, that one counts,
//! and a sealed one beside it is a leftover.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::names::SegmentName;
use super::sealed::{SealedFile, seal};
use super::{Segments, read_from, unreadable};
use crate::Result;
use crate::ledger::store::disk::{Cursor, DiskFile, TempFile};
use crate::ledger::store::{Overwrite, failed};

/// The sealing of one segment. Only its beginning and its end need the log's lock.
pub(in crate::ledger) struct Seal<'a> {
    segments: &'a Segments,
    name: SegmentName,
    length: u64,
    generation: u64,
    plain: Arc<dyn DiskFile>,
    draft: Option<TempFile<'a>>,
}

impl Segments {
    /// Whether a plain segment is known to lie before the last.
    pub fn has_unsealed(&self) -> bool {
        self.has_unsealed.load(Ordering::Relaxed)
    }

    /// Begins to seal the newest such segment, if there is one. Needs the lock.
    pub fn begin_seal(&self) -> Result<Option<Seal<'_>>> {
        let generation = self.generation()?;
        let mut known = self.known.lock();
        self.list(&mut known.segments)?;
        let due = known.segments.iter().rev().skip(1).find(|segment| !segment.name.is_sealed());
        let Some((name, length)) = due.map(|segment| (segment.name.clone(), segment.length)) else {
            return Ok(None);
        };
        drop(known);
        let begin = || {
            for path in self.disk.list(&self.folder)? {
                if TempFile::is_abandoned(&*self.disk, &path)? {
                    self.disk.remove(&path)?;
                }
            }
            let plain = self.disk.open(&name.path, false)?;
            Ok((plain, TempFile::new(&*self.disk, &self.folder, 0o666)?))
        };
        let (plain, draft) = begin().map_err(failed("seal", &name.path))?;
        Ok(Some(Seal { segments: self, name, length, generation, plain, draft: Some(draft) }))
    }

    /// Replaces whole files, since a write in place could be torn in the middle of a line.
    pub fn overwrite(&self, mut changes: &[Overwrite]) -> Result<()> {
        let generation = (self.generation()? + 1) | 1;
        self.set_generation(generation)?;
        let mut known = self.known.lock();
        self.list(&mut known.segments)?;
        let places: Vec<_> =
            known.segments.iter().map(|segment| (segment.start, segment.name.clone())).collect();
        drop(known);
        for (start, name) in places.iter().rev() {
            let within;
            (changes, within) = changes.split_at(changes.partition_point(|change| change.offset < *start));
            if !within.is_empty() {
                self.rewrite(name, *start, within).map_err(unreadable("rewrite", &name.path))?;
            }
        }
        self.remove_other_copies().map_err(failed("write in", &self.folder))?;
        self.disk.sync_folder(&self.folder).map_err(failed("sync", &self.folder))?;
        self.set_generation(generation + 1)
    }

    fn rewrite(&self, name: &SegmentName, start: u64, changes: &[Overwrite]) -> io::Result<()> {
        let file = self.disk.open(&name.path, false)?;
        let bytes = match name.sealed_length {
            Some(length) => SealedFile::open(file, length)?.overwritten(start, changes)?,
            None => {
                let mut bytes = read_from(&file, 0)?;
                for change in changes {
                    change.apply(&mut bytes, start);
                }
                bytes
            }
        };
        let mut temporary = TempFile::new(&*self.disk, &self.folder, 0o600)?;
        temporary.cursor.write_all(&bytes)?;
        temporary.keep_as(&name.path)
    }

    /// Removes the drafts and leftovers of sealings, even of one under way. They may hold overwritten bytes.
    fn remove_other_copies(&self) -> io::Result<()> {
        for pair in SegmentName::all_in(&*self.disk, &self.folder)?.windows(2) {
            if pair[0].position == pair[1].position {
                self.disk.remove(&pair[1].path)?;
            }
        }
        let paths = self.disk.list(&self.folder)?;
        paths.iter().filter(|path| TempFile::is_draft(path)).try_for_each(|path| self.disk.remove(path))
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
}

impl Seal<'_> {
    /// Does both steps, for a caller that keeps the lock throughout.
    pub fn complete(mut self) -> Result<()> {
        self.compress()?;
        self.finish()
    }

    /// Writes the sealed form to a draft. It needs no lock.
    pub fn compress(&mut self) -> Result<()> {
        let Some(draft) = &mut self.draft else { return Ok(()) };
        let mut compress = || {
            draft.cursor.write_all(&seal(Cursor { file: self.plain.clone(), offset: 0 }, self.length)?)?;
            draft.cursor.file.sync()
        };
        compress().map_err(failed("seal", &self.name.path))
    }

    /// Puts the draft in the plain file's place, unless that has changed or gone. Needs the lock.
    ///
    /// The system frees the plain file when this is dropped, which had better be after the unlocking.
    pub fn finish(&mut self) -> Result<()> {
        let segments = self.segments;
        let disk = &segments.disk;
        let Some(draft) = self.draft.take() else { return Ok(()) };
        if segments.generation()? != self.generation {
            return Ok(());
        }
        let replace = || {
            if disk.length(&self.name.path)? != Some(self.length) {
                return Ok(());
            }
            draft.keep_as(&self.name.sealed(self.length).path)?;
            disk.sync_folder(&segments.folder)?;
            disk.remove(&self.name.path)
        };
        replace().map_err(failed("seal", &self.name.path))
    }
}
