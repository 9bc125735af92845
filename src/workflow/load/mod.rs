//! Reads workflows, capabilities and policies as people write them, and has them checked.
//!
//! Reading goes on past a mistake, so that one pass reports them all.

mod capability;
mod defaults;
mod document;
mod files;
mod foreign;
mod include;
mod input_sources;
mod keys;
mod names;
mod route;
mod schema;
mod step;
mod tools;
mod top_level;
mod waiting;
mod written;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use defaults::Defaults;
use document::Document;
use include::{Included, Includes};
use keys::read_keys;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
pub use written::{CapabilityFile, WorkflowFile};

use super::check::{self, CapabilityPlaces, Outputs, WorkflowPlaces};
use super::findings::{Findings, Place, fault};
use super::run::Edition;
use super::{Problem, Severity, Step, Workflow};
use crate::contract::{Capability, Policy};
use crate::value::{FileRef, Schema};
use crate::{Code, Result};

const STEPS_MAX: usize = 100_000;

/// Whatever a declaration can refer to. Each method's default finds nothing.
pub trait Sources {
    /// A file's bytes, or `None` if it does not exist.
    fn read(&mut self, _path: &Path) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// A reference, by the given name, to the file or folder at a path.
    fn asset(&mut self, _path: &Path, _name: &str) -> Result<Option<FileRef>> {
        Ok(None)
    }

    /// A capability that has no file beside the workflow.
    fn declared(&mut self, _name: &str) -> Result<Option<Arc<Capability>>> {
        Ok(None)
    }

    /// The names in a folder, for suggestions.
    fn list(&self, _folder: &Path) -> Vec<String> {
        Vec::new()
    }

    /// The names that [`Sources::declared`] knows, for suggestions.
    fn declared_names(&self) -> Vec<String> {
        Vec::new()
    }
}

/// For a declaration that is complete in itself.
pub struct NoSources;

impl Sources for NoSources {}

/// What was read, unless it has errors, and every problem with it.
pub struct Checked<T> {
    pub value: Option<T>,
    pub problems: Vec<Problem>,
    code: Code,
}

impl<T> Checked<T> {
    fn new(value: Option<T>, findings: Findings, code: Code) -> Self {
        Self { value: value.filter(|_| !findings.has_errors()), problems: findings.into_problems(), code }
    }

    /// Turns every warning into an error.
    pub(crate) fn deny_warnings(&mut self) {
        for problem in &mut self.problems {
            problem.severity = Severity::Error;
            self.value = None;
        }
    }

    /// The value, or one error whose field `problems` lists them all.
    pub fn into_result(self) -> Result<T> {
        self.value.ok_or_else(|| Problem::refusal(self.code, &self.problems))
    }
}

/// Reads and checks a workflow. The files that it names are found from the folder of `path`.
pub fn read_workflow(bytes: &[u8], path: &Path, sources: &mut dyn Sources) -> Checked<Workflow> {
    let mut loader = Loader::new(path, sources);
    if let Some(document) = Document::parse(bytes, &path.to_string_lossy(), &mut loader.findings) {
        loader.read_workflow(&document, path);
    }
    Checked::new(Some(loader.workflow), loader.findings, Code::BadWorkflow)
}

/// Reads and checks a capability, which is named after the stem of `path`.
pub fn read_capability(bytes: &[u8], path: &Path, sources: &mut dyn Sources) -> Checked<Capability> {
    let mut loader = Loader::new(path, sources);
    let read = loader.capability_file(bytes, path);
    if let Some((capability, origin)) = &read {
        check::capability(capability, origin, &mut loader.findings);
    }
    Checked::new(read.map(|(capability, _)| capability), loader.findings, Code::BadCapability)
}

/// Reads and checks a policy, whose `schema` may be the name of a file.
pub fn read_policy(bytes: &[u8], path: &Path, sources: &mut dyn Sources) -> Checked<Policy> {
    let mut loader = Loader::new(path, sources);
    let policy = loader.read_policy(bytes, path);
    Checked::new(policy, loader.findings, Code::BadPolicy)
}

