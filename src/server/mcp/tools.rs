//! The tools. Each is a request of the API, with a description for a model and fewer fields.

use std::collections::BTreeSet;

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value, json};

use super::arguments::{normalize, schema_of};
use super::files::{FinishWithText, ReadFile};
use super::replies::Selection;
use crate::api::{self, Client, Request, Route, Routed, off_thread};
use crate::value::{from_value, to_value};
use crate::{Code, Error, Result, error::listed};

/// Keeps one reply a small part of a model's context.
const PAGE_ITEMS: u64 = 25;
const PAGE_TEXT_BYTES: u64 = 20_000;
/// A model cannot send heartbeats while it thinks, so the step's timeout is what usually ends its lease.
const LEASE: &str = "30m";

pub(super) struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// Of its arguments. It is enforced as far as which there are, a `default`, and the `enum` of a role's names.
    pub schema: Map<String, Value>,
    /// The route of the request that it sends.
    pub route: Route,
    pub effect: Effect,
    answer: fn(Client, Value) -> BoxFuture<'static, Result<Value>>,
}

/// What calling a tool can do. Clients decide by this whether to ask the user first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// It changes nothing.
    Reads,
    /// It extends what the caller has, and a repeat does no more.
    Renews,
    /// It adds something, and replaces nothing.
    Adds,
    /// It replaces or removes values, or ends a job for good.
    Overwrites,
    /// It sets a workflow's steps going, which may do anything anywhere.
    RunsSteps,
}

