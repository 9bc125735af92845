//! A job that is a command: what it is given, and how its end is judged.

use std::{ffi::OsStr, fs, io, os::unix::process::ExitStatusExt, path::PathBuf, process::ExitStatus};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::collect::OutputFolders;
use super::confine::CommandAccess;
use super::folder::{JobFolder, restore};
use super::invocation::{Invocation, LaidOutJob, Variable};
use super::preflight::Scopes;
use super::process::{Capture, ControlSocket, Process, ProcessExit};
use super::{Execution, Finished, FreshFolder};
use super::{cancelled, confine, environment, failed, outage, resources, script, timed_out};
use crate::contract::{Capability, Env, Failure, Program};
use crate::engine::Host;
use crate::value::{decode, parse_json};
use crate::workflow::run::Edition;
use crate::{Code, Error, Result};

/// How much of each log a failure carries, as feedback.
const FEEDBACK_BYTES: usize = 4 << 10;
const COMPLAINT_CHARS_MAX: usize = 200;
/// `EX_TEMPFAIL`, by which a command says that the machinery failed rather than the work.
const OUTAGE: i32 = 75;
/// The shell's exit status for a program that it finds and cannot start.
const NOT_STARTED: i32 = 126;
/// The shell's exit status for a program that it cannot find.
const NOT_FOUND: i32 = 127;
/// The shell's exit status for a program that SIGPIPE ended.
const BROKEN_PIPE: i32 = 128 + libc::SIGPIPE;

const FRESH_FOLDER: &str = " (a job starts in a fresh folder with only its input files; name scripts under `assets`, or set `workdir`)";

/// The folders of one command, which last until its files are stored.
pub(super) struct Folders {
    pub job: JobFolder,
    /// A home that outlasts the job. Without one, the temporary folder serves.
    pub home: Option<PathBuf>,
    temporary: FreshFolder,
    assets: Option<FreshFolder>,
    workdir: Option<PathBuf>,
}

impl Folders {
    /// Where the job may leave its files.
    pub fn roots(&self) -> Vec<PathBuf> {
        [self.job.path().to_owned()].into_iter().chain(self.workdir.clone()).collect()
    }
}

impl Execution {
    pub(super) async fn run_command(mut self, cancel: &CancellationToken) -> Result<Finished, Failure> {
        let stop = cancel.clone();
        let work = move |control| match self.executor.admit(&self.work) {
            Ok(scopes) => {
                let result = self.command(scopes, control, &stop);
                self.close(result)
            }
            Err(refusal) => Finished { refusal: Some(refusal.clone()), ..self.close(Err(refusal.into())) },
        };
        let control =
            ControlSocket::new().map_err(|cause| resources::explain("start the command", &cause))?;
        Ok(control.run_cancellable(cancel, work).await?)
    }

    fn command(
        &mut self,
        scopes: Scopes,
        control: ControlSocket,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        make_write_scopes(&scopes)?;
        let folders = self.folders()?;
        let process = self.process(&folders, scopes)?;
        let places = OutputFolders::new(folders.roots(), self.work.capability.reports.values());
        if cancel.is_cancelled() {
            return Err(cancelled());
        }

        let assets = folders.assets.as_ref().map(|assets| &*assets.path);
        let unrunnable = script::unrunnable(&process.argv, &process.cwd, assets);
        if let Some(script) = unrunnable.iter().find(|script| script.is_for_shell && script.is_started) {
            return Err(failed(&script.message));
        }

        let program = process.argv[0].clone();
        self.live.watch_audit_file(&folders.temporary.path);
        let observer = |channel, bytes: &[u8]| self.live.write(channel, bytes);
        let result = match process.run_on_observed(control, || folders.temporary.make_spares(), observer) {
            Ok(exit) => {
                // The folders are reused only if no process can still write in them. A command that could
                // kill its keeper might have left one behind.
                let left_no_process =
                    exit.status.code().is_some() && self.confinement.is_some() && confine::guards_signals();
                let result = self.judge(exit, &places, cancel);
                if left_no_process {
                    folders.temporary.hand_back();
                    folders.job.hand_back();
                }
                result
            }
            Err(cause) => Err(self.explain_unstarted(&program, &cause, &folders)),
        };
        result.map_err(|mut failure| {
            for script in unrunnable {
                failure.message += &format!(" ({})", script.message);
            }
            failure
        })
    }

