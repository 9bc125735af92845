//! placeholder
use crate::ledger::{Commit, Committed, Ledger};
#[derive(Default)]
pub(super) struct Faults;
impl Faults {
    pub fn are_on(&self) -> bool {
        false
    }
    pub async fn delay(&self) {}
    pub async fn commit(&self, l: &Ledger, c: Commit) -> crate::Result<Committed> {
        l.commit(c)
    }
    pub fn until_killed<F: Future<Output = ()>>(&self, f: F) -> F {
        f
    }
}
