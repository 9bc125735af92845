//! The keys that make a step an agent: `tools` and `max_turns` for a model, `system`, and `agent`.

use std::collections::HashSet;
use std::num::NonZeroU32;

use serde_json::Value;

use super::Loader;
use super::keys::read_keys;
use super::step::{CapabilityUser, TURNS_MAX, keys};
use super::written::{Declaration, ToolEntry};
use crate::contract::{Capability, McpTool, WorkKind};
use crate::workflow::Step;
use crate::workflow::findings::{Place, fault};

/// The `max_turns` of a step that names none. It is pinned with the step, so a later default changes no run.
const TURNS_DEFAULT: u32 = 25;
const TOOL_HINT: &str = "write a capability's name, `{uses: NAME, approval: required}` or `{mcp: SERVER}`";

/// What one entry of `tools` offers.
enum Tool {
    Capability { name: String, key: String },
    Server(String),
}

impl Loader<'_> {
    /// Reads the `tools` and `max_turns` of the step at `place`, which has its capability already.
    pub(super) fn read_tools(
        &mut self,
        step: &mut Step,
        written: Option<Value>,
        max_turns: Option<NonZeroU32>,
        place: &Place,
    ) {
        let Some(written) = written else {
            if max_turns.is_some() {
                let hint =
                    "remove it, or add `tools`; to do a step again until a condition holds, write `repeat`";
                self.findings.error(place.key("max_turns"), fault("`max_turns` needs `tools`", hint));
            }
            return;
        };
        self.check_takes_tools(step, &place.key("tools"));
        let max_turns = max_turns.map_or(TURNS_DEFAULT, NonZeroU32::get);
        if max_turns > TURNS_MAX {
            let error = fault("the step has too many turns", format!("use at most {TURNS_MAX}"));
            self.findings.error(place.at("max_turns"), error);
        }
        step.max_turns = Some(max_turns);

        let place = place.at("tools");
        if written.as_array().is_some_and(Vec::is_empty) {
            self.findings.error(place.clone(), fault("`tools` is empty", "list some, or remove `tools`"));
        }
        let tools = self.each(Some(written), &place, |loader, entry, place| {
            Some((loader.tool(entry, place)?, place.clone()))
        });
        let mut names = HashSet::new();
        for (tool, place) in tools {
            match tool {
                Tool::Capability { name, key } if names.insert(name.clone()) => {
                    self.check_tool(&name, &key, &place);
                    step.tools.push(key);
                }
                Tool::Server(name) if !step.mcp_servers.contains(&name) => step.mcp_servers.push(name),
                Tool::Capability { name, .. } | Tool::Server(name) => {
                    let message = format!("`{name}` is among the tools already");
                    self.findings.error(place, fault(message, "keep one of the two"));
                }
            }
        }
    }

    /// Checks that a whole capability, declared or added to at `place`, can use its `system` and its `agent`.
    pub(super) fn check_prompt_keys(&mut self, capability: &Capability, place: &Place) {
        if let Some(agent) = &capability.agent {
            if capability.prompt.is_none() {
                let error = fault("`agent` needs a `prompt`", "write the agent's task under `prompt`");
                self.findings.error(place.key("agent"), error);
            } else if agent.is_empty() || agent.contains("${{") {
                let hint =
                    "write a name from `agents` in jobledger.yaml; a lineup can put another in its place";
                self.findings
                    .error(place.at("agent"), fault(format!("`{agent}` cannot name an agent"), hint));
            }
        }
        if capability.agent.is_some() && !capability.reports.is_empty() {
            let hint = "measure its work in a later step, whose command writes the reports";
            self.findings.error(place.key("reports"), fault("a coding agent's step has no `reports`", hint));
        }
        if capability.system.is_none() {
            return;
        }
        if capability.prompt.is_none() {
            let error = fault("`system` needs a `prompt`", "add `prompt`, or remove `system`");
            self.findings.error(place.key("system"), error);
        } else if capability.agent.is_some() {
            let error = fault("a coding agent has its own system prompt", "move this text into `prompt`");
            self.findings.error(place.key("system"), error);
        }
    }

    fn check_takes_tools(&mut self, step: &Step, place: &Place) {
        let Some(key) = step.capability.as_ref().filter(|key| !self.origins[*key].is_partial) else { return };
        let error = match self.workflow.capabilities[key].kind() {
            WorkKind::Model => return,
            WorkKind::Agent => fault(
                "a coding agent has its own tools",
                "remove `tools`, or remove `agent` to give them to a model",
            ),
            WorkKind::Command | WorkKind::Mcp | WorkKind::Worker | WorkKind::Ask | WorkKind::Wait => {
                fault("only a model can call `tools`", "remove `tools`, or make this a step with a `prompt`")
            }
        };
        self.findings.error(place.clone(), error);
    }

    fn tool(&mut self, written: &Value, place: &Place) -> Option<Tool> {
        let (entry, is_partial) = match written {
            Value::String(name) => (ToolEntry { uses: Some(name.clone()), ..ToolEntry::default() }, false),
            Value::Object(_) => read_keys::<ToolEntry>(written, place, &mut self.findings),
            _ => {
                self.findings.error(place.clone(), fault("this is not a tool", TOOL_HINT));
                return None;
            }
        };
        match (entry.uses, entry.name, entry.mcp) {
            _ if is_partial => None,
            (Some(name), None, None) => {
                // A bare name has no key `uses` for an error to point at.
                self.named(&name, place)?;
                let key =
                    self.capability(CapabilityUser::Tool(&name), Some(&name), entry.declaration, place)?;
                Some(Tool::Capability { name, key })
            }
            (None, Some(name), None) => self.tool_in_place(name, entry.declaration, place),
            (None, None, Some(server)) => self.server(server, &entry.declaration, place),
            _ => {
                let hint = format!("{TOOL_HINT}; to spell a tool out here, give it a `name`");
                let error = fault("a tool needs exactly one of `uses`, `name` and `mcp`", hint);
                self.findings.error(place.clone(), error);
                None
            }
        }
    }

    fn tool_in_place(&mut self, name: String, declaration: Declaration, place: &Place) -> Option<Tool> {
        let errors = self.findings.error_count();
        self.check_names("a tool", [&name], &place.at("name"));
        if !declaration.says_how_it_runs() {
            let hint =
                "give it one of `run`, `prompt`, `worker`, `ask` and `wait`, or write `uses` for `name`";
            self.findings.error(place.clone(), fault(format!("the tool `{name}` does nothing"), hint));
        }
        if self.findings.error_count() > errors {
            return None;
        }
        let key = self.capability(CapabilityUser::Tool(&name), None, declaration, place)?;
        Some(Tool::Capability { name, key })
    }

    fn server(&mut self, name: String, added: &Declaration, place: &Place) -> Option<Tool> {
        for key in keys(added).keys() {
            let hint = "set the server's `allow`, `deny` and `timeout` under `mcp` in jobledger.yaml";
            self.findings
                .error(place.key(key), fault(format!("an MCP server's tools take no `{key}`"), hint));
        }
        self.findings.ok(&place.at("mcp"), McpTool::check_server_name(&name))?;
        Some(Tool::Server(name))
    }

    fn check_tool(&mut self, name: &str, key: &str, place: &Place) {
        let description = self.workflow.capabilities[key].description.as_deref().unwrap_or_default();
        if description.trim().is_empty() && !self.origins[key].is_partial {
            let message =
                format!("the tool `{name}` has no `description`, so the model cannot tell what it does");
            let hint = "add one to its capability, or write `{uses: NAME, description: TEXT}` here";
            self.findings.error(place.clone(), fault(message, hint));
        }
    }
}
