//! A workflow's `defaults`, which are written into its capabilities so that a run need not know of them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::capability::variables;
use super::keys::read_keys;
use super::written::DefaultsEntry;
use super::{CapabilityPlaces, Loader};
use crate::contract::{Capability, Env, Retry, Span, WorkKind};
use crate::workflow::findings::Place;

/// What the steps of one file get unless they, or the capabilities that they use, say otherwise.
#[derive(Default)]
pub(super) struct Defaults {
    timeout: Option<Span>,
    retry: Option<Retry>,
    env: BTreeMap<String, Env>,
    place: Place,
}

impl Loader<'_> {
    pub(super) fn read_defaults(&mut self, written: &Value, place: &Place) {
        let (entry, _) = read_keys::<DefaultsEntry>(written, place, &mut self.findings);
        self.check_variables(entry.env.as_ref(), place);
        self.defaults = Defaults {
            timeout: entry.timeout,
            retry: entry.retry.map(Retry::from),
            env: variables(entry.env.as_ref()).collect(),
            place: place.clone(),
        };
    }
}

impl Defaults {
    /// Fills in what `capability` leaves open, and returns whether there was any such thing.
    pub(super) fn apply(&self, capability: &mut Capability, origin: &mut CapabilityPlaces) -> bool {
        let takes_variables = match capability.kind() {
            WorkKind::Command | WorkKind::Agent => true,
            WorkKind::Model | WorkKind::Mcp | WorkKind::Worker => false,
            // A limit that suits commands would expire every question before anyone saw it.
            WorkKind::Ask | WorkKind::Wait => return false,
        };
        let mut is_changed = false;
        if capability.timeout.is_none() && self.timeout.is_some() {
            capability.timeout = self.timeout;
            is_changed = true;
        }
        if capability.retry.is_none() && self.retry.is_some() {
            capability.retry.clone_from(&self.retry);
            is_changed = true;
        }
        for (name, value) in &self.env {
            if takes_variables && !capability.env.contains_key(name) {
                capability.env.insert(name.clone(), value.clone());
                origin.default_variables.insert(name.clone(), self.place.at("env").at(name));
                is_changed = true;
            }
        }
        is_changed
    }
}
