//! The open channel. The tables hold the events; memory holds which of them no take has.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Options;
use super::lineage::Lineage;
use super::lock::LockFile;
use super::reserve::Reserve;
use super::tables::{Oldest, Tables};
use crate::api::{
    Channel, ChannelError, ChannelStats, ComponentError, Cursor, CursorUpdate, EventId, Full, Limit, Take,
    Ticket, check_event_size,
};
use crate::event::Batch;
use crate::sql::{Kind, SqlError};

/// The most that one query reads, so that it ends within its time limit.
const READ_BYTES: usize = 16 << 20;

pub(super) struct SqlChannel {
    options: Options,
    id: u64,
    lineage: Lineage,
    lock_file: Option<LockFile>,
    reserve: Option<Reserve>,
    /// `None` once closed. Locked before `state`.
    tables: Mutex<Option<Tables>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The start and end of each range of events that are ready.
    ready: BTreeMap<u64, u64>,
    /// Room that is held for puts under way.
    reserved: u64,
    bytes: u64,
    oldest: Option<Oldest>,
    /// The other figures. Free space is as last measured, since statistics must not wait for the disk.
    stats: ChannelStats,
    /// Why it must be opened again.
    end: Option<ChannelError>,
}

impl State {
    fn offer(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let end = self.ready.remove(&range.end).unwrap_or(range.end);
        match self.ready.range_mut(..range.start).next_back() {
            Some((_, earlier_end)) if *earlier_end == range.start => *earlier_end = end,
            _ => drop(self.ready.insert(range.start, end)),
        }
    }

    /// Up to `most` consecutive events from the front.
    fn claim(&mut self, most: usize) -> Option<Range<u64>> {
        let (start, end) = self.ready.pop_first()?;
        let split = end.min(start.saturating_add(most as u64));
        self.offer(split..end);
        Some(start..split)
    }

    fn check_open(&self) -> Result<(), ChannelError> {
        if self.end.is_some() { Err(ChannelError::Closed) } else { Ok(()) }
    }

    fn count_commit(&mut self, started: Instant) {
        self.stats.syncs += 1;
        self.stats.sync_time += started.elapsed();
    }
}

impl SqlChannel {
    pub fn open(options: Options) -> Result<Self, ComponentError> {
        let mut tables = loop {
            match Tables::open(&options) {
                Err(_) if matches!(Reserve::of(&options), Ok(Some(reserve)) if reserve.gives_room()) => {}
                opened => break opened?,
            }
        };
        let mut state = State { oldest: tables.first_from(0)?, ..State::default() };
        state.stats.events = tables.count(|sequences, bytes| {
            state.bytes += bytes;
            state.offer(sequences);
        })?;
        let incarnation = options.fs.random().map_err(ComponentError::outage)?;
        let channel = Self {
            id: tables.id as u64,
            lineage: tables.begin_incarnation(incarnation, state.oldest)?,
            lock_file: tables.lock_file.clone(),
            reserve: Reserve::of(&options)?,
            options,
            tables: Mutex::new(Some(tables)),
            state: Mutex::new(state),
            changed: Condvar::new(),
        };
        channel.measure_free_space();
        Ok(channel)
    }

    /// A failure only leaves the figure out: the next put measures too, and reports it.
    fn measure_free_space(&self) {
        let free_space = self.reserve.as_ref().and_then(|reserve| reserve.free_space().ok());
        self.state.lock().stats.free_space = free_space;
    }

    /// Runs `work` on the session. The lock on the queue ends with the session, so a lost one ends the channel.
    fn with_tables<T>(
        &self,
        work: impl FnOnce(&mut Tables) -> Result<T, SqlError>,
    ) -> Result<T, ChannelError> {
        let mut tables = self.tables.lock();
        let outcome = work(tables.as_mut().ok_or(ChannelError::Closed)?).map_err(|error| {
            let is_fatal = error.kind != Kind::Refused;
            let error = ChannelError::from(error);
            if is_fatal {
                if let Some(mut tables) = tables.take().filter(|tables| tables.has_missed_rows) {
                    self.count_missing(&mut tables);
                }
                self.state.lock().end.get_or_insert(error.clone());
            }
            error
        });
        self.changed.notify_all();
        outcome
    }

