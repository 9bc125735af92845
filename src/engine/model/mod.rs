//! Model steps: prompts, providers, and the one wrapper around every call.
//!
//! A model supplies content and nothing else. A reply is adopted only if the provider says that it
//! is whole and it has the declared form. Every request is counted, whatever became of it.

mod ask;
mod call;
mod content;
mod conversation;
mod fallback;
mod form;
mod lineup_agents;
mod media;
mod message;
mod order;
mod pace;
mod planner;
mod prompt;
mod provider;
mod record;
mod results;
mod settings;
mod subset;
mod turn;

use std::collections::BTreeMap;
use std::sync::{Arc, atomic::AtomicBool};

pub(crate) use ask::{ModelJob, first_prompt};
pub(crate) use conversation::Conversation;
pub(crate) use form::Answer;
pub(crate) use message::Mask;
pub use planner::Planner;
pub(crate) use prompt::fill_template;
pub use provider::{read_reply, read_turn};
pub(crate) use record::{CallRecord, Fallback};
pub use settings::{Lineup, Model, Price, Provider};
pub(crate) use turn::MESSAGES_LOG;

use super::{Agent, Host};
use crate::contract::WorkKind;
use crate::error::{listed, nearest};
use crate::value::to_value;
use crate::workflow::{Budget, Workflow, run::Ladders};
use crate::{Code, Error, Result};

/// The lineup of a run that names none.
const DEFAULT: &str = "default";

/// The host's models and lineups. Clones share connections, pacing and the conversations that are under way.
#[derive(Clone, Debug)]
pub struct Models(Arc<ModelTable>);

#[derive(Debug)]
struct ModelTable {
    offers: BTreeMap<String, Arc<OfferedModel>>,
    agents: BTreeMap<String, Agent>,
    lineups: BTreeMap<String, Lineup>,
    clients: provider::Clients,
    conversations: Arc<conversation::Conversations>,
}

#[derive(Debug)]
struct OfferedModel {
    model: Model,
    pacer: pace::Pacer,
    /// Whether the server has refused `max_tokens`, so that only the first job has to find that out.
    refuses_max_tokens: AtomicBool,
}

impl Models {
    /// Refuses a model that could never be called, and a lineup that names an unknown one.
    pub fn new(models: &BTreeMap<String, Model>, lineups: &BTreeMap<String, Lineup>) -> Result<Self> {
        Self::of(&Host { models: models.clone(), lineups: lineups.clone(), ..Host::default() })
    }

    /// As [`Self::new`], with the host's agents, which lineups may name too.
    pub(crate) fn of(Host { models, agents, lineups, .. }: &Host) -> Result<Self> {
        for (name, agent) in agents {
            agent.check().map_err(|error| error.within(format_args!("agent {name}")))?;
            if models.contains_key(name) {
                return Err(settings::bad(format!("`{name}` names both a model and an agent")));
            }
        }
        let mut offers = BTreeMap::new();
        for (name, model) in models {
            let checked = model.check().and_then(|()| fallback::check(name, models));
            checked.map_err(|error| error.within(format_args!("model {name}")))?;
            let pacer = pace::Pacer::new(model.interval());
            let offer =
                OfferedModel { model: model.clone(), pacer, refuses_max_tokens: AtomicBool::new(false) };
            offers.insert(name.clone(), Arc::new(offer));
        }
        let models = Self(Arc::new(ModelTable {
            offers,
            agents: agents.clone(),
            lineups: lineups.clone(),
            clients: Default::default(),
            conversations: Arc::default(),
        }));
        for name in lineups.keys() {
            models.ladders(Some(name)).map_err(|error| error.within(format_args!("lineup {name}")))?;
        }
        Ok(models)
    }

    /// Takes over the pacing of each model that `earlier` has with the same settings, so that an edit of
    /// another setting never lets requests through too fast.
    pub(crate) fn continuing(self, earlier: &Self) -> Self {
        let mut offers = self.0.offers.clone();
        for (name, offer) in &mut offers {
            if let Some(old) = earlier.0.offers.get(name)
                && old.model == offer.model
            {
                *offer = old.clone();
            }
        }
        Self(Arc::new(ModelTable {
            offers,
            agents: self.0.agents.clone(),
            lineups: self.0.lineups.clone(),
            clients: Default::default(),
            conversations: earlier.0.conversations.clone(),
        }))
    }

    /// A lineup as a run pins it. A model's or an agent's name stands for a lineup of that one alone.
    ///
    /// Without a name it is the lineup `default`, or else the only model.
    pub fn ladders(&self, name: Option<&str>) -> Result<Ladders> {
        let ModelTable { offers, agents, lineups, .. } = &*self.0;
        let only_model = offers.keys().next().filter(|_| offers.len() == 1 && !lineups.contains_key(DEFAULT));
        let name = name.or(only_model.map(String::as_str)).unwrap_or(DEFAULT);
        if !lineups.contains_key(name) && agents.contains_key(name) {
            return self.ladders_of_agent(name);
        }
        let alone = Lineup { models: vec![name.to_owned()], agents: Vec::new(), steps: BTreeMap::new() };
        let lineup = lineups.get(name).or(offers.contains_key(name).then_some(&alone));
        let lineup = lineup.ok_or_else(|| self.unknown_lineup(name))?;

        let mut steps = BTreeMap::new();
        for (step, names) in &lineup.steps {
            let has_agents = names.first().is_some_and(|first| agents.contains_key(first));
            let ladder = if has_agents { self.agent_ladder(names)? } else { self.model_ladder(names)? };
            steps.insert(step.clone(), ladder);
        }
        let names_agents = !lineup.agents.is_empty()
            || lineup.steps.values().flatten().any(|name| agents.contains_key(name));
        let models = if lineup.models.is_empty() && names_agents {
            self.usual_models()?
        } else {
            self.model_ladder(&lineup.models)?
        };
        Ok(Ladders { name: name.to_owned(), models, agents: self.agent_ladder(&lineup.agents)?, steps })
    }

