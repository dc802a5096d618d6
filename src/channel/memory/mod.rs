//! The `memory` channel.

pub(super) mod config;
pub(super) mod queue;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(super) use self::config::TYPES;
use self::queue::{Holder, Queue};
use super::file::Cursors;
use super::sync::{Condvar, Mutex, MutexGuard, Timeout};
use crate::api::{
    Channel, ChannelError, ChannelFactory, ChannelStats, Cursor, CursorUpdate, Full, Limit, Take, Ticket,
    TicketIssuer, check_event_size,
};
use crate::event::Batch;

/// A put that waits for less might give up before a lingering batch has made room.
const MIN_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// The limits of a [`MemoryChannel`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The most events, counting those in open takes.
    pub capacity: u64,
    /// The most events in one transaction. It is never more than `capacity`.
    pub transaction_capacity: usize,
    /// The most bytes of headers and bodies. An empty channel accepts a larger batch, rather than never.
    pub byte_capacity: u64,
    /// How long a put waits for room.
    pub keep_alive: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let keep_alive = Duration::from_secs(3);
        Self { capacity: 100, transaction_capacity: 100, byte_capacity: 256 << 20, keep_alive }
    }
}

impl Options {
    /// Refuses a batch for which waiting would not help.
    pub(super) fn check_size(&self, batch: &Batch) -> Result<(), Limit> {
        let advice = "send smaller batches, or raise `transactionCapacity`";
        Limit::check(
            "events in a transaction",
            batch.len() as u64,
            self.transaction_capacity as u64,
            advice,
        )?;
        batch.iter().try_for_each(check_event_size)
    }

    fn check_room(&self, queue: &Queue, batch: &Batch) -> Result<(), Full> {
        if batch.is_empty() || queue.events() == 0 {
            Ok(())
        } else if queue.events() + batch.len() as u64 > self.capacity {
            Err(Full::Events { capacity: self.capacity })
        } else if queue.bytes() + batch.size() as u64 > self.byte_capacity {
            Err(Full::Bytes { capacity: self.byte_capacity })
        } else {
            Ok(())
        }
    }
}

/// A transactional queue in memory.
///
/// A put is [safe](Channel::is_safe) once all its events, and all earlier ones, have been taken and
/// committed. So a source that can read again loses nothing when the process dies.
///
/// ```
/// use logchute::api::Channel;
/// use logchute::channel::memory::{MemoryChannel, Options};
/// use logchute::{Batch, Event};
///
/// let channel = MemoryChannel::new(Options::default());
/// let ticket = channel.put_batch(&Batch::from_iter([&Event::new("hello")]), "", &[])?;
/// let mut take = channel.start_take();
/// assert_eq!(take.fill(10, usize::MAX, std::time::Duration::ZERO)?, 1);
/// take.commit("", &[])?;
/// assert!(channel.is_safe(ticket)?);
/// # Ok::<(), logchute::api::ChannelError>(())
/// ```
pub struct MemoryChannel {
    shared: Arc<Shared>,
    options: Options,
    closed: AtomicBool,
}

/// What a reopened channel inherits.
#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    arrived: Condvar,
    left: Condvar,
    issuer: TicketIssuer,
}

#[derive(Default)]
struct State {
    waiting_puts: usize,
    queue: Queue,
    cursors: Cursors,
}

impl MemoryChannel {
    /// An empty channel.
    pub fn new(options: Options) -> Self {
        Self::over(Arc::default(), options)
    }

    fn over(shared: Arc<Shared>, mut options: Options) -> Self {
        options.transaction_capacity = options.transaction_capacity();
        Self { shared, options, closed: AtomicBool::new(false) }
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>, ChannelError> {
        let state = self.shared.state.lock();
        self.check().map(|()| state)
    }
}

impl Channel for MemoryChannel {
    fn put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        self.options.check_size(batch)?;
        let mut timeout = Timeout::new(self.options.keep_alive);
        let mut state = self.lock()?;
        while let Err(full) = self.options.check_room(&state.queue, batch) {
            state.waiting_puts += 1;
            self.shared.arrived.notify_all();
            let has_waited = timeout.wait(&self.shared.left, &mut state);
            state.waiting_puts -= 1;
            if !has_waited {
                return Err(full.into());
            }
            self.check()?;
        }
        state.queue.push(batch);
        cursors.iter().for_each(|update| state.cursors.update(owner.to_owned(), update.clone()));
        self.shared.arrived.notify_all();
        Ok(self.shared.issuer.ticket(state.queue.end()))
    }

