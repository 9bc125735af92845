//! Files, folders and large values, each stored once.

use std::os::unix::fs::{PermissionsExt, symlink};

use jobledger::ledger::Attachments;
use jobledger::value::{Digest, FileKind, FileRef};

use super::fold::assert_equals_fold;
use super::*;

const MEGABYTE: usize = 1 << 20;

/// The bytes beneath a folder, less sled's padding.
fn bytes_in(folder: &Path) -> usize {
    let used =
        |file: &PathBuf| fs::read(file).unwrap().split(|byte| *byte <= 1).map(<[u8]>::len).sum::<usize>();
    files_in(folder).iter().map(used).sum()
}

fn store(desk: &Desk, source: &Path) -> Result<FileRef> {
    let mut commit = Commit::new(&actor("aiko"));
    let file = desk.ledger.attach_path(&mut commit.attachments, "in/data", source)?;
    desk.ledger.commit(commit).map(|_| file)
}

#[test]
fn a_large_value_is_stored_once_whatever_surrounds_it() {
    let (desk, large) = (Desk::with_job(), "z".repeat(MEGABYTE));
    desk.edit("j", "materializer", Edit::set("/settings/deep", json!([{"text": large}]))).unwrap();
    desk.create("alone", json!({"capability": "label", "inputs": {"text": large}})).unwrap();
    for n in 1..3 {
        let note = n.to_string().repeat(10_000);
        let inputs = json!({"text": large, "feedback": note, "previous": note});
        desk.create(&format!("beside-{n}"), json!({"capability": "label", "inputs": inputs})).unwrap();
    }
    let site = desk.close();
    assert!(site.path("index/db/db").exists());
    let stored = bytes_in(&site.path(""));
    assert!((MEGABYTE..MEGABYTE * 5 / 4).contains(&stored), "{stored} bytes");

    let desk = site.open();
    assert_eq!(desk.contract("beside-2")["inputs"]["text"], large);
    assert_equals_fold(&desk.ledger);
}

#[test]
fn small_artifacts_ride_in_the_log_and_large_ones_are_files() {
    let desk = Desk::new();
    let contents = [vec![], "潮\n".into(), vec![0xff, 0, 1], vec![7; 100_000]];
    for _ in 0..2 {
        let mut commit = Commit::new(&actor("aiko"));
        for bytes in &contents {
            desk.ledger.attach_bytes(&mut commit.attachments, "a", bytes).unwrap();
        }
        assert_eq!(desk.ledger.commit(commit).unwrap().position, 4);
    }
    let desk = desk.reopen();
    assert_eq!(
        contents.each_ref().map(|bytes| desk.ledger.read_artifact(&Digest::of(bytes)).unwrap()),
        contents
    );
    assert_eq!(
        (files_in(&desk.site.path("artifacts")).len(), desk.ledger.verify().unwrap().artifacts),
        (1, 4)
    );
    refused(desk.ledger.read_artifact(&Digest::of("other")), Code::UnknownArtifact);
}

#[test]
fn a_contract_names_only_files_that_are_stored_by_its_commit() {
    let desk = Desk::new();
    desk.declare(json!({"name": "read", "input": {"properties": {"notes": {"type": "file"}}}}));
    let mut attachments = Attachments::default();
    let notes = desk.ledger.attach_bytes(&mut attachments, "notes.md", b"tides").unwrap();
    let create = Command::create(&id("j"), json!({"capability": "read", "inputs": {"notes": notes}}), "new");
    refused(desk.send(create.clone()), Code::UnknownArtifact);

    let commit = Commit { attachments, ..Commit::new(&actor("aiko")) }.with(create.clone());
    refused(desk.ledger.commit(commit.clone().with(create)), Code::AlreadyExists);
    assert!(!desk.ledger.has_artifact(&notes.sha256).unwrap());
    desk.ledger.commit(commit).unwrap();
    assert_eq!(desk.ledger.read_artifact(&notes.sha256).unwrap(), b"tides");
}

