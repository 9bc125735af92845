//! How the jobs of a step with tools refer to each other. Each turn of the model is a job, and so is each call.
//!
//! A turn names the turn before it and the calls in between, and repeats none of their text. So a conversation
//! takes storage in proportion to its length.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Capability, Id, Outcome, Pin};
use crate::value::{FileRef, is_default};
use crate::{Code, Error, Result};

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
    /// Its pointer in a contract.
    pub(crate) const PLACE: &str = "/settings/conversation";

    /// The first turn, without its tools.
    pub(crate) fn first() -> Self {
        Self { number: 1, ..Self::default() }
    }

    /// Whether a contract with these `settings` is that of a turn after the first. Such a turn goes on with what
    /// the first was given and approved for, so it has no inputs and needs no approval of its own.
    pub(super) fn is_later(settings: Option<&Value>, capability: &Capability) -> bool {
        let follows_another = |settings: &Value| settings[Self::SETTING]["after"].is_string();
        capability.prompt.is_some() && settings.is_some_and(follows_another)
    }

    /// Refuses an outcome with calls, unless it is that of a turn and holds no result besides.
    pub(super) fn check_calls(contract: &Value, outcome: &Outcome) -> Result<()> {
        let fault = if contract.pointer(Self::PLACE).is_none() {
            "only a turn of a model with tools can end with calls"
        } else if outcome.output.is_some() || !outcome.files.is_empty() {
            "a turn that ends with calls has no output or files"
        } else {
            return Ok(());
        };
        Err(Error::new(Code::BadInput, fault))
    }
}

impl CallResult {
    /// The path under which a model is shown a file that a call produced, and by which it may name that file.
    /// Two calls of a tool produce the same paths, so each has a folder. `turn` asked for it, as `call`, from 1.
    pub fn path_of(turn: u32, call: usize, file: &FileRef) -> String {
        format!("{}/{}", Self::folder_of(turn, call), file.path)
    }

    pub(crate) fn folder_of(turn: u32, call: usize) -> String {
        format!("call-{turn}.{call}")
    }
}
