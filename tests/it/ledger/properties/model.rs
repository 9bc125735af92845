//! The rules once more, as plainly as they can be put. It shares no logic with the ledger.
//!
//! Where several refusals apply, the model lists them all and the ledger may give any one.

use std::collections::{BTreeMap, BTreeSet};

use jobledger::Code;
use jobledger::contract::{Action, Command};
use jobledger::value::Edit;
use serde_json::{Value, json};

use super::terms::{self, Terms, least};

#[derive(Clone, Default)]
pub struct Model {
    /// The pins of the declared capabilities, by name.
    pub pins: BTreeMap<String, String>,
    pub jobs: BTreeMap<String, Job>,
    pub now_micros: i64,
    /// How many expiries have been recorded because another command met an overdue job.
    pub expiries_met: u64,
    /// By job and key: the request, and the job as the first reply showed it.
    keys: BTreeMap<(String, String), (Value, Job)>,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub contract: Value,
    pub revision: u64,
    pub phase: &'static str,
    pub approval: &'static str,
    pub snapshots: Vec<(&'static str, u64)>,
    /// Those whose approvals count, oldest first.
    pub approvers: Vec<String>,
    pub due_micros: Option<i64>,
    pub terms: Terms,
    policy: Policy,
    /// Who wrote a covered field, by revision.
    covered_changes: BTreeMap<u64, String>,
}

/// A policy as its file has it, with every part written out.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy(pub Value);

/// One level of the way to a leaf. An index and a key that read the same are different places.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Key(String),
    Index(usize),
}

type Verdict<T> = Result<T, Vec<Code>>;

impl Model {
    /// Each command's job as its reply shows it, and whether the command recorded an event.
    pub fn commit(
        &mut self,
        policy: &Policy,
        actor: &str,
        commands: &[Command],
    ) -> Verdict<Vec<(Job, bool)>> {
        if commands.iter().any(|command| command.reason.trim().is_empty()) {
            return Err(vec![Code::BlankReason]);
        }
        let (mut next, mut keys) = (self.clone(), BTreeSet::new());
        let replies = commands.iter().map(|command| match &command.key {
            Some(key) if !keys.insert((&command.job_id, key)) => Err(vec![Code::KeyReused]),
            _ => next.send(policy, actor, command),
        });
        replies.collect::<Verdict<_>>().inspect(|_| *self = next)
    }

    fn send(&mut self, policy: &Policy, actor: &str, command: &Command) -> Verdict<(Job, bool)> {
        let (id, request) = (command.job_id.to_string(), request(actor, command));
        let key = command.key.clone().map(|key| (id.clone(), key));
        if let Some((first, reply)) = key.as_ref().and_then(|key| self.keys.get(key)) {
            return if same(first, &request) {
                Ok((reply.clone(), false))
            } else {
                Err(vec![Code::KeyReused])
            };
        }
        let now = self.now_micros;
        let has_expired = self.jobs.get_mut(&id).is_some_and(|job| job.expire(now));
        if command.action != Action::Expire {
            self.expiries_met += u64::from(has_expired);
        }
        let job = match (self.jobs.get(&id), &command.action) {
            (None, Action::Create { contract, .. }) => self.create(policy, actor, &id, contract)?,
            (None, _) => return Err(vec![Code::UnknownJob]),
            (Some(_), Action::Create { .. }) => return Err(vec![Code::AlreadyExists]),
            (Some(job), Action::Append { expected_revision, edit }) => {
                let layer = command.layer.as_deref().unwrap();
                match self.append(job.clone(), actor, layer, *expected_revision, edit)? {
                    changed if changed.revision > job.revision => changed,
                    unchanged => return Ok((unchanged, false)),
                }
            }
            (Some(job), Action::Expire) => {
                let is_layer = |named: &str| job.policy.layers().contains(named);
                let named = command.layer.as_deref();
                refuse([
                    (named.is_some_and(is_layer), Code::WrongLayer),
                    (named.is_some_and(|named| !is_layer(named)), Code::UnknownLayer),
                ])?;
                if !has_expired {
                    return Ok((job.clone(), false));
                }
                job.clone()
            }
            (Some(job), _) => self.step(job.clone(), actor, command)?,
        };
        self.keys.extend(key.map(|key| (key, (request, job.clone()))));
        self.jobs.insert(id, job.clone());
        Ok((job, true))
    }

