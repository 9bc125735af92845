//! The times at which a schedule is due.
//!
//! A time of day that daylight saving skips is due when the gap ends, and one that it repeats is due on its
//! first pass. A schedule for every hour names no time of day, so it keeps its pace through both changes.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};

use super::Schedule;
use crate::value::Time;
use crate::{Code, Error, Result};

/// Listing every value of every field takes under 400 bytes.
const CRON_BYTES_MAX: usize = 1024;
const CRON_HINT: &str = "write the minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7), \
    as in \"30 7 * * MON-FRI\"";

/// A schedule that has been read.
#[derive(Clone, Debug)]
pub(crate) struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

/// The key of a `schedule` that an error is about.
#[derive(serde::Serialize)]
pub(super) struct AtKey {
    pub key: &'static str,
}

impl Schedule {
    /// Refuses a bad cron line or zone. The error's field `key` says which of the two it is.
    pub fn check(&self) -> Result<()> {
        if self.timetable()?.next_after(Time::default()).is_some() {
            return Ok(());
        }
        let error = Error::new(Code::BadInput, format!("the cron line `{}` is never due", self.cron));
        Err(error
            .with_hint("name a day that the month has; `L` is its last")
            .caused_by(AtKey { key: "cron" }))
    }

    pub(crate) fn timetable(&self) -> Result<Timetable> {
        Ok(Timetable {
            cron: read_cron(&self.cron).map_err(|error| error.caused_by(AtKey { key: "cron" }))?,
            zone: read_zone(&self.timezone).map_err(|error| error.caused_by(AtKey { key: "timezone" }))?,
        })
    }
}

impl Timetable {
    /// The first due time that is later than `time`.
    pub fn next_after(&self, time: Time) -> Option<Time> {
        let due = self.cron.find_next_occurrence(&self.in_zone(time)?, false).ok()?;
        Some(Time::from_micros(due.timestamp().as_microsecond()))
    }

    /// The latest due time that is later than `after`, and no later than `until`.
    pub fn latest_between(&self, after: Time, until: Time) -> Option<Time> {
        let due = self.cron.find_previous_occurrence(&self.in_zone(until)?, true).ok()?;
        let due = Time::from_micros(due.timestamp().as_microsecond());
        if due > after { Some(due) } else { None }
    }

    /// The date in the schedule's zone at `time`, such as `2027-01-31`.
    pub fn date_at(&self, time: Time) -> String {
        self.in_zone(time).map(|moment| moment.date().to_string()).unwrap_or_default()
    }

    /// The whole second that `time` falls in.
    fn in_zone(&self, time: Time) -> Option<ZonedDateTime> {
        let moment = Timestamp::from_second(time.micros().div_euclid(1_000_000)).ok()?;
        Some(moment.to_zoned_datetime(self.zone.clone()))
    }
}

fn read_cron(line: &str) -> Result<Cron> {
    if line.len() > CRON_BYTES_MAX {
        let message = format!("the cron line is longer than {CRON_BYTES_MAX} bytes");
        return Err(Error::new(Code::BadInput, message).with_hint(CRON_HINT));
    }
    let bad = |fault: String| {
        Error::new(Code::BadInput, format!("the cron line `{line}` {fault}")).with_hint(CRON_HINT)
    };
    let is_for_every_hour = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [nickname] if nickname.starts_with('@') => nickname.eq_ignore_ascii_case("@hourly"),
        [_, hour, _, _, _] => ["*", "*/1", "0-23"].contains(&hour),
        // Some tools put seconds first and others a year last, so a sixth field could be read wrongly.
        ref fields => return Err(bad(format!("needs five fields, and has {}", fields.len()))),
    };
    let rule = if is_for_every_hour { FixedTimeRule::SingleValue } else { FixedTimeRule::All };
    let parser = CronParser::builder().fixed_time_rule(rule).build();
    parser.parse(line).map_err(|cause| bad(fault_in(line, &cause)))
}

/// Names the field that is wrong, which the parser's own message does not.
fn fault_in(line: &str, cause: &croner::errors::CronError) -> String {
    let fields: Vec<_> = line.split_whitespace().collect();
    if fields.len() == 1 {
        return "is not one of @hourly, @daily, @weekly, @monthly and @yearly".to_owned();
    }
    for (index, name) in ["minute", "hour", "day", "month", "weekday"].into_iter().enumerate() {
        let mut alone = ["*"; 5];
        alone[index] = fields[index];
        if CronParser::new().parse(&alone.join(" ")).is_err() {
            return format!("has the bad {name} `{}`", fields[index]);
        }
    }
    format!("cannot be read: {cause}")
}