    /// Counts the events that another program has deleted. Where the rest cannot be counted, all may be gone.
    fn count_missing(&self, tables: &mut Tables) {
        let queue = &self.options.queue;
        let left = tables.count(|_, _| {}).unwrap_or_else(|error| {
            log::error!("cannot count the events that are left in the queue `{queue}`: {error}");
            0
        });
        let lost = self.state.lock().stats.events.saturating_sub(left);
        log::error!("the queue `{queue}` has lost {lost} event(s), which another program deleted");
        self.options.lost_events.add(lost);
    }

    /// Runs a transaction, again if it was rolled back on a full disk and the reserve has room to give.
    fn with_reserve<T>(&self, mut commit: impl FnMut() -> Result<T, SqlError>) -> Result<T, SqlError> {
        loop {
            match commit() {
                Err(SqlError { kind: Kind::Refused, .. }) if self.reserve.iter().any(Reserve::gives_room) => {
                }
                outcome => return outcome,
            }
        }
    }

    /// Waits for room, and holds it.
    fn reserve_capacity(&self, batch: &Batch) -> Result<(), ChannelError> {
        let count = batch.len() as u64;
        if count == 0 {
            return Ok(());
        }
        if let Some(reserve) = &self.reserve
            && !reserve.admits(batch.size())?
        {
            return Err(Full::Disk { dir: reserve.dir().to_owned() }.into());
        }
        let capacity = self.options.capacity.unwrap_or(u64::MAX);
        let is_full =
            |state: &mut State| state.end.is_none() && state.stats.events + state.reserved + count > capacity;
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, is_full, self.options.keep_alive);
        state.check_open()?;
        if is_full(&mut state) {
            return Err(Full::Events { capacity }.into());
        }
        state.reserved += count;
        Ok(())
    }
}

impl Channel for SqlChannel {
    fn put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        let (count, limit) = (batch.len() as u64, self.options.transaction_capacity as u64);
        Limit::check("events in a transaction", count, limit, "raise `transactionCapacity`")?;
        batch.iter().try_for_each(check_event_size)?;
        if batch.is_empty() && cursors.is_empty() {
            return self.state.lock().check_open().map(|()| Ticket::default());
        }
        self.reserve_capacity(batch)?;
        let put = self.with_tables(|tables| {
            let (started, now) = (Instant::now(), self.options.fs.now());
            let sequences = self.with_reserve(|| tables.put(batch, now, owner, cursors))?;
            let mut state = self.state.lock();
            state.count_commit(started);
            state.reserved -= count;
            state.stats.events += count;
            state.bytes += batch.size() as u64;
            state.oldest = state.oldest.or((count > 0).then_some((sequences.start, now)));
            state.offer(sequences);
            Ok(Ticket::default())
        });
        put.inspect_err(|_| {
            self.state.lock().reserved -= count;
            self.changed.notify_all();
        })
    }

    fn wait(&self, ticket: Ticket) -> Result<(), ChannelError> {
        self.is_safe(ticket).map(drop)
    }

    /// A put is safe once it returns, so the default is the only ticket that this channel issues.
    fn is_safe(&self, ticket: Ticket) -> Result<bool, ChannelError> {
        if ticket == Ticket::default() { Ok(true) } else { Err(ChannelError::Closed) }
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        Box::new(SqlTake { channel: self, events: Batch::new(), sequences: Vec::new(), ranges: Vec::new() })
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        self.with_tables(|tables| tables.cursors(owner))
    }

    fn transaction_capacity(&self) -> usize {
        self.options.transaction_capacity
    }

    fn id(&self) -> Option<u64> {
        Some(self.id)
    }

    fn stats(&self) -> ChannelStats {
        let state = self.state.lock();
        ChannelStats {
            bytes: Some(state.bytes),
            capacity: self.options.capacity,
            oldest: state.oldest.map(|(_, time)| time),
            lost_events: self.options.lost_events.get(),
            ..state.stats
        }
    }

    fn check(&self) -> Result<(), ChannelError> {
        self.state.lock().end.clone().map_or(Ok(()), Err)?;
        self.measure_free_space();
        // Opening it again makes a new lock file, before another agent does.
        Ok(self.lock_file.iter().try_for_each(LockFile::check)?)
    }

    fn close(&self) -> Result<(), ChannelError> {
        *self.tables.lock() = None;
        self.state.lock().end = Some(ChannelError::Closed);
        self.changed.notify_all();
        Ok(())
    }
}

