//! What a command is started with: its arguments, its own variables, its folder and its standard input.
//!
//! It follows from the contract and the job's folders alone, so a job and a copy made for debugging get the same.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::{failed, live, outage, script};
use crate::contract::{Capability, Contract, Env, Failure, Program};
use crate::value::{FileRef, Template};
use crate::workflow::run::{Edition, with_inputs};

/// A job whose files have been laid out.
pub(super) struct LaidOutJob<'a> {
    pub edition: Edition,
    pub contract: &'a Contract,
    pub capability: &'a Capability,
    /// `$JOBLEDGER_KEY`.
    pub key: &'a str,
    /// The contract's inputs and `settings.scope`, with each file's path in `folder`.
    pub inputs: &'a Map<String, Value>,
    pub scope: &'a Map<String, Value>,
    pub workspace: &'a Path,
    pub folder: &'a Path,
    pub assets: Option<&'a Path>,
    pub workdir: Option<&'a Path>,
    pub temporary: &'a Path,
}

/// How to start a command.
pub(super) struct Invocation {
    pub argv: Vec<OsString>,
    /// What is set, in this order, over the variables that every command has.
    pub env: Vec<(OsString, Variable)>,
    pub cwd: PathBuf,
    pub stdin: Vec<u8>,
}

/// The value of one of a command's variables.
pub(super) enum Variable {
    Value(OsString),
    /// That of the host's variable of this name, which may be a secret.
    Host(String),
}

impl LaidOutJob<'_> {
    /// Fills in the command's templates. A script with a `#!` line is saved in the temporary folder.
    pub fn invocation(&self) -> Result<Invocation, Failure> {
        let scope = std::cell::LazyCell::new(|| self.template_scope());
        let render = |text: &String| match text.contains("${{") {
            true => Template::new(text).render(&*scope).map(OsString::from).map_err(failed),
            false => Ok(text.into()),
        };
        let argv = match &self.capability.run {
            Some(Program::Shell(text)) => script::command_for(self.edition, text, self.temporary)?,
            Some(Program::Argv(words)) if !words.is_empty() => {
                words.iter().map(render).collect::<Result<_, _>>()?
            }
            Some(Program::Argv(_)) | None => return Err(outage("`run` names no program")),
        };

        let mut env = Vec::new();
        for (name, source) in &self.capability.env {
            let variable = match source {
                Env::Value(text) => Variable::Value(render(text)?),
                Env::Host { from } => Variable::Host(from.clone()),
            };
            env.push((name.into(), variable));
        }
        env.push(("JOBLEDGER_KEY".into(), Variable::Value(self.key.into())));
        env.push(("JOBLEDGER_JOB".into(), Variable::Value(self.contract.job_id.as_str().into())));
        env.push(("JOBLEDGER_AUDIT".into(), Variable::Value(live::audit_path_in(self.temporary).into())));
        for (name, path) in self.named_folders() {
            env.push((format!("JOBLEDGER_{}", name.to_uppercase()).into(), Variable::Value(path.into())));
        }

        let cwd = self.workdir.unwrap_or(self.folder).to_owned();
        Ok(Invocation { argv, env, cwd, stdin: stdin_of(self.inputs)? })
    }

    /// Each is both `${{ name }}` and `$JOBLEDGER_NAME`.
    fn named_folders(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let assets = self.assets.map(|assets| ("assets", assets));
        [("workspace", self.workspace), ("folder", self.folder)].into_iter().chain(assets)
    }

    fn template_scope(&self) -> Value {
        let mut scope = with_inputs(self.edition, self.scope.clone(), self.inputs, &self.contract.settings);
        for (name, path) in self.named_folders() {
            scope[name] = path.to_string_lossy().into();
        }
        if self.workdir.is_some() {
            // The inputs as a whole are never a file, although two of them may be named `path` and `sha256`.
            let roots = scope.as_object_mut().into_iter().flat_map(Map::iter_mut);
            for (name, root) in roots {
                match root {
                    Value::Object(inputs) if name == "inputs" => {
                        inputs.values_mut().for_each(|input| make_absolute(input, self.folder));
                    }
                    other => make_absolute(other, self.folder),
                }
            }
        }
        scope
    }
}

/// A job's inputs, as a command reads them.
pub(super) fn stdin_of(inputs: &Map<String, Value>) -> Result<Vec<u8>, Failure> {
    let mut stdin = serde_json::to_vec(inputs).map_err(outage)?;
    stdin.push(b'\n');
    Ok(stdin)
}

/// Makes each file's path usable from another folder.
fn make_absolute(value: &mut Value, folder: &Path) {
    match (FileRef::from_value(value), value) {
        (Some(file), value) => value["path"] = folder.join(file.path).to_string_lossy().into(),
        (None, Value::Object(fields)) => fields.values_mut().for_each(|field| make_absolute(field, folder)),
        (None, Value::Array(items)) => items.iter_mut().for_each(|item| make_absolute(item, folder)),
        (None, _) => {}
    }
}
