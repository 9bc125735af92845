//! SHA-256 digests of bytes, and of JSON in its RFC 8785 form.

use std::{fmt, str::FromStr};

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::{Code, Error, Result};

/// A SHA-256 digest, written as 64 lower-case hexadecimal digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The SHA-256 of `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of the parts' concatenation.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
    }

    /// The digest of a value's RFC 8785 form.
    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of_value(&super::to_value(value))
    }

    /// The same for what is JSON already, without a copy.
    pub(crate) fn of_value(value: &serde_json::Value) -> Self {
        Self::of(super::canonical(value))
    }

    pub(crate) fn hex(&self) -> const_hex::Buffer<32> {
        const_hex::Buffer::new().const_format(&self.0)
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.hex().as_str())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const_hex::decode_to_array(text.strip_prefix("sha256:").unwrap_or(text)).map(Self).map_err(|_| {
            Error::new(Code::BadInput, format!("`{text}` is not a SHA-256 digest"))
                .with_hint("give all 64 hexadecimal digits")
        })
    }
}

super::serde_as_text!(Digest, { "type": "string", "pattern": "^[0-9a-f]{64}$" });
