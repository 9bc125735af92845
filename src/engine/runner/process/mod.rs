//! Runs one program with bounded output, and leaves none of its processes behind.
//!
//! A keeper stands between the engine and the program. The two hold the ends of a control socket.
//! The engine shuts its end down to ask for a stop, and its death closes it. The keeper's end closes
//! once every process is gone.

mod capture;
mod child;
#[cfg_attr(not(target_os = "linux"), path = "group.rs")]
mod keeper;
#[cfg_attr(not(target_os = "linux"), path = "no_sandbox.rs")]
mod sandbox;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io::{self, PipeReader, Read, Seek, Write},
    net::Shutdown,
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::PathBuf,
    pin::pin,
    process::ExitStatus,
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::fs::Access;
use tokio_util::sync::CancellationToken;

use super::live::Channel;
use super::offload;
pub(crate) use capture::Capture;
pub(crate) use child::{Child, ChildInput, ChildOutput, ChildProcess};
use keeper::Keeper;
pub(super) use keeper::await_writers;
pub(super) use sandbox::Sandbox;

/// A program to run. It inherits nothing: no variable, open file or terminal.
pub(crate) struct Process {
    /// The program and its arguments. A bare name is looked up in the `PATH` of `env`.
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    pub stdin: Vec<u8>,
    /// If these cannot be applied, the program does not start.
    pub rules: Option<Sandbox>,
    pub timeout: Option<Duration>,
    /// The program is stopped once it prints more than this.
    pub stdout_bytes: usize,
    /// The middle of a longer standard error is dropped.
    pub stderr_bytes: usize,
}

/// The sockets that a confined program may make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Network {
    Open,
    /// For a kernel whose Landlock keeps Unix sockets among the program's own processes.
    UnixOnly,
    /// Only connected pairs, which work as pipes do.
    None,
}

pub(crate) struct ProcessExit {
    pub status: ExitStatus,
    pub timed_out: bool,
    pub stdout: Capture,
    pub stderr: Capture,
}

/// Both ends of a control socket, before a process has been started on it.
pub(super) struct ControlSocket {
    ours: Arc<UnixStream>,
    keepers: UnixStream,
}

/// Asks the keeper to stop when dropped.
struct StopOnDrop(Arc<UnixStream>);

impl Network {
    /// Whether the sandbox knows this processor's system calls.
    pub const CAN_BE_DENIED: bool = cfg!(all(
        target_os = "linux",
        target_endian = "little",
        any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")
    ));
}

impl ControlSocket {
    pub(super) fn new() -> io::Result<Self> {
        UnixStream::pair().map(|(ours, keepers)| Self { ours: Arc::new(ours), keepers })
    }

    /// Does blocking `work` that starts a process on this socket. Cancelling `stop` ends that process, and
    /// so does dropping the future.
    pub(super) async fn run_cancellable<T: Send + 'static>(
        self,
        stop: &CancellationToken,
        work: impl FnOnce(Self) -> T + Send + 'static,
    ) -> crate::Result<T> {
        let guard = StopOnDrop(self.ours.clone());
        let mut working = pin!(offload(move || work(self)));
        if let Some(result) = stop.run_until_cancelled(&mut working).await {
            return result;
        }
        drop(guard);
        working.await
    }
}

impl Process {
    /// Returns once the program and all its descendants are gone. Cancelling `stop` ends them, and so
    /// does dropping the future. An error means that the program never started.
    pub(crate) async fn run(self, stop: &CancellationToken) -> io::Result<ProcessExit> {
        self.run_observed(stop, |_, _| {}).await
    }

    /// As [`Self::run`], and `observer` gets each chunk of output as it comes. It must not block.
    pub(crate) async fn run_observed(
        self,
        stop: &CancellationToken,
        observer: impl FnMut(Channel, &[u8]) + Send + 'static,
    ) -> io::Result<ProcessExit> {
        ControlSocket::new()?
            .run_cancellable(stop, |control| self.run_on_observed(control, || (), observer))
            .await
            .map_err(io::Error::other)?
    }

    /// The blocking form of [`Self::run`]. `meanwhile` is done while the program starts. It must be brief,
    /// and leave `errno` to the keeper.
    pub(super) fn run_on(self, control: ControlSocket, meanwhile: impl FnOnce()) -> io::Result<ProcessExit> {
        self.run_on_observed(control, meanwhile, |_, _| {})
    }