    fn wait(&self, ticket: Ticket) -> Result<(), ChannelError> {
        self.is_safe(ticket).map(drop)
    }

    fn is_safe(&self, ticket: Ticket) -> Result<bool, ChannelError> {
        let queue = &self.shared.state.lock().queue;
        Ok(self.shared.issuer.number(ticket, queue.end())? <= queue.low_water())
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        Box::new(MemoryTake { channel: self, holder: None, events: Batch::new(), released: false })
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        Ok(self.lock()?.cursors.of(owner))
    }

    fn awaits_takes(&self) -> bool {
        let state = self.shared.state.lock();
        state.waiting_puts > 0 || state.queue.bytes() > self.options.byte_capacity / 2
    }

    fn linger_margin(&self) -> usize {
        if self.options.keep_alive < MIN_KEEP_ALIVE { self.transaction_capacity() } else { 0 }
    }

    fn transaction_capacity(&self) -> usize {
        self.options.transaction_capacity
    }

    fn stats(&self) -> ChannelStats {
        ChannelStats { capacity: Some(self.options.capacity), ..self.shared.state.lock().queue.stats() }
    }

    fn check(&self) -> Result<(), ChannelError> {
        if self.closed.load(Ordering::Relaxed) { Err(ChannelError::Closed) } else { Ok(()) }
    }

    fn close(&self) -> Result<(), ChannelError> {
        // Under the lock, so that nobody starts to wait between the flag and the signals.
        let _state = self.shared.state.lock();
        self.closed.store(true, Ordering::Relaxed);
        self.shared.arrived.notify_all();
        self.shared.left.notify_all();
        Ok(())
    }
}

struct MemoryTake<'c> {
    channel: &'c MemoryChannel,
    holder: Option<Holder>,
    events: Batch,
    released: bool,
}

impl Take for MemoryTake<'_> {
    fn fill(
        &mut self,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        self.reload()?;
        let max_events = max_events.min(self.channel.transaction_capacity() - self.events.len());
        let mut timeout = Timeout::new(timeout);
        let mut state = self.channel.lock()?;
        let holder = *self.holder.get_or_insert_with(|| state.queue.new_holder());
        loop {
            let taken = state.queue.take(holder, max_events, max_bytes, &mut self.events);
            // A put may be waiting for the room that this take holds.
            let is_in_the_way = state.waiting_puts > 0 && !self.events.is_empty();
            if taken > 0
                || max_events == 0
                || is_in_the_way
                || !timeout.wait(&self.channel.shared.arrived, &mut state)
            {
                return Ok(taken);
            }
            self.channel.check()?;
        }
    }

    fn events(&self) -> &Batch {
        &self.events
    }

    fn release(&mut self) {
        // Events that were taken out of order would come back in another.
        if self.channel.shared.state.lock().queue.held_by(self.holder).eq(self.events.iter()) {
            (self.events, self.released) = (Batch::new(), true);
        }
    }

    fn reload(&mut self) -> Result<(), ChannelError> {
        if self.released {
            self.events = self.channel.lock()?.queue.held_by(self.holder).collect();
            self.released = false;
        }
        Ok(())
    }

    fn commit(mut self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        let mut state = self.channel.lock()?;
        cursors.iter().for_each(|update| state.cursors.update(owner.to_owned(), update.clone()));
        if let Some(holder) = self.holder.take() {
            state.queue.commit(holder);
            self.channel.shared.left.notify_all();
        }
        Ok(())
    }
}

impl Drop for MemoryTake<'_> {
    fn drop(&mut self) {
        if let Some(holder) = self.holder.filter(|_| self.released || !self.events.is_empty()) {
            self.channel.shared.state.lock().queue.roll_back(holder);
            self.channel.shared.arrived.notify_all();
        }
    }
}
