//! The versions of the policy or of a capability: who set each, why, and what it changed.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::text::{BOLD, DIM, Styled, Text, time};
use super::{Output, diff::render_changes, drive::elapsed, filters::cost, usage};
use crate::Result;
use crate::api::{Client, GetUsage};
use crate::contract::{Content, EventType, Pin};
use crate::engine::experiment::tokens;
use crate::ledger::{Dimension, FieldChange, Filter, UsageTotals};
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
    /// How the jobs of this version of a capability fared.
    #[serde(flatten)]
    usage: Option<UsageTotals>,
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

/// Gives each version of a capability the figures of its jobs.
pub(super) fn add_usage(client: &Client, name: &str, versions: &mut [Version]) -> Result<()> {
    let by = Some(Dimension::Version.to_string());
    let groups =
        client.send(GetUsage { by, capability: Some(name.to_owned()), ..GetUsage::default() })?.groups;
    for version in versions {
        let pin = version.pin.as_ref().map(Pin::to_string);
        let own = groups.iter().find(|group| group.version == pin);
        version.usage = Some(own.map(|group| group.totals.clone()).unwrap_or_default());
    }
    Ok(())
}

pub(super) fn print_csv(out: &Output, versions: &[Version]) {
    let columns: Vec<_> =
        ["pin", "at", "actor", "reason"].into_iter().chain(usage::JOB_COLUMNS.split(' ')).collect();
    out.csv(&columns, versions);
}

pub(super) fn print(out: &Output, versions: &[Version]) {
    out.print(&versions, |text| {
        for (index, Version { pin, at, actor, reason, changes, usage, .. }) in versions.iter().enumerate() {
            if index > 0 {
                text.line("");
            }
            if let Some(pin) = pin {
                text.add(short_pin(pin).styled(BOLD)).add("  ");
            }
            text.add(time(*at)).line(format_args!("  {actor}: {reason}"));
            if let Some(usage) = usage {
                render_usage(text, usage);
            }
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

fn render_usage(text: &mut Text, UsageTotals { jobs, spent, .. }: &UsageTotals) {
    text.add("  jobs: ".styled(DIM)).add(usage::outcomes(jobs));
    let ended = (jobs.count - jobs.open) as f64;
    if ended > 0.0 {
        text.add(format_args!(", {} each", elapsed(Duration::from_secs_f64(jobs.seconds / ended))));
    }
    if spent.tokens > 0 {
        text.add(format_args!(", {} tokens", tokens(spent.tokens as f64)));
    }
    if spent.cost.is_some() {
        text.add(", ").add(cost(spent));
    }
    text.line("");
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
        versions.push(Version {
            pin,
            position: event.position,
            at: event.at,
            actor,
            reason,
            changes,
            usage: None,
        });
        Ok(())
    })?;
    Ok(versions)
}
