//! Finds what an erasure must remove: the subject's values, and the artifacts that nothing else holds.
//!
//! An event holds an artifact if its content has that digest anywhere, or a folder's that has it. This
//! needs no schema, and also sees a patch that changed only the digest of a file.
//!
//! An artifact that no event holds is a stray. It goes if a refused request named it for the subject, or if
//! it was attached by a process that has ended. Any other may be someone's upload, and goes only on request.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{Strays, forks::Forks, still_open};
use crate::Result;
use crate::contract::{Content, EventType, Id, Phase, Stream};
use crate::ledger::attachments::{attached_bytes, members};
use crate::ledger::log::{Logged, Mark, Reader, line::Parts};
use crate::ledger::store::{Overwrite, Store};
use crate::value::{Digest, Manifest};

pub(super) struct Survey<'a> {
    store: &'a dyn Store,
    subject: &'a Id,
    pub forks: Forks,
    read: Mark,
    plan: Plan,
    /// The digests that the subject mentions, and those that anything else does.
    released: HashSet<Digest>,
    held: HashSet<Digest>,
    stored: HashMap<Digest, Stored>,
    phases: BTreeMap<Id, Phase>,
    /// The jobs of the whole ledger that have started and not ended.
    started: HashSet<Id>,
    /// Blank small artifacts that no erasure lists, as in a log that was cut short before that erasure.
    unexplained: BTreeSet<u64>,
}

#[derive(Default)]
pub(super) struct Plan {
    /// The position of an earlier erasure that left nothing to do.
    pub finished_at: Option<u64>,
    /// In the log's order.
    pub blanks: Vec<Overwrite>,
    /// For earlier attempts' own events, which must outlast everything that they list.
    pub last_blanks: Vec<Overwrite>,
    pub artifacts: Vec<Digest>,
    pub artifact_positions: Vec<u64>,
    pub events: u64,
    pub artifacts_kept: u64,
    pub strays_kept: u64,
}

#[derive(Default)]
struct Stored {
    /// The files within, if it is a folder.
    members: Vec<Digest>,
    /// For a small artifact: the position of its event, and how to blank that.
    lines: Vec<(u64, Overwrite)>,
}

impl<'a> Survey<'a> {
    pub fn new(store: &'a dyn Store, subject: &'a Id) -> Self {
        Self {
            store,
            subject,
            forks: Forks::default(),
            read: Mark::default(),
            plan: Plan::default(),
            released: HashSet::new(),
            held: HashSet::new(),
            stored: HashMap::new(),
            phases: BTreeMap::new(),
            started: HashSet::new(),
            unexplained: BTreeSet::new(),
        }
    }

    /// Goes on from where it last stopped.
    pub fn read_to(&mut self, head: &Mark) -> Result<()> {
        let mut reader = Reader::new(self.store, self.read, head.offset);
        while reader.mark().position < head.position {
            let logged = reader.expect_event()?;
            self.add(&logged, reader.line())?;
        }
        self.read = *head;
        for sha256 in self.store.artifacts()? {
            if !self.stored.contains_key(&sha256)
                && let Some(file) = self.store.open_artifact(&sha256)?
            {
                self.stored.insert(sha256, Stored::of(members(file)?));
            }
        }
        Ok(())
    }

    /// The subject, and its jobs if it is a run.
    pub fn subjects(&self) -> impl Iterator<Item = &Id> {
        self.phases.keys().chain([self.subject])
    }

    /// `refused` are the files that refused requests named for the subjects.
    pub fn plan(mut self, strays: Strays, refused: &HashSet<Digest>) -> Result<Plan> {
        if let Some((job_id, phase)) = self.phases.iter().find(|(_, phase)| !phase.is_closed()) {
            return Err(still_open(job_id, phase));
        }
        let released = self.stored_among(&self.released);
        let held = self.stored_among(&self.held);
        let mut unwanted = self.stored_among(refused);
        unwanted.extend(self.store.abandoned()?);
        let mut plan = self.plan;
        plan.artifacts = released.difference(&held).copied().collect();
        plan.artifacts_kept = (released.len() - plan.artifacts.len()) as u64;
        let removes_all = strays == Strays::Remove && self.started.is_empty();
        for stray in self.stored.keys().filter(|sha256| !released.contains(sha256) && !held.contains(sha256))
        {
            if removes_all || unwanted.contains(stray) {
                plan.artifacts.push(*stray);
            } else {
                plan.strays_kept += 1;
            }
        }
        plan.artifacts.sort_unstable();
        let is_done = plan.blanks.is_empty() && plan.last_blanks.is_empty() && plan.artifacts.is_empty();
        plan.finished_at.take_if(|_| !is_done);
        for stored in plan.artifacts.iter().filter_map(|sha256| self.stored.remove(sha256)) {
            for (position, blank) in stored.lines {
                self.unexplained.insert(position);
                plan.blanks.push(blank);
            }
        }
        plan.artifact_positions = self.unexplained.into_iter().collect();
        plan.blanks.sort_unstable_by_key(|blank| blank.offset);
        Ok(plan)
    }

