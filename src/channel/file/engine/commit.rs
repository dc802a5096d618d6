//! Admits transactions to the log, or refuses them before anything is written.

use std::time::SystemTime;

use super::appender::Puts;
use super::encryption::new_encryptor;
use super::log::{LockedLog, Log};
use super::pool::Prepared;
use super::producers;
use super::shared::Engine;
use super::space::{Admission, Change};
use super::tickets::Stage;
use crate::api::{ChannelError, Full, Limit, ProducerIds, PutOutcome, check_event_size};
use crate::channel::file::format::cipher::Encryptor;
use crate::channel::file::format::fields::{MAX_SPAN_BYTES, span_bytes};
use crate::channel::file::format::frame::SMALL_RECORD_BYTES;
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;
use crate::channel::sync::{MutexGuard, Timeout};
use crate::event::Batch;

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

impl Engine {
    #[inline]
    pub fn check_put_size(&self, events: usize, bytes: usize) -> Result<(), Limit> {
        let (limit, advice) =
            (self.options.events_per_transaction(), "commit sooner, or raise `transactionCapacity`");
        Limit::check("events in a transaction", events as u64, limit as u64, advice)?;
        Limit::check("bytes in a transaction", bytes as u64, MAX_TRANSACTION_BYTES as u64, "commit sooner")
    }

    /// Returns the log still locked, with the put as its last transaction. If the channel knows some of the `ids`,
    /// nothing is appended, but the last ticket stands for the put that brought them.
    pub fn append_put(
        &self,
        batch: &Batch,
        cursors: Vec<Record>,
        ids: Option<&ProducerIds>,
        admission: Admission,
    ) -> Result<(LockedLog<'_>, PutOutcome), ChannelError> {
        if batch.is_empty() && ids.is_none() {
            return Ok((self.append_take(Vec::new(), cursors)?, PutOutcome::Stored));
        }
        if admission == Admission::Put {
            self.check_put_size(batch.len(), batch.size())?;
        }
        batch.iter().try_for_each(check_event_size)?;
        ids.map_or(Ok(()), producers::check_name)?;
        let Some(mut encryptor) = new_encryptor(&self.options)? else {
            return self.append_stored(Puts::new(batch, false), None, cursors, ids, admission);
        };
        let mut encrypted = self.borrow_batch();
        encryptor.encrypt_events(batch, &mut encrypted);
        let outcome =
            self.append_stored(Puts::new(&encrypted, true), Some(encryptor), cursors, ids, admission);
        self.return_batch(encrypted);
        outcome
    }

    fn append_stored(
        &self,
        puts: Puts<'_>,
        encryptor: Option<Encryptor>,
        mut cursors: Vec<Record>,
        ids: Option<&ProducerIds>,
        admission: Admission,
    ) -> Result<(LockedLog<'_>, PutOutcome), ChannelError> {
        let (batch, own_cursors) = (puts.batch, cursors.len());
        let (mut log, mut timeout) = (self.log.lock(), Timeout::new(self.options.keep_alive));
        log.appender.encryptor = encryptor;
        let outcome = self.log.catch_locked(&mut log, |log| {
            let arrival = ids.map(|ids| (ids, log.appender.state.next_seq, self.options.fs.now()));
            let check_ids = |log: &Log| match arrival {
                Some((ids, order, time)) => producers::admit(&log.appender.state, ids, order, time),
                None => Ok(Vec::new()),
            };
            loop {
                log.check_open()?;
                let checked_at = log.tickets.last();
                cursors.truncate(own_cursors);
                match check_ids(log) {
                    Ok(records) => cursors.extend(records),
                    Err(outcome) => return Ok(outcome),
                }
                let bytes = puts.max_bytes() + transaction_bytes(&cursors);
                self.admit(log, bytes, Change { admission, taken: &[], cursors: &cursors })?;
                // That may have unlocked the log, and another put may have brought the same ids.
                if log.tickets.last() != checked_at
                    && check_ids(log).as_deref() != Ok(&cursors[own_cursors..])
                {
                    continue;
                }
                let Err(full) = self.check_capacity(log, batch, admission) else { break };
                if !timeout.wait(&self.log.vacated, log) {
                    return Err(full.into());
                }
            }
            let span = (!batch.is_empty()).then(|| log.appender.append_puts(&puts));
            let (ticket, time) = self.append_commit(log, cursors, batch.len() as u64);
            if let Some(span) = span {
                log.arrivals.unwritten.push_back((ticket, span));
                if log.appender.state.live.events() == span.events() {
                    log.stats.note_oldest_put(Some(time), span.end.seq);
                }
            }
            Ok(PutOutcome::Stored)
        })?;
        Ok((log, outcome))
    }

