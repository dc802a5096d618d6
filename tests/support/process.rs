//! Running other programs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::text;

/// A process that is killed when it is dropped.
pub struct Process(pub Child);

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A command line whose arguments hold no spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// Runs a command to its successful end, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    succeed_with_input(command, "")
}

#[track_caller]
pub fn succeed_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> String {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    let (printed, complaints) = (text(output.stdout), text(output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}:\n{printed}{complaints}", output.status);
    printed
}

/// Copies a directory with its times and permissions.
#[track_caller]
pub fn copy_dir(from: &Path, to: &Path) {
    succeed(Command::new("cp").arg("-a").args([from, to]));
}

/// An empty directory for something that several tests share, and that therefore is never dropped.
pub fn lasting_dir(name: &str) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    logchute::fs::if_found(fs::remove_dir_all(&dir)).unwrap();
    fs::create_dir_all(&dir).unwrap();
    dir
}
