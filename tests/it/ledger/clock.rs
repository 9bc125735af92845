//! A clock that is wrong for a while.

use jobledger::contract::Token;
use jobledger::ledger::{At, Filter, Write};

use super::*;

const YEAR_SECONDS: i64 = 365 * 86_400;

/// Writes `count` changes to the job `j` with the clock moved by `seconds`, and then moves it back.
fn write_with_wrong_clock(desk: &Desk, seconds: i64, count: u64) {
    desk.site.move_clock(seconds);
    desk.commit(counting("j", desk.status("j").contract_revision, count, 300)).unwrap();
    desk.site.move_clock(-seconds);
}

#[test]
fn after_a_write_a_year_ahead_events_and_tokens_follow_the_clock() {
    let desk = Desk::with_job();
    let created_at = desk.ledger.now();
    write_with_wrong_clock(&desk, YEAR_SECONDS, 1);
    desk.site.move_clock(60);
    let desk = desk.reopen();

    let expiry = Time::from_micros(desk.ledger.now().micros() + 3_600_000_000);
    let token = Token::new("secret", "ben".into(), ["reader".into()].into(), Some(expiry));
    let mut commit = Commit::new(&actor("aiko"));
    commit.writes.push(Write::Token { token, reason: "for an hour".into(), key: None });
    desk.ledger.commit(commit).unwrap();
    assert_eq!(desk.ledger.authenticate("secret").unwrap().name(), "ben");

    let changed = desk.edit("j", "runner", Edit::set("/audit/n", 1)).unwrap();
    assert_eq!(changed.updated_at, desk.ledger.now());
    let revision_at = |time| desk.ledger.job_at(&id("j"), At::Time(time)).unwrap().revision();
    assert_eq!([created_at, changed.updated_at].map(revision_at), [1, 3]);

    desk.site.move_clock(3600);
    refused(desk.ledger.authenticate("secret"), Code::Unauthenticated);
    desk.ledger.verify().unwrap();
}

#[test]
fn a_search_by_time_finds_every_match_however_the_clock_has_jumped() {
    let desk = Desk::with_job();
    // The index has a block for each 512 events. The clock falls back within blocks, and at their edges.
    let writes = [
        (YEAR_SECONDS, 510),
        (0, 700),
        (0, 600),
        (-3600, 1),
        (0, 234),
        (YEAR_SECONDS, 1),
        (0, 600),
        (0, 600),
    ];
    for (seconds, count) in writes {
        desk.site.move_clock(60);
        write_with_wrong_clock(&desk, seconds, count);
    }
    let desk = desk.reopen();
    let all = desk.ledger.log(&Filter::default()).unwrap().events;
    let mut times: Vec<_> = all.iter().map(|event| Some(event.at)).collect();
    times.dedup();
    assert_eq!(times.len(), writes.len() + 1);

    for time in times {
        let exact = Filter { since: time, until: time, ..Filter::default() };
        for filter in [
            Filter { id: Some(id("j")), after: Some(2), ..exact.clone() },
            Filter { since: None, before: Some(1900), newest_first: true, ..exact.clone() },
            Filter { until: None, after: Some(600), ..exact.clone() },
            exact,
        ] {
            let positions = filter.after.unwrap_or(0) + 1..filter.before.unwrap_or(u64::MAX);
            let matches =
                all.iter().filter(|event| filter.matches(event) && positions.contains(&event.position));
            let mut expected: Vec<_> = matches.map(|event| event.position).collect();
            if filter.newest_first {
                expected.reverse();
            }
            let found = desk.ledger.log(&filter).unwrap().events;
            assert_eq!(found.iter().map(|event| event.position).collect::<Vec<_>>(), expected, "{filter:?}");
        }
    }
}
