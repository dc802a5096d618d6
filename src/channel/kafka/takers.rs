//! The consumer that all of an agent's takes share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Message;

use super::Plan;
use super::window::{Record, Window};
use crate::api::{Channel, ChannelError};
use crate::channel::file::FileChannel;
use crate::event::Event;
use crate::kafka::{Change, Decoder, Error, Member, Partition, Position, Start, Surveyor};

/// How long a rebalance waits for open takes. The next reader repeats those that are slower.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
/// Owns the member's bookmarks among the local cursors.
const OWNER: &str = "channel:kafka";

/// For each of this agent's partitions, the offset before which all has been delivered. It is `None`
/// until the group has given it its partitions, which may be none.
pub(super) type Share = Arc<Mutex<Option<BTreeMap<i32, i64>>>>;

pub(super) struct Takers {
    plan: Plan,
    local: Arc<FileChannel>,
    share: Share,
    /// Made by the first take, so that an agent that only puts is given no partitions.
    member: Option<Member>,
    /// Ends the member once the window is empty, since Kafka may no longer have what is in it.
    failure: Option<Error>,
    decoder: Decoder,
    window: Window,
    handover_began: Option<Instant>,
}

impl Takers {
    pub fn new(plan: Plan, local: Arc<FileChannel>, share: Share) -> Self {
        let decoder = Decoder::new(plan.layout.flume_format, &plan.env.counters);
        let (member, failure, window, handover_began) = Default::default();
        Self { plan, local, share, member, failure, decoder, window, handover_began }
    }

    /// Joins the group, unless this agent is in it.
    pub fn join(
        &mut self,
        surveyor: impl FnOnce() -> Result<Arc<Surveyor>, ChannelError>,
    ) -> Result<(), ChannelError> {
        if self.member.is_none() {
            let cursors = Channel::cursors(&*self.local, OWNER)?;
            let mut member = Member::new(&self.plan.consumer, &self.plan.env, surveyor()?, &cursors)?;
            member.subscribe(std::slice::from_ref(&self.plan.topic))?;
            self.member = Some(member);
        }
        Ok(())
    }

    /// The next record that is ready. After an error, join again.
    pub fn next(&mut self) -> Result<Option<Record>, ChannelError> {
        if self.failure.is_none() {
            match self.read() {
                Ok(Some(record)) => return Ok(Some(record)),
                Ok(None) => return self.review().map(|()| None),
                Err(error) => self.fail(error),
            }
        }
        if let Some(record) = self.window.take_returned() {
            return Ok(Some(record));
        }
        if self.awaits_takes() {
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
        match self.member.as_ref().and_then(Member::change) {
            Some(Change::Assign(partitions)) => self.assign(partitions)?,
            Some(Change::Revoke(partitions)) => return self.hand_over(&partitions).map(|()| None),
            None => {}
        }
        if let Some(record) = self.window.take_returned() {
            return Ok(Some(record));
        }
        let Some(member) = &mut self.member else { return Ok(None) };
        member.poll(|message| {
            let mut event = Event::default();
            self.decoder.decode(message, &mut event);
            self.window.admit(message.partition(), message.offset(), event)
        })
    }

    fn assign(&mut self, partitions: Vec<Partition>) -> Result<(), Error> {
        let Some(member) = &mut self.member else { return Ok(()) };
        let (mut claims, mut starts) = (Vec::new(), Vec::new());
        for Start { partition, position, is_committed } in member.find_starts(partitions)? {
            starts.push((partition.clone(), position.offset));
            claims.extend((!is_committed).then_some((partition, position)));
        }
        member.commit(&claims)?;
        member.assign(&starts)?;
        starts.iter().for_each(|(partition, offset)| self.window.assign(partition.number, *offset));
        *self.share.lock() = Some(self.window.delivered());
        Ok(())
    }

    /// Whether open takes hold records, and may still be waited for.
    fn awaits_takes(&mut self) -> bool {
        let began = *self.handover_began.get_or_insert_with(Instant::now);
        let awaits = self.window.is_busy() && began.elapsed() < HANDOVER_TIMEOUT;
        self.handover_began = awaits.then_some(began);
        awaits
    }

    fn hand_over(&mut self, partitions: &[Partition]) -> Result<(), Error> {
        if self.awaits_takes() {
            return Ok(());
        }
        self.commit(true);
        partitions.iter().for_each(|partition| self.window.revoke(partition.number));
        self.note_progress();
        self.member.as_mut().map_or(Ok(()), |member| member.release(partitions))
    }

    pub fn deliver(&mut self, records: &[Record]) {
        records.iter().for_each(|record| self.window.deliver(record));
        self.note_progress();
    }

    pub fn roll_back(&mut self, record: Record) {
        self.window.roll_back(record);
    }

    fn partition(&self, number: i32) -> Partition {
        Partition { topic: self.plan.topic.clone(), number }
    }

    fn note_progress(&mut self) {
        let delivered = self.window.delivered();
        for (number, offset) in &delivered {
            let partition = self.partition(*number);
            self.member.iter_mut().for_each(|member| member.passed_on(&partition, *offset));
        }
        if let Some(share) = &mut *self.share.lock() {
            *share = delivered;
        }
    }

    /// Holds the progress against the latest survey, and stores the bookmarks. It asks no broker.
    pub fn review(&mut self) -> Result<(), ChannelError> {
        match self.member.as_mut().filter(|_| self.failure.is_none()).map(Member::review) {
            Some(Ok(moved)) if !moved.is_empty() => {
                moved.iter().for_each(|(partition, offset)| self.window.skip_to(partition.number, *offset));
                self.note_progress();
            }
            Some(Err(error)) => self.fail(error),
            _ => {}
        }
        self.save_bookmarks(false)
    }

    fn save_bookmarks(&mut self, last: bool) -> Result<(), ChannelError> {
        let Some(member) = &mut self.member else { return Ok(()) };
        member.save_bookmarks(last, |cursors| self.local.commit_cursors(OWNER, cursors))
    }

    /// Tells the group what has been delivered. This may be the `last` chance to.
    pub fn commit(&mut self, last: bool) {
        let due = self.window.due().map(|(number, offset)| (self.partition(number), Position::at(offset)));
        let due = Vec::from_iter(due);
        if !due.is_empty() && self.member.as_mut().is_some_and(|member| member.try_commit(&due, last)) {
            self.window.committed();
        }
    }

    /// Leaves the group. What open takes hold goes to the partitions' next reader.
    pub fn leave(&mut self) -> Result<(), ChannelError> {
        self.commit(true);
        let saved = self.save_bookmarks(true);
        self.window.delivered().into_keys().for_each(|number| self.window.revoke(number));
        *self.share.lock() = None;
        self.member = None;
        saved
    }
}
