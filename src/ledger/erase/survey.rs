//! Finds what an erasure must remove: its subjects' values, and the artifacts that nothing else holds.
//!
//! It reads only the subjects' own lines. What other events hold, it takes from the pages of references.
//!
//! An artifact that no event holds is a stray. It goes if a refused request named it for a subject, or if
//! it was attached by a process that has ended. Any other may be someone's upload, and goes only on request.

use std::collections::{BTreeMap, BTreeSet};

use super::{Strays, still_open};
use crate::Result;
use crate::contract::{Content, EventType, Id, Phase, Stream};
use crate::ledger::index::{List, NameHash, digest_hash};
use crate::ledger::list::job_states;
use crate::ledger::log::{Logged, Mark, Mentions, Place, read_parts};
use crate::ledger::projection::Projection;
use crate::ledger::store::Store;
use crate::ledger::{HashSet, References};
use crate::value::Digest;

/// What the lines of the jobs and runs that are to be erased have shown.
#[derive(Default)]
pub(super) struct Survey {
    plan: Plan,
    /// The subjects, and the jobs of those that are runs.
    ids: Vec<Id>,
    /// All that they name.
    released: HashSet<NameHash>,
    /// Those of them that may be folders.
    released_folders: HashSet<NameHash>,
    /// The positions of the small artifacts that their earlier erasures list.
    listed: BTreeSet<u64>,
}

#[derive(Default)]
pub(super) struct Plan {
    /// The position of an earlier erasure of the last subject, if there is nothing left to do.
    pub finished_at: Option<u64>,
    /// Every event of the subjects. This and the next two are in the log's order.
    pub subject_places: Vec<Place>,
    /// The lines to blank, those of small artifacts included.
    pub blanks: Vec<Place>,
    /// Earlier attempts' own events, which must outlast everything that they list.
    pub last_blanks: Vec<Place>,
    pub artifacts: Vec<Digest>,
    /// Those of them that only the subjects lead to, which the erasure's event lists for a second attempt. Other
    /// strays may be the files of a half-erased job, whose digests must not outlast its own erasure.
    pub own_artifacts: Vec<Digest>,
    /// The small artifacts that the erasure's event must account for.
    pub artifact_positions: Vec<u64>,
    pub events: u64,
    /// The length of the values and artifacts that go.
    pub bytes: u64,
    pub artifacts_kept: u64,
    pub strays_kept: u64,
}

/// The line of a small artifact.
struct SmallArtifact {
    place: Place,
    /// Its own hash, and then those of its members.
    hashes: Vec<NameHash>,
}

impl Survey {
    /// Reads the events of a job, or of a run and its jobs. Fails if one of those jobs is open.
    pub fn add(&mut self, subject: &Stream, projection: &mut Projection) -> Result<()> {
        let places = projection.places_of(subject)?;
        let mut phases = BTreeMap::<Id, Phase>::new();
        for line in read_with_lengths(projection.store(), &places) {
            let (Logged { event, place, mentions, .. }, erasable_bytes) = line?;
            phases.extend(event.job_id().cloned().zip(event.phase));
            self.release(&mentions);
            self.listed.extend(&event.erases);
            if let Content::Erasure { artifacts } = &event.content {
                self.released.extend(artifacts.iter().map(digest_hash));
            }
            let is_erasure = event.kind == EventType::Erased;
            self.plan.finished_at = (is_erasure && event.stream == *subject).then_some(event.position);
            let Some(bytes) = erasable_bytes else { continue };
            if is_erasure {
                self.plan.last_blanks.push(place);
            } else {
                self.plan.blanks.push(place);
                self.plan.events += 1;
                self.plan.bytes += bytes as u64;
            }
        }
        if let Some((job_id, phase)) = phases.iter().find(|(_, phase)| !phase.is_closed()) {
            return Err(still_open(job_id, phase));
        }
        self.ids.extend(phases.into_keys());
        if let Stream::Run(run_id) = subject {
            self.ids.push(run_id.clone());
        }
        self.plan.subject_places.extend(places);
        Ok(())
    }

    pub fn ids(&self) -> &[Id] {
        &self.ids
    }

