//! Keeps the usage pages in step with the log.
//!
//! A page may be ahead of the head, so each step here is safe to repeat. A run's cost is therefore not kept as a
//! sum: queries add up its jobs' rows.
//!
//! A log folds to the same pages before and after an erasure. An event whose content is gone changes only what
//! its envelope gives, and the `erased` event then sets the rest from its summary.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::{Projection, missing};
use crate::Result;
use crate::contract::{
    Content, ErasedJob, ErasedWork, ErasureSummary, Event, EventType, Id, Phase, RunState, SnapshotKind,
    Spend, Stream, Waiting,
};
use crate::ledger::index::{Ending, Item, Key, List, Name, UsagePage};
use crate::value::pointer;

/// The fields of a contract that a job's row rests on, besides its capability.
const SPEND_FIELDS: [&str; 3] = ["/audit/tokens", "/audit/cost", "/audit/estimated"];
/// The first that is text names the model. A lineup's choice stands until the job's audit says who answered.
const MODEL_FIELDS: [&str; 4] = ["/audit/model", "/audit/agent", "/settings/model", "/settings/agent"];

impl Projection {
    /// What the `erased` event of a job or a run keeps. It reads only the pages that hold the subject's jobs.
    pub fn erasure_summary(&mut self, stream: &Stream) -> Result<Option<Arc<ErasureSummary>>> {
        let Some((list, position)) = self.row_of(stream)? else { return Ok(None) };
        let mut summary = ErasureSummary::default();
        let mut last_job = position;
        if list == List::Runs {
            let page = self.usage_page(list, self.page_number(list, position))?;
            let Some(index) = page.find(position) else { return Ok(None) };
            let run = &page.rows[index];
            summary.workflow = page.name(run, Name::Workflow).map(str::to_owned);
            summary.spent = run.spend;
            last_job = run.last_job.unwrap_or(0);
        }
        let mut work = BTreeMap::<_, Vec<_>>::new();
        for number in self.job_pages_between(position, last_job) {
            let page = self.usage_page(List::Jobs, number)?;
            for job in page.rows.iter().filter(|job| job.position == position || job.run == Some(position)) {
                let names =
                    [Name::Capability, Name::Model].map(|kind| page.name(job, kind).map(str::to_owned));
                work.entry(names).or_default().push(ErasedJob { position: job.position, spent: job.spend });
            }
        }
        summary.work = work
            .into_iter()
            .map(|([capability, model], jobs)| ErasedWork { capability, model, jobs })
            .collect();
        Ok(Some(Arc::new(summary)))
    }

    pub fn usage_page(&mut self, list: List, number: usize) -> Result<Arc<UsagePage>> {
        self.expected(&Key::Usage(list, number), |item| match item {
            Item::Usage(page) => Some(page),
            _ => None,
        })
    }

    /// The number of the page that has, or would have, the row with this position.
    pub fn page_number(&self, list: List, position: u64) -> usize {
        self.root.headers(list).partition_point(|header| header.first_position <= position).saturating_sub(1)
    }

    /// The numbers of the pages that hold the jobs created from the position `first` to `last`.
    pub fn job_pages_between(&self, first: u64, last: u64) -> std::ops::Range<usize> {
        let end = self.root.headers(List::Jobs).partition_point(|header| header.first_position <= last);
        self.page_number(List::Jobs, first).min(end)..end
    }

    /// Takes in an event that the records and the list pages already have.
    pub(super) fn update_usage(&mut self, event: &Event) -> Result<()> {
        match &event.stream {
            _ if event.kind == EventType::Erased => self.take_summary(event),
            Stream::Job(job_id) => self.update_job_usage(job_id, event),
            Stream::Run(_) => self.update_run_usage(event),
            Stream::Ledger => Ok(()),
        }
    }

