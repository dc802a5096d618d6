//! The little that the writer needs of a file system.

#[cfg(feature = "hdfs")]
pub mod cluster;
mod local;

use std::path::Path;

pub(super) use self::local::LOCAL_ROOT;
pub use self::local::Local;
use super::Result;
use super::record::Record;
use crate::api::ComponentError;
use crate::fs::FileKind;

pub enum Reclaimed {
    Missing,
    /// Its last writer's lease is being recovered.
    #[cfg_attr(not(feature = "hdfs"), expect(dead_code, reason = "local files have no leases"))]
    NotYet,
    Closed {
        length: u64,
        inode: Option<u64>,
    },
}

/// Each change is durable once it returns.
pub trait Store: Send + Sync {
    /// The file system's URL, with no path.
    fn root(&self) -> &str;
    /// Whether each of many [`Writer`]s holds a descriptor between its calls.
    fn holds_descriptors(&self) -> bool;
    /// Whether the error says that no file can have the path, whatever the file system's state.
    fn is_bad_name(&self, error: &ComponentError) -> bool;
    /// What has this path, if anything.
    fn kind(&self, path: &Path) -> Result<Option<FileKind>>;
    /// Creates a file that does not exist yet, and its directories.
    fn create(&self, path: &Path) -> Result<Box<dyn Writer>>;
    /// Takes a file away from whoever was writing it.
    fn reclaim(&self, path: &Path) -> Result<Reclaimed>;
    /// Makes a reclaimed file durable as it is.
    fn sync(&self, path: &Path) -> Result<()>;
    /// Fills `buffer` from a reclaimed file.
    fn read(&self, path: &Path, buffer: &mut [u8], offset: u64) -> Result<()>;
    /// Leaves a reclaimed file with its first `length` bytes, followed by its footer.
    fn cut(&self, record: &Record, length: u64) -> Result<()>;
    /// Renames a file, unless `to` exists.
    fn rename_new(&self, from: &Path, to: &Path) -> Result<bool>;
    fn remove(&self, path: &Path) -> Result<()>;
}

pub trait Writer: Send {
    fn append_durably(&mut self, bytes: &[u8]) -> Result<()>;

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }

    fn inode(&self) -> Option<u64> {
        None
    }

    /// Whether another program has moved, deleted, cut or extended the file, where that is no fault.
    fn was_disturbed(&self) -> Result<bool> {
        Ok(false)
    }
}
