//! One event as one line: `HEAD,"hash":"HEX"BODY`, where the head is the envelope and the body the content.
//!
//! The chain hashes these stored bytes, never a second serialisation. It takes in the body only
//! through its salted digest, so the body can be erased without breaking the chain.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{FORMAT, Logged, Mark, Place, damaged, damaged_at, large};
use crate::contract::{Content, Envelope, Event, EventType};
use crate::ledger::store::{Artifacts, Overwrite, WriteArtifacts};
use crate::value::Digest;
use crate::{Code, Error, Result};

/// What ends the head. These bytes cannot occur inside a JSON string, where the quotes would be escaped.
const HASH_KEY: &[u8] = br#","hash":""#;
const HEX_BYTES: usize = 64;
const ERASED_KEY: &[u8] = br#","erased":""#;
/// Room for `,"erased":"DIGEST"}` to take a body's place without moving any other line.
const BODY_BYTES_MIN: usize = ERASED_KEY.len() + HEX_BYTES + 2;

static FIND_HASH: LazyLock<Finder> = LazyLock::new(|| Finder::new(HASH_KEY));

/// The three parts of a line, without its newline.
pub(in crate::ledger) struct Parts<'a> {
    head: &'a [u8],
    hash: &'a [u8],
    body: &'a [u8],
    /// The digest of the body as it was written.
    digest: Digest,
    is_erased: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<'a> {
    #[serde(rename = "salt")]
    _salt: &'a str,
    request: Option<Digest>,
    #[serde(default)]
    large: BTreeMap<String, Digest>,
    #[serde(borrow)]
    content: &'a RawValue,
}

/// Adds the line of `event`, which follows `previous`, to `lines`. Its large values are stored first.
pub(in crate::ledger) fn write(
    mut event: Event,
    previous: &Mark,
    store: &dyn WriteArtifacts,
    lines: &mut Vec<u8>,
) -> Result<Logged> {
    let start = lines.len();
    push_json(lines, &event.envelope);
    lines.pop();
    let head_end = lines.len();
    lines.extend_from_slice(HASH_KEY);
    let hash_start = lines.len();
    lines.resize(hash_start + HEX_BYTES, b'0');
    lines.push(b'"');
    let body_start = lines.len();
    let large_bytes = write_body(&event, store, lines)?;

    let digest = Digest::of(&lines[body_start..]);
    event.hash = chain(&previous.hash, &digest, &lines[start..head_end]);
    lines[hash_start..][..HEX_BYTES].copy_from_slice(event.hash.hex().as_bytes());
    let crc = crc(&lines[start..head_end], &lines[hash_start..][..HEX_BYTES], &digest);
    lines.push(b'\n');
    let offset = previous.offset;
    let length = (lines.len() - start) as u32;
    let place = Place { position: event.position, offset, length, crc };
    Ok(Logged::new(event, previous, place, &lines[body_start..], large_bytes))
}

impl<'a> Parts<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let (head, rest) = line.split_at(FIND_HASH.find(line)?);
        let (hash, rest) = rest[HASH_KEY.len()..].split_at_checked(HEX_BYTES)?;
        let body = rest.strip_prefix(b"\"")?;
        let erased = erased_digest(body);
        Some(Self {
            head,
            hash,
            body,
            digest: erased.unwrap_or_else(|| Digest::of(body)),
            is_erased: erased.is_some(),
        })
    }

    /// The length of the body, if it holds values.
    pub fn erasable_bytes(&self) -> Option<usize> {
        Some(self.body.len()).filter(|length| !self.is_erased && *length >= BODY_BYTES_MIN)
    }

    /// Where the line is, given its position and offset.
    pub fn place(&self, position: u64, offset: u64) -> Place {
        let length = (self.body_start() + self.body.len() + 1) as u32;
        Place { position, offset, length, crc: crc(self.head, self.hash, &self.digest) }
    }

    /// The change that erases the body of this line, which starts at `offset`, if it has one to erase.
    pub fn erasure(&self, offset: u64) -> Option<Overwrite> {
        let bytes = erased_body(&self.digest, self.erasable_bytes()?);
        Some(Overwrite { offset: offset + self.body_start() as u64, bytes })
    }

    /// The artifacts that hold the line's large values.
    pub fn large_values(&self) -> Vec<Digest> {
        let object = self.body.strip_prefix(b",").map(|fields| [b"{", fields].concat()).unwrap_or_default();
        parse::<Body>(&object).map(|body| body.large.into_values().collect()).unwrap_or_default()
    }

    fn body_start(&self) -> usize {
        self.head.len() + HASH_KEY.len() + HEX_BYTES + 1
    }

    /// Whether the line claims to have `hash`.
    pub fn claims(&self, hash: &Digest) -> bool {
        self.hash == hash.hex().as_bytes()
    }

    /// The line's hash, if it is whole and follows the line whose hash is `previous`.
    pub fn follows(&self, previous: &Digest) -> Option<Digest> {
        Some(chain(previous, &self.digest, self.head)).filter(|hash| self.claims(hash))
    }

    pub fn envelope(&self) -> serde_json::Result<Envelope> {
        parse(&[self.head, b"}"].concat())
    }

    /// The event, and the bytes of its large values. The line must be known to be whole.
    pub fn event(&self, position: u64, store: &dyn Artifacts) -> Result<(Event, u64)> {
        self.event_with(self.envelope().map_err(|cause| unreadable(position, &cause))?, position, store)
    }

    /// The event at `place`, which follows `previous`, with what is known about its line.
    pub fn logged(&self, previous: &Mark, place: Place, store: &dyn Artifacts) -> Result<Logged> {
        let (event, large_bytes) = self.event(place.position, store)?;
        Ok(Logged::new(event, previous, place, self.body, large_bytes))
    }

    /// The event, if its envelope is wanted. Otherwise neither its content nor its large values are read.
    pub fn event_if(
        &self,
        position: u64,
        store: &dyn Artifacts,
        is_wanted: impl Fn(&Envelope) -> bool,
    ) -> Result<Option<Event>> {
        let envelope = self.envelope().map_err(|cause| unreadable(position, &cause))?;
        if !is_wanted(&envelope) {
            return Ok(None);
        }
        let (event, _) = self.event_with(envelope, position, store)?;
        Ok(Some(event))
    }

    fn event_with(&self, envelope: Envelope, position: u64, store: &dyn Artifacts) -> Result<(Event, u64)> {
        let unreadable = |cause| unreadable(position, &cause);
        if envelope.position != position || (position == 1) != (envelope.kind == EventType::LedgerCreated) {
            return Err(damaged(position, "the event is out of place"));
        }
        let hash =
            const_hex::decode_to_array(self.hash).map(Digest).map_err(|cause| damaged(position, cause))?;
        if self.is_erased {
            if !envelope.kind.can_be_erased() {
                return Err(damaged(position, "its content is blank, and that kind is never erased"));
            }
            return Ok((Event { envelope, hash, request: None, content: Content::Erased }, 0));
        }
        let Some(fields) = self.body.strip_prefix(b",") else {
            let content = Content::read(envelope.kind, Value::Null).map_err(unreadable)?;
            return Ok((Event { envelope, hash, request: None, content }, 0));
        };
        let object = [b"{", fields].concat();
        let body: Body = parse(&object).map_err(unreadable)?;
        let (content, large_bytes) = if body.large.is_empty() {
            (Content::read(envelope.kind, body.content), 0)
        } else {
            let mut content = Value::deserialize(body.content).map_err(unreadable)?;
            let bytes = large::put_back(&mut content, &body.large, store)
                .map_err(|cause| damaged_at(position, cause))?;
            (Content::read(envelope.kind, content), bytes)
        };
        let content = content.map_err(unreadable)?;
        if let Content::Ledger { format, .. } = content
            && format != FORMAT
        {
            let message = format!("the ledger has format version {format}, and this build reads {FORMAT}");
            return Err(Error::new(Code::UnknownFormat, message));
        }
        Ok((Event { envelope, hash, request: body.request, content }, large_bytes))
    }
}

