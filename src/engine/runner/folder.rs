//! A job's fresh folder, which holds exactly the files that its contract references.
//!
//! A file appears at its own `path`. Where that would clash it goes under the place of its reference
//! instead, as in `parts/0/part.txt`, and the reference that the job sees says so.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use super::{Execution, FreshFolder, failed, process};
use crate::Result;
use crate::contract::{Capability, Contract, Failure};
use crate::ledger::{self, ArtifactSource};
use crate::value::{Digest, FileKind, FileRef, is_inside};

pub(crate) struct JobFolder {
    fresh: FreshFolder,
    /// The contract's inputs, with each file's path in this folder.
    pub inputs: Map<String, Value>,
    /// `settings.scope`, with the same paths. The templates in `run` and `env` read it.
    pub(super) scope: Map<String, Value>,
}

/// Where a job's files go, and its inputs and scope with those paths.
pub(crate) struct Layout {
    pub inputs: Map<String, Value>,
    pub scope: Map<String, Value>,
    pub files: Vec<FileRef>,
}

/// One file reference in the contract, and where its file goes.
struct Placement<'v> {
    value: &'v mut Value,
    file: FileRef,
    /// The folder that it goes under if it cannot have its own path.
    aside: PathBuf,
}

/// What a path holds, as far as two references can share it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PathContent {
    Folder,
    File(Digest),
    Link(Digest),
}

impl JobFolder {
    pub(crate) fn path(&self) -> &Path {
        &self.fresh.path
    }

    /// Keeps the folder for another job if it is empty. No process may still have a right to it.
    pub(super) fn hand_back(self) {
        self.fresh.hand_back();
    }
}

impl Execution {
    pub(super) fn prepare(&self) -> Result<JobFolder, Failure> {
        let ledger = &self.executor.shared.ledger;
        let Layout { inputs, scope, files } = Layout::of_contract(ledger, &self.work.contract)?;
        let fresh = self.executor.fresh_folder()?;
        files.iter().try_for_each(|file| restore(ledger, file, &fresh.path))?;
        Ok(JobFolder { fresh, inputs, scope })
    }
}

impl Layout {
    /// The layout of a command's folder, which also holds the files that its templates read.
    pub fn of_contract(source: &dyn ArtifactSource, contract: &Contract) -> Result<Self, Failure> {
        let scope = contract.settings.get("scope").and_then(Value::as_object).cloned().unwrap_or_default();
        Self::of(source, contract.inputs.clone(), scope)
    }

    pub fn of(
        source: &dyn ArtifactSource,
        mut inputs: Map<String, Value>,
        mut scope: Map<String, Value>,
    ) -> Result<Self, Failure> {
        let mut placements = Vec::new();
        for (name, value) in &mut inputs {
            let start = placements.len();
            find(value, &mut vec![name.clone()], &mut placements)?;
            if Capability::REWORK_INPUTS.contains(&name.as_str()) {
                // A rework's `previous` files go in a folder of their own. At its usual path, an old result
                // would be collected as the new one.
                placements[start..].iter_mut().for_each(Placement::move_under_input);
            }
        }
        for (name, value) in &mut scope {
            find(value, &mut vec![name.clone()], &mut placements)?;
        }
        separate(source, &mut placements)?;

        let mut placed = HashSet::new();
        let mut files = Vec::new();
        for Placement { value, file, .. } in placements {
            value["path"] = file.path.as_str().into();
            if placed.insert(normal(&file.path)) {
                files.push(file);
            }
        }
        Ok(Self { inputs, scope, files })
    }
}

impl Placement<'_> {
    fn move_under(&mut self, folder: &Path) {
        self.file.path = folder.join(normal(&self.file.path)).to_string_lossy().into_owned();
    }

    /// Moves the file under its input's name and index: `previous/` or `feedback/0/`.
    fn move_under_input(&mut self) {
        let is_index = |part: &&std::ffi::OsStr| part.as_encoded_bytes().iter().all(u8::is_ascii_digit);
        let mut parts = self.aside.iter();
        let input = parts.next();
        let index = parts.next().filter(is_index);
        self.move_under(&input.into_iter().chain(index).collect::<PathBuf>());
    }
}

