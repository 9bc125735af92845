//! How a server applies the `retention` of its settings.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Retention;
use crate::Result;
use crate::contract::{ADMIN, Actor};
use crate::engine::{Supervisor, off_thread};

/// The actor of the erasures.
const RETENTION: &str = "retention";
/// How often the settings are looked at.
const LOOK_PAUSE: Duration = Duration::from_secs(2);
/// The time between two prunings, unless an age is shorter. Each makes every process drop what it has cached.
const PRUNING_PAUSE_MAX: Duration = Duration::from_secs(3600);

impl Supervisor {
    /// Prunes as soon as the settings have a `retention`, and from then on at intervals.
    pub(crate) async fn apply_retention(self: Arc<Self>) -> Infallible {
        let mut last_pruning: Option<Instant> = None;
        loop {
            // Whoever broke the file may have meant to lengthen an age, so the last good settings do not count.
            if self.runner.refresh().await.is_ok()
                && let Some(retention) = self.runner.host().retention.clone()
                && last_pruning.is_none_or(|last| last.elapsed() >= pause_for(&retention))
            {
                let supervisor = self.clone();
                if let Err(error) = off_thread(move || supervisor.prune_and_log(&retention)).await {
                    tracing::warn!(%error, hint = error.hint(), "cannot prune");
                }
                last_pruning = Some(Instant::now());
            }
            tokio::time::sleep(LOOK_PAUSE).await;
        }
    }

    fn prune_and_log(&self, retention: &Retention) -> Result<()> {
        let actor = Actor::authenticated(RETENTION, [ADMIN.to_owned()].into())?;
        let pruning = self.prune(&actor, retention, false)?;
        let runs = pruning.runs.len();
        let jobs = pruning.jobs.len();
        if runs + jobs > 0 {
            tracing::info!(runs, jobs, bytes = pruning.bytes, kept = pruning.kept.len(), "pruned");
        }
        Ok(())
    }
}

fn pause_for(retention: &Retention) -> Duration {
    retention.shortest_age().unwrap_or(PRUNING_PAUSE_MAX).min(PRUNING_PAUSE_MAX)
}
