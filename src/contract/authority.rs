//! Who may act on a job, beyond owning the fields: layers, approvers, a worker's lease and a run's engine.

use super::{ADMIN, APPROVER, LAUNCHER, LEDGER, MATERIALIZER, RUNNER};
use super::{
    Action, Actor, ApprovalState, Command, Content, Envelope, Event, EventType, Id, Job, Lease, Policy,
};
use crate::value::from_value;
use crate::{Code, Error, Result, error::listed};

pub(super) fn require_listed(actor: &Actor, policy: &Policy) -> Result<()> {
    let Some(approvers) = &policy.approval.approvers else { return Ok(()) };
    if approvers.iter().any(|approver| Actor::same_person(approver, actor.name())) {
        return Ok(());
    }
    let message = format!("{} is not among the approvers: {}", actor.name(), listed(approvers));
    Err(Error::new(Code::NotApprover, message))
}

/// Refuses an actor who may not approve, reject or revoke this job.
pub(super) fn require_approver(job: &Job, actor: &Actor, policy: &Policy) -> Result<()> {
    match job.status.approval.terms.as_ref().filter(|terms| !terms.groups.is_empty()) {
        Some(terms) => terms.groups.iter().try_for_each(|group| actor.require_group(group))?,
        None => actor.require(APPROVER)?,
    }
    require_listed(actor, policy)
}

/// Whether the policy keeps this actor from approving their own work.
pub(super) fn is_kept_separate(actor: &Actor, policy: &Policy) -> bool {
    policy.approval.separate.unwrap_or(!actor.has(ADMIN))
}

/// Who chose the inputs of a job's run, and so wrote all of its jobs: whoever started the run, then whoever
/// started each run that it was forked from. A job outside any run has none.
pub(crate) fn starters(job: &Job, mut run_started: impl FnMut(&Id) -> Result<Event>) -> Result<Vec<String>> {
    let mut starters = Vec::new();
    let mut run_id = job.status.run_id.clone();
    while let Some(id) = run_id {
        let started = run_started(&id)?;
        run_id = match &started.content {
            Content::Run(start) => from_value(&start["fork"]["run_id"])?,
            _ => None,
        };
        starters.push(started.envelope.actor);
    }
    Ok(starters)
}

/// Refuses an actor who wrote one of the job's covered fields, or is among its run's `starters`.
pub(super) fn require_no_author(job: &Job, actor: &Actor, starters: &[String]) -> Result<()> {
    let is_actor = |name: &String| Actor::same_person(name, actor.name());
    let deed = if starters.iter().any(is_actor) {
        "chose the inputs of the run behind"
    } else if job.authors.iter().any(is_actor) {
        "wrote part of"
    } else {
        return Ok(());
    };
    Err(Error::new(Code::OwnWork, format!("{} {deed} {}", actor.name(), job.id())))
}

/// Without `admin`, an actor amends or cancels only the jobs of a run that they started, or those that they may approve.
pub(super) fn require_stake(job: &Job, actor: &Actor, policy: &Policy, started: &Event) -> Result<()> {
    let is_starter = Actor::same_person(&started.actor, actor.name());
    let is_approver = require_approver(job, actor, policy).is_ok();
    if actor.has(ADMIN) || is_starter || is_approver {
        return Ok(());
    }
    let message = format!(
        "{} neither started the run of {} nor may approve it, so cannot amend or cancel it",
        actor.name(),
        job.id()
    );
    Err(Error::new(Code::MissingRole, message)
        .with("role", APPROVER)
        .with_hint("ask whoever started the run, or one of its approvers"))
}

