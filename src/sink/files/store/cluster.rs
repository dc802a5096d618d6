//! `hdfs://` and `viewfs://`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hdfs_native::file::{FileReader, FileWriter};
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};

use super::{Reclaimed, Record, Result, Store, Writer};
use crate::api::ComponentError;
use crate::fs::FileKind;
use crate::java::host;
use crate::runtime::Runtime;
use crate::sink::files::record::UNIQUE_KEY_PREFIX;

/// The most that one call moves, so that `hdfs.callTimeout` measures a stall and not a size.
const CHUNK_BYTES: usize = 4 << 20;
/// A NameNode offers a dead DataNode for ten minutes, and the client cannot ask for another.
/// A new file gets other DataNodes, so one that fails at once is created again, this often at most.
const PLACEMENTS: usize = 10;

pub struct Access {
    /// The principal and its keytab.
    pub kerberos: Option<(String, String)>,
    pub proxy_user: Option<String>,
    pub call_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {url}: {}{}", first_line(cause), advice(cause))]
struct ClusterError {
    action: &'static str,
    url: String,
    cause: HdfsError,
}

/// Leaves out the server's stack trace.
fn first_line(cause: &HdfsError) -> String {
    cause.to_string().lines().next().unwrap_or_default().to_owned()
}

fn advice(cause: &HdfsError) -> &'static str {
    match cause {
        HdfsError::PermissionDenied(_) => "; give this user access to the directory",
        HdfsError::NoSASLMechanism | HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) => {
            "; check the Kerberos principal and keytab, that the KDC is up, that libgssapi_krb5 is installed, \
             and that the cluster uses Kerberos"
        }
        HdfsError::IOError(_) => "; check that the cluster is up and can be reached",
        // The client has no types for these two.
        _ if first_line(cause).contains("erasure-coded") => "; give the directory the replication policy",
        _ if first_line(cause).contains("encryption zone") => "; write outside the zone",
        _ => "",
    }
}

trait Call<T>: Future<Output = Result<T, HdfsError>> + Send {}
impl<T, F: Future<Output = Result<T, HdfsError>> + Send> Call<T> for F {}

/// Dropping the last clone ends the client's tasks, lease renewal included.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    runtime: Arc<Runtime>,
    root: String,
    timeout: Duration,
}

impl Cluster {
    pub fn connect(root: String, mut config: HashMap<String, String>, access: &Access) -> Result<Self> {
        let runtime = Runtime::with_threads("hdfs-io", 2, 512).map_err(ComponentError::outage)?;
        let mut builder = ClientBuilder::new().with_url(&root).with_io_runtime(runtime.handle().clone());
        if let Some((principal, keytab)) = &access.kerberos {
            // Without this, the client would not use the principal and would not say so.
            config.insert("hadoop.security.authentication".into(), "kerberos".into());
            let principal = match principal.split_once("/_HOST") {
                Some((user, realm)) => format!("{user}/{}{realm}", host::canonical_name().to_lowercase()),
                None => principal.clone(),
            };
            builder = builder.with_kerberos_principal(principal).with_kerberos_keytab(keytab);
        }
        if let Some(user) = &access.proxy_user {
            builder = builder.with_user(user);
        }
        // The sink's runner retries too, and unlike the client it can be told to stop.
        config.entry("dfs.client.failover.max.attempts".into()).or_insert_with(|| "4".into());
        // `config` is complete, and the client must not mix another directory's files into it.
        let client = builder.with_config_dir("/dev/null").with_config(config).build();
        let client = client.map_err(|cause| ComponentError::setup(format!("cannot use {root}: {cause}")))?;
        let timeout = if access.call_timeout.is_zero() { Duration::MAX } else { access.call_timeout };
        let cluster = Self { client, runtime: Arc::new(runtime), root, timeout };
        cluster.call("reach", Path::new("/"), cluster.client.get_file_info("/"))?;
        Ok(cluster)
    }

