//! Ed25519 keys and signed notes, in the text forms of c2sp.org/signed-note.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signature, Signer, VerifyingKey};

use crate::{Code, Error, Result, value::Digest};

const ED25519: u8 = 1;
const PRIVATE: &str = "PRIVATE+KEY+";
const SIGNATURE_MARK: &str = "\u{2014} ";

/// The secret that signs checkpoints and receipts. Keep it where the ledger's administrator cannot read it.
pub struct SigningKey {
    name: String,
    key: ed25519_dalek::SigningKey,
}

/// All that is needed to check a signature, written as `NAME+ID+KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    name: String,
    key: VerifyingKey,
}

impl SigningKey {
    /// A new key. Its name appears beside its signatures.
    pub fn generate(name: &str) -> Result<Self> {
        if !is_name(name) {
            return Err(Error::new(Code::BadId, "a key's name cannot be empty, or hold a space or a +"));
        }
        Ok(Self { name: name.to_owned(), key: ed25519_dalek::SigningKey::from_bytes(&rand::random()) })
    }

    /// The half that checks this key's signatures.
    pub fn public(&self) -> PublicKey {
        PublicKey { name: self.name.clone(), key: self.key.verifying_key() }
    }

    /// The text of the key's file, which [`FromStr`] reads back.
    pub fn secret_text(&self) -> String {
        format!("{PRIVATE}{}", self.public().with_bytes(self.key.as_bytes()))
    }

    /// `text`, which ends with a newline, with its signature.
    pub(super) fn sign(&self, text: &str) -> String {
        let signature = [&self.public().id()[..], &self.key.sign(text.as_bytes()).to_bytes()].concat();
        format!("{text}\n{SIGNATURE_MARK}{} {}\n", self.name, BASE64_STANDARD.encode(signature))
    }
}

impl PublicKey {
    /// The text of a note that this key has signed. Others' signatures, such as witnesses', are passed over.
    pub(super) fn open(&self, note: &str) -> Result<String> {
        // An editor or a mailer may have changed the line ends.
        let note = note.trim().replace("\r\n", "\n");
        let is_signature = |line: &str| line.starts_with(SIGNATURE_MARK);
        let parts = note.rsplit_once("\n\n").filter(|(_, signatures)| signatures.lines().all(is_signature));
        let (text, signatures) = parts.ok_or_else(|| {
            Error::new(Code::BadInput, "this is not a signed checkpoint")
                .with_hint("give what `jobledger checkpoint` printed")
        })?;
        let text = format!("{text}\n");
        let ours = format!("{SIGNATURE_MARK}{} ", self.name);
        let holds = |line: &str| {
            let bytes = BASE64_STANDARD.decode(line.strip_prefix(&ours)?).ok()?;
            let signature = Signature::from_slice(bytes.strip_prefix(&self.id())?).ok()?;
            self.key.verify_strict(text.as_bytes(), &signature).ok()
        };
        match signatures.lines().find_map(holds) {
            Some(()) => Ok(text),
            None => Err(Error::new(
                Code::BadSignature,
                format!("the checkpoint has no valid signature by {self}"),
            )),
        }
    }

    fn id(&self) -> [u8; 4] {
        let digest = Digest::of_parts(&[self.name.as_bytes(), &[b'\n', ED25519], self.key.as_bytes()]);
        *digest.0.first_chunk().expect("a digest has 32 bytes")
    }

    fn with_bytes(&self, key: &[u8; 32]) -> String {
        let key = BASE64_STANDARD.encode([&[ED25519][..], key].concat());
        format!("{}+{}+{key}", self.name, const_hex::encode(self.id()))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_bytes(self.key.as_bytes()))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = split(text.trim())
            .and_then(|(name, bytes)| Some(Self { name, key: VerifyingKey::from_bytes(&bytes).ok()? }));
        key.filter(|key| key.to_string() == text.trim()).ok_or_else(|| not_a_key("public"))
    }
}

impl FromStr for SigningKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = text.trim().strip_prefix(PRIVATE).and_then(split);
        let key = key.map(|(name, bytes)| Self { name, key: ed25519_dalek::SigningKey::from_bytes(&bytes) });
        key.filter(|key| key.secret_text() == text.trim()).ok_or_else(|| not_a_key("signing"))
    }
}

fn split(text: &str) -> Option<(String, [u8; 32])> {
    let (name, rest) = text.split_once('+').filter(|(name, _)| is_name(name))?;
    let bytes = BASE64_STANDARD.decode(rest.split_once('+')?.1).ok()?;
    Some((name.to_owned(), bytes.strip_prefix(&[ED25519])?.try_into().ok()?))
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
}

/// The text is not repeated, since it may be a secret.
fn not_a_key(kind: &str) -> Error {
    Error::new(Code::BadInput, format!("this is not a {kind} key"))
        .with_hint("`jobledger keygen` writes a signing key, and its public key beside it as .pub")
}
