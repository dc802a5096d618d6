//! Membership of a consumer group. The owner has the last word on where each partition starts, and on
//! when it lets go.
//!
//! An offset means something only in the topic that it was read from, so every stored offset carries its
//! topic's id. A member that finds another topic under the name fails, and the next starts at its beginning.

mod assignment;
mod bookmarks;
mod group;
mod health;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{Offset, TopicPartitionList};

use self::assignment::{Assignment, ReadState};
use self::bookmarks::{Bookmark, Bookmarks};
pub(crate) use self::group::Change;
use self::group::GroupConsumer;
use self::health::Health;
use super::native::{self, Descriptions};
use super::position::{Committed, Offsets, committed, list_of};
use super::watcher::Scope;
use super::{Client, ClusterWatcher, Error, Partition, Position, REQUEST_TIMEOUT, Reset, TopicId};
use crate::api::{ChannelError, Counter, Cursor, CursorUpdate, Environment};
use crate::backoff::Failures;

/// An owner with no room for records still reads one at each interval, until it holds this many bytes. Only a
/// read keeps the member in its group and shows a rebalance, and the whole group waits for its answer.
pub(crate) const TRICKLE_BYTES: usize = 32 << 20;
const TRICKLE_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILED_COMMIT: Duration = Duration::from_secs(2);
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(2);
/// Records are passed on for this long after their topic's id was confirmed. That is less than the client
/// pauses after the failed fetch that a deletion causes, so none of them comes from a successor.
const ID_LEASE: Duration = Duration::from_millis(400);
/// Without an answer, reading goes on: a successor that is noticed late is only read in part twice.
const ID_TIMEOUT: Duration = Duration::from_secs(3);
const ID_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Member {
    consumer: GroupConsumer,
    watcher: Arc<ClusterWatcher>,
    client: Client,
    /// Those that it has subscribed to.
    pub topics: Vec<String>,
    assignment: Assignment,
    /// The latest record's. It is reused, so that looking a record's partition up allocates nothing.
    partition: Partition,
    bookmarks: Bookmarks,
    health: Health,
    pub last_poll: Instant,
    ids_due: Instant,
    failed_commits: Failures,
    bookmarks_due: Instant,
    commit_millis: Counter,
}

impl Member {
    /// Connects, and joins no group yet. The environment's waker is woken when there is something to poll.
    /// `cursors` hold what [`save_bookmarks`](Self::save_bookmarks) gave earlier members.
    pub fn new(
        client: &Client,
        env: &Environment,
        watcher: Arc<ClusterWatcher>,
        cursors: &[Cursor],
    ) -> Result<Self, Error> {
        let (consumer, now) = (GroupConsumer::new(client, env.waker.clone())?, Instant::now());
        Ok(Self {
            health: Health::new(&client.name, env),
            consumer,
            watcher,
            client: client.clone(),
            topics: Vec::new(),
            assignment: Assignment::new(),
            partition: Partition::default(),
            bookmarks: Bookmarks::new(client.group(), cursors),
            last_poll: now,
            ids_due: now,
            failed_commits: Failures::default(),
            bookmarks_due: now,
            commit_millis: env.counters.named("KafkaCommitTimer"),
        })
    }

    pub fn subscribe(&mut self, topics: &[String]) -> Result<(), Error> {
        topics.clone_into(&mut self.topics);
        self.rescope();
        if topics.is_empty() {
            self.consumer.handle().unsubscribe();
            return Ok(());
        }
        let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
        self.consumer.handle().subscribe(&topics).map_err(Error::of("subscribe"))
    }

