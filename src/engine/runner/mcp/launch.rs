//! Starts an MCP server's program, confined as a command is, or reaches its address. It also says why that failed.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rmcp::model::Tool;

use crate::contract::{Env, Span};
use crate::engine::Host;
use crate::engine::mcp::{Endpoint, McpServer, Session, SessionError};
use crate::engine::runner::confine::{self, CommandAccess, Withheld};
use crate::engine::runner::host_paths::{locate, require_unprotected};
use crate::engine::runner::process::{Process, ProcessExit};
use crate::engine::runner::{Executor, FreshFolder, Secrets, Site, environment, offload};
use crate::ledger::opens_database;
use crate::{Code, Error, Result};

/// How much of a server's own words a message quotes.
const QUOTED_CHARS_MAX: usize = 400;
/// How many of the last lines of its standard error a message quotes. A stack trace follows its cause.
const QUOTED_LINES_MAX: usize = 20;

/// A session with a server, and what it was started from.
pub(super) struct RunningServer {
    pub name: String,
    pub settings: McpServer,
    pub site: Arc<Site>,
    pub session: Session,
    /// The program's home and temporary folder.
    home: Option<FreshFolder>,
}

/// Why a server gave no result.
#[derive(Clone)]
pub(super) enum Fault {
    /// The host cannot give the server what its settings ask for.
    Launch(Error),
    StartTimeout(Span),
    Session(SessionError),
    /// The tool is gone, or its definition is not the pinned one.
    Changed,
    CallTimeout,
    Cancelled,
}

/// How a server's program ended, or why it never started.
pub(super) type Ending = Option<io::Result<ProcessExit>>;

impl RunningServer {
    /// A server that is yet to be started.
    pub fn new(name: &str, settings: &McpServer, site: &Arc<Site>) -> Self {
        Self {
            name: name.to_owned(),
            settings: settings.clone(),
            site: site.clone(),
            session: Session::default(),
            home: None,
        }
    }

    pub async fn start(&mut self, executor: &Arc<Executor>) -> Result<(), Fault> {
        let endpoint = self.endpoint(executor).await.map_err(Fault::Launch)?;
        in_time(self.settings.start_timeout(), self.session.connect(endpoint)).await
    }

    pub fn is_open(&self) -> bool {
        self.session.is_open()
    }

    pub async fn tools(&self) -> Result<Vec<Tool>, Fault> {
        in_time(self.settings.start_timeout(), self.session.tools()).await
    }

    /// Returns once the server's processes and its home are gone.
    pub async fn close(self) -> Ending {
        let ending = self.session.close().await;
        if let Some(home) = self.home {
            // If no thread is to be had, the folder is removed here instead.
            _ = offload(move || drop(home)).await;
        }
        ending
    }

    pub async fn endpoint(&mut self, executor: &Arc<Executor>) -> Result<Endpoint> {
        if let Some(url) = self.settings.address()? {
            let key = self.settings.key_env.as_deref().map(host_variable).transpose()?;
            let key = key.map(|key| key.to_string_lossy().trim().to_owned());
            let client = executor.shared.mcp_servers.clients.to(&url).await?.clone();
            return Ok(Endpoint::Http { client, url, key, bytes_max: executor.host.limits.output_bytes });
        }
        let executor = executor.clone();
        let settings = self.settings.clone();
        let site =
            Site { unconfined: self.site.unconfined || settings.unconfined, ..Site::clone(&self.site) };
        let preparing = offload(move || {
            let home = executor.fresh_folder()?;
            Ok::<_, Error>((executor.server_process(&settings, &site, &home.path)?, home))
        });
        let (process, home) = preparing.await??;
        self.home = Some(home);
        Ok(Endpoint::Program(Box::new(process)))
    }
}

