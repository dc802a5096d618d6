//! The little that the sink needs of a file system.

mod cluster;
mod local;

pub(super) use cluster::{Cluster, Login};
pub(super) use local::Local;

use super::record::Record;
use crate::api::ComponentError;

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
    /// Creates a file that does not exist yet, and its directories.
    fn create(&self, path: &str) -> Result<Box<dyn Writer>, ComponentError>;
    /// Takes a file away from whoever was writing it.
    fn reclaim(&self, path: &str) -> Result<Reclaimed, ComponentError>;
    /// Leaves a reclaimed file with its recorded length, followed by its trailer.
    fn cut(&self, record: &Record) -> Result<(), ComponentError>;
    /// Renames a file, unless `to` exists.
    fn rename_new(&self, from: &str, to: &str) -> Result<bool, ComponentError>;
    fn remove(&self, path: &str) -> Result<(), ComponentError>;
}

pub(super) trait Writer: Send {
    fn append_durably(&mut self, bytes: Vec<u8>) -> Result<(), ComponentError>;
    fn close(self: Box<Self>) -> Result<(), ComponentError>;
}