    fn add(&mut self, logged: &Logged, line: &[u8]) -> Result<()> {
        if crate::ledger::uploads::is_note(&logged.event) {
            return Ok(());
        }
        let event = &*logged.event;
        let offset = logged.place.offset;
        let parts = || Parts::of(&line[..line.len() - 1]);
        let blank = || parts()?.erasure(offset);
        let is_subjects = event.job_id() == Some(self.subject) || event.run() == Some(self.subject);
        self.forks.add(event);
        event.erases.iter().for_each(|position| _ = self.unexplained.remove(position));
        match event.job_id().zip(event.phase) {
            Some((job_id, Phase::Started)) => _ = self.started.insert(job_id.clone()),
            Some((job_id, _)) => _ = self.started.remove(job_id),
            None => {}
        }
        match &event.content {
            Content::Erased if event.kind == EventType::ArtifactStored => {
                _ = self.unexplained.insert(event.position)
            }
            Content::Artifact { sha256, .. } => {
                let within = members(&*attached_bytes(&event.content).unwrap_or_default())?;
                let stored = self.stored.entry(*sha256).or_insert_with(|| Stored::of(within));
                stored.lines.extend(blank().map(|blank| (event.position, blank)));
            }
            Content::Erased | Content::None => {}
            Content::Erasure { .. } if !is_subjects => {}
            content => {
                let mentioned = if is_subjects { &mut self.released } else { &mut self.held };
                mentioned.extend(parts().into_iter().flat_map(|parts| digests_in(parts.body())));
                if logged.bytes > u64::from(logged.place.length) {
                    mentioned
                        .extend(digests_in(&serde_json::to_vec(content).expect("it was read from JSON")));
                }
            }
        }
        if is_subjects && !event.erases.is_empty() {
            // What an earlier erasure blanked may have been restored from a backup.
            let is_listed =
                |stored: &Stored| stored.lines.iter().any(|(at, _)| event.erases.binary_search(at).is_ok());
            self.released
                .extend(self.stored.iter().filter(|(_, stored)| is_listed(stored)).map(|(sha256, _)| sha256));
        }
        if is_subjects {
            self.phases.extend(event.job_id().cloned().zip(event.phase));
            let is_own = matches!(&event.stream, Stream::Job(id) | Stream::Run(id) if id == self.subject);
            let is_erasure = event.kind == EventType::Erased;
            let blank = blank();
            self.plan.finished_at = (is_own && is_erasure).then_some(event.position);
            self.plan.events += u64::from(!is_erasure && blank.is_some());
            if is_erasure {
                self.plan.last_blanks.extend(blank);
            } else {
                self.plan.blanks.extend(blank);
            }
        }
        Ok(())
    }

    /// The stored artifacts among `digests` and within their folders.
    fn stored_among(&self, digests: &HashSet<Digest>) -> BTreeSet<Digest> {
        let stored = digests.iter().filter_map(|sha256| self.stored.get_key_value(sha256));
        let with_members = stored.flat_map(|(sha256, stored)| stored.members.iter().chain([sha256]));
        with_members.filter(|sha256| self.stored.contains_key(sha256)).copied().collect()
    }
}

impl Stored {
    fn of(manifest: Manifest) -> Self {
        Self { members: manifest.into_values().map(|entry| entry.sha256).collect(), lines: Vec::new() }
    }
}

fn digests_in(json: &[u8]) -> impl Iterator<Item = Digest> {
    let words = json.split(|byte| !byte.is_ascii_hexdigit());
    words.filter_map(|word| const_hex::decode_to_array(word).ok()).map(Digest)
}
