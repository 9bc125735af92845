//! What is timed through every interface.
//!
//! An action is a request's name, its fields and the command that does the same. Either may be empty.
//! Words in capitals are filled in for each round.

pub type Action = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
pub const JOB: &[Action] = &[
    ("CreateJob", r#"{"job_id":"ID","contract":CONTRACT,"reason":"WHY"}"#, "create ID --file contract.json --reason WHY"),
    ("AppendChange", r#"{"job_id":"ID","layer":"materializer","expected_revision":1,"set":{"/inputs/scenes/0/text":"WHY"},"reason":"WHY"}"#,
        "append ID --layer materializer --expect 1 --set /inputs/scenes/0/text=WHY --reason WHY"),
    ("GetContract", r#"{"job_id":"ID"}"#, "show ID"),
    ("GetContract, past", r#"{"job_id":"ID","revision":1}"#, "show ID --revision 1"),
    ("GetStatus", r#"{"job_id":"ID"}"#, "status ID"),
    ("GetBlame", r#"{"job_id":"ID"}"#, "blame ID"),
    ("GetDiff", r#"{"job_id":"ID"}"#, "diff ID"),
    ("ListEvents", r#"{"id":"ID"}"#, "log ID"),
    ("ListEvents, of an absent actor", r#"{"actor":"nobody"}"#, "log --actor nobody"),
    ("ListJobs", "{}", "jobs"),
    ("ListJobs, pending", r#"{"approval":"pending"}"#, "jobs --approval pending"),
    ("ListApprovals", "{}", ""),
    ("GetReview", r#"{"job_id":"ID"}"#, ""),
    ("RejectJob", r#"{"job_id":"ID","revision":2,"reason":"WHY"}"#, "reject ID --revision 2 --reason WHY"),
    ("ApproveJob", r#"{"job_id":"ID","revision":2,"overrule":true,"reason":"WHY"}"#, "approve ID --revision 2 --overrule --reason WHY"),
    ("RevokeApproval", r#"{"job_id":"ID","reason":"WHY"}"#, "revoke ID --reason WHY"),
    ("ApproveJob, again", r#"{"job_id":"ID","revision":2,"overrule":true,"reason":"WHY"}"#, "approve ID --revision 2 --overrule --reason WHY"),
    ("QueueJob", r#"{"job_id":"ID","reason":"WHY"}"#, "queue ID --reason WHY"),
    ("StartJob", r#"{"job_id":"ID","revision":2,"reason":"WHY"}"#, "start ID --revision 2 --reason WHY"),
    ("FinishJob", r#"{"job_id":"ID","output":CONTRACT,"reason":"WHY"}"#, "finish ID --output contract.json --reason WHY"),
    ("GetUsage", r#"{"by":"capability,day"}"#, "usage --by capability,day"),
    ("GetTrace", r#"{"subject":"ID"}"#, "trace ID"),
    ("SearchLedger", r#"{"text":"WHY","limit":20}"#, "search WHY --limit 20"),
    ("GetReceipt", r#"{"job_id":"ID"}"#, "receipt ID --out - --signing-key key"),
    ("CreateJob, from a capability", r#"{"job_id":"ID-b","capability":"film","reason":"WHY"}"#, "create ID-b --capability film --reason WHY"),
    ("CancelJob", r#"{"job_id":"ID-b","reason":"WHY"}"#, "cancel ID-b --reason WHY"),
    ("CommitCommands", r#"{"commands":[{"type":"create","job_id":"ID-c","capability":"film","reason":"WHY"},{"type":"cancel","job_id":"ID-c","reason":"WHY"}]}"#, ""),
    ("EraseValues", r#"{"id":"ID","reason":"WHY"}"#, "erase ID --reason WHY"),
];

#[rustfmt::skip]
pub const LEDGER: &[Action] = &[
    ("GetPolicy", "{}", "policy show"),
    ("SetPolicy, unchanged", r#"{"policy":POLICY,"reason":"WHY"}"#, "policy set policy.json --reason WHY"),
    ("DeclareCapability", r#"{"capability":{"name":"spare","worker":"ID"},"reason":"WHY"}"#, "capability add spare.json --reason WHY"),
    ("ListCapabilities", "{}", "capability list"),
    ("GetCapability", r#"{"name":"film"}"#, "capability show film"),
    ("GetCaller", "{}", ""),
    ("CreateToken", r#"{"actor":"ID","roles":["reader"]}"#, "token create --actor ID --role reader"),
    ("ListTokens", "{}", "token list"),
    ("RevokeToken", r#"{"token_id":"TOKEN"}"#, "token revoke TOKEN --reason WHY"),
    ("CreateJob, for a worker", r#"{"job_id":"ID-d","capability":"chore","reason":"WHY"}"#, "create ID-d --capability chore --reason WHY"),
    ("QueueJob, for a worker", r#"{"job_id":"ID-d","reason":"WHY"}"#, "queue ID-d --reason WHY"),
    ("ClaimJob", r#"{"queue":"chores"}"#, "claim chores"),
    ("Heartbeat", r#"{"job_id":"ID-d"}"#, "heartbeat ID-d"),
    ("FinishJob, as a worker", r#"{"job_id":"ID-d","reason":"WHY"}"#, "finish ID-d --reason WHY"),
    ("StartRun, that waits", r#"{"run_id":"ID-run","workflow":"waits"}"#, ""),
    ("ResumeRun", r#"{"run_id":"ID-run"}"#, ""),
    ("CancelRun", r#"{"run_id":"ID-run","reason":"WHY"}"#, ""),
    ("ListExperiments", "{}", "experiment"),
    ("GetExperiment", r#"{"experiment_id":"trial"}"#, "experiment --id trial"),
    ("VerifyCheckpoint", "EARLIER", "verify --checkpoint earlier --public-key key.pub"),
    ("GetCheckpoint", "{}", "checkpoint --signing-key key"),
    ("GetConsistencyProof", r#"{"earlier":1}"#, "consistency earlier earlier"),
    ("PruneLedger, a dry run", r#"{"older_than":"1ms","dry_run":true,"reason":"WHY"}"#, "prune --older-than 1ms --dry-run"),
    ("VerifyLedger", "{}", "verify"),
    ("backup", "", "backup backups/ID"),
];

/// `StartRun` and `ForkRun` answer at once, and their commands only when the run has ended.
#[rustfmt::skip]
pub const RUN: &[Action] = &[
    ("check", "", "check workflow.json"),
    ("graph", "", "graph workflow.json"),
    ("DeclareWorkflow", r#"{"definition":{"source":SOURCE},"reason":"WHY"}"#, "workflow add workflow.json --reason WHY"),
    ("ListWorkflows", "{}", "workflow list"),
    ("GetWorkflow", r#"{"name":"shape"}"#, "workflow show shape"),
    ("StartRun", r#"{"run_id":"ID","workflow":"shape"}"#, "run workflow.json --id ID"),
    ("GetRun, until it ends", r#"{"run_id":"ID","wait":50}"#, ""),
    ("GetRun", r#"{"run_id":"ID"}"#, "status ID"),
    ("GetRunView", r#"{"run_id":"ID"}"#, ""),
    ("ListRuns", "{}", "runs"),
    ("ListEvents", r#"{"id":"ID","limit":10000}"#, "log ID"),
    ("GetTrace", r#"{"subject":"ID"}"#, "trace ID"),
    ("attempts", "", "attempts ID"),
    ("ReplayRun", r#"{"run_id":"ID"}"#, "replay ID"),
    ("ForkRun", r#"{"run_id":"ID","from":"LAST","new_id":"ID-b"}"#, "fork ID --from LAST --id ID-b"),
    ("AwaitRun, of the fork", r#"{"run_id":"ID-b","wait":50}"#, ""),
    ("EraseValues, of the fork", r#"{"id":"ID-b","reason":"WHY"}"#, "erase ID-b --reason WHY"),
    ("EraseValues", r#"{"id":"ID","reason":"WHY"}"#, "erase ID --reason WHY"),
];
