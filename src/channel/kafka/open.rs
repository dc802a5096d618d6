//! An open channel, and its transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Plan;
use super::putters::Putters;
use super::takers::{Share, Takers};
use super::window::Record;
use crate::api::{
    Channel, ChannelError, ChannelStats, ComponentError, Cursor, CursorUpdate, Fate, Limit, Take, Ticket,
    check_event_size,
};
use crate::channel::file::{FileChannel, Options};
use crate::event::Batch;
use crate::kafka::Surveyor;

/// A waker wakes one thread, so the others look again this often.
const RECHECK: Duration = Duration::from_millis(50);

pub(super) struct KafkaChannel {
    plan: Plan,
    /// Cursors, and the events that Kafka will never take.
    local: Arc<FileChannel>,
    putters: Putters,
    takers: Mutex<Takers>,
    /// Apart from the takers, whose lock may be held while a broker is awaited.
    share: Share,
    /// Made when it is first needed, which for an agent that only puts may be never.
    surveyor: Mutex<Option<Arc<Surveyor>>>,
    closed: AtomicBool,
}

impl KafkaChannel {
    pub fn open(plan: Plan) -> Result<Self, ComponentError> {
        let mut options = Options::new(&plan.state_dir);
        options.fs = Arc::clone(&plan.env.fs);
        options.transaction_capacity = plan.transaction_capacity;
        let local = FileChannel::open_with(options).map_err(|error| {
            ComponentError::setup(format!("{error} (this is the Kafka channel's `stateDir`)"))
        })?;
        let (local, share) = (Arc::new(local), Share::default());
        let takers = Mutex::new(Takers::new(plan.clone(), Arc::clone(&local), Arc::clone(&share)));
        let (putters, surveyor, closed) = Default::default();
        Ok(Self { plan, local, putters, takers, share, surveyor, closed })
    }

    fn ensure_open(&self) -> Result<(), ChannelError> {
        if self.closed.load(Ordering::SeqCst) { Err(ChannelError::Closed) } else { Ok(()) }
    }

    fn surveyor(&self) -> Result<Arc<Surveyor>, ChannelError> {
        let mut surveyor = self.surveyor.lock();
        self.ensure_open()?;
        if let Some(surveyor) = &*surveyor {
            return Ok(Arc::clone(surveyor));
        }
        let started = Surveyor::start(&self.plan.consumer, Some(&self.plan.topic))?;
        Ok(Arc::clone(surveyor.insert(Arc::new(started))))
    }

    /// Moves what is ready to a take, within its limits.
    fn read(
        &self,
        take: &mut KafkaTake<'_>,
        max_events: usize,
        max_bytes: usize,
    ) -> Result<usize, ChannelError> {
        let mut takers = self.takers.lock();
        self.ensure_open()?;
        takers.join(|| self.surveyor())?;
        let (mut count, mut bytes) = (0, 0);
        while count < max_events && (count == 0 || bytes < max_bytes) {
            let Some(record) = takers.next()? else { break };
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
        let refused =
            if batch.is_empty() { Batch::new() } else { self.putters.publish(&self.plan, batch)? };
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
        self.takers.lock().commit(false);
        Ok(())
    }

    fn is_safe(&self, _: Ticket) -> Result<bool, ChannelError> {
        Ok(true)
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

    fn transaction_capacity(&self) -> usize {
        self.plan.transaction_capacity
    }

    /// Once this agent has partitions it counts only those, since it can take from no others.
    fn stats(&self) -> ChannelStats {
        let events = self.surveyor().map_or(0, |surveyor| {
            let group_lag = surveyor.group_lag();
            self.plan.env.counters.named("KafkaConsumerLag").set(group_lag);
            self.share.lock().as_ref().map_or(group_lag, |delivered| surveyor.records_from(delivered))
        });
        ChannelStats { events, ..ChannelStats::default() }
    }

    fn backlog(&self) -> Result<u64, ChannelError> {
        Ok(self.surveyor()?.confirmed_group_lag()?)
    }

    /// This is called often, also while no sink takes, so it is where the channel looks at itself.
    fn check(&self) -> Result<(), ChannelError> {
        self.ensure_open()?;
        self.putters.review(&self.plan);
        self.takers.try_lock().map_or(Ok(()), |mut takers| takers.review())?;
        Channel::check(&*self.local)
    }

    fn close(&self) -> Result<(), ChannelError> {
        self.closed.store(true, Ordering::SeqCst);
        self.putters.close();
        let left = self.takers.lock().leave();
        let surveyor = self.surveyor.lock().take();
        drop(surveyor);
        self.plan.env.stalls.clear_all();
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
        self.channel.takers.lock().deliver(&std::mem::take(&mut self.records));
        Ok(Ticket::default())
    }
}

impl Drop for KafkaTake<'_> {
    fn drop(&mut self) {
        if !self.records.is_empty() {
            let mut takers = self.channel.takers.lock();
            self.records.drain(..).for_each(|record| takers.roll_back(record));
            self.channel.plan.env.waker.wake();
        }
    }
}
