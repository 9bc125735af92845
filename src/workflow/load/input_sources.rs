//! An input's `from`, which is written in its schema and pinned beside it.

use serde_json::Value;

use super::Loader;
use super::keys::read_keys;
use super::written::{FromEntry, SchemaSource};
use crate::contract::Id;
use crate::value::Schema;
use crate::workflow::InputSource;
use crate::workflow::findings::{Place, fault};

const FROM_HINT: &str =
    "write `{last: WORKFLOW, output: NAME}` or `{all: WORKFLOW, since: 7d, output: NAME}`";

impl Loader<'_> {
    /// The schema of the workflow's inputs, which were written at `place`. Each `from` moves to the workflow.
    pub(super) fn workflow_inputs(&mut self, source: SchemaSource, place: &Place) -> Option<Schema> {
        let folder = self.folder.clone();
        let home = super::files::folder_of(&source);
        let file = match &source {
            SchemaSource::File(name) => Some(folder.join(name)),
            SchemaSource::InPlace(_) => None,
        };
        let schema = self.schema(source, super::schema::SchemaSubject::Inputs, &folder, place)?;
        let written_at = file.and_then(|file| Some(self.schemas.get(&file)?.as_ref()?.1.clone()));
        let schema = self.take_input_sources(schema, written_at.as_ref().unwrap_or(place));
        // A caller or a schedule has no folder to read a default from, and a `from` falls back on it later.
        let has_sources = !self.workflow.input_sources.is_empty();
        if self.includes.is_within_a_caller() || self.workflow.schedule.is_some() || has_sources {
            return Some(self.pin_defaults(schema, &folder.join(home), place));
        }
        Some(super::files::rebase_defaults(schema, &home))
    }

    fn take_input_sources(&mut self, schema: Schema, place: &Place) -> Schema {
        let mut source = schema.source().clone();
        let Some(properties) = source.get_mut("properties").and_then(Value::as_object_mut) else {
            return schema;
        };
        for (name, property) in properties {
            let Some(from) = property.as_object_mut().and_then(|keywords| keywords.remove("from")) else {
                continue;
            };
            let is_whole_schema = self.findings.key_order(&place.at("properties")).is_some();
            let at = if is_whole_schema { place.at("properties") } else { place.clone() };
            let at = at.at(name).at("from");
            if let Some(input_source) = self.input_source(&from, &at) {
                self.workflow.input_sources.insert(name.clone(), input_source);
                self.source_places.insert(name.clone(), at);
            }
        }
        source.into()
    }

    fn input_source(&mut self, written: &Value, place: &Place) -> Option<InputSource> {
        let (entry, is_partial) = read_keys::<FromEntry>(written, place, &mut self.findings);
        if is_partial {
            return None;
        }
        for name in entry.last.iter().chain(&entry.all).filter(|name| Id::new(name).is_err()) {
            let hint = "write the `name` of a workflow, not its file";
            self.findings.error(place.near(name), fault(format!("`{name}` cannot name a workflow"), hint));
        }
        let FromEntry { last, all, since, output } = entry;
        let message = match (last, all, since, output) {
            (Some(workflow), None, None, Some(output)) => {
                return Some(InputSource::Last { workflow, output });
            }
            (None, Some(workflow), Some(since), Some(output)) => {
                return Some(InputSource::All { workflow, since, output });
            }
            (Some(_), Some(_), ..) | (None, None, ..) => "`from` needs exactly one of `last` and `all`",
            (.., None) => "`from` has no `output`",
            (None, Some(_), None, _) => "`all` has no `since`",
            (Some(_), None, Some(_), _) => "`since` goes only with `all`",
        };
        self.findings.error(place.clone(), fault(message, FROM_HINT));
        None
    }

    /// Reports a `from` among a capability's inputs, where JSON Schema would ignore it.
    pub(super) fn refuse_input_sources(&mut self, schema: &Schema, place: &Place) {
        for (name, property) in schema.source()["properties"].as_object().into_iter().flatten() {
            if property["from"].get("last").or(property["from"].get("all")).is_some() {
                let hint = "move it to the workflow's `inputs`, and pass that input through `with`";
                let error = fault("only a workflow's input can have a `from`", hint);
                self.findings.error(place.at(name).key("from"), error);
            }
        }
    }
}
