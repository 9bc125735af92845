//! The engine: it drives runs by sending commands to the ledger as each of the four layers.

pub(crate) mod chronicles;
mod driver;
pub mod experiment;
mod export;
mod history;
mod host;
mod keys;
pub(crate) mod load;
pub mod model;
pub(crate) mod net;
mod preview;
mod recovery;
pub(crate) mod review;
mod run_files;
pub(crate) mod run_view;
mod runner;
mod runs;
mod workers;

pub(crate) use driver::{CHECKOUT, Desk, Handle, STOPPED};
pub use driver::{Drive, Driver, Progress};
pub use export::{write_attempt, write_outputs};
pub use history::{cancel_run, replay, run_status};
pub(crate) use history::{chronicle, note_driver};
pub use host::{Grants, Host, Limits};
pub(crate) use load::read_named;
pub use load::{check_capability, check_workflow, load_capability, load_policy, load_workflow};
pub(crate) use preview::command_scope;
pub(crate) use run_files::{RunFiles, files_in_contract, files_in_inputs, files_in_result};
pub use runner::{
    Call, CallError, Checkout, Claim, Finished, Outage, Runner, Site, Work, Worktree, read_report,
};
pub use runs::{Engine, Fork, NewRun, Resume};
pub(crate) use runs::{complete_inputs, off_thread, site_in};
pub(crate) use workers::{Wish, Workers};
