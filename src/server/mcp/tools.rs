//! The tools. Each is a request of the API, with a description for a model and fewer fields.

use std::collections::BTreeSet;

use futures_util::{FutureExt, future::BoxFuture};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::files::{FinishWithText, ReadFile};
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
    answer: fn(Client, Value) -> BoxFuture<'static, Result<Value>>,
}

pub(super) fn reading() -> Vec<Tool> {
    let point = ["job_id", "revision", "snapshot", "as_of"];
    let page = ["after", "before", "limit", "newest_first"];
    let paged = |fields: &[&'static str]| [fields, &page].concat();
    vec![
        Tool::of::<api::ListJobs>(
            "list_jobs",
            "List jobs with their phase and approval, oldest first. If `next` is not null there are more: pass \
            it as `after`, or as `before` when newest first.",
            &paged(&["phase", "approval"]),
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
            &paged(&["id", "actor", "layer", "field", "type", "since", "until"]),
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
            "List runs of workflows. It is paged like list_jobs.",
            &paged(&["state"]),
        ),
        Tool::of::<api::GetRun>(
            "run_status",
            "Where a run stands: its state, each step's output, and its outputs once it has ended. `approvals` \
            and `questions` list the jobs that wait for a person. Give `wait` rather than call this again and again.",
            &["run_id", "wait"],
        ),
        read_logs(),
        Tool {
            name: "read_file",
            description: "Read a stored text file, by the `sha256` that a contract or an output gives for it. A \
                folder reads as the list of its files. If `next` is not null, pass it as `offset` for more.",
            schema: schema_of::<ReadFile>(&["sha256", "offset"]),
            route: Route::GET_ARTIFACT,
            answer: |client, arguments| {
                off_thread(move || from_value::<ReadFile>(&arguments)?.answer(&client)).boxed()
            },
        },
    ]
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
    tool
}

pub(super) fn creating() -> [Tool; 2] {
    [
        Tool::of::<api::ListCapabilities>(
            "list_capabilities",
            "The declared kinds of work, each with the schema of its inputs.",
            &[],
        ),
        Tool::of::<api::CreateJob>(
            "create_job",
            "Create a job from a `capability` and its `inputs`, or from a whole `contract`. It starts as a draft.",
            &["job_id", "reason", "capability", "inputs", "contract", "key"],
        ),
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
        ),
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
        answer: |client, arguments| {
            off_thread(move || from_value::<FinishWithText>(&arguments)?.answer(&client)).boxed()
        },
    };
    [claim, renew, finish]
}

impl Tool {
    fn of<R: Request>(name: &'static str, description: &'static str, fields: &[&str]) -> Self {
        let answer = |client: Client, arguments| {
            async move { client.send_async(from_value::<R>(&arguments)?).await.map(|reply| to_value(&reply)) }
                .boxed()
        };
        Self { name, description, schema: schema_of::<R>(fields), route: R::ROUTE, answer }
    }

    pub async fn call(&self, client: &Client, mut arguments: Map<String, Value>) -> Result<Value> {
        let fields = &self.schema["properties"];
        let names = || fields.as_object().into_iter().flat_map(Map::keys);
        if let Some(unknown) = arguments.keys().find(|name| fields.get(name).is_none()) {
            return Err(Error::new(Code::BadInput, format!("{} takes no `{unknown}`", self.name))
                .with_hint(format!("it takes: {}", listed(names())))
                .suggest(unknown, names()));
        }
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
        for name in names().filter(|name| !fields[name]["default"].is_null()) {
            if arguments.get(name).is_none_or(Value::is_null) {
                arguments.insert(name.clone(), fields[name]["default"].clone());
            }
        }
        (self.answer)(client.clone(), arguments.into()).await
    }
}

/// A request's schema with only `fields`, and without references, which some clients do not follow.
fn schema_of<T: JsonSchema>(fields: &[&str]) -> Map<String, Value> {
    let generator =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    let whole = generator.into_root_schema_for::<T>().to_value();
    let mut properties: Map<_, _> =
        fields.iter().map(|name| ((*name).to_owned(), whole["properties"][name].clone())).collect();
    if let Some(limit) = properties.get_mut("limit") {
        (limit["description"], limit["default"]) = ("The most to return.".into(), PAGE_ITEMS.into());
    }
    let required = whole.get("required").cloned().unwrap_or_else(|| json!([]));
    Map::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
        ("required".into(), required),
        ("additionalProperties".into(), false.into()),
    ])
}
