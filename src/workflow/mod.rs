//! Workflows: their definition, the checker, and the projection that decides what runs next. Pure.

mod attempts;
mod check;
mod definition;
mod diagram;
mod findings;
mod load;
mod measures;
mod outline;
mod problem;
pub mod run;
mod schedule;
mod server_tools;

pub(crate) use attempts::{Attempts, RoundEntry};
pub use definition::{
    Budget, Effect, Gate, InputSource, Metric, OnError, Repeat, Route, Schedule, Step, Workflow,
};
pub(crate) use diagram::mermaid_text;
pub use diagram::{Diagram, DiagramEdge, DiagramNode, EdgeKind, NodeKind};
pub(crate) use load::{CapabilityFile, WorkflowFile, read_settings};
pub use load::{Checked, NoSources, Sources};
pub use load::{read_capability, read_policy, read_workflow};
pub(crate) use measures::{TRACEABILITY_WORKER, evidence};
pub use problem::{Excerpt, Problem, Severity};
pub(crate) use schedule::{Timetable, read_zone};
pub(crate) use server_tools::ServerTools;
