//! Lost connections, stalls and restarts, through the library.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, mpsc};
use std::{net::Shutdown, thread, time::Duration};

use jobledger::contract::{Actor, Command, Id, Status};
use jobledger::ledger::{Commit, Filter, Ledger, Options};
use jobledger::{Code, Result};

use super::*;
use crate::server::eventually;

/// A ledger, and the state folders of the machines that use it.
struct Rig {
    cluster: Cluster,
    machines: tempfile::TempDir,
}

/// What a proxy does to the next commit that passes.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Before,
    After,
    /// The client sees its connection end, and the server gets the commit only later.
    Late,
}

impl Rig {
    fn new() -> Self {
        Self { cluster: Cluster::new(), machines: tempfile::tempdir_in("/tmp").unwrap() }
    }

    fn options(&self) -> Options {
        let machine = self.machines.path().join(rand::random::<u64>().to_string());
        Options { state_folder: Some(machine), ..Options::default() }
    }

    fn open(&self, options: Options) -> Ledger {
        Ledger::init_with(self.cluster.url("s"), &aiko(), options).unwrap()
    }

    /// A handle whose connections pass through a proxy.
    fn open_by_proxy(&self) -> (Ledger, Arc<Mutex<Option<Cut>>>) {
        let (name, cut) = (format!(".s.PGSQL.{}", self.cluster.port), Arc::new(Mutex::new(None)));
        let listener = UnixListener::bind(self.machines.path().join(&name)).unwrap();
        let (socket, next) = (self.cluster.path().join(name), cut.clone());
        thread::spawn(move || {
            for client in listener.incoming() {
                let (server, next) = (UnixStream::connect(&socket), next.clone());
                thread::spawn(move || relay(client?, server?, &next));
            }
        });
        let url = self.cluster.url_through(self.machines.path(), "s");
        (Ledger::init_with(url, &aiko(), self.options()).unwrap(), cut)
    }
}

fn relay(mut client: UnixStream, mut server: UnixStream, next: &Mutex<Option<Cut>>) -> std::io::Result<()> {
    let (mut answers, mut back, mut buffer) = (server.try_clone()?, client.try_clone()?, vec![0; 1 << 16]);
    thread::spawn(move || {
        _ = std::io::copy(&mut answers, &mut back);
        back.shutdown(Shutdown::Both)
    });
    while let length @ 1.. = client.read(&mut buffer)? {
        let is_commit = memchr::memmem::find(&buffer[..length], b"COMMIT").is_some();
        let cut = next.lock().unwrap().take_if(|_| is_commit);
        if cut.is_some() {
            client.shutdown(Shutdown::Both)?;
        }
        if cut == Some(Cut::Late) {
            thread::sleep(Duration::from_millis(300));
        }
        if cut != Some(Cut::Before) {
            server.write_all(&buffer[..length])?;
        }
        if cut.is_some() {
            thread::sleep(Duration::from_millis(100));
            break;
        }
    }
    server.shutdown(Shutdown::Both)
}

fn aiko() -> Actor {
    Actor::local("aiko").unwrap()
}

fn creation(job: &str) -> Command {
    Command::create(&Id::new(job).unwrap(), json!({"capability": "label"}), "new")
}

