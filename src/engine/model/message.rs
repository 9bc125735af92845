//! The messages of a conversation, in no provider's words. A turn stores those that it added, one on each line.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::media::Media;
use super::settings::Provider;
use crate::contract::ToolCall;
use crate::value::{self, is_default};

/// Replaces the secrets in a text.
pub(crate) type Mask<'a> = &'a (dyn Fn(String) -> String + Sync);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
pub(super) enum Message {
    User {
        content: Content,
    },
    Assistant(Reply),
    /// The results of all the calls in the message before, in their order.
    Tool {
        results: Vec<ToolResult>,
    },
}

/// Text, with images and PDFs in their places.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Content(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Part {
    Text(String),
    Media(Media),
}

/// A model's whole reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reply {
    /// The host's name for the model.
    pub model: String,
    pub provider: Provider,
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: Vec<ToolCall>,
    /// What the provider wants back unchanged, such as signed reasoning. No other model is sent it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<Value>,
}

/// What a model is told of one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ToolResult {
    pub content: Content,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_error: bool,
}

impl Message {
    pub fn user(text: String) -> Self {
        Self::User { content: Content(vec![Part::Text(text)]) }
    }

    /// Its words, without the calls and the files.
    pub fn text(&self) -> String {
        match self {
            Self::User { content } => content.text(),
            Self::Assistant(reply) => reply.text.clone(),
            Self::Tool { results } => {
                results.iter().map(|result| result.content.text()).collect::<Vec<_>>().join("\n\n")
            }
        }
    }

    /// About how much a model has to read of it, without the files.
    pub fn bytes(&self) -> usize {
        let calls = self.reply().map_or(&[][..], |reply| &reply.calls);
        self.text().len() + calls.iter().map(|call| value::weight(&call.arguments)).sum::<usize>()
    }

    pub fn reply(&self) -> Option<&Reply> {
        match self {
            Self::Assistant(reply) => Some(reply),
            Self::User { .. } | Self::Tool { .. } => None,
        }
    }

    pub fn parts_mut(&mut self) -> Vec<&mut Part> {
        match self {
            Self::User { content } => content.0.iter_mut().collect(),
            Self::Assistant(_) => Vec::new(),
            Self::Tool { results } => results.iter_mut().flat_map(|result| &mut result.content.0).collect(),
        }
    }

    /// The message without the secrets in it.
    pub fn masked(mut self, mask: Mask) -> Self {
        let mask_in_place = |text: &mut String| *text = mask(std::mem::take(text));
        for part in self.parts_mut() {
            match part {
                Part::Text(text) => mask_in_place(text),
                Part::Media(media) => mask_in_place(&mut media.path),
            }
        }
        if let Self::Assistant(reply) = &mut self {
            mask_in_place(&mut reply.text);
            for call in &mut reply.calls {
                mask_in_place(&mut call.id);
                mask_in_place(&mut call.name);
                if let Some(masked) = masked_json(&call.arguments, mask) {
                    call.arguments = value::parse_json(&masked).unwrap_or(masked.into());
                }
            }
            // Signed reasoning is refused once it has been changed, so it is kept whole or not at all.
            reply.state.take_if(|state| masked_json(state, mask).is_some());
        }
        self
    }
}

/// The JSON text of `value` with its secrets masked, if it has any.
fn masked_json(value: &Value, mask: Mask) -> Option<String> {
    let text = value.to_string();
    let masked = mask(text.clone());
    (masked != text).then_some(masked)
}

impl Content {
    /// `text`, with each of `files` after the first mention of its label. A file that has none is left out.
    pub fn with_media(text: &str, files: Vec<Media>) -> Self {
        let place = |media: Media| {
            let label = media.label();
            Some((text.find(&label)? + label.len(), media))
        };
        let mut placed: Vec<_> = files.into_iter().filter_map(place).collect();
        placed.sort_by_key(|(end, _)| *end);
        placed.dedup_by_key(|(end, _)| *end);

        let mut parts = Vec::new();
        let mut start = 0;
        for (end, media) in placed {
            parts.extend([Part::Text(text[start..end].to_owned()), Part::Media(media)]);
            start = end;
        }
        // Providers refuse a blank text beside other parts.
        if parts.is_empty() || !text[start..].trim().is_empty() {
            parts.push(Part::Text(text[start..].to_owned()));
        }
        Self(parts)
    }

    pub fn text(&self) -> String {
        let texts = self.0.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Media(_) => None,
        });
        texts.collect()
    }

    pub fn media(&self) -> impl Iterator<Item = &Media> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Media(media) => Some(media),
        })
    }

    /// A provider's form of it: plain text if it has no file, and otherwise a list of parts.
    pub fn encode(&self, part: fn(&Part) -> Value) -> Value {
        if self.media().next().is_none() { self.text().into() } else { self.0.iter().map(part).collect() }
    }
}
