//! A server in a JVM that takes orders, one a line, and what the tests of such servers share.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

/// How many events pass while agent and server are killed.
pub const EVENTS: u64 = 100_000;
/// The password of the stores that `make_store` writes.
pub const PASSWORD: &str = "changeit";

const SMALL_JVM: [&str; 3] = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

/// The JVM ends when its input does, so it never outlives the tests.
pub struct Peer {
    child: Child,
    answers: BufReader<ChildStdout>,
    log: PathBuf,
}

impl Peer {
    /// Runs `class` in `dir`, and waits until its server is up.
    pub fn start(dir: &Path, class: &str, arguments: &[String]) -> Self {
        let classpath = std::env::var("INTEROP_CLASSPATH").expect("run this with tests/interop/run");
        let log = dir.join("server.log");
        let mut java = Command::new("java");
        java.args(SMALL_JVM).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        java.args(["-cp", &classpath, class]).args(arguments).current_dir(dir);
        java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap());
        let mut child = java.spawn().unwrap();
        let mut peer = Self { answers: BufReader::new(child.stdout.take().unwrap()), child, log };
        peer.answer("start");
        peer
    }

    /// Gives an order, whose words have spaces between, and returns the lines of the answer.
    pub fn ask(&mut self, order: &str) -> Vec<String> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{order}").unwrap();
        self.answer(order)
    }

    fn answer(&mut self, order: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for line in (&mut self.answers).lines().map(Result::unwrap) {
            if line == "done" {
                return lines;
            }
            lines.push(line);
        }
        panic!("the server ended at `{order}`:\n{}", fs::read_to_string(&self.log).unwrap());
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// An empty directory for a server that several tests share, and that therefore is never dropped.
pub fn lasting_dir(name: &str) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    logchute::fs::if_found(fs::remove_dir_all(&dir)).unwrap();
    fs::create_dir_all(&dir).unwrap();
    dir
}

/// Has keytool write a store with a self-signed key for 127.0.0.1. The name's ending gives the type.
pub fn make_store(dir: &Path, name: &str) {
    let kind = if name.ends_with(".jks") { "JKS" } else { "PKCS12" };
    let mut keytool = Command::new("keytool");
    keytool.args(SMALL_JVM.map(|flag| format!("-J{flag}"))).current_dir(dir);
    keytool.args([
        "-genkeypair",
        "-keyalg",
        "EC",
        "-ext",
        "san=ip:127.0.0.1",
        "-dname",
        &format!("CN={name}"),
    ]);
    keytool.args(["-keystore", name, "-storetype", kind, "-storepass", PASSWORD, "-keypass", PASSWORD]);
    let output = keytool.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Lines of the form `key = value` as the settings of one component, such as `sinks.k1`.
pub fn component(name: &str, settings: &str) -> String {
    let (role, short) = name.split_once('.').unwrap();
    let wiring = match role {
        "sources" => "channels = c1",
        "sinks" => "channel = c1",
        _ => "",
    };
    let lines = settings.lines().chain([wiring]).map(str::trim).filter(|line| !line.is_empty());
    format!("a1.{role} = {short}\n{}", String::from_iter(lines.map(|line| format!("a1.{name}.{line}\n"))))
}

pub fn file_channel() -> String {
    component("channels.c1", "type = file\ncheckpointDir = checkpoint\ndataDirs = data")
}

/// A sink that writes to `out`, with further settings.
pub fn file_sink(more: &str) -> String {
    component("sinks.k1", &format!("type = file_roll\nsink.directory = out\nsink.rollInterval = 0\n{more}"))
}

/// The whole lines that `file_sink` has written.
pub fn output(dir: &Path) -> Vec<String> {
    // Tests ask in a loop, which would otherwise take a core from the server.
    std::thread::sleep(Duration::from_millis(50));
    let text = String::from_utf8_lossy(&crate::support::read_output(&dir.join("out"))).into_owned();
    text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
}

pub fn distinct(lines: &[String]) -> u64 {
    HashSet::<&String>::from_iter(lines).len() as u64
}

/// Checks that the lines are the numbers below `count`, and returns how many are repeats.
#[track_caller]
pub fn duplicates(lines: &[String], count: u64) -> u64 {
    let seen: HashSet<u64> = lines.iter().map(|line| line.parse().expect(line)).collect();
    let missing = Vec::from_iter((0..count).filter(|number| !seen.contains(number)).take(10));
    assert!(missing.is_empty() && seen.len() as u64 == count, "{} arrived; missing: {missing:?}", seen.len());
    lines.len() as u64 - count
}