    fn create(&self, policy: &Policy, actor: &str, id: &str, written: &Value) -> Verdict<Job> {
        let (mut contract, layer) = (self.pinned(written.clone()), policy.transition("create"));
        let trespasses = leaves(written).into_iter().any(|(place, leaf)| {
            let path = pointer_of(&place);
            let has_a_place = policy.owner(&path).is_some() || policy.leads_to_a_field(&path);
            policy.owner(&path) != Some(layer) && !(is_placeholder(&leaf) && has_a_place)
        });
        for section in ["dispatch", "launch", "audit"] {
            if *policy == Policy::standard() && contract[section].is_null() {
                contract[section] = json!({});
            }
        }
        refuse([(trespasses, Code::NotOwner), (!policy.fits(&contract), Code::SchemaViolation)])?;
        (contract["job_id"], contract["contract_revision"]) = (id.into(), 1.into());
        let approval = if self.needs_approval(policy, &contract) { "pending" } else { "not_required" };
        let mut terms = Terms::default();
        terms.tighten(&self.rules(policy, &contract));
        let (policy, covered_changes) = (policy.clone(), BTreeMap::from([(1, actor.to_owned())]));
        Ok(Job {
            contract,
            revision: 1,
            phase: "draft",
            approval,
            snapshots: vec![],
            approvers: vec![],
            due_micros: terms.within_micros.map(|within| self.now_micros + within),
            terms,
            policy,
            covered_changes,
        })
    }

    fn append(&self, mut job: Job, actor: &str, layer: &str, expected: u64, edit: &Edit) -> Verdict<Job> {
        let edited = edited(&job.contract, edit).map(|after| self.pinned(after));
        let (before, policy) = (&job.contract, &job.policy);
        let mut after = edited.clone().unwrap_or_else(|| before.clone());
        let touched = touched(before, &after);
        let covered = touched.iter().any(|path| policy.covers(path));
        let trespasses = touched.iter().any(|path| !policy.allows(layer, path, before, &after));
        refuse([
            (!policy.layers().contains(layer), Code::UnknownLayer),
            (!["draft", "queued", "started"].contains(&job.phase), Code::WrongPhase),
            (expected != job.revision, Code::RevisionConflict),
            (edited.is_none(), Code::BadPatch),
            (trespasses, Code::NotOwner),
            (covered && job.phase == "started", Code::Sealed),
            (!policy.fits(&after), Code::SchemaViolation),
        ])?;
        if touched.is_empty() {
            return Ok(job);
        }
        job.revision += 1;
        let earlier = job.clone();
        let rules = if job.phase == "started" { Vec::new() } else { self.rules(policy, &after) };
        job.terms.tighten(&rules);
        let is_stricter = job.terms != earlier.terms;
        if covered {
            job.covered_changes.insert(job.revision, actor.to_owned());
            job.phase = "draft";
        }
        if covered || is_stricter && !["rejected", "revoked"].contains(&job.approval) {
            job.approvers.clear();
            if job.snapshots.iter().any(|(kind, _)| *kind == "approval") {
                job.approval = "stale";
            } else if job.approval == "rejected" {
                job.approval = "pending";
            }
        }
        if job.approval == "not_required" && !rules.is_empty() {
            job.approval = "pending";
        }
        if is_stricter || job.approval != earlier.approval || job.approvers != earlier.approvers {
            job.set_due(earlier.approval, self.now_micros);
        }
        after["contract_revision"] = job.revision.into();
        Ok(Job { contract: after, ..job })
    }

