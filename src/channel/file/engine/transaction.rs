//! Put and take transactions. Using one after its commit does not compile, and dropping one rolls it back.

use std::time::Duration;

use super::log::{LockedLog, SharedLog};
use super::shared::Engine;
use super::space::Admission;
use super::take::HeldEvents;
use crate::api::{
    ChannelError, CursorUpdate, EventId, ProducerIds, PutOutcome, Take, Ticket, check_event_size,
};
use crate::channel::file::format::record::Record;
use crate::event::{Batch, Event, EventRef};

/// Gathers events in memory. They reach the log together, at the commit.
#[must_use = "a put transaction does nothing until it is committed"]
pub struct PutTransaction<'a> {
    engine: &'a Engine,
    batch: Batch,
    cursors: Vec<Record>,
}

impl<'a> PutTransaction<'a> {
    pub(super) fn new(engine: &'a Engine) -> Self {
        Self { engine, batch: engine.borrow_batch(), cursors: Vec::new() }
    }

    /// Adds an event. One that is refused leaves the transaction as it was.
    #[inline]
    pub fn put<'e>(&mut self, event: impl Into<EventRef<'e>>) -> Result<(), ChannelError> {
        let event = event.into();
        check_event_size(event)?;
        self.engine.check_put_size(self.batch.len() + 1, self.batch.size() + event.size())?;
        self.batch.push(event);
        Ok(())
    }

    /// Sets or deletes one of `owner`'s cursors, atomically with the events.
    pub fn update_cursor(&mut self, owner: &str, update: CursorUpdate) {
        self.cursors.push(Record::Cursor { owner: owner.to_owned(), update });
    }

    /// Returns once the events are on disk.
    pub fn commit(mut self) -> Result<(), ChannelError> {
        self.engine.log.commit(self.append(None, Admission::Put)?.0).map(drop)
    }

    /// Commits unless the channel knows some of the `ids`. Either way, it returns once the events that the
    /// outcome speaks of are on disk. A channel may forget ids, which lets a duplicate in.
    pub fn commit_once(mut self, ids: &ProducerIds) -> Result<PutOutcome, ChannelError> {
        let (log, outcome) = self.append(Some(ids), Admission::Put)?;
        self.engine.log.commit(log).map(|_| outcome)
    }

    /// Commits whatever the capacities and `minimum_required_space` say.
    pub(crate) fn commit_regardless(mut self) -> Result<(), ChannelError> {
        self.engine.log.commit(self.append(None, Admission::Import)?.0).map(drop)
    }

    /// Fixes the events' place in the queue, and returns before they are on disk.
    pub fn start_commit(mut self) -> Result<PendingCommit<'a>, ChannelError> {
        let ticket = self.engine.log.start_commit(self.append(None, Admission::Put)?.0);
        Ok(PendingCommit { log: &self.engine.log, ticket })
    }

    /// Forgets the events, as dropping the transaction does.
    pub fn rollback(self) {}

    fn append(
        &mut self,
        ids: Option<&ProducerIds>,
        admission: Admission,
    ) -> Result<(LockedLog<'a>, PutOutcome), ChannelError> {
        self.engine.append_put(&self.batch, std::mem::take(&mut self.cursors), ids, admission)
    }
}

impl Drop for PutTransaction<'_> {
    fn drop(&mut self) {
        self.engine.return_batch(std::mem::take(&mut self.batch));
    }
}

/// Holds events that no other transaction can take, until it commits or rolls back.
#[must_use = "a take transaction rolls back unless it is committed"]
pub struct TakeTransaction<'a> {
    engine: &'a Engine,
    held: HeldEvents,
    cursors: Vec<Record>,
}

impl<'a> TakeTransaction<'a> {
    pub(super) fn new(engine: &'a Engine, held: HeldEvents) -> Self {
        Self { engine, held, cursors: Vec::new() }
    }

