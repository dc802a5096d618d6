//! The `spillablememory` channel: a memory channel that turns into a file channel when it is full.
//!
//! Its events are all in memory or all on disk, never some of each. A spill moves what is in memory to
//! disk, cursors included, and puts follow it there until the disk is empty again. So order is kept, and
//! no cursor on disk is ever ahead of an event that only memory holds.

mod config;
mod store;
mod take;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::config::TYPES;
use self::store::Store;
use self::take::SpillableTake;
use super::file::{self, FileChannel, MAX_TRANSACTION_BYTES, PutTransaction};
use super::memory::queue::Queue;
use super::sync::{Condvar, Mutex, MutexGuard, Timeout};
use super::{file_type, memory};
use crate::api::{Channel, ChannelError, ChannelStats, ComponentError, Cursor, CursorUpdate, Take, Ticket};
use crate::event::Batch;

#[derive(Clone)]
struct Options {
    /// Its `keep_alive` is how long a put waits for memory before it spills.
    memory: memory::Options,
    /// Its capacity is that of the whole channel, and one transaction may fill it.
    disk: file::Options,
}

impl Options {
    /// Memory never holds more than a spill can write in one transaction.
    fn fits(&self, queue: &Queue, batch: &Batch) -> bool {
        let most_bytes = self.memory.byte_capacity.min(MAX_TRANSACTION_BYTES as u64);
        queue.events() + batch.len() as u64 <= self.memory.capacity
            && queue.bytes() + batch.size() as u64 <= most_bytes
    }
}

/// A put's ticket counts the events that have entered memory, plus the disk's commits up to its last put.
/// Both only grow, and the disk is synced whenever the events change places, so the sum can be taken apart.
struct SpillableChannel {
    options: Options,
    disk: FileChannel,
    store: Mutex<Store>,
    /// How the store's queue stands. The store itself stays locked while it waits for the disk.
    in_memory: Mutex<ChannelStats>,
    arrived: Condvar,
    left: Condvar,
}

#[derive(Debug, thiserror::Error)]
#[error("its {events} events in memory could not be written to disk: {cause}")]
struct Unsaved {
    events: u64,
    cause: ChannelError,
}

impl SpillableChannel {
    fn open(options: Options) -> Result<Self, ComponentError> {
        let disk = file_type::open(options.disk.clone())?;
        let (store, in_memory) = (Mutex::new(Store::on_disk()), Mutex::default());
        Ok(Self { options, disk, store, in_memory, arrived: Condvar::default(), left: Condvar::default() })
    }

    /// Takes over what a closed channel could not write to disk.
    fn inherit(&self, previous: &Self) -> Result<(), ChannelError> {
        let mut store = self.store.lock();
        *store = previous.store.lock().copy_of_memory();
        let events = store.queue.events();
        match store.spill(&self.disk, PutTransaction::commit_regardless) {
            Err(cause) if self.disk.is_empty() => log::warn!("{}", Unsaved { events, cause }),
            Err(cause) => {
                // `previous` still has them, for the next attempt.
                *store = Store::on_disk();
                return Err(cause);
            }
            Ok(()) => {}
        }
        self.update_stats(&store);
        Ok(())
    }

    /// To be called whenever events enter or leave memory.
    fn update_stats(&self, store: &Store) {
        *self.in_memory.lock() = store.queue.stats();
    }

