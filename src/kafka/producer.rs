//! librdkafka's producer, kept to batches that its topics accept, and the report on each record.
//!
//! A broker refuses a batch that is over its topic's `max.message.bytes`, and takes the next. The refused
//! records would then arrive late. Java's producer splits such a batch in place, and librdkafka cannot.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{Producer as _, ProducerContext, ThreadedProducer};

use super::native;
use super::reporter::Reporter;
use super::watcher::is_missing;
use super::{Client, Error, REQUEST_TIMEOUT, within};
use crate::backoff::Failures;

/// librdkafka's default `batch.size`.
const LARGE_BATCH_BYTES: usize = 1_000_000;
/// Java's, which any topic that Java's producers write to is likely to accept.
const SMALL_BATCH_BYTES: usize = 16_384;
const MAX_REMEMBERED_TOPICS: usize = 10_000;
/// Keeps a cluster that does not answer about its topics from delaying every batch.
const PAUSE_AFTER_NO_ANSWER: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One client. Dropping it never takes long.
pub(super) struct Producer {
    /// Only `drop` empties it.
    handle: Option<ThreadedProducer<Reporter<Reports>>>,
    batch_bytes: usize,
    /// Set once it has taken its transactional id over.
    pub has_transactions: OnceLock<()>,
}

impl Producer {
    pub fn new(client: &Client, batch_bytes: usize) -> Result<Self, Error> {
        let idempotent = client.get("enable.idempotence").eq_ignore_ascii_case("true");
        let client = client.with("batch.size", &batch_bytes.to_string());
        let handle = client.create(Reports { idempotent }, log::Level::Warn)?;
        Ok(Self { handle: Some(handle), batch_bytes, has_transactions: OnceLock::new() })
    }

    pub fn handle(&self) -> &ThreadedProducer<Reporter<Reports>> {
        self.handle.as_ref().expect("the producer has not been dropped")
    }

    pub fn reporter(&self) -> &Reporter<Reports> {
        self.handle().context()
    }
}

impl Drop for Producer {
    /// Closing waits for the client's threads, and one of them may be looking a host name up.
    fn drop(&mut self) {
        let (name, handle) = (self.reporter().name.clone(), self.handle.take());
        if let Err(error) = within(CLOSE_TIMEOUT, move || drop(handle)) {
            log::warn!("{name}: {error}");
        }
    }
}

#[derive(Clone, Copy)]
struct TopicRules {
    batch_bytes: usize,
    /// If not, the broker would not say, and `batch_bytes` is a guess.
    is_known: bool,
    is_compacted: bool,
}

/// The current producer. It is replaced when a topic needs smaller batches, and after an outage.
pub(super) struct Producers {
    client: Client,
    /// The `batch.size` that the user set.
    wanted_bytes: Option<usize>,
    current: Mutex<Option<Arc<Producer>>>,
    rules: Mutex<HashMap<String, TopicRules>>,
    unanswered: Mutex<Failures>,
}

impl Producers {
    pub fn new(client: &Client) -> Result<Self, Error> {
        let wanted_bytes = client.get("batch.size").parse().ok();
        let (current, rules, unanswered) = Default::default();
        let producers = Self { client: client.clone(), wanted_bytes, current, rules, unanswered };
        producers.current(None).map(|_| producers)
    }

    /// A producer whose batches fit these topics, and all earlier ones.
    pub fn for_topics(&self, topics: &BTreeSet<&str>) -> Result<Arc<Producer>, Error> {
        let guess = self.wanted_bytes.unwrap_or(SMALL_BATCH_BYTES);
        self.learn(topics, guess)?;
        let rules = self.rules.lock();
        let guessed = topics.iter().any(|topic| !rules.contains_key(*topic)).then_some(guess);
        let batch_bytes = rules.values().map(|rules| rules.batch_bytes).chain(guessed).min();
        drop(rules);
        self.current(batch_bytes)
    }

    fn current(&self, batch_bytes: Option<usize>) -> Result<Arc<Producer>, Error> {
        let most = self.wanted_bytes.unwrap_or(LARGE_BATCH_BYTES);
        let (batch_bytes, mut current) = (batch_bytes.map(|bytes| bytes.clamp(1, most)), self.current.lock());
        let fits = |producer: &&Arc<Producer>| batch_bytes.is_none_or(|bytes| bytes == producer.batch_bytes);
        if let Some(producer) = current.as_ref().filter(fits) {
            return Ok(Arc::clone(producer));
        }
        let producer = Producer::new(&self.client, batch_bytes.unwrap_or(most))?;
        Ok(Arc::clone(current.insert(Arc::new(producer))))
    }

