//! The digests that an event names.
//!
//! They are found in its text. That needs no schema, and also sees a patch that changed only a file's digest.
//! An erasure keeps an artifact only if another event names it, so a digest that is missed here loses data.

use crate::contract::{Content, Event, LEDGER};
use crate::value::{Digest, Manifest};

const HEX_BYTES: usize = 64;
/// How the ledger's note of an upload begins. Such a note is nobody's file.
pub(in crate::ledger) const NOTE_START: &str = "a token's proof of an upload: ";

/// The digests in one event. For a small artifact, they are its own and then those of its members.
#[derive(Clone, Debug, Default)]
pub(in crate::ledger) struct Mentions {
    pub digests: Vec<Digest>,
    /// How many of the digests, from the first, may be those of folders.
    pub folders: usize,
}

impl Mentions {
    /// Those of an event whose line has this `body`, in which any large values are only named.
    pub(super) fn of(event: &Event, body: &[u8], has_large_values: bool) -> Self {
        // Most lines have one of these digests, which stand for no artifact.
        let own = match &event.content {
            Content::Artifact { sha256, text, .. } => {
                return Self::of_artifact(event, sha256, text.as_deref());
            }
            Content::None | Content::Erased | Content::Snapshot { .. } | Content::Erasure { .. } => {
                return Self::default();
            }
            Content::Finish { sha256, .. } | Content::Workflow { sha256, .. } => Some(*sha256),
            Content::Capability { pin, .. } => Some(pin.digest),
            Content::Contract { contract, .. } => {
                contract["capability"].as_str().and_then(|pin| pin.rsplit_once(':')?.1.parse().ok())
            }
            _ => None,
        };
        let mut folders = Vec::new();
        let mut files = Vec::new();
        let mut scan = |text: &[u8], may_name_folders: bool| {
            let mut spares = [own, event.request];
            for (sha256, rest) in digests_in(text) {
                if spares.iter_mut().any(|spare| spare.take_if(|spare| *spare == sha256).is_some()) {
                    continue;
                }
                if may_name_folders && !ends_a_file(rest) { folders.push(sha256) } else { files.push(sha256) }
            }
        };
        scan(body, !has_large_values);
        if has_large_values {
            scan(&serde_json::to_vec(&event.content).expect("our types have only text keys"), true);
        }
        folders.sort_unstable();
        folders.dedup();
        files.sort_unstable();
        files.dedup();
        files.retain(|sha256| folders.binary_search(sha256).is_err());
        let count = folders.len();
        folders.append(&mut files);
        Self { digests: folders, folders: count }
    }

    fn of_artifact(event: &Event, sha256: &Digest, text: Option<&str>) -> Self {
        let text = text.unwrap_or_default();
        if text.starts_with(NOTE_START) && event.actor == LEDGER && !event.authenticated {
            return Self::default();
        }
        let mut digests = vec![*sha256];
        if text.trim_start().starts_with('{')
            && let Ok(manifest) = serde_json::from_str::<Manifest>(text)
        {
            digests.extend(manifest.into_values().map(|member| member.sha256));
        }
        Self { digests, folders: 0 }
    }
}

/// Every word of exactly 64 hexadecimal digits, each with the text that follows it.
fn digests_in(mut text: &[u8]) -> impl Iterator<Item = (Digest, &[u8])> {
    let is_other = |byte: &u8| !byte.is_ascii_hexdigit();
    std::iter::from_fn(move || {
        loop {
            // No digest starts before the window's last other byte, so most of the text is never looked at.
            if let Some(other) = text.get(..HEX_BYTES)?.iter().rposition(is_other) {
                text = &text[other + 1..];
                continue;
            }
            let (word, rest) = text.split_at(text.iter().position(is_other).unwrap_or(text.len()));
            text = rest;
            if let Ok(bytes) = const_hex::decode_to_array(word) {
                return Some((Digest(bytes), rest));
            }
        }
    })
}

/// Whether what follows a digest is the end of a reference to a plain file. A folder's has a `type` there.
fn ends_a_file(rest: &[u8]) -> bool {
    let after_size = |size: &[u8]| size.iter().copied().find(|byte| !byte.is_ascii_digit());
    rest.strip_prefix(br#"","size":"#).and_then(after_size) == Some(b'}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_finds_what_splitting_into_words_does(text in "([0-9a-f]{62,66}|[0-9a-f]{0,3}|[\":x]{1,2}){0,12}") {
            let words = text.split(|character: char| !character.is_ascii_hexdigit());
            let expected: Vec<Digest> = words.filter_map(|word| word.parse().ok()).collect();
            let found: Vec<_> = digests_in(text.as_bytes()).map(|(sha256, _)| sha256).collect();
            prop_assert_eq!(found, expected);
        }
    }
}
