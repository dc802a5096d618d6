//! The work that one call may do on one text.
//!
//! Steps are counted, which gives the same outcome on every run. But one step can scan the whole text, and the
//! engines do not say how far they went, so processor time is limited too. A busy host adds little to that.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use fancy_regex::Input;
use rustix::time::{ClockId, clock_gettime};

use super::TooComplex;

const STEPS: u64 = 50_000_000;
const STEPS_PER_BYTE: u64 = 16;
const TIME: Duration = Duration::from_secs(1);
const TIME_PER_MIB: Duration = Duration::from_millis(250);
/// The wall clock is read whenever this much could have been scanned, so a short search never reads it.
const BYTES_BETWEEN_READINGS: usize = 8 << 20;
/// On a large text, a reading for every step would cost more than the step.
const MIN_STEPS_BETWEEN_READINGS: usize = 8;
/// The thread's own clock costs a system call, and is read at most this often.
const PROCESSOR_CLOCK_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Budget {
    time: Duration,
    /// The steps that are not yet in `ready`.
    steps: Cell<u64>,
    /// The steps until the next reading of the clock, and how many there are between two.
    ready: Cell<u64>,
    stride: u64,
    /// The processor time at its first reading, and when it was last read.
    clock: Cell<Option<(Duration, Instant)>>,
}

impl Budget {
    pub(super) fn new(text_bytes: usize) -> Self {
        let time = TIME + TIME_PER_MIB * (text_bytes >> 20) as u32;
        Self::with_limits(text_bytes, STEPS + STEPS_PER_BYTE * text_bytes as u64, time)
    }

    pub(super) fn with_limits(text_bytes: usize, steps: u64, time: Duration) -> Self {
        let stride = (BYTES_BETWEEN_READINGS / text_bytes.max(1)).max(MIN_STEPS_BETWEEN_READINGS) as u64;
        let ready = stride.min(steps);
        Self {
            time,
            steps: Cell::new(steps - ready),
            ready: Cell::new(ready),
            stride,
            clock: Cell::new(None),
        }
    }

    #[inline]
    pub(super) fn step(&self) -> Result<(), TooComplex> {
        if self.ready.get() == 0 {
            self.refill()?;
        }
        self.ready.set(self.ready.get() - 1);
        Ok(())
    }

    #[cold]
    fn refill(&self) -> Result<(), TooComplex> {
        let ready = self.stride.min(self.steps.get());
        if ready == 0 {
            return Err(TooComplex::Backtracking);
        }
        if self.clock.get().is_none_or(|(_, read)| read.elapsed() >= PROCESSOR_CLOCK_INTERVAL) {
            let now = clock_gettime(ClockId::ThreadCPUTime);
            let now = Duration::new(now.tv_sec as u64, now.tv_nsec as u32);
            let started = self.clock.get().map_or(now, |(started, _)| started);
            if now.saturating_sub(started) > self.time {
                return Err(TooComplex::Time);
            }
            self.clock.set(Some((started, Instant::now())));
        }
        self.steps.set(self.steps.get() - ready);
        self.ready.set(ready);
        Ok(())
    }

    /// Runs a backtracking search of `text`, and ends it when the budget is spent.
    pub(super) fn meter<T>(
        &self,
        text: &str,
        search: impl FnOnce(&Metered<'_>) -> fancy_regex::Result<T>,
    ) -> Result<T, TooComplex> {
        match catch_unwind(AssertUnwindSafe(|| search(&Metered { text, budget: self }))) {
            Ok(found) => found.map_err(|_| TooComplex::Backtracking),
            Err(payload) => Err(*payload.downcast().unwrap_or_else(|panic| resume_unwind(panic))),
        }
    }
}

/// A text that counts a step whenever the backtracking engine looks at it.
///
/// The engine has no way to be interrupted, so this unwinds out of it. That runs no panic hook, and the engine
/// resets its scratch space before each search.
pub(super) struct Metered<'a> {
    text: &'a str,
    budget: &'a Budget,
}

impl Input for Metered<'_> {
    type Match<'t>
        = std::ops::Range<usize>
    where
        Self: 't;

    #[inline]
    fn as_bytes(&self) -> &[u8] {
        if let Err(spent) = self.budget.step() {
            resume_unwind(Box::new(spent));
        }
        self.text.as_bytes()
    }

    fn len(&self) -> usize {
        self.text.len()
    }

    fn is_char_boundary(&self, index: usize) -> bool {
        self.text.is_char_boundary(index)
    }

    fn is_ascii(&self) -> bool {
        self.as_bytes().is_ascii()
    }

    fn prev_codepoint_ix(&self, index: usize) -> usize {
        self.text.prev_codepoint_ix(index)
    }

    fn make_match(&self, start: usize, end: usize) -> Self::Match<'_> {
        start..end
    }

    fn advance_position(&self, index: usize) -> usize {
        self.text.advance_position(index)
    }
}
