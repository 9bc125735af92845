//! A job that a coding agent does. The agent is started and confined as a command is, and is then talked to in the
//! Agent Client Protocol. It works on files itself, inside its sandbox.

mod connection;
mod home;
mod login;
mod permissions;
mod session;
mod task;
mod tokens;
mod transcript;
mod usage;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::schema::ContentBlock;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::collect::OutputFolders;
use super::command::{Folders, feedback, make_write_scopes};
use super::preflight::Scopes;
use super::process::{Child, Process, ProcessExit};
use super::secrets::Secrets;
use super::{Execution, Executor, Finished, RunnerState, host_paths, offload, outage, resources};
use crate::Result;
use crate::contract::{Capability, Failure, Program};
use crate::engine::agents::{self, AgentRung};
use crate::engine::{Agent, Calls};
use crate::value::from_value;
use connection::Connection;
use home::{Home, SessionNote};
use login::Login;
use permissions::Permissions;
use session::{Clock, Session};
use task::Task;
pub(super) use task::prompt_for;
use transcript::Transcript;
use usage::Spending;

/// How much of a line of the agent's a failure quotes.
const QUOTED_CHARS_MAX: usize = 200;
/// A failure's message holds what the agent said, which may be of any length.
const MESSAGE_CHARS_MAX: usize = 2000;
/// The name under which the secrets of a login are masked.
const LOGIN: &str = "login";

/// What an agent's job needs of its run.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct AgentContext {
    /// The step and its item, whose jobs share a session.
    pub step: Arc<str>,
    pub item: usize,
    /// Makes the jobs of its requests for permission.
    pub calls: Calls,
    /// Whether the run's budget is in dollars, so that the agent's cost must be known.
    pub needs_cost: bool,
}

/// What a job has ready before its agent starts.
struct Prepared {
    name: String,
    agent: Agent,
    calls: Calls,
    task: Task,
    folders: Folders,
    home: SharedHome,
    earlier: Option<SessionNote>,
}

/// An agent's home and login, for use on a job thread.
#[derive(Clone)]
struct SharedHome(Arc<HomeInUse>);

struct HomeInUse {
    runner: Arc<RunnerState>,
    home: Home,
    login: Mutex<Login>,
}

impl Execution {
    pub(super) async fn run_agent(mut self, cancel: &CancellationToken) -> Result<Finished, Failure> {
        let preparing = offload(move || {
            let prepared = self.executor.admit(&self.work).map(|scopes| self.prepare_agent(scopes));
            (self, prepared)
        });
        let (mut execution, prepared) = preparing.await?;
        let (prepared, process) = match prepared {
            Ok(Ok(prepared)) => prepared,
            Ok(Err(failure)) => return Ok(execution.close(Err(failure))),
            Err(refusal) => {
                return Ok(Finished {
                    refusal: Some(refusal.clone()),
                    ..execution.close(Err(refusal.into()))
                });
            }
        };
        let places = OutputFolders::new(prepared.folders.roots(), []);
        let output = execution.talk(&prepared, process, cancel).await.map_err(|failure| {
            let message = execution.secrets.hide_text(failure.message);
            Failure { message: format!("agent {}: {message:.MESSAGE_CHARS_MAX$}", prepared.name), ..failure }
        });
        let closing = offload(move || {
            let result = output.and_then(|output| execution.collect(output, &places));
            if result.is_err() && execution.outcome.files.is_empty() {
                // The files that it wrote are kept, for whoever redoes the work.
                _ = execution.keep_files(&places);
            }
            drop(prepared);
            execution.close(result)
        });
        Ok(closing.await?)
    }

