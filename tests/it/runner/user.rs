//! A project whose user has a made-up home folder, and runs one step at a time through the binary.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{BINARY, Project, Ran};

pub(super) struct User {
    pub project: Project,
    home: TempDir,
    path: String,
    /// Shell commands that change the machine as the binary sees it, in namespaces of the test's own.
    pub machine: Option<String>,
}

impl User {
    pub fn new() -> Self {
        let mut project = Project::new();
        let home = TempDir::new().unwrap();
        for (variable, folder) in [("HOME", ""), ("XDG_CONFIG_HOME", ".config"), ("CARGO_HOME", ".cargo")] {
            project.env.push((variable, home.path().join(folder).display().to_string()));
        }
        Self { project, home, path: std::env::var("PATH").unwrap(), machine: None }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Writes a file in the home folder.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.home().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Puts a folder first on the user's `PATH`.
    pub fn add_to_path(&mut self, folder: &Path) {
        self.path = format!("{}:{}", folder.display(), self.path);
        self.project.env.push(("PATH", self.path.clone()));
    }

    /// What a step with this script and these other keys prints. It must succeed.
    #[track_caller]
    pub fn text(&self, script: &str, keys: Value) -> String {
        let step = self.run(script, keys);
        assert_eq!(step["state"], "succeeded", "{script}: {step}");
        step["output"]["text"].as_str().unwrap().to_owned()
    }

    /// Why such a step fails, or is refused.
    #[track_caller]
    pub fn failure(&self, script: &str, keys: Value) -> String {
        let step = self.run(script, keys);
        step["failure"].as_str().unwrap_or_else(|| panic!("{script} should fail: {step}")).to_owned()
    }

    #[track_caller]
    fn run(&self, script: &str, mut step: Value) -> Value {
        step["run"] = script.into();
        self.project.write("step.json", json!({"steps": {"only": step}}).to_string());
        let ran: Ran = match &self.machine {
            None => self.project.run("run step.json --json"),
            Some(setup) => {
                let script = format!("step=$PWD/step.json; {setup}; exec {BINARY} run $step --json");
                self.project.program("unshare").args(["-Urm", "sh", "-ec", &script]).output().unwrap().into()
            }
        };
        let step = ran.json()["steps"]["only"].take();
        assert!(step.is_object(), "{ran:?}");
        step
    }
}
