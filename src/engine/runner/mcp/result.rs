//! From an MCP tool's result to a job's outcome: its text is the output, and its images and the like are files.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::json;

use crate::contract::Failure;
use crate::engine::runner::{Execution, failed};
use crate::value::{self, Digest};

/// Each file is stored, and named to the model in every later turn.
const FILES_MAX: usize = 100;
/// The text of an error becomes a failure's message, which lists and pages show.
const ERROR_CHARS_MAX: usize = 4000;

impl Execution {
    /// It blocks.
    pub(super) fn keep_tool_result(&mut self, result: CallToolResult) -> Result<(), Failure> {
        let mut texts = Vec::new();
        let mut encoded_files = Vec::new();
        for block in result.content {
            match block {
                ContentBlock::Text(block) => texts.push(block.text),
                ContentBlock::Image(image) => encoded_files.push((image.mime_type, image.data)),
                ContentBlock::Audio(audio) => encoded_files.push((audio.mime_type, audio.data)),
                ContentBlock::Resource(embedded) => match embedded.resource {
                    ResourceContents::TextResourceContents { uri, text, .. } => {
                        texts.push(format!("{uri}:\n{text}"))
                    }
                    ResourceContents::BlobResourceContents { mime_type, blob, .. } => {
                        encoded_files.push((mime_type.unwrap_or_default(), blob));
                    }
                    other => texts.push(value::to_value(&other).to_string()),
                },
                other => texts.push(value::to_value(&other).to_string()),
            }
        }
        // A server should repeat its structured result as text, and not all do.
        if texts.is_empty() {
            texts.extend(result.structured_content.map(|structured| structured.to_string()));
        }
        let text = texts.join("\n");
        if result.is_error == Some(true) {
            return Err(failed(format_args!(
                "the tool failed: {:.ERROR_CHARS_MAX$}",
                self.secrets.hide_text(text)
            )));
        }
        if encoded_files.len() > FILES_MAX {
            return Err(failed(format_args!("the tool's result has more than {FILES_MAX} files")));
        }
        for (media_type, encoded) in encoded_files {
            self.keep_tool_file(&media_type, &encoded)?;
        }
        let output = self.hide_output(json!({"text": text}));
        value::check(&output).map_err(|error| failed(error.within("the tool's result")))?;
        self.outcome.output = Some(output);
        Ok(())
    }

    fn keep_tool_file(&mut self, media_type: &str, encoded: &str) -> Result<(), Failure> {
        let unusable = |fault: String| failed(format_args!("a file in the tool's result {fault}"));
        let bytes = STANDARD.decode(encoded).map_err(|cause| unusable(format!("is not Base64: {cause}")))?;
        if let Some(name) = self.secrets.found_in(&bytes) {
            return Err(unusable(format!("holds the value of the secret {name}")));
        }
        // The name follows from the content, so a later result's file never takes the path of an earlier one.
        let name = format!("file_{:.12}", Digest::of(&bytes));
        let path = format!("{name}.{}", extension(media_type));
        let file = self.executor.shared.ledger.attach_bytes(&mut self.attachments, &path, &bytes)?;
        self.outcome.files.insert(name, file);
        Ok(())
    }
}

fn extension(media_type: &str) -> &'static str {
    match media_type {
        "image/png" => "png",
        "image/jpeg" => "jpg",
        "image/gif" => "gif",
        "image/webp" => "webp",
        "image/svg+xml" => "svg",
        "audio/wav" => "wav",
        "audio/mpeg" => "mp3",
        "application/pdf" => "pdf",
        "application/json" => "json",
        "text/plain" => "txt",
        _ => "bin",
    }
}
