//! The versions of the policy or of a capability: who set each, why, and what it changed.

use serde::Serialize;
use serde_json::Value;

use super::text::{BOLD, DIM, Styled, time};
use super::{Output, diff::render_changes};
use crate::Result;
use crate::api::Client;
use crate::contract::{Content, EventType, Pin};
use crate::ledger::{FieldChange, Filter};
use crate::value::{Time, to_value};

#[derive(Serialize)]
pub(super) struct Version {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    position: u64,
    at: Time,
    actor: String,
    reason: String,
    /// What changed since the previous version, if there was one.
    changes: Vec<FieldChange>,
}

/// Oldest first.
pub(super) fn of_policy(client: &Client) -> Result<Vec<Version>> {
    versions(client, EventType::PolicySet, |content| {
        let Content::Policy { policy, .. } = content else { return None };
        Some((None, to_value(policy)))
    })
}

/// Oldest first, with those that workflows brought along under the same name.
pub(super) fn of_capability(client: &Client, name: &str) -> Result<Vec<Version>> {
    versions(client, EventType::CapabilityDeclared, |content| {
        let Content::Capability { pin, capability, .. } = content else { return None };
        (pin.name == name).then(|| (Some(pin.clone()), to_value(capability)))
    })
}

pub(super) fn print(out: &Output, versions: &[Version]) {
    out.print(&versions, |text| {
        for (index, Version { pin, at, actor, reason, changes, .. }) in versions.iter().enumerate() {
            if index > 0 {
                text.line("");
            }
            if let Some(pin) = pin {
                text.add(short_pin(pin).styled(BOLD)).add("  ");
            }
            text.add(time(*at)).line(format_args!("  {actor}: {reason}"));
            render_changes(text, changes);
        }
        if versions.is_empty() {
            out.note(|note| _ = note.line("none has been set".styled(DIM)));
        }
    });
}

/// With as much of its digest as tables show, which `capability show` accepts.
pub(super) fn short_pin(pin: &Pin) -> String {
    format!("{}@sha256:{:.12}", pin.name, pin.digest)
}

fn versions(
    client: &Client,
    kind: EventType,
    read: impl Fn(&Content) -> Option<(Option<Pin>, Value)>,
) -> Result<Vec<Version>> {
    let mut versions = Vec::new();
    let mut previous = None;
    client.visit(Filter { kind: Some(kind), ..Filter::default() }, |event| {
        let Some((pin, declared)) = read(&event.content) else { return Ok(()) };
        let changes = previous.as_ref().map(|before| FieldChange::between(before, &declared));
        previous = Some(declared);
        let actor = event.actor.clone();
        let reason = event.reason.clone();
        let changes = changes.unwrap_or_default();
        versions.push(Version { pin, position: event.position, at: event.at, actor, reason, changes });
        Ok(())
    })?;
    Ok(versions)
}
