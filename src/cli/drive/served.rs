//! Watches a run that a server drives. Leaving early, as by Ctrl-C, does not stop the run.

use std::collections::HashMap;
use std::{pin::pin, sync::Arc};

use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::{Driving, REDRAW_PAUSE, board::Board, prompt::Prompter};
use crate::api::{Client, GetRun, ListEvents};
use crate::cli::{Context, Exit};
use crate::contract::{Content, Event, EventType, Id, RunState};
use crate::workflow::run::{Decision, Record, RunStatus};
use crate::{Code, Error, Result, engine::Progress, ledger::Filter, value};

const WAIT_SECONDS: u64 = 30;

/// Turns a run's events into the progress that its driver would report.
struct Narrator {
    steps: HashMap<Id, Arc<str>>,
    /// Its `after` is the last event told.
    untold: Filter,
}

impl Driving {
    /// Has the server set a run going by `request`, then shows it as far as it goes.
    pub(super) fn attend(
        &self,
        context: &Context,
        request: impl FnOnce(&Client) -> Result<RunStatus>,
    ) -> Result<Exit> {
        if self.workspace.is_some() || self.unconfined {
            return Err(Error::new(
                Code::BadInput,
                "a server decides where its steps run, and how they are confined",
            )
            .with_hint("leave out --workspace and --unconfined"));
        }
        let client = &context.client()?;
        // No event matches, so this costs nothing and gives only the log's last position.
        let before = client.send(ListEvents(Filter { before: Some(1), ..Filter::default() }))?.position;
        let status = request(client)?;
        let hint = format!("the run is on the server; `jobledger resume {}` watches it again", status.run_id);
        let watched = context.block_on(self.watch_served(context, client, status, before));
        self.conclude(context, client, watched.map_err(|error| error.with_hint(hint))?)
    }

    async fn watch_served(
        &self,
        context: &Context,
        client: &Client,
        status: RunStatus,
        after: u64,
    ) -> Result<RunStatus> {
        let mut narrator = Narrator::new(&status, after);
        let (mut board, mut prompter) =
            (Board::new(&context.out, &status, self.quiet), Prompter::at_terminal(context, client));
        let subscription = client.follow(Filter { limit: None, ..narrator.untold.clone() })?;
        let mut news =
            pin!(stream::unfold(subscription, async |mut events| Some((events.next().await, events))));
        loop {
            let mut at_rest =
                pin!(client.send_async(GetRun { run_id: status.run_id.clone(), wait: Some(WAIT_SECONDS) }));
            let status = loop {
                tokio::select! {
                    status = &mut at_rest => break status?,
                    Some(events) = news.next() => board.show(&narrator.tell(&events?)),
                    () = tokio::time::sleep(REDRAW_PAUSE) => board.show(&[]),
                }
            };
            // The reply can overtake the subscription.
            let told = narrator.untold.after;
            while let page = client.send_async(ListEvents(narrator.untold.clone())).await?
                && !page.events.is_empty()
            {
                board.show(&narrator.tell(&page.events));
            }
            match status.state {
                RunState::Running => continue,
                RunState::Waiting if narrator.untold.after != told => continue,
                RunState::Waiting => {}
                _ => return Ok(status),
            }
            let questions: Vec<_> =
                status.approvals.keys().filter_map(|job_id| narrator.question(job_id)).collect();
            board.show(&questions);
            if let Some(prompter) = &mut prompter {
                prompter.ask_all(&questions, &mut board, &CancellationToken::new()).await?;
            }
            let is_answered = prompter.as_ref().is_some_and(|prompter| Some(prompter.answered_at) > told);
            if !is_answered && !self.wait {
                return Ok(status);
            }
            while narrator.untold.after == told
                && let Some(events) = news.next().await
            {
                board.show(&narrator.tell(&events?));
            }
        }
    }
}

impl Narrator {
    fn new(status: &RunStatus, after: u64) -> Self {
        let jobs = status.steps.iter().flat_map(|(name, step)| {
            step.jobs.iter().map(move |job_id| (job_id.clone(), name.as_str().into()))
        });
        Self {
            steps: jobs.collect(),
            untold: Filter { after: Some(after), limit: Some(1000), ..Filter::of(&status.run_id) },
        }
    }

    fn tell(&mut self, events: &[Arc<Event>]) -> Vec<Progress> {
        let mut told = Vec::new();
        for event in events {
            if Some(event.position) <= self.untold.after {
                continue;
            }
            self.untold.after = Some(event.position);
            if let (EventType::RunDecided, Content::Run(record)) = (event.kind, &event.content) {
                for decision in value::from_value::<Record>(record).unwrap_or_default().decisions {
                    if let Decision::Created { step, job_id, .. } = &decision {
                        self.steps.insert(job_id.clone(), step.clone());
                    }
                    told.push(Progress::Decided(decision));
                }
            }
            let Some((job_id, step)) = event.job_id().and_then(|job_id| self.steps.get_key_value(job_id))
            else {
                continue;
            };
            let (job_id, step, at) = (job_id.clone(), step.clone(), event.at);
            if let Content::Finish { outcome, .. } = &event.content {
                told.push(Progress::Ended { step, job_id, at, failure: outcome.failure.clone() });
            } else if event.kind == EventType::Started {
                told.push(Progress::Started { step, job_id, at });
            }
        }
        told
    }

    fn question(&self, job_id: &Id) -> Option<Progress> {
        Some(Progress::NeedsApproval { step: self.steps.get(job_id)?.clone(), job_id: job_id.clone() })
    }
}
