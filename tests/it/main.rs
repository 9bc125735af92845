//! Every integration test, in one binary so that they link once.

mod agents;
mod attempts;
mod check;
mod cli;
mod debug;
mod examples;
mod experiment;
mod ledger;
mod live;
mod manual;
mod mcp_servers;
mod model_runs;
mod model_server;
mod postgres;
mod python;
mod review;
mod runner;
mod runs;
pub mod schemas;
mod sdlc;
mod server;
mod structure;
mod stubs;
mod support;
mod trust;
mod waiting;
mod workers;
