//! Real stores on loopback, and buckets in them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::support::{Process, command, free_port, succeed, text, wait_for_port, wait_until};

/// Made up, in the form that Garage demands.
pub const KEY_ID: &str = "GK00000000000000000000abcd";
pub const SECRET: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Minio,
    SeaweedFs,
    Garage,
}

pub const KINDS: [Kind; 3] = [Kind::Minio, Kind::SeaweedFs, Kind::Garage];

pub struct Store {
    kind: Kind,
    pub port: u16,
    other_ports: [u16; 7],
    region: &'static str,
    process: Mutex<Option<Process>>,
    dir: TempDir,
}

impl Store {
    pub fn new(kind: Kind, region: &'static str) -> Arc<Self> {
        let (other_ports, dir) = ([(); 7].map(|()| free_port()), tempfile::tempdir().unwrap());
        let store = Self { kind, port: free_port(), other_ports, region, process: Mutex::new(None), dir };
        store.start();
        store.into()
    }

    /// The one that the tests running now share.
    pub fn shared(kind: Kind) -> Arc<Self> {
        static ALL: [Mutex<Weak<Store>>; 3] = [const { Mutex::new(Weak::new()) }; 3];
        let mut shared = ALL[kind as usize].lock();
        let store = shared.upgrade().unwrap_or_else(|| Self::new(kind, "us-east-1"));
        *shared = Arc::downgrade(&store);
        store
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn program(&self, line: &str) -> Command {
        let mut program =
            command(&format!("{}/{line}", std::env::var("S3_TEST_BIN").expect("use tests/interop/run")));
        program.current_dir(&self.dir).env("HOME", self.dir.path());
        program
    }

    pub fn start(&self) {
        let (port, [a, b, c, d, e, f, g], dir) = (self.port, self.other_ports, self.dir.path());
        let is_new = !dir.join("log").exists();
        let mut server = match self.kind {
            Kind::Minio => self.program(&format!(
                "minio server data --address 127.0.0.1:{port} --console-address 127.0.0.1:{a}"
            )),
            Kind::SeaweedFs => {
                let keys = serde_json::json!([{ "accessKey": KEY_ID, "secretKey": SECRET }]);
                let user = serde_json::json!({ "name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"] });
                fs::write(dir.join("s3.json"), serde_json::json!({ "identities": [user] }).to_string())
                    .unwrap();
                self.program(&format!(
                    "weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.port={a} \
                     -master.port.grpc={b} -volume.port={c} -volume.port.grpc={d} -filer.port={e} -filer.port.grpc={f} \
                     -s3.port={port} -s3.port.grpc={g} -s3.port.iceberg=0 -filer -s3 -s3.config=s3.json -volume.max=1000 \
                     -master.volumeSizeLimitMB=256"
                ))
            }
            Kind::Garage => {
                let config = format!(
                    "metadata_dir = 'meta'\ndata_dir = 'data'\ndb_engine = 'sqlite'\nreplication_factor = 1\n\
                     rpc_bind_addr = '127.0.0.1:{a}'\nrpc_public_addr = '127.0.0.1:{a}'\nrpc_secret = '{SECRET}'\n\
                     [s3_api]\ns3_region = 'us-east-1'\napi_bind_addr = '127.0.0.1:{port}'"
                );
                fs::write(dir.join("garage.toml"), config).unwrap();
                self.program("garage -c garage.toml server")
            }
        };
        let log = fs::File::create(dir.join("log")).unwrap();
        server.envs([
            ("MINIO_ROOT_USER", KEY_ID),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_SITE_REGION", self.region),
        ]);
        server
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        *self.process.lock() = Some(Process::spawn(&mut server));
        wait_for_port(port);
        if self.kind == Kind::Garage && is_new {
            let garage = |line: &str| succeed(&mut self.program(&format!("garage -c garage.toml {line}")));
            garage(&format!("layout assign -z one -c 1G {}", &garage("node id -q")[..16]));
            garage("layout apply --version 1");
            garage(&format!("key import --yes {KEY_ID} {SECRET}"));
            garage(&format!("key allow --create-bucket {KEY_ID}"));
        }
        wait_until("the store answers", || self.request("GET", "/").is_some());
    }

