//! `jobledger mcp`

use std::collections::BTreeSet;

use super::Context;
use crate::api::{Client, Service};
use crate::contract::{Actor, READER, WORKER};
use crate::{Result, server::Toolbox};

/// Give an agent tools over the Model Context Protocol, on standard input and output
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger mcp --actor planner-bot --layer materializer
  jobledger mcp --actor assistant --workflow weekly
  jobledger mcp --actor coder-bot --queue coding
  JOBLEDGER=https://ledger.example JOBLEDGER_TOKEN=… jobledger mcp

No tool approves. On a folder, runs that the agent starts are driven until the session ends.")]
pub(super) struct McpArgs {
    /// A layer that the agent may write as. With no layer, queue or workflow it only reads or, on a server,
    /// has its token's
    #[arg(long, value_name = "LAYER", value_delimiter = ',', num_args = 1..)]
    layer: Vec<String>,
    /// A queue whose jobs the agent may claim and finish
    #[arg(long, value_name = "QUEUE", value_delimiter = ',', num_args = 1..)]
    queue: Vec<String>,
    /// A declared workflow that the agent may start, or * for any. It then reads and resumes its own runs
    #[arg(long, value_name = "NAME", value_delimiter = ',', num_args = 1..)]
    workflow: Vec<String>,
}

impl McpArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let layers: BTreeSet<_> = self.layer.into_iter().collect();
        let queues: BTreeSet<_> = self.queue.into_iter().collect();
        let workflows: BTreeSet<_> = self.workflow.into_iter().collect();
        if context.url().is_some() {
            let toolbox = Toolbox::new(context.client()?, layers, queues, workflows)?;
            return context.block_on(toolbox.serve_stdio());
        }
        let service = Service::new(context.ledger()?.clone());
        let mut roles = layers.clone();
        roles.extend(queues.iter().map(|queue| format!("{WORKER}{queue}")));
        roles.extend(workflows.iter().map(|workflow| format!("{}{workflow}", Actor::RUN)));
        if roles.is_empty() {
            roles.insert(READER.to_owned());
        }
        let actor = context.actor()?.limited_to(roles);
        let toolbox = Toolbox::new(Client::local(service.clone(), actor), layers, queues, workflows)?;
        context.block_on(async {
            let served = toolbox.serve_stdio().await;
            service.stop().await;
            served
        })
    }
}
