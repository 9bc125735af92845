//! JSON Schemas, with `type: file` as short for a [`FileRef`].
//!
//! Only this module knows the validation library. A schema never reads another document.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::FileRef;
use super::pointer::descend;
use crate::{Code, Error, Result, error::listed};

/// Bounds the work of reporting on a large value that is wrong throughout.
const VIOLATIONS_MAX: usize = 100;
/// A message quotes the offending value only if it is this short.
const QUOTED_BYTES_MAX: usize = 200;

/// A schema as written. It is compiled on first use, and clones share that work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Value", into = "Value")]
#[schemars(extend("type" = ["object", "boolean"]))]
pub struct Schema(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    source: Value,
    validator: OnceLock<Result<jsonschema::Validator>>,
    /// Most schemas have neither, which saves a walk over every value.
    may_have_files: bool,
    may_have_defaults: bool,
}

/// The cause of a `schema-violation`.
#[derive(Serialize)]
pub(crate) struct Violations {
    pub violations: Vec<Violation>,
}

/// What is wrong at one place of a value.
#[derive(Serialize)]
pub(crate) struct Violation {
    pub path: String,
    pub message: String,
}

/// The cause of a `bad-schema`: the JSON Pointer of the fault within the schema.
#[derive(Serialize)]
pub(crate) struct InvalidAt(pub String);

impl Schema {
    /// The schema as JSON.
    pub fn source(&self) -> &Value {
        &self.0.source
    }

    /// The same schema in plain JSON Schema, without `type: file`.
    pub(crate) fn expanded(&self) -> Value {
        let mut schema = self.0.source.clone();
        replace_files(&mut schema, &as_reference);
        schema
    }

    /// The same schema in plain JSON Schema, for a writer who names each file by its path.
    pub fn with_paths(&self) -> Value {
        let mut schema = self.0.source.clone();
        replace_files(&mut schema, &|schema| {
            retype_file(schema, "string");
            let about = schema["description"].as_str().map(|text| format!(" {text}")).unwrap_or_default();
            schema["description"] = format!("The path of a file that you have been told of.{about}").into();
        });
        schema
    }

    /// Whether any part of it has the type `file`.
    pub(crate) fn takes_files(&self) -> bool {
        self.0.may_have_files && self.with_paths() != *self.source()
    }

    /// Refuses a schema that is itself invalid.
    pub fn check(&self) -> Result<()> {
        self.validator().map(drop)
    }

    /// Lists what is wrong with `value`, which sits at the pointer `place` in its document.
    pub fn validate(&self, value: &Value, place: &str) -> Result<()> {
        let validator = self.validator()?;
        if validator.is_valid(value) {
            return Ok(());
        }
        if !super::schema_cost::can_explain(self.source(), value) {
            let fault = "does not fit the schema, whose references are too involved to say where";
            return Err(Self::violation(vec![(place.to_owned(), fault.to_owned())]));
        }
        let files: HashSet<_> = self.file_places(value).into_iter().collect();
        let found = validator.iter_errors(value).take(VIOLATIONS_MAX).map(|error| {
            let is_short = super::weight(error.instance()) <= QUOTED_BYTES_MAX;
            let mut message = if is_short { error.to_string() } else { error.masked().to_string() };
            if error.instance().is_string() && files.contains(&error.instance_path().to_string()) {
                message.push_str(" (for a file, store it and give its reference)");
            }
            (format!("{place}{}", error.instance_path()), message)
        });
        Err(Self::violation(found.collect()))
    }

    /// The error for a list of paths and what is wrong at each.
    pub(crate) fn violation(found: Vec<(String, String)>) -> Error {
        let lines = found.iter().map(|(path, message)| match path.as_str() {
            "" => message.clone(),
            path => format!("{path}: {message}"),
        });
        let error = Error::new(Code::SchemaViolation, listed(lines));
        let violations = found.into_iter().map(|(path, message)| Violation { path, message }).collect();
        error.caused_by(Violations { violations })
    }

    /// Adds each missing property that has a default, at any depth.
    pub(crate) fn fill_defaults(&self, value: &mut Value) {
        self.fill_and_list_defaults(value, "");
    }

    /// Likewise, and returns the pointers of what it added. `value` sits at `place` in its document.
    pub(crate) fn fill_and_list_defaults(&self, value: &mut Value, place: &str) -> Vec<String> {
        let mut filled = Vec::new();
        if self.0.may_have_defaults {
            self.fill(vec![self.source()], value, 0, &mut place.to_owned(), &mut filled);
        }
        filled
    }

