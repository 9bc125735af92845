//! Recording that an approval has expired, for whoever notices it first.
//!
//! The rules do not depend on this: any command on an overdue job records the expiry before it is decided.

use super::{Commit, Ledger};
use crate::Result;
use crate::contract::{Actor, Command, Id, LEDGER};

impl Ledger {
    /// Records that the job's `within` or `valid_for` has run out. If neither has, it records nothing.
    pub fn expire(&self, job_id: &Id) -> Result<()> {
        self.commit(expiry(job_id)?).map(drop)
    }

    /// Like [`Ledger::expire`], from a Tokio runtime.
    pub async fn expire_async(&self, job_id: &Id) -> Result<()> {
        self.commit_async(expiry(job_id)?).await.map(drop)
    }
}

fn expiry(job_id: &Id) -> Result<Commit> {
    Ok(Commit::new(&Actor::local(LEDGER)?).with(Command::expire(job_id)))
}
