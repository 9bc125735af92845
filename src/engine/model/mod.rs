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
pub(crate) use record::CallRecord;
pub use settings::{Lineup, Model, Price, Provider};
pub(crate) use turn::MESSAGES_LOG;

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
            lineups: self.0.lineups.clone(),
            clients: Default::default(),
            conversations: earlier.0.conversations.clone(),
        }))
    }

    /// A lineup as a run pins it. A model's name stands for a lineup of that model alone.
    ///
    /// Without a name it is the lineup `default`, or else the only model.
    pub fn ladders(&self, name: Option<&str>) -> Result<Ladders> {
        let ModelTable { offers, lineups, .. } = &*self.0;
        let only_model = offers.keys().next().filter(|_| offers.len() == 1 && !lineups.contains_key(DEFAULT));
        let name = name.or(only_model.map(String::as_str)).unwrap_or(DEFAULT);
        let alone = Lineup { models: vec![name.to_owned()], steps: BTreeMap::new() };
        let lineup = lineups.get(name).or(offers.contains_key(name).then_some(&alone));
        let lineup = lineup.ok_or_else(|| self.unknown_lineup(name))?;

        let ladder = |names: &Vec<String>| match names.is_empty() {
            true => Err(settings::bad("a ladder needs at least one model")),
            false => names.iter().map(|name| Ok(to_value(&self.offer(name)?.model.rung(name)))).collect(),
        };
        let steps = lineup.steps.iter().map(|(step, names)| Ok((step.clone(), ladder(names)?)));
        Ok(Ladders {
            name: name.to_owned(),
            models: ladder(&lineup.models)?,
            steps: steps.collect::<Result<_>>()?,
        })
    }

    /// The lineup for a new run of `workflow`: the chosen one, or the default if it calls a model at all.
    pub(crate) fn lineup_for(&self, workflow: &Workflow, chosen: Option<Ladders>) -> Result<Option<Ladders>> {
        let calls_a_model = workflow.all_capabilities().any(|capability| capability.prompt.is_some());
        let lineup = if chosen.is_some() || !calls_a_model { chosen } else { Some(self.ladders(None)?) };
        lineup.iter().try_for_each(|lineup| check_steps(lineup, workflow))?;
        if let Some(lineup) = &lineup {
            self.check_tools(lineup, workflow)?;
        }
        Ok(lineup)
    }

    /// Refuses a step with tools whose ladder has a model that cannot call any, and has no fallback that can.
    fn check_tools(&self, lineup: &Ladders, workflow: &Workflow) -> Result<()> {
        let takes_tools = |offer: &OfferedModel| offer.model.provider != Provider::ClaudeCli;
        for step in workflow.all_steps().filter(|step| !step.tools.is_empty() || !step.mcp_servers.is_empty())
        {
            let ladder = lineup.steps.get(&step.name).unwrap_or(&lineup.models);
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
        let ModelTable { offers, lineups, .. } = &*self.0;
        if offers.is_empty() {
            return Error::new(Code::UnknownModel, "the host has no models");
        }
        let known = || lineups.keys().chain(offers.keys().filter(|name| !lineups.contains_key(*name)));
        Error::new(Code::UnknownModel, format!("the host has no lineup `{name}`"))
            .with_hint(format!("add it to jobledger.yaml, or choose with --lineup from {}", listed(known())))
            .suggest(name, known())
    }
}

/// The names by which a lineup can mean a model step: its own, and for an included one its path after `prefix`.
fn model_step_names(workflow: &Workflow, prefix: &str) -> Vec<String> {
    let mut names = Vec::new();
    for step in workflow.all_steps() {
        let path = format!("{prefix}{}", step.name);
        if let Some(included) = workflow.included(step) {
            names.extend(model_step_names(included, &format!("{path}.")));
        } else if workflow.capability(step).is_some_and(|capability| capability.prompt.is_some()) {
            names.push(step.name.clone());
            if !prefix.is_empty() {
                names.push(path);
            }
        }
    }
    names
}

/// Refuses a step's name that looks misspelt. A name that is merely unknown may be another workflow's.
pub(crate) fn check_steps(lineup: &Ladders, workflow: &Workflow) -> Result<()> {
    let names = model_step_names(workflow, "");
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
