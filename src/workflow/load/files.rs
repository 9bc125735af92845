//! Paths that stand where a schema wants a file: defaults, and constants in `with`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Loader;
use super::written::SchemaSource;
use crate::value::{Schema, ValueTemplate, to_value};
use crate::workflow::Step;
use crate::workflow::findings::Place;

impl Loader<'_> {
    /// Pins the files that a step's `with` names by their paths, as if they were assets.
    pub(super) fn pin_constants(&mut self, step: &mut Step, place: &Place) {
        let schema = match self.workflow.included(step) {
            Some(included) => included.inputs.clone(),
            None => self.workflow.capability(step).and_then(|capability| capability.input.clone()),
        };
        let Some(schema) = schema.filter(|_| !self.is_plan) else { return };
        let folder = self.folder.clone();
        for (name, template) in &mut step.with {
            let at = place.at("with").at(name);
            let pin = |path: &str| (!path.contains("${{")).then(|| self.pin(&folder, path, name, &at))?;
            if let Some(pinned) = replace_paths(&schema, name, template.source(), pin) {
                *template = ValueTemplate::new(pinned);
            }
        }
    }

    /// Pins the files that a capability's defaults name, since its jobs may be made anywhere.
    pub(super) fn pin_defaults(&mut self, schema: Schema, folder: &Path, place: &Place) -> Schema {
        replace_defaults(schema, |name, path| self.pin(folder, path, name, &place.near(path)))
    }

    /// The reference to a file, under its own name or else that of its input.
    fn pin(&mut self, folder: &Path, path: &str, input: &str, place: &Place) -> Option<Value> {
        let name = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(input);
        let file = self.file(&folder.join(path), |loader, path| loader.sources.asset(path, name));
        self.findings.ok(place, file).map(|file| to_value(&file))
    }
}

/// The folder of the file that holds a schema, from that of the file which names it.
pub(super) fn folder_of(source: &SchemaSource) -> PathBuf {
    match source {
        SchemaSource::File(name) => Path::new(name).parent().map(PathBuf::from).unwrap_or_default(),
        SchemaSource::InPlace(_) => PathBuf::new(),
    }
}

/// Makes a workflow's default paths lead from its own folder. They stay paths, so that a run reads
/// only the defaults that it uses.
pub(super) fn rebase_defaults(schema: Schema, folder: &Path) -> Schema {
    replace_defaults(schema, |_, path| Some(folder.join(path).to_string_lossy().into()))
}

fn replace_defaults(schema: Schema, mut replace: impl FnMut(&str, &str) -> Option<Value>) -> Schema {
    let mut defaults = json!({});
    let mut source = None;
    schema.fill_defaults(&mut defaults);
    for (name, default) in defaults.as_object().into_iter().flatten() {
        if let Some(replaced) = replace_paths(&schema, name, default.clone(), |path| replace(name, path)) {
            let source = source.get_or_insert_with(|| schema.source().clone());
            let property = &mut source["properties"][name];
            if !property.is_boolean() {
                property["default"] = replaced;
            }
        }
    }
    source.map_or(schema, Schema::from)
}

/// The `value` of the input `name` with its paths replaced, if any was.
fn replace_paths(
    schema: &Schema,
    name: &str,
    value: Value,
    mut replace: impl FnMut(&str) -> Option<Value>,
) -> Option<Value> {
    let mut inputs = json!({name: value});
    let mut is_changed = false;
    for place in schema.file_places(&inputs) {
        if let Some(file) = inputs.pointer_mut(&place)
            && let Some(replaced) = file.as_str().and_then(&mut replace)
        {
            *file = replaced;
            is_changed = true;
        }
    }
    is_changed.then(|| inputs[name].take())
}
