//! The edition of a run: which meaning its workflow has, where a default has changed between releases.

use serde::{Deserialize, Serialize};

/// A run pins the edition that was current when it started, so that it goes on and replays as it began.
/// No setting chooses an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Edition {
    /// That of a run which names none. It differs from the second in these ways:
    ///
    /// - A `run` string goes to `sh -c`, and `output.text` is all that the command printed.
    /// - A command's `inputs` are the workflow's, copied into `/settings/scope`.
    /// - A spent route is passed over, and leaves its step's verdict as it is.
    /// - A step's gate has the last word, even on failed tests that it does not read, and reading any
    ///   part of a report judges all of it.
    /// - A plan may hold the slips that `check` refuses.
    /// - A job may name any stored file.
    /// - Messages number the items of a `for_each` from 0.
    #[default]
    First,
    Second,
}

impl Edition {
    /// The edition of every new run.
    pub const CURRENT: Self = Self::Second;
}
