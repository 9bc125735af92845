//! Runs the binary as a user would, in a folder of its own.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_jobledger");

/// A temporary folder in which commands run, as the actor `aiko`.
pub struct Project {
    folder: tempfile::TempDir,
    /// Added to each command's environment.
    pub env: Vec<(&'static str, String)>,
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    /// A folder with no ledger.
    pub fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), env: Vec::new() }
    }

    /// A folder with a new ledger.
    pub fn new() -> Self {
        let project = Self::empty();
        project.ok("init");
        project
    }

    /// A folder with a new ledger and the files of `examples/NAME`.
    pub fn example(name: &str) -> Self {
        let project = Self::empty();
        project.ok(&format!("init --example {name}"));
        project
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Any program, in this folder, with `jobledger` on its PATH.
    pub fn program(&self, program: &str) -> Command {
        let path =
            format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        for name in ["JOBLEDGER", "JOBLEDGER_TOKEN", "CLICOLOR_FORCE", "NO_COLOR"] {
            command.env_remove(name);
        }
        for name in ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"] {
            command.env_remove(name);
        }
        command.current_dir(self.path()).stdin(Stdio::null());
        command.envs([("JOBLEDGER_ACTOR", "aiko"), ("TZ", "UTC"), ("PATH", &path)]).envs(self.env.clone());
        command
    }

    /// `jobledger` with the arguments in `line`, which are split at spaces outside 'single quotes'.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        for (index, part) in line.split('\'').enumerate() {
            if index % 2 == 1 {
                command.arg(part)
            } else {
                command.args(part.split_whitespace())
            };
        }
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    pub fn run_with_input(&self, line: &str, input: &str) -> Ran {
        let mut command = self.command(line);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).exits(0).stdout
    }

    /// What a command that must succeed prints with `--json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).exits(0).json()
    }

    /// The error of a command that must fail with this exit status and code.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, code: &str) -> Value {
        let error = self.run(&format!("{line} --json")).exits(status).json()["error"].take();
        assert_eq!(error["code"], code, "{line}: {error}");
        error
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// Fails if a generated file of the repository is out of date. With `REWRITE=1`, writes it instead.
#[track_caller]
pub fn assert_generated(name: &str, expected: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    if std::env::var_os("REWRITE").is_some() {
        std::fs::write(&path, expected).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|found| found == expected);
    assert!(is_current, "{name} is out of date; `REWRITE=1 cargo test` writes it again");
}
