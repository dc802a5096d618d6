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
