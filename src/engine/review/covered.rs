//! What an approval of one contract covers: the fields, and the files that they refer to.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::Value;

use crate::contract::{CALL_NUMBERS, Capability, Env, Job, Pin, Policy, Program};
use crate::ledger::Ledger;
use crate::value::{Exact, FileRef, Template, leaves, pointer, quoted, to_value};
use crate::workflow::run::Edition;
use crate::{Class, Result, engine};

/// A value longer than this gets lines of its own.
pub(crate) const INLINE_BYTES_MAX: usize = 90;
/// The keys of a capability that say what its work is. They come before the others.
const WORK_KEYS: [&str; 3] = ["run", "prompt", "worker"];

pub(super) struct Covered {
    pub fields: IndexMap<String, Field>,
}

pub(super) struct Field {
    pub value: Value,
    /// The value for reading.
    pub text: String,
}

/// A reference to a file or folder within a field.
pub(super) struct Reference {
    /// The field's name, and the way from there to the reference.
    pub place: String,
    /// The same, with `-` for each index of a list.
    pub pattern: String,
    pub file: FileRef,
}

impl Covered {
    /// `edition` is that of the job's run, if it has one.
    pub fn of(ledger: &Ledger, job: &Job, edition: Option<Edition>) -> Result<Self> {
        let contract = job.contract()?;
        let policy = ledger.policy_of(job)?;
        let mut covered = Self { fields: IndexMap::new() };
        // A label is not a pin, even if a capability of that name is declared later.
        if let Some(pin) = policy.pointers.capability_in(contract).filter(|name| name.parse::<Pin>().is_ok())
        {
            match ledger.capability(pin) {
                Ok(capability) => {
                    covered.fields = fields_of(&capability);
                    if let Some(edition) = edition {
                        covered.add_command(&capability, || engine::command_scope(ledger, edition, contract));
                    }
                }
                Err(error) if error.code().class() == Class::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        covered.add(&policy, &mut String::new(), contract);
        if let Some(numbers) = contract.pointer(CALL_NUMBERS).filter(|_| job.status.caller.is_some()) {
            covered.show_as_numbers(&Exact::stored(&contract["inputs"], numbers));
        }
        Ok(covered)
    }

    /// The files that the contract's own fields name, as opposed to those of its capability.
    pub fn named_files(&self) -> Vec<FileRef> {
        let of_contract = self.fields.iter().filter(|(name, _)| name.starts_with('/'));
        of_contract.flat_map(|(_, field)| FileRef::all_in(&field.value)).collect()
    }

    pub fn texts(&self) -> IndexMap<String, String> {
        self.fields.iter().map(|(name, field)| (name.clone(), field.text.clone())).collect()
    }

    /// Each different file, with the first place that refers to it.
    pub fn opened_files(&self, ledger: &Ledger) -> Vec<(String, FileRef)> {
        let mut seen = HashSet::new();
        let mut files = Vec::new();
        for Reference { place, file, .. } in
            self.fields.iter().flat_map(|(name, field)| field.references(name))
        {
            if seen.insert((file.path.clone(), file.sha256, file.kind)) {
                files.extend(opened(ledger, &file).into_iter().map(|member| (place.clone(), member)));
            }
        }
        files
    }

    /// Shows a call's long numbers as its tool will get them, and not as the strings that stand for them.
    fn show_as_numbers(&mut self, inputs: &Exact) {
        for (name, field) in &mut self.fields {
            let part = name.strip_prefix("/inputs").and_then(|path| inputs.part(path));
            if let Some(part) = part.filter(|part| !part.numbers.is_empty()) {
                field.text = part.to_json();
            }
        }
    }

    /// Adds the command's arguments and variables that hold `${{ }}`, as the command will get them.
    fn add_command(&mut self, capability: &Capability, scope: impl FnOnce() -> Result<Value>) {
        let scope = std::cell::LazyCell::new(scope);
        let is_template = |text: &String| text.contains("${{");
        let fill = |text: &String| Template::new(text).render(scope.as_ref().map_err(Clone::clone)?);
        let mut add = |after: &str, name: String, filled: Result<String>| {
            let text = filled.unwrap_or_else(|error| format!("(the job will fail: {error})"));
            let index = self.fields.get_index_of(after).map_or(0, |index| index + 1);
            self.fields.shift_insert(index, name, Field { value: text.as_str().into(), text });
        };
        if let Some(Program::Argv(words)) = &capability.run
            && words.iter().any(is_template)
        {
            let words: Result<Vec<_>> = words.iter().map(fill).collect();
            add("run", "run, filled in".into(), words.map(|words| command_line(&words)));
        }
        for (name, source) in capability.env.iter().rev() {
            if let Env::Value(text) = source
                && is_template(text)
            {
                add("env", format!("env {name}, filled in"), fill(text).map(|value| quoted(&value)));
            }
        }
    }

    /// Adds the members of each section, or the parts of them that the policy covers.
    fn add(&mut self, policy: &Policy, path: &mut String, value: &Value) {
        let mut some = false;
        let mut all = true;
        leaves(value, path, &mut |leaf, _| if policy.is_covered(leaf) { some = true } else { all = false });
        let is_near_top = pointer::segments(path).count() < 2 || path == engine::CHECKOUT;
        let is_section =
            *path == policy.pointers.inputs || is_near_top && FileRef::from_value(value).is_none();
        match value {
            _ if !some => {}
            Value::Object(parts) if !parts.is_empty() && (is_section || !all) => {
                for (key, part) in parts {
                    pointer::descend(path, key, |path| self.add(policy, path, part));
                }
            }
            Value::Array(parts) if !all => {
                for (index, part) in parts.iter().enumerate() {
                    pointer::descend(path, &index.to_string(), |path| self.add(policy, path, part));
                }
            }
            whole => {
                self.fields.insert(path.clone(), Field { value: whole.clone(), text: value_text(whole) });
            }
        }
    }
}

impl Field {
    /// The references within the field, which is called `name`.
    pub fn references(&self, name: &str) -> Vec<Reference> {
        let mut found = Vec::new();
        find_references(&self.value, &mut name.to_owned(), &mut name.to_owned(), &mut found);
        found
    }
}

/// The members of a folder. Anything else stands for itself, as does a folder that is empty or unreadable.
pub(super) fn opened(ledger: &Ledger, file: &FileRef) -> Vec<FileRef> {
    match ledger.files_of(file) {
        Ok(members) if !members.is_empty() => members,
        Ok(_) | Err(_) => vec![file.clone()],
    }
}

/// A value for reading. Text stands bare, unless it could be taken for another type or hides a space.
pub(crate) fn value_text(value: &Value) -> String {
    if let Some(file) = FileRef::from_value(value) {
        let size = file.size.map(|size| format!("{size} bytes, ")).unwrap_or_default();
        return format!("{} ({}, {size}{:.12})", file.path, file.kind, file.sha256);
    }
    if let Value::Array(items) = value
        && !items.is_empty()
        && items.iter().all(|item| FileRef::from_value(item).is_some())
    {
        return items.iter().map(|file| format!("- {}", value_text(file))).collect::<Vec<_>>().join("\n");
    }
    if let Value::String(text) = value {
        // A block of lines usually ends with a line break. After a single line, one is easily missed.
        let bare = text.strip_suffix('\n').filter(|lines| lines.contains('\n')).unwrap_or(text);
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        if !bare.is_empty() && bare.trim() == bare && !is_json {
            return text.clone();
        }
    }
    let line = value.to_string();
    if line.len() <= INLINE_BYTES_MAX { line } else { format!("{value:#}") }
}

/// Every key of a pinned capability, which the contract names only by its digest.
pub(crate) fn work_of(capability: &Capability) -> IndexMap<String, String> {
    Covered { fields: fields_of(capability) }.texts()
}

/// The keys are those of the capability's JSON, so one that is added to the type cannot be left out here.
fn fields_of(capability: &Capability) -> IndexMap<String, Field> {
    let mut fields = IndexMap::new();
    for (key, value) in to_value(capability).as_object().into_iter().flatten() {
        let text = match (key.as_str(), &capability.run, value) {
            ("run", Some(Program::Argv(words)), _) => command_line(words),
            ("run" | "prompt", _, Value::String(text)) => text.clone(),
            _ => value_text(value),
        };
        fields.insert(key.clone(), Field { value: value.clone(), text });
    }
    fields.sort_by_key(|key, _| !WORK_KEYS.contains(&key.as_str()));
    fields
}

fn command_line(words: &[String]) -> String {
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

fn find_references(value: &Value, place: &mut String, pattern: &mut String, found: &mut Vec<Reference>) {
    if let Some(file) = FileRef::from_value(value) {
        found.push(Reference { place: place.clone(), pattern: pattern.clone(), file });
        return;
    }
    let mut descend = |key: &str, pattern_key: &str, part: &Value| {
        pointer::descend(place, key, |place| {
            pointer::descend(pattern, pattern_key, |pattern| find_references(part, place, pattern, found));
        });
    };
    match value {
        Value::Object(parts) => parts.iter().for_each(|(key, part)| descend(key, key, part)),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                descend(&index.to_string(), "-", item);
            }
        }
        _ => {}
    }
}
