//! References to stored files and folders.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Digest, is_default};
use crate::{Code, Error, Result};

/// A file or folder by content. `path` is where it appears in a job's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileRef {
    pub path: String,
    /// The digest of a file's bytes, or of a folder's manifest.
    pub sha256: Digest,
    /// The bytes in the file, or in all of the folder's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(default, rename = "type", skip_serializing_if = "is_default")]
    pub kind: FileKind,
}

super::words! {
    /// What a reference stands for.
    #[derive(Default)]
    #[non_exhaustive]
    FileKind {
        #[default]
        File = "file",
        Executable = "executable",
        Folder = "folder",
        /// A symlink, whose bytes are its target. It occurs only in the listing of a folder.
        Link = "link",
    }
}

/// A folder's files, links and empty folders by relative path. It is stored as an artifact, in its
/// RFC 8785 form.
pub type Manifest = BTreeMap<String, ManifestEntry>;

/// One member of a stored folder. Each names an artifact, so that whatever copies, checks or erases a
/// folder treats all its members alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestEntry {
    pub sha256: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
    /// It is an empty folder, and the artifact is an empty manifest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folder: bool,
    /// It is a symlink with this target, and the artifact is the same text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub link: Option<String>,
}

impl ManifestEntry {
    /// The manifest of a folder with nothing in it.
    pub(crate) const EMPTY_FOLDER: &str = "{}";

    /// What the entry is. It is a folder only if that is empty, so manifests never nest.
    pub fn kind(&self) -> FileKind {
        if self.link.is_some() {
            FileKind::Link
        } else if self.folder && self.sha256 == Digest::of(Self::EMPTY_FOLDER) {
            FileKind::Folder
        } else if self.executable {
            FileKind::Executable
        } else {
            FileKind::File
        }
    }

    /// Whether a link at `path` stays in the folder that `path` starts from, through any other such links.
    /// `a/../b` does not pass: if `a` is a link, it climbs from wherever that leads.
    pub(crate) fn link_stays_inside(path: &str, target: &str) -> bool {
        let steps = parts(target);
        let climbs = steps.iter().take_while(|step| **step == "..").count();
        let is_relative = !target.is_empty() && !target.starts_with('/') && !target.contains('\0');
        is_relative && climbs < parts(path).len() && !steps[climbs..].contains(&"..")
    }
}

impl FileRef {
    /// The reference that `value` is, if it has that shape.
    pub fn from_value(value: &Value) -> Option<Self> {
        value.get("sha256")?;
        Self::deserialize(value).ok().filter(|file| file.kind != FileKind::Link)
    }

    /// Refuses a manifest of this folder that lists anything outside it, or anything beneath a link.
    pub(crate) fn check_manifest(&self, manifest: &Manifest) -> Result<()> {
        let links = manifest.iter().filter(|(_, entry)| entry.link.is_some());
        let links: HashSet<_> = links.map(|(name, _)| parts(name)).collect();
        let is_beneath_link = |name: &str| {
            let path = parts(name);
            (1..path.len()).any(|depth| links.contains(&path[..depth]))
        };
        for (name, entry) in manifest {
            let fault = match &entry.link {
                _ if !is_inside(name) => "leaves the folder",
                _ if !links.is_empty() && is_beneath_link(name) => "lies beneath a link",
                _ if entry.folder && entry.kind() != FileKind::Folder => "is not an empty folder",
                Some(target) if Digest::of(target) != entry.sha256 => "lacks the digest of its target",
                Some(target) if !ManifestEntry::link_stays_inside(name, target) => {
                    "is a link that leaves the folder"
                }
                _ => continue,
            };
            let message = format!("`{}` lists `{name}`, which {fault}", self.path);
            return Err(Error::new(Code::BadInput, message)
                .with_hint("store the folder again, with `jobledger artifact put`"));
        }
        Ok(())
    }

    /// The folder within `folder` that stands for the field `key`, for a file that cannot have its own path.
    pub(crate) fn folder_for(folder: &Path, key: &str) -> PathBuf {
        let plain = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
        folder.join(key.chars().map(plain).collect::<String>())
    }

    pub(crate) fn not_stored(&self) -> Error {
        Error::new(Code::UnknownArtifact, format!("{} ({}) is not in the ledger", self.path, self.sha256))
    }

    /// Every reference within `value`.
    pub fn all_in(value: &Value) -> Vec<Self> {
        match (Self::from_value(value), value) {
            (Some(file), _) => vec![file],
            (None, Value::Object(fields)) => fields.values().flat_map(Self::all_in).collect(),
            (None, Value::Array(items)) => items.iter().flat_map(Self::all_in).collect(),
            (None, _) => Vec::new(),
        }
    }

    /// Replaces every reference within `value` by what `replace` makes of it.
    pub(crate) fn replace_all_in<E>(
        value: &mut Value,
        replace: &mut impl FnMut(Self) -> Result<Self, E>,
    ) -> Result<(), E> {
        match (Self::from_value(value), value) {
            (Some(file), value) => *value = super::to_value(&replace(file)?),
            (None, Value::Object(fields)) => {
                fields.values_mut().try_for_each(|field| Self::replace_all_in(field, replace))?;
            }
            (None, Value::Array(items)) => {
                items.iter_mut().try_for_each(|item| Self::replace_all_in(item, replace))?;
            }
            (None, _) => {}
        }
        Ok(())
    }
}

/// Whether `path` is relative and never climbs out of the folder that it starts from.
pub fn is_inside(path: &str) -> bool {
    !path.is_empty()
        && !path.starts_with('/')
        && !path.contains('\0')
        && path.split('/').all(|part| part != "..")
}

/// The steps of a path, without the empty ones and `.`.
fn parts(path: &str) -> Vec<&str> {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect()
}