    /// `refused` are the files that refused requests named for the subjects.
    pub fn plan(
        mut self,
        strays: Strays,
        refused: &[Digest],
        references: &References,
        projection: &mut Projection,
    ) -> Result<Plan> {
        let small = self.small_artifacts(references, projection)?;
        let store = projection.store();
        let mut plan = self.plan;
        plan.subject_places.sort_unstable_by_key(|place| place.position);
        let own_positions: Vec<_> = plan.subject_places.iter().map(|place| place.position).collect();
        let held = references.named(&own_positions)?;
        let mut released = self.released;
        add_members(&mut released, &self.released_folders, &small, references)?;
        let refused: HashSet<_> = refused.iter().map(digest_hash).collect();
        let mut unwanted = refused.clone();
        add_members(&mut unwanted, &refused, &small, references)?;
        let abandoned: HashSet<_> = store.abandoned()?.iter().map(digest_hash).collect();
        let is_own = |hash: &NameHash| released.contains(hash) || unwanted.contains(hash);

        let removes_all = strays == Strays::Remove && !has_started_job(projection);
        let goes = |hash: &NameHash| {
            !held.contains(hash) && (removes_all || is_own(hash) || abandoned.contains(hash))
        };
        let stored = small.iter().map(|artifact| &artifact.hashes[0]).chain(references.large().keys());
        let noteworthy =
            stored.filter(|hash| !goes(hash) && (released.contains(*hash) || !held.contains(*hash)));
        for hash in noteworthy.collect::<HashSet<_>>() {
            *if held.contains(hash) { &mut plan.artifacts_kept } else { &mut plan.strays_kept } += 1;
        }

        for (_, sha256) in references.large().iter().filter(|(hash, _)| goes(hash)) {
            plan.artifacts.push(*sha256);
            plan.bytes += store.artifact_length(sha256)?;
        }
        let going = small.iter().filter(|artifact| goes(&artifact.hashes[0]));
        let places: Vec<_> = going.map(|artifact| artifact.place).collect();
        let mut positions = (*projection.root.unexplained_blanks).clone();
        for line in read_with_lengths(store, &places) {
            let (Logged { event, place, .. }, erasable_bytes) = line?;
            if let Content::Artifact { sha256, .. } = &event.content {
                plan.artifacts.push(*sha256);
            }
            plan.bytes += erasable_bytes.unwrap_or(0) as u64;
            plan.blanks.push(place);
            positions.insert(place.position);
        }
        plan.artifact_positions = positions.into_iter().collect();
        plan.artifacts.sort_unstable();
        plan.artifacts.dedup();
        plan.own_artifacts =
            plan.artifacts.iter().filter(|sha256| is_own(&digest_hash(sha256))).copied().collect();
        plan.blanks.sort_unstable_by_key(|place| place.position);
        plan.last_blanks.sort_unstable_by_key(|place| place.position);
        let is_done = plan.blanks.is_empty() && plan.last_blanks.is_empty() && plan.artifacts.is_empty();
        plan.finished_at.take_if(|_| !is_done);
        Ok(plan)
    }

    fn release(&mut self, mentions: &Mentions) {
        self.released.extend(mentions.digests.iter().map(digest_hash));
        self.released_folders.extend(mentions.digests[..mentions.folders].iter().map(digest_hash));
    }

    /// All the small artifacts of the ledger, in the log's order.
    fn small_artifacts(
        &mut self,
        references: &References,
        projection: &mut Projection,
    ) -> Result<Vec<SmallArtifact>> {
        let rows = references.rows().filter(|row| row.stored().is_some());
        let mut small: Vec<_> =
            rows.map(|row| SmallArtifact { place: row.place, hashes: row.hashes.to_vec() }).collect();
        // What an earlier erasure blanked may have been restored from a backup, which the index cannot know.
        let listed: Vec<_> = self.listed.range(1..=projection.head().position.max(1)).copied().collect();
        let places = projection.places_at(&listed)?;
        for line in read_with_lengths(projection.store(), &places) {
            let (Logged { event, place, mentions, .. }, _) = line?;
            if let Content::Artifact { sha256, .. } = &event.content
                && !mentions.digests.is_empty()
            {
                self.released.insert(digest_hash(sha256));
                small.push(SmallArtifact {
                    place,
                    hashes: mentions.digests.iter().map(digest_hash).collect(),
                });
            }
        }
        small.sort_by_key(|artifact| artifact.place.position);
        small.dedup_by_key(|artifact| artifact.place.position);
        Ok(small)
    }
}

/// Adds to `hashes` the files within the small folders among them, and within the large ones among `folders`.
fn add_members(
    hashes: &mut HashSet<NameHash>,
    folders: &HashSet<NameHash>,
    small: &[SmallArtifact],
    references: &References,
) -> Result<()> {
    let named: Vec<_> = small.iter().filter(|artifact| hashes.contains(&artifact.hashes[0])).collect();
    hashes.extend(named.into_iter().flat_map(|artifact| &artifact.hashes));
    for folder in folders.iter().filter_map(|hash| references.large().get(hash)) {
        hashes.extend(references.members_of_large(folder)?.iter().map(digest_hash));
    }
    Ok(())
}

/// Each event, with the length of its body if that holds values.
fn read_with_lengths<'a>(
    store: &'a dyn Store,
    places: &'a [Place],
) -> impl Iterator<Item = Result<(Logged, Option<usize>)>> + 'a {
    read_parts(store, places, move |parts, place| {
        Ok((parts.logged(&Mark::default(), *place, store)?, parts.erasable_bytes()))
    })
}

fn has_started_job(projection: &Projection) -> bool {
    let started = job_states(|phase, _| phase == Phase::Started);
    projection.root.headers(List::Jobs).iter().any(|header| header.states.meets(started))
}
