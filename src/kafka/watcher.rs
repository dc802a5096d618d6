//! Asking the brokers, again and again, how the topics stand.
//!
//! A consumer retries in silence and knows a topic only by name. So a second client, whose connections
//! carry no waiting fetch, finds out whether brokers answer, which topic has the name, and where it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::native::{self, Descriptions};
use super::position::{ask, committed, read_list};
use super::reporter::Reporter;
use super::{Client, Error, Partition, REQUEST_TIMEOUT};

const INTERVAL: Duration = Duration::from_secs(2);
/// The interval while somebody waits for a fresh answer.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a drop waits for the thread, which otherwise ends when its request does.
const END_TIMEOUT: Duration = Duration::from_millis(500);

/// What to ask about.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Scope {
    pub topics: BTreeSet<String>,
    /// Those whose ends are wanted.
    pub partitions: Vec<Partition>,
}

/// The offset of a partition's oldest record, and the one after the newest that may be read.
#[derive(Clone, Copy, Debug)]
pub(super) struct OffsetRange {
    pub oldest: i64,
    pub end: i64,
}

impl OffsetRange {
    pub fn records_from(self, offset: i64) -> u64 {
        u64::try_from(self.end - offset.max(self.oldest)).unwrap_or(0)
    }
}

type Ranges = BTreeMap<Partition, OffsetRange>;

/// The answers to one round of questions.
pub(super) struct ClusterStatus {
    pub began: Instant,
    pub topics: Descriptions,
    /// A partition with no leader has none.
    pub ranges: Ranges,
    /// The records that the group has yet to commit, if the whole group is watched.
    pub group_lag: u64,
    /// The first partition that was wanted and has no leader.
    pub leaderless: Option<Partition>,
}

impl ClusterStatus {
    /// Fails if one of these topics, or a wanted partition, cannot be read.
    pub fn check(&self, topics: &[String]) -> Result<(), Error> {
        for topic in topics {
            if let Some(Err(code)) = self.topics.get(topic) {
                return Err(Error::unreadable(topic, *code));
            }
        }
        self.leaderless.clone().map_or(Ok(()), |partition| Err(Error::Leaderless(partition)))
    }
}

/// A thread that keeps a [`ClusterStatus`] fresh. Dropping this ends it.
pub(crate) struct ClusterWatcher {
    client: Option<Arc<MetadataClient>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    scope: Scope,
    latest: Option<Arc<ClusterStatus>>,
    /// Why the last round has no status.
    failure: Option<String>,
    is_refresh_wanted: bool,
    should_end: bool,
    has_ended: bool,
}

impl ClusterWatcher {
    /// With a `group_topic`, it also follows the whole group's backlog in that topic.
    pub fn start(client: &Client, group_topic: Option<&str>) -> Result<Self, Error> {
        // Without a group's name, the client does not connect to its coordinator.
        let client = if group_topic.is_some() { client.clone() } else { client.without("group.id") };
        let client = client.without("group.instance.id").with("allow.auto.create.topics", "false");
        // The component's other client reports the same troubles.
        let consumer = client.create((), log::Level::Debug)?;
        let metadata = Arc::new(MetadataClient { consumer, group_topic: group_topic.map(str::to_owned) });
        let watcher = Self { client: Some(Arc::clone(&metadata)), shared: Arc::default() };
        let shared = Arc::clone(&watcher.shared);
        let thread = std::thread::Builder::new().name("kafka-watcher".into());
        thread.spawn(move || shared.run(metadata)).map_err(Error::Thread)?;
        Ok(watcher)
    }

    pub(super) fn metadata(&self) -> &MetadataClient {
        self.client.as_ref().expect("the watcher has not been dropped")
    }

    pub(super) fn set_scope(&self, scope: Scope) {
        let mut state = self.shared.state.lock();
        (state.scope, state.is_refresh_wanted) = (scope, true);
        self.shared.changed.notify_all();
    }

    /// The latest status, and why there is none later, if that is so.
    pub(super) fn latest(&self) -> (Option<Arc<ClusterStatus>>, Option<String>) {
        let state = self.shared.state.lock();
        (state.latest.clone(), state.failure.clone())
    }

    /// The records of the group's topic from the given offsets on, by partition, as last seen.
    pub fn records_from(&self, offsets: &BTreeMap<i32, i64>) -> u64 {
        let Some(status) = self.latest().0 else { return 0 };
        let ranges = status.ranges.iter();
        ranges
            .filter_map(|(partition, range)| Some(range.records_from(*offsets.get(&partition.number)?)))
            .sum()
    }

    /// The records that the whole group has yet to commit, as last seen.
    pub fn group_lag(&self) -> u64 {
        self.latest().0.map_or(0, |status| status.group_lag)
    }

    /// Like [`group_lag`](Self::group_lag), but it fails unless Kafka answers. The first call waits for that.
    pub fn confirmed_group_lag(&self) -> Result<u64, Error> {
        let mut state = self.shared.state.lock();
        state.is_refresh_wanted = true;
        self.shared.changed.notify_all();
        let is_unasked = |state: &mut State| state.latest.is_none() && state.failure.is_none();
        self.shared.changed.wait_while_for(&mut state, is_unasked, REQUEST_TIMEOUT * 2);
        match (&state.latest, &state.failure) {
            (_, Some(failure)) => Err(Error::Unanswered(failure.clone())),
            (None, None) => Err(Error::Silent("count the backlog")),
            (Some(status), None) => {
                status.check(self.metadata().group_topic.as_slice()).map(|()| status.group_lag)
            }
        }
    }
}

