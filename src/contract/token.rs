//! Bearer tokens. The ledger keeps what a token grants and the hash of its secret, never the secret.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ADMIN, APPROVER, Actor, CALLER, GROUP_APPROVER, Policy, READER, WORKER, id::check_name};
use crate::value::{Digest, Time};
use crate::{Code, Error, Result, error::listed};

/// What a token grants. Only the digest of its secret is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    /// Names the token in lists and when it is revoked. It is no secret.
    pub token_id: String,
    /// The digest of the secret's text.
    pub sha256: Digest,
    pub actor: String,
    pub roles: BTreeSet<String>,
    pub expires_at: Option<Time>,
}

impl Token {
    /// The grant for whoever presents `secret`.
    pub fn new(secret: &str, actor: String, roles: BTreeSet<String>, expires_at: Option<Time>) -> Self {
        let sha256 = Digest::of(secret);
        Self { token_id: Self::id_of(&sha256), sha256, actor, roles, expires_at }
    }

    pub(crate) fn id_of(sha256: &Digest) -> String {
        sha256.hex().as_str()[..12].to_owned()
    }

    pub(crate) fn has_expired(&self, now: Time) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }

    /// Refuses a token that could do nothing, such as one with a misspelt role.
    pub fn check(&self, policy: &Policy, now: Time) -> Result<()> {
        Actor::local(&self.actor)?;
        let standard = Policy::default();
        let known: BTreeSet<&str> =
            [ADMIN, APPROVER, CALLER, READER, "approver:GROUP", "run:WORKFLOW", "worker:QUEUE"]
                .into_iter()
                .chain(policy.layers())
                .chain(standard.layers())
                .collect();
        let choose = || format!("choose from {}", listed(&known));
        for role in self.roles.iter().filter(|role| !known.contains(role.as_str())) {
            let named = role
                .strip_prefix(WORKER)
                .or(role.strip_prefix(Actor::RUN))
                .or(role.strip_prefix(GROUP_APPROVER));
            if named.is_some_and(|name| !name.is_empty()) {
                check_name("role", role)?;
                continue;
            }
            if role == GROUP_APPROVER {
                return Err(Error::new(Code::UnknownLayer, format!("`{role}` names no group")).with_hint(
                    "write `approver:GROUP` for each group that it decides for, or `approver` for jobs with no group",
                ));
            }
            if role.starts_with("worker") {
                return Err(Error::new(Code::UnknownLayer, format!("`{role}` names no queue")).with_hint(
                    "write `worker:QUEUE` for each queue that it may claim from, or `worker:*` for all",
                ));
            }
            if role.trim_end_matches(':') == "run" {
                return Err(Error::new(Code::UnknownLayer, format!("`{role}` names no workflow")).with_hint(
                    "write `run:WORKFLOW` for each workflow that it may start, or `run:*` for all",
                ));
            }
            let unknown = Error::new(
                Code::UnknownLayer,
                format!("`{role}` is neither a role nor a layer of the policy"),
            );
            return Err(unknown.with_hint(choose()).suggest(role, &known));
        }
        if self.roles.is_empty() {
            return Err(Error::new(Code::BadInput, "a token needs a role").with_hint(choose()));
        }
        if self.has_expired(now) {
            return Err(Error::new(Code::BadInput, "the token would have expired already"));
        }
        Ok(())
    }
}
