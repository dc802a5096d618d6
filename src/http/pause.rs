//! A server's wish, in `Retry-After`, to be left alone for a while.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;

use super::header::RETRY_AFTER;
use super::{Body, Response};
use crate::api::ComponentError;

/// A wrong clock, or a wrong server, must not hold events up for longer.
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// When requests may go again, and the answer that said so.
#[derive(Default)]
pub(super) struct Pause(Mutex<Option<(Instant, String)>>);

impl Pause {
    pub fn note(&self, response: &Response<Body>, describe: impl FnOnce() -> String) {
        let wish = response.headers().get(RETRY_AFTER).filter(|_| !response.status().is_success());
        if let Some(pause) = wish.and_then(|wish| length(wish.to_str().ok()?, Timestamp::now())) {
            *self.0.lock() = Some((Instant::now() + pause, describe()));
        }
    }

    /// Fails while it lasts, so that the runner does the waiting.
    pub fn check(&self) -> Result<(), ComponentError> {
        match &*self.0.lock() {
            Some((end, answer)) if Instant::now() < *end => {
                Err(ComponentError::outage(format!("{answer}, and asked for a pause")))
            }
            _ => Ok(()),
        }
    }
}

fn length(wish: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || now.duration_until(DateTimeParser::new().parse_timestamp(wish).ok()?).try_into().ok();
    wish.parse().map(Duration::from_secs).ok().or_else(until_date).map(|pause| pause.min(MAX_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_seconds_or_a_date_and_has_a_limit() {
        let now = "2026-03-03T10:00:00Z".parse().unwrap();
        let wishes =
            ["7", "Tue, 03 Mar 2026 10:00:30 GMT", "Tue, 03 Mar 2026 09:00:00 GMT", "99999999999", "soon"];
        let seconds = wishes.map(|wish| length(wish, now).map(|pause| pause.as_secs()));
        assert_eq!(seconds, [Some(7), Some(30), None, Some(600), None]);
    }
}
