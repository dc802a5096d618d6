//! A real OpenSearch on loopback, and nginx before it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Certificates, Process, command, copy_dir, free_port, succeed, wait_for_port, wait_until,
};

/// `nobody`. The server refuses to run as root.
const UNPRIVILEGED: u32 = 65534;

pub struct Server {
    pub port: u16,
    transport_port: u16,
    process: Mutex<Option<Process>>,
    dir: TempDir,
}

impl Server {
    pub fn new() -> Arc<Self> {
        let dir = tempfile::tempdir().unwrap();
        let server = Self { port: free_port(), transport_port: free_port(), process: Mutex::new(None), dir };
        server.start();
        server.into()
    }

    /// The one that the tests running now share.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let server = shared.upgrade().unwrap_or_else(Self::new);
        *shared = Arc::downgrade(&server);
        server
    }

    pub fn start(&self) {
        let prefix = std::env::var("OPENSEARCH_TEST_PREFIX").expect("use tests/interop/run");
        let (home, dir) = (Path::new(&prefix).join("libexec/opensearch"), self.dir.path());
        if !dir.join("config").exists() {
            fs::create_dir_all(home.join("plugins")).unwrap();
            copy_dir(&home.join("config"), &dir.join("config"));
            let options = "-Xms768m\n-Xmx768m\n-XX:+UseSerialGC\n-XX:-UsePerfData\n-javaagent:agent/opensearch-agent.jar";
            fs::write(dir.join("config/jvm.options"), options).unwrap();
        }
        let mut server = Command::new(home.join("bin/opensearch"));
        let settings = format!(
            "discovery.type=single-node network.host=127.0.0.1 http.port={} transport.port={} path.data={2}/data \
             path.logs={2}/logs cluster.routing.allocation.disk.threshold_enabled=false http.max_content_length=4mb \
             action.auto_create_index=-missing*,+*",
            self.port,
            self.transport_port,
            dir.display()
        );
        server.args(settings.split(' ').map(|setting| format!("-E{setting}"))).current_dir(dir);
        server.env("OPENSEARCH_JAVA_HOME", format!("{prefix}/lib/jvm")).env("OPENSEARCH_TMPDIR", dir);
        server
            .env("OPENSEARCH_PATH_CONF", dir.join("config"))
            .stdout(fs::File::create(dir.join("log")).unwrap());
        if rustix::process::geteuid().is_root() {
            succeed(command(&format!("chown -R {UNPRIVILEGED}")).arg(dir));
            server.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
        }
        *self.process.lock() = Some(Process::spawn(&mut server));
        wait_for_port(self.port);
        wait_until("the server answers", || {
            self.try_call("GET", "/_cluster/health?wait_for_status=yellow", None).is_ok()
        });
    }

    pub fn kill(&self) {
        self.process.lock().take().unwrap().kill();
    }

    pub fn try_call(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value, String> {
        let mut curl =
            command(&format!("curl -s --fail-with-body -X {method} http://127.0.0.1:{}{path}", self.port));
        let output =
            curl.args(body.iter().flat_map(|body| ["--json".into(), body.to_string()])).output().unwrap();
        let answer = serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success());
        answer.ok_or_else(|| crate::support::text(output.stdout))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.try_call(method, path, Some(body).filter(|body| !body.is_null())).unwrap()
    }

    /// Each document of these indexes, with the name of its own.
    pub fn documents(&self, indexes: &str) -> Vec<(String, Value)> {
        self.call("POST", &format!("/{indexes}/_refresh"), Value::Null);
        let mut page = self.call(
            "POST",
            &format!("/{indexes}/_search?scroll=1m"),
            json!({ "size": 10_000, "sort": "_doc" }),
        );
        let mut found = Vec::new();
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
            found.extend(
                hits.iter().map(|hit| (hit["_index"].as_str().unwrap().into(), hit["_source"].clone())),
            );
            page = self.call(
                "POST",
                "/_search/scroll",
                json!({ "scroll": "1m", "scroll_id": page["_scroll_id"] }),
            );
        }
        found
    }

    pub fn messages(&self, indexes: &str) -> Vec<String> {
        self.documents(indexes).iter().map(|(_, it)| it["@message"].as_str().unwrap().into()).collect()
    }

    /// Serves it under `/search` with TLS, to those who send one of these `Authorization` headers. Returns the port.
    pub fn guard(&self, certificates: &Certificates, logins: &[&str]) -> (u16, Process) {
        let (port, dir) = (free_port(), certificates.dir().display());
        let logins = String::from_iter(logins.iter().map(|login| format!("'{login}' 0;")));
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {dir};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid {dir}/pid; events {{}} http {{ access_log off; {temporary}
             map_hash_bucket_size 128; map $http_authorization $is_unknown {{ default 1; {logins} }}
             server {{ listen 127.0.0.1:{port} ssl; ssl_certificate server.crt; ssl_certificate_key server.key;
             if ($is_unknown) {{ return 401 'no such login: $http_authorization'; }}
             location /search/ {{ proxy_pass http://127.0.0.1:{}/; }} }} }}",
            self.port
        );
        fs::write(certificates.path("nginx.conf"), config).unwrap();
        let process =
            Process::spawn(&mut command(&format!("/usr/sbin/nginx -e {dir}/errors -c {dir}/nginx.conf")));
        wait_for_port(port);
        (port, process)
    }
}
