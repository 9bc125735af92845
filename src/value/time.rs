//! Moments in time, as the ledger stores them and as people type them.

use std::{fmt, str::FromStr, time::Duration};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeZone, Utc};

use crate::{Code, Error, Result};

/// A moment, to the microsecond, written as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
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

    /// Reads a date, RFC 3339 (a space may stand for the `T`) or an age such as `2h`.
    /// A date means its first moment, and a time without an offset is in `zone`.
    pub(crate) fn parse_typed(text: &str, now: Time, zone: &impl TimeZone) -> Result<Self> {
        let text = text.trim();
        if let Ok(exact) = text.parse() {
            return Ok(exact);
        }
        let spaced = text.replacen('T', " ", 1);
        let wall_clock = NaiveDateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M:%S%.f")
            .or_else(|_| NaiveDateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M"))
            .or_else(|_| NaiveDate::parse_from_str(text, "%Y-%m-%d").map(|day| day.and_time(NaiveTime::MIN)));
        if let Ok(wall_clock) = wall_clock {
            let moment = zone.from_local_datetime(&wall_clock).single();
            return moment.map(|moment| moment.to_utc().into()).ok_or_else(|| {
                Error::new(Code::BadInput, format!("a clock change makes `{text}` ambiguous here"))
                    .with_hint("add the offset, as in 2027-03-28T02:30:00+01:00")
            });
        }
        let age = humantime::parse_duration(text).ok().and_then(|age| chrono::TimeDelta::from_std(age).ok());
        age.and_then(|age| now.utc().checked_sub_signed(age)).map(Self::from).ok_or_else(|| {
            Error::new(Code::BadInput, format!("`{text}` is not a time"))
                .with_hint("type 2027-01-31, \"2027-01-31 14:05\", 2027-01-31T14:05:00Z or an age such as 2h")
        })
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
        DateTime::parse_from_rfc3339(text).map(|moment| moment.to_utc().into()).map_err(|_| {
            Error::new(Code::BadInput, format!("`{text}` is not an RFC 3339 time"))
                .with_hint("write it as 2027-01-31T14:05:00Z")
        })
    }
}

super::serde_as_text!(Time, { "type": "string", "format": "date-time" });

#[cfg(test)]
mod tests {
    use chrono::FixedOffset;

    use super::*;

    #[test]
    fn typed_times_are_read_in_the_users_zone() {
        let now = "2027-01-02T12:00:00Z".parse().unwrap();
        let tokyo = FixedOffset::east_opt(9 * 3600).unwrap();
        let read = |text| Time::parse_typed(text, now, &tokyo).map(|time| time.to_string());
        assert_eq!(read("2027-01-02").unwrap(), "2027-01-01T15:00:00.000000Z");
        assert_eq!(read("2027-01-02 09:30").unwrap(), "2027-01-02T00:30:00.000000Z");
        assert_eq!(read("2027-01-02 09:30:00.5Z").unwrap(), "2027-01-02T09:30:00.500000Z");
        assert_eq!(read("2h").unwrap(), "2027-01-02T10:00:00.000000Z");
        assert_eq!(read("01/02/2027").unwrap_err().code(), Code::BadInput);
    }
}
