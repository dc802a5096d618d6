//! Admits transactions to the log, or refuses them before anything is written.

use std::time::Instant;

use super::appender::Puts;
use super::pool::Prepared;
use super::reserve::{Change, RESERVE};
use super::shared::{Engine, Log};
use super::sync::MutexGuard;
use crate::api::{ChannelError, CursorUpdate, Full, Limit, check_event_size};
use crate::channel::file::format::fields::{MAX_SPAN_BYTES, span_bytes};
use crate::channel::file::format::frame::SMALL_RECORD_BYTES;
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;
use crate::event::Batch;
use crate::fs::BLOCK_BYTES;

/// The most bytes of headers and bodies in one put transaction: 1 GiB.
pub const MAX_TRANSACTION_BYTES: usize = 1 << 30;
/// The most bytes in all of a channel's cursors: 32 MiB.
pub const MAX_CURSOR_BYTES: usize = 32 << 20;
/// Commits that nobody waits for may hold this much memory. Beyond it, the next one waits.
const MAX_UNWRITTEN_BYTES: u64 = 4 << 20;
/// A take of more spans is recorded as briefly as can be, so that the reserve holds it however scattered the queue is.
const FEW_SPANS: usize = 16;
/// Other threads roll and trim while one waits for the reserve to grow, so one look is not enough.
const ATTEMPTS_TO_GROW_RESERVE: usize = 3;

/// What a transaction must leave free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// Capacity, `minimum_required_space` and the reserve.
    Put,
    /// The reserve.
    Import,
    /// Nothing: it adds no event.
    Bookkeeping,
    /// Nothing, and it is let in while the channel closes.
    Closing,
}

impl Admission {
    pub fn adds_events(self) -> bool {
        matches!(self, Self::Put | Self::Import)
    }
}

/// An appended transaction's ticket, with the log still locked.
pub(crate) type Appended<'a> = (MutexGuard<'a, Log>, u64);

impl Engine {
    #[inline]
    pub fn check_put_size(&self, events: usize, bytes: usize) -> Result<(), Limit> {
        let (limit, advice) =
            (self.options.events_per_transaction(), "commit sooner, or raise `transactionCapacity`");
        Limit::check("events in a transaction", events as u64, limit as u64, advice)?;
        Limit::check("bytes in a transaction", bytes as u64, MAX_TRANSACTION_BYTES as u64, "commit sooner")
    }

