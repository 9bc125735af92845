//! Workflows as they travel, and the ones that an admin declares for others to start.

use std::collections::BTreeMap;
use std::{path::Path, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApiCall, Recorded, Request};
use crate::Result;
use crate::contract::Capability;
use crate::engine::{ScheduleStatus, check_schedulable, load::Files as Local};
use crate::ledger::{Ledger, Write};
use crate::value::{self, FileRef, Schema, is_default};
use crate::workflow::{Sources, Workflow, read_workflow};

/// A workflow as it was written, with the files that it names. Whoever receives it checks it, and
/// reads no file of their own for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    /// The text of the workflow file, in YAML or JSON.
    pub source: String,
    /// That file's path. The other paths lead from the same folder as this one.
    pub path: Option<String>,
    /// The text of its capabilities, prompts and schemas, by path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, String>,
    /// Its stored assets, by path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assets: BTreeMap<String, FileRef>,
}

/// Declares a workflow under its name, so that tokens with the role `run:NAME` can start it, and servers
/// keep its schedule.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclareWorkflow {
    pub definition: Definition,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// The latest version of each declared workflow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListWorkflows {}

/// A declared workflow, in the form that a run pins.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetWorkflow {
    pub name: String,
}

/// A workflow that can now be started by its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DeclaredWorkflow {
    pub name: String,
    #[serde(flatten)]
    pub event: Recorded,
}

/// What a caller needs in order to start a workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkflowSummary {
    pub name: String,
    pub description: Option<String>,
    pub inputs: Option<Schema>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: Option<ScheduleStatus>,
}

impl Request for DeclareWorkflow {
    type Reply = DeclaredWorkflow;

    async fn answer(self, call: ApiCall) -> Result<DeclaredWorkflow> {
        let Self { definition, reason, key } = self;
        let checked = call.clone().blocking(move |call| call.receive(&definition)).await?;
        check_schedulable(&checked)?;
        let name = checked.name.clone();
        let workflow = Arc::new(value::to_value(&checked));
        let event = call.record(Write::Workflow { name: name.clone(), workflow, reason, key }).await?;
        Ok(DeclaredWorkflow { name, event })
    }
}

impl Request for ListWorkflows {
    type Reply = Vec<WorkflowSummary>;

    async fn answer(self, call: ApiCall) -> Result<Self::Reply> {
        call.blocking(move |call| {
            let summarise = |name: &String| {
                let workflow: Workflow = value::from_value(&*call.ledger().workflow(name)?)?;
                let schedule = ScheduleStatus::of(call.ledger(), &workflow)?;
                let Workflow { name, description, inputs, .. } = workflow;
                Ok(WorkflowSummary { name, description, inputs, schedule })
            };
            let is_seen =
                |name: &&String| call.actor.reads_all() || call.actor.require_workflow(name).is_ok();
            call.ledger().workflows()?.iter().filter(is_seen).map(summarise).collect()
        })
        .await
    }
}

impl Request for GetWorkflow {
    type Reply = Arc<Value>;

    async fn answer(self, call: ApiCall) -> Result<Arc<Value>> {
        call.blocking(move |call| call.ledger().workflow(&self.name)).await
    }
}

impl ApiCall {
    /// The checked workflow, if its assets have arrived too.
    pub(super) fn receive(&self, definition: &Definition) -> Result<Workflow> {
        definition.assets.values().try_for_each(|asset| self.require_arrived(asset))?;
        definition.check(Some(self.ledger()))
    }

    /// Refuses a file that is neither stored nor attached to the request.
    pub(super) fn require_arrived(&self, file: &FileRef) -> Result<()> {
        if self.attachments.get(&file.sha256).is_some() || self.ledger().has_artifact(&file.sha256)? {
            return Ok(());
        }
        Err(file.not_stored())
    }
}

impl Definition {
    /// The workflow, which may use the capabilities that are declared in `ledger`.
    pub(super) fn check(&self, ledger: Option<&Ledger>) -> Result<Workflow> {
        let mut sources = Received { definition: self, local: Local { ledger, attachments: None } };
        let path = Path::new(self.path.as_deref().unwrap_or("workflow"));
        read_workflow(self.source.as_bytes(), path, &mut sources).into_result()
    }
}

/// What a definition holds, and the receiver's capabilities.
struct Received<'a> {
    definition: &'a Definition,
    local: Local<'a>,
}

impl Sources for Received<'_> {
    fn read(&mut self, path: &Path) -> Result<Option<Vec<u8>>> {
        Ok(self.definition.files.get(&name_of(path)).map(|text| text.clone().into_bytes()))
    }

    fn asset(&mut self, path: &Path, name: &str) -> Result<Option<FileRef>> {
        Ok(self
            .definition
            .assets
            .get(&name_of(path))
            .map(|asset| FileRef { path: name.to_owned(), ..asset.clone() }))
    }

    fn declared(&mut self, name: &str) -> Result<Option<Arc<Capability>>> {
        self.local.declared(name)
    }

    fn declared_names(&self) -> Vec<String> {
        self.local.declared_names()
    }
}

/// How a definition names a file.
pub(super) fn name_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
