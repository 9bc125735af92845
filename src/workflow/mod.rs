//! Workflows: their definition, the checker, and the projection that decides what runs next. Pure.

mod definition;

pub use definition::{Budget, Effect, Gate, OnError, Route, Step, Workflow};
