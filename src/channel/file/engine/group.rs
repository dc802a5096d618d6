//! Group commit: when the committers who share a write had better wait for more, and how.

use std::time::Duration;

/// One slow sync must not make the next group wait as long.
const MOST_PATIENCE: Duration = Duration::from_millis(1);
const LARGE_WRITE_BYTES: u64 = 128 << 10;
/// Waking this many committers takes about as long as a sync this quick, so they stay awake instead.
const CROWD: usize = 8;
const QUICK_SYNC: Duration = Duration::from_micros(200);

/// How a committer waits for a write to end.
pub(crate) enum Wait {
    /// Awake, for at most this long.
    Yielding(Duration),
    /// Asleep, for at most this long.
    Timed(Duration),
    /// Asleep, since another thread is writing or keeps the time.
    Untimed,
}

/// The committers who will share the next write.
///
/// Without this the first thread back from a sync would write alone, and the rest would wait for two syncs.
#[derive(Debug, Default)]
pub(crate) struct Group {
    joined: usize,
    /// How many share the write that began last.
    writing: usize,
    /// How many were waiting when the last write ended. A lone writer never waits for others.
    expected: usize,
    /// How long to wait for them.
    patience: Duration,
    /// Whether one of the group will write when patience runs out.
    has_timekeeper: bool,
}

impl Group {
    pub fn join(&mut self) {
        self.joined += 1;
    }

    /// On a fast disk a large write had better start, while the others fill the next one.
    pub fn expects_more(&self, unwritten_bytes: u64) -> bool {
        let is_worth_writing = unwritten_bytes >= LARGE_WRITE_BYTES && self.patience < MOST_PATIENCE;
        self.joined < self.expected && !is_worth_writing
    }

    /// Whoever is given a timed wait must write when that ends, unless another has begun to.
    pub fn choose_wait(&mut self, is_writing: bool, may_yield: bool) -> Wait {
        if may_yield && self.expected >= CROWD && self.patience < QUICK_SYNC && !cfg!(shuttle) {
            Wait::Yielding(2 * QUICK_SYNC)
        } else if is_writing || std::mem::replace(&mut self.has_timekeeper, true) {
            Wait::Untimed
        } else {
            Wait::Timed(self.patience)
        }
    }

    pub fn begin_write(&mut self) {
        (self.writing, self.joined, self.has_timekeeper) = (self.joined, 0, false);
    }

    pub fn end_write(&mut self, time: Duration) {
        assert!(!self.has_timekeeper, "nobody keeps the time during a write");
        (self.expected, self.patience) = (self.writing + self.joined, time.min(MOST_PATIENCE));
    }
}
