//! From a declaration to a capability, with its schemas, prompt and assets read in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::document::{Document, stem};
use super::keys::read_keys;
use super::schema::{self, SchemaSubject};
use super::written::{CapabilityFile, Declaration, FileEntry, RunEntry, SchemaSource, Variables};
use super::{CapabilityPlaces, Loader, files};
use crate::contract::{Capability, Env, Program, ReportPaths, Requirement, Retry, WorkKind};
use crate::value::{InvalidAt, Schema, is_inside, template_text};
use crate::workflow::findings::{Place, fault};
use crate::{Code, Error, Result};

const FOLDER: &str = "capabilities";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

impl Loader<'_> {
    pub(super) fn capability_file(
        &mut self,
        bytes: &[u8],
        path: &Path,
    ) -> Option<(Capability, CapabilityPlaces)> {
        let Document { value, root, .. } =
            Document::parse(bytes, &path.to_string_lossy(), &mut self.findings)?;
        let (file, is_partial) = read_keys::<CapabilityFile>(&value, &root, &mut self.findings);
        let mut capability =
            Capability { name: file.name.unwrap_or_else(|| stem(path)), ..Capability::default() };
        if capability.name == "-" {
            let error =
                fault("the capability has no name", "add `name`, since there is no file to name it after");
            self.findings.error(root.clone(), error);
        }
        let mut origin =
            CapabilityPlaces { declaration: Some(root.clone()), is_partial, ..CapabilityPlaces::default() };
        let folder = path.parent().unwrap_or(Path::new(""));
        self.declare(&mut capability, &mut origin, file.declaration, folder, &root);
        self.pin_property_order(&mut capability, folder, &root);
        Some((capability, origin))
    }

    /// The capability that `uses` or `plan` names: a file beside the workflow, or else a declared one.
    pub(super) fn named(&mut self, name: &str, place: &Place) -> Option<(Arc<Capability>, CapabilityPlaces)> {
        if !self.named.contains_key(name) {
            let found = self.find(name);
            let found = self.findings.ok(&place.near(name), found)?;
            self.named.insert(name.to_owned(), found);
        }
        self.named.get(name)?.clone()
    }

    fn find(&mut self, name: &str) -> Result<Option<(Arc<Capability>, CapabilityPlaces)>> {
        if self.is_plan {
            let hint = format!("the plan may use {}", crate::error::listed(self.named.keys()));
            return Err(fault(format!("`{name}` is not among the plan's capabilities"), hint));
        }
        if name.contains('/') && name.contains('@') {
            let hint = "an action cannot run here: write its command under `run`, or for a checkout `worktree: true`";
            return Err(fault(format!("`{name}` is not a capability's name"), hint));
        }
        if name.contains(['/', '\\']) || EXTENSIONS.iter().any(|end| name.ends_with(&format!(".{end}"))) {
            let hint = format!(
                "write `{0}`, and keep it in {FOLDER}/{0}.yaml; or for a workflow, `workflow: {name}`",
                stem(Path::new(name))
            );
            return Err(fault(format!("`{name}` is a path, not a capability's name"), hint));
        }
        let folder = self.folder.join(FOLDER);
        for extension in EXTENSIONS {
            let path = folder.join(format!("{name}.{extension}"));
            if let Some(bytes) = self.sources.read(&path)? {
                return Ok(self
                    .capability_file(&bytes, &path)
                    .map(|(found, origin)| (Arc::new(found), origin)));
            }
        }
        let declared = self.sources.declared(name)?.ok_or_else(|| {
            let files = self.sources.list(&folder).into_iter().map(|file| stem(Path::new(&file)));
            let hint = format!("write {FOLDER}/{name}.yaml, or declare it with `jobledger capability add`");
            fault(format!("there is no capability `{name}`"), hint)
                .suggest(name, files.chain(self.sources.declared_names()))
        })?;
        Ok(Some((declared, CapabilityPlaces::default())))
    }

    /// Adds what `written` declares to `capability`. It can take nothing away.
    pub(super) fn declare(
        &mut self,
        capability: &mut Capability,
        origin: &mut CapabilityPlaces,
        written: Declaration,
        folder: &Path,
        place: &Place,
    ) {
        self.check_declaration(capability, &written, place);
        let mut is_whole = true;
        for (key, source, subject, slot) in [
            ("input", written.input, SchemaSubject::Inputs, &mut capability.input),
            ("output", written.output, SchemaSubject::Output, &mut capability.output),
        ] {
            if let Some(source) = source {
                let home = folder.join(files::folder_of(&source));
                let place = place.at(key);
                *slot = self.schema(source, subject, folder, &place).map(|schema| match subject {
                    SchemaSubject::Inputs => {
                        self.refuse_input_sources(&schema, &place);
                        self.pin_defaults(schema, &home, &place)
                    }
                    SchemaSubject::Output => schema,
                });
                is_whole &= slot.is_some();
            }
        }
        if let Some(prompt) = written.prompt {
            let is_file = is_file_name(&prompt);
            let read = self.template(prompt, is_file, folder, &place.at("prompt"));
            is_whole &= read.is_some();
            (capability.prompt, origin.prompt) = read.unzip();
        }
        if let Some(system) = written.system {
            let is_file = is_file_name(&system);
            let read = self.template(system, is_file, folder, &place.at("system"));
            is_whole &= read.is_some();
            (capability.system, origin.system) = read.unzip();
        }
        if let Some(question) = written.ask {
            // Unlike a prompt, a question may well be one word.
            let is_file = is_file_name(&question) && has_text_extension(&question) && !question.contains(' ');
            let read = self.template(question, is_file, folder, &place.at("ask"));
            is_whole &= read.is_some();
            (capability.ask, origin.prompt) = read.unzip();
        }
        if let Some(wait) = &written.wait {
            capability.wait = self.wait(wait, &place.at("wait"));
            is_whole &= capability.wait.is_some();
        }
        is_whole &= self.declare_file_schemas(capability, &written.files, folder, &place.at("files"));
        for name in written.assets.as_slice().iter().filter(|name| is_inside(name)) {
            let name = name.trim_start_matches("./").trim_end_matches('/');
            let asset = self.file(&folder.join(name), |loader, path| loader.sources.asset(path, name));
            capability.assets.extend(self.findings.ok(&place.at("assets").near(name), asset));
        }
        origin.is_partial |= !is_whole;
        let plain =
            Declaration { input: None, output: None, prompt: None, system: None, ask: None, ..written };
        add_plain(capability, plain);
        if !origin.is_partial {
            self.check_prompt_keys(capability, place);
        }
        if !origin.is_partial && runs(capability) {
            self.check_waiting(capability, place);
        }
        if !self.findings.has_errors() {
            self.findings.ok(place, capability.check());
        }
    }

    fn check_declaration(&mut self, base: &Capability, written: &Declaration, place: &Place) {
        let keep_one = format!("keep only one of {}", self.ways_to_work());
        let mut refuse =
            |place: Place, message: String, hint: &str| self.findings.error(place, fault(message, hint));
        let ways = [
            ("run", written.run.is_some()),
            ("prompt", written.prompt.is_some()),
            ("worker", written.worker.is_some()),
            ("ask", written.ask.is_some()),
            ("wait", written.wait.is_some()),
        ];
        for (key, _) in ways.iter().filter(|(_, given)| *given).skip(usize::from(!runs(base))) {
            refuse(place.key(key), format!("`{key}` is a second way to do the work"), &keep_one);
        }
        let schemas = [("input", &written.input, &base.input), ("output", &written.output, &base.output)];
        for (key, ..) in schemas.iter().filter(|(_, added, had)| added.is_some() && had.is_some()) {
            refuse(
                place.key(key),
                format!("`{}` declares its `{key}` already", base.name),
                "change it there",
            );
        }
        if base.needs_approval() && written.approval == Some(Requirement::NotRequired) {
            let message = format!("`{}` requires approval, and a step cannot remove that", base.name);
            refuse(place.at("approval"), message, "remove `approval`");
        }
        if let Some(Err(error)) = written.approval.as_ref().map(Requirement::check) {
            refuse(place.at("approval"), error.message().to_owned(), error.hint());
        }
        if base.lacks_network() && written.network == Some(true) {
            let message = format!("`{}` has no network, and a step cannot give it one", base.name);
            refuse(place.at("network"), message, "remove `network`");
        }
        match &written.run {
            Some(RunEntry::Shell(text)) if text.contains("${{") => refuse(
                place.at("run").near("${{"),
                "a `run` string goes to the shell, so it cannot hold `${{ }}`".into(),
                "set `env: {NAME: \"${{ … }}\"}` and write \"$NAME\", or make `run` a list",
            ),
            Some(RunEntry::Argv(argv)) if argv.is_empty() => {
                refuse(
                    place.at("run"),
                    "`run` names no program".into(),
                    "write the program, then its arguments",
                );
            }
            _ => {}
        }
        let reports = written.reports.values().flat_map(ReportPaths::as_slice);
        for glob in reports.clone().filter(|path| ReportPaths::is_glob(path) && !path.contains("${{")) {
            if let Err(cause) = ReportPaths::matcher(glob) {
                let hint = "a glob may hold `*`, `?`, `[a-z]` and `**`, as in `**/TEST-*.xml`";
                refuse(place.at("reports").near(glob), format!("`{glob}` is not a glob: {cause}"), hint);
            }
        }
        for (format, _) in written.reports.iter().filter(|(_, paths)| paths.as_slice().is_empty()) {
            let message = format!("`{format}` names no report");
            refuse(place.at("reports").at(format), message, "write a path, a glob or a list of them");
        }
        let paths = written.files.values().map(|file| ("files", file.path()));
        let paths = paths.chain(reports.map(|path| ("reports", path)));
        let paths = paths.chain(written.assets.as_slice().iter().map(|path| ("assets", path)));
        for (key, path) in paths.clone().filter(|(_, path)| !is_inside(path)) {
            refuse(
                place.at(key).near(path),
                format!("`{path}` leaves its folder"),
                "use a relative path without `..`",
            );
        }
        let scopes = written.write_scope.as_slice().iter().map(|path| ("write_scope", path));
        let scopes = scopes.chain(written.read_scope.as_slice().iter().map(|path| ("read_scope", path)));
        let fixed = paths.chain(scopes).chain(written.workdir.iter().map(|path| ("workdir", path)));
        for (key, path) in fixed.filter(|(_, path)| path.contains("${{")) {
            refuse(
                place.at(key).near(path),
                format!("`{key}` cannot hold `${{{{ }}}}`"),
                "write a fixed path",
            );
        }
        self.check_variables(written.env.as_ref(), place);
        self.check_names("a file", written.files.keys(), &place.at("files"));
    }

    /// Checks the names in the `env` of the map at `place`.
    pub(super) fn check_variables(&mut self, written: Option<&Variables>, place: &Place) {
        for (name, _) in variables(written).filter(|(name, _)| name.is_empty() || name.contains(['=', '\0']))
        {
            let message = format!("`{name}` cannot be the name of a variable");
            let hint = "to set a value, write a map: `env: {NAME: value}`";
            self.findings.error(place.at("env").near(&name), fault(message, hint));
        }
    }

    /// Adds the schemas of `files`, which were written at `place`. Returns whether each could be read.
    fn declare_file_schemas(
        &mut self,
        capability: &mut Capability,
        files: &BTreeMap<String, FileEntry>,
        folder: &Path,
        place: &Place,
    ) -> bool {
        let mut is_whole = true;
        for (name, entry) in files {
            let FileEntry::Checked { path, schema: Some(source) } = entry else { continue };
            let place = place.at(name);
            if path.ends_with('/') {
                let hint = "declare each JSON or YAML file in it with a name and a schema of its own";
                self.findings.error(place.key("schema"), fault("a folder cannot have a schema", hint));
            } else if capability.file_schemas.contains_key(name) {
                let message = format!("`{}` declares the schema of `{name}` already", capability.name);
                self.findings.error(place.key("schema"), fault(message, "change it there"));
            }
            match self.schema(source.clone(), SchemaSubject::Output, folder, &place.at("schema")) {
                Some(schema) => drop(capability.file_schemas.insert(name.clone(), schema)),
                None => is_whole = false,
            }
        }
        is_whole
    }

    pub(super) fn schema(
        &mut self,
        source: SchemaSource,
        subject: SchemaSubject,
        folder: &Path,
        place: &Place,
    ) -> Option<Schema> {
        let (written, place) = match source {
            SchemaSource::InPlace(keys) => (Value::Object(keys), place.clone()),
            SchemaSource::File(name) => self.schema_file(&folder.join(name), place)?,
        };
        let expanded = schema::expand(&written, subject);
        let schema = self.compiled.entry(expanded.to_string()).or_insert_with(|| expanded.into()).clone();
        let is_shorthand = *schema.source() != written;
        if let Err(error) = schema.check() {
            let at = error.cause::<InvalidAt>().map(|at| at.0.clone()).unwrap_or_default();
            let at = at.strip_prefix("/properties").filter(|_| is_shorthand).unwrap_or(&at);
            let hint = "the types are string, integer, number, boolean, array, object, null and file";
            let is_type = at.ends_with("/type");
            self.findings
                .error(place.below(at), if is_type { fault("that is not a type", hint) } else { error });
            return None;
        }
        let declared = if is_shorthand { place.clone() } else { place.at("properties") };
        schema::check_spelling(schema.source(), &place, &declared, &mut self.findings);
        if subject == SchemaSubject::Inputs
            && let Some(properties) = schema.source()["properties"].as_object()
        {
            self.check_names("an input", properties.keys(), &declared);
        }
        Some(schema)
    }

    pub(super) fn schema_file(&mut self, path: &Path, place: &Place) -> Option<(Value, Place)> {
        if !self.schemas.contains_key(path) {
            let bytes = self.file(path, |loader, path| loader.sources.read(path));
            let bytes = self.findings.ok(place, bytes)?;
            let document = Document::parse(&bytes, &path.to_string_lossy(), &mut self.findings);
            self.schemas.insert(path.to_owned(), document.map(|document| (document.value, document.root)));
        }
        self.schemas.get(path)?.clone()
    }

    /// The text of a prompt or a question, and its place.
    fn template(
        &mut self,
        written: String,
        is_file: bool,
        folder: &Path,
        place: &Place,
    ) -> Option<(String, Place)> {
        if !is_file {
            return Some((written, place.clone()));
        }
        let path = folder.join(&written);
        let text = self.file(&path, |loader, path| loader.sources.read(path));
        let text = text.and_then(|bytes| template_text(&bytes).map_err(|error| error.within(&written)));
        let text = self.findings.ok(place, text)?;
        let root = self.findings.add_file(&path.to_string_lossy(), Some(text.clone()));
        Some((text, root.as_text()))
    }

    /// What `open` makes of a file that must exist.
    pub(super) fn file<T>(
        &mut self,
        path: &Path,
        open: impl FnOnce(&mut Self, &Path) -> Result<Option<T>>,
    ) -> Result<T> {
        open(self, path)?.ok_or_else(|| {
            let beside = self.sources.list(&path.parent().map(PathBuf::from).unwrap_or_default());
            Error::new(Code::BadInput, format!("there is no file `{}`", path.display()))
                .with_hint("paths start from the folder of the file that names them")
                .suggest(&path.file_name().unwrap_or_default().to_string_lossy(), beside)
        })
    }
}

