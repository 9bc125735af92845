//! Where a command may write.

use std::{fs, os::unix::fs::symlink};

use jobledger::Code;
use serde_json::json;
use tempfile::TempDir;

use super::{Desk, capability};
use crate::support::Project;

#[tokio::test]
async fn a_command_writes_in_its_folders_and_its_scope() {
    let desk = Desk::new();
    let step = r#"
write_scope: [out/]
run: |
  set -e
  echo a > a; sed -i s/a/b/ a; echo quiet > /dev/null; echo loud > /dev/stderr
  kept=$(mktemp); mv a "$kept"; mv "$kept" "$JOBLEDGER_WORKSPACE/out/a"
"#;
    desk.output(step, json!({})).await;
    assert_eq!(fs::read_to_string(desk.path("out/a")).unwrap(), "b\n");
}

#[tokio::test]
async fn a_command_cannot_change_the_rest_of_the_workspace_unless_unconfined() {
    let mut desk = Desk::with_settings("# mine");
    let step = |script: &str| format!("write_scope: [out]\nrun: cd $JOBLEDGER_WORKSPACE && {script}");
    let scripts = [
        "touch .jobledger/new",
        "rm -r .jobledger/log",
        "truncate -s 0 jobledger.yaml",
        "mv jobledger.yaml out/",
        "ln jobledger.yaml out/hard",
        "ln -s ../jobledger.yaml out/soft && echo x > out/soft",
    ];
    desk.assert_fails(&step("LC_ALL=C touch new"), "writes only in its `write_scope`").await;
    for script in scripts {
        desk.assert_fails(&step(script), "exited with status").await;
    }
    assert_eq!(fs::read_to_string(desk.path("jobledger.yaml")).unwrap(), "# mine");

    let sandbox =
        |desk: &Desk| desk.runner.preflight(&desk.site, &capability("run: ls")).unwrap()["sandbox"].clone();
    assert_eq!(sandbox(&desk), "landlock");
    desk.site.unconfined = true;
    assert_eq!(sandbox(&desk), "none");
    desk.output(&step("touch new"), json!({})).await;
    assert!(desk.path("new").exists());
}

#[tokio::test]
async fn a_scope_is_judged_by_where_it_leads() {
    let (granted, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let desk = Desk::with_settings(&format!("grants: {{write: [., {}]}}", granted.path().display()));
    symlink(desk.path(".jobledger/log"), desk.path("to_log")).unwrap();
    symlink(&other, desk.path("to_other")).unwrap();
    symlink(&granted, desk.path("to_granted")).unwrap();

    for scope in
        [".", "..", "new/..", ".jobledger", ".jobledger/new", "jobledger.yaml", "to_log", "to_other/new"]
    {
        let step = format!("{{run: ls, write_scope: ['{scope}']}}");
        assert_eq!(desk.refusal(&step).await, Some(Code::NotGranted), "{scope}");
    }
    desk.output("{run: touch a, write_scope: [to_granted], workdir: to_granted}", json!({})).await;
    assert!(granted.path().join("a").exists());
}

#[tokio::test]
async fn a_scope_that_holds_the_target_of_a_linked_settings_file_is_refused() {
    let desk = Desk::new();
    fs::create_dir(desk.path("config")).unwrap();
    fs::rename(desk.path("jobledger.yaml"), desk.path("config/host.yaml")).unwrap();
    symlink("config/host.yaml", desk.path("jobledger.yaml")).unwrap();
    desk.runner.refresh().await.unwrap();
    assert_eq!(desk.refusal("{run: ls, write_scope: [config]}").await, Some(Code::NotGranted));
}

#[test]
fn a_command_cannot_read_the_engines_environment_unless_unconfined() {
    let mut project = Project::new();
    project.env.push(("MADE_UP", "not-for-steps".into()));
    // The parent is the keeper, which shares the engine's memory.
    let script = "engine=$(cut -d' ' -f4 /proc/$PPID/stat)
      cat /proc/$PPID/environ /proc/$engine/environ | tr '\\0' '\\n' | grep -c ^MADE_UP= || true";
    project.write("look.yaml", format!("name: look\nsteps:\n  look:\n    run: |\n      {script}"));
    for (options, found) in [("", 0), ("--unconfined", 2)] {
        let ran = project.json(&format!("run look.yaml {options}")).to_string();
        assert!(ran.contains(&format!(r#""text":"{found}"#)), "{ran}");
    }
}

#[test]
fn a_command_cannot_read_the_signing_keys_or_what_the_host_hides() {
    let mut project = Project::new();
    let config = project.path().join("config").display().to_string();
    project.env.extend([("XDG_CONFIG_HOME", config), ("JOBLEDGER_SIGNING_KEY", "keys/named.key".into())]);
    project.ok("keygen");
    project.ok("keygen keys/named.key");
    project.write("jobledger.yaml", "hidden: [private]");
    project.write("private/deep/file", "PRIVATE+KEY");
    let script = "set -e; echo own > own; cat own $JOBLEDGER_WORKSPACE/config/jobledger/signing.key.pub
        cd $JOBLEDGER_WORKSPACE; mkdir -p dist/in; ln keys/named.key dist/in/ || true
        cat config/jobledger/signing.key keys/named.key private/deep/file dist/in/* || true";
    project.write(
        "look.json",
        json!({"steps": {"look": {"run": script, "read_scope": ".", "write_scope": "dist"}}}).to_string(),
    );
    for (options, found) in [("", 0), ("--unconfined", 4)] {
        let ran = project.json(&format!("run look.json {options}"));
        let text = ran["steps"]["look"]["output"]["text"].as_str().unwrap();
        assert!(text.starts_with("own\njobledger+"), "{text}");
        assert_eq!(text.matches("PRIVATE+KEY").count(), found);
    }
}

#[test]
fn a_hidden_file_is_not_kept_as_a_jobs_result() {
    let project = Project::new();
    project.write("jobledger.yaml", "hidden: [site/.env, private]");
    project.write("site/.env", "PASSWORD");
    project.write("private/token", "PASSWORD");
    for path in ["site/", "site/.env", "private/token"] {
        project
            .write("w.yaml", format!("steps: {{a: {{run: 'true', workdir: ., files: {{kept: {path}}}}}}}"));
        assert!(project.run("run w.yaml").exits(1).stdout.contains("which is hidden"), "{path}");
    }
    assert!(!project.ok("log --json").contains("PASSWORD"));
}
