//! The direct causes, or the direct effects, of one node of a trace.

use std::collections::HashMap;
use std::rc::Rc;

use super::Link;
use super::node::{Subject, TraceNode};
use super::run_graph::RunGraph;
use crate::contract::{Content, Event, EventType, Id, Job, Pin, SnapshotKind, needs};
use crate::engine::{files_in_contract, files_in_result, history};
use crate::ledger::{Inheritance, Ledger, ListFilter, Listing, References};
use crate::value::{Digest, FileKind, FileRef, to_value};
use crate::{Code, Result};

/// How many of the latest jobs that made a file are looked at for the one that a run got it from.
const MAKERS_TRIED_MAX: usize = 50;

pub(super) struct Tracer<'a> {
    ledger: &'a Ledger,
    references: References,
    is_down: bool,
    graphs: HashMap<Id, Rc<RunGraph>>,
    shared: HashMap<Id, Rc<[Id]>>,
    forks: HashMap<Id, Rc<[Id]>>,
}

pub(super) struct Neighbour {
    pub subject: Subject,
    pub link: Link,
}

impl<'a> Tracer<'a> {
    pub fn new(ledger: &'a Ledger, references: References, is_down: bool) -> Self {
        Self {
            ledger,
            references,
            is_down,
            graphs: HashMap::new(),
            shared: HashMap::new(),
            forks: HashMap::new(),
        }
    }

    pub fn describe(&self, subject: &Subject, depth: usize) -> Result<TraceNode> {
        let mut node = TraceNode::new(subject, depth);
        match subject {
            Subject::Job(job_id) => node.add_job(&self.ledger.job(job_id)?, self.ledger)?,
            Subject::Run(run_id) => {
                let run = self.ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
                node.state = Some(run.state.to_string());
                node.at = Some(run.created_at);
                node.actor = Some(run.actor);
                node.workflow = Some(run.workflow).filter(|name| !name.is_empty());
                node.erased = history::first_event(self.ledger, run_id)?.content == Content::Erased;
            }
            Subject::File { file, .. } if file.path.is_empty() => node.name = self.path_of(&file.sha256)?,
            Subject::File { .. } | Subject::Capability(_) => {}
        }
        Ok(node)
    }

    /// The next nodes in the trace's direction. Of those that can be very many, it gives the newest `most`.
    pub fn neighbours(&mut self, subject: &Subject, is_subject: bool, most: usize) -> Result<Vec<Neighbour>> {
        match (subject, self.is_down) {
            (Subject::Job(job_id), false) => self.causes_of_job(&self.ledger.job(job_id)?),
            (Subject::Job(job_id), true) => self.effects_of_job(&self.ledger.job(job_id)?),
            (Subject::Run(run_id), false) => {
                let graph = self.graph(run_id)?;
                let mut found = jobs(graph.last_jobs().chain(&*self.shared_by(run_id)?), Link::Result);
                if graph.jobs.is_empty() {
                    found.extend(runs(&graph.sources, Link::From));
                }
                Ok(found)
            }
            (Subject::Run(run_id), true) => self.effects_of_run(run_id, is_subject),
            (Subject::File { file, .. }, false) if is_subject => self.all_makers(&file.sha256, most),
            (Subject::File { file, at, user }, false) => self.maker(file, *at, user.as_ref()),
            (Subject::File { file, at, .. }, true) => self.users(file, *at, most),
            (Subject::Capability(pin), false) => {
                let assets = self.ledger.capability(&pin.to_string())?.assets.clone();
                Ok(files(assets, 0, None, Link::Asset))
            }
            (Subject::Capability(pin), true) => self.jobs_of(pin, most),
        }
    }

    fn causes_of_job(&mut self, job: &Job) -> Result<Vec<Neighbour>> {
        let Ok(contract) = job.contract() else { return Ok(Vec::new()) };
        let policy = self.ledger.policy_of(job)?;
        let run_id = job.status.run_id.as_ref();
        let given_at = job.snapshot(SnapshotKind::Start).map_or(job.status.position, |start| start.position);
        let mut found = files(files_in_contract(contract), given_at, run_id, Link::Input);
        if let Some(pin) = policy.pointers.pin_in(contract)
            && unless_unknown(self.ledger.capability(&pin.to_string()))?.is_some()
        {
            found.push(Neighbour { subject: Subject::Capability(pin), link: Link::Capability });
        }
        let mut rests_on = needs(contract, &policy)?;
        let mut unlisted = Vec::new();
        if let Some(run_id) = run_id {
            let graph = self.graph(run_id)?;
            if let Some(own) = graph.jobs.get(job.id()) {
                rests_on.extend_from_slice(&own.rests_on);
                unlisted = jobs(graph.unlisted(own, false), Link::Earlier);
                // Any job can read the run's inputs, and each is downstream of a first one.
                let sources = graph.sources.iter().filter(|_| graph.is_first(own));
                found.extend(runs(sources, Link::From));
            }
        }
        for need in rests_on {
            if unless_unknown(self.ledger.job(&need))?.is_some() {
                found.push(Neighbour { subject: Subject::Job(need), link: Link::Needs });
            }
        }
        found.extend(unlisted);
        Ok(found)
    }