pub(crate) fn read_zone(name: &str) -> Result<TimeZone> {
    let zones = TimeZoneDatabase::bundled();
    if let Ok(zone) = zones.get(name)
        && !zone.is_unknown()
    {
        return Ok(zone);
    }
    let error = Error::new(Code::BadInput, format!("there is no time zone `{name}`"))
        .with_hint("name one as the IANA database does, such as Asia/Tokyo, America/New_York or UTC");
    let known: Vec<_> = zones.available().map(|zone| zone.to_string()).collect();
    let city = format!("/{}", name.replace(' ', "_").to_lowercase());
    match known.iter().find(|zone| zone.to_lowercase().ends_with(&city)) {
        Some(zone) => Err(error.with_hint(format!("did you mean `{zone}`?"))),
        None => Err(error.suggest(name, &known)),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn schedule(cron: &str, timezone: &str) -> Schedule {
        Schedule { cron: cron.to_owned(), timezone: timezone.to_owned() }
    }

    fn time(minute: &str) -> Time {
        format!("{minute}:00Z").parse().unwrap()
    }

    /// The days and times in UTC of the next three due times in New York.
    fn next_three(cron: &str, after: &str) -> Vec<String> {
        let timetable = schedule(cron, "America/New_York").timetable().unwrap();
        let times = std::iter::successors(Some(time(after)), |due| timetable.next_after(*due));
        times.skip(1).take(3).map(|due| due.utc().format("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_time_that_daylight_saving_skips_is_due_once_when_the_gap_ends() {
        assert_eq!(next_three("30 2 * * *", "2027-03-13T00:00"), ["13 07:30", "14 07:00", "15 06:30"]);
        assert_eq!(next_three("0,30 2,3 * * *", "2027-03-14T00:00"), ["14 07:00", "14 07:30", "15 06:00"]);
    }

    #[test]
    fn a_time_that_daylight_saving_repeats_is_due_once() {
        assert_eq!(next_three("30 1 * * *", "2027-11-06T00:00"), ["06 05:30", "07 05:30", "08 06:30"]);
        assert_eq!(next_three("*/30 1 * * *", "2027-11-07T00:00"), ["07 05:00", "07 05:30", "08 06:00"]);
    }

    #[test]
    fn a_schedule_for_every_hour_keeps_its_pace() {
        assert_eq!(next_three("30 * * * *", "2027-11-07T05:00"), ["07 05:30", "07 06:30", "07 07:30"]);
        assert_eq!(next_three("30 * * * *", "2027-03-14T06:00"), ["14 06:30", "14 07:30", "14 08:30"]);
    }

    #[test]
    fn looking_back_finds_the_same_times_as_looking_forward() {
        let changes = [
            ("America/New_York", "2027-03-13T00:00"),
            ("America/New_York", "2027-11-06T00:00"),
            ("Australia/Lord_Howe", "2027-04-02T12:00"),
            ("Australia/Lord_Howe", "2027-10-01T12:00"),
            ("America/Santiago", "2027-04-03T00:00"),
            ("America/Santiago", "2027-09-04T00:00"),
        ];
        for (zone, began) in changes {
            for cron in
                ["30 1 * * *", "15 2 * * *", "@daily", "*/20 0-3,23 * * *", "0 */2 * * *", "*/20 * * * *"]
            {
                let timetable = schedule(cron, zone).timetable().unwrap();
                let began = time(began);
                let mut latest = None;
                let mut next = timetable.next_after(began).unwrap();
                for step in 0..48 * 12 {
                    let now = began.plus(Duration::from_secs(300 * step) + Duration::from_millis(step % 2));
                    if next <= now {
                        latest = Some(next);
                        next = timetable.next_after(next).unwrap();
                    }
                    assert_eq!(timetable.latest_between(began, now), latest, "{cron} in {zone} at {now}");
                    assert_eq!(timetable.next_after(now), Some(next), "{cron} in {zone} at {now}");
                }
            }
        }
    }

    #[test]
    fn the_date_is_the_zones() {
        let timetable = schedule("@daily", "Asia/Tokyo").timetable().unwrap();
        assert_eq!(timetable.date_at(time("2027-01-04T22:00")), "2027-01-05");
    }

    #[test]
    fn a_bad_line_or_zone_is_refused_with_its_key() {
        for (cron, message) in [
            ("0 25 * * *", "the cron line `0 25 * * *` has the bad hour `25`"),
            ("0 7 * * MONDAYS", "the cron line `0 7 * * MONDAYS` has the bad weekday `MONDAYS`"),
            ("*/0 7 * * *", "the cron line `*/0 7 * * *` has the bad minute `*/0`"),
            ("0 7 * * ? *", "the cron line `0 7 * * ? *` needs five fields, and has 6"),
            ("", "the cron line `` needs five fields, and has 0"),
            ("0 7 30 2 *", "the cron line `0 7 30 2 *` is never due"),
            (
                "@reboot",
                "the cron line `@reboot` is not one of @hourly, @daily, @weekly, @monthly and @yearly",
            ),
        ] {
            let error = schedule(cron, "UTC").check().unwrap_err();
            assert_eq!((error.message(), error.field("key")), (message, Some(&"cron".into())));
        }
        for zone in ["Tokyo", "Asia/Tokio"] {
            let error = schedule("@daily", zone).check().unwrap_err();
            assert_eq!(error.hint(), "did you mean `Asia/Tokyo`?");
            assert_eq!(error.field("key"), Some(&"timezone".into()));
        }
        schedule("0 0 29 2 *", "UTC").check().unwrap();
    }
}