    pub fn kill(&self) {
        self.process.lock().take().unwrap().kill();
    }

    /// The body of the answer, if that is a success.
    pub fn request(&self, method: &str, path: &str) -> Option<String> {
        let mut curl = command(&format!(
            "curl -sf -X {method} --aws-sigv4 aws:amz:{}:s3 -u {KEY_ID}:{SECRET}",
            self.region
        ));
        let output = curl
            .args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", &(self.url() + path)])
            .output()
            .unwrap();
        output.status.success().then(|| text(output.stdout))
    }
}

pub struct Bucket {
    pub store: Arc<Store>,
    pub name: String,
}

impl Bucket {
    /// One that does not exist yet.
    pub fn named_in(store: &Arc<Store>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self { store: Arc::clone(store), name: format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed)) }
    }

    pub fn new(store: &Arc<Store>) -> Self {
        let bucket = Self::named_in(store);
        bucket.create();
        bucket
    }

    pub fn create(&self) {
        wait_until("the bucket is made", || self.store.request("PUT", &format!("/{}", self.name)).is_some());
    }

    /// The settings of a sink, with `;` for a line end.
    pub fn settings(&self, directory: &str) -> String {
        let (name, url) = (&self.name, self.store.url());
        format!(
            "path = s3://{name}/{directory}; endpoint = {url}; accessKeyId = {KEY_ID}; secretAccessKey = {SECRET}"
        )
    }

    /// The texts of these elements in a listing of up to 1,000 entries.
    pub fn listed(&self, query: &str, element: &str) -> Vec<String> {
        let answer = self.store.request("GET", &format!("/{}?{query}", self.name)).unwrap();
        answer
            .split(&format!("<{element}>"))
            .skip(1)
            .map(|rest| rest.split('<').next().unwrap().to_owned())
            .collect()
    }

    pub fn keys(&self) -> Vec<String> {
        self.listed("list-type=2", "Key")
    }

    pub fn unfinished_uploads(&self) -> Vec<String> {
        self.listed("uploads=", "UploadId")
    }

    /// Each object by its key, as AWS's client gets them.
    pub fn objects(&self) -> BTreeMap<String, Vec<u8>> {
        let dir = tempfile::tempdir().unwrap();
        let keys = python(&[
            "download",
            &self.store.url(),
            KEY_ID,
            SECRET,
            &self.name,
            dir.path().to_str().unwrap(),
        ]);
        let object = |(number, key): (usize, &serde_json::Value)| {
            (key.as_str().unwrap().to_owned(), fs::read(dir.path().join(number.to_string())).unwrap())
        };
        keys.as_array().unwrap().iter().enumerate().map(object).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        self.objects().iter().flat_map(|(key, bytes)| lines_of(key, bytes)).collect()
    }
}

/// Fails unless the object is whole.
pub fn lines_of(key: &str, bytes: &[u8]) -> Vec<String> {
    let mut plain = text(bytes);
    if key.ends_with(".gz") {
        plain.clear();
        flate2::read::MultiGzDecoder::new(bytes).read_to_string(&mut plain).unwrap();
    }
    assert!(plain.ends_with('\n'), "{key} is empty or torn");
    plain.lines().map(str::to_owned).collect()
}

/// Calls a function of `clients.py`.
pub fn python(arguments: &[&str]) -> serde_json::Value {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop/s3/clients.py");
    let mut python = Command::new(std::env::var("S3_TEST_PYTHON").expect("use tests/interop/run"));
    serde_json::from_str(&succeed(python.arg(script).args(arguments))).unwrap()
}
