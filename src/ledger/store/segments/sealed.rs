//! A sealed segment's file, in zstd's seekable format: small frames, and then a table of their sizes.
//!
//! `zstdcat` reads the frames and passes over the table. We use the table to read a line without the rest.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::ledger::store::Overwrite;
use crate::ledger::store::compression::{compress, decompress};
use crate::ledger::store::disk::{Cursor, DiskFile};

/// Reading one line costs a whole frame, and smaller frames compress worse. The simulation's logs are tiny.
const FRAME_BYTES: usize = if cfg!(test) { 700 } else { 16 << 10 };
/// A table that claims a larger frame is damaged, and must not make us reserve the memory.
const FRAME_BYTES_MAX: u32 = 1 << 20;
/// A job's events are often read twice in a row, and may lie in two frames.
const CACHED_FRAMES: usize = 2;

const SKIPPABLE_MAGIC: u32 = 0x184d_2a5e;
const SEEKABLE_MAGIC: u32 = 0x8f92_eab1;
/// The skippable frame's magic number and length.
const HEADER_BYTES: u64 = 8;
/// A frame's stored and plain sizes.
const ENTRY_BYTES: u64 = 8;
/// The number of frames, a byte of flags and the magic number.
const FOOTER_BYTES: u64 = 9;

/// A sealed segment that is open for reading.
pub(super) struct SealedFile {
    file: Arc<dyn DiskFile>,
    /// Where each frame starts, and then where the last one ends.
    bounds: Vec<Bound>,
    /// The frames that were last read in part, by number, the newest first.
    cache: Mutex<VecDeque<(usize, Arc<Vec<u8>>)>>,
}

/// A point between two frames, as an offset in the file and in the segment's lines.
#[derive(Clone, Copy, Default)]
struct Bound {
    stored: u64,
    plain: u64,
}

/// Makes a sealed file's bytes, a frame at a time.
#[derive(Default)]
struct Builder {
    frames: Vec<u8>,
    table: Vec<u8>,
}

/// The sealed form of the next `length` bytes of `lines`.
pub(super) fn seal(lines: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut lines = io::BufReader::with_capacity(16 * FRAME_BYTES, lines);
    let mut builder = Builder::default();
    let mut plain = Vec::new();
    for start in (0..length).step_by(FRAME_BYTES) {
        plain.resize((length - start).min(FRAME_BYTES as u64) as usize, 0);
        lines.read_exact(&mut plain)?;
        builder.add(&compress(&plain)?, plain.len());
    }
    Ok(builder.finish())
}

impl SealedFile {
    /// Reads the table of a file that should hold `length` bytes of lines. Damage is `InvalidData`, here and below.
    pub fn open(file: Arc<dyn DiskFile>, length: u64) -> io::Result<Self> {
        let file_length = file.size()?;
        let footer_start = file_length.checked_sub(FOOTER_BYTES).ok_or_else(bad_table)?;
        let footer = read_range(&file, footer_start, file_length)?;
        if footer[4] != 0 || number_at(&footer, 5) != SEEKABLE_MAGIC {
            return Err(bad_table());
        }
        let table_bytes = HEADER_BYTES + ENTRY_BYTES * u64::from(number_at(&footer, 0));
        let table_start = footer_start.checked_sub(table_bytes).ok_or_else(bad_table)?;
        let table = read_range(&file, table_start, footer_start)?;
        let skipped_bytes = file_length - table_start - HEADER_BYTES;
        if number_at(&table, 0) != SKIPPABLE_MAGIC || u64::from(number_at(&table, 4)) != skipped_bytes {
            return Err(bad_table());
        }

        let mut end = Bound::default();
        let mut bounds = vec![end];
        for entry in table[HEADER_BYTES as usize..].chunks_exact(ENTRY_BYTES as usize) {
            let plain_bytes = number_at(entry, 4);
            if !(1..=FRAME_BYTES_MAX).contains(&plain_bytes) {
                return Err(bad_table());
            }
            end.stored += u64::from(number_at(entry, 0));
            end.plain += u64::from(plain_bytes);
            bounds.push(end);
        }
        if end.stored != table_start || end.plain != length {
            return Err(bad_table());
        }
        Ok(Self { file, bounds, cache: Mutex::default() })
    }

