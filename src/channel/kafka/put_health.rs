//! Whether an agent's puts get through to Kafka.

use std::time::{Duration, Instant};

use crate::api::Stalls;

const STALL: &str = "puts";
/// Puts that wait for no longer than this are no stall.
const STALL_AFTER: Duration = Duration::from_secs(5);
/// Without another put to tell, Kafka is taken to work again this long after one failed.
const FAILURE_LAPSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct PutHealth {
    under_way: usize,
    /// Since when puts have been tried and none has succeeded.
    waiting_since: Option<Instant>,
    last_failure: Option<(Instant, String)>,
}

impl PutHealth {
    pub fn begin(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
        self.under_way += 1;
    }

    pub fn end(&mut self, failure: Option<&impl ToString>) {
        self.under_way -= 1;
        if failure.is_none() {
            self.waiting_since = (self.under_way > 0).then(Instant::now);
        }
        self.last_failure = failure.map(|failure| (Instant::now(), failure.to_string()));
    }

    /// Reports a stall for as long as puts wait or fail.
    pub fn report(&mut self, stalls: &Stalls) {
        if self.under_way == 0 {
            self.last_failure.take_if(|(at, _)| at.elapsed() >= FAILURE_LAPSE);
            self.waiting_since = self.waiting_since.filter(|_| self.last_failure.is_some());
        }
        if self.waiting_since.is_some_and(|since| since.elapsed() >= STALL_AFTER) {
            let failure = self.last_failure.as_ref().map(|(_, failure)| failure.as_str());
            stalls.report(STALL, failure.unwrap_or("a put waits for Kafka's answer"));
        } else {
            stalls.clear(STALL);
        }
    }
}
