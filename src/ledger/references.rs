//! Which events name an artifact, a run or a job, and which folders hold a file.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::attachments::members;
use super::index::{NameHash, ReferencePage, ReferenceRow, Relation, digest_hash, id_hash};
use super::log::{Place, read_line};
pub(crate) use super::projection::Inheritance;
use super::projection::{Projection, runs_named};
use super::store::Store;
use super::{HashMap, HashSet, Ledger};
use crate::contract::{Content, Event, Id};
use crate::value::Digest;
use crate::{Error, Result};

/// Looking through every page this often takes about as long as sorting all the hashes.
const SCANS_MAX: usize = 64;

/// The pages of references as of one position, and the large artifacts.
pub(crate) struct References {
    store: Arc<dyn Store>,
    pages: Vec<Arc<ReferencePage>>,
    large: HashMap<NameHash, Digest>,
    scans: AtomicUsize,
    /// Each hash with the number of a page that has it, in order.
    directory: OnceLock<Vec<(NameHash, u32)>>,
    /// For each member of a large folder, those folders.
    large_folders: OnceLock<Result<HashMap<NameHash, Vec<Digest>>>>,
}

/// An event that names something. [`References::event`] reads it.
#[derive(Clone, Copy)]
pub(crate) struct Mention {
    place: Place,
    /// The event is a job's result.
    pub is_result: bool,
}

/// A run that rests on another.
pub(crate) struct Heir {
    pub run_id: Id,
    pub position: u64,
    pub inheritance: Inheritance,
}

impl Ledger {
    pub(crate) fn references(&self) -> Result<References> {
        self.read(References::load)
    }
}

impl Mention {
    pub fn position(&self) -> u64 {
        self.place.position
    }
}

impl References {
    pub(super) fn load(projection: &mut Projection) -> Result<Self> {
        let count = projection.head().position.div_ceil(ReferencePage::EVENTS);
        let pages = (0..count).map(|number| projection.reference_page(number)).collect::<Result<_>>()?;
        Self::new(pages, projection.projector.store.clone())
    }

    /// The same references, for which large artifacts are looked up in a copy of the ledger.
    pub(super) fn with_artifacts_of(self, copy: &Ledger) -> Result<Self> {
        Self::new(self.pages, copy.replica().store.clone())
    }

    fn new(pages: Vec<Arc<ReferencePage>>, store: Arc<dyn Store>) -> Result<Self> {
        let large = store.artifacts()?.into_iter().map(|sha256| (digest_hash(&sha256), sha256)).collect();
        Ok(Self {
            store,
            pages,
            large,
            scans: AtomicUsize::new(0),
            directory: OnceLock::new(),
            large_folders: OnceLock::new(),
        })
    }

    pub fn event(&self, mention: &Mention) -> Result<Event> {
        read_line(&*self.store, &mention.place, None)
    }

    /// The events of jobs, runs and declarations that have this digest in their content. Oldest first.
    pub fn of_artifact(&self, sha256: &Digest) -> Vec<Mention> {
        self.mentions(digest_hash(sha256))
    }

    /// The starts of the jobs outside runs that needed this job.
    pub fn of_job(&self, job_id: &Id) -> Vec<Mention> {
        self.mentions(id_hash(job_id))
    }

    /// The runs that have not been erased and rest directly on this one. Oldest first.
    pub fn heirs(&self, run_id: &Id) -> Result<Vec<Heir>> {
        let mut heirs = Vec::new();
        for mention in self.mentions(id_hash(run_id)) {
            let started = self.event(&mention)?;
            let Some(heir) = started.run() else { continue };
            for (_, inheritance) in runs_named(&started).into_iter().filter(|(named, _)| named == run_id) {
                heirs.push(Heir { run_id: heir.clone(), position: started.position, inheritance });
            }
        }
        Ok(heirs)
    }

    /// Those of them that fork or reuse it.
    pub fn forks(&self, run_id: &Id) -> Result<Vec<Heir>> {
        let mut heirs = self.heirs(run_id)?;
        heirs.retain(|heir| heir.inheritance == Inheritance::Shares);
        Ok(heirs)
    }

    /// The same with their forks too, by the positions of their starts.
    pub fn descendants(&self, run_id: &Id) -> Result<BTreeMap<u64, Id>> {
        let mut found = BTreeMap::new();
        let mut unvisited = vec![run_id.clone()];
        while let Some(source) = unvisited.pop() {
            for fork in self.forks(&source)? {
                if found.insert(fork.position, fork.run_id.clone()).is_none() {
                    unvisited.push(fork.run_id);
                }
            }
        }
        Ok(found)
    }

    /// The stored folders that hold this file.
    pub fn folders_with(&self, sha256: &Digest) -> Result<Vec<Digest>> {
        let hash = digest_hash(sha256);
        let large = self.large_folders.get_or_init(|| self.find_large_folders());
        let mut folders = large.as_ref().map_err(Error::clone)?.get(&hash).cloned().unwrap_or_default();
        for row in self.rows_with(hash).iter().filter(|row| row.stored().is_some_and(|own| own != hash)) {
            folders.extend(self.stored_at(&row.place)?);
        }
        Ok(folders)
    }