    /// Fills `buffer` from `offset` on, up to the segment's end or a frame that cannot be read.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_some(offset + filled as u64, &mut buffer[filled..]) {
                Ok(0) => break,
                Ok(read) => filled += read,
                // The lines before the damage are still wanted. The next read reports it.
                Err(cause) if filled > 0 && cause.kind() == ErrorKind::InvalidData => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(filled)
    }

    /// The file's bytes after `changes`, whose offsets count from `start`. Frames that they miss are copied.
    pub fn overwritten(&self, start: u64, mut changes: &[Overwrite]) -> io::Result<Vec<u8>> {
        let stored = read_range(&self.file, 0, self.end().stored)?;
        let mut builder = Builder::default();
        for pair in self.bounds.windows(2) {
            let frame = &stored[pair[0].stored as usize..pair[1].stored as usize];
            let plain_bytes = (pair[1].plain - pair[0].plain) as usize;
            changes = &changes[changes.partition_point(|change| change.end() <= start + pair[0].plain)..];
            let within = &changes[..changes.partition_point(|change| change.offset < start + pair[1].plain)];
            if within.is_empty() {
                builder.add(frame, plain_bytes);
                continue;
            }
            let mut plain = vec![0; plain_bytes];
            decompress(frame, &mut plain)?;
            for change in within {
                change.apply(&mut plain, start + pair[0].plain);
            }
            builder.add(&compress(&plain)?, plain_bytes);
        }
        Ok(builder.finish())
    }

    /// Reads from the one frame that holds `offset`.
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if offset >= self.end().plain {
            return Ok(0);
        }
        let number = self.bounds.partition_point(|bound| bound.plain <= offset) - 1;
        let skipped = (offset - self.bounds[number].plain) as usize;
        match buffer.get_mut(..self.plain_bytes(number)) {
            Some(whole) if skipped == 0 => self.read_frame(number, whole).map(|()| whole.len()),
            _ => (&self.cached_frame(number)?[skipped..]).read(buffer),
        }
    }

    fn cached_frame(&self, number: usize) -> io::Result<Arc<Vec<u8>>> {
        if let Some((_, plain)) = self.cache.lock().iter().find(|(cached, _)| *cached == number) {
            return Ok(plain.clone());
        }
        let mut plain = vec![0; self.plain_bytes(number)];
        self.read_frame(number, &mut plain)?;
        let plain = Arc::new(plain);
        let mut cache = self.cache.lock();
        cache.push_front((number, plain.clone()));
        cache.truncate(CACHED_FRAMES);
        Ok(plain)
    }

    fn read_frame(&self, number: usize, plain: &mut [u8]) -> io::Result<()> {
        decompress(
            &read_range(&self.file, self.bounds[number].stored, self.bounds[number + 1].stored)?,
            plain,
        )
    }

    fn plain_bytes(&self, number: usize) -> usize {
        (self.bounds[number + 1].plain - self.bounds[number].plain) as usize
    }

    fn end(&self) -> Bound {
        self.bounds[self.bounds.len() - 1]
    }
}

impl Builder {
    fn add(&mut self, frame: &[u8], plain_bytes: usize) {
        self.frames.extend_from_slice(frame);
        self.table.extend((frame.len() as u32).to_le_bytes());
        self.table.extend((plain_bytes as u32).to_le_bytes());
    }

    fn finish(self) -> Vec<u8> {
        let table_bytes = self.table.len() as u32;
        let mut file = self.frames;
        file.extend(SKIPPABLE_MAGIC.to_le_bytes());
        file.extend((table_bytes + FOOTER_BYTES as u32).to_le_bytes());
        file.extend(self.table);
        file.extend((table_bytes / ENTRY_BYTES as u32).to_le_bytes());
        file.push(0);
        file.extend(SEEKABLE_MAGIC.to_le_bytes());
        file
    }
}

fn read_range(file: &Arc<dyn DiskFile>, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    Cursor { file: file.clone(), offset: start }.read_exact(&mut bytes).map(|()| bytes)
}

fn number_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("the caller has read that far"))
}

fn bad_table() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it does not end in the table of its frames")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn open(bytes: &[u8], length: usize) -> io::Result<SealedFile> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        SealedFile::open(Arc::new(file), length as u64)
    }

    fn lines(length: usize) -> Vec<u8> {
        (0..).flat_map(|number: u32| format!("line {number}\n").into_bytes()).take(length).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn any_range_reads_as_it_was_sealed_or_overwritten(
            length in 1..5 * FRAME_BYTES, start in 0..5 * FRAME_BYTES, wanted in 0..3 * FRAME_BYTES,
        ) {
            let mut plain = lines(length);
            let sealed = open(&seal(&*plain, length as u64).unwrap(), length).unwrap();
            let range = start.min(length)..(start + wanted).min(length);
            let mut buffer = vec![0; wanted];
            let read = sealed.read(start as u64, &mut buffer).unwrap();
            prop_assert_eq!(&buffer[..read], &plain[range.clone()]);

            let change = Overwrite { offset: 100 + range.start as u64, bytes: vec![b' '; range.len()] };
            let changed = sealed.overwritten(100, &[change]).unwrap();
            plain[range].fill(b' ');
            prop_assert_eq!(&zstd::decode_all(&*changed).unwrap(), &plain);
            prop_assert_eq!(changed, seal(&*plain, length as u64).unwrap());
        }
    }

    #[test]
    fn no_changed_bit_gives_other_lines() {
        let plain = lines(2 * FRAME_BYTES + 9);
        let stored = seal(&*plain, plain.len() as u64).unwrap();
        for bit in 0..8 * stored.len() {
            let mut changed = stored.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            let mut buffer = vec![0; plain.len()];
            match open(&changed, plain.len()).and_then(|sealed| sealed.read(0, &mut buffer)) {
                Ok(read) => assert_eq!(buffer[..read], plain[..read], "bit {bit}"),
                Err(cause) => assert_eq!(cause.kind(), ErrorKind::InvalidData, "bit {bit}"),
            }
        }
    }
}
