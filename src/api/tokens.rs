//! Requests about who may call a server.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Recorded, Request};
use crate::contract::Token;
use crate::ledger::Write;
use crate::value::{Time, is_default};
use crate::{Code, Result};

/// Makes a token. Its secret is in this reply and nowhere else.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateToken {
    /// The name under which its events are recorded.
    pub actor: String,
    /// Layers, `approver`, `reader`, `caller`, `run:WORKFLOW`, `worker:QUEUE` or `admin`.
    #[schemars(length(min = 1))]
    pub roles: BTreeSet<String>,
    pub expires_at: Option<Time>,
    pub reason: Option<String>,
    /// A repeat makes no second token. It is refused, since the secret cannot be told again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// The tokens that have not been revoked, without their secrets.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTokens {}

/// Ends a token at once, in every process.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeToken {
    pub token_id: String,
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// Who the caller is taken to be.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetCaller {}

/// A token with its secret, which is never shown again.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NewToken {
    /// The secret, for `Authorization: Bearer …`.
    pub token: String,
    #[serde(flatten)]
    pub grant: Token,
}

/// Whom the ledger takes the sender of a request to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Caller {
    pub actor: String,
    /// Null for someone with direct access, who may act in any role.
    pub roles: Option<BTreeSet<String>>,
}

impl Request for CreateToken {
    type Reply = NewToken;

    async fn answer(self, call: ApiCall) -> Result<NewToken> {
        let secret = new_secret();
        let token = Token::new(&secret, self.actor, self.roles, self.expires_at);
        let reason = self.reason.unwrap_or_else(|| format!("a token for {}", token.actor));
        match call.record(Write::Token { token: token.clone(), reason, key: self.key }).await {
            Err(error) if error.code() == Code::KeyReused => Err(error
                .with_hint("a secret is told only once; if it was lost, revoke that token and make another")),
            recorded => recorded.map(|_| NewToken { token: secret, grant: token }),
        }
    }
}

impl Request for ListTokens {
    type Reply = Vec<Token>;

    async fn answer(self, call: ApiCall) -> Result<Vec<Token>> {
        call.blocking(move |call| {
            let mut tokens = call.ledger().tokens()?;
            tokens.sort_by(|a, b| a.actor.cmp(&b.actor));
            Ok(tokens)
        })
        .await
    }
}

impl Request for RevokeToken {
    type Reply = Recorded;

    async fn answer(self, call: ApiCall) -> Result<Recorded> {
        let reason = self.reason.unwrap_or_else(|| "the token is revoked".into());
        call.record(Write::Revocation { token_id: self.token_id, reason, key: self.key }).await
    }
}

impl Request for GetCaller {
    type Reply = Caller;

    async fn answer(self, call: ApiCall) -> Result<Caller> {
        Ok(Caller { actor: call.actor.name().to_owned(), roles: call.actor.roles().cloned() })
    }
}

pub(super) fn new_secret() -> String {
    format!("jl_{}", const_hex::encode(rand::random::<[u8; 32]>()))
}
