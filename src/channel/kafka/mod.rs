//! The `kafka` channel: a topic as the queue, shared by the agents of one consumer group.
//!
//! Kafka has no place for cursors, so a small file channel beside it keeps them. They never overstate
//! what a crash leaves: a put stores its cursors after the records, and a take before the offsets.

mod consumer;
mod open;
mod put_health;
mod window;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use self::open::KafkaChannel;
use crate::api::{Channel, ChannelFactory, ComponentError, Environment, Guarantee};
use crate::config::{ChannelType, ConfigError, Context, Table};
use crate::kafka::{Client, Layout, Reset, Role, Servers, Topic};

/// The types that this module registers.
pub const TYPES: &[ChannelType] = &[ChannelType {
    name: "kafka",
    aliases: &["org.apache.flume.channel.kafka.KafkaChannel"],
    summary: "Keeps events in a Kafka topic. The agents of one consumer group share them, and take over \
              from one that is lost.",
    keys: &[Settings::KEYS],
    ignored: &[
        ("capacity", "the topic's retention bounds the channel"),
        ("keep-alive", "a put waits for `kafka.producer.delivery.timeout.ms`"),
        ("kafka.pollTimeout", "a take wakes when records arrive"),
        ("pollTimeout", "a take wakes when records arrive"),
        ("zookeeperConnect", "offsets in ZooKeeper are not read; let Flume move them to Kafka first"),
        ("migrateZookeeperOffsets", "offsets in ZooKeeper are not read"),
    ],
    build: |context, env| Ok(Box::new(ChannelConfig::new(context, env)?)),
}];

crate::settings! {
    struct Settings {
        /// The brokers to ask first, as `host:port` with commas between.
        "kafka.bootstrap.servers" | "brokerList" servers: Servers;
        /// The topic.
        "kafka.topic" | "topic" topic: Topic = "flume-channel";
        /// The consumer group. Each event goes to one of its agents.
        "kafka.consumer.group.id" | "groupId" group: String = "flume";
        /// Whether a record holds the headers and body in Flume's Avro format. If not, it holds the body,
        /// and of the headers only `key` is kept.
        "parseAsFlumeEvent" flume_format: bool = "true";
        /// The partition for events that name none. Unset, the header `key` decides.
        "defaultPartitionId" default_partition: Option<u16>;
        /// The header that names an event's partition.
        "partitionIdHeader" partition_header: Option<String>;
        /// The most events in one transaction.
        "transactionCapacity" transaction_capacity: NonZeroUsize = "10000";
        /// The local directory for this agent's cursors, and for events that Kafka refuses for good.
        /// Unset, `~/.flume/kafka-channel/AGENT.channels.NAME/TOPIC`.
        "stateDir" state_dir: Option<PathBuf>;
        /// The older way to set `kafka.consumer.auto.offset.reset` to `earliest` (true) or `latest`.
        "readSmallestOffset" read_smallest: Option<bool>;
        /// Settings of the producer, by the Java client's names or librdkafka's.
        "kafka.producer.*" producer: Table;
        /// Settings of the consumer, likewise.
        "kafka.consumer.*" consumer: Table;
    }
}

#[derive(Clone)]
struct ChannelConfig {
    topic: String,
    layout: Layout,
    producer: Client,
    consumer: Client,
    transaction_capacity: usize,
    state_dir: PathBuf,
    env: Environment,
}

impl ChannelConfig {
    fn new(context: &Context, env: &Environment) -> Result<Self, ConfigError> {
        Servers::check_keys(context, &["kafka.producer.", "kafka.consumer."])?;
        let settings = Settings::read(context)?;
        let Topic(topic) = settings.topic;
        let secured = |table: &Table| table.0.contains_key("security.protocol");
        if secured(&settings.producer) != secured(&settings.consumer) {
            let side = if secured(&settings.producer) { "consumer" } else { "producer" };
            let cause = "is unset, so that side of the channel connects in plain text when it is used";
            context.warn(&format!("kafka.{side}.security.protocol"), cause);
        }
        let name = context.full_key("").trim_end_matches('.').replace('/', "%2F");
        let in_home = || Some(context.own_default_path(format!("kafka-channel/{name}"))?.join(&topic));
        let no_home = || context.error("stateDir", "must be set, since this user has no home directory");
        let reset = settings.read_smallest.map(|smallest| if smallest { "earliest" } else { "latest" });
        let older = [("group.id", Some(&*settings.group)), ("auto.offset.reset", reset)];
        Ok(Self {
            layout: Layout {
                flume_format: settings.flume_format,
                default_partition: settings.default_partition,
                partition_header: settings.partition_header,
                ..Layout::default()
            },
            producer: Client::new(context, Role::Producer, &settings.servers, settings.producer, &[])?,
            consumer: Client::new(context, Role::Consumer, &settings.servers, settings.consumer, &older)?,
            transaction_capacity: settings.transaction_capacity.get(),
            state_dir: settings.state_dir.or_else(in_home).ok_or_else(no_home)?,
            env: env.clone(),
            topic,
        })
    }
}

impl ChannelFactory for ChannelConfig {
    fn open(&self) -> Result<Arc<dyn Channel>, ComponentError> {
        Ok(Arc::new(KafkaChannel::open(self.clone())?))
    }

    fn transaction_capacity(&self) -> usize {
        self.transaction_capacity
    }

    fn guarantee(&self) -> Guarantee {
        if self.consumer.reset == Reset::Latest {
            return Guarantee::CanLose(
                "`auto.offset.reset` is `latest`, which skips what is put before the first take",
            );
        }
        self.producer.guarantee("a crash repeats the batches that were on their way to or from Kafka")
    }

    fn directories(&self) -> Vec<PathBuf> {
        vec![self.state_dir.join("data"), self.state_dir.join("checkpoint")]
    }

    fn dead_letter_dir(&self) -> Option<PathBuf> {
        Some(self.state_dir.clone())
    }
}
