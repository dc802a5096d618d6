//! A real channel whose puts, and whose takes' memory, can be seen.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use logchute::Batch;
use logchute::api::{Channel, ChannelError, ChannelStats, Cursor, CursorUpdate, Take, Ticket};

pub struct Watched {
    inner: Arc<dyn Channel>,
    on_put: Box<dyn Fn(&Batch) + Send + Sync>,
    /// The bytes of events that open takes have in memory, and the most that they have had.
    pub resident: AtomicUsize,
    pub peak: AtomicUsize,
}

impl Watched {
    pub fn new(inner: Arc<dyn Channel>, on_put: impl Fn(&Batch) + Send + Sync + 'static) -> Self {
        Self { inner, on_put: Box::new(on_put), resident: 0.into(), peak: 0.into() }
    }
}

impl Channel for Watched {
    fn put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        self.inner.put_batch(batch, owner, cursors).inspect(|_| (self.on_put)(batch))
    }

    fn is_safe(&self, ticket: Ticket) -> Result<bool, ChannelError> {
        self.inner.is_safe(ticket)
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        Box::new(WatchedTake(self.inner.start_take(), Share(self, 0)))
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        self.inner.cursors(owner)
    }

    fn transaction_capacity(&self) -> usize {
        self.inner.transaction_capacity()
    }

    fn stats(&self) -> ChannelStats {
        self.inner.stats()
    }

    fn check(&self) -> Result<(), ChannelError> {
        self.inner.check()
    }

    fn close(&self) -> Result<(), ChannelError> {
        self.inner.close()
    }
}

/// One take's part of `resident`.
struct Share<'a>(&'a Watched, usize);

impl Share<'_> {
    fn set(&mut self, bytes: usize) {
        self.0.resident.fetch_sub(std::mem::replace(&mut self.1, bytes), SeqCst);
        self.0.peak.fetch_max(self.0.resident.fetch_add(bytes, SeqCst) + bytes, SeqCst);
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

struct WatchedTake<'a>(Box<dyn Take + 'a>, Share<'a>);

impl Take for WatchedTake<'_> {
    fn fill(&mut self, events: usize, bytes: usize, timeout: Duration) -> Result<usize, ChannelError> {
        self.0.fill(events, bytes, timeout).inspect(|_| self.1.set(self.0.events().size()))
    }

    fn events(&self) -> &Batch {
        self.0.events()
    }

    fn release(&mut self) {
        self.0.release();
        self.1.set(self.0.events().size());
    }

    fn reload(&mut self) -> Result<(), ChannelError> {
        self.0.reload().inspect(|()| self.1.set(self.0.events().size()))
    }

    fn commit(self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.0.commit(owner, cursors)
    }
}
