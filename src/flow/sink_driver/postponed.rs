//! Events that stay in the channel while others go past them: those that the sink postpones, and those that it
//! rejected while its dead letters could not be written. On a full disk, only going on frees the space for those.

use std::collections::HashSet;
use std::hash::BuildHasher;

use super::SinkDriver;
use crate::api::Take;
use crate::event::EventRef;

/// The most that a step passes over, since every step reads them again.
const MAX_BYTES: usize = 32 << 20;
const MAX_EVENTS: usize = 250_000;

/// Rejected events that wait for the dead letters, by the hashes of their contents, since not every channel
/// numbers its events. An event that is mistaken for one only waits with it.
#[derive(Default)]
pub(super) struct Rejects(HashSet<u64>);

impl Rejects {
    pub fn insert(&mut self, event: EventRef<'_>) {
        self.0.insert(self.hash(event));
    }

    #[inline]
    fn contains(&self, event: EventRef<'_>) -> bool {
        !self.0.is_empty() && self.0.contains(&self.hash(event))
    }

    fn hash(&self, event: EventRef<'_>) -> u64 {
        self.0.hasher().hash_one((event.headers.encoded(), event.body))
    }
}

/// What a step passes over. It holds their takes, so that it is not given them again.
#[derive(Default)]
pub(super) struct Postponed<'a> {
    takes: Vec<Box<dyn Take + 'a>>,
    pub events: usize,
    bytes: usize,
    /// Whether the step has met any of the driver's [`Rejects`].
    pub has_rejects: bool,
    /// Whether it tries them again.
    retries_rejects: bool,
    /// The sink's reason for the first that it postponed.
    pub reason: Option<String>,
}

impl<'a> Postponed<'a> {
    /// Rolls all back, and passes over no more rejects.
    pub fn retry_rejects(&mut self) {
        *self = Self { retries_rejects: true, ..Self::default() };
    }

    /// Says whether the event is to be passed over.
    #[inline]
    pub fn ask(&mut self, driver: &mut SinkDriver, event: EventRef<'_>) -> bool {
        if !self.retries_rejects && driver.rejects.contains(event) {
            self.has_rejects = true;
            return true;
        }
        let Some(reason) = driver.sink.postpones(event) else { return false };
        self.reason.get_or_insert_with(|| reason.into());
        true
    }

    pub fn hold(&mut self, mut take: Box<dyn Take + 'a>) {
        self.events += take.events().len();
        self.bytes += take.events().size();
        take.release();
        self.takes.push(take);
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES && self.events < MAX_EVENTS
    }
}