    pub fn append_put<'u>(
        &self,
        batch: &Batch,
        cursors: impl Iterator<Item = (&'u str, &'u CursorUpdate)> + Clone,
        admission: Admission,
    ) -> Result<Appended<'_>, ChannelError> {
        if batch.is_empty() {
            return self.append_take(Vec::new(), cursors);
        }
        if admission == Admission::Put {
            self.check_put_size(batch.len(), batch.size())?;
        }
        batch.iter().try_for_each(check_event_size)?;
        let (puts, records) = (Puts::new(batch), cursor_records(cursors.clone()));
        let bytes = puts.max_bytes() + transaction_bytes(&records);
        let mut log = self.log.lock();
        let ticket = self.catch_locked(&mut log, |log| {
            let mut deadline = None;
            loop {
                self.admit(log, bytes, Change { admission, taken: &[], cursors: &records }, cursors.clone())?;
                let Err(full) = self.check_capacity(log, batch, admission) else { break };
                let keep_alive = self.options.keep_alive;
                let waited = deadline.get_or_insert_with(Instant::now).elapsed();
                if waited >= keep_alive {
                    return Err(full.into());
                }
                self.vacated.wait_for(log, keep_alive - waited);
            }
            let span = log.appender.append_puts(&puts);
            let ticket = self.append_commit(log, records, span.events());
            log.uncommitted.push_back((ticket, span));
            Ok(ticket)
        })?;
        Ok((log, ticket))
    }

    pub fn append_take<'u>(
        &self,
        mut spans: Vec<Span>,
        cursors: impl Iterator<Item = (&'u str, &'u CursorUpdate)> + Clone,
    ) -> Result<Appended<'_>, ChannelError> {
        let records = cursor_records(cursors.clone());
        let mut log = self.log.lock();
        if spans.is_empty() && records.is_empty() {
            // Nothing to write, but the ticket still stands for all that came before it.
            let ticket = log.appended;
            return log.check_open().map(|()| (log, ticket));
        }
        let ticket = self.catch_locked(&mut log, |log| {
            let (events, mut bytes) = (spans.iter().map(Span::events).sum(), spans.len() * MAX_SPAN_BYTES);
            if spans.len() > FEW_SPANS {
                spans = log.appender.state.live.bridge(std::mem::take(&mut spans));
                bytes = span_bytes(spans.iter());
            }
            bytes += SMALL_RECORD_BYTES + transaction_bytes(&records);
            let change = Change { admission: Admission::Bookkeeping, taken: &spans, cursors: &records };
            self.admit(log, bytes, change, cursors)?;
            if !spans.is_empty() {
                let oldest_segment = log.appender.state.low_water().segment;
                log.appender.append_take(spans);
                self.vacated.notify_all();
                if oldest_segment != log.appender.position().segment
                    && !log.appender.state.live.touches(oldest_segment)
                {
                    self.housekeeper_needed.wake();
                }
            }
            Ok(self.append_commit(log, records, events))
        })?;
        Ok((log, ticket))
    }

    /// Appends a record that is a transaction by itself.
    pub fn append_record(&self, log: &mut MutexGuard<'_, Log>, record: Record) -> Result<u64, ChannelError> {
        self.catch_locked(log, |log| {
            self.make_room(log, record.max_bytes(), Admission::Bookkeeping)?;
            log.appender.append(record);
            Ok(self.issue_ticket(log))
        })
    }

    /// Syncs the log, then syncs a Mark that says so. From then on, damage there cannot pass for a tear.
    pub fn settle(&self, log: &mut MutexGuard<'_, Log>, closing: bool) -> Result<(), ChannelError> {
        self.catch_locked(log, |log| self.sync_and_mark(log, closing))
    }

    fn sync_and_mark(&self, log: &mut MutexGuard<'_, Log>, closing: bool) -> Result<(), ChannelError> {
        let covered = log.appended;
        self.sync(log)?;
        if log.settled >= covered && !closing {
            return Ok(());
        }
        let admission = if closing { Admission::Closing } else { Admission::Bookkeeping };
        match self.make_room(log, SMALL_RECORD_BYTES + BLOCK_BYTES, admission) {
            // With no space for a witness, the Mark goes alone.
            Err(ChannelError::Full(_)) => self.make_room(log, SMALL_RECORD_BYTES, admission)?,
            other => other?,
        }
        log.appender.call_witness();
        log.appender.append_mark(closing);
        log.appended += 1;
        let (ticket, nothing_between) = (log.appended, log.appended == covered + 1);
        self.wait(log, ticket, super::flush::Stage::Synced)?;
        log.settled = log.settled.max(if nothing_between { ticket } else { covered });
        Ok(())
    }

    fn append_commit(&self, log: &mut Log, records: Vec<Record>, events: u64) -> u64 {
        records.into_iter().for_each(|record| log.appender.append(record));
        log.appender.append_commit(events, self.options.fs.now());
        self.issue_ticket(log)
    }

    fn issue_ticket(&self, log: &mut Log) -> u64 {
        if std::mem::take(&mut log.flusher_parked) {
            self.flusher_needed.notify_one();
        }
        log.appended += 1;
        log.appended
    }

    fn check_capacity(&self, log: &Log, batch: &Batch, admission: Admission) -> Result<(), Full> {
        let (live, capacity) = (&log.appender.state.live, self.options.capacity);
        if admission != Admission::Put {
            return Ok(());
        }
        if live.events() + batch.len() as u64 > capacity {
            return Err(Full::Events { capacity });
        }
        match self.options.byte_capacity {
            Some(capacity)
                if live.events() > 0 && live.bytes().saturating_add(batch.size() as u64) > capacity =>
            {
                Err(Full::Bytes { capacity })
            }
            _ => Ok(()),
        }
    }

    /// Returns with `bytes` free in the head, and a reserve that holds the snapshot after the change.
    /// It may unlock the log on the way.
    #[inline]
    fn admit<'u>(
        &self,
        log: &mut MutexGuard<'_, Log>,
        bytes: usize,
        change: Change<'_>,
        cursors: impl Iterator<Item = (&'u str, &'u CursorUpdate)> + Clone,
    ) -> Result<(), ChannelError> {
        let mut recycled_up_to = None;
        for _ in 0..=ATTEMPTS_TO_GROW_RESERVE {
            self.make_room(log, bytes, change.admission)?;
            check_cursor_bytes(log, cursors.clone())?;
            let head = log.appender.position().segment;
            let is_recycled = recycled_up_to.replace(head) == Some(head);
            let Some(snapshot_bytes) = log.outgrows_reserve(change, is_recycled) else { return Ok(()) };
            MutexGuard::unlocked(log, || self.prepare_for(0, snapshot_bytes))?;
        }
        Err(Full::Disk { dir: log.space.roomiest_dir.clone() }.into())
    }

    /// Returns with `bytes` free in the head, rolling if need be. It may unlock the log on the way.
    fn make_room(
        &self,
        log: &mut MutexGuard<'_, Log>,
        bytes: usize,
        admission: Admission,
    ) -> Result<(), ChannelError> {
        // What the last look at the disk was for, if this call had one taken.
        let (mut prepared_for, mut has_skipped) = (None, false);
        loop {
            if admission != Admission::Closing || log.failure.is_some() {
                log.check_open()?;
            }
            if log.appender.backlog_bytes() > MAX_UNWRITTEN_BYTES {
                let ticket = log.appended;
                self.wait(log, ticket, self.commit_stage()).map_err(|_| ChannelError::Closed)?;
                continue;
            }
            let fits = log.appender.fits(bytes);
            let size = if fits { 0 } else { log.appender.size_to_hold(bytes) };
            if self.disk_allows(log, admission, size) {
                if fits {
                    return Ok(());
                }
                if let Some(successor) = log.successor.take_if(|successor| successor.size >= size) {
                    self.roll(log, successor, size);
                    return Ok(());
                }
            }
            let need = (log.appender.position().segment, size);
            if prepared_for.is_some_and(|(segment, size)| segment == need.0 && size >= need.1) {
                let may_skip = !has_skipped && !fits && self.disk_allows(log, admission, size);
                let Some(successor) = may_skip.then(|| log.take_cramped_successor(size)).flatten() else {
                    return Err(Full::Disk { dir: log.space.roomiest_dir.clone() }.into());
                };
                self.roll(log, successor, size);
                has_skipped = true;
                continue;
            }
            prepared_for = Some(need);
            let may_grow = self.has_margin(log, admission, size);
            MutexGuard::unlocked(log, || self.prepare_segments(if may_grow { size } else { 0 }))?;
            if !may_grow && self.has_margin(log, admission, size) {
                prepared_for = None;
            }
        }
    }

    /// `size` is that of the segment which the transaction needs.
    fn roll(&self, log: &mut Log, successor: Prepared, size: u64) {
        log.appender.roll(successor);
        // The transaction may yet be refused, and the roll must be written all the same.
        self.issue_ticket(log);
        log.last_roll = Some((size, Instant::now()));
    }

    /// Whether the transaction leaves enough behind. `size` is that of the segment it needs, or 0 if it fits the head.
    fn disk_allows(&self, log: &Log, admission: Admission, size: u64) -> bool {
        let unused_files = log.space.spares + usize::from(log.successor.is_some() && size == 0);
        !admission.adds_events() || (unused_files >= RESERVE && self.has_margin(log, admission, size))
    }

    fn has_margin(&self, log: &Log, admission: Admission, size: u64) -> bool {
        let growth = size.saturating_sub(log.successor.as_ref().map_or(0, |successor| successor.size));
        admission != Admission::Put
            || log.space.free_bytes >= self.options.minimum_required_space.saturating_add(growth)
    }
}

