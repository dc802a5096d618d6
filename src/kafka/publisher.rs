//! Sending events, and learning what became of each.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientContext, Message};

use super::client::Reporter;
use super::{Client, Error, REQUEST_TIMEOUT, Topic, format};
use crate::event::{Batch, EventRef};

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
}

/// A producer that any number of threads may share.
pub(crate) struct Publisher {
    producer: ThreadedProducer<Reports>,
    layout: Layout,
}

struct Sendable<'a> {
    route: Route<'a>,
    event: EventRef<'a>,
    own_partition: Option<i32>,
}

impl Publisher {
    pub fn new(client: &Client, layout: Layout) -> Result<Self, Error> {
        let idempotent = client.get("enable.idempotence").eq_ignore_ascii_case("true");
        Ok(Self { producer: client.create(Reports { reporter: client.reporter(), idempotent })?, layout })
    }

    /// Sends the routed events, and waits for the report on each.
    pub fn publish<'a>(&self, batch: &'a Batch, routes: impl IntoIterator<Item = Route<'a>>) -> Outcome {
        let (mut outcome, mut sendable) = (Outcome::default(), Vec::with_capacity(batch.len()));
        for route in routes {
            let event = batch.get(route.index).expect("routes name events of the batch");
            match Topic::check(&route.topic).and_then(|()| self.own_partition(event)) {
                Ok(own_partition) => sendable.push(Sendable { route, event, own_partition }),
                Err(reason) => outcome.rejected.push((route.index, reason)),
            }
        }
        self.settle(&Vec::from_iter(&sendable), &mut outcome);
        outcome.rejected.sort();
        outcome
    }

    /// Fails once the producer can send no more.
    pub fn check(&self) -> Result<(), Error> {
        self.producer.client().fatal_error().map_or(Ok(()), |(_, cause)| Err(Error::Fatal(cause)))
    }

    /// Ends every wait for a report.
    pub fn give_up(&self) {
        self.producer.purge(PurgeConfig::default().queue().inflight());
    }

    fn own_partition(&self, event: EventRef<'_>) -> Result<Option<i32>, String> {
        let Some(header) = &self.layout.partition_header else { return Ok(None) };
        let parse = |text: &str| text.parse().ok().filter(|number| *number >= 0);
        let refusal = || format!("its header `{header}` is not the number of a partition");
        event.headers.get(header).map(|text| parse(text).ok_or_else(refusal)).transpose()
    }

    /// A broker refuses a whole request for one record's sake, so suspects go again in halves.
    fn settle(&self, events: &[&Sendable<'_>], outcome: &mut Outcome) {
        let (mut suspects, mut partition_counts) = (Vec::new(), BTreeMap::new());
        for (event, failure) in events.iter().zip(self.send_all(events)) {
            let (index, topic) = (event.route.index, &*event.route.topic);
            let Some(code) = failure else {
                outcome.delivered.push(index);
                continue;
            };
            let hopeless = match code {
                _ if blames_a_record(code) && events.len() > 1 => {
                    suspects.push(*event);
                    continue;
                }
                Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::InvalidTopic => {
                    event.route.own_topic
                }
                Code::UnknownPartition => event.own_partition.is_some_and(|partition| {
                    let count = partition_counts.entry(topic).or_insert_with(|| self.partition_count(topic));
                    count.is_some_and(|count| partition as usize >= count)
                }),
                _ => blames_a_record(code),
            };
            if hopeless {
                outcome.rejected.push((index, format!("Kafka refuses it for the topic `{topic}`: {code}")));
            } else if outcome.outage.is_none() {
                outcome.outage = Some(self.undelivered(topic, code));
            }
        }
        for half in suspects.chunks(suspects.len().div_ceil(2).max(1)) {
            if outcome.outage.is_none() {
                self.settle(half, outcome);
            }
        }
    }

    /// Asked afresh, since partitions may have been added.
    fn partition_count(&self, topic: &str) -> Option<usize> {
        let metadata = self.producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT).ok()?;
        metadata
            .topics()
            .first()
            .filter(|topic| topic.error().is_none())
            .map(|topic| topic.partitions().len())
    }

    fn undelivered(&self, topic: &str, code: Code) -> Error {
        let last_error = self.producer.context().reporter.take_last_error();
        let hint = match code {
            Code::UnknownTopic | Code::UnknownTopicOrPartition => "; create the topic".into(),
            Code::UnknownPartition => "; see to `defaultPartitionId`".into(),
            UNCONFIRMED => "; it confirmed only later ones".into(),
            _ if last_error.is_empty() => String::new(),
            _ => format!("; the client's last error was: {last_error}"),
        };
        Error::Undelivered { topic: topic.to_owned(), code, hint }
    }

    /// The failure of each event, if any. The client reports on every record by `delivery.timeout.ms`.
    fn send_all(&self, events: &[&Sendable<'_>]) -> Vec<Option<Code>> {
        let tally = Tally { awaited: events.len(), failures: vec![None; events.len()] };
        let pending = Arc::new(Pending { tally: Mutex::new(tally), complete: Condvar::new() });
        let mut datum = Vec::new();
        for (slot, event) in events.iter().enumerate() {
            let mut record = self.record(event, &mut datum, Box::new((Arc::clone(&pending), slot)));
            while let Err((error, unsent)) = self.producer.send(record) {
                if code_of(&error) != Code::QueueFull || self.producer.in_flight_count() == 0 {
                    pending.report(slot, Some(code_of(&error)));
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
                record = unsent;
            }
        }
        let mut tally = pending.tally.lock();
        pending.complete.wait_while(&mut tally, |tally| tally.awaited > 0);
        std::mem::take(&mut tally.failures)
    }

    fn record<'a>(
        &self,
        Sendable { route, event, own_partition }: &'a Sendable<'_>,
        datum: &'a mut Vec<u8>,
        slot: Slot,
    ) -> BaseRecord<'a, str, [u8], Slot> {
        let layout = &self.layout;
        let mut record = BaseRecord::with_opaque_to(&route.topic, slot).payload(event.body);
        if layout.flume_format {
            datum.clear();
            format::write(datum, *event);
            record.payload = Some(datum);
        }
        record.key = event.headers.get(format::KEY_HEADER);
        record.partition = own_partition.or(layout.default_partition.map(i32::from));
        let timestamp = layout.timestamp_header.as_ref().and_then(|header| event.headers.get(header));
        record.timestamp = timestamp.and_then(|text| text.parse().ok()).filter(|millis| *millis > 0);
        for (ours, key) in &layout.headers {
            if let value @ Some(_) = event.headers.get(ours) {
                let headers = record.headers.take().unwrap_or_else(OwnedHeaders::new);
                record.headers = Some(headers.insert(Header { key, value }));
            }
        }
        record
    }
}

