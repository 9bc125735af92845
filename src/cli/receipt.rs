//! `jobledger receipt`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::text::{BOLD, DIM, PATH, Styled, Text, time};
use super::{Context, keygen::Signer, output::write_new};
use crate::api::GetReceipt;
use crate::contract::{Id, is_ledgers};
use crate::engine::review::work_of;
use crate::ledger::{Attested, Claims};
use crate::value::{from_value, leaves};
use crate::{Result, error::listed};

const VALUE_CHARS_MAX: usize = 120;

/// Write a signed proof that a job started as it was approved
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger receipt episode-12
  jobledger verify --receipt episode-12.receipt.json --public-key signing.key.pub

A receipt holds the job's capability, its contract as created, approved and started, and nothing of any other job.")]
pub(super) struct ReceiptArgs {
    /// A job that was approved and has started
    job: Id,
    /// The new file to write, or - for standard output; by default, JOB.receipt.json
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    signer: Signer,
}

impl ReceiptArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let path = self.out.unwrap_or_else(|| format!("{}.receipt.json", self.job).into());
        let unsigned = context.client()?.send(GetReceipt { job_id: self.job })?;
        let key = self.signer.key(context)?;
        let receipt = unsigned.sign(&key);
        let claims = receipt.verify(&key.public())?;
        if path == Path::new("-") {
            context.out.json(&receipt);
            return Ok(());
        }
        let document = serde_json::to_string_pretty(&receipt).expect("our types have only text keys") + "\n";
        write_new(&path, document.as_bytes(), 0o666)?;
        let reply = json!({"job_id": claims.job_id, "file": path.to_string_lossy(), "public_key": key.public().to_string()});
        context.out.print(&reply, |text| {
            text.add("wrote ").line(path.display());
            render_claims(text, claims);
        });
        Ok(())
    }
}

pub(super) fn render_claims(text: &mut Text, claims: &Claims) {
    text.add((&claims.job_id).styled(BOLD)).line(" started with the covered fields that were approved");
    let row = |what: &str, attested: &Attested| {
        let named = if attested.authenticated { "" } else { " (not authenticated)" };
        let revision = format!("revision {}", attested.revision);
        let actor = format!("{}{named}", attested.actor);
        vec![what.styled(DIM), revision.plain(), time(attested.at), actor.plain(), (&attested.reason).plain()]
    };
    if let Some(rule) = &claims.rule {
        text.add("rule: ".styled(DIM)).line(rule);
    }
    if let Some(terms) = &claims.terms {
        text.add("terms met: ".styled(DIM)).line(terms);
    }
    let approvals = claims.approvals().map(|approval| row("approved", approval));
    text.table(&[], approvals.chain([row("started", &claims.start)]));
    if !claims.uncovered_changes.is_empty() {
        text.add("changed in between, and not covered: ".styled(DIM));
        text.line(listed(&claims.uncovered_changes).styled(PATH));
    }
    let capability = claims.capability.as_ref().and_then(|declared| from_value(declared).ok());
    let mut fields = work_of(&capability.unwrap_or_default());
    leaves(&claims.approval.contract, &mut String::new(), &mut |path, leaf| {
        if !leaf.is_object() && !is_ledgers(path) {
            fields.insert(path.to_owned(), leaf.to_string());
        }
    });
    text.line("").line(format_args!("what was approved, in the ledger {}", claims.ledger_id).styled(BOLD));
    let row = |(name, value): (&String, &String)| match value.char_indices().nth(VALUE_CHARS_MAX) {
        Some((end, _)) => {
            vec![name.styled(PATH), format!("{}… (the rest is in the receipt)", &value[..end]).plain()]
        }
        None => vec![name.styled(PATH), value.plain()],
    };
    text.table(&[], fields.iter().map(row));
}
