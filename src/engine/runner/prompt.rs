//! A job that is a model call. Its files are restored and collected as a command's are.

use std::{fs, io, path::Path};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Execution, Finished, cancelled, failed, folder::JobFolder, outage};
use crate::contract::Failure;
use crate::engine::model::{Answer, CallRecord, ModelJob};

impl Execution {
    pub(super) async fn run_prompt(self, cancel: &CancellationToken) -> Result<Finished, Failure> {
        let (mut execution, folder, places) = self.prepare_offloaded().await?;
        execution.hide_keys();
        let mut record = CallRecord::default();
        let answer = execution.ask(&folder, &mut record, cancel).await;

        execution.record.audit.extend(record.audit());
        if let Some(Value::String(id)) = execution.record.audit.get_mut("model_id") {
            *id = execution.secrets.hide_text(std::mem::take(id));
        }
        for (name, text) in record.logs() {
            execution.record.logs.insert(name.to_owned(), execution.secrets.hide(text.into_bytes()));
        }
        let output = |execution: &Self, folder: &Path| execution.adopt(answer?, folder);
        execution.close_offloaded(output, folder, places).await
    }

    async fn ask(
        &self,
        folder: &JobFolder,
        record: &mut CallRecord,
        cancel: &CancellationToken,
    ) -> Result<Answer, Failure> {
        let job = ModelJob {
            contract: &self.work.contract,
            capability: &self.work.capability,
            inputs: &folder.inputs,
            folder: folder.path(),
            planner: self.work.planner.as_ref(),
            edition: self.work.edition,
            home: self.executor.shared.ledger.root(),
        };
        let timeout = self.timeout();
        let asking = cancel.run_until_cancelled(self.executor.models.ask(&job, record));
        // The time may have gone on an outage or on pacing, so it costs no rework and no escalation.
        let late = |_| outage(format_args!("the model did not finish within the step's timeout, {timeout}"));
        tokio::time::timeout(timeout.0, asking).await.map_err(late)?.ok_or_else(cancelled)?
    }

    /// A server may quote a key in an error, and a program may print its environment.
    fn hide_keys(&mut self) {
        let host = &self.executor.host;
        for (name, key) in self.executor.models.keys() {
            if !host.grants.env.iter().any(|open| open == name) {
                self.secrets.add(name, key.as_bytes());
            }
        }
    }

    /// Writes the answer's files, and returns the job's output.
    fn adopt(&self, answer: Answer, folder: &Path) -> Result<Value, Failure> {
        let unwritable =
            |path: &str, cause| failed(format_args!("cannot write `{path}` from the reply: {cause}"));
        // An input may have the path of an output, and must not pass for a part of the reply.
        fs::remove_dir_all(folder).and_then(|()| fs::create_dir(folder)).map_err(outage)?;
        let declared = self.work.contract.outputs.values().filter_map(|file| file["path"].as_str());
        for path in declared.filter(|path| path.ends_with('/')) {
            fs::create_dir_all(folder.join(path)).map_err(|cause| unwritable(path, cause))?;
        }
        for (path, text) in &answer.files {
            write(&folder.join(path), text).map_err(|cause| unwritable(path, cause))?;
        }
        Ok(answer.output.unwrap_or_else(|| json!({})))
    }
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}
