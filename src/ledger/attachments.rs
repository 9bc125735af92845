//! Small artifacts, which ride in the log: those that wait for a commit, and the bytes in an event.

use std::collections::BTreeMap;
use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{log::large, store::Store};
use crate::contract::{Content, Event};
use crate::value::{Digest, FileRef, Manifest, ManifestEntry};
use crate::{Error, Result};

/// Past this, small artifacts become files too, which bounds a commit's memory.
const ATTACHED_BYTES_MAX: usize = 32 << 20;

/// Small artifacts that wait for a commit. Until then their digests name nothing.
#[derive(Clone, Debug, Default)]
pub struct Attachments {
    bytes: BTreeMap<Digest, Vec<u8>>,
    total_bytes: usize,
    /// The large artifacts that were stored on the way, which an erasure may remove before the commit.
    pub(super) files: Vec<Digest>,
}

impl Attachments {
    /// Whether nothing is waiting.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The bytes of an artifact that is waiting here.
    pub fn get(&self, sha256: &Digest) -> Option<&[u8]> {
        self.bytes.get(sha256).map(Vec::as_slice)
    }

    /// Takes over the artifacts of `other`.
    pub fn extend(&mut self, other: Attachments) {
        self.total_bytes += other.total_bytes;
        self.bytes.extend(other.bytes);
        self.files.extend(other.files);
    }

    /// Whether the artifact is waiting here, or was stored on the way.
    pub(crate) fn holds(&self, sha256: &Digest) -> bool {
        self.get(sha256).is_some() || self.files.contains(sha256)
    }

    /// Whether an artifact of this length may wait here, rather than become a file.
    pub(super) fn has_room_for(&self, length: usize) -> bool {
        length < large::BYTES_MIN && self.total_bytes < ATTACHED_BYTES_MAX
    }

    pub(super) fn add(&mut self, bytes: Vec<u8>) -> Digest {
        let sha256 = Digest::of(&bytes);
        let length = bytes.len();
        if self.bytes.insert(sha256, bytes).is_none() {
            self.total_bytes += length;
        }
        sha256
    }

    /// Each digest, with a way to make the content of its event.
    pub(super) fn contents(&self) -> impl Iterator<Item = (&Digest, impl FnOnce() -> Content)> {
        self.bytes.iter().map(|(sha256, bytes)| {
            let content = move || match str::from_utf8(bytes) {
                Ok(text) => Content::Artifact { sha256: *sha256, text: Some(text.to_owned()), base64: None },
                Err(_) => Content::Artifact {
                    sha256: *sha256,
                    text: None,
                    base64: Some(BASE64_STANDARD.encode(bytes)),
                },
            };
            (sha256, content)
        })
    }
}

/// The bytes that an `artifact_stored` event carries.
pub(super) fn attached_bytes(content: &Content) -> Option<Vec<u8>> {
    match content {
        Content::Artifact { text: Some(text), .. } => Some(text.clone().into_bytes()),
        Content::Artifact { base64: Some(encoded), .. } => BASE64_STANDARD.decode(encoded).ok(),
        _ => None,
    }
}

/// The files within a folder, or none if `artifact` is anything else.
pub(super) fn members(artifact: impl Read) -> Result<Manifest> {
    serde_json::from_reader(io::BufReader::new(artifact)).or_else(|cause| match cause.is_io() {
        true => Err(Error::io("read an artifact", cause)),
        false => Ok(Manifest::new()),
    })
}

/// The files that a folder lists. `event` is the one that stored it, if it is small.
pub(super) fn files_within(
    folder: &FileRef,
    event: Option<&Event>,
    store: &dyn Store,
) -> Result<Vec<FileRef>> {
    let manifest = match event {
        Some(event) => attached_bytes(&event.content).map(|bytes| members(&*bytes)),
        None => store.open_artifact(&folder.sha256)?.map(members),
    };
    Ok(listed_in(folder, manifest.transpose()?.unwrap_or_default()))
}

pub(super) fn listed_in(folder: &FileRef, manifest: Manifest) -> Vec<FileRef> {
    let within = |(name, entry): (String, ManifestEntry)| FileRef {
        path: format!("{}/{name}", folder.path.trim_end_matches('/')),
        sha256: entry.sha256,
        size: Some(entry.size),
        kind: entry.kind(),
    };
    manifest.into_iter().map(within).collect()
}
