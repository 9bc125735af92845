//! Models and lineups, as the host settings spell them.

use std::{collections::BTreeMap, time::Duration};

use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::engine::host::is_variable_name;
use crate::value::{is_default, words};
use crate::{Code, Error, Result};

/// One request a day: slower pacing than this is a typing slip.
const REQUESTS_PER_MINUTE_MIN: f64 = 1.0 / 1440.0;
/// A smaller limit would leave less of a result than the note on its cut.
const RESULT_BYTES_MIN: usize = 256;

words! {
    /// The protocol that a model speaks.
    #[non_exhaustive]
    Provider {
        /// Anthropic's Messages API.
        Anthropic = "anthropic",
        /// Chat completions: OpenAI, llama.cpp, Ollama and the like.
        OpenAi = "openai",
        /// `claude -p`, with the subscription login.
        ClaudeCli = "claude_cli",
        /// A program with the prompt on standard input and the reply on standard output.
        Command = "command",
    }
}

/// A model that the host offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Model {
    pub provider: Provider,
    /// The provider's name for the model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// The API's base address, if it is not the provider's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// The environment variable that holds the key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_env: Option<String>,
    /// The program and its first arguments, for `command` and `claude_cli`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Vec<String>,
    /// The most tokens in one reply, thinking included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_tokens: Option<u32>,
    /// How hard the model thinks, in the provider's words, such as `low` or `high`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub effort: Option<String>,
    /// More fields for the request's body, such as `temperature`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Map<String, Value>,
    /// `false` for a server that refuses a reply schema. Replies are validated either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub send_schema: Option<bool>,
    /// Spaces requests evenly, across all steps and runs of one process.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests_per_minute: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub price: Option<Price>,
    /// The model that is asked in this one's place when its machinery fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback: Option<String>,
    /// The most that the model is sent of a tool's result. A longer one loses its middle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result_bytes: Option<usize>,
    /// `false` for a model that takes no images or PDFs. Those in a tool's result are then only named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub media: Option<bool>,
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// Input read from the provider's cache. The default is the price of `input`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_read: Option<f64>,
    /// Input written to the provider's cache. The default is the price of `input`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_write: Option<f64>,
}

/// A ladder of models or agents for each step. A step climbs one rung each time a rework names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Lineup {
    /// The ladder of every model step that `steps` does not name.
    #[serde(default)]
    pub models: Vec<String>,
    /// The same for agent steps. Without it, each has the agent that it names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agents: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: BTreeMap<String, Vec<String>>,
}

/// What a run pins of a model, and a contract holds at `/settings/model`.
///
/// Addresses, keys and programs stay with the host, so no contract can redirect a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rung {
    pub name: String,
    pub provider: Provider,
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub effort: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Map<String, Value>,
}

impl Model {
    pub(super) fn rung(&self, name: &str) -> Rung {
        let Self { provider, id, effort, options, .. } = self.clone();
        Rung { name: name.to_owned(), provider, id, effort, options }
    }

    /// This model as a run pinned it.
    pub(super) fn pinned(&self, rung: Rung) -> Result<Self> {
        if rung.provider != self.provider {
            let name = &rung.name;
            let then = rung.provider;
            let now = self.provider;
            let message =
                format!("the run pinned `{name}` to the provider {then}, and the host now has {now}");
            return Err(Error::new(Code::UnknownModel, message));
        }
        Ok(Self { id: rung.id, effort: rung.effort, options: rung.options, ..self.clone() })
    }

    /// The time between two requests.
    pub(super) fn interval(&self) -> Duration {
        self.requests_per_minute.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(60.0 / rate))
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_http = matches!(self.provider, Provider::Anthropic | Provider::OpenAi);
        let is_command = self.provider == Provider::Command;
        let misplaced = [
            ("run", is_http && !self.run.is_empty()),
            ("url", !is_http && self.url.is_some()),
            ("options", !is_http && !self.options.is_empty()),
            ("max_tokens", !is_http && self.max_tokens.is_some()),
            ("effort", is_command && self.effort.is_some()),
        ];
        if let Some((key, _)) = misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
            return Err(bad(format!("the provider {} takes no `{key}`", self.provider)));
        }
        if is_command && self.run.is_empty() {
            return Err(bad("`run` must name the program, as in `run: [my-model]`"));
        }
        if !is_command && self.id.is_none() {
            return Err(bad("`id` must give the provider's name for the model"));
        }
        if self.key_env.as_deref().is_some_and(|name| !is_variable_name(name)) {
            return Err(bad("`key_env` takes the name of an environment variable, never the key itself"));
        }
        if self.requests_per_minute.is_some_and(|rate| rate < REQUESTS_PER_MINUTE_MIN || rate.is_nan()) {
            return Err(bad("`requests_per_minute` must allow at least one request a day"));
        }
        if self.result_bytes.is_some_and(|bytes| bytes < RESULT_BYTES_MIN) {
            return Err(bad(format!("`result_bytes` must be at least {RESULT_BYTES_MIN}")));
        }
        if self.options.contains_key("messages") {
            return Err(bad(
                "`options` cannot replace `messages`; a step has `system` and `prompt` for them",
            ));
        }
        self.price.map_or(Ok(()), Price::check)?;
        self.url.as_deref().map(base_url).transpose().map(drop)
    }
}

impl Price {
    pub(in crate::engine) fn check(self) -> Result<()> {
        if self.rates().iter().any(|rate| !(0.0..=1e9).contains(rate)) {
            return Err(bad("a price is in dollars per million tokens, and cannot be negative"));
        }
        Ok(())
    }

    /// The cost of so many tokens of input, output, cache reads and cache writes. It is in dollars, to a billionth,
    /// so that sums print without a tail of rounding error.
    pub(in crate::engine) fn cost_of(self, counts: [u64; 4]) -> f64 {
        let microdollars: f64 =
            counts.iter().zip(self.rates()).map(|(count, rate)| *count as f64 * rate).sum();
        (microdollars * 1e3).round() / 1e9
    }

    /// The prices of input, output, cache reads and cache writes.
    pub(super) fn rates(self) -> [f64; 4] {
        let or_input = |rate: Option<f64>| rate.unwrap_or(self.input);
        [self.input, self.output, or_input(self.cache_read), or_input(self.cache_write)]
    }
}

/// Reads an API's address. The error never quotes it, since it may hold a password.
pub(super) fn base_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(bad("`url` cannot hold a password; put the key in a variable and name it with `key_env`"))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(bad("`url` must be an address such as http://localhost:11434/v1")),
    }
}

pub(super) fn bad(message: impl Into<String>) -> Error {
    Error::new(Code::BadModel, message)
}
