//! Put and take transactions. Using one after its commit does not compile, and dropping one rolls it back.

use std::time::Duration;

use super::commit::{Admission, Appended};
use super::dispenser::Taken;
use crate::api::{Channel, ChannelError, CursorUpdate, Take, Ticket, check_event_size};
use crate::channel::file::FileChannel;
use crate::event::{Batch, EventRef};

/// Gathers events in memory. They reach the log together, at the commit.
#[must_use = "a put transaction does nothing until it is committed"]
pub struct PutTransaction<'a> {
    channel: &'a FileChannel,
    batch: Batch,
    cursors: Vec<(String, CursorUpdate)>,
}

impl<'a> PutTransaction<'a> {
    pub(crate) fn new(channel: &'a FileChannel) -> Self {
        Self { channel, batch: channel.borrow_batch(), cursors: Vec::new() }
    }

    /// Adds an event. One that is refused leaves the transaction as it was.
    #[inline]
    pub fn put<'e>(&mut self, event: impl Into<EventRef<'e>>) -> Result<(), ChannelError> {
        let event = event.into();
        check_event_size(event)?;
        self.channel.engine.check_put_size(self.batch.len() + 1, self.batch.size() + event.size())?;
        self.batch.push(event);
        Ok(())
    }

    /// Sets or deletes one of `owner`'s cursors, atomically with the events.
    pub fn update_cursor(&mut self, owner: &str, update: CursorUpdate) {
        self.cursors.push((owner.to_owned(), update));
    }

    /// Returns once the events are on disk.
    pub fn commit(self) -> Result<(), ChannelError> {
        self.channel.finish(self.append(Admission::Put)?).map(drop)
    }

    /// Commits whatever the capacities and `minimum_required_space` say.
    pub(crate) fn commit_regardless(self) -> Result<(), ChannelError> {
        self.channel.finish(self.append(Admission::Import)?).map(drop)
    }

    /// Fixes the events' place in the queue, and returns before they are on disk.
    pub fn start_commit(self) -> Result<PendingCommit<'a>, ChannelError> {
        Ok(PendingCommit { channel: self.channel, ticket: self.channel.leave(self.append(Admission::Put)?) })
    }

    /// Forgets the events, as dropping the transaction does.
    pub fn rollback(self) {}

    fn append(&self, admission: Admission) -> Result<Appended<'a>, ChannelError> {
        let cursors = self.cursors.iter().map(|(owner, update)| (owner.as_str(), update));
        self.channel.engine.append_put(&self.batch, cursors, admission)
    }
}

impl Drop for PutTransaction<'_> {
    fn drop(&mut self) {
        self.channel.return_batch(std::mem::take(&mut self.batch));
    }
}

/// Holds events that no other transaction can take, until it commits or rolls back.
#[must_use = "a take transaction rolls back unless it is committed"]
pub struct TakeTransaction<'a> {
    channel: &'a FileChannel,
    taken: Taken,
    cursors: Vec<(String, CursorUpdate)>,
}

impl<'a> TakeTransaction<'a> {
    pub(crate) fn new(channel: &'a FileChannel) -> Self {
        Self {
            channel,
            taken: Taken { batch: channel.borrow_batch(), ..Taken::default() },
            cursors: Vec::new(),
        }
    }

