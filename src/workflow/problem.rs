//! What the checker found, in a form for programs and for people.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::words;
use crate::{Code, Error};

/// One thing that is wrong with a declaration, with its place and a fix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    pub severity: Severity,
    pub message: String,
    pub hint: String,
    pub file: String,
    /// A JSON Pointer into the file.
    pub path: String,
    /// Absent where there is no text, as in a plan.
    #[serde(flatten)]
    pub excerpt: Option<Excerpt>,
}

/// The text that a problem points at. Lines and columns count from 1, in characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Excerpt {
    pub line: usize,
    pub column: usize,
    /// The line, cut short around `marked` if it is very long. Empty if it might hold a secret.
    pub source: String,
    /// The start and end of the offending bytes of `source`.
    pub marked: [usize; 2],
}

words! {
    /// How much a problem matters.
    Severity {
        /// The workflow is refused.
        Error = "error",
        /// The workflow may run, but fails or misleads for some values.
        Warning = "warning",
    }
}

impl Problem {
    /// The problems for which a workflow, capability or policy was refused.
    pub fn all_in(error: &Error) -> Vec<Self> {
        error.field("problems").and_then(|found| Vec::deserialize(found).ok()).unwrap_or_default()
    }

    /// Such as `flow.yaml:12:5`.
    pub fn place(&self) -> String {
        match (&self.excerpt, self.path.as_str()) {
            (Some(at), _) => format!("{}:{}:{}", self.file, at.line, at.column),
            (None, "") => self.file.clone(),
            (None, path) => format!("{} at {path}", self.file),
        }
    }

    /// One error that lists the errors among `problems`, and carries them all in its field `problems`.
    pub(super) fn refusal(code: Code, problems: &[Self]) -> Error {
        let errors = problems.iter().filter(|problem| problem.severity == Severity::Error);
        match errors.collect::<Vec<_>>().as_slice() {
            [only] => Error::new(code, format!("{}: {}", only.place(), only.message)).with_hint(&only.hint),
            several => {
                let lines: String = several.iter().map(|problem| format!("\n{problem}")).collect();
                Error::new(code, format!("{} problems:{lines}", several.len()))
            }
        }
        .with("problems", problems)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} ({})", self.place(), self.message, self.hint)
    }
}
