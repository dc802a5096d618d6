//! Sending events, and learning what became of each.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig};

use super::producer::{Producer, Producers, Slot, UNCONFIRMED, code_of};
use super::{Client, Error, REQUEST_TIMEOUT, Topic, format};
use crate::avro::binary::put_event;
use crate::event::{Batch, EventRef};

/// How often a wait for reports looks whether it should give up.
const GIVE_UP_CHECK: Duration = Duration::from_millis(100);

/// How an event becomes a record.
#[derive(Clone, Default)]
pub(crate) struct Layout {
    pub flume_format: bool,
    pub default_partition: Option<u16>,
    pub partition_header: Option<String>,
    pub timestamp_header: Option<String>,
    /// The record's header for each of the event's that is copied.
    pub headers: BTreeMap<String, String>,
}

/// Where one event of a batch goes.
#[derive(Clone)]
pub(crate) struct Route<'a> {
    pub index: usize,
    pub topic: Cow<'a, str>,
    /// The event chose the topic. If there is none such, the fault is the event's and no outage.
    pub own_topic: bool,
}

/// What became of a batch, by index. An event in neither list may or may not have arrived.
#[derive(Default)]
pub(crate) struct Outcome {
    pub delivered: Vec<usize>,
    /// Events that Kafka will never take, with the reason.
    pub rejected: Vec<(usize, String)>,
    pub outage: Option<Error>,
    /// Events that were in a batch which was refused for its size.
    oversize: BTreeSet<usize>,
}

/// A producer that any number of threads may share.
pub(crate) struct Publisher {
    producers: Producers,
    layout: Layout,
    has_given_up: AtomicBool,
}

pub(super) struct Sendable<'a> {
    pub route: Route<'a>,
    event: EventRef<'a>,
    key: Option<Cow<'a, [u8]>>,
    own_partition: Option<i32>,
}

impl Publisher {
    pub fn new(client: &Client, layout: Layout) -> Result<Self, Error> {
        Ok(Self { producers: Producers::new(client)?, layout, has_given_up: AtomicBool::new(false) })
    }

