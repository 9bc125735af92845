//! Everything that can be asked of a ledger from outside: the requests, their replies, and who may
//! send each. The command line, HTTP, MCP and the console all go through here, and hold no rules.

mod access;
mod approvals;
mod call;
mod calls;
mod catalog;
mod claims;
mod client;
mod commands;
mod experiments;
mod files;
mod finished_files;
mod history;
mod logs;
mod mcp_tools;
mod queries;
mod retention;
mod routes;
mod run_starts;
mod runs;
mod runtime;
mod service;
mod tokens;
mod trust;
mod waits;
mod watch;
mod workflows;

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use access::Admission;
#[doc(hidden)]
pub use access::Subject;
pub(crate) use access::{Access, Role};
pub use approvals::*;
#[doc(hidden)]
pub use call::ApiCall;
pub use calls::*;
pub use catalog::*;
pub use claims::*;
pub use client::{Client, Endpoint, Files, Subscription};
pub use commands::*;
pub use experiments::*;
pub use files::Stored;
pub use history::*;
pub use logs::*;
pub use mcp_tools::*;
pub use queries::*;
pub use retention::*;
pub use routes::*;
pub use run_starts::*;
pub use runs::*;
pub use service::Service;
pub use tokens::*;
pub use trust::*;
pub use waits::*;
pub use watch::*;
pub use workflows::*;

use crate::Result;
pub(crate) use crate::engine::off_thread;
pub use crate::engine::review::{
    Amendment, Baseline, NotShown, Review, ReviewedFile, Since, UnifiedDiff, UpstreamWorker,
};
pub use crate::engine::run_view::{GateRounds, RunView};
pub use crate::engine::{AnswerFile, Question};
use runtime::block_on;

/// Something that can be asked, with [`Client::send`]. Its JSON form and its reply's are the same on every interface.
pub trait Request: Routed + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// What a success returns.
    type Reply: Serialize + DeserializeOwned + JsonSchema + Send + 'static;

    /// Whether it succeeds only by a commit of the caller's. That checks their token, so a server need not.
    #[doc(hidden)]
    const ENDS_IN_COMMIT: bool = false;

    /// Answers a caller whose roles and subjects have been checked. Whatever may block goes through
    /// `ApiCall::blocking`.
    #[doc(hidden)]
    fn answer(self, call: ApiCall) -> impl Future<Output = Result<Self::Reply>> + Send;
}
