//! A fork reads its source's record. So forks are erased before their source, and must be over before
//! one of its jobs is. A run that reuses another counts as a fork of it here.

use indexmap::IndexSet;

use crate::contract::{Content, Event, EventType, Id, Stream};
use crate::ledger::{index::Key, projection::Projection};
use crate::{Code, Error, Result, error::listed, value::from_value};

/// Each fork that has not been erased, with its source. The oldest is first.
#[derive(Default)]
pub(super) struct Forks(Vec<(Id, Id)>);

impl Forks {
    /// Takes in the log's next event.
    pub fn add(&mut self, event: &Event) {
        if event.kind == EventType::RunStarted
            && let Content::Run(start) = &event.content
            && let Some(origin) = start.get("fork").or_else(|| start.get("reuse"))
            && let Ok(source) = from_value(&origin["run_id"])
            && let Some(fork) = event.run()
        {
            self.0.push((fork.clone(), source));
        }
    }

    /// Refuses an `erasure` that would break a fork.
    pub fn require_none_broken(&self, erasure: &Event, id: &Id, projection: &mut Projection) -> Result<()> {
        let Some(run_id) = erasure.run() else { return Ok(()) };
        let is_run = matches!(erasure.stream, Stream::Run(_));
        let mut broken = Vec::new();
        for fork in self.descendants(run_id).into_iter().rev() {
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

    /// The forks of a run, and their own.
    fn descendants<'a>(&'a self, run_id: &'a Id) -> Vec<&'a Id> {
        let mut family = IndexSet::from([run_id]);
        for (fork, source) in &self.0 {
            if family.contains(source) {
                family.insert(fork);
            }
        }
        family.into_iter().skip(1).collect()
    }
}