/// Restores a file or folder, with its programs ready to start.
pub(super) fn restore(source: &dyn ArtifactSource, file: &FileRef, folder: &Path) -> Result<()> {
    ledger::restore(source, file, folder)?;
    for program in ledger::files_of(source, file)?.iter().filter(|file| file.kind == FileKind::Executable) {
        process::await_writers(&folder.join(&program.path));
    }
    Ok(())
}

fn find<'v>(
    value: &'v mut Value,
    place: &mut Vec<String>,
    placements: &mut Vec<Placement<'v>>,
) -> Result<(), Failure> {
    if let Some(file) = FileRef::from_value(value) {
        if !is_inside(&file.path) {
            let place = place.join(".");
            let path = file.path;
            return Err(failed(format_args!(
                "the file in `{place}` has the path `{path}`, outside the job's folder"
            )));
        }
        let aside = place.iter().fold(PathBuf::new(), |folder, key| FileRef::folder_for(&folder, key));
        placements.push(Placement { value, file, aside });
        return Ok(());
    }
    let mut descend = |key: String, inner: &'v mut Value| {
        place.push(key);
        find(inner, place, placements).map(|()| drop(place.pop()))
    };
    let may_hold_files = |inner: &Value| inner.is_object() || inner.is_array();
    match value {
        Value::Object(fields) => {
            let mut fields = fields.iter_mut().filter(|(_, field)| may_hold_files(field));
            fields.try_for_each(|(key, field)| descend(key.clone(), field))
        }
        Value::Array(items) => {
            let mut items = items.iter_mut().enumerate().filter(|(_, item)| may_hold_files(item));
            items.try_for_each(|(index, item)| descend(index.to_string(), item))
        }
        _ => Ok(()),
    }
}

/// Moves aside every party to a clash, so that none of them passes for the other.
fn separate(source: &dyn ArtifactSource, placements: &mut [Placement]) -> Result<(), Failure> {
    let clashing = clashes(source, placements)?;
    if clashing.is_empty() {
        return Ok(());
    }
    for one in placements.iter_mut().filter(|one| clashing.contains(&normal(&one.file.path))) {
        one.move_under(&one.aside.clone());
    }
    match clashes(source, placements)?.into_iter().min() {
        Some(path) => {
            Err(failed(format_args!("two different input files need the path `{}`", path.display())))
        }
        None => Ok(()),
    }
}

/// The paths of references that cannot be restored together. One may lie within another's folder, so
/// long as it replaces nothing there.
fn clashes(source: &dyn ArtifactSource, placements: &[Placement]) -> Result<HashSet<PathBuf>> {
    let mut clashing = HashSet::new();
    let mut by_path: BTreeMap<PathBuf, &FileRef> = BTreeMap::new();
    for Placement { file, .. } in placements {
        if by_path.insert(normal(&file.path), file).is_some_and(|other| other.sha256 != file.sha256) {
            clashing.insert(normal(&file.path));
        }
    }
    let is_nested = |path: &PathBuf| path.ancestors().skip(1).any(|outer| by_path.contains_key(outer));
    if !by_path.keys().any(is_nested) {
        return Ok(clashing);
    }
    let mut members: Vec<(PathBuf, PathContent, &PathBuf)> = Vec::new();
    for (path, file) in &by_path {
        for member in ledger::files_of(source, file)?.iter().chain([*file]) {
            members.push((normal(&member.path), content(member), path));
        }
    }
    // Paths sort part by part, so whatever needs a file's or a link's path to be a folder comes right after it.
    members.sort();
    for pair in members.windows(2) {
        let (first, first_content, one) = &pair[0];
        let (second, second_content, other) = &pair[1];
        let is_clash = if first == second {
            first_content != second_content
        } else {
            second.starts_with(first) && *first_content != PathContent::Folder
        };
        if is_clash {
            clashing.extend([one.to_path_buf(), other.to_path_buf()]);
        }
    }
    Ok(clashing)
}

fn content(file: &FileRef) -> PathContent {
    match file.kind {
        FileKind::Folder => PathContent::Folder,
        FileKind::File | FileKind::Executable => PathContent::File(file.sha256),
        FileKind::Link => PathContent::Link(file.sha256),
    }
}

/// One spelling for `a/b`, `./a/b` and `a//b/`.
fn normal(path: &str) -> PathBuf {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect()
}
