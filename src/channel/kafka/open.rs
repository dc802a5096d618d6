//! An open channel, and its transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ChannelConfig;
use super::consumer::{DeliveredOffsets, SharedConsumer};
use super::producer::SharedProducer;
use super::window::Record;
use crate::api::{
    Channel, ChannelError, ChannelStats, ComponentError, Cursor, CursorUpdate, Fate, Limit, Take, Ticket,
    check_event_size,
};
use crate::channel::file::{FileChannel, Options};
use crate::event::Batch;
use crate::kafka::ClusterWatcher;

/// A waker wakes one thread, so the others look again this often.
const RECHECK: Duration = Duration::from_millis(50);

pub(super) struct KafkaChannel {
    config: ChannelConfig,
    /// Cursors, and the events that Kafka will never take.
    local: Arc<FileChannel>,
    producer: SharedProducer,
    consumer: Mutex<SharedConsumer>,
    /// Apart from the consumer, whose lock may be held while a broker is awaited.
    delivered_offsets: DeliveredOffsets,
    /// Made when it is first needed, which for an agent that only puts may be never.
    watcher: Mutex<Option<Arc<ClusterWatcher>>>,
    closed: AtomicBool,
}

impl KafkaChannel {
    pub fn open(config: ChannelConfig) -> Result<Self, ComponentError> {
        let mut options = Options::new(&config.state_dir);
        options.fs = Arc::clone(&config.env.fs);
        options.transaction_capacity = config.transaction_capacity;
        let local = FileChannel::open_with(options).map_err(|error| {
            ComponentError::setup(format!("{error} (this is the Kafka channel's `stateDir`)"))
        })?;
        let (local, delivered_offsets) = (Arc::new(local), DeliveredOffsets::default());
        let consumer = Mutex::new(SharedConsumer::new(
            config.clone(),
            Arc::clone(&local),
            Arc::clone(&delivered_offsets),
        ));
        let (producer, watcher, closed) = Default::default();
        Ok(Self { config, local, producer, consumer, delivered_offsets, watcher, closed })
    }

    fn ensure_open(&self) -> Result<(), ChannelError> {
        if self.closed.load(Ordering::SeqCst) { Err(ChannelError::Closed) } else { Ok(()) }
    }

    fn watcher(&self) -> Result<Arc<ClusterWatcher>, ChannelError> {
        let mut watcher = self.watcher.lock();
        self.ensure_open()?;
        if let Some(watcher) = &*watcher {
            return Ok(Arc::clone(watcher));
        }
        let started = ClusterWatcher::start(&self.config.consumer, Some(&self.config.topic))?;
        Ok(Arc::clone(watcher.insert(Arc::new(started))))
    }

    /// Moves what is ready to a take, within its limits.
    fn read(
        &self,
        take: &mut KafkaTake<'_>,
        max_events: usize,
        max_bytes: usize,
    ) -> Result<usize, ChannelError> {
        let mut consumer = self.consumer.lock();
        self.ensure_open()?;
        consumer.join(|| self.watcher())?;
        let (mut count, mut bytes) = (0, 0);
        while count < max_events && (count == 0 || bytes < max_bytes) {
            let Some(record) = consumer.next()? else { break };
            (count, bytes) = (count + 1, bytes + record.event.view().size());
            take.events.push(&record.event);
            take.records.push(record);
        }
        if count == 0 {
            consumer.commit(false);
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
        let (count, capacity) = (batch.len() as u64, self.config.transaction_capacity as u64);
        Limit::check("events in a transaction", count, capacity, "raise `transactionCapacity`")?;
        batch.iter().try_for_each(check_event_size)?;
        let refused =
            if batch.is_empty() { Batch::new() } else { self.producer.publish(&self.config, batch)? };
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
            self.delivered_offsets
                .lock()
                .as_ref()
                .map_or(group_lag, |delivered| watcher.records_from(delivered))
        });
        ChannelStats { events, ..ChannelStats::default() }
    }

    fn backlog(&self) -> Result<u64, ChannelError> {
        Ok(self.watcher()?.confirmed_group_lag()?)
    }

    /// This is called often, also while no sink takes, so it is where the channel looks at itself.
    fn check(&self) -> Result<(), ChannelError> {
        self.ensure_open()?;
        self.producer.report_stall(&self.config);
        self.consumer.try_lock().map_or(Ok(()), |mut consumer| consumer.maintain())?;
        Channel::check(&*self.local)
    }

    fn close(&self) -> Result<(), ChannelError> {
        self.closed.store(true, Ordering::SeqCst);
        self.producer.close();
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
            let count = channel.read(self, room, max_bytes)?;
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
            self.records.drain(..).for_each(|record| consumer.roll_back(record));
            self.channel.config.env.waker.wake();
        }
    }
}