    fn effects_of_job(&mut self, job: &Job) -> Result<Vec<Neighbour>> {
        let job_id = job.id();
        let mut found = Vec::new();
        if !job.status.erased
            && let Some(finish) = job.snapshot(SnapshotKind::Finish)
            && let Some(outcome) = self.ledger.outcome(job_id)?
        {
            found = files(
                files_in_result(outcome.files.values(), &outcome.output),
                finish.position,
                None,
                Link::Made,
            );
        }
        for mention in self.references.of_job(job_id) {
            found.extend(jobs(self.references.event(&mention)?.job_id(), Link::Needs));
        }
        let Some(run_id) = &job.status.run_id else { return Ok(found) };
        let result_of = |run_id: &Id| Neighbour { subject: Subject::Run(run_id.clone()), link: Link::Result };
        let graph = self.graph(run_id)?;
        found.extend(jobs(graph.dependents(job_id), Link::Needs));
        if graph.dependents(job_id).is_empty() {
            found.push(result_of(run_id));
        }
        for fork in &*self.forks_of(run_id)? {
            found.extend(jobs(self.graph(fork)?.dependents(job_id), Link::Needs));
            if self.shared_by(fork)?.contains(job_id) {
                found.push(result_of(fork));
            }
        }
        if let Some(own) = graph.jobs.get(job_id) {
            found.extend(jobs(graph.unlisted(own, true), Link::Earlier));
        }
        Ok(found)
    }

    /// A run that a trace has reached stands for its outputs. As the subject, it stands for all of its work too.
    fn effects_of_run(&mut self, run_id: &Id, is_subject: bool) -> Result<Vec<Neighbour>> {
        let mut found = Vec::new();
        if is_subject {
            found = jobs(self.graph(run_id)?.first_jobs(), Link::Input);
        }
        for heir in self.references.heirs(run_id)? {
            if heir.inheritance == Inheritance::Copies {
                let graph = self.graph(&heir.run_id)?;
                found.extend(jobs(graph.first_jobs(), Link::From));
                // A run that reused every result has no job to stand for it.
                found.extend(runs(graph.jobs.is_empty().then_some(&heir.run_id), Link::From));
            }
        }
        Ok(found)
    }

    fn all_makers(&self, sha256: &Digest, most: usize) -> Result<Vec<Neighbour>> {
        let mut found = Vec::new();
        for mention in self.references.of_artifact(sha256).iter().rev().filter(|it| it.is_result).take(most) {
            found.extend(jobs(self.references.event(mention)?.job_id(), Link::Made));
        }
        found.extend(self.folders_with(sha256, u64::MAX, None)?);
        Ok(found)
    }

    /// The job that made a file before the position `at`: the latest in the run that used it, or else the latest.
    fn maker(&self, file: &FileRef, at: u64, user: Option<&Id>) -> Result<Vec<Neighbour>> {
        let mentions = self.references.of_artifact(&file.sha256);
        let earlier = mentions.iter().rev().filter(|mention| mention.is_result && mention.position() < at);
        let mut latest = None;
        for mention in earlier.take(MAKERS_TRIED_MAX) {
            let finished = self.references.event(mention)?;
            if !has_made(&finished, &file.sha256) {
                continue;
            }
            if user.is_none() || finished.run() == user {
                latest = Some(finished);
                break;
            }
            latest.get_or_insert(finished);
        }
        match latest {
            Some(finished) => Ok(jobs(finished.job_id(), Link::Made)),
            None => {
                // The file may have been taken out of a folder that a job made.
                let mut folders = self.folders_with(&file.sha256, at, user)?;
                folders.retain(
                    |folder| matches!(&folder.subject, Subject::File { file, .. } if self.was_made(file, at)),
                );
                Ok(folders)
            }
        }
    }

    fn was_made(&self, file: &FileRef, before: u64) -> bool {
        self.references.of_artifact(&file.sha256).iter().any(|it| it.is_result && it.position() < before)
    }

    /// What was given a file after the position `at`, on its own or within a folder.
    fn users(&mut self, file: &FileRef, at: u64, most: usize) -> Result<Vec<Neighbour>> {
        let mut found = Vec::new();
        let mentions = self.references.of_artifact(&file.sha256);
        for mention in mentions.iter().rev().filter(|mention| !mention.is_result && mention.position() > at) {
            if found.len() >= most {
                break;
            }
            let event = self.references.event(mention)?;
            match (&event.content, event.kind) {
                (Content::Capability { pin, .. }, _) => {
                    found.push(Neighbour { subject: Subject::Capability(pin.clone()), link: Link::Asset });
                }
                (_, EventType::Created | EventType::Changed) => {
                    found.extend(jobs(event.job_id(), Link::Input))
                }
                _ => {}
            }
        }
        found.extend(self.folders_with(&file.sha256, at, None)?);
        Ok(found)
    }