    /// Asks about the topics that are new. One that is missing or gets no answer is asked about again.
    fn learn(&self, topics: &BTreeSet<&str>, guess: usize) -> Result<(), Error> {
        let mut new = topics.clone();
        new.retain(|topic| !self.rules.lock().contains_key(*topic));
        if new.is_empty() || self.unanswered.lock().within(|_| PAUSE_AFTER_NO_ANSWER) {
            return Ok(());
        }
        let producer = self.current(None)?;
        let timeout = self.client.delivery_timeout().min(REQUEST_TIMEOUT);
        let answers = match native::describe_configs(producer.handle().client(), &new, timeout) {
            Ok(answers) => answers,
            Err(KafkaError::AdminOp(code @ (Code::UnsupportedFeature | Code::UnsupportedVersion))) => {
                new.iter().map(|topic| ((*topic).to_owned(), Err(code))).collect()
            }
            Err(error) => {
                log::debug!("{}: cannot ask for the topics' limits: {error}", producer.reporter().name);
                self.unanswered.lock().add();
                return Ok(());
            }
        };
        let mut rules = self.rules.lock();
        if rules.len() > MAX_REMEMBERED_TOPICS {
            rules.retain(|topic, _| topics.contains(topic.as_str()));
        }
        for (topic, answer) in answers {
            if answer.as_ref().is_err_and(|code| is_missing(*code)) {
                continue;
            }
            if let (Err(code), None) = (&answer, self.wanted_bytes) {
                log::warn!(
                    "{}: batches are at most {guess} bytes, which is slow, since the limits of the topic `{topic}` \
                     cannot be read ({code}); grant `DescribeConfigs` on it, or set `kafka.producer.batch.size`",
                    producer.reporter().name
                );
            }
            let settings = answer.unwrap_or_default();
            let limit = settings.get("max.message.bytes").and_then(|bytes| bytes.parse().ok());
            let is_compacted =
                settings.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
            let batch_bytes = limit.unwrap_or(guess);
            rules.insert(topic, TopicRules { batch_bytes, is_known: limit.is_some(), is_compacted });
        }
        Ok(())
    }

    pub fn is_compacted(&self, topic: &str) -> bool {
        self.rules.lock().get(topic).is_some_and(|rules| rules.is_compacted)
    }

    /// Notes that the topic refused a batch for its size, and then took its records in smaller ones.
    pub fn batch_was_too_large(&self, topic: &str) {
        let mut rules = self.rules.lock();
        match rules.get_mut(topic) {
            Some(guessed) if !guessed.is_known => guessed.batch_bytes /= 2,
            _ => drop(rules.remove(topic)),
        }
    }

    /// Has the next send start afresh. A producer that has failed may never recover by itself.
    pub fn retire(&self, failed: &Arc<Producer>) {
        self.current.lock().take_if(|current| Arc::ptr_eq(current, failed));
        *self.unanswered.lock() = Failures::default();
    }
}

pub(super) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// Travels with a record, and tells its round of sends if it fails. The round is over once no slot is left, so
/// that its thread wakes once and not for each record.
pub(super) struct Slot {
    pub index: usize,
    pub failures: mpsc::Sender<(usize, Code)>,
}

impl Slot {
    pub fn fail(self, code: Code) {
        // The round listens for as long as a slot is left.
        _ = self.failures.send((self.index, code));
    }
}

pub(super) struct Reports {
    idempotent: bool,
}

/// An idempotent librdkafka reports a failed request as delivered, with no offset, once a later one
/// succeeds. But a broker that has just become the leader lets a new producer start at any sequence
/// number, so those records may be nowhere.
pub(super) const UNCONFIRMED: Code = Code::OutOfOrderSequenceNumber;

impl ProducerContext for Reporter<Reports> {
    type DeliveryOpaque = Box<Slot>;

    fn delivery(&self, result: &DeliveryResult<'_>, slot: Box<Slot>) {
        match result {
            Ok(record) if self.callbacks.idempotent && record.offset() < 0 => slot.fail(UNCONFIRMED),
            Ok(_) => {}
            Err((error, _)) => slot.fail(code_of(error)),
        }
    }
}
