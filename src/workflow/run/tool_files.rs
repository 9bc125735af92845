//! The files that a model may hand to a tool: its step's inputs, and the results of its earlier calls.
//!
//! A model names a file by its path. A reference that it wrote itself could hold any digest, and is refused.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::contract::{CallResult, Capability, Outcome};
use crate::error::listed;
use crate::value::{FileRef, Schema, pointer, to_value};

/// In the order in which they became known.
#[derive(Clone, Debug, Default)]
pub(super) struct ToolFiles(Vec<KnownFile>);

#[derive(Clone, Debug)]
struct KnownFile {
    file: FileRef,
    /// The folder under which the model is shown the file where its own path would not tell it from others:
    /// its place among the inputs, as in a job's folder, or its call.
    aside: PathBuf,
    /// Whether it is an input that the step's `with` gave, which has the first claim to its own path.
    is_given: bool,
}

impl ToolFiles {
    /// The files among a job's inputs.
    pub fn among(inputs: &Value) -> Self {
        let mut files = Self::default();
        for (name, value) in inputs.as_object().into_iter().flatten() {
            let is_given = !Capability::REWORK_INPUTS.contains(&name.as_str());
            files.add_input(value, &FileRef::folder_for(Path::new(""), name), is_given);
        }
        files
    }

    pub fn add_all(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
    }

    /// Adds what the call at `index` of a turn produced.
    pub fn add_result(&mut self, turn: u32, index: usize, outcome: &Outcome) {
        let in_output = outcome.output.iter().flat_map(FileRef::all_in);
        for file in outcome.files.values().cloned().chain(in_output) {
            let aside = CallResult::folder_of(turn, index + 1).into();
            self.0.push(KnownFile { file, aside, is_given: false });
        }
    }

    /// Replaces each path in `arguments` where `schema` wants a file by that file. Text that names no file
    /// stays, since the schema may take text there too. What is wrong with the first such text is returned.
    pub fn resolve_all(&self, schema: &Schema, arguments: &mut Value) -> Result<Option<String>, String> {
        let mut given = arguments.as_object().into_iter().flatten();
        if let Some((name, _)) = given.find(|(_, value)| !FileRef::all_in(value).is_empty()) {
            return Err(format!("`{name}` holds a reference to a file; give the file's path, as a string"));
        }
        let mut first_fault = None;
        for place in schema.file_places(arguments) {
            let Some(path) = pointer::get(arguments, &place).and_then(Value::as_str) else {
                return Err(format!("{place}: give the file's path, as a string"));
            };
            match self.resolve(path) {
                Ok(file) => {
                    pointer::set(arguments, &place, to_value(file)).map_err(|error| error.to_string())?
                }
                Err(fault) => drop(first_fault.get_or_insert(format!("{place}: {fault}"))),
            }
        }
        Ok(first_fault)
    }

    fn resolve(&self, path: &str) -> Result<&FileRef, String> {
        let path = normal(path);
        let mut found: Vec<&KnownFile> = self.0.iter().filter(|known| known.has_path(&path)).collect();
        if found.iter().any(|known| known.is_given) {
            found.retain(|known| known.is_given);
        }
        match found.split_first() {
            Some((first, others)) if others.iter().all(|other| other.file.sha256 == first.file.sha256) => {
                Ok(&first.file)
            }
            Some(_) => {
                let paths = found.iter().rev().map(|known| known.full_path());
                Err(format!("several files have that path; give one of {}", listed(paths)))
            }
            None if self.0.is_empty() => Err("there is no such file; the step has none so far".into()),
            None => {
                let shown = |known: &KnownFile| match known.is_given {
                    true => known.file.path.clone(),
                    false => known.full_path(),
                };
                Err(format!(
                    "there is no such file; the files are {}",
                    listed(self.0.iter().rev().map(shown))
                ))
            }
        }
    }

    fn add_input(&mut self, value: &Value, aside: &Path, is_given: bool) {
        match (FileRef::from_value(value), value) {
            (Some(file), _) => self.0.push(KnownFile { file, aside: aside.to_owned(), is_given }),
            (None, Value::Object(fields)) => {
                for (key, field) in fields {
                    self.add_input(field, &FileRef::folder_for(aside, key), is_given);
                }
            }
            (None, Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_input(item, &aside.join(index.to_string()), is_given);
                }
            }
            (None, _) => {}
        }
    }
}

impl KnownFile {
    /// Whether `path` is the file's own, perhaps under its `aside` or the start of that.
    fn has_path(&self, path: &Path) -> bool {
        let own = normal(&self.file.path);
        self.aside.ancestors().any(|folder| path.strip_prefix(folder).is_ok_and(|rest| rest == own))
    }

    fn full_path(&self) -> String {
        self.aside.join(&self.file.path).display().to_string()
    }
}

fn normal(path: &str) -> PathBuf {
    Path::new(path).components().filter(|part| *part != Component::CurDir).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::value::Digest;

    fn file(path: &str, text: &str) -> Value {
        json!({"path": path, "sha256": Digest::of(text)})
    }

    #[test]
    fn a_path_means_the_file_that_the_model_was_shown_under_it() {
        let mut files = ToolFiles::among(&json!({
            "draft": file("draft.md", "given"),
            "parts": [file("part.txt", "one"), file("part.txt", "two")],
            "previous": {"files": {"draft": file("draft.md", "old")}},
        }));
        let output = json!([file("draft.md", "edited"), file("chart.png", "chart")]);
        files.add_result(3, 1, &Outcome { output: Some(output), ..Outcome::default() });
        for (path, text) in [
            ("./draft.md", "given"),
            ("parts/1/part.txt", "two"),
            ("previous/draft.md", "old"),
            ("call-3.2/draft.md", "edited"),
            ("chart.png", "chart"),
        ] {
            assert_eq!(files.resolve(path).map(|file| file.sha256), Ok(Digest::of(text)), "{path}");
        }
        let several = "several files have that path; give one of parts/1/part.txt, parts/0/part.txt";
        assert_eq!(files.resolve("part.txt"), Err(several.to_owned()));
        assert!(files.resolve("../draft.md").is_err() && files.resolve("/draft.md").is_err());
    }
}
