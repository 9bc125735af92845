//! The rules: whether a command is allowed, and the event that it causes.

use std::{borrow::Cow, sync::Arc};

use serde_json::{Value, json};

use super::approval::Transition;
use super::authority::{self, acting_layer, require_listed, respect_engine, respect_lease};
use super::compile::{add_missing, compile};
use super::ownership::{self, is_placeholder};
use super::proposal::Proposal;
use super::{ADMIN, APPROVER, Failure, LEDGER, ModelTurn, Terms, Waiting, amendment, step_scope};
use super::{Action, Actor, ApprovalState, Capability, Command, Content, Event, EventType, Id, Job};
use super::{Outcome, Phase, Pin, Policy, Requirement, SnapshotKind, Stream, policy::is_ledgers, shape};
use crate::value::{self, Digest, Edit, Exact, FileRef, Time, pointer};
use crate::{Code, Error, Result, error::listed};

/// Where a call's contract lists the strings in its inputs that stand for numbers.
pub(crate) const CALL_NUMBERS: &str = "/settings/numbers";

/// The cause of a conflict: the revision that the caller had read.
#[derive(serde::Serialize)]
pub(crate) struct StaleRead {
    pub expected_revision: u64,
}

/// What the rules need to know beyond the job itself, as of the commit being decided.
pub(crate) trait Facts {
    /// The time that the commit's events will have.
    fn now(&self) -> Time;
    /// The position of the policy that new jobs get, or 0 for the default one.
    fn current_policy(&self) -> u64;
    /// The policy set at `position`, or its form for the jobs of runs.
    fn policy(&mut self, position: u64, for_run: bool) -> Result<Arc<Policy>>;
    /// The latest version that is declared under a name.
    fn latest(&mut self, name: &str) -> Option<Pin>;
    /// The declaration that `pin` names, if there is one.
    fn capability(&mut self, pin: &Pin) -> Result<Option<Arc<Capability>>>;
    /// Another job's phase, if that job exists.
    fn phase(&mut self, job_id: &Id) -> Result<Option<Phase>>;
    /// A run's first event.
    fn run_started(&mut self, run_id: &Id) -> Result<Event>;
    /// Refuses a file or folder that the ledger does not hold.
    fn require_stored(&mut self, file: &FileRef) -> Result<()>;
}