struct SqlTake<'a> {
    channel: &'a SqlChannel,
    events: Batch,
    sequences: Vec<u64>,
    ranges: Vec<Range<u64>>,
}

impl SqlTake<'_> {
    /// Reads from the first range that is ready, unless another take was quicker.
    fn read(&mut self, max_events: usize, max_bytes: usize) -> Result<(), ChannelError> {
        let channel = self.channel;
        channel.with_tables(|tables| {
            let Some(claimed) = channel.state.lock().claim(max_events) else { return Ok(()) };
            let read = tables.read(&claimed, max_bytes.clamp(1, READ_BYTES), &mut self.events);
            let taken = claimed.start..claimed.start + read.as_ref().map_or(0, |count| *count);
            channel.state.lock().offer(taken.end..claimed.end);
            self.sequences.extend(taken.clone());
            self.events.truncate(self.sequences.len());
            self.ranges.push(taken);
            read.map(drop)
        })
    }
}

impl Take for SqlTake<'_> {
    fn fill(
        &mut self,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        let (first, bytes_before) = (self.events.len(), self.events.size());
        let last = first.saturating_add(max_events).min(self.channel.options.transaction_capacity);
        let deadline = Instant::now().checked_add(timeout);
        while self.events.len() < last {
            let (count, bytes) = (self.events.len() - first, self.events.size() - bytes_before);
            let mut state = self.channel.state.lock();
            if count == 0 {
                let left = deadline.map_or(timeout, |end| end.saturating_duration_since(Instant::now()));
                let is_idle = |state: &mut State| state.end.is_none() && state.ready.is_empty();
                self.channel.changed.wait_while_for(&mut state, is_idle, left);
            }
            state.check_open()?;
            if state.ready.is_empty() || (count > 0 && bytes >= max_bytes) {
                break;
            }
            drop(state);
            self.read(last - self.events.len(), max_bytes - bytes)?;
        }
        Ok(self.events.len() - first)
    }

    fn events(&self) -> &Batch {
        &self.events
    }

    fn sequence(&self, index: usize) -> Option<u64> {
        self.sequences.get(index).copied()
    }

    fn event_id(&self, index: usize) -> Option<EventId> {
        self.channel.lineage.id_of(self.sequence(index)?)
    }

    fn commit(mut self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        let channel = self.channel;
        if self.events.is_empty() && cursors.is_empty() {
            return channel.state.lock().check_open();
        }
        channel.with_tables(|tables| {
            let (started, lowest) =
                (Instant::now(), channel.state.lock().oldest.map_or(0, |(lowest, _)| lowest));
            let oldest = channel.with_reserve(|| tables.remove(&self.ranges, lowest, owner, cursors))?;
            self.ranges.clear();
            let mut state = channel.state.lock();
            state.count_commit(started);
            state.stats.events -= self.events.len() as u64;
            state.bytes = state.bytes.saturating_sub(self.events.size() as u64);
            state.oldest = oldest;
            Ok(())
        })
    }
}

impl Drop for SqlTake<'_> {
    fn drop(&mut self) {
        if !self.ranges.is_empty() {
            let mut state = self.channel.state.lock();
            self.ranges.drain(..).for_each(|range| state.offer(range));
            self.channel.changed.notify_all();
        }
    }
}
