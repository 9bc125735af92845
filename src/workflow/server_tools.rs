//! The tools of MCP servers in a pinned workflow. The loader knows only the servers' names, and a run adds their
//! tools as it starts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Workflow;
use crate::contract::Capability;

/// Ends the key of each tool that a run adds. No key that the loader makes ends so.
const KEY_SUFFIX: &str = "+mcp";

/// The capabilities of each server's tools, by the server's name and then the tool's.
pub(crate) type ServerTools = BTreeMap<String, BTreeMap<String, Arc<Capability>>>;

impl Workflow {
    /// The servers that steps name at any depth, apart from the steps whose full names are `left_out`.
    pub(crate) fn mcp_servers(&self, left_out: &dyn Fn(&str) -> bool) -> BTreeSet<String> {
        let mut servers = BTreeSet::new();
        for step in self.all_steps() {
            if !step.mcp_servers.is_empty() && !left_out(&step.name) {
                servers.extend(step.mcp_servers.iter().cloned());
            }
            if let Some(included) = self.included(step) {
                servers.extend(included.mcp_servers(&|name| left_out(&format!("{}.{name}", step.name))));
            }
        }
        servers
    }

    /// This workflow with exactly these tools of servers, at any depth. With none, it is as it was loaded.
    pub(crate) fn with_server_tools(&self, tools: &ServerTools) -> Self {
        let mut workflow = self.clone();
        workflow.capabilities.retain(|key, _| !key.ends_with(KEY_SUFFIX));
        for step in workflow.steps.iter_mut().chain(&mut workflow.finally) {
            step.tools.retain(|key| !key.ends_with(KEY_SUFFIX));
            for server in &step.mcp_servers {
                for (name, capability) in tools.get(server).into_iter().flatten() {
                    let key = format!("{server}.{name}{KEY_SUFFIX}");
                    workflow.capabilities.insert(key.clone(), capability.clone());
                    step.tools.push(key);
                }
            }
        }
        for included in workflow.workflows.values_mut() {
            *included = Arc::new(included.with_server_tools(tools));
        }
        workflow
    }
}
