//! Every integration test, in one binary so that they link once.

mod check;
mod cli;
mod examples;
mod ledger;
mod model_server;
mod runner;
mod runs;
pub mod schemas;
mod server;
mod support;
