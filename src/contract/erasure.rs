//! What an erasure keeps of the values that it removes: the names of the work, and what that cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Spend;
use crate::value::is_default;

/// What reports of usage need from an erased job or run, beyond its events' envelopes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ErasureSummary {
    /// The name of an erased run's workflow.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow: Option<String>,
    /// What an erased run recorded for cancelled jobs, beyond what their contracts said.
    #[serde(skip_serializing_if = "is_default")]
    pub spent: Spend,
    /// Every erased job.
    #[serde(skip_serializing_if = "is_default")]
    pub work: Vec<ErasedWork>,
}

/// The erased jobs that had one capability and one model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ErasedWork {
    #[serde(default, skip_serializing_if = "is_default")]
    pub capability: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    pub jobs: Vec<ErasedJob>,
}

/// One erased job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ErasedJob {
    /// The position of its `created` event.
    pub position: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Spend,
}
