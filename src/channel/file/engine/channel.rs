//! The open channel, as its users see it.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::producers;
use super::shared::Engine;
use super::space::Admission;
use super::take::HeldEvents;
use super::tickets::Stage;
use super::transaction::{PutTransaction, TakeTransaction, cursor_records};
use super::{background, recovery};
use crate::api::{
    Channel, ChannelError, ChannelStats, Cursor, CursorUpdate, ProducerIds, PutOutcome, Take, Ticket,
    TicketIssuer,
};
use crate::channel::file::error::OpenError;
use crate::channel::file::format::loss::Loss;
use crate::channel::file::options::Options;
use crate::channel::sync::Mutex;
use crate::event::Batch;
use crate::fs::At;

/// A durable queue of events. Any number of threads may put and take at once.
///
/// It is a [`Channel`], and has its statistics and batch operations from that trait. Its transactions add
/// putting and taking one event at a time, and its `cursors` and `close` are the trait's, without the import.
///
/// ```
/// use logchute::{Event, FileChannel};
///
/// # let dir = tempfile::tempdir()?;
/// # let queue = dir.path();
/// let channel = FileChannel::open(queue)?;
///
/// let mut put = channel.begin_put();
/// put.put(&Event::new("hello").with_header("host", "web1"))?;
/// put.commit()?; // on disk now
///
/// let mut take = channel.begin_take();
/// while let Some(event) = take.take()? {
///     assert_eq!((event.headers.get("host"), event.body), (Some("web1"), &b"hello"[..]));
/// }
/// take.commit()?; // without this, the event would come back
/// channel.close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct FileChannel {
    pub(super) engine: Arc<Engine>,
    /// `None` once the channel is closed.
    threads: Mutex<Option<Vec<JoinHandle<()>>>>,
}

impl FileChannel {
    /// Opens or creates the channel in `dir/checkpoint` and `dir/data`, and recovers it after a crash.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, OpenError> {
        Self::open_with(Options::new(dir))
    }

    /// Like [`open`](Self::open), with other options.
    pub fn open_with(options: Options) -> Result<Self, OpenError> {
        let engine = recovery::open(options)?;
        engine.prepare_segments(0).map_err(OpenError::Start)?;
        engine.checkpoint_or_warn();
        let (engine, mut threads) = (Arc::new(engine), Vec::new());
        let spawned =
            if engine.options.background { background::spawn(&engine, &mut threads) } else { Ok(()) };
        let channel = Self { engine, threads: Mutex::new(Some(threads)) };
        spawned.at("start a thread for", &channel.engine.options.data_dirs[0])?;
        Ok(channel)
    }

    /// Begins a put transaction.
    pub fn begin_put(&self) -> PutTransaction<'_> {
        PutTransaction::new(&self.engine)
    }

    /// Begins a take transaction.
    pub fn begin_take(&self) -> TakeTransaction<'_> {
        self.resume_take(HeldEvents { batch: self.engine.borrow_batch(), ..HeldEvents::default() })
    }

    /// The number of queued events, including those that open take transactions hold.
    pub fn len(&self) -> u64 {
        self.engine.log.lock().appender.state.live.events()
    }

    /// Whether no event is queued.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `owner`'s committed cursors, by key.
    pub fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        let mut log = self.engine.log.lock();
        log.check_open()?;
        let cursors = log.appender.state.cursors.of(owner);
        self.engine.log.sync(&mut log)?;
        Ok(cursors)
    }

    /// The last 256 findings of damage, oldest first. Lost events are named once a take has come to them.
    pub fn losses(&self) -> Vec<Loss> {
        self.engine.log.lock().appender.state.losses.iter().cloned().collect()
    }

    /// Syncs and marks the log, recycles and prepares segments, and brings the statistics up to date.
    /// With [`Options::background`] this happens by itself.
    pub fn maintain(&self) -> Result<(), ChannelError> {
        self.engine.keep_house()?;
        self.engine.date_oldest_event();
        self.engine.expire_producers()?;
        self.engine.sync_and_mark(&mut self.engine.log.lock(), false)
    }

    /// Reads the whole backlog now, heals what parity can, and returns the number of blocks that it healed.
    /// With [`Options::background`] this happens by itself, slowly.
    pub fn scrub(&self) -> Result<u64, ChannelError> {
        let (mut next, mut healed) = (0, 0);
        while let Some((segment, blocks)) = self.engine.scrub_from(next)? {
            (next, healed) = (segment + 1, healed + blocks);
        }
        Ok(healed)
    }

    /// Writes a checkpoint now.
    pub fn checkpoint(&self) -> Result<(), ChannelError> {
        // The last one may have been deleted or damaged since.
        *self.engine.checkpointed.lock() = None;
        self.engine.checkpoint()
    }

    /// Finishes started commits, wakes all who wait, and unlocks the directories. Dropping the
    /// channel does the same, but can only log an error.
    pub fn close(&self) -> Result<(), ChannelError> {
        let (engine, mut held) = (&self.engine, self.threads.lock());
        let Some(threads) = held.take() else { return Ok(()) };
        engine.log.lock().is_closing = true;
        engine.log.wake_all();
        for thread in threads {
            if thread.join().is_err() {
                log::error!("a thread of the file channel panicked");
            }
        }
        let had_failed = engine.log.lock().failure().is_some();
        let outcome = if had_failed { Ok(()) } else { engine.sync_and_mark(&mut engine.log.lock(), true) };
        let protected = if engine.log.lock().failure().is_some() {
            Ok(())
        } else {
            engine.log.catch(|| engine.protect_head())
        };
        if engine.options.checkpoint_on_close {
            engine.checkpoint_or_warn();
        }
        engine.release();
        outcome.and(protected)
    }

    pub(crate) fn resume_take(&self, held: HeldEvents) -> TakeTransaction<'_> {
        TakeTransaction::new(&self.engine, held)
    }

    pub(crate) fn issuer(&self) -> TicketIssuer {
        self.engine.log.issuer
    }
}