/// A whole line that we cannot read was written on purpose, so by a later version.
fn unreadable(position: u64, cause: &serde_json::Error) -> Error {
    Error::new(Code::UnknownFormat, format!("cannot read the event at position {position}: {cause}"))
        .with("position", position)
}

fn chain(previous: &Digest, body: &Digest, head: &[u8]) -> Digest {
    Digest::of_parts(&[&previous.0, &body.0, head])
}

/// It covers the whole line, yet erasure leaves it the same, so a search can run beside an erasure.
fn crc(head: &[u8], hash: &[u8], body: &Digest) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    for part in [head, hash, &body.0] {
        crc.update(part);
    }
    crc.finalize()
}

fn erased_body(digest: &Digest, length: usize) -> Vec<u8> {
    let mut body = [ERASED_KEY, digest.hex().as_bytes(), b"\""].concat();
    body.resize(body.len().max(length - 1), b' ');
    body.push(b'}');
    body
}

/// The chain does not cover an erased body's own bytes, so only their one exact form counts.
fn erased_digest(body: &[u8]) -> Option<Digest> {
    let digest = Digest(const_hex::decode_to_array(body.strip_prefix(ERASED_KEY)?.get(..HEX_BYTES)?).ok()?);
    (erased_body(&digest, body.len()) == body).then_some(digest)
}

/// Returns the bytes of the values that went to artifacts.
fn write_body(event: &Event, store: &dyn WriteArtifacts, lines: &mut Vec<u8>) -> Result<u64> {
    let start = lines.len();
    let mut large_bytes = 0;
    if event.content != Content::None || event.request.is_some() {
        lines.extend_from_slice(br#","salt":""#);
        lines.extend_from_slice(
            const_hex::Buffer::<16>::new().format(&crate::ledger::random::bytes()).as_bytes(),
        );
        lines.push(b'"');
        if let Some(request) = &event.request {
            lines.extend_from_slice(br#","request":"#);
            push_json(lines, request);
        }
        let content_start = lines.len();
        lines.extend_from_slice(br#","content":"#);
        push_json(lines, &event.content);
        let stays_inline = matches!(event.kind, EventType::ArtifactStored | EventType::Erased);
        if lines.len() - content_start >= large::BYTES_MIN && !stays_inline {
            let (content, places) = large::take_out_of(&event.content, &mut |sha256, bytes| {
                large_bytes += bytes.len() as u64;
                Ok(store.has_artifact(sha256)? || store.put_artifact(&mut &*bytes).map(|_| true)?)
            })?;
            lines.truncate(content_start);
            lines.extend_from_slice(br#","large":"#);
            push_json(lines, &places);
            lines.extend_from_slice(br#","content":"#);
            push_json(lines, &content);
        }
        lines.resize(lines.len().max(start + BODY_BYTES_MIN - 1), b' ');
    }
    lines.push(b'}');
    Ok(large_bytes)
}

/// Checking the text once is faster than letting the parser check each string.
fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(json).map_err(serde::de::Error::custom)?)
}

fn push_json(lines: &mut Vec<u8>, value: &impl serde::Serialize) {
    serde_json::to_writer(lines, value).expect("our types have only text keys, and a Vec takes every write");
}
