//! Timing, medians and the printed rows.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::Outcome;
use crate::options::{OPTIONS, scaled};

static HEADING: Mutex<String> = Mutex::new(String::new());

/// Names the group of the figures that follow.
pub fn heading(group: &str) {
    *HEADING.lock() = group.to_owned();
    if !OPTIONS.json {
        println!("\n{group}{}", scaled("", " (quick: far smaller than the labels say)"));
    }
}

pub fn row(what: &str, figure: f64, unit: &str) {
    if OPTIONS.json {
        println!("{}", json!({"group": *HEADING.lock(), "what": what, "figure": figure, "unit": unit}));
    } else {
        println!("  {what:<58}{:>12} {unit}", rounded(figure));
    }
}

/// Milliseconds by row and column. A cell is empty where there is no such work.
pub fn table(group: &str, columns: &[&str], rows: &[(&str, Vec<Option<f64>>)]) {
    heading(group);
    if OPTIONS.json {
        for (what, cells) in rows {
            let filled = columns.iter().zip(cells).filter_map(|(column, cell)| Some((column, (*cell)?)));
            filled.for_each(|(column, figure)| row(&format!("{what}: {column}"), figure, "ms"));
        }
        return;
    }
    let line = |what: &str, cells: Vec<String>| {
        println!("  {what:<40}{}", cells.iter().map(|cell| format!("{cell:>10}")).collect::<String>());
    };
    line("ms", columns.iter().map(ToString::to_string).collect());
    for (what, cells) in rows {
        line(what, cells.iter().map(|cell| cell.map_or("-".to_owned(), rounded)).collect());
    }
}

fn rounded(figure: f64) -> String {
    format!("{figure:.*}", if figure >= 100.0 { 0 } else { 2 })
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
    let rounds = scaled(rounds, rounds.min(3));
    Ok(median((0..rounds).map(|round| seconds(|| work(round))).collect::<Outcome<_>>()?))
}

/// The median of each figure that a round gives. Within a round they are taken in turn.
pub fn medians<const N: usize>(
    rounds: u64,
    mut round: impl FnMut() -> Outcome<[f64; N]>,
) -> Outcome<[f64; N]> {
    let taken = (0..rounds).map(|_| round()).collect::<Outcome<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| median(taken.iter().map(|figures| figures[index]).collect())))
}

/// Runs a program to its end, which must be a success.
pub fn run(command: &mut Command) -> Outcome {
    let status = command.stdout(Stdio::null()).status().map_err(|cause| format!("{command:?}: {cause}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
}

/// The binary, at work in `folder`.
pub fn jobledger(folder: &Path) -> Command {
    let mut command = Command::new(&OPTIONS.binary);
    command.current_dir(folder).env_remove("JOBLEDGER").env("JOBLEDGER_ACTOR", "bench");
    command
}

/// Runs the binary with a line of words, and returns what it printed.
pub fn cli(folder: &Path, line: &str) -> Outcome<Vec<u8>> {
    let output = jobledger(folder).args(line.split(' ')).output()?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(format!("`{line}` ended with {}: {}", output.status, String::from_utf8_lossy(&output.stderr)).into())
}

/// The whole log of the ledger in `folder` as one uncompressed file, for other programs to read.
pub fn plain_log(folder: &Path) -> Outcome<NamedTempFile> {
    let entries = std::fs::read_dir(folder.join(".jobledger/log"))?;
    let mut segments = entries.map(|entry| Ok(entry?.path())).collect::<Outcome<Vec<_>>>()?;
    segments.sort();
    let mut plain = NamedTempFile::new()?;
    for segment in segments {
        let mut file = File::open(&segment)?;
        match segment.extension().and_then(|extension| extension.to_str()) {
            Some("zst") => zstd::stream::copy_decode(file, &mut plain)?,
            Some("jsonl") => drop(std::io::copy(&mut file, &mut plain)?),
            _ => {}
        }
    }
    plain.as_file().sync_all()?;
    Ok(plain)
}

/// The time of a program that reads such a file.
pub fn seconds_over(log: &NamedTempFile, program: &str, arguments: &[&str]) -> Outcome<f64> {
    seconds(|| run(Command::new(program).args(arguments).arg(log.path())))
}

/// Waits until a ledger that is open for writing has sealed its full segments.
pub fn await_sealing(folder: &Path) -> Outcome {
    loop {
        let entries = std::fs::read_dir(folder.join(".jobledger/log"))?.flatten();
        if entries.filter(|entry| entry.path().extension() != Some("zst".as_ref())).count() <= 1 {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn disk_bytes(folder: &Path) -> Outcome<f64> {
    let sizes = walkdir::WalkDir::new(folder).into_iter().map(|entry| {
        let metadata = entry?.metadata()?;
        Ok(if metadata.is_file() { metadata.len() as f64 } else { 0.0 })
    });
    sizes.sum()
}

/// A running process's peak resident memory.
pub fn peak_memory_mb(pid: u32) -> Outcome<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the peak is not reported")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}
