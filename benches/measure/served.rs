//! `jobledger serve` in a process of its own, on loopback.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use jobledger::api::{Client, Endpoint};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::Outcome;
use crate::report::jobledger;

pub struct Served {
    pub url: String,
    /// The token of a materializer, which every rule binds.
    pub token: String,
    pub admin_token: String,
    pub worker_token: String,
    process: Child,
    _workspace: TempDir,
}

impl Served {
    /// Serves the ledger in a folder or a database, until dropped.
    pub fn start(ledger: impl AsRef<OsStr>) -> Outcome<Self> {
        let workspace = tempfile::tempdir()?;
        let command = |line: &str| {
            let mut command = jobledger(workspace.path());
            command.args(line.split(' ')).arg("--ledger").arg(&ledger).stderr(Stdio::inherit());
            command
        };
        let token = |role: &str| -> Outcome<String> {
            let printed = command(&format!("token create --actor {role} --role {role} --json")).output()?;
            text_of(&printed.stdout, "token")
        };
        let (token, admin_token, worker_token) =
            (token("materializer")?, token("admin")?, token("worker:item")?);
        let mut process =
            command("serve --listen 0 --log-level warn --json").stdout(Stdio::piped()).spawn()?;
        let mut printed = BufReader::new(process.stdout.take().ok_or("the server has no output")?);
        let mut served =
            Self { url: String::new(), token, admin_token, worker_token, process, _workspace: workspace };
        let mut announcement = Vec::new();
        printed.read_until(b'}', &mut announcement)?;
        served.url = text_of(&announcement, "url")?;
        Ok(served)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// An administrator's client.
    pub fn client(&self) -> Outcome<Client> {
        Ok(Client::remote(Endpoint { url: self.url.clone(), token: self.admin_token.clone(), ca: None })?)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        _ = self.process.wait();
    }
}

/// A field of the JSON that a command printed.
pub fn text_of(printed: &[u8], field: &str) -> Outcome<String> {
    let reply: Value = serde_json::from_slice(printed)?;
    Ok(reply[field].as_str().ok_or_else(|| format!("there is no `{field}` in {reply}"))?.to_owned())
}
