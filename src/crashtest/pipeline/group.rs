//! One run of the command: a process group of its own, which does not outlive the test.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Halt, Trouble};
use crate::fs::{At, FileError};

/// How long a killed process may take to end. It may be in the middle of a sync.
const DYING: Duration = Duration::from_secs(120);
/// How long a child in another group may take to notice that its parent is gone.
const FOLLOWING: Duration = Duration::from_secs(1);
const SHELL: &str = "/bin/sh";
const PROC: &str = "/proc";

pub(super) struct Group {
    leader: Child,
    /// A member that kills the group when its input ends, which happens even if this process gets SIGKILL.
    /// Until it is waited for, it also keeps the group's id from being given to anybody else.
    keeper: Child,
    is_over: bool,
}

impl Group {
    pub fn start(command: &mut Command) -> Result<Self, FileError> {
        let mut leader = command.process_group(0).spawn().at("run", Path::new(command.get_program()))?;
        let id = Pid::from_child(&leader);
        let mut keeper = Command::new(SHELL);
        keeper.args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]).process_group(id.as_raw_pid());
        match keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
            Ok(keeper) => Ok(Self { leader, keeper, is_over: false }),
            Err(error) => {
                signal(id, Signal::KILL)?;
                leader.wait().and(Err(error)).at("run", Path::new(SHELL))
            }
        }
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.leader)
    }

    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>, FileError> {
        self.leader.try_wait().at("wait for", Path::new("the command"))
    }

    pub fn ask_to_stop(&self) -> Result<(), FileError> {
        signal(self.id(), Signal::TERM)
    }

    /// Whether the command or any of its children still runs.
    pub fn is_running(&self) -> Result<bool, FileError> {
        let (id, keeper) = (self.id().as_raw_pid(), Pid::from_child(&self.keeper).as_raw_pid());
        Ok(living()?.iter().any(|process| process.group == id && process.id != keeper))
    }

    /// Returns when every member has ended, so that the next run meets none of their locks.
    pub fn kill(&mut self) -> Result<(), Halt> {
        if self.is_over {
            return Ok(());
        }
        let (id, before) = (self.id().as_raw_pid(), living());
        signal(self.id(), Signal::KILL)?;
        self.is_over = true;
        let before = before?;
        let is_member = |pid| before.iter().any(|process| process.id == pid && process.group == id);
        let strays = before.iter().filter(|process| process.group != id && is_member(process.parent));
        let strays = Vec::from_iter(strays.map(|process| process.id));
        if let Some(stuck) = survivor(DYING, |process| process.group == id)? {
            return Err(Trouble::Unkillable(stuck).into());
        }
        // In case it has moved to another group.
        self.leader.kill().at("kill", Path::new("the command"))?;
        self.leader.wait().and(self.keeper.wait()).at("wait for", Path::new("the command"))?;
        if strays.is_empty() {
            return Ok(());
        }
        let escaped = survivor(FOLLOWING, |process| strays.contains(&process.id))?;
        escaped.map_or(Ok(()), |pid| Err(Trouble::Escaped(pid).into()))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Only on the way out with another error, which is the one to report.
        self.kill().ok();
    }
}

fn signal(group: Pid, signal: Signal) -> Result<(), FileError> {
    kill_process_group(group, signal).map_err(Into::into).at("signal", Path::new("the command"))
}

struct Process {
    id: i32,
    parent: i32,
    group: i32,
}

/// Waits for such processes to end, and names one that has not.
fn survivor(limit: Duration, is_meant: impl Fn(&Process) -> bool) -> Result<Option<i32>, FileError> {
    let started = Instant::now();
    loop {
        let found = living()?.into_iter().find(&is_meant).map(|process| process.id);
        if found.is_none() || started.elapsed() > limit {
            return Ok(found);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Signal 0 would not do: it also finds the dead that nobody waits for, as in a container without an init.
fn living() -> Result<Vec<Process>, FileError> {
    let mut processes = Vec::new();
    for entry in fs::read_dir(PROC).at("list", Path::new(PROC))? {
        let entry = entry.at("list", Path::new(PROC))?;
        let Ok(id) = entry.file_name().to_string_lossy().parse() else { continue };
        let path = entry.path().join("stat");
        match fs::read(&path).map_err(|error| (Errno::from_io_error(&error), error)) {
            Ok(stat) => processes.extend(parse(id, &String::from_utf8_lossy(&stat))),
            // It has just ended, or it is another user's and hidden.
            Err((Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM), _)) => {}
            Err((_, error)) => return Err(error).at("read", &path),
        }
    }
    Ok(processes)
}

fn parse(id: i32, stat: &str) -> Option<Process> {
    let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace().take(18));
    let &[state, parent, group, .., threads] = &fields[..] else { return None };
    // The first thread shows as dead while the others still hold the files.
    let is_dead = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
    (!is_dead).then_some(Process { id, parent: parent.parse().ok()?, group: group.parse().ok()? })
}
