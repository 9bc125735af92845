//! The keeper on Linux: a process that adopts every descendant of a command and ends them all.
//!
//! It must outlive a killed engine, yet a library has no binary of its own to start, and a `fork` costs
//! in proportion to the engine's memory. So the keeper is a `clone` that shares that memory, as the
//! child in `posix_spawn` does. That sets the rules for everything from [`keep`] down:
//!
//! - It only makes system calls. It never allocates, locks or panics, since the engine may die holding
//!   any lock.
//! - It reads its [`KeeperState`], which the starting thread keeps alive until it has reaped the keeper.
//! - It borrows that thread's `errno`. So the thread has every signal blocked, which leaves none of
//!   its own calls a reason to fail meanwhile.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    fs::File,
    io,
    mem::{self, MaybeUninit},
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    path::Path,
    process::ExitStatus,
    ptr,
    sync::atomic::{AtomicI32, Ordering::SeqCst},
    time::{Duration, Instant},
};

use rustix::fs::{MemfdFlags, Mode, OFlags, RawDir};
use rustix::process::{self as sys, Pid, Signal, WaitOptions};

use super::{Process, Sandbox};
use crate::engine::runner::resources::restore_open_file_limit;

/// The time between SIGTERM and SIGKILL, for a tool to remove its lock files.
const GRACE: Duration = Duration::from_secs(2);
const STACK_BYTES: usize = 48 << 10;
const NO_STATUS: i32 = -1;
/// Waits also for a child that sends no signal when it ends.
const ANY_CHILD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// A running keeper. It stays on the thread that started it.
pub(super) struct Keeper {
    pid: Option<Pid>,
    state: *mut KeeperState,
    signals_before: libc::sigset_t,
}

/// The memory through which the engine instructs the keeper, and the keeper answers.
struct KeeperState {
    program: CString,
    cwd: CString,
    argv: Strings,
    env: Strings,
    streams: [RawFd; 3],
    control: RawFd,
    sandbox: Option<Sandbox>,
    /// The control socket and the sandbox's files, in ascending order.
    kept_files: Vec<RawFd>,
    /// The keeper's stack, and the command's until it executes. Only their capacity is used.
    stacks: [Vec<u8>; 2],
    command: AtomicI32,
    status: AtomicI32,
    start_errno: AtomicI32,
}

/// A list of strings as `execve` takes it.
struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

pub(super) fn unnamed_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create(c"inputs", MemfdFlags::CLOEXEC)?.into())
}

/// Waits until nobody has a program that we have just written open for writing.
///
/// A process that another thread started meanwhile holds a copy of our handle for a moment, and until it
/// lets go Linux refuses to execute the file. It refuses a read lease for just as long.
pub(in crate::engine::runner) fn await_writers(program: &Path) {
    let Ok(file) = File::open(program) else { return };
    // SAFETY: the file is open.
    let lease = |kind: c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) };
    let began = Instant::now();
    while lease(libc::F_RDLCK) < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
        && began.elapsed() < GRACE
    {
        std::thread::sleep(Duration::from_micros(200));
    }
    lease(libc::F_UNLCK);
}