    fn wait<T: Send>(&self, timeout: Duration, call: impl Call<T>) -> Result<T, HdfsError> {
        self.runtime.wait(timeout, call).unwrap_or_else(|_| {
            let message = format!("no answer within `hdfs.callTimeout`, {} ms", timeout.as_millis());
            Err(std::io::Error::new(std::io::ErrorKind::TimedOut, message).into())
        })
    }

    fn call<T: Send>(&self, action: &'static str, path: &Path, call: impl Call<T>) -> Result<T> {
        self.wait(self.timeout, call).map_err(|cause| self.error(action, path, cause))
    }

    fn error(&self, action: &'static str, path: &Path, cause: HdfsError) -> ComponentError {
        let url = format!("{}{}{}", self.root, if path.is_absolute() { "" } else { "/~/" }, path.display());
        ComponentError::outage(ClusterError { action, url, cause })
    }

    /// Opens a file to read up to `length`. The client panics at a read past the end.
    fn open(&self, path: &Path, length: usize) -> Result<FileReader> {
        let reader = self.call("open", path, self.client.read(&path.to_string_lossy()))?;
        if reader.file_length() < length {
            return Err(self.error("read", path, HdfsError::OperationFailed("it has shrunk".into())));
        }
        Ok(reader)
    }
}

impl Store for Cluster {
    fn root(&self) -> &str {
        &self.root
    }

    /// Each has a connection to a DataNode.
    fn holds_descriptors(&self) -> bool {
        true
    }

    fn is_bad_name(&self, error: &ComponentError) -> bool {
        let ComponentError::Outage(cause) = error else { return false };
        match cause.downcast_ref().map(|error: &ClusterError| &error.cause) {
            Some(HdfsError::InvalidPath(_)) => true,
            Some(HdfsError::RPCError(class, _)) => {
                class.ends_with("PathComponentTooLongException") || class.ends_with(".InvalidPathException")
            }
            _ => false,
        }
    }

    fn kind(&self, path: &Path) -> Result<Option<FileKind>> {
        match self.wait(self.timeout, self.client.get_file_info(&path.to_string_lossy())) {
            Ok(status) => Ok(Some(if status.isdir { FileKind::Directory } else { FileKind::File })),
            Err(HdfsError::FileNotFound(_)) => Ok(None),
            Err(cause) => Err(self.error("find", path, cause)),
        }
    }

    fn create(&self, path: &Path) -> Result<Box<dyn Writer>> {
        Ok(Box::new(ClusterWriter::create(self, path, false)?))
    }

    fn reclaim(&self, path: &Path) -> Result<Reclaimed> {
        // Asked first, since recovering a file that was never created can fail for other reasons.
        let kind =
            self.kind(path).or_else(|error| if self.is_bad_name(&error) { Ok(None) } else { Err(error) });
        if kind?.is_none() {
            return Ok(Reclaimed::Missing);
        }
        if !self.call("recover the lease of", path, self.client.recover_lease(&path.to_string_lossy()))? {
            return Ok(Reclaimed::NotYet);
        }
        let status = self.call("find", path, self.client.get_file_info(&path.to_string_lossy()))?;
        Ok(Reclaimed::Closed { length: status.length as u64, inode: None })
    }

