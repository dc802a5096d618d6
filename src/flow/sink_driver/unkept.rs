//! Events that a sink has rejected while its dead letters could not be written.
//!
//! They stay in the channel and the others go past them. On a full disk, only that frees the space for them.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use crate::event::EventRef;

/// They are forgotten once no step has met one for this long.
const LAPSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Unkept {
    /// Of their contents, since not every channel numbers its events. An event that is mistaken for one
    /// only waits with it.
    hashes: HashSet<u64>,
    last_met: Option<Instant>,
}

impl Unkept {
    pub fn insert(&mut self, event: EventRef<'_>) {
        self.hashes.insert(self.hash(event));
        self.renew();
    }

    #[inline]
    pub fn contains(&self, event: EventRef<'_>) -> bool {
        !self.is_empty() && self.hashes.contains(&self.hash(event))
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// Notes that some are still in the channel.
    pub fn renew(&mut self) {
        self.last_met = Some(Instant::now());
    }

    pub fn has_lapsed(&self) -> bool {
        self.last_met.is_some_and(|time| time.elapsed() > LAPSE)
    }

    fn hash(&self, event: EventRef<'_>) -> u64 {
        self.hashes.hasher().hash_one((event.headers.encoded(), event.body))
    }
}
