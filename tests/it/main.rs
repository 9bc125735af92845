//! Every integration test, in one binary so that they link once.

mod runner;
pub mod support;
