//! Searches stored files and folders, each once for a page of hits however many events name it.

use std::io::Read;
use std::sync::Arc;

use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use parking_lot::Mutex;

use super::pattern::Pattern;
use crate::ledger::attachments::{attached_bytes, members};
use crate::ledger::index::{NameHash, ReferenceRow, Relation, digest_hash};
use crate::ledger::log::{Place, read_line};
use crate::ledger::store::Store;
use crate::ledger::{HashMap, HashSet, References};
use crate::value::Digest;
use crate::{Error, Result};

/// The most hits that one event gives, and so the most that are looked for in a file or a folder.
pub(super) const HITS_MAX: usize = 100;

type FileHits = Arc<[FileHit]>;

pub(super) struct Files<'a> {
    pattern: &'a Pattern,
    references: &'a References,
    store: &'a dyn Store,
    /// The lines of the small artifacts, and whether each is a folder.
    small: HashMap<NameHash, (Place, bool)>,
    /// By hash, and by whether it was taken for a folder.
    searched: Mutex<HashMap<(NameHash, bool), FileHits>>,
}

#[derive(Clone)]
pub(super) struct FileHit {
    /// The path and the digest of the file, if it is within a folder.
    pub member: Option<(String, Digest)>,
    /// There is none if only the file's name matches.
    pub line: Option<u64>,
    pub text: String,
}

impl<'a> Files<'a> {
    pub fn new(pattern: &'a Pattern, references: &'a References, store: &'a dyn Store) -> Self {
        let small =
            references.rows().filter_map(|row| Some((row.stored()?, (row.place, row.hashes.len() > 1))));
        Self { pattern, references, store, small: small.collect(), searched: Mutex::default() }
    }

    /// The plain files among these rows whose lines are not at the sorted positions `matching`.
    pub fn known_clear<'r>(
        &self,
        rows: impl Iterator<Item = ReferenceRow<'r>>,
        matching: &[u64],
    ) -> HashSet<NameHash> {
        let is_clear = |row: &ReferenceRow| {
            row.kind == Relation::StoresText
                && row.hashes.len() == 1
                && matching.binary_search(&row.place.position).is_err()
        };
        rows.filter(is_clear).map(|row| row.hashes[0]).collect()
    }

    /// Whether any file that the event names has the text, apart from those known to be `clear`.
    pub fn any_match(&self, row: &ReferenceRow, clear: &HashSet<NameHash>) -> Result<bool> {
        for (index, hash) in row.hashes.iter().enumerate().filter(|(_, hash)| !clear.contains(*hash)) {
            if !self.hits_by_hash(*hash, index < row.folders)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The hits in a file or a folder. One that is not stored has none.
    pub fn hits(&self, sha256: &Digest, is_folder: bool) -> Result<FileHits> {
        self.hits_by_hash(digest_hash(sha256), is_folder)
    }

    fn hits_by_hash(&self, hash: NameHash, may_be_folder: bool) -> Result<FileHits> {
        let is_folder = match self.small.get(&hash) {
            Some((_, is_folder)) => may_be_folder && *is_folder,
            None if self.references.large().contains_key(&hash) => may_be_folder,
            None => return Ok(Arc::default()),
        };
        if let Some(hits) = self.searched.lock().get(&(hash, is_folder)) {
            return Ok(hits.clone());
        }
        let hits: Arc<[_]> =
            if is_folder { self.search_folder(hash)? } else { self.search_file(hash)? }.into();
        self.searched.lock().insert((hash, is_folder), hits.clone());
        Ok(hits)
    }

    /// What turns out to be no folder is searched as a file.
    fn search_folder(&self, hash: NameHash) -> Result<Vec<FileHit>> {
        let manifest = members(self.open(hash)?)?;
        if manifest.is_empty() {
            return self.search_file(hash);
        }
        let mut hits = Vec::new();
        for (name, entry) in manifest {
            let in_name =
                self.pattern.excerpt(name.as_bytes()).map(|text| FileHit { member: None, line: None, text });
            for hit in in_name.iter().chain(&*self.hits(&entry.sha256, false)?) {
                hits.push(FileHit { member: Some((name.clone(), entry.sha256)), ..hit.clone() });
            }
            if hits.len() >= HITS_MAX {
                break;
            }
        }
        Ok(hits)
    }

    /// A file is text if it has no zero byte, or is UTF-16 with a byte order mark.
    fn search_file(&self, hash: NameHash) -> Result<Vec<FileHit>> {
        let mut hits = Vec::new();
        let sink = sinks::Bytes(|line, bytes| {
            hits.extend(self.pattern.excerpt(bytes).map(|text| FileHit {
                member: None,
                line: Some(line),
                text,
            }));
            Ok(hits.len() < HITS_MAX)
        });
        let mut searcher = SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
        let searched = searcher.search_reader(&self.pattern.matcher, self.open(hash)?, sink);
        searched.map(|()| hits).map_err(|cause| Error::io("read an artifact", cause))
    }

    fn open(&self, hash: NameHash) -> Result<Box<dyn Read>> {
        if let Some(sha256) = self.references.large().get(&hash)
            && let Some(file) = self.store.open_artifact(sha256)?
        {
            return Ok(file);
        }
        let event = self.small.get(&hash).map(|(place, _)| read_line(self.store, place, None)).transpose()?;
        let bytes = event.and_then(|event| attached_bytes(&event.content));
        Ok(Box::new(std::io::Cursor::new(bytes.unwrap_or_default())))
    }
}