    /// The next event; `None` if there is none now, or the transaction is at its capacity.
    pub fn take(&mut self) -> Result<Option<EventRef<'_>>, ChannelError> {
        self.take_timeout(Duration::ZERO)
    }

    /// Like [`take`](Self::take), but waits up to `timeout` for an event to arrive.
    pub fn take_timeout(&mut self, timeout: Duration) -> Result<Option<EventRef<'_>>, ChannelError> {
        Ok(self.take_batch(1, timeout)?.get(0))
    }

    /// Up to `max_events` of those that are ready, waiting up to `timeout` for the first.
    /// A batch ends early once it holds 64 MiB.
    pub fn take_batch(&mut self, max_events: usize, timeout: Duration) -> Result<&Batch, ChannelError> {
        self.taken.batch.clear();
        let before = self.taken.events;
        self.taken.forgotten = before;
        match self.channel.engine.take(&mut self.taken, max_events, crate::MAX_BODY_BYTES, timeout) {
            // Events that are held must be seen, or a commit would drop them. The error comes again.
            Err(error) if self.taken.events == before => Err(error),
            _ => Ok(&self.taken.batch),
        }
    }

    /// The sequence number of the event taken last.
    pub fn last_sequence(&self) -> Option<u64> {
        self.taken.spans.last().map(|span| span.end.seq - 1)
    }

    /// Sets or deletes one of `owner`'s cursors, atomically with the take.
    pub fn update_cursor(&mut self, owner: &str, update: CursorUpdate) {
        self.cursors.push((owner.to_owned(), update));
    }

    /// Returns once the events are gone for good.
    pub fn commit(mut self) -> Result<(), ChannelError> {
        self.channel.finish(self.append("", &[])?).map(drop)
    }

    /// Like [`commit`](Self::commit), but returns before that is on disk.
    pub fn start_commit(mut self) -> Result<PendingCommit<'a>, ChannelError> {
        Ok(PendingCommit { channel: self.channel, ticket: self.channel.leave(self.append("", &[])?) })
    }

    /// Returns the events to the head of the queue, as dropping the transaction does.
    pub fn rollback(self) {}

    /// Keeps holding the events, without borrowing the channel.
    pub(crate) fn park(mut self) -> ParkedTake {
        ParkedTake(std::mem::take(&mut self.taken))
    }

    fn append(&mut self, owner: &str, more: &[CursorUpdate]) -> Result<Appended<'a>, ChannelError> {
        let own = self.cursors.iter().map(|(owner, update)| (owner.as_str(), update));
        let cursors = own.chain(more.iter().map(|update| (owner, update)));
        let appended = self.channel.engine.append_take(self.taken.spans.clone(), cursors)?;
        self.taken.spans.clear();
        Ok(appended)
    }
}

impl Take for TakeTransaction<'_> {
    fn fill(
        &mut self,
        max_events: usize,
        max_bytes: usize,
        timeout: Duration,
    ) -> Result<usize, ChannelError> {
        self.channel.engine.take(&mut self.taken, max_events, max_bytes, timeout)
    }

    fn events(&self) -> &Batch {
        &self.taken.batch
    }

    fn sequence(&self, index: usize) -> Option<u64> {
        let mut skip = (self.taken.forgotten + index) as u64;
        for span in &self.taken.spans {
            match skip.checked_sub(span.events()) {
                Some(rest) => skip = rest,
                None => return Some(span.start.seq + skip),
            }
        }
        None
    }

    fn release(&mut self) {
        self.taken.batch = Batch::new();
    }

    fn reload(&mut self) -> Result<(), ChannelError> {
        self.channel.engine.reload(&mut self.taken)
    }

    fn commit(mut self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.channel.finish(self.append(owner, cursors)?).map(drop)
    }

    fn start_commit(
        mut self: Box<Self>,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        Ok(self.channel.leave(self.append(owner, cursors)?))
    }
}

impl Drop for TakeTransaction<'_> {
    fn drop(&mut self) {
        if !self.taken.spans.is_empty() {
            self.channel.engine.roll_back(std::mem::take(&mut self.taken.spans));
        }
        self.channel.return_batch(std::mem::take(&mut self.taken.batch));
    }
}

/// The events of a parked take. They stay held until it is resumed, or the channel closes.
pub(crate) struct ParkedTake(Taken);

impl ParkedTake {
    pub(crate) fn resume(self, channel: &FileChannel) -> TakeTransaction<'_> {
        TakeTransaction { channel, taken: self.0, cursors: Vec::new() }
    }
}

/// A commit in flight. It goes on whether or not anyone waits, but only counts once `wait` says so.
#[must_use = "a commit only counts once it has been waited for"]
pub struct PendingCommit<'a> {
    channel: &'a FileChannel,
    ticket: Ticket,
}

impl PendingCommit<'_> {
    /// Returns once this commit, and all that were started before it, are on disk.
    pub fn wait(self) -> Result<(), ChannelError> {
        self.channel.wait(self.ticket)
    }
}
