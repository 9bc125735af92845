//! A job that is a model call, or one turn of a step with tools. Its files are restored and collected as a command's are.

use std::{fs, io, path::Path, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::collect::OutputFolders;
use super::live::Live;
use super::{Execution, Finished, Runner, Work, cancelled, failed, folder::JobFolder, offload, outage};
use crate::contract::{Failure, ToolCall};
use crate::engine::model::{Answer, CallRecord, Conversation, MESSAGES_LOG, Mask, ModelJob};
use crate::workflow::run::Spend;

/// Stands for a timeout that is too long to add to the clock.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);

impl Runner {
    /// What a model's job is taken to have spent by sending its prompt. No model is called. It blocks.
    pub(in crate::engine) fn estimate_prompt(&self, work: Work) -> Result<Spend, Failure> {
        let execution = Execution::new(self.executor(), work, Live::default());
        let folder = execution.prepare()?;
        let job = execution.model_job(&folder, Instant::now(), &|text| text);
        let models = &execution.executor.models;
        models.estimate(&job, &models.open(&job, &self.shared.ledger)?)
    }
}

impl Execution {
    pub(super) async fn run_prompt(mut self, cancel: &CancellationToken) -> Result<Finished, Failure> {
        self.hide_keys();
        let secrets = self.secrets.clone();
        let mask = move |text: String| if secrets.is_empty() { text } else { secrets.hide_text(text) };
        let deadline = Instant::now() + self.timeout().0.min(FOREVER);

        let mask_there = mask.clone();
        let opening = offload(move || {
            let folder = self.prepare()?;
            let job = self.model_job(&folder, deadline, &mask_there);
            let conversation = self.executor.models.open(&job, &self.executor.shared.ledger);
            Ok::<_, Failure>((self, folder, conversation))
        });
        let (mut execution, folder, opened) = opening.await??;
        let mut conversation = match opened {
            Ok(conversation) => conversation,
            Err(failure) => return execution.close_with(Err(failure), folder).await,
        };

        let mut record = CallRecord::default();
        let job = execution.model_job(&folder, deadline, &mask);
        let answer = execution.ask(&job, &mut conversation, &mut record, cancel).await;
        execution.record.audit.extend(record.audit(&mask));
        for (name, text) in record.logs(&conversation, &mask) {
            execution.record.logs.insert(name.to_owned(), text.into_bytes());
        }
        match answer {
            Ok(Answer { calls, .. }) if !calls.is_empty() => {
                Ok(offload(move || execution.close_turn(calls, conversation, folder)).await?)
            }
            answer => execution.close_with(answer, folder).await,
        }
    }

    fn model_job<'a>(&'a self, folder: &'a JobFolder, deadline: Instant, mask: Mask<'a>) -> ModelJob<'a> {
        ModelJob {
            contract: &self.work.contract,
            capability: &self.work.capability,
            inputs: &folder.inputs,
            folder: folder.path(),
            planner: self.work.planner.as_ref(),
            edition: self.work.edition,
            home: self.executor.shared.ledger.root(),
            deadline,
            mask,
            live: &self.live,
        }
    }

    async fn ask(
        &self,
        job: &ModelJob<'_>,
        conversation: &mut Conversation,
        record: &mut CallRecord,
        cancel: &CancellationToken,
    ) -> Result<Answer, Failure> {
        let timeout = self.timeout();
        let asking = cancel.run_until_cancelled(self.executor.models.ask(job, conversation, record));
        // The time may have gone on an outage or on pacing, so it costs no rework and no escalation.
        let late = |_| outage(format_args!("the model did not finish within the step's timeout, {timeout}"));
        timeout_at(job.deadline, asking).await.map_err(late)?.ok_or_else(cancelled)?
    }

    /// Ends the job with the model's last reply, or with the failure to get one.
    async fn close_with(
        self,
        answer: Result<Answer, Failure>,
        folder: JobFolder,
    ) -> Result<Finished, Failure> {
        let places =
            OutputFolders::new(vec![folder.path().to_owned()], self.work.capability.reports.values());
        let output = |execution: &Self, folder: &Path| execution.adopt(answer?, folder);
        self.close_offloaded(output, folder, places).await
    }

    /// Ends a turn that calls tools, and keeps its conversation for the next one.
    fn close_turn(mut self, calls: Vec<ToolCall>, conversation: Conversation, folder: JobFolder) -> Finished {
        folder.hand_back();
        let models = self.executor.models.clone();
        let job_id = self.work.contract.job_id.clone();
        self.outcome.calls = calls;
        let mut finished = self.close(Ok(()));
        match finished.outcome.logs.get(MESSAGES_LOG) {
            Some(log) if finished.outcome.failure.is_none() => {
                models.keep(job_id, log.sha256, conversation);
            }
            _ => finished.outcome.calls.clear(),
        }
        finished
    }

    /// A server may quote a key in an error, and a program may print its environment.
    fn hide_keys(&mut self) {
        let host = &self.executor.host;
        for (name, key) in self.executor.models.keys() {
            if !host.grants.env.iter().any(|open| open == name) {
                self.secrets.add(name, key.as_bytes());
                self.live.hide(name, key.as_bytes());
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
