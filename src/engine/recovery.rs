//! Takes up a run whose driver has died, unless the run itself seems to be what kills its drivers.

use super::history::record_write;
use super::runs::off_thread;
use super::{Driver, Engine, Resume};
use crate::Result;
use crate::contract::{EventType, Id, RunState};
use crate::ledger::{Commit, Filter, Ledger};
use crate::workflow::run::{Order, Projection, Record};

/// After this many recoveries in a row that recorded nothing more, a run waits for a person.
const FRUITLESS_RECOVERIES_MAX: usize = 3;

impl Engine {
    /// Resumes a run without anyone's order, or returns `None` after interrupting it.
    ///
    /// The attempt is recorded before the run is read, since reading it may be what exhausts the host.
    /// A job that kills its host once it has started is bounded by the run core's count of cut-offs.
    pub(crate) async fn recover(&self, run_id: &Id) -> Result<Option<Driver>> {
        let hold = self.hold(run_id).await?;
        if self.ledger.run(run_id)?.is_some_and(|run| run.state == RunState::Running) {
            let (ledger, id) = (self.ledger.clone(), run_id.clone());
            let gives_up =
                off_thread(move || fruitless_recoveries(&ledger, &id)).await? >= FRUITLESS_RECOVERIES_MAX;
            let write = if gives_up {
                let reason = format!(
                    "the server ended {FRUITLESS_RECOVERIES_MAX} times in a row as it took this run up, perhaps for lack of memory"
                );
                let order = Some(Order::Pause { reason: reason.clone() });
                let record = Record { recovery: true, order, ..Record::default() };
                record_write(run_id, None, &record, Some(RunState::Interrupted), reason)
            } else {
                let record = Record { recovery: true, ..Record::default() };
                record_write(run_id, None, &record, None, "take the run up after its driver ended".into())
            };
            self.ledger
                .commit_async(Commit { fence: hold.fence(), ..Commit::new(&self.actor) }.with(write))
                .await?;
            if gives_up {
                return Ok(None);
            }
        }
        self.take_up(self.load(run_id).await?, hold, Resume::default()).map(Some)
    }
}

/// How many of the run's last events are recoveries.
fn fruitless_recoveries(ledger: &Ledger, run_id: &Id) -> Result<usize> {
    let last = Filter { newest_first: true, limit: Some(FRUITLESS_RECOVERIES_MAX), ..Filter::of(run_id) };
    let mut count = 0;
    for event in ledger.log(&last)?.events {
        if event.kind != EventType::RunDecided || !Projection::read_record(&event)?.recovery {
            break;
        }
        count += 1;
    }
    Ok(count)
}
