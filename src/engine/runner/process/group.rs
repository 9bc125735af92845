//! The keeper on systems other than Linux: a shell that leads the command's process group, and kills it
//! when the control socket ends. A descendant that leaves the group escapes.

use std::{
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Command, ExitStatus},
    thread::{self, JoinHandle},
};

use rustix::process::{Pid, Signal, kill_process_group};

use super::Process;
use crate::engine::runner::resources::restore_open_file_limit;

pub(super) struct Keeper(JoinHandle<io::Result<ExitStatus>>);

pub(super) fn unnamed_file() -> io::Result<File> {
    tempfile::tempfile()
}

/// Only Linux refuses to execute a file that is open for writing.
pub(in crate::engine::runner) fn await_writers(_: &Path) {}

impl Keeper {
    pub(super) fn start(
        program: &Path,
        process: &mut Process,
        [stdin, stdout, stderr]: [OwnedFd; 3],
        control: UnixStream,
    ) -> io::Result<Self> {
        if process.rules.is_some() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut leader = Command::new("/bin/sh")
            .args(["-c", "read line; kill -s KILL -- -$$"])
            .stdin(OwnedFd::from(control))
            .process_group(0)
            .spawn()?;
        let group = Pid::from_child(&leader);
        let mut command = Command::new(program);
        // SAFETY: the closure makes one system call.
        unsafe {
            command.pre_exec(|| {
                restore_open_file_limit();
                Ok(())
            })
        };
        let command = command
            .args(&process.argv[1..])
            .env_clear()
            .envs(&process.env)
            .current_dir(&process.cwd)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .process_group(group.as_raw_pid())
            .spawn();
        let wait = move || {
            let status = command.and_then(|mut command| command.wait());
            let _ = kill_process_group(group, Signal::KILL);
            leader.wait().and(status)
        };
        thread::Builder::new().spawn(wait).map(Self)
    }

    /// How the command ended, or why it never started.
    pub(super) fn finish(self) -> io::Result<ExitStatus> {
        self.0.join().map_err(|_| io::Error::other("the thread that waited for it panicked"))?
    }
}
