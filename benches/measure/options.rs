//! The command line, which every group can read.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use clap::Parser;

pub static OPTIONS: LazyLock<Options> = LazyLock::new(Options::parse);

/// Measures jobledger, with each figure beside its yardstick
#[derive(Parser)]
pub struct Options {
    /// The groups to measure; by default, all but `postgres`
    pub groups: Vec<String>,
    /// Use tiny sizes, to see that everything works. The figures then mean nothing
    #[arg(long)]
    pub quick: bool,
    /// Print a line of JSON for each figure
    #[arg(long)]
    pub json: bool,
    /// How many rounds a median is taken over
    #[arg(long, default_value = "3", default_value_if("quick", "true", "1"))]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// The binary to start
    #[arg(long, default_value = env!("CARGO_BIN_EXE_jobledger"), value_parser = |path: &str| std::path::absolute(path))]
    pub binary: PathBuf,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

pub fn rounds() -> u64 {
    OPTIONS.rounds
}

pub fn scaled<T>(full: T, quick: T) -> T {
    if OPTIONS.quick { quick } else { full }
}

/// How long a load is kept up, in one round.
pub fn load_time(seconds: u64) -> Duration {
    scaled(Duration::from_secs(seconds), Duration::from_millis(200))
}