    fn prepare_agent(&mut self, mut scopes: Scopes) -> Result<(Prepared, Process), Failure> {
        let context = self.work.agent.clone().ok_or_else(|| outage("an agent works only in a run"))?;
        let name = self.agent_name()?;
        let agent = agents::find(&self.executor.host.agents, &name)?.clone();
        self.record.audit.insert("agent".into(), name.as_str().into());

        make_write_scopes(&scopes)?;
        let mut folders = self.folders()?;
        let task = Task::of(&self.work, &folders.job)?;
        let home = Home::open(&self.executor.shared.ledger, &self.work.run_id, &context, &name)?;
        let earlier = home.session();
        let login = Mutex::new(self.executor.admitted_login(&agent)?);
        let home = SharedHome(Arc::new(HomeInUse { runner: self.executor.shared.clone(), home, login }));
        let command = self.executor.agent_command(&agent, &self.work.capability, &mut scopes.read)?;
        self.work.capability = Arc::new(command);
        // An agent that is not confined has the user's own home, as a command then has.
        if !self.work.site.unconfined {
            home.0.login.lock().copy_to(&home.0.home.path)?;
            folders.home = Some(home.0.home.path.clone());
        }
        let process = self.process(&folders, scopes)?;
        // The session keeps the time, since it does not count the waits for approval.
        let process = Process { timeout: None, ..process };

        self.secrets = self.executor.with_given(self.executor.secrets(), &self.work.capability);
        self.executor.add_model_keys(&mut self.secrets);
        for (_, name, value) in self.executor.given_to(&self.work.capability) {
            self.live.hide(name, value.as_encoded_bytes());
        }
        home.hide_login(&mut self.secrets);
        Ok((Prepared { name, agent, calls: context.calls, task, folders, home, earlier }, process))
    }

    /// The agent that the run's lineup chose, or else the step's own.
    fn agent_name(&self) -> Result<String> {
        let Some(rung) = self.work.contract.settings.get("agent") else {
            return Ok(self.work.capability.agent.clone().unwrap_or_default());
        };
        Ok(from_value::<AgentRung>(rung).map_err(|error| error.within("/settings/agent"))?.agent)
    }

    /// Starts the agent and has it do the task. When this returns, none of its processes is left.
    async fn talk(
        &mut self,
        prepared: &Prepared,
        process: Process,
        cancel: &CancellationToken,
    ) -> Result<Value, Failure> {
        let Prepared { name, agent, calls, task, folders, home, earlier } = prepared;
        let program = process.argv[0].clone();
        let cwd = process.cwd.clone();
        let output_bytes = process.stdout_bytes;
        let live = self.live.clone();
        let spawned = process.spawn_observed(move |channel, bytes| live.write(channel, bytes));
        let Child { input, output, process } =
            spawned.map_err(|cause| resources::explain("start the agent", &cause))?;
        let connection = Connection::open(input, output, output_bytes).await;

        let job_id = self.work.contract.job_id.clone();
        let mut session = Session {
            connection: connection.ok_or_else(|| outage("cannot connect to it"))?,
            permissions: Permissions::new(calls, &job_id, name, agent),
            transcript: Transcript::new(self.live.clone(), self.executor.host.limits.log_bytes),
            spending: Spending::new(agent.price),
            home: home.clone(),
            live: self.live.clone(),
            secrets: self.secrets.clone(),
            cancel,
            clock: Clock::start(self.timeout()),
            output_bytes,
            id: None,
            is_continued: false,
            needs_cost: self.work.agent.as_ref().is_some_and(|context| context.needs_cost),
            turns: 0,
        };
        let result = match session.open(agent, &cwd, earlier.clone()).await {
            Ok(()) => task.give_to(&mut session).await,
            Err(failure) => Err(failure),
        };

        let note = session.note();
        let Session { connection, permissions, transcript, spending, secrets, is_continued, .. } = session;
        drop(connection);
        let exit = process.finish().await;
        permissions.close().await;
        let saved = home.save(note).await;
        self.secrets = secrets;
        home.hide_login(&mut self.secrets);
        self.record.audit.extend(spending.audit());
        if is_continued {
            self.record.audit.insert("continued".into(), true.into());
        }
        self.record.logs.extend(transcript.into_logs(&self.secrets));
        match exit {
            Ok(exit) => self.with_exit(result, exit).and_then(|output| Ok(saved.map(|()| output)?)),
            Err(cause) => Err(self.agent_not_started(&program, &cause, folders)),
        }
    }

