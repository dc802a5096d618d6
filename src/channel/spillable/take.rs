//! A take that follows its events from memory to disk.

use std::sync::Arc;
use std::time::Duration;

use super::SpillableChannel;
use super::store::Store;
use crate::api::{Channel, ChannelError, CursorUpdate, Take, Ticket};
use crate::channel::file::TakeTransaction;
use crate::channel::memory::queue::Holder;
use crate::channel::sync::{MutexGuard, Timeout};
use crate::event::{Batch, EventRef};

pub(super) struct SpillableTake<'c> {
    channel: &'c SpillableChannel,
    /// Set while it has events from memory that it has not followed to the disk.
    in_memory: Option<Holder>,
    on_disk: TakeTransaction<'c>,
    events: Batch,
    released: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the take was rolled back while its events moved to disk; they will come again")]
struct RolledBack;

impl<'c> SpillableTake<'c> {
    pub fn new(channel: &'c SpillableChannel) -> Self {
        let on_disk = channel.disk.begin_take();
        Self { channel, in_memory: None, on_disk, events: Batch::new(), released: false }
    }

    /// Catches up with a spill.
    fn follow(&mut self, store: &mut Store) -> Result<(), ChannelError> {
        if let Some(holder) = self.in_memory.filter(|holder| !store.queue.is_held_by(*holder)) {
            let held =
                store.moved.remove(&holder).ok_or_else(|| ChannelError::Unavailable(Arc::new(RolledBack)))?;
            self.on_disk = self.channel.disk.resume_take(held);
            self.in_memory = None;
        }
        Ok(())
    }

    /// What `events` holds copies of. After [`follow`](Self::follow), it is all in memory or all on disk.
    fn originals<'a>(&'a self, store: &'a Store) -> impl Iterator<Item = EventRef<'a>> {
        store.queue.held_by(self.in_memory).chain(self.on_disk.events().iter())
    }

    fn take_ready(
        &mut self,
        store: &mut Store,
        max_events: usize,
        max_bytes: usize,
    ) -> Result<usize, ChannelError> {
        self.follow(store)?;
        if store.spilled {
            let before = self.on_disk.events().len();
            let outcome = self.on_disk.fill(max_events, max_bytes, Duration::ZERO);
            // Also after an error, since a commit removes whatever is held.
            self.on_disk.events().iter().skip(before).for_each(|event| self.events.push(event));
            return outcome;
        }
        let holder = self.in_memory.unwrap_or_else(|| store.queue.new_holder());
        let taken = store.queue.take(holder, max_events, max_bytes, &mut self.events);
        self.in_memory = (!self.events.is_empty()).then_some(holder);
        Ok(taken)
    }

    fn detach_disk_take(&mut self) -> Box<TakeTransaction<'c>> {
        Box::new(std::mem::replace(&mut self.on_disk, self.channel.disk.begin_take()))
    }
}

impl Take for SpillableTake<'_> {
    fn fill(
        &mut self,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        self.reload()?;
        let channel = self.channel;
        let max_events = max_events.min(channel.options.memory.transaction_capacity - self.events.len());
        let mut timeout = Timeout::new(timeout);
        let mut store = channel.lock()?;
        loop {
            let taken = self.take_ready(&mut store, max_events, max_bytes)?;
            if taken > 0 || max_events == 0 || !timeout.wait(&channel.arrived, &mut store) {
                return Ok(taken);
            }
            channel.check_open(&store)?;
        }
    }

    fn events(&self) -> &Batch {
        &self.events
    }

    fn release(&mut self) {
        let mut store = self.channel.store.lock();
        // Events that were taken out of order would come back in another.
        if self.follow(&mut store).is_ok() && self.originals(&store).eq(self.events.iter()) {
            (self.events, self.released) = (Batch::new(), true);
            self.on_disk.release();
        }
    }

    fn reload(&mut self) -> Result<(), ChannelError> {
        if self.released {
            self.on_disk.reload()?;
            let mut store = self.channel.lock()?;
            self.follow(&mut store)?;
            (self.events, self.released) = (self.originals(&store).collect(), false);
        }
        Ok(())
    }

    fn commit(self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        let disk = &self.channel.disk;
        disk.wait(self.start_commit(owner, cursors)?)
    }

    /// Returns the disk's ticket, if the disk has a part in it.
    fn start_commit(
        mut self: Box<Self>,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        let channel = self.channel;
        let mut store = channel.lock()?;
        self.follow(&mut store)?;
        if store.spilled {
            let ticket =
                MutexGuard::unlocked(&mut store, || self.detach_disk_take().start_commit(owner, cursors))?;
            store.last_take = store.last_take.max(ticket);
            self.events.clear();
            return Ok(ticket);
        }
        store.update_cursors(&channel.disk, owner, cursors)?;
        self.in_memory.take().into_iter().for_each(|holder| store.queue.commit(holder));
        self.events.clear();
        channel.update_stats(&store);
        channel.left.notify_all();
        Ok(Ticket::default())
    }
}

impl Drop for SpillableTake<'_> {
    fn drop(&mut self) {
        if self.events.is_empty() && !self.released {
            return;
        }
        let mut store = self.channel.store.lock();
        if self.follow(&mut store).is_ok() {
            self.in_memory.into_iter().for_each(|holder| store.queue.roll_back(holder));
            drop(self.detach_disk_take());
        }
        self.channel.arrived.notify_all();
    }
}
