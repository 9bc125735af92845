//! The tools that carry files, which for a model are text.

use std::{collections::BTreeMap, io};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::replies::{REPLY_BYTES_MAX, start_of};
use crate::api::{Client, FinishJob};
use crate::contract::Id;
use crate::value::{Digest, to_value};
use crate::{Code, Error, Result};

/// Keeps one reply a small part of a model's context.
const FILE_BYTES_MAX: usize = 32 << 10;
/// What a page's reply holds beside its text.
const FRAME_BYTES: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub(super) struct FinishWithText {
    job_id: Id,
    /// What you did or, if it failed, why.
    reason: String,
    #[serde(default)]
    failed: bool,
    /// The job's result, if its capability declares an output.
    output: Option<Value>,
    /// The whole text of each file, under its name in the contract's `outputs`.
    #[serde(default)]
    files: BTreeMap<String, String>,
    /// An idempotency key.
    key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadFile {
    sha256: Digest,
    /// The bytes to skip.
    #[serde(default)]
    offset: u64,
}

/// Keeps one page of what is written to it.
struct PageWriter {
    skip: u64,
    page: Vec<u8>,
}

impl FinishWithText {
    pub fn answer(self, client: &Client) -> Result<Value> {
        let Self { job_id, reason, failed, output, files: texts, key } = self;
        let mut stored = client.files()?;
        let mut files = BTreeMap::new();
        for (name, text) in texts {
            let file = stored.add_bytes(&name, text.as_bytes())?;
            files.insert(name, file);
        }
        let finish =
            FinishJob { job_id, reason, key, failed, failure: None, output, files, logs: BTreeMap::new() };
        client.send_with(finish, stored).map(|reply| to_value(&reply))
    }
}

impl ReadFile {
    pub fn answer(self, client: &Client) -> Result<Value> {
        let mut writer = PageWriter { skip: self.offset, page: Vec::new() };
        let size = client.copy_artifact(&self.sha256, &mut writer)?;
        let text = writer.page.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // A page may end within a character, which the next one then begins with.
        let cut_max = if writer.page.len() == FILE_BYTES_MAX { char::MAX.len_utf8() - 1 } else { 0 };
        if writer.page.len() - text.len() > cut_max {
            return Err(Error::new(
                Code::BadEncoding,
                format!("that is not UTF-8 text; it has {size} bytes"),
            )
            .with_hint(format!("`jobledger artifact get {}` saves it", self.sha256)));
        }
        // Quotes and control characters take more room as JSON.
        let text = start_of(text, REPLY_BYTES_MAX - FRAME_BYTES);
        let end = self.offset + text.len() as u64;
        Ok(json!({"text": text, "size": size, "next": (end < size).then_some(end)}))
    }
}

impl io::Write for PageWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let skipped = self.skip.min(bytes.len() as u64);
        self.skip -= skipped;
        self.page.extend(bytes[skipped as usize..].iter().take(FILE_BYTES_MAX - self.page.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
