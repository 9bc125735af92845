//! What a model job sent, received and spent. It fills as the call goes, so a cancelled one counts too.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::conversation::Conversation;
use super::message::Mask;
use super::provider::{PartialReply, Usage};
use super::settings::{Model, Price};
use super::turn::{MESSAGES_LOG, SYSTEM_LOG};
use crate::workflow::run::Spend;
use crate::{Error, value::to_value};

/// The usual size of a token, for a provider that reports no count.
const BYTES_PER_TOKEN: usize = 4;

/// The requests of one job.
#[derive(Debug, Default)]
pub(crate) struct CallRecord {
    /// The model that was asked last, after the host's name for it.
    pub(super) model: Option<(String, Model)>,
    fallbacks: Vec<Fallback>,
    pub(super) requests: Vec<RequestRecord>,
    /// The time spent on pacing and backoff.
    pub(super) waited: Duration,
}

/// A model that the job left for its fallback.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Fallback {
    pub from: String,
    /// How it failed. `None` if it was not asked, since it had failed in an earlier turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct RequestRecord {
    /// The host's name for the model.
    pub model: String,
    pub price: Option<Price>,
    /// The last message: the prompt, the results of calls, or the objections to the reply before.
    pub message: String,
    /// The size of the whole conversation that was sent.
    pub sent_bytes: usize,
    pub partial: PartialReply,
    /// The request has had no end. It stays so if its job is stopped or runs out of time.
    pub is_open: bool,
    /// Why the reply was not adopted.
    pub fault: Option<String>,
}

#[derive(Serialize)]
struct TranscriptEntry<'a> {
    /// Given if the job asked several.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    reasoning: &'a str,
    reply: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_adopted: Option<&'a str>,
    usage: Usage,
}

impl CallRecord {
    /// Notes why the last reply, though whole, was not adopted.
    pub(super) fn object(&mut self, objection: &Error) {
        if let Some(request) = self.requests.last_mut() {
            request.fault = Some(objection.to_string());
        }
    }

    /// Notes that the model `from` is left for its fallback.
    pub(super) fn fall_back(&mut self, from: &str, reason: Option<&str>) {
        self.fallbacks.push(Fallback { from: from.to_owned(), reason: reason.map(str::to_owned) });
    }

    /// The fields for the contract's `/audit`. Every request counts, adopted or not.
    pub(crate) fn audit(&self, mask: Mask) -> Map<String, Value> {
        let Some((name, model)) = &self.model else { return Map::new() };
        let usage = self.usage();
        let own_requests = self.requests.iter().rev().filter(|request| request.model == *name);
        let answered_as = own_requests.filter_map(|request| request.partial.model.as_ref()).next();
        let fallback = |Fallback { from, reason }: &Fallback| {
            to_value(&Fallback { from: from.clone(), reason: reason.clone().map(mask) })
        };
        let fallbacks = (!self.fallbacks.is_empty()).then(|| self.fallbacks.iter().map(fallback).collect());
        let fields = [
            ("model", Some(json!(name))),
            ("model_id", answered_as.or(model.id.as_ref()).map(|id| json!(mask(id.clone())))),
            ("fallback", fallbacks),
            ("requests", Some(json!(self.requests.len()))),
            ("waited_ms", Some(json!(self.waited.as_millis()))),
            ("tokens", Some(json!(usage.total()))),
            ("usage", Some(to_value(&usage))),
            ("estimated", self.requests.iter().any(RequestRecord::is_estimated).then_some(json!(true))),
            ("cost", self.cost().map(|dollars| json!(dollars))),
        ];
        fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }

    /// In dollars. A model that has a price and failed for nothing does not make its fallback's work look free.
    fn cost(&self) -> Option<f64> {
        let has_price = self.model.as_ref().is_some_and(|(_, model)| model.price.is_some());
        let costs = self.requests.iter().filter_map(|request| Some(request.usage().cost(request.price?)));
        let sum = costs.fold(0.0, add_dollars);
        (has_price || sum > 0.0).then_some(sum)
    }

    /// What the requests so far have spent.
    pub(super) fn spend(&self) -> Spend {
        let tokens = self.usage().total();
        let usd = self.cost();
        let estimated = self.requests.iter().any(RequestRecord::is_estimated);
        Spend { tokens, usd, unpriced: tokens > 0 && usd.is_none(), estimated }
    }

    fn usage(&self) -> Usage {
        self.requests.iter().map(RequestRecord::usage).fold(Usage::default(), Usage::plus)
    }

    /// The logs by name: the prompts, a turn's messages, the last reply with its reasoning and, if there were
    /// several, every request.
    pub(crate) fn logs(&self, conversation: &Conversation, mask: Mask) -> Vec<(&'static str, String)> {
        let (Some(first), Some(last)) = (self.requests.first(), self.requests.last()) else {
            return Vec::new();
        };
        let mut logs = Vec::new();
        if conversation.stored == 0 {
            logs.push(("prompt", first.message.clone()));
            logs.extend(conversation.system.clone().map(|system| (SYSTEM_LOG, system)));
        }
        if last.partial.calls.is_empty() || !last.partial.text.is_empty() {
            logs.push(("reply", last.partial.text.clone()));
        }
        if !last.partial.reasoning.trim().is_empty() {
            logs.push(("reasoning", last.partial.reasoning.clone()));
        }
        if self.requests.len() > 1 {
            let entries = self.requests.iter().map(|request| TranscriptEntry {
                model: (first.model != last.model).then_some(&*request.model),
                message: Some(request.message.as_str()).filter(|message| **message != first.message),
                reasoning: &request.partial.reasoning,
                reply: &request.partial.text,
                not_adopted: request.fault.as_deref(),
                usage: request.usage(),
            });
            logs.push(("requests", entries.map(|entry| format!("{}\n", to_value(&entry))).collect()));
        }
        let mut logs: Vec<_> = logs.into_iter().map(|(name, text)| (name, mask(text))).collect();
        if conversation.turn.is_some() {
            logs.push((MESSAGES_LOG, conversation.added(mask)));
        }
        logs
    }
}

impl RequestRecord {
    /// A model may think for minutes before it sends a byte, and giving up on it does not stop the bill.
    fn is_billed(&self) -> bool {
        self.partial.has_begun || self.is_open
    }

    /// The model worked, and no full count came: a program reports none, and a broken stream loses it.
    fn is_estimated(&self) -> bool {
        self.is_billed() && (!self.partial.is_counted || self.partial.usage.prompt() == 0)
    }

    fn usage(&self) -> Usage {
        if self.is_billed() { estimated_usage(&self.partial, self.sent_bytes) } else { self.partial.usage }
    }
}

/// The usage of a request that the model has worked on, with an estimate for what the provider has not counted.
pub(super) fn estimated_usage(partial: &PartialReply, sent_bytes: usize) -> Usage {
    let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
    let mut usage = partial.usage;
    if usage.prompt() == 0 {
        usage.input = tokens(sent_bytes);
    }
    if !partial.is_counted {
        usage.output = usage.output.max(tokens(partial.bytes()));
    }
    usage
}

/// The sum of two costs to a billionth, as each of them is.
pub(super) fn add_dollars(one: f64, other: f64) -> f64 {
    ((one + other) * 1e9).round() / 1e9
}
