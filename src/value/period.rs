//! Times as people type them. A typed time stands for the whole of its last unit: a date for the day,
//! `14:05` for the minute, and `14:05:07.2` for a tenth of a second.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};
use serde::{Deserialize, Deserializer, de};

use super::Time;
use crate::{Code, Error, Result};

/// The moments that a typed time stands for, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Period {
    pub first: Time,
    pub last: Time,
}

impl Period {
    /// Reads what [`Period::parse`] does, or an age such as `2h`, which is one moment.
    pub fn parse_typed(text: &str, now: Time, zone: &impl TimeZone) -> Result<Self> {
        let Ok(age) = humantime::parse_duration(text.trim()) else {
            return Self::parse(text, zone).map_err(|error| {
                let hint = format!("{}, or give an age such as 2h", error.hint());
                error.with_hint(hint)
            });
        };
        let age = TimeDelta::from_std(age).map_err(|_| not_a_time(text))?;
        let moment = now.utc().checked_sub_signed(age).ok_or_else(|| not_a_time(text))?.into();
        Ok(Self { first: moment, last: moment })
    }

    /// Reads a date, or a date and a time with a `T` or a space between. Without an offset, it is in `zone`.
    pub fn parse(text: &str, zone: &impl TimeZone) -> Result<Self> {
        let text = text.trim();
        if let Ok(day) = NaiveDate::parse_from_str(text, "%Y-%m-%d") {
            return Self::of_day(day, zone).ok_or_else(|| not_a_time(text));
        }
        let spaced = text.replacen(['T', 't'], " ", 1);
        let (wall_clock, offset) = NaiveDateTime::parse_and_remainder(&spaced, "%Y-%m-%d %H:%M:%S%.f")
            .or_else(|_| NaiveDateTime::parse_and_remainder(&spaced, "%Y-%m-%d %H:%M"))
            .map_err(|_| not_a_time(text))?;
        let first = match offset {
            "" => moment_in(zone, wall_clock, text)?,
            "Z" | "z" => wall_clock.and_utc().into(),
            // chrono reads an offset and ignores whatever follows it.
            _ if offset.len() > "+00:00".len() => return Err(not_a_time(text)),
            _ => moment_in(&offset.parse::<FixedOffset>().map_err(|_| not_a_time(text))?, wall_clock, text)?,
        };
        let unit_micros = unit_micros(&spaced[..spaced.len() - offset.len()]);
        Ok(Self { first, last: Time::from_micros(first.micros() + unit_micros - 1) })
    }

    /// For `deserialize_with`: the first moment of a time in a request. Without an offset, it is in UTC.
    pub fn read_first<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Time>, D::Error> {
        Ok(Self::read(source)?.map(|period| period.first))
    }

    /// The same for its last moment.
    pub fn read_last<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Time>, D::Error> {
        Ok(Self::read(source)?.map(|period| period.last))
    }

    fn read<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Self>, D::Error> {
        let Some(text) = Option::<String>::deserialize(source)? else { return Ok(None) };
        match Self::parse(&text, &Utc) {
            Ok(period) => Ok(Some(period)),
            Err(error) => Err(de::Error::custom(format_args!("{}; {}", error.message(), error.hint()))),
        }
    }

    /// A day ends where the next begins, which is not always 24 hours later.
    fn of_day(day: NaiveDate, zone: &impl TimeZone) -> Option<Self> {
        let first = start_of_day(day, zone)?;
        let next = start_of_day(day.succ_opt()?, zone)?;
        Some(Self { first, last: Time::from_micros(next.micros() - 1) })
    }
}

/// Some zones start summer time at midnight, and then the day begins at one o'clock.
fn start_of_day(day: NaiveDate, zone: &impl TimeZone) -> Option<Time> {
    let at_hour = |hour| {
        let wall_clock = day.and_time(NaiveTime::from_hms_opt(hour, 0, 0)?);
        zone.from_local_datetime(&wall_clock).earliest().as_ref().map(DateTime::to_utc)
    };
    at_hour(0).or_else(|| at_hour(1)).map(Time::from)
}

fn moment_in(zone: &impl TimeZone, wall_clock: NaiveDateTime, text: &str) -> Result<Time> {
    match zone.from_local_datetime(&wall_clock).single() {
        Some(moment) => Ok(moment.to_utc().into()),
        None => Err(Error::new(Code::BadInput, format!("a clock change makes `{text}` ambiguous here"))
            .with_hint("add the offset, as in 2027-03-28T02:30:00+01:00")),
    }
}

/// The length of the last unit in a date and time that has no offset.
fn unit_micros(wall_clock: &str) -> i64 {
    match wall_clock.split_once('.') {
        Some((_, decimals)) => 10_i64.pow(6 - decimals.len().min(6) as u32),
        None if wall_clock.matches(':').count() == 2 => 1_000_000,
        None => 60_000_000,
    }
}

fn not_a_time(text: &str) -> Error {
    Error::new(Code::BadInput, format!("`{text}` is not a time"))
        .with_hint("write it as 2027-01-31, \"2027-01-31 14:05\" or 2027-01-31T14:05:00Z")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String> {
        let now = "2027-01-02T12:00:00Z".parse().unwrap();
        let tokyo = FixedOffset::east_opt(9 * 3600).unwrap();
        Period::parse_typed(text, now, &tokyo).map(|period| format!("{} {}", period.first, period.last))
    }

    #[test]
    fn a_time_stands_for_its_last_unit_in_the_users_zone() {
        for (typed, period) in [
            ("2027-01-02", "2027-01-01T15:00:00.000000Z 2027-01-02T14:59:59.999999Z"),
            ("2027-01-02 09:30", "2027-01-02T00:30:00.000000Z 2027-01-02T00:30:59.999999Z"),
            ("2027-01-02T09:30-01:00", "2027-01-02T10:30:00.000000Z 2027-01-02T10:30:59.999999Z"),
            ("2027-01-02T09:30:07+01:00", "2027-01-02T08:30:07.000000Z 2027-01-02T08:30:07.999999Z"),
            ("2027-01-02 09:30:00.5Z", "2027-01-02T09:30:00.500000Z 2027-01-02T09:30:00.599999Z"),
            ("2027-01-02T09:30:00.000001Z", "2027-01-02T09:30:00.000001Z 2027-01-02T09:30:00.000001Z"),
            ("2027-01-02T09:30:00.000001999Z", "2027-01-02T09:30:00.000001Z 2027-01-02T09:30:00.000001Z"),
            ("2h", "2027-01-02T10:00:00.000000Z 2027-01-02T10:00:00.000000Z"),
        ] {
            assert_eq!(read(typed).unwrap(), period, "{typed}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for typed in
            ["01/02/2027", "2027-01-02 09:30 pm", "2027-01-02T09:30:00 01:00", "2027-01-02 9:30+01:00x", ""]
        {
            assert_eq!(read(typed).unwrap_err().code(), Code::BadInput, "{typed}");
        }
    }
}
