//! Copies what a run or one of its jobs produced into an ordinary folder.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::contract::Outcome;
use crate::ledger::{ArtifactSource, restore};
use crate::value::{FileRef, is_inside};
use crate::workflow::run::RunStatus;
use crate::{Error, Result};

/// Copies the files among a run's outputs into `folder`, and returns their paths. `source` is a ledger, or a client.
///
/// Files that share a path but not their bytes, as those of a `for_each` do, go to `OUTPUT/INDEX/PATH`.
pub fn write_outputs(
    source: &impl ArtifactSource,
    status: &RunStatus,
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut is_shared = HashMap::new();
    for (name, output) in &status.outputs {
        for (index, file) in FileRef::all_in(output).into_iter().enumerate() {
            // A step may report a path and a checksum of something that it never stored.
            if is_inside(&file.path) && source.has_artifact(&file.sha256)? {
                let (first, differs) = is_shared.entry(file.path.clone()).or_insert((file.sha256, false));
                *differs |= *first != file.sha256;
                files.push((name, index, file));
            }
        }
    }
    let mut written = indexmap::IndexSet::new();
    for (name, index, mut file) in files {
        if is_shared[&file.path].1 {
            file.path = format!("{name}/{index}/{}", file.path);
        }
        if written.insert(folder.join(&file.path)) {
            restore(source, &file, folder)?;
        }
    }
    Ok(written.into_iter().collect())
}

/// Writes a job's `contract.json` into `folder` and, if it has finished, `outcome.json`, `files/` and `logs/`.
pub fn write_attempt(
    source: &impl ArtifactSource,
    contract: &serde_json::Value,
    outcome: Option<&Outcome>,
    folder: &Path,
) -> Result<()> {
    let write = |name: &str, value: &serde_json::Value| {
        let written =
            fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(name), format!("{value:#}\n")));
        written.map_err(|cause| Error::io(format_args!("write in {}", folder.display()), cause))
    };
    write("contract.json", contract)?;
    let Some(outcome) = outcome else { return Ok(()) };
    write("outcome.json", &crate::value::to_value(&outcome))?;
    outcome.files.values().try_for_each(|file| restore(source, file, &folder.join("files")))?;
    outcome.logs.values().try_for_each(|log| restore(source, log, &folder.join("logs")))
}