impl Log {
    /// The successor, if it cannot grow to `size` where it is and another directory has the space.
    /// The log gets to that directory only by rolling through it.
    fn take_cramped_successor(&mut self, size: u64) -> Option<Prepared> {
        let (space, least) = (&self.space, self.appender.size_to_hold(SMALL_RECORD_BYTES + BLOCK_BYTES));
        self.successor.take_if(|successor| {
            successor.segment.name.dir != space.roomiest_dir
                && space.free_bytes >= size
                && successor.size >= least
        })
    }
}

fn cursor_records<'u>(cursors: impl Iterator<Item = (&'u str, &'u CursorUpdate)>) -> Vec<Record> {
    cursors
        .map(|(owner, update)| Record::Cursor { owner: owner.to_owned(), update: update.clone() })
        .collect()
}

/// An upper bound for these records and a Commit.
fn transaction_bytes(records: &[Record]) -> usize {
    records.iter().map(Record::max_bytes).sum::<usize>() + SMALL_RECORD_BYTES
}

fn check_cursor_bytes<'u>(
    log: &Log,
    cursors: impl Iterator<Item = (&'u str, &'u CursorUpdate)>,
) -> Result<(), Limit> {
    let bytes = log.appender.state.cursors.bytes_after(cursors) as u64;
    Limit::check(
        "bytes in the channel's cursors",
        bytes,
        MAX_CURSOR_BYTES as u64,
        "keep fewer or smaller ones",
    )
}