/// The event that `command` causes, `None` if it changes nothing, or the reason that it is refused.
/// The command must have passed [`Command::check`]. If the job's approval is overdue, [`Action::Expire`] must come first.
pub(crate) fn decide(
    job: Option<&Job>,
    command: &Command,
    actor: &Actor,
    facts: &mut dyn Facts,
) -> Result<Option<Event>> {
    let id = &command.job_id;
    let (policy_position, run_id) = match (job, &command.action) {
        (None, Action::Create { run_id, .. }) => (facts.current_policy(), run_id),
        (None, Action::Call { .. }) => (facts.current_policy(), &None),
        (None, _) => return Err(id.unknown_job()),
        (Some(_), Action::Create { .. } | Action::Call { .. }) => return Err(id.taken()),
        (Some(job), _) => (job.policy, &job.status.run_id),
    };
    let (caller, session) = match (job, &command.action) {
        (Some(job), _) => (job.status.caller.clone(), job.status.session.clone()),
        (None, Action::Call { session, .. }) => (Some(actor.name().to_owned()), session.clone()),
        (None, _) => (None, None),
    };
    let is_call = caller.is_some();
    let policy = facts.policy(policy_position, run_id.is_some() || is_call)?;
    let layer = acting_layer(command, &policy)?;
    match command.action {
        // The job's terms say which role decides on it, and the clock alone decides on an expiry.
        Action::Approve { .. } | Action::Reject { .. } | Action::Revoke { .. } | Action::Expire => {}
        _ => actor.require(layer)?,
    }
    job.map_or(Ok(()), |job| respect_lease(job, command, layer, actor))?;

    let mut case = CommandContext {
        command,
        actor,
        layer,
        policy: &policy,
        is_of_run: run_id.is_some(),
        is_call,
        facts,
    };
    let mut event = match (job, &command.action) {
        (_, Action::Create { contract, .. } | Action::Call { contract, .. }) => {
            Some(case.create(contract, policy_position)?)
        }
        (None, _) => return Err(id.unknown_job()),
        (Some(job), Action::Append { expected_revision, edit }) => {
            case.append(job, *expected_revision, edit)?
        }
        (Some(job), Action::Approve { revision, overrule }) => Some(case.approve(job, *revision, *overrule)?),
        (Some(job), Action::Reject { revision }) => Some(case.reject(job, *revision)?),
        (Some(job), Action::Revoke { approval }) => Some(case.revoke(job, *approval)?),
        (Some(job), Action::Expire) => case.expire(job)?,
        (Some(job), Action::Queue) => Some(case.queue(job)?),
        (Some(job), Action::Start { revision }) => Some(case.start(job, *revision)?),
        (Some(job), Action::Finish(outcome)) => {
            require_no_open_question(job)?;
            Some(case.finish(job, outcome)?)
        }
        (Some(job), Action::Answer(outcome)) => {
            check_answerer(job, actor, &policy)?;
            Some(case.finish(job, outcome)?)
        }
        (Some(job), Action::Cancel) => Some(case.cancel(job, &Failure::cancelled(&command.reason))?),
        (Some(job), Action::Withdraw(failure)) => {
            actor.require(ADMIN)?;
            Some(case.cancel(job, failure)?)
        }
        (Some(job), Action::Salvage(outcome)) => Some(case.salvage(job, outcome)?),
    };
    if let Some(Event { envelope, .. }) = &mut event {
        job.map_or(Ok(()), |job| respect_engine(job, envelope, actor))?;
        job.map_or(Ok(()), |job| authority::respect_caller(job, envelope, actor))?;
        envelope.run_id = run_id.clone();
        envelope.caller = caller;
        envelope.session = session;
        envelope.key = command.key.clone();
        envelope.revision = envelope.revision.or(job.map(Job::revision));
    }
    Ok(event)
}

/// Whether the policy lets this approver approve the job as it stands.
pub(crate) fn check_approver(job: &Job, actor: &Actor, policy: &Policy, starters: &[String]) -> Result<()> {
    authority::require_approver(job, actor, policy)?;
    require_phase(job, UNSTARTED, "be approved")?;
    if authority::is_kept_separate(actor, policy) {
        authority::require_no_author(job, actor, starters)?;
    }
    let approval = &job.status.approval;
    if approval.awaits_others_than(actor) {
        let message = format!(
            "{} has approved {} already, and {} more must",
            actor.name(),
            job.id(),
            approval.missing()
        );
        return Err(Error::new(Code::AlreadyApproved, message).with("approval", approval));
    }
    Ok(())
}

/// Whether the policy lets this approver answer the job as it stands. Unlike an approval, an answer may come from
/// whoever started the run: it is an input, and vouches for nothing.
pub(crate) fn check_answerer(job: &Job, actor: &Actor, policy: &Policy) -> Result<()> {
    actor.require(APPROVER)?;
    require_listed(actor, policy)?;
    Waiting::require_open_question(job)
}

const OPEN: &[Phase] = &[Phase::Draft, Phase::Queued, Phase::Started];
const UNSTARTED: &[Phase] = &[Phase::Draft, Phase::Queued];

/// One command under consideration.
struct CommandContext<'a> {
    command: &'a Command,
    actor: &'a Actor,
    layer: &'a str,
    policy: &'a Policy,
    /// Whether the job belongs to a run.
    is_of_run: bool,
    /// Whether it is a call by an agent that runs elsewhere.
    is_call: bool,
    facts: &'a mut dyn Facts,
}

