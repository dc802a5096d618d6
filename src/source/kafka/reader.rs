//! One spell of reading, from joining the group to leaving it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::message::{BorrowedMessage, Message};

use super::events::Converter;
use super::progress::{LineageOffset, Progress};
use super::{Settings, SourceConfig};
use crate::api::{ChannelError, ComponentError, Counter, Intake, Status};
use crate::event::Batch;
use crate::kafka::{Change, ClusterWatcher, Error, Member, Partition, TRICKLE_BYTES};

/// About the most that one poll reads.
const POLL_EVENTS: usize = 10_000;
const POLL_BYTES: usize = 4 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// Consecutive records of one partition: one put. With no events, it only moves the offset.
struct PartitionBatch {
    partition: Partition,
    events: Batch,
    next_offset: i64,
}

type Runs = VecDeque<PartitionBatch>;

pub(super) struct Reader {
    member: Member,
    last_subscribed: Option<Instant>,
    progress: Progress,
    converter: Converter,
    /// Read, and not yet put.
    held: Runs,
    /// Ends the spell once all that is held has been put, since Kafka may no longer have that.
    failure: Option<Error>,
    lag: Counter,
    last_commit: Instant,
}

impl Reader {
    pub fn start(config: &SourceConfig, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let (cursors, receipt) = intake.cursors()?;
        let watcher = Arc::new(ClusterWatcher::start(&config.client, None)?);
        Ok(Self {
            progress: Progress::new(config.client.group(), &cursors, receipt)?,
            member: Member::new(&config.client, &config.env, watcher, &cursors)?,
            last_subscribed: None,
            converter: Converter::new(&config.settings, &config.env),
            held: VecDeque::new(),
            failure: None,
            lag: config.env.counters.named("KafkaConsumerLag"),
            last_commit: Instant::now(),
        })
    }

    pub fn poll(&mut self, config: &SourceConfig, intake: &dyn Intake) -> Result<Status, ComponentError> {
        if self.last_commit.elapsed() >= COMMIT_INTERVAL {
            self.save(intake, false)?;
        }
        if self.failure.is_none() {
            if self.last_subscribed.is_none_or(|last| last.elapsed() >= config.client.metadata_age()) {
                config.wanted.subscribe(&mut self.member, &config.env)?;
                self.last_subscribed = Some(Instant::now());
            }
            if let Some(Change::Revoke(_)) = self.member.change() {
                self.save(intake, true)?;
            }
            let run_limit =
                config.settings.batch_size.map_or(usize::MAX, Into::into).min(intake.batch_limit());
            self.failure = self.follow_group().and_then(|()| self.read(&config.settings, run_limit)).err();
            self.failure.iter().for_each(|failure| self.member.report_failure(failure));
        }
        let idle = self.held.is_empty() && self.member.change().is_none();
        self.put_held(intake)?;
        match self.failure.take() {
            Some(failure) => Err(failure.into()),
            None => Ok(if idle { Status::Idle(COMMIT_INTERVAL) } else { Status::Ready }),
        }
    }

    fn follow_group(&mut self) -> Result<(), Error> {
        match self.member.change() {
            Some(Change::Assign(partitions)) => {
                self.member.assign(&partitions, |partition, _, position| {
                    self.progress.assign(partition, LineageOffset::adopt(position))
                })?;
            }
            Some(Change::Revoke(partitions)) => {
                self.held.retain(|run| !partitions.contains(&run.partition));
                self.progress.revoke(&partitions);
                self.member.release(&partitions)?;
            }
            None => {}
        }
        for (partition, next_offset) in self.member.check_health()? {
            self.held.push_back(PartitionBatch { partition, events: Batch::new(), next_offset });
        }
        Ok(())
    }

    /// How many records to read now.
    fn read_limit(&self) -> usize {
        if self.held.is_empty() {
            return POLL_EVENTS;
        }
        let held_bytes: usize = self.held.iter().map(|run| run.events.size()).sum();
        usize::from(self.member.is_trickle_due() && held_bytes < TRICKLE_BYTES)
    }

    /// Tells the group what is safe, and stores the member's bookmarks. This may be the `last` chance to.
    pub fn save(&mut self, intake: &dyn Intake, last: bool) -> Result<(), ComponentError> {
        let due = self.progress.due(|receipt| intake.is_safe(receipt))?;
        if !due.is_empty() && self.member.try_commit(&due, last) {
            self.progress.committed();
        }
        self.last_commit = Instant::now();
        self.lag.set(self.member.lag());
        match self.member.save_bookmarks(last, |cursors| intake.put(&Batch::new(), cursors).map(drop)) {
            // They are tried again, and must not keep the source from following its group meanwhile.
            Err(ChannelError::Full(_)) if !last => Ok(()),
            saved => Ok(saved?),
        }
    }

    fn read(&mut self, settings: &Settings, run_limit: usize) -> Result<(), Error> {
        let (mut bytes, started) = (0, Instant::now());
        for _ in 0..self.read_limit() {
            let convert = |partition: &Partition, record: &BorrowedMessage<'_>| {
                self.converter.convert(settings, record, |event, is_last| {
                    let run = run_with_room(&mut self.held, partition, run_limit);
                    run.events.push(event);
                    run.next_offset = record.offset() + i64::from(is_last);
                    bytes += event.size();
                });
            };
            let is_dry = self.member.poll(convert)?.is_none();
            if is_dry || bytes >= POLL_BYTES || started.elapsed() >= settings.batch_duration.0 {
                break;
            }
        }
        Ok(())
    }

    fn put_held(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        let (mut newest, mut refusal) = (None, Ok(()));
        while let Some(run) = self.held.pop_front() {
            let Some(mark) = self.progress.mark(&run.partition, run.next_offset) else { continue };
            match intake.start_put(&run.events, &[self.progress.cursor(&run.partition, mark)]) {
                Ok(receipt) => {
                    self.member.passed_on(&run.partition, run.next_offset);
                    self.progress.advance(run.partition, mark, receipt.clone());
                    newest = Some(receipt);
                }
                Err(error) => {
                    self.held.push_front(run);
                    refusal = Err(error);
                    break;
                }
            }
        }
        newest.map_or(Ok(()), |receipt| intake.wait(&receipt))?;
        Ok(refusal?)
    }
}

fn run_with_room<'a>(held: &'a mut Runs, partition: &Partition, limit: usize) -> &'a mut PartitionBatch {
    if !held.back().is_some_and(|run| run.partition == *partition && run.events.len() < limit) {
        held.push_back(PartitionBatch { partition: partition.clone(), events: Batch::new(), next_offset: 0 });
    }
    held.back_mut().expect("a run was found or added")
}