pub(super) fn reading() -> Vec<Tool> {
    let point = ["job_id", "revision", "snapshot", "as_of"];
    let page = ["after", "before", "limit", "newest_first"];
    let filters = ["workflow", "capability", "model", "actor", "since", "until"];
    let paged = |fields: &[&'static str]| [fields, &page].concat();
    let tools = vec![
        Tool::of::<api::ListJobs>(
            "list_jobs",
            "List jobs with their phase, approval and cost, oldest first. If `next` is not null there are more: pass \
            it as `after`, or as `before` when newest first.",
            &paged(&[&filters[..], &["phase", "approval", "session", "id"]].concat()),
        ),
        Tool::of::<api::GetContract>(
            "read_contract",
            "Read a job's contract, now or at one point in its history. Its `contract_revision` is what a change \
            must name as `expected_revision`.",
            &point,
        ),
        Tool::of::<api::GetStatus>(
            "job_status",
            "A job's phase, its approval and, once it has finished, its output, files and any failure.",
            &["job_id"],
        ),
        Tool::of::<api::ListEvents>(
            "read_history",
            "The recorded events of a job or run (`id`), or of the whole ledger: who did what, when and why. It is \
            paged like list_jobs.",
            &paged(&["id", "session", "actor", "layer", "field", "type", "since", "until"]),
        ),
        Tool::of::<api::GetBlame>(
            "blame",
            "For each field of a job's contract: its value, the layer that owns it, whether approval covers it, \
            and who last changed it and why.",
            &point,
        ),
        Tool::of::<api::GetDiff>(
            "diff",
            "What differs in a job's contract between two points. Use from=\"approval\" for what changed since \
            it was approved.",
            &["job_id", "from", "to"],
        ),
        Tool::of::<api::ListRuns>(
            "list_runs",
            "List runs of workflows with their cost. It is paged like list_jobs.",
            &paged(&[&filters[..], &["state", "id"]].concat()),
        ),
        Tool::of::<api::GetRun>(
            "run_status",
            "Where a run stands: its state, each step's output, and its outputs once it has ended. `approvals` \
            and `questions` list the jobs that wait for a person. Give `wait` rather than call this again and again.",
            &["run_id", "wait"],
        ),
        read_logs(),
        Tool::of::<api::GetUsage>(
            "usage",
            "Tokens, cost in US dollars, time and outcomes, added up by group. by=\"version\" with a `capability` \
            shows how each of its versions fared.",
            &[&filters[..], &["by", "timezone", "session"]].concat(),
        ),
        Tool::of::<api::GetTrace>(
            "trace",
            "The jobs, files, capability versions, models and approvals that led to something or, with `down`, all \
            that was made from it. If `truncated`, raise `limit` or trace one of the farthest nodes.",
            &["subject", "down", "limit"],
        ),
        Tool::of::<api::SearchLedger>(
            "search",
            "Find text in ids, reasons, values, logs and text files, newest first. While `next` is not null, pass \
            it as `before` for more, even if a page has no hits.",
            &["text", "before", "limit"],
        ),
        Tool {
            name: "read_file",
            description: "Read a stored text file, by the `sha256` that a contract or an output gives for it. A \
                folder reads as the list of its files. If `next` is not null, pass it as `offset` for more.",
            schema: schema_of::<ReadFile>(&["sha256", "offset"]),
            route: Route::GET_ARTIFACT,
            effect: Effect::Reads,
            answer: |client, arguments| {
                off_thread(move || from_value::<ReadFile>(&arguments)?.answer(&client)).boxed()
            },
        },
    ];
    tools.into_iter().map(Tool::reading).collect()
}

fn read_logs() -> Tool {
    let mut tool = Tool::of::<api::GetLogs>(
        "read_logs",
        "What a job or a run's jobs have printed, been asked and replied, also while they work. Until `done`, \
        pass `next` as `after` for more, with `wait` rather than again and again.",
        &["id", "after", "only", "wait", "max_bytes"],
    );
    tool.schema["properties"]["max_bytes"] =
        json!({"type": "integer", "default": PAGE_TEXT_BYTES, "description": "The most text to return."});
    tool
}

pub(super) fn append_change(layers: &BTreeSet<String>) -> Tool {
    let mut tool = Tool::of::<api::AppendChange>(
        "append_change",
        "Change fields of a job's contract that your layer owns, with `set` and `unset` or with a `patch`. Read \
        the contract first. Changing a field that approval covers undoes the approval, so a person must look again.",
        &["job_id", "layer", "expected_revision", "reason", "set", "unset", "patch", "key"],
    );
    let fields = &mut tool.schema["properties"];
    fields["layer"]["enum"] = to_value(layers);
    fields["set"] = json!({"type": "object", "description": "Values by JSON Pointer, such as {\"/inputs/topic\": \"tides\"}."});
    tool.with_effect(Effect::Overwrites)
}

pub(super) fn creating() -> [Tool; 2] {
    [
        Tool::of::<api::ListCapabilities>(
            "list_capabilities",
            "The declared kinds of work, each with the schema of its inputs.",
            &[],
        ).reading(),
        Tool::of::<api::CreateJob>(
            "create_job",
            "Create a job from a `capability` and its `inputs`, or from a whole `contract`. It starts as a draft.",
            &["job_id", "reason", "capability", "inputs", "contract", "key"],
        ).with_effect(Effect::Adds),
    ]
}

/// The tools of whoever may start `workflows`, among which `*` stands for any.
pub(super) fn running(workflows: &BTreeSet<String>) -> [Tool; 4] {
    let mut start = Tool::of::<api::StartRun>(
        "start_run",
        "Start a run of a declared `workflow`. It returns at once, so follow it with run_status. A `run_id` \
        that exists already resumes that run.",
        &["workflow", "inputs", "run_id", "reuse", "key"],
    );
    if !workflows.contains("*") {
        start.schema["properties"]["workflow"]["enum"] = to_value(workflows);
    }
    [
        Tool::of::<api::ListWorkflows>(
            "list_workflows",
            "The workflows that you may start, each with the schema of its inputs.",
            &[],
        )
        .reading(),
        start,
        Tool::of::<api::ResumeRun>("resume_run", "Go on with a run that was interrupted.", &["run_id"]),
        Tool::of::<api::SignalRun>(
            "signal_run",
            "Send a run a signal that one of its steps waits for; run_status lists those under `waits`. One that \
            comes early is kept, so give a `key` if you may repeat the call.",
            &["run_id", "name", "output", "key"],
        ),
    ]
}

/// The tools of a worker of `queues`, among which `*` stands for any.
pub(super) fn working(queues: &BTreeSet<String>) -> [Tool; 3] {
    let mut claim = Tool::of::<api::ClaimJob>(
        "claim_job",
        "Take the oldest job of a queue; `claim` is null if there is none. Its contract's `inputs` say what to do, \
        and its `outputs` name the files to hand back. Read its `files` with read_file, then call finish_job.",
        &["queue", "wait", "lease", "key"],
    );
    let fields = &mut claim.schema["properties"];
    fields["lease"] = json!({"type": "string", "default": LEASE, "description": "How long the job stays yours without a heartbeat."});
    if !queues.contains("*") {
        fields["queue"]["enum"] = to_value(queues);
    }
    let renew =
        Tool::of::<api::Heartbeat>("heartbeat", "Keep a job that you have claimed for longer.", &["job_id"]);
    let finish = Tool {
        name: "finish_job",
        description: "Hand back a job that you have claimed, with its output and the text of its files, or as \
            `failed`. If that is refused you still hold the job, and may correct the result.",
        schema: schema_of::<FinishWithText>(&["job_id", "reason", "output", "files", "failed", "key"]),
        route: api::FinishJob::ROUTE,
        effect: Effect::Overwrites,
        answer: |client, arguments| {
            off_thread(move || from_value::<FinishWithText>(&arguments)?.answer(&client)).boxed()
        },
    };
    [claim.with_effect(Effect::Adds), renew.with_effect(Effect::Renews), finish]
}

impl Tool {
    fn of<R: Request>(name: &'static str, description: &'static str, fields: &[&str]) -> Self {
        let answer = |client: Client, arguments| {
            async move { client.send_async(from_value::<R>(&arguments)?).await.map(|reply| to_value(&reply)) }
                .boxed()
        };
        let mut schema = schema_of::<R>(fields);
        if let Some(limit) = schema["properties"].get_mut("limit") {
            limit["description"] = "The most to return.".into();
            limit["default"] = PAGE_ITEMS.into();
        }
        // A tool claims the widest effect until it is given a narrower one.
        Self { name, description, schema, route: R::ROUTE, effect: Effect::RunsSteps, answer }
    }

    fn with_effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    /// Marks a tool that only reads, and which can therefore be called again for a part of its reply.
    fn reading(mut self) -> Self {
        for (name, field) in Selection::fields() {
            self.schema["properties"][name] = field;
        }
        self.with_effect(Effect::Reads)
    }

    /// How to get what a long reply leaves out.
    fn way_to_the_rest(&self) -> &'static str {
        match self.effect {
            Effect::Reads => "Call this again with the same arguments and that `part`.",
            Effect::RunsSteps => "Call run_status with that `part`.",
            Effect::Renews | Effect::Adds | Effect::Overwrites => {
                "Call read_contract or job_status for them. A claim's /claim/contract/inputs is the `part` /inputs."
            }
        }
    }

    pub async fn call(&self, client: &Client, arguments: Map<String, Value>) -> Result<Value> {
        let fields = &self.schema["properties"];
        let names = || fields.as_object().into_iter().flat_map(Map::keys);
        if let Some(unknown) = arguments.keys().find(|name| fields.get(name).is_none()) {
            return Err(Error::new(Code::BadInput, format!("{} takes no `{unknown}`", self.name))
                .with_hint(format!("it takes: {}", listed(names())))
                .suggest(unknown, names()));
        }
        let mut arguments = normalize(&self.schema, arguments)?;
        for name in ["layer", "queue", "workflow"] {
            if let (Some(own), Some(given)) = (fields[name]["enum"].as_array(), arguments.get(name))
                && !own.contains(given)
            {
                return Err(Error::new(
                    Code::MissingRole,
                    format!("your {name} is {}, not {given}", listed(own)),
                ));
            }
        }
        let selection = Selection::take(&mut arguments)?;
        let reply = match (self.answer)(client.clone(), arguments.into()).await? {
            Value::Array(items) => json!({"items": items}),
            reply => reply,
        };
        selection.apply(reply, self.way_to_the_rest())
    }
}
