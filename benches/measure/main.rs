//! `cargo bench -- [GROUP…]` measures jobledger. benches/peers sets the figures beside other systems'.
//!
//! Ledgers are made under `TMPDIR`, which must be on the disk that you mean to measure.

mod appends;
mod broad;
mod calls;
mod cold;
mod dialogue;
mod history;
mod http;
mod load;
mod mixed;
mod month;
mod options;
mod parked;
mod postgres;
mod python;
mod report;
mod served;
mod steps;
mod turns;

use std::process::ExitCode;

use options::{OPTIONS, scaled};

/// The same as in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Group = (&'static str, fn() -> Outcome);

/// The first two report peaks of memory, which whatever ran before them would raise.
const GROUPS: &[Group] = &[
    ("cold", cold::measure),
    ("wide", steps::measure_wide),
    ("steps", steps::measure),
    ("turns", turns::measure),
    ("workers", python::measure_workers),
    ("growth", steps::measure_growth),
    ("appends", appends::measure),
    ("http", http::measure),
    ("calls", calls::measure),
    ("mixed", mixed::measure),
    ("parked", parked::measure),
    ("100k", || history::measure(scaled(100_000, 2000))),
    ("1m", || history::measure(scaled(1_000_000, 4000))),
    ("month", month::measure),
    ("proofs", history::measure_proofs),
    ("memory", http::measure_memory),
    ("broad", broad::measure),
    ("postgres", postgres::measure),
];

fn main() -> Outcome<ExitCode> {
    let wanted = &OPTIONS.groups;
    if let Some(unknown) = wanted.iter().find(|word| GROUPS.iter().all(|(name, _)| name != word)) {
        let known: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
        eprintln!("there is no group `{unknown}`; choose from {}", known.join(", "));
        return Ok(ExitCode::FAILURE);
    }
    for (name, measure) in GROUPS {
        if wanted.is_empty() && *name != "postgres" || wanted.iter().any(|word| word == name) {
            report::heading(name);
            measure()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
