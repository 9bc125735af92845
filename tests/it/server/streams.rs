use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jobledger::api::{AppendChange, Client};
use jobledger::{Code, ledger::Filter, value::Digest};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::{Value, json};

use super::http::{change, create};
use super::{Served, eventually};

/// The events of a subscription that the server has accepted.
fn subscribe(served: &Served, token: &str, rest: &str) -> impl Iterator<Item = Value> + use<> {
    let stream = served.begin(token, &format!("GET /v1/events/stream{rest}"), "");
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "HTTP/1.0 200 OK");
    lines.filter_map(|line| Some(line.strip_prefix("data: ")?.parse().unwrap()))
}

#[test]
fn a_subscription_is_filtered_resumes_and_sees_other_processes() {
    let served = Served::new();
    let mut events = subscribe(&served, &served.admin, "?id=a");
    served.ask("POST /v1/jobs", create("b")).is(201);
    served.ask("POST /v1/jobs", create("a")).is(201);
    served.ok("cancel a --ledger . --reason 'from the folder'");
    let created = events.next().unwrap();
    assert_eq!([&created["job_id"], &events.next().unwrap()["reason"]], ["a", "from the folder"]);
    let mut resumed =
        subscribe(&served, &served.admin, &format!("?id=a&after=0\nLast-Event-ID: {}", created["position"]));
    assert_eq!(resumed.next().unwrap()["type"], "cancelled");
}

#[test]
fn a_revoked_subscriber_gets_nothing_more() {
    let served = Served::new();
    let token = served.token("watcher", "reader");
    let streams = ["?type=created", "?id=secret"].map(|rest| subscribe(&served, &token, rest));
    let mut quiet = BufReader::new(served.begin(&token, "GET /v1/events/stream?id=quiet", ""))
        .lines()
        .map(Result::unwrap);
    assert!(quiet.any(|line| line == ":"));
    served.ok(&format!("token revoke --ledger . {token}"));
    served.ask("POST /v1/jobs", create("secret")).is(201);
    assert_eq!(streams.map(Iterator::count), [0; 2]);
    assert!(!quiet.any(|line| line == ":"), "it lasted until its next keep-alive");
}

#[test]
fn a_thousand_subscribers_get_every_event_and_one_that_never_reads_holds_up_nobody() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: Some(maximum.unwrap_or(u64::MAX).min(10_000)), maximum })
        .unwrap();
    let served = Served::new();
    let stalled = subscribe(&served, &served.admin, "?id=large");
    let subscribers: Vec<_> = (0..1000).map(|_| subscribe(&served, &served.admin, "?id=j")).collect();
    assert!(served.ask("GET /metrics", "").body.contains("jobledger_subscribers 1001\n"));

    // Far more than a socket's buffers hold.
    served.ask("POST /v1/jobs", create("large")).is(201);
    for revision in 1..=12 {
        let mut change = change(revision, 0);
        change["patch"][0]["value"] = format!("{revision}{}", "x".repeat(1 << 20)).into();
        served.ask("POST /v1/jobs/large/changes", change).is(200);
    }
    served.ask("POST /v1/jobs", create("j")).is(201);
    for revision in 1..5 {
        served.ask("POST /v1/jobs/j/changes", change(revision, revision)).is(200);
    }
    for events in subscribers {
        assert!(events.take(5).map(|event| event["revision"].as_u64().unwrap()).eq(1..=5));
    }
    assert!(stalled.take(13).map(|event| event["revision"].as_u64().unwrap()).eq(1..=13));
}

#[test]
fn killing_the_server_under_64_writers_loses_nothing_and_repeats_nothing() {
    const WRITERS: u64 = 64;
    const CHANGES: u64 = 40;
    static ACKNOWLEDGED: AtomicU64 = AtomicU64::new(0);
    async fn write(client: Client, job_id: u64) {
        for n in 1..=CHANGES {
            let mut request = change(n, n);
            (request["job_id"], request["key"]) = (json!(job_id.to_string()), json!(format!("change-{n}")));
            let request: AppendChange = serde_json::from_value(request).unwrap();
            // Had an acknowledged change been lost, this would be a conflict.
            while let Err(error) = client.send_async(request.clone()).await {
                assert!([Code::Unreachable, Code::OutcomeUnknown].contains(&error.code()), "{error:?}");
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
            ACKNOWLEDGED.fetch_add(1, Relaxed);
        }
    }

    let mut served = Served::new();
    for job_id in 0..WRITERS {
        served.ask("POST /v1/jobs", create(&job_id.to_string())).is(201);
    }
    let (client, runtime) = (served.client(&served.admin), tokio::runtime::Runtime::new().unwrap());
    let total = served.json("verify")["events"].as_u64().unwrap() + WRITERS * CHANGES;
    let mut subscription = client.follow(Filter::default()).unwrap();
    let subscriber = runtime.spawn(async move {
        let mut seen = Vec::new();
        while (seen.len() as u64) < total {
            seen.extend(subscription.next().await.unwrap().iter().map(|event| json!(event.hash)));
        }
        seen
    });
    let writers: Vec<_> = (0..WRITERS).map(|job_id| runtime.spawn(write(client.clone(), job_id))).collect();
    for fifth in 1..=3 {
        eventually(|| ACKNOWLEDGED.load(Relaxed) >= fifth * WRITERS * CHANGES / 5);
        served.end(Signal::KILL);
        served.restart();
    }
    writers.into_iter().for_each(|writer| runtime.block_on(writer).unwrap());

    assert_eq!(served.json("verify")["events"], total);
    let recorded: Vec<_> =
        served.ok("log --json").lines().map(|line| line.parse::<Value>().unwrap()["hash"].take()).collect();
    assert_eq!(runtime.block_on(subscriber).unwrap(), recorded);
}

#[test]
fn a_damaged_artifact_is_never_delivered_as_whole() {
    let served = Served::new();
    let content = "x".repeat(1 << 20);
    let sha256 = Digest::of(&content);
    assert_eq!(
        served.ask("POST /v1/artifacts", &content).is(201),
        json!({"sha256": sha256, "size": 1 << 20})
    );
    assert_eq!(served.ask(&format!("GET /v1/artifacts/{sha256}"), "").body, content);
    let name = format!(".jobledger/artifacts/{sha256}");
    std::fs::remove_file(served.path().join(&name)).unwrap();
    served.write(&name, content.replacen('x', "y", 1));
    served.run(&format!("artifact get {sha256} --out copy")).exits(1);
    assert!(!served.path().join("copy").exists());
}
