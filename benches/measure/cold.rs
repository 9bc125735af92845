//! A new process makes a ledger, runs three commands as a workflow, and ends.

use crate::Outcome;
use crate::options::rounds;
use crate::report::{cli, medians, row, seconds};
use crate::steps::{chain_text, item};

pub fn measure() -> Outcome {
    let workflow = chain_text("cold", 3, &serde_json::json!({"run": ["echo", item(0).to_string()]}));
    let [took] = medians(rounds(), || {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("workflow.json"), &workflow)?;
        Ok([seconds(|| cli(folder.path(), "run workflow.json --ledger ."))?])
    })?;
    row("a three-step run", 1e3 * took, "ms");
    row("peak memory", peak_of_children_mb()?, "MB");
    Ok(())
}

/// The peak of the largest process that this one has waited for.
fn peak_of_children_mb() -> Outcome<f64> {
    // SAFETY: `rusage` is plain numbers, and `getrusage` only fills it in.
    let (status, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage), usage)
    };
    if status == 0 {
        Ok(usage.ru_maxrss as f64 * 1024.0 / 1e6)
    } else {
        Err(std::io::Error::last_os_error().into())
    }
}
