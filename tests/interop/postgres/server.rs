//! A real PostgreSQL server on loopback, with passwords and TLS.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::{TempDir, tempdir};

use crate::support::{certificate_arguments, free_port, succeed, wait_until};

/// `nobody`. The server refuses to run as root.
const UNPRIVILEGED: u32 = 65534;
pub const PASSWORD: &str = "pass word&";

pub struct Server {
    process: Option<Child>,
    pub port: u16,
    tls: bool,
    dir: TempDir,
}

fn program(name: &str) -> PathBuf {
    Path::new(&std::env::var("POSTGRES_TEST_BIN").expect("run this with tests/interop/run")).join(name)
}

impl Server {
    pub fn new() -> Self {
        let mut server = Self { process: None, port: free_port(), tls: true, dir: tempdir().unwrap() };
        let dir = server.dir.path();
        fs::write(dir.join("password"), PASSWORD).unwrap();
        fs::set_permissions(dir.join("password"), fs::Permissions::from_mode(0o644)).unwrap();
        if geteuid().is_root() {
            std::os::unix::fs::chown(dir, Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
        }
        let init = "-D data -U logs -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync";
        succeed(server.command(program("initdb")).args(init.split(' ')));
        for name in ["data/server", "stranger"] {
            let more = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
            let request = certificate_arguments(name, "localhost", more);
            succeed(server.command("openssl".into()).args(request.split(' ')));
        }
        // The user `localhost` logs in with the stranger's certificate, which has that name.
        let rules = server.file("data/pg_hba.conf");
        let others = fs::read_to_string(&rules).unwrap();
        fs::write(rules, format!("hostssl all localhost 127.0.0.1/32 cert\n{others}")).unwrap();
        server.start();
        server
    }

    fn command(&self, program: PathBuf) -> Command {
        let (mut command, owner) = (Command::new(program), self.dir.path().metadata().unwrap());
        command.current_dir(self.dir.path());
        if geteuid().is_root() {
            command.uid(owner.uid()).gid(owner.gid());
        }
        command
    }

    pub fn file(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    pub fn start(&mut self) {
        // Asynchronous commits, which the agent must turn off, lose rows at a kill.
        let options = format!(
            "-D data -h 127.0.0.1 -p {} -k {} -c ssl={} -c ssl_ca_file=../stranger.crt -c shared_buffers=16MB \
             -c shared_memory_type=mmap -c dynamic_shared_memory_type=mmap -c synchronous_commit=off",
            self.port,
            self.file("data"),
            self.tls
        );
        let log = File::create(self.file("server.log")).unwrap();
        self.process =
            Some(self.command(program("postgres")).args(options.split(' ')).stderr(log).spawn().unwrap());
        wait_until("PostgreSQL is up", || {
            let ended = self.process.as_mut().unwrap().try_wait().unwrap();
            assert_eq!(ended, None, "{}", fs::read_to_string(self.file("server.log")).unwrap());
            self.psql("SELECT 1").output().unwrap().status.success()
        });
    }

    /// Restarts with a certificate whose time ran out yesterday.
    pub fn expire_certificate(&mut self) {
        let sign = "x509 -in data/server.crt -signkey data/server.key -days -1 -out data/server.crt";
        succeed(self.command("openssl".into()).args(sign.split(' ')));
        self.kill();
        self.start();
    }

    /// Restarts without TLS.
    pub fn switch_off_tls(&mut self) {
        self.kill();
        self.tls = false;
        self.start();
    }

    /// Ends every process of the server at once, with nothing flushed, so that it must recover as after a crash.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            if process.try_wait().unwrap().is_none() {
                kill_process(Pid::from_child(&process), Signal::QUIT).unwrap();
            }
            process.wait().unwrap();
        }
    }

    pub fn psql(&self, sql: &str) -> Command {
        let mut command = Command::new(program("psql"));
        command.env("PGPASSWORD", PASSWORD).env("PGCLIENTENCODING", "UTF8").env("PGTZ", "UTC");
        command.args([
            "-XAtq",
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "-U",
            "logs",
            "postgres",
            "-c",
            sql,
        ]);
        command
    }

    /// The rows that `psql` prints, with `|` between their values.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        succeed(&mut self.psql(sql)).lines().map(String::from).collect()
    }

    pub fn url(&self) -> String {
        format!("jdbc:postgresql://127.0.0.1:{}/postgres?user=logs&password=pass%20word%26", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
