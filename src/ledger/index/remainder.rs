//! Carries the index across an erasure, which must remove its files since sled keeps overwritten values.
//!
//! Copying the packs that hold nothing erased takes a small part of the time that folding the log again would.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use super::pack::Pair;
use super::{Index, Item, Key, Root, unreadable};
use crate::Result;
use crate::ledger::store::Store;

/// More than this goes to a temporary file that has no name.
const MEMORY_BYTES_MAX: usize = 32 << 20;

/// All that the index is to hold after an erasure, and nothing that is erased.
pub(in crate::ledger) struct Remainder {
    /// The name and the bytes of each pack, each after its length.
    packs: SpooledTempFile,
    /// What the packs lack.
    entries: Vec<Pair>,
    root: Root,
}

impl Index {
    /// The index as of `root`: with the `changed` items in place of its own, and without the `removed` ones.
    pub fn remainder(
        &self,
        changed: &[(Key, Item)],
        removed: &[Key],
        root: &Root,
        store: &dyn Store,
    ) -> Result<Remainder> {
        let _writing = self.writing.lock();
        let new = self.encode(changed, store)?;
        let mut dropped: Vec<_> = removed.iter().map(Key::encode).collect();
        dropped.extend(new.iter().map(|(key, _)| key.clone()));
        dropped.sort_unstable();

        let mut entries = self.front.lock().pending();
        entries.retain(|(key, _)| dropped.binary_search(key).is_err());
        entries.extend(new);
        let mut packs = BufWriter::new(tempfile::spooled_tempfile(MEMORY_BYTES_MAX));
        let mut spooled = Ok(());
        self.tree.visit_packs_without(&dropped, |name, pack| {
            if spooled.is_ok() {
                spooled = put(&mut packs, name).and_then(|()| put(&mut packs, pack));
            }
        })?;
        let packs = spooled.and_then(|()| Ok(packs.into_inner()?)).map_err(unreadable)?;
        Ok(Remainder { packs, entries, root: root.clone() })
    }

    /// Makes a remainder all that the index holds, for the log of this `generation`.
    pub fn refill(
        &self,
        Remainder { mut packs, entries, mut root }: Remainder,
        generation: u64,
    ) -> Result<()> {
        let _writing = self.writing.lock();
        // Another process may have begun a rebuild.
        if self.front.lock().root.is_some() {
            self.clear()?;
        }
        packs.rewind().map_err(unreadable)?;
        let mut packs = BufReader::new(packs);
        while !packs.fill_buf().map_err(unreadable)?.is_empty() {
            let name = take(&mut packs).map_err(unreadable)?;
            self.tree.insert_pack(&name, &take(&mut packs).map_err(unreadable)?)?;
        }
        root.generation = generation;
        self.write_encoded(entries, &root)
    }
}

fn put(spool: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    spool.write_all(&bytes.len().to_le_bytes())?;
    spool.write_all(bytes)
}

fn take(spool: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = 0_usize.to_le_bytes();
    spool.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_le_bytes(length)];
    spool.read_exact(&mut bytes).map(|()| bytes)
}
