//! What a trace says about each job, run, file and capability.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::contract::{Id, Job, Pin, SnapshotKind};
use crate::ledger::Ledger;
use crate::value::{Digest, FileRef, Time, is_default, words};

/// The most characters of an input that a node shows.
const INPUT_CHARS_MAX: usize = 80;

/// Something that a trace has reached.
#[derive(Clone)]
pub(super) enum Subject {
    Job(Id),
    Run(Id),
    /// The same bytes may have been made many times. `at` is the position where they were used or, going down,
    /// made. `user` is the run that used them.
    File {
        file: FileRef,
        at: u64,
        user: Option<Id>,
    },
    Capability(Pin),
}

words! {
    /// What a node of a trace stands for.
    #[non_exhaustive]
    TraceKind { Job = "job", Run = "run", File = "file", Capability = "capability", }
}

/// A job, a run, a file or one version of a capability.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TraceNode {
    /// Its kind, a slash, and its id, digest or pin.
    pub id: String,
    pub kind: TraceKind,
    /// A job's or run's id, a file's path or a capability's name.
    pub name: String,
    /// How many links lie between it and the subject.
    pub depth: usize,
    /// That of a file or a capability.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sha256: Option<Digest>,
    /// A job's phase or a run's state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<String>,
    /// When the job or run was created.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at: Option<Time>,
    /// Who finished the job, or started the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_id: Option<Id>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workflow: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capability: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// The start of each input that is not a file, as JSON.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvals: Vec<TraceApproval>,
    /// Its values are gone, so the trace ends there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: bool,
}

/// One approval of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TraceApproval {
    pub actor: String,
    pub reason: String,
    pub at: Time,
    pub revision: u64,
}

impl Subject {
    pub fn id(&self) -> String {
        match self {
            Self::Job(id) => format!("job/{id}"),
            Self::Run(id) => format!("run/{id}"),
            Self::File { file, .. } => format!("file/{}", file.sha256),
            Self::Capability(pin) => format!("capability/{pin}"),
        }
    }
}

impl TraceNode {
    pub(super) fn new(subject: &Subject, depth: usize) -> Self {
        let (kind, name, sha256) = match subject {
            Subject::Job(id) => (TraceKind::Job, id.to_string(), None),
            Subject::Run(id) => (TraceKind::Run, id.to_string(), None),
            Subject::File { file, .. } => (TraceKind::File, file.path.clone(), Some(file.sha256)),
            Subject::Capability(pin) => (TraceKind::Capability, pin.name.clone(), Some(pin.digest)),
        };
        Self {
            id: subject.id(),
            kind,
            name,
            depth,
            sha256,
            state: None,
            at: None,
            actor: None,
            run_id: None,
            workflow: None,
            capability: None,
            model: None,
            inputs: BTreeMap::new(),
            approvals: Vec::new(),
            erased: false,
        }
    }

    pub(super) fn add_job(&mut self, job: &Job, ledger: &Ledger) -> Result<()> {
        let status = &job.status;
        self.state = Some(status.phase.to_string());
        self.at = Some(status.created_at);
        self.actor = job.snapshot(SnapshotKind::Finish).map(|finish| finish.actor.clone());
        self.run_id = status.run_id.clone();
        self.erased = status.erased;
        for snapshot in status.snapshots.iter().filter(|snapshot| snapshot.kind == SnapshotKind::Approval) {
            self.approvals.push(TraceApproval {
                actor: snapshot.actor.clone(),
                reason: snapshot.reason.clone(),
                at: snapshot.at,
                revision: snapshot.revision,
            });
        }
        (self.capability, self.model) = ledger.work_of(job)?;
        let Ok(contract) = job.contract() else { return Ok(()) };
        let inputs = contract.pointer(&ledger.policy_of(job)?.pointers.inputs).and_then(Value::as_object);
        for (name, value) in
            inputs.into_iter().flatten().filter(|(_, value)| FileRef::from_value(value).is_none())
        {
            self.inputs.insert(name.clone(), start_of(value));
        }
        Ok(())
    }

    /// Its name, with the start of its digest if it has one.
    pub(crate) fn title(&self) -> String {
        match (self.kind, self.sha256) {
            (TraceKind::Capability, Some(sha256)) => format!("{}@sha256:{sha256:.12}", self.name),
            (_, Some(sha256)) => format!("{} ({sha256:.12})", self.name).trim_start().to_owned(),
            (_, None) => self.name.clone(),
        }
    }

    /// What a person wants to know about it at a glance.
    pub(crate) fn facts(&self) -> Vec<String> {
        let mut facts: Vec<_> = self.state.iter().chain(&self.workflow).cloned().collect();
        facts.extend(self.model.iter().map(|model| format!("model {model}")));
        facts.extend(self.approvals.iter().map(|approval| format!("approved by {}", approval.actor)));
        facts.extend(self.erased.then(|| "erased".to_owned()));
        facts
    }
}

fn start_of(value: &Value) -> String {
    let mut json = value.to_string();
    if let Some((cut, _)) = json.char_indices().nth(INPUT_CHARS_MAX) {
        json.replace_range(cut.., "…");
    }
    json
}
