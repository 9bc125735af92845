//! The HTTP load generator. It shares the cores with the server, so like pgbench it is one thread
//! that formats each request by hand and reads no more of a reply than its status and length.

use std::fmt::Write as _;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use jobledger::api::{CommitCommands, GetStatus};
use jobledger::{contract::Id, ledger::At};
use memchr::memmem::find;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Outcome;
use crate::appends::{contract, pad};
use crate::served::Served;

pub const CREATE_JOB: &str = "POST /v1/jobs";
pub const START_RUN: &str = "POST /v1/runs";

/// Acknowledged work.
pub struct Load {
    pub per_second: f64,
    /// Of one request, however many changes it holds.
    pub p99_ms: f64,
}

impl Load {
    pub fn of(latencies: &[Vec<Duration>], seconds: f64, per_request: usize) -> Outcome<Self> {
        let mut latencies = latencies.concat();
        latencies.sort();
        let p99 = latencies.get(latencies.len() * 99 / 100).ok_or("no request was sent")?;
        Ok(Self {
            per_second: (latencies.len() * per_request) as f64 / seconds,
            p99_ms: p99.as_secs_f64() * 1e3,
        })
    }
}

/// Appends of 300 bytes for `time`. Each client has its own jobs, and waits for each reply.
pub fn appends(servers: &[&Served], clients: usize, per_commit: usize, time: Duration) -> Outcome<Load> {
    appends_while(servers, clients, per_commit, |elapsed| elapsed < time)
}

pub fn appends_while(
    servers: &[&Served],
    clients: usize,
    per_commit: usize,
    goes_on: impl Fn(Duration) -> bool,
) -> Outcome<Load> {
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let (first, admin) = (JOBS.fetch_add(clients * per_commit, Ordering::Relaxed), servers[0].client()?);
    let jobs: Vec<_> = (0..clients * per_commit).map(|number| format!("load-{}", first + number)).collect();
    let create =
        |job| json!({"type": "create", "job_id": job, "contract": contract(), "reason": "to be loaded"});
    let commands = json!({"commands": jobs.iter().map(create).collect::<Vec<_>>()});
    admin.send(serde_json::from_value::<CommitCommands>(commands)?)?;

    let (latencies, seconds) = send(servers, clients, |client, sent, elapsed, body| {
        let (revision, own) = (sent + 1, &jobs[client * per_commit..][..per_commit]);
        let change = format!(
            r#""layer":"materializer","expected_revision":{revision},"reason":"another result","set":{{"/inputs/result":{{"step":{revision},"pad":"{}"}}}}"#,
            pad(revision)
        );
        let target = if let [job] = own {
            _ = write!(body, "{{{change}}}");
            format!("POST /v1/jobs/{job}/changes")
        } else {
            commit(body, own.iter().map(|job| format!(r#"{{"type":"append","job_id":"{job}",{change}}}"#)))
        };
        goes_on(elapsed).then_some(target)
    })?;

    for (own, sent) in jobs.chunks(per_commit).zip(&latencies) {
        let status = admin.send(GetStatus::new(&Id::new(&own[per_commit - 1])?, At::Latest))?.status;
        assert_eq!(status.contract_revision, 1 + sent.len() as u64, "each reply stands for a revision");
    }
    Load::of(&latencies, seconds, per_commit)
}

/// Writes the body of a commit of `commands`, and returns its method and path.
pub fn commit(body: &mut String, commands: impl Iterator<Item = String>) -> String {
    body.push_str(r#"{"commands":["#);
    for (index, command) in commands.enumerate() {
        body.extend([if index == 0 { "" } else { "," }, &command]);
    }
    body.push_str("]}");
    "POST /v1/commits".to_owned()
}

/// Sends what `next` makes of a client's number, its count of requests and the time so far, until it
/// returns no method and path. The clients are spread over `servers`. Returns their latencies and the seconds.
#[tokio::main(flavor = "current_thread")]
pub async fn send(
    servers: &[&Served],
    clients: usize,
    next: impl Fn(usize, u64, Duration, &mut String) -> Option<String>,
) -> Outcome<(Vec<Vec<Duration>>, f64)> {
    let connections =
        try_join_all(servers.iter().cycle().take(clients).map(|server| Connection::to(server))).await?;
    let start = Instant::now();
    let work = async |(client, mut connection): (usize, Connection)| -> Outcome<_> {
        let (mut latencies, mut body) = (Vec::new(), String::new());
        while let Some(target) = next(client, latencies.len() as u64, start.elapsed(), &mut body) {
            let sent = Instant::now();
            connection.exchange(&target, &body).await?;
            latencies.push(sent.elapsed());
            body.clear();
        }
        Ok(latencies)
    };
    let latencies = try_join_all(connections.into_iter().enumerate().map(work)).await?;
    Ok((latencies, start.elapsed().as_secs_f64()))
}

struct Connection {
    stream: TcpStream,
    headers: String,
    request: String,
    reply: Vec<u8>,
}

impl Connection {
    async fn to(server: &Served) -> Outcome<Self> {
        let (address, token) = (server.url.trim_start_matches("http://"), &server.token);
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let headers =
            format!("host: {address}\r\nauthorization: Bearer {token}\r\ncontent-type: application/json");
        Ok(Self { stream, headers, request: String::new(), reply: Vec::with_capacity(64 << 10) })
    }

    async fn exchange(&mut self, target: &str, body: &str) -> Outcome {
        let Self { stream, headers, request, reply } = self;
        request.clear();
        write!(request, "{target} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
        stream.write_all(request.as_bytes()).await?;
        reply.clear();
        while reply_length(reply)?.is_none_or(|length| reply.len() < length) {
            if stream.read_buf(reply).await? == 0 {
                return Err("the server closed the connection".into());
            }
        }
        let expected =
            if [CREATE_JOB, START_RUN].contains(&target) { b"HTTP/1.1 201" } else { b"HTTP/1.1 200" };
        if reply.starts_with(expected) { Ok(()) } else { Err(String::from_utf8_lossy(reply).into()) }
    }
}

/// The length of a whole reply, once its head has arrived.
fn reply_length(reply: &[u8]) -> Outcome<Option<usize>> {
    let Some(end) = find(reply, b"\r\n\r\n") else { return Ok(None) };
    let length =
        str::from_utf8(&reply[..end])?.lines().find_map(|line| line.strip_prefix("content-length: "));
    Ok(Some(end + 4 + length.ok_or("a reply has no length")?.parse::<usize>()?))
}
