//! The one wrapper around every request: pacing, retries and the record.

mod progress;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::message::{Message, Reply};
use super::pace::Pacer;
use super::provider::{CallFault, ModelConnection, PartialReply, Question};
use super::record::{CallRecord, RequestRecord};
use super::settings::Provider;
use crate::contract::Retry;
use crate::engine::runner::live::Channel;
use progress::RequestProgress;

/// With the backoff below, rides out an outage of about a minute.
const RETRIES_DEFAULT: u32 = 6;
const BACKOFF_DEFAULT: Duration = Duration::from_secs(1);
const BACKOFF_MAX: Duration = Duration::from_secs(60);
/// A longer `retry-after` interrupts the run, which frees its driver and loses nothing.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(300);

pub(super) struct ModelCaller<'a> {
    pub connection: ModelConnection<'a>,
    pub pacer: &'a Pacer,
    pub refuses_max_tokens: &'a AtomicBool,
    pub retry: Option<&'a Retry>,
    /// Whether a reply is arriving at this moment.
    pub is_replying: watch::Sender<bool>,
}

impl ModelCaller<'_> {
    /// A whole reply, or the fault that ended the tries.
    pub async fn call(
        &self,
        question: &mut Question<'_>,
        record: &mut CallRecord,
    ) -> Result<Reply, CallFault> {
        let retries_max = self.retry.map_or(RETRIES_DEFAULT, |retry| retry.times);
        let mut retries = 0;
        let mut pause = Duration::ZERO;
        loop {
            let began = Instant::now();
            if !pause.is_zero() {
                sleep(pause).await;
            }
            self.pacer.turn().await;
            record.waited += began.elapsed();

            let (message, asked_wait) = match self.send(question, record).await {
                Err(CallFault::Transient { message, wait }) => (message, wait),
                Err(CallFault::BadRequest { message, names_max_tokens }) => {
                    if !self.rephrase(question, names_max_tokens) {
                        return Err(CallFault::Permanent(message));
                    }
                    pause = Duration::ZERO;
                    continue;
                }
                settled => return settled,
            };
            if let Some(wait) = asked_wait.filter(|wait| *wait > RETRY_AFTER_MAX) {
                let wait = humantime::format_duration(Duration::from_secs(wait.as_secs()));
                return Err(CallFault::Permanent(format!(
                    "{message}; the provider asks for a wait of {wait}"
                )));
            }
            self.pacer.hold(asked_wait.unwrap_or_default());
            if retries == retries_max {
                return Err(CallFault::Permanent(format!(
                    "{message} (try {0} of {0})",
                    u64::from(retries) + 1
                )));
            }
            pause = if asked_wait.is_some() { Duration::ZERO } else { self.backoff(retries) };
            retries += 1;
        }
    }

    /// Changes a part of a refused request that servers disagree about. False if there is none left.
    fn rephrase(&self, question: &mut Question<'_>, names_max_tokens: bool) -> bool {
        if names_max_tokens && !question.avoids_max_tokens {
            question.avoids_max_tokens = true;
            self.refuses_max_tokens.store(true, Relaxed);
            return true;
        }
        // Not every server that refuses a schema's bounds says so.
        let bounded = question.bounded_schema.take();
        let takes_bounds = self.connection.model.provider == Provider::OpenAi;
        if takes_bounds && bounded.is_some() && bounded != question.schema {
            return true;
        }
        // A signature is void once the model behind a name has changed, and some servers refuse their own fields.
        question.avoids_state = question.conversation.encoded.has_state();
        question.avoids_state
    }

    async fn send(&self, question: &mut Question<'_>, record: &mut CallRecord) -> Result<Reply, CallFault> {
        let ModelConnection { name, model, live, .. } = self.connection;
        let sent_bytes = question.conversation.bytes();
        let message = question.conversation.messages().last().map(Message::text).unwrap_or_default();
        if record.requests.is_empty() && question.conversation.stored == 0 {
            live.write(Channel::Prompt, message.as_bytes());
        }
        if record.requests.last().is_some_and(|last| !last.partial.text.is_empty()) {
            live.write(Channel::Reply, b"\n[That reply was not adopted. The next one follows.]\n");
        }
        let mut progress = RequestProgress::begin(live, record, model.price, sent_bytes);
        let request = record.requests.push_mut(RequestRecord {
            model: name.to_owned(),
            price: model.price,
            message,
            sent_bytes,
            is_open: true,
            ..RequestRecord::default()
        });
        let mut listener = |partial: &PartialReply| {
            progress.update(partial);
            self.is_replying.send_replace(partial.has_begun);
        };
        let sent = self.connection.send(question, &mut request.partial, &mut listener).await;
        request.is_open = false;
        self.is_replying.send_replace(false);
        request.fault = sent.as_ref().err().map(|fault| fault.message().to_owned());
        live.set_spend(record.spend());
        sent
    }

    /// Doubles each time. Jitter keeps parallel steps that failed together from returning together.
    fn backoff(&self, retries: u32) -> Duration {
        let first = self.retry.and_then(|retry| retry.backoff).map_or(BACKOFF_DEFAULT, |span| span.0);
        let doubled = first.saturating_mul(2u32.saturating_pow(retries)).min(BACKOFF_MAX.max(first));
        doubled - doubled.mul_f64(rand::random_range(0.0..0.25))
    }
}
