//! `$JOBLEDGER_AUDIT`: the file to which a command appends what it spends, a JSON object on each line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use serde_json::{Map, Value};

use crate::contract::Failure;
use crate::engine::runner::failed;
use crate::workflow::run::Spend;

/// Leaves room for fields of the command's own beside `tokens` and `cost`.
const LINE_BYTES_MAX: u64 = 64 << 10;
/// About a million lines. The limit bounds the time that reading takes.
const FILE_BYTES_MAX: u64 = 32 << 20;
/// The most tokens or dollars of one job. It is far above any real figure, and keeps a run's sums exact in JSON.
const AMOUNT_MAX: f64 = 1e12;

/// The sum of the lines that have been read. The command makes the file with its first line.
pub(super) struct AuditFile {
    path: PathBuf,
    read_bytes: u64,
    read_lines: u64,
    /// The last line that was read. A command that writes with `>` replaces it, often by one of the same length.
    last_line: Vec<u8>,
    spend: Spend,
    /// Why the file cannot be counted. Nothing is read after that.
    fault: Option<String>,
}

/// The file of a command that has this temporary folder.
pub(in crate::engine::runner) fn path_in(temporary: &Path) -> PathBuf {
    temporary.join(".jobledger-audit")
}

impl AuditFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            read_bytes: 0,
            read_lines: 0,
            last_line: Vec::new(),
            spend: Spend::default(),
            fault: None,
        }
    }

    pub fn spend(&self) -> Spend {
        self.spend
    }

    /// Counts the whole lines that have been added. The command may be in the middle of the last one.
    pub fn read_new_lines(&mut self) -> Result<(), Failure> {
        self.read(false)
    }

    /// Also counts a last line that lacks its line ending.
    pub fn read_to_end(&mut self) -> Result<(), Failure> {
        self.read(true)
    }

    fn read(&mut self, has_ended: bool) -> Result<(), Failure> {
        if self.fault.is_none() {
            self.fault = self.count_lines(has_ended).err();
        }
        let Some(fault) = &self.fault else { return Ok(()) };
        Err(failed(format_args!(
            "$JOBLEDGER_AUDIT {fault}; append lines such as {{\"tokens\": 1200, \"cost\": 0.03}} to it, with `>>`"
        )))
    }

    fn count_lines(&mut self, has_ended: bool) -> Result<(), String> {
        let Some(mut reader) = self.open_unread()? else { return Ok(()) };
        let mut line = Vec::new();
        loop {
            line.clear();
            let length = reader.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut line);
            let length = length.map_err(unreadable)? as u64;
            let number = self.read_lines + 1;
            let is_whole = line.ends_with(b"\n");
            if !is_whole && length == LINE_BYTES_MAX {
                return Err(format!("has over {} KiB in line {number}", LINE_BYTES_MAX >> 10));
            }
            if length == 0 || !is_whole && !has_ended {
                return Ok(());
            }
            if self.read_bytes + length > FILE_BYTES_MAX {
                return Err(format!("is larger than {} MiB", FILE_BYTES_MAX >> 20));
            }
            if !line.trim_ascii().is_empty() {
                let mut sum = self.spend;
                sum.add(spend_in(&line).map_err(|fault| format!("has {fault} in line {number}"))?);
                if sum.usd.unwrap_or_default().max(sum.tokens as f64) > AMOUNT_MAX {
                    return Err(format!("adds up to over {AMOUNT_MAX:e} in line {number}"));
                }
                self.spend = sum;
            }
            self.read_bytes += length;
            self.read_lines = number;
            self.last_line.clone_from(&line);
        }
    }

    /// The part that has not been read, or `None` if the command has made no file.
    fn open_unread(&self) -> Result<Option<BufReader<File>>, String> {
        // The command chooses what is at the path. A link could lead to a file that it may not read, and
        // opening a pipe would wait for ever.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = match rustix::fs::open(&self.path, flags, Mode::empty()) {
            Ok(file) => File::from(file),
            Err(Errno::NOENT) => return Ok(None),
            Err(cause) => return Err(unreadable(cause.into())),
        };
        let metadata = file.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            return Err("is not a regular file".into());
        }
        let last_bytes = self.last_line.len() as u64;
        file.seek(SeekFrom::Start(self.read_bytes - last_bytes)).map_err(unreadable)?;
        let mut found = Vec::new();
        file.by_ref().take(last_bytes).read_to_end(&mut found).map_err(unreadable)?;
        if found != self.last_line {
            return Err("was overwritten".into());
        }
        Ok(Some(BufReader::new(file)))
    }
}

/// What one line reports, or what is wrong with it. The line is never quoted, since it may hold anything.
fn spend_in(line: &[u8]) -> Result<Spend, String> {
    let fields: Map<String, Value> = serde_json::from_slice(line).map_err(|_| "no JSON object")?;
    if !Spend::is_in(&fields) {
        return Err("neither `tokens` nor `cost`".into());
    }
    for name in Spend::AMOUNTS {
        // `jq` gives null for a figure that a tool did not report.
        if let Some(value) = fields.get(name).filter(|value| !value.is_null())
            && Spend::amount(value).is_none_or(|amount| amount < 0.0)
        {
            return Err(format!("a `{name}` that is not a number of 0 or more"));
        }
    }
    Ok(Spend::of(&fields))
}

fn unreadable(cause: std::io::Error) -> String {
    format!("cannot be read ({cause})")
}
