//! Moments in time, as the ledger stores them.

use std::{fmt, str::FromStr, time::Duration};

use chrono::{DateTime, Datelike, SecondsFormat, Utc};

use crate::{Code, Error, Result};

/// A moment, to the microsecond, written as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// The time that much later. A century is for ever, and can still be written as a date.
    pub(crate) fn plus(self, span: Duration) -> Self {
        let span = span.min(Duration::from_hours(100 * 365 * 24));
        Self::from_micros(self.micros() + span.as_micros() as i64)
    }

    /// The time that much earlier, likewise.
    pub(crate) fn minus(self, span: Duration) -> Self {
        Self(2 * self.0 - self.plus(span).0)
    }

    /// The time that many microseconds after the Unix epoch.
    pub fn from_micros(since_epoch: i64) -> Self {
        Self(since_epoch)
    }

    /// Microseconds since the Unix epoch.
    pub fn micros(self) -> i64 {
        self.0
    }

    /// The same time, for chrono.
    pub fn utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.0).unwrap_or_default()
    }

    /// The time since `earlier`, or zero.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

impl From<DateTime<Utc>> for Time {
    fn from(moment: DateTime<Utc>) -> Self {
        Self(moment.timestamp_micros())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.utc().to_rfc3339_opts(SecondsFormat::Micros, true))
    }
}

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |fault: &str| {
            Error::new(Code::BadInput, format!("`{text}` {fault}"))
                .with_hint("write it as 2027-01-31T14:05:00Z")
        };
        let moment = DateTime::parse_from_rfc3339(text).map_err(|_| bad("is not an RFC 3339 time"))?;
        let time = Self::from(moment.to_utc());
        // It is stored in UTC, and a year that needs more than four digits there could not be read back.
        if !(0..=9999).contains(&time.utc().year()) {
            return Err(bad("is outside the years 0 to 9999 in UTC"));
        }
        Ok(time)
    }
}

super::serde_as_text!(Time, { "type": "string", "format": "date-time" });
