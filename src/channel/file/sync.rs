//! The engine's locks, in one place so that a model checker can stand in for them.

pub(super) use parking_lot::{Condvar, Mutex, MutexGuard};