    /// Why a program could not be started, and what the sandbox has to do with that.
    pub(super) fn explain_unstarted(&self, program: &OsStr, cause: &io::Error, folders: &Folders) -> Failure {
        let mut failure = not_started(program, cause, folders);
        if cause.kind() == io::ErrorKind::PermissionDenied
            && let Some(confinement) = &self.confinement
        {
            let diagnosis = confinement.diagnosis(&self.executor, &self.work.site, "", true);
            failure.message += &format!(" ({})", diagnosis.advice_on_program(&program.to_string_lossy()));
        }
        failure
    }

    pub(super) fn folders(&self) -> Result<Folders, Failure> {
        let executor = &self.executor;
        let capability = &self.work.capability;
        let assets = (!capability.assets.is_empty()).then(|| executor.fresh_folder()).transpose()?;
        if let Some(folder) = &assets {
            capability
                .assets
                .iter()
                .try_for_each(|asset| restore(&executor.shared.ledger, asset, &folder.path))?;
        }
        let workdir = capability.workdir.as_ref().map(|named| executor.readable(&self.work.site, named));
        let workdir = workdir.transpose().map_err(|error| error.within("workdir"))?;
        if let Some(missing) = workdir.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(outage(format_args!("workdir: there is no folder {}", missing.display())));
        }
        Ok(Folders { job: self.prepare()?, home: None, temporary: executor.fresh_folder()?, assets, workdir })
    }

    pub(super) fn process(&mut self, folders: &Folders, scopes: Scopes) -> Result<Process, Failure> {
        let capability = self.work.capability.clone();
        let site = &self.work.site;
        let job = LaidOutJob {
            edition: self.work.edition,
            contract: &self.work.contract,
            capability: &capability,
            key: &self.work.key,
            inputs: &folders.job.inputs,
            scope: &folders.job.scope,
            workspace: &site.workspace,
            folder: folders.job.path(),
            assets: folders.assets.as_ref().map(|assets| &*assets.path),
            workdir: folders.workdir.as_deref(),
            temporary: &folders.temporary.path,
        };
        let Invocation { argv, env: own_env, cwd, stdin } = job.invocation()?;

        let mut env = self.executor.environment(&folders.temporary.path, !site.unconfined);
        let mut sandbox = None;
        if !site.unconfined {
            let mut read = scopes.read;
            read.extend(folders.workdir.clone());
            let access = CommandAccess {
                home: folders.home.as_ref().unwrap_or(&folders.temporary.path).clone(),
                temporary: folders.home.as_ref().map(|_| folders.temporary.path.clone()),
                folder: Some(folders.job.path().to_owned()),
                assets: folders.assets.as_ref().map(|assets| assets.path.clone()),
                workdir: folders.workdir.clone(),
                read,
                write: scopes.write,
                lacks_network: capability.lacks_network(),
                is_offline: is_offline(&capability),
            };
            let (confinement, built) = self.executor.confine(site, access)?;
            env = confinement.environment(env);
            sandbox = Some(built);
            self.confinement = Some(confinement);
        }
        self.executor.note_secrets([&*capability]);
        for (name, variable) in own_env {
            let value = match variable {
                Variable::Value(value) => value,
                Variable::Host(from) => self.executor.secret(&from)?,
            };
            environment::set(&mut env, name, value);
        }

        let limits = &self.executor.host.limits;
        Ok(Process {
            argv,
            env,
            cwd,
            stdin,
            rules: sandbox,
            timeout: Some(self.timeout().0),
            stdout_bytes: limits.output_bytes,
            stderr_bytes: limits.log_bytes,
        })
    }

    fn judge(
        &mut self,
        exit: ProcessExit,
        places: &OutputFolders,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        // Another run may have brought a secret while the command worked.
        self.secrets = self.executor.with_given(self.executor.secrets(), &self.work.capability);
        let ProcessExit { status, timed_out: is_late, stdout, stderr } = exit;
        self.record.audit.extend(status.code().map(|code| ("exit_code".into(), code.into())));
        self.record.audit.extend(status.signal().map(|signal| ("signal".into(), signal.into())));
        let is_cut = stdout.is_cut();
        let stdout = if is_cut { self.secrets.hide_capture(stdout) } else { stdout.into_bytes() };
        let stderr = self.secrets.hide_capture(stderr);

        // This comes before the last lines are counted. A budget must not stop a command that has ended.
        let is_stopped = cancel.is_cancelled();
        let result = if let Err(uncounted) = self.live.close_audit_file() {
            Err(uncounted)
        } else if is_cut {
            let limit = self.executor.host.limits.output_bytes;
            Err(failed(format_args!(
                "the output is larger than `limits.output_bytes`, {limit}; write it to a file"
            )))
        } else if is_late {
            Err(timed_out(self.timeout()))
        } else if is_stopped {
            Err(cancelled())
        } else {
            self.judge_status(status, &stdout, places)
                .map_err(|failure| self.explain(failure, status, &stdout, &stderr))
        };

        if result.is_err() && self.outcome.files.is_empty() {
            // The files that a failed command wrote are kept, for whoever redoes the work.
            let _ = self.keep_files(places);
        }
        // After a success the output itself is the record, unless bytes were lost in making it text.
        let is_recorded = self.work.capability.output.is_some()
            || self.text_of(&stdout).is_some_and(|text| text.as_bytes() == stdout);
        let mut stdout_log = Capture::new(self.executor.host.limits.log_bytes);
        if result.is_err() || !is_recorded {
            stdout_log.push(&self.secrets.hide(stdout));
        }
        let stdout = stdout_log.into_bytes();
        let result = result.map_err(|failure| Failure { log: feedback([&stdout, &stderr]), ..failure });
        let logs = [("stdout".to_owned(), stdout), ("stderr".to_owned(), stderr)];
        self.record.logs.extend(logs.into_iter().filter(|(_, bytes)| !bytes.is_empty()));
        result
    }

    fn judge_status(
        &mut self,
        status: ExitStatus,
        stdout: &[u8],
        places: &OutputFolders,
    ) -> Result<(), Failure> {
        let exit = match status.code() {
            Some(0) => return self.read_output(stdout).and_then(|output| self.collect(output, places)),
            // No report can explain this status, since the command itself says that its work counts for nothing.
            Some(OUTAGE) if self.work.edition > Edition::First => {
                return Err(outage(format_args!("the command reported an outage (status {OUTAGE})")));
            }
            Some(NOT_FOUND) => {
                outage(format_args!("the command needs a program that is missing (status {NOT_FOUND})"))
            }
            Some(BROKEN_PIPE) => failed(format_args!(
                "the command exited with status {BROKEN_PIPE}, as when `head` or `grep -q` leaves a pipe unread; \
                 let the reader take it all, or write `set +o pipefail`"
            )),
            Some(code) => failed(format_args!("the command exited with status {code}")),
            None => failed(format_args!("the command was ended by {status}")),
        };
        if self.work.capability.reports.is_empty() || status.code().is_none() {
            return Err(exit);
        }
        // Test tools exit with an error when a test fails. With readable reports, that is for the gate.
        let collected = self.read_output(stdout).and_then(|output| self.collect(output, places));
        collected.map_err(|failure| Failure {
            message: format!("{}, and {}", exit.message, failure.message),
            machinery: exit.machinery || failure.machinery,
            ..failure
        })
    }

    /// Adds what the command last complained of, which is usually the cause.
    pub(super) fn explain(
        &self,
        mut failure: Failure,
        status: ExitStatus,
        stdout: &[u8],
        stderr: &[u8],
    ) -> Failure {
        let complaints = anstream::adapter::strip_str(&feedback([&[], stderr])).to_string();
        // The JVM announces the options that give it a home and a temporary folder.
        let last = complaints
            .lines()
            .map(str::trim)
            .rfind(|line| !line.is_empty() && !line.starts_with("Picked up JAVA_"));
        if let Some(last) = last {
            failure.message += &format!(": {last:.COMPLAINT_CHARS_MAX$}");
        }
        let logs = anstream::adapter::strip_str(&feedback([stdout, stderr])).to_string();
        let script = script_and_values(&self.work.capability);
        let is_unstarted = status.code() == Some(NOT_STARTED);
        if let Some(confinement) = &self.confinement
            && let Some(denial) =
                confinement.diagnosis(&self.executor, &self.work.site, &script, is_unstarted).explain(&logs)
        {
            let mut advice = denial.advice;
            // A first-edition run could not name what its steps read, so it waits for the host's grant.
            if let Some(path) = denial.unread.filter(|_| self.work.edition == Edition::First) {
                advice = format!(
                    "to go on, list {} under `grants.read` in {}, and resume",
                    path.display(),
                    Host::FILE
                );
                failure.machinery = true;
            }
            failure.message += &format!(" ({advice})");
            return failure;
        }
        let lacks_file = last.is_some_and(|last| {
            last.contains("No such file") || last.contains(" ./") && last.ends_with("not found")
        });
        if lacks_file && self.work.capability.workdir.is_none() {
            failure.message += FRESH_FOLDER;
        }
        failure
    }

    fn read_output(&self, stdout: &[u8]) -> Result<Value, Failure> {
        if self.work.capability.output.is_none() {
            return Ok(self.text_of(stdout).map_or(json!({}), |text| json!({"text": text})));
        }
        let parsed = decode(stdout).and_then(|text| parse_json(&text));
        parsed.map_err(|error| match error.code() {
            Code::TooLarge => failed(error.within("standard output")),
            _ => failed(error.within("standard output must be one JSON value")),
        })
    }

    /// What a command printed, as `output.text` has it. Bytes that are not text have no such value.
    fn text_of(&self, stdout: &[u8]) -> Option<String> {
        if self.work.edition == Edition::First {
            return Some(String::from_utf8_lossy(stdout).into_owned());
        }
        Some(decode(stdout).ok()?.trim_end_matches(['\n', '\r']).to_owned())
    }
}

