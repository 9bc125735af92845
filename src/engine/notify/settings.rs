//! `notify` and `public_url` in `jobledger.yaml`. An address is a secret, so no error here quotes one.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::contract::Env;
use crate::engine::{Host, host::is_variable_name};
use crate::value::{Digest, is_default, words};
use crate::{Code, Error, Result};

const RECEIVERS_MAX: usize = 64;
/// The least that Standard Webhooks allows.
const KEY_BYTES_MIN: usize = 24;
const SECRET_HINT: &str = "make one with `echo whsec_$(openssl rand -base64 32)`";

/// A webhook or a command that is sent messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Receiver {
    /// What it is told of. By default, all but `succeeded` and `degraded`.
    pub on: Vec<Occasion>,
    /// The webhook's address, or the variable that holds it.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<Env>,
    /// The variable that holds the secret with which the webhook's messages are signed.
    #[serde(skip_serializing_if = "is_default")]
    pub secret: Option<Env>,
    /// In place of `url`: a program and its arguments. It gets each message on standard input.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Vec<String>,
}

words! {
    /// What a message tells of: a job that waits for a person, or a run's new state.
    #[non_exhaustive]
    Occasion {
        Approval = "approval",
        Question = "question",
        Halted = "halted",
        Interrupted = "interrupted",
        Failed = "failed",
        Degraded = "degraded",
        Succeeded = "succeeded",
    }
}

/// Refuses what is wrong with `notify` or `public_url`, whatever the variables hold.
pub(in crate::engine) fn check_settings(host: &Host) -> Result<()> {
    if let Some(text) = &host.public_url {
        let is_plain = |url: Url| {
            url.query().is_none()
                && url.fragment().is_none()
                && url.username().is_empty()
                && url.password().is_none()
        };
        if !read_address(text).is_ok_and(is_plain) {
            return Err(bad(
                "public_url is not the address of a console",
                "write it as https://ledger.example.com",
            ));
        }
    }
    if host.notify.len() > RECEIVERS_MAX {
        let message = format!("notify has more than {RECEIVERS_MAX} receivers");
        return Err(bad(message, "send to one that passes the messages on"));
    }
    for (index, receiver) in host.notify.iter().enumerate() {
        let place = Receiver::name(index);
        receiver.check().map_err(|error| error.within(&place))?;
        if host.notify[..index].iter().any(|other| other.url == receiver.url && other.run == receiver.run) {
            return Err(bad(
                format!("{place} is listed twice"),
                "list it once, with all of its words under `on`",
            ));
        }
    }
    Ok(())
}

impl Receiver {
    /// What errors and the log call the receiver at `index`.
    pub(super) fn name(index: usize) -> String {
        format!("receiver {} of notify", index + 1)
    }

    /// The name of its cursor. It outlasts a change of `on`, of the secret, and of the address in a variable.
    pub(super) fn id(&self, ledger_id: &str) -> String {
        format!("{:.16}", Digest::of_json(&(ledger_id, &self.url, &self.run)))
    }

    pub(in crate::engine) fn variables(&self) -> impl Iterator<Item = &str> {
        self.url.iter().chain(&self.secret).filter_map(|source| match source {
            Env::Host { from } => Some(from.as_str()),
            Env::Value(_) => None,
        })
    }

    /// The webhook's address, unless the receiver is a command.
    pub(super) fn address(&self) -> Result<Option<Url>> {
        let Some(source) = &self.url else { return Ok(None) };
        read_address(&value_of(source)?).map(Some)
    }

    /// The key that signs its messages, if it has one.
    pub(super) fn key(&self) -> Result<Option<Vec<u8>>> {
        let Some(source) = &self.secret else { return Ok(None) };
        let secret = value_of(source)?;
        match BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(&secret)) {
            Ok(key) if key.len() >= KEY_BYTES_MIN => Ok(Some(key)),
            _ => Err(bad(format!("the secret is not at least {KEY_BYTES_MIN} bytes in base64"), SECRET_HINT)),
        }
    }

    fn check(&self) -> Result<()> {
        if self.url.is_some() != self.run.is_empty() {
            return Err(bad(
                "it needs either `url` or `run`",
                "write `url: {from: VARIABLE}` or `run: [PROGRAM]`",
            ));
        }
        if self.on.is_empty() {
            return Err(bad("`on` is empty", "leave it out for the default, or remove the receiver"));
        }
        if !self.variables().all(is_variable_name) {
            return Err(bad("`from` takes the name of an environment variable", "write `{from: CHAT_URL}`"));
        }
        if let Some(Env::Value(text)) = &self.url {
            read_address(text)?;
        }
        match &self.secret {
            Some(Env::Value(_)) => Err(bad(
                "`secret` cannot be written here",
                "keep it in a variable, and write `{from: VARIABLE}`",
            )),
            Some(_) if self.url.is_none() => {
                Err(bad("only a webhook's messages are signed", "remove `secret`"))
            }
            _ => Ok(()),
        }
    }
}

impl Default for Receiver {
    fn default() -> Self {
        use Occasion::*;
        Self {
            on: vec![Approval, Question, Halted, Interrupted, Failed],
            url: None,
            secret: None,
            run: Vec::new(),
        }
    }
}

fn value_of(source: &Env) -> Result<String> {
    match source {
        Env::Value(text) => Ok(text.clone()),
        Env::Host { from } => match std::env::var(from) {
            Ok(text) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
            _ => Err(Error::new(Code::MissingVariable, format!("the variable {from} is not set"))
                .with_hint("set it for `jobledger serve`, and wherever `jobledger run` runs")),
        },
    }
}

fn read_address(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(bad("`url` is not an HTTP address", "give one such as https://chat.example.com/hooks/KEY")),
    }
}

fn bad(message: impl Into<String>, hint: &str) -> Error {
    Error::new(Code::BadInput, message).with_hint(hint)
}
