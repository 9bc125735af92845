//! Asks the person at the terminal for each approval and answer, while the rest of the run goes on.

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::sync::CancellationToken;

use super::board::Board;
use crate::api::{ApproveJob, Client, GetReview, GetStatus, RejectJob};
use crate::cli::text::{BAD, BOLD, DIM, Styled, spelt};
use crate::cli::{Context, review};
use crate::contract::{ApprovalState, Id, Status};
use crate::engine::Progress;
use crate::{Code, Error, Result, ledger::At};

/// How often an open question is checked for having been answered elsewhere.
const LOOK_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Prompter<'a> {
    pub(super) context: &'a Context,
    pub(super) client: &'a Client,
    /// Standard input, which is not read until there is a question.
    lines: Option<UnboundedReceiver<String>>,
    /// The revision of each job that was last shown.
    shown: HashMap<Id, u64>,
    /// Each job is asked about once for each state that it is in.
    asked: HashSet<(Id, u64)>,
}

impl<'a> Prompter<'a> {
    /// Whether a person can both see a question and answer it.
    pub fn has_person() -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// `None` unless a person is there.
    pub fn at_terminal(context: &'a Context, client: &'a Client) -> Option<Self> {
        let prompter = Self { context, client, lines: None, shown: HashMap::new(), asked: HashSet::new() };
        Self::has_person().then_some(prompter)
    }

    /// Grows with each question, during which the run may have changed.
    pub fn asked_count(&self) -> usize {
        self.asked.len()
    }

    pub async fn ask_all(
        &mut self,
        events: &[Progress],
        board: &mut Board<'_>,
        stop: &CancellationToken,
    ) -> Result<()> {
        for event in events {
            let (job_id, is_question) = match event {
                Progress::NeedsApproval { job_id, .. } => (job_id, false),
                Progress::Waiting { job_id, waiting, .. } if waiting.question.is_some() => (job_id, true),
                _ => continue,
            };
            let job = status_of(self.client, job_id)?;
            if (is_question || job.awaits_approval())
                && !stop.is_cancelled()
                && self.asked.insert((job_id.clone(), job.position))
            {
                board.hide();
                let asking = async {
                    if is_question { self.ask_question(job_id).await } else { self.ask(&job).await }
                };
                match stop.run_until_cancelled(asking).await {
                    Some(asked) => asked?,
                    None => self.context.out.note(|text| _ = text.line("")),
                }
            }
        }
        Ok(())
    }

    async fn ask(&mut self, job: &Status) -> Result<()> {
        let shown = self.shown.get(&job.job_id).copied();
        let review = self.client.send(GetReview { shown, ..GetReview::new(&job.job_id) })?;
        // The job may have moved on since it was found to wait. The question is about what is shown.
        let job = &review.status;
        if !job.awaits_approval() {
            return Ok(());
        }
        let (out, revision) = (&self.context.out, job.contract_revision);
        self.shown.insert(job.job_id.clone(), revision);
        self.asked.insert((job.job_id.clone(), job.position));
        if review.refusal.as_ref().is_some_and(|refusal| refusal.code() == Code::AlreadyApproved) {
            let tally = job.approval.tally(spelt).unwrap_or_default();
            out.note(|text| _ = text.line(format_args!("{}: {tally}", job.job_id)));
            return Ok(());
        }
        self.discard_typed();
        out.note(|text| review::render(text.line(""), &review, false));
        let why = match review.tool {
            Some(_) => "why? The model is told: ",
            None => "why? It is the feedback for any rework: ",
        };
        // An approval says whether it overrules, and a rejection says nothing.
        let (approval, reason) = loop {
            let Some(answer) = self.read(job, "approve? [y]es, [n]o, [v]iew in full, [l]ater: ").await?
            else {
                return Ok(());
            };
            let (word, reason) = answer.trim().split_once(' ').unwrap_or((answer.trim(), ""));
            match word.to_lowercase().as_str() {
                "y" | "yes" => {
                    let overrule = job.approval.state == ApprovalState::Revoked;
                    let reason = if reason.is_empty() { "approved at the terminal" } else { reason };
                    break (Some(overrule), reason.to_owned());
                }
                "n" | "no" if !reason.is_empty() => break (None, reason.to_owned()),
                "n" | "no" => match self.read(job, why).await? {
                    Some(reason) if reason.trim().is_empty() => {}
                    Some(reason) => break (None, reason),
                    None => return Ok(()),
                },
                "v" | "view" => out.note(|text| review::render(text.line(""), &review, true)),
                "l" | "later" => return Ok(()),
                _ => out
                    .note(|text| _ = text.line("type y, n, v or l; a reason may follow y or n".styled(DIM))),
            }
        };
        let (job_id, reason, key) = (job.job_id.clone(), reason.trim().to_owned(), None);
        let sent = match approval {
            Some(overrule) => self.client.send(ApproveJob { job_id, reason, key, revision, overrule }),
            None => self.client.send(RejectJob { job_id, reason, key, revision }),
        };
        if let Err(error) = sent {
            self.note_refusal(&error);
        }
        Ok(())
    }

    /// What was typed before a review or a question appeared cannot be an answer to it.
    pub(super) fn discard_typed(&mut self) {
        while self.lines.as_mut().is_some_and(|lines| lines.try_recv().is_ok()) {}
    }

    pub(super) fn note_refusal(&self, error: &Error) {
        self.context.out.note(|text| {
            _ = text.add("refused".styled(BAD)).line(format_args!(": {error} ({})", error.hint()))
        });
    }

    /// The next line. `None` at the end of input, or once the job has changed under the question.
    pub(super) async fn read(&mut self, job: &Status, question: &str) -> Result<Option<String>> {
        let (out, lines) = (&self.context.out, self.lines.get_or_insert_with(read_lines));
        out.note(|text| _ = text.add(question.styled(BOLD)));
        let remark = loop {
            match tokio::time::timeout(LOOK_PAUSE, lines.recv()).await {
                Ok(Some(line)) => return Ok(Some(line)),
                Ok(None) => break String::new(),
                Err(_) if status_of(self.client, &job.job_id)?.position == job.position => {}
                Err(_) => break format!("{} has changed elsewhere", job.job_id),
            }
        };
        out.note(|text| _ = text.line(remark.styled(DIM)));
        Ok(None)
    }
}

fn status_of(client: &Client, job_id: &Id) -> Result<Status> {
    Ok(client.send(GetStatus::new(job_id, At::Latest))?.status)
}

fn read_lines() -> UnboundedReceiver<String> {
    let (sender, lines) = unbounded_channel();
    std::thread::spawn(move || {
        io::stdin().lines().map_while(io::Result::ok).try_for_each(|line| sender.send(line))
    });
    lines
}
