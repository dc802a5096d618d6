//! The events that a destination took from a batch which then failed, so that the batch's retries can leave them out.
//!
//! They are known by what they hold, and counted. Of two equal events either may be left out, and the other is sent.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

use parking_lot::Mutex;

/// Those that another sink has delivered are never claimed. Forgetting them can only repeat events.
const MAX_EVENTS: usize = 1 << 19;

/// Too long, and too secret, for two different events to have the same.
pub(super) type Digest = [u64; 2];

#[derive(Default)]
pub(super) struct PartlySent {
    hashers: [RandomState; 2],
    counts: Mutex<HashMap<Digest, usize>>,
}

impl PartlySent {
    pub fn digest(&self, event: impl Hash) -> Digest {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(&event))
    }

    pub fn is_empty(&self) -> bool {
        self.counts.lock().is_empty()
    }

    /// Whether the event can be left out. If its batch fails again, it must be noted again.
    pub fn claim(&self, digest: Digest) -> bool {
        let mut counts = self.counts.lock();
        let Some(count) = counts.remove(&digest) else { return false };
        counts.extend((count > 1).then_some((digest, count - 1)));
        true
    }

    pub fn note(&self, digests: impl Iterator<Item = Digest>) {
        let mut counts = self.counts.lock();
        if counts.len() > MAX_EVENTS {
            *counts = HashMap::new();
        }
        digests.for_each(|digest| *counts.entry(digest).or_default() += 1);
    }
}
