//! What a started job waits for when nothing works on it: an answer, a signal or a time. It is part of the
//! contract, so every process reads the same one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, Job, LAUNCHER, Phase};
use crate::value::{Edit, Time, is_default, pointer};
use crate::{Code, Error, Result};

/// What the engine writes at `/launch/wait` when it starts a question or a wait. With neither a `question` nor
/// a `signal`, the job is a timer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Waiting {
    /// The question for a person, with the job's inputs filled in.
    #[serde(skip_serializing_if = "is_default")]
    pub question: Option<String>,
    /// The name of the signal that ends the wait.
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<String>,
    /// When the timer ends, or the question or the wait for a signal times out.
    #[serde(skip_serializing_if = "is_default")]
    pub due: Option<Time>,
    /// Some process has seen `due` pass. That holds for every other, whatever its own clock says.
    #[serde(skip_serializing_if = "is_default")]
    pub expired: bool,
    /// The signal that the job got, as the revision of its run that recorded it.
    #[serde(skip_serializing_if = "is_default")]
    pub received: Option<u64>,
}

impl Waiting {
    pub(crate) const PLACE: &str = "/launch/wait";
    pub(crate) const RECEIVED: &str = "/launch/wait/received";

    /// What a run's job waits for, or waited for if it has ended.
    pub fn of(job: &Job) -> Option<Self> {
        // Outside a run, `/launch` holds whatever the user's own launcher puts there.
        job.status.run_id.as_ref()?;
        Self::deserialize(pointer::get(job.contract().ok()?, Self::PLACE)?).ok()
    }

    /// What a job waits for, if it still does.
    pub fn of_open(job: &Job) -> Option<Self> {
        if job.status.phase == Phase::Started { Self::of(job) } else { None }
    }

    /// Whether its time has come.
    pub fn is_over(&self, now: Time) -> bool {
        self.expired || self.due.is_some_and(|due| due <= now)
    }

    /// The command that records that a job's due time has passed. It is news for the job's run, and so wakes it.
    pub(crate) fn expire(job: &Job) -> Command {
        let edit = Edit::set(format!("{}/expired", Self::PLACE), true);
        Command::append(job.id(), LAUNCHER, job.revision(), edit, "its time has come")
    }

    /// Refuses a job that cannot take an answer.
    pub(crate) fn require_open_question(job: &Job) -> Result<()> {
        let job_id = job.id();
        let phase = job.status.phase;
        let fault = match Self::of(job) {
            Some(Self { question: Some(_), expired: true, .. }) => return Err(Self::too_late(job)),
            Some(Self { question: Some(_), .. }) if phase == Phase::Started => return Ok(()),
            Some(Self { question: Some(_), .. }) if phase == Phase::Succeeded => "has been answered already",
            Some(Self { question: Some(_), .. }) => "is no longer asked",
            Some(_) | None => "asks no question",
        };
        let hint = if job.status.awaits_approval() {
            "it waits for an approval; `jobledger review JOB` shows what that covers"
        } else {
            "`jobledger status RUN` lists a run's open questions"
        };
        Err(Error::new(Code::WrongPhase, format!("{job_id} {fault}")).with("phase", phase).with_hint(hint))
    }

    /// The refusal of an answer that comes after the question's timeout.
    pub(crate) fn too_late(job: &Job) -> Error {
        Error::new(Code::WrongPhase, format!("the time to answer {} has passed", job.id()))
            .with("phase", job.status.phase)
            .with_hint("the step takes its default, or fails; `jobledger fork RUN --from STEP` asks again")
    }
}
