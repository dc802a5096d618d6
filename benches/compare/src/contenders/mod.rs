//! The things that are compared. Each syncs every commit.

pub mod disk;
pub mod file_channel;
#[cfg(feature = "peers")]
mod peers;

use std::path::Path;

use anyhow::Result;

/// A durable queue that threads share.
pub trait Queue: Sync {
    /// Stores the bodies in one commit, and returns once they are on disk.
    fn put(&self, thread: usize, bodies: &[Vec<u8>]) -> Result<()>;

    /// Reads up to `events` and removes them in one commit. Returns the count, or `None` if it cannot take.
    fn take(&self, events: usize) -> Result<Option<usize>>;

    /// Discards the backlog, so that its storage can be used again.
    fn clear(&self) -> Result<()> {
        while self.take(10_000)?.is_some_and(|events| events > 0) {}
        Ok(())
    }
}

/// Whether the storage is used over and over, or always new.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backlog {
    Steady,
    Growing,
}

pub struct Contender {
    pub name: &'static str,
    pub open: fn(&Path, Backlog) -> Result<Box<dyn Queue>>,
}

/// The disk's limit first, then logchute, then the peers.
pub fn all() -> impl Iterator<Item = &'static Contender> {
    #[cfg(feature = "peers")]
    let peers = peers::ALL;
    #[cfg(not(feature = "peers"))]
    let peers: &[Contender] = &[];
    [&disk::CONTENDER, &file_channel::CONTENDER].into_iter().chain(peers)
}
