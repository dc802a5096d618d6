//! The little that the sink needs of a file system.

mod cluster;
mod local;

pub(super) use cluster::{Cluster, Login};
pub(super) use local::Local;

use super::record::Record;
use crate::api::ComponentError;
use crate::fs::FileKind;

pub(super) enum Reclaimed {
    Missing,
    /// Its last writer's lease is being recovered.
    NotYet,
    Closed {
        length: u64,
    },
}

/// Each change is durable once it returns.
pub(super) trait Store: Send + Sync {
    /// The file system's URL, with no path.
    fn root(&self) -> &str;
    /// Whether a [`Writer`] holds a descriptor between its calls.
    fn holds_descriptors(&self) -> bool;
    /// Whether the error says that no file can have the path, whatever the file system's state.
    fn is_bad_name(&self, error: &ComponentError) -> bool;
    /// What has this path, if anything.
    fn kind(&self, path: &str) -> Result<Option<FileKind>, ComponentError>;
    /// Creates a file that does not exist yet, and its directories.
    fn create(&self, path: &str) -> Result<Box<dyn Writer>, ComponentError>;
    /// Takes a file away from whoever was writing it.
    fn reclaim(&self, path: &str) -> Result<Reclaimed, ComponentError>;
    /// Makes a reclaimed file durable as it is.
    fn sync(&self, path: &str) -> Result<(), ComponentError>;
    /// Fills `buffer` from a reclaimed file.
    fn read(&self, path: &str, buffer: &mut [u8], offset: u64) -> Result<(), ComponentError>;
    /// Leaves a reclaimed file with its first `length` bytes, followed by its trailer.
    fn cut(&self, record: &Record, length: u64) -> Result<(), ComponentError>;
    /// Renames a file, unless `to` exists.
    fn rename_new(&self, from: &str, to: &str) -> Result<bool, ComponentError>;
    fn remove(&self, path: &str) -> Result<(), ComponentError>;
}

pub(super) trait Writer: Send {
    fn append_durably(&mut self, bytes: &[u8]) -> Result<(), ComponentError>;
    fn close(self: Box<Self>) -> Result<(), ComponentError>;
}