    fn update_job_usage(&mut self, job_id: &Id, event: &Event) -> Result<()> {
        let ending = event.phase.and_then(job_ending);
        let begins_to_wait = event.run_id.is_some() && event.touches(Waiting::PLACE);
        if event.kind == EventType::Created {
            self.add_job_row(event)?;
        } else if ending.is_none() && !begins_to_wait && !self.may_change_job_row(job_id, event)? {
            return Ok(());
        }
        let record = self.job_record(job_id)?;
        let Some(job) = record.job() else { return Ok(()) };
        let policy = self.policy_of(job)?;
        self.change_row(List::Jobs, job.created_position(), event, |page, index| {
            if let Ok(contract) = job.contract() {
                let model = MODEL_FIELDS.iter().find_map(|field| pointer::get(contract, field)?.as_str());
                page.set_name(index, Name::Capability, policy.pointers.capability_in(contract));
                page.set_name(index, Name::Model, model);
                page.rows[index].spend = contract["audit"].as_object().map(Spend::of).unwrap_or_default();
            }
            let row = &mut page.rows[index];
            row.only_waits |= begins_to_wait;
            if ending.is_some() {
                row.ending = ending;
                if let Some(start) = job.snapshot(SnapshotKind::Start)
                    && !row.only_waits
                {
                    row.millis = event.at.since(start.at).as_millis() as u64;
                }
            }
        })
    }

    /// Whether an event touches a field that the job's row rests on. Most appends do not, and must not pay for a
    /// copy of the job's record.
    fn may_change_job_row(&mut self, job_id: &Id, event: &Event) -> Result<bool> {
        if event.kind != EventType::Changed {
            return Ok(false);
        }
        if SPEND_FIELDS.iter().chain(&MODEL_FIELDS).chain(&["/capability"]).any(|field| event.touches(field))
        {
            return Ok(true);
        }
        // A policy may keep the capability elsewhere.
        if self.root.catalog.policies.is_empty() || event.run_id.is_some() {
            return Ok(false);
        }
        let change = self.changes.get(&Key::Job(job_id.clone()));
        let Some(Item::Record(record)) = change.map(|change| &change.item) else { return Ok(true) };
        let policy = record.job().map_or(0, |job| job.policy);
        Ok(event.touches(&self.policy(policy, false)?.pointers.capability))
    }

    fn add_job_row(&mut self, created: &Event) -> Result<()> {
        let mut run = None;
        if let Some(run_id) = &created.run_id
            && let Some((_, position)) = self.row_of(&Stream::Run(run_id.clone()))?
        {
            run = Some(position);
            self.change_row(List::Runs, position, created, |page, index| {
                let row = &mut page.rows[index];
                row.last_job = row.last_job.max(Some(created.position));
            })?;
        }
        self.add_row(List::Jobs, created)?;
        self.change_row(List::Jobs, created.position, created, |page, index| {
            page.rows[index].run = run;
            page.set_name(index, Name::Session, created.session.as_ref().map(Id::as_str));
            if run.is_none() {
                page.set_name(index, Name::Actor, Some(created.caller.as_deref().unwrap_or(&created.actor)));
            }
        })
    }

    fn update_run_usage(&mut self, event: &Event) -> Result<()> {
        let content = if let Content::Run(content) = &event.content { Some(&**content) } else { None };
        let spent = content.and_then(|content| Spend::deserialize(content.get("spent")?).ok());
        let ending = event.state.and_then(run_ending);
        let is_start = event.kind == EventType::RunStarted;
        if is_start {
            self.add_row(List::Runs, event)?;
        } else if ending.is_none() && spent.is_none() {
            return Ok(());
        }
        let Some((list, position)) = self.row_of(&event.stream)? else { return Ok(()) };
        self.change_row(list, position, event, |page, index| {
            if is_start {
                page.set_name(index, Name::Actor, Some(&event.actor));
                if let Some(content) = content {
                    page.set_name(index, Name::Workflow, content["workflow"]["name"].as_str());
                }
            }
            let row = &mut page.rows[index];
            if let Some(spent) = spent
                && event.position > row.spend_position
            {
                row.spend.add(spent);
                row.spend_position = event.position;
            }
            if ending.is_some() && row.ending.is_none() {
                row.ending = ending;
                row.millis = event.at.since(row.created_at).as_millis() as u64;
            }
        })
    }

