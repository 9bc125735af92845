//! Feeds a run's recorded results to the core again, and compares what it decides with the record.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Decision, Projection, ReadLogEnd, Record};
use crate::contract::{Content, Event, Id};
use crate::value::{self, to_value};
use crate::{Result, error::listed};

/// What a replay found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replay {
    pub run_id: Id,
    /// Whether every decision and contract came out as recorded.
    pub agrees: bool,
    /// How many decisions agreed.
    pub decisions: u64,
    /// How many contracts agreed.
    pub contracts: u64,
    /// The first that did not.
    pub divergence: Option<Divergence>,
}

/// A decision or a contract that differs from the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Divergence {
    /// The position of the event that holds the record.
    pub position: u64,
    pub step: Option<String>,
    pub message: String,
    /// `null` if the record has nothing there.
    pub recorded: Value,
    /// `null` if the replay decided nothing there.
    pub replayed: Value,
}

pub(crate) struct Replayer {
    projection: Projection,
    /// The contracts that the core has drafted and that the log has yet to show.
    drafts: HashMap<Id, Value>,
    found: Replay,
}

impl Replayer {
    /// Starts from the projection after a run's first event.
    pub fn new(projection: Projection) -> Self {
        let run_id = projection.run.id.clone();
        let found = Replay { run_id, agrees: true, decisions: 0, contracts: 0, divergence: None };
        Self { projection, drafts: HashMap::new(), found }
    }

    /// Compares the run's next event. After a divergence, the rest are ignored.
    pub fn feed(&mut self, event: &Event, excerpt: ReadLogEnd) -> Result<()> {
        if !self.found.agrees {
            return Ok(());
        }
        self.found.divergence = match self.projection.admit(event)? {
            Some(record) if record.is_note() => None,
            Some(record) => self.compare_decisions(&record, event.position, excerpt),
            None => self.compare_contract(event),
        };
        self.found.agrees = self.found.divergence.is_none();
        Ok(())
    }

    pub fn finish(self) -> Replay {
        self.found
    }

    /// A record holds every decision that could be made, so the core must then have none left.
    fn compare_decisions(
        &mut self,
        record: &Record,
        position: u64,
        excerpt: ReadLogEnd,
    ) -> Option<Divergence> {
        let end = (!record.continued).then_some(None);
        for recorded in record.decisions.iter().map(Some).chain(end) {
            let (replayed, draft) = self.projection.run.decide(excerpt).unzip();
            let replayed = replayed.as_ref();
            let as_json = |decision: Option<&Decision>| to_value(&decision);
            // The log does not tell 100 from 100.0.
            if replayed != recorded && !value::equal(&as_json(replayed), &as_json(recorded)) {
                let [was, now] =
                    [recorded, replayed].map(|d| d.map_or("nothing more".into(), |d| format!("\"{d}\"")));
                let message = match was == now {
                    true => format!("{was} differs in its details"),
                    false => format!("the run decided {was}, and the replay decides {now}"),
                };
                let step = recorded.or(replayed).and_then(Decision::step).map(ToString::to_string);
                return Some(Divergence {
                    position,
                    step,
                    message,
                    recorded: as_json(recorded),
                    replayed: as_json(replayed),
                });
            }
            self.projection.run.apply(replayed?);
            self.drafts.extend(draft.flatten().map(|draft| (draft.job_id, draft.contract)));
            self.found.decisions += 1;
        }
        None
    }

    fn compare_contract(&mut self, event: &Event) -> Option<Divergence> {
        let (job_id, Content::Contract { contract, .. }) = (event.job_id()?, &event.content) else {
            return None;
        };
        let replayed = self.drafts.remove(job_id)?;
        let drafted = ["capability", "inputs", "settings", "needs"];
        if drafted.iter().all(|field| value::equal(&contract[field], &replayed[field])) {
            self.found.contracts += 1;
            return None;
        }
        let recorded =
            drafted.iter().filter_map(|field| Some((*field, contract.get(field)?.clone()))).collect();
        let message = format!(
            "the contract of {job_id} differs at {}",
            listed(value::diff(&recorded, &replayed).leaves)
        );
        let step = self.projection.run.step_of(job_id).map(ToString::to_string);
        Some(Divergence { position: event.position, step, message, recorded, replayed })
    }
}