#[test]
fn a_folder_comes_back_with_its_names_bytes_and_programs() {
    let (desk, source, target) = (Desk::new(), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::create_dir(source.path().join("潮 汐")).unwrap();
    fs::write(source.path().join("潮 汐/large.bin"), vec![9; 50_000]).unwrap();
    fs::write(source.path().join("run.sh"), "true").unwrap();
    fs::set_permissions(source.path().join("run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let folder = store(&desk, source.path()).unwrap();
    desk.reopen().ledger.restore(&folder, target.path()).unwrap();

    let listing = |root: &Path| {
        let describe = |file: PathBuf| {
            let is_program = fs::metadata(&file).unwrap().permissions().mode() & 0o100 != 0;
            (file.strip_prefix(root).unwrap().to_owned(), fs::read(&file).unwrap(), is_program)
        };
        files_in(root).into_iter().map(describe).collect::<Vec<_>>()
    };
    assert_eq!(listing(&target.path().join("in/data")), listing(source.path()));
    assert_eq!(folder.size, Some(50_004));
}

#[test]
fn nothing_outside_a_folder_is_read_or_written() {
    let (desk, outer) = (Desk::new(), tempfile::tempdir().unwrap());
    let (inner, outside) = (outer.path().join("inner"), outer.path().join("outside"));
    fs::create_dir(&inner).unwrap();
    fs::write(&outside, "private").unwrap();
    symlink(&outside, inner.join("link")).unwrap();
    refused(store(&desk, &inner), Code::BadInput);

    let file = FileRef { path: "../escaped".into(), ..store(&desk, &outside).unwrap() };
    refused(desk.ledger.restore(&file, &inner), Code::BadInput);
}

#[test]
fn a_manifest_of_regular_files_holds_only_their_digests_and_sizes() {
    let (desk, source) = (Desk::new(), tempfile::tempdir().unwrap());
    fs::create_dir(source.path().join("deep")).unwrap();
    fs::write(source.path().join("deep/a"), "a").unwrap();
    let manifest = format!(r#"{{"deep/a":{{"sha256":"{}","size":1}}}}"#, Digest::of("a"));
    assert_eq!(store(&desk, source.path()).unwrap().sha256, Digest::of(manifest));
}

#[test]
fn a_made_up_manifest_or_link_reaches_nothing_outside_its_folder() {
    let desk = Desk::new();
    let put = |path: &str, kind, text: &str| {
        let mut commit = Commit::new(&actor("aiko"));
        let file = desk.ledger.attach_bytes(&mut commit.attachments, path, text.as_bytes()).unwrap();
        desk.ledger.commit(commit).unwrap();
        FileRef { kind, ..file }
    };
    let file = |text: &str| json!({"sha256": put("a", FileKind::File, text).sha256, "size": text.len()});
    let link = |target: &str| json!({"link": target, "sha256": file(target)["sha256"], "size": target.len()});
    let manifests = [
        json!({"a": link("/")}),
        json!({"a": link("..")}),
        json!({".": link("a")}),
        json!({"./././a": link("../..")}),
        json!({"d/a": link(".."), "e": link("d/a/..")}),
        json!({"d/a": link(".."), "d//a/b": link("../..")}),
        json!({"a": link("."), "a/b": file("text")}),
        json!({"a": {"link": "b", "sha256": file("..")["sha256"], "size": 2}}),
        json!({"a": {"folder": true, "sha256": file("text")["sha256"], "size": 4}}),
    ];
    let target = tempfile::tempdir().unwrap();
    for manifest in manifests {
        let folder = put("in", FileKind::Folder, &manifest.to_string());
        refused(desk.ledger.restore(&folder, target.path()), Code::BadInput);
        assert_eq!(fs::read_dir(target.path()).unwrap().count(), 0, "{manifest}");
    }

    // A claim lists links one by one. The second would lie higher than its path says.
    refused(desk.ledger.restore(&put("a", FileKind::Link, ".."), target.path()), Code::BadInput);
    desk.ledger.restore(&put("d/a", FileKind::Link, ".."), target.path()).unwrap();
    refused(desk.ledger.restore(&put("d/a/b", FileKind::Link, "../.."), target.path()), Code::BadInput);

    let outside = tempfile::tempdir().unwrap();
    symlink(outside.path(), target.path().join("out")).unwrap();
    refused(desk.ledger.restore(&put("out/a", FileKind::File, "text"), target.path()), Code::BadInput);
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
}

#[test]
fn a_changed_or_missing_artifact_is_damage() {
    let desk = Desk::with_job();
    desk.edit("j", "materializer", Edit::set("/inputs/text", "z".repeat(20_000))).unwrap();
    let site = desk.close();
    let file = files_in(&site.path("artifacts")).remove(0);
    fs::remove_file(&file).unwrap();
    for _ in 0..2 {
        assert_eq!(refused(site.handle().verify(), Code::Damaged).field("position"), Some(&json!(3)));
        refused(site.handle().job(&id("j")), Code::Damaged);
        fs::write(&file, "\"other\"").unwrap();
    }
}
