//! The threads that work on files, since each call to a store mostly waits, and their file descriptors.

use parking_lot::Mutex;

use crate::api::progress::Progress;
use crate::api::{DescriptorPermit, DescriptorShare};

/// Holds one descriptor for each thread, and one for each file that stays open.
#[derive(Default)]
pub(super) struct Workers {
    /// A sink that needs only one descriptor takes no share of the agent's.
    share: Option<DescriptorShare>,
    permits: Vec<DescriptorPermit>,
    most_threads: usize,
    files_hold_descriptors: bool,
}

impl Workers {
    pub fn new(most_threads: usize, files_hold_descriptors: bool) -> Self {
        let share = (most_threads > 1 || files_hold_descriptors).then(DescriptorShare::join);
        Self { share, permits: Vec::new(), most_threads, files_hold_descriptors }
    }

    fn threads(&self) -> usize {
        self.share.as_ref().map_or(1, |share| self.most_threads.min(share.guaranteed() / 2).max(1))
    }

    /// Claims descriptors for `files` in use, gives back the rest, and says how many may stay in use.
    pub fn reserve(&mut self, files: usize) -> usize {
        let Some(share) = &self.share else { return files };
        let threads = self.threads();
        let needed = threads + if self.files_hold_descriptors { files } else { 0 };
        self.permits.truncate(needed);
        self.permits.extend(std::iter::from_fn(|| share.try_acquire()).take(needed - self.permits.len()));
        if self.files_hold_descriptors { self.permits.len().saturating_sub(threads) } else { files }
    }

    /// Runs `work` on the items in order, several at once. After a failure no more are begun.
    pub fn try_each<T: Send, E: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let helpers = self.threads().min(items.len()).saturating_sub(1);
        let (queue, progress) = (Mutex::new(items.into_iter()), &Progress::of_thread());
        let discard_rest = |_: &E| *queue.lock() = Vec::new().into_iter();
        let run = || std::iter::from_fn(|| queue.lock().next()).try_for_each(&work).inspect_err(discard_rest);
        std::thread::scope(|scope| {
            // Where the system refuses a thread, the others do its share.
            let help = || {
                progress.adopt_thread();
                run()
            };
            let spawn =
                |_| std::thread::Builder::new().name("sink-file".into()).spawn_scoped(scope, help).ok();
            let helpers: Vec<_> = (0..helpers).map_while(spawn).collect();
            helpers.into_iter().fold(run(), |result, helper| {
                result.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })
    }
}
