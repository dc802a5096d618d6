//! Making a test larger from outside.

use std::fmt::Debug;
use std::str::FromStr;

/// The number in an environment variable, or `default`.
pub fn count_from_env<T: FromStr<Err: Debug>>(variable: &str, default: T) -> T {
    std::env::var(variable).map_or(default, |count| count.parse().expect(variable))
}