    fn step(&self, mut job: Job, actor: &str, command: &Command) -> Verdict<Job> {
        let (unstarted, open) = (&["draft", "queued"][..], &["draft", "queued", "started"][..]);
        let (verb, phases, read) = match command.action {
            Action::Approve { revision, .. } | Action::Reject { revision } => ("", unstarted, Some(revision)),
            Action::Revoke { .. } => ("", unstarted, None),
            Action::Queue => ("queue", &["draft"][..], None),
            Action::Start { revision } => ("start", &["queued"][..], Some(revision)),
            Action::Finish(_) => ("finish", &["started"][..], None),
            _ => ("cancel", open, None),
        };
        let (approval, by_approver) = (&job.policy.0["approval"], verb.is_empty());
        let layer = if by_approver { "approver" } else { job.policy.transition(verb) };
        let other_layer = command.layer.as_deref().filter(|named| *named != layer);
        let approvers = approval["approvers"].as_array();
        let (approves, launches) =
            (matches!(command.action, Action::Approve { .. }), ["queue", "start"].contains(&verb));
        let mut needs = job.contract["needs"].as_array().into_iter().flatten();
        let is_ready =
            needs.all(|id| self.jobs.get(id.as_str().unwrap()).is_some_and(|j| j.phase == "succeeded"));
        let wrote = job.covered_changes.values().any(|author| author == actor);
        let is_separate = approval["separate"].as_bool().unwrap_or(terms::group_of(actor).is_some());
        let is_counted = job.approval != "valid" && job.approvers.iter().any(|name| name == actor);
        let insists = matches!(command.action, Action::Approve { overrule: true, .. });
        refuse([
            (other_layer.is_some_and(|named| job.policy.layers().contains(named)), Code::WrongLayer),
            (other_layer.is_some_and(|named| !job.policy.layers().contains(named)), Code::UnknownLayer),
            (!phases.contains(&job.phase), Code::WrongPhase),
            (read.is_some_and(|read| read == 0 || read > job.revision), Code::UnknownRevision),
            (
                read.is_some_and(|read| job.covered_changes.keys().any(|at| *at > read)),
                Code::RevisionConflict,
            ),
            (by_approver && approvers.is_some_and(|names| !names.contains(&json!(actor))), Code::NotApprover),
            (approves && is_separate && wrote, Code::OwnWork),
            (by_approver && !job.terms.admit(actor), Code::MissingRole),
            (approves && is_counted, Code::AlreadyApproved),
            (approves && ["rejected", "revoked"].contains(&job.approval) && !insists, Code::OverruleNeeded),
            (matches!(command.action, Action::Revoke { .. }) && job.approval != "valid", Code::NotApproved),
            (launches && !["valid", "not_required"].contains(&job.approval), Code::NotApproved),
            (launches && !is_ready, Code::NeedsUnmet),
        ])?;
        let earlier = job.approval;
        match &command.action {
            Action::Approve { .. } => {
                job.approvers.retain(|name| name != actor);
                job.approvers.push(actor.to_owned());
                job.approval = if job.approvers.len() > job.terms.further { "valid" } else { "pending" };
            }
            Action::Reject { .. } => job.approval = "rejected",
            Action::Revoke { .. } => job.approval = "revoked",
            Action::Queue => job.phase = "queued",
            Action::Start { .. } => job.phase = "started",
            Action::Finish(outcome) if outcome.failure.is_none() => job.phase = "succeeded",
            Action::Finish(_) => job.phase = "failed",
            _ => job.phase = "cancelled",
        }
        if by_approver && !approves {
            job.approvers.clear();
        }
        if verb != "queue" {
            job.set_due(earlier, self.now_micros);
        }
        let pinned =
            if approves { Some("approval") } else { Some(verb).filter(|_| launches || verb == "finish") };
        job.snapshots.extend(pinned.map(|kind| (kind, job.revision)));
        Ok(job)
    }

    pub fn needs_approval(&self, policy: &Policy, contract: &Value) -> bool {
        !self.rules(policy, contract).is_empty()
    }

    /// The approval rules that apply to a contract.
    pub fn rules(&self, policy: &Policy, contract: &Value) -> Vec<Value> {
        let is_pinned = |(name, _): &(&str, Value)| contract["capability"] == self.pins[*name];
        match terms::declarations().into_iter().find(is_pinned) {
            Some((_, approval)) => terms::applying(&approval, contract),
            None => terms::applying(&policy.0["approval"]["default"], contract),
        }
    }

    pub fn pinned(&self, mut contract: Value) -> Value {
        if let Some(pin) = contract["capability"].as_str().and_then(|name| self.pins.get(name)) {
            contract["capability"] = pin.as_str().into();
        }
        contract
    }
}

