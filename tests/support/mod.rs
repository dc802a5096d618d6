//! Running the real agent from a test.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// Only a hung test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `ready` holds.
#[track_caller]
pub fn wait_until(what: &str, ready: impl FnMut() -> bool) {
    assert!(eventually(ready), "gave up waiting until {what}");
}

fn eventually(mut ready: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !ready() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// A loopback port that was free just now, below the range that outgoing connections draw from.
pub fn free_port() -> u16 {
    let random = std::iter::repeat_with(|| fastrand::u16(10_000..32_000));
    random.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

/// The contents of the visible files in `dir`, joined in name order.
pub fn read_output(dir: &Path) -> Vec<u8> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(dir).into_iter().flatten().map(|e| e.unwrap().path()).collect();
    paths.retain(|path| path.is_file() && !path.file_name().unwrap().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    // A running sink may remove an empty file between the listing and the read.
    paths
        .iter()
        .flat_map(|path| logchute::fs::if_found(fs::read(path)).unwrap().unwrap_or_default())
        .collect()
}

/// The `logchute` binary, with `dir` as its working and home directory.
pub fn logchute(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_logchute"));
    command.current_dir(dir).env("HOME", dir).stdin(Stdio::null());
    // Or it would take over a backlog that Flume has left in the account's real home.
    command.env("FLUME_JAVA_OPTS", format!("-Duser.home={}", dir.display()));
    command
}

/// A running agent named `a1`. Dropping it kills it.
pub struct Agent {
    child: Child,
    log: PathBuf,
}

impl Agent {
    /// Writes `config` to `dir/flume.conf` and starts an agent on it, in `dir`.
    pub fn start(dir: &Path, config: &str) -> Self {
        Self::start_with(dir, config, |_| {})
    }

    /// Like `start`, with more arguments or environment.
    pub fn start_with(dir: &Path, config: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        fs::write(dir.join("flume.conf"), config).unwrap();
        let log = dir.join("agent.log");
        let output = fs::File::create(&log).unwrap();
        let mut command = logchute(dir);
        command.args(["agent", "-n", "a1", "-f", "flume.conf"]);
        adjust(command.stdout(output.try_clone().unwrap()).stderr(output));
        Self { child: command.spawn().unwrap(), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Polls until `ready` holds, and shows the log if it never does.
    #[track_caller]
    pub fn wait_until(&self, what: &str, ready: impl FnMut() -> bool) {
        assert!(eventually(ready), "gave up waiting until {what}; the agent's log:\n{}", self.log());
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// Waits until every component has been started.
    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_for_log("agent a1 is running");
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        let exited = eventually(|| self.child.try_wait().unwrap().is_some());
        assert!(exited, "the agent did not exit; its log:\n{}", self.log());
        self.child.wait().unwrap()
    }

    /// Sends SIGTERM, expects a clean exit, and returns the log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        let status = self.exit_status();
        assert!(status.success(), "the agent ended with {status}; its log:\n{}", self.log());
        self.log()
    }

    /// Sends SIGKILL.
    pub fn kill(self) {}
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// A built-in type by name, from `logchute::sink::BUILT_IN` or its like.
pub fn built_in<T>(
    types: &[&[logchute::config::ComponentType<T>]],
    name: &str,
) -> logchute::config::ComponentType<T> {
    *types.concat().iter().find(|each| each.name.eq_ignore_ascii_case(name)).unwrap()
}
