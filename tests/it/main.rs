//! Every integration test, in one binary so that they link once.

mod check;
mod cli;
mod runner;
mod runs;
pub mod schemas;
mod support;
