//! Where one run's jobs work, and the answers that its machine needs about the host and the ledger.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{mem, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::{Supervisor, slots::Slot};
use crate::Result;
use crate::contract::{Action, Capability, Id, Pin, Span, Waiting};
use crate::engine::history::first_event;
use crate::engine::machine::{CheckoutReading, Lookup};
use crate::engine::runner::{check_file_schemas, offload};
use crate::engine::waits::{question_text, waiting_of};
use crate::engine::{Checkout, RunFiles, Site, Worktree, files_in_contract, site_in};
use crate::ledger::{Attachments, Commit, Write};
use crate::value::{Digest, FileRef, Time};
use crate::workflow::run::{Projection, Start, WorktreeStatus};

pub(super) struct Workplace {
    supervisor: Arc<Supervisor>,
    run_id: Id,
    start: Arc<Start>,
    pub site: Arc<Site>,
    pub worktree: Option<Worktree>,
    /// Where the work in the checkout has gone, unless a job has run since.
    pub published: Option<WorktreeStatus>,
    /// Read only when a job names a file that is not yet among them.
    files: RunFiles,
    /// The run's place among those that may be at work. It starts no job without one.
    pub admission: Option<OwnedSemaphorePermit>,
    /// The slot that the run has waited for.
    pub spare_slot: Option<Slot>,
    /// The slots of the jobs that the step in progress starts.
    pub reserved_slots: HashMap<Id, Slot>,
}

/// What a run may have to wait for before it starts a job.
pub(super) enum Room {
    Admission(Option<OwnedSemaphorePermit>),
    Slot(Slot),
}

impl Workplace {
    /// Finds the folder in which the run's commands work, and opens the run's checkout if it has one.
    /// Without a `workspace`, that is the one that the run has pinned.
    pub async fn open(
        supervisor: &Arc<Supervisor>,
        projection: &Projection,
        workspace: Option<&Path>,
        unconfined: bool,
    ) -> Result<Self> {
        let start = projection.run.start().clone();
        let pinned = supervisor.runner.workspace().join(&start.workspace);
        let workspace = workspace.map_or(pinned, Path::to_owned);
        let mut workplace = Self {
            supervisor: supervisor.clone(),
            run_id: projection.run.id().clone(),
            start,
            site: Arc::new(Site { workspace, unconfined }),
            worktree: None,
            published: None,
            files: RunFiles::default(),
            admission: None,
            spare_slot: None,
            reserved_slots: HashMap::new(),
        };
        if projection.run.is_over() && !workplace.has_work_to_publish().await? {
            return Ok(workplace);
        }
        if needs_folder(&workplace.start) {
            let folder = workplace.site.workspace.clone();
            let site = supervisor.read(move |_| site_in(&folder)).await?;
            workplace.site = Arc::new(Site { unconfined, ..site });
        }
        if workplace.start.worktree {
            workplace.open_checkout(projection.revision > 1).await?;
        }
        Ok(workplace)
    }

    /// Waits in line for what [`Lookup::reserve_slot`] lacked.
    pub fn await_room(&self) -> BoxFuture<'static, Room> {
        match self.admission {
            None => self
                .supervisor
                .admission
                .clone()
                .acquire_owned()
                .map(|permit| Room::Admission(permit.ok()))
                .boxed(),
            Some(_) => self.supervisor.slots.take().map(Room::Slot).boxed(),
        }
    }

    pub fn take_room(&mut self, room: Room) {
        match room {
            Room::Admission(permit) => self.admission = permit,
            Room::Slot(slot) => self.spare_slot = Some(slot),
        }
    }

    /// Copies the checkout's work to the user's repository, unless nothing has run since it last did.
    pub async fn publish(&mut self) -> Result<()> {
        if let Some(worktree) = self.worktree.clone().filter(|_| self.published.is_none()) {
            self.published = Some(self.with_git(move || worktree.publish()).await?);
        }
        Ok(())
    }

    /// Notes, once between two publications, that a job is about to work in the checkout.
    pub async fn note_unpublished(&mut self) -> Result<()> {
        if let Some(worktree) = self.worktree.clone()
            && self.published.take().is_some()
        {
            self.with_git(move || worktree.note_unpublished()).await?;
        }
        Ok(())
    }

    async fn open_checkout(&mut self, has_begun: bool) -> Result<()> {
        let runner = self.supervisor.runner.clone();
        let site = self.site.clone();
        let run_id = self.run_id.clone();
        let workflow = self.start.workflow.clone();
        let opening = move || {
            let worktree = if has_begun {
                Worktree::reopen(&runner, &site, &run_id)?
            } else {
                Worktree::open_with(&runner, &site, &run_id, &workflow.worktree_copy)?
            };
            worktree.note_unpublished()?;
            Ok(worktree)
        };
        let worktree = self.with_git(opening).await?;
        self.published = None;
        self.site = Arc::new(worktree.site().clone());
        self.worktree = Some(worktree);
        Ok(())
    }

    /// Whether a run that is over left work in its checkout alone, as it does if publishing failed or the
    /// driver was killed. Publishing twice would bring back a branch that the user has merged and deleted.
    async fn has_work_to_publish(&mut self) -> Result<bool> {
        if !self.start.worktree {
            return Ok(false);
        }
        let run_id = self.run_id.clone();
        let reading = self.supervisor.read(move |ledger| {
            let status = Worktree::status(ledger, &run_id);
            let is_left =
                |status: &WorktreeStatus| status.branch.is_none() && Path::new(&status.checkout).exists();
            Ok((status.as_ref().is_some_and(is_left), status))
        });
        let (is_left, status) = reading.await?;
        self.published = status;
        Ok(is_left)
    }

    async fn with_git<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.supervisor.git_users.acquire().await;
        offload(work).await?
    }
}

