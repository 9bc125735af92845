//! Keeps the values of secrets out of everything that is stored.
//!
//! One job can leave a secret where another prints it, so a runner hides all that it knows of in every job.
//! A step may also take a mere setting from the host, such as `STAGE=production`. That is hidden only in
//! the job that is given it, since other jobs have their own reasons to say `production`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::sync::Arc;

use memchr::memmem;
use serde_json::{Map, Value};

use super::process::Capture;
use super::secret_like::is_like_secret;
use super::{Execution, Executor, Runner};
use crate::contract::{Capability, Env};

/// A shorter value, such as `1` or `true`, would match ordinary text.
const SECRET_BYTES_MIN: usize = 6;
/// A shorter key is a placeholder such as `ollama`, or a test's password such as `postgres`.
const KEY_BYTES_MIN: usize = 12;
/// About how many masked places of one output are recorded singly.
const PLACES_MAX: usize = 64;

/// The spellings to look for, longest first, each with the name of its variable.
#[derive(Clone, Default)]
pub(super) struct Secrets(Arc<Vec<(String, Vec<u8>)>>);

/// The field of a job's `audit` that lists where its output was masked, and for which secrets.
pub(crate) const MASKED: &str = "masked";

impl Runner {
    /// Hides the secrets that `capabilities` are given, in every job from here on.
    pub(in crate::engine) fn note_secrets<'c>(&self, capabilities: impl IntoIterator<Item = &'c Capability>) {
        self.executor().note_secrets(capabilities);
    }
}

impl Executor {
    pub(super) fn note_secrets<'c>(&self, capabilities: impl IntoIterator<Item = &'c Capability>) {
        let mut has_agent = false;
        for capability in capabilities {
            has_agent |= capability.agent.is_some();
            for (name, from, value) in self.given_to(capability) {
                if is_like_secret([name, from], &value.to_string_lossy()) {
                    self.shared.secrets.lock().add(from, value.as_encoded_bytes());
                }
            }
        }
        if has_agent {
            // A lineup can put any of the host's agents in a step's place.
            for agent in self.host.agents.values() {
                self.note_secrets([&Capability { env: agent.env.clone(), ..Capability::default() }]);
            }
            self.note_logins();
        }
    }

    /// Adds to `secrets` whatever a job of `capability` takes from the host, secret or not.
    pub(super) fn with_given(&self, mut secrets: Secrets, capability: &Capability) -> Secrets {
        for (_, from, value) in self.given_to(capability) {
            secrets.add(from, value.as_encoded_bytes());
        }
        secrets
    }

    /// The host's variables that `capability` is given and that are to be hidden, each with its name in the
    /// step, its name on the host and its value.
    pub(super) fn given_to<'c>(&self, capability: &'c Capability) -> Vec<(&'c str, &'c str, OsString)> {
        let mut given = Vec::new();
        for (name, source) in &capability.env {
            if let Env::Host { from } = source
                && let Ok(value) = self.secret(from)
                && value.len() >= SECRET_BYTES_MIN
                && !self.is_shared(from, &value)
            {
                given.push((name.as_str(), from.as_str(), value));
            }
        }
        given
    }

    /// Hides the secrets that the host lists, and the engine's own keys.
    pub(super) fn note_host_secrets(&self) {
        for name in self.host.grants.secrets.iter().flatten() {
            self.note_secret(name, SECRET_BYTES_MIN);
        }
        for (name, _) in self.models.keys() {
            self.note_secret(name, KEY_BYTES_MIN);
        }
        for server in self.host.mcp.values() {
            for (name, from) in server.host_variables() {
                let value = std::env::var(from).unwrap_or_default();
                if server.key_env.is_some() || is_like_secret([name, from], &value) {
                    self.note_secret(from, SECRET_BYTES_MIN);
                }
            }
        }
        for name in self.host.notify_variables().chain(["JOBLEDGER_TOKEN", "PGPASSWORD"]) {
            self.note_secret(name, KEY_BYTES_MIN);
        }
    }

    /// Adds the models' keys, however short. A server may quote one in an error, and a program may print its
    /// environment.
    pub(super) fn add_model_keys(&self, secrets: &mut Secrets) {
        for (name, key) in self.models.keys() {
            if !self.host.grants.env.iter().any(|open| open == name) {
                secrets.add(name, key.as_bytes());
            }
        }
    }

    /// The secrets noted so far.
    pub(super) fn secrets(&self) -> Secrets {
        self.shared.secrets.lock().clone()
    }

    fn note_secret(&self, name: &str, bytes_min: usize) {
        if let Some(value) = std::env::var_os(name)
            && value.len() >= bytes_min
            && !self.is_shared(name, &value)
        {
            self.shared.secrets.lock().add(name, value.as_encoded_bytes());
        }
    }
}

