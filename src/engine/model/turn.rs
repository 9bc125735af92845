//! The conversation that a job begins with: a fresh one, or the one that earlier turns have stored.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::ask::{ModelJob, whole_prompt};
use super::conversation::{Conversation, Conversations, Tool};
use super::message::{Mask, Message, Part};
use super::results::ResultReader;
use super::{Models, prompt};
use crate::contract::{Capability, Failure, Id, ModelTurn, OfferedTool, Outcome};
use crate::ledger::Ledger;
use crate::value::{self, Digest, FileRef, Schema};
use crate::{Code, Error, Result};

/// The log in which a turn keeps the messages that it added, one on each line.
pub(crate) const MESSAGES_LOG: &str = "messages";
/// The log in which a step's first job keeps the system prompt.
pub(super) const SYSTEM_LOG: &str = "system";

impl Models {
    /// What `job` sends first. It reads the job's files and the ledger, so it blocks.
    pub(crate) fn open(&self, job: &ModelJob<'_>, ledger: &Ledger) -> Result<Conversation, Failure> {
        let Some(turn) = turn_of(job.contract.settings.get(ModelTurn::SETTING))? else {
            return begin(job, None, &|text| text);
        };
        let Some(after) = &turn.after else {
            // The turn sends exactly what it stores, so that a later turn can send the same again.
            let offered = offered_tools(ledger, &turn.tools)?;
            let mut conversation = begin(job, Some(&offered), job.mask)?;
            conversation.turn = Some(turn.number);
            return Ok(conversation);
        };
        let (_, _, model) = self.chosen(job.contract)?;
        let reader = ResultReader { ledger, model: &model, mask: job.mask };
        let resumed = resume(&turn, after, &reader, &self.0.conversations);
        Ok(resumed.map_err(|error| error.within("cannot go on with the conversation"))?)
    }

    /// Keeps a conversation in memory for the turn after `job_id`, whose stored messages have this digest.
    pub(crate) fn keep(&self, job_id: Id, messages: Digest, conversation: Conversation) {
        self.0.conversations.keep(job_id, messages, conversation);
    }
}

/// The capabilities that a step's model may call, each after the name that it is offered under.
struct Offered {
    tools: Vec<(String, Arc<Capability>)>,
}

impl Offered {
    fn described(&self) -> Vec<Tool> {
        let describe = |(name, capability): &(String, Arc<Capability>)| {
            let mut input_schema = capability.input.as_ref().map_or(json!({}), |schema| schema.with_paths());
            if !input_schema.is_object() {
                input_schema = json!({});
            }
            // Providers demand an object, and some servers its list of properties too.
            input_schema["type"] = "object".into();
            if input_schema["properties"].is_null() {
                input_schema["properties"] = json!({});
            }
            let description = capability.description.clone().unwrap_or_default();
            Tool { name: name.clone(), description, input_schema }
        };
        self.tools.iter().map(describe).collect()
    }

    fn take_files(&self) -> bool {
        let mut schemas = self.tools.iter().filter_map(|(_, capability)| capability.input.as_ref());
        schemas.any(Schema::takes_files)
    }
}

fn offered_tools(ledger: &Ledger, tools: &[OfferedTool]) -> Result<Offered> {
    let read = |tool: &OfferedTool| Ok((tool.name.clone(), ledger.capability(&tool.capability.to_string())?));
    Ok(Offered { tools: tools.iter().map(read).collect::<Result<_>>()? })
}

fn turn_of(setting: Option<&Value>) -> Result<Option<ModelTurn>> {
    setting.map(value::from_value).transpose().map_err(|error| error.within("/settings/conversation"))
}

/// A conversation of the step's prompt alone.
fn begin(job: &ModelJob<'_>, offered: Option<&Offered>, mask: Mask) -> Result<Conversation, Failure> {
    let unusable = |error: Error| Failure { message: error.to_string(), ..Failure::default() };
    let mut conversation = Conversation::default();
    let mut about_tools = None;
    if let Some(offered) = offered {
        conversation.tools = offered.described();
        about_tools = Some(if offered.take_files() { list_files(job) } else { String::new() });
    }
    if let Some(template) = &job.capability.system {
        let system = prompt::render_system(template, job.inputs, job.folder).map_err(unusable)?;
        conversation.system = Some(mask(system)).filter(|system| !system.trim().is_empty());
    }
    let prompt = whole_prompt(job.contract, job.capability, job.inputs, job.folder, about_tools.as_deref());
    conversation.push(Message::User { content: prompt.map_err(unusable)? }.masked(mask));
    Ok(conversation)
}