    /// A reference in `completed` that was only in part in `given`, and that this schema's defaults made whole.
    /// Nobody has checked that whoever gave its digest may read that file.
    pub(crate) fn file_completed(&self, given: &Value, completed: &Value) -> Option<FileRef> {
        let mut whole = FileRef::all_in(given);
        whole.extend(FileRef::all_in(self.source()));
        FileRef::all_in(completed).into_iter().find(|file| !whole.contains(file))
    }

    /// The pointers of the values within `value` that the schema types as `file`.
    pub(crate) fn file_places(&self, value: &Value) -> Vec<String> {
        let mut places = Vec::new();
        if self.0.may_have_files {
            self.find_files(vec![self.source()], value, &mut String::new(), &mut places);
        }
        places
    }

    /// The types that the schema names for one of its properties. Empty if it names none.
    pub(crate) fn property_types(&self, name: &str) -> Vec<&str> {
        self.types_at([name])
    }

    /// The same for the field that these keys lead to. The members of an `enum` declare their own types.
    pub(crate) fn types_at(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<&str> {
        let mut schemas = self.applied(vec![self.source()], true);
        for key in keys {
            let mut inner = children(&schemas, Some(key.as_ref()), 0);
            if let Ok(index) = key.as_ref().parse() {
                inner.extend(children(&schemas, None, index));
            }
            schemas = self.applied(inner, true);
        }
        let mut found: Vec<&str> = schemas.iter().copied().flat_map(types).collect();
        if found.is_empty() {
            let members = schemas.iter().filter_map(|schema| schema["enum"].as_array()).flatten();
            found.extend(members.map(type_of));
        }
        found
    }

    /// Whether the schema uses `name` anywhere, as a key or a string.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        mentions(self.source(), name)
    }

    fn validator(&self) -> Result<&jsonschema::Validator> {
        let compile = || {
            jsonschema::options()
                .offline()
                .should_validate_formats(true)
                .with_pattern_options(jsonschema::PatternOptions::regex())
                .build(&self.expanded())
                .map_err(|error| {
                    let place = error.instance_path().to_string();
                    Error::new(Code::BadSchema, format!("the schema is invalid at `{place}`: {error}"))
                        .caused_by(InvalidAt(place))
                })
        };
        self.0.validator.get_or_init(compile).as_ref().map_err(Error::clone)
    }

    /// `schemas` and all that they bring in by local reference or `allOf`, and perhaps their alternatives.
    fn applied<'s>(&'s self, mut schemas: Vec<&'s Value>, with_alternatives: bool) -> Vec<&'s Value> {
        let keywords = if with_alternatives { &["allOf", "anyOf", "oneOf"][..] } else { &["allOf"] };
        let mut next = 0;
        while let Some(schema) = schemas.get(next).copied() {
            let reference =
                schema["$ref"].as_str().and_then(|to| self.source().pointer(to.strip_prefix('#')?));
            let parts = keywords.iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
            for part in reference.into_iter().chain(parts) {
                if !schemas.iter().any(|seen| std::ptr::eq(*seen, part)) {
                    schemas.push(part);
                }
            }
            next += 1;
        }
        schemas
    }

    fn fill(
        &self,
        schemas: Vec<&Value>,
        value: &mut Value,
        depth: usize,
        path: &mut String,
        filled: &mut Vec<String>,
    ) {
        if schemas.is_empty() || depth > super::DEPTH_MAX {
            return;
        }
        let schemas = self.applied(schemas, false);
        let is_container = |value: &Value| value.is_object() || value.is_array();
        match value {
            Value::Object(fields) => {
                // Given values go first: a default is taken as written, so a recursive one cannot grow.
                for (key, field) in fields.iter_mut().filter(|(_, field)| is_container(field)) {
                    let inner = children(&schemas, Some(key), 0);
                    descend(path, key, |path| self.fill(inner, field, depth + 1, path, filled));
                }
                for (key, property) in schemas.iter().filter_map(|s| s["properties"].as_object()).flatten() {
                    if !fields.contains_key(key)
                        && let Some(default) =
                            self.applied(vec![property], false).iter().find_map(|s| s.get("default"))
                    {
                        fields.insert(key.clone(), default.clone());
                        descend(path, key, |path| filled.push(path.clone()));
                    }
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate().filter(|(_, item)| is_container(item)) {
                    let inner = children(&schemas, None, index);
                    descend(path, &index.to_string(), |path| self.fill(inner, item, depth + 1, path, filled));
                }
            }
            _ => {}
        }
    }

    fn find_files(&self, schemas: Vec<&Value>, value: &Value, path: &mut String, places: &mut Vec<String>) {
        let schemas = self.applied(schemas, true);
        let is_file = schemas.iter().copied().flat_map(types).any(|name| name == "file");
        match value {
            _ if schemas.is_empty() => {}
            Value::String(_) | Value::Object(_) if is_file => places.push(path.clone()),
            Value::Object(fields) => {
                for (key, field) in fields {
                    descend(path, key, |path| {
                        self.find_files(children(&schemas, Some(key), 0), field, path, places)
                    });
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let inner = children(&schemas, None, index);
                    descend(path, &index.to_string(), |path| self.find_files(inner, item, path, places));
                }
            }
            _ => {}
        }
    }
}

fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::Object(fields) => fields.iter().any(|(key, field)| key == name || mentions(field, name)),
        Value::Array(items) => items.iter().any(|item| mentions(item, name)),
        other => other == name,
    }
}

