//! What a type of sink decides about its files.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Result;
use super::format::Encoder;
use super::record::Record;
use super::store::Store;
use crate::api::{Batching, Environment};
use crate::config::Millis;
use crate::event::Headers;

/// At 20 lines a second, common logs then compress to within 1.2 times the size that they would in one piece.
/// With half of it, lines that are much alike come to 1.3 times.
const COMPRESSED_LINGER: Duration = Duration::from_secs(10);
/// Takes commit one by one, and a file must be whole after each, so each is compressed by itself.
/// While files linger, a smaller `batchSize` is therefore ignored.
const MIN_COMPRESSED_TAKE_EVENTS: usize = 1000;

pub struct Plan {
    /// Each file begins with a copy of it.
    pub encoder: Encoder,
    /// Whether no other writer can have the name of a file in use. If one can, all events must share a bucket.
    pub has_unique_names: bool,
    /// A file is finished once it reaches one of these. Zero means never.
    pub rolling: Extent,
    pub max_open_files: usize,
    pub batch_size: Option<NonZeroUsize>,
    pub linger: Option<Millis>,
    /// How many files are worked on at once.
    pub threads: usize,
    /// The longest pause between two tries at finishing a file.
    pub retry_interval: Duration,
    /// With more files than this that cannot be finished the store is at fault, and the sink begins no more.
    pub max_unfinished_files: usize,
    /// Where the files in use are noted in case the channel forgets them, if anywhere.
    pub journal_dir: Option<PathBuf>,
}

impl Plan {
    pub(super) fn batching(&self) -> Batching {
        let is_compressed = self.encoder.is_compressed();
        let default = if is_compressed { COMPRESSED_LINGER } else { Duration::ZERO };
        // Files are timed by their writes, which must not be further apart than a file lasts.
        let timers = [self.rolling.age, self.rolling.idle].into_iter().filter(|time| !time.is_zero());
        let default = timers.fold(default, |linger, time| linger.min(time / 2));
        let linger = self.linger.map_or(default, |linger| linger.0);

        let least = if is_compressed && !linger.is_zero() { MIN_COMPRESSED_TAKE_EVENTS } else { 1 };
        let size = self.batch_size.map(NonZeroUsize::get).filter(|size| *size >= least);
        // Small files are synced one by one anyway, so sharing a flush would only delay the commit.
        let makes_small_files =
            Extent { events: 10_000, bytes: 1 << 20, ..Extent::default() }.fills(&self.rolling);
        if makes_small_files { Batching::per_take(size) } else { Batching::joined(size) }.linger(linger)
    }
}

/// Which store and which file an event belongs in. A *bucket* is what the paths of its files begin with.
pub trait FileLayout: Send + Sync {
    /// Called at each start.
    fn connect(&mut self, env: &Environment) -> Result<Arc<dyn Store>>;

    /// Sets `bucket` to the event's, or says why no file can hold the event.
    fn bucket(&self, _headers: Headers<'_>, _now_millis: i64, _bucket: &mut String) -> Result<(), String> {
        Ok(())
    }

    /// The directory that all buckets share, with its last slash. `None` if all events have the same bucket.
    fn base(&self, _now_millis: i64) -> Option<String> {
        None
    }

    /// Counts a new file.
    fn next_number(&mut self, now_millis: i64) -> Result<u64>;

    /// Names a file. `token` is random.
    fn name_file(&self, bucket: &str, number: u64, token: u64) -> Record;

    /// Whether the sink no longer writes where this file is, so that it may be given up.
    fn has_left(&self, _path: &Path) -> bool {
        false
    }
}

/// How far a file has come, or may come.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub age: Duration,
    /// The time since the last write.
    pub idle: Duration,
    /// Of bodies, before compression.
    pub bytes: u64,
    pub events: u64,
}

impl Extent {
    #[inline]
    pub(super) fn fills(&self, limit: &Self) -> bool {
        (1..=self.events).contains(&limit.events) || (1..=self.bytes).contains(&limit.bytes)
    }
}
