//! A step's tools: the names under which its model is offered them, and the contract of a call's job.
//!
//! A call's arguments are a model's text. Whatever is wrong with them is told to the model, and fails nothing.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::conversation::ConversationPart;
use super::node::{Doer, ItemSlot, NodeId};
use super::tool_files::ToolFiles;
use super::tool_options::require_no_option;
use super::{Draft, Run};
use crate::contract::Capability;
use crate::error::listed;
use crate::workflow::Step;

/// The longest name of a tool that every provider accepts.
const NAME_CHARS_MAX: usize = 64;

/// One of a step's tools.
#[derive(Clone, Copy)]
pub(super) struct Tool<'r> {
    /// The name that the model sees.
    pub name: &'r Arc<str>,
    /// Its key among the workflow's capabilities.
    pub key: &'r str,
    pub capability: &'r Arc<Capability>,
}

impl Run {
    pub(super) fn tools(&self, node: NodeId) -> impl Iterator<Item = Tool<'_>> {
        let workflow = &self.groups[self.nodes[node].group].workflow;
        let step = self.step(node);
        let names = self.nodes[node].tool_names.get_or_init(|| tool_names(step));
        names
            .iter()
            .zip(&step.tools)
            .filter_map(|(name, key)| Some(Tool { name, key, capability: workflow.capabilities.get(key)? }))
    }

    pub(super) fn tool(&self, node: NodeId, name: &str) -> Option<Tool<'_>> {
        self.tools(node).find(|tool| &**tool.name == name)
    }

    /// What the step does itself, and then what its model may call.
    pub(super) fn all_work_of(&self, node: NodeId) -> impl Iterator<Item = &Arc<Capability>> {
        self.capability(node).into_iter().chain(self.tools(node).map(|tool| tool.capability))
    }

    /// The job for a call of an item's latest turn, or what to tell the model in place of a result.
    pub(super) fn draft_call(
        &self,
        node: NodeId,
        slot: &ItemSlot,
        item: usize,
        index: usize,
    ) -> Result<Draft, String> {
        let conversation = slot.calling().expect("a call is due only while its turn's calls are being made");
        let call = &conversation.requested()[index];
        let tool = self.tool(node, &call.name).ok_or_else(|| {
            let names: Vec<&str> = self.tools(node).map(|tool| &**tool.name).collect();
            format!("there is no tool of that name; the tools are {}", names.join(", "))
        })?;
        let (inputs, defaulted) = inputs_of(tool.capability, &call.arguments, &conversation.files)?;

        let turn = conversation.turn.number;
        let mut settings = Map::new();
        let mut reason = format!("model turn {turn} of {} calls {}", self.subject(node, item), tool.name);
        if let Doer::Job { first, latest } = &conversation.calls[index].work.doer {
            settings.insert("key".into(), first.as_str().into());
            reason = format!("takes the place of {latest}");
        }
        match self.call_stub(node, item, index, tool.name) {
            Some(number) => drop(settings.insert("stub".into(), number.into())),
            None => settings.extend(self.model_setting(node, tool.capability)),
        }
        let needs = Vec::from_iter(slot.job());
        let draft = self
            .next_job_id(node)
            .and_then(|job_id| self.draft_of(job_id, node, tool.key, inputs, settings, &needs));
        let draft = draft.map_err(|error| error.to_string())?;
        let part = Some(ConversationPart::Call { turn, index, tool: tool.name.clone() });
        Ok(Draft { defaulted, reason, part, ..draft })
    }
}

/// The name under which each of a step's tools is offered: the workflow's for it, in the characters that every
/// provider accepts, and with a number if another tool has that already.
pub(crate) fn tool_names(step: &Step) -> Vec<Arc<str>> {
    let accepted = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let mut taken = HashSet::new();
    let mut names = Vec::new();
    for key in &step.tools {
        let stem: String = Step::tool_name(key).chars().map(accepted).take(NAME_CHARS_MAX).collect();
        let mut name = stem.clone();
        for number in 2.. {
            if taken.insert(name.clone()) {
                break;
            }
            let suffix = format!("_{number}");
            name = format!("{}{suffix}", &stem[..stem.len().min(NAME_CHARS_MAX - suffix.len())]);
        }
        names.push(name.into());
    }
    names
}

/// The inputs that a call's arguments stand for, and the pointers of those that took their default.
fn inputs_of(
    tool: &Capability,
    arguments: &Value,
    files: &ToolFiles,
) -> Result<(Value, Vec<String>), String> {
    let Some(given) = arguments.as_object() else {
        // The model is shown such a call without its arguments, so only the cause can help it to mend them.
        return Err(match arguments.as_str().map(crate::value::parse_json) {
            Some(Err(cause)) => format!("the arguments cannot be read as JSON: {cause}"),
            Some(Ok(_)) | None => "the arguments are not one JSON object".into(),
        });
    };
    let Some(schema) = &tool.input else {
        // Nobody has said what such a tool does with an input, so a model may not give it one.
        return match given.is_empty() {
            true => Ok((arguments.clone(), Vec::new())),
            false => Err(format!("the tool takes no arguments, and was given {}", listed(given.keys()))),
        };
    };
    let mut inputs = arguments.clone();
    let unknown_file = files.resolve_all(schema, &mut inputs)?;
    let resolved = each_of(&inputs);
    let defaulted = schema.fill_and_list_defaults(&mut inputs, "/inputs");
    if schema.file_completed(&resolved, &each_of(&inputs)).is_some() {
        return Err(
            "the arguments hold part of a reference to a file; give the file's path, as a string".into()
        );
    }
    // Unlike `Capability::check_inputs`, this makes no exception for the inputs that only the engine adds.
    if let Err(error) = schema.validate(&inputs, "") {
        return Err(unknown_file.unwrap_or_else(|| format!("the arguments do not fit: {error}")));
    }
    // A schema that admits any name lets these through, and the runner would take them for the engine's own.
    let mut engine_inputs = Capability::REWORK_INPUTS.into_iter().chain([Capability::TURN_INPUT]);
    if let Some(name) = engine_inputs.find(|name| given.contains_key(*name) && !schema.mentions(name)) {
        return Err(format!("the tool takes no argument `{name}`"));
    }
    require_no_option(tool, schema, &inputs)?;
    Ok((inputs, defaulted))
}

/// The inputs as a list, since as a whole they are never a file, whatever their names.
fn each_of(inputs: &Value) -> Value {
    inputs.as_object().into_iter().flat_map(Map::values).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tool_gets_a_name_of_its_own_that_providers_accept() {
        let long = "n".repeat(70);
        let tools = ["tides.forecast", "tides_forecast", "潮", &long, &format!("{long}x")];
        let step = Step { tools: tools.map(String::from).into(), ..Step::default() };
        let names = tool_names(&step);
        let expected =
            ["tides_forecast", "tides_forecast_2", "_", &long[..64], &format!("{}_2", &long[..62])];
        assert_eq!(names, expected.map(Arc::from));
    }
}
