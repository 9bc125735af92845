//! An agent's own home folder, and the note of its session. Both last until the run ends, whichever process drives it.
//!
//! They are in the ledger's folder, which no other step can read. Each item of each step has its own, so only one
//! agent is ever at work in a home.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::AgentContext;
use crate::contract::Id;
use crate::ledger::Ledger;
use crate::value::{Digest, to_value};
use crate::{Error, Result};

/// Enough of a digest to tell a run's homes apart.
const NAME_CHARS: usize = 16;

pub(super) struct Home {
    /// The agent's `HOME`, without links.
    pub path: PathBuf,
    /// Beside the home, where the agent cannot change it.
    note: PathBuf,
}

/// The session that the step's last job had.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SessionNote {
    pub session_id: String,
    /// The cost in dollars that the agent last reported for the whole session.
    pub cost: f64,
}

impl Home {
    /// The home of the agent `name` in this item of this step, which is made if need be.
    pub fn open(ledger: &Ledger, run_id: &Id, context: &AgentContext, name: &str) -> Result<Self> {
        let digest = Digest::of_json(&(&*context.step, context.item, name)).to_string();
        let folder = ledger.agent_homes(run_id).join(&digest[..NAME_CHARS]);
        let open = || -> io::Result<Self> {
            // Other users of the ledger keep their own runs' homes in the top folder.
            folder.ancestors().nth(2).map_or(Ok(()), fs::create_dir_all)?;
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join("home"))?;
            let folder = folder.canonicalize()?;
            let home = Self { path: folder.join("home"), note: folder.join("session.json") };
            home.remove_ways_out()?;
            Ok(home)
        };
        open().map_err(|cause| {
            Error::io(format_args!("prepare the agent's home in {}", folder.display()), cause)
        })
    }

    /// Removes the links that lead out of the home, and its pipes and sockets. The engine writes in the home with
    /// all of the user's rights, and must not be led elsewhere. No process may be at work there.
    fn remove_ways_out(&self) -> io::Result<()> {
        for entry in walkdir::WalkDir::new(&self.path) {
            let entry = entry?;
            let kind = entry.file_type();
            let is_harmless =
                kind.is_dir() || kind.is_file() || kind.is_symlink() && self.holds(entry.path());
            if !is_harmless {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    pub fn session(&self) -> Option<SessionNote> {
        serde_json::from_slice(&fs::read(&self.note).ok()?).ok()
    }

    /// Without the note, the next job begins a new session.
    pub fn note_session(&self, note: &SessionNote) {
        if let Err(cause) = fs::write(&self.note, to_value(note).to_string()) {
            tracing::warn!("cannot write {}: {cause}", self.note.display());
        }
    }

    fn holds(&self, link: &Path) -> bool {
        link.canonicalize().is_ok_and(|real| real.starts_with(&self.path))
    }
}
