//! What `verify` says of a front that outlived its sled, as one may in a power cut.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::{Process, World, real_root};
use crate::contract::{Command, Id};
use crate::ledger::Commit;
use crate::ledger::index::{Index, Item, Key, Root};
use crate::ledger::store::{Folder, Store, disk::Disk, padding::Padder};
use crate::value::Edit;
use crate::{Code, Result};

/// An open index of a log with two commits. The first creates the job `early`. The second lengthens its
/// history past a chunk, and creates the job `late`.
struct Scene {
    index: Index,
    store: Arc<dyn Store>,
    first_root: Root,
    last_root: Root,
}

#[test]
fn a_front_that_is_ahead_of_its_root_is_sound() {
    let verified = verify_without_sled(|scene| {
        let items = [Key::Block(0), job("early")].map(|key| (key.clone(), scene.item(&key)));
        scene.index.write(&items, &scene.first_root, &*scene.store).unwrap();
    });
    verified.unwrap();
}

#[test]
fn a_front_with_a_wrong_item_is_reported() {
    let verified = verify_without_sled(|scene| {
        let Item::Record(mut record) = scene.item(&job("early")) else { unreachable!() };
        Arc::make_mut(&mut record).history.open_bytes += 1;
        let items = [(job("early"), Item::Record(record))];
        scene.index.write(&items, &scene.last_root, &*scene.store).unwrap();
    });
    assert_eq!(verified.unwrap_err().code(), Code::Damaged);
}

#[test]
fn a_front_with_a_wrong_root_is_reported() {
    let verified = verify_without_sled(|scene| {
        let mut root = scene.last_root.clone();
        Arc::make_mut(&mut root.catalog).ledger_id = "another".into();
        scene.index.write(&[], &root, &*scene.store).unwrap();
    });
    assert_eq!(verified.unwrap_err().code(), Code::Damaged);
}

#[test]
fn a_front_that_denies_an_item_is_reported() {
    let verified = verify_without_sled(|scene| {
        scene.index.clear().unwrap();
        scene.index.write(&[], &scene.last_root, &*scene.store).unwrap();
        assert!(scene.index.get(&job("late"), &*scene.store).unwrap().is_none());
    });
    assert_eq!(verified.unwrap_err().code(), Code::Damaged);
}

/// Lets `arrange` change the index, removes sled's file, and verifies the ledger in a new process.
fn verify_without_sled(arrange: impl FnOnce(&Scene)) -> Result<()> {
    let root = real_root();
    let mut world = World::new(0, root.path(), |_| false);
    let ledger = world.ledger(0).unwrap();
    let disk = Arc::new(Process::start(&world.machine));
    let commit_and_open = |commit| {
        ledger.commit(commit).unwrap();
        ledger.update_index().unwrap();
        ledger.close_index();
        let padder = Padder::new(0, 8 << 10);
        let store = Folder::open_on(disk.clone(), world.segment_bytes, padder, &world.folder, Duration::ZERO);
        let store: Arc<dyn Store> = Arc::new(store.unwrap());
        // A store finds its segments when it is asked where the log ends.
        store.end().unwrap();
        (Index::open(&world.folder.join("index"), store.clone(), Duration::ZERO).unwrap(), store)
    };

    let early = Id::new("early").unwrap();
    let mut commit = Commit::new(&world.actor);
    commit.push(Command::create(&early, json!({"capability": "c"}), "new"));
    let first_root = commit_and_open(commit).0.root().unwrap();

    let mut commit = Commit::new(&world.actor);
    for revision in 1..70 {
        let edit = Edit::set("/inputs", json!({"revision": revision}));
        commit.push(Command::append(&early, "materializer", revision, edit, "edit"));
    }
    commit.push(Command::create(&Id::new("late").unwrap(), json!({"capability": "c"}), "new"));
    let (index, store) = commit_and_open(commit);
    let last_root = index.root().unwrap();

    arrange(&Scene { index, store, first_root, last_root });
    assert!(disk.length(&world.folder.join("index/db/front")).unwrap() > Some(1));
    disk.remove(&world.folder.join("index/db/db")).unwrap();
    world.ledger(1)?.verify().map(drop)
}

impl Scene {
    fn item(&self, key: &Key) -> Item {
        let stored = self.index.get(key, &*self.store).unwrap().unwrap();
        stored.into_item(&*self.store).unwrap()
    }
}

fn job(id: &str) -> Key {
    Key::Job(Id::new(id).unwrap())
}