    fn lock(&self) -> Result<MutexGuard<'_, Store>, ChannelError> {
        let store = self.store.lock();
        self.check_open(&store).map(|()| store)
    }

    fn check_open(&self, store: &Store) -> Result<(), ChannelError> {
        // A spill that failed may have reached the disk all the same, so memory must not move on from it.
        if store.closed || self.disk.check().is_err() { Err(ChannelError::Closed) } else { Ok(()) }
    }

    /// The number behind a put's ticket, or a take's, which is the disk's own.
    fn number(&self, store: &Store, ticket: Ticket) -> Result<u64, ChannelError> {
        let issuer = self.disk.issuer();
        issuer
            .number(ticket, issuer.number(store.last_take, u64::MAX)?.max(store.queue.end() + store.last_put))
    }

    /// Brings the events to where `batch` can join them.
    fn make_room(&self, store: &mut MutexGuard<'_, Store>, batch: &Batch) -> Result<(), ChannelError> {
        let could_fit = self.options.fits(&Queue::default(), batch);
        let mut timeout =
            Timeout::new(if could_fit { self.options.memory.keep_alive } else { Duration::ZERO });
        if could_fit && !batch.is_empty() {
            store.return_to_memory(&self.disk)?;
        }
        while !store.spilled && !batch.is_empty() && !self.options.fits(&store.queue, batch) {
            if !timeout.wait(&self.left, store) {
                let spilled = store.spill(&self.disk, PutTransaction::commit);
                self.update_stats(store);
                self.left.notify_all();
                return spilled;
            }
            self.check_open(store)?;
        }
        Ok(())
    }
}

impl Channel for SpillableChannel {
    fn put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        self.options.memory.check_size(batch)?;
        let mut store = self.lock()?;
        self.make_room(&mut store, batch)?;
        if store.spilled {
            store.puts_under_way += 1;
            let ticket = MutexGuard::unlocked(&mut store, || self.disk.put_batch(batch, owner, cursors));
            store.puts_under_way -= 1;
            store.last_put = store.last_put.max(self.disk.issuer().number(ticket?, u64::MAX)?);
        } else {
            store.update_cursors(&self.disk, owner, cursors)?;
            store.queue.push(batch);
            self.update_stats(&store);
        }
        self.arrived.notify_all();
        Ok(self.disk.issuer().ticket(store.queue.end() + store.last_put))
    }

    /// Only takes are ever left in flight, and they reach the disk in order.
    fn wait(&self, ticket: Ticket) -> Result<(), ChannelError> {
        let store = self.store.lock();
        let last_take = self.number(&store, ticket).map(|_| store.last_take)?;
        drop(store);
        self.disk.wait(last_take)
    }

    fn is_safe(&self, ticket: Ticket) -> Result<bool, ChannelError> {
        let (store, issuer) = (self.store.lock(), self.disk.issuer());
        let on_disk = self.number(&store, ticket)?.saturating_sub(store.queue.low_water());
        Ok(on_disk <= store.last_put && self.disk.is_safe(issuer.ticket(on_disk))?)
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        Box::new(SpillableTake::new(self))
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        let store = self.lock()?;
        if store.owners.contains(owner) { Ok(store.cursors.of(owner)) } else { self.disk.cursors(owner) }
    }

    fn commit_cursors(&self, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        let mut store = self.lock()?;
        if store.spilled {
            self.disk.commit_cursors(owner, cursors)
        } else {
            store.update_cursors(&self.disk, owner, cursors)
        }
    }

    fn awaits_takes(&self) -> bool {
        let (held, most) = (self.in_memory.lock(), &self.options.memory);
        held.events > most.capacity / 2 || held.bytes > Some(most.byte_capacity / 2)
    }

    fn transaction_capacity(&self) -> usize {
        self.options.memory.transaction_capacity
    }

    fn stats(&self) -> ChannelStats {
        // Memory first, so that events which move to the disk meanwhile are not missed.
        let ChannelStats { events, bytes, oldest, .. } = *self.in_memory.lock();
        let disk = self.disk.stats();
        if events == 0 { disk } else { ChannelStats { events, bytes, oldest, ..disk } }
    }

    fn check(&self) -> Result<(), ChannelError> {
        self.disk.check()
    }

    fn close(&self) -> Result<(), ChannelError> {
        let mut store = self.store.lock();
        if std::mem::replace(&mut store.closed, true) {
            return Ok(());
        }
        self.arrived.notify_all();
        self.left.notify_all();
        let events = store.queue.events();
        let saved = store.spill(&self.disk, PutTransaction::commit_regardless);
        self.update_stats(&store);
        let closed = self.disk.close();
        saved.map_err(|cause| ChannelError::Unavailable(Arc::new(Unsaved { events, cause }))).and(closed)
    }
}

impl Drop for SpillableChannel {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::error!("the spillable channel did not close cleanly: {error}");
        }
    }
}