impl Channel for FileChannel {
    fn put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        let (log, _) = self.engine.append_put(batch, cursor_records(owner, cursors), None, Admission::Put)?;
        self.engine.log.commit(log)
    }

    fn start_put_batch(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
    ) -> Result<Ticket, ChannelError> {
        let (log, _) = self.engine.append_put(batch, cursor_records(owner, cursors), None, Admission::Put)?;
        Ok(self.engine.log.start_commit(log))
    }

    fn start_put_batch_once(
        &self,
        batch: &Batch,
        owner: &str,
        cursors: &[CursorUpdate],
        ids: &ProducerIds,
    ) -> Result<(Ticket, PutOutcome), ChannelError> {
        let (log, outcome) =
            self.engine.append_put(batch, cursor_records(owner, cursors), Some(ids), Admission::Put)?;
        Ok((self.engine.log.start_commit(log), outcome))
    }

    fn known_ids(&self, producer: &str) -> Result<Option<(Ticket, ProducerIds)>, ChannelError> {
        let log = self.engine.log.lock();
        log.check_open()?;
        let ids = producers::stored_ids(&log.appender.state, producer);
        let ticket = self.issuer().ticket(log.tickets.last());
        Ok(Some((ticket, ids.unwrap_or_else(|| ProducerIds::new(producer, 0..0)))))
    }

    fn wait(&self, ticket: Ticket) -> Result<(), ChannelError> {
        self.engine.log.wait_for_ticket(ticket)
    }

    fn is_safe(&self, ticket: Ticket) -> Result<bool, ChannelError> {
        let log = self.engine.log.lock();
        let ticket = self.issuer().number(ticket, log.tickets.last())?;
        if log.tickets.has_reached(ticket, Stage::Synced) {
            Ok(true)
        } else {
            log.check_open().map(|()| false)
        }
    }

    fn start_take(&self) -> Box<dyn Take + '_> {
        Box::new(self.begin_take())
    }

    fn cursors(&self, owner: &str) -> Result<Vec<Cursor>, ChannelError> {
        self.cursors(owner)
    }

    fn commit_cursors(&self, owner: &str, cursors: &[CursorUpdate]) -> Result<(), ChannelError> {
        // Whatever `sync_interval` says: a sink is about to act on them.
        self.engine.log.sync(&mut self.engine.append_take(Vec::new(), cursor_records(owner, cursors))?)
    }

    fn awaits_takes(&self) -> bool {
        self.engine
            .options
            .byte_capacity
            .is_some_and(|capacity| Channel::stats(self).bytes > Some(capacity / 2))
    }

    fn transaction_capacity(&self) -> usize {
        self.engine.options.events_per_transaction()
    }

    fn id(&self) -> Option<u64> {
        // Without a sync per commit, a power cut can give a delivered event's number to another.
        let id = self.engine.log.lock().appender.state.channel_id;
        self.engine.options.sync_interval.is_none().then_some(id)
    }

    fn stats(&self) -> ChannelStats {
        let log = self.engine.log.lock();
        let state = &log.appender.state;
        ChannelStats {
            events: state.live.events(),
            bytes: Some(state.live.bytes()),
            capacity: Some(self.engine.options.capacity),
            oldest: state.live.first().and(log.stats.oldest_put),
            free_space: Some(log.space.free_bytes),
            syncs: log.stats.syncs,
            sync_time: log.stats.sync_time,
            lost_events: state.lost_events,
            lost_bytes: state.lost_bytes,
            healed_blocks: state.healed_blocks,
            retained_bytes: log.space.retained_bytes,
        }
    }

    fn check(&self) -> Result<(), ChannelError> {
        let log = self.engine.log.lock();
        log.failure().map_or_else(|| log.check_open(), |failure| Err(ChannelError::Unavailable(failure)))
    }

    fn close(&self) -> Result<(), ChannelError> {
        self.close()
    }
}

impl Drop for FileChannel {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::error!("the file channel did not close cleanly: {error}");
        }
    }
}

impl std::fmt::Debug for FileChannel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FileChannel")
            .field("data_dirs", &self.engine.options.data_dirs)
            .finish_non_exhaustive()
    }
}
