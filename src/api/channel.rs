//! What every channel offers to the flow.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{ChannelError, ComponentError, Cursor, CursorUpdate, Guarantee, ProducerIds, PutOutcome};
use crate::event::{Batch, Event};
use crate::keys::Keys;

/// Names a commit on the open channel that issued it. Later commits have tickets that are no lower, and the default
/// names no commit. A channel answers [`Closed`](ChannelError::Closed) to one that it did not issue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Turns a channel's own count into tickets. It starts at random, so that no other channel's are in its range.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TicketIssuer(u64);

impl Default for TicketIssuer {
    fn default() -> Self {
        Self(RandomState::new().hash_one(()) >> 1)
    }
}

impl TicketIssuer {
    pub fn ticket(self, number: u64) -> Ticket {
        Ticket(if number == 0 { 0 } else { self.0 + number })
    }

    /// The number behind a ticket, if it is one of those up to `last`.
    pub fn number(self, ticket: Ticket, last: u64) -> Result<u64, ChannelError> {
        let number = if ticket.0 == 0 { 0 } else { ticket.0.wrapping_sub(self.0) };
        if number <= last { Ok(number) } else { Err(ChannelError::Closed) }
    }
}

/// A transactional queue. Any number of threads may put and take at once.
///
/// `owner` names whose cursors are meant, such as `source:r1`.
pub trait Channel: Any + Send + Sync {
    /// Commits the events and cursors as one transaction, waiting for room up to `keep-alive`.
    fn put_batch(&self, batch: &Batch, owner: &str, cursors: &[CursorUpdate])
    -> Result<Ticket, ChannelError>;

    /// Like [`put_batch`](Self::put_batch), but the commit only counts once [`wait`](Self::wait) returns.
    /// Commits take effect in the order in which they were started.
    fn start_put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        self.put_batch(batch, owner, cursors)
    }

    /// Like [`start_put_batch`](Self::start_put_batch), unless the channel knows some of the `ids`. Every outcome
    /// only counts once [`wait`](Self::wait) returns, since the put that brought those ids may be in flight.
    ///
    /// A channel may forget ids, which lets a duplicate in. Unless it implements this, it remembers none.
    fn start_put_batch_once(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
        _ids: &ProducerIds,
    ) -> Result<(Ticket, PutOutcome), ChannelError> {
        Ok((self.start_put_batch(batch, owner, cursors)?, PutOutcome::Stored))
    }

    /// The ids that the channel knows of a producer, unless it remembers none of any. The put that brought them may
    /// be in flight, so they only count once [`wait`](Self::wait) has returned for the ticket.
    fn known_ids(&self, _producer: &str) -> Result<Option<(Ticket, ProducerIds)>, ChannelError> {
        Ok(None)
    }

    /// Waits for a started commit, and all before it.
    fn wait(&self, _ticket: Ticket) -> Result<(), ChannelError> {
        Ok(())
    }

    /// Whether a crash can no longer lose what this put, and all before it, committed.
    /// Only then may a source rename its file or commit its offset.
    fn is_safe(&self, ticket: Ticket) -> Result<bool, ChannelError>;

    /// Begins a take transaction.
    fn start_take(&self) -> Box<dyn Take + '_>;

    /// The owner's committed cursors, by key.
    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError>;

    /// Commits cursors alone, even when the channel or its disk is full.
    fn commit_cursors(&self, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.start_take().commit(owner, cursors)
    }

    /// The most events in one transaction.
    fn transaction_capacity(&self) -> usize;

    /// Whether open takes should end soon and not linger: half of the room for bytes, or of the room in memory, is
    /// used, or the takes hold up a handover to another agent.
    fn awaits_takes(&self) -> bool {
        false
    }

    /// How many events' room a lingering batch leaves, so that no put waits for it. A channel that tells of a
    /// waiting put through [`awaits_takes`](Self::awaits_takes) needs none.
    fn linger_margin(&self) -> usize {
        self.transaction_capacity()
    }

    /// A number that no other stored queue has, if the sequence numbers in [`Take::sequence`] outlive a restart.
    /// A backup or a clone of the queue has it too, and goes on to give the same numbers to other events.
    fn id(&self) -> Option<u64> {
        None
    }

    /// How the channel stands, from memory: monitoring asks often, and must get an answer while a disk hangs.
    fn stats(&self) -> ChannelStats;

    /// The events that have yet to be delivered, by this agent or by others that share the channel.
    /// Where [`stats`](Self::stats) gives the last figure known, this fails, so 0 proves the channel empty.
    fn backlog(&self) -> Result<u64, ChannelError> {
        Ok(self.stats().events)
    }

    /// Fails once the channel must be opened again.
    fn check(&self) -> Result<(), ChannelError>;

    /// Finishes started commits, wakes all who wait, and releases the storage. A second call does nothing.
    fn close(&self) -> Result<(), ChannelError>;
}

/// Names one event and no other, also after a restore, a repair, or on a cloned disk. An event that is taken again
/// has the same id, and one that is put again gets a new one. It is written as 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId {
    /// Drawn at random by the open of the channel that put the event.
    pub incarnation: u64,
    /// The event's sequence number.
    pub sequence: u64,
}

impl EventId {
    /// No event has this sequence number.
    pub(crate) const NEVER_GIVEN: u64 = u64::MAX;

