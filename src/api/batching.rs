//! How a sink wants its events batched.

use std::time::Duration;

/// A batch is what the runner writes to a sink between two flushes.
///
/// It goes out once it is full or has lingered. Unless the sink says otherwise, it is full at 65,536 events or
/// 2 MiB, does not linger, and is delivered before the next is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batching {
    pub(crate) take_events: Option<usize>,
    pub(crate) joins_takes: bool,
    pub(crate) events: usize,
    pub(crate) bytes: usize,
    pub(crate) linger: Duration,
    pub(crate) in_flight: usize,
}

impl Batching {
    /// A batch is one take, of at most the `batchSize` that the user set.
    pub fn per_take(batch_size: Option<usize>) -> Self {
        Self {
            take_events: batch_size,
            joins_takes: false,
            events: 65_536,
            bytes: 2 << 20,
            linger: Duration::ZERO,
            in_flight: 1,
        }
    }

    /// Up to 1,024 takes, each of at most the user's `batchSize`, share a flush.
    pub fn joined(batch_size: Option<usize>) -> Self {
        Self { joins_takes: true, ..Self::per_take(batch_size) }
    }

    /// The most events in a batch.
    #[must_use]
    pub fn events(self, events: usize) -> Self {
        Self { events: events.max(1), ..self }
    }

    /// A batch ends with the event that brings its bodies and headers to this size.
    #[must_use]
    pub fn bytes(self, bytes: usize) -> Self {
        Self { bytes: bytes.max(1), ..self }
    }

    /// Lets a batch that is not full wait this long for more events, counted from its first.
    #[must_use]
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// How many batches may await their [`Acknowledgement`](super::Acknowledgement) at once.
    /// With more than one, they may reach the destination in any order.
    #[must_use]
    pub fn in_flight(self, batches: usize) -> Self {
        Self { in_flight: batches.max(1), ..self }
    }
}
