#![cfg_attr(feature = "engine", doc = include_str!("../docs/rust.md"))]
#![cfg_attr(
    not(feature = "engine"),
    doc = "An append-only ledger of job contracts. Start with [`ledger::Ledger`]."
)]
// Each module has private items for the modules above it. The full build finds those that nothing uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod code;
mod error;
#[cfg(test)]
mod seeds;

#[cfg(feature = "client")]
pub mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod contract;
#[cfg(feature = "engine")]
pub mod engine;
pub mod ledger;
#[cfg(feature = "server")]
pub mod server;
pub mod value;
#[cfg(feature = "engine")]
pub mod workflow;

pub use error::{Class, Code, Error, Result};
