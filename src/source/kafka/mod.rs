//! The `kafka` source.

mod events;
mod progress;
mod reader;
mod subscription;

use std::num::NonZeroUsize;

use self::reader::Reader;
use self::subscription::{Topics, Wanted};
use crate::api::{ComponentError, Environment, Guarantee, Intake, PollableSource, Source, Status};
use crate::config::{ConfigError, Context, Millis, SourceType, Table};
use crate::java::Regex;
use crate::kafka::{Client, Role, Servers};

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[SourceType {
    name: "kafka",
    aliases: &["org.apache.flume.source.kafka.KafkaSource"],
    summary: "Reads Kafka topics as a member of a consumer group.",
    keys: &[Settings::KEYS],
    ignored: &[
        ("zookeeperConnect", "offsets in ZooKeeper are not read; let Flume move them to Kafka first"),
        ("migrateZookeeperOffsets", "offsets in ZooKeeper are not read"),
        ("backoffSleepIncrement", "the source wakes when records arrive"),
        ("maxBackoffSleep", "the source wakes when records arrive"),
    ],
    build: |context, env| Ok(Source::Pollable(Box::new(KafkaSource::new(context, env)?))),
}];

crate::settings! {
    struct Settings {
        /// The brokers to ask first, as `host:port` with commas between.
        "kafka.bootstrap.servers" servers: Servers;
        /// The topics, with commas between.
        "kafka.topics" | "topic" topics: Option<Topics>;
        /// A regular expression that the whole name of each topic to read matches. It overrides `kafka.topics`.
        "kafka.topics.regex" pattern: Option<Regex>;
        /// The consumer group. Each record goes to one of its members.
        "kafka.consumer.group.id" | "groupId" group: String = "flume";
        /// The most events in one transaction. Unset, what is ready.
        "batchSize" batch_size: Option<NonZeroUsize>;
        /// The longest time to spend gathering a batch. What is ready is put without waiting for more.
        "batchDurationMillis" batch_duration: Millis = "1000";
        /// Whether records hold headers and a body in Flume's Avro format.
        "useFlumeEventFormat" flume_format: bool = "false";
        /// Whether to put the record's topic in the header `topicHeader`.
        "setTopicHeader" set_topic_header: bool = "true";
        /// The header for the record's topic.
        "topicHeader" topic_header: String = "topic";
        /// `header.A = B` copies the record's header `B` to the event's header `A`.
        "header.*" headers: Table;
        /// Settings of the consumer, by the Java client's names or librdkafka's.
        "kafka.consumer.*" consumer: Table;
    }
}

struct SourceConfig {
    settings: Settings,
    wanted: Wanted,
    client: Client,
    env: Environment,
}

struct KafkaSource {
    config: SourceConfig,
    reader: Option<Reader>,
}

impl KafkaSource {
    fn new(context: &Context, env: &Environment) -> Result<Self, ConfigError> {
        Servers::check_keys(context, &["kafka.consumer."])?;
        let mut settings = Settings::read(context)?;
        let wanted = match (settings.pattern.take(), settings.topics.take()) {
            (Some(pattern), _) => Wanted::Matching(pattern),
            (None, Some(topics)) => Wanted::Named(topics),
            (None, None) => {
                return Err(context.error("kafka.topics", "must be set, or else `kafka.topics.regex`"));
            }
        };
        let (table, older) = (std::mem::take(&mut settings.consumer), [("group.id", Some(&*settings.group))]);
        let client = Client::new(context, Role::Consumer, &settings.servers, table, &older)?;
        Ok(Self { config: SourceConfig { settings, wanted, client, env: env.clone() }, reader: None })
    }
}

impl PollableSource for KafkaSource {
    fn start(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        self.reader = Some(Reader::start(&self.config, intake)?);
        Ok(())
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        let reader = self.reader.as_mut().ok_or_else(|| ComponentError::outage("it is not started"))?;
        reader.poll(&self.config, intake)
    }

    fn stop(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        self.reader.take().map_or(Ok(()), |mut reader| reader.save(intake, true))
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn replays(&self) -> bool {
        true
    }

    fn rereads_whole_batches(&self) -> bool {
        false
    }

    fn batch_size(&self) -> Option<usize> {
        self.config.settings.batch_size.map(NonZeroUsize::get)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(lines: &[(&str, &str)]) -> Result<KafkaSource, ConfigError> {
        let lines = [("kafka.bootstrap.servers", "broker.invalid:1")].iter().chain(lines).copied();
        KafkaSource::new(&Context::from_pairs(lines), &Environment::new("r1"))
    }

    #[test]
    fn older_keys_name_the_topics_and_group() {
        let config = source(&[("topic", "a, b,"), ("groupId", "old")]).unwrap().config;
        assert!(matches!(config.wanted, Wanted::Named(Topics(names)) if names == ["a", "b"]));
        assert_eq!(config.client.group(), "old");
    }

    #[test]
    fn topics_must_be_named_and_legal() {
        for lines in
            [&[][..], &[("kafka.topics", "a b")], &[("kafka.topics", "^a.*")], &[("kafka.topics", ",")]]
        {
            assert!(source(lines).is_err_and(|error| error.message.starts_with("kafka.topics")), "{lines:?}");
        }
    }
}
