//! The client of MCP servers: their settings, a session with one, and which of its tools need approval.
//!
//! - What a server says of a tool never decides whether it needs approval. Only the host's `allow` does.
//! - A tool under `allow` needs none only while it has the definition that the ledger has accepted.
//! - An accepted definition is a declared capability, so it has a history, an author and a reason.

mod accept;
mod http;
mod link;
mod message;
mod session;
mod settings;
mod stdio;
mod tool;

pub(crate) use accept::{accepting, pin_server_tools};
pub(super) use link::HttpServer;
pub(crate) use link::{FromServer, LOG_TARGET, Link, QUEUED_MESSAGES_MAX, SESSION_HEADER};
pub(crate) use message::{Message, MessageId};
pub(crate) use session::{Endpoint, PAGES_MAX, Session, SessionError, TOOLS_MAX};
pub use settings::McpServer;
pub(super) use settings::check_servers;
pub use tool::{McpTools, ServerTool, ToolAccess};
pub(crate) use tool::{definition_digest, read_tool, tool_capability_name};
