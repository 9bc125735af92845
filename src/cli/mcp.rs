//! `jobledger mcp`

use std::collections::BTreeSet;

use super::Context;
use crate::api::{Client, Service};
use crate::{Result, server::Toolbox};

/// Give an agent tools over the Model Context Protocol, on standard input and output
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger mcp --actor planner-bot --layer materializer
  JOBLEDGER=https://ledger.example JOBLEDGER_TOKEN=… jobledger mcp

No tool approves. On a folder, runs that the agent starts are driven until the session ends.")]
pub(super) struct Mcp {
    /// A layer that the agent may write as. Without one it only reads or, on a server, has its token's layers
    #[arg(long, value_name = "LAYER", value_delimiter = ',', num_args = 1..)]
    layer: Vec<String>,
}

impl Mcp {
    pub fn run(self, context: &Context) -> Result<()> {
        let layers: BTreeSet<_> = self.layer.into_iter().collect();
        if context.url().is_some() {
            let toolbox = Toolbox::new(context.client()?, layers)?;
            return context.block_on(toolbox.serve_stdio());
        }
        let service = Service::new(context.ledger()?.clone());
        let actor = context.actor()?.limited_to(layers.clone());
        let toolbox = Toolbox::new(Client::local(service.clone(), actor), layers)?;
        context.block_on(async {
            let served = toolbox.serve_stdio().await;
            service.stop().await;
            served
        })
    }
}
