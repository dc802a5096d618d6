//! Working on several files at once, since each call to HDFS mostly waits.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// Runs `work` on the items in order, on up to `threads` threads. After a failure no more are begun.
pub(super) fn try_each<T: Send, E: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let helpers = threads.min(items.len()).saturating_sub(1);
    let queue = Mutex::new(items.into_iter());
    let failed = AtomicBool::new(false);
    let next = || queue.lock().next().filter(|_| !failed.load(Ordering::Relaxed));
    let run = || {
        std::iter::from_fn(next).try_for_each(&work).inspect_err(|_| failed.store(true, Ordering::Relaxed))
    };
    std::thread::scope(|scope| {
        // Where the system refuses a thread, the others do its share.
        let spawn = |_| std::thread::Builder::new().name("hdfs-file".into()).spawn_scoped(scope, run).ok();
        let helpers: Vec<_> = (0..helpers).map_while(spawn).collect();
        helpers.into_iter().fold(run(), |result, helper| {
            result.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}
