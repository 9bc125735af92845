//! Searches of the log: who changed what, a page at a time.
//!
//! A search takes a view only to find where to read, so a long one keeps no old view in memory.

use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Ledger;
use super::index::{Block, Entry, Key, Terms};
use super::log::{self, AtPosition, Mark, Reader, is_damage, read_ahead};
use super::projection::Projection;
use crate::contract::{Content, Envelope, Event, EventType, Id, Stream};
use crate::value::{Period, Time, pointer, to_value, weight};
use crate::{Error, Result};

/// How many of a stream's entries, or of the log's blocks, are looked up at a time.
const STRIDE: usize = 256;
/// This many events are read in less time than it takes to hand the reading to another thread.
const FEW_EVENTS: usize = 512;
/// About the length of a line without its content.
const ENVELOPE_BYTES: u64 = 400;

/// Which events to return. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// A job, or a run with all of its jobs.
    pub id: Option<Id>,
    /// The calls of one conversation.
    pub session: Option<Id>,
    pub actor: Option<String>,
    pub layer: Option<String>,
    /// A JSON Pointer: the events that changed this field or anything beneath it.
    pub field: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<EventType>,
    /// From the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. UTC by default.
    #[serde(deserialize_with = "Period::read_first")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Time>,
    /// Up to the end of this date or time: the whole day, minute or second that is written.
    #[serde(deserialize_with = "Period::read_last")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Time>,
    /// After this position.
    pub after: Option<u64>,
    /// Before this position.
    pub before: Option<u64>,
    /// Without a limit, every match is returned.
    pub limit: Option<usize>,
    pub newest_first: bool,
}

/// The events that a search found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    pub events: Vec<Arc<Event>>,
    /// The position of the log's last event when the search began. Nothing later was looked at.
    pub position: u64,
    /// If the page is full: the `after` of the next one or, newest first, its `before`.
    pub next: Option<u64>,
}

impl Ledger {
    /// The events that match `filter`.
    pub fn log(&self, filter: &Filter) -> Result<Page> {
        self.log_until(filter, |_| Ok(true), |_| false)
    }

    /// The events that match `filter` and that `keep` accepts. The page ends early with the event that takes
    /// its values past `bytes_max`.
    pub(crate) fn log_kept(
        &self,
        filter: &Filter,
        bytes_max: usize,
        keep: impl Fn(&Event) -> Result<bool>,
    ) -> Result<Page> {
        let mut bytes = 0;
        self.log_until(filter, keep, |event| {
            bytes += content_bytes(&event.content) + event.reason.len();
            bytes > bytes_max
        })
    }