    /// The names of all of the cluster's topics.
    pub fn all_topics(&self) -> Result<Vec<String>, Error> {
        let metadata = self.consumer.handle().fetch_metadata(None, REQUEST_TIMEOUT);
        let metadata = metadata.map_err(Error::of("list topics"))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// Gives `read` the next record that is ready. There is none while a [`change`](Self::change) waits.
    /// After an error the member is of no more use, except to commit.
    pub fn poll<T>(
        &mut self,
        read: impl FnOnce(&Partition, &BorrowedMessage<'_>) -> T,
    ) -> Result<Option<T>, Error> {
        let record = self.consumer.poll();
        self.last_poll = Instant::now();
        let Some(record) = record? else {
            self.health.ran_dry = true;
            return Ok(None);
        };
        if self.last_poll >= self.ids_due {
            let names = self.assignment.keys().map(|partition| partition.topic.as_str());
            let lease = match self.watcher.metadata().describe(&names.collect(), ID_TIMEOUT) {
                Ok(topics) => check_ids(&self.assignment, &topics).map(|()| ID_LEASE)?,
                Err(error) => {
                    log::debug!("{}: {error}", self.client.name);
                    ID_RETRY
                }
            };
            // Counted from the answer, or a slow broker would be asked again for every record.
            self.ids_due = Instant::now() + lease;
        }
        record.topic().clone_into(&mut self.partition.topic);
        self.partition.number = record.partition();
        if let Some(reading) = self.assignment.get_mut(&self.partition) {
            if record.offset() > reading.next {
                let oldest = native::oldest_offset(self.consumer.handle().client(), &self.partition);
                self.health.skip(&self.partition, reading, record.offset(), oldest);
            }
            reading.read(record.offset());
        }
        Ok(Some(read(&self.partition, &record)))
    }

    /// Whether to read a record even without room for it. See [`TRICKLE_BYTES`].
    pub fn is_trickle_due(&self) -> bool {
        self.last_poll.elapsed() >= TRICKLE_INTERVAL
    }

    pub fn change(&self) -> Option<Change> {
        self.consumer.change()
    }

    /// Answers [`Change::Assign`], and returns the offset at which each partition starts. That is for `choose` to
    /// say, which is shown the topic's id and the group's position, and may move the latter. The position is
    /// committed before anything is read, or a restart might find another.
    pub fn assign(
        &mut self,
        partitions: &[Partition],
        mut choose: impl FnMut(&Partition, TopicId, &mut Position) -> i64,
    ) -> Result<Offsets, Error> {
        let names =
            partitions.iter().chain(self.bookmarks.behind()).map(|partition| partition.topic.as_str());
        let topics = self.watcher.metadata().describe(&names.collect(), REQUEST_TIMEOUT)?;
        check_ids(&self.assignment, &topics)?;
        self.count_deleted(&topics);
        let committed = committed(self.consumer.handle(), partitions)?;
        let (mut claims, mut starts) = (Vec::new(), Offsets::new());
        for (partition, mut position) in self.find_positions(partitions, &committed, &topics)? {
            let (topic, next) = (id_of(&partition.topic, &topics)?, position.offset);
            let end = self.bookmarks.get(&partition).map_or(next, |bookmark| bookmark.end);
            self.bookmarks.set(&partition, Bookmark { topic, next, end });
            starts.insert(partition.clone(), choose(&partition, topic, &mut position));
            if committed.get(&partition) != Some(&(position.clone(), topic)) {
                claims.push((partition, position));
            }
        }
        self.commit(&claims)?;
        self.start_reading(&starts).map(|()| starts)
    }

    /// Where the group stands in each partition, by its own account, or the bookmarks, or `auto.offset.reset`.
    fn find_positions(
        &self,
        partitions: &[Partition],
        committed: &Committed,
        topics: &Descriptions,
    ) -> Result<Vec<(Partition, Position)>, Error> {
        let (mut positions, mut new) = (Vec::new(), Vec::new());
        for partition in partitions.iter().cloned() {
            let id = id_of(&partition.topic, topics)?;
            // Without ids, offsets that are gone may be the only sign of a topic made anew.
            let remembered = self.bookmarks.get(&partition).filter(|bookmark| bookmark.topic.is_same_as(id));
            let position = match (committed.get(&partition), remembered) {
                (Some((position, its_id)), _) if !its_id.differs_from(id) => position.clone(),
                (_, Some(bookmark)) => Position::at(bookmark.next),
                // A member of the group committed this after its topic was deleted.
                (Some(_), None) => Position::at(0),
                (None, None) => {
                    new.push(partition);
                    continue;
                }
            };
            positions.push((partition, position));
        }
        let ranges = self.watcher.metadata().ranges(&new, topics)?;
        for partition in new {
            let offset = match (self.client.reset, ranges.get(&partition)) {
                (Reset::Earliest, range) => range.map_or(0, |range| range.oldest),
                // A partition that is new in a known topic holds nothing from before the first start.
                (Reset::Latest, _) if self.bookmarks.knows(&partition.topic) => 0,
                (Reset::Latest, Some(range)) => range.end,
                (Reset::Latest, None) => return Err(Error::Leaderless(partition)),
                (Reset::None, _) => return Err(Error::NoOffset(partition)),
            };
            positions.push((partition, Position::at(offset)));
        }
        Ok(positions)
    }

    fn start_reading(&mut self, starts: &Offsets) -> Result<(), Error> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in starts {
            list.add_partition_offset(&partition.topic, partition.number, Offset::Offset(*offset))
                .map_err(Error::of("seek"))?;
            self.assignment.insert(partition.clone(), ReadState::new(self.id_of(partition), *offset));
            self.passed_on(partition, *offset);
        }
        if !starts.is_empty() {
            let described = starts.iter().map(|(partition, offset)| format!("{partition} from {offset}"));
            log::info!("{}: reading {}", self.client.name, Vec::from_iter(described).join(", "));
        }
        // What waits in the other partitions is now another member's to read, or to lose.
        for partition in Vec::from_iter(self.bookmarks.behind().cloned()) {
            if !self.assignment.contains_key(&partition) {
                self.bookmarks.change(&partition, |bookmark| bookmark.end = bookmark.next);
            }
        }
        self.rescope();
        self.health.joined();
        self.consumer.answer(true, &list)
    }

    /// Answers [`Change::Revoke`].
    pub fn release(&mut self, partitions: &[Partition]) -> Result<(), Error> {
        self.assignment.retain(|partition, _| !partitions.contains(partition));
        self.rescope();
        self.consumer.answer(false, &list_of(partitions))
    }

    fn rescope(&mut self) {
        let behind = self.bookmarks.behind().map(|partition| &partition.topic);
        let topics = self.topics.iter().chain(behind).cloned().collect();
        let partitions = Vec::from_iter(self.assignment.keys().cloned());
        let lacks_partitions = partitions.is_empty() && !self.topics.is_empty();
        self.health.rescoped(lacks_partitions && self.client.has_classic_group());
        self.watcher.set_scope(Scope { topics, partitions });
    }

    /// The id that the partition's topic had when its start was found.
    pub fn id_of(&self, partition: &Partition) -> TopicId {
        self.bookmarks.get(partition).map(|bookmark| bookmark.topic).unwrap_or_default()
    }

    /// Notes that the owner has put or delivered all before `offset`.
    pub fn passed_on(&mut self, partition: &Partition, offset: i64) {
        self.bookmarks.change(partition, |bookmark| bookmark.next = offset);
    }

    /// Has the owner `store` the bookmarks among its cursors, now and then or at the `last` chance.
    pub fn save_bookmarks(
        &mut self,
        last: bool,
        store: impl FnOnce(&[CursorUpdate]) -> Result<(), ChannelError>,
    ) -> Result<(), ChannelError> {
        if !last && Instant::now() < self.bookmarks_due {
            return Ok(());
        }
        if last && let Some(status) = self.watcher.latest().0 {
            self.note_ends(&status);
        }
        let updates = self.bookmarks.updates();
        if !updates.is_empty() {
            self.bookmarks_due = Instant::now() + BOOKMARK_INTERVAL;
            store(&updates)?;
            self.bookmarks.saved();
        }
        Ok(())
    }

    /// Commits the positions, and waits for the group's answer.
    pub fn commit(&self, positions: &[(Partition, Position)]) -> Result<(), Error> {
        if positions.is_empty() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for (partition, position) in positions {
            let mut element = list.add_partition(&partition.topic, partition.number);
            element.set_offset(Offset::Offset(position.offset)).map_err(Error::of("commit offsets"))?;
            element.set_metadata(position.text(self.id_of(partition)));
        }
        let started = Instant::now();
        let answer = self.consumer.commit(list);
        self.commit_millis.add(started.elapsed().as_millis() as u64);
        answer
    }

    /// Commits what a later commit can make up for, and says whether it did. A failure is logged, and
    /// holds back the next attempts unless they are the `last` chance.
    pub fn try_commit(&mut self, positions: &[(Partition, Position)], last: bool) -> bool {
        if (!last && self.failed_commits.within(|_| PAUSE_AFTER_FAILED_COMMIT))
            || self.consumer.handle().assignment_lost()
        {
            return false;
        }
        let Err(error) = self.commit(positions) else { return true };
        let outlook = if last { "the next reader may repeat some events" } else { "trying again later" };
        log::warn!("{}: {error}; {outlook}", self.client.name);
        self.failed_commits.add();
        false
    }
}

fn id_of(topic: &str, topics: &Descriptions) -> Result<TopicId, Error> {
    let answer = topics.get(topic).ok_or(Error::Silent("look up topics"))?;
    answer.as_ref().map(|description| description.id).map_err(|code| Error::unreadable(topic, *code))
}

/// Fails if an assigned topic's name has passed to another topic.
fn check_ids(assignment: &Assignment, topics: &Descriptions) -> Result<(), Error> {
    let replaced = assignment.iter().find(|(partition, reading)| {
        id_of(&partition.topic, topics).is_ok_and(|now| now.differs_from(reading.topic))
    });
    replaced.map_or(Ok(()), |(partition, _)| Err(Error::Replaced(partition.topic.clone())))
}
