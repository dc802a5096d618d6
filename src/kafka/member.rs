//! Membership of a consumer group. The owner decides where each partition starts, and when it lets go.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::client::Reporter;
use super::{Client, Error, REQUEST_TIMEOUT};
use crate::api::{Counter, Environment};

/// Left to itself, the client would wait for a lost coordinator for a whole session.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILED_COMMIT: Duration = Duration::from_secs(2);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Partition {
    pub topic: String,
    pub number: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

/// A group's place in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    /// The next offset to read.
    pub offset: i64,
    /// The text that Kafka keeps with it.
    pub note: String,
}

/// What the group asks. It waits until [`Member::assign`] or [`Member::release`] answers.
#[derive(Clone)]
pub(crate) enum Change {
    Assign(Vec<Partition>),
    Revoke(Vec<Partition>),
}

type Handle = BaseConsumer<Callbacks>;

pub(crate) struct Member {
    /// Only `drop` empties it.
    consumer: Option<Arc<Handle>>,
    reset: String,
    next_commit: Instant,
    commit_millis: Counter,
}

impl Member {
    /// Connects, and joins no group yet. The environment's waker is woken when there is something to poll.
    pub fn new(client: &Client, env: &Environment) -> Result<Self, Error> {
        let callbacks = Callbacks {
            reporter: client.reporter(),
            change: Mutex::default(),
            leaving: AtomicBool::new(false),
        };
        let mut consumer: Handle = client.create(callbacks)?;
        let waker = env.waker.clone();
        consumer.set_nonempty_callback(move || waker.wake());
        Ok(Self {
            consumer: Some(Arc::new(consumer)),
            reset: client.get("auto.offset.reset").to_owned(),
            next_commit: Instant::now(),
            commit_millis: env.counters.named("KafkaCommitTimer"),
        })
    }

    fn consumer(&self) -> &Arc<Handle> {
        self.consumer.as_ref().expect("the member has not been dropped")
    }

    fn name(&self) -> &str {
        &self.consumer().context().reporter.name
    }

    pub fn subscribe(&self, topics: &[String]) -> Result<(), Error> {
        if topics.is_empty() {
            self.consumer().unsubscribe();
            return Ok(());
        }
        let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
        self.consumer().subscribe(&topics).map_err(Error::of("subscribe"))
    }

    /// The number of partitions of one topic, or of all.
    pub fn topics(&self, only: Option<&str>) -> Result<BTreeMap<String, usize>, Error> {
        let metadata =
            self.consumer().fetch_metadata(only, REQUEST_TIMEOUT).map_err(Error::of("list topics"))?;
        Ok(metadata
            .topics()
            .iter()
            .map(|topic| (topic.name().to_owned(), topic.partitions().len()))
            .collect())
    }

