//! A model that is a program: the prompt on standard input, the reply on standard output.
//!
//! The host settings name it, so it is trusted as the user is: unconfined, with the whole environment.

use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::{CallFault, PartialReply, Question, excerpt};
use crate::engine::host::host_program;
use crate::engine::model::settings::Model;
use crate::engine::runner::process::{Process, ProcessExit};
use crate::value::{VALUE_BYTES_MAX, decode};

/// `EX_TEMPFAIL`, by which a program asks to be tried again.
const TRANSIENT_STATUS: i32 = 75;

/// A program that has run to its end.
pub(super) struct ProgramOutput {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    /// How it ended and what it said, for when that was a failure.
    pub complaint: String,
}

pub(super) async fn send(
    model: &Model,
    home: &Path,
    question: &Question<'_>,
    partial: &mut PartialReply,
) -> Result<(), CallFault> {
    let mut process = process(&model.run, home, question);
    process.env.extend(question.job_env.iter().map(|(name, value)| (name.into(), value.into())));
    let ended = run(process, partial).await?;
    let read = read(&ended.stdout, partial);
    match ended.code {
        Some(0) => read,
        Some(TRANSIENT_STATUS) | None => Err(CallFault::transient(ended.complaint)),
        Some(_) => Err(CallFault::Permanent(ended.complaint)),
    }
}

pub(super) fn read(stdout: &[u8], partial: &mut PartialReply) -> Result<(), CallFault> {
    partial.has_begun |= !stdout.is_empty();
    partial.text =
        decode(stdout).map_err(|_| CallFault::Malformed("the reply is not UTF-8 text".into()))?.into_owned();
    Ok(())
}

/// `run` in the folder `home`, with the question on its standard input.
pub(super) fn process(run: &[String], home: &Path, question: &Question<'_>) -> Process {
    Process { stdin: question.flattened().into_bytes(), ..host_program(run, home) }
}

pub(super) async fn run(process: Process, partial: &mut PartialReply) -> Result<ProgramOutput, CallFault> {
    let name = process.argv.first().cloned().unwrap_or_default();
    let name = name.display();
    // A program that is stopped at a timeout has most likely sent its prompt. One that fails in silence has not.
    partial.has_begun = true;
    let exit = process.run(&CancellationToken::new()).await;
    partial.has_begun = exit.as_ref().is_ok_and(|exit| exit.status.success());
    let ProcessExit { status, stdout, stderr, .. } =
        exit.map_err(|cause| CallFault::Permanent(format!("cannot start `{name}`: {cause}")))?;
    if stdout.is_cut() {
        return Err(CallFault::Unusable(format!("the reply is larger than {} MiB", VALUE_BYTES_MAX >> 20)));
    }
    // A traceback ends with its cause.
    let stderr = String::from_utf8_lossy(&stderr.into_bytes()).into_owned();
    let last_words = stderr.lines().rfind(|line| !line.trim().is_empty());
    let said = last_words.map(|line| format!(": {}", excerpt(line))).unwrap_or_default();
    Ok(ProgramOutput {
        code: status.code(),
        stdout: stdout.into_bytes(),
        complaint: format!("`{name}` failed ({status}){said}"),
    })
}
