//! An open channel, and its transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ChannelConfig;
use super::consumer::{DeliveredOffsets, SharedConsumer};
use super::put_health::PutHealth;
use super::window::Record;
use crate::api::{
    Channel, ChannelError, ChannelStats, ComponentError, Cursor, CursorUpdate, Fate, Limit, Take, Ticket,
    check_event_size,
};
use crate::channel::file::{FileChannel, Options};
use crate::event::Batch;
use crate::kafka::{ClusterWatcher, Error, Publisher, Route};

/// A waker wakes one thread, so the others look again this often.
const RECHECK: Duration = Duration::from_millis(50);

type Lazy<T> = Mutex<Option<Arc<T>>>;

pub(super) struct KafkaChannel {
    config: ChannelConfig,
    /// Cursors, and the events that Kafka will never take.
    local: Arc<FileChannel>,
    /// Made by the first put, so that an agent that only takes needs no right to write.
    publisher: Lazy<Publisher>,
    puts: Mutex<PutHealth>,
    consumer: Mutex<SharedConsumer>,
    /// Apart from the consumer, whose lock may be held while a broker is awaited.
    delivered_offsets: DeliveredOffsets,
    /// Made when it is first needed, which for an agent that only puts may be never.
    watcher: Lazy<ClusterWatcher>,
    closed: AtomicBool,
}

impl KafkaChannel {
    pub fn open(config: ChannelConfig) -> Result<Self, ComponentError> {
        let mut options = Options::new(&config.state_dir);
        options.fs = Arc::clone(&config.env.fs);
        options.transaction_capacity = config.transaction_capacity;
        let local = Arc::new(FileChannel::open_with(options).map_err(|error| {
            ComponentError::setup(format!("{error} (this is the Kafka channel's `stateDir`)"))
        })?);
        let consumer = SharedConsumer::new(config.clone(), Arc::clone(&local));
        let (delivered_offsets, consumer) = (Arc::clone(&consumer.delivered_offsets), Mutex::new(consumer));
        let (publisher, puts, watcher, closed) = Default::default();
        Ok(Self { config, local, publisher, puts, consumer, delivered_offsets, watcher, closed })
    }

    fn ensure_open(&self) -> Result<(), ChannelError> {
        if self.closed.load(Ordering::SeqCst) { Err(ChannelError::Closed) } else { Ok(()) }
    }

    /// The client in `slot`, which is made if need be, unless the channel has closed.
    fn client<T>(&self, slot: &Lazy<T>, make: impl Fn() -> Result<T, Error>) -> Result<Arc<T>, ChannelError> {
        let mut slot = slot.lock();
        self.ensure_open()?;
        let client = slot.take().map_or_else(|| make().map(Arc::new), Ok)?;
        Ok(Arc::clone(slot.insert(client)))
    }

    fn watcher(&self) -> Result<Arc<ClusterWatcher>, ChannelError> {
        self.client(&self.watcher, || ClusterWatcher::start(&self.config.consumer, Some(&self.config.topic)))
    }

