//! A step's `workflow`: another file, which is read, checked and pinned with its caller.
//!
//! Each file is read once, however many steps include it, and its problems name it and not its caller.

use std::collections::HashMap;
use std::mem;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::document::Document;
use super::{Loader, STEPS_MAX};
use crate::error::listed;
use crate::value::{VALUE_BYTES_MAX, to_value, weight};
use crate::workflow::check::Outputs;
use crate::workflow::findings::{Place, fault};
use crate::workflow::{Budget, Step, Workflow};

/// The most workflows within one another, apart from the outermost.
const DEPTH_MAX: usize = 8;
const FILES_MAX: usize = 1000;
/// The most that one workflow pins of others. The rest of a ledger's value is left for its own steps.
const PINNED_BYTES_MAX: usize = VALUE_BYTES_MAX / 2;
/// The longest name of a step with those of its callers, which leaves a job's id room for the run's.
const FULL_NAME_BYTES_MAX: usize = 160;

/// What the loaders of one workflow and of all that it includes share.
#[derive(Default)]
pub(super) struct Includes {
    /// The files that are being read, from the outermost.
    open: Vec<PathBuf>,
    /// The files that have been read. `None` is one with errors.
    read: HashMap<PathBuf, Option<Included>>,
    /// The keys that the outermost workflow has among those that set up a whole run.
    run_keys: Vec<&'static str>,
}

/// A workflow that has passed its own check.
#[derive(Clone)]
pub(super) struct Included {
    workflow: Arc<Workflow>,
    pub(super) outputs: Outputs,
    extent: Extent,
    pinned_bytes: usize,
}

/// How large a workflow is with all that it includes.
#[derive(Clone, Copy, Default)]
struct Extent {
    depth: usize,
    steps: usize,
    longest_name: usize,
}

impl Includes {
    /// For the outermost workflow, which is at `path`.
    pub(super) fn new(path: &Path) -> Self {
        Self { open: vec![path.to_owned()], ..Self::default() }
    }

    /// Whether the file that is being read is an included one.
    pub(super) fn is_within_a_caller(&self) -> bool {
        self.open.len() > 1
    }
}

