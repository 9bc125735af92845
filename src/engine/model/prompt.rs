//! From a template and a job's inputs to the text that a model reads.

use std::{collections::BTreeMap, fs, io, path::Path};

use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value as Jinja, value::Serde};
use serde_json::{Map, Value};

use super::media::Media;
use crate::contract::Capability;
use crate::value::{self, FileKind, FileRef, Schema, is_inside};
use crate::{Code, Error, Result};

/// Several times what any model's context holds.
const PROMPT_BYTES_MAX: usize = 16 << 20;
/// Ends a template that loops without end, in well under a second.
const INSTRUCTIONS_MAX: u64 = 2_000_000;

/// Tells a reworked step why, unless its template does. Without this a rework would be a blind second try.
const REWORK: &str = include_str!("rework.jinja");

type ReadText<'a> = &'a mut dyn FnMut(&FileRef) -> Result<String>;

/// The template with the inputs filled in, followed by what it leaves unsaid of them.
///
/// An image or a PDF is filled in as its label, and is returned beside the text.
pub(super) fn render(
    template: &str,
    inputs: &Map<String, Value>,
    schema: Option<&Schema>,
    folder: &Path,
) -> Result<(String, Vec<Media>)> {
    let environment = environment();
    let template = environment.template_from_named_str("prompt", template).map_err(fault)?;
    let mentioned = template.undeclared_variables(false);

    let mut files = InputReader::new(folder);
    let is_wanted = |name: &str| mentioned.contains(name) || mentioned.contains("inputs");
    let wanted = inputs
        .iter()
        .filter(|(name, _)| is_wanted(name) || Capability::REWORK_INPUTS.contains(&name.as_str()));
    let expanded: Vec<_> = wanted
        .map(|(name, input)| (name.as_str(), expand(input, &mut |file| files.text_of(name, file))))
        .collect();
    let context = context_of(expanded);
    let fill = |context| fill(&template, context);
    let text = fill(context.clone())?;

    // A template that only tests for a value, as in `{% if previous %}`, reads the same with `true` in its place.
    let is_unsaid = |name: &&str| {
        let stand_in = context
            .clone()
            .into_iter()
            .map(|(key, value)| (key, if key == *name { true.into() } else { value }));
        let reads_the_same = || fill(stand_in.collect()).is_ok_and(|other| other == text);
        context[name].is_true() && (!mentioned.contains(*name) || reads_the_same())
    };
    let unsaid =
        Capability::REWORK_INPUTS.into_iter().filter(is_unsaid).map(|name| (name, context[name].clone()));
    let rework = environment.render_named_str("rework", REWORK, Jinja::from_pairs(unsaid)).map_err(fault)?;

    let mut parts = vec![text];
    parts.extend(
        schema.and_then(|schema| described(schema, &|name| inputs.contains_key(name) && is_wanted(name))),
    );
    parts.push(rework.trim().to_owned());
    parts.retain(|part| !part.is_empty());
    Ok((parts.join("\n\n"), files.media))
}

/// A system prompt: the template with the inputs filled in, and nothing added.
pub(super) fn render_system(template: &str, inputs: &Map<String, Value>, folder: &Path) -> Result<String> {
    let mut files = InputReader::new(folder);
    let text = fill_template(template, inputs, &mut |file| files.text_of("", file));
    let text = text.map_err(|error| error.within("system"))?;
    if let Some(media) = files.media.iter().find(|media| text.contains(&media.label())) {
        let message = format!("`system` takes only text, so put `{}` in the `prompt`", media.path);
        return Err(Error::new(Code::BadPrompt, message));
    }
    Ok(text)
}

/// The template with the inputs filled in, and nothing added. `read` gives the text of a file.
pub(crate) fn fill_template(template: &str, inputs: &Map<String, Value>, read: ReadText) -> Result<String> {
    let environment = environment();
    let template = environment.template_from_named_str("prompt", template).map_err(fault)?;
    let mentioned = template.undeclared_variables(false);
    let wanted = inputs.iter().filter(|(name, _)| mentioned.contains(*name) || mentioned.contains("inputs"));
    fill(&template, context_of(wanted.map(|(name, input)| (name.as_str(), expand(input, read))).collect()))
}

fn context_of(inputs: Vec<(&str, Jinja)>) -> BTreeMap<&str, Jinja> {
    let always = [
        ("inputs", Jinja::from_pairs(inputs.clone())),
        ("feedback", Jinja::from(Vec::<Jinja>::new())),
        ("previous", Jinja::from(())),
    ];
    always.into_iter().chain(inputs).collect()
}

fn fill(template: &minijinja::Template, context: BTreeMap<&str, Jinja>) -> Result<String> {
    let mut text = Bounded(Vec::new());
    template.render_captured_to(Jinja::from_pairs(context), &mut text).map_err(fault)?;
    Ok(String::from_utf8_lossy(&text.0).into_owned())
}

