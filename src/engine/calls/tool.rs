//! The capability that a call pins: what the ledger has declared of the tool, and what the caller says of it.

use serde_json::Value;

use crate::contract::{Capability, Requirement};
use crate::engine::off_thread;
use crate::ledger::{Attachments, Ledger};
use crate::value::{self, Digest, FileKind, FileRef};
use crate::{Code, Error, Result};

/// A definition is kept for good, once for each version.
const DEFINITION_BYTES_MAX: usize = 256 << 10;
const DEFINITION_PATH: &str = "definition.json";

/// What a caller says of a tool.
pub(crate) struct Tool {
    pub name: String,
    pub approval: Option<Requirement>,
    /// An object, or its JSON text.
    pub definition: Option<Value>,
}

impl Tool {
    /// The capability for a call, and the files that the ledger needs to declare it.
    pub(super) async fn capability(self, ledger: &Ledger) -> Result<(Capability, Attachments)> {
        let default = ledger.policy_async().await?.approval.default.clone();
        let declared = ledger.listed_capability_async(&self.name).await?;
        // An accepted MCP tool only records a definition. Who may call it freely is for the host to say.
        let declared = declared.filter(|declared| declared.mcp.is_none() || declared.approval.is_some());
        let floor = match (&declared, &default) {
            (Some(declared), _) => declared.approval.clone().unwrap_or(default),
            (None, Requirement::Required) if self.approval.is_some() => Requirement::NotRequired,
            (None, Requirement::Required | Requirement::NotRequired | Requirement::Rules(_)) => default,
        };
        let mut capability = match declared {
            Some(declared) => Capability::clone(&declared),
            None => Capability { name: self.name, ..Capability::default() },
        };
        capability.approval = Some(floor.and(self.approval.unwrap_or(Requirement::NotRequired)));

        let mut attachments = Attachments::default();
        let Some(definition) = self.definition else { return Ok((capability, attachments)) };
        let (bytes, description) = read_definition(definition)?;
        capability.description = capability.description.or(description);
        capability.assets.push(FileRef {
            path: DEFINITION_PATH.to_owned(),
            sha256: Digest::of(&bytes),
            size: Some(bytes.len() as u64),
            kind: FileKind::File,
        });
        if !ledger.has_capability_async(&capability.pin()).await? {
            let ledger = ledger.clone();
            attachments = off_thread(move || {
                ledger.attach_bytes(&mut attachments, DEFINITION_PATH, &bytes)?;
                Ok(attachments)
            })
            .await?;
        }
        Ok((capability, attachments))
    }

    /// The text of the definition that a call's capability pins, if it pins one. It may block.
    pub fn definition_in(ledger: &Ledger, pin: &str) -> Result<Option<String>> {
        let capability = ledger.capability(pin)?;
        let Some(file) = capability.assets.iter().rfind(|file| file.path == DEFINITION_PATH) else {
            return Ok(None);
        };
        Ok(Some(String::from_utf8_lossy(&ledger.read_artifact(&file.sha256)?).into_owned()))
    }
}

/// The bytes to pin, and the description in them.
fn read_definition(definition: Value) -> Result<(Vec<u8>, Option<String>)> {
    let (bytes, fields) = match definition {
        Value::String(text) => {
            let fields = value::Exact::parse(&text).map_err(|error| error.within("definition"))?.value;
            (text.into_bytes(), fields)
        }
        fields => (fields.to_string().into_bytes(), fields),
    };
    if !fields.is_object() {
        return Err(Error::new(Code::BadInput, "`definition` is a JSON object, or the text of one"));
    }
    if bytes.len() > DEFINITION_BYTES_MAX {
        let message = format!("the tool's definition is over {} KiB", DEFINITION_BYTES_MAX >> 10);
        return Err(Error::new(Code::TooLarge, message).with_hint("shorten its description or its schemas"));
    }
    Ok((bytes, fields["description"].as_str().map(str::to_owned)))
}