    /// The next record that is ready. There is none while a [`change`](Self::change) waits.
    pub fn poll(&self) -> Result<Option<BorrowedMessage<'_>>, Error> {
        use RDKafkaErrorCode::{AutoOffsetReset, BadCompression, BadMessage, Fatal, NotImplemented};
        if self.consumer().context().change.lock().is_some() {
            return Ok(None);
        }
        match self.consumer().poll(Duration::ZERO).transpose() {
            // The client would go on to the records after those that it could not read.
            Err(
                cause @ (KafkaError::MessageConsumptionFatal(_)
                | KafkaError::MessageConsumption(
                    Fatal | AutoOffsetReset | BadCompression | BadMessage | NotImplemented,
                )),
            ) => Err(Error::Request { action: "read", cause }),
            // The rest has been logged, and the client tries again by itself.
            polled => Ok(polled.unwrap_or_default()),
        }
    }

    pub fn change(&self) -> Option<Change> {
        self.consumer().context().change.lock().clone()
    }

    /// What the group has committed, for the partitions where it has.
    pub fn committed(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Position>, Error> {
        let failed = Error::of("read the group's offsets");
        let mut committed = BTreeMap::new();
        if partitions.is_empty() {
            return Ok(committed);
        }
        let list =
            self.consumer().committed_offsets(list_of(partitions), REQUEST_TIMEOUT).map_err(&failed)?;
        for element in list.elements() {
            element.error().map_err(&failed)?;
            if let Offset::Offset(offset) = element.offset() {
                let partition = Partition { topic: element.topic().to_owned(), number: element.partition() };
                committed.insert(partition, Position { offset, note: element.metadata().to_owned() });
            }
        }
        Ok(committed)
    }

    /// The offset of a partition's oldest record, and the one after its newest.
    pub fn bounds(&self, partition: &Partition) -> Result<(i64, i64), Error> {
        let bounds = self.consumer().fetch_watermarks(&partition.topic, partition.number, REQUEST_TIMEOUT);
        bounds.map_err(Error::of("find the ends of a partition"))
    }

    /// Where `auto.offset.reset` starts a partition for which the group has no offset.
    pub fn first_position(&self, partition: &Partition) -> Result<Position, Error> {
        let offset = match self.reset.as_str() {
            "earliest" => 0,
            "latest" => self.bounds(partition)?.1,
            _ => return Err(Error::NoOffset(partition.clone())),
        };
        Ok(Position { offset, note: String::new() })
    }

    /// Answers [`Change::Assign`] with the offset at which each partition starts.
    pub fn assign(&self, starts: &[(Partition, i64)]) -> Result<(), Error> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in starts {
            let oldest = *offset == 0 && self.reset == "earliest";
            let offset = if oldest { Offset::Beginning } else { Offset::Offset(*offset) };
            list.add_partition_offset(&partition.topic, partition.number, offset)
                .map_err(Error::of("seek"))?;
        }
        if !starts.is_empty() {
            let described = starts.iter().map(|(partition, offset)| format!("{partition} from {offset}"));
            log::info!("{}: reading {}", self.name(), Vec::from_iter(described).join(", "));
        }
        self.answer(true, &list)
    }

    /// Answers [`Change::Revoke`].
    pub fn release(&self, partitions: &[Partition]) -> Result<(), Error> {
        self.answer(false, &list_of(partitions))
    }

    fn answer(&self, assign: bool, list: &TopicPartitionList) -> Result<(), Error> {
        self.consumer().context().change.lock().take();
        apply(self.consumer(), assign, list).map_err(Error::of("follow the group's rebalance"))
    }

    /// Commits the positions, and waits for the group's answer.
    pub fn commit(&self, positions: &[(Partition, Position)]) -> Result<(), Error> {
        const ACTION: &str = "commit offsets";
        if positions.is_empty() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for (partition, position) in positions {
            let mut element = list.add_partition(&partition.topic, partition.number);
            element.set_offset(Offset::Offset(position.offset)).map_err(Error::of(ACTION))?;
            element.set_metadata(&position.note);
        }
        let (consumer, started) = (Arc::clone(self.consumer()), Instant::now());
        let answer = within(COMMIT_TIMEOUT, move || consumer.commit(&list, CommitMode::Sync))?;
        self.commit_millis.add(started.elapsed().as_millis() as u64);
        answer.ok_or(Error::Silent(ACTION))?.map_err(Error::of(ACTION))
    }

    /// Commits what a later commit can make up for, and says whether it did. A failure is logged, and
    /// holds back the next attempts unless they are the `last` chance.
    pub fn try_commit(&mut self, positions: &[(Partition, Position)], last: bool) -> bool {
        if (!last && Instant::now() < self.next_commit) || self.consumer().assignment_lost() {
            return false;
        }
        let Err(error) = self.commit(positions) else { return true };
        let outlook = if last { "the next reader may repeat some events" } else { "trying again later" };
        log::warn!("{}: {error}; {outlook}", self.name());
        self.next_commit = Instant::now() + PAUSE_AFTER_FAILED_COMMIT;
        false
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let name = self.name().to_owned();
        self.consumer().context().leaving.store(true, Ordering::Relaxed);
        let answered = match self.change() {
            Some(Change::Assign(_)) => self.assign(&[]),
            Some(Change::Revoke(partitions)) => self.release(&partitions),
            None => Ok(()),
        };
        let consumer = self.consumer.take();
        let left = within(LEAVE_TIMEOUT, move || drop(consumer));
        if let Err(error) = answered.and(left).and_then(|left| left.ok_or(Error::Silent("leave the group"))) {
            log::warn!("{name}: {error}");
        }
    }
}

/// Runs a call that has no time-out of its own. If it takes too long it finishes unobserved.
pub(crate) fn within<T: Send + 'static>(
    timeout: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>, Error> {
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("kafka-request".into());
    thread.spawn(move || sender.send(call()).is_ok()).map_err(Error::Thread)?;
    Ok(receiver.recv_timeout(timeout).ok())
}

fn list_of(partitions: &[Partition]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number);
    }
    list
}

fn apply(consumer: &Handle, assign: bool, list: &TopicPartitionList) -> KafkaResult<()> {
    match (consumer.rebalance_protocol(), assign) {
        (RebalanceProtocol::Cooperative, true) => consumer.incremental_assign(list),
        (RebalanceProtocol::Cooperative, false) => consumer.incremental_unassign(list),
        (_, true) => consumer.assign(list),
        (_, false) => consumer.unassign(),
    }
}

struct Callbacks {
    reporter: Reporter,
    change: Mutex<Option<Change>>,
    /// Nobody is left to answer a change.
    leaving: AtomicBool,
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.reporter.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(&error, reason);
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(&self, consumer: &Handle, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assign = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.leaving.load(Ordering::Relaxed) {
            if let Err(error) = apply(consumer, assign, list) {
                log::warn!("{}: cannot leave the group in good order: {error}", self.reporter.name);
            }
            return;
        }
        let elements = list.elements();
        let partitions = elements
            .iter()
            .map(|element| Partition { topic: element.topic().to_owned(), number: element.partition() })
            .collect();
        *self.change.lock() =
            Some(if assign { Change::Assign(partitions) } else { Change::Revoke(partitions) });
    }
}