/// Tells a model the paths by which it can hand the step's files to a tool.
fn list_files(job: &ModelJob<'_>) -> String {
    let files = job.inputs.values().flat_map(FileRef::all_in);
    let paths: BTreeSet<_> = files.map(|file| file.path).collect();
    if paths.is_empty() {
        return String::new();
    }
    format!("You can give these files to a tool, by their paths: {}", json!(paths))
}

/// The conversation up to the turn `after`, followed by the results of that turn's calls.
fn resume(turn: &ModelTurn, after: &Id, reader: &ResultReader, kept: &Conversations) -> Result<Conversation> {
    let ledger = reader.ledger;
    let outcome = outcome_of_turn(ledger, after)?;
    let mut conversation = match kept.take(after, messages_of(&outcome, after)?) {
        Some(conversation) => conversation,
        None => read_back(ledger, after, turn.number)?,
    };
    if outcome.calls.len() != turn.results.len() {
        let counts = format!("{} calls, and there are {} results", outcome.calls.len(), turn.results.len());
        return Err(damaged(format!("{after} made {counts}")));
    }
    let asking_turn = turn.number.saturating_sub(1);
    let results =
        turn.results.iter().enumerate().map(|(index, result)| reader.read(asking_turn, index, result));
    conversation.push(Message::Tool { results: results.collect::<Result<_>>()? });
    conversation.turn = Some(turn.number);
    Ok(conversation)
}

/// Reads the turns from `last` back to the first. Their numbers must fall from `next_number`, which ends a cycle.
fn read_back(ledger: &Ledger, last: &Id, mut next_number: u32) -> Result<Conversation> {
    let mut conversation = Conversation::default();
    let mut logs = Vec::new();
    let mut job_id = last.clone();
    loop {
        let job = ledger.job(&job_id)?;
        let turn = turn_of(job.contract()?["settings"].get(ModelTurn::SETTING))?;
        let Some(turn) = turn.filter(|turn| turn.number < next_number) else {
            return Err(damaged(format!("{job_id} is not an earlier turn")));
        };
        let outcome = outcome_of_turn(ledger, &job_id)?;
        logs.push(messages_of(&outcome, &job_id)?);
        next_number = turn.number;
        let Some(earlier) = turn.after else {
            conversation.tools = offered_tools(ledger, &turn.tools)?.described();
            if let Some(log) = outcome.logs.get(SYSTEM_LOG) {
                conversation.system =
                    Some(String::from_utf8_lossy(&ledger.read_artifact(&log.sha256)?).into());
            }
            break;
        };
        job_id = earlier;
    }
    for log in logs.iter().rev() {
        let bytes = ledger.read_artifact(log)?;
        for message in serde_json::Deserializer::from_slice(&bytes).into_iter::<Message>() {
            let mut message =
                message.map_err(|cause| damaged(format!("a message is unreadable: {cause}")))?;
            for part in message.parts_mut() {
                if let Part::Media(media) = part {
                    media.load(&ledger.read_artifact(&media.sha256)?);
                }
            }
            conversation.push(message);
        }
    }
    conversation.stored = conversation.messages().len();
    Ok(conversation)
}

fn outcome_of_turn(ledger: &Ledger, job_id: &Id) -> Result<Arc<Outcome>> {
    ledger.outcome(job_id)?.ok_or_else(|| damaged(format!("the turn {job_id} has not finished")))
}

fn messages_of(outcome: &Outcome, job_id: &Id) -> Result<Digest> {
    let log = outcome.logs.get(MESSAGES_LOG);
    log.map(|log| log.sha256).ok_or_else(|| damaged(format!("the turn {job_id} stored no messages")))
}

fn damaged(message: String) -> Error {
    Error::new(Code::ModelFailed, message)
        .with_hint("begin the step again, with `jobledger fork RUN --from STEP`")
}
