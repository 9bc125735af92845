//! Restores a job outside any run, for a person to look into. It only reads the ledger.
//!
//! No secret is written or printed: the script that starts the command names the variable that holds it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::environment;
use super::folder::{Layout, restore};
use super::host_paths::locate;
use super::invocation::{Invocation, LaidOutJob, Variable, stdin_of};
use crate::contract::{Capability, Contract, Failure, ModelTurn, WorkKind};
use crate::engine::{Host, model};
use crate::ledger::ArtifactSource;
use crate::value::{from_value, quoted};
use crate::workflow::run::{Edition, key_of};
use crate::{Code, Error, Result};

/// A recorded job, and the machine on which to restore it.
pub(crate) struct JobToRestore<'a> {
    pub source: &'a dyn ArtifactSource,
    pub edition: Edition,
    pub contract: &'a Value,
    pub capability: &'a Capability,
    pub host: &'a Host,
    /// An absolute path.
    pub workspace: &'a Path,
}

/// Where the parts of a restored job are.
#[derive(Default, Serialize)]
pub(crate) struct RestoredJob {
    /// The job's own folder, with its input files.
    pub folder: PathBuf,
    pub assets: Option<PathBuf>,
    /// The file that holds its inputs, as a command reads them.
    pub stdin: PathBuf,
    /// Where its command starts.
    pub cwd: PathBuf,
    /// The script that starts its command, with its environment and standard input.
    pub script: Option<PathBuf>,
    /// That script's text.
    pub command: Option<String>,
    /// What a model is first sent.
    pub prompt: Option<String>,
    /// The host's variables that the command takes.
    pub secrets: Vec<String>,
    /// How running it here differs from the real job.
    pub differences: Vec<String>,
    /// The command's environment, with those of its secrets that this process has.
    #[serde(skip)]
    pub env: BTreeMap<OsString, OsString>,
}

impl JobToRestore<'_> {
    /// Writes the job under `top`, which is an empty folder with an absolute path.
    pub fn restore(&self, top: &Path) -> Result<RestoredJob> {
        let contract: Contract = from_value(self.contract)?;
        let turn = contract.settings.get(ModelTurn::SETTING).map(from_value::<ModelTurn>).transpose()?;
        if let Some(ModelTurn { number, after: Some(_), .. }) = turn {
            let job_id = &contract.job_id;
            let message =
                format!("{job_id} is turn {number} of a model, and has no folder or prompt of its own");
            let hint =
                format!("debug the step's first job, or see `jobledger logs {job_id} --only messages`");
            return Err(Error::new(Code::BadInput, message).with_hint(hint));
        }
        let layout = Layout::of_contract(self.source, &contract).map_err(unrestorable)?;
        let folder = make_folder(top, "job")?;
        for file in &layout.files {
            restore(self.source, file, &folder)?;
        }
        let mut restored = RestoredJob {
            cwd: folder.clone(),
            folder,
            stdin: top.join("stdin.json"),
            ..RestoredJob::default()
        };
        for asset in &self.capability.assets {
            restore(self.source, asset, restored.assets.get_or_insert_with(|| top.join("assets")))?;
        }
        write(&restored.stdin, &stdin_of(&layout.inputs).map_err(unrestorable)?)?;

        if contract.settings.contains_key("stub") {
            restored.differences.push("the real job was stubbed, so its work was never done".into());
        }
        if turn.is_some() || self.capability.system.is_some() {
            let difference =
                "the model was also sent any `system` and `tools`: `jobledger logs` has its exact prompts";
            restored.differences.push(difference.into());
        }
        match self.capability.kind() {
            WorkKind::Command => self.restore_command(&contract, &layout, top, &mut restored)?,
            WorkKind::Model | WorkKind::Agent => {
                let fill = if self.capability.agent.is_some() {
                    super::agent::prompt_for
                } else {
                    model::first_prompt
                };
                let prompt = fill(&contract, self.capability, &layout.inputs, &restored.folder)?;
                write(&top.join("prompt.md"), prompt.as_bytes())?;
                restored.prompt = Some(prompt);
            }
            WorkKind::Mcp | WorkKind::Worker | WorkKind::Ask | WorkKind::Wait => {}
        }
        Ok(restored)
    }

    fn restore_command(
        &self,
        contract: &Contract,
        layout: &Layout,
        top: &Path,
        restored: &mut RestoredJob,
    ) -> Result<()> {
        let temporary = make_folder(top, "tmp")?;
        let workdir =
            self.capability.workdir.as_ref().map(|named| locate(named, self.workspace)).transpose()?;
        if let Some(missing) = workdir.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Error::new(
                Code::BadInput,
                format!("workdir: there is no folder {}", missing.display()),
            )
            .with_hint("name the job's workspace with --workspace"));
        }
        let job = LaidOutJob {
            edition: self.edition,
            contract,
            capability: self.capability,
            key: key_of(&contract.job_id, self.contract),
            inputs: &layout.inputs,
            scope: &layout.scope,
            workspace: self.workspace,
            folder: &restored.folder,
            assets: restored.assets.as_deref(),
            workdir: workdir.as_deref(),
            temporary: &temporary,
        };
        let Invocation { argv, env, cwd, .. } = job.invocation().map_err(unrestorable)?;

        restored.env = environment::shared(self.host, &temporary, false);
        // The variables that the script reads by name. What `grants.env` shares may be private too.
        let mut by_name = BTreeMap::new();
        for name in self.host.grants.env.iter().filter(|name| restored.env.contains_key(OsStr::new(name))) {
            by_name.insert(OsString::from(name), name.clone());
        }
        for (name, variable) in env {
            match variable {
                Variable::Value(value) => {
                    by_name.remove(&name);
                    environment::set(&mut restored.env, name, value);
                }
                Variable::Host(from) => {
                    restored.env.extend(std::env::var_os(&from).map(|value| (name.clone(), value)));
                    restored.secrets.push(from.clone());
                    by_name.insert(name, from);
                }
            }
        }
        restored.cwd = cwd;

        let text = script_text(&argv, &by_name, restored);
        let script = top.join("run");
        write(&script, text.as_bytes())?;
        fs::set_permissions(&script, fs::Permissions::from_mode(0o700))
            .map_err(|cause| Error::io(format_args!("make {} runnable", script.display()), cause))?;
        restored.script = Some(script);
        restored.command = Some(text);
        self.note_differences(contract, workdir.as_deref(), restored);
        Ok(())
    }

    fn note_differences(&self, contract: &Contract, workdir: Option<&Path>, restored: &mut RestoredJob) {
        let differences = &mut restored.differences;
        differences.push("it is not confined: it has your home folder, your files and the network".into());
        differences.push("it has no timeout, and its output and files are not checked".into());
        if let Some(workdir) = workdir {
            let workdir = workdir.display();
            differences
                .push(format!("its `workdir` is the real {workdir}, as that is today, and not a copy"));
        } else if !contract.write_scope.is_empty() || !self.capability.read_scope.is_empty() {
            let workspace = self.workspace.display();
            differences
                .push(format!("its scopes are in the real {workspace}, as that is today, and not in a copy"));
        }
        if let Some(Value::String(real)) = contract.launch.get("workspace")
            && Path::new(real) != self.workspace
        {
            differences
                .push(format!("its workspace was {real}, and here it is {}", self.workspace.display()));
        }
        if self.capability.needs_approval() {
            differences.push("the real job needs an approval, and nothing asks for one here".into());
        }
        for name in &restored.secrets {
            let state = if std::env::var_os(name).is_some() { "" } else { ", where it is not set" };
            differences.push(format!("it takes {name} from your environment{state}, and does not mask it"));
        }
    }
}

