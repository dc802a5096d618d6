//! The memory that a server's connections share.
//!
//! Requests grow as their bytes arrive, so all of the budget could end up in halves of requests. One
//! connection at a time may therefore overdraw it, up to the size of a request, and so always finishes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Debug)]
pub(super) struct Budget {
    kibibytes: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
    waiting: AtomicUsize,
}

/// One connection's part. Dropping it gives it back.
#[derive(Debug, Default)]
pub(super) struct Lease {
    kibibytes: Vec<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self {
            kibibytes: Arc::new(Semaphore::new(kibibytes(bytes) as usize)),
            overdraft: Arc::new(Semaphore::new(1)),
            waiting: AtomicUsize::new(0),
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// Adds to the lease if that needs no wait.
    pub fn try_extend(&self, lease: &mut Lease, bytes: usize) -> bool {
        let permit = Arc::clone(&self.kibibytes).try_acquire_many_owned(kibibytes(bytes));
        permit.map(|permit| lease.kibibytes.push(permit)).is_ok()
    }

    pub async fn extend(&self, lease: &mut Lease, bytes: usize) {
        if lease.is_overdrawn() || self.try_extend(lease, bytes) {
            return;
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        // The semaphores are never closed, so neither fails.
        tokio::select! {
            biased;
            permit = Arc::clone(&self.kibibytes).acquire_many_owned(kibibytes(bytes)) => lease.kibibytes.extend(permit),
            permit = Arc::clone(&self.overdraft).acquire_owned() => lease.overdraft = permit.ok(),
        }
    }
}

impl Lease {
    pub fn is_empty(&self) -> bool {
        self.kibibytes.is_empty() && !self.is_overdrawn()
    }

    pub fn is_overdrawn(&self) -> bool {
        self.overdraft.is_some()
    }
}

fn kibibytes(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}
