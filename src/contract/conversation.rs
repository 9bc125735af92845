//! How the jobs of a step with tools refer to each other. Each turn of the model is a job, and so is each call.
//!
//! A turn names the turn before it and the calls in between, and repeats none of their text. So a conversation
//! takes storage in proportion to its length.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Id, Pin};
use crate::value::is_default;

/// A model's request to use a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolCall {
    /// The provider's id for the call, which its result must quote.
    pub id: String,
    /// The name under which the tool was offered.
    pub name: String,
    /// An object, or the text that the model wrote if the ledger cannot take it as one.
    pub arguments: Value,
}

/// What the engine writes at `/settings/conversation` in the contract of a model's turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelTurn {
    /// From 1.
    pub number: u32,
    /// The tools on offer. Only the first turn lists them.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Vec<OfferedTool>,
    /// The job of the turn before this one.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<Id>,
    /// What became of each of that turn's calls, in their order.
    #[serde(skip_serializing_if = "is_default")]
    pub results: Vec<CallResult>,
}

/// A capability that a model may call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct OfferedTool {
    /// The name that the model sees: up to 64 ASCII letters, digits, `_` and `-`, as the providers require.
    pub name: String,
    pub capability: Pin,
}

/// What became of one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum CallResult {
    /// This job was made for it, and has ended: it succeeded or failed, or was rejected or cancelled.
    Job(Id),
    /// No job was made, for this reason, such as arguments that do not fit.
    Refused(String),
}

impl ModelTurn {
    /// Its key in a contract's `settings`.
    pub(crate) const SETTING: &str = "conversation";
}
