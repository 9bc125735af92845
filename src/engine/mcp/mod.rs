//! The client of MCP servers: their settings, a session with one, and which of its tools need approval.
//!
//! - What a server says of a tool never decides whether it needs approval. Only the host's `allow` does.
//! - A tool under `allow` needs none only while it has the definition that the ledger has accepted.
//! - An accepted definition is a declared capability, so it has a history, an author and a reason.

mod accept;
mod http;
mod session;
mod settings;
mod stdio;
mod tool;

pub(crate) use accept::{accepting, pin_server_tools};
pub(crate) use session::{Endpoint, Session, SessionError};
pub use settings::McpServer;
pub(super) use settings::check_servers;
pub(crate) use tool::definition_digest;
pub use tool::{McpTools, ServerTool, ToolAccess};
