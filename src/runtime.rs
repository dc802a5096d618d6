//! The bridge from threads to tokio, for the clients and servers that are async.
//!
//! Each owner has a runtime of its own, so dropping it ends that owner's tasks and closes their sockets.
//! Tokio panics if a thread of one runtime waits for another, or drops it. Here both are safe on any thread.

use std::cell::Cell;
use std::time::Duration;
use std::{io, panic, thread};

use tokio::runtime::{Builder, Handle};
use tokio::time::error::Elapsed;

thread_local! {
    /// Whether this is a thread of one of these runtimes, where `block_in_place` is known to be allowed.
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// A tokio runtime for callers that block.
pub(crate) struct Runtime {
    /// Only `drop` takes it.
    inner: Option<tokio::runtime::Runtime>,
    /// How long a drop waits for the tasks to end. At first it does not, since a name lookup can hang.
    pub drop_timeout: Duration,
}

// Each feature uses a different part.
#[cfg_attr(not(all(feature = "network", feature = "sql")), allow(dead_code))]
impl Runtime {
    /// Its tasks run only while a caller waits, and on the caller's thread, which saves a hop for each call.
    pub fn without_threads() -> io::Result<Self> {
        Self::build(&mut Builder::new_current_thread())
    }

    /// Its tasks run all the time, on `workers` threads. Up to `max_blocking` more serve calls that block.
    pub fn with_threads(name: &str, workers: usize, max_blocking: usize) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(workers).max_blocking_threads(max_blocking);
        Self::build(builder.thread_name(name.replace('\0', "")).on_thread_start(|| IS_WORKER.set(true)))
    }

    fn build(builder: &mut Builder) -> io::Result<Self> {
        Ok(Self { inner: Some(builder.enable_all().build()?), drop_timeout: Duration::ZERO })
    }

    fn inner(&self) -> &tokio::runtime::Runtime {
        self.inner.as_ref().expect("the runtime is only taken on drop")
    }

    /// For spawning tasks.
    pub fn handle(&self) -> &Handle {
        self.inner().handle()
    }

    /// Waits for `call`, and drops it if it takes longer than `timeout`. `Duration::MAX` sets no limit.
    pub fn wait<T: Send>(
        &self,
        timeout: Duration,
        call: impl Future<Output = T> + Send,
    ) -> Result<T, Elapsed> {
        outside_tokio(|| self.inner().block_on(async { tokio::time::timeout(timeout, call).await }))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.inner.take() {
            outside_tokio(|| runtime.shutdown_timeout(self.drop_timeout));
        }
    }
}

/// Runs `work` where tokio allows it to block. Within another program's runtime, only a new thread is sure to do.
fn outside_tokio<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if IS_WORKER.get() {
        tokio::task::block_in_place(work)
    } else if Handle::try_current().is_err() {
        work()
    } else {
        thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn use_and_drop_both_kinds() {
        for runtime in [Runtime::without_threads(), Runtime::with_threads("test", 1, 1)] {
            let (mut runtime, held) = (runtime.unwrap(), Arc::new(()));
            assert_eq!(runtime.wait(Duration::MAX, runtime.handle().spawn(async { 7 })).unwrap().unwrap(), 7);
            assert!(runtime.wait(Duration::from_millis(1), std::future::pending::<()>()).is_err());
            let copy = Arc::clone(&held);
            runtime.handle().spawn(async move { (std::future::pending::<()>().await, copy) });
            runtime.drop_timeout = Duration::from_secs(60);
            drop(runtime);
            assert_eq!(Arc::strong_count(&held), 1, "the task has outlived its runtime");
        }
    }

    #[test]
    fn a_runtime_can_be_used_and_dropped_on_any_thread() {
        use_and_drop_both_kinds();
        for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            let foreign = builder.build().unwrap();
            foreign.block_on(async { use_and_drop_both_kinds() });
            foreign.block_on(foreign.spawn(async { use_and_drop_both_kinds() })).unwrap();
            tokio::task::LocalSet::new().block_on(&foreign, async { use_and_drop_both_kinds() });
        }
        let own = Runtime::with_threads("test", 1, 1).unwrap();
        own.wait(Duration::MAX, own.handle().spawn(async { use_and_drop_both_kinds() })).unwrap().unwrap();
    }
}
