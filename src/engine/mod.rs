//! The engine: it drives runs by sending commands to the ledger as each of the four layers.

mod agents;
pub(crate) mod calls;
pub(crate) mod chronicles;
pub mod experiment;
mod export;
mod history;
mod host;
mod input_sources;
pub(crate) mod load;
pub(crate) mod logs;
mod machine;
pub mod mcp;
pub mod model;
pub(crate) mod net;
mod notify;
mod preview;
mod progress;
mod questions;
mod retention;
pub(crate) mod review;
mod run_files;
pub(crate) mod run_view;
mod runner;
mod runs;
mod signals;
mod stubs;
mod supervisor;
pub mod trace;
mod waits;
mod watch;

pub use agents::{ActionKind, Agent};
pub use calls::Calls;
pub use export::{write_attempt, write_outputs};
pub use history::{cancel_run, replay, run_status};
pub(crate) use history::{cancel_run_once, chronicle, first_event, note_driver};
pub use host::{Grants, Host, Limits};
pub(crate) use input_sources::explain_sources;
pub(crate) use load::read_named;
pub use load::{check_capability, check_workflow, load_capability, load_policy, load_workflow};
pub(crate) use machine::{CHECKOUT, LeaseRequest};
pub use notify::{Notifier, Occasion, Receiver};
pub(crate) use preview::command_scope;
pub(crate) use progress::Narrator;
pub use progress::Progress;
pub use questions::Question;
pub(crate) use questions::{Answer, AnswerField};
pub use retention::Retention;
pub(crate) use run_files::{RunFiles, files_in_contract, files_in_inputs, files_in_result};
pub(crate) use runner::resources::raise_open_file_limit;
pub use runner::{
    AgentContext, Call, CallError, Checkout, Claim, Finished, Outage, Runner, Site, Work, Worktree,
    read_report,
};
pub(crate) use runner::{JobToRestore, PruneOptions, RestoredJob, check_file_schemas};
pub(crate) use runner::{MASKED, Mask, ServerCommand};
pub use runs::{Engine, Fork, NewRun, Resume};
pub(crate) use runs::{complete_inputs, off_thread, site_in};
pub(crate) use signals::send_signal;
pub(crate) use stubs::{StubTargets, result_name};
pub use supervisor::{Drive, Driver, ScheduleStatus, ScheduledRun};
pub(crate) use supervisor::{HeldFinish, Opened, Settings, Supervisor, check_schedulable};
pub use waits::AnswerFile;
pub(crate) use waits::SHORT_WAIT;
pub(crate) use watch::{Until, watch};