impl Execution {
    /// Hides the secrets in the job's output, and records where, so that no expression reads those places.
    pub(super) fn hide_output(&mut self, output: Value) -> Value {
        let mut masked = Map::new();
        self.secrets.locate(&output, "/output", &mut masked);
        if masked.is_empty() {
            return output;
        }
        if let Some(Value::Object(earlier)) = self.record.audit.remove(MASKED) {
            masked.extend(earlier);
        }
        self.record.audit.insert(MASKED.into(), masked.into());
        self.secrets.hide_value(output)
    }
}

impl Secrets {
    /// Adds a value as it is, line by line, and as JSON and XML write it.
    pub(super) fn add(&mut self, name: &str, value: &[u8]) {
        if self.0.iter().any(|(_, spelling)| spelling == value) {
            return;
        }
        let mut spellings = vec![value.to_vec()];
        spellings.extend(value.split(|byte| *byte == b'\n').map(|line| line.trim_ascii().to_vec()));
        if let Ok(text) = str::from_utf8(value) {
            let quoted = Value::from(text).to_string();
            spellings.push(quoted[1..quoted.len() - 1].into());
            spellings.push(quick_xml::escape::escape(text).as_bytes().into());
            spellings.push(quick_xml::escape::partial_escape(text).as_bytes().into());
        }
        spellings.retain(|spelling| spelling.len() >= SECRET_BYTES_MIN);
        let known = Arc::make_mut(&mut self.0);
        known.extend(spellings.into_iter().map(|spelling| (name.to_owned(), spelling)));
        known.sort_by(|(_, a), (_, b)| b.len().cmp(&a.len()).then(a.cmp(b)));
        known.dedup_by(|(_, a), (_, b)| a == b);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn hide(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for (name, spelling) in self.0.iter() {
            let mut hidden = Vec::new();
            let mut copied = 0;
            for start in memmem::find_iter(&bytes, spelling) {
                hidden.extend_from_slice(&bytes[copied..start]);
                hidden.extend(format!("[secret {name}]").bytes());
                copied = start + spelling.len();
            }
            bytes.splice(..copied, hidden);
        }
        bytes
    }

    pub(super) fn hide_text(&self, text: String) -> String {
        String::from_utf8_lossy(&self.hide(text.into_bytes())).into_owned()
    }

    /// Works on the parsed value, so that no way of escaping a secret gets it through.
    pub(super) fn hide_value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.hide_text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.hide_value(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (self.hide_text(key), self.hide_value(field))).collect()
            }
            Value::Number(ref number) if self.found_in(number.to_string().as_bytes()).is_some() => {
                self.hide_text(number.to_string()).into()
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => value,
        }
    }

    /// Also drops enough around a cut that no half of a secret is left.
    pub(super) fn hide_capture(&self, capture: Capture) -> Vec<u8> {
        let margin = self.longest_bytes();
        self.hide(capture.into_bytes_with(|head, tail| {
            *head = self.hide(std::mem::take(head));
            *tail = self.hide(std::mem::take(tail));
            head.truncate(head.len().saturating_sub(margin));
            tail.drain(..margin.min(tail.len()));
        }))
    }

    /// The name of a secret that `bytes` hold.
    pub(super) fn found_in(&self, bytes: &[u8]) -> Option<&str> {
        self.0.iter().find(|(_, spelling)| memmem::find(bytes, spelling).is_some()).map(|(name, _)| &**name)
    }

    /// The name of a secret that `value` holds.
    fn found_in_value(&self, value: &Value) -> Option<&str> {
        match value {
            _ if self.is_empty() => None,
            Value::String(text) => self.found_in(text.as_bytes()),
            Value::Array(items) => items.iter().find_map(|item| self.found_in_value(item)),
            Value::Object(fields) => fields.iter().find_map(|(key, field)| {
                self.found_in(key.as_bytes()).or_else(|| self.found_in_value(field))
            }),
            Value::Number(number) => self.found_in(number.to_string().as_bytes()),
            Value::Null | Value::Bool(_) => None,
        }
    }

    /// Adds to `masked` each place in `value` that holds a secret, as a JSON Pointer with the secret's name.
    /// `value` is itself at `pointer`. A list counts as one place, and so does an object with many fields.
    fn locate(&self, value: &Value, pointer: &str, masked: &mut Map<String, Value>) {
        let Some(name) = self.found_in_value(value) else { return };
        let is_plain_key =
            |key: &String| !key.contains(['/', '~']) && self.found_in(key.as_bytes()).is_none();
        match value.as_object() {
            Some(fields) if masked.len() + fields.len() <= PLACES_MAX && fields.keys().all(is_plain_key) => {
                for (key, field) in fields {
                    self.locate(field, &format!("{pointer}/{key}"), masked);
                }
            }
            _ => drop(masked.insert(pointer.to_owned(), name.into())),
        }
    }

    pub(super) fn found_in_stream(&self, mut stream: impl Read) -> io::Result<Option<&str>> {
        let mut window = Vec::new();
        while stream.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            if let Some(name) = self.found_in(&window) {
                return Ok(Some(name));
            }
            window.drain(..window.len().saturating_sub(self.longest_bytes()));
        }
        Ok(None)
    }

    /// How much of the start of a stream can be masked now, whatever follows `bytes`.
    pub(super) fn settled_bytes(&self, bytes: &[u8]) -> usize {
        let spellings = || self.0.iter().map(|(_, spelling)| spelling);
        let begins_one = |start: &usize| {
            let rest = &bytes[*start..];
            spellings().any(|spelling| spelling.len() > rest.len() && spelling.starts_with(rest))
        };
        let mut starts = bytes.len().saturating_sub(self.longest_bytes())..bytes.len();
        let mut settled = starts.find(begins_one).unwrap_or(bytes.len());
        // A whole secret may reach into the part that has to wait, and must not be cut in two.
        loop {
            let crossing = spellings().filter_map(|spelling| {
                let found = memmem::find_iter(bytes, spelling).take_while(|start| *start < settled).last();
                found.filter(|start| start + spelling.len() > settled)
            });
            match crossing.min() {
                Some(start) => settled = start,
                None => return settled,
            }
        }
    }

    pub(super) fn longest_bytes(&self) -> usize {
        self.0.first().map_or(0, |(_, spelling)| spelling.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_survives_a_cut_in_a_log() {
        let mut secrets = Secrets::default();
        secrets.add("TOKEN", b"ZZZZZZZZZZ");
        for limit_bytes in 0..80 {
            let mut capture = Capture::new(limit_bytes);
            capture.push("..ZZZZZZZZZZ...".repeat(5).as_bytes());
            assert!(!secrets.hide_capture(capture).contains(&b'Z'), "with {limit_bytes} bytes");
        }
    }

    #[test]
    fn a_secret_is_found_across_two_reads_of_a_file() {
        let mut secrets = Secrets::default();
        secrets.add("TOKEN", b"opensesame");
        let file = [vec![0; (1 << 20) - 4], b"opensesame".to_vec()].concat();
        assert_eq!(secrets.found_in_stream(&file[..]).unwrap(), Some("TOKEN"));
    }
}