pub(super) fn acting_layer<'a>(command: &'a Command, policy: &'a Policy) -> Result<&'a str> {
    let steps = &policy.transitions;
    let wanted = match &command.action {
        Action::Append { .. } => {
            let layer = command
                .layer
                .as_deref()
                .ok_or_else(|| Error::new(Code::BadInput, "a change needs a layer"))?;
            return policy.check_layer(layer).map(|()| layer);
        }
        Action::Approve { .. } | Action::Reject { .. } | Action::Revoke { .. } | Action::Answer(_) => {
            APPROVER
        }
        Action::Expire => LEDGER,
        Action::Create { .. } | Action::Call { .. } => &steps.create,
        Action::Queue => &steps.queue,
        Action::Start { .. } => &steps.start,
        Action::Finish(_) | Action::Salvage(_) => &steps.finish,
        Action::Cancel | Action::Withdraw(_) => &steps.cancel,
    };
    match command.layer.as_deref() {
        Some(layer) if layer != wanted => {
            policy.check_layer(layer)?;
            Err(Error::new(Code::WrongLayer, format!("that transition is for {wanted}, not {layer}")))
        }
        _ => Ok(wanted),
    }
}

/// The lease, the audit and the finish of a claimed job are its worker's, and go through the engine.
pub(super) fn respect_lease(job: &Job, command: &Command, layer: &str, actor: &Actor) -> Result<()> {
    let is_workers = match command.action {
        Action::Append { .. } => [LAUNCHER, RUNNER].contains(&layer),
        Action::Finish(_) => true,
        _ => false,
    };
    let lease = (is_workers && !actor.has(ADMIN)).then(|| Lease::of(job)).flatten();
    lease.map_or(Ok(()), |lease| Err(lease.held_by_another(job)))
}

/// A run's job is its engine's. Whoever else could redirect, start or finish it could run what was
/// never declared, or forge what a gate measured.
pub(super) fn respect_engine(job: &Job, event: &Envelope, actor: &Actor) -> Result<()> {
    let Some(run_id) = job.status.run_id.as_ref().filter(|_| !actor.has(ADMIN)) else { return Ok(()) };
    let action = match event.kind {
        EventType::Approved
        | EventType::Rejected
        | EventType::Revoked
        | EventType::Expired
        | EventType::Cancelled => {
            return Ok(());
        }
        EventType::Finished if event.layer == APPROVER => return Ok(()),
        EventType::Changed if !event.covered => "write in the engine's sections of",
        EventType::Changed if job.status.approval.state == ApprovalState::NotRequired => {
            "amend, with no approver to see it,"
        }
        EventType::Changed => return Ok(()),
        _ => "queue, start or finish",
    };
    let hint = "the engine takes a run's jobs through their steps, and a worker gets one by claiming it";
    actor.require(ADMIN).map_err(|error| {
        error.followed_by(&format!(", so cannot {action} a job of the run {run_id}")).with_hint(hint)
    })
}

/// A call is started and finished by its caller, for whom the engine vouches. Anyone else would use up its approval,
/// or forge its result.
pub(super) fn respect_caller(job: &Job, event: &Envelope, actor: &Actor) -> Result<()> {
    let Some(caller) = &job.status.caller else { return Ok(()) };
    let is_callers = [EventType::Queued, EventType::Started, EventType::Finished].contains(&event.kind)
        || event.kind == EventType::Changed && !event.covered;
    if !is_callers {
        return Ok(());
    }
    actor.require(ADMIN).map_err(|error| {
        error
            .followed_by(&format!(", so cannot carry out a call of {caller}"))
            .with_hint("a call starts by itself once it is approved, and its caller finishes it")
    })
}

/// Whether the actor may change the job's capability.
pub(super) fn may_redirect(job: &Job, layer: &str, actor: &Actor) -> Result<()> {
    if job.status.run_id.is_none() || layer != MATERIALIZER {
        return Ok(());
    }
    actor.require(ADMIN).map_err(|error| error.followed_by(", so cannot change what a run's job runs"))
}

/// An earlier version, or a workflow's own, may do without the approval that the name needs.
pub(super) fn may_pin_unlisted(pin: &str, name: &str, actor: &Actor) -> Result<()> {
    if actor.has(ADMIN) {
        return Ok(());
    }
    let message = format!("only an admin may pin `{pin}`: it is not what `{name}` means now");
    Err(Error::new(Code::MissingRole, message)
        .with("role", ADMIN)
        .with_hint("give the bare name, which pins the latest declared version"))
}