    /// Sends the routed events, and waits for the report on each.
    pub fn publish<'a>(&self, batch: &'a Batch, routes: impl IntoIterator<Item = Route<'a>>) -> Outcome {
        let (sendable, rejected) = self.prepare(batch, routes);
        let mut outcome = Outcome { rejected, ..Outcome::default() };
        match self.producer_for(&sendable) {
            Ok(producer) => self.deliver(&producer, &sendable, &mut outcome),
            Err(error) => outcome.outage = Some(error),
        }
        outcome.rejected.sort();
        outcome
    }

    /// The events that can be sent, and those that cannot, with the reason.
    pub(super) fn prepare<'a>(
        &self,
        batch: &'a Batch,
        routes: impl IntoIterator<Item = Route<'a>>,
    ) -> (Vec<Sendable<'a>>, Vec<(usize, String)>) {
        let (mut sendable, mut rejected) = (Vec::with_capacity(batch.len()), Vec::new());
        for route in routes {
            let event = batch.get(route.index).expect("routes name events of the batch");
            let key = event.headers.get(format::KEY_HEADER).map(format::text_to_bytes);
            match Topic::check(&route.topic).and_then(|()| self.own_partition(event)) {
                Ok(own_partition) => sendable.push(Sendable { route, event, key, own_partition }),
                Err(reason) => rejected.push((route.index, reason)),
            }
        }
        (sendable, rejected)
    }

    pub(super) fn producer_for(&self, events: &[Sendable<'_>]) -> Result<Arc<Producer>, Error> {
        self.producers.for_topics(&events.iter().map(|event| &*event.route.topic).collect())
    }

    /// Has the next send use a new producer.
    pub(super) fn retire(&self, failed: &Arc<Producer>) {
        self.producers.retire(failed);
    }

    /// Ends every wait for a report, now and from now on.
    pub fn give_up(&self) {
        self.has_given_up.store(true, Ordering::Relaxed);
    }

    fn deliver(&self, producer: &Arc<Producer>, events: &[Sendable<'_>], outcome: &mut Outcome) {
        // A compacted topic refuses a record with no key, and that would put its neighbours out of order.
        let (doomed, others): (Vec<_>, Vec<_>) = events
            .iter()
            .partition(|event| event.key.is_none() && self.producers.is_compacted(&event.route.topic));
        for group in [others, doomed] {
            if outcome.outage.is_none() {
                self.send_splitting(producer, &group, outcome);
            }
        }
        if outcome.outage.is_some() {
            return self.producers.retire(producer);
        }
        outcome.rejected.iter().for_each(|(index, _)| _ = outcome.oversize.remove(index));
        let delayed = events.iter().filter(|event| outcome.oversize.contains(&event.route.index));
        for topic in BTreeSet::from_iter(delayed.map(|event| &*event.route.topic)) {
            self.producers.batch_was_too_large(topic);
        }
    }

    fn own_partition(&self, event: EventRef<'_>) -> Result<Option<i32>, String> {
        let Some(header) = &self.layout.partition_header else { return Ok(None) };
        let parse = |text: &str| text.parse().ok().filter(|number| *number >= 0);
        let refusal = || format!("its header `{header}` is not the number of a partition");
        event.headers.get(header).map(|text| parse(text).ok_or_else(refusal)).transpose()
    }

    /// A broker refuses a whole request for one record's sake, so suspects go again in halves.
    fn send_splitting(&self, producer: &Producer, events: &[&Sendable<'_>], outcome: &mut Outcome) {
        let (mut suspects, mut partition_counts) = (Vec::new(), BTreeMap::new());
        for (event, failure) in events.iter().zip(self.send_all(producer, events, || false)) {
            let (index, topic) = (event.route.index, &*event.route.topic);
            let Some(code) = failure else {
                outcome.delivered.push(index);
                continue;
            };
            if blames_a_record(code) && events.len() > 1 {
                outcome.oversize.extend(blames_size(code).then_some(index));
                suspects.push(*event);
            } else if is_hopeless(producer, event, code, &mut partition_counts) {
                outcome.rejected.push((index, refusal(event, code)));
            } else if outcome.outage.is_none() {
                outcome.outage = Some(undelivered(producer, topic, code));
            }
        }
        for half in suspects.chunks(suspects.len().div_ceil(2).max(1)) {
            if outcome.outage.is_none() {
                self.send_splitting(producer, half, outcome);
            }
        }
    }

    /// The failure of each event, if any. The client reports on every record by `delivery.timeout.ms`.
    pub(super) fn send_all(
        &self,
        producer: &Producer,
        events: &[&Sendable<'_>],
        is_futile: impl Fn() -> bool,
    ) -> Vec<Option<Code>> {
        let (producer, (sender, reports)) = (producer.handle(), mpsc::channel());
        let has_given_up = || self.has_given_up.load(Ordering::Relaxed) || is_futile();
        let mut datum = Vec::new();
        for (index, event) in events.iter().enumerate() {
            let mut record = self.record(event, &mut datum, Slot { index, failures: sender.clone() });
            while let Err((error, unsent)) = producer.send(record) {
                if code_of(&error) != Code::QueueFull || producer.in_flight_count() == 0 || has_given_up() {
                    unsent.delivery_opaque.fail(code_of(&error));
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
                record = unsent;
            }
        }
        drop(sender);
        let mut failures = vec![None; events.len()];
        loop {
            match reports.recv_timeout(GIVE_UP_CHECK) {
                Ok((index, code)) => failures[index] = Some(code),
                Err(RecvTimeoutError::Disconnected) => return failures,
                Err(RecvTimeoutError::Timeout) if has_given_up() => {
                    producer.purge(PurgeConfig::default().queue().inflight());
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    fn record<'a>(
        &self,
        Sendable { route, event, key, own_partition }: &'a Sendable<'_>,
        datum: &'a mut Vec<u8>,
        slot: Slot,
    ) -> BaseRecord<'a, [u8], [u8], Box<Slot>> {
        let layout = &self.layout;
        let mut record = BaseRecord::with_opaque_to(&route.topic, Box::new(slot)).payload(event.body);
        if layout.flume_format {
            datum.clear();
            put_event(datum, *event);
            record.payload = Some(datum);
        } else if event.body.is_empty() && event.headers.get(format::TOMBSTONE_HEADER) == Some("true") {
            record.payload = None;
        }
        record.key = key.as_deref();
        record.partition = own_partition.or(layout.default_partition.map(i32::from));
        let timestamp = layout.timestamp_header.as_ref().and_then(|header| event.headers.get(header));
        record.timestamp = timestamp.and_then(|text| text.parse().ok()).filter(|millis| *millis > 0);
        for (ours, key) in &layout.headers {
            if let Some(value) = event.headers.get(ours).map(format::text_to_bytes) {
                let headers = record.headers.take().unwrap_or_else(OwnedHeaders::new);
                record.headers = Some(headers.insert(Header { key, value: Some(&*value) }));
            }
        }
        record
    }
}

/// Whether Kafka will never take the event, which failed for its own sake.
pub(super) fn is_hopeless<'a>(
    producer: &Producer,
    event: &'a Sendable<'_>,
    code: Code,
    partition_counts: &mut BTreeMap<&'a str, Option<usize>>,
) -> bool {
    match code {
        // A broker with access rules does not reveal whether a forbidden topic exists.
        Code::UnknownTopic
        | Code::UnknownTopicOrPartition
        | Code::InvalidTopic
        | Code::TopicAuthorizationFailed => event.route.own_topic,
        Code::UnknownPartition => event.own_partition.is_some_and(|partition| {
            let topic = &*event.route.topic;
            let count = partition_counts.entry(topic).or_insert_with(|| partition_count(producer, topic));
            count.is_some_and(|count| partition as usize >= count)
        }),
        _ => blames_a_record(code),
    }
}

pub(super) fn refusal(event: &Sendable<'_>, code: Code) -> String {
    format!("Kafka refuses it for the topic `{}`: {code}", event.route.topic)
}

/// Asked afresh, since partitions may have been added.
fn partition_count(producer: &Producer, topic: &str) -> Option<usize> {
    let metadata = producer.handle().client().fetch_metadata(Some(topic), REQUEST_TIMEOUT).ok()?;
    metadata.topics().first().filter(|topic| topic.error().is_none()).map(|topic| topic.partitions().len())
}

pub(super) fn undelivered(producer: &Producer, topic: &str, code: Code) -> Error {
    let hint = match code {
        Code::UnknownTopic | Code::UnknownTopicOrPartition => "; create the topic".into(),
        Code::UnknownPartition => "; see to `defaultPartitionId`".into(),
        UNCONFIRMED => "; it confirmed only later ones".into(),
        _ => producer.reporter().last_error(),
    };
    Error::Undelivered { topic: topic.to_owned(), code, hint }
}

pub(super) fn blames_size(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

pub(super) fn blames_a_record(code: Code) -> bool {
    use Code::{InvalidDifferentRecord, InvalidMessage, InvalidRecord, InvalidTimestamp};
    blames_size(code)
        || matches!(code, InvalidMessage | InvalidRecord | InvalidDifferentRecord | InvalidTimestamp)
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    use super::*;
    use crate::config::{Context, Table, Value};
    use crate::event::Event;
    use crate::kafka::{Role, Servers};

    /// A real broker does this only in the instant in which it takes a partition over.
    #[test]
    fn a_refused_request_is_not_delivered_by_the_success_of_the_next() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("logs", 1, 1).unwrap();
        cluster.broker_round_trip_time(1, Duration::from_millis(50)).unwrap();
        let not_yet_leader = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION;
        cluster.request_errors(RDKafkaApiKey::Produce, &[not_yet_leader]);
        let servers = Servers::parse(&cluster.bootstrap_servers()).unwrap();
        let settings = Table([("batch.num.messages".into(), "1".into())].into());
        let context = Context::from_pairs([("type", "kafka")]);
        let client = Client::new(&context, Role::Producer, &servers, settings, &[]).unwrap();
        let publisher = Publisher::new(&client, Layout::default()).unwrap();

        let batch = Batch::from_iter(&["a", "b", "c"].map(Event::new));
        let routes = (0..3).map(|index| Route { index, topic: "logs".into(), own_topic: false });
        let outcome = publisher.publish(&batch, routes);
        let producer = publisher.producers.for_topics(&BTreeSet::new()).unwrap();
        let (_, stored) = producer.handle().client().fetch_watermarks("logs", 0, REQUEST_TIMEOUT).unwrap();
        println!("{stored} of 3 are stored");
        assert_eq!((outcome.delivered.len() as i64, outcome.outage.is_none()), (stored, stored == 3));
    }
}
