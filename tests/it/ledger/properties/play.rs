//! Plays a script on a real ledger, through two handles, and notes what each commit did.

use std::collections::BTreeMap;

use jobledger::contract::{Action, Actor, Command, Outcome, Phase, Status};
use jobledger::ledger::{At, Commit, Committed, Filter, Ledger};
use jobledger::value::{Edit, Time};
use jobledger::{Code, Result};
use serde_json::{Value, json};

use super::model::{self, Model, Policy};
use super::script::{LAYERS, Operation, SECTIONS, Step, Verb, Wish};
use super::terms;
use crate::ledger::{Desk, approve, counting, id, succeed};

pub struct Played {
    pub other_handle: Ledger,
    pub desk: Desk,
    /// The model before the first commit.
    pub model: Model,
    pub moments: Vec<Moment>,
    policy: Policy,
    /// Each job's name and policy, oldest first.
    jobs: Vec<(String, Policy)>,
}

/// One commit, with the jobs that it named as queries showed them on either side of it.
pub struct Moment {
    pub actor: &'static str,
    /// The time that its events get.
    pub now: Time,
    pub commands: Vec<Command>,
    pub result: Result<Committed>,
    /// The policy for new jobs.
    pub policy: Policy,
    pub before: BTreeMap<String, Seen>,
    pub after: BTreeMap<String, Seen>,
    pub events_added: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub status: Status,
    pub contract: Value,
    pub is_overdue: bool,
    pub policy: Policy,
}

pub fn play(script: &[Step]) -> Played {
    let (desk, mut model) = (Desk::new(), Model::default());
    for (name, approval) in terms::declarations() {
        model.pins.insert(name.to_owned(), desk.declare(json!({"name": name, "approval": approval})));
    }
    for job in ["long-1", "long-2"] {
        desk.create(job, json!({"capability": "label"})).unwrap();
    }
    let (other_handle, policy) = (desk.site.handle(), Policy::standard());
    let mut played = Played { other_handle, desk, model, moments: Vec::new(), policy, jobs: Vec::new() };
    script.iter().for_each(|step| played.step(step));
    played
}