    fn log_until(
        &self,
        filter: &Filter,
        keep: impl Fn(&Event) -> Result<bool>,
        mut is_last: impl FnMut(&Event) -> bool,
    ) -> Result<Page> {
        let mut events = Vec::new();
        let mut next = None;
        let limit = filter.limit.unwrap_or(usize::MAX);
        let mut fault = None;
        let scanned = self.scan(filter, |event| {
            if limit == 0 {
                return ControlFlow::Break(());
            }
            match keep(&event) {
                Ok(true) => {}
                Ok(false) => return ControlFlow::Continue(()),
                Err(error) => {
                    fault = Some(error);
                    return ControlFlow::Break(());
                }
            }
            if events.len() + 1 == limit || is_last(&event) {
                next = Some(event.position);
            }
            events.push(event);
            if next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if let Some(error) = fault {
            return Err(error);
        }
        // Whoever sets no limit expects everything, and would not ask for more.
        Page::of(events, next, if filter.limit.is_some() { scanned } else { Ok(scanned?) })
    }

    /// Passes each match to `visit`, whatever the filter's limit, without collecting them.
    /// Returns the position of the log's last event when the search began.
    pub fn scan(&self, filter: &Filter, mut visit: impl FnMut(Arc<Event>) -> ControlFlow<()>) -> Result<u64> {
        filter.field.as_deref().map_or(Ok(()), pointer::check)?;
        let found = self.read(|projection| {
            let stream = filter.id.as_ref().map(|id| stream_of(id, projection)).transpose()?;
            Ok((projection.head(), stream))
        });
        let (head, stream) = match found {
            Err(error) if is_damage(&error) && !filter.newest_first => {
                return self.scan_to_damage(filter, error, &mut visit);
            }
            found => found?,
        };
        let first = filter.after.unwrap_or(0).saturating_add(1);
        let last = filter.before.map_or(head.position, |before| head.position.min(before.saturating_sub(1)));
        let positions = first..=last;
        let mut offer = |event: Arc<Event>| {
            if positions.contains(&event.position) && filter.matches(&event) {
                visit(event)
            } else {
                ControlFlow::Continue(())
            }
        };
        match stream {
            _ if positions.is_empty() => {}
            Some(stream) => self.scan_stream(&stream, filter, positions.clone(), &mut offer)?,
            None => self.scan_blocks(&head, filter, positions.clone(), &mut offer)?,
        }
        Ok(head.position)
    }

    /// Visits the matches, oldest first, until one fails. Past the first few, another thread reads ahead.
    pub(crate) fn visit(&self, filter: &Filter, mut visit: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        let Some(after) = self.try_scan(filter, FEW_EVENTS, &mut |event| visit(&event))? else {
            return Ok(());
        };
        let rest = Filter { after: Some(after), ..filter.clone() };
        read_ahead(
            |pass| self.try_scan(&rest, usize::MAX, pass).map(drop),
            |event: &Arc<Event>| ENVELOPE_BYTES + content_bytes(&event.content) as u64,
            |event| visit(event),
        )
    }

    /// Scans until `visit` fails or has had `most` events. In that case, returns the position of the last.
    fn try_scan(
        &self,
        filter: &Filter,
        mut most: usize,
        visit: &mut dyn FnMut(Arc<Event>) -> Result<()>,
    ) -> Result<Option<u64>> {
        let mut ending = Ok(None);
        self.scan(filter, |event| {
            let position = event.position;
            most -= 1;
            ending = visit(event).map(|()| (most == 0).then_some(position));
            if matches!(ending, Ok(None)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        ending
    }

    /// Searches a log that cannot be folded. It ends in `damage`, unless the search is over before that.
    fn scan_to_damage(&self, filter: &Filter, damage: Error, offer: &mut Offer) -> Result<u64> {
        let extent = self.replica().extent()?;
        let mut reader = Reader::new(extent.store, Mark::default(), extent.end);
        let end = damage_position(&damage);
        let commits = std::iter::from_fn(|| reader.next_commit().ok().filter(|commit| !commit.is_empty()));
        for event in commits.flatten().map(|logged| logged.event).take_while(|event| event.position < end) {
            let is_wanted = filter.after < Some(event.position) && filter.matches(&event);
            if filter.before.is_some_and(|before| event.position >= before)
                || is_wanted && offer(event).is_break()
            {
                return Ok(end);
            }
        }
        Err(damage)
    }

    fn scan_stream(
        &self,
        stream: &Stream,
        filter: &Filter,
        positions: RangeInclusive<u64>,
        offer: &mut Offer,
    ) -> Result<()> {
        let (mut first, mut last) = positions.into_inner();
        let times = filter.since.map_or(i64::MIN, Time::micros)..=filter.until.map_or(i64::MAX, Time::micros);
        let stride = filter.limit.map_or(STRIDE, |limit| limit.clamp(16, STRIDE));
        loop {
            let mut places = Vec::new();
            self.read(|projection| {
                places.clear();
                let Some(record) = Key::record(stream).map_or(Ok(None), |key| projection.record(&key))?
                else {
                    return Ok(());
                };
                // If the clock has been set back since the stream began, a match may lie beyond any entry.
                let is_ordered = projection.head().ordered_from <= record.history.first_position;
                let is_early = |entry: &Entry| {
                    entry.place.position < first || is_ordered && entry.at_micros < *times.start()
                };
                let is_late = |entry: &Entry| {
                    entry.place.position > last || is_ordered && entry.at_micros > *times.end()
                };
                let is_before =
                    |entry: &Entry| if filter.newest_first { !is_late(entry) } else { is_early(entry) };
                projection.walk(stream, &record, is_before, filter.newest_first, |entry| {
                    if is_early(entry) || is_late(entry) || places.len() == stride {
                        return ControlFlow::Break(());
                    }
                    if times.contains(&entry.at_micros) {
                        places.push(entry.place);
                    }
                    ControlFlow::Continue(())
                })
            })?;
            for event in log::read_lines(self.store(), &places) {
                if offer(Arc::new(event?)).is_break() {
                    return Ok(());
                }
            }
            match places.last().filter(|_| places.len() == stride) {
                Some(place) if filter.newest_first => last = place.position - 1,
                Some(place) => first = place.position + 1,
                None => return Ok(()),
            }
        }
    }

    fn scan_blocks(
        &self,
        head: &Mark,
        filter: &Filter,
        positions: RangeInclusive<u64>,
        offer: &mut Offer,
    ) -> Result<()> {
        let all = Block::number_of(*positions.start())..=Block::number_of(*positions.end());
        let ranges = self.read(|projection| blocks_in_time(projection, all.clone(), filter))?;
        let mut numbers = ranges.into_iter().flatten();
        let mut next_number = || if filter.newest_first { numbers.next_back() } else { numbers.next() };
        let mut number = next_number();
        while number.is_some() {
            let start = self.read(|projection| {
                for _ in 0..STRIDE {
                    let Some(current) = number else { break };
                    let block = projection.block(current)?;
                    number = next_number();
                    if block.may_match(&filter.terms()) {
                        return Ok(Some(block.start));
                    }
                }
                Ok(None)
            })?;
            let Some(start) = start else { continue };
            let store = self.store();
            let mut reader = Reader::new(store, start, head.offset);
            let last = (start.position + Block::EVENTS).min(*positions.end());
            let is_wanted = |event: &Envelope| positions.contains(&event.position) && filter.matches(event);
            let mut events = (start.position..last).filter_map(|_| {
                let event =
                    reader.expect_with(|parts, place| parts.event_if(place.position, store, is_wanted));
                event.map(|event| event.map(Arc::new)).transpose()
            });
            let mut offer_each = |event: Result<Arc<Event>>| match event.map(&mut *offer) {
                Ok(ControlFlow::Continue(())) => ControlFlow::Continue(()),
                stop => ControlFlow::Break(stop.map(drop)),
            };
            let offered = match filter.newest_first {
                true => {
                    events.collect::<Result<Vec<_>>>()?.into_iter().rev().map(Ok).try_for_each(offer_each)
                }
                false => events.try_for_each(&mut offer_each),
            };
            if let ControlFlow::Break(stop) = offered {
                return stop;
            }
        }
        Ok(())
    }
}

type Offer<'a> = dyn FnMut(Arc<Event>) -> ControlFlow<()> + 'a;

impl Page {
    /// The page that a scan gave. If it met damage, the page ends there, and asking for the next reports it.
    fn of(events: Vec<Arc<Event>>, next: Option<u64>, scanned: Result<u64>) -> Result<Self> {
        let (position, next) = match (scanned, events.last()) {
            (Err(error), Some(last)) if is_damage(&error) => {
                (damage_position(&error).max(last.position + 1), Some(last.position))
            }
            (scanned, _) => (scanned?, next),
        };
        Ok(Self { events, position, next })
    }
}

impl Filter {
    /// Every event of a job, or of a run and its jobs.
    pub fn of(id: &Id) -> Self {
        Self { id: Some(id.clone()), ..Self::default() }
    }

    /// Whether an event matches, apart from the bounds on position.
    pub fn matches(&self, event: &Envelope) -> bool {
        self.id.as_ref().is_none_or(|id| event.job_id() == Some(id) || event.run() == Some(id))
            && self.session.as_ref().is_none_or(|session| event.session.as_ref() == Some(session))
            && self.actor.as_ref().is_none_or(|actor| *actor == event.actor)
            && self.layer.as_ref().is_none_or(|layer| *layer == event.layer)
            && self.kind.is_none_or(|kind| kind == event.kind)
            && self.since.is_none_or(|since| event.at >= since)
            && self.until.is_none_or(|until| event.at <= until)
            && self.field.as_ref().is_none_or(|field| event.touches(field))
    }

    fn terms(&self) -> Terms<'_> {
        Terms {
            actor: self.actor.as_deref(),
            layer: self.layer.as_deref(),
            kind: self.kind,
            field: self.field.as_deref(),
            session: self.session.as_ref(),
        }
    }
}

fn damage_position(damage: &Error) -> u64 {
    damage.cause::<AtPosition>().map_or(0, |at| at.position)
}

fn stream_of(id: &Id, projection: &mut Projection) -> Result<Stream> {
    match projection.record(&Key::Run(id.clone()))? {
        Some(_) => Ok(Stream::Run(id.clone())),
        None => projection.job_record(id).map(|_| Stream::Job(id.clone())),
    }
}

/// Those of `numbers` whose blocks may hold an event of the filter's times, in order.
///
/// Times are in order except where the clock was set back. A block where that happened is always read,
/// and each stretch between two such blocks is searched by halves.
fn blocks_in_time(
    projection: &mut Projection,
    numbers: RangeInclusive<u64>,
    filter: &Filter,
) -> Result<Vec<RangeInclusive<u64>>> {
    if filter.since.is_none() && filter.until.is_none() {
        return Ok(vec![numbers]);
    }
    let (first, mut last) = numbers.into_inner();
    let head = projection.head();
    let mut end =
        if last < Block::number_of(head.position) { projection.block(last + 1)?.start } else { head };
    let mut found = Vec::new();
    while end.ordered_from > first * Block::EVENTS {
        let unordered = Block::number_of(end.ordered_from);
        if unordered < last {
            found.push(narrow(projection, unordered + 1..=last, filter)?);
        }
        found.push(unordered..=unordered);
        if unordered == first {
            found.reverse();
            return Ok(found);
        }
        end = projection.block(unordered)?.start;
        last = unordered - 1;
    }
    found.push(narrow(projection, first..=last, filter)?);
    found.reverse();
    Ok(found)
}

/// The same for blocks whose times are in order.
fn narrow(
    projection: &mut Projection,
    numbers: RangeInclusive<u64>,
    filter: &Filter,
) -> Result<RangeInclusive<u64>> {
    let (mut first, mut last) = numbers.clone().into_inner();
    if let Some(since) = filter.since {
        first = last_block_where(projection, numbers.clone(), |at| at < since)?;
    }
    if let Some(until) = filter.until {
        last = last_block_where(projection, numbers, |at| at <= until)?;
    }
    Ok(first..=last)
}

/// The last of `numbers` whose block starts after an event whose time `holds`, or else the first.
fn last_block_where(
    projection: &mut Projection,
    numbers: RangeInclusive<u64>,
    holds: impl Fn(Time) -> bool,
) -> Result<u64> {
    let (mut low, mut high) = numbers.into_inner();
    while low < high {
        let middle = (low + high).div_ceil(2);
        if holds(projection.block(middle)?.start.at) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    Ok(low)
}

/// About how large the part of an event is that has no small bound.
fn content_bytes(content: &Content) -> usize {
    match content {
        Content::Contract { contract: value, .. } | Content::Run(value) => weight(value),
        Content::Patch { patch } => patch.iter().flat_map(|change| &change.value).map(weight).sum(),
        Content::Finish { outcome, .. } => outcome.output.as_ref().map_or(0, weight),
        Content::Snapshot { .. } => 0,
        other => weight(&to_value(other)),
    }
}
