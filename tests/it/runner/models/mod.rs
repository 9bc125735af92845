//! Model jobs, against servers on loopback and stand-in programs.

mod dialects;
mod fallback;
mod http;
mod live;
mod media;
mod programs;
mod replies;
mod turns;

use jobledger::contract::{Failure, Outcome};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Desk;
use crate::model_server::ModelServer;

const HELLO: &str = "{prompt: Hello, retry: {times: 2, backoff: 1ms}}";

struct Asked {
    outcome: Outcome,
    audit: Value,
}

impl Desk {
    fn with_model(model: Value) -> Self {
        Self::with_settings(&json!({"models": {"it": model}}).to_string())
    }

    fn with_server(provider: &str, server: &ModelServer) -> Self {
        let price = json!({"input": 2, "output": 10, "cache_read": 0.2});
        Self::with_model(json!({"provider": provider, "id": "m", "url": server.url, "price": price}))
    }

    async fn ask(&self, yaml: &str, inputs: Value) -> Asked {
        let finished = self.runner.run(self.work(yaml, inputs), &CancellationToken::new()).await;
        self.keep(finished.attachments);
        Asked { outcome: finished.outcome, audit: finished.audit.into() }
    }

    async fn greet(&self) -> Asked {
        self.ask(HELLO, json!({})).await
    }
}

impl Asked {
    fn output(&self) -> &Value {
        assert_eq!(self.outcome.failure, None);
        self.outcome.output.as_ref().unwrap()
    }

    /// Asserts that nothing was adopted, why, and whether the machinery is to blame.
    #[track_caller]
    fn assert_failed(&self, cause: &str, machinery: bool) {
        let Outcome { output, files, failure, .. } = &self.outcome;
        let is_it = |failure: &Failure| failure.message.contains(cause) && failure.machinery == machinery;
        assert!(failure.as_ref().is_some_and(is_it), "expected `{cause}`, got {failure:?}");
        assert!(output.is_none() && files.is_empty());
    }
}