    fn model_ladder(&self, names: &[String]) -> Result<Vec<serde_json::Value>> {
        if names.is_empty() {
            return Err(settings::bad("a ladder needs at least one model"));
        }
        if let Some(name) = names.iter().find(|name| self.0.agents.contains_key(*name)) {
            return Err(settings::bad(format!("`{name}` is an agent, in a ladder of models")).with_hint(
                "list it under the lineup's `agents`, or in a step's ladder that has only agents",
            ));
        }
        names.iter().map(|name| Ok(to_value(&self.offer(name)?.model.rung(name)))).collect()
    }

    /// The lineup for a new run of `workflow`: the chosen one, or the default if it calls a model at all.
    pub(crate) fn lineup_for(&self, workflow: &Workflow, chosen: Option<Ladders>) -> Result<Option<Ladders>> {
        let calls_a_model =
            workflow.all_capabilities().any(|capability| capability.kind() == WorkKind::Model);
        let lineup = match chosen {
            Some(chosen) => Some(chosen),
            None if calls_a_model => Some(self.ladders(None)?),
            None => self.default_for_agents(workflow)?,
        };
        if let Some(lineup) = &lineup {
            check_steps(lineup, workflow)?;
            self.check_tools(lineup, workflow)?;
        }
        Ok(lineup)
    }

    /// Refuses a step with tools whose ladder has a model that cannot call any, and has no fallback that can.
    fn check_tools(&self, lineup: &Ladders, workflow: &Workflow) -> Result<()> {
        let takes_tools = |offer: &OfferedModel| offer.model.provider != Provider::ClaudeCli;
        for (names, step, _) in lineup_agents::prompted_steps(workflow, "") {
            if step.tools.is_empty() && step.mcp_servers.is_empty() {
                continue;
            }
            let ladder = names.iter().rev().find_map(|name| lineup.steps.get(name)).unwrap_or(&lineup.models);
            for name in ladder.iter().filter_map(|rung| rung["name"].as_str()) {
                if self.offer(name).is_ok_and(|offer| !takes_tools(offer))
                    && !self.fallbacks(name).any(|(_, offer)| takes_tools(offer))
                {
                    let message = format!("step {}: model {name}: {}", step.name, provider::NO_TOOLS);
                    return Err(settings::bad(message));
                }
            }
        }
        Ok(())
    }

    /// Refuses a budget in dollars that a model or a fallback without a price would slip past.
    pub(crate) fn check_budget(&self, lineup: Option<&Ladders>, budget: Budget) -> Result<()> {
        let Some(lineup) = lineup.filter(|_| budget.usd.is_some()) else { return Ok(()) };
        let rungs = lineup.models.iter().chain(lineup.steps.values().flatten());
        let offers = rungs.filter_map(|rung| self.0.offers.get_key_value(rung["name"].as_str()?));
        let mut offers = offers
            .flat_map(|(name, offer)| [(name.as_str(), &**offer)].into_iter().chain(self.fallbacks(name)));
        offers.find(|(_, offer)| offer.model.price.is_none()).map_or(Ok(()), |(name, _)| {
            Err(settings::bad(format!("the budget is in dollars, and the model `{name}` has no price"))
                .with_hint(
                    "give it a `price` in jobledger.yaml, such as {input: 0, output: 0} if it is free",
                ))
        })
    }

    /// The keys that must never be stored, each after the name of its variable.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.offers.values().flat_map(|offer| provider::keys(&offer.model))
    }

    fn offer(&self, name: &str) -> Result<&OfferedModel> {
        self.0.offers.get(name).map(Arc::as_ref).ok_or_else(|| {
            Error::new(Code::UnknownModel, format!("the host has no model `{name}`"))
                .suggest(name, self.0.offers.keys())
        })
    }

    fn unknown_lineup(&self, name: &str) -> Error {
        let ModelTable { offers, agents, lineups, .. } = &*self.0;
        if offers.is_empty() && (agents.is_empty() || name == DEFAULT) {
            return Error::new(Code::UnknownModel, "the host has no models");
        }
        let known = || {
            lineups
                .keys()
                .chain(offers.keys().chain(agents.keys()).filter(|name| !lineups.contains_key(*name)))
        };
        Error::new(Code::UnknownModel, format!("the host has no lineup `{name}`"))
            .with_hint(format!("add it to jobledger.yaml, or choose with --lineup from {}", listed(known())))
            .suggest(name, known())
    }
}

/// Refuses a step's name that looks misspelt. A name that is merely unknown may be another workflow's.
pub(crate) fn check_steps(lineup: &Ladders, workflow: &Workflow) -> Result<()> {
    lineup_agents::check_kinds(lineup, workflow)?;
    let names: Vec<String> =
        lineup_agents::prompted_steps(workflow, "").into_iter().flat_map(|(names, ..)| names).collect();
    let steps = || names.iter();
    for name in lineup.steps.keys().filter(|name| !steps().any(|step| step == *name)) {
        if let Some(meant) = nearest(name, steps().filter(|step| !lineup.steps.contains_key(*step))) {
            let message = format!(
                "the lineup `{}` names `{name}`, which is no model step of {}",
                lineup.name, workflow.name
            );
            return Err(settings::bad(message).with_hint(format!(
                "did you mean `{meant}`? If `{name}` is another workflow's, give `{meant}` a ladder too"
            )));
        }
    }
    Ok(())
}
