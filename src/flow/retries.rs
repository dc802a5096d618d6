//! The dead letters of refused puts, so that a retry does not add them again.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::ledger::Share;
use crate::event::Batch;

/// The oldest is forgotten first, which can only repeat dead letters.
const MAX_REMEMBERED: usize = 1024;

/// A put as it came from the source, before interceptors stamped it.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) batch: &'a Batch,
    /// The key of its first cursor.
    pub(super) stream: Option<&'a str>,
}

impl Attempt<'_> {
    /// A hash for each prefix of the batch. Without a stream, only headers tell like bodies apart.
    fn hashes(self) -> impl Iterator<Item = u64> {
        let mut hasher = DefaultHasher::new();
        self.stream.hash(&mut hasher);
        self.batch.iter().map(move |event| {
            (event.body, self.stream.is_none().then(|| event.headers.encoded())).hash(&mut hasher);
            hasher.finish()
        })
    }
}

struct Refused {
    last_index: usize,
    hash: u64,
    dead: Share,
}

#[derive(Default)]
pub(super) struct Retries(VecDeque<Refused>);

impl Retries {
    /// Notes that `attempt` failed after `dead` had been dead-lettered.
    pub(super) fn remember(&mut self, attempt: Attempt<'_>, dead: Share) {
        if let Some((last_index, hash)) = attempt.hashes().enumerate().last() {
            self.0.push_back(Refused { last_index, hash, dead });
            self.0.drain(..self.0.len().saturating_sub(MAX_REMEMBERED));
        }
    }

    /// The start of `unmatched` that an earlier try of `attempt` dead-lettered. That try is forgotten.
    pub(super) fn claim(&mut self, attempt: Attempt<'_>, unmatched: &Batch) -> Option<Share> {
        if self.0.is_empty() {
            return None;
        }
        let hashes: Vec<u64> = attempt.hashes().collect();
        let is_earlier =
            |each: &Refused| hashes.get(each.last_index) == Some(&each.hash) && each.dead.begins(unmatched);
        self.0.remove(self.0.iter().rposition(is_earlier)?).map(|earlier| earlier.dead)
    }
}
