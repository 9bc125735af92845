//! The names of the segments' files: `POSITION.jsonl`, and once sealed `POSITION.LENGTH.jsonl.zst`.
//!
//! A sealed name holds the length of the lines, so that a listing gives every offset without opening a file.

use std::io;
use std::path::{Path, PathBuf};

use crate::ledger::store::disk::Disk;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentName {
    /// The position of the segment's first event.
    pub position: u64,
    /// The length of a sealed segment's lines.
    pub sealed_length: Option<u64>,
    pub path: PathBuf,
}

impl SegmentName {
    pub fn plain(folder: &Path, position: u64) -> Self {
        Self { position, sealed_length: None, path: folder.join(format!("{position:016}.jsonl")) }
    }

    /// The name that this segment has once it is sealed.
    pub fn sealed(&self, length: u64) -> Self {
        let position = self.position;
        let path = self.path.with_file_name(format!("{position:016}.{length}.jsonl.zst"));
        Self { position, sealed_length: Some(length), path }
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed_length.is_some()
    }

    /// The segments' files in order. A crash may leave a segment with both, and then its plain one is first.
    pub fn all_in(disk: &dyn Disk, folder: &Path) -> io::Result<Vec<Self>> {
        let list = || -> io::Result<Vec<Self>> {
            let mut names: Vec<_> = disk.list(folder)?.into_iter().filter_map(Self::parse).collect();
            names.sort_unstable();
            Ok(names)
        };
        // A listing that a sealing overtakes may miss both names of a segment. The next one then differs.
        let mut names = list()?;
        loop {
            let again = list()?;
            if again == names {
                return Ok(names);
            }
            names = again;
        }
    }

    /// It also takes the name that `unzstd` gives a sealed segment, as a plain one.
    fn parse(path: PathBuf) -> Option<Self> {
        let parts: Vec<_> = path.file_name()?.to_str()?.split('.').collect();
        let sealed_length = match parts[1..] {
            ["jsonl"] => None,
            [length, "jsonl"] => length.parse::<u64>().ok().map(|_| None)?,
            [length, "jsonl", "zst"] => Some(length.parse().ok()?),
            _ => return None,
        };
        Some(Self { position: parts[0].parse().ok()?, sealed_length, path })
    }
}
