//! A panic under the engine stops the channel, as a failed write does, so that nobody waits for the
//! thread that had it. The locks know no poison, so it is caught before the lock on what it changes is let go.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::shared::{Engine, Log};
use super::sync::MutexGuard;
use crate::api::ChannelError;

#[derive(Debug, thiserror::Error)]
#[error("a bug made the file channel panic, which is worth reporting: {0}")]
struct Panic(String);

impl Panic {
    #[cold]
    fn of(payload: &(dyn Any + Send)) -> Self {
        let text =
            payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        Self(text.unwrap_or("no message").to_owned())
    }
}

impl Engine {
    /// For work that begins and ends with the log unlocked.
    #[inline]
    pub fn catch<T>(&self, work: impl FnOnce() -> Result<T, ChannelError>) -> Result<T, ChannelError> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
            Err(ChannelError::Unavailable(self.fail(&mut self.log.lock(), Panic::of(&*payload))))
        })
    }

    /// For work on the locked log. Nobody else gets to see, or write, a transaction that it left half done.
    #[inline]
    pub fn catch_locked<'l, T>(
        &self,
        log: &mut MutexGuard<'l, Log>,
        work: impl FnOnce(&mut MutexGuard<'l, Log>) -> Result<T, ChannelError>,
    ) -> Result<T, ChannelError> {
        catch_unwind(AssertUnwindSafe(|| work(log)))
            .unwrap_or_else(|payload| Err(ChannelError::Unknown(self.fail(log, Panic::of(&*payload)))))
    }
}