pub(super) fn runs(capability: &Capability) -> bool {
    capability.kind() != WorkKind::Worker || capability.worker.is_some()
}

/// A prompt's own text has several words. A file's name has one, or ends in `.md` and the like.
fn is_file_name(prompt: &str) -> bool {
    !prompt.contains(['\n', '{'])
        && (has_text_extension(prompt) || prompt.is_ascii() && !prompt.contains(' '))
}

fn has_text_extension(name: &str) -> bool {
    [".md", ".txt", ".j2", ".jinja"].iter().any(|end| name.ends_with(end))
}

/// Adds the keys that refer to no file.
fn add_plain(capability: &mut Capability, written: Declaration) {
    let run = written.run.map(|command| match command {
        RunEntry::Shell(text) => Program::Shell(text),
        RunEntry::Argv(argv) => Program::Argv(argv),
    });
    let retry = written.retry.map(Retry::from);
    capability.description = written.description.or(capability.description.take());
    capability.run = capability.run.take().or(run);
    capability.agent = written.agent.or(capability.agent.take());
    capability.worker = capability.worker.take().or(written.worker);
    capability.default = written.default.or(capability.default.take());
    capability.files.extend(written.files.iter().map(|(name, file)| (name.clone(), file.path().clone())));
    capability.reports.extend(written.reports);
    capability.write_scope.extend_from_slice(written.write_scope.as_slice());
    capability.read_scope.extend_from_slice(written.read_scope.as_slice());
    if !capability.lacks_network() {
        capability.network = written.network.or(capability.network);
    }
    capability.workdir = written.workdir.or(capability.workdir.take());
    capability.env.extend(variables(written.env.as_ref()));
    if let Some(added) = written.approval {
        capability.approval = Some(capability.approval.take().unwrap_or(Requirement::NotRequired).and(added));
    }
    capability.timeout = written.timeout.or(capability.timeout);
    capability.retry = retry.or(capability.retry.take());
}

/// A name without a value passes the host's variable through.
pub(super) fn variables(written: Option<&Variables>) -> impl Iterator<Item = (String, Env)> {
    let named: Vec<_> = match written {
        None => Vec::new(),
        Some(Variables::Passed(names)) => names.iter().map(|name| (name.clone(), None)).collect(),
        Some(Variables::Set(values)) => values.clone().into_iter().collect(),
    };
    named.into_iter().map(|(name, value)| (name.clone(), value.unwrap_or(Env::Host { from: name })))
}
