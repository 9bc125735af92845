//! `jobledger check`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::text::{GOOD, OPEN, Styled};
use super::{Context, problems};
use crate::api::Definition;
use crate::engine::{Host, check_capability, check_workflow, load::check_host};
use crate::workflow::{Checked, Workflow};
use crate::{Code, Result};

/// Find what would break a workflow's hand-offs, before anything runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger check workflow.yaml
  jobledger check capabilities/pytest.yaml
  jobledger check jobledger.yaml
  jobledger check workflow.yaml --strict --json")]
pub(super) struct CheckArgs {
    /// A workflow (`-` is standard input), a file in a folder named `capabilities`, or jobledger.yaml
    file: PathBuf,
    /// Refuse it for warnings too
    #[arg(long)]
    strict: bool,
}

impl CheckArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        if self.file.ends_with(Host::FILE) {
            self.report(check_host(&self.file)?, context)
        } else if self.file.parent().is_some_and(|folder| folder.ends_with("capabilities")) {
            self.report(check_capability(&self.file)?, context)
        } else {
            self.report(workflow(&self.file, context)?, context)
        }
    }

    fn report<T>(&self, mut checked: Checked<T>, context: &Context) -> Result<()> {
        if self.strict {
            checked.deny_warnings();
        }
        let warnings = checked.problems.clone();
        checked.into_result()?;
        context.out.print(&json!({"file": self.file.to_string_lossy(), "problems": warnings}), |text| {
            problems::render(text, &warnings);
            let style = if warnings.is_empty() { GOOD } else { OPEN };
            text.add(self.file.display()).add(": ").line(problems::tally(&warnings).styled(style));
        });
        Ok(())
    }
}

/// Checks a workflow, with the capabilities of the ledger if there is one.
pub(super) fn workflow(file: &Path, context: &Context) -> Result<Checked<Workflow>> {
    if context.url().is_some() {
        return Ok(Definition::gather(file, &context.client()?, None)?.1);
    }
    let ledger = match context.ledger() {
        Err(error) if error.code() == Code::NoLedger => None,
        found => Some(found?),
    };
    check_workflow(file, ledger)
}