impl Keeper {
    pub(super) fn start(
        program: &Path,
        process: &mut Process,
        streams: [OwnedFd; 3],
        control: UnixStream,
    ) -> io::Result<Self> {
        let sandbox = process.rules.take();
        let mut kept_files: Vec<_> =
            sandbox.iter().flat_map(Sandbox::files).chain([control.as_raw_fd()]).collect();
        kept_files.sort_unstable();
        let variables = process
            .env
            .iter()
            .map(|(name, value)| [name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat());
        let state = Box::into_raw(Box::new(KeeperState {
            program: CString::new(program.as_os_str().as_encoded_bytes())?,
            cwd: CString::new(process.cwd.as_os_str().as_encoded_bytes())?,
            argv: Strings::new(process.argv.iter().map(|word| word.as_encoded_bytes().to_vec()))?,
            env: Strings::new(variables)?,
            streams: streams.each_ref().map(AsRawFd::as_raw_fd),
            control: control.as_raw_fd(),
            sandbox,
            kept_files,
            stacks: [(); 2].map(|()| Vec::with_capacity(STACK_BYTES)),
            command: AtomicI32::new(0),
            status: AtomicI32::new(NO_STATUS),
            start_errno: AtomicI32::new(0),
        }));
        let mut keeper = Self { pid: None, state, signals_before: mask_signals(libc::sigfillset) };
        // SAFETY: `keep` follows the module's rules, and `Drop` reaps it before freeing the state. It gets
        // its own copy of the open files. It sends no SIGCHLD, so the host program never reaps it.
        let pid = unsafe { libc::clone(keep, (*state).stack_top(0), libc::CLONE_VM, state.cast()) };
        keeper.pid = Some(Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?);
        Ok(keeper)
    }

    /// How the command ended, or why it never started.
    pub(super) fn finish(mut self) -> io::Result<ExitStatus> {
        self.reap();
        // SAFETY: the state lives until `Drop`.
        let state = unsafe { &*self.state };
        match (state.start_errno.load(SeqCst), state.status.load(SeqCst)) {
            (0, NO_STATUS) => {
                // Someone killed the keeper. The command's group is all that can still be found.
                if let Some(command) = Pid::from_raw(state.command.load(SeqCst)) {
                    let _ = sys::kill_process_group(command, Signal::KILL);
                }
                Ok(ExitStatus::from_raw(libc::SIGKILL))
            }
            (0, status) => Ok(ExitStatus::from_raw(status)),
            (errno, _) => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    fn reap(&mut self) {
        if let Some(pid) = self.pid.take() {
            while sys::waitpid(Some(pid), ANY_CHILD).is_err_and(|cause| cause == rustix::io::Errno::INTR) {}
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.reap();
        // SAFETY: the state came from a box, and its only other user has ended.
        unsafe {
            drop(Box::from_raw(self.state));
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.signals_before, ptr::null_mut());
        }
    }
}

impl Strings {
    fn new(items: impl Iterator<Item = Vec<u8>>) -> io::Result<Self> {
        let owned = items.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|item| item.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }
}

impl KeeperState {
    fn stack_top(&self, which: usize) -> *mut c_void {
        self.stacks[which].as_ptr().wrapping_add(STACK_BYTES).map_addr(|top| top & !15).cast_mut().cast()
    }

    /// Records why the last call failed, and gives the exit status.
    fn refuse(&self) -> c_int {
        self.start_errno.store(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO), SeqCst);
        1
    }
}

/// Blocks the set of signals that `fill` makes, and returns the set blocked before.
fn mask_signals(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) -> libc::sigset_t {
    // SAFETY: a set of zeros is valid, and both outlive the calls.
    unsafe {
        let mut wanted = mem::zeroed();
        let mut before = mem::zeroed();
        fill(&mut wanted);
        libc::pthread_sigmask(libc::SIG_SETMASK, &wanted, &mut before);
        before
    }
}

/// The keeper's whole life.
extern "C" fn keep(memory: *mut c_void) -> c_int {
    // SAFETY: `memory` is the state, and the calls touch only this process's own files and signals.
    unsafe {
        let state = &*memory.cast::<KeeperState>();
        // In its own session it survives whatever ends the engine's group or terminal.
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"job-keeper".as_ptr());
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        if libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1usize) < 0 {
            return state.refuse();
        }
        for (stream, target) in state.streams.into_iter().zip(0..) {
            if libc::dup2(stream, target) < 0 {
                return state.refuse();
            }
        }
        close_all_but(&state.kept_files);

        let mut endings = mem::zeroed();
        libc::sigaddset(&mut endings, libc::SIGCHLD);
        let endings = libc::signalfd(-1, &endings, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
        if endings < 0 {
            return state.refuse();
        }
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let Some(command) = Pid::from_raw(libc::clone(execute, state.stack_top(1), flags, memory).max(0))
        else {
            return state.refuse();
        };
        state.command.store(command.as_raw_pid(), SeqCst);
        wait_for_command(state, command, endings);
        end_descendants(state, command);
    }
    0
}

/// The command's life until it executes its program.
extern "C" fn execute(memory: *mut c_void) -> c_int {
    // SAFETY: `memory` is the state, whose lists of strings end with null.
    unsafe {
        let state = &*memory.cast::<KeeperState>();
        // The folder is entered last, so that it is reached through the sandbox's mounts.
        let is_ready = libc::setpgid(0, 0) == 0
            && state.sandbox.as_ref().is_none_or(Sandbox::enter)
            && libc::chdir(state.cwd.as_ptr()) == 0;
        if is_ready {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize);
            restore_open_file_limit();
            mask_signals(libc::sigemptyset);
            libc::execve(state.program.as_ptr(), state.argv.pointers.as_ptr(), state.env.pointers.as_ptr());
        }
        state.refuse()
    }
}

