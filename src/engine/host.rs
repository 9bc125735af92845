//! `jobledger.yaml`: what this machine grants to steps, and the limits that it sets on them.
//!
//! Nothing in a contract or a workflow widens either.

use std::{collections::BTreeMap, ffi::OsString, fs, io, num::NonZeroUsize, path::Path, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mcp::{McpServer, check_servers};
use super::model::{Lineup, Model, Models, Provider};
use super::notify::{Receiver, check_settings};
use super::runner::{process::Process, resources::job_capacity};
use super::{Agent, Retention};
use crate::contract::Span;
use crate::error::nearest;
use crate::ledger::opens_database;
use crate::value::{VALUE_BYTES_MAX, pointer};
use crate::workflow::{Checked, Excerpt, Problem, read_settings};
use crate::{Code, Error, Result};

const HOST_JOBS_DEFAULT: usize = 512;
const STDERR_BYTES_MAX: usize = 64 << 10;

/// The host's settings. Every one is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Host {
    /// The workspace of runs that name none, such as a server's: absolute, under `~/`, or relative to this
    /// file. By default it is the folder that holds this file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    pub grants: Grants,
    /// Files and folders that confined commands cannot read, besides jobledger's own keys: absolute,
    /// under `~/`, or relative to this file. Each must exist.
    pub hidden: Vec<String>,
    pub limits: Limits,
    /// The models that steps may call, by name.
    pub models: BTreeMap<String, Model>,
    /// The coding agents that steps may name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agents: BTreeMap<String, Agent>,
    /// Which step uses which models or agents. A run that names no lineup uses `default`.
    pub lineups: BTreeMap<String, Lineup>,
    /// The MCP servers whose tools steps may offer to a model, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp: BTreeMap<String, McpServer>,
    /// Who is told when something waits for a person, or a run ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Receiver>,
    /// The address at which people open the server's console. Notifications link to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_url: Option<String>,
    /// The ages at which a server prunes closed runs and jobs. Without this it prunes nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
}

/// What steps may use beyond their job folder and the workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Grants {
    /// Files and folders that every command may read: absolute, under `~/`, or relative to this file.
    pub read: Vec<String>,
    /// Folders outside the workspace that a `write_scope` may name: absolute, under `~/`, or relative
    /// to this file.
    pub write: Vec<String>,
    /// Variables of the host that every command receives. They are not treated as secrets.
    pub env: Vec<String>,
    /// The only variables that a step may ask for with `from`. Without this list it may ask for any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<Vec<String>>,
}

/// Bounds on what a job may use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The jobs of one run that may work at once.
    pub jobs: NonZeroUsize,
    /// The commands and model calls that may work at once on this host, across all runs. By default 512.
    /// It is lowered to what the limits on open files and processes allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_jobs: Option<NonZeroUsize>,
    /// The timeout of a step that names none.
    pub timeout: Span,
    /// The longest timeout that a step may ask for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_max: Option<Span>,
    /// The most that a command may print on standard output.
    pub output_bytes: usize,
    /// The most that is kept of one log. A longer one loses its middle.
    pub log_bytes: usize,
    /// The largest file or folder that a job may produce.
    pub file_bytes: u64,
}

impl Host {
    /// The name of the settings file, which sits beside `.jobledger`.
    pub const FILE: &str = "jobledger.yaml";

    /// Reads the settings in the folder `root`, or gives the defaults if it has none.
    pub fn load(root: &Path) -> Result<Self> {
        let path = root.join(Self::FILE);
        match fs::read(&path) {
            Ok(bytes) => {
                let host = Self::read(&bytes, &path).into_result()?;
                check_settings(&host).map_err(|error| error.within(Self::FILE))?;
                check_servers(&host).map_err(|error| error.within(Self::FILE))?;
                if let Some(retention) = &host.retention {
                    retention.check().map_err(|error| error.within(Self::FILE))?;
                }
                Ok(host)
            }
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::io(format_args!("read {}", path.display()), cause))
            }
            // Passing over it would drop its limits, and its list of secrets, without a word.
            Err(_) if path.with_extension("yml").exists() => Err(Error::new(
                Code::BadInput,
                format!("{} is not read", path.with_extension("yml").display()),
            )
            .with_hint(format!("rename it to {}", Self::FILE))),
            Err(_) => Ok(Self::default()),
        }
    }

    /// Its models, agents and lineups, checked.
    pub(crate) fn models(&self) -> Result<Models> {
        Models::of(self).map_err(|error| error.within(Self::FILE))
    }

    /// The variables that hold the addresses and the secrets of `notify`. No step gets them.
    pub(crate) fn notify_variables(&self) -> impl Iterator<Item = &str> {
        self.notify.iter().flat_map(Receiver::variables)
    }

    pub(super) fn read(bytes: &[u8], path: &Path) -> Checked<Self> {
        let mut checked = read_settings::<Self>(bytes, path);
        for problem in &mut checked.problems {
            if let Some(advice) = advice(problem) {
                problem.hint = advice.to_owned();
            }
            // People do paste keys into this file, and errors end up in logs.
            if problem.path.starts_with("/notify") && problem.message.contains("://") {
                problem.message = "an address belongs under a receiver's `url`".to_owned();
                problem.hint = "write `notify: [{url: ADDRESS}]`".to_owned();
            }
            if let Some(excerpt) = &mut problem.excerpt {
                excerpt.source = Default::default();
                excerpt.marked = Default::default();
            }
        }
        checked
    }
}