/// Reads a file of settings that refers to no other. An empty one gives the defaults.
pub(crate) fn read_settings<T: DeserializeOwned + JsonSchema + Default>(
    bytes: &[u8],
    path: &Path,
) -> Checked<T> {
    let mut findings = Findings::default();
    let document = Document::parse(bytes, &path.to_string_lossy(), &mut findings);
    let settings = document.map(|Document { value, root, .. }| match value {
        Value::Null => T::default(),
        value => read_keys(&value, &root, &mut findings).0,
    });
    Checked::new(settings, findings, Code::BadInput)
}

impl Workflow {
    /// Reads and checks a workflow in JSON or YAML that refers to no file.
    ///
    /// ```
    /// let workflow = jobledger::workflow::Workflow::parse("steps: {greet: {run: [echo, hello]}}")?;
    /// assert_eq!(workflow.steps[0].name, "greet");
    /// # Ok::<(), jobledger::Error>(())
    /// ```
    pub fn parse(text: &str) -> Result<Self> {
        read_workflow(text.as_bytes(), Path::new("workflow"), &mut NoSources).into_result()
    }

    /// The checked steps in the `output` of `planner`, which may use only the capabilities in its `plan`.
    pub fn plan(&self, planner: &Step, output: &Value) -> Result<Self> {
        self.plan_in(Edition::CURRENT, planner, output)
    }

    /// The same, as a run of that edition judges it.
    pub(crate) fn plan_in(&self, edition: Edition, planner: &Step, output: &Value) -> Result<Self> {
        let mut sources = NoSources;
        let mut loader = Loader::new(Path::new(""), &mut sources);
        loader.is_plan = true;
        loader.edition = edition;
        let allowed = planner.plan.iter().map(|name| {
            (
                name.clone(),
                self.capabilities.get(name).map(|found| (Arc::clone(found), CapabilityPlaces::default())),
            )
        });
        loader.named = allowed.collect();
        loader.workflow = Self { name: self.name.clone(), inputs: self.inputs.clone(), ..Self::default() };
        let root = loader.findings.add_file("the plan", None);
        match output["steps"].as_object() {
            Some(steps) => {
                loader.workflow.steps = loader.read_steps(steps, &[], &root.at("steps"));
                loader.check_workflow(&root);
            }
            None => {
                loader.findings.error(root, fault("it has no map of `steps`", r#"return {"steps": {…}}"#))
            }
        }
        Checked::new(Some(loader.workflow), loader.findings, Code::BadWorkflow).into_result()
    }
}

struct Loader<'s> {
    sources: &'s mut dyn Sources,
    /// The folder of the file that was asked for.
    folder: PathBuf,
    is_plan: bool,
    edition: Edition,
    findings: Findings,
    workflow: Workflow,
    origins: HashMap<String, CapabilityPlaces>,
    /// The steps that lost a key to an error.
    partial_steps: HashSet<String>,
    /// The capabilities and schema files read so far. `None` is one that did not parse.
    named: BTreeMap<String, Option<(Arc<Capability>, CapabilityPlaces)>>,
    schemas: HashMap<PathBuf, Option<(Value, Place)>>,
    /// Equal schemas share one validator.
    compiled: HashMap<String, Schema>,
    /// Whether the workflow's `inputs` were lost to an error.
    lost_inputs: bool,
    /// Whether a limit kept some steps from being read.
    lost_steps: bool,
    /// Whether a step includes a workflow with errors, which an earlier caller may have reported.
    has_lost_include: bool,
    defaults: Defaults,
    /// Where each input's `from` was written.
    source_places: HashMap<String, Place>,
    /// The workflows that this file's own steps include, by key.
    included: HashMap<String, Included>,
    includes: Includes,
}

impl<'s> Loader<'s> {
    fn new(path: &Path, sources: &'s mut dyn Sources) -> Self {
        Self {
            sources,
            folder: path.parent().map(PathBuf::from).unwrap_or_default(),
            is_plan: false,
            edition: Edition::CURRENT,
            findings: Findings::default(),
            workflow: Workflow::default(),
            origins: HashMap::new(),
            partial_steps: HashSet::new(),
            named: BTreeMap::new(),
            schemas: HashMap::new(),
            compiled: HashMap::new(),
            lost_inputs: false,
            lost_steps: false,
            has_lost_include: false,
            defaults: Defaults::default(),
            source_places: HashMap::new(),
            included: HashMap::new(),
            includes: Includes::new(path),
        }
    }

