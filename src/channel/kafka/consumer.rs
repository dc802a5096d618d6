//! The consumer that all of an agent's takes share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Message;

use super::ChannelConfig;
use super::window::{Record, Window};
use crate::api::{Channel, ChannelError};
use crate::channel::file::FileChannel;
use crate::event::Event;
use crate::kafka::{Change, ClusterWatcher, Decoder, Error, Member, Partition, Position, TRICKLE_BYTES};

/// How long a rebalance waits for open takes. The next reader repeats those that are slower.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
/// Owns the member's bookmarks among the local cursors.
const OWNER: &str = "channel:kafka";

/// For each of this agent's partitions, the offset before which all has been delivered. It is `None`
/// while the agent waits to be told its partitions, which may be none.
pub(super) type DeliveredOffsets = Arc<Mutex<Option<BTreeMap<i32, i64>>>>;

pub(super) struct SharedConsumer {
    config: ChannelConfig,
    local: Arc<FileChannel>,
    pub delivered_offsets: DeliveredOffsets,
    /// Made by the first take, so that an agent that only puts is given no partitions.
    member: Option<Member>,
    /// Ends the member once the window is empty, since Kafka may no longer have what is in it.
    failure: Option<Error>,
    decoder: Decoder,
    pub window: Window,
    handover_began: Option<Instant>,
    /// Since when records have been read for no take, with none delivered, and their size.
    trickled: Option<(Instant, usize)>,
}

impl SharedConsumer {
    pub fn new(config: ChannelConfig, local: Arc<FileChannel>) -> Self {
        Self {
            decoder: Decoder::new(config.layout.flume_format, &config.env.counters),
            config,
            local,
            delivered_offsets: DeliveredOffsets::default(),
            member: None,
            failure: None,
            window: Window::default(),
            handover_began: None,
            trickled: None,
        }
    }

    /// Joins the group, unless this agent is in it, or has stepped aside and still cannot deliver.
    pub fn join(
        &mut self,
        watcher: impl FnOnce() -> Result<Arc<ClusterWatcher>, ChannelError>,
    ) -> Result<(), ChannelError> {
        if self.member.is_none() && self.window.delivered().is_empty() {
            let cursors = Channel::cursors(&*self.local, OWNER)?;
            let mut member = Member::new(&self.config.consumer, &self.config.env, watcher()?, &cursors)?;
            member.subscribe(std::slice::from_ref(&self.config.topic))?;
            self.member = Some(member);
            *self.delivered_offsets.lock() = (!self.config.consumer.has_classic_group()).then(BTreeMap::new);
        }
        Ok(())
    }

    /// The next record that is ready. After an error, join again.
    pub fn next(&mut self) -> Result<Option<Record>, ChannelError> {
        if self.failure.is_none() && self.member.is_some() {
            match self.read() {
                Ok(Some(record)) => return Ok(Some(record)),
                Ok(None) => return self.maintain().map(|()| None),
                Err(error) => self.fail(error),
            }
        }
        if let Some(record) = self.window.take_returned() {
            return Ok(Some(record));
        }
        // Having stepped aside, it waits for its sinks for as long as they take.
        let waits = if self.member.is_some() { self.keep_waiting_for_takes() } else { self.window.is_busy() };
        if waits {
            return Ok(None);
        }
        let failure = self.failure.take();
        self.leave()?;
        failure.map_or(Ok(None), |failure| Err(failure.into()))
    }

    fn fail(&mut self, error: Error) {
        self.member.iter().for_each(|member| member.report_failure(&error));
        self.failure = Some(error);
    }

    fn read(&mut self) -> Result<Option<Record>, Error> {
        if !self.follow_group()? {
            return Ok(None);
        }
        self.window.take_returned().map_or_else(|| self.poll(), |record| Ok(Some(record)))
    }

    /// Says whether records may be handed out, which they may not during a handover.
    fn follow_group(&mut self) -> Result<bool, Error> {
        match self.member.as_ref().and_then(Member::change) {
            Some(Change::Assign(partitions)) => self.assign(&partitions)?,
            Some(Change::Revoke(partitions)) => return self.hand_over(&partitions).map(|()| false),
            None => {}
        }
        if self.member.as_ref().is_some_and(Member::is_trickle_due) {
            let record = self.poll()?;
            if record.is_some() || !self.window.is_empty() {
                let bytes = record.as_ref().map_or(0, |record| record.event.view().size());
                self.trickled.get_or_insert((Instant::now(), 0)).1 += bytes;
            }
            record.into_iter().for_each(|record| self.window.roll_back(record));
        }
        Ok(true)
    }

    fn poll(&mut self) -> Result<Option<Record>, Error> {
        let Some(member) = &mut self.member else { return Ok(None) };
        member.poll(|partition, message| {
            let mut event = Event::default();
            self.decoder.decode(message, &mut event);
            self.window.admit(partition.number, message.offset(), event)
        })
    }

