//! The `kafka` sink.

use std::borrow::Cow;
use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::Instant;

use crate::api::{ComponentError, Counter, CursorStore, Delivery, Environment, Guarantee, Sink};
use crate::config::{ConfigError, Context, SinkType, Table, Value};
use crate::event::{Batch, Headers};
use crate::kafka::{Client, Layout, Publisher, Role, Route, Servers, Topic};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "kafka",
    aliases: &["org.apache.flume.sink.kafka.KafkaSink"],
    summary: "Publishes events to Kafka topics. The header `key` is the record's key.",
    keys: &[Settings::KEYS],
    ignored: &[
        ("serializer.class", "bodies are sent as they are"),
        ("key.serializer.class", "keys are sent as UTF-8"),
    ],
    build: |context, env| Ok(Box::new(KafkaSink::new(context, env)?)),
}];

crate::settings! {
    struct Settings {
        /// The brokers to ask first, as `host:port` with commas between.
        "kafka.bootstrap.servers" | "brokerList" servers: Servers;
        /// The topic. `%{name}` in it stands for the header `name`.
        "kafka.topic" | "topic" topic: Template = "default-flume-topic";
        /// The most events in one transaction. Unset, what is ready.
        "flumeBatchSize" | "batchSize" batch_size: Option<NonZeroUsize>;
        /// Whether the header `topicHeader`, where an event has it, names the topic.
        "allowTopicOverride" allow_override: bool = "true";
        /// The header that names an event's topic.
        "topicHeader" topic_header: String = "topic";
        /// Whether a record holds the headers and body in Flume's Avro format, and not just the body.
        "useFlumeEventFormat" flume_format: bool = "false";
        /// The partition for events that name none. Unset, the key decides, as with Java's producer.
        "defaultPartitionId" default_partition: Option<u16>;
        /// The header that names an event's partition.
        "partitionIdHeader" partition_header: Option<String>;
        /// The header with the record's time, in milliseconds since 1970. Without it, the time of sending.
        "timestampHeader" timestamp_header: Option<String>;
        /// `header.A = B` copies the event's header `A` to the record's header `B`.
        "header.*" headers: Table;
        /// The older name of `kafka.producer.acks`, which is `all` unless set.
        "requiredAcks" acks: Option<String>;
        /// Settings of the producer, by the Java client's names or librdkafka's.
        "kafka.producer.*" producer: Table;
    }
}

/// A topic's name, with the headers that complete it.
#[derive(Debug)]
struct Template {
    start: String,
    /// Each header, and the text after it.
    parts: Vec<(String, String)>,
}

impl Value for Template {
    fn parse(text: &str) -> Result<Self, String> {
        let mut pieces = text.split("%{");
        let start = pieces.next().unwrap_or_default().to_owned();
        let parts =
            pieces.map(|piece| piece.split_once('}').map(|(name, after)| (name.into(), after.into())));
        let template = Self { start, parts: parts.collect::<Option<_>>().ok_or("a `%{` has no `}`")? };
        let sample = template.render(|_| "x");
        if sample.contains('%') {
            return Err("the only escape in a topic is `%{header}`".into());
        }
        Topic::check(&sample)?;
        Ok(template)
    }
}

impl Template {
    fn render<'h>(&self, header: impl Fn(&str) -> &'h str) -> Cow<'_, str> {
        let mut name = Cow::Borrowed(self.start.as_str());
        for (key, after) in &self.parts {
            name.to_mut().extend([header(key), after]);
        }
        name
    }
}

struct KafkaSink {
    client: Client,
    layout: Layout,
    topic: Template,
    topic_header: Option<String>,
    batch_size: Option<usize>,
    send_millis: Counter,
    publisher: Option<Publisher>,
    /// The events that did arrive from batches that failed, by channel and sequence number. Sparing
    /// them keeps the healthy partitions from growing with every retry.
    arrived: HashSet<(u64, u64)>,
}

impl KafkaSink {
    fn new(context: &Context, env: &Environment) -> Result<Self, ConfigError> {
        Servers::check_keys(context, &["kafka.producer."])?;
        let settings = Settings::read(context)?;
        let older = [("acks", settings.acks.as_deref())];
        Ok(Self {
            client: Client::new(context, Role::Producer, &settings.servers, settings.producer, &older)?,
            layout: Layout {
                flume_format: settings.flume_format,
                default_partition: settings.default_partition,
                partition_header: settings.partition_header,
                timestamp_header: settings.timestamp_header,
                headers: settings.headers.0,
            },
            topic: settings.topic,
            topic_header: settings.allow_override.then_some(settings.topic_header),
            batch_size: settings.batch_size.map(NonZeroUsize::get),
            send_millis: env.counters.named("KafkaEventSendTimer"),
            publisher: None,
            arrived: HashSet::new(),
        })
    }

