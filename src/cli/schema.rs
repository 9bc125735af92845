//! `jobledger schema`

use schemars::schema_for;
use serde_json::Value;

use super::{Context, stubs::StubFile};
use crate::contract::{Contract, Event, Policy};
use crate::workflow::{CapabilityFile, WorkflowFile};
use crate::{Result, engine::Host};

/// Print the JSON Schema of a kind of file, for an editor's completion
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger schema workflow > workflow.schema.json

Then begin the workflow's file with:
  # yaml-language-server: $schema=workflow.schema.json")]
pub(super) struct SchemaArgs {
    /// `host` is jobledger.yaml
    kind: SchemaKind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum SchemaKind {
    Workflow,
    Capability,
    Policy,
    Host,
    Stub,
    Contract,
    Event,
}

impl SchemaArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        context.out.json(&self.kind.schema());
        Ok(())
    }
}

impl SchemaKind {
    pub fn schema(self) -> Value {
        Value::from(match self {
            Self::Workflow => schema_for!(WorkflowFile),
            Self::Capability => schema_for!(CapabilityFile),
            Self::Policy => schema_for!(Policy),
            Self::Host => schema_for!(Host),
            Self::Stub => schema_for!(StubFile),
            Self::Contract => schema_for!(Contract),
            Self::Event => schema_for!(Event),
        })
    }
}