impl Executor {
    fn server_process(&self, settings: &McpServer, site: &Site, home: &Path) -> Result<Process> {
        confine::require(site, settings.lacks_network()).map_err(|error| match site.unconfined {
            true => error,
            false => {
                error.with_hint("if you trust the server with all your files, give it `unconfined: true`")
            }
        })?;
        let workspace = site.workspace.to_string_lossy();
        let render = |text: &String| McpServer::render(text, &workspace);
        let mut process = Process {
            argv: settings.run.iter().map(|word| render(word).map(OsString::from)).collect::<Result<_>>()?,
            env: self.environment(home, !site.unconfined),
            cwd: self.paths.root.clone(),
            stdin: Vec::new(),
            rules: None,
            timeout: None,
            stdout_bytes: self.host.limits.output_bytes,
            stderr_bytes: self.host.limits.log_bytes,
        };
        let unstartable = |cause| {
            let message = format!("cannot start `{}`: {cause}", process.argv[0].display());
            Error::new(Code::McpFailed, message)
                .with_hint(format!("install it, or correct `run` in {}", Host::FILE))
        };
        if !site.unconfined {
            let mut access = CommandAccess {
                home: home.to_owned(),
                lacks_network: settings.lacks_network(),
                ..CommandAccess::default()
            };
            for named in &settings.read {
                access
                    .read
                    .push(self.server_scope(&render(named)?, site).map_err(|error| error.within("read"))?);
            }
            for named in &settings.write {
                access.write.push(
                    self.server_write_scope(&render(named)?, site).map_err(|error| error.within("write"))?,
                );
            }
            // A program that is named by its path may read its own file, wherever that is.
            if process.argv[0].as_encoded_bytes().contains(&b'/') {
                let program = self.paths.root.join(&process.argv[0]).canonicalize().map_err(unstartable)?;
                access.read.push(self.server_scope(&program.to_string_lossy(), site)?);
            }
            let (confinement, sandbox) = self.confine(site, access)?;
            process.env = confinement.environment(std::mem::take(&mut process.env));
            process.rules = Some(sandbox);
        }
        for (name, source) in &settings.env {
            let value = match source {
                Env::Value(text) => render(text)?.into(),
                Env::Host { from } => host_variable(from)?,
            };
            environment::set(&mut process.env, name.into(), value);
        }
        process.find_program().map_err(unstartable)?;
        Ok(process)
    }

    /// Where `named` leads, unless that is missing or protected.
    fn server_scope(&self, named: &str, site: &Site) -> Result<PathBuf> {
        let path = locate(named, &self.paths.root)?;
        if !self.paths.is_in_checkout(&path, site) {
            require_unprotected(&path, &self.paths.protected()?)?;
        }
        if !path.exists() {
            return Err(Error::new(Code::NotGranted, format!("there is no {}", path.display())).with_hint(
                format!("create it, or correct the path, which starts from the folder of {}", Host::FILE),
            ));
        }
        Ok(path)
    }

    fn server_write_scope(&self, named: &str, site: &Site) -> Result<PathBuf> {
        let folder = self.server_scope(named, site)?;
        let Some(Withheld { path, reason }) = self.paths.exposed_by(&folder, site) else { return Ok(folder) };
        let message = format!("`{named}` would let it change {}, which {}", path.display(), reason.text());
        Err(Error::new(Code::NotGranted, message).with_hint("name the folders that the server changes"))
    }
}

impl Fault {
    /// The error for people, and the program's standard error. Neither holds a secret.
    pub fn explain(self, server: &str, ending: Ending, secrets: &Secrets) -> (Error, Vec<u8>) {
        let quote = |text: String| {
            let text = anstream::adapter::strip_str(&secrets.hide_text(text)).to_string();
            format!("{:.QUOTED_CHARS_MAX$}", text.split_whitespace().collect::<Vec<_>>().join(" "))
        };
        let is_closed = matches!(self, Self::Session(SessionError::Closed));
        let mut what = match self {
            Self::Launch(error) => {
                return (error.within(format_args!("the MCP server `{server}`")), Vec::new());
            }
            Self::StartTimeout(timeout) => format!("did not answer within its `start_timeout`, {timeout}"),
            Self::Session(error) => quote(error.to_string()),
            Self::Changed => {
                "has changed or removed the tool since it was pinned, so it was not called".to_owned()
            }
            Self::CallTimeout | Self::Cancelled => "did not answer the call".to_owned(),
        };
        let mut stderr = Vec::new();
        match ending {
            Some(Ok(exit)) => {
                if is_closed {
                    what += &format!(" ({})", exit.status);
                }
                stderr = secrets.hide_capture(exit.stderr);
            }
            Some(Err(cause)) => what = format!("cannot start: {cause}"),
            None => {}
        }
        let complaints = String::from_utf8_lossy(&stderr);
        let lines: Vec<_> = complaints.lines().filter(|line| !line.trim().is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(QUOTED_LINES_MAX)..];
        if !last.is_empty() {
            what += "; its standard error ends:";
            what.extend(last.iter().map(|line| format!("\n  {}", quote((*line).to_owned()))));
        }
        (Error::new(Code::McpFailed, format!("the MCP server `{server}` {what}")), stderr)
    }
}

pub(super) async fn in_time<T>(
    timeout: Span,
    request: impl Future<Output = Result<T, SessionError>>,
) -> Result<T, Fault> {
    let answered =
        tokio::time::timeout(timeout.0, request).await.map_err(|_| Fault::StartTimeout(timeout))?;
    answered.map_err(Fault::Session)
}

fn host_variable(name: &str) -> Result<OsString> {
    if opens_database(name.as_ref()) {
        return Err(Error::new(
            Code::NotGranted,
            format!("it asks for {name}, which opens the ledger's database"),
        )
        .with_hint("give it a token, or a password of its own in another variable"));
    }
    let unset = || Error::new(Code::MissingVariable, format!("the variable {name} is not set on this host"));
    std::env::var_os(name).ok_or_else(unset)
}
