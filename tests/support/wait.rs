//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Only a hung test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The usual pause between two looks.
pub const POLL_PAUSE: Duration = Duration::from_millis(10);

/// Polls until `ready` holds.
#[track_caller]
pub fn wait_until(what: &str, ready: impl FnMut() -> bool) {
    assert!(eventually(POLL_PAUSE, ready), "gave up waiting until {what}");
}

/// Asks `ready` after each pause, and says whether it held within [`PATIENCE`].
#[must_use]
pub fn eventually(pause: Duration, mut ready: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !ready() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(pause);
    }
    true
}