impl Loader<'_> {
    /// Pins the workflow in the file `name`, and returns its key.
    pub(super) fn include(&mut self, name: &str, place: &Place) -> Option<String> {
        let key = name.trim_start_matches("./");
        if self.included.contains_key(key) {
            return Some(key.to_owned());
        }
        if name.contains("${{") {
            let hint = "write a fixed path; to choose among workflows, give each a step with an `if`";
            self.findings.error(place.clone(), fault("`workflow` cannot hold `${{ }}`", hint));
            return None;
        }
        let path = self.folder.join(key);
        self.require_no_cycle(&path, place)?;
        if !self.includes.read.contains_key(&path) {
            let included = self.read_included(&path, place)?;
            self.includes.read.insert(path.clone(), included);
        }
        let included = self.includes.read[&path].clone()?;
        if self.includes.open.len() + included.extent.depth > DEPTH_MAX {
            self.refuse_depth(place);
            return None;
        }
        let pinned_bytes: usize = self.included.values().map(|other| other.pinned_bytes).sum();
        if pinned_bytes + included.pinned_bytes > PINNED_BYTES_MAX {
            let message = format!("the included workflows come to over {} MiB", PINNED_BYTES_MAX >> 20);
            self.findings
                .error(place.clone(), fault(message, "include fewer, or move large text to `assets`"));
            return None;
        }
        self.workflow.workflows.insert(key.to_owned(), included.workflow.clone());
        self.included.insert(key.to_owned(), included);
        Some(key.to_owned())
    }

    /// Reports what an included workflow asks of its run, unless the outermost workflow provides it.
    pub(super) fn check_run_settings(&mut self, root: &Place) {
        let settings = [
            ("worktree", self.workflow.worktree),
            ("budget", self.workflow.budget != Budget::default()),
            ("concurrency", self.workflow.concurrency.is_some()),
        ];
        for (key, _) in settings.into_iter().filter(|(_, is_set)| *is_set) {
            if !self.includes.is_within_a_caller() {
                self.includes.run_keys.push(key);
            } else if !self.includes.run_keys.contains(&key) {
                let outermost = self.includes.open[0].display();
                let message = format!("`{key}` belongs to a whole run, and {outermost} has none");
                self.findings.error(root.key(key), fault(message, format!("give {outermost} a `{key}` too")));
            }
        }
    }

    /// Reports a workflow that is too large with all that it includes, and returns whether it fits.
    pub(super) fn check_extent(&mut self, root: &Place) -> bool {
        let extent = self.extent();
        let error = if extent.steps > STEPS_MAX {
            let message = format!("with those that it includes, there are more than {STEPS_MAX} steps");
            fault(message, "use `for_each` for repeated work")
        } else if extent.longest_name > FULL_NAME_BYTES_MAX && !self.included.is_empty() {
            let message =
                format!("a step's name, with those of its callers, is over {FULL_NAME_BYTES_MAX} bytes");
            fault(message, "shorten the names of the steps with `workflow`")
        } else {
            return true;
        };
        self.findings.error(root.key("steps"), error);
        false
    }

    fn extent(&self) -> Extent {
        let mut whole = Extent::default();
        for Step { name, workflow, .. } in self.workflow.all_steps() {
            whole.steps += 1;
            whole.longest_name = whole.longest_name.max(name.len());
            let Some(Included { extent, .. }) = workflow.as_ref().map(|key| &self.included[key]) else {
                continue;
            };
            whole.steps = whole.steps.saturating_add(extent.steps);
            whole.depth = whole.depth.max(extent.depth + 1);
            whole.longest_name = whole.longest_name.max(name.len() + 1 + extent.longest_name);
        }
        whole
    }

    fn require_no_cycle(&mut self, path: &Path, place: &Place) -> Option<()> {
        let open = &self.includes.open;
        let Some(first) = open.iter().position(|other| resolved(other) == resolved(path)) else {
            return Some(());
        };
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let cycle = open[first..].iter().map(PathBuf::as_path).chain([path]).map(name);
        let message = format!("{} includes itself: {}", name(path), listed(cycle).replace(", ", " → "));
        let hint = "remove this step; to do work again, write `repeat: {until: CONDITION, max: 10}`";
        self.findings.error(place.clone(), fault(message, hint));
        None
    }

    fn refuse_depth(&mut self, place: &Place) {
        let message = format!("workflows include one another more than {DEPTH_MAX} deep");
        self.findings.error(place.clone(), fault(message, "move the innermost steps into their caller"));
    }

    /// What the file holds, or `None` if the fault is its caller's.
    fn read_included(&mut self, path: &Path, place: &Place) -> Option<Option<Included>> {
        if self.includes.open.len() > DEPTH_MAX {
            self.refuse_depth(place);
            return None;
        }
        if self.includes.read.len() >= FILES_MAX {
            let message = format!("more than {FILES_MAX} workflows are included");
            self.findings.error(place.clone(), fault(message, "join some of them"));
            return None;
        }
        let bytes = self.file(path, |loader, path| loader.sources.read(path));
        let bytes = self.findings.ok(place, bytes)?;
        let errors_before = self.findings.error_count();

        let mut inner = Loader::new(path, &mut *self.sources);
        inner.findings = mem::take(&mut self.findings);
        inner.includes = mem::take(&mut self.includes);
        inner.includes.open.push(path.to_owned());
        let document = Document::parse(&bytes, &path.to_string_lossy(), &mut inner.findings);
        let outputs = document.map(|document| inner.read_workflow(&document, path));
        inner.includes.open.pop();
        let extent = inner.extent();
        let Loader { findings, includes, workflow, has_lost_include, .. } = inner;
        self.findings = findings;
        self.includes = includes;

        let is_sound = self.findings.error_count() == errors_before && !has_lost_include;
        let Some(outputs) = outputs.filter(|_| is_sound) else { return Some(None) };
        let pinned_bytes = weight(&to_value(&workflow));
        Some(Some(Included { workflow: Arc::new(workflow), outputs, extent, pinned_bytes }))
    }
}

/// `path` without `.` and `..`, as far as its text tells. [`DEPTH_MAX`] ends a cycle through a link.
fn resolved(path: &Path) -> Vec<Component<'_>> {
    let mut parts = Vec::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if matches!(parts.last(), Some(Component::Normal(_))) => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }
    parts
}