impl Played {
    /// The accepted commits of one command on a job that existed, with the job before and after.
    pub fn steps(&self) -> impl Iterator<Item = (&Command, &Seen, &Seen)> {
        let recorded = |moment: &&Moment| moment.result.as_ref().is_ok_and(|done| !done.writes[0].repeated);
        self.moments.iter().filter(recorded).filter_map(|moment| match &moment.commands[..] {
            [command] => Some((command, moment.before.values().next()?, moment.after.values().next()?)),
            _ => None,
        })
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Commit { actor, wishes } => {
                let mut commands = Vec::new();
                for wish in wishes {
                    commands.push(self.command(wish, &commands));
                }
                self.commit(actor, commands);
            }
            Step::Retry { earlier, is_altered } => self.retry(earlier, *is_altered),
            Step::SetPolicy(policy) => {
                let refusal = self.desk.set_policy(policy.0.clone()).err().map(|error| error.code());
                assert_eq!(refusal, policy.has_tie().then_some(Code::BadPolicy), "{policy:?}");
                if refusal.is_none() {
                    self.policy = policy.clone();
                }
            }
            Step::Burst { job, count } => {
                let from = self.desk.status(job).contract_revision;
                self.desk.commit(counting(job, from, *count, 1000)).unwrap();
            }
            Step::MoveClock { seconds } => self.desk.site.move_clock(*seconds),
            Step::SwapHandles => std::mem::swap(&mut self.desk.ledger, &mut self.other_handle),
            Step::Reopen => self.desk.ledger = self.desk.site.handle(),
            Step::DeleteIndex => self.desk.site.delete_index(),
        }
    }

    fn commit(&mut self, actor_name: &'static str, commands: Vec<Command>) {
        let (before, position) = (self.see(&commands), self.desk.ledger.position().unwrap());
        let now = self.now();
        let commit = commands.iter().cloned().fold(Commit::new(&actor(actor_name)), Commit::with);
        let result = self.desk.ledger.commit(commit);
        for job in commands.iter().map(|command| &command.job_id) {
            if self.desk.ledger.job(job).is_ok() && self.jobs.iter().all(|(name, _)| name != job.as_str()) {
                self.jobs.push((job.to_string(), self.policy.clone()));
            }
        }
        let (after, events_added) = (self.see(&commands), self.desk.ledger.position().unwrap() - position);
        let policy = self.policy.clone();
        self.moments.push(Moment {
            actor: actor_name,
            now,
            commands,
            result,
            policy,
            before,
            after,
            events_added,
        });
    }

    fn retry(&mut self, earlier: &proptest::sample::Index, is_altered: bool) {
        let sent = self.moments.iter().flat_map(|moment| moment.commands.iter().map(|c| (moment.actor, c)));
        let keyed: Vec<_> = sent.filter(|(_, command)| command.key.is_some()).collect();
        if keyed.is_empty() {
            return;
        }
        let (actor, mut command) = (earlier.get(&keyed).0, earlier.get(&keyed).1.clone());
        if let (Some(job), Action::Append { expected_revision, .. }) =
            (self.seen(command.job_id.as_str()), &mut command.action)
        {
            *expected_revision = job.status.contract_revision;
        }
        // A whole contract says which revision it was read at, so that has to be refreshed too.
        if let Action::Append { expected_revision, edit: Edit::Replace(whole) } = &mut command.action {
            whole["contract_revision"] = json!(expected_revision);
        }
        command.reason.extend(is_altered.then_some('!'));
        self.commit(actor, vec![command]);
    }

    /// A clock that is up to 10 seconds behind the last event repeats that event's time.
    fn now(&self) -> Time {
        let newest = Filter { newest_first: true, limit: Some(1), ..Filter::default() };
        let last = self.desk.ledger.log(&newest).unwrap().events[0].at;
        let clock = self.desk.ledger.now();
        if (0..=10_000_000).contains(&(last.micros() - clock.micros())) { last } else { clock }
    }

    fn see(&self, commands: &[Command]) -> BTreeMap<String, Seen> {
        let jobs = commands.iter().map(|command| command.job_id.as_str());
        jobs.filter_map(|job| Some((job.to_owned(), self.seen(job)?))).collect()
    }

    fn seen(&self, job: &str) -> Option<Seen> {
        let (_, policy) = self.jobs.iter().find(|(name, _)| name == job)?;
        let status = self.desk.status(job);
        Some(Seen {
            is_overdue: status.approval.due.is_some_and(|due| due <= self.now()),
            status,
            contract: self.desk.contract(job),
            policy: policy.clone(),
        })
    }

    /// `earlier` holds the commands before this one in its commit.
    fn command(&self, wish: &Wish, earlier: &[Command]) -> Command {
        let mut names: Vec<_> = self.jobs.iter().map(|(name, _)| name.clone()).collect();
        if !wish.is_any_job {
            let open = names.into_iter().rev().filter(|name| !self.desk.status(name).phase.is_closed());
            names = open.take(if matches!(wish.verb, Verb::Create { .. }) { 0 } else { 2 }).collect();
        }
        if wish.is_any_job || names.is_empty() {
            names.push(format!("job-{}", self.jobs.len()));
        }
        let name = wish.job.get(&names);
        let (action, layer) = match (self.seen(name), &wish.verb) {
            (_, Verb::Create { capability, sections, is_careful }) => {
                (self.create(capability, sections, *is_careful), None)
            }
            (None, _) if wish.is_any_job => (Action::Queue, None),
            (None, _) => (self.create("label", &[Some(json!({"a": [1, 2]}))], true), None),
            (Some(job), _) => {
                let is_change = |command: &&Command| {
                    command.job_id.as_str() == name && matches!(command.action, Action::Append { .. })
                };
                self.action(wish, &job, earlier.iter().filter(is_change).count() as u64)
            }
        };
        let (layer, key) = (layer.filter(|_| wish.layer.is_none()), wish.key.map(str::to_owned));
        let named = wish.layer.filter(|_| !matches!(action, Action::Create { .. })).map(str::to_owned);
        Command { layer: layer.or(named), key, ..Command::new(&id(name), action, wish.reason) }
    }

    fn create(&self, capability: &str, sections: &[Option<Value>], is_careful: bool) -> Action {
        let mut contract = json!({"capability": capability});
        for (name, value) in SECTIONS.iter().zip(sections) {
            let is_ours = |value: &Value| {
                let paths = model::touched(&json!({}), &json!({*name: value}));
                paths.iter().all(|path| self.policy.owner(path) == Some(self.policy.transition("create")))
            };
            if let Some(value) = value.as_ref().filter(|value| !is_careful || is_ours(value)) {
                contract[name] = value.clone();
            }
        }
        Action::Create { contract, run_id: None }
    }

    /// The action and, for a change, the layer that owns the first leaf that it touches.
    fn action(&self, wish: &Wish, job: &Seen, changes_ahead: u64) -> (Action, Option<String>) {
        let revision = (job.status.contract_revision + changes_ahead).saturating_add_signed(-wish.lag);
        if let Some(mut edit) = self.edit(&wish.verb, job) {
            let after = model::edited(&job.contract, &edit).unwrap_or_else(|| job.contract.clone());
            let touched = model::touched(&job.contract, &after);
            let owner = touched.iter().find_map(|path| job.policy.owner(path));
            if let Edit::Replace(whole) = &mut edit {
                whole["contract_revision"] = revision.into();
            }
            let layer = owner.unwrap_or(job.policy.transition("create")).to_owned();
            return (Action::Append { expected_revision: revision, edit }, Some(layer));
        }
        let action = match (&wish.verb, job.status.phase) {
            (Verb::Advance, Phase::Started) | (Verb::Finish { fails: false }, _) => succeed(),
            (Verb::Advance, _) if !job.status.approval.state.allows_start() => approve(revision),
            (Verb::Advance, Phase::Draft) | (Verb::Queue, _) => Action::Queue,
            (Verb::Advance | Verb::Start, _) => Action::Start { revision },
            (Verb::Approve { overrule }, _) => Action::Approve { revision, overrule: *overrule },
            (Verb::Expire, _) => Action::Expire,
            (Verb::Reject, _) => Action::Reject { revision },
            (Verb::Revoke, _) => Action::Revoke { approval: None },
            (Verb::Finish { .. }, _) => Action::Finish(Outcome::failed("it broke")),
            _ => Action::Cancel,
        };
        (action, None)
    }

    fn edit(&self, verb: &Verb, job: &Seen) -> Option<Edit> {
        Some(match verb {
            Verb::Patch { operations, as_whole } => {
                let patch = Edit::Patch(operations.iter().map(|op| operation(op, &job.contract)).collect());
                model::edited(&job.contract, &patch).filter(|_| *as_whole).map_or(patch, Edit::Replace)
            }
            Verb::Merge { section, value } => Edit::Merge(json!({*section: value})),
            Verb::SetCapability(name) => Edit::set("/capability", *name),
            Verb::SetNeeds(job) => {
                Edit::set("/needs", json!(Vec::from_iter(job.map(|j| &j.get(&self.jobs).0))))
            }
            Verb::Undo => {
                let at = At::Revision(1.max(job.status.contract_revision - 1));
                let earlier = self.desk.ledger.job_at(&job.status.job_id, at).unwrap();
                Edit::Replace(Value::clone(earlier.contract().unwrap()))
            }
            Verb::Respell => {
                let mut respelled = job.contract.clone();
                for (place, _) in model::leaves(&job.contract).into_iter().filter(|(_, leaf)| *leaf == 1) {
                    *respelled.pointer_mut(&model::pointer_of(&place)).unwrap() = json!(1.0);
                }
                Edit::Replace(respelled)
            }
            _ => return None,
        })
    }
}

/// Someone with direct access, or else with every layer's role and that of one group's approver.
fn actor(name: &str) -> Actor {
    let Some(group) = terms::group_of(name) else { return Actor::local(name).unwrap() };
    let roles =
        LAYERS.iter().map(|layer| layer.to_string()).chain(["approver".into(), format!("approver:{group}")]);
    Actor::authenticated(name, roles.collect()).unwrap()
}

fn operation(Operation { op, place, beneath, from, value }: &Operation, contract: &Value) -> Value {
    let mut places: Vec<_> = SECTIONS.iter().map(|section| format!("/{section}")).collect();
    for leaf in model::leaves(contract).into_keys() {
        if SECTIONS.iter().any(|section| leaf[0] == model::Step::Key(section.to_string())) {
            places.extend((2..=leaf.len()).map(|depth| model::pointer_of(&leaf[..depth])));
        }
    }
    let mut path = place.get(&places).clone();
    let has_room = contract.pointer(&path).is_some_and(|found| found.is_object() || found.is_array());
    if has_room && !beneath.is_empty() && !["replace", "remove"].contains(op) {
        path = format!("{path}/{beneath}");
    }
    json!({"op": op, "path": path, "from": from.get(&places), "value": value})
}