/// `input` with each file as its text. One that has none is an error only where a template uses it.
fn expand(input: &Value, read: ReadText) -> Jinja {
    match (FileRef::from_value(input).filter(|file| is_inside(&file.path)), input) {
        (Some(file), _) => read(&file).map_or_else(|error| unusable(error).into(), Jinja::from),
        (None, Value::Array(items)) => items.iter().map(|item| expand(item, read)).collect::<Vec<_>>().into(),
        (None, Value::Object(fields)) => {
            Jinja::from_pairs(fields.iter().map(|(key, field)| (key.as_str(), expand(field, read))))
        }
        (None, scalar) => Serde(scalar).into(),
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    // A misspelt name is an error, while `{% if notes %}` may test an optional input.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(INSTRUCTIONS_MAX));
    environment.set_debug(true);
    let syntax = minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_formatter(|out, _, value| {
        let json = || serde_json::to_string(value);
        let text = value.as_str().map_or_else(json, |text| Ok(text.to_owned()));
        Ok(out.write_str(&text.map_err(unusable)?)?)
    });
    environment
}

/// What the input schema says of the inputs that the model sees.
fn described(schema: &Schema, is_shown: &dyn Fn(&str) -> bool) -> Option<String> {
    let properties = schema.source()["properties"].as_object()?.iter().filter(|(name, _)| is_shown(name));
    let line = |(name, property): (&String, &Value)| {
        Some(format!("\n- {name}: {}", property["description"].as_str()?))
    };
    let lines: String = properties.filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("About the inputs:{lines}"))
}

/// Reads the files of a job's folder, up to a total.
struct InputReader<'a> {
    folder: &'a Path,
    bytes_left: u64,
    /// The images and PDFs that have been read.
    media: Vec<Media>,
}

impl<'a> InputReader<'a> {
    fn new(folder: &'a Path) -> Self {
        Self { folder, bytes_left: PROMPT_BYTES_MAX as u64, media: Vec::new() }
    }

    fn text_of(&mut self, input: &str, file: &FileRef) -> Result<String> {
        let place = self.folder.join(&file.path);
        if file.kind != FileKind::Folder {
            let bytes = self.read(&place).map_err(|error| error.within(&file.path))?;
            return match Media::of(file, &bytes) {
                Some(media) => Ok(self.media.push_mut(media).label()),
                None => Ok(value::decode(&bytes).map_err(|error| error.within(&file.path))?.into_owned()),
            };
        }
        // The last result is restored aside, and is shown at the paths that the reply must have.
        let shown = file.path.strip_prefix("previous/").filter(|_| input == "previous").unwrap_or(&file.path);
        let mut text = String::new();
        for entry in walkdir::WalkDir::new(&place).sort_by_file_name() {
            let entry = entry.map_err(|cause| Error::io(format_args!("list {}", file.path), cause))?;
            let path = entry.path().strip_prefix(&place).unwrap_or(entry.path()).to_string_lossy();
            let path = format!("{}/{path}", shown.trim_end_matches('/'));
            if entry.file_type().is_file() {
                let bytes = self.read(entry.path()).map_err(|error| error.within(&path))?;
                let content = value::decode(&bytes).unwrap_or("(not text)".into());
                text += &format!("<file path={}>\n{}\n</file>\n", Value::from(path), content.trim_end());
            } else if let Ok(target) = fs::read_link(entry.path()) {
                let target = Value::from(target.to_string_lossy());
                text += &format!("<link path={} target={target}/>\n", Value::from(path));
            }
        }
        Ok(text)
    }

    fn read(&mut self, place: &Path) -> Result<Vec<u8>> {
        let unreadable = |cause| Error::io("read it", cause);
        let size = fs::metadata(place).map_err(unreadable)?.len();
        self.bytes_left = self.bytes_left.checked_sub(size).ok_or_else(too_large)?;
        fs::read(place).map_err(unreadable)
    }
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > PROMPT_BYTES_MAX {
            return Err(io::Error::other(too_large()));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn too_large() -> Error {
    Error::new(Code::TooLarge, format!("a prompt is limited to {} MiB", PROMPT_BYTES_MAX >> 20))
}

fn unusable(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

fn fault(error: minijinja::Error) -> Error {
    let place = error.template_source().zip(error.range()).and_then(|(source, range)| source.get(range));
    let mut message = format!("cannot fill in the prompt: {error}");
    message.extend(place.and_then(|place| place.lines().next()).map(|place| format!(" at `{place}`")));
    message.extend(std::error::Error::source(&error).map(|cause| format!(": {cause}")));
    Error::new(Code::BadPrompt, message)
}
