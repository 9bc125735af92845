//! Who may send a request, and what it may be about.
//!
//! The [list of requests](super::routes) declares both for each request, and they are checked in that order:
//! [`Service::admit`] checks the roles before the request is read, and [`Admission`] checks its subjects.
//! There is no other way to the [`ApiCall`] that answers it.
//!
//! Readers, approvers and layers read every job and run. The roles `run:WORKFLOW`, `worker:QUEUE` and `caller`
//! read only their own, and are told of anything else just what they would be told if it did not exist.

mod events;
mod files;
mod subject;

use std::fmt;

use super::{ApiCall, Request, Route, Service, block_on};
use crate::contract::{ADMIN, APPROVER, Actor, CALLER, MATERIALIZER, READER};
use crate::ledger::Attachments;
use crate::{Code, Error, Result, error::listed};
pub(crate) use events::Feed;
pub(super) use events::sees_event;
pub(super) use files::FileSets;
pub use subject::Subject;
pub(super) use subject::{if_known, owns, sees_run};

/// A kind of role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Reader,
    Approver,
    /// Any layer. For a job's command, the job's policy then says which.
    Layer,
    /// `run:WORKFLOW`, for some workflow.
    Run,
    /// `worker:QUEUE`, for some queue.
    Worker,
    Caller,
}

/// The roles that may send a request. An `admin` may send any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Access(pub &'static [Role]);

/// A caller whose roles may use a route. What they ask about has yet to be checked.
pub(crate) struct Admission(ApiCall);

impl Role {
    fn is_held_by(self, actor: &Actor) -> bool {
        match self {
            Self::Reader => actor.has(READER),
            Self::Approver => actor.is_approver(),
            Self::Layer => actor.has_layer(),
            Self::Run => actor.runs_workflows(),
            Self::Worker => actor.is_worker(),
            Self::Caller => actor.has(CALLER),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Reader => READER,
            Self::Approver => APPROVER,
            Self::Layer => "LAYER",
            Self::Run => "run:WORKFLOW",
            Self::Worker => "worker:QUEUE",
            Self::Caller => CALLER,
        }
    }
}

impl Access {
    pub(crate) fn admits(self, actor: &Actor) -> bool {
        self.0.iter().any(|role| role.is_held_by(actor)) || actor.has(ADMIN)
    }

    pub(crate) fn check(self, actor: &Actor) -> Result<()> {
        if self.admits(actor) {
            return Ok(());
        }
        let role = self.0.first().map_or(ADMIN, |role| role.name());
        let mut hint =
            format!("an admin makes such a token with `jobledger token create --actor NAME --role {role}`");
        if self.0 == [Role::Layer] {
            hint += &format!("; by default, `{MATERIALIZER}` creates a job and amends its inputs");
        }
        Err(Error::new(Code::MissingRole, format!("{} does not have {self}", actor.name()))
            .with("role", role)
            .with_hint(hint))
    }
}

/// Such as "the role `reader`, or a layer's".
impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.0.iter().filter(|role| **role != Role::Layer);
        let named: Vec<_> = named.map(|role| format!("`{}`", role.name())).collect();
        let has_layer = self.0.contains(&Role::Layer);
        match named.as_slice() {
            [] if has_layer => return write!(f, "a layer's role"),
            [] => write!(f, "the role `{ADMIN}`")?,
            [only] => write!(f, "the role {only}")?,
            several => write!(f, "one of the roles {}", listed(several))?,
        }
        if has_layer { write!(f, ", or a layer's") } else { Ok(()) }
    }
}

impl Service {
    /// Refuses an actor whose roles may not use the route.
    pub(crate) fn admit(&self, actor: &Actor, route: &Route) -> Result<Admission> {
        route.access.check(actor)?;
        Ok(Admission(ApiCall {
            service: self.clone(),
            actor: actor.clone(),
            attachments: Attachments::default(),
            is_large: false,
            may_block: false,
        }))
    }
}

impl Admission {
    pub fn actor(&self) -> &Actor {
        &self.0.actor
    }

    /// The engine, with the host's settings as they are at this moment.
    pub async fn engine(&self) -> Result<crate::engine::Engine> {
        self.0.engine().await
    }

    /// The same, for a request that brings its small files along.
    pub fn with(self, attachments: Attachments) -> Self {
        Self(ApiCall { attachments, ..self.0 })
    }

    /// The call, if its caller may ask about all of `subjects`. It may block.
    pub fn about(self, subjects: &[Subject]) -> Result<ApiCall> {
        let call = ApiCall { may_block: true, ..self.0 };
        call.check(subjects)?;
        Ok(call)
    }

    /// Answers the request, if its caller may ask about all that it names.
    pub async fn answer<R: Request>(self, request: R) -> Result<R::Reply> {
        self.0.check_async(&request.subjects()).await?;
        request.answer(self.0).await
    }

    /// Waits for [`Admission::answer`], and lends it this thread for its blocking work.
    pub fn wait_for_answer<R: Request>(self, request: R) -> Result<R::Reply> {
        block_on(Self(ApiCall { may_block: true, ..self.0 }).answer(request))
    }

    /// Reads and answers a large request on a thread that may block.
    pub async fn large<T: Send + 'static>(
        self,
        answer: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        ApiCall { is_large: true, ..self.0 }.blocking(|call| answer(Self(call))).await
    }
}
