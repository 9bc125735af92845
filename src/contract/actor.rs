//! Who is acting, and in which roles.

use std::{collections::BTreeSet, sync::Arc};

use super::{Token, id::name};
use crate::{Code, Error, Result, value::Digest};

/// The role that includes every other.
pub const ADMIN: &str = "admin";
/// The role, and the layer on the events, of whoever approves, rejects or revokes.
pub const APPROVER: &str = "approver";
/// Before a group's name, or `*`: the role of whoever decides on the jobs whose approval rule names that group.
pub const GROUP_APPROVER: &str = "approver:";
/// The role of an agent that runs elsewhere. It makes, finishes and reads its own tool calls.
pub const CALLER: &str = "caller";
/// The role of whoever may only read.
pub const READER: &str = "reader";
/// Before a queue's name, or `*`: the role of whoever may claim its jobs, and change those that they hold.
pub const WORKER: &str = "worker:";

/// The author of a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Actor {
    name: Arc<str>,
    /// Absent for someone who can write the ledger's storage, whom no check could hold back.
    roles: Option<Arc<BTreeSet<String>>>,
    bearer: Option<Arc<Bearer>>,
    is_authenticated: bool,
}

#[derive(Debug, PartialEq, Eq)]
struct Bearer {
    token: Token,
    /// Derived from the token's secret, and never stored.
    upload_key: Digest,
}

impl Actor {
    /// Before a workflow's name, or `*`: the role of whoever may start it, and read and steer their own runs.
    pub const RUN: &str = "run:";

    /// Someone with direct access, who names themselves and may act in any role.
    pub fn local(name: &str) -> Result<Self> {
        super::id::check_name("actor's name", name)?;
        Ok(Self { name: name.into(), roles: None, bearer: None, is_authenticated: false })
    }

    /// Someone whose name and roles the caller has established, such as by a token.
    pub fn authenticated(name: &str, roles: BTreeSet<String>) -> Result<Self> {
        super::id::check_stored_name("actor's name", name)?;
        Ok(Self { name: name.into(), roles: Some(Arc::new(roles)), bearer: None, is_authenticated: true })
    }

    /// An actor in any role, in whose name the engine records a run. It is `is_authenticated` as they were, but
    /// holds no token, so the run outlives theirs.
    pub(crate) fn engine_for(name: &str, is_authenticated: bool) -> Self {
        Self { name: name.into(), roles: None, bearer: None, is_authenticated }
    }

    /// Whether two actors' names stand for one person, however Unicode writes each.
    pub fn same_person(a: &str, b: &str) -> bool {
        name::is_same(a, b)
    }

    /// The same actor with only these roles.
    #[must_use]
    pub(crate) fn limited_to(self, roles: BTreeSet<String>) -> Self {
        Self { roles: Some(Arc::new(roles)), ..self }
    }

    /// The same actor in any role, for the commands that the engine writes on a worker's behalf.
    pub(crate) fn vouched_for(&self) -> Self {
        Self { roles: None, ..self.clone() }
    }

    /// The bearer of a token, whose commits are refused once it no longer holds.
    pub(crate) fn holding(token: Token, secret: &str) -> Result<Self> {
        let actor = Self::authenticated(&token.actor, token.roles.clone())?;
        let upload_key = Digest::of(format!("uploads by {secret}"));
        Ok(Self { bearer: Some(Arc::new(Bearer { token, upload_key })), ..actor })
    }

    /// The token that they presented, if they came with one.
    pub fn token(&self) -> Option<&Token> {
        self.bearer.as_ref().map(|bearer| &bearer.token)
    }

    /// A key that only whoever has their token can compute.
    pub(crate) fn upload_key(&self) -> Option<Digest> {
        self.bearer.as_ref().map(|bearer| bearer.upload_key)
    }

    /// The name that their events record.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the name was vouched for, rather than merely given.
    pub fn is_authenticated(&self) -> bool {
        self.is_authenticated
    }

    /// The roles that were granted, or none for someone with direct access.
    pub fn roles(&self) -> Option<&BTreeSet<String>> {
        self.roles.as_deref()
    }

    /// Whether the actor has `role`, which is a layer's name or one of the fixed roles.
    pub fn has(&self, role: &str) -> bool {
        self.roles.as_ref().is_none_or(|roles| roles.contains(role) || roles.contains(ADMIN))
    }

    /// Whether the actor may read every job and run, and not only their own.
    pub(crate) fn reads_all(&self) -> bool {
        self.has_any(|role| role != CALLER && !role.starts_with(WORKER) && !role.starts_with(Self::RUN))
    }

    /// Whether the actor may act as some layer.
    pub(crate) fn has_layer(&self) -> bool {
        self.has_any(|role| {
            !role.starts_with(GROUP_APPROVER)
                && ![APPROVER, CALLER, READER].contains(&role)
                && !role.starts_with(WORKER)
                && !role.starts_with(Self::RUN)
        })
    }

    /// Whether the actor may decide on some job's approval.
    pub(crate) fn is_approver(&self) -> bool {
        self.has_any(|role| role == APPROVER || role.starts_with(GROUP_APPROVER))
    }

    /// Whether the actor may claim from some queue.
    pub(crate) fn is_worker(&self) -> bool {
        self.has_any(|role| role.starts_with(WORKER))
    }

    /// Whether the actor may start some workflow.
    pub(crate) fn runs_workflows(&self) -> bool {
        self.has_any(|role| role.starts_with(Self::RUN))
    }

    fn has_any(&self, fits: impl Fn(&str) -> bool) -> bool {
        self.roles().is_none_or(|roles| roles.iter().any(|role| role == ADMIN || fits(role)))
    }

    /// Refuses an actor who may not start `workflow`.
    pub(crate) fn require_workflow(&self, workflow: &str) -> Result<()> {
        self.require_named(Self::RUN, workflow)
    }

    /// Refuses an actor who does not decide for `group`.
    pub(crate) fn require_group(&self, group: &str) -> Result<()> {
        self.require_named(GROUP_APPROVER, group)
    }

    /// Refuses an actor who may not claim from `queue`.
    pub(crate) fn require_queue(&self, queue: &str) -> Result<()> {
        self.require_named(WORKER, queue)
    }

    /// Refuses an actor whose roles hold neither `prefix` with `wanted`, nor `prefix` with `*`.
    fn require_named(&self, prefix: &str, wanted: &str) -> Result<()> {
        let mut granted = self.roles().into_iter().flatten().filter_map(|role| role.strip_prefix(prefix));
        if granted.any(|granted| granted == "*" || name::is_same(granted, wanted)) {
            return Ok(());
        }
        self.require(&format!("{prefix}{wanted}"))
    }

    /// Refuses an actor who may not act in `role`.
    pub fn require(&self, role: &str) -> Result<()> {
        if self.has(role) {
            return Ok(());
        }
        Err(Error::new(Code::MissingRole, format!("{} does not have the role `{role}`", self.name))
            .with("role", role))
    }
}
