//! Timing, medians and the printed rows.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::Outcome;

pub fn row(what: &str, figure: f64, unit: &str) {
    let decimals = if figure >= 100.0 { 0 } else { 2 };
    println!("  {what:<58}{figure:>12.decimals$} {unit}");
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub fn seconds<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<f64> {
    let start = Instant::now();
    std::hint::black_box(work()?);
    Ok(start.elapsed().as_secs_f64())
}

/// The median time of `work`, which is told the number of each round.
pub fn median_seconds<T>(rounds: u64, mut work: impl FnMut(u64) -> Outcome<T>) -> Outcome<f64> {
    Ok(median((0..rounds).map(|round| seconds(|| work(round))).collect::<Outcome<_>>()?))
}

/// Runs a program to its end, which must be a success.
pub fn run(command: &mut Command) -> Outcome {
    let status = command.stdout(Stdio::null()).status().map_err(|cause| format!("{command:?}: {cause}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
}

/// The binary, at work in `folder`.
pub fn jobledger(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_jobledger"));
    command.current_dir(folder).env_remove("JOBLEDGER").env("JOBLEDGER_ACTOR", "bench");
    command
}

pub fn disk_bytes(folder: &Path) -> Outcome<f64> {
    let sizes = walkdir::WalkDir::new(folder).into_iter().map(|entry| {
        let metadata = entry?.metadata()?;
        Ok(if metadata.is_file() { metadata.len() as f64 } else { 0.0 })
    });
    sizes.sum()
}

/// This process's peak resident memory.
pub fn peak_memory_mb() -> Outcome<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the peak is not reported")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}
