//! A real MySQL or MariaDB server on loopback, with passwords and TLS.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tempfile::{TempDir, tempdir};

use crate::support::{Certificates, Process, free_port, succeed, wait_until};

pub struct Server {
    process: Mutex<Option<Process>>,
    pub port: u16,
    pub certificates: Certificates,
    is_mariadb: bool,
    dir: TempDir,
}

impl Server {
    pub fn new(is_mariadb: bool) -> Self {
        let (process, certificates, dir) = (Mutex::default(), Certificates::new(), tempdir().unwrap());
        let server = Self { process, port: free_port(), certificates, is_mariadb, dir };
        let setup =
            if is_mariadb { "--auth-root-authentication-method=normal" } else { "--initialize-insecure" };
        succeed(server.daemon("/usr/bin/mariadb-install-db").arg(setup));
        server.start(true);
        server
            .sql("CREATE USER logs@localhost IDENTIFIED BY 'pass word&'; GRANT ALL ON *.* TO logs@localhost");
        server
    }

    fn program(&self, of_mariadb: &str, of_mysql: &str) -> Command {
        let bin = std::env::var("MYSQL_TEST_BIN").expect("run this with tests/interop/run");
        let mut command =
            Command::new(if self.is_mariadb { of_mariadb.into() } else { Path::new(&bin).join(of_mysql) });
        command.arg("--no-defaults").current_dir(self.dir.path());
        command
    }

    fn daemon(&self, of_mariadb: &str) -> Command {
        let mut command = self.program(of_mariadb, "mysqld");
        command.arg(format!("--datadir={}", self.dir.path().join("data").display()));
        // A server that starts deletes the temporary tables in this folder, whoever made them.
        command.env("TMPDIR", self.dir.path());
        command.args(rustix::process::geteuid().is_root().then_some("--user=root"));
        command
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("socket")
    }

    pub fn start(&self, has_tls: bool) {
        let mut command = self.daemon("/usr/sbin/mariadbd");
        command.args([format!("--port={}", self.port), format!("--socket={}", self.socket().display())]);
        // The lax mode, the zone and the character set are for the agent to overrule.
        let options = "--bind-address=127.0.0.1 --loose-mysqlx=OFF --performance-schema=OFF \
                       --max-allowed-packet=4M --sql-mode= --default-time-zone=+05:00 --character-set-server=latin1";
        command.args(options.split(' '));
        for (option, file) in [("ca", "ca.crt"), ("cert", "server.crt"), ("key", "server.key")] {
            command
                .args(has_tls.then(|| format!("--ssl-{option}={}", self.certificates.path(file).display())));
        }
        command.args((!has_tls && !self.is_mariadb).then_some("--tls-version="));
        let log = self.dir.path().join("server.log");
        let mut process = Process::spawn(command.stderr(File::create(&log).unwrap()));
        wait_until("the server is up", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "{}", fs::read_to_string(&log).unwrap());
            self.client("SELECT 1").output().unwrap().status.success()
        });
        *self.process.lock() = Some(process);
    }

    pub fn kill(&self) {
        self.process.lock().take();
    }

    fn client(&self, sql: &str) -> Command {
        let mut command = self.program("mariadb", "mysql");
        command
            .args(["-BNr", "-uroot", "--default-character-set=utf8mb4", "--delimiter=//", "-S"])
            .arg(self.socket());
        command.arg("-e").arg(format!("SET sql_mode = 'ANSI_QUOTES', time_zone = '+00:00'; {sql}"));
        command
    }

    /// The rows that the client prints, with `|` between their values.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        succeed(&mut self.client(sql)).lines().map(|line| line.replace('\t', "|")).collect()
    }

    pub fn url(&self, database: &str) -> String {
        let scheme = if self.is_mariadb { "mariadb" } else { "mysql" };
        format!("jdbc:{scheme}://127.0.0.1:{}/{database}?user=logs&password=pass%20word%26", self.port)
    }
}

/// A new, empty database, on a server that the tests running now share.
pub struct Database<const IS_MARIADB: bool> {
    pub server: Arc<Server>,
    pub name: String,
}

impl<const IS_MARIADB: bool> Database<IS_MARIADB> {
    pub fn new() -> Self {
        static SHARED: [Mutex<Weak<Server>>; 2] = [const { Mutex::new(Weak::new()) }; 2];
        static DATABASES: AtomicU32 = AtomicU32::new(0);
        let mut shared = SHARED[usize::from(IS_MARIADB)].lock();
        let server = shared.upgrade().unwrap_or_else(|| Arc::new(Server::new(IS_MARIADB)));
        *shared = Arc::downgrade(&server);
        drop(shared);
        let name = format!("logs{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        server.sql(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4"));
        Self { server, name }
    }

    pub fn url(&self) -> String {
        self.server.url(&self.name)
    }

    /// Gives the table `logs` a trigger that refuses the rows for which `condition` holds.
    pub fn refuse_when(&self, condition: &str) {
        self.sql(&format!(
            "CREATE TRIGGER guard BEFORE INSERT ON logs FOR EACH ROW \
             IF {condition} THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'the trigger says no'; END IF"
        ));
    }

    /// A trigger keeps the mode that it was made in.
    pub fn sql_in_mode(&self, mode: &str, sql: &str) {
        self.sql(&format!("SET sql_mode = '{mode}'; {sql}"));
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.server.sql(&format!("USE {}; {sql}", self.name))
    }
}
