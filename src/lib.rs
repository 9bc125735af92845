#![doc = include_str!("../docs/rust.md")]

mod code;
mod error;

pub mod api;
#[doc(hidden)]
pub mod cli;
pub mod contract;
pub mod engine;
pub mod ledger;
pub mod server;
pub mod value;
pub mod workflow;

pub use error::{Class, Code, Error, Result};
