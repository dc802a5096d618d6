//! Starting the peers, and the key stores that Java's own tool makes for them.

use std::fmt::Write as _;
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::harness::text;
use crate::support::{free_port, wait_until};

/// A JVM with Flume's and Log4j's jars, set to start quickly.
pub fn java() -> Command {
    let classpath = std::env::var("FLUME_CLASSPATH").expect("run this with `tests/interop/run flume`");
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-cp", &classpath]);
    command
}

/// Runs a command to its successful end, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    text(output.stdout)
}

/// A command line whose arguments hold no spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// One self-signed key for 127.0.0.1 as `key.jks`, `key.p12` and `key.pem`, and its certificate as
/// `trust.jks`, `trust.p12` and `trust.pem`. The password is `secret`.
static STORES: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("keytool-stores");
    logchute::fs::if_found(fs::remove_dir_all(&dir)).and_then(|_| fs::create_dir_all(&dir)).unwrap();
    let keytool = "keytool -J-XX:TieredStopAtLevel=1 -noprompt -storepass secret";
    for line in [
        format!("{keytool} -genkeypair -keyalg RSA -dname CN=flume -ext san=ip:127.0.0.1 -keystore key.p12"),
        format!(
            "{keytool} -importkeystore -srckeystore key.p12 -srcstorepass secret -keystore key.jks -storetype JKS"
        ),
        format!("{keytool} -exportcert -rfc -keystore key.p12 -file trust.pem"),
        format!("{keytool} -importcert -file trust.pem -keystore trust.jks -storetype JKS"),
        format!("{keytool} -importcert -file trust.pem -keystore trust.p12"),
        "openssl pkcs12 -in key.p12 -passin pass:secret -nodes -out key.pem".to_owned(),
    ] {
        let output = command(&line).current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    }
    dir
});

pub fn store(name: &str) -> String {
    STORES.join(name).display().to_string()
}

/// The TLS settings, Flume's and ours alike, of a server whose key is in `key.{form}`.
pub fn tls_server(form: &str) -> String {
    format!("ssl = true; {}", store_settings("key", form))
}

/// Those of a client that trusts `trust.{form}`.
pub fn tls_client(form: &str) -> String {
    format!("ssl = true; {}", store_settings("trust", form))
}

fn store_settings(role: &str, form: &str) -> String {
    let (path, kind) = (store(&format!("{role}.{form}")), form.replace("p12", "PKCS12").to_uppercase());
    format!("{role}store = {path}; {role}store-type = {kind}; {role}store-password = secret")
}

/// A server in a directory of its own. Dropping it kills it, and shows its log if the test has failed.
pub struct Peer {
    child: Child,
    dir: TempDir,
}

impl Peer {
    /// Starts it with `config` in the file `peer.conf`.
    pub fn start(mut command: Command, config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("peer.conf"), config).unwrap();
        let log = fs::File::create(dir.path().join("peer.log")).unwrap();
        command.current_dir(&dir).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Self { child: command.spawn().unwrap(), dir }
    }

    pub fn log(&self) -> String {
        text(fs::read(self.dir.path().join("peer.log")).unwrap())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        if std::thread::panicking() {
            eprintln!("the peer's log:\n{}", self.log());
        }
    }
}

pub fn wait_for_port(port: u16) {
    wait_until(&format!("port {port} is open"), || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

/// The configuration of a Flume agent: flows of a source, a memory channel and a sink each.
#[derive(Default)]
pub struct Flume {
    config: String,
    flows: usize,
}

impl Flume {
    /// Adds a flow, and returns the port of its source. Settings are separated by semicolons.
    pub fn flow(&mut self, source: &str, channel: &str, sink: &str) -> u16 {
        let (n, port) = (self.flows, free_port());
        let listen = format!("bind = 127.0.0.1; host = 127.0.0.1; port = {port}; ports = {port}");
        for (component, settings) in [
            ("sources.r", format!("channels = c{n}; {listen}; {source}")),
            ("channels.c", format!("type = memory; capacity = 10000; {channel}")),
            ("sinks.k", format!("channel = c{n}; hostname = 127.0.0.1; {sink}")),
        ] {
            for setting in settings.split(';').map(str::trim).filter(|setting| !setting.is_empty()) {
                writeln!(self.config, "a1.{component}{n}.{setting}").unwrap();
            }
        }
        self.flows += 1;
        port
    }

    pub fn start(mut self) -> Peer {
        for (kind, letter) in [("sources", 'r'), ("channels", 'c'), ("sinks", 'k')] {
            let names: Vec<String> = (0..self.flows).map(|n| format!("{letter}{n}")).collect();
            writeln!(self.config, "a1.{kind} = {}", names.join(" ")).unwrap();
        }
        let mut agent = java();
        agent.args("-Dlog4j2.level=INFO org.apache.flume.node.Application -n a1 -f peer.conf".split(' '));
        Peer::start(agent, &self.config)
    }
}