impl Lookup for Workplace {
    async fn log(&mut self, sha256: Digest) -> Result<Vec<u8>> {
        self.supervisor.read(move |ledger| ledger.read_artifact(&sha256)).await
    }

    async fn capability(&mut self, pin: String) -> Result<Arc<Capability>> {
        pin.parse::<Pin>()?;
        self.supervisor.ledger.capability_async(&pin).await
    }

    async fn foreign_file(&mut self, files: Vec<FileRef>, unsent: &Commit) -> Result<Option<FileRef>> {
        if files.iter().all(|file| self.files.holds(file)) {
            return Ok(None);
        }
        for write in &unsent.writes {
            if let Write::Job(command) | Write::JobAs(_, command) = write
                && let Action::Finish(outcome) = &command.action
            {
                self.files.add_result(outcome);
            }
        }
        if !files.iter().all(|file| self.files.holds(file)) {
            let mut known = mem::take(&mut self.files);
            let run_id = self.run_id.clone();
            self.files =
                self.supervisor.read(move |ledger| known.catch_up(ledger, &run_id).map(|()| known)).await?;
        }
        Ok(files.into_iter().find(|file| !self.files.holds(file)))
    }

    async fn checkout(&mut self) -> Result<CheckoutReading> {
        let worktree = self.worktree.clone().expect("a run that is not over has its checkout open");
        let ledger = self.supervisor.ledger.clone();
        let workflow = self.start.workflow.clone();
        let run_id = self.run_id.clone();
        self.with_git(move || {
            let mut attachments = Attachments::default();
            let fields = match worktree.inspect(workflow.all_capabilities().map(|shared| &**shared)) {
                Ok(Checkout { base, head, tree, diff }) => {
                    let diff = ledger.attach_bytes(&mut attachments, "checkout.diff", diff.as_bytes())?;
                    json!({"base": base, "head": head, "tree": tree, "diff": diff})
                }
                Err(error) => json!({"error": format!("{:.1000}", error.to_string())}),
            };
            Ok(CheckoutReading { fields, attachments, run_started: first_event(&ledger, &run_id)? })
        })
        .await
    }

    async fn waiting(
        &mut self,
        contract: Arc<Value>,
        capability: Arc<Capability>,
        now: Time,
        unsent: &Commit,
    ) -> Result<Waiting> {
        let mut waiting = waiting_of(self.start.edition, &contract, &capability, now)?;
        let Some(template) = capability.ask.clone() else { return Ok(waiting) };
        let mut unsent_files = HashMap::new();
        for file in files_in_contract(&contract) {
            if let Some(bytes) = unsent.attachments.get(&file.sha256) {
                unsent_files.insert(file.sha256, bytes.to_vec());
            }
        }
        let filling =
            self.supervisor.read(move |ledger| question_text(ledger, &unsent_files, &template, &contract));
        waiting.question = Some(filling.await?);
        Ok(waiting)
    }

    async fn check_files(
        &mut self,
        capability: Arc<Capability>,
        files: BTreeMap<String, FileRef>,
        unsent: &Commit,
    ) -> Result<()> {
        let attachments = unsent.attachments.clone();
        self.supervisor.read(move |ledger| check_file_schemas(ledger, &attachments, &capability, files)).await
    }

    fn preflight(&self, capability: &Capability) -> Result<Map<String, Value>> {
        self.supervisor.runner.preflight(&self.site, capability)
    }

    fn runs_here(&self, capability: &Capability) -> bool {
        self.supervisor.runner.runs(capability)
    }

    fn timeout(&self, capability: &Capability) -> Span {
        self.supervisor.runner.host().limits.timeout_for(capability.timeout)
    }

    fn reserve_slot(&mut self, job_id: &Id, capability: &Capability) -> bool {
        if self.admission.is_none() {
            self.admission = self.supervisor.admission.clone().try_acquire_owned().ok();
        }
        // A registered function takes no process and no descriptor, and so no slot.
        if self.admission.is_none() || capability.worker.is_some() {
            return self.admission.is_some();
        }
        let cap = self.supervisor.runner.host().limits.host_jobs();
        let Some(slot) = self.spare_slot.take().or_else(|| self.supervisor.slots.try_take(cap)) else {
            return false;
        };
        self.reserved_slots.insert(job_id.clone(), slot);
        true
    }
}

/// Whether any of a run's jobs may use its workspace, which takes a thread to look for. Functions, waits
/// and outside workers never do, but a plan can add any kind of step.
fn needs_folder(start: &Start) -> bool {
    let mut steps = start.workflow.all_workflows().into_iter().flat_map(|workflow| workflow.all_steps());
    start.worktree
        || start
            .workflow
            .all_capabilities()
            .any(|capability| capability.worker.is_none() && !capability.only_waits())
        || steps.any(|step| !step.plan.is_empty())
}
