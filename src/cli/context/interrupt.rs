//! Ctrl-C for a command that blocks while it keeps copies of the ledger in temporary folders.

use super::Context;
use crate::cli::drive::Signals;
use crate::ledger::TempFolder;
use crate::{Error, Result};

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

impl Context {
    /// From here on, SIGINT and SIGTERM remove this process's temporary folders before they end it.
    pub fn clean_up_on_interrupt(&self) -> Result<()> {
        let failed = |cause| Error::io("listen for signals", cause);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(failed)?;
        let mut signals = runtime.block_on(async { Signals::listen() })?;
        let wait = move || {
            runtime.block_on(signals.next());
            TempFolder::remove_all();
            std::process::exit(INTERRUPTED);
        };
        std::thread::Builder::new().spawn(wait).map(drop).map_err(failed)
    }
}
