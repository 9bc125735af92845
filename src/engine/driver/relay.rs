//! A worker's finish, the run's next decisions and the worker's next claim, as one commit.
//!
//! It is only a shortcut. If anything stands in its way the driver drops the relay, and the worker's
//! request then makes its own commits, and meets its own refusal.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{Driver, turn::Turn};
use crate::contract::{Action, Actor, Command, Job, Phase, RUNNER};
use crate::engine::workers::Wish;
use crate::ledger::Write;
use crate::value::Edit;
use crate::workflow::run::Ending;

/// Where the workers of this process reach a run's driver.
pub(crate) type Desk = mpsc::UnboundedSender<Relay>;

pub(crate) struct Relay {
    /// Known to hold the job that it finishes.
    pub worker: Actor,
    pub finish: Command,
    pub wish: Wish,
    /// Answered once the finish is durable, with the job that was claimed beside it.
    pub reply: oneshot::Sender<Option<Job>>,
}

impl Driver {
    /// Finishes the job of the relay that has come, if any has.
    pub(super) fn relay_finish(&mut self, turn: &mut Turn, relay: Relay) {
        let job = self.projection.jobs.get(&relay.finish.job_id);
        let Some(job) = job.filter(|job| job.status.phase == Phase::Started) else { return };
        let (Action::Finish(outcome), Ok(contract)) = (&relay.finish.action, job.contract()) else { return };
        let audit = contract["audit"].as_object().cloned().unwrap_or_default();
        let ending = Ending::finished(Arc::new(outcome.clone()), &audit);
        // This records nothing, but is refused if the ledger has a later audit than the core is given.
        let nothing = Edit::Fields { set: Vec::new(), unset: Vec::new() };
        let unchanged = Command::append(job.id(), RUNNER, job.revision(), nothing, "as it was read");
        turn.commit.writes.extend([unchanged, relay.finish.clone()].map(|command| relay.signed(command)));
        self.take(turn, &relay.finish.job_id, ending);
        turn.relay = Some((relay, None));
    }

    /// Starts for the relay's worker the first job that this turn has offered to its queue.
    pub(super) fn relay_claim(&self, turn: &mut Turn) {
        let Some((relay, claimed)) = &mut turn.relay else { return };
        let fitting = turn.offered.iter().filter(|(queue, _)| *queue == relay.wish.queue);
        let mut open = fitting.filter_map(|(_, job_id)| Some((job_id, turn.tickets.get(job_id)?)));
        if let Some((job_id, ticket)) = open.next()
            && !self.projection.run.is_stopping()
            && !relay.reply.is_closed()
        {
            let timeout = self.engine.runner.host().limits.timeout_for(ticket.capability.timeout);
            let lease = relay.wish.lease(&relay.worker, self.engine.ledger.now(), timeout);
            turn.commit
                .writes
                .extend(lease.commands(job_id, ticket.revision).map(|command| relay.signed(command)));
            *claimed = Some(job_id.clone());
        }
    }
}

impl Relay {
    fn signed(&self, command: Command) -> Write {
        Write::JobAs(self.worker.clone(), command)
    }
}
