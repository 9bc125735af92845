//! Matches an agent's calls with those that a session recorded, so that the results can stand in for the tools.

use std::collections::BTreeSet;
use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Call, CallContext, record};
use crate::contract::{Id, Job};
use crate::ledger::{At, CallSearch, FieldChange, JobSummary, Ledger, Listing};
use crate::value::Exact;
use crate::{Code, Error, Result};

/// How many calls ahead a match is looked for.
const WINDOW: usize = 1000;
/// How much of a value that differs is quoted in the message.
const QUOTED_CHARS_MAX: usize = 200;

/// A recorded call that stands in for a new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReplayedCall {
    pub call: Call,
    /// To send with the next call.
    pub cursor: String,
    /// How many recorded calls are left, with the nested calls of those. Near 1,000, there may be more.
    pub remaining: usize,
}

/// A call to find among those of a session.
pub(crate) struct Replay {
    pub session: Id,
    /// Only this caller's calls count.
    pub caller: Option<String>,
    pub tool: String,
    pub inputs: Exact,
    pub cursor: Cursor,
    pub any_order: bool,
}

/// Which calls have been replayed.
#[derive(Default)]
pub(crate) struct Cursor {
    count: u64,
    /// All that were made up to this position,
    through: u64,
    /// and those that were made at these later ones.
    ahead: BTreeSet<u64>,
}

impl Replay {
    /// The next recorded call, if it is the same as this one. Calls that overlapped have no order. It may block.
    pub fn answer(mut self, ledger: &Ledger) -> Result<ReplayedCall> {
        let left = self.upcoming(ledger)?;
        let asked = record::fingerprint(&self.tool, &self.inputs);
        let mut first_end = u64::MAX;
        for summary in &left {
            if summary.created_position > first_end && !self.any_order {
                break;
            }
            let job = ledger.job(&summary.job_id)?;
            // An erased call may have been the one asked for, and a later one must not answer in its place.
            job.contract()?;
            if CallContext::of(&job).nested {
                continue;
            }
            if record::was_asked_as(&job, &asked) {
                let call = Call::of(&job, ledger.outcome(job.id())?.as_deref())?;
                self.cursor.count = self.cursor.count.saturating_add(1);
                self.cursor.ahead.insert(call.position);
                let remaining = self.upcoming(ledger)?.len();
                return Ok(ReplayedCall { call, cursor: self.cursor.to_string(), remaining });
            }
            if job.status.phase.is_closed() {
                first_end = first_end.min(job.status.position);
            }
        }
        let expected = left.first().map(|next| ledger.job_at(&next.job_id, At::Revision(1))).transpose()?;
        Err(self.difference(expected.as_ref())?.with("session", &self.session))
    }

    /// The calls that are yet to be replayed. It first moves the cursor to the next one that the agent itself made.
    fn upcoming(&mut self, ledger: &Ledger) -> Result<Vec<JobSummary>> {
        let search =
            CallSearch { caller: self.caller.as_deref(), session: Some(&self.session), with_pruned: true };
        let cursor = &mut self.cursor;
        loop {
            let listing = Listing { after: Some(cursor.through), limit: Some(WINDOW), ..Listing::default() };
            let mut window = ledger.calls(&search, &listing, |_, _| true)?.into_iter().peekable();
            let is_last = window.len() < WINDOW;
            while let Some(next) = window.peek() {
                let was_replayed = cursor.ahead.remove(&next.created_position);
                if !was_replayed && !CallContext::of(&ledger.job(&next.job_id)?).nested {
                    return Ok(window
                        .filter(|call| !cursor.ahead.contains(&call.created_position))
                        .collect());
                }
                cursor.through = next.created_position;
                window.next();
            }
            if is_last {
                return Ok(Vec::new());
            }
        }
    }

    /// The error that names this call, and how it differs from the `expected` one.
    fn difference(&self, expected: Option<&Job>) -> Result<Error> {
        let Self { session, tool, .. } = self;
        let count = self.cursor.count;
        let number = count.saturating_add(1);
        let differs = |message: String| Error::new(Code::ReplayDiffers, message).with("number", number);
        let Some(job) = expected else {
            if count == 0 {
                return Ok(differs(format!("the session `{session}` has no calls"))
                    .with_hint("check its name; the role `caller` replays only its own calls"));
            }
            return Ok(differs(format!(
                "call {number} is to `{tool}`, but the session `{session}` ended after {count}"
            )));
        };
        let contract = job.contract()?;
        let place = format!("call {number} of the session `{session}` ({})", job.id());
        let recorded_tool = record::tool_in(contract);
        if recorded_tool != tool {
            let message = format!("{place} was to `{recorded_tool}`, and is now to `{tool}`");
            return Ok(differs(message).with("job_id", job.id()));
        }
        let recorded = record::inputs_in(contract);
        let changes = FieldChange::between(&recorded.value, &self.inputs.value);
        let change = match changes.first() {
            Some(FieldChange { path, before, after }) => {
                format!("{path} was {}, and is now {}", quote(before.as_ref()), quote(after.as_ref()))
            }
            None => "its inputs are written otherwise, such as with text for a number".to_owned(),
        };
        let message = format!("{place} to `{tool}` differs: {change}");
        Ok(differs(message).with("job_id", job.id()).with("changes", changes))
    }
}

fn quote(value: Option<&Value>) -> String {
    value.map_or("absent".to_owned(), |value| format!("{:.QUOTED_CHARS_MAX$}", value.to_string()))
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.count, self.through)?;
        self.ahead.iter().try_for_each(|position| write!(f, ".{position}"))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<u64>> = text.split('.').map(|number| number.parse().ok()).collect();
        match numbers.as_deref() {
            Some([count, through, ahead @ ..]) => {
                Ok(Self { count: *count, through: *through, ahead: ahead.iter().copied().collect() })
            }
            _ => Err(Error::new(Code::BadInput, "`cursor` is not one that a replay gave")
                .with_hint("leave it out for the first call, and then send that of the last reply")),
        }
    }
}
