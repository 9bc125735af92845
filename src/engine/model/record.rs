//! What a model job sent, received and spent. It fills as the call goes, so a cancelled one counts too.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::provider::{PartialReply, Usage};
use super::settings::{Model, Price};
use crate::{Error, value::to_value};

/// The usual size of a token, for a provider that reports no count.
const BYTES_PER_TOKEN: usize = 4;

/// The requests of one job.
#[derive(Debug, Default)]
pub(crate) struct CallRecord {
    pub(super) model: Option<(String, Model)>,
    pub(super) requests: Vec<RequestRecord>,
    /// The time spent on pacing and backoff.
    pub(super) waited: Duration,
}

#[derive(Debug, Default)]
pub(super) struct RequestRecord {
    /// The last message: the prompt, or the objections to the reply before.
    pub message: String,
    /// The size of the whole conversation that was sent.
    pub sent_bytes: usize,
    pub partial: PartialReply,
    /// Why the reply was not adopted.
    pub fault: Option<String>,
}

#[derive(Serialize)]
struct TranscriptEntry<'a> {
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

    /// The fields for the contract's `/audit`. Every request counts, adopted or not.
    pub(crate) fn audit(&self) -> Map<String, Value> {
        let Some((name, model)) = &self.model else { return Map::new() };
        let usage = self.requests.iter().map(RequestRecord::usage).fold(Usage::default(), Usage::plus);
        let answered_as = self.requests.iter().rev().find_map(|request| request.partial.model.as_ref());
        let fields = [
            ("model", Some(json!(name))),
            ("model_id", answered_as.or(model.id.as_ref()).map(|id| json!(id))),
            ("requests", Some(json!(self.requests.len()))),
            ("waited_ms", Some(json!(self.waited.as_millis()))),
            ("tokens", Some(json!(usage.total()))),
            ("usage", Some(to_value(&usage))),
            ("estimated", self.requests.iter().any(RequestRecord::is_estimated).then_some(json!(true))),
            ("cost", model.price.map(|price| json!(cost(usage, price)))),
        ];
        fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }

    /// The logs by name: the prompt, the last reply with its reasoning and, if there were several, every request.
    pub(crate) fn logs(&self) -> Vec<(&'static str, String)> {
        let (Some(first), Some(last)) = (self.requests.first(), self.requests.last()) else {
            return Vec::new();
        };
        let mut logs = vec![("prompt", first.message.clone()), ("reply", last.partial.text.clone())];
        if !last.partial.reasoning.trim().is_empty() {
            logs.push(("reasoning", last.partial.reasoning.clone()));
        }
        if self.requests.len() > 1 {
            let entries = self.requests.iter().map(|request| TranscriptEntry {
                message: Some(request.message.as_str()).filter(|message| **message != first.message),
                reasoning: &request.partial.reasoning,
                reply: &request.partial.text,
                not_adopted: request.fault.as_deref(),
                usage: request.usage(),
            });
            logs.push(("requests", entries.map(|entry| format!("{}\n", to_value(&entry))).collect()));
        }
        logs
    }
}

impl RequestRecord {
    /// The model worked, and no full count came: a program reports none, and a broken stream loses it.
    fn is_estimated(&self) -> bool {
        self.partial.has_begun && (!self.partial.is_counted || self.partial.usage.prompt() == 0)
    }

    fn usage(&self) -> Usage {
        let PartialReply { text, reasoning, has_begun, is_counted, .. } = &self.partial;
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let mut usage = self.partial.usage;
        if *has_begun && usage.prompt() == 0 {
            usage.input = tokens(self.sent_bytes);
        }
        if *has_begun && !is_counted {
            usage.output = usage.output.max(tokens(reasoning.len() + text.len()));
        }
        usage
    }
}

/// In dollars, to a billionth, so that sums print without a tail of rounding error.
fn cost(usage: Usage, price: Price) -> f64 {
    let counts = [usage.input, usage.output, usage.cache_read, usage.cache_write];
    let microdollars: f64 = counts.iter().zip(price.rates()).map(|(count, rate)| *count as f64 * rate).sum();
    (microdollars * 1e3).round() / 1e9
}
