//! The agents in a lineup. A ladder under `steps` holds either models or agents, whichever its step takes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::settings::bad;
use super::{DEFAULT, Models};
use crate::Result;
use crate::contract::Capability;
use crate::engine::agents::{self, AgentRung};
use crate::value::{from_value, to_value};
use crate::workflow::{Step, Workflow, run::Ladders};

impl Models {
    /// What a run pins of a ladder of agents.
    pub(super) fn agent_ladder(&self, names: &[String]) -> Result<Vec<Value>> {
        let rung = |name: &String| {
            agents::find(&self.0.agents, name)?;
            Ok(to_value(&AgentRung { agent: name.clone() }))
        };
        names.iter().map(rung).collect()
    }

    /// The lineup for which an agent's name stands. Model steps keep what the default lineup gives them.
    pub(super) fn ladders_of_agent(&self, name: &str) -> Result<Ladders> {
        let mut steps = BTreeMap::new();
        if self.0.lineups.contains_key(DEFAULT) {
            steps = self.ladders(Some(DEFAULT))?.steps;
            steps.retain(|_, ladder| !has_agents(ladder));
        }
        let agents = self.agent_ladder(&[name.to_owned()])?;
        Ok(Ladders { name: name.to_owned(), models: self.usual_models()?, agents, steps })
    }

    /// The ladder of models for a lineup that names only agents: the default lineup's, or the only model, or none.
    pub(super) fn usual_models(&self) -> Result<Vec<Value>> {
        let names = match self.0.lineups.get(DEFAULT).filter(|lineup| !lineup.models.is_empty()) {
            Some(lineup) => lineup.models.clone(),
            None if self.0.offers.len() == 1 => self.0.offers.keys().cloned().collect(),
            None => return Ok(Vec::new()),
        };
        self.model_ladder(&names)
    }

    /// The default lineup, if there is one and it may have a say in the workflow's agents.
    pub(crate) fn default_for_agents(&self, workflow: &Workflow) -> Result<Option<Ladders>> {
        let has_agents = workflow.all_capabilities().any(|capability| capability.agent.is_some());
        if has_agents && self.0.lineups.contains_key(DEFAULT) {
            self.ladders(None).map(Some)
        } else {
            Ok(None)
        }
    }

    /// Refuses a workflow with a step whose agent the host lacks, unless the lineup gives it another.
    pub(crate) fn check_agents(&self, workflow: &Workflow, lineup: Option<&Ladders>) -> Result<()> {
        if lineup.is_some_and(|lineup| !lineup.agents.is_empty()) {
            return Ok(());
        }
        for (names, _, capability) in prompted_steps(workflow, "") {
            let has_ladder =
                lineup.is_some_and(|lineup| names.iter().any(|name| lineup.steps.contains_key(name)));
            if let Some(name) = capability.agent.as_ref().filter(|_| !has_ladder) {
                agents::find(&self.0.agents, name)?;
            }
        }
        Ok(())
    }
}

/// Refuses a lineup that gives a model step agents, or an agent step models.
pub(super) fn check_kinds(lineup: &Ladders, workflow: &Workflow) -> Result<()> {
    for (names, _, capability) in prompted_steps(workflow, "") {
        let Some((name, ladder)) = names.iter().rev().find_map(|name| lineup.steps.get_key_value(name))
        else {
            if capability.agent.is_none() && lineup.models.is_empty() {
                return Err(bad(format!("the lineup `{}` has no model for `{}`", lineup.name, names[0]))
                    .with_hint("give it `models`, or add a lineup `default` that has some"));
            }
            continue;
        };
        let has_agents = has_agents(ladder);
        if has_agents != capability.agent.is_some() {
            let (given, wanted) = if has_agents { ("agents", "a model") } else { ("models", "an agent") };
            return Err(bad(format!(
                "the lineup `{}` gives {given} to `{name}`, which takes {wanted}",
                lineup.name
            )));
        }
    }
    Ok(())
}

fn has_agents(ladder: &[Value]) -> bool {
    ladder.iter().any(|rung| from_value::<AgentRung>(rung).is_ok())
}

/// The steps that have a prompt, each after the names by which a lineup can mean it: its own, and for an included
/// one its path after `prefix`.
pub(super) fn prompted_steps<'w>(
    workflow: &'w Workflow,
    prefix: &str,
) -> Vec<(Vec<String>, &'w Step, &'w Capability)> {
    let mut steps = Vec::new();
    for step in workflow.all_steps() {
        let path = format!("{prefix}{}", step.name);
        if let Some(included) = workflow.included(step) {
            steps.extend(prompted_steps(included, &format!("{path}.")));
        } else if let Some(capability) = workflow.capability(step).filter(|found| found.prompt.is_some()) {
            let mut names = vec![step.name.clone()];
            if !prefix.is_empty() {
                names.push(path);
            }
            steps.push((names, step, &**capability));
        }
    }
    steps
}
