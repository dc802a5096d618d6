//! Crash injection: the machinery of `channel-crashtest`, and a kit for testing a sink of your own.
//!
//! Every driver is judged by one oracle, which knows only what was asked and what was acknowledged.

#[cfg(feature = "agent")]
pub mod flow;
mod oracle;
pub mod pipeline;
mod plan;
pub mod real;
mod seeds;
pub mod simulated;
mod sink;
pub(crate) mod subject;
mod test_value;

use std::fmt::Display;

pub use plan::{Finding, Plan, Report};
pub use sink::SinkTest;
use subject::Layout;

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

impl Violation {
    fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// For `map_err`, where an operation had no right to fail.
    fn failed<E: Display>(action: &str) -> impl FnOnce(E) -> Self {
        move |error| Self(format!("{action} failed: {error}"))
    }

    fn during(self, context: impl Display) -> Self {
        Self(format!("{context}: {}", self.0))
    }
}

/// Returns a [`Violation`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::crashtest::Violation::new(format!($($message)+)));
        }
    };
}
use ensure;
