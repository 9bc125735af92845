//! Who has uploaded an artifact. A token that reads only its own files proves by an upload that it has one.
//!
//! The event of a small artifact names whoever stored it first. A large artifact has no event, and a repeat
//! records none, so for those the ledger stores a note, itself a small artifact. That way an upload counts
//! at every server, and after a restart.
//!
//! A note is keyed by the token's secret, so it says nothing about a file that has been erased. It counts
//! only if the ledger itself stored it, so a token cannot upload one.

use super::{Attachments, Commit, Ledger, log::NOTE_START};
use crate::Result;
use crate::contract::{Actor, Envelope, Event, LEDGER};
use crate::value::Digest;

impl Ledger {
    /// Commits artifacts that no request refers to yet, so that [`Ledger::has_uploaded`] holds for each.
    pub(crate) fn store_uploads(&self, actor: &Actor, attachments: Attachments) -> Result<()> {
        let small = attachments.contents().map(|(sha256, _)| *sha256);
        let uploaded: Vec<_> = small.chain(attachments.files.iter().copied()).collect();
        self.commit(Commit { attachments, ..Commit::new(actor) })?;
        if actor.reads_all() {
            return Ok(());
        }
        let mut notes = Attachments::default();
        for sha256 in uploaded {
            if !self.has_uploaded(actor, &sha256)? {
                self.attach_bytes(&mut notes, "a note", note(actor, &sha256).as_bytes())?;
            }
        }
        if !notes.is_empty() {
            self.commit(Commit { attachments: notes, ..Commit::new(&Actor::local(LEDGER)?) })?;
        }
        Ok(())
    }

    /// Whether the actor has stored these very bytes.
    pub(crate) fn has_uploaded(&self, actor: &Actor, sha256: &Digest) -> Result<bool> {
        if let Some(stored) = self.storing_event(sha256)?
            && stored.actor == actor.name()
            && stored.authenticated == actor.is_authenticated()
        {
            return Ok(true);
        }
        let noted = self.storing_event(&Digest::of(note(actor, sha256)))?;
        Ok(noted.is_some_and(|event| is_by_ledger(&event)))
    }

    fn storing_event(&self, sha256: &Digest) -> Result<Option<Event>> {
        self.read(|projection| projection.artifact_event(sha256))
    }
}

fn is_by_ledger(event: &Envelope) -> bool {
    event.actor == LEDGER && !event.authenticated
}

fn note(actor: &Actor, sha256: &Digest) -> String {
    format!("{NOTE_START}{}", Digest::of_json(&(actor.name(), actor.upload_key(), sha256)))
}
