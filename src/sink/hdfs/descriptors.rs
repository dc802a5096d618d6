//! The sink's part of the agent's file descriptors.

use crate::api::{DescriptorPermit, DescriptorShare};

/// One descriptor for each thread that works on a file, and one for each file that stays open.
pub(super) struct Descriptors {
    share: DescriptorShare,
    permits: Vec<DescriptorPermit>,
    most_threads: usize,
}

impl Descriptors {
    pub fn new(most_threads: usize) -> Self {
        Self { share: DescriptorShare::join(), permits: Vec::new(), most_threads }
    }

    /// How many files may be worked on at once.
    pub fn threads(&self) -> usize {
        self.most_threads.min(self.share.guaranteed() / 2).max(1)
    }

    /// Claims descriptors for `files` that stay open, gives back the rest, and says for how many it has them.
    pub fn reserve(&mut self, files: usize) -> usize {
        let threads = self.threads();
        self.permits.truncate(threads + files);
        let missing = threads + files - self.permits.len();
        self.permits.extend(std::iter::from_fn(|| self.share.try_acquire()).take(missing));
        self.permits.len().saturating_sub(threads)
    }
}
