//! A command that cannot outlive the agent, and its output.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::source::reading::Lines;

/// Leads the command's process group, and ends it when its input closes, as it does however the agent dies.
/// A parent-death signal would reach only the command itself, and not the rest of a pipeline.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// A running command. Dropping it kills all that it has started.
pub(super) struct Process {
    pub(super) group: Group,
    command: Child,
    /// Its output and its errors; `None` once at their end.
    pipes: [Option<PipeReader>; 2],
}

/// The watchdog. Until it has been waited for, no other group can get its id.
pub(super) struct Group(Child);

impl Process {
    pub(super) fn spawn(program: &str, arguments: &[String], read_errors: bool) -> io::Result<Self> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, "logchute-exec-watchdog"]).process_group(0);
        let group =
            Group(watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        let (output, output_end) = io::pipe()?;
        let (errors, errors_end) = read_errors.then(io::pipe).transpose()?.unzip();
        let command = Command::new(program)
            .args(arguments)
            .process_group(Pid::from_child(&group.0).as_raw_pid())
            // Left open, since some commands, such as `nc`, stop at the end of their input.
            .stdin(Stdio::piped())
            .stdout(output_end)
            .stderr(errors_end.map_or_else(Stdio::null, Stdio::from))
            .spawn()?;
        Ok(Self { group, command, pipes: [Some(output), errors] })
    }

    /// Waits up to `timeout`, and adds what is in each pipe to its `lines`. Says whether there was anything.
    pub(super) fn read(&mut self, timeout: Duration, lines: [&mut Lines; 2]) -> io::Result<bool> {
        let mut open: Vec<_> = self.pipes.iter().flatten().map(|it| PollFd::new(it, PollFlags::IN)).collect();
        match poll(&mut open, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(0) | Err(Errno::INTR) => return Ok(false),
            other => other?,
        };
        let ready: Vec<bool> = open.iter().map(|pipe| !pipe.revents().is_empty()).collect();
        let streams = self.pipes.iter_mut().zip(lines);
        let mut buffer = [0; 64 << 10];
        for ((slot, lines), ready) in streams.filter(|(slot, _)| slot.is_some()).zip(ready) {
            let Some(pipe) = slot.as_mut().filter(|_| ready) else { continue };
            match pipe.read(&mut buffer)? {
                0 => {
                    lines.finish();
                    *slot = None;
                }
                count => lines.push(&buffer[..count]),
            }
        }
        Ok(true)
    }

    /// How it ended, once it has, and all its output has been read.
    pub(super) fn ended(&mut self) -> io::Result<Option<ExitStatus>> {
        if self.pipes[0].is_some() { Ok(None) } else { self.command.try_wait() }
    }
}

impl Group {
    /// Signals the command, and all that it has started. What they have written can still be read.
    pub(super) fn signal(&self, signal: Signal) {
        match kill_process_group(Pid::from_child(&self.0), signal) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(cause) => log::warn!("cannot signal the processes of an exec source: {cause}"),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        reap(&mut self.0);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        reap(&mut self.command);
    }
}

fn reap(child: &mut Child) {
    if let Err(cause) = child.kill().and_then(|()| child.wait()) {
        log::warn!("cannot end process {} of an exec source: {cause}", child.id());
    }
}