pub(super) fn make_write_scopes(scopes: &Scopes) -> Result<()> {
    for scope in scopes.write.iter().filter(|scope| !scope.exists()) {
        fs::create_dir_all(scope)
            .map_err(|cause| Error::io(format_args!("make {}", scope.display()), cause))?;
    }
    Ok(())
}

/// Whether the command has no network, or tells a tool not to use it.
fn is_offline(capability: &Capability) -> bool {
    let says_so = |text: &String| text.contains("--offline");
    capability.lacks_network()
        || match &capability.run {
            Some(Program::Shell(script)) => says_so(script),
            Some(Program::Argv(words)) => words.iter().any(says_so),
            None => false,
        }
}

/// The step's script or arguments, and the values that it sets in `env`, each on a line.
fn script_and_values(capability: &Capability) -> String {
    let mut lines = match &capability.run {
        Some(Program::Shell(script)) => vec![script.clone()],
        Some(Program::Argv(words)) => words.clone(),
        None => Vec::new(),
    };
    for source in capability.env.values() {
        if let Env::Value(text) = source {
            lines.push(text.clone());
        }
    }
    lines.join("\n")
}

fn not_started(program: &OsStr, cause: &io::Error, folders: &Folders) -> Failure {
    let is_in_fresh_folder = program.as_encoded_bytes().starts_with(b"./") && folders.workdir.is_none();
    match cause.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::ArgumentListTooLong => {
            failed(format_args!("cannot pass these arguments ({cause}); read the value from standard input"))
        }
        io::ErrorKind::NotFound if is_in_fresh_folder => {
            outage(format_args!("cannot start `{}`: {cause}{FRESH_FOLDER}", program.display()))
        }
        _ if resources::is_shortage(cause) => resources::shortage("start the command").into(),
        _ => outage(format_args!("cannot start `{}`: {cause}", program.display())),
    }
}

pub(super) fn feedback(logs: [&[u8]; 2]) -> String {
    let ends = logs.map(|log| String::from_utf8_lossy(&log[log.len().saturating_sub(FEEDBACK_BYTES)..]));
    ends.iter().map(|end| end.trim_end()).filter(|end| !end.is_empty()).collect::<Vec<_>>().join("\n")
}
