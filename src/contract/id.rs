//! Ids of jobs and runs, and the limits on the other short texts in an envelope.

pub(super) mod name;

use std::{fmt, str::FromStr, sync::Arc};

use crate::{Code, Error, Result};

const NAME_CHARS_MAX: usize = 255;
/// A reason is kept for good, even through erasure, so it is no place for data.
pub(crate) const REASON_BYTES_MAX: usize = 16 << 10;

/// The id of a job or a run: short text in any script, safe in a URL path once encoded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(Arc<str>);

impl Id {
    /// Refuses text that cannot be an id, with `bad-id`.
    pub fn new(text: &str) -> Result<Self> {
        check_stored_name("id", text)?;
        if text.contains(['/', '\\']) || text == "." || text == ".." {
            return Err(Error::new(Code::BadId, format!("the id `{text}` could be taken for a path")));
        }
        Ok(Self(text.into()))
    }

    /// Refuses an id that a new job or run cannot have, because it could pass for another.
    pub fn check_new(&self) -> Result<()> {
        check_name("id", &self.0)
    }

    /// `text` in the form that [`Id::check_new`] takes.
    pub(crate) fn plain_text(text: &str) -> String {
        name::plain(text).into_owned()
    }

    /// What `text` has in common with every name that differs from it only in how Unicode writes it.
    pub(crate) fn lookalike_key(text: &str) -> std::borrow::Cow<'_, str> {
        name::key(text)
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Each `RUN` by which this id reads as `RUN.STEP.N`. A planned step's name has dots of its own.
    pub(crate) fn possible_runs(&self) -> impl Iterator<Item = Self> {
        let is_number = |part: &str| part.parse::<u64>().is_ok();
        let is_name = |part: &str| part.starts_with(|c: char| c.is_alphabetic() && !c.is_uppercase());
        let mut runs = Vec::new();
        let mut rest =
            self.0.rsplit_once('.').filter(|(_, last)| is_number(last)).map_or("", |(rest, _)| rest);
        let mut is_before_a_name = false;
        while let Some((before, part)) = rest.rsplit_once('.') {
            if is_name(part) {
                runs.extend(Self::new(before).ok());
            } else if !(is_number(part) && is_before_a_name) {
                // A number between two names is an item of an included workflow. Nothing else can be a step.
                break;
            }
            is_before_a_name = is_name(part);
            rest = before;
        }
        runs.into_iter()
    }

    pub(crate) fn unknown_job(&self) -> Error {
        Error::new(Code::UnknownJob, format!("there is no job `{self}`")).with("job_id", self)
    }

    pub(crate) fn unknown_run(&self) -> Error {
        Error::new(Code::UnknownRun, format!("there is no run `{self}`")).with("run_id", self)
    }

    pub(crate) fn unknown_revision(&self, asked: u64, current: u64) -> Error {
        Error::new(Code::UnknownRevision, format!("{self} has revisions 1 to {current}, not {asked}"))
            .with("current_revision", current)
    }

    pub(crate) fn taken(&self) -> Error {
        Error::new(Code::AlreadyExists, format!("the id `{self}` is taken"))
    }
}

/// Refuses a new name that could not be stored, or that looks just like another.
pub(super) fn check_name(what: &str, text: &str) -> Result<()> {
    check_stored_name(what, text)?;
    let plain = name::plain(text);
    if plain == text {
        return Ok(());
    }
    let message = format!(
        "the {what} `{}` has an invisible character, or is not in Unicode's composed form (NFC)",
        text.escape_default()
    );
    let hint = match plain.trim() {
        "" => "give one that can be seen".to_owned(),
        plain => format!("write it as `{plain}`"),
    };
    Err(Error::new(Code::BadId, message).with_hint(hint))
}

/// Refuses a name that is empty, long, or would not read the same wherever it is shown.
pub(super) fn check_stored_name(what: &str, text: &str) -> Result<()> {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let fault = if text.is_empty() {
        "is empty".to_owned()
    } else if text.chars().count() > NAME_CHARS_MAX {
        format!("is longer than {NAME_CHARS_MAX} characters")
    } else if text.trim() != text || text.contains(|c: char| c.is_control() || reorders(c)) {
        format!("{text:?} has a control character, or a space at one end")
    } else {
        return Ok(());
    };
    Err(Error::new(Code::BadId, format!("the {what} {fault}")))
}

pub(crate) fn check_key(key: &str) -> Result<()> {
    if key.is_empty() || key.chars().count() > NAME_CHARS_MAX {
        return Err(Error::new(Code::BadId, format!("a key has 1 to {NAME_CHARS_MAX} characters"))
            .with_hint("use a UUID, or a name for this one request"));
    }
    Ok(())
}

pub fn check_reason(reason: &str) -> Result<()> {
    if reason.trim().is_empty() {
        return Err(Error::new(Code::BlankReason, "the reason is blank"));
    }
    if reason.len() > REASON_BYTES_MAX {
        return Err(Error::new(Code::TooLarge, format!("the reason is over {} KiB", REASON_BYTES_MAX >> 10))
            .with_hint("give the gist, and put the detail in the contract"));
    }
    Ok(())
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(text)
    }
}

crate::value::serde_as_text!(Id, { "type": "string", "minLength": 1, "maxLength": 255 });
