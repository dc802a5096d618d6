//! One spell of reading, from joining the group to leaving it.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rdkafka::message::{BorrowedMessage, Headers, Message};

use super::progress::{Mark, Progress};
use super::subscription::Subscription;
use super::{Plan, Settings};
use crate::api::{ComponentError, Intake, Status, check_event_size};
use crate::event::{Batch, Event};
use crate::kafka::{Change, Decoder, Member, Partition};

/// About the most that one poll reads.
const POLL_EVENTS: usize = 10_000;
const POLL_BYTES: usize = 4 << 20;
/// While the channel is full, one more record is read at each interval, up to this many bytes held.
/// That keeps the source in its group, and lets it follow rebalances.
const HELD_BYTES: usize = 32 << 20;
const TRICKLE_INTERVAL: Duration = Duration::from_secs(1);
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// Consecutive records of one partition: one put.
struct Run {
    partition: Partition,
    events: Batch,
    next_offset: i64,
}

pub(super) struct Reader {
    member: Member,
    subscription: Subscription,
    progress: Progress,
    decoder: Decoder,
    /// Read, and not yet put.
    held: VecDeque<Run>,
    last_read: Instant,
    last_commit: Instant,
}

impl Reader {
    pub fn start(plan: &Plan, intake: &dyn Intake) -> Result<Self, ComponentError> {
        let (cursors, receipt) = intake.cursors()?;
        Ok(Self {
            progress: Progress::new(plan.client.group(), cursors, receipt)?,
            member: Member::new(&plan.client, &plan.env)?,
            subscription: Subscription::default(),
            decoder: Decoder::new(plan.settings.flume_format, &plan.env.counters),
            held: VecDeque::new(),
            last_read: Instant::now(),
            last_commit: Instant::now(),
        })
    }

    pub fn poll(&mut self, plan: &Plan, intake: &dyn Intake) -> Result<Status, ComponentError> {
        self.subscription.refresh(&self.member, &plan.wanted, plan.client.metadata_age())?;
        match self.member.change() {
            Some(Change::Assign(partitions)) => self.assign(partitions)?,
            Some(Change::Revoke(partitions)) => self.revoke(&partitions, intake)?,
            None => {}
        }
        if self.last_commit.elapsed() >= COMMIT_INTERVAL {
            self.commit_safe(intake, false)?;
        }
        let run_limit = plan.settings.batch_size.map_or(usize::MAX, Into::into).min(intake.batch_limit());
        let read = self.read(&plan.settings, self.appetite(), run_limit);
        let idle = self.held.is_empty() && self.member.change().is_none();
        // What came before an unreadable record goes first. Its error outranks a full channel,
        // which would only be polled again, and so pass the record by.
        read.and(self.put_held(intake))?;
        Ok(if idle { Status::Idle(COMMIT_INTERVAL) } else { Status::Ready })
    }

    /// How many records to read now.
    fn appetite(&self) -> usize {
        if self.held.is_empty() {
            return POLL_EVENTS;
        }
        let held_bytes: usize = self.held.iter().map(|run| run.events.size()).sum();
        usize::from(self.last_read.elapsed() >= TRICKLE_INTERVAL && held_bytes < HELD_BYTES)
    }

    fn assign(&mut self, partitions: Vec<Partition>) -> Result<(), ComponentError> {
        let mut committed = self.member.committed(&partitions)?;
        let (mut claims, mut starts) = (Vec::new(), Vec::new());
        for partition in partitions {
            let position =
                committed.remove(&partition).map_or_else(|| self.member.first_position(&partition), Ok)?;
            let mark = Mark::of(&position).unwrap_or_else(|| {
                let mark = Mark { lineage: fastrand::u64(..), offset: position.offset };
                claims.push((partition.clone(), mark.position()));
                mark
            });
            let start = self.progress.assign(&partition, mark);
            starts.push((partition, start));
        }
        self.member.commit(&claims)?;
        Ok(self.member.assign(&starts)?)
    }

    fn revoke(&mut self, partitions: &[Partition], intake: &dyn Intake) -> Result<(), ComponentError> {
        self.commit_safe(intake, true)?;
        self.held.retain(|run| !partitions.contains(&run.partition));
        self.progress.revoke(partitions);
        Ok(self.member.release(partitions)?)
    }

    /// Tells the group what is safe. This may be the `last` chance to.
    pub fn commit_safe(&mut self, intake: &dyn Intake, last: bool) -> Result<(), ComponentError> {
        let due = self.progress.due(|receipt| intake.is_safe(receipt))?;
        if !due.is_empty() && self.member.try_commit(&due, last) {
            self.progress.committed();
        }
        self.last_commit = Instant::now();
        Ok(())
    }

    fn read(&mut self, settings: &Settings, most: usize, run_limit: usize) -> Result<(), ComponentError> {
        let (mut event, mut bytes, started) = (Event::default(), 0, Instant::now());
        for _ in 0..most {
            self.last_read = started;
            let Some(record) = self.member.poll()? else { break };
            self.decoder.decode(&record, &mut event);
            add_headers(settings, &record, &mut event);
            check_event_size(event.view()).map_err(|limit| {
                let (topic, number, offset) = (record.topic(), record.partition(), record.offset());
                ComponentError::setup(format!("offset {offset} of {topic}-{number} is too large: {limit}"))
            })?;
            hold(&mut self.held, &record, &event, run_limit);
            bytes += event.view().size();
            if bytes >= POLL_BYTES || started.elapsed() >= settings.batch_duration.0 {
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

fn hold(held: &mut VecDeque<Run>, record: &BorrowedMessage<'_>, event: &Event, run_limit: usize) {
    let (topic, number, next_offset) = (record.topic(), record.partition(), record.offset() + 1);
    match held.back_mut() {
        Some(run)
            if run.partition.number == number
                && run.partition.topic == topic
                && run.events.len() < run_limit =>
        {
            run.events.push(event);
            run.next_offset = next_offset;
        }
        _ => {
            let partition = Partition { topic: topic.to_owned(), number };
            held.push_back(Run { partition, events: Batch::from_iter([event]), next_offset });
        }
    }
}

/// Headers that came inside a Flume event are kept.
fn add_headers(settings: &Settings, record: &BorrowedMessage<'_>, event: &mut Event) {
    let copied = record.headers().filter(|_| !settings.headers.0.is_empty());
    for (all, index) in copied.into_iter().flat_map(|all| (0..all.count()).map(move |index| (all, index))) {
        // The crate panics on a name that is not UTF-8, which can be none of those asked for.
        let Ok(Some(header)) = catch_unwind(AssertUnwindSafe(|| all.try_get(index))) else { continue };
        for (ours, _) in settings.headers.0.iter().filter(|(_, theirs)| *theirs == header.key) {
            event.headers.set(ours, &String::from_utf8_lossy(header.value.unwrap_or_default()));
        }
    }
    let mut add = |key: &str, value: &str| {
        if event.headers.get(key).is_none() {
            event.headers.set(key, value);
        }
    };
    if let Some(millis) = record.timestamp().to_millis() {
        add("timestamp", &millis.to_string());
    }
    if settings.set_topic_header {
        add(&settings.topic_header, record.topic());
    }
    add("partition", &record.partition().to_string());
    add("offset", &record.offset().to_string());
}