fn add(ledger: &Ledger, job: &str) -> Result<Status> {
    ledger.send(&aiko(), creation(job))
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_commit_whose_connection_is_lost_is_stored_once_and_says_so() {
    let rig = Rig::new();
    let (ledger, next) = rig.open_by_proxy();
    for (position, cut) in (2..).zip([Cut::Before, Cut::After, Cut::Late]) {
        *next.lock().unwrap() = Some(cut);
        assert_eq!(add(&ledger, &format!("j{position}")).unwrap().position, position);
        assert!(next.lock().unwrap().is_none());
    }
    assert_eq!(ledger.verify().unwrap().events, 4);
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_stalled_writer_holds_up_no_reader_and_loses_the_head() {
    let rig = Rig::new();
    let (other, stall) = (rig.open(rig.options()), Arc::new(Mutex::new(None::<mpsc::Receiver<()>>)));
    let hasty = rig.open(Options { patience: Duration::from_millis(50), ..rig.options() });
    assert_eq!(hasty.position().unwrap(), 1);
    // The clock is read under the lock.
    let (usual, next) = (Options::default().clock, stall.clone());
    let clock = Arc::new(move || {
        next.lock().unwrap().take().map(|release| release.recv());
        usual()
    });
    let (stalled, (release, released)) = (rig.open(Options { clock, ..rig.options() }), mpsc::channel());
    *stall.lock().unwrap() = Some(released);
    let late = thread::spawn(move || add(&stalled, "late"));
    eventually(|| rig.cluster.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "1");

    assert_eq!(hasty.position().unwrap(), 1);
    let error = add(&hasty, "hasty").unwrap_err();
    assert!(
        error.code() == Code::Busy && error.message().contains(&format!("process {}", std::process::id()))
    );
    assert_eq!(add(&other, "prompt").unwrap().position, 2);
    drop(release);
    assert_eq!(late.join().unwrap().unwrap().position, 3);
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_deposed_driver_is_refused_and_one_that_only_reconnected_is_not() {
    let mut rig = Rig::new();
    let ((old, _), new) = (rig.open_by_proxy(), rig.open(rig.options()));
    let [taken, kept] = ["taken", "kept"].map(|run| old.hold_run(&Id::new(run).unwrap()).unwrap());
    let fenced = |hold: &jobledger::ledger::Hold, job| {
        Commit { fence: hold.fence(), ..Commit::new(&aiko()) }.with(creation(job))
    };
    old.commit(fenced(&taken, "early")).unwrap();

    let (socket, away) = (rig.machines.path().join(".s.PGSQL.5432"), rig.machines.path().join("away"));
    std::fs::rename(&socket, &away).unwrap();
    rig.cluster.crash();
    rig.cluster.start("");
    assert!(!new.has_driver(&Id::new("taken").unwrap()).unwrap());
    let hold = new.hold_run(&Id::new("taken").unwrap()).unwrap();
    assert!(new.has_driver(&Id::new("taken").unwrap()).unwrap());
    std::fs::rename(&away, &socket).unwrap();

    assert_eq!(old.commit(fenced(&taken, "late")).unwrap_err().code(), Code::RunHeld);
    old.commit(fenced(&kept, "fine")).unwrap();
    drop(taken);
    assert_eq!(new.commit(fenced(&hold, "late")).unwrap().position, 4);
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_handle_outlives_an_outage_longer_than_its_patience() {
    let mut rig = Rig::new();
    let ledger = rig.open(Options { patience: Duration::from_millis(200), ..rig.options() });
    rig.cluster.crash();
    assert_eq!(add(&ledger, "j").unwrap_err().code(), Code::Unreachable);
    rig.cluster.start("");
    assert_eq!(add(&ledger, "j").unwrap().position, 2);
}

/// One thread runs everything here, and the blocking calls are made on it.
#[tokio::test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
async fn a_follower_gets_each_position_once_across_a_restart() {
    let mut rig = Rig::new();
    let (writer, reader) = (rig.open(rig.options()), rig.open(rig.options()));
    let (mut follower, mut positions) = (reader.follow(Filter::default()), Vec::new());
    for n in 2..=300 {
        if n == 150 {
            rig.cluster.crash();
            rig.cluster.start("");
        }
        add(&writer, &format!("j{n}")).unwrap();
        if n % 2 == 0 {
            assert_eq!(reader.position().unwrap(), n);
        }
        while follower.position() < n {
            positions.extend(follower.next().await.unwrap().iter().map(|event| event.position));
        }
    }
    assert_eq!(positions, (1..=300).collect::<Vec<_>>());
}
