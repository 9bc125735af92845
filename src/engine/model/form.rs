//! The form that a reply must have. What the model is told, what the provider enforces and what
//! is accepted all follow from the capability's one declaration.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::content::{self, unfenced};
use super::order::InOrder;
use super::subset::{self, Bounds};
use crate::contract::ToolCall;
use crate::value::{self, Schema, is_inside};
use crate::{Code, Error, Result};

/// What a reply supplies. The runner computes everything else about the files from their bytes.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Answer {
    pub output: Option<Value>,
    /// The text of each file, by its path in the job's folder.
    pub files: BTreeMap<String, String>,
    /// The tools that the reply calls. If there are any, it supplies nothing else.
    pub calls: Vec<ToolCall>,
}

pub(super) enum Form<'a> {
    /// Any text.
    Text,
    /// The content of the one file at this path.
    File(&'a str),
    /// The output, as JSON.
    Output(&'a Schema),
    /// A JSON object of `files`, and of `output` if there is one.
    Bundle { files: &'a BTreeMap<String, String>, output: Option<&'a Schema> },
}

impl<'a> Form<'a> {
    /// `files` holds paths by name. A path that ends in a slash is a folder.
    pub fn new(output: Option<&'a Schema>, files: &'a BTreeMap<String, String>) -> Self {
        match (output, files.values().next()) {
            (None, None) => Self::Text,
            (Some(schema), None) => Self::Output(schema),
            (None, Some(path)) if files.len() == 1 && !path.ends_with('/') => Self::File(path),
            (output, Some(_)) => Self::Bundle { files, output },
        }
    }

    /// The closing words of the prompt.
    pub fn instructions(&self) -> Option<String> {
        const JSON: &str = "Reply with JSON and nothing else. It must fit this JSON Schema:";
        match self {
            Self::Text => None,
            Self::File(path) => Some(format!(
                "Reply with the complete content of the file `{path}` and nothing else. \
                 Your reply is saved as that file, so put no remarks before or after it."
            )),
            Self::Output(schema) => Some(format!("{JSON}\n{}", InOrder(schema.source()))),
            Self::Bundle { files, output: None } => Some(format!("{JSON}\n{}", bundle(files, None))),
            Self::Bundle { files, output: Some(schema) } => Some(format!(
                "{JSON}\n{}\nIts `output` must fit this one:\n{}",
                bundle(files, Some(json!({}))),
                InOrder(schema.source())
            )),
        }
    }

    /// The schema to send to the provider. None takes a root that is not an object.
    pub fn enforceable(&self, bounds: Bounds) -> Option<Value> {
        match self {
            Self::Text | Self::File(_) => None,
            Self::Output(schema) => {
                subset::of(schema.source(), bounds).filter(|subset| subset["type"] == "object")
            }
            Self::Bundle { files, output: None } => Some(bundle(files, None)),
            Self::Bundle { files, output: Some(schema) } => {
                Some(bundle(files, Some(subset::of(schema.source(), bounds)?)))
            }
        }
    }

    /// Reads a whole reply. The error is worded for the model, which is asked again with it.
    pub fn read(&self, reply: &str) -> Result<Answer> {
        if reply.trim().is_empty() {
            return Err(Error::new(Code::ModelFailed, "the reply is empty"));
        }
        let parsed =
            || value::parse_json(unfenced(reply)).map_err(|error| error.within("the reply is not JSON"));
        match self {
            Self::Text => Ok(Answer { output: Some(json!({"text": reply})), ..Answer::default() }),
            Self::File(path) => Ok(Answer {
                files: [((*path).to_owned(), content::of_file(path, reply)?)].into(),
                ..Answer::default()
            }),
            Self::Output(schema) => {
                let output = parsed()?;
                schema.validate(&output, "")?;
                Ok(Answer { output: Some(output), ..Answer::default() })
            }
            Self::Bundle { files, output } => {
                let mut reply = parsed()?;
                Schema::from(bundle(files, output.map(|_| json!({})))).validate(&reply, "")?;
                output.map(|schema| schema.validate(&reply["output"], "/output")).transpose()?;
                Ok(Answer {
                    files: texts(files, &reply["files"])?,
                    output: output.map(|_| reply["output"].take()),
                    calls: Vec::new(),
                })
            }
        }
    }
}

fn bundle(files: &BTreeMap<String, String>, output: Option<Value>) -> Value {
    let text = |description: String| json!({"type": "string", "description": description});
    let file = |(name, path): (&String, &String)| {
        if !path.ends_with('/') {
            return (name.clone(), text(format!("The complete content of the file {path}")));
        }
        let entry = closed([
            ("path".into(), text(format!("It begins with {path}"))),
            ("text".into(), text("The file's complete content".into())),
        ]);
        let description = format!("Every file of the folder {path}");
        (name.clone(), json!({"type": "array", "description": description, "items": entry}))
    };
    let files = ("files".into(), closed(files.iter().map(file)));
    closed([files].into_iter().chain(output.map(|schema| ("output".into(), schema))))
}

fn closed(properties: impl IntoIterator<Item = (String, Value)>) -> Value {
    let properties: Map<_, _> = properties.into_iter().collect();
    let required: Vec<_> = properties.keys().collect();
    json!({"type": "object", "required": required, "properties": properties, "additionalProperties": false})
}

/// The files of a bundle that fits its schema, by path.
fn texts(declared: &BTreeMap<String, String>, given: &Value) -> Result<BTreeMap<String, String>> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut texts = BTreeMap::new();
    for (name, path) in declared {
        let Some(entries) = given[name].as_array() else {
            texts.insert(path.clone(), content::of_file(path, &text(&given[name]))?);
            continue;
        };
        for entry in entries {
            // Demanding the folder's name makes `src/a.py` mean one thing, whichever way a model thinks of it.
            let given = text(&entry["path"]);
            let is_plain =
                |inner: &str| is_inside(inner) && inner.split('/').all(|part| !matches!(part, "" | "."));
            let is_within = given.strip_prefix(path).is_some_and(is_plain);
            if !is_within || texts.contains_key(&given) {
                let message = format!(
                    "`{given}` must be a plain path that begins with {path} and that no other file has"
                );
                return Err(Schema::violation(vec![(format!("/files/{name}"), message)]));
            }
            let content = content::of_file(&given, &text(&entry["text"]))?;
            texts.insert(given, content);
        }
    }
    Ok(texts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folders_files_stay_inside_it() {
        let files = [("site".to_owned(), "site/".to_owned())].into();
        let read = |path| {
            Form::new(None, &files)
                .read(&json!({"files": {"site": [{"path": path, "text": "x"}]}}).to_string())
        };
        assert_eq!(
            read("site/a/b.html").unwrap().files,
            [("site/a/b.html".to_owned(), "x".to_owned())].into()
        );
        for path in ["b", "site/../b", "site//b", "site/", "site/a/", "site/./b"] {
            assert_eq!(read(path).unwrap_err().code(), Code::SchemaViolation, "{path}");
        }
    }
}
