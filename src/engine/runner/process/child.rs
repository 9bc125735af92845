//! A program that stays, and is talked to in lines on its standard input and output: a coding agent or an MCP
//! server. It has the same sandbox and the same keeper as a command.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio::task::JoinHandle;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use super::{Capture, Channel, ControlSocket, Keeper, Process, ProcessExit, StopOnDrop, offload, pump};

/// The time that a program has to end by itself once its input is closed, as to save its state.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// A program at work. Its parts can go to different tasks.
pub(crate) struct Child {
    pub input: ChildInput,
    pub output: ChildOutput,
    pub process: ChildProcess,
}

/// A sink of lines, each without its line ending. Dropping it closes the program's standard input.
pub(crate) type ChildInput = FramedWrite<pipe::Sender, LinesCodec>;

/// A stream of lines, which ends when the program does. A line that is too long or is not UTF-8 is an error.
/// Nothing is read ahead of the caller, so a program that floods is held up.
pub(crate) type ChildOutput = FramedRead<pipe::Receiver, LinesCodec>;

/// Dropping it ends the program and all its descendants.
pub(crate) struct ChildProcess {
    stop: StopOnDrop,
    exit: JoinHandle<crate::Result<io::Result<ProcessExit>>>,
}

impl Process {
    /// Starts the program with pipes for its standard input and output. `stdin` is not used, and `stdout_bytes`
    /// limits each line.
    ///
    /// If the program cannot be started, its output ends at once, and [`ChildProcess::finish`] gives the cause.
    pub(crate) fn spawn(self) -> io::Result<Child> {
        self.spawn_observed(|_, _| {})
    }

    /// As [`Self::spawn`], and `observer` gets each chunk of standard error as it comes. It must not block.
    pub(crate) fn spawn_observed(
        self,
        observer: impl FnMut(Channel, &[u8]) + Send + 'static,
    ) -> io::Result<Child> {
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let input = FramedWrite::new(pipe::Sender::from_owned_fd(input.into())?, LinesCodec::new());
        let lines = LinesCodec::new_with_max_length(self.stdout_bytes);
        let output = FramedRead::new(pipe::Receiver::from_owned_fd(output.into())?, lines);
        let control = ControlSocket::new()?;
        let stop = StopOnDrop(control.ours.clone());
        let exit = tokio::spawn(offload(move || self.keep(control, [stdin.into(), stdout.into()], observer)));
        Ok(Child { input, output, process: ChildProcess { stop, exit } })
    }

    /// Holds a thread for the keeper, and captures standard error, until every process is gone.
    fn keep(
        mut self,
        control: ControlSocket,
        [stdin, stdout]: [OwnedFd; 2],
        observer: impl FnMut(Channel, &[u8]),
    ) -> io::Result<ProcessExit> {
        let (stderr, stderr_end) = io::pipe()?;
        // The caller reads standard output, so the pump gets a pipe that has ended in its place.
        let (ended, _) = io::pipe()?;
        let mut captures = [Capture::new(0), Capture::new(self.stderr_bytes)];
        let deadline = self.deadline();
        let streams = [stdin, stdout, stderr_end.into()];
        let keeper = Keeper::start(&self.find_program()?, &mut self, streams, control.keepers)?;
        let timed_out = pump(&control.ours, [ended, stderr], &mut captures, deadline, observer);
        let [stdout, stderr] = captures;
        Ok(ProcessExit { status: keeper.finish()?, timed_out, stdout, stderr })
    }
}

impl ChildProcess {
    /// Gives the program a moment to end by itself, for which its input should be closed, and then ends it.
    /// Returns once all its descendants are gone too. An error means that the program never started.
    pub(crate) async fn finish(self) -> io::Result<ProcessExit> {
        let Self { stop, mut exit } = self;
        let in_time = tokio::time::timeout(CLOSING_TIME, &mut exit).await;
        drop(stop);
        let joined = match in_time {
            Ok(joined) => joined,
            Err(_) => exit.await,
        };
        joined.map_err(io::Error::other)?.map_err(io::Error::other)?
    }
}