    /// Keeps what the agent wrote on standard error. A failure of the machinery gets the end of that, which is
    /// usually its cause.
    fn with_exit(&mut self, result: Result<Value, Failure>, exit: ProcessExit) -> Result<Value, Failure> {
        let stderr = self.secrets.hide_capture(exit.stderr);
        let result = result.map_err(|mut failure| {
            if failure.machinery && exit.status.code().is_some_and(|code| code != 0) {
                failure.message += &format!(", with {}", exit.status);
                failure = self.explain(failure, exit.status, &[], &stderr);
            }
            let reply = self.record.logs.get("reply").map_or(&[][..], Vec::as_slice);
            Failure { log: feedback([reply, &stderr]), ..failure }
        });
        if !stderr.is_empty() {
            self.record.logs.insert("stderr".into(), stderr);
        }
        result
    }

    fn agent_not_started(&self, program: &std::ffi::OsStr, cause: &io::Error, folders: &Folders) -> Failure {
        let mut failure = Failure { machinery: true, ..self.explain_unstarted(program, cause, folders) };
        if cause.kind() == io::ErrorKind::NotFound {
            failure.message += " (install it, or correct `run` in jobledger.yaml)";
        }
        failure
    }
}

impl Executor {
    /// Hides the agents' logins in every job, since an agent can leave one where another step prints it.
    pub(super) fn note_logins(&self) {
        // A login that cannot be read fails its own agent's job.
        for login in self.host.agents.values().flat_map(Login::find) {
            for secret in login.secrets() {
                self.shared.secrets.lock().add(LOGIN, secret.as_bytes());
            }
        }
    }

    /// The agent's login, unless it takes in something that no step may read.
    fn admitted_login(&self, agent: &Agent) -> Result<Login> {
        let login = Login::find(agent)?;
        let protected = self.paths.protected()?;
        for original in login.originals() {
            let real = host_paths::resolve(original)?;
            host_paths::require_unprotected(&real, &protected).map_err(|error| error.within("login"))?;
        }
        Ok(login)
    }

    /// The step as a command that starts `agent`. The paths that `run` names are added to `read`.
    fn agent_command(&self, agent: &Agent, step: &Capability, read: &mut Vec<PathBuf>) -> Result<Capability> {
        let mut argv = agent.run.clone();
        for (index, word) in argv.iter_mut().enumerate() {
            let is_path = ["./", "../", "~/"].iter().any(|start| word.starts_with(start));
            if is_path || index == 0 && word.contains('/') {
                // The word keeps its links, by which a program such as Python finds its environment.
                let path = host_paths::expand(word, &self.paths.root);
                let real = host_paths::resolve(&path)?;
                host_paths::require_unprotected(&real, &self.paths.protected()?)?;
                read.extend(Some(real).filter(|real| real.exists()));
                *word = path.components().collect::<PathBuf>().to_string_lossy().into_owned();
            }
        }
        let mut command =
            Capability { run: Some(Program::Argv(argv)), prompt: None, agent: None, ..step.clone() };
        command.env.extend(agent.env.clone());
        Ok(command)
    }
}

impl SharedHome {
    /// Passes on a refreshed login, and notes the session.
    async fn save(&self, note: Option<SessionNote>) -> Result<()> {
        let used = self.0.clone();
        offload(move || {
            used.login.lock().sync(&used.home.path);
            if let Some(note) = note {
                used.home.note_session(&note);
            }
        })
        .await
    }

    /// Live output and other jobs go by the runner's secrets, and this job's results by `secrets`.
    fn hide_login(&self, secrets: &mut Secrets) {
        for secret in self.0.login.lock().secrets() {
            self.0.runner.secrets.lock().add(LOGIN, secret.as_bytes());
            secrets.add(LOGIN, secret.as_bytes());
        }
    }
}

/// Takes the login's secrets out of the home again, also when the job is dropped halfway.
impl Drop for HomeInUse {
    fn drop(&mut self) {
        let login = self.login.get_mut();
        login.sync(&self.home.path);
        login.remove_secrets_from(&self.home.path);
    }
}

fn text_of(content: &ContentBlock) -> Option<&str> {
    match content {
        ContentBlock::Text(content) => Some(&content.text),
        _ => None,
    }
}