impl Job {
    /// Voids a valid approval, or rejects a waiting job, if its time has come. Returns whether it had.
    fn expire(&mut self, now: i64) -> bool {
        if self.due_micros.is_none_or(|due| now < due) {
            return false;
        }
        let earlier = self.approval;
        if earlier == "valid" {
            self.approval = "stale";
            self.phase = "draft";
        } else {
            self.approval = "rejected";
        }
        self.approvers.clear();
        self.set_due(earlier, now);
        true
    }

    /// A job has one time limit for as long as it waits, and another for as long as its approval is valid.
    fn set_due(&mut self, earlier: &str, now: i64) {
        let waits = |approval: &str| ["pending", "stale", "revoked"].contains(&approval);
        let after = |limit: Option<i64>| limit.map(|limit| now + limit);
        self.due_micros = match self.approval {
            _ if !["draft", "queued"].contains(&self.phase) => None,
            "valid" if earlier == "valid" => least(self.due_micros, after(self.terms.valid_micros)),
            "valid" => after(self.terms.valid_micros),
            state if waits(state) && waits(earlier) => {
                least(self.due_micros, after(self.terms.within_micros))
            }
            state if waits(state) => after(self.terms.within_micros),
            _ => None,
        };
    }
}

impl Policy {
    pub fn standard() -> Self {
        let covered = json!({"owner": "materializer", "approval": true});
        let uncovered = |owner| json!({"owner": owner, "approval": false});
        Self(json!({
            "fields": {
                "/capability": covered, "/inputs": covered, "/outputs": covered, "/settings": covered,
                "/write_scope": covered, "/needs": covered,
                "/dispatch": uncovered("dispatcher"), "/launch": uncovered("launcher"), "/audit": uncovered("runner"),
            },
            "transitions": {
                "create": "materializer", "queue": "dispatcher", "start": "launcher", "finish": "runner",
                "cancel": "dispatcher",
            },
            "approval": {"default": "required"},
        }))
    }

    pub fn owner(&self, path: &str) -> Option<&str> {
        self.field(path).and_then(|field| field["owner"].as_str())
    }

    pub fn covers(&self, path: &str) -> bool {
        self.field(path).is_some_and(|field| field["approval"] == true)
    }

    /// A layer may touch its own leaves, and may fill a placeholder that belongs to nobody.
    pub fn allows(&self, layer: &str, path: &str, before: &Value, after: &Value) -> bool {
        let is_filled = |new: &Value| (new.is_object() || new.is_array()) && !is_placeholder(new);
        let fills =
            before.pointer(path).is_some_and(is_placeholder) && after.pointer(path).is_some_and(is_filled);
        self.owner(path).map_or(fills, |owner| owner == layer)
    }

    pub fn transition(&self, verb: &str) -> &str {
        self.0["transitions"][verb].as_str().unwrap()
    }

    /// Whether two different entries of one length can match one path.
    pub fn has_tie(&self) -> bool {
        self.fields().any(|(a, field_a)| {
            self.fields().any(|(b, field_b)| {
                let meet = a.iter().zip(&b).all(|(a, b)| a == b || *a == "*" || *b == "*");
                a.len() == b.len() && meet && field_a != field_b
            })
        })
    }

    fn fields(&self) -> impl Iterator<Item = (Vec<&str>, &Value)> {
        self.0["fields"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(pattern, field)| (pattern.split('/').collect(), field))
    }

    fn field(&self, path: &str) -> Option<&Value> {
        let path: Vec<_> = path.split('/').collect();
        let matching =
            self.fields().filter(|(pattern, _)| pattern.len() <= path.len() && agree(pattern, &path));
        matching.max_by_key(|(pattern, _)| pattern.len()).map(|(_, field)| field)
    }

    fn leads_to_a_field(&self, path: &str) -> bool {
        let path: Vec<_> = path.split('/').collect();
        self.fields().any(|(pattern, _)| pattern.len() > path.len() && agree(&pattern, &path))
    }

    fn layers(&self) -> BTreeSet<&str> {
        let owners = self.fields().map(|(_, field)| &field["owner"]);
        owners.chain(self.0["transitions"].as_object().unwrap().values()).filter_map(Value::as_str).collect()
    }

    /// The standard fields have types. Scripts write only sound capabilities and needs.
    fn fits(&self, contract: &Value) -> bool {
        *self != Self::standard()
            || contract.get("inputs").is_none_or(Value::is_object)
                && ["dispatch", "launch", "audit"].iter().all(|section| contract[section].is_object())
    }
}

