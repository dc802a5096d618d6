//! Peers that run in a JVM.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use super::Process;

/// Flags that make a JVM start quickly.
pub const QUICK_JVM: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

/// A JVM with the jars and classes that `tests/interop/run` has prepared for this suite.
pub fn java() -> Command {
    let classpath = std::env::var("INTEROP_CLASSPATH").expect("run this with tests/interop/run");
    let mut java = Command::new("java");
    java.args(QUICK_JVM).args(["-Dfile.encoding=UTF-8", "-cp", &classpath]);
    java
}

/// A server that takes orders, one a line. It ends when its input does, so it never outlives the tests.
pub struct JavaPeer {
    process: Process,
    answers: BufReader<ChildStdout>,
    log: PathBuf,
}

impl JavaPeer {
    /// Runs `class` in `dir`, and waits until it says `done`.
    pub fn start(dir: &Path, class: &str, arguments: &[String]) -> Self {
        let options = ["-Xmx768m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", class];
        let mut peer = Self::spawn(java().args(options).args(arguments).current_dir(dir), dir);
        peer.read_until("done");
        peer
    }

    /// Runs the command, with its log in `dir`.
    pub fn spawn(command: &mut Command, dir: &Path) -> Self {
        let log = dir.join("server.log");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap());
        let mut process = Process::spawn(command);
        Self { answers: BufReader::new(process.0.stdout.take().unwrap()), process, log }
    }

    /// Gives an order, whose words have spaces between, and returns the lines before `done`.
    pub fn ask(&mut self, order: &str) -> Vec<String> {
        self.send(order);
        self.read_until("done")
    }

    pub fn send(&mut self, order: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    pub fn read_line(&mut self) -> String {
        let line = (&mut self.answers).lines().next();
        line.unwrap_or_else(|| panic!("the server ended:\n{}", fs::read_to_string(&self.log).unwrap()))
            .unwrap()
    }

    /// The lines before `last`.
    pub fn read_until(&mut self, last: &str) -> Vec<String> {
        std::iter::repeat_with(|| self.read_line()).take_while(|line| line != last).collect()
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill();
    }
}
