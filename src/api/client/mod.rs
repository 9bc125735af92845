//! Sends requests, alike to a ledger in this process and to a server.

mod definition;
mod files;
mod remote;

use std::sync::Arc;

pub use files::Files;
pub use remote::Endpoint;
use remote::{Remote, RemoteFeed};

use super::{CancelRun, Request, Route, Routed, Service, Subject, access::Feed, block_on};
use crate::contract::{Actor, Event, Id};
use crate::ledger::Filter;
use crate::{Class, Result};

/// One caller's access to a ledger. It is cheap to clone. All methods but [`Client::send_async`] and
/// [`Client::follow`] block, so they cannot be used on a Tokio runtime that has only one thread.
///
/// ```
/// use jobledger::api::{Client, ListJobs, Service};
/// use jobledger::{contract::Actor, ledger::Ledger};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let actor = Actor::local("aiko")?;
/// let client = Client::local(Service::new(Ledger::init(folder.path(), &actor)?), actor);
/// assert!(client.send(ListJobs::default())?.jobs.is_empty());
/// # Ok::<(), jobledger::Error>(())
/// ```
#[derive(Clone)]
pub struct Client(Target);

#[derive(Clone)]
enum Target {
    Local(Service, Actor),
    Remote(Arc<Remote>),
}

/// Events as they are recorded: each match once, in order, with no gap.
pub struct Subscription(EventSource);

enum EventSource {
    Local(Box<Feed>),
    Remote(Box<RemoteFeed>),
}

impl Client {
    /// A client that answers its own requests in this process, as `actor`.
    pub fn local(service: Service, actor: Actor) -> Self {
        Self(Target::Local(service, actor))
    }

    /// A client of a server. Nothing is sent before the first request.
    pub fn remote(endpoint: Endpoint) -> Result<Self> {
        Remote::new(endpoint).map(|remote| Self(Target::Remote(Arc::new(remote))))
    }

    /// Sends a request and waits for its reply.
    pub fn send<R: Request>(&self, request: R) -> Result<R::Reply> {
        match &self.0 {
            Target::Local(service, actor) => service.admit(actor, &R::ROUTE)?.wait_for_answer(request),
            Target::Remote(remote) => block_on(remote.send(request)),
        }
    }

    /// Whether the caller's roles may use a route. A server's client finds out only by trying.
    pub(crate) fn admits(&self, route: &Route) -> bool {
        match &self.0 {
            Target::Local(_, actor) => route.access.admits(actor),
            Target::Remote(_) => true,
        }
    }

    /// Likewise, whether the caller may resume, fork and cancel a run.
    pub(crate) fn may_steer(&self, run_id: &Id) -> Result<bool> {
        let Target::Local(service, actor) = &self.0 else { return Ok(true) };
        let admission = service.admit(actor, &CancelRun::ROUTE);
        match admission.and_then(|admission| admission.about(&[Subject::Steer(run_id)])) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.code().class(), Class::Forbidden | Class::NotFound) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Visits every event that matches `filter`, oldest first, asking for a page at a time.
    pub(crate) fn visit(
        &self,
        mut filter: Filter,
        mut visit: impl FnMut(&Event) -> Result<()>,
    ) -> Result<()> {
        loop {
            let page = self.send(super::ListEvents(filter.clone()))?;
            page.events.iter().try_for_each(|event| visit(event))?;
            let Some(next) = page.next else { return Ok(()) };
            filter.after = Some(next);
        }
    }

    /// Like [`Client::send`], from a Tokio runtime.
    pub async fn send_async<R: Request>(&self, request: R) -> Result<R::Reply> {
        match &self.0 {
            Target::Local(service, actor) => service.admit(actor, &R::ROUTE)?.answer(request).await,
            Target::Remote(remote) => remote.send(request).await,
        }
    }

    /// Follows the events after `filter.after` that match it.
    pub fn follow(&self, filter: Filter) -> Result<Subscription> {
        Ok(Subscription(match &self.0 {
            Target::Local(service, actor) => {
                EventSource::Local(Box::new(service.admit(actor, &Route::FOLLOW_EVENTS)?.follow(filter)?))
            }
            Target::Remote(remote) => EventSource::Remote(Box::new(RemoteFeed::new(remote.clone(), filter))),
        }))
    }
}

impl Subscription {
    /// Waits for the next events. A server that goes away is tried again for a minute.
    pub async fn next(&mut self) -> Result<Vec<Arc<Event>>> {
        match &mut self.0 {
            EventSource::Local(follower) => follower.next().await,
            EventSource::Remote(stream) => stream.next().await,
        }
    }
}
