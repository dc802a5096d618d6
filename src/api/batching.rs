//! How a sink wants its events batched.

use std::time::Duration;

/// A batch is what the runner writes to a sink between two flushes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batching {
    pub(crate) take_events: Option<usize>,
    pub(crate) joins_takes: bool,
    pub(crate) linger: Duration,
}

impl Batching {
    /// A batch is one take, of at most the `batchSize` that the user set.
    pub fn per_take(batch_size: Option<usize>) -> Self {
        Self { take_events: batch_size, joins_takes: false, linger: Duration::ZERO }
    }

    /// Several takes, each of at most the user's `batchSize`, share a flush.
    pub fn joined(batch_size: Option<usize>) -> Self {
        Self { joins_takes: true, ..Self::per_take(batch_size) }
    }

    /// Lets a batch that is not full wait this long for more events, counted from its first.
    #[must_use]
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }
}
