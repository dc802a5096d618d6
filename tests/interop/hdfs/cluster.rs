//! A real HDFS cluster, and a KDC, with every port on loopback.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::{TempDir, tempdir};

use crate::support::{JavaPeer, Process, free_address, java, succeed, wait_until};

pub const BLOCK_BYTES: usize = 256 << 10;

pub struct Cluster {
    peer: Option<JavaPeer>,
    dir: TempDir,
    /// The default file system.
    pub url: String,
}

type Properties = Vec<(String, String)>;

/// Lines of `key=value`.
fn properties(text: &str) -> Properties {
    let pairs = text.lines().filter_map(|line| line.trim().split_once('='));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

fn namenode(suffix: &str, rpc: &str) -> Properties {
    properties(&format!(
        "dfs.namenode.rpc-address{suffix}={rpc}\ndfs.namenode.http-address{suffix}={}",
        free_address()
    ))
}

impl Cluster {
    pub fn plain() -> Self {
        Self::single(tempdir().unwrap(), Vec::new())
    }

    /// Four DataNodes, two replicas, short names, a key store, and the mount table `viewfs://table`.
    pub fn replicated() -> Self {
        let (dir, rpc) = (tempdir().unwrap(), free_address());
        let more = properties(&format!(
            "test.datanodes=4
             dfs.replication=2
             dfs.namenode.fs-limits.max-component-length=100
             dfs.namenode.redundancy.considerLoad=false
             hadoop.security.key.provider.path=jceks://file{}/keys.jceks
             fs.viewfs.mounttable.table.linkFallback=hdfs://{rpc}/
             fs.viewfs.mounttable.table.link./mounted=hdfs://{rpc}/target",
            dir.path().display()
        ));
        Self::launch(dir, format!("hdfs://{rpc}"), [namenode("", &rpc), more].concat())
    }

    fn single(dir: TempDir, more: Properties) -> Self {
        let rpc = free_address();
        Self::launch(dir, format!("hdfs://{rpc}"), [namenode("", &rpc), more].concat())
    }

    /// Two NameNodes, as the name service `logs`.
    pub fn highly_available() -> Self {
        let dir = tempdir().unwrap();
        let shared = properties(&format!(
            "dfs.nameservices=logs
             dfs.ha.namenodes.logs=one,two
             dfs.namenode.shared.edits.dir=file://{}/edits
             dfs.client.failover.proxy.provider.logs=org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
            dir.path().display()
        ));
        let namenodes = [".logs.one", ".logs.two"].map(|suffix| namenode(suffix, &free_address())).concat();
        Self::launch(dir, "hdfs://logs".into(), [shared, namenodes].concat())
    }

    /// A cluster that needs Kerberos and encrypts all traffic. `flume` may act as `alice`, and as nobody else.
    pub fn kerberized() -> (Self, Process) {
        let dir = tempdir().unwrap();
        let kdc = start_kdc(dir.path());
        let keytab = dir.path().join("hdfs.keytab").display().to_string();
        let secure = properties(&format!(
            "hadoop.security.authentication=kerberos
             hadoop.rpc.protection=privacy
             hadoop.proxyuser.flume.hosts=*
             hadoop.proxyuser.flume.users=alice
             dfs.block.access.token.enable=true
             dfs.data.transfer.protection=privacy
             ignore.secure.ports.for.testing=true
             dfs.namenode.kerberos.principal=hdfs/localhost@LOGS.TEST
             dfs.datanode.kerberos.principal=hdfs/localhost@LOGS.TEST
             dfs.web.authentication.kerberos.principal=HTTP/localhost@LOGS.TEST
             dfs.namenode.keytab.file={keytab}
             dfs.datanode.keytab.file={keytab}
             dfs.web.authentication.kerberos.keytab={keytab}"
        ));
        (Self::single(dir, secure), kdc)
    }

    fn launch(dir: TempDir, url: String, more: Properties) -> Self {
        let home = dir.path().display();
        let common = properties(&format!(
            "fs.defaultFS={url}
             hadoop.tmp.dir={home}/tmp
             dfs.replication=1
             dfs.blocksize={BLOCK_BYTES}
             dfs.heartbeat.interval=1
             dfs.namenode.fs-limits.min-block-size=0
             dfs.namenode.safemode.extension=0
             dfs.namenode.resource.du.reserved=0
             dfs.datanode.hostname=localhost
             dfs.datanode.address=127.0.0.1:0
             dfs.datanode.ipc.address=127.0.0.1:0
             dfs.datanode.http.address=127.0.0.1:0"
        ));
        let xml = |(key, value): (String, String)| {
            format!("<property><name>{key}</name><value>{value}</value></property>\n")
        };
        let all: String = common.into_iter().chain(more).map(xml).collect();
        fs::write(dir.path().join("core-site.xml"), format!("<configuration>\n{all}</configuration>"))
            .unwrap();
        let mut cluster = Self { peer: None, dir, url };
        cluster.start();
        cluster
    }

    /// Holds the configuration, and for Kerberos `krb5.conf` and `flume.keytab`.
    pub fn dir(&self) -> &str {
        self.dir.path().to_str().unwrap()
    }

    pub fn start(&mut self) {
        let mut java = java();
        java.args(["-Xmx400m", "-Djava.net.preferIPv4Stack=true"]);
        java.arg(format!("-Djava.security.krb5.conf={}/krb5.conf", self.dir()));
        java.arg(format!("-Djava.io.tmpdir={}", self.dir())).args(["Hadoop", self.dir()]);
        self.peer.insert(JavaPeer::spawn(&mut java, self.dir.path())).read_until("ready");
    }

    /// Sends SIGKILL to the NameNodes and the DataNode.
    pub fn kill(&mut self) {
        self.peer = None;
    }

    /// Runs one of the commands in `Hadoop.java`.
    pub fn ask(&mut self, command: &str) -> String {
        let peer = self.peer.as_mut().unwrap();
        peer.send(command);
        peer.read_line().trim().to_owned()
    }

    /// The path and owner of each file under `dir`.
    pub fn list(&mut self, dir: &str) -> Vec<(String, String)> {
        let listed = self.ask(&format!("list {dir}"));
        let files = listed.split(' ').filter_map(|file| file.split_once(','));
        files.map(|(path, owner)| (path.into(), owner.into())).collect()
    }

    /// What Hadoop's readers make of the files under `dir`, all of which must be finished.
    pub fn read(&mut self, dir: &str) -> Vec<u8> {
        let unfinished = |(path, _): &(String, String)| path.ends_with(".tmp") || path.contains("/.");
        assert_eq!(self.list(dir).into_iter().find(unfinished), None);
        let out = self.dir.path().join("read");
        self.ask(&format!("read {dir} {}", out.display()));
        fs::read(out).unwrap()
    }
}

fn start_kdc(dir: &Path) -> Process {
    let (home, address) = (dir.display(), free_address());
    let conf = format!(
        "[libdefaults]\ndefault_realm = LOGS.TEST\nudp_preference_limit = 1\ndns_lookup_kdc = false\n\
         dns_lookup_realm = false\ndns_canonicalize_hostname = false\nrdns = false\n\
         [kdcdefaults]\nkdc_listen = {address}\nkdc_tcp_listen = {address}\n\
         [realms]\nLOGS.TEST = {{\nkdc = {address}\ndatabase_name = {home}/principals\n\
         key_stash_file = {home}/stash\n}}\n[logging]\nkdc = FILE:{home}/kdc.log\n"
    );
    fs::write(dir.join("krb5.conf"), conf).unwrap();
    let tool = |name: &str, arguments: &[&str]| {
        let mut command = Command::new(name);
        command.envs(["KRB5_CONFIG", "KRB5_KDC_PROFILE"].map(|variable| (variable, dir.join("krb5.conf"))));
        command.args(arguments).current_dir(dir);
        command
    };
    let run = |name, arguments: &[&str]| succeed(&mut tool(name, arguments));
    run("kdb5_util", &["create", "-s", "-P", "master"]);
    for (principal, keytab) in [("hdfs/localhost", "hdfs"), ("HTTP/localhost", "hdfs"), ("flume", "flume")] {
        run("kadmin.local", &["-p", "admin", "addprinc", "-randkey", principal]);
        run("kadmin.local", &["-p", "admin", "ktadd", "-k", &format!("{keytab}.keytab"), principal]);
    }
    let kdc = Process::spawn(tool("krb5kdc", &["-n"]).stderr(Stdio::null()));
    wait_until("the KDC listens", || std::net::TcpStream::connect(&address).is_ok());
    kdc
}
