//! The runner by itself: one job at a time, with no workflow around it.

mod commands;
#[cfg(target_os = "linux")]
mod confinement;
#[cfg(target_os = "linux")]
mod denials;
mod file_schemas;
mod files;
mod functions;
mod models;
mod outages;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod reaching;
#[cfg(target_os = "linux")]
mod reading;
mod secrets;
mod settings;
mod threads;
#[cfg(target_os = "linux")]
mod toolchains;
mod tools;
#[cfg(target_os = "linux")]
mod user;
mod worktrees;

use std::{fs, path::PathBuf, sync::Arc};

use jobledger::Code;
use jobledger::contract::{Actor, Capability, Failure, Outcome};
use jobledger::engine::{Runner, Site, Work};
use jobledger::ledger::{Attachments, Commit, Ledger};
use jobledger::value::{FileRef, from_value, parse_document, to_value};
use jobledger::workflow::run::Edition;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
#[cfg(target_os = "linux")]
use user::User;

/// A workspace with a ledger and a runner.
struct Desk {
    dir: TempDir,
    ledger: Ledger,
    runner: Runner,
    site: Site,
}

impl Desk {
    fn new() -> Self {
        Self::with_settings("")
    }

    fn with_settings(settings: &str) -> Self {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("jobledger.yaml"), settings).unwrap();
        let ledger = Ledger::init(dir.path(), &actor()).unwrap();
        let runner = Runner::new(ledger.clone()).unwrap();
        let site = Site { unconfined: !cfg!(target_os = "linux"), ..Site::new(&dir).unwrap() };
        Self { dir, ledger, runner, site }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Stores a file, or a folder of files, and returns its reference.
    fn store(&self, path: &str, files: &[(&str, &str)]) -> Value {
        let source = TempDir::new().unwrap();
        for (name, text) in files {
            let file = source.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let mut attachments = Attachments::default();
        let file = self.ledger.attach_path(&mut attachments, path, &source.path().join(path)).unwrap();
        self.keep(attachments);
        to_value(&file)
    }

    fn file(&self, path: &str, text: &str) -> Value {
        self.store(path, &[(path, text)])
    }

    fn keep(&self, attachments: Attachments) {
        let mut commit = Commit::new(&actor());
        commit.attachments = attachments;
        self.ledger.commit(commit).unwrap();
    }

    fn text(&self, file: &FileRef) -> String {
        String::from_utf8_lossy(&self.ledger.read_artifact(&file.sha256).unwrap()).into_owned()
    }

    /// A started job of the capability that `yaml` declares.
    fn work(&self, yaml: &str, inputs: Value) -> Work {
        let capability = capability(yaml);
        let outputs: Value =
            capability.files.iter().map(|(name, path)| (name, json!({"path": path}))).collect();
        let contract = json!({
            "job_id": "job", "contract_revision": 1, "capability": "test", "inputs": inputs,
            "outputs": outputs, "write_scope": capability.write_scope,
        });
        let (contract, site) = (from_value(&contract).unwrap(), Arc::new(self.site.clone()));
        Work {
            run_id: "run".parse().unwrap(),
            edition: Edition::CURRENT,
            contract,
            capability: Arc::new(capability),
            site,
            key: "the-key".into(),
            planner: None,
            stub: None,
            agent: None,
        }
    }

    async fn finish(&self, work: Work) -> Outcome {
        let finished = self.runner.run(work, &CancellationToken::new()).await;
        self.keep(finished.attachments);
        finished.outcome
    }

    async fn run(&self, yaml: &str, inputs: Value) -> Outcome {
        self.finish(self.work(yaml, inputs)).await
    }

    async fn output(&self, yaml: &str, inputs: Value) -> Value {
        let outcome = self.run(yaml, inputs).await;
        assert_eq!(outcome.failure, None);
        outcome.output.unwrap()
    }

    async fn failure(&self, yaml: &str) -> Failure {
        self.run(yaml, json!({})).await.failure.unwrap_or_else(|| panic!("this should fail: {yaml}"))
    }

    /// The code with which the host refuses the job's paths, if it does.
    async fn refusal(&self, yaml: &str) -> Option<Code> {
        let finished = self.runner.run(self.work(yaml, json!({})), &CancellationToken::new()).await;
        let refusal = finished.refusal?;
        assert!(finished.outcome.failure.is_some_and(|failure| failure.machinery));
        Some(refusal.code())
    }

    /// Asserts that the work, not the machinery, fails for the given cause.
    async fn assert_fails(&self, yaml: &str, cause: &str) {
        let failure = self.failure(yaml).await;
        assert!(failure.message.contains(cause) && !failure.machinery, "{yaml}: {failure:?}");
    }
}

fn actor() -> Actor {
    Actor::local("tester").unwrap()
}

fn capability(yaml: &str) -> Capability {
    from_value(&parse_document(yaml.as_bytes(), "test.yaml").unwrap()).unwrap()
}