    /// Its committed bytes were synced, and a cut is whole or absent.
    fn sync(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn read(&self, path: &Path, buffer: &mut [u8], offset: u64) -> Result<()> {
        let reader = self.open(path, offset as usize + buffer.len())?;
        self.call("read", path, reader.read_range_buf(buffer, offset as usize))
    }

    /// The client cannot truncate, so a hidden copy of the part to keep replaces the file.
    fn cut(&self, record: &Record, length: u64) -> Result<()> {
        let (path, length) = (&record.path, length as usize);
        let copy = record.path.with_file_name(record.key.replace(UNIQUE_KEY_PREFIX, ".cut-"));
        let reader = self.open(path, length)?;
        let mut writer = ClusterWriter::create(self, &copy, true)?;
        for offset in (0..length).step_by(CHUNK_BYTES) {
            let mut chunk = vec![0; CHUNK_BYTES.min(length - offset)];
            self.call("read", path, reader.read_range_buf(&mut chunk, offset))?;
            writer.append_durably(&chunk)?;
        }
        writer.append_durably(&record.footer)?;
        Box::new(writer).close()?;
        self.call("replace", path, self.client.rename(&copy.to_string_lossy(), &path.to_string_lossy(), true))
    }

    fn rename_new(&self, from: &Path, to: &Path) -> Result<bool> {
        let (source, target) = (from.to_string_lossy(), to.to_string_lossy());
        match self.wait(self.timeout, self.client.rename(&source, &target, false)) {
            Ok(()) => Ok(true),
            Err(HdfsError::AlreadyExists(_)) => Ok(false),
            Err(cause) => Err(self.error("rename", from, cause)),
        }
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.call("remove", path, self.client.delete(&path.to_string_lossy(), false)).map(drop)
    }
}

struct ClusterWriter {
    file: FileWriter,
    path: PathBuf,
    block_bytes: u64,
    length: u64,
    cluster: Cluster,
}

impl ClusterWriter {
    fn create(cluster: &Cluster, path: &Path, overwrite: bool) -> Result<Self> {
        let options = WriteOptions::default().overwrite(overwrite);
        let file = cluster.call("create", path, cluster.client.create(&path.to_string_lossy(), options))?;
        let status = cluster.call("create", path, cluster.client.get_file_info(&path.to_string_lossy()))?;
        let block_bytes = status.blocksize.filter(|bytes| *bytes > 0).ok_or_else(|| {
            cluster.error("create", path, HdfsError::OperationFailed("it has no block size".into()))
        })?;
        Ok(Self { file, path: path.to_owned(), block_bytes, length: 0, cluster: cluster.clone() })
    }

    /// `hsync` covers only the current block, and ending a block syncs nothing. So each block
    /// is synced when it is full, before the byte that would begin the next.
    fn append(&mut self, mut bytes: Bytes, timeout: Duration) -> Result<()> {
        while !bytes.is_empty() {
            let room = self.block_bytes - self.length % self.block_bytes;
            let chunk = bytes.split_to(room.min(bytes.len().min(CHUNK_BYTES) as u64) as usize);
            self.length += chunk.len() as u64;
            let written = self.cluster.wait(timeout, self.file.write_bytes(chunk));
            written.map_err(|cause| self.cluster.error("write", &self.path, cause))?;
            if bytes.is_empty() || self.length.is_multiple_of(self.block_bytes) {
                let synced = self.cluster.wait(timeout, self.file.hsync());
                synced.map_err(|cause| self.cluster.error("sync", &self.path, cause))?;
            }
        }
        Ok(())
    }
}

impl Writer for ClusterWriter {
    fn append_durably(&mut self, bytes: &[u8]) -> Result<()> {
        let (bytes, timeout) = (Bytes::copy_from_slice(bytes), self.cluster.timeout);
        if self.length > 0 {
            return self.append(bytes, timeout);
        }
        // The client hangs where the dead node is not the first, so the early tries are short.
        let mut patience = timeout / 8;
        for _ in 1..PLACEMENTS {
            let started = Instant::now();
            match self.append(bytes.clone(), patience) {
                Ok(()) => return Ok(()),
                Err(error) => log::debug!("{error}; creating the file again"),
            }
            *self = Self::create(&self.cluster, &self.path, true)?;
            if started.elapsed() >= patience {
                patience *= 2;
                if patience > timeout / 2 {
                    break;
                }
            }
        }
        self.append(bytes, timeout)
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.cluster.call("close", &self.path, self.file.close())
    }
}