impl CommandContext<'_> {
    fn create(&mut self, written: &Value, policy_position: u64) -> Result<Event> {
        let id = &self.command.job_id;
        let declared = self.declared(self.policy.pointers.capability_in(written), true)?;
        let (contract, defaulted) =
            compile(written.clone(), id, self.policy, declared.as_ref().map(|(pin, c)| (pin, &**c)))?;
        let contract = Proposal::whole(contract);
        contract.check_limits()?;

        let mut paths = Vec::new();
        let mut claimed = Vec::new();
        value::leaves(&contract.edited, &mut String::new(), &mut |path, leaf| {
            let allowed = match path {
                "/job_id" => leaf == id.as_str(),
                "/contract_revision" => value::equal(leaf, &json!(1)),
                _ if is_ledgers(path) => false,
                _ => {
                    is_placeholder(leaf)
                        && (self.policy.field(path).is_some() || self.policy.is_container(path))
                }
            };
            if !allowed {
                claimed.push(path.to_owned());
            }
            if !is_ledgers(path) {
                paths.push(path.to_owned());
            }
        });
        ownership::check(self.policy, self.layer, claimed.iter().map(String::as_str))?;
        shape::check_policy(&contract, self.policy)?;
        let terms = self.conform(&contract, declared)?;

        let content =
            Content::Contract { policy: policy_position, contract: Arc::new(contract.edited), defaulted };
        let mut event = self.event(EventType::Created, content);
        let envelope = &mut event.envelope;
        paths.sort_unstable();
        (envelope.paths, envelope.abridged) = ownership::abridge(paths);
        envelope.expected_revision = Some(0);
        envelope.revision = Some(1);
        envelope.covered = true;
        envelope.phase = Some(Phase::Draft);
        Transition::created(terms, self.facts.now()).record_in(envelope);
        Ok(event)
    }

    fn append(&mut self, job: &Job, expected_revision: u64, edit: &Edit) -> Result<Option<Event>> {
        require_phase(job, OPEN, "be changed")?;
        if expected_revision != job.revision() {
            return Err(conflict(job, expected_revision));
        }
        let before = job.contract()?;
        let (after, read_revision) = self.edited(job, edit)?;
        after.check_limits()?;
        let difference = after.difference(before);
        if difference.changes.is_empty() {
            return Ok(None);
        }
        if read_revision != job.revision() {
            return Err(conflict(job, read_revision));
        }
        // A placeholder that nobody owns may be replaced, so that the owned fields beneath it can be set.
        let gives_way = |path: &str| {
            pointer::get(before, path).is_some_and(is_placeholder)
                && after
                    .get(path)
                    .is_some_and(|new| (new.is_object() || new.is_array()) && !is_placeholder(new))
        };
        let mut foreign = Vec::new();
        let mut covered = false;
        for path in &difference.leaves {
            match self.policy.field(path) {
                Some(field) if field.owner == self.layer && !is_ledgers(path) => covered |= field.approval,
                None if gives_way(path) => {}
                _ => foreign.push(path.as_str()),
            }
        }
        ownership::check(self.policy, self.layer, foreign.into_iter())?;
        if covered && job.status.phase == Phase::Started {
            let sealed: Vec<_> =
                difference.leaves.iter().filter(|path| self.policy.is_covered(path)).collect();
            let message = format!("{} has started, which seals {}", job.id(), listed(&sealed));
            return Err(Error::new(Code::Sealed, message).with("paths", sealed));
        }
        shape::check_policy(&after, self.policy)?;
        if let Some(run_id) = job.status.run_id.as_ref().filter(|_| covered) {
            let started = self.facts.run_started(run_id)?;
            authority::require_stake(job, self.actor, self.policy, &started)?;
            amendment::require_no_stale_copy(before, &after, &started)?;
            amendment::require_files_kept(before, &after)?;
            amendment::require_conversation_kept(before, &after)?;
        }
        let mut terms = None;
        if self.touches_declared(&difference.changes) {
            let declared = self.declared(self.named_in(&after), false)?;
            terms = self.conform(&after, declared)?;
        }

        let mut event = self.event(EventType::Changed, Content::Patch { patch: difference.changes });
        let envelope = &mut event.envelope;
        (envelope.paths, envelope.abridged) = ownership::abridge(difference.leaves);
        (envelope.expected_revision, envelope.revision) =
            (Some(expected_revision), Some(expected_revision + 1));
        envelope.covered = covered;
        if job.status.phase != Phase::Started
            && let Some(transition) = Transition::changed(job, covered, terms, self.facts.now())
        {
            transition.record_in(envelope);
        }
        envelope.phase = (covered && job.status.phase == Phase::Queued).then_some(Phase::Draft);
        Ok(Some(event))
    }

    fn approve(&mut self, job: &Job, revision: u64, overrule: bool) -> Result<Event> {
        let starters = authority::starters(job, |run_id| self.facts.run_started(run_id))?;
        check_approver(job, self.actor, self.policy, &starters)?;
        require_read(job, revision)?;
        if matches!(job.status.approval.state, ApprovalState::Rejected | ApprovalState::Revoked) && !overrule
        {
            return Err(approval_error(Code::OverruleNeeded, job));
        }
        let mut event = self.snapshot(EventType::Approved, job)?;
        event.envelope.expected_revision = Some(revision);
        Transition::approved(&job.status.approval, self.facts.now()).record_in(&mut event.envelope);
        Ok(event)
    }

    fn reject(&mut self, job: &Job, revision: u64) -> Result<Event> {
        self.require_approver(job, "be rejected")?;
        require_read(job, revision)?;
        let mut event = self.event(EventType::Rejected, Content::None);
        event.envelope.expected_revision = Some(revision);
        Transition::refused(&job.status.approval, ApprovalState::Rejected, self.facts.now())
            .record_in(&mut event.envelope);
        Ok(event)
    }

    fn revoke(&mut self, job: &Job, read_position: Option<u64>) -> Result<Event> {
        self.require_approver(job, "have its approval revoked")?;
        if job.status.approval.state != ApprovalState::Valid {
            return Err(
                approval_error(Code::NotApproved, job).with_hint("only a valid approval can be revoked")
            );
        }
        if let Some(valid) = job.snapshot(SnapshotKind::Approval)
            && read_position.is_some_and(|read| read != valid.position)
        {
            let actor = &valid.actor;
            let revision = valid.revision;
            let message = format!(
                "that is not the approval of {} any more: {actor} has since approved revision {revision}",
                job.id()
            );
            return Err(Error::new(Code::RevisionConflict, message)
                .with("job_id", job.id())
                .with("current_revision", job.revision())
                .with_hint("read the later approval, and revoke that one if you still mean to"));
        }
        let mut event = self.event(EventType::Revoked, Content::None);
        Transition::refused(&job.status.approval, ApprovalState::Revoked, self.facts.now())
            .record_in(&mut event.envelope);
        Ok(event)
    }

    fn expire(&self, job: &Job) -> Result<Option<Event>> {
        let now = self.facts.now();
        if !job.status.approval.is_overdue(now) {
            return Ok(None);
        }
        let (transition, reason) = Transition::expired(&job.status.approval, now);
        let stream = Stream::Job(job.id().clone());
        let mut event =
            Event::new(stream, EventType::Expired, &Actor::local(LEDGER)?, LEDGER, &reason, Content::None);
        // As after a covered change, a job whose approval is void leaves its queue.
        if transition.state == ApprovalState::Stale && job.status.phase == Phase::Queued {
            event.envelope.phase = Some(Phase::Draft);
        }
        transition.record_in(&mut event.envelope);
        Ok(Some(event))
    }

    fn queue(&mut self, job: &Job) -> Result<Event> {
        require_phase(job, &[Phase::Draft], "be queued")?;
        self.require_ready(job)?;
        let mut event = self.snapshot(EventType::Queued, job)?;
        event.envelope.phase = Some(Phase::Queued);
        Ok(event)
    }

    fn start(&mut self, job: &Job, revision: u64) -> Result<Event> {
        // A change that sent the job back to draft is better explained as the conflict that it is.
        require_phase(job, UNSTARTED, "start")?;
        require_read(job, revision)?;
        self.require_ready(job)?;
        require_phase(job, &[Phase::Queued], "start").map_err(|error| error.with_hint("queue it first"))?;
        let mut event = self.snapshot(EventType::Started, job)?;
        event.envelope.expected_revision = Some(revision);
        event.envelope.phase = Some(Phase::Started);
        Ok(event)
    }

    fn finish(&mut self, job: &Job, outcome: &Outcome) -> Result<Event> {
        require_phase(job, &[Phase::Started], "finish")?;
        let contract = job.contract()?;
        if !outcome.calls.is_empty() {
            ModelTurn::check_calls(contract, outcome)?;
        } else if outcome.failure.is_none()
            && let Some((_, capability)) =
                self.declared(self.policy.pointers.capability_in(contract), false)?
        {
            capability.check_outcome(outcome)?;
        }
        self.require_stored(outcome.files.values().chain(outcome.logs.values()))?;
        let content =
            Content::Finish { sha256: Digest::of_value(contract), outcome: Arc::new(outcome.clone()) };
        let mut event = self.event(EventType::Finished, content);
        event.envelope.phase = Some(if outcome.failure.is_none() { Phase::Succeeded } else { Phase::Failed });
        Ok(event)
    }

    fn cancel(&mut self, job: &Job, failure: &Failure) -> Result<Event> {
        require_phase(job, OPEN, "be cancelled")?;
        let mut content = Content::None;
        if let Some(run_id) = &job.status.run_id {
            if !self.actor.has(ADMIN) {
                authority::require_stake(job, self.actor, self.policy, &self.facts.run_started(run_id)?)?;
            }
            content = Content::Cancel { failure: failure.clone() };
        }
        let mut event = self.event(EventType::Cancelled, content);
        event.envelope.phase = Some(Phase::Cancelled);
        Ok(event)
    }

    /// A `finished` event that sets no phase. It has no output, so nothing can take it for a result.
    fn salvage(&mut self, job: &Job, outcome: &Outcome) -> Result<Event> {
        let is_unreported =
            job.snapshot(SnapshotKind::Start).is_some() && job.snapshot(SnapshotKind::Finish).is_none();
        require_phase(job, if is_unreported { &[Phase::Cancelled] } else { &[] }, "take late logs")?;
        self.require_stored(outcome.files.values().chain(outcome.logs.values()))?;
        let failure =
            outcome.failure.clone().unwrap_or_else(|| Failure::cancelled("its result came too late"));
        let outcome =
            Arc::new(Outcome { output: None, calls: Vec::new(), failure: Some(failure), ..outcome.clone() });
        Ok(self.event(
            EventType::Finished,
            Content::Finish { sha256: Digest::of_value(job.contract()?), outcome },
        ))
    }

    /// The contract after `edit`, and the revision that a whole contract says it was read at.
    fn edited<'c>(&mut self, job: &'c Job, edit: &'c Edit) -> Result<(Proposal<'c>, u64)> {
        let before = job.contract()?;
        let mut after = Proposal::new(before, edit, self.policy)?;
        let mut read_revision = job.revision();
        if matches!(edit, Edit::Replace(_)) {
            add_missing(&mut after.edited, "job_id", || job.id().as_str().into());
            let claimed = after.field("contract_revision").map_or(Some(read_revision), Value::as_u64);
            if let Some(claimed) = claimed.filter(|claimed| *claimed <= read_revision) {
                read_revision = claimed;
                after.edited["contract_revision"] = job.revision().into();
            }
        }
        let place = &self.policy.pointers.capability;
        if after.may_change(place) && pointer::get(before, place) != after.get(place) {
            authority::may_redirect(job, self.layer, self.actor)?;
            if let Some((pin, _)) = self.declared(self.named_in(&after), true)? {
                pointer::set(&mut after.edited, place, pin.to_string().into())?;
            }
        }
        Ok((after, read_revision))
    }

    /// Whether a change reaches anything that a capability has a say in.
    fn touches_declared(&self, changes: &[value::Change]) -> bool {
        let places =
            [&self.policy.pointers.capability, &self.policy.pointers.inputs, "/outputs", "/write_scope"];
        // An approval's `if` may read the workflow's inputs there.
        let of_steps: &[&str] = if self.is_of_run { &["/settings/scope", "/settings/aliases"] } else { &[] };
        let of_calls: &[&str] = if self.is_call { &[CALL_NUMBERS] } else { &[] };
        let meets = |path, place| pointer::is_within(path, place) || pointer::is_within(place, path);
        changes.iter().any(|change| {
            places.iter().chain(of_steps).chain(of_calls).any(|place| meets(&change.path, place))
        })
    }

    fn named_in<'p>(&self, contract: &'p Proposal) -> Option<&'p str> {
        contract.get(&self.policy.pointers.capability)?.as_str()
    }

    /// The capability that a contract pins or, if it is being written, names.
    fn declared(&mut self, named: Option<&str>, by_name: bool) -> Result<Option<(Pin, Arc<Capability>)>> {
        let Some(named) = named else { return Ok(None) };
        let unknown = || Error::new(Code::UnknownCapability, format!("`{named}` is not a declared version"));
        let pin = match named.split_once('@') {
            None if by_name => self.facts.latest(named),
            None => None,
            Some((name, _)) => {
                let pin = named.parse().ok();
                let capability = pin.as_ref().map_or(Ok(None), |pin| self.facts.capability(pin))?;
                // An undeclared name is only a label, whatever follows it.
                if capability.is_none() && by_name && self.facts.latest(name).is_some() {
                    return Err(unknown());
                }
                if capability.is_some() && by_name && self.facts.latest(name) != pin {
                    authority::may_pin_unlisted(named, name, self.actor)?;
                }
                return Ok(pin.zip(capability));
            }
        };
        pin.map(|pin| Ok((pin.clone(), self.facts.capability(&pin)?.ok_or_else(unknown)?))).transpose()
    }

    /// Checks a contract against its capability, and gives the terms of the approval that it needs, if it needs one.
    fn conform(
        &mut self,
        contract: &Proposal,
        declared: Option<(Pin, Arc<Capability>)>,
    ) -> Result<Option<Terms>> {
        let by_default = &self.policy.approval.default;
        let inputs = self.inputs_to_judge(contract);
        let Some((_, capability)) = declared else {
            return Ok(self.terms(
                by_default,
                self.named_in(contract).unwrap_or_default(),
                &inputs,
                contract,
            ));
        };
        let is_later_turn = self.is_of_run && ModelTurn::is_later(contract.field("settings"), &capability);
        self.require_stored(
            shape::check_capability(contract, &inputs, self.policy, &capability, is_later_turn)?.iter(),
        )?;
        if is_later_turn {
            return Ok(None);
        }
        // A workflow says for itself where it stops for approval.
        let unsaid = if self.is_of_run { &Requirement::NotRequired } else { by_default };
        // A step that adds a key must not slip past a condition that names its capability.
        let name = if self.is_of_run { capability.base_name() } else { &capability.name };
        Ok(self.terms(capability.approval.as_ref().unwrap_or(unsaid), name, &inputs, contract))
    }

    /// A contract's inputs as a schema and a condition see them. A call's long numbers are numbers again.
    fn inputs_to_judge<'c>(&self, contract: &'c Proposal) -> Cow<'c, Value> {
        let Some(inputs) = contract.get(&self.policy.pointers.inputs) else { return Cow::Owned(json!({})) };
        match contract.get(CALL_NUMBERS) {
            Some(numbers) if self.is_call => Cow::Owned(Exact::stored(inputs, numbers).into_numeric()),
            Some(_) | None => Cow::Borrowed(inputs),
        }
    }

    fn terms(
        &self,
        requirement: &Requirement,
        capability: &str,
        own: &Value,
        contract: &Proposal,
    ) -> Option<Terms> {
        let mut overlaid = None;
        if self.is_of_run && matches!(requirement, Requirement::Rules(_)) {
            overlaid = step_scope::inputs_with_workflows(own, contract.field("settings"));
        }
        requirement.terms_for(capability, overlaid.as_ref().unwrap_or(own))
    }

    fn require_stored<'f>(&mut self, mut files: impl Iterator<Item = &'f FileRef>) -> Result<()> {
        files.try_for_each(|file| self.facts.require_stored(file))
    }

    fn require_approver(&self, job: &Job, verb: &str) -> Result<()> {
        authority::require_approver(job, self.actor, self.policy)?;
        require_phase(job, UNSTARTED, verb)
    }

    fn require_ready(&mut self, job: &Job) -> Result<()> {
        if !job.status.approval.state.allows_start() {
            return Err(approval_error(Code::NotApproved, job));
        }
        let needs = shape::needs(job.contract()?, self.policy)?;
        let unmet = unmet_needs(needs, |need| self.facts.phase(need))?;
        if unmet.is_empty() {
            return Ok(());
        }
        let described =
            unmet.iter().map(|(id, phase)| format!("{id} ({})", phase.map_or("unknown", Phase::name)));
        let fields: Vec<_> = unmet.iter().map(|(id, phase)| json!({"job_id": id, "phase": phase})).collect();
        Err(Error::new(Code::NeedsUnmet, format!("{} needs {}", job.id(), listed(described)))
            .with("needs", fields))
    }

    fn snapshot(&self, kind: EventType, job: &Job) -> Result<Event> {
        Ok(self.event(kind, Content::Snapshot { sha256: Digest::of_value(job.contract()?) }))
    }

    fn event(&self, kind: EventType, content: Content) -> Event {
        let Command { job_id, reason, .. } = self.command;
        Event::new(Stream::Job(job_id.clone()), kind, self.actor, self.layer, reason, content)
    }
}

