//! A ledger that root uses too, as under `sudo`.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use super::*;
use crate::support::{BINARY, Ran};

const OWNER: u32 = 65534;

fn as_owner(project: &Project, line: &str) -> Ran {
    // The binary's own path may be closed to other users.
    let binary = std::fs::File::open(BINARY).unwrap();
    let mut command = project.program("/proc/self/fd/0");
    command.stdin(binary).args(line.split(' ')).env_remove("TMPDIR").uid(OWNER).gid(OWNER);
    command.output().unwrap().into()
}

fn give(project: &Project, part: &str, owner: u32) {
    for entry in walkdir::WalkDir::new(project.path().join(part)) {
        std::os::unix::fs::chown(entry.unwrap().path(), Some(owner), Some(owner)).unwrap();
    }
}

#[test]
fn an_erasure_that_cannot_remove_the_index_fails_and_names_it() {
    let project = project();
    finish(&project, "job", "--input topic=SECRET");
    fill_index(&project, "other");
    let index = project.path().join(".jobledger/index");
    // Permissions do not bind root, so root erases as someone else.
    let is_root = rustix::process::geteuid().is_root();
    let erase = || match is_root {
        true => as_owner(&project, "erase job --reason asked"),
        false => project.run("erase job --reason asked"),
    };
    if is_root {
        give(&project, "", OWNER);
    }
    let set_modes = |file: u32, folder: u32| {
        std::fs::set_permissions(index.join("db/db"), PermissionsExt::from_mode(file)).unwrap();
        std::fs::set_permissions(index.join("db"), PermissionsExt::from_mode(folder)).unwrap();
    };
    set_modes(0o444, 0o555);
    let failed = erase().exits(1);
    assert!(failed.stderr.contains(&format!("cannot remove {}/db", index.display())), "{failed:?}");
    assert_eq!(project.json("verify")["unfinished_erasures"], json!(["job"]));

    // An index that cannot be written can still be removed.
    set_modes(0o444, 0o755);
    erase().exits(0);
    assert!(!index.join("db").exists());
    assert_eq!(project.json("verify")["unfinished_erasures"], json!([]));
}

#[test]
#[ignore = "needs root, to act as two users; tests/all runs it"]
fn all_that_root_makes_in_a_ledger_is_its_owners() {
    let project = project();
    finish(&project, "job", "--input topic=SECRET");
    finish(&project, "first", "");
    fill_index(&project, "other");
    for part in ["index", "artifacts", "lock", "gate", "acknowledged"] {
        let path = project.path().join(".jobledger").join(part);
        std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path)).unwrap();
    }
    give(&project, "", OWNER);

    project.write("w.yaml", "name: w\nsteps:\n  count: {run: seq 9000}");
    for line in ["status job", "erase first --reason asked", "run w.yaml --unconfined", "verify"] {
        project.ok(line);
        let entries = walkdir::WalkDir::new(project.path().join(".jobledger")).into_iter().flatten();
        let roots: Vec<_> = entries.filter(|entry| entry.metadata().unwrap().uid() != OWNER).collect();
        assert!(roots.is_empty(), "{line}: {roots:?}");
    }
    assert!(project.path().join(".jobledger/index/db").exists());
    as_owner(&project, "erase job --reason asked").exits(0);
    assert_eq!(holders(&project, "SECRET"), [] as [PathBuf; 0]);
}
