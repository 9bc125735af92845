//! What an agent is told to do, and whether its last message will serve as the job's output.

use serde_json::{Value, json};

use super::session::Session;
use crate::contract::{Capability, Contract, Failure};
use crate::engine::model::{Planner, first_prompt};
use crate::engine::runner::folder::JobFolder;
use crate::engine::runner::{Work, failed};
use crate::value::{Schema, parse_json};
use crate::{Error, Result};

/// The first answer, and two more after objections to its form, as a model gets.
const ANSWERS_MAX: u32 = 3;
/// An agent that is refused in this many turns has no other way to do the work.
const REFUSED_TURNS_MAX: u32 = 10;

pub(super) struct Task {
    prompt: String,
    output: Option<Schema>,
    planner: Option<Planner>,
}

impl Task {
    /// Fills in the step's template, which reads its input files.
    pub fn of(work: &Work, folder: &JobFolder) -> Result<Self, Failure> {
        Ok(Self {
            prompt: prompt_for(&work.contract, &work.capability, &folder.inputs, folder.path())
                .map_err(failed)?,
            output: work.capability.output.clone(),
            planner: work.planner.clone(),
        })
    }

    /// Has the agent take turns until it has heard every refusal and given a usable answer. Returns the job's output.
    pub async fn give_to(&self, session: &mut Session<'_>) -> Result<Value, Failure> {
        let mut prompt = self.prompt.clone();
        let mut answers = 0;
        let mut refused_turns = 0;
        loop {
            session.prompt(prompt).await?;
            let refusals = session.permissions.take_untold();
            if !refusals.is_empty() {
                refused_turns += 1;
                if refused_turns == REFUSED_TURNS_MAX {
                    return Err(failed(format_args!(
                        "it was refused permission in {REFUSED_TURNS_MAX} turns"
                    )));
                }
                prompt = format!(
                    "These requests were refused:\n- {}\nDo not get around them. Finish the task as far as you can, \
                     and give your final answer.",
                    refusals.join("\n- ")
                );
                continue;
            }
            let objection = match self.read(session.transcript.last_message()) {
                Ok(output) => return Ok(output),
                Err(objection) => objection,
            };
            answers += 1;
            if answers == ANSWERS_MAX {
                return Err(failed(format_args!("no usable answer in {ANSWERS_MAX} tries: {objection}")));
            }
            prompt =
                format!("That answer cannot be used: {objection}\nSend the whole JSON again, corrected.");
        }
    }

    fn read(&self, message: &str) -> Result<Value> {
        let Some(schema) = &self.output else { return Ok(json!({"text": message.trim()})) };
        let unreadable = |error: Error| error.within("the last message is not JSON");
        let output = parse_json(last_fenced(message).unwrap_or(message)).map_err(unreadable)?;
        schema.validate(&output, "")?;
        self.planner.as_ref().map_or(Ok(()), |planner| planner.check(&output))?;
        Ok(output)
    }
}

/// The template filled in as for a model, and then what the agent must leave behind. Unlike a model, it writes its
/// files itself.
pub(in crate::engine::runner) fn prompt_for(
    contract: &Contract,
    capability: &Capability,
    inputs: &serde_json::Map<String, Value>,
    folder: &std::path::Path,
) -> Result<String> {
    let without_files = Contract { outputs: Default::default(), ..contract.clone() };
    let without_output = Capability { output: None, ..capability.clone() };
    let mut prompt = first_prompt(&without_files, &without_output, inputs, folder)?;
    for (name, declared) in &contract.outputs {
        let path = declared["path"].as_str().unwrap_or_default();
        prompt += &format!("\n\nLeave `{path}` in your working folder.");
        if let Some(schema) = capability.file_schemas.get(name) {
            prompt += &format!(" It must fit this JSON Schema:\n{}", schema.source());
        }
    }
    if let Some(schema) = &capability.output {
        prompt += &format!(
            "\n\nWhen you are done, end your last message with a ```json block that fits this JSON Schema:\n{}",
            schema.source()
        );
    }
    Ok(prompt)
}

/// The content of a message's last code block.
fn last_fenced(message: &str) -> Option<&str> {
    let (before_end, _) = message.rsplit_once("\n```")?;
    let opening = before_end.rfind("\n```").map(|at| at + 1).or(before_end.find("```"))?;
    Some(before_end[opening..].split_once('\n')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_the_last_code_block() {
        assert_eq!(last_fenced("```json\n{}\n```"), Some("{}"));
        assert_eq!(last_fenced("See\n```py\nx\n```\nSo:\n```json\n[\"```\"]\n```\nBye"), Some("[\"```\"]"));
        assert_eq!(last_fenced("{\"code\": \"```\"}"), None);
    }
}
