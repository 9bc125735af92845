//! What an administrator grants to callers over the network: tokens, and workflows that they may start.

use std::sync::Arc;

use serde_json::Value;

use super::{Ledger, index::Catalog, log};
use crate::contract::{Actor, Content, Token};
use crate::value::{Digest, Time};
use crate::{Code, Error, Result};

/// Every process keeps all of them in memory.
pub(super) const TOKENS_MAX: usize = 10_000;

impl Ledger {
    /// The actor whose token has this secret. Each of their commits checks the token again, under the
    /// ledger's lock, so none is recorded after the token's revocation or expiry.
    pub fn authenticate(&self, secret: &str) -> Result<Actor> {
        let (sha256, now) = (Digest::of(secret), self.now());
        self.read(|projection| {
            let token = projection.root.catalog.live_token(&Token::id_of(&sha256), &sha256, now)?;
            Actor::holding(token.clone(), secret)
        })
    }

    /// Fails if the actor came with a token that no longer holds.
    pub(crate) fn check_token(&self, actor: &Actor) -> Result<()> {
        let now = self.now();
        self.read(|projection| projection.root.catalog.check_token(actor, now))
    }

    /// The tokens that have not been revoked.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.read(|projection| Ok(projection.root.catalog.tokens.values().cloned().collect()))
    }

    /// The names of the declared workflows.
    pub fn workflows(&self) -> Result<Vec<String>> {
        self.read(|projection| Ok(projection.root.catalog.workflows.keys().cloned().collect()))
    }

    /// The latest workflow that was declared under a name, in the form that a run pins.
    pub fn workflow(&self, name: &str) -> Result<Arc<Value>> {
        self.read(|projection| {
            let declared = &projection.root.catalog.workflows;
            let (_, place) = declared.get(name).ok_or_else(|| {
                Error::new(Code::UnknownWorkflow, format!("there is no workflow `{name}`"))
                    .suggest(name, declared.keys())
            })?;
            match projection.event(place)?.content {
                Content::Workflow { workflow, .. } => Ok(workflow),
                _ => Err(log::damaged(place.position, "it should declare a workflow")),
            }
        })
    }
}

impl Catalog {
    pub(super) fn check_token(&self, actor: &Actor, now: Time) -> Result<()> {
        actor.token().map_or(Ok(()), |token| self.live_token(&token.token_id, &token.sha256, now).map(drop))
    }

    fn live_token(&self, token_id: &str, sha256: &Digest, now: Time) -> Result<&Token> {
        match self.tokens.get(token_id).filter(|token| token.sha256 == *sha256) {
            Some(token) if token.has_expired(now) => {
                Err(Error::new(Code::Unauthenticated, "the token has expired"))
            }
            found => {
                found.ok_or_else(|| Error::new(Code::Unauthenticated, "the token is unknown, or was revoked"))
            }
        }
    }
}