    /// The steps of the map at `place`, in `order`.
    fn read_steps(&mut self, written: &Map<String, Value>, order: &[String], place: &Place) -> Vec<Step> {
        if written.len() > STEPS_MAX {
            let hint = "use `for_each` for repeated work, or split the workflow";
            self.findings.error(place.clone(), fault(format!("there are more than {STEPS_MAX} steps"), hint));
            self.lost_steps = true;
            return Vec::new();
        }
        let ranks: HashMap<&String, usize> = order.iter().zip(0..).collect();
        let mut entries: Vec<_> = written.iter().collect();
        entries.sort_by_cached_key(|(name, _)| ranks.get(name).copied().unwrap_or(usize::MAX));
        let mut steps = Vec::new();
        let mut seen = names::SeenNames::new();
        for (name, entry) in entries {
            if self.findings.is_full() {
                self.lost_steps = true;
                break;
            }
            self.check_name("a step", name, &mut seen, place);
            steps.push(self.step(name, entry, &place.at(name)));
        }
        steps
    }

    fn check_workflow(&mut self, root: &Place) -> Outputs {
        if self.lost_steps {
            return Outputs::default();
        }
        let source = WorkflowPlaces {
            root,
            origins: &self.origins,
            included: self.included.iter().map(|(key, included)| (key.as_str(), &included.outputs)).collect(),
            input_sources: &self.source_places,
            partial_steps: &self.partial_steps,
            lost_inputs: self.lost_inputs,
            is_plan: self.is_plan,
            edition: self.edition,
            slip: if self.edition == Edition::First { Severity::Warning } else { Severity::Error },
        };
        check::workflow(&self.workflow, &source, &mut self.findings)
    }

    fn read_policy(&mut self, bytes: &[u8], path: &Path) -> Option<Policy> {
        let Document { mut value, root, .. } =
            Document::parse(bytes, &path.to_string_lossy(), &mut self.findings)?;
        if let Some(file) = value["schema"].as_str() {
            value["schema"] = self.schema_file(&self.folder.join(file), &root.at("schema"))?.0;
        }
        let (policy, is_partial) = read_keys::<Policy>(&value, &root, &mut self.findings);
        if !is_partial {
            self.findings.ok(&root, policy.check());
        }
        Some(policy)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A run records why it refused a plan, and a replay compares the words.
    #[test]
    fn the_first_edition_refuses_a_plan_in_the_words_that_it_recorded() {
        let mut workflow = Workflow::default();
        let work = Capability { name: "w".into(), worker: Some("q".into()), ..Capability::default() };
        workflow.capabilities.insert("w".into(), Arc::new(work));
        let planner = Step { plan: vec!["w".into()], ..Step::default() };
        let plan = json!({"steps": {
            "a": {"uses": "w", "shell": "sh", "on_fail": ["ignore", {"rework": "a", "max": 2}]},
            "b": {"uses": "w", "if": "run.date == '' || turn > 1"},
            "収集": {},
        }});
        let refusal = workflow.plan_in(Edition::First, &planner, &plan).unwrap_err();
        let expected = [
            "7 problems:",
            "the plan at /steps/a/shell: unknown key `shell` (the keys are approval, assets, concurrency, \
             description, env, files, for_each, frozen_to, gate, if, input, needs, needs_any, on_error, on_fail, \
             optional, output, plan, prompt, reports, retry, run, then, timeout, uses, with, workdir, worker, \
             write_scope)",
            "the plan at /steps/a/on_fail/0: `ignore` is not a route (a route has one of `rework: STEP`, \
             `call: STEP`, `halt: TEXT`, `continue` and `fail`)",
            "the plan at /steps/a/on_fail/1/max: unknown key `max` (the keys are call, continue, fail, halt, if, \
             rework)",
            "the plan at /steps/収集: `収集` cannot be the name of a step (start with a letter from a to z, and \
             use at most 100 of those, digits and `_`)",
            "the plan at /steps/収集: the step does nothing (give it one of `uses`, `run`, `prompt` and `worker`, \
             or a `gate`)",
            "the plan at /steps/b/if: `run` has no `date` (declare it, or use one of id, passed, reworks, score)",
            "the plan at /steps/b/if: `turn` is not defined here (text needs quotes; the names here are inputs, \
             steps, run)",
        ];
        assert_eq!(refusal.message().lines().collect::<Vec<_>>(), expected);
    }
}
