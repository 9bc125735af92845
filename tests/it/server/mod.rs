//! `jobledger serve`, as a process on loopback.

mod abuse;
mod access;
pub mod calls;
mod console;
mod earlier_runs;
mod files;
mod http;
pub mod notifications;
mod outside;
mod runs;
mod schedules;
mod streams;
mod supervision;
mod times;
mod tools;
mod typescript;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::process::{Child, Stdio};
use std::time::Duration;

use jobledger::api::{Client, Endpoint};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::Project;

mod cli {
    crate::cli::stories::stories!(super::Served::new());
}

/// A server, and a project whose commands go through it with the token of the admin `aiko`.
pub struct Served {
    project: Project,
    server: Child,
    pub url: String,
    pub admin: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Served {
    pub fn new() -> Self {
        Self::start(Project::new(), "")
    }

    pub fn start(mut project: Project, options: &str) -> Self {
        let admin = project.ok("token create --actor aiko --role admin").trim().to_owned();
        let (server, url) = spawn(&project, &format!("--ledger . --listen 0 {options}"));
        project.env.extend([("JOBLEDGER", url.clone()), ("JOBLEDGER_TOKEN", admin.clone())]);
        Self { project, server, url, admin }
    }

    /// Ends the server with a signal, and says whether it exited with 0.
    pub fn end(&mut self, signal: Signal) -> bool {
        kill_process(Pid::from_child(&self.server), signal).unwrap();
        self.server.wait().unwrap().success()
    }

    /// Starts the server again, at the same address.
    pub fn restart(&mut self) {
        self.server = spawn(&self.project, &format!("--ledger . --listen {}", self.address())).0;
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn token(&self, actor: &str, roles: &str) -> String {
        self.ok(&format!("token create --actor {actor} --role {roles}")).trim().to_owned()
    }

    pub fn client(&self, token: &str) -> Client {
        Client::remote(Endpoint { url: self.url.clone(), token: token.into(), ca: None }).unwrap()
    }

    /// Opens a connection and sends `bytes`.
    pub fn open(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.write_all(bytes.as_ref()).unwrap();
        stream
    }

    /// Begins a request such as `GET /health`, which may go on with lines of headers.
    /// It is HTTP/1.0, so the reply is not chunked and ends with the connection.
    pub fn begin(&self, token: &str, request: &str, body: &str) -> TcpStream {
        let mut lines = request.lines();
        let (first, length) = (lines.next().unwrap(), body.len());
        let headers: String = lines.map(|line| format!("{line}\r\n")).collect();
        self.open(format!("{first} HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n{headers}\r\n{body}"))
    }

    pub fn ask_as(&self, token: &str, request: &str, body: impl ToString) -> Answer {
        Answer::read(self.begin(token, request, &body.to_string()))
    }

    pub fn ask(&self, request: &str, body: impl ToString) -> Answer {
        self.ask_as(&self.admin, request, body)
    }
}

impl Answer {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no reply: {text:?}"));
        Self { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.to_owned() }
    }

    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, status: u16, code: &str) -> Value {
        let error = self.is(status)["error"].take();
        assert_eq!(error["code"], code, "{error}");
        error
    }
}

impl Deref for Served {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}

/// Waits for something that another process is bound to bring about.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let held = (0..6000).any(|_| {
        holds() || {
            std::thread::sleep(Duration::from_millis(20));
            false
        }
    });
    assert!(held, "it never came about");
}

/// Starts a server with `options`, which name its ledger, and returns it with its URL.
pub fn spawn(project: &Project, options: &str) -> (Child, String) {
    let log =
        std::fs::File::options().create(true).append(true).open(project.path().join("server.log")).unwrap();
    let mut command = project.command(&format!("serve {options}"));
    let mut server = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let line = BufReader::new(server.stdout.take().unwrap()).lines().next();
    let line = line.unwrap_or_else(|| panic!("{}", project.read("server.log"))).unwrap();
    (server, line.strip_prefix("listening on ").unwrap().to_owned())
}
