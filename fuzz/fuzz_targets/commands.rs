//! Any requests, one a line. A refusal writes nothing, and whatever is accepted reads back the same.

#![no_main]

use jobledger::api::{Client, CommitCommands, DeclareCapability, EraseValues, Request, Service, SetPolicy};
use jobledger::contract::{Actor, Job};
use jobledger::ledger::{Ledger, Listing};
use jobledger::{Class, Result, value};

libfuzzer_sys::fuzz_target!(|requests: &str| {
    let (folder, actor) = (tempfile::tempdir().unwrap(), Actor::local("fuzzer").unwrap());
    let ledger = Ledger::init(folder.path(), &actor).unwrap();
    let client = Client::local(Service::new(ledger.clone()), actor);
    for line in requests.lines() {
        let before = ledger.position().unwrap();
        let sent = match line.split_once(' ') {
            Some(("policy", json)) => send::<SetPolicy>(&client, json),
            Some(("declare", json)) => send::<DeclareCapability>(&client, json),
            Some(("erase", json)) => send::<EraseValues>(&client, json),
            _ => send::<CommitCommands>(&client, &format!(r#"{{"commands": [{line}]}}"#)),
        };
        if let Err(error) = sent {
            assert_ne!(error.code().class(), Class::Fault, "{error:?}");
            assert_eq!(ledger.position().unwrap(), before);
        }
    }
    let reopened = Ledger::open(folder.path()).unwrap();
    reopened.verify().unwrap();
    assert_eq!(jobs(&reopened), jobs(&ledger));
});

fn send<R: Request>(client: &Client, json: &str) -> Result<()> {
    client.send(value::from_value::<R>(&value::parse_json(json)?)?).map(drop)
}

fn jobs(ledger: &Ledger) -> Vec<Job> {
    let listed = ledger.jobs(&Listing::default(), |_, _| true).unwrap();
    listed.iter().map(|job| ledger.job(&job.job_id).unwrap()).collect()
}
