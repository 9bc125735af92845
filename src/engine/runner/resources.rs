//! What the operating system allows this process, and how many jobs fit in that.

use std::io;
use std::sync::{LazyLock, OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Error;

/// The soft limit is raised to the hard one, up to this. A kernel without `close_range` has each keeper
/// close every possible descriptor, and some containers allow a billion.
const OPEN_FILES_MAX: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };
/// For the ledger, its index, the runtime and the survey's open places.
const FILES_RESERVED: u64 = 160;
/// While a command starts, it holds both ends of two pipes and of a socket, its input and its ruleset.
/// It holds four descriptors from then on.
const FILES_PER_JOB: u64 = 8;
/// A command's thread, its keeper, its shell and a few children, with as many left for other programs.
const PROCESSES_PER_JOB: u64 = 12;

static LIMIT_AT_START: OnceLock<Rlimit> = OnceLock::new();

/// Raises this process's limit on open files, and returns it.
pub(crate) fn raise_open_file_limit() -> u64 {
    LIMIT_AT_START.get_or_init(|| {
        let at_start = getrlimit(Resource::Nofile);
        let wanted = at_start.maximum.unwrap_or(u64::MAX).min(OPEN_FILES_MAX);
        if at_start.current.is_some_and(|current| current < wanted) {
            // If this is refused, fewer jobs work at once.
            _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..at_start });
        }
        at_start
    });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Gives a new process the limit that the user set, since a program that uses `select` breaks under a
/// higher one. It makes one system call and sets no `errno`, so the keeper's child may call it.
pub(super) fn restore_open_file_limit() {
    if let Some(at_start) = LIMIT_AT_START.get() {
        _ = setrlimit(Resource::Nofile, *at_start);
    }
}

/// How many commands can work at once within this process's limits. It is at least one.
pub(in crate::engine) fn job_capacity() -> usize {
    static CAPACITY: LazyLock<usize> = LazyLock::new(measure_capacity);
    *CAPACITY
}

fn measure_capacity() -> usize {
    // The other half of the descriptors is for a server's connections.
    let by_files = (raise_open_file_limit() / 2).saturating_sub(FILES_RESERVED) / FILES_PER_JOB;
    let by_processes = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX) / PROCESSES_PER_JOB;
    usize::try_from(by_files.min(by_processes)).unwrap_or(usize::MAX).max(1)
}

/// Whether a call failed for lack of descriptors or processes.
pub(super) fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN))
}

/// The error for a lack of descriptors or processes. `action` completes "cannot …".
pub(super) fn shortage(action: &str) -> Error {
    Error::io(action, "this process has run out of open files or of processes")
        .with_hint("lower `limits.host_jobs` in jobledger.yaml, or raise `ulimit -n` and `ulimit -u`")
}

/// The error for a call that may have failed for such a lack.
pub(super) fn explain(action: &str, cause: &io::Error) -> Error {
    if is_shortage(cause) { shortage(action) } else { Error::io(action, cause) }
}
