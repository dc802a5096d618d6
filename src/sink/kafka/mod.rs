//! The `kafka` sink.

mod exact;
mod ledger;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::Instant;

use self::exact::Exact;
use super::escapes::{Template, TimeSource};
use crate::api::{
    Batching, ComponentError, Counter, CursorStore, Delivery, Environment, EventId, Guarantee, Sink,
};
use crate::config::{ConfigError, Context, SinkType, Table, Value};
use crate::event::{Batch, HeaderBuf, Headers};
use crate::java::Zone;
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
        /// The topic. It may hold escapes, such as `%{header}`, `%Y` and `%[localhost]`.
        "kafka.topic" | "topic" topic: String = "default-flume-topic";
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
        /// Whether each batch is a transaction, so that a `read_committed` consumer sees every event once.
        "exactlyOnce" exactly_once: bool = "false";
        /// The older name of `kafka.producer.acks`, which is `all` unless set.
        "requiredAcks" acks: Option<String>;
        /// Settings of the producer, by the Java client's names or librdkafka's.
        "kafka.producer.*" producer: Table;
    }
}

/// Where events go that name no topic of their own.
enum DefaultTopic {
    Fixed(String),
    Escaped(Template),
}

impl DefaultTopic {
    fn parse(text: &str, zone: Zone) -> Result<Self, String> {
        if !text.contains('%') {
            return Topic::parse(text).map(|topic| Self::Fixed(topic.0));
        }
        let mut unknown = None;
        let template = Template::parse(text, zone, TimeSource::Header, |letter| unknown = Some(letter))?;
        if let Some(letter) = unknown {
            return Err(format!("`%{letter}` is not an escape"));
        }
        let mut sample = String::new();
        template.fill(HeaderBuf::from_iter([("timestamp", "0")]).view(), 0, &mut sample)?;
        // The letter stands for the headers, which are empty here.
        Topic::check(&(sample + "x"))?;
        Ok(Self::Escaped(template))
    }
}

struct Router {
    topic: DefaultTopic,
    /// If not, a topic that is missing is no event's fault: today's may not have been made yet.
    topic_has_header: bool,
    topic_header: Option<String>,
}

struct KafkaSink {
    client: Client,
    layout: Layout,
    router: Router,
    batch_size: Option<usize>,
    send_millis: Counter,
    mode: Mode,
}

enum Mode {
    AtLeastOnce(Box<Plain>),
    ExactlyOnce(Box<Exact>),
}

#[derive(Default)]
struct Plain {
    publisher: Option<Publisher>,
    /// The events that did arrive from batches that failed. Sparing them keeps the healthy partitions from growing
    /// with every retry.
    arrived: HashSet<EventId>,
}

impl KafkaSink {
    fn new(context: &Context, env: &Environment) -> Result<Self, ConfigError> {
        Servers::check_keys(context, &["kafka.producer."])?;
        let settings = Settings::read(context)?;
        let topic_key = if context.keys().any(|key| key == "kafka.topic") { "kafka.topic" } else { "topic" };
        let older = [("acks", settings.acks.as_deref())];
        let mut producer = settings.producer;
        if settings.exactly_once {
            producer
                .0
                .retain(|key, _| !["transactional.id", "transaction.timeout.ms"].contains(&key.as_str()));
        }
        let mut client = Client::new(context, Role::Producer, &settings.servers, producer, &older)?;
        let mode = if settings.exactly_once {
            client.allow_transactions(context, context.get("kafka.producer.transaction.timeout.ms")?)?;
            let prefix: Option<String> = context.get("kafka.producer.transactional.id")?;
            Mode::ExactlyOnce(Exact::new(prefix.unwrap_or_else(|| "logchute".into())).into())
        } else {
            Mode::AtLeastOnce(Box::default())
        };
        Ok(Self {
            client,
            layout: Layout {
                flume_format: settings.flume_format,
                default_partition: settings.default_partition,
                partition_header: settings.partition_header,
                timestamp_header: settings.timestamp_header,
                headers: settings.headers.0,
            },
            router: Router {
                topic: DefaultTopic::parse(&settings.topic, Zone::or_default(None, context)?)
                    .map_err(|cause| context.error(topic_key, cause))?,
                topic_has_header: settings.topic.contains("%{"),
                topic_header: settings.allow_override.then_some(settings.topic_header),
            },
            batch_size: settings.batch_size.map(NonZeroUsize::get),
            send_millis: env.counters.named("KafkaEventSendTimer"),
            mode,
        })
    }
}

impl Router {
    fn route<'a>(&'a self, index: usize, headers: Headers<'a>) -> Result<Route<'a>, String> {
        let named = self.topic_header.as_ref().and_then(|header| headers.get(header));
        let (topic, own_topic) = match (named, &self.topic) {
            (Some(topic), DefaultTopic::Fixed(fixed)) => (topic.into(), topic != fixed),
            (Some(topic), DefaultTopic::Escaped(_)) => (topic.into(), true),
            (None, DefaultTopic::Fixed(topic)) => (topic.into(), false),
            (None, DefaultTopic::Escaped(template)) => {
                let mut topic = String::new();
                template.fill(headers, 0, &mut topic)?;
                (topic.into(), self.topic_has_header)
            }
        };
        Ok(Route { index, topic, own_topic })
    }
}

