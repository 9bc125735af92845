//! An append-only ledger of job contracts, and a workflow engine that runs on it.

mod code;
mod error;

pub mod api;
pub mod cli;
pub mod contract;
pub mod engine;
pub mod ledger;
pub mod server;
pub mod value;
pub mod workflow;

pub use error::{Class, Code, Error, Result};
