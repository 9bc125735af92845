//! Counts and timings, in the text format that Prometheus reads.

use prometheus_client::encoding::{EncodeLabelSet, text::encode};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use super::exchange::{Reply, reply};
use crate::{Error, Result, ledger::Ledger};

pub(super) struct Metrics {
    pub connections: InProgress,
    pub subscribers: InProgress,
    registry: Registry,
    requests: Family<ReplyLabels, Counter>,
    seconds: Family<RequestLabels, Histogram, fn() -> Histogram>,
    position: Gauge,
}

/// A number of things that are in progress.
#[derive(Default)]
pub(super) struct InProgress(Gauge);

/// Counts as one thing in progress until it is dropped.
pub(super) struct InProgressGuard(Gauge);

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    request: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ReplyLabels {
    request: &'static str,
    status: u16,
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = Self {
            connections: InProgress::default(),
            subscribers: InProgress::default(),
            registry: Registry::with_prefix("jobledger"),
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 2.0, 16))),
            position: Gauge::default(),
        };
        all.registry.register("requests", "Requests answered", all.requests.clone());
        all.registry.register("request_seconds", "The time until a reply began", all.seconds.clone());
        all.registry.register("connections", "Open connections", all.connections.0.clone());
        all.registry.register("subscribers", "Open event streams", all.subscribers.0.clone());
        all.registry.register("position", "The position of the ledger's last event", all.position.clone());
        all
    }

    pub fn count(&self, request: &'static str, status: u16, seconds: f64) {
        self.requests.get_or_create(&ReplyLabels { request, status }).inc();
        self.seconds.get_or_create(&RequestLabels { request }).observe(seconds);
    }

    pub async fn reply(&self, ledger: &Ledger) -> Result<Reply> {
        let mut text = String::new();
        self.position.set(ledger.position_async().await?.cast_signed());
        encode(&mut text, &self.registry).map_err(|cause| Error::io("write the metrics", cause))?;
        Ok(reply(200, "application/openmetrics-text; version=1.0.0; charset=utf-8", text))
    }
}

impl InProgress {
    pub fn hold(&self) -> InProgressGuard {
        self.0.inc();
        InProgressGuard(self.0.clone())
    }
}

impl Drop for InProgressGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
