//! Tells where the work of a run with its own checkout is kept.

use super::summary::{abridged, quoted};
use crate::cli::text::{BAD, DIM, PATH, Styled, Text};
use crate::workflow::run::RunStatus;

pub(in crate::cli) fn render(text: &mut Text, status: &RunStatus) {
    let Some(kept) = &status.worktree else { return };
    let row = |what: &str, place: &String| vec![what.styled(DIM), place.styled(PATH)];
    let mut rows = vec![match &kept.branch {
        Some(branch) => row("branch", branch),
        None => row("checkout", &kept.checkout),
    }];
    rows.extend(kept.uncommitted.iter().map(|name| row("uncommitted edits", name)));
    rows.extend(kept.other_refs.iter().map(|name| row("also kept", name)));
    text.line("").table(&[], abridged(rows));

    if let Some(error) = &kept.error {
        text.line("").line("the run's work is not all on its branch".styled(BAD)).lines(error);
    }
    if kept.error.is_some() || kept.branch.is_none() && status.state.is_closed() {
        let run = quoted(status.run_id.as_str());
        text.line(format_args!("keep the checkout until `jobledger resume {run}` has published it"));
    }
}
