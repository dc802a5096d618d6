//! An open channel, and its transactions.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Plan;
use super::backlog::Backlog;
use super::takers::Takers;
use super::window::Record;
use crate::api::{
    Channel, ChannelError, ChannelStats, ComponentError, Cursor, CursorUpdate, Fate, Limit, Take, Ticket,
    check_event_size,
};
use crate::channel::file::{FileChannel, Options};
use crate::event::Batch;
use crate::kafka::{Error, Publisher, Route};

/// A waker wakes one thread, so the others look again this often.
const RECHECK: Duration = Duration::from_millis(50);

pub(super) struct KafkaChannel {
    plan: Plan,
    /// Cursors, and the events that Kafka will never take.
    local: FileChannel,
    /// Made by the first put, so that an agent that only takes needs no right to write.
    publisher: Mutex<Option<Arc<Publisher>>>,
    /// Made by the first take, so that an agent that only puts is given no partitions.
    takers: Mutex<Option<Takers>>,
    backlog: Backlog,
    closed: AtomicBool,
    failure: Mutex<Option<ChannelError>>,
}

impl KafkaChannel {
    pub fn open(plan: Plan) -> Result<Self, ComponentError> {
        let mut options = Options::new(&plan.state_dir);
        options.fs = Arc::clone(&plan.env.fs);
        options.transaction_capacity = plan.transaction_capacity;
        let local = FileChannel::open_with(options).map_err(|error| {
            ComponentError::setup(format!("{error} (this is the Kafka channel's `stateDir`)"))
        })?;
        let (publisher, takers, backlog, closed, failure) = Default::default();
        Ok(Self { plan, local, publisher, takers, backlog, closed, failure })
    }

    fn ensure_open(&self) -> Result<(), ChannelError> {
        if self.closed.load(Ordering::SeqCst) { Err(ChannelError::Closed) } else { Ok(()) }
    }

    /// Has the channel opened again.
    fn fail(&self, error: impl std::error::Error + Send + Sync + 'static) -> ChannelError {
        self.failure.lock().get_or_insert(ChannelError::Unavailable(Arc::new(error))).clone()
    }

    fn publisher(&self) -> Result<Arc<Publisher>, ChannelError> {
        let mut publisher = self.publisher.lock();
        self.ensure_open()?;
        if let Some(publisher) = &*publisher {
            return Ok(Arc::clone(publisher));
        }
        let made = Publisher::new(&self.plan.producer, self.plan.layout.clone());
        Ok(Arc::clone(publisher.insert(Arc::new(made.map_err(|error| self.fail(error))?))))
    }

    /// Returns the events that Kafka refuses for good.
    fn publish(&self, batch: &Batch) -> Result<Batch, ChannelError> {
        let (publisher, started) = (self.publisher()?, Instant::now());
        let route = |index| Route { index, topic: Cow::Borrowed(&*self.plan.topic), own_topic: false };
        let outcome = publisher.publish(batch, (0..batch.len()).map(route));
        self.plan.env.counters.named("KafkaEventSendTimer").add(started.elapsed().as_millis() as u64);
        if let Some(outage) = outcome.outage {
            publisher.check().unwrap_or_else(|fatal| drop(self.fail(fatal)));
            return Err(ChannelError::Unknown(Arc::new(outage)));
        }
        if let Some((_, reason)) = outcome.rejected.first() {
            let (name, count, dir) =
                (&self.plan.env.name, outcome.rejected.len(), self.plan.state_dir.display());
            log::error!("channel {name}: setting {count} events aside in {dir}; the first because {reason}");
        }
        Ok(outcome.rejected.iter().filter_map(|(index, _)| batch.get(*index)).collect())
    }

    /// Moves what is ready to a take, within its limits.
    fn read(
        &self,
        take: &mut KafkaTake<'_>,
        max_events: usize,
        max_bytes: usize,
    ) -> Result<usize, ChannelError> {
        let mut takers = self.takers.lock();
        // Reading on after an error could pass records by.
        self.ensure_open().and_then(|()| self.failure.lock().clone().map_or(Ok(()), Err))?;
        let takers = match &mut *takers {
            Some(takers) => takers,
            none => none.insert(Takers::join(&self.plan).map_err(|error| self.fail(error))?),
        };
        let (mut count, mut bytes) = (0, 0);
        while count < max_events && (count == 0 || bytes < max_bytes) {
            let Some(record) = takers.next().map_err(|error: Error| self.fail(error))? else { break };
            (count, bytes) = (count + 1, bytes + record.event.view().size());
            take.events.push(&record.event);
            take.records.push(record);
        }
        if count == 0 {
            takers.commit(false);
        }
        Ok(count)
    }
}

