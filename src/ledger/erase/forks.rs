//! A fork reads its source's record. So forks are erased before their source, and must be over before
//! one of its jobs is. A run that reuses another counts as a fork of it here.

use crate::contract::{Event, Id, Stream};
use crate::ledger::{References, index::Key, projection::Projection};
use crate::{Code, Error, Result, error::listed};

/// Refuses an `erasure` of `id` that would break a fork.
pub(super) fn require_none_broken(
    erasure: &Event,
    id: &Id,
    references: &References,
    projection: &mut Projection,
) -> Result<()> {
    let Some(run_id) = erasure.run() else { return Ok(()) };
    let is_run = matches!(erasure.stream, Stream::Run(_));
    let mut broken = Vec::new();
    for fork in references.descendants(run_id)?.into_values().rev() {
        let record = projection.record(&Key::Run(fork.clone()))?;
        let is_open =
            record.as_ref().and_then(|record| record.run()).is_some_and(|run| !run.state.is_closed());
        if is_run || is_open {
            broken.push(fork);
        }
    }
    if broken.is_empty() {
        return Ok(());
    }
    let hint = match is_run {
        true => "they hold copies of its values too: erase them first, in that order",
        false => "let them finish, or cancel them",
    };
    let message = format!("these forks cannot be read without {id}: {}", listed(&broken));
    Err(Error::new(Code::WrongPhase, message).with_hint(hint).with("forks", broken))
}
