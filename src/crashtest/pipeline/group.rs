//! One run of the command: a process group of its own, which does not outlive the test.

use std::fs;
use std::os::unix::ffi::OsStrExt;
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
const DIR_VARIABLE: &str = "CRASHTEST_DIR";

pub(super) struct Group {
    leader: Child,
    /// A member that kills the group when its input ends, which happens even if this process gets SIGKILL.
    /// Until it is waited for, it also keeps the group's id from being given to anybody else.
    keeper: Child,
    /// An entry of the command's environment that no other process has. A daemon that has left its parent keeps it.
    mark: Vec<u8>,
    is_over: bool,
}

impl Group {
    pub fn start(command: &mut Command) -> Result<Self, FileError> {
        let mut leader = command.process_group(0).spawn().at("run", Path::new(command.get_program()))?;
        let id = Pid::from_child(&leader);
        let dir = command.get_envs().find(|(name, _)| *name == DIR_VARIABLE).and_then(|(_, dir)| dir);
        let mark = [DIR_VARIABLE.as_bytes(), b"=", dir.unwrap_or_default().as_bytes()].concat();
        let mut keeper = Command::new(SHELL);
        keeper.args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]).process_group(id.as_raw_pid());
        match keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
            Ok(keeper) => Ok(Self { leader, keeper, mark, is_over: false }),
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
        if let Some(stuck) = survivors(DYING, |process| Ok(process.group == id))?.first() {
            return Err(Trouble::Unkillable(stuck.id).into());
        }
        // In case it has moved to another group.
        self.leader.kill().at("kill", Path::new("the command"))?;
        self.leader.wait().and(self.keeper.wait()).at("wait for", Path::new("the command"))?;
        let escaped =
            survivors(FOLLOWING, |process| Ok(strays.contains(&process.id) || self.has_mark(process)?))?;
        let names = Vec::from_iter(escaped.iter().map(|Process { id, name, .. }| format!("{id} ({name})")));
        if names.is_empty() { Ok(()) } else { Err(Trouble::Escaped(names).into()) }
    }

    fn has_mark(&self, process: &Process) -> Result<bool, FileError> {
        let environment = read_of(process.id, "environ")?.unwrap_or_default();
        Ok(environment.split(|byte| *byte == 0).any(|entry| entry == self.mark))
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
    name: String,
    parent: i32,
    group: i32,
}

/// Waits for such processes to end, and gives those that have not.
fn survivors(
    limit: Duration,
    is_meant: impl Fn(&Process) -> Result<bool, FileError>,
) -> Result<Vec<Process>, FileError> {
    let started = Instant::now();
    loop {
        let mut found = Vec::new();
        for process in living()? {
            found.extend(is_meant(&process)?.then_some(process));
        }
        if found.is_empty() || started.elapsed() > limit {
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
        processes.extend(read_of(id, "stat")?.and_then(|stat| parse(id, &String::from_utf8_lossy(&stat))));
    }
    Ok(processes)
}

/// `None` if the process has just ended, or is another user's and hidden.
fn read_of(id: i32, name: &str) -> Result<Option<Vec<u8>>, FileError> {
    let path = Path::new(PROC).join(id.to_string()).join(name);
    match fs::read(&path).map_err(|error| (Errno::from_io_error(&error), error)) {
        Ok(bytes) => Ok(Some(bytes)),
        Err((Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM), _)) => Ok(None),
        Err((_, error)) => Err(error).at("read", &path),
    }
}

fn parse(id: i32, stat: &str) -> Option<Process> {
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let (name, fields) = (name.escape_debug().to_string(), Vec::from_iter(rest.split_whitespace().take(18)));
    let &[state, parent, group, .., threads] = &fields[..] else { return None };
    // The first thread shows as dead while the others still hold the files.
    let is_dead = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
    (!is_dead).then_some(Process { id, name, parent: parent.parse().ok()?, group: group.parse().ok()? })
}