fn blames_a_record(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidMessage
            | Code::InvalidRecord
            | Code::InvalidDifferentRecord
            | Code::InvalidTimestamp
    )
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// The reports on one round of sends.
struct Pending {
    tally: Mutex<Tally>,
    complete: Condvar,
}

struct Tally {
    awaited: usize,
    failures: Vec<Option<Code>>,
}

type Slot = Box<(Arc<Pending>, usize)>;

impl Pending {
    fn report(&self, slot: usize, failure: Option<Code>) {
        let mut tally = self.tally.lock();
        tally.failures[slot] = failure;
        tally.awaited -= 1;
        if tally.awaited == 0 {
            self.complete.notify_one();
        }
    }
}

struct Reports {
    reporter: Reporter,
    idempotent: bool,
}

/// An idempotent librdkafka reports a failed request as delivered, with no offset, once a later one
/// succeeds. But a broker that has just become the leader lets a new producer start at any sequence
/// number, so those records may be nowhere.
const UNCONFIRMED: Code = Code::OutOfOrderSequenceNumber;

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.reporter.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(&error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Slot;

    fn delivery(&self, result: &DeliveryResult<'_>, slot: Slot) {
        let failure = match result {
            Ok(record) => (self.idempotent && record.offset() < 0).then_some(UNCONFIRMED),
            Err((error, _)) => Some(code_of(error)),
        };
        slot.0.report(slot.1, failure);
    }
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
        let (_, stored) = publisher.producer.client().fetch_watermarks("logs", 0, REQUEST_TIMEOUT).unwrap();
        println!("{stored} of 3 are stored");
        assert_eq!((outcome.delivered.len() as i64, outcome.outage.is_none()), (stored, stored == 3));
    }
}
