//! The one list of requests: where each is found, who may send it, and what it is about.

use super::Role::{Approver, Layer, Reader, Worker};
use super::*;

const ADMINS: Access = Access(&[]);
/// What concerns the whole ledger is for its auditors.
const AUDITORS: Access = Access(&[Reader]);
const APPROVERS: Access = Access(&[Approver]);
const LAYERS: Access = Access(&[Layer]);
const WORKERS: Access = Access(&[Worker]);
const CALLERS: Access = Access(&[Role::Caller]);
/// Readers, and `caller`, which sees only its own calls.
const WITH_CALLERS: Access = Access(&[Reader, Approver, Layer, Role::Caller]);
const STARTERS: Access = Access(&[Role::Run]);
const READERS: Access = Access(&[Reader, Approver, Layer]);
/// Readers, and `run:WORKFLOW`. That role sees only its own runs, so each such request names its subjects or
/// filters its reply.
const WITH_STARTERS: Access = Access(&[Reader, Approver, Layer, Role::Run]);
const EVERYONE: Access = Access(&[Reader, Approver, Layer, Role::Run, Worker]);

/// A request's place in the HTTP interface.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub name: &'static str,
    pub method: &'static str,
    /// Each `{field}` in it is a field of the request.
    pub path: &'static str,
    /// The HTTP status of success.
    pub status: u16,
    pub(crate) access: Access,
}

/// What the list says about a request.
pub trait Routed {
    /// Where the request is found, and who may send it.
    const ROUTE: Route;

    /// What it names, which a caller who reads or steers only their own must own.
    #[doc(hidden)]
    fn subjects(&self) -> Vec<Subject<'_>>;
}

/// Something to do for every request, such as serving it or describing it.
#[doc(hidden)]
pub trait Visitor {
    /// Called once for each type of request.
    fn visit<R: Request>(&mut self);
}

macro_rules! requests {
    ($($request:ident $method:ident $path:literal $status:literal $access:expr, |$own:pat_param| [$($subject:expr),*];)*) => {
        $(impl Routed for $request {
            const ROUTE: Route = Route {
                name: stringify!($request),
                method: stringify!($method),
                path: $path,
                status: $status,
                access: $access,
            };

            fn subjects(&self) -> Vec<Subject<'_>> {
                #[allow(unused_imports)]
                use Subject::*;
                let $own = self;
                let named: &[Option<Subject>] = &[$($subject.into()),*];
                named.iter().flatten().copied().collect()
            }
        })*

        /// Shows `visitor` each request that is answered in JSON.
        #[doc(hidden)]
        pub fn visit_requests(visitor: &mut impl Visitor) {
            $(visitor.visit::<$request>();)*
        }
    };
}

