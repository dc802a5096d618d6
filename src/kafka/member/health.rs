//! Comparing a member's progress with the cluster's status: what is lost, how far behind it is, and what is stuck.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;

use super::assignment::ReadState;
use super::bookmarks::Deleted;
use super::{Member, check_ids};
use crate::api::{Counter, Environment, Fate, Stalls};
use crate::kafka::native::{self, Descriptions};
use crate::kafka::position::{Offsets, read_list};
use crate::kafka::watcher::ClusterStatus;
use crate::kafka::{Error, Partition};

/// A rebalance or a change of leader that takes no longer than this is no stall.
const STALL_AFTER: Duration = Duration::from_secs(10);
/// A member has got over its predecessor's failure once it has had its partitions for this long.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The subjects of stalls. Both outlast a member, so that one that keeps failing never looks healthy.
const CLUSTER: &str = "cluster";
const LAST_FAILURE: &str = "last failure";

pub(super) struct Health {
    name: String,
    stalls: Stalls,
    /// These two count the records that Kafka deleted before they were read.
    retention: Counter,
    topic_deleted: Counter,
    /// Statuses that began before this are about another assignment, or have been checked.
    seen: Instant,
    due: Instant,
    joining_since: Option<Instant>,
    joined: Option<Instant>,
    /// The client has had nothing to give since the last status was checked.
    pub ran_dry: bool,
}

impl Health {
    pub fn new(name: &str, env: &Environment) -> Self {
        let [retention, topic_deleted] =
            ["retention", "topic_deleted"].map(|cause| env.counters.fate(Fate::Lost, cause));
        let (name, stalls, now) = (name.to_owned(), env.stalls.clone(), Instant::now());
        let (joining_since, joined, ran_dry) = Default::default();
        Self { name, stalls, retention, topic_deleted, seen: now, due: now, joining_since, joined, ran_dry }
    }

    /// Moves the reading on to `offset`, over offsets that gave no record.
    pub fn skip(&self, partition: &Partition, reading: &mut ReadState, offset: i64, oldest: Option<i64>) {
        let from = reading.next;
        if let count @ 1.. = reading.skip_to(offset, oldest) {
            self.retention.add(count);
            log::error!(
                "{}: up to {count} records of {partition} are lost, from offset {from} on: Kafka deleted them \
                 before they were read; raise the topic's retention, or read it sooner",
                self.name
            );
        }
    }

    pub fn rescoped(&mut self, is_joining: bool) {
        self.seen = Instant::now();
        self.joining_since = is_joining.then(|| self.joining_since.unwrap_or(self.seen));
    }

    pub fn joined(&mut self) {
        self.joining_since = None;
        self.joined.get_or_insert_with(Instant::now);
    }
}

impl Member {
    /// Call this often, unless the member has failed. It returns the partitions that have moved on without
    /// a record, such as over the marker that ends a transaction, with the offset that each has reached.
    pub fn check_health(&mut self) -> Result<Offsets, Error> {
        let now = Instant::now();
        if now < self.health.due {
            return Ok(Offsets::new());
        }
        self.health.due = now + CHECK_INTERVAL;
        let (status, failure) = self.watcher.latest();
        if let Some(failure) = failure {
            self.stall(&failure);
            return Ok(Offsets::new());
        }
        let Some(status) = status.filter(|status| status.began > self.health.seen) else {
            return Ok(Offsets::new());
        };
        self.health.seen = status.began;
        check_ids(&self.assignment, &status.topics)?;
        self.count_deleted(&status.topics);
        self.note_ends(&status);
        let (moved, starved) = self.catch_up(&status)?;

        let is_left_out = self.health.joining_since.is_some_and(|since| since.elapsed() >= STALL_AFTER);
        let complaint = || self.consumer.reporter().last_error();
        match (status.check(&self.topics), starved) {
            (Err(error), _) => self.stall(&error.to_string()),
            _ if is_left_out => self.stall(&format!("the group has not let this member join{}", complaint())),
            (_, Some(partition)) => {
                self.stall(&format!("records wait in {partition}, and none can be fetched{}", complaint()));
            }
            _ if self.health.stalls.clear(CLUSTER) => {
                log::info!("{}: Kafka can be read again", self.client.name)
            }
            _ => {}
        }
        if self.health.joined.is_some_and(|joined| joined.elapsed() >= HEALTHY_AFTER) {
            self.health.stalls.clear(LAST_FAILURE);
        }
        Ok(moved)
    }

    /// Returns the partitions that have moved without a record, and one that has long been starved.
    fn catch_up(&mut self, status: &ClusterStatus) -> Result<(Offsets, Option<Partition>), Error> {
        // The offset after the last that the client has given out or stepped over, where there is one.
        let positions = self.consumer.handle().position().map_err(Error::of("find the client's position"))?;
        let positions = read_list(&positions, |offset, _| offset);
        let (mut moved, mut starved) = (Offsets::new(), None);
        let ran_dry = std::mem::take(&mut self.health.ran_dry);
        for (partition, range) in &status.ranges {
            let Some(reading) = self.assignment.get_mut(partition) else { continue };
            reading.range = Some(*range);
            let before = reading.next;
            if let Some(position) = positions.get(partition).filter(|position| **position > before) {
                // The last offset that the client stepped over was there, so it is no loss.
                let oldest = native::oldest_offset(self.consumer.handle().client(), partition);
                self.health.skip(partition, reading, position - 1, oldest);
                reading.read(position - 1);
            }
            match ran_dry.then(|| reading.starve()).flatten() {
                // No record will come to show the gap.
                Some(_) if range.oldest >= range.end => self.health.skip(partition, reading, range.end, None),
                Some(waited) if waited >= STALL_AFTER => starved = Some(partition.clone()),
                _ => {}
            }
            if reading.next > before {
                moved.insert(partition.clone(), reading.next);
            }
        }
        Ok((moved, starved))
    }

    pub(super) fn note_ends(&mut self, status: &ClusterStatus) {
        for (partition, range) in &status.ranges {
            if let (Some(reading), Some(Ok(topic))) =
                (self.assignment.get(partition), status.topics.get(&partition.topic))
                && topic.id == reading.topic
            {
                self.bookmarks.change(partition, |bookmark| bookmark.end = range.end);
            }
        }
    }

    pub(super) fn count_deleted(&mut self, topics: &Descriptions) {
        let is_being_read = |partition: &Partition| self.assignment.contains_key(partition);
        for Deleted { partition, next, unread } in self.bookmarks.find_deleted(topics, is_being_read) {
            self.health.topic_deleted.add(unread);
            log::log!(
                if unread > 0 { log::Level::Error } else { log::Level::Warn },
                "{}: the topic of {partition} was deleted, and what it held from offset {next} on is lost: \
                 {unread} records when it was last seen. A new topic of that name is read from its start",
                self.client.name
            );
        }
    }

    fn stall(&self, message: &str) {
        if self.health.stalls.report(CLUSTER, message) {
            log::warn!("{}: {message}", self.client.name);
        }
    }

    /// Keeps the component failing until a later member has worked for a while.
    pub fn report_failure(&self, error: &Error) {
        if !matches!(error, Error::Replaced(_)) {
            self.health.stalls.report(LAST_FAILURE, error.to_string());
        }
    }

    /// The records in this member's partitions that its owner has yet to pass on, as last seen.
    pub fn lag(&self) -> u64 {
        let lags = self.assignment.iter().filter_map(|(partition, reading)| {
            Some(reading.range?.records_from(self.bookmarks.get(partition)?.next))
        });
        lags.sum()
    }
}
