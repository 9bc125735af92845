//! What the ledger is asked on the way of every tool call, from a Tokio task.

use std::sync::Arc;

use super::Ledger;
use crate::Result;
use crate::contract::{Capability, Pin, Policy};

impl Ledger {
    /// The policy that new jobs get.
    pub(crate) async fn policy_async(&self) -> Result<Arc<Policy>> {
        self.read_async(&(), |projection, ()| projection.policy(projection.current_policy(), false)).await
    }

    /// The latest version that is declared under a name, if there is one.
    pub(crate) async fn listed_capability_async(&self, name: &str) -> Result<Option<Arc<Capability>>> {
        self.read_async(name, |projection, name| {
            match projection.root.catalog.capabilities.get(name).cloned() {
                Some(pin) => projection.capability(&pin),
                None => Ok(None),
            }
        })
        .await
    }

    pub(crate) async fn has_capability_async(&self, pin: &Pin) -> Result<bool> {
        self.read_async(pin, |projection, pin| Ok(projection.capability(pin)?.is_some())).await
    }
}