    fn folders_with(&self, sha256: &Digest, at: u64, user: Option<&Id>) -> Result<Vec<Neighbour>> {
        let folder = |sha256| FileRef { path: String::new(), sha256, size: None, kind: FileKind::Folder };
        let folders = self.references.folders_with(sha256)?.into_iter().map(folder).collect();
        Ok(files(folders, at, user, Link::Member))
    }

    fn jobs_of(&self, pin: &Pin, most: usize) -> Result<Vec<Neighbour>> {
        let filter = ListFilter { capability: Some(pin.to_string()), ..ListFilter::default() };
        let newest = Listing { limit: Some(most), newest_first: true, ..Listing::default() };
        let found = self.ledger.find_jobs(&filter, &newest, |_, _| true)?;
        Ok(jobs(found.iter().map(|job| &job.job_id), Link::Capability))
    }

    /// The path that the latest event to name a file gives it, or that the first folder with it does.
    fn path_of(&self, sha256: &Digest) -> Result<String> {
        let mut named = Vec::new();
        if let Some(mention) = self.references.of_artifact(sha256).last() {
            named = FileRef::all_in(&to_value(&self.references.event(mention)?.content));
        } else if let Some(folder) = self.references.folders_with(sha256)?.first() {
            let folder = FileRef { path: ".".into(), sha256: *folder, size: None, kind: FileKind::Folder };
            named = self.ledger.files_of(&folder)?;
        }
        let path =
            named.into_iter().find(|file| file.sha256 == *sha256).map(|file| file.path).unwrap_or_default();
        Ok(path.trim_start_matches("./").to_owned())
    }

    fn graph(&mut self, run_id: &Id) -> Result<Rc<RunGraph>> {
        if !self.graphs.contains_key(run_id) {
            self.graphs.insert(run_id.clone(), Rc::new(RunGraph::read(self.ledger, run_id)?));
        }
        Ok(self.graphs[run_id].clone())
    }

    /// The runs that fork or reuse a run, and theirs.
    fn forks_of(&mut self, run_id: &Id) -> Result<Rc<[Id]>> {
        if !self.forks.contains_key(run_id) {
            let forks = self.references.descendants(run_id)?.into_values().collect();
            self.forks.insert(run_id.clone(), forks);
        }
        Ok(self.forks[run_id].clone())
    }

    /// The jobs of other runs whose results a run has in place of its own.
    fn shared_by(&mut self, run_id: &Id) -> Result<Rc<[Id]>> {
        if let Some(shared) = self.shared.get(run_id) {
            return Ok(shared.clone());
        }
        let mut shared = Vec::new();
        let steps = match self.graph(run_id)?.shares_results.then(|| history::load(self.ledger, run_id)) {
            Some(Ok(projection)) => projection.status().steps,
            Some(Err(error)) if error.code() != Code::Erased => return Err(error),
            Some(Err(_)) | None => Default::default(),
        };
        for (name, step) in steps {
            let is_forked = step.jobs.is_empty() && step.reused.is_empty();
            shared.extend(step.reused);
            // A fork's status names one job of a step that it shares, though the step may have had many.
            if let Some(job_id) = step.job_id.filter(|_| is_forked)
                && let Some(source) = self.ledger.job(&job_id)?.status.run_id
            {
                let graph = self.graph(&source)?;
                shared
                    .extend(graph.jobs.iter().filter(|(_, job)| *job.step == name).map(|(id, _)| id.clone()));
            }
        }
        Ok(self.shared.entry(run_id.clone()).or_insert(shared.into()).clone())
    }
}

/// Whether the file is among a job's results, rather than its logs.
fn has_made(finished: &Event, sha256: &Digest) -> bool {
    let Content::Finish { outcome, .. } = &finished.content else { return false };
    files_in_result(outcome.files.values(), &outcome.output).iter().any(|file| file.sha256 == *sha256)
}

fn jobs<'a>(job_ids: impl IntoIterator<Item = &'a Id>, link: Link) -> Vec<Neighbour> {
    job_ids.into_iter().map(|job_id| Neighbour { subject: Subject::Job(job_id.clone()), link }).collect()
}

fn runs<'a>(run_ids: impl IntoIterator<Item = &'a Id>, link: Link) -> Vec<Neighbour> {
    run_ids.into_iter().map(|run_id| Neighbour { subject: Subject::Run(run_id.clone()), link }).collect()
}

/// An empty file is left out, since it would join runs that have nothing to do with each other.
fn files(named: Vec<FileRef>, at: u64, user: Option<&Id>, link: Link) -> Vec<Neighbour> {
    let with_bytes = named.into_iter().filter(|file| file.size != Some(0));
    with_bytes
        .map(|file| Neighbour { subject: Subject::File { file, at, user: user.cloned() }, link })
        .collect()
}

/// A contract may name a job or a capability that the ledger does not have.
fn unless_unknown<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if matches!(error.code(), Code::UnknownJob | Code::UnknownCapability) => Ok(None),
        found => found.map(Some),
    }
}
