//! The Python client, and workflows whose steps a Python worker does.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::Outcome;
use crate::appends::new_ledger;
use crate::dialogue::Dialogue;
use crate::options::{rounds, scaled};
use crate::report::{cli, medians, row};
use crate::served::Served;
use crate::steps::{chain_text, function};

/// python_client.py, with a server of its own. The `python3` on PATH needs the client's dependencies.
pub struct Python {
    script: Dialogue,
    _server: Served,
}

impl Python {
    pub fn start(folder: &Path) -> Outcome<Self> {
        let (server, top) = (Served::start(folder)?, Path::new(env!("CARGO_MANIFEST_DIR")));
        let mut command = Command::new("python3");
        command
            .arg(top.join("benches/measure/python_client.py"))
            .env("PYTHONPATH", top.join("clients/python/src"));
        command.env("JOBLEDGER", &server.url).env("JOBLEDGER_TOKEN", &server.admin_token);
        command.env("WORKER_TOKEN", &server.worker_token);
        Ok(Self { script: Dialogue::start(&mut command)?, _server: server })
    }

    pub fn seconds(&mut self, task: &Value) -> Outcome<f64> {
        Ok(serde_json::from_value(self.script.ask(task)?)?)
    }
}

pub fn measure_workers() -> Outcome {
    for (what, length, runs) in [("chain", scaled(200, 5), 1), ("many", 10, scaled(100, 5))] {
        let [took] = medians(rounds(), || {
            let folder = tempfile::tempdir()?;
            drop(new_ledger(folder.path())?);
            for (name, length) in [("warm_up", 3), ("timed", length)] {
                std::fs::write(folder.path().join("workflow.json"), chain_text(name, length, &function()))?;
                cli(folder.path(), "workflow add workflow.json --reason measured")?;
            }
            let took = Python::start(folder.path())?.seconds(&json!(["runs", "timed", runs]))?;
            Ok([took])
        })?;
        row(what, (length * runs) as f64 / took, "steps/s");
    }
    Ok(())
}
