//! How long a component rests after failures.

use std::time::Duration;

use crate::config::Millis;

crate::settings! {
    pub(crate) struct BackoffSettings {
        /// Milliseconds that each failure in a row adds to the pause before the next attempt.
        "backoffSleepIncrement" increment: Millis = "1000";
        /// The longest pause between attempts, in milliseconds.
        "maxBackoffSleep" longest: Millis = "5000";
    }
}

/// Keeps a setting of zero from spinning.
const SHORTEST: Duration = Duration::from_millis(10);
/// The pause between a listener's attempts. It does not grow, since senders wait or datagrams pile up meanwhile.
#[cfg(feature = "network")]
pub(crate) const LISTENER_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Backoff {
    Linear {
        increment: Duration,
        longest: Duration,
    },
    /// 2, 4, 8 seconds and so on.
    Doubling {
        longest: Duration,
    },
}

impl Backoff {
    pub(crate) fn pause(self, failures: u32) -> Duration {
        let pause = match self {
            Self::Linear { increment, longest } => increment.saturating_mul(failures).min(longest),
            Self::Doubling { longest } => Duration::from_secs(1 << failures.min(30)).min(longest),
        };
        pause.max(SHORTEST)
    }
}

/// The failures in a row of something that is passed over for a while, rather than waited for.
#[cfg(any(feature = "network", feature = "kafka"))]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Failures {
    count: u32,
    last: Option<std::time::Instant>,
}

#[cfg(any(feature = "network", feature = "kafka"))]
impl Failures {
    pub(crate) fn add(&mut self) {
        (self.count, self.last) = (self.count.saturating_add(1), Some(std::time::Instant::now()));
    }

    /// Whether the last one is more recent than the `pause` that their number calls for.
    pub(crate) fn within(&self, pause: impl FnOnce(u32) -> Duration) -> bool {
        self.last.is_some_and(|last| last.elapsed() < pause(self.count))
    }
}

impl From<BackoffSettings> for Backoff {
    fn from(settings: BackoffSettings) -> Self {
        Self::Linear { increment: settings.increment.0, longest: settings.longest.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_up_to_the_longest() {
        let seconds = |backoff: Backoff| [1, 2, 3, 4, u32::MAX].map(|n| backoff.pause(n).as_secs());
        let (increment, longest) = (Duration::from_secs(3), Duration::from_secs(10));
        assert_eq!(seconds(Backoff::Linear { increment, longest }), [3, 6, 9, 10, 10]);
        assert_eq!(seconds(Backoff::Doubling { longest }), [2, 4, 8, 10, 10]);
    }
}