    fn assign(&mut self, partitions: &[Partition]) -> Result<(), Error> {
        let Some(member) = &mut self.member else { return Ok(()) };
        let starts = member.assign(partitions, |partition, topic, position| {
            position.offset = self.window.resume_at(partition.number, topic, position.offset);
            position.offset
        })?;
        for (partition, offset) in &starts {
            self.window.assign(partition.number, member.id_of(partition), *offset);
        }
        *self.delivered_offsets.lock() = Some(self.window.delivered());
        Ok(())
    }

    /// Whether open takes hold records, and may still be waited for. The first call starts the clock.
    fn keep_waiting_for_takes(&mut self) -> bool {
        let began = *self.handover_began.get_or_insert_with(Instant::now);
        let awaits = self.window.is_busy() && began.elapsed() < HANDOVER_TIMEOUT;
        self.handover_began = awaits.then_some(began);
        awaits
    }

    pub fn is_handing_over(&self) -> bool {
        self.handover_began.is_some()
    }

    fn hand_over(&mut self, partitions: &[Partition]) -> Result<(), Error> {
        if self.keep_waiting_for_takes() {
            return Ok(());
        }
        self.commit(true);
        partitions.iter().for_each(|partition| self.window.revoke(partition.number));
        self.trickled = self.trickled.filter(|_| !self.window.is_empty());
        self.note_progress();
        self.member.as_mut().map_or(Ok(()), |member| member.release(partitions))
    }

    pub fn deliver(&mut self, records: &[Record]) {
        records.iter().for_each(|record| self.window.deliver(record));
        self.trickled = self.trickled.filter(|_| records.is_empty());
        self.note_progress();
    }

    fn note_progress(&mut self) {
        let delivered = self.window.delivered();
        for (number, offset) in &delivered {
            let partition = Partition::new(&self.config.topic, *number);
            self.member.iter_mut().for_each(|member| member.passed_on(&partition, *offset));
        }
        if let Some(delivered_offsets) = &mut *self.delivered_offsets.lock() {
            *delivered_offsets = delivered;
        }
    }

    /// Does what must be done whether or not a sink takes: follows the group, compares the progress with the
    /// cluster's status, and stores the bookmarks.
    pub fn maintain(&mut self) -> Result<(), ChannelError> {
        if self.failure.is_none() {
            self.follow_group().and_then(|_| self.follow_status()).unwrap_or_else(|error| self.fail(error));
        }
        if self.member.as_ref().is_some_and(|member| self.is_stuck(member)) {
            let name = &self.config.env.name;
            log::warn!("channel {name} leaves its partitions to other agents until its sinks deliver again");
            return self.step_aside();
        }
        self.save_bookmarks(false)
    }

    fn is_stuck(&self, member: &Member) -> bool {
        let limit = self.config.consumer.poll_interval();
        let holds_too_much =
            |(since, bytes): (Instant, usize)| since.elapsed() >= limit || bytes >= TRICKLE_BYTES;
        // A member that has failed reads no more, so a rebalance would wait for it.
        let is_deaf = self.failure.is_some() && member.last_poll.elapsed() >= HANDOVER_TIMEOUT;
        is_deaf || self.trickled.is_some_and(holds_too_much)
    }

    fn follow_status(&mut self) -> Result<(), Error> {
        let moved = self.member.as_mut().map_or(Ok(BTreeMap::new()), Member::check_health)?;
        if !moved.is_empty() {
            moved.iter().for_each(|(partition, offset)| self.window.skip_to(partition.number, *offset));
            self.note_progress();
        }
        Ok(())
    }

    fn save_bookmarks(&mut self, last: bool) -> Result<(), ChannelError> {
        let Some(member) = &mut self.member else { return Ok(()) };
        member.save_bookmarks(last, |cursors| self.local.commit_cursors(OWNER, cursors))
    }

    /// Tells the group what has been delivered. This may be the `last` chance to.
    pub fn commit(&mut self, last: bool) {
        let partition = |number| Partition::new(&self.config.topic, number);
        let due = Vec::from_iter(self.window.due().map(|(number, to)| (partition(number), Position::at(to))));
        if !due.is_empty() && self.member.as_mut().is_some_and(|member| member.try_commit(&due, last)) {
            self.window.committed();
        }
    }

    /// Leaves the group, and keeps the window, whose records will show when the sinks work again.
    fn step_aside(&mut self) -> Result<(), ChannelError> {
        self.commit(true);
        let saved = self.save_bookmarks(true);
        *self.delivered_offsets.lock() = None;
        (self.member, self.trickled, self.handover_began) = (None, None, None);
        saved
    }

    /// Leaves the group. What open takes hold goes to the partitions' next reader.
    pub fn leave(&mut self) -> Result<(), ChannelError> {
        let saved = self.step_aside();
        self.window.delivered().into_keys().for_each(|number| self.window.revoke(number));
        saved
    }
}