    /// The next event; `None` if there is none now, or the transaction is at its capacity.
    pub fn take(&mut self) -> Result<Option<EventRef<'_>>, ChannelError> {
        Ok(self.take_batch(1, Duration::ZERO)?.get(0))
    }

    /// Up to `max_events` of those that are ready, waiting up to `timeout` for the first.
    /// A batch ends early once it holds 64 MiB.
    pub fn take_batch(&mut self, max_events: usize, timeout: Duration) -> Result<&Batch, ChannelError> {
        self.held.batch.clear();
        let before = self.held.events;
        self.held.forgotten = before;
        match self.engine.take(&mut self.held, max_events, crate::MAX_BODY_BYTES, timeout) {
            // Events that are held must be seen, or a commit would drop them. The error comes again.
            Err(error) if self.held.events == before => Err(error),
            _ => Ok(&self.held.batch),
        }
    }

    /// Sets or deletes one of `owner`'s cursors, atomically with the take.
    pub fn update_cursor(&mut self, owner: &str, update: CursorUpdate) {
        self.cursors.push(Record::Cursor { owner: owner.to_owned(), update });
    }

    /// Returns once the events are gone for good.
    pub fn commit(mut self) -> Result<(), ChannelError> {
        self.engine.log.commit(self.append("", &[])?).map(drop)
    }

    /// Like [`commit`](Self::commit), but returns before that is on disk.
    pub fn start_commit(mut self) -> Result<PendingCommit<'a>, ChannelError> {
        Ok(PendingCommit {
            log: &self.engine.log,
            ticket: self.engine.log.start_commit(self.append("", &[])?),
        })
    }

    /// Returns the events to the head of the queue, as dropping the transaction does.
    pub fn rollback(self) {}

    /// Keeps holding the events, without borrowing the channel, until they are resumed or the channel closes.
    pub(crate) fn park(mut self) -> HeldEvents {
        std::mem::take(&mut self.held)
    }

    fn append(&mut self, owner: &str, more: &[CursorUpdate]) -> Result<LockedLog<'a>, ChannelError> {
        self.cursors.extend(cursor_records(owner, more));
        let log = self.engine.append_take(self.held.spans.clone(), std::mem::take(&mut self.cursors))?;
        self.held.spans.clear();
        Ok(log)
    }
}

impl Take for TakeTransaction<'_> {
    fn fill(
        &mut self,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        self.engine.take(&mut self.held, max_events, max_bytes, timeout)
    }

    fn events(&self) -> &Batch {
        &self.held.batch
    }

    fn sequence(&self, index: usize) -> Option<u64> {
        let mut skip = (self.held.forgotten + index) as u64;
        for span in &self.held.spans {
            match skip.checked_sub(span.events()) {
                Some(rest) => skip = rest,
                None => return Some(span.start.seq + skip),
            }
        }
        None
    }

    fn event_id(&self, index: usize) -> Option<EventId> {
        let sequence = self.sequence(index)?;
        Some(EventId { incarnation: self.engine.lineage.of_event(sequence)?.id, sequence })
    }

    fn id_to_forward(&self, index: usize) -> Option<EventId> {
        let sequence = self.sequence(index)?;
        // The ids of version 1 go by the channel alone, and each clone of it gave them to other events.
        let maker = self.engine.lineage.of_event(sequence).filter(|it| !it.is_version_1())?;
        Some(EventId { incarnation: maker.id, sequence })
    }

    fn another_may_have_had(&self, id: EventId) -> bool {
        self.engine.may_have_given_out(id, &self.held)
    }

    fn peek(&self, id: EventId) -> Result<Option<Event>, ChannelError> {
        self.engine.peek(id)
    }

    fn release(&mut self) {
        self.held.batch = Batch::new();
    }

    fn reload(&mut self) -> Result<(), ChannelError> {
        self.engine.reload(&mut self.held)
    }

    fn commit(mut self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.engine.log.commit(self.append(owner, cursors)?).map(drop)
    }

    fn start_commit(
        mut self: Box<Self>,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        Ok(self.engine.log.start_commit(self.append(owner, cursors)?))
    }
}

impl Drop for TakeTransaction<'_> {
    fn drop(&mut self) {
        if !self.held.spans.is_empty() {
            self.engine.roll_back(std::mem::take(&mut self.held.spans));
        }
        self.engine.return_batch(std::mem::take(&mut self.held.batch));
    }
}

/// A commit in flight. It goes on whether or not anyone waits, but only counts once `wait` says so.
#[must_use = "a commit only counts once it has been waited for"]
pub struct PendingCommit<'a> {
    log: &'a SharedLog,
    ticket: Ticket,
}

impl PendingCommit<'_> {
    /// Returns once this commit, and all that were started before it, are on disk.
    pub fn wait(self) -> Result<(), ChannelError> {
        self.log.wait_for_ticket(self.ticket)
    }
}

pub(super) fn cursor_records(owner: &str, updates: &[CursorUpdate]) -> Vec<Record> {
    updates.iter().map(|update| Record::Cursor { owner: owner.to_owned(), update: update.clone() }).collect()
}