/// Lets go of the engine's files, above all its locks and the control sockets of other jobs.
unsafe fn close_all_but(kept: &[RawFd]) {
    let mut first = 3;
    for next_kept in kept.iter().copied().chain([RawFd::MAX]) {
        let last = next_kept.saturating_sub(1);
        // SAFETY: the caller has no further use for these files.
        unsafe {
            if first <= last && libc::syscall(libc::SYS_close_range, first, last, 0) < 0 {
                for fd in first..=last.min(libc::getdtablesize()) {
                    libc::close(fd);
                }
            }
        }
        first = next_kept.saturating_add(1);
    }
}

/// Waits until the command ends or the engine dies. After a stop it waits, within the grace, for the
/// descendants too: a shell dies of SIGTERM at once, while the tool that it ran is still tidying up.
fn wait_for_command(state: &KeeperState, command: Pid, endings: RawFd) {
    let mut watched =
        [state.control, endings].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let mut stopped_at: Option<Instant> = None;
    while state.status.load(SeqCst) == NO_STATUS || stopped_at.is_some() {
        let wait_ms = stopped_at.map_or(-1, |at| GRACE.saturating_sub(at.elapsed()).as_millis() as c_int);
        let mut notice = [0u8; size_of::<libc::signalfd_siginfo>()];
        // SAFETY: both buffers have the stated lengths.
        let ready = unsafe {
            let ready = libc::poll(watched.as_mut_ptr(), 2, wait_ms);
            libc::read(endings, notice.as_mut_ptr().cast(), notice.len());
            ready
        };
        if ready == 0 || wait_ms == 0 || watched[0].revents & libc::POLLHUP != 0 {
            return;
        }
        if watched[0].revents != 0 {
            let _ = sys::kill_process_group(command, Signal::TERM);
            stopped_at = Some(Instant::now());
            watched[0].events = 0;
        }
        if !reap_ended(state, command) {
            return;
        }
    }
}

/// Reaps the children that have ended, and says whether any remain.
fn reap_ended(state: &KeeperState, command: Pid) -> bool {
    loop {
        match sys::wait(WaitOptions::NOHANG | ANY_CHILD) {
            Ok(Some((pid, status))) if pid == command => state.status.store(status.as_raw(), SeqCst),
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Every orphan becomes the keeper's child, so killing children until none is left reaches the whole tree.
fn end_descendants(state: &KeeperState, command: Pid) {
    if reap_ended(state, command) {
        let _ = sys::kill_process_group(command, Signal::KILL);
        while kill_children() {}
    }
}

/// Kills and reaps this process's children, and says whether there were any. The id of a child that
/// has not been reaped cannot pass to another process, so no stranger is ever hit.
fn kill_children() -> bool {
    let Ok(proc) = rustix::fs::open(c"/proc", OFlags::DIRECTORY, Mode::empty()) else { return false };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&proc, &mut buffer);
    let mut found = false;
    while let Some(Ok(entry)) = entries.next() {
        let Some(pid) = entry.file_name().to_str().ok().and_then(|name| Pid::from_raw(name.parse().ok()?))
        else {
            continue;
        };
        match sys::waitpid(Some(pid), WaitOptions::NOHANG | ANY_CHILD) {
            Ok(Some(_)) => found = true,
            Ok(None) if sys::kill_process(pid, Signal::KILL).is_ok() => {
                let _ = sys::kill_process_group(pid, Signal::KILL);
                found |= sys::waitpid(Some(pid), ANY_CHILD).is_ok();
            }
            // Not our child, or one that has become another user.
            Ok(None) | Err(_) => {}
        }
    }
    found
}
