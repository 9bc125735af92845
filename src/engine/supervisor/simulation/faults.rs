//! What the simulation does to one supervisor's ledger and tasks.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::world::Dice;
use crate::ledger::{Commit, Committed, Ledger};
use crate::{Code, Error, Result};

/// Off, unless a simulation turns it on. With it on, the supervisor uses no thread but the runtime's.
#[derive(Default)]
pub(in crate::engine::supervisor) struct Faults {
    dice: OnceLock<Arc<Dice>>,
    /// Ends every task of the supervisor where it stands, as a kill would.
    pub(super) kill: CancellationToken,
}

impl Faults {
    pub(super) fn turn_on(&self, dice: Arc<Dice>) {
        self.dice.get_or_init(|| dice);
    }

    pub fn are_on(&self) -> bool {
        self.dice.get().is_some()
    }

    /// Lets other tasks overtake this one, as they could while it waited for a thread or a disk.
    pub async fn delay(&self) {
        tokio::time::sleep(self.dice().millis(3)).await;
    }

    /// Commits, unless the commit is refused, fails, or is stored and reported as failed.
    pub async fn commit(&self, ledger: &Ledger, commit: Commit) -> Result<Committed> {
        self.delay().await;
        if self.dice().strikes(2) {
            return Err(Error::new(Code::RevisionConflict, "a simulated refusal"));
        }
        if self.dice().strikes(3) {
            return Err(Error::io("write the log", "a simulated full disk"));
        }
        let committed = ledger.commit(commit)?;
        self.delay().await;
        if self.dice().strikes(3) {
            return Err(Error::new(Code::Unreachable, "a simulated loss of the reply"));
        }
        Ok(committed)
    }

    pub fn until_killed<F: Future<Output = ()>>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let kill = self.kill.clone();
        async move { _ = kill.run_until_cancelled(work).await }
    }

    fn dice(&self) -> &Dice {
        self.dice.get().expect("faults are asked for only when they are on")
    }
}
