//! The interfaces, each made to look like the others.

use std::path::{Path, PathBuf};

use jobledger::api::{Client, Request, Route, Service, Visitor, visit_requests};
use jobledger::{contract::Actor, ledger::Ledger, value::Digest};
use serde_json::{Value, json};

use crate::Outcome;
use crate::dialogue::Dialogue;
use crate::python::Python;
use crate::report::{cli, jobledger, run, seconds};
use crate::served::Served;

pub const WAYS: [&str; 5] = ["library", "CLI", "HTTP", "Python", "MCP"];

const MCP_TOOLS: &[(&str, &str)] = &[
    ("CreateJob", "create_job"),
    ("AppendChange", "append_change"),
    ("GetContract", "read_contract"),
    ("GetStatus", "job_status"),
    ("GetBlame", "blame"),
    ("GetDiff", "diff"),
    ("ListEvents", "read_history"),
    ("ListJobs", "list_jobs"),
    ("ListCapabilities", "list_capabilities"),
    ("ListWorkflows", "list_workflows"),
    ("StartRun", "start_run"),
    ("ResumeRun", "resume_run"),
    ("GetRun", "run_status"),
    ("ListRuns", "list_runs"),
    ("GetUsage", "usage"),
    ("GetTrace", "trace"),
    ("SearchLedger", "search"),
];

pub enum Way {
    Client { client: Client, _server: Option<Served> },
    Cli(PathBuf),
    Python(Python),
    Mcp(Dialogue, PathBuf),
}

impl Way {
    pub fn open(name: &str, folder: &Path) -> Outcome<Self> {
        Ok(match name {
            "library" => {
                let client = Client::local(Service::new(Ledger::open(folder)?), Actor::local("bench")?);
                Self::Client { client, _server: None }
            }
            "HTTP" => {
                let server = Served::start(folder)?;
                Self::Client { client: server.client()?, _server: Some(server) }
            }
            "Python" => Self::Python(Python::start(folder)?),
            "MCP" => {
                let mut session = Dialogue::start(jobledger(folder).args([
                    "mcp",
                    "--layer",
                    "materializer",
                    "--workflow",
                    "*",
                ]))?;
                let agent = json!({"name": "bench", "version": "1"});
                let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": agent});
                call(&mut session, "initialize", hello)?;
                session.tell(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
                Self::Mcp(session, folder.to_owned())
            }
            _ => Self::Cli(folder.to_owned()),
        })
    }

    /// The seconds that an action takes, or nothing if this interface does not offer it.
    pub fn time(&mut self, request: &str, fields: Option<Value>, line: &str) -> Outcome<Option<f64>> {
        let route =
            || routes().into_iter().find(|route| route.name == request).ok_or("there is no such request");
        match (self, fields) {
            (Self::Cli(folder), _) if !line.is_empty() => seconds(|| cli(folder, line)).map(Some),
            (Self::Cli(_), _) | (_, None) => Ok(None),
            (Self::Client { client, .. }, Some(fields)) => {
                let mut sender = Sender { client, route: route()?, fields, took: None };
                visit_requests(&mut sender);
                sender.took.transpose()
            }
            (Self::Python(python), Some(fields)) => {
                python.seconds(&json!(["request", route()?.method, route()?.path, fields])).map(Some)
            }
            (Self::Mcp(session, folder), Some(fields)) => {
                match MCP_TOOLS.iter().find(|tool| tool.0 == request) {
                    Some((_, tool)) => {
                        let params = json!({"name": tool, "arguments": fields});
                        seconds(|| call(session, "tools/call", params)).map(Some)
                    }
                    // The story cannot go on without its writes.
                    None if route()?.has_body() && !line.is_empty() => cli(folder, line).map(|_| None),
                    None => Ok(None),
                }
            }
        }
    }

    /// The seconds to store a file, and to read it back.
    pub fn time_artifact(&mut self, file: &Path) -> Outcome<Option<[f64; 2]>> {
        let sha256 = Digest::of(std::fs::read(file)?);
        Ok(Some(match self {
            Self::Cli(folder) => {
                let put = seconds(|| run(jobledger(folder).args(["artifact", "put"]).arg(file)))?;
                [put, seconds(|| run(jobledger(folder).args(["artifact", "get", &sha256.to_string()])))?]
            }
            Self::Client { client, .. } => {
                let put = seconds(|| {
                    let mut files = client.files()?;
                    files.add_path("large", file)?;
                    Ok(client.store(files)?)
                })?;
                [put, seconds(|| Ok(client.copy_artifact(&sha256, &mut std::io::sink())?))?]
            }
            Self::Python(python) => {
                [python.seconds(&json!(["store", file]))?, python.seconds(&json!(["read", sha256]))?]
            }
            Self::Mcp(..) => return Ok(None),
        }))
    }
}

pub fn routes() -> Vec<Route> {
    struct Routes(Vec<Route>);
    impl Visitor for Routes {
        fn visit<R: Request>(&mut self) {
            self.0.push(R::ROUTE);
        }
    }
    let mut routes = Routes(Vec::new());
    visit_requests(&mut routes);
    routes.0
}

fn call(session: &mut Dialogue, method: &str, params: Value) -> Outcome {
    let reply = session.ask(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))?;
    let has_failed = reply["result"].is_null() || reply["result"]["isError"] == true;
    if has_failed { Err(reply.to_string().into()) } else { Ok(()) }
}

/// Sends the request of one route, as its own type.
struct Sender<'a> {
    client: &'a Client,
    route: Route,
    fields: Value,
    took: Option<Outcome<f64>>,
}

impl Visitor for Sender<'_> {
    fn visit<R: Request>(&mut self) {
        if R::ROUTE.name == self.route.name {
            let request = serde_json::from_value::<R>(self.fields.take());
            self.took = Some(seconds(|| Ok(self.client.send(request?)?)));
        }
    }
}
