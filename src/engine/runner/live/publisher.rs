//! The timer beside a job, which publishes its output and reports its spending.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::masking::MaskedStream;
use super::{Channel, Live};
use crate::contract::{Capability, Id};
use crate::engine::runner::secrets::Secrets;
use crate::engine::runner::{Executor, Finished, Runner, Work, offload};
use crate::ledger::LiveWriter;
use crate::workflow::run::Spend;

/// Short enough to read as live, and long enough that a quick job ends before it.
const TICK: Duration = Duration::from_millis(100);

struct Publisher {
    live: Live,
    executor: Arc<Executor>,
    capability: Arc<Capability>,
    job_id: Id,
    streams: BTreeMap<Channel, MaskedStream>,
    writer: LiveWriter,
    has_warned: bool,
}

impl Runner {
    /// As [`Runner::run`], for a job of the run `run_id`. Its output can be read while it works, and
    /// `on_spend` is told at each tick what it has spent so far.
    pub(in crate::engine) async fn run_live(
        &self,
        run_id: &Id,
        work: Work,
        cancel: &CancellationToken,
        live: &Live,
        on_spend: impl Fn(Spend),
    ) -> Finished {
        // A function has no handle to write to, and a chain of quick ones should not pay for timers.
        if work.capability.worker.is_some() {
            return self.run(work, cancel).await;
        }
        let executor = self.executor();
        let capability = work.capability.clone();
        let job_id = work.contract.job_id.clone();
        let stop = cancel.child_token();
        let ended = CancellationToken::new();
        let working = async {
            let finished = self.run_with(work, &stop, live.clone()).await;
            ended.cancel();
            finished
        };
        // A tick that has begun is awaited, so nothing is published after the caller has removed the output.
        let ticking = async {
            let publisher = std::sync::LazyLock::new(|| {
                Arc::new(parking_lot::Mutex::new(Publisher {
                    live: live.clone(),
                    writer: executor.shared.ledger.live_writer(run_id, &job_id),
                    executor,
                    capability,
                    job_id,
                    streams: BTreeMap::new(),
                    has_warned: false,
                }))
            });
            while ended.run_until_cancelled(tokio::time::sleep(TICK)).await.is_some() {
                let publisher = Arc::clone(&publisher);
                let stop = stop.clone();
                // If the system has no thread to spare, the next tick tries again.
                _ = offload(move || publisher.lock().tick(&stop)).await;
                if !ended.is_cancelled() {
                    on_spend(live.spend());
                }
            }
        };
        tokio::join!(working, ticking).0
    }
}

impl Publisher {
    fn tick(&mut self, stop: &CancellationToken) {
        // A command whose spending cannot be counted must not go on spending. It fails with the cause.
        if self.live.poll_audit_file().is_err() {
            stop.cancel();
        }
        let texts = self.take_texts();
        if texts.is_empty() {
            return;
        }
        self.live.0.is_published.store(true, Relaxed);
        // The job goes on, and its logs are stored when it ends.
        if let Err(error) = self.writer.append(texts)
            && !mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(job_id = %self.job_id, %error, "cannot publish a job's live output");
        }
    }

    /// The output since the last tick, masked, each text after the name of its log.
    fn take_texts(&mut self) -> Vec<(&'static str, String)> {
        let pending = mem::take(&mut *self.live.0.pending.lock());
        let mut texts = Vec::new();
        if pending.chunks.is_empty() {
            return texts;
        }
        let secrets = self.secrets();
        for (channel, chunk) in pending.chunks {
            texts.push((channel.name(), self.streams.entry(channel).or_default().push(&chunk, &secrets)));
        }
        for (channel, bytes) in pending.dropped {
            texts.push((channel.name(), self.streams.entry(channel).or_default().gap(bytes, &secrets)));
        }
        texts.retain(|(_, text)| !text.is_empty());
        texts
    }

    /// They are gathered anew each time, since another run may have brought a secret meanwhile.
    fn secrets(&self) -> Secrets {
        let mut secrets = self.executor.with_given(self.executor.secrets(), &self.capability);
        if self.capability.prompt.is_some() {
            self.executor.add_model_keys(&mut secrets);
        }
        self.live.add_secrets_to(&mut secrets);
        secrets
    }
}