    /// Returns the log still locked, with the take as its last transaction.
    pub fn append_take(
        &self,
        mut spans: Vec<Span>,
        cursors: Vec<Record>,
    ) -> Result<LockedLog<'_>, ChannelError> {
        let encryptor = new_encryptor(&self.options)?;
        let mut log = self.log.lock();
        log.appender.encryptor = encryptor;
        if spans.is_empty() && cursors.is_empty() {
            // Nothing to write, but the last ticket still stands for all that came before.
            return log.check_open().map(|()| log);
        }
        self.log.catch_locked(&mut log, |log| {
            let (events, mut bytes) = (spans.iter().map(Span::events).sum(), spans.len() * MAX_SPAN_BYTES);
            if spans.len() > FEW_SPANS {
                spans = log.appender.state.live.bridge(std::mem::take(&mut spans));
                bytes = span_bytes(spans.iter());
            }
            bytes += SMALL_RECORD_BYTES + transaction_bytes(&cursors);
            let change = Change { admission: Admission::Bookkeeping, taken: &spans, cursors: &cursors };
            self.admit(log, bytes, change)?;
            if !spans.is_empty() {
                let oldest_segment = log.appender.state.low_water().segment;
                log.appender.append_take(spans);
                self.log.vacated.notify_all();
                if oldest_segment != log.appender.position().segment
                    && !log.appender.state.live.touches(oldest_segment)
                {
                    self.log.housekeeper_needed.wake();
                }
            }
            Ok(self.append_commit(log, cursors, events))
        })?;
        Ok(log)
    }

    /// Forgets the ids of the producers that have long been quiet.
    pub fn expire_producers(&self) -> Result<(), ChannelError> {
        let (encryptor, now) = (new_encryptor(&self.options)?, self.options.fs.now());
        let mut log = self.log.lock();
        log.appender.encryptor = encryptor;
        let is_appended = self.log.catch_locked(&mut log, |log| {
            let cursors = producers::expired(&log.appender.state, now);
            if cursors.is_empty() {
                return Ok(false);
            }
            let change = Change { admission: Admission::Bookkeeping, taken: &[], cursors: &cursors };
            match self.admit(log, transaction_bytes(&cursors), change) {
                Err(ChannelError::Full(_)) => return Ok(false),
                other => other?,
            }
            // That may have unlocked the log, and let one of them come back.
            let is_unchanged = producers::expired(&log.appender.state, now) == cursors;
            Ok(is_unchanged.then(|| self.append_commit(log, cursors, 0)).is_some())
        })?;
        if is_appended { self.log.commit(log).map(drop) } else { Ok(()) }
    }

    /// Appends a record that is a transaction by itself.
    pub fn append_record(&self, log: &mut LockedLog<'_>, record: Record) -> Result<u64, ChannelError> {
        self.log.catch_locked(log, |log| {
            self.make_room(log, record.max_bytes(), Admission::Bookkeeping)?;
            log.appender.append(record);
            Ok(self.log.issue_ticket(log))
        })
    }

    /// Syncs the log, then syncs a Mark that says so. From then on, damage there cannot pass for a tear.
    pub fn sync_and_mark(&self, log: &mut LockedLog<'_>, closing: bool) -> Result<(), ChannelError> {
        self.log.catch_locked(log, |log| {
            let covered = log.tickets.last();
            self.log.sync(log)?;
            if log.tickets.is_marked(covered) && !closing {
                return Ok(());
            }
            self.mark(log, covered, closing)?;
            // A second Mark puts the witness in the other slot. A clean stop has parity instead.
            if !closing && log.appender.is_slot_near_end() {
                let covered = log.tickets.last();
                self.log.sync(log)?;
                match self.mark(log, covered, false) {
                    Err(ChannelError::Full(_)) => {}
                    other => other?,
                }
            }
            Ok(())
        })
    }

    fn mark(&self, log: &mut LockedLog<'_>, covered: u64, closing: bool) -> Result<(), ChannelError> {
        self.make_room(
            log,
            SMALL_RECORD_BYTES,
            if closing { Admission::Closing } else { Admission::Bookkeeping },
        )?;
        log.appender.add_witness();
        log.appender.append_mark(closing);
        let mark = log.tickets.issue();
        self.log.wait(log, mark, Stage::Synced)?;
        log.tickets.mark(covered, mark);
        Ok(())
    }

    fn append_commit(&self, log: &mut Log, cursors: Vec<Record>, events: u64) -> (u64, SystemTime) {
        let time = self.options.fs.now();
        cursors.into_iter().for_each(|record| log.appender.append(record));
        log.appender.append_commit(events, time);
        (self.log.issue_ticket(log), time)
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
    fn admit(&self, log: &mut LockedLog<'_>, bytes: usize, change: Change<'_>) -> Result<(), ChannelError> {
        let mut recycled_up_to = None;
        for _ in 0..=ATTEMPTS_TO_GROW_RESERVE {
            self.make_room(log, bytes, change.admission)?;
            check_cursor_bytes(log, change.cursors)?;
            let head = log.appender.position().segment;
            let is_recycled = recycled_up_to.replace(head) == Some(head);
            let Some(snapshot_bytes) = log.space.outgrows_reserve(&log.appender, change, is_recycled) else {
                return Ok(());
            };
            MutexGuard::unlocked(log, || self.prepare_for(0, snapshot_bytes))?;
        }
        Err(log.space.refusal().into())
    }

    /// Returns with `bytes` free in the head, rolling if need be. It may unlock the log on the way.
    fn make_room(
        &self,
        log: &mut LockedLog<'_>,
        bytes: usize,
        admission: Admission,
    ) -> Result<(), ChannelError> {
        // What the last look at the disk was for, if this call had one taken.
        let (mut prepared_for, mut has_skipped) = (None, false);
        loop {
            if admission == Admission::Closing { log.check_writable() } else { log.check_open() }?;
            if log.appender.backlog_bytes() > MAX_UNWRITTEN_BYTES {
                let ticket = log.tickets.last();
                self.log.wait(log, ticket, self.log.commit_stage).map_err(|_| ChannelError::Closed)?;
                continue;
            }
            let fits = log.appender.fits(bytes);
            if !fits && log.space.is_successor_busy {
                MutexGuard::unlocked(log, || drop(self.pool.lock()));
                continue;
            }
            let size = if fits { 0 } else { log.appender.size_to_hold(bytes) };
            if log.space.allows(admission, size) {
                if fits {
                    return Ok(());
                }
                if let Some(successor) = log.space.successor.take_if(|successor| successor.size >= size) {
                    self.roll(log, successor, size);
                    return Ok(());
                }
            }
            let need = (log.appender.position().segment, size);
            if prepared_for.is_some_and(|(segment, size)| segment == need.0 && size >= need.1) {
                let may_skip = !has_skipped && !fits && log.space.allows(admission, size);
                let least = log.appender.size_to_hold(SMALL_RECORD_BYTES);
                let Some(successor) =
                    may_skip.then(|| log.space.take_cramped_successor(least, size)).flatten()
                else {
                    return Err(log.space.refusal().into());
                };
                self.roll(log, successor, size);
                has_skipped = true;
                continue;
            }
            prepared_for = Some(need);
            log.space.awaited_bytes = log.space.awaited_bytes.max(size);
            let may_grow = log.space.has_margin(admission, size);
            MutexGuard::unlocked(log, || self.prepare_segments(if may_grow { size } else { 0 }))?;
            if !may_grow && log.space.has_margin(admission, size) {
                prepared_for = None;
            }
        }
    }

    /// `size` is that of the segment which the transaction needs.
    fn roll(&self, log: &mut Log, successor: Prepared, size: u64) {
        log.appender.roll(successor);
        // The transaction may yet be refused, and the roll must be written all the same.
        self.log.issue_ticket(log);
        log.space.last_roll = Some((size, self.options.fs.now()));
    }
}

/// An upper bound for these records and a Commit.
fn transaction_bytes(records: &[Record]) -> usize {
    records.iter().map(Record::max_bytes).sum::<usize>() + SMALL_RECORD_BYTES
}

fn check_cursor_bytes(log: &Log, cursors: &[Record]) -> Result<(), Limit> {
    let updates = cursors.iter().filter_map(|record| match record {
        Record::Cursor { owner, update } => Some((owner.as_str(), update)),
        _ => None,
    });
    let (bytes, advice) = (log.appender.state.cursors.bytes_after(updates), "keep fewer or smaller ones");
    Limit::check("bytes in the channel's cursors", bytes as u64, MAX_CURSOR_BYTES as u64, advice)
}
