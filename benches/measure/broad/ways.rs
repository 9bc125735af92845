//! The interfaces, each made to look like the others.

use std::path::{Path, PathBuf};

use jobledger::api::{Client, Request, Service, Visitor, visit_requests};
use jobledger::{contract::Actor, ledger::Ledger};
use serde_json::Value;

use crate::Outcome;
use crate::report::{cli, seconds};
use crate::served::Served;

pub const WAYS: [&str; 3] = ["library", "CLI", "HTTP"];

pub enum Way {
    Client { client: Client, _server: Option<Served> },
    Cli(PathBuf),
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
            _ => Self::Cli(folder.to_owned()),
        })
    }

    /// The seconds that an action takes, or nothing if this interface does not offer it.
    pub fn time(&mut self, request: &str, fields: Option<Value>, line: &str) -> Outcome<Option<f64>> {
        match (self, fields) {
            (Self::Cli(folder), _) if !line.is_empty() => seconds(|| cli(folder, line)).map(Some),
            (Self::Client { client, .. }, Some(fields)) => {
                let mut sender =
                    Sender { client, request, fields, took: Err("there is no such request".into()) };
                visit_requests(&mut sender);
                sender.took.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The seconds to store a file, and to read it back.
    pub fn time_artifact(&mut self, file: &Path) -> Outcome<[f64; 2]> {
        let sha256 = jobledger::value::Digest::of(std::fs::read(file)?);
        match self {
            Self::Cli(folder) => {
                let put = seconds(|| cli(folder, &format!("artifact put {}", file.display())))?;
                Ok([put, seconds(|| cli(folder, &format!("artifact get {sha256}")))?])
            }
            Self::Client { client, .. } => {
                let put = seconds(|| {
                    let mut files = client.files()?;
                    let named = files.ledger.attach_path(&mut files.attachments, "large", file)?;
                    Ok(client.store(files, &[named])?)
                })?;
                Ok([put, seconds(|| Ok(client.copy_artifact(&sha256, &mut std::io::sink())?))?])
            }
        }
    }
}

/// Sends the request that has a name.
struct Sender<'a> {
    client: &'a Client,
    request: &'a str,
    fields: Value,
    took: Outcome<f64>,
}

impl Visitor for Sender<'_> {
    fn visit<R: Request>(&mut self) {
        if R::ROUTE.name == self.request {
            let request = serde_json::from_value::<R>(self.fields.take());
            self.took = seconds(|| Ok(self.client.send(request?)?));
        }
    }
}
