//! Starting the peers, and the key stores that Java's own tool makes for them.

use std::fmt::Write as _;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::{
    Process, STORE_PASSWORD, command, free_port, java, keytool, lasting_dir, succeed, text,
};

/// One self-signed key for 127.0.0.1 as `key.jks`, `key.p12` and `key.pem`, and its certificate as
/// `trust.jks`, `trust.p12` and `trust.pem`.
static STORES: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = lasting_dir("keytool-stores");
    let copy = format!("-importkeystore -srckeystore key.p12 -srcstorepass {STORE_PASSWORD}");
    for (store, arguments) in [
        ("key.p12", "-genkeypair -keyalg RSA -dname CN=flume -ext san=ip:127.0.0.1"),
        ("key.jks", &copy),
        ("key.p12", "-exportcert -rfc -file trust.pem"),
        ("trust.jks", "-importcert -file trust.pem"),
        ("trust.p12", "-importcert -file trust.pem"),
    ] {
        keytool(&dir, store, arguments);
    }
    let to_pem = format!("openssl pkcs12 -in key.p12 -passin pass:{STORE_PASSWORD} -nodes -out key.pem");
    succeed(command(&to_pem).current_dir(&dir));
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
    format!("{role}store = {path}; {role}store-type = {kind}; {role}store-password = {STORE_PASSWORD}")
}

/// A server in a directory of its own. Dropping it kills it, and shows its log if the test has failed.
pub struct Peer {
    _process: Process,
    dir: TempDir,
}

impl Peer {
    /// Starts it with `config` in the file `peer.conf`.
    pub fn start(mut command: Command, config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("peer.conf"), config).unwrap();
        let log = fs::File::create(dir.path().join("peer.log")).unwrap();
        command.current_dir(&dir).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Self { _process: Process::spawn(&mut command), dir }
    }

    pub fn log(&self) -> String {
        text(fs::read(self.dir.path().join("peer.log")).unwrap())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the peer's log:\n{}", self.log());
        }
    }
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