    /// Returns the events that Kafka refuses for good.
    fn publish(&self, batch: &Batch) -> Result<Batch, ChannelError> {
        let ChannelConfig { producer, layout, topic, env, state_dir, .. } = &self.config;
        self.puts.lock().begin();
        let publisher = self.client(&self.publisher, || Publisher::new(producer, layout.clone()));
        let publisher = publisher.inspect_err(|error| self.puts.lock().end(Some(error)))?;
        let routes = (0..batch.len()).map(|index| Route { index, topic: topic.into(), own_topic: false });
        let started = Instant::now();
        let outcome = publisher.publish(batch, routes);
        env.counters.named("KafkaEventSendTimer").add(started.elapsed().as_millis() as u64);
        self.puts.lock().end(outcome.outage.as_ref());
        if let Some(outage) = outcome.outage {
            return Err(ChannelError::Unknown(Arc::new(outage)));
        }
        if let Some((_, reason)) = outcome.rejected.first() {
            let (name, count, dir) = (&env.name, outcome.rejected.len(), state_dir.display());
            log::error!("channel {name}: setting {count} events aside in {dir}; the first because {reason}");
        }
        Ok(outcome.rejected.iter().filter_map(|(index, _)| batch.get(*index)).collect())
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
        let (count, capacity) = (batch.len() as u64, self.config.transaction_capacity as u64);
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
            self.config.env.counters.fate(Fate::DeadLettered, "rejected").add(refused.len() as u64);
        }
        Ok(Ticket::default())
    }

    /// Offsets that cannot be committed now are committed later: the takes stand either way.
    fn wait(&self, ticket: Ticket) -> Result<(), ChannelError> {
        self.is_safe(ticket)?;
        self.consumer.lock().commit(false);
        Ok(())
    }

    /// A put is safe once it returns, so the default is the only ticket that this channel issues.
    fn is_safe(&self, ticket: Ticket) -> Result<bool, ChannelError> {
        if ticket == Ticket::default() { Ok(true) } else { Err(ChannelError::Closed) }
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        Box::new(KafkaTake { channel: self, events: Batch::new(), records: Vec::new() })
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        Channel::cursors(&*self.local, owner)
    }

    fn commit_cursors(&self, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.ensure_open()?;
        if cursors.is_empty() { Ok(()) } else { self.local.commit_cursors(owner, cursors) }
    }

    fn awaits_takes(&self) -> bool {
        self.consumer.lock().is_handing_over()
    }

    fn transaction_capacity(&self) -> usize {
        self.config.transaction_capacity
    }

    /// Once this agent has partitions it counts only those, since it can take from no others.
    fn stats(&self) -> ChannelStats {
        let events = self.watcher().map_or(0, |watcher| {
            let group_lag = watcher.group_lag();
            self.config.env.counters.named("KafkaConsumerLag").set(group_lag);
            let delivered = self.delivered_offsets.lock();
            delivered.as_ref().map_or(group_lag, |offsets| watcher.records_from(offsets))
        });
        ChannelStats { events, ..ChannelStats::default() }
    }

    fn backlog(&self) -> Result<u64, ChannelError> {
        Ok(self.watcher()?.confirmed_group_lag()?)
    }

    /// This is called often, also while no sink takes, so it is where the channel looks at itself.
    fn check(&self) -> Result<(), ChannelError> {
        self.ensure_open()?;
        self.puts.lock().report(&self.config.env.stalls);
        self.consumer.try_lock().map_or(Ok(()), |mut consumer| consumer.maintain())?;
        Channel::check(&*self.local)
    }

    fn close(&self) -> Result<(), ChannelError> {
        self.closed.store(true, Ordering::SeqCst);
        self.publisher.lock().take().inspect(|publisher| publisher.give_up());
        let left = self.consumer.lock().leave();
        let watcher = self.watcher.lock().take();
        drop(watcher);
        self.config.env.stalls.clear_all();
        Channel::close(&*self.local).and(left)
    }
}

struct KafkaTake<'a> {
    channel: &'a KafkaChannel,
    events: Batch,
    records: Vec<Record>,
}

impl KafkaTake<'_> {
    /// Takes what is ready, within these limits.
    fn read(&mut self, max_events: usize, max_bytes: usize) -> Result<usize, ChannelError> {
        let mut consumer = self.channel.consumer.lock();
        self.channel.ensure_open()?;
        consumer.join(|| self.channel.watcher())?;
        let (mut count, mut bytes) = (0, 0);
        while count < max_events && (count == 0 || bytes < max_bytes) {
            let Some(record) = consumer.next()? else { break };
            (count, bytes) = (count + 1, bytes + record.event.view().size());
            self.events.push(&record.event);
            self.records.push(record);
        }
        if count == 0 {
            consumer.commit(false);
        }
        Ok(count)
    }
}

impl Take for KafkaTake<'_> {
    fn fill(
        &mut self,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        let (channel, started) = (self.channel, Instant::now());
        let room = max_events.min(channel.config.transaction_capacity - self.events.len());
        loop {
            let count = self.read(room, max_bytes)?;
            let left = timeout.saturating_sub(started.elapsed());
            if count > 0 || room == 0 || left.is_zero() {
                return Ok(count);
            }
            channel.config.env.waker.wait(left.min(RECHECK));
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
        self.channel.consumer.lock().deliver(&std::mem::take(&mut self.records));
        Ok(Ticket::default())
    }
}

impl Drop for KafkaTake<'_> {
    fn drop(&mut self) {
        if !self.records.is_empty() {
            let mut consumer = self.channel.consumer.lock();
            self.records.drain(..).for_each(|record| consumer.window.roll_back(record));
            self.channel.config.env.waker.wake();
        }
    }
}
