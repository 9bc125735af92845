//! Requests that check the record, vouch for it, or erase from it. Signing is left to the caller.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Request};
use crate::ledger::{Checkpoint, ConsistencyProof, Erasure, Strays, UnsignedReceipt, Verified};
use crate::{Result, contract::Id, value::Digest};

/// Any reader may ask for a verification, and each builds projections of its own, so they take turns.
/// A request that waits for its turn holds no thread.
static VERIFYING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Checks the hash chain, every artifact and the index. A fault is an error that names its position.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifyLedger {}

/// Verifies the ledger, and that it still begins with the history of an earlier checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifyCheckpoint {
    pub ledger_id: String,
    pub size: u64,
    pub root: Digest,
}

/// The size and Merkle root of the log, for the caller to sign or keep.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetCheckpoint {}

/// The proof that the log at one size begins with the log at a smaller one. It reveals no event.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetConsistencyProof {
    /// The number of events in the earlier checkpoint.
    pub earlier: u64,
    /// That of the later one. By default, all that there are.
    pub later: Option<u64>,
}

/// The proof that a job started as it was approved, for the caller to sign.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetReceipt {
    pub job_id: Id,
}

/// Removes the values and artifacts of a closed job, or of a closed run and its jobs. It cannot be undone.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EraseValues {
    /// A job or a run.
    pub id: Id,
    pub reason: String,
    /// Also removes every artifact that no event names, whoever stored it, unless a job is started.
    #[serde(default)]
    pub strays: bool,
    /// Accepted as on every write, though an erasure is safe to repeat without one.
    #[serde(default)]
    pub key: Option<String>,
}

impl Request for VerifyLedger {
    type Reply = Verified;

    async fn answer(self, call: ApiCall) -> Result<Verified> {
        let turn = VERIFYING.lock().await;
        call.blocking(move |call| {
            let _turn = turn;
            call.ledger().verify()
        })
        .await
    }
}

impl Request for VerifyCheckpoint {
    type Reply = Verified;

    async fn answer(self, call: ApiCall) -> Result<Verified> {
        let Self { ledger_id, size, root } = self;
        let turn = VERIFYING.lock().await;
        call.blocking(move |call| {
            let _turn = turn;
            call.ledger().verify_against(&Checkpoint { ledger_id, size, root })
        })
        .await
    }
}

impl Request for GetCheckpoint {
    type Reply = Checkpoint;

    async fn answer(self, call: ApiCall) -> Result<Checkpoint> {
        call.blocking(move |call| call.ledger().checkpoint()).await
    }
}

impl GetConsistencyProof {
    /// Asks for the proof that leads from one checkpoint to another.
    pub fn between(earlier: &Checkpoint, later: &Checkpoint) -> Self {
        Self { earlier: earlier.size, later: Some(later.size) }
    }
}

impl Request for GetConsistencyProof {
    type Reply = ConsistencyProof;

    async fn answer(self, call: ApiCall) -> Result<ConsistencyProof> {
        call.blocking(move |call| call.ledger().consistency_proof(self.earlier, self.later)).await
    }
}

impl Request for GetReceipt {
    type Reply = UnsignedReceipt;

    async fn answer(self, call: ApiCall) -> Result<UnsignedReceipt> {
        call.blocking(move |call| call.ledger().receipt(&self.job_id)).await
    }
}

impl Request for EraseValues {
    type Reply = Erasure;

    async fn answer(self, call: ApiCall) -> Result<Erasure> {
        call.blocking(move |call| {
            let strays = if self.strays { Strays::Remove } else { Strays::Keep };
            call.ledger().erase(&call.actor, &self.id, &self.reason, strays)
        })
        .await
    }
}
