//! Three servers on one ledger, each as on a machine of its own, while they and the database fail.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{collections::HashMap, thread, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::server::{eventually, spawn};

const CLIENTS: usize = 64;
/// Several clients share each job, so that they conflict.
const JOBS: usize = 16;
/// Its second step ends only once the test lets it, so every run is in progress when its server dies.
const WORKFLOW: &str = "
name: relay
steps:
  first: {run: 'true'}
  second: {needs: [first], run: 'until test -e GATE; do sleep 0.2; done'}
  third: {needs: [second], run: 'true'}
";

struct Server {
    machine: Project,
    process: Child,
}

/// What the clients know: a token, and where the servers are.
struct Farm {
    token: String,
    addresses: RwLock<Vec<String>>,
    /// The highest position that any client has been told is written.
    acknowledged: AtomicU64,
    is_over: AtomicBool,
}

/// A write as its client saw it.
#[derive(Debug)]
struct Acknowledged {
    key: String,
    /// All that had been acknowledged before it was first sent.
    after: u64,
    position: u64,
    revision: u64,
}

impl Server {
    fn start(machine: Project) -> (Self, String) {
        let (process, url) = spawn(&machine, &format!("--ledger {} --listen 0", machine.env[0].1));
        (Self { machine, process }, url.replace("http://", ""))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    fn has_logged(&self, text: &str) -> bool {
        self.machine.read("server.log").contains(text)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Farm {
    /// Starts servers, on a ledger that has the workflow. Its runs can end once `admin` writes `gate`.
    fn start(cluster: &Cluster, count: usize) -> (Self, Vec<Server>, Project) {
        let admin = cluster.project("s");
        admin.write("relay.yaml", WORKFLOW.replace("GATE", admin.path().join("gate").to_str().unwrap()));
        admin.ok("workflow add relay.yaml --reason allowed");
        let token = admin.ok("token create --actor ben --role admin").trim().to_owned();
        let (servers, addresses) =
            (0..count).map(|_| Server::start(Cluster::machine(&cluster.url("s")))).unzip();
        let (addresses, acknowledged, is_over) = (RwLock::new(addresses), 0.into(), false.into());
        (Self { token, addresses, acknowledged, is_over }, servers, admin)
    }

    /// Repeats a request, at one server after another, until it gets an answer that is not a fault.
    fn ask(&self, server: usize, request: &str, body: &Value) -> (u16, Value) {
        let (mut answer, mut servers) = (None, server..);
        eventually(|| {
            answer = self.try_ask(servers.next().unwrap(), request, body).filter(|(status, _)| *status < 500);
            answer.is_some()
        });
        answer.unwrap()
    }

    fn try_ask(&self, server: usize, request: &str, body: &Value) -> Option<(u16, Value)> {
        let address = self.addresses.read().unwrap().iter().cycle().nth(server)?.clone();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (mut stream, mut reply) = (TcpStream::connect(address).ok()?, String::new());
        let head = format!(
            "{request} HTTP/1.0\r\nAuthorization: Bearer {}\r\nContent-Length: {}",
            self.token,
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()?;
        stream.read_to_string(&mut reply).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        Some((head[9..12].parse().unwrap(), serde_json::from_str(body).ok()?))
    }

    fn start_run(&self, server: usize, run: &str) {
        let (status, reply) = self.ask(server, "POST /v1/runs", &json!({"workflow": "relay", "run_id": run}));
        assert!(status < 300, "{reply}");
    }

    /// Reads a job's revision at one server and raises it at another, again and again.
    fn work(&self, client: usize) -> Vec<Acknowledged> {
        let (job, mut history) = (format!("/v1/jobs/j{}", client % JOBS), Vec::new());
        for turn in (0..).take_while(|_| !self.is_over.load(SeqCst)) {
            let (_, read) = self.ask(client + turn, &format!("GET {job}/status"), &Value::Null);
            let (revision, key) = (read["contract_revision"].as_u64().unwrap(), format!("{client}-{turn}"));
            let own = history.last().map_or(0, |last: &Acknowledged| last.revision);
            assert!(revision >= own, "client {client} wrote revision {own}, and then read {revision}");

            let change = json!({"layer": "runner", "expected_revision": revision, "key": key,
                                "set": {"/audit/last": key}, "reason": "counted"});
            let after = self.acknowledged.load(SeqCst);
            let (status, reply) = self.ask(client + turn + 1, &format!("POST {job}/changes"), &change);
            if reply["error"]["code"] != "revision-conflict" {
                assert_eq!(
                    (status, reply["contract_revision"].as_u64()),
                    (200, Some(revision + 1)),
                    "{reply}"
                );
                let position = reply["position"].as_u64().unwrap();
                self.acknowledged.fetch_max(position, SeqCst);
                history.push(Acknowledged { key, after, position, revision: revision + 1 });
            }
            thread::sleep(Duration::from_millis(10));
        }
        history
    }

    fn let_clients_write(&self) {
        let from = self.acknowledged.load(SeqCst);
        eventually(|| self.acknowledged.load(SeqCst) > from + 100);
    }
}

fn count(cluster: &Cluster, condition: &str) -> usize {
    cluster.sql(&format!("SELECT count(*) FROM s.events WHERE {condition}")).parse().unwrap()
}

/// Every acknowledged write is where its client was told, after all that came before it, and no other is.
fn check_histories(cluster: &Cluster, histories: &[Acknowledged]) {
    let rows =
        cluster.sql("SELECT event ->> 'key', position, revision FROM s.events WHERE reason = 'counted'");
    let stored: HashMap<_, _> = rows.lines().map(|row| row.split_once('|').unwrap()).collect();
    assert_eq!((rows.lines().count(), stored.len()), (histories.len(), histories.len()));
    for write in histories {
        assert_eq!(stored[&*write.key], format!("{}|{}", write.position, write.revision));
        assert!(write.position > write.after, "{write:?}");
    }
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn no_write_is_lost_doubled_or_reordered_and_every_run_finishes() {
    /// Stops the clients even if the test fails.
    struct Ending<'a>(&'a Farm);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.is_over.store(true, SeqCst);
        }
    }
    let mut cluster = Cluster::new();
    let (farm, mut servers, admin) = Farm::start(&cluster, 3);
    for job in 0..JOBS {
        let job = json!({"job_id": format!("j{job}"), "capability": "label", "reason": "new"});
        assert_eq!(farm.ask(0, "POST /v1/jobs", &job).0, 201);
    }
    // The repeat goes to a server that does not drive the run.
    (0..6).for_each(|run| {
        [run, run + 1].into_iter().for_each(|server| farm.start_run(server, &format!("r{run}")))
    });
    eventually(|| count(&cluster, "type = 'started' AND job_id LIKE '%.second.1'") == 6);

    let histories: Vec<_> = thread::scope(|scope| {
        let (farm, ending) = (&farm, Ending(&farm));
        let clients: Vec<_> = (0..CLIENTS).map(|client| scope.spawn(move || farm.work(client))).collect();
        farm.let_clients_write();
        servers[0].signal(Signal::KILL);
        farm.let_clients_write();
        let (fresh, address) = Server::start(Cluster::machine(&cluster.url("s")));
        (servers[0], farm.addresses.write().unwrap()[0]) = (fresh, address);
        farm.let_clients_write();
        cluster.crash();
        cluster.start("");
        farm.let_clients_write();
        servers[1].signal(Signal::KILL);
        admin.write("gate", "");
        farm.let_clients_write();
        drop(ending);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    check_histories(&cluster, &histories);
    eventually(|| count(&cluster, "event ->> 'state' = 'succeeded'") == 6);
    assert_eq!(count(&cluster, "event ->> 'phase' = 'succeeded'"), 6 * 3);
    (0..6).for_each(|run| _ = admin.ok(&format!("replay r{run}")));
    admin.ok("verify");
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_frozen_server_loses_its_run_and_adds_nothing_when_it_wakes() {
    let cluster = Cluster::new();
    let (farm, servers, admin) = Farm::start(&cluster, 2);
    farm.start_run(0, "r");
    eventually(|| count(&cluster, "type = 'started' AND job_id = 'r.second.1'") == 1);
    servers[0].signal(Signal::STOP);
    eventually(|| count(&cluster, "type = 'started' AND job_id = 'r.second.2'") == 1);
    let events = count(&cluster, "true");
    servers[0].signal(Signal::CONT);
    eventually(|| servers[0].has_logged("another process took over run r"));
    assert_eq!(count(&cluster, "true"), events);

    admin.write("gate", "");
    eventually(|| farm.ask(0, "GET /v1/runs/r?wait=5", &Value::Null).1["state"] == "succeeded");
    admin.ok("replay r");
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_worker_carries_on_through_any_server() {
    let cluster = Cluster::new();
    let (farm, servers, admin) = Farm::start(&cluster, 3);
    let source = "{name: w, steps: {a: {worker: q}, b: {worker: q, needs: [a]}}}";
    farm.ask(0, "POST /v1/runs", &json!({"run_id": "r", "definition": {"source": source}}));
    let wish = json!({"queue": "q", "wait": "50s", "lease": "10m"});
    assert_eq!(farm.ask(1, "POST /v1/claims", &wish).1["claim"]["job_id"], "r.a.1");
    servers[..2].iter().for_each(|server| server.signal(Signal::KILL));

    assert_eq!(farm.ask(2, "POST /v1/jobs/r.a.1/heartbeat", &json!({"audit": {"tokens": 3}})).0, 200);
    let wish = json!({"queue": "q", "wait": "50s", "finish": {"job_id": "r.a.1", "reason": "done"}});
    assert_eq!(farm.ask(2, "POST /v1/claims", &wish).1["claim"]["job_id"], "r.b.1");
    assert_eq!(farm.ask(2, "POST /v1/jobs/r.b.1/finish", &json!({"reason": "done"})).0, 200);
    let run = farm.ask(2, "GET /v1/runs/r/result?wait=50", &Value::Null).1;
    assert_eq!([&run["state"], &run["tokens"]], [&json!("succeeded"), &json!(3)]);
    admin.ok("replay r");
}