    /// The blocking form of [`Self::run_observed`].
    pub(super) fn run_on_observed(
        mut self,
        control: ControlSocket,
        meanwhile: impl FnOnce(),
        observer: impl FnMut(Channel, &[u8]),
    ) -> io::Result<ProcessExit> {
        let (stdout, stdout_end) = io::pipe()?;
        let (stderr, stderr_end) = io::pipe()?;
        let mut stdin = keeper::unnamed_file()?;
        stdin.write_all(&self.stdin)?;
        stdin.rewind()?;
        let streams = [stdin.into(), stdout_end.into(), stderr_end.into()];
        let mut captures = [Capture::new(self.stdout_bytes), Capture::new(self.stderr_bytes)];

        let deadline = self.deadline();
        let keeper = Keeper::start(&self.find_program()?, &mut self, streams, control.keepers)?;
        // The keeper may be waiting for this core. It goes first, because `meanwhile` is less urgent.
        std::thread::yield_now();
        meanwhile();
        let timed_out = pump(&control.ours, [stdout, stderr], &mut captures, deadline, observer);
        let [stdout, stderr] = captures;
        Ok(ProcessExit { status: keeper.finish()?, timed_out, stdout, stderr })
    }

    fn deadline(&self) -> Option<Instant> {
        self.timeout.and_then(|timeout| Instant::now().checked_add(timeout))
    }

    /// The file that `argv` starts.
    pub(super) fn find_program(&self) -> io::Result<PathBuf> {
        let name = self.argv.first().ok_or(io::ErrorKind::InvalidInput)?;
        if name.as_encoded_bytes().contains(&b'/') {
            return Ok(self.cwd.join(name));
        }
        let folders = self.env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
        find_among(folders.map(|folder| self.cwd.join(folder)), name)
            .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "there is no such program on the PATH"))
    }
}

/// The first program of that name in the folders.
pub(super) fn find_among(folders: impl IntoIterator<Item = PathBuf>, name: &OsStr) -> Option<PathBuf> {
    let mut candidates = folders.into_iter().map(|folder| folder.join(name));
    candidates.find(|path| rustix::fs::access(path, Access::EXEC_OK).is_ok() && path.is_file())
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        // This fails only if the keeper has gone already.
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

/// Reads both pipes until the keeper has gone, and says whether the deadline came first.
///
/// It does not wait for the pipes to end, since a program can hand them to a daemon that is not ours,
/// as ssh does.
fn pump(
    control: &UnixStream,
    pipes: [PipeReader; 2],
    captures: &mut [Capture; 2],
    deadline: Option<Instant>,
    mut observer: impl FnMut(Channel, &[u8]),
) -> bool {
    const IGNORED: i32 = -1;
    let mut watched = [pipes[0].as_raw_fd(), pipes[1].as_raw_fd(), control.as_raw_fd()]
        .map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let mut chunk = [0; 1 << 15];
    // The most that a pipe can hold, which bounds the reading once the keeper has gone.
    let mut last_chunks = (1 << 20) / chunk.len() + 1;
    let mut timed_out = false;
    while last_chunks > 0 {
        let keeper_gone = watched[2].fd == IGNORED;
        let left = deadline.filter(|_| !timed_out).map(|at| at.saturating_duration_since(Instant::now()));
        let wait_ms = left.map_or(-1, |left| left.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX));
        // SAFETY: the array has the stated length.
        match unsafe { libc::poll(watched.as_mut_ptr(), 3, if keeper_gone { 0 } else { wait_ms }) } {
            0 if keeper_gone => break,
            ..0 => continue,
            _ => last_chunks -= usize::from(keeper_gone),
        }
        for (index, channel) in [Channel::Stdout, Channel::Stderr].into_iter().enumerate() {
            if watched[index].revents != 0 {
                match (&pipes[index]).read(&mut chunk) {
                    Ok(0) | Err(_) => watched[index].fd = IGNORED,
                    Ok(length) => {
                        captures[index].push(&chunk[..length]);
                        observer(channel, &chunk[..length]);
                    }
                }
            }
        }
        if keeper_gone || watched[2].revents != 0 {
            watched[2].fd = IGNORED;
        } else if wait_ms == 0 || captures[0].is_cut() {
            timed_out |= wait_ms == 0;
            let _ = control.shutdown(Shutdown::Write);
        }
    }
    timed_out
}
