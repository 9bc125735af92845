//! The engine: it drives runs by sending commands to the ledger as each of the four layers.

mod host;
mod load;
mod runner;

pub use host::{Grants, Host, Limits};
pub use load::{check_capability, check_workflow, load_capability, load_policy, load_workflow};
pub use runner::{Call, CallError, Finished, Outage, Runner, Site, Work, Worktree};
