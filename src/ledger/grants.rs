//! What an administrator grants to callers over the network: tokens, and workflows that they may start.

use std::sync::Arc;

use serde_json::Value;

use super::{Ledger, log, projection::Projection};
use crate::contract::{Actor, Content, Token};
use crate::value::{Digest, Time};
use crate::{Code, Error, Result};

/// The latest workflow that was declared under a name.
pub(crate) struct Declaration {
    pub workflow: Arc<Value>,
    /// The position and the time of its event.
    pub position: u64,
    pub at: Time,
}

impl Ledger {
    /// The actor whose token has this secret. Each of their commits checks the token again, under the
    /// ledger's lock, so none is recorded after the token's revocation or expiry.
    pub fn authenticate(&self, secret: &str) -> Result<Actor> {
        let now = self.now();
        self.read(|projection| bearer_of(projection, secret, now))
    }

    pub(crate) async fn authenticate_async(&self, secret: &str) -> Result<Actor> {
        let now = self.now();
        self.read_async(secret, move |projection, secret| bearer_of(projection, secret, now)).await
    }

    /// Fails if the actor came with a token that no longer holds.
    pub(crate) fn check_token(&self, actor: &Actor) -> Result<()> {
        let now = self.now();
        self.read(|projection| projection.root.catalog.check_token(actor, now))
    }

    pub(crate) async fn check_token_async(&self, actor: &Actor) -> Result<()> {
        let now = self.now();
        self.read_async(actor, move |projection, actor| projection.root.catalog.check_token(actor, now)).await
    }

    /// The tokens that have not been revoked.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.read(|projection| Ok(projection.root.catalog.tokens.values().cloned().collect()))
    }

    /// The names of the declared workflows.
    pub fn workflows(&self) -> Result<Vec<String>> {
        self.read(|projection| Ok(projection.root.catalog.workflows.keys().cloned().collect()))
    }

    /// The same names, each with the position of its latest declaration.
    pub(crate) fn declared_at(&self) -> Result<Vec<(String, u64)>> {
        self.read(|projection| {
            let declared = projection.root.catalog.workflows.iter();
            Ok(declared.map(|(name, (_, place))| (name.clone(), place.position)).collect())
        })
    }

    /// The latest workflow that was declared under a name, in the form that a run pins.
    pub fn workflow(&self, name: &str) -> Result<Arc<Value>> {
        Ok(self.declaration(name)?.workflow)
    }

    pub(crate) fn declaration(&self, name: &str) -> Result<Declaration> {
        self.read(|projection| {
            let declared = &projection.root.catalog.workflows;
            let (_, place) = declared.get(name).ok_or_else(|| {
                Error::new(Code::UnknownWorkflow, format!("there is no workflow `{name}`"))
                    .suggest(name, declared.keys())
            })?;
            let event = projection.event(place)?;
            let at = event.at;
            match event.content {
                Content::Workflow { workflow, .. } => {
                    Ok(Declaration { workflow, position: place.position, at })
                }
                _ => Err(log::damaged(place.position, "it should declare a workflow")),
            }
        })
    }
}

fn bearer_of(projection: &Projection, secret: &str, now: Time) -> Result<Actor> {
    let sha256 = Digest::of(secret);
    let token = projection.root.catalog.live_token(&Token::id_of(&sha256), &sha256, now)?;
    Actor::holding(token.clone(), secret)
}
