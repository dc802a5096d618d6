//! The consumer that all of an agent's takes share.

use std::time::{Duration, Instant};

use rdkafka::Message;

use super::Plan;
use super::window::{Record, Window};
use crate::event::Event;
use crate::kafka::{Change, Decoder, Error, Member, Partition, Position};

/// How long a rebalance waits for open takes. The next reader repeats those that are slower.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Takers {
    member: Member,
    topic: String,
    decoder: Decoder,
    pub window: Window,
    handover_began: Option<Instant>,
}

impl Takers {
    pub fn join(plan: &Plan) -> Result<Self, Error> {
        let member = Member::new(&plan.consumer, &plan.env)?;
        member.subscribe(std::slice::from_ref(&plan.topic))?;
        let decoder = Decoder::new(plan.layout.flume_format, &plan.env.counters);
        Ok(Self {
            member,
            topic: plan.topic.clone(),
            decoder,
            window: Window::default(),
            handover_began: None,
        })
    }

    /// The next record that is ready.
    pub fn next(&mut self) -> Result<Option<Record>, Error> {
        match self.member.change() {
            Some(Change::Assign(partitions)) => self.assign(partitions)?,
            Some(Change::Revoke(partitions)) => return self.hand_over(&partitions).map(|()| None),
            None => {}
        }
        if let Some(record) = self.window.take_returned() {
            return Ok(Some(record));
        }
        let Some(message) = self.member.poll()? else { return Ok(None) };
        let mut event = Event::default();
        self.decoder.decode(&message, &mut event);
        Ok(Some(self.window.admit(message.partition(), message.offset(), event)))
    }

    fn assign(&mut self, partitions: Vec<Partition>) -> Result<(), Error> {
        let mut committed = self.member.committed(&partitions)?;
        let (mut first_positions, mut starts) = (Vec::new(), Vec::new());
        for partition in partitions {
            let offset = match committed.remove(&partition) {
                Some(position) => position.offset,
                None => {
                    let position = self.member.first_position(&partition)?;
                    first_positions.push((partition.clone(), position.clone()));
                    position.offset
                }
            };
            self.window.assign(partition.number, offset);
            starts.push((partition, offset));
        }
        // Or `latest` would skip what is put between now and a restart.
        self.member.commit(&first_positions)?;
        self.member.assign(&starts)
    }

    fn hand_over(&mut self, partitions: &[Partition]) -> Result<(), Error> {
        let began = *self.handover_began.get_or_insert_with(Instant::now);
        if self.window.is_busy() && began.elapsed() < HANDOVER_TIMEOUT {
            return Ok(());
        }
        self.handover_began = None;
        self.commit(true);
        partitions.iter().for_each(|partition| self.window.revoke(partition.number));
        self.member.release(partitions)
    }

    /// Tells the group what has been delivered. This may be the `last` chance to.
    pub fn commit(&mut self, last: bool) {
        let due = Vec::from_iter(self.window.due().map(|(number, offset)| {
            (Partition { topic: self.topic.clone(), number }, Position { offset, note: String::new() })
        }));
        if !due.is_empty() && self.member.try_commit(&due, last) {
            self.window.committed();
        }
    }
}
