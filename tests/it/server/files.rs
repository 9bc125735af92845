//! Files between a user's paths and a server.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use jobledger::Code;
use jobledger::ledger::ArtifactSource;
use jobledger::value::Digest;

use super::Served;

#[test]
fn a_folder_travels_both_ways_without_a_temporary_folder() {
    let served = Served::new();
    let script = served.write("site/bin/build", "#!/bin/sh\n");
    fs::set_permissions(script, PermissionsExt::from_mode(0o755)).unwrap();
    served.write("site/large", vec![b'x'; 600_000]);
    served.write("site/empty", "");
    fs::create_dir(served.path().join("site/drafts")).unwrap();
    symlink("bin/build", served.path().join("site/make")).unwrap();
    let run = |line: &str| {
        let output = served.command(line).env("TMPDIR", served.path().join("missing")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };

    let stored = run("artifact put site");
    run(&format!("artifact get {} --folder --out copy/site", &stored[..64]));

    // The digest covers bytes, modes, links and empty folders. The ledger itself computes the same one.
    assert_eq!(served.ok("--ledger . artifact put copy/site"), stored);
}

#[test]
fn a_file_that_changes_before_it_is_sent_is_refused_unless_it_only_grew() {
    let served = Served::new();
    let client = served.client(&served.admin);
    let send = |before: &str, after: &str| {
        let mut files = client.files().unwrap();
        files.add_path("log", &served.write("log", before)).unwrap();
        served.write("log", after);
        client.store(files)
    };

    send("one\n", "one\ntwo\n").unwrap();
    assert!(client.has_artifact(&Digest::of("one\n")).unwrap());

    let refusal = send("three\n", "four\n").unwrap_err();
    assert_eq!(refusal.code(), Code::BadInput);
    assert!(refusal.message().ends_with("log changed while it was being sent"), "{refusal}");
    assert!(!client.has_artifact(&Digest::of("three\n")).unwrap());
}

#[test]
fn a_download_that_fails_leaves_the_users_file_as_it_was() {
    let served = Served::new();
    let client = served.client(&served.admin);
    let mut files = client.files().unwrap();
    let file = files.add_bytes("report", &[b'x'; 600_000]).unwrap();
    client.store(files).unwrap();
    let stored = served.path().join(".jobledger/artifacts").join(file.sha256.to_string());
    fs::remove_file(&stored).unwrap();
    fs::write(stored, [b'y'; 600_000]).unwrap();
    served.write("out/report", "last week's");

    client.restore(&file, &served.path().join("out")).unwrap_err();

    assert_eq!(served.read("out/report"), "last week's");
    assert_eq!(fs::read_dir(served.path().join("out")).unwrap().count(), 1);
}