/// The document after an edit, unless the edit cannot be applied.
pub fn edited(before: &Value, edit: &Edit) -> Option<Value> {
    let mut after = before.clone();
    match edit {
        Edit::Patch(patch) => {
            let patch: json_patch::Patch = serde_json::from_value(patch.clone()).unwrap();
            json_patch::patch(&mut after, &patch).ok()?;
        }
        Edit::Merge(patch) => json_patch::merge(&mut after, patch),
        Edit::Replace(whole) => after = whole.clone(),
        Edit::Fields { set, .. } => {
            // Scripts use this form only for fields of objects.
            for (path, value) in set {
                *path.split('/').skip(1).fold(&mut after, |place, key| &mut place[key]) = value.clone();
            }
        }
    }
    Some(after)
}

/// Every scalar and empty container, by place.
pub fn leaves(value: &Value) -> BTreeMap<Vec<Step>, Value> {
    let children: Vec<(Step, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| (Step::Key(key.clone()), field)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (Step::Index(at), item)).collect(),
        _ => Vec::new(),
    };
    if children.is_empty() {
        return BTreeMap::from([(Vec::new(), value.clone())]);
    }
    let beneath = |(step, child): (Step, &Value)| {
        leaves(child).into_iter().map(move |(place, leaf)| ([vec![step.clone()], place].concat(), leaf))
    };
    children.into_iter().flat_map(beneath).collect()
}

/// The pointers of the leaves that differ. A container that only gains or loses children is not one of them.
pub fn touched(before: &Value, after: &Value) -> BTreeSet<String> {
    let missing_from = |from: &Value, to: &Value| {
        let is_gone = |(place, leaf): &(Vec<Step>, Value)| {
            let found = place.iter().try_fold(to, |value, step| match step {
                Step::Key(key) => value.get(key),
                Step::Index(at) => value.get(at),
            });
            !found.is_some_and(|found| {
                same(found, leaf)
                    || found.is_object() && leaf.is_object()
                    || found.is_array() && leaf.is_array()
            })
        };
        leaves(from).into_iter().filter(is_gone).map(|(place, _)| pointer_of(&place)).collect::<Vec<_>>()
    };
    let paths = missing_from(before, after).into_iter().chain(missing_from(after, before));
    paths.filter(|path| path != "/contract_revision").collect()
}

pub fn pointer_of(place: &[Step]) -> String {
    let written = place.iter().map(|step| match step {
        Step::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
        Step::Index(at) => format!("/{at}"),
    });
    written.collect()
}

/// Two values are the same if RFC 8785 writes them the same.
pub fn same(a: &Value, b: &Value) -> bool {
    a == b || serde_json_canonicalizer::to_vec(a).unwrap() == serde_json_canonicalizer::to_vec(b).unwrap()
}

pub fn is_placeholder(value: &Value) -> bool {
    [json!(null), json!({}), json!([])].contains(value)
}

/// What a retry must repeat: everything but the revisions that it read.
fn request(actor: &str, command: &Command) -> Value {
    let action = match &command.action {
        Action::Create { contract, .. } => json!({"create": contract}),
        Action::Append { edit: Edit::Replace(whole), .. } => {
            let mut whole = whole.clone();
            whole["contract_revision"].take();
            json!({"replace": whole})
        }
        Action::Append { edit, .. } => json!({"append": edit}),
        Action::Approve { overrule, .. } => json!({"approve": overrule}),
        Action::Reject { .. } => json!("reject"),
        Action::Start { .. } => json!("start"),
        other => json!(format!("{other:?}")),
    };
    json!([actor, command.layer, command.reason, action])
}

fn agree(pattern: &[&str], path: &[&str]) -> bool {
    pattern.iter().zip(path).all(|(wanted, found)| *wanted == "*" || wanted == found)
}

fn refuse(cases: impl IntoIterator<Item = (bool, Code)>) -> Verdict<()> {
    let codes: Vec<_> = cases.into_iter().filter(|(applies, _)| *applies).map(|(_, code)| code).collect();
    if codes.is_empty() { Ok(()) } else { Err(codes) }
}
