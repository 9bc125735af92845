//! `cargo bench -- [GROUP…]` prints the figures of docs/performance.md, each beside its yardstick.
//!
//! Ledgers are made under `TMPDIR`, which must be on the disk that you mean to measure.

mod appends;
mod history;
mod report;
mod steps;

use std::process::ExitCode;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Group = (&'static str, fn() -> Outcome);

const GROUPS: &[Group] = &[
    ("wide", steps::measure_wide),
    ("steps", steps::measure),
    ("appends", appends::measure),
    ("100k", || history::measure(100_000)),
    ("1m", || history::measure(1_000_000)),
];

fn main() -> Outcome<ExitCode> {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = wanted.iter().find(|word| GROUPS.iter().all(|(name, _)| name != word)) {
        let known: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
        eprintln!("there is no group `{unknown}`; choose from {}", known.join(", "));
        return Ok(ExitCode::FAILURE);
    }
    for (name, measure) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n{name}");
            measure()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
