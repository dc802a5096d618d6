//! The things that are compared. Each syncs every commit.

pub mod disk;
pub mod file_channel;
#[cfg(feature = "peers")]
mod peers;

/// An earlier commit's file channel, which `benches/run` provides.
#[cfg(feature = "baseline")]
#[path = "."]
mod baseline {
    pub use logchute_baseline as library;
    pub mod file_channel;
}

use std::path::Path;

use anyhow::Result;
use library::FileChannel;
use logchute as library;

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

const LOGCHUTE: Contender = Contender {
    name: "logchute",
    open: |dir, _| Ok(Box::new(FileChannel::open_with(file_channel::options(dir))?)),
};

pub const ENCRYPTED: Contender = Contender {
    name: "logchute, encrypted",
    open: |dir, _| {
        let mut options = file_channel::options(dir);
        options.keys.add("key", &[7; 32])?;
        options.keys.activate("key")?;
        Ok(Box::new(FileChannel::open_with(options)?))
    },
};

pub const BASELINE_NAME: &str = "baseline";

/// The disk's limit first, then logchute, then the peers.
pub fn all() -> Vec<&'static Contender> {
    let all = [&disk::CONTENDER, &LOGCHUTE, &ENCRYPTED].into_iter();
    #[cfg(feature = "baseline")]
    let all = all.chain([&Contender {
        name: BASELINE_NAME,
        open: |dir, _| {
            Ok(Box::new(baseline::library::FileChannel::open_with(baseline::file_channel::options(dir))?))
        },
    }]);
    #[cfg(feature = "peers")]
    let all = all.chain(peers::ALL);
    all.collect()
}