    /// Whether `next` continues a run of ids.
    #[cfg(any(feature = "kafka", feature = "sql"))]
    pub(crate) fn precedes(&self, next: &Self) -> bool {
        self.incarnation == next.incarnation && self.sequence.checked_add(1) == Some(next.sequence)
    }
}

impl std::fmt::Display for EventId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}{:016x}", self.incarnation, self.sequence)
    }
}

/// A take transaction. Dropping it rolls it back: its events return, ahead of untaken ones.
pub trait Take {
    /// Takes up to `max_events` more of what is ready, waiting up to `timeout` for the first, and returns
    /// the count. It stops early at the transaction's capacity, or once this call has taken `max_bytes`.
    fn fill(&mut self, max_events: usize, max_bytes: usize, timeout: Duration)
    -> Result<usize, ChannelError>;

    /// The events taken so far.
    fn events(&self) -> &Batch;

    /// The sequence number of an event in [`events`](Self::events), where the channel numbers them.
    fn sequence(&self, _index: usize) -> Option<u64> {
        None
    }

    /// The id of an event in [`events`](Self::events). A channel gives ids to all of its events, or to none.
    fn event_id(&self, _index: usize) -> Option<EventId> {
        None
    }

    /// An event's id, if the next agent may leave out what comes under it again. A take that gives these also
    /// implements [`another_may_have_had`](Self::another_may_have_had).
    fn id_to_forward(&self, _index: usize) -> Option<EventId> {
        None
    }

    /// Whether any other take, now or before a restart, can have had an event with this id. If not, an agent
    /// that knows the id has it from a copy of this process, such as a virtual machine that was cloned while it ran.
    fn another_may_have_had(&self, _id: EventId) -> bool {
        true
    }

    /// Reads the event that has this id, if it is still queued, whichever take holds it.
    fn peek(&self, _id: EventId) -> Result<Option<Event>, ChannelError> {
        Ok(None)
    }

    /// Frees the memory of [`events`](Self::events), if they can be read again. The take still holds them, and can
    /// commit or roll back. Call [`reload`](Self::reload) before `events` is used again; `fill` does so itself.
    fn release(&mut self) {}

    /// Reads the events again after a [`release`](Self::release), in the same order. If this fails, roll the take back.
    fn reload(&mut self) -> Result<(), ChannelError> {
        Ok(())
    }

    /// Removes the events for good, and commits the cursors with that.
    fn commit(self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError>;

    /// Like [`commit`](Self::commit), but it only counts once [`Channel::wait`] returns.
    fn start_commit(self: Box<Self>, owner: &str, cursors: &[CursorUpdate]) -> Result<Ticket, ChannelError> {
        self.commit(owner, cursors).map(|()| Ticket::default())
    }
}

/// How a channel stands. What a channel cannot know is `None`. To make one, set fields of the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChannelStats {
    /// Events put and not yet removed by a committed take. Where agents share a channel, it leaves out those
    /// that are another agent's to take.
    pub events: u64,
    /// The room that those events take, in bytes.
    pub bytes: Option<u64>,
    /// The most events that it holds.
    pub capacity: Option<u64>,
    /// When the oldest event was put. This and `free_space` may be a second out of date.
    pub oldest: Option<SystemTime>,
    /// Free bytes on the roomiest disk that it writes to.
    pub free_space: Option<u64>,
    /// Syncs since it was opened.
    pub syncs: u64,
    /// The time spent in those writes and syncs.
    pub sync_time: Duration,
    /// Events that damage has cost, over the channel's life.
    pub lost_events: u64,
    /// The most bytes that damage has cost where its events could not be counted, over the channel's life.
    pub lost_bytes: u64,
    /// Damaged blocks that parity has healed, over the channel's life. They warn of a dying disk.
    pub healed_blocks: u64,
    /// The bytes in the segments that are kept for replay.
    pub retained_bytes: u64,
}

/// A configured channel that has not touched its storage yet.
pub trait ChannelFactory: Send + Sync {
    /// Opens the channel.
    fn open(&self) -> Result<Arc<dyn Channel>, ComponentError>;

    /// Opens the channel in place of `previous`, which was of the same type, keeping its events.
    fn reopen(&self, previous: &Arc<dyn Channel>) -> Result<Arc<dyn Channel>, ComponentError> {
        previous.close()?;
        self.open()
    }

    /// The most events in one transaction.
    fn transaction_capacity(&self) -> usize;

    /// What a crash does to queued events.
    fn guarantee(&self) -> Guarantee;

    /// Whether a hop to or from the channel can be exactly once: it implements [`Channel::known_ids`] and
    /// [`Take::id_to_forward`].
    fn has_exact_hops(&self) -> bool {
        false
    }

    /// The local directories that it locks, the data directories first.
    fn directories(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The free bytes below which it refuses puts. Dead letters that are kept beside it leave as many.
    fn minimum_required_space(&self) -> Option<u64> {
        None
    }

    /// The keys that it encrypts with. The dead letters of its sources and sinks get them too.
    fn keys(&self) -> Keys {
        Keys::default()
    }

    /// The directory of the file channel in which it keeps events that its storage refuses for good.
    fn dead_letter_dir(&self) -> Option<PathBuf> {
        None
    }
}
