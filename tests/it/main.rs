//! Every integration test, in one binary so that they link once.

mod check;
mod cli;
mod model_server;
mod ledger;
mod runner;
mod runs;
pub mod schemas;
mod support;