/// The schemas for an object's `key`, or else for a list's `index`.
fn children<'s>(schemas: &[&'s Value], key: Option<&str>, index: usize) -> Vec<&'s Value> {
    let child = |schema: &&'s Value| match key {
        Some(key) => schema["properties"].get(key).or(schema.get("additionalProperties")),
        None => schema["prefixItems"].get(index).or(schema.get("items")),
    };
    schemas.iter().filter_map(child).collect()
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    let named = &schema["type"];
    named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice).iter().filter_map(Value::as_str)
}

fn type_of(value: &Value) -> &str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Has `replace` rewrite each part of `schema` that has the type `file`.
fn replace_files(schema: &mut Value, replace: &dyn Fn(&mut Value)) {
    match schema {
        Value::Array(parts) => parts.iter_mut().for_each(|part| replace_files(part, replace)),
        Value::Object(keywords) => {
            for (keyword, inner) in keywords.iter_mut() {
                match (keyword.as_str(), inner) {
                    ("const" | "enum" | "default" | "examples", _) => {}
                    ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                        named.values_mut().for_each(|part| replace_files(part, replace));
                    }
                    (_, inner) => replace_files(inner, replace),
                }
            }
        }
        _ => {}
    }
    if types(schema).any(|name| name == "file") {
        replace(schema);
    }
}

fn as_reference(schema: &mut Value) {
    retype_file(schema, "object");
    schema["required"] = json!(["path", "sha256"]);
    schema["properties"] = json!({"path": {"type": "string"}, "sha256": {"type": "string"}});
}

/// Puts `new_type` in the place of `file` among the schema's types.
fn retype_file(schema: &mut Value, new_type: &str) {
    let others = types(schema).filter(|name| !["file", new_type].contains(name));
    let all: Vec<&str> = [new_type].into_iter().chain(others).collect();
    schema["type"] = if all.len() == 1 { json!(new_type) } else { json!(all) };
}

impl From<Value> for Schema {
    fn from(source: Value) -> Self {
        let may_have_files = mentions(&source, "file");
        let may_have_defaults = mentions(&source, "default");
        Self(Arc::new(Compiled { source, validator: OnceLock::new(), may_have_files, may_have_defaults }))
    }
}

impl From<Schema> for Value {
    fn from(schema: Schema) -> Self {
        schema.source().clone()
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_files_are_found_through_references() {
        let schema = Schema::from(json!({
            "$defs": {"note": {"properties": {"body": {"type": "file"}, "pages": {"default": 1}}}},
            "properties": {"notes": {"items": {"$ref": "#/$defs/note"}}, "tone": {"default": "dry"}},
        }));
        let mut value = json!({"notes": [{"body": "a.md"}]});
        assert_eq!(schema.fill_and_list_defaults(&mut value, "/in"), ["/in/notes/0/pages", "/in/tone"]);
        assert_eq!(value, json!({"notes": [{"body": "a.md", "pages": 1}], "tone": "dry"}));
        assert_eq!(schema.file_places(&value), ["/notes/0/body"]);
        let error = schema.validate(&value, "/inputs").unwrap_err();
        assert_eq!(
            error.message(),
            r#"/inputs/notes/0/body: "a.md" is not of type "object" (for a file, store it and give its reference)"#
        );
    }

    #[test]
    fn a_schema_never_reads_another_document() {
        let schema = Schema::from(json!({"$ref": "file:///no/such/schema.json"}));
        assert_eq!(schema.check().unwrap_err().code(), Code::BadSchema);
    }
}