requests! {
    CreateJob          POST "/v1/jobs"                        201 LAYERS, |_| [];
    AppendChange       POST "/v1/jobs/{job_id}/changes"       200 LAYERS, |_| [];
    ApproveJob         POST "/v1/jobs/{job_id}/approve"       200 APPROVERS, |_| [];
    RejectJob          POST "/v1/jobs/{job_id}/reject"        200 APPROVERS, |_| [];
    RevokeApproval     POST "/v1/jobs/{job_id}/revoke"        200 APPROVERS, |_| [];
    QueueJob           POST "/v1/jobs/{job_id}/queue"         200 LAYERS, |_| [];
    StartJob           POST "/v1/jobs/{job_id}/start"         200 LAYERS, |_| [];
    FinishJob          POST "/v1/jobs/{job_id}/finish"        200 Access(&[Layer, Worker]), |it| [Finish(it)];
    CancelJob          POST "/v1/jobs/{job_id}/cancel"        200 LAYERS, |_| [];
    AnswerQuestion     POST "/v1/jobs/{job_id}/answer"        200 APPROVERS, |_| [];
    CommitCommands     POST "/v1/commits"                     200 Access(&[Layer, Approver]), |_| [];

    ClaimJob           POST "/v1/claims"                      200 WORKERS, |it| [it.finish.as_ref().map(Finish)];
    Heartbeat          POST "/v1/jobs/{job_id}/heartbeat"     200 WORKERS, |_| [];

    OpenCall           POST "/v1/calls"                       200 CALLERS, |_| [];
    FinishCall         POST "/v1/calls/{job_id}/finish"       200 CALLERS, |it| [OwnCall(&it.job_id)];
    RenewCall          POST "/v1/calls/{job_id}/heartbeat"    200 CALLERS, |it| [OwnCall(&it.job_id)];
    LeaveCall          POST "/v1/calls/{job_id}/leave"        200 CALLERS, |it| [OwnCall(&it.job_id)];
    ListCalls          GET  "/v1/calls"                       200 WITH_CALLERS, |_| [];
    GetCall            GET  "/v1/calls/{job_id}"              200 WITH_CALLERS, |it| [Call(&it.job_id)];
    ReplayCall         POST "/v1/replays"                     200 WITH_CALLERS, |_| [];

    ListJobs           GET  "/v1/jobs"                        200 WITH_STARTERS, |_| [];
    GetContract        GET  "/v1/jobs/{job_id}"               200 EVERYONE, |it| [Task(&it.job_id)];
    GetStatus          GET  "/v1/jobs/{job_id}/status"        200 EVERYONE, |it| [Task(&it.job_id)];
    GetBlame           GET  "/v1/jobs/{job_id}/blame"         200 WITH_STARTERS, |it| [Job(&it.job_id)];
    GetDiff            GET  "/v1/jobs/{job_id}/diff"          200 WITH_STARTERS,
        |it| [Job(&it.job_id), it.against.as_ref().map(Job)];
    ListEvents         GET  "/v1/events"                      200 WITH_STARTERS,
        |it| [it.0.id.as_ref().map(Stream)];
    GetLogs            GET  "/v1/logs/{id}"                   200 WITH_STARTERS, |it| [Stream(&it.id)];

    ListApprovals      GET  "/v1/approvals"                   200 READERS, |_| [];
    ListQuestions      GET  "/v1/questions"                   200 READERS, |_| [];
    GetReview          GET  "/v1/jobs/{job_id}/review"        200 WITH_STARTERS, |it| [Job(&it.job_id)];
    GetRunView         GET  "/v1/runs/{run_id}/view"          200 WITH_STARTERS, |it| [Run(&it.run_id)];
    ListExperiments    GET  "/v1/experiments"                 200 READERS, |_| [];
    GetExperiment      GET  "/v1/experiments/{experiment_id}" 200 READERS, |_| [];

    GetUsage           GET  "/v1/usage"                       200 READERS, |_| [];
    GetTrace           GET  "/v1/trace"                       200 READERS, |_| [];
    SearchLedger       GET  "/v1/search"                      200 READERS, |_| [];

    VerifyLedger       GET  "/v1/verify"                      200 AUDITORS, |_| [];
    VerifyCheckpoint   GET  "/v1/checkpoint/verify"           200 AUDITORS, |_| [];
    GetCheckpoint      GET  "/v1/checkpoint"                  200 AUDITORS, |_| [];
    GetConsistencyProof GET "/v1/checkpoint/consistency"      200 AUDITORS, |_| [];
    GetReceipt         GET  "/v1/jobs/{job_id}/receipt"       200 READERS, |_| [];
    EraseValues        POST "/v1/erasures"                    200 ADMINS, |_| [];
    PruneLedger        POST "/v1/prunings"                    200 ADMINS, |_| [];

    GetPolicy          GET  "/v1/policy"                      200 WITH_STARTERS,
        |it| [it.job_id.as_ref().map(Job)];
    SetPolicy          PUT  "/v1/policy"                      200 ADMINS, |_| [];
    ListCapabilities   GET  "/v1/capabilities"                200 READERS, |_| [];
    GetCapability      GET  "/v1/capabilities/{name}"         200 READERS, |_| [];
    DeclareCapability  POST "/v1/capabilities"                200 ADMINS, |_| [];
    ListMcpTools       GET  "/v1/mcp-servers/{server}/tools"  200 APPROVERS, |_| [];
    AcceptMcpTools     POST "/v1/mcp-servers/{server}/accept" 200 ADMINS, |_| [];
    CheckMcpTools      POST "/v1/mcp-servers/{server}/check"  200 Access(&[Role::Caller, Approver]), |_| [];

    StartRun           POST "/v1/runs"                        201 STARTERS,
        |it| [it.workflow.as_deref().map(Start), it.run_id.as_ref().map(NewRun), Inputs(&it.inputs)];
    ResumeRun          POST "/v1/runs/{run_id}/resume"        200 STARTERS, |it| [Steer(&it.run_id)];
    ForkRun            POST "/v1/runs/{run_id}/fork"          201 STARTERS,
        |it| [Steer(&it.run_id), it.new_id.as_ref().map(NewRun)];
    CancelRun          POST "/v1/runs/{run_id}/cancel"        200 STARTERS, |it| [Steer(&it.run_id)];
    SignalRun          POST "/v1/runs/{run_id}/signal"        200 STARTERS,
        |it| [Steer(&it.run_id), it.output.as_ref().map(Output)];
    ReplayRun          POST "/v1/runs/{run_id}/replay"        200 WITH_STARTERS, |it| [Run(&it.run_id)];
    ListRuns           GET  "/v1/runs"                        200 WITH_STARTERS, |_| [];
    GetRun             GET  "/v1/runs/{run_id}"               200 WITH_STARTERS, |it| [Run(&it.run_id)];
    AwaitRun           GET  "/v1/runs/{run_id}/result"        200 WITH_STARTERS, |it| [Run(&it.run_id)];
    ListWorkflows      GET  "/v1/workflows"                   200 WITH_STARTERS, |_| [];
    GetWorkflow        GET  "/v1/workflows/{name}"            200 WITH_STARTERS, |it| [Workflow(&it.name)];
    DeclareWorkflow    POST "/v1/workflows"                   200 ADMINS, |_| [];

    GetCaller          GET  "/v1/caller"                      200
        Access(&[Reader, Approver, Layer, Role::Run, Worker, Role::Caller]), |_| [];
    ListTokens         GET  "/v1/tokens"                      200 ADMINS, |_| [];
    CreateToken        POST "/v1/tokens"                      201 ADMINS, |_| [];
    RevokeToken        POST "/v1/tokens/{token_id}/revoke"    200 ADMINS, |_| [];
}

