//! Images and PDFs, which a model is sent as they are.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::value::{Digest, FileRef, words};

words! {
    /// The formats that both HTTP providers take.
    MediaType {
        Png = "image/png",
        Jpeg = "image/jpeg",
        Gif = "image/gif",
        Webp = "image/webp",
        Pdf = "application/pdf",
    }
}

/// A file in a message. A stored message names it by its digest, and does not repeat its bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Media {
    pub path: String,
    pub media_type: MediaType,
    pub sha256: Digest,
    /// Empty in a message that has been read back, until [`Self::load`].
    #[serde(skip)]
    pub base64: Arc<str>,
}

impl MediaType {
    /// How much of a file [`Self::of`] needs.
    pub const SIGNATURE_BYTES: u64 = 12;

    /// The format of the file that begins with `start`. Providers refuse a file whose name belies its bytes.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x89, b'P', b'N', b'G', ..] => Some(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(Self::Gif),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::Webp),
            [b'%', b'P', b'D', b'F', b'-', ..] => Some(Self::Pdf),
            _ => None,
        }
    }
}

impl Media {
    /// `file`, whose content is `bytes`, if it is an image or a PDF.
    pub fn of(file: &FileRef, bytes: &[u8]) -> Option<Self> {
        let media_type = MediaType::of(bytes)?;
        let mut media = Self { path: file.path.clone(), media_type, sha256: file.sha256, base64: "".into() };
        media.load(bytes);
        Some(media)
    }

    pub fn load(&mut self, bytes: &[u8]) {
        self.base64 = BASE64_STANDARD.encode(bytes).into();
    }

    /// What stands for the file in a text. The file itself follows it.
    pub fn label(&self) -> String {
        format!("<attachment path={} type=\"{}\"/>", serde_json::Value::from(&*self.path), self.media_type)
    }
}
