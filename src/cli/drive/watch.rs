//! Shows a run as its log tells it, and asks for its approvals and answers, until it goes no further.

use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::{Driving, board::Board, prompt::Prompter, stream::OutputStream};
use crate::Result;
use crate::api::{Client, GetContract, GetRun, ListEvents};
use crate::cli::Context;
use crate::contract::{Id, RunState};
use crate::engine::{Narrator, Progress, SHORT_WAIT};
use crate::ledger::{At, Filter};
use crate::workflow::run::RunStatus;

/// How often the times of the steps at work are drawn again.
const REDRAW_PAUSE: Duration = Duration::from_millis(100);
/// How long each request for the run's status waits for the run to come to rest.
const WAIT_SECONDS: u64 = 30;
const PAGE_EVENTS: usize = 1000;

pub(super) struct Watcher<'a> {
    pub run_id: Id,
    client: &'a Client,
    narrator: Narrator,
    board: Board<'a>,
    stream: Option<OutputStream<'a>>,
    prompter: Option<Prompter<'a>>,
}

impl<'a> Watcher<'a> {
    /// A watcher of the events after `position`, for a run that a request has left as in `status`.
    pub async fn new(
        context: &'a Context,
        client: &'a Client,
        status: &RunStatus,
        position: u64,
        options: &Driving,
    ) -> Result<Self> {
        let mut watcher = Self {
            run_id: status.run_id.clone(),
            client,
            narrator: Narrator::new(status, position),
            board: Board::new(&context.out, status, options.quiet),
            stream: options.stream.then(|| OutputStream::new(&context.out, &status.run_id, position)),
            prompter: Prompter::at_terminal(context, client),
        };
        watcher.show_offers(status).await?;
        Ok(watcher)
    }

    /// Returns where the run stands once it has stopped or, unless told to `wait`, once it can only wait
    /// for others, or for longer than a minute.
    pub async fn watch(&mut self, wait: bool, stop: &CancellationToken) -> Result<RunStatus> {
        let client = self.client;
        let subscription = client.follow(self.narrator.unheard())?;
        let mut events =
            pin!(stream::unfold(subscription, async |mut events| Some((events.next().await, events))));
        let first = self.narrator.tell(&[]);
        self.show(&first, stop).await?;
        loop {
            let answers = self.answer_count();
            let mut at_rest =
                pin!(client.send_async(GetRun { run_id: self.run_id.clone(), wait: Some(WAIT_SECONDS) }));
            let status = loop {
                let told = tokio::select! {
                    status = &mut at_rest => break status?,
                    Some(events) = events.next() => self.narrator.tell(&events?),
                    () = tokio::time::sleep(REDRAW_PAUSE) => Vec::new(),
                };
                self.show(&told, stop).await?;
            };
            // The reply can overtake the subscription.
            let told = self.read_the_rest().await?;
            self.show(&told, stop).await?;
            let is_outdated = self.answer_count() > answers || status.updated_at < self.narrator.updated_at();
            match status.state {
                _ if stop.is_cancelled() || status.abandoned => return Ok(status),
                RunState::Running => continue,
                RunState::Waiting if is_outdated => continue,
                RunState::Waiting if wait || has_short_wait(&status) => {}
                _ => return Ok(status),
            }
            // A status costs the whole run, so it is not read again for each job of an outside worker.
            let mut is_waiting = true;
            while is_waiting && let Some(Some(events)) = stop.run_until_cancelled(events.next()).await {
                let events = events?;
                // Unless told to wait, it must see whether the next wait is short too.
                is_waiting = wait && events.iter().all(|event| event.state.is_none());
                let told = self.narrator.tell(&events);
                self.show(&told, stop).await?;
            }
        }
    }

    /// Shows what has been recorded since the watch ended.
    pub async fn show_the_rest(&mut self) -> Result<()> {
        let told = self.read_the_rest().await?;
        self.draw(&told).await
    }

    /// Prints the jobs' output, if that is wanted, and then the progress that followed from it.
    async fn draw(&mut self, told: &[Progress]) -> Result<()> {
        if let Some(stream) = &mut self.stream {
            self.board.hide();
            stream.catch_up(self.client).await?;
            // Drawing the steps at work again would break the line that a model is in the middle of.
            if told.is_empty() && stream.is_within_line() {
                return Ok(());
            }
            stream.end_line();
        }
        self.board.show(told);
        Ok(())
    }

    async fn show(&mut self, told: &[Progress], stop: &CancellationToken) -> Result<()> {
        self.draw(told).await?;
        match &mut self.prompter {
            Some(prompter) => prompter.ask_all(told, &mut self.board, stop).await,
            None => Ok(()),
        }
    }

    /// Says which workers each step was waiting for already.
    async fn show_offers(&mut self, status: &RunStatus) -> Result<()> {
        let mut offers = Vec::new();
        for job_id in status.unclaimed() {
            let Some(step) = self.narrator.step_of(job_id).cloned() else { continue };
            if offers
                .iter()
                .any(|offer| matches!(offer, Progress::Offered { step: other, .. } if *other == step))
            {
                continue;
            }
            let contract = self.client.send_async(GetContract::new(job_id, At::Latest)).await?;
            if let Some(queue) = contract["dispatch"]["queue"].as_str() {
                offers.push(Progress::Offered { step, job_id: job_id.clone(), queue: queue.to_owned() });
            }
        }
        self.board.show(&offers);
        Ok(())
    }

    async fn read_the_rest(&mut self) -> Result<Vec<Progress>> {
        let mut told = Vec::new();
        loop {
            let unheard = Filter { limit: Some(PAGE_EVENTS), ..self.narrator.unheard() };
            let page = self.client.send_async(ListEvents(unheard)).await?;
            told.extend(self.narrator.tell(&page.events));
            if page.next.is_none() {
                return Ok(told);
            }
        }
    }

    fn answer_count(&self) -> usize {
        self.prompter.as_ref().map_or(0, |prompter| prompter.asked_count())
    }
}

/// Whether one of the run's waits ends soon, and a driver is there to go on from it.
fn has_short_wait(status: &RunStatus) -> bool {
    status.attended && status.due.is_some_and(|due| due.since(status.measured_to()) <= SHORT_WAIT)
}
