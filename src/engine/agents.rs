//! Coding agents, as the host settings spell them.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::model::Price;
use crate::contract::{Env, Id};
use crate::ledger::Ledger;
use crate::value::{is_default, is_inside, words};
use crate::workflow::run::Run;
use crate::{Code, Error, Result};

/// A coding agent that speaks the Agent Client Protocol on its standard input and output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Agent {
    /// The program and its arguments. A word that begins with `./`, `../` or `~/` is a path, which starts from
    /// this file's folder and which the agent may read.
    pub run: Vec<String>,
    /// Its variables, such as `KEY: {from: VARIABLE}`. They take the place of a step's of the same name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Env>,
    /// Files and folders under `~/`, of which its own home folder gets copies.
    #[serde(default, skip_serializing_if = "is_default")]
    pub login: Vec<String>,
    /// The way to authenticate, for an agent that must be told which of its ways to use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Option<String>,
    /// The mode to put its session in, by the agent's name for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Option<String>,
    /// The kinds of request that need no approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Vec<ActionKind>,
    /// The kinds of request that are refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deny: Vec<ActionKind>,
    /// Its model's price, by which its cost is estimated for as long as it reports none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub price: Option<Price>,
}

words! {
    /// What an agent says that one of its actions does.
    #[non_exhaustive]
    ActionKind {
        Read = "read",
        Search = "search",
        Edit = "edit",
        Move = "move",
        Delete = "delete",
        /// Runs a command.
        Execute = "execute",
        /// Gets something from the network.
        Fetch = "fetch",
        Think = "think",
        SwitchMode = "switch_mode",
        Other = "other",
    }
}

/// What a run pins of an agent, and a contract holds at `/settings/agent`. The program stays with the host.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentRung {
    pub agent: String,
}

impl Agent {
    /// Refuses settings that no job could follow.
    pub(super) fn check(&self) -> Result<()> {
        let bad = |message: String, hint: &str| Err(Error::new(Code::BadInput, message).with_hint(hint));
        if self.run.is_empty() {
            return bad("`run` names no program".into(), "write it as in `run: [some-agent, --acp]`");
        }
        if let Some(kind) = self.allow.iter().find(|kind| self.deny.contains(kind)) {
            return bad(format!("`{kind}` is under both `allow` and `deny`"), "take it out of one");
        }
        if let Some(named) = self.login.iter().find(|named| place_in_home(named).is_none()) {
            let hint = "name a file or folder in your home folder, as in `~/.some-agent/auth.json`";
            return bad(format!("login: `{named}` is not under `~/`"), hint);
        }
        self.price.map_or(Ok(()), Price::check)
    }

    /// Where each entry of `login` is, from a home folder.
    pub(super) fn login_places(&self) -> impl Iterator<Item = &Path> {
        self.login.iter().filter_map(|named| place_in_home(named))
    }
}

/// The host's agent of that name.
pub(super) fn find<'a>(agents: &'a BTreeMap<String, Agent>, name: &str) -> Result<&'a Agent> {
    agents.get(name).ok_or_else(|| {
        Error::new(Code::UnknownAgent, format!("the host has no agent `{name}`")).suggest(name, agents.keys())
    })
}

/// Whether any of the run's steps may be an agent's.
pub(super) fn are_used_by(run: &Run) -> bool {
    run.start().workflow.all_capabilities().any(|capability| capability.agent.is_some())
}

/// Removes the homes of a run that is over. It blocks.
pub(super) fn remove_homes(ledger: &Ledger, run_id: &Id) {
    if let Err(error) = ledger.remove_agent_homes(run_id) {
        tracing::warn!(%run_id, %error, "cannot remove the homes of a run's agents");
    }
}

fn place_in_home(named: &str) -> Option<&Path> {
    let place = named.strip_prefix("~/").filter(|place| is_inside(place))?;
    Path::new(place).file_name().map(|_| Path::new(place))
}
