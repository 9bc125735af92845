//! Requests about the whole history: what was spent, where something came from, and where a text stands.

use chrono::{FixedOffset, NaiveDate, Offset, Utc};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Request};
use crate::contract::Id;
use crate::engine::trace::{Trace, trace};
use crate::ledger::{Dimension, HitPage, ListFilter, Usage};
use crate::value::{Period, Time};
use crate::workflow::read_zone;
use crate::{Code, Error, Result, error::listed};

const TRACE_NODES: usize = 1000;

/// The tokens, cost, time and outcomes of jobs and runs, added up by group. Erased and pruned ones count too.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GetUsage {
    /// Any of workflow, capability, version, model, actor, session, day and month, with commas. By default, workflow.
    pub by: Option<String>,
    /// The zone in which days begin, such as `Asia/Tokyo`. UTC by default.
    pub timezone: Option<String>,
    /// Only the calls of this session.
    pub session: Option<Id>,
    /// Only this workflow's.
    pub workflow: Option<String>,
    /// Only this capability's. A name stands for all of its versions, and a pin or the start of one for that version.
    pub capability: Option<String>,
    /// Only those that this model or coding agent did.
    pub model: Option<String>,
    /// Only those that this actor created, or whose run they started.
    pub actor: Option<String>,
    /// Created from the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. Without an
    /// offset, it is in `timezone`.
    pub since: Option<String>,
    /// Created up to the end of this date or time.
    pub until: Option<String>,
}

/// What led to a file, a job, a run or a capability: jobs, inputs, versions, models and approvals.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetTrace {
    /// The id of a job or a run, a file's SHA-256 or its first 8 digits or more, or a capability's pin.
    pub subject: String,
    /// Instead, all that was made from it.
    #[serde(default)]
    pub down: bool,
    /// The most nodes to return: 1,000 by default, and at most 10,000.
    pub limit: Option<usize>,
}

/// A page of the places where a text stands in ids, reasons, values, logs and text files, newest first.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchLedger {
    /// Plain text from one line. Case counts only if it has a capital letter.
    pub text: String,
    /// The `next` of the previous page.
    pub before: Option<u64>,
    /// About the most hits to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
}

impl Request for GetUsage {
    type Reply = Usage;

    async fn answer(self, call: ApiCall) -> Result<Usage> {
        let Self { by, timezone, workflow, capability, model, actor, session, since, until } = self;
        let zone = read_zone(timezone.as_deref().unwrap_or("UTC"))?;
        let since = since.map(|text| moment_in(&zone, &text, |period| period.first)).transpose()?;
        let until = until.map(|text| moment_in(&zone, &text, |period| period.last)).transpose()?;
        let filter =
            ListFilter { workflow, capability, model, actor, session, since, until, ..ListFilter::default() };
        let by = dimensions(by.as_deref().unwrap_or(Dimension::Workflow.name()))?;
        let date_of = move |at: Time| {
            let local = at.utc().naive_utc().checked_add_offset(offset_at(&zone, at));
            local.map_or(NaiveDate::MAX, |local| local.date())
        };
        call.blocking(move |call| call.ledger().usage(&by, &filter, date_of)).await
    }
}

/// One end of a typed time in `zone`. The zone's offset depends on that moment, so each guess refines the last.
fn moment_in(zone: &TimeZone, text: &str, end: fn(Period) -> Time) -> Result<Time> {
    let mut moment = end(Period::parse(text, &Utc)?);
    for _ in 0..2 {
        moment = end(Period::parse(text, &offset_at(zone, moment))?);
    }
    Ok(moment)
}

fn offset_at(zone: &TimeZone, at: Time) -> FixedOffset {
    let moment = jiff::Timestamp::from_microsecond(at.micros()).unwrap_or_default();
    FixedOffset::east_opt(zone.to_offset(moment).seconds()).unwrap_or(Utc.fix())
}

impl Request for GetTrace {
    type Reply = Trace;

    async fn answer(self, call: ApiCall) -> Result<Trace> {
        let limit = call.page_size(self.limit.or(Some(TRACE_NODES)));
        call.blocking(move |call| trace(call.ledger(), &self.subject, self.down, limit)).await
    }
}

impl Request for SearchLedger {
    type Reply = HitPage;

    async fn answer(self, call: ApiCall) -> Result<HitPage> {
        call.blocking(move |call| call.ledger().search(&self.text, self.before, call.page_size(self.limit)))
            .await
    }
}

fn dimensions(names: &str) -> Result<Vec<Dimension>> {
    let mut dimensions = Vec::new();
    for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let dimension = name.parse().map_err(|_| {
            Error::new(Code::BadInput, format!("usage cannot be grouped by `{name}`"))
                .with_hint(format!("give any of these, with commas: {}", listed(Dimension::ALL)))
                .suggest(name, Dimension::ALL.iter().map(|dimension| dimension.name()))
        })?;
        if !dimensions.contains(&dimension) {
            dimensions.push(dimension);
        }
    }
    Ok(dimensions)
}
