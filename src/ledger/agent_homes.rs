//! Where a run's coding agents have their home folders on this machine. They hold the agents' sessions, and so
//! values of the run.

use std::path::PathBuf;

use super::{Ledger, remove_folder};
use crate::contract::Id;
use crate::value::Digest;
use crate::{Error, Result};

impl Ledger {
    /// The folder that holds the homes of a run's agents. It exists only once one has started.
    pub(crate) fn agent_homes(&self, run_id: &Id) -> PathBuf {
        // An id may hold any character.
        self.folder().join("agents").join(format!("{:.16}", Digest::of_json(run_id)))
    }

    /// Removes that folder, if it is there.
    pub(crate) fn remove_agent_homes(&self, run_id: &Id) -> Result<()> {
        let folder = self.agent_homes(run_id);
        if !folder.exists() {
            return Ok(());
        }
        remove_folder(&folder).map_err(|cause| Error::io(format_args!("remove {}", folder.display()), cause))
    }
}
