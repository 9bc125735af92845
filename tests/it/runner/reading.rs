//! What a command may read, tried with a made-up home folder and made-up secrets.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use jobledger::workflow::run::Edition;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Desk, User};
use crate::support::Project;

/// What every file that must stay unread holds.
const SECRET: &str = "made-up-secret";

impl User {
    /// Asserts that the step, given `keys`, can read none of the files, and that each holds the secret.
    #[track_caller]
    fn assert_unread(&self, keys: Value, files: &[&Path]) {
        for file in files {
            assert!(fs::read_to_string(file).unwrap().contains(SECRET), "{}", file.display());
        }
        let quoted: Vec<_> = files.iter().map(|file| format!("'{}'", file.display())).collect();
        assert_eq!(self.text(&format!("grep -ls {SECRET} {} || true", quoted.join(" ")), keys), "");
    }

    fn program(&self, name: &str, script: &str) {
        let file = self.write(name, &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(file, Permissions::from_mode(0o755)).unwrap();
    }
}

/// Whether this machine gives a command mounts of its own, as many containers do not.
fn has_mount_namespaces() -> bool {
    let tried = |options: &[&str]| std::process::Command::new("unshare").args(options).arg("true").output();
    [&["-m"][..], &["-Urm"]].iter().any(|options| tried(options).is_ok_and(|ran| ran.status.success()))
}

#[test]
fn a_command_reads_nothing_of_the_users_by_default() {
    let user = User::new();
    let files = [
        user.write(".ssh/id_test", SECRET),
        user.write("notes.txt", SECRET),
        user.project.write(".env", SECRET),
        user.project.write("approver.token", SECRET),
        user.project.write(".jobledger/extra", SECRET),
        user.project.write("jobledger.yaml", format!("# {SECRET}")),
    ];
    user.assert_unread(json!({}), &files.each_ref().map(|file| &**file));
    let list = format!("ls {} 2>/dev/null || echo unlisted", user.home().display());
    assert_eq!(user.text(&list, json!({})), "unlisted");
    assert_eq!(user.text("echo mine > ~/a; cat ~/a; cat /dev/stdin", json!({})), "mine\n{}");
}

#[test]
fn a_scope_is_read_without_the_ledgers_settings_and_env_files_in_it() {
    let user = User::new();
    let withheld = [
        ".env",
        ".env.production",
        "services/api/.env",
        ".jobledger/extra",
        "clients/other/.jobledger/log/1",
        "clients/other/jobledger.yaml",
        "private/token",
    ];
    let mut files = withheld.map(|name| user.project.write(name, SECRET)).to_vec();
    files.push(user.project.write("jobledger.yaml", format!("hidden: [private] # {SECRET}")));
    let files: Vec<&Path> = files.iter().map(|file| &**file).collect();
    for name in ["services/api/main.py", "clients/other/a", ".env.example"] {
        user.project.write(name, "open\n");
    }
    for keys in [json!({"workdir": "."}), json!({"read_scope": ["."]})] {
        user.assert_unread(keys.clone(), &files);
        let script =
            "cd $JOBLEDGER_WORKSPACE; ls >/dev/null; cat services/*/main.py clients/other/a .env.example";
        assert_eq!(user.text(script, keys), "open\nopen\nopen");
    }
    assert_eq!(user.text("cat .env", json!({"workdir": ".", "read_scope": ".env"})), SECRET);
    for path in [".env", "services", ".jobledger/extra"] {
        let failure = user.failure("true", json!({"workdir": ".", "files": {"kept": path}}));
        assert!(failure.contains("would give away"), "{failure}");
    }

    user.project.write("jobledger.yaml", format!("{{hidden: [private], grants: {{read: [.]}}}} # {SECRET}"));
    user.assert_unread(json!({}), &files);
    assert_eq!(user.text("cat $JOBLEDGER_WORKSPACE/clients/other/a", json!({})), "open");
}

#[test]
fn a_read_scope_stays_within_the_workspace_and_the_grants() {
    let user = User::new();
    user.project.write("jobledger.yaml", "hidden: [private]");
    user.project.write("private/token", SECRET);
    user.project.write("other/.jobledger/log/1", SECRET);
    symlink(user.home(), user.project.path().join("to_home")).unwrap();
    for (scope, cause) in [
        ("..", "`grants.read`"),
        ("to_home", "`grants.read`"),
        (".jobledger/log", "belongs to a ledger"),
        ("other/.jobledger", "belongs to a ledger"),
        ("jobledger.yaml", "holds a host's settings"),
        ("private/token", "is hidden"),
        ("absent", "there is no"),
    ] {
        for key in ["read_scope", "workdir"] {
            let failure = user.failure("true", json!({key: scope}));
            assert!(failure.contains(cause), "{key}: {scope}: {failure}");
        }
    }
    user.project.write("jobledger.yaml", "grants: {read: [.jobledger]}");
    assert!(user.failure("true", json!({})).contains("grants.read: no step may use"));
}

#[test]
fn what_is_granted_under_the_users_home_appears_in_the_commands() {
    let user = User::new();
    user.write(".aws/config", "region");
    user.write(".tool/kept", "");
    let key = user.write(".ssh/id_test", SECRET);
    assert!(
        user.failure("cat ~/.aws/config", json!({})).contains("/.aws/config, list that under `grants.read`")
    );

    user.project.write("jobledger.yaml", "grants: {read: [~/.aws], write: [~/.tool]}");
    assert_eq!(
        user.text("cat ~/.aws/config; echo new > ~/.tool/new", json!({"write_scope": "~/.tool"})),
        "region"
    );
    assert!(user.home().join(".tool/new").exists() && user.home().join(".tool/kept").exists());

    user.project.write("jobledger.yaml", "grants: {read: ['~']}");
    user.assert_unread(json!({}), &[&key]);
}

#[test]
fn a_toolchain_comes_without_what_lies_beside_it() {
    let mut user = User::new();
    user.program(".cargo/bin/in-cargo", "echo 1");
    user.program("bin/in-bin", "echo 2");
    user.program("in-home", "echo 3");
    user.write(".local/share/pipx/venvs/tool/pyvenv.cfg", "");
    user.write(".local/share/pipx/venvs/tool/lib/data", "4\n");
    user.program(
        ".local/share/pipx/venvs/tool/bin/linked",
        r#"cat "$(dirname "$(realpath "$0")")/../lib/data""#,
    );
    user.write(".local/bin/other", "");
    symlink("../share/pipx/venvs/tool/bin/linked", user.home().join(".local/bin/linked")).unwrap();
    user.write("node/include/node/node.h", "5\n");
    user.program("node/bin/in-node", r#"cat "$(dirname "$0")/../include/node/node.h""#);
    let files = [
        ".cargo/credentials.toml",
        ".local/share/app/login",
        "lib/private",
        "plain.txt",
        "bin/.env",
        "bin/project/.jobledger/log/1",
        "node/etc/npmrc",
        "linked-to",
    ];
    let files = files.map(|name| user.write(name, &format!("_authToken={SECRET}")));
    symlink("../linked-to", user.home().join("bin/planted")).unwrap();
    for folder in [".cargo/bin", "bin", "", ".local/bin", "node/bin"] {
        user.add_to_path(&user.home().join(folder));
    }
    user.add_to_path(Path::new("."));
    assert_eq!(user.text("in-cargo; in-bin; in-home; linked; in-node", json!({})), "1\n2\n3\n4\n5");
    user.assert_unread(json!({}), &files.each_ref().map(|file| &**file));
}

#[test]
fn a_folder_of_the_workspace_on_the_path_does_not_open_the_workspace() {
    let mut user = User::new();
    let files = [".env", "lib/private", "notes"].map(|name| user.project.write(name, SECRET));
    user.project.write("bin/tool", "");
    for folder in ["", "bin"] {
        user.add_to_path(&user.project.path().join(folder));
    }
    user.assert_unread(json!({}), &files.each_ref().map(|file| &**file));
}

#[test]
fn proxies_and_registries_follow_a_command_without_their_logins() {
    let mut user = User::new();
    let certificates = user.write("certificates.pem", "trusted");
    user.write(
        ".npmrc",
        &format!("@team:registry=https://npm.example/\n//npm.example/:_authToken={SECRET}\n"),
    );
    user.write(
        ".config/pip/pip.conf",
        &format!("[global]\nindex-url = https://pypi.example\nproxy = http://me:{SECRET}@proxy.example\n"),
    );
    user.write(
        ".cargo/config.toml",
        &format!("[registries.own]\nindex = \"https://crates.example\"\ntoken = \"{SECRET}\"\n"),
    );
    user.write(
        ".m2/settings.xml",
        &format!("<settings><mirrors>maven.example</mirrors>\n<servers>\n{SECRET}\n</servers></settings>"),
    );
    user.project.env.extend([
        ("https_proxy", "http://proxy.example:3128".into()),
        ("http_proxy", format!("http://me:{SECRET}@proxy.example")),
        ("CURL_CA_BUNDLE", certificates.display().to_string()),
    ]);
    let seen = user.text(
        "env; cat $CURL_CA_BUNDLE $NPM_CONFIG_GLOBALCONFIG $PIP_CONFIG_FILE ~/.cargo/config.toml ~/.m2/*",
        json!({}),
    );
    for kept in
        ["proxy.example:3128", "trusted", "@team:registry", "pypi.example", "crates.example", "maven.example"]
    {
        assert!(seen.contains(kept), "{kept}");
    }
    assert!(!seen.contains(SECRET));
}

#[test]
fn no_command_reads_another_jobs_folders_wherever_they_are() {
    let in_memory = TempDir::new_in("/dev/shm").unwrap();
    for place in [None, Some(in_memory.path())] {
        let mut user = User::new();
        let temporary = place.map_or_else(|| user.project.path().join("tmp"), Path::to_owned);
        user.project.write("sync/.keep", "");
        fs::create_dir_all(&temporary).unwrap();
        user.project.env.push(("TMPDIR", temporary.display().to_string()));
        let keep = format!(
            "echo {SECRET} > $TMPDIR/a; echo $TMPDIR/a > sync/new; mv sync/new sync/where; until [ -e sync/done ]; do sleep 0.01; done"
        );
        let look = "until [ -e sync/where ]; do sleep 0.01; done; cat $(cat sync/where) || echo denied; touch sync/done $JOBLEDGER_FOLDER/own";
        let steps = json!({
            "keep": {"run": keep, "workdir": ".", "write_scope": "sync"},
            "look": {"run": look, "workdir": ".", "write_scope": "sync", "files": {"own": "own"}},
        });
        user.project.write("w.json", json!({"steps": steps}).to_string());
        assert_eq!(user.project.json("run w.json")["steps"]["look"]["output"]["text"], "denied");
        if place.is_none() {
            assert!(
                user.failure("true", json!({"write_scope": "tmp"})).contains("the folders of other jobs")
            );
        }
    }
}

#[test]
fn a_command_reads_what_it_has_written_beside_a_hidden_file() {
    let user = User::new();
    user.project.write("jobledger.yaml", "hidden: [app/conf/key, app/private]");
    let files = ["app/conf/key", "app/private/a", "app/other/.jobledger/log/1"]
        .map(|name| user.project.write(name, SECRET));
    let keys = json!({"workdir": "app", "write_scope": "app"});
    if !has_mount_namespaces() {
        return assert!(user.failure("true", keys).contains("no mount namespace in which to cover it"));
    }
    let script = "mkdir new; echo a > new/a; echo b > conf/b; cat new/a conf/b
        for change in 'rm conf/key' 'mv conf moved' 'cp new/a conf/key' 'mv private moved' 'ln conf/key hard'; do
          if $change; then echo $change; fi
        done";
    assert_eq!(user.text(script, keys.clone()), "a\nb");
    user.assert_unread(keys, &files.each_ref().map(|file| &**file));
}

#[test]
#[ignore = "needs user namespaces; tests/all runs it"]
fn without_mounts_a_scope_that_holds_a_hidden_file_is_refused() {
    let mut user = User::new();
    user.machine = Some("echo 0 > /proc/sys/user/max_mnt_namespaces".into());
    user.project.write("jobledger.yaml", "hidden: [app/key]");
    user.project.write("app/key", SECRET);
    assert!(user.failure("true", json!({"write_scope": "app"})).contains("app/key, which is hidden"));
    assert_eq!(
        user.text("echo a > out/a; cat out/a", json!({"workdir": "app", "write_scope": "app/out"})),
        "a"
    );
}

#[test]
#[ignore = "needs user namespaces; tests/all runs it"]
fn the_systems_folders_come_without_projects_jobs_and_private_files() {
    let mut user = User::new();
    let private = user.write("private", SECRET);
    fs::set_permissions(&private, Permissions::from_mode(0o600)).unwrap();
    let files =
        "/opt/own/notes /opt/own/.jobledger/extra /opt/other/notes /opt/other/.jobledger/log /opt/tmp/a";
    user.machine = Some(format!(
        "mount --bind {} /etc/hosts; mount -t tmpfs none /opt; mkdir -p /opt/own /opt/other/.jobledger /opt/tmp /opt/tool
         cd /opt/own; jobledger init >&2; export TMPDIR=/opt/tmp
         for file in {files} /opt/tool/data; do echo {SECRET} > $file; done",
        private.display()
    ));
    let script = format!("grep -ls {SECRET} {files} /etc/hosts /opt/tool/data || true");
    assert_eq!(user.text(&script, json!({})), "/opt/tool/data");
    assert_eq!(user.text(&script, json!({"workdir": "."})), "/opt/own/notes\n/opt/tool/data");
}

#[tokio::test]
async fn a_command_finds_nothing_of_the_one_before_in_its_folders() {
    let desk = Desk::new();
    let look = "run: find . ~ -mindepth 1; stat -c %a . ~";
    let clean = desk.output(look, json!({})).await;
    for script in ["touch ~/.left", "chmod 1777 ~", "chmod 0 ~"] {
        desk.output(&format!("run: {script}"), json!({})).await;
        assert_eq!(desk.output(look, json!({})).await, clean, "{script}");
    }
}

#[test]
fn no_scope_may_hold_a_key_even_before_it_is_made() {
    let user = User::new();
    user.project.write("jobledger.yaml", "grants: {write: ['~']}");
    for _ in ["before", "after"] {
        for scope in ["~", "~/.config/", "~/.config/jobledger/signing.key"] {
            let failure = user.failure("true", json!({"write_scope": scope}));
            assert!(failure.contains("signing.key, which is a private key"), "{failure}");
        }
        user.project.run("keygen");
    }
    assert!(user.home().join(".config/jobledger/signing.key").exists());
}

#[tokio::test]
async fn a_hidden_path_that_leads_nowhere_stops_every_command() {
    let desk = Desk::with_settings("hidden: [token]");
    let failure = desk.failure("run: 'true'").await;
    assert!(failure.machinery && failure.message.contains("hidden: cannot find"), "{failure:?}");
    fs::write(desk.path("token"), SECRET).unwrap();
    desk.output("run: 'true'", json!({})).await;
    fs::rename(desk.path("token"), desk.path("moved")).unwrap();
    assert!(desk.failure("run: 'true'").await.machinery);
}

#[tokio::test]
async fn a_long_lived_runner_follows_changes_in_a_granted_folder() {
    let desk = Desk::with_settings("grants: {read: [.]}");
    desk.output("run: 'true'", json!({})).await;
    fs::write(desk.path("later"), "new").unwrap();
    assert_eq!(desk.output("run: cat $JOBLEDGER_WORKSPACE/later", json!({})).await["text"], "new");
}

#[tokio::test]
async fn a_first_edition_run_waits_for_a_grant_instead_of_failing() {
    let desk = Desk::new();
    fs::write(desk.path("data"), "").unwrap();
    for (edition, waits) in [(Edition::First, true), (Edition::CURRENT, false)] {
        let mut work = desk.work("run: cat $JOBLEDGER_WORKSPACE/data", json!({}));
        work.edition = edition;
        let failure = desk.finish(work).await.failure.unwrap();
        assert_eq!(failure.machinery, waits, "{failure:?}");
        assert_eq!(failure.message.contains("`grants.read`"), waits, "{failure:?}");
    }
}

#[test]
fn a_denial_names_the_path_and_the_grant() {
    let user = User::new();
    let outside = user.write("my data/a", "");
    user.project.write("data/a", "");
    user.project.write(".env", SECRET);
    let (home, workspace) = (user.home().display(), user.project.path().display());
    for (script, keys, advice) in [
        (
            "cat $JOBLEDGER_WORKSPACE/data/a",
            json!({}),
            format!("read {workspace}/data/a, add `read_scope: [data/a]`"),
        ),
        ("cat .env", json!({"workdir": "."}), "add `read_scope: [.env]`".into()),
        ("touch data/b", json!({"workdir": "."}), "add `write_scope: [data]`".into()),
        ("echo > a", json!({"workdir": "data"}), "add `write_scope: [data/a]`".into()),
        (
            &format!("cat '{}'", outside.display()),
            json!({}),
            format!("{home}/my data/a, list it under `grants.read`"),
        ),
        (&format!("mkdir {home}/new"), json!({}), "list that under `grants.write`".into()),
        ("cat .jobledger/log/*", json!({"workdir": "."}), "which belongs to a ledger".into()),
    ] {
        let failure = user.failure(script, keys);
        assert!(failure.contains(&advice), "{script}: {failure}");
    }
}

#[test]
fn a_secret_is_masked_in_a_job_that_was_not_given_it_even_after_a_resume() {
    let mut project = Project::new();
    project.env.push(("DEPLOY_KEY", SECRET.into()));
    let steps = json!({
        "leave": {"run": "echo $DEPLOY_KEY > out/a", "env": ["DEPLOY_KEY"], "workdir": ".", "write_scope": "out"},
        "print": {"needs": "leave", "approval": "required", "run": "cat a; cat a >&2", "workdir": "out"},
    });
    project.write("w.json", json!({"steps": steps}).to_string());
    project.run("run w.json --id r");
    project.ok("approve r.print.1 --revision 1 --reason fine");
    assert_eq!(project.json("resume r")["steps"]["print"]["output"]["text"], "[secret DEPLOY_KEY]");
    assert!(!project.ok("log --json").contains(SECRET));
}

#[test]
fn a_workdir_comes_without_the_tokens_and_logins_that_are_saved_in_it() {
    use std::os::unix::fs::PermissionsExt;

    let user = User::new();
    let token = user.project.ok("token create --actor ben --role approver");
    let key = user.project.write("deploy/server.key", SECRET);
    fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
    for (name, text) in [
        ("ben.txt", token.as_str()),
        ("ci/bot.token", &token),
        ("prod.env", SECRET),
        ("web/.npmrc", "//registry.example/:_authToken=abc"),
        ("deploy/server.key", SECRET),
    ] {
        user.project.write(name, text);
        let failure = user.failure(&format!("cat {name}"), json!({"workdir": "."}));
        assert!(failure.contains(&format!("`read_scope: [{name}]`")), "{failure}");
    }
    for (name, text) in [
        ("src/token.rs", "struct Token;"),
        ("tests/server.key", "for tests"),
        (".npmrc", "//registry.example/:_authToken=${NPM_TOKEN}"),
        ("settings.xml", "<settings><!--\n<password>sample</password>\n--></settings>"),
    ] {
        let file = user.project.write(name, text);
        fs::set_permissions(file, fs::Permissions::from_mode(0o644)).unwrap();
        assert_eq!(user.text(&format!("cat {name}"), json!({"workdir": "."})), text);
    }
    assert_eq!(user.text("cat .jobledger/.gitignore", json!({"workdir": "."})), "*");
}

#[test]
fn a_ledger_is_found_beyond_a_thousand_folders_and_a_login_inside_a_toolchain() {
    let mut user = User::new();
    for number in 0..1100 {
        fs::create_dir_all(user.project.path().join(format!("data/{number}"))).unwrap();
    }
    let deep = user.project.write("a/b/c/d/.jobledger/log/1.jsonl", SECRET);
    user.assert_unread(json!({"workdir": "."}), &[&deep]);

    user.write("maven/bin/m2.conf", "");
    let settings = user.write("maven/conf/settings.xml", &format!("<password>{SECRET}</password>"));
    user.add_to_path(&user.home().join("maven/bin"));
    user.assert_unread(json!({}), &[&settings]);
}