/// A program that the settings name, to be run in `folder`. It is trusted as the user is: unconfined, with the
/// whole environment. A path to it stays relative to `folder` if the working folder is changed.
pub(super) fn host_program(run: &[String], folder: &Path) -> Process {
    let mut argv: Vec<OsString> = run.iter().map(OsString::from).collect();
    if let Some(program) = run.first()
        && program.contains('/')
    {
        argv[0] = folder.join(program).into();
    }
    Process {
        argv,
        env: std::env::vars_os().filter(|(name, _)| !opens_database(name)).collect(),
        cwd: folder.to_owned(),
        stdin: Vec::new(),
        rules: None,
        timeout: None,
        stdout_bytes: VALUE_BYTES_MAX,
        stderr_bytes: STDERR_BYTES_MAX,
    }
}

/// Whether a setting that should name an environment variable can do so, rather than hold its value.
pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// How to say here what other tools' settings say in another way.
fn advice(problem: &Problem) -> Option<&'static str> {
    Some(match pointer::segments(&problem.path).collect::<Vec<_>>()[..] {
        ["models", _, "api_key" | "key" | "token"] => {
            "keep the key in an environment variable, and name that with `key_env`"
        }
        ["models", _, "model" | "name"] => "the provider's name for the model is `id`",
        ["models", _, "temperature" | "top_p" | "seed"] => "put it under `options`",
        ["models", _, "provider"] if !is_misspelt_provider(problem) => {
            "write anthropic, claude_cli, command or openai; with a `url`, the last serves Ollama and the like"
        }
        ["agents", _, "run" | "command" | "args"] => "write `run: [PROGRAM, ARGUMENT]`",
        ["mcp", _, "command" | "args" | "run"] => {
            "write the program and its arguments as one list, as in `run: [PROGRAM, ARGUMENT]`"
        }
        ["mcp", _, "headers" | "api_key" | "key" | "token"] => {
            "keep the token in an environment variable, and name that with `key_env`"
        }
        ["mcp", _, "read_scope" | "write_scope"] => "a server's folders go under `read` and `write`",
        ["mcpServers" | "mcp_servers"] => "write `mcp: {NAME: {run: [PROGRAM, ARGUMENT]}}`",
        ["notify", _, "url"] => "write the address, or `{from: VARIABLE}`",
        ["notify", _, "run"] => "write the program and its arguments as a list, as in `[sh, -c, SCRIPT]`",
        ["notify", _, "secret"] => "write `{from: VARIABLE}`",
        ["prune"] | ["retention"] | ["retention", "0"] => "write `retention: {older_than: 90d}`",
        ["retention", "workflow"] => "give a workflow its own age as `workflows: {NAME: 7d}`",
        ["lineups", _] | ["lineups", _, "0"] => "write a lineup as `NAME: {models: [first, second]}`",
        _ => return None,
    })
}

/// Whether the offending word is a slip away from a provider's name, which the usual hint then suggests.
fn is_misspelt_provider(problem: &Problem) -> bool {
    let Some(Excerpt { source, marked: [start, end], .. }) = &problem.excerpt else { return false };
    let word = source.get(*start..*end).unwrap_or_default();
    nearest(word, Provider::ALL.iter().map(|provider| provider.name())).is_some()
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            jobs: const { NonZeroUsize::new(16).unwrap() },
            host_jobs: None,
            timeout: Span(Duration::from_secs(30 * 60)),
            timeout_max: None,
            output_bytes: 32 << 20,
            log_bytes: 4 << 20,
            file_bytes: 4 << 30,
        }
    }
}

impl Limits {
    /// How many commands and model calls may work at once on this host. Functions do not count.
    pub fn host_jobs(&self) -> usize {
        self.host_jobs.map_or(HOST_JOBS_DEFAULT, NonZeroUsize::get).min(job_capacity())
    }

    /// The time that a step has, given what it asked for.
    pub(crate) fn timeout_for(&self, asked: Option<Span>) -> Span {
        let wanted = asked.unwrap_or(self.timeout);
        self.timeout_max.map_or(wanted, |longest| wanted.min(longest))
    }
}
