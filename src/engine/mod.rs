//! The engine: it drives runs by sending commands to the ledger as each of the four layers.

mod host;
mod runner;

pub use host::{Grants, Host, Limits};
pub use runner::{Call, CallError, Finished, Outage, Runner, Site, Work, Worktree};