impl Plain {
    fn write(
        &mut self,
        batch: &Batch,
        mut routes: Vec<Route<'_>>,
        delivery: &mut Delivery<'_>,
    ) -> Result<(), ComponentError> {
        let publisher = self.publisher.as_ref().ok_or_else(|| ComponentError::outage("it is not started"))?;
        let identity = |index: usize| delivery.id_or_number(index);
        if !self.arrived.is_empty() {
            routes.retain(|route| !identity(route.index).is_some_and(|id| self.arrived.contains(&id)));
        }
        let outcome = publisher.publish(batch, routes);

        // Earlier events have left the channel, by this sink or another.
        if let Some(first) = identity(0) {
            self.arrived.retain(|id| id.sequence >= first.sequence);
        }
        if let Some(outage) = outcome.outage {
            self.arrived.extend(outcome.delivered.into_iter().filter_map(identity));
            return Err(outage.into());
        }
        delivery.rejected.extend(outcome.rejected);
        Ok(())
    }
}

impl Sink for KafkaSink {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        if let DefaultTopic::Escaped(template) = &mut self.router.topic {
            template.look_up_host();
        }
        match &mut self.mode {
            Mode::AtLeastOnce(plain) => {
                plain.publisher = Some(Publisher::new(&self.client, self.layout.clone())?)
            }
            Mode::ExactlyOnce(exact) => exact.start(&self.client, self.layout.clone(), cursors)?,
        }
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let mut routes = Vec::with_capacity(batch.len());
        for (index, event) in batch.iter().enumerate() {
            match self.router.route(index, event.headers) {
                Ok(route) => routes.push(route),
                Err(reason) => delivery.reject(index, reason),
            }
        }
        let started = Instant::now();
        let outcome = match &mut self.mode {
            Mode::AtLeastOnce(plain) => plain.write(batch, routes, delivery),
            Mode::ExactlyOnce(exact) => exact.write(batch, routes, delivery),
        };
        self.send_millis.add(started.elapsed().as_millis() as u64);
        delivery.rejected.sort();
        outcome
    }

    fn stop(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        if let Mode::ExactlyOnce(exact) = &mut self.mode {
            exact.stop(cursors)?;
        }
        self.abort();
        Ok(())
    }

    fn abort(&mut self) {
        match &mut self.mode {
            Mode::AtLeastOnce(plain) => plain.publisher = None,
            Mode::ExactlyOnce(exact) => exact.abort(),
        }
    }

    fn guarantee(&self) -> Guarantee {
        match self.mode {
            Mode::AtLeastOnce(_) => self.client.guarantee(
                "a crash between the broker's answer and the take's commit repeats a batch, unless `exactlyOnce` is set",
            ),
            Mode::ExactlyOnce(_) => Guarantee::ExactlyOnce,
        }
    }

    fn batching(&self) -> Batching {
        Batching::per_take(self.batch_size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sink(lines: &[(&str, &str)]) -> Result<KafkaSink, ConfigError> {
        let lines = [("brokerList", "broker.invalid:1")].iter().chain(lines).copied();
        KafkaSink::new(&Context::from_pairs(lines), &Environment::new("k1"))
    }

    fn topic_of(lines: &[(&str, &str)], headers: &[(&str, &str)]) -> (String, bool) {
        let (sink, headers) = (sink(lines).unwrap(), HeaderBuf::from_iter(headers.iter().copied()));
        let route = sink.router.route(0, headers.view()).unwrap();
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
        let mid_2001 = [("timestamp", "994000000000")];
        assert_eq!(topic_of(&[("topic", "logs-%Y")], &mid_2001), ("logs-2001".into(), false));
    }

    #[test]
    fn a_topic_that_could_never_work_is_refused() {
        for topic in ["logs-%Q", "logs-%{app", "a %{b}", "two words", "logs # all"] {
            assert!(sink(&[("kafka.topic", topic)]).is_err(), "{topic}");
        }
    }

    #[test]
    fn exactly_once_takes_the_settings_of_transactions_and_refuses_those_that_rule_them_out() {
        let exact = |line| sink(&[("exactlyOnce", "true"), line]).map(|sink| sink.guarantee());
        for line in
            [("kafka.producer.transactional.id", "mine"), ("kafka.producer.transaction.timeout.ms", "5000")]
        {
            assert_eq!(exact(line).unwrap(), Guarantee::ExactlyOnce);
        }
        for line in [("requiredAcks", "1"), ("kafka.producer.enable.idempotence", "false")] {
            assert!(exact(line).unwrap_err().message.contains("needs an idempotent producer"));
        }
        assert!(sink(&[("kafka.producer.transactional.id", "mine")]).is_err());
    }

    #[test]
    fn the_newer_name_of_acks_wins() {
        let can_lose = |lines| matches!(sink(lines).unwrap().guarantee(), Guarantee::CanLose(_));
        assert!(can_lose(&[("requiredAcks", "1")]));
        assert!(!can_lose(&[("requiredAcks", "1"), ("kafka.producer.acks", "-1")]));
    }
}
