//! What an agent says and does, as live output and as its job's logs.

use std::collections::HashMap;

use agent_client_protocol::schema::{
    ContentChunk, MessageId, Plan, PlanEntryStatus, ToolCall, ToolCallContent, ToolCallId, ToolCallStatus,
    ToolCallUpdate,
};

use super::permissions::kind_of;
use super::text_of;
use crate::engine::runner::live::{Channel, Live};
use crate::engine::runner::process::Capture;
use crate::engine::runner::secrets::Secrets;

pub(super) struct Transcript {
    live: Live,
    prompts: Capture,
    replies: Capture,
    reasoning: Capture,
    actions: Capture,
    /// The agent's latest message in this turn, and its id if it has one.
    message: String,
    message_id: Option<MessageId>,
    /// Whether more text would go on with that message.
    is_message_open: bool,
    has_replied: bool,
    /// The actions that have not ended, each with whether it has been shown. The protocol sends only what changes.
    open_actions: HashMap<ToolCallId, (ToolCall, bool)>,
}

impl Transcript {
    pub fn new(live: Live, log_bytes: usize) -> Self {
        Self {
            live,
            prompts: Capture::new(log_bytes),
            replies: Capture::new(log_bytes),
            reasoning: Capture::new(log_bytes),
            actions: Capture::new(log_bytes),
            message: String::new(),
            message_id: None,
            is_message_open: false,
            has_replied: false,
            open_actions: HashMap::new(),
        }
    }

    /// Begins a turn.
    pub fn prompt(&mut self, text: &str, is_first: bool) {
        if !is_first {
            self.write(Channel::Prompt, "\n\n---\n\n");
        }
        self.write(Channel::Prompt, text);
        self.message.clear();
        self.is_message_open = false;
    }

    /// The last message of the turn, which is the agent's answer.
    pub fn last_message(&self) -> &str {
        &self.message
    }

    pub fn say(&mut self, chunk: ContentChunk) {
        let Some(text) = text_of(&chunk.content).filter(|text| !text.is_empty()) else { return };
        if !self.is_message_open || self.message_id != chunk.message_id {
            if self.has_replied {
                self.write(Channel::Reply, "\n\n");
            }
            self.message.clear();
            self.message_id.clone_from(&chunk.message_id);
        }
        self.is_message_open = true;
        self.has_replied = true;
        self.message += text;
        self.write(Channel::Reply, text);
    }

    pub fn think(&mut self, chunk: &ContentChunk) {
        self.write(Channel::Reasoning, text_of(&chunk.content).unwrap_or_default());
    }

    pub fn plan(&mut self, plan: &Plan) {
        for entry in &plan.entries {
            let mark = if entry.status == PlanEntryStatus::Completed { 'x' } else { ' ' };
            self.note(&format!("plan: [{mark}] {}", entry.content));
        }
    }

    /// Takes in news of an action, and returns the action if it has ended.
    pub fn act(&mut self, update: ToolCallUpdate) -> Option<ToolCall> {
        let action = self.describe(update);
        if action.status == ToolCallStatus::Pending {
            // An action's title often fills in only as its arguments arrive.
            return None;
        }
        let is_shown = self.open_actions.get_mut(&action.tool_call_id).map(|(_, is_shown)| is_shown)?;
        if !std::mem::replace(is_shown, true) {
            self.note(&heading(&action));
        }
        if !matches!(action.status, ToolCallStatus::Completed | ToolCallStatus::Failed) {
            return None;
        }
        self.open_actions.remove(&action.tool_call_id);
        for content in &action.content {
            if let ToolCallContent::Content(content) = content {
                for line in text_of(&content.content).unwrap_or_default().lines() {
                    self.note(&format!("  {line}"));
                }
            }
        }
        if action.status == ToolCallStatus::Failed {
            self.note(&format!("failed: {}", action.title));
        }
        Some(action)
    }

    /// The action that `update` is about, with all that the agent has said of it.
    pub fn describe(&mut self, update: ToolCallUpdate) -> ToolCall {
        self.is_message_open = false;
        let blank = || (ToolCall::new(update.tool_call_id.clone(), ""), false);
        let (action, _) = self.open_actions.entry(update.tool_call_id.clone()).or_insert_with(blank);
        action.update(update.fields);
        action.clone()
    }

    /// Adds a line to the actions.
    pub fn note(&mut self, line: &str) {
        self.write(Channel::Actions, &format!("{line}\n"));
    }

    /// The logs that have anything in them, by name.
    pub fn into_logs(self, secrets: &Secrets) -> impl Iterator<Item = (String, Vec<u8>)> {
        let logs = [
            (Channel::Prompt.name(), self.prompts),
            (Channel::Reply.name(), self.replies),
            (Channel::Reasoning.name(), self.reasoning),
            (Channel::Actions.name(), self.actions),
        ];
        let hidden = logs.map(|(name, capture)| (name.to_owned(), secrets.hide_capture(capture)));
        hidden.into_iter().filter(|(_, bytes)| !bytes.is_empty())
    }

    fn write(&mut self, channel: Channel, text: &str) {
        let log = match channel {
            Channel::Prompt => &mut self.prompts,
            Channel::Reply => &mut self.replies,
            Channel::Reasoning => &mut self.reasoning,
            Channel::Actions | Channel::Stdout | Channel::Stderr => &mut self.actions,
        };
        log.push(text.as_bytes());
        self.live.write(channel, text.as_bytes());
    }
}

/// An action's kind and title. Some agents give only the tool's name as its title, so paths that it lacks follow.
fn heading(action: &ToolCall) -> String {
    let mut line = format!("{}: {}", kind_of(action), action.title);
    for location in &action.locations {
        if location.path.file_name().is_some_and(|name| !action.title.contains(&*name.to_string_lossy())) {
            line += &format!(" {}", location.path.display());
        }
    }
    line
}
