//! The one list of requests: where each is found, and who may send it.

use super::*;
use crate::Code;
use crate::contract::{ADMIN, Actor, DISPATCHER, MATERIALIZER, READER};

/// A request's place in the HTTP interface.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub name: &'static str,
    pub method: &'static str,
    /// Each `{field}` in it is a field of the request.
    pub path: &'static str,
    /// The HTTP status of success.
    pub status: u16,
    pub access: Access,
}

/// Who may send a request. An `admin` may send any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Any role, since no layer can act without reading.
    Read,
    /// Any role but `reader`. For a job's command, the job's policy then says which.
    Write,
    /// A worker of some queue.
    Work,
    Role(&'static str),
}

/// What the list says about a request.
pub trait Routed {
    /// Where the request is found, and who may send it.
    const ROUTE: Route;
}

/// Something to do for every request, such as serving it or describing it.
pub trait Visitor {
    /// Called once for each type of request.
    fn visit<R: Request>(&mut self);
}

macro_rules! requests {
    ($($request:ident $method:ident $path:literal $status:literal $access:expr;)*) => {
        $(impl Routed for $request {
            const ROUTE: Route = Route {
                name: stringify!($request),
                method: stringify!($method),
                path: $path,
                status: $status,
                access: { use Access::*; $access },
            };
        })*

        /// Shows `visitor` each request that is answered in JSON.
        pub fn visit_requests(visitor: &mut impl Visitor) {
            $(visitor.visit::<$request>();)*
        }
    };
}

requests! {
    CreateJob          POST "/v1/jobs"                        201 Write;
    AppendChange       POST "/v1/jobs/{job_id}/changes"       200 Write;
    ApproveJob         POST "/v1/jobs/{job_id}/approve"       200 Write;
    RejectJob          POST "/v1/jobs/{job_id}/reject"        200 Write;
    RevokeApproval     POST "/v1/jobs/{job_id}/revoke"        200 Write;
    QueueJob           POST "/v1/jobs/{job_id}/queue"         200 Write;
    StartJob           POST "/v1/jobs/{job_id}/start"         200 Write;
    FinishJob          POST "/v1/jobs/{job_id}/finish"        200 Write;
    CancelJob          POST "/v1/jobs/{job_id}/cancel"        200 Write;
    CommitCommands     POST "/v1/commits"                     200 Write;

    ClaimJob           POST "/v1/claims"                      200 Work;
    Heartbeat         POST "/v1/jobs/{job_id}/heartbeat"     200 Work;

    ListJobs           GET  "/v1/jobs"                        200 Read;
    GetContract        GET  "/v1/jobs/{job_id}"               200 Read;
    GetStatus          GET  "/v1/jobs/{job_id}/status"        200 Read;
    GetBlame           GET  "/v1/jobs/{job_id}/blame"         200 Read;
    GetDiff            GET  "/v1/jobs/{job_id}/diff"          200 Read;
    ListEvents         GET  "/v1/events"                      200 Read;

    ListApprovals      GET  "/v1/approvals"                   200 Read;
    GetReview          GET  "/v1/jobs/{job_id}/review"        200 Read;
    GetRunView         GET  "/v1/runs/{run_id}/view"          200 Read;
    ListExperiments    GET  "/v1/experiments"                 200 Read;
    GetExperiment      GET  "/v1/experiments/{experiment_id}" 200 Read;

    VerifyLedger       GET  "/v1/verify"                      200 Read;
    VerifyCheckpoint   GET  "/v1/checkpoint/verify"           200 Read;
    GetCheckpoint      GET  "/v1/checkpoint"                  200 Read;
    GetReceipt         GET  "/v1/jobs/{job_id}/receipt"       200 Read;
    EraseValues        POST "/v1/erasures"                    200 Role(ADMIN);

    GetPolicy          GET  "/v1/policy"                      200 Read;
    SetPolicy          PUT  "/v1/policy"                      200 Role(ADMIN);
    ListCapabilities   GET  "/v1/capabilities"                200 Read;
    GetCapability      GET  "/v1/capabilities/{name}"         200 Read;
    DeclareCapability  POST "/v1/capabilities"                200 Role(ADMIN);

    StartRun           POST "/v1/runs"                        201 Role(MATERIALIZER);
    ResumeRun          POST "/v1/runs/{run_id}/resume"        200 Role(MATERIALIZER);
    ForkRun            POST "/v1/runs/{run_id}/fork"          201 Role(MATERIALIZER);
    CancelRun          POST "/v1/runs/{run_id}/cancel"        200 Role(DISPATCHER);
    ReplayRun          POST "/v1/runs/{run_id}/replay"        200 Read;
    ListRuns           GET  "/v1/runs"                        200 Read;
    GetRun             GET  "/v1/runs/{run_id}"               200 Read;
    AwaitRun           GET  "/v1/runs/{run_id}/result"        200 Read;
    ListWorkflows      GET  "/v1/workflows"                   200 Read;
    GetWorkflow        GET  "/v1/workflows/{name}"            200 Read;
    DeclareWorkflow    POST "/v1/workflows"                   200 Role(ADMIN);

    GetCaller          GET  "/v1/caller"                      200 Read;
    ListTokens         GET  "/v1/tokens"                      200 Role(ADMIN);
    CreateToken        POST "/v1/tokens"                      201 Role(ADMIN);
    RevokeToken        POST "/v1/tokens/{token_id}/revoke"    200 Role(ADMIN);
}

/// The routes whose bodies are not JSON.
impl Route {
    pub(crate) const FOLLOW_EVENTS: Self = Self {
        name: "FollowEvents",
        method: "GET",
        path: "/v1/events/stream",
        status: 200,
        access: Access::Read,
    };
    pub(crate) const GET_ARTIFACT: Self =
        Self { name: "GetArtifact", path: "/v1/artifacts/{sha256}", ..Self::FOLLOW_EVENTS };
    pub(crate) const GET_METRICS: Self = Self { name: "GetMetrics", path: "/metrics", ..Self::FOLLOW_EVENTS };
    pub(crate) const STORE_ARTIFACT: Self = Self {
        name: "StoreArtifact",
        method: "POST",
        path: "/v1/artifacts",
        status: 201,
        access: Access::Write,
    };
}

impl Route {
    /// The request's fields that travel in the path.
    pub(crate) fn path_fields(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.path.split('/').filter_map(path_field)
    }

    /// Whether the other fields travel as a JSON body, rather than in the query.
    pub fn has_body(&self) -> bool {
        self.method != "GET"
    }
}

pub(super) fn path_field(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

impl Access {
    pub(crate) fn check(self, actor: &Actor) -> Result<()> {
        match self {
            Self::Write if actor.roles().is_some_and(|roles| roles.iter().all(|role| role == READER)) => {
                Err(Error::new(Code::MissingRole, format!("{} may only read", actor.name())))
            }
            Self::Read | Self::Write => Ok(()),
            Self::Work if actor.is_worker() => Ok(()),
            Self::Work => actor.require("worker:QUEUE"),
            Self::Role(role) => actor.require(role),
        }
    }
}