/// The routes whose bodies are not JSON.
impl Route {
    pub(crate) const FOLLOW_EVENTS: Self = Self {
        name: "FollowEvents",
        method: "GET",
        path: "/v1/events/stream",
        status: 200,
        access: WITH_STARTERS,
    };
    pub(crate) const GET_ARTIFACT: Self =
        Self { name: "GetArtifact", path: "/v1/artifacts/{sha256}", access: EVERYONE, ..Self::FOLLOW_EVENTS };
    pub(crate) const GET_METRICS: Self =
        Self { name: "GetMetrics", path: "/metrics", access: AUDITORS, ..Self::FOLLOW_EVENTS };
    pub(crate) const SEND_MCP: Self = Self {
        name: "SendMcp",
        method: "POST",
        path: "/mcp/{server}",
        status: 200,
        access: Access(&[Role::Caller]),
    };
    pub(crate) const FOLLOW_MCP: Self = Self { name: "FollowMcp", method: "GET", ..Self::SEND_MCP };
    pub(crate) const END_MCP: Self = Self { name: "EndMcp", method: "DELETE", status: 204, ..Self::SEND_MCP };
    pub(crate) const STORE_ARTIFACT: Self = Self {
        name: "StoreArtifact",
        method: "POST",
        path: "/v1/artifacts",
        status: 201,
        access: Access(&[Layer, Approver, Role::Run, Worker]),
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