/// The needs that have not succeeded, each with its phase, or `None` if there is no such job.
pub(crate) fn unmet_needs(
    needs: Vec<Id>,
    mut phase_of: impl FnMut(&Id) -> Result<Option<Phase>>,
) -> Result<Vec<(Id, Option<Phase>)>> {
    let mut unmet = Vec::new();
    for need in needs {
        let phase = phase_of(&need)?;
        if phase != Some(Phase::Succeeded) {
            unmet.push((need, phase));
        }
    }
    Ok(unmet)
}

fn require_phase(job: &Job, allowed: &[Phase], verb: &str) -> Result<()> {
    let phase = job.status.phase;
    if allowed.contains(&phase) {
        return Ok(());
    }
    let error = Error::new(Code::WrongPhase, format!("{} cannot {verb}: its phase is {phase}", job.id()))
        .with("phase", phase);
    if Waiting::of_open(job).is_some_and(|waiting| waiting.question.is_some()) {
        return Err(error.with_hint("it is a question; use `jobledger answer JOB`"));
    }
    Err(error)
}

/// A plain finish would answer a question with no regard for the policy's approvers.
fn require_no_open_question(job: &Job) -> Result<()> {
    if !Waiting::of_open(job).is_some_and(|waiting| waiting.question.is_some() && !waiting.expired) {
        return Ok(());
    }
    Err(Error::new(Code::WrongLayer, format!("{} is a question, which only an answer finishes", job.id()))
        .with_hint("use `jobledger answer JOB`"))
}

/// Whoever approves or starts may have missed changes, as long as none was to a covered field.
fn require_read(job: &Job, revision: u64) -> Result<()> {
    if !(1..=job.revision()).contains(&revision) {
        return Err(job.id().unknown_revision(revision, job.revision()));
    }
    if revision < job.covered_revision { Err(conflict(job, revision)) } else { Ok(()) }
}

fn conflict(job: &Job, expected_revision: u64) -> Error {
    let message = format!("{} is at revision {}, not {expected_revision}", job.id(), job.revision());
    Error::new(Code::RevisionConflict, message)
        .with("job_id", job.id())
        .caused_by(StaleRead { expected_revision })
        .with("current_revision", job.revision())
}

fn approval_error(code: Code, job: &Job) -> Error {
    let approval = &job.status.approval;
    let cause = match (approval.tally(str::to_owned), &approval.actor, &approval.reason) {
        (Some(tally), ..) if !approval.given.is_empty() => format!(" ({tally})"),
        (_, Some(actor), Some(reason)) => format!(" ({actor}: {reason})"),
        _ => String::new(),
    };
    Error::new(code, format!("the approval of {} is {}{cause}", job.id(), approval.state))
        .with("approval", approval)
}
