//! The ledger's commands. Each story is also told through a server, by `server::cli`.

mod bad_input;
mod init;
mod mcp;
mod mcp_clients;
mod names;
mod output;
mod reference;
pub mod stories;
mod typed;
