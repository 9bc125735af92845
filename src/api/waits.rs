//! Requests about what runs wait for: the open questions, their answers, and signals.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApiCall, CommitWritten, JobWritten, Request, queries::cut};
use crate::Result;
use crate::contract::Id;
use crate::engine::{self, Answer, Question};
use crate::ledger::{JobSummary, Listing};
use crate::value::{FileRef, is_default, present};
use crate::workflow::run::{RunStatus, Signal};

/// Answers a question. If the answer does not fit, the question stays open.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerQuestion {
    pub job_id: Id,
    /// What the question's schema describes.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "is_default")]
    pub output: Option<Value>,
    /// The declared files, by name. One that is left out stays as the input at its path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, FileRef>,
    /// A note for whoever audits this later. Unlike the answer, it cannot be erased.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// An idempotency key, which makes the request safe to repeat.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// Sends a run a signal. If no step waits for it yet, it is kept for the next that does.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignalRun {
    pub run_id: Id,
    /// As a step has it in `wait: {signal: NAME}`.
    pub name: String,
    /// It becomes that step's output, and must fit the step's schema.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "is_default")]
    pub output: Option<Value>,
    /// An idempotency key: a repeat sends no second signal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// A page of the questions that wait for an answer, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListQuestions {
    /// Only those created before this position.
    pub before: Option<u64>,
    /// The most to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
}

/// One page of the open questions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct QuestionPage {
    pub jobs: Vec<Unanswered>,
    /// If there are more: the `before` of the next page.
    pub next: Option<u64>,
}

/// A job that waits for an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Unanswered {
    #[serde(flatten)]
    pub job: JobSummary,
    /// Without its `inputs`, which the job's status has.
    pub question: Question,
}

impl AnswerQuestion {
    /// An answer with no files, reason or key.
    pub fn new(job_id: &Id, output: Value) -> Self {
        Self { job_id: job_id.clone(), output: Some(output), files: BTreeMap::new(), reason: None, key: None }
    }
}

impl Request for AnswerQuestion {
    type Reply = JobWritten;

    async fn answer(self, mut call: ApiCall) -> Result<JobWritten> {
        let Self { job_id, output, files, reason, key } = self;
        let reason = reason.unwrap_or_else(|| "answered".to_owned());
        let attachments = std::mem::take(&mut call.attachments);
        let answer = Answer { job_id, output, files, attachments, reason, key };
        let commit = call.service.supervisor().await?.answer_commit(&call.actor, answer).await?;
        call.commit(commit).await.map(|committed| CommitWritten::from(committed).only())
    }
}

impl Request for SignalRun {
    type Reply = RunStatus;

    async fn answer(self, call: ApiCall) -> Result<RunStatus> {
        call.blocking(move |call| {
            let Self { run_id, name, output, key } = self;
            engine::send_signal(call.ledger(), &call.actor, &run_id, Signal { name, output }, key)?;
            engine::run_status(call.ledger(), &run_id)
        })
        .await
    }
}

impl Request for ListQuestions {
    type Reply = QuestionPage;

    async fn answer(self, call: ApiCall) -> Result<QuestionPage> {
        call.blocking(move |call| {
            let ledger = call.ledger();
            let size = call.page_size(self.limit);
            let listing =
                Listing { after: None, before: self.before, limit: size.checked_add(1), newest_first: true };
            let mut listed = ledger.open_questions(&listing)?;
            let next = cut(&mut listed, size).map(|last| last.created_position);
            let mut jobs = Vec::new();
            for job in listed {
                let question = Question::of(ledger, &ledger.job(&job.job_id)?, &call.actor)?;
                if let Some(mut question) = question.filter(|question| question.open) {
                    question.inputs.clear();
                    jobs.push(Unanswered { job, question });
                }
            }
            Ok(QuestionPage { jobs, next })
        })
        .await
    }
}