impl Channel for KafkaChannel {
    fn put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        self.ensure_open()?;
        let (count, capacity) = (batch.len() as u64, self.plan.transaction_capacity as u64);
        Limit::check("events in a transaction", count, capacity, "raise `transactionCapacity`")?;
        batch.iter().try_for_each(check_event_size)?;
        let refused = if batch.is_empty() { Batch::new() } else { self.publish(batch)? };
        let stored = match refused.is_empty() {
            true => self.commit_cursors(owner, cursors),
            false => self.local.put_batch(&refused, owner, cursors).map(drop),
        };
        // Kafka has the events by now, so this is no refusal.
        stored.map_err(|error| ChannelError::Unknown(Arc::new(error)))?;
        if !refused.is_empty() {
            self.plan.env.counters.fate(Fate::DeadLettered, "rejected").add(refused.len() as u64);
        }
        Ok(Ticket::default())
    }

    /// Offsets that cannot be committed now are committed later: the takes stand either way.
    fn wait(&self, _: Ticket) -> Result<(), ChannelError> {
        if let Some(takers) = &mut *self.takers.lock() {
            takers.commit(false);
        }
        Ok(())
    }

    fn is_safe(&self, _: Ticket) -> Result<bool, ChannelError> {
        Ok(true)
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        Box::new(KafkaTake { channel: self, events: Batch::new(), records: Vec::new() })
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        Channel::cursors(&self.local, owner)
    }

    fn commit_cursors(&self, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.ensure_open()?;
        if cursors.is_empty() { Ok(()) } else { self.local.commit_cursors(owner, cursors) }
    }

    fn transaction_capacity(&self) -> usize {
        self.plan.transaction_capacity
    }

    fn stats(&self) -> ChannelStats {
        ChannelStats { events: self.backlog.records(&self.plan), ..ChannelStats::default() }
    }

    fn check(&self) -> Result<(), ChannelError> {
        self.ensure_open()?;
        self.failure.lock().clone().map_or_else(|| Channel::check(&self.local), Err)
    }

    fn close(&self) -> Result<(), ChannelError> {
        self.closed.store(true, Ordering::SeqCst);
        self.publisher.lock().take().inspect(|publisher| publisher.give_up());
        if let Some(mut takers) = self.takers.lock().take() {
            takers.commit(true);
        }
        Channel::close(&self.local)
    }
}

struct KafkaTake<'a> {
    channel: &'a KafkaChannel,
    events: Batch,
    records: Vec<Record>,
}

impl Take for KafkaTake<'_> {
    fn fill(
        &mut self,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        let (channel, started) = (self.channel, Instant::now());
        let room = max_events.min(channel.plan.transaction_capacity - self.events.len());
        loop {
            let count = channel.read(self, room, max_bytes)?;
            let left = timeout.saturating_sub(started.elapsed());
            if count > 0 || room == 0 || left.is_zero() {
                return Ok(count);
            }
            channel.plan.env.waker.wait(left.min(RECHECK));
        }
    }

    fn events(&self) -> &Batch {
        &self.events
    }

    fn commit(self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        let channel = self.channel;
        channel.wait(self.start_commit(owner, cursors)?)
    }

    fn start_commit(
        mut self: Box<Self>,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        self.channel.commit_cursors(owner, cursors)?;
        if let Some(takers) = &mut *self.channel.takers.lock() {
            self.records.drain(..).for_each(|record| takers.window.deliver(&record));
        }
        Ok(Ticket::default())
    }
}

impl Drop for KafkaTake<'_> {
    fn drop(&mut self) {
        if !self.records.is_empty()
            && let Some(takers) = &mut *self.channel.takers.lock()
        {
            self.records.drain(..).for_each(|record| takers.window.roll_back(record));
            self.channel.plan.env.waker.wake();
        }
    }
}