    /// Sets what an `erased` event keeps. One that release 0.1 wrote keeps nothing.
    fn take_summary(&mut self, erased: &Event) -> Result<()> {
        let Some((list, position)) = self.row_of(&erased.stream)? else { return Ok(()) };
        self.change_row(list, position, erased, |page, index| {
            if let (List::Runs, Some(summary)) = (list, &erased.summary)
                && erased.position > page.rows[index].spend_position
            {
                page.set_name(index, Name::Workflow, summary.workflow.as_deref());
                page.rows[index].spend = summary.spent;
                page.rows[index].spend_position = erased.position;
            }
        })?;
        for work in erased.summary.iter().flat_map(|summary| &summary.work) {
            for job in &work.jobs {
                self.change_row(List::Jobs, job.position, erased, |page, index| {
                    page.set_name(index, Name::Capability, work.capability.as_deref());
                    page.set_name(index, Name::Model, work.model.as_deref());
                    page.rows[index].spend = job.spent;
                })?;
            }
        }
        Ok(())
    }

    /// The list that has a job or a run, and the position of its row.
    pub fn row_of(&mut self, stream: &Stream) -> Result<Option<(List, u64)>> {
        let Some(key) = Key::record(stream) else { return Ok(None) };
        let list = if matches!(stream, Stream::Run(_)) { List::Runs } else { List::Jobs };
        Ok(self.record(&key)?.map(|record| (list, record.history.first_position)))
    }

    /// Adds the row of the job or run that begins with the event `first`.
    fn add_row(&mut self, list: List, first: &Event) -> Result<()> {
        let number = self.page_number(list, first.position);
        if self.root.headers(list).get(number).is_some_and(|header| header.first_position == first.position) {
            self.insert(Key::Usage(list, number), Item::Usage(Arc::default()), first.position);
        }
        self.usage_page_mut(list, number, first)?.add(first.position, first.at);
        Ok(())
    }

    /// Passes `change` the page and the index of the row with this position, if there is such a row.
    fn change_row(
        &mut self,
        list: List,
        position: u64,
        event: &Event,
        change: impl FnOnce(&mut UsagePage, usize),
    ) -> Result<()> {
        if self.root.headers(list).is_empty() {
            return Ok(());
        }
        let page = self.usage_page_mut(list, self.page_number(list, position), event)?;
        if let Some(index) = page.find(position) {
            change(page, index);
        }
        Ok(())
    }

    fn usage_page_mut(&mut self, list: List, number: usize, event: &Event) -> Result<&mut UsagePage> {
        let key = Key::Usage(list, number);
        match self.item_mut(&key, event.position)? {
            Item::Usage(page) => Ok(Arc::make_mut(page)),
            _ => Err(missing(&key)),
        }
    }
}

fn job_ending(phase: Phase) -> Option<Ending> {
    match phase {
        Phase::Draft | Phase::Queued | Phase::Started => None,
        Phase::Succeeded => Some(Ending::Succeeded),
        Phase::Failed => Some(Ending::Failed),
        Phase::Cancelled => Some(Ending::Cancelled),
    }
}

fn run_ending(state: RunState) -> Option<Ending> {
    match state {
        RunState::Running | RunState::Waiting | RunState::Interrupted | RunState::Halted => None,
        RunState::Succeeded => Some(Ending::Succeeded),
        RunState::Degraded => Some(Ending::Degraded),
        RunState::Failed => Some(Ending::Failed),
        RunState::Cancelled => Some(Ending::Cancelled),
    }
}
