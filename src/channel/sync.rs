//! The channels' locks, in one place so that a model checker can stand in for them.

use std::time::{Duration, Instant};

#[cfg(shuttle)]
pub(crate) use modelled::{Condvar, Mutex, MutexGuard};
#[cfg(not(shuttle))]
pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};

/// Bounds a series of waits. It runs from the first, so a caller that never waits reads no clock.
pub(crate) struct Timeout {
    length: Duration,
    start: Option<Instant>,
}

impl Timeout {
    pub fn new(length: Duration) -> Self {
        Self { length, start: None }
    }

    /// Waits for a signal, or until the time is up. Returns false, at once, if it is up already.
    pub fn wait<T>(&mut self, signal: &Condvar, guard: &mut MutexGuard<'_, T>) -> bool {
        let left = self.length.saturating_sub(self.start.get_or_insert_with(Instant::now).elapsed());
        if !left.is_zero() {
            signal.wait_for(guard, left);
        }
        !left.is_zero()
    }
}

/// Shuttle's locks, in the shape of `parking_lot`'s. `shuttle-parking_lot` has no `Condvar`.
#[cfg(shuttle)]
mod modelled {
    use std::ops::{Deref, DerefMut};
    use std::sync::PoisonError;
    use std::time::Duration;

    use shuttle::sync;

    #[derive(Debug, Default)]
    pub struct Mutex<T>(sync::Mutex<T>);

    pub struct MutexGuard<'a, T> {
        mutex: &'a Mutex<T>,
        /// `None` only while the lock is let go.
        held: Option<sync::MutexGuard<'a, T>>,
    }

    #[derive(Debug, Default)]
    pub struct Condvar(sync::Condvar);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            MutexGuard { mutex: self, held: Some(self.0.lock().unwrap_or_else(PoisonError::into_inner)) }
        }

        pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock().ok().map(|held| MutexGuard { mutex: self, held: Some(held) })
        }
    }

    impl<T> MutexGuard<'_, T> {
        pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
            guard.held = None;
            let result = work();
            *guard = guard.mutex.lock();
            result
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.held.as_ref().expect("the lock is held")
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.held.as_mut().expect("the lock is held")
        }
    }

    impl Condvar {
        pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
            guard.held =
                guard.held.take().map(|held| self.0.wait(held).unwrap_or_else(PoisonError::into_inner));
        }

        /// Never times out, so that a lost wake-up shows as a deadlock.
        pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, _: Duration) {
            self.wait(guard);
        }

        pub fn notify_one(&self) {
            self.0.notify_one();
        }

        pub fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}
