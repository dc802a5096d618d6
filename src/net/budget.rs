//! The memory that a server's connections share.
//!
//! Nobody waits for memory that depends on another sender's pace. So it has two parts:
//!
//! - Three quarters are for requests that are still arriving. One that finds no room there goes on in the
//!   [overflow file](super::overflow).
//! - One quarter is for whole requests that come back from that file. They wait their turn, but only for puts.
//!
//! If the file cannot be used, all of the first part could end up in halves of requests. One connection at a
//! time may then overdraw it, up to the size of a request, and so always finishes.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Its semaphores are never closed, so no wait for one fails.
#[derive(Debug)]
pub(super) struct Budget {
    arriving: Pool,
    loading: Pool,
    overdraft: Arc<Semaphore>,
    /// Each connection that waits for the overdraft holds a clone.
    overdraft_waiters: Arc<()>,
}

#[derive(Debug)]
struct Pool {
    free_kib: Arc<Semaphore>,
    total_kib: u32,
}

/// One connection's part. Dropping it gives it back.
#[derive(Debug, Default)]
pub(super) struct Lease {
    arriving: Vec<OwnedSemaphorePermit>,
    loaded: Option<OwnedSemaphorePermit>,
    pub overdraft: Option<OwnedSemaphorePermit>,
}

impl Pool {
    fn new(bytes: usize) -> Self {
        let total_kib = kibibytes(bytes).max(1);
        Self { free_kib: Arc::new(Semaphore::new(total_kib as usize)), total_kib }
    }
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self {
            arriving: Pool::new(bytes - bytes / 4),
            loading: Pool::new(bytes / 4),
            overdraft: Arc::new(Semaphore::new(1)),
            overdraft_waiters: Arc::default(),
        }
    }

    /// Whether a request can go on neither in memory nor in the file.
    pub fn is_exhausted(&self) -> bool {
        Arc::strong_count(&self.overdraft_waiters) > 1
    }

    /// Whether those whose senders pause should make room.
    pub fn is_tight(&self) -> bool {
        self.arriving.free_kib.available_permits() < self.arriving.total_kib as usize / 4
    }

    /// Adds to the lease of a request that is arriving, if there is room.
    pub fn try_extend(&self, lease: &mut Lease, bytes: usize) -> bool {
        let permit = Arc::clone(&self.arriving.free_kib).try_acquire_many_owned(kibibytes(bytes));
        lease.overdraft.is_some() || permit.map(|permit| lease.arriving.push(permit)).is_ok()
    }

    /// Waits for room to load a request. One that is larger than all of that room is loaded alone.
    pub async fn load(&self, lease: &mut Lease, bytes: usize) {
        if lease.overdraft.is_none() {
            let Pool { free_kib, total_kib } = &self.loading;
            lease.loaded = None;
            lease.loaded =
                Arc::clone(free_kib).acquire_many_owned(kibibytes(bytes).min(*total_kib)).await.ok();
        }
    }

    /// Waits for leave to exceed the budget.
    pub async fn overdraft(&self) -> Option<OwnedSemaphorePermit> {
        let _waiting = Arc::clone(&self.overdraft_waiters);
        Arc::clone(&self.overdraft).acquire_owned().await.ok()
    }
}

impl Lease {
    pub fn is_empty(&self) -> bool {
        self.arriving.is_empty() && !self.is_loaded() && !self.is_overdrawn()
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.is_some()
    }

    pub fn is_overdrawn(&self) -> bool {
        self.overdraft.is_some()
    }
}

fn kibibytes(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}