    fn route<'a>(&'a self, index: usize, headers: Headers<'a>) -> Route<'a> {
        let topic = match self.topic_header.as_ref().and_then(|header| headers.get(header)) {
            Some(topic) => Cow::Borrowed(topic),
            None => self.topic.render(|key| headers.get(key).unwrap_or_default()),
        };
        let own_topic = !self.topic.parts.is_empty() || topic != self.topic.start;
        Route { index, topic, own_topic }
    }
}

impl Sink for KafkaSink {
    fn start(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        self.publisher = Some(Publisher::new(&self.client, self.layout.clone())?);
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let publisher = self.publisher.as_ref().ok_or_else(|| ComponentError::outage("it is not started"))?;
        let origin = delivery.origin;
        let identity =
            |index: usize| origin.and_then(|from| Some((from.channel, *from.sequences.get(index)?)));
        let is_due = |index: usize| !identity(index).is_some_and(|event| self.arrived.contains(&event));
        let due = batch.iter().enumerate().filter(|(index, _)| is_due(*index));
        let started = Instant::now();
        let outcome = publisher.publish(batch, due.map(|(index, event)| self.route(index, event.headers)));
        self.send_millis.add(started.elapsed().as_millis() as u64);

        // Earlier events have left the channel, by this sink or another.
        if let Some((channel, first)) = identity(0) {
            self.arrived.retain(|event| event.0 == channel && event.1 >= first);
        }
        if let Some(outage) = outcome.outage {
            self.arrived.extend(outcome.delivered.into_iter().filter_map(identity));
            return Err(outage.into());
        }
        delivery.rejected.extend(outcome.rejected);
        Ok(())
    }

    fn stop(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        self.abort();
        Ok(())
    }

    fn abort(&mut self) {
        self.publisher = None;
    }

    fn guarantee(&self) -> Guarantee {
        self.client.guarantee("a crash between the broker's answer and the take's commit repeats a batch")
    }

    fn batch_size(&self) -> Option<usize> {
        self.batch_size
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::HeaderBuf;

    fn sink(lines: &[(&str, &str)]) -> Result<KafkaSink, ConfigError> {
        let lines = [("brokerList", "broker.invalid:1")].iter().chain(lines).copied();
        KafkaSink::new(&Context::from_pairs(lines), &Environment::new("k1"))
    }

    fn topic_of(lines: &[(&str, &str)], headers: &[(&str, &str)]) -> (String, bool) {
        let (sink, headers) = (sink(lines).unwrap(), HeaderBuf::from_iter(headers.iter().copied()));
        let route = sink.route(0, headers.view());
        (route.topic.into_owned(), route.own_topic)
    }

    #[test]
    fn headers_choose_the_topic_where_they_may() {
        let (fixed, chosen) = (("topic", "logs"), [("topic", "other"), ("app", "web")]);
        assert_eq!(topic_of(&[fixed], &[]), ("logs".into(), false));
        assert_eq!(topic_of(&[fixed], &[fixed]), ("logs".into(), false));
        assert_eq!(topic_of(&[fixed], &chosen), ("other".into(), true));
        assert_eq!(topic_of(&[fixed, ("allowTopicOverride", "false")], &chosen), ("logs".into(), false));
        assert_eq!(topic_of(&[("topic", "a.%{app}.b%{none}")], &chosen[1..]), ("a.web.b".into(), true));
    }

    #[test]
    fn a_topic_that_could_never_work_is_refused() {
        for topic in ["logs-%Y", "logs-%{app", "two words", "logs # all"] {
            assert!(sink(&[("kafka.topic", topic)]).is_err(), "{topic}");
        }
    }

    #[test]
    fn the_newer_name_of_acks_wins() {
        let can_lose = |lines| matches!(sink(lines).unwrap().guarantee(), Guarantee::CanLose(_));
        assert!(can_lose(&[("requiredAcks", "1")]));
        assert!(!can_lose(&[("requiredAcks", "1"), ("kafka.producer.acks", "-1")]));
    }
}
