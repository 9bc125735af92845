//! References to stored files and folders.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Digest, is_default};
use crate::{Code, Error};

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
    FileKind { #[default] File = "file", Executable = "executable", Folder = "folder", }
}

/// A folder's files by relative path. It is stored as an artifact, in its RFC 8785 form.
pub type Manifest = BTreeMap<String, ManifestEntry>;

/// One file of a stored folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestEntry {
    pub sha256: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
}

impl FileRef {
    /// The reference that `value` is, if it has that shape.
    pub fn from_value(value: &Value) -> Option<Self> {
        value.get("sha256").and_then(|_| Self::deserialize(value).ok())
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
}

/// Whether `path` is relative and never climbs out of the folder that it starts from.
pub fn is_inside(path: &str) -> bool {
    !path.is_empty()
        && !path.starts_with('/')
        && !path.contains('\0')
        && path.split('/').all(|part| part != "..")
}
