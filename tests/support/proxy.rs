//! A real HTTP proxy on loopback, which demands a login. The suite installs `tinyproxy-bin`.

use std::fs;

use tempfile::TempDir;

use super::{Process, command, free_port, wait_for_port};

pub struct Proxy {
    port: u16,
    _process: Process,
    dir: TempDir,
}

impl Proxy {
    pub const PASSWORD: &str = "pr0xy-secret";

    pub fn start() -> Self {
        let (port, dir) = (free_port(), tempfile::tempdir().unwrap());
        let config =
            format!("Port {port}\nListen 127.0.0.1\nBasicAuth logs {}\nLogLevel Connect\n", Self::PASSWORD);
        fs::write(dir.path().join("conf"), config).unwrap();
        let log = fs::File::create(dir.path().join("log")).unwrap();
        let process = Process::spawn(command("tinyproxy -d -c conf").current_dir(&dir).stdout(log));
        wait_for_port(port);
        Self { port, _process: process, dir }
    }

    pub fn url(&self, password: &str) -> String {
        format!("http://logs:{password}@127.0.0.1:{}", self.port)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }
}
