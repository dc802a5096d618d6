//! Signs of life from within a long call, so that a slow link does not pass for a stuck sink.
//!
//! They go by thread, since the code that writes to a socket lies several libraries below its sink.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

thread_local! {
    static OF_THREAD: OnceCell<Progress> = const { OnceCell::new() };
}

/// When a sink last sent a part of a request, committed a batch, or was seen to linger. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress(Arc<Mutex<Option<Instant>>>);

impl Progress {
    /// Makes this what the current thread notes its progress in, for as long as the thread lives.
    pub(crate) fn adopt_thread(&self) {
        OF_THREAD.with(|progress| _ = progress.set(self.clone()));
    }

    pub(crate) fn last_sent(&self) -> Option<Instant> {
        *self.0.lock()
    }

    pub(crate) fn note(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    /// What the current thread notes its progress in, for a thread that works on its behalf to adopt.
    pub(crate) fn of_thread() -> Self {
        OF_THREAD.with(|progress| progress.get().cloned().unwrap_or_default())
    }
}

/// Notes that this thread has sent a part of a request.
#[cfg(feature = "network")]
pub(crate) fn note_sent() {
    OF_THREAD.with(|progress| progress.get().map(Progress::note));
}
