//! Requests about what jobs are held to: the policy and the declared capabilities.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Request};
use crate::Result;
use crate::contract::{Capability, Id, Pin, Policy};
use crate::ledger::Write;
use crate::value::is_default;

/// The policy that new jobs get, or the one that governs a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetPolicy {
    pub job_id: Option<Id>,
}

/// Sets the policy of jobs created from now on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetPolicy {
    pub policy: Arc<Policy>,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// The latest version of each declared capability.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListCapabilities {}

/// A capability, by its name or its pin.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetCapability {
    pub name: String,
}

/// Declares a capability, which becomes what its name means from now on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclareCapability {
    pub capability: Arc<Capability>,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// What a write to the ledger's own stream did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Recorded {
    /// False if the request changed nothing, and so recorded nothing.
    pub recorded: bool,
    /// The position of its event, or else of the log's last.
    pub position: u64,
}

/// A capability that has been declared, and the pin that its name now means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Declared {
    pub name: String,
    pub pin: Pin,
    #[serde(flatten)]
    pub event: Recorded,
}

/// One version of a capability, with the pin that names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PinnedCapability {
    pub name: String,
    pub pin: Pin,
    pub capability: Arc<Capability>,
}

impl Request for GetPolicy {
    type Reply = Arc<Policy>;

    async fn answer(self, call: ApiCall) -> Result<Arc<Policy>> {
        call.blocking(move |call| match self.job_id {
            Some(job_id) => call.ledger().policy_of(&call.ledger().job(&job_id)?),
            None => call.ledger().policy(),
        })
        .await
    }
}

impl Request for SetPolicy {
    type Reply = Recorded;

    async fn answer(self, call: ApiCall) -> Result<Recorded> {
        call.record(Write::Policy { policy: self.policy, reason: self.reason, key: self.key }).await
    }
}

impl Request for ListCapabilities {
    type Reply = Vec<PinnedCapability>;

    async fn answer(self, call: ApiCall) -> Result<Self::Reply> {
        call.blocking(move |call| {
            let ledger = call.ledger();
            ledger
                .capabilities()?
                .iter()
                .map(|pin| ledger.capability(&pin.to_string()).map(Into::into))
                .collect()
        })
        .await
    }
}

impl Request for GetCapability {
    type Reply = PinnedCapability;

    async fn answer(self, call: ApiCall) -> Result<PinnedCapability> {
        call.blocking(move |call| call.ledger().capability(&self.name).map(Into::into)).await
    }
}

impl Request for DeclareCapability {
    type Reply = Declared;

    async fn answer(self, call: ApiCall) -> Result<Declared> {
        let Self { capability, reason, key } = self;
        let event = call
            .record(Write::Capability { capability: capability.clone(), listed: true, reason, key })
            .await?;
        Ok(Declared { name: capability.name.clone(), pin: capability.pin(), event })
    }
}

impl ApiCall {
    /// Commits one write to the ledger's own stream.
    pub(super) async fn record(self, write: Write) -> Result<Recorded> {
        self.record_all(vec![write]).await
    }

    /// The same for several. The position is that of the first event.
    pub(super) async fn record_all(mut self, writes: Vec<Write>) -> Result<Recorded> {
        let commit = self.commit_of(writes);
        let committed = self.commit(commit).await?;
        let position = committed.writes.iter().find_map(|written| Some(written.event.as_ref()?.position));
        Ok(Recorded { recorded: position.is_some(), position: position.unwrap_or(committed.position) })
    }
}

impl From<Arc<Capability>> for PinnedCapability {
    fn from(capability: Arc<Capability>) -> Self {
        Self { name: capability.name.clone(), pin: capability.pin(), capability }
    }
}
