//! A component's panic is a failure of that component alone.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::api::ComponentError;

/// Turns a component's panic into a failure like any other.
pub(super) fn catch_panic<T>(call: impl FnOnce() -> Result<T, ComponentError>) -> Result<T, ComponentError> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        Err(ComponentError::outage(format!(
            "it panicked, which is a bug: {}",
            crate::api::panic_message(panic)
        )))
    })
}