/// A script for `sh` that starts the command. Each variable in `by_name` gets the value of the one that it names.
fn script_text(argv: &[OsString], by_name: &BTreeMap<OsString, String>, job: &RestoredJob) -> String {
    let word = |text: &OsStr| quoted(&text.to_string_lossy());
    let mut lines = vec!["exec env -i --".to_owned()];
    for (name, value) in job.env.iter().filter(|(name, _)| !by_name.contains_key(*name)) {
        lines.push(format!("{}={}", word(name), word(value)));
    }
    for (name, from) in by_name {
        lines.push(format!("{}={}", word(name), reference_to(from)));
    }
    let mut command: Vec<String> = argv.iter().map(|argument| word(argument)).collect();
    if command[0].contains('=') {
        // `env` would take this program's name for one more variable.
        command.insert(0, r#"/bin/sh -c 'exec "$@"' sh"#.to_owned());
    }
    lines.push(command.join(" "));
    lines.push(format!("< {}", word(job.stdin.as_os_str())));
    format!("#!/bin/sh\ncd {} || exit\n{}\n", word(job.cwd.as_os_str()), lines.join(" \\\n  "))
}

/// The shell's word for the value of a variable. A name that the shell cannot spell stays text.
fn reference_to(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain {
        format!("\"${{{name}?is not set}}\"")
    } else {
        format!("\"$(printenv -- {})\"", quoted(name))
    }
}

fn make_folder(top: &Path, name: &str) -> Result<PathBuf> {
    let folder = top.join(name);
    fs::create_dir(&folder).map_err(|cause| Error::io(format_args!("make {}", folder.display()), cause))?;
    Ok(folder)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(path, bytes).map_err(|cause| Error::io(format_args!("write {}", path.display()), cause))
}

fn unrestorable(failure: Failure) -> Error {
    Error::new(Code::BadInput, format!("cannot restore the job: {}", failure.message))
        .with_hint("`jobledger show JOB` prints its contract")
}