impl Drop for ClusterWatcher {
    fn drop(&mut self) {
        // The thread must be the one to close the client, which can take long.
        self.client = None;
        let mut state = self.shared.state.lock();
        state.should_end = true;
        self.shared.changed.notify_all();
        self.shared.changed.wait_while_for(&mut state, |state| !state.has_ended, END_TIMEOUT);
    }
}

impl Shared {
    fn run(&self, metadata: Arc<MetadataClient>) {
        let mut state = self.state.lock();
        while !state.should_end {
            let scope = state.scope.clone();
            state.is_refresh_wanted = false;
            let (status, complaint) =
                MutexGuard::unlocked(&mut state, || (metadata.fetch_status(scope), metadata.last_error()));
            let status = status.map_err(|error| format!("{error}{complaint}"));
            state.failure = status.map(|status| state.latest = Some(Arc::new(status))).err();
            self.changed.notify_all();
            self.changed.wait_while_for(&mut state, |state| !state.should_end, SHORT_INTERVAL);
            let may_rest = |state: &mut State| !state.should_end && !state.is_refresh_wanted;
            self.changed.wait_while_for(&mut state, may_rest, INTERVAL - SHORT_INTERVAL);
        }
        MutexGuard::unlocked(&mut state, || drop(metadata));
        state.has_ended = true;
        self.changed.notify_all();
    }
}

/// The client that asks. It never joins the group, and any thread may use it.
pub(super) struct MetadataClient {
    consumer: BaseConsumer<Reporter>,
    group_topic: Option<String>,
}

impl MetadataClient {
    pub fn describe(&self, topics: &BTreeSet<&str>, timeout: Duration) -> Result<Descriptions, Error> {
        native::describe_topics(self.consumer.client(), topics, timeout).map_err(|cause| match cause {
            KafkaError::MetadataFetch(code) => Error::NoBroker(code),
            cause => Error::Request { action: "look up topics", cause },
        })
    }

    /// The ranges of those of the partitions that have a leader.
    pub fn ranges(&self, partitions: &[Partition], topics: &Descriptions) -> Result<Ranges, Error> {
        const ACTION: &str = "find the ends of the partitions";
        let led = partitions.iter().filter(|partition| has_leader(partition, topics) == Some(true));
        let led = Vec::from_iter(led.cloned());
        let offsets = |which| {
            let list = ask(&led, |mut list| {
                list.set_all_offsets(which)?;
                self.consumer.offsets_for_times(list, REQUEST_TIMEOUT)
            });
            list.map(|list| read_list(&list, |offset, _| offset)).map_err(Error::of(ACTION))
        };
        let (oldest, ends) = (offsets(Offset::Beginning)?, offsets(Offset::End)?);
        let ranges = led.into_iter().map(|partition| {
            let range = OffsetRange { oldest: *oldest.get(&partition)?, end: *ends.get(&partition)? };
            Some((partition, range))
        });
        ranges.collect::<Option<_>>().ok_or(Error::Silent(ACTION))
    }

    fn fetch_status(&self, scope: Scope) -> Result<ClusterStatus, Error> {
        let began = Instant::now();
        let names = scope.topics.iter().chain(&self.group_topic).map(String::as_str);
        let topics = self.describe(&names.collect(), REQUEST_TIMEOUT)?;
        let (mut partitions, mut offsets) = (scope.partitions, BTreeMap::new());
        if let Some(name) = &self.group_topic
            && let Some(Ok(topic)) = topics.get(name)
        {
            partitions = topic.partitions.keys().map(|number| Partition::new(name, *number)).collect();
            offsets = committed(&self.consumer, &partitions)?;
            offsets.retain(|_, (_, id)| !id.differs_from(topic.id));
        }
        let ranges = self.ranges(&partitions, &topics)?;
        let start = |partition| offsets.get(partition).map_or(0, |(position, _)| position.offset);
        let group_lag = ranges.iter().map(|(partition, range)| range.records_from(start(partition))).sum();
        let leaderless =
            partitions.into_iter().find(|partition| has_leader(partition, &topics) == Some(false));
        Ok(ClusterStatus { began, topics, ranges, group_lag, leaderless })
    }

    /// Empties the client's queue of reports, and words the last for the end of a message.
    fn last_error(&self) -> String {
        let reporter = self.consumer.context();
        while self.consumer.poll(Duration::ZERO).is_some() | reporter.take_has_reported() {}
        reporter.last_error()
    }
}

fn has_leader(partition: &Partition, topics: &Descriptions) -> Option<bool> {
    topics.get(&partition.topic)?.as_ref().ok()?.partitions.get(&partition.number).copied()
}

/// Whether the broker's objection means that there is no such topic.
pub(super) fn is_missing(code: Code) -> bool {
    matches!(code, Code::UnknownTopic | Code::UnknownTopicOrPartition)
}