    /// The stored artifacts whose digests begin with these hexadecimal digits.
    pub fn starting_with(&self, digits: &str) -> Result<Vec<Digest>> {
        let may_fit = |hash: &NameHash| {
            let mut buffer = const_hex::Buffer::<8>::new();
            buffer.format(hash).bytes().zip(digits.bytes()).all(|(own, wanted)| own == wanted)
        };
        let mut found: Vec<_> = self.large.values().copied().collect();
        for row in self.rows().filter(|row| row.stored().is_some_and(|hash| may_fit(&hash))) {
            found.extend(self.stored_at(&row.place)?);
        }
        found.retain(|sha256| sha256.hex().as_str().starts_with(digits));
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    pub(super) fn pages(&self) -> &[Arc<ReferencePage>] {
        &self.pages
    }

    /// Oldest first.
    pub(super) fn rows(&self) -> impl Iterator<Item = ReferenceRow<'_>> {
        self.pages.iter().flat_map(|page| page.rows())
    }

    /// The artifacts that are files of their own.
    pub(super) fn large(&self) -> &HashMap<NameHash, Digest> {
        &self.large
    }

    /// All that the events name, directly or within a folder, leaving out those at the sorted positions `except`.
    pub(super) fn named(&self, except: &[u64]) -> Result<HashSet<NameHash>> {
        let mut named = HashSet::default();
        let mut large_folders = HashSet::default();
        let mut small_folders = Vec::new();
        for row in self.rows() {
            if row.stored().is_some() {
                small_folders.extend(row.hashes.split_first().filter(|(_, members)| !members.is_empty()));
            } else if except.binary_search(&row.place.position).is_err() {
                named.extend(row.hashes);
                large_folders
                    .extend(row.hashes[..row.folders].iter().filter_map(|hash| self.large.get(hash)));
            }
        }
        small_folders.retain(|(folder, _)| named.contains(*folder));
        named.extend(small_folders.into_iter().flat_map(|(_, members)| members));
        for folder in large_folders {
            named.extend(self.members_of_large(folder)?.iter().map(digest_hash));
        }
        Ok(named)
    }

    /// The files within a large artifact, or none if it is no folder.
    pub(super) fn members_of_large(&self, sha256: &Digest) -> Result<Vec<Digest>> {
        let Some(file) = self.store.open_artifact(sha256)? else { return Ok(Vec::new()) };
        let mut file = BufReader::new(file);
        let start = file.fill_buf().map_err(|cause| Error::io("read an artifact", cause))?;
        // Parsing a long string or number would read all of it before it is refused.
        if start.trim_ascii_start().first().is_some_and(|first| *first != b'{') {
            return Ok(Vec::new());
        }
        Ok(members(file)?.into_values().map(|member| member.sha256).collect())
    }

    fn stored_at(&self, place: &Place) -> Result<Option<Digest>> {
        match read_line(&*self.store, place, None)?.content {
            Content::Artifact { sha256, .. } => Ok(Some(sha256)),
            _ => Ok(None),
        }
    }

    fn find_large_folders(&self) -> Result<HashMap<NameHash, Vec<Digest>>> {
        let mut by_member = HashMap::<_, Vec<_>>::default();
        if self.large.is_empty() {
            return Ok(by_member);
        }
        let hashes = self.rows().flat_map(|row| &row.hashes[..row.folders]);
        for folder in hashes.filter_map(|hash| self.large.get(hash)).collect::<HashSet<_>>() {
            for member in self.members_of_large(folder)? {
                by_member.entry(digest_hash(&member)).or_default().push(*folder);
            }
        }
        Ok(by_member)
    }

    fn mentions(&self, hash: NameHash) -> Vec<Mention> {
        let rows = self.rows_with(hash).into_iter().filter(|row| row.stored().is_none());
        rows.map(|row| Mention { place: row.place, is_result: row.kind == Relation::Makes }).collect()
    }

    fn rows_with(&self, hash: NameHash) -> Vec<ReferenceRow<'_>> {
        let pages: Vec<_> = if self.scans.fetch_add(1, Ordering::Relaxed) < SCANS_MAX {
            self.pages.iter().filter(|page| page.may_have(&hash)).collect()
        } else {
            let directory = self.directory.get_or_init(|| self.sort_hashes());
            let entries = &directory[directory.partition_point(|(other, _)| *other < hash)..];
            let own = entries.iter().take_while(|(other, _)| *other == hash);
            own.map(|(_, number)| &self.pages[*number as usize]).collect()
        };
        pages.into_iter().flat_map(|page| page.rows()).filter(|row| row.hashes.contains(&hash)).collect()
    }

    fn sort_hashes(&self) -> Vec<(NameHash, u32)> {
        let mut directory = Vec::new();
        for (page, number) in self.pages.iter().zip(0..) {
            directory.extend(page.hashes().iter().map(|hash| (*hash, number)));
        }
        directory.sort_unstable_by_key(|(hash, number)| (u64::from_be_bytes(*hash), *number));
        directory.dedup();
        directory
    }
}
