//! Starts the MCP servers that a gateway stands in front of, and keeps their secrets out of what they send.

use std::ffi::OsString;
use std::io::Write;
use std::sync::Arc;

use serde::de::{Deserializer, Visitor};
use serde_json::Value;

use super::launch::{Fault, RunningServer};
use crate::engine::Limits;
use crate::engine::mcp::{Endpoint, HttpServer, Link, McpServer, Session};
use crate::engine::runner::process::{Child, Process};
use crate::engine::runner::secret_like::{is_like_secret, is_secret_name};
use crate::engine::runner::{Runner, Secrets, Site, offload};
use crate::ledger::opens_database;
use crate::value::literals;
use crate::{Code, Error, Result};

/// Hides the secrets that a server was given.
#[derive(Clone, Default)]
pub(crate) struct Mask(Secrets);

/// An MCP server's command as the user typed it. It runs as it would without a gateway: unconfined, in this folder,
/// and with this process's variables, except those that open the ledger.
pub(crate) struct ServerCommand(pub Vec<OsString>);

impl Mask {
    /// `None` if the JSON text holds no secret. Otherwise only the strings and numbers that hold one change.
    ///
    /// Parsing the whole text would round its numbers, drop a repeated key, and fail on some that clients accept.
    pub fn hide_json(&self, text: &str) -> Option<String> {
        let may_hold_secret = |text: &str| text.contains('\\') || self.0.found_in(text.as_bytes()).is_some();
        if self.0.is_empty() || !may_hold_secret(text) {
            return None;
        }
        literals::rewrite(text, |literal| {
            // Only the unescaped string shows a secret in every way that it can be written. A number is its own text.
            let unescaped = serde_json::Deserializer::from_str(literal).deserialize_bytes(Unescaped);
            let plain = unescaped.unwrap_or_else(|_| literal.into());
            self.0.found_in(&plain)?;
            Some(Value::from(String::from_utf8_lossy(&self.0.hide(plain))).to_string())
        })
    }
}

/// Reads a JSON string as bytes, which can hold half a surrogate pair where a `String` cannot.
struct Unescaped;

impl Visitor<'_> for Unescaped {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}

impl Runner {
    /// Starts or reaches one of the host's servers, confined as it is for a run.
    pub(crate) async fn mcp_link(
        &self,
        name: &str,
        settings: &McpServer,
        site: Site,
    ) -> Result<(Link, Mask)> {
        let executor = self.executor();
        let secrets = executor.secrets();
        let mask = Mask(secrets.clone());
        let mut server = RunningServer::new(name, settings, &Arc::new(site));
        let endpoint = server.endpoint(&executor).await;
        let endpoint = endpoint.map_err(|error| Fault::Launch(error).explain(name, None, &secrets).0)?;
        let name = name.to_owned();
        let link = match endpoint {
            Endpoint::Program(process) => {
                let child = process.spawn().map_err(|cause| Error::io("start the MCP server", cause))?;
                link_to_program(child, name, secrets, Some(server))
            }
            Endpoint::Http { client, url, key, bytes_max } => Link::spawn(async move |end| {
                let server = HttpServer { client, url, key, bytes_max, headers: Default::default() };
                let carried = end.carry_http(server).await;
                carried.map_err(|fault| Fault::Session(fault).explain(&name, None, &secrets).0)
            }),
        };
        Ok((link, mask))
    }
}

impl ServerCommand {
    /// Starts the server. Its standard error goes to this process's.
    pub fn link(&self, name: &str) -> Result<(Link, Mask)> {
        let secrets = secrets_in_environment();
        let child = self.process()?.spawn_observed(|_, chunk| _ = std::io::stderr().write_all(chunk));
        let child = child.map_err(|cause| Error::io("start the MCP server", cause))?;
        Ok((link_to_program(child, name.to_owned(), secrets.clone(), None), Mask(secrets)))
    }

    /// Starts the server, lists its tools as JSON text, and ends it again.
    pub async fn tools(&self, name: &str) -> Result<Vec<String>> {
        let endpoint = Endpoint::Program(Box::new(self.process()?));
        let mut session = Session::default();
        let listing = async {
            session.connect(endpoint).await?;
            session.tools().await
        };
        let listed = super::launch::in_time(McpServer::default().start_timeout(), listing).await;
        let ending = session.close().await;
        let mask = Mask(secrets_in_environment());
        let listed = listed.map_err(|fault| fault.explain(name, ending, &mask.0).0)?;
        let texts = listed.iter().map(|tool| crate::value::to_value(tool).to_string());
        Ok(texts.map(|text| mask.hide_json(&text).unwrap_or(text)).collect())
    }

    fn process(&self) -> Result<Process> {
        let opens_ledger = |name: &OsString| name == "JOBLEDGER_TOKEN" || opens_database(name);
        let limits = Limits::default();
        let process = Process {
            argv: self.0.clone(),
            env: std::env::vars_os().filter(|(name, _)| !opens_ledger(name)).collect(),
            cwd: std::env::current_dir().map_err(|cause| Error::io("find the current folder", cause))?,
            stdin: Vec::new(),
            rules: None,
            timeout: None,
            stdout_bytes: limits.output_bytes,
            stderr_bytes: limits.log_bytes,
        };
        process.find_program().map_err(|cause| {
            Error::new(Code::McpFailed, format!("cannot start `{}`: {cause}", self.0[0].display()))
                .with_hint("install it, or correct the command after `--`")
        })?;
        Ok(process)
    }
}

/// `server` holds the program's home, which goes when the program has.
fn link_to_program(child: Child, name: String, secrets: Secrets, server: Option<RunningServer>) -> Link {
    Link::spawn(async move |end| {
        let (carried, exit) = end.carry_lines(child).await;
        if let Some(server) = server {
            offload(move || drop(server)).await?;
        }
        carried.map_err(|fault| Fault::Session(fault).explain(&name, Some(exit), &secrets).0)
    })
}

fn secrets_in_environment() -> Secrets {
    let mut secrets = Secrets::default();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let text = value.to_string_lossy();
        // Nobody chose these variables for the server, and many a plain one has the form of a key.
        let has_password = reqwest::Url::parse(&text).is_ok_and(|url| url.password().is_some());
        if (is_secret_name(&name) || has_password) && is_like_secret([&name, &name], &text) {
            secrets.add(&name, value.as_encoded_bytes());
        }
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_it_is_written_and_all_else_keeps_its_bytes() {
        let mut secrets = Secrets::default();
        secrets.add("KEY", b"tide/s+3cret");
        secrets.add("PIN", b"73910284");
        let mask = Mask(secrets);
        let deep = format!("{}\"@\"{}", "[".repeat(200), "]".repeat(200));
        let long_numbers = r#"{"z": "@", "a": [1e400, 18446744073709551617, 1.50]}"#;
        for text in [long_numbers, r#"{"a":"@","a":1}"#, r#"{"@":"\ud83d"}"#, r#"["\\","@"]"#, &deep] {
            for secret in ["tide/s+3cret", r"tide\/s\u002B3cret"] {
                assert_eq!(
                    mask.hide_json(&text.replace('@', secret)),
                    Some(text.replace('@', "[secret KEY]"))
                );
            }
            assert_eq!(mask.hide_json(text), None);
        }
        assert!(mask.hide_json(r#""tide\/s+3cret\ud83d""#).unwrap().starts_with("\"[secret KEY]"));
        assert_eq!(mask.hide_json("[73910284]").unwrap(), r#"["[secret PIN]"]"#);
    }
}
