//! The one error that every interface reports: a stable code, a message, a hint and fields.
//!
//! The message, the hint and the fields are for whoever receives the error. Code in this crate decides by the
//! code, or by a typed cause: see `Error::caused_by`.

use std::any::Any;
use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use crate::code::{Class, Code};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and what to do next. Programs match on [`Error::code`].
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Error(Box<ErrorBody>);

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct ErrorBody {
    code: Code,
    message: String,
    hint: String,
    /// Facts that depend on the code, such as `current_revision` or `paths`.
    #[serde(flatten)]
    fields: Map<String, Value>,
    #[serde(skip)]
    causes: Causes,
}

/// An error's typed causes. They stay in this process, so an error from a server has none.
#[derive(Clone, Default)]
struct Causes(Vec<Arc<dyn Any + Send + Sync + RefUnwindSafe>>);

/// The cause of a refused commit: the index of the write that was refused.
struct RefusedWrite(usize);

impl Error {
    /// An error with its code's usual hint.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let hint = code.hint().to_owned();
        let message = message.into();
        Self(Box::new(ErrorBody { code, message, hint, fields: Map::new(), causes: Causes::default() }))
    }

    /// A failed system call, where `action` completes "cannot …".
    pub fn io(action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(Code::Io, format!("cannot {action}: {cause}"))
    }

    /// Replaces the code's usual hint.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = hint.into();
        self
    }

    /// Adds a fact for programs to read.
    #[must_use]
    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.0.fields.insert(field.to_owned(), crate::value::to_value(&value));
        self
    }

    /// Adds a typed cause, which [`Error::cause`] finds again. If `cause` is a struct with named fields,
    /// they become fields of the error too.
    #[must_use]
    pub(crate) fn caused_by(mut self, cause: impl Serialize + Any + Send + Sync + RefUnwindSafe) -> Self {
        if let Value::Object(fields) = crate::value::to_value(&cause) {
            self.0.fields.extend(fields);
        }
        self.0.causes.0.push(Arc::new(cause));
        self
    }

    /// The latest cause of this type that [`Error::caused_by`] added.
    pub(crate) fn cause<T: Any>(&self) -> Option<&T> {
        self.0.causes.0.iter().rev().find_map(|cause| (&**cause as &dyn Any).downcast_ref())
    }

    /// Says which of a commit's `count` writes was refused. Only one of several gets the field `index`.
    #[must_use]
    pub(crate) fn at_write(mut self, index: usize, count: usize) -> Self {
        self.0.causes.0.push(Arc::new(RefusedWrite(index)));
        if count > 1 { self.with("index", index) } else { self }
    }

    /// The error without the refused write's number, for a caller who did not compose the commit.
    pub(crate) fn without_write(mut self) -> Self {
        self.0.fields.remove("index");
        self
    }

    /// Which write of a commit was refused. `None` if the commit failed as a whole, or in another process.
    pub fn write_index(&self) -> Option<usize> {
        self.cause::<RefusedWrite>().map(|write| write.0)
    }

    /// Says where the error arose, such as a file's name.
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    pub(crate) fn followed_by(mut self, detail: &str) -> Self {
        self.0.message.push_str(detail);
        self
    }

    /// Replaces the hint if one of `known` looks like a typing slip away from `typed`.
    #[must_use]
    pub fn suggest<S: AsRef<str>>(self, typed: &str, known: impl IntoIterator<Item = S>) -> Self {
        match nearest(typed, known) {
            Some(name) => self.with_hint(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    /// What to match on. It is stable, as the message is not.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What went wrong, for a person.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do next.
    pub fn hint(&self) -> &str {
        &self.0.hint
    }

    /// A fact that depends on the code, such as a conflict's `current_revision`.
    pub fn field(&self, name: &str) -> Option<&Value> {
        self.0.fields.get(name)
    }
}

/// The name in `known` that `typed` most likely meant.
pub fn nearest<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(typed, name.as_ref()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Joins the first few of `items`, so that a message stays readable. Fields carry the whole list.
pub(crate) fn listed(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const SHOWN_MAX: usize = 20;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN_MAX).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{}, and {more} more", shown.join(", ")),
    }
}

/// An error equals the copy of itself that has been through JSON.
impl PartialEq for Causes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}\nhint: {}", self.0.code.name(), self.0.message, self.0.hint)
    }
}

impl std::error::Error for Error {}
