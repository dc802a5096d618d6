//! Sending events in one of Kafka's transactions, together with a receipt that tells later whether it committed.
//!
//! The receipt is the text of an offset, in a consumer group that has the transactional id for its name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};

use super::position::{ask, read_list};
use super::producer::{Producer, code_of};
use super::publisher::{Sendable, blames_a_record, blames_size, is_hopeless, refusal, undelivered};
use super::reporter::Reporter;
use super::watcher::is_missing;
use super::{Client, Error, Layout, Partition, Publisher, REQUEST_TIMEOUT, Route, within};
use crate::api::{ChannelError, ComponentError, Refusal};
use crate::event::Batch;

/// The longest wait for a transaction's coordinator.
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_MISSING_TOPICS: usize = 10_000;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a transaction leaves in Kafka if it commits, until the next one with its id does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    /// Kafka keeps offsets only for topics that exist, so this is one that the transaction writes to.
    pub topic: String,
    pub text: String,
}

impl Receipt {
    fn to_offsets(&self) -> Result<TopicPartitionList, KafkaError> {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(&self.topic, 0);
        element.set_metadata(&self.text);
        element.set_offset(Offset::Offset(0))?;
        Ok(list)
    }
}

/// Why a transaction is not known to have committed.
pub(crate) enum Failure {
    /// It is aborted, since Kafka will never take these events. It may take the others.
    Rejected(Vec<(usize, String)>),
    /// Unless this is a [`Refusal`], the transaction may be open or committed, and only [`Transactor::end`] tells.
    Other(ComponentError),
}

impl<E: Into<ComponentError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

/// A producer with a transactional id.
pub(crate) struct Transactor {
    publisher: Publisher,
    client: Client,
    group: Arc<ConsumerGroupMetadata>,
    /// The topics that have been waited for in vain.
    missing: BTreeSet<String>,
}

impl Transactor {
    pub fn new(client: &Client, layout: Layout, transactional_id: &str) -> Result<Self, Error> {
        let client = client.with("transactional.id", transactional_id);
        let publisher = Publisher::new(&client, layout)?;
        take_over(&*publisher.producer_for(&[])?, &client)?;
        let group = with_group(&client.without("bootstrap.servers"), Consumer::group_metadata)?;
        let group = group.ok_or_else(|| Error::Settings("it has no group for the position".into()))?;
        Ok(Self { publisher, client, group: group.into(), missing: BTreeSet::new() })
    }

    /// Shuts out the last producer with this id, aborts what it left open, and says whether it committed `receipt`.
    pub fn end(client: &Client, transactional_id: &str, receipt: Option<&Receipt>) -> Result<bool, Error> {
        let client = client.with("transactional.id", transactional_id);
        match (take_over(&Producer::new(&client, 1)?, &client), receipt) {
            // The rights have moved to another prefix. The broker aborts the transaction when its time is up.
            (Err(Error::Transaction { code: Code::TransactionalIdAuthorizationFailed, .. }), None) => {
                Ok(false)
            }
            (outcome, None) => outcome.map(|()| false),
            (outcome, Some(receipt)) => outcome.and_then(|()| has_receipt(&client, receipt)),
        }
    }

    /// Commits the routed events and the receipt, or none of them. `announce` is called when only the commit is left.
    pub fn publish(
        &mut self,
        batch: &Batch,
        routes: &[Route<'_>],
        receipt: &Receipt,
        announce: impl FnOnce() -> Result<(), ChannelError>,
    ) -> Result<(), Failure> {
        let (events, mut rejected) = self.publisher.prepare(batch, routes.iter().cloned());
        rejected.extend(self.without_topic(&events)?);
        if !rejected.is_empty() {
            return Err(Failure::Rejected(rejected));
        }
        let producer = self.publisher.producer_for(&events)?;
        take_over(&producer, &self.client)?;
        let (handle, timeout) = (producer.handle(), timeout(&self.client));
        handle
            .begin_transaction()
            .map_err(|cause| failure("begin a transaction", &producer, &self.client, &cause))?;
        if let Err(failure) = self.fill(&producer, &events, receipt).and_then(|()| Ok(announce()?)) {
            // A new producer aborts it too, but consumers wait until then.
            if let Err(error) = handle.abort_transaction(timeout.min(REQUEST_TIMEOUT)) {
                log::debug!("{}: cannot abort a transaction: {error}", producer.reporter().name);
            }
            // Its sequence numbers may have a gap, and a copy of its abort that comes late would hit its next transaction.
            self.publisher.retire(&producer);
            return Err(failure);
        }
        let committed = handle.commit_transaction(timeout);
        Ok(committed.map_err(|cause| failure("commit a transaction", &producer, &self.client, &cause))?)
    }

    /// The events that name a topic which was missing and still is. A new producer would wait for it once more.
    fn without_topic(&mut self, events: &[Sendable<'_>]) -> Result<Vec<(usize, String)>, Error> {
        let suspects =
            events.iter().filter(|it| it.route.own_topic && self.missing.contains(&*it.route.topic));
        let (suspects, mut is_gone) = (Vec::from_iter(suspects), BTreeMap::new());
        for topic in BTreeSet::from_iter(suspects.iter().map(|event| &*event.route.topic)) {
            let answer = self
                .publisher
                .producer_for(&[])?
                .handle()
                .client()
                .fetch_metadata(Some(topic), REQUEST_TIMEOUT);
            let answer = answer.map_err(Error::of("look for a topic"))?;
            let code = answer.topics().first().and_then(|topic| topic.error()).map(Code::from);
            match code.filter(|code| is_missing(*code)) {
                Some(code) => _ = is_gone.insert(topic, code),
                None => _ = self.missing.remove(topic),
            }
        }
        let reject = |event: &&Sendable<'_>| {
            Some((event.route.index, refusal(event, *is_gone.get(&*event.route.topic)?)))
        };
        Ok(suspects.iter().filter_map(reject).collect())
    }

    /// Adds the events and the receipt to the transaction.
    fn fill(
        &mut self,
        producer: &Arc<Producer>,
        events: &[Sendable<'_>],
        receipt: &Receipt,
    ) -> Result<(), Failure> {
        // Once the client has given a transaction up, it tells why to any call. It may then sit on some records.
        let doom = || match producer.handle().begin_transaction() {
            Err(KafkaError::Transaction(cause)) if cause.txn_requires_abort() || cause.is_fatal() => {
                Some(cause)
            }
            _ => None,
        };
        let reports = self.publisher.send_all(producer, &Vec::from_iter(events), || doom().is_some());
        let failures = events.iter().zip(reports).filter_map(|(event, code)| Some((event, code?)));
        let (dropped, failures): (Vec<_>, Vec<_>) = failures
            .partition(|(_, code)| matches!(code, Code::PurgeQueue | Code::PurgeInflight | Code::State));
        if !failures.is_empty() {
            if self.missing.len() > MAX_MISSING_TOPICS {
                self.missing.clear();
            }
            let missing = failures.iter().filter(|(_, code)| is_missing(*code));
            self.missing.extend(missing.map(|(event, _)| event.route.topic.to_string()));
            return Err(judge(producer, &failures, events.len()));
        }
        match (doom(), dropped.first()) {
            (Some(cause), _) => {
                Err(self.judge_transaction(producer, events, &KafkaError::Transaction(cause)))
            }
            (None, Some((event, code))) => Err(undelivered(producer, &event.route.topic, *code).into()),
            (None, None) => Ok(self.send_receipt(producer, receipt)?),
        }
    }

    fn send_receipt(&self, producer: &Arc<Producer>, receipt: &Receipt) -> Result<(), Error> {
        const ACTION: &str = "store the position";
        let (sender, group, receipt) = (Arc::clone(producer), Arc::clone(&self.group), receipt.clone());
        let timeout = timeout(&self.client);
        // The client ignores the time limit while it looks for the group's coordinator.
        let stored = within(timeout, move || {
            sender.handle().send_offsets_to_transaction(&receipt.to_offsets()?, &group, timeout)
        })?;
        stored.ok_or(Error::Silent(ACTION))?.map_err(|cause| failure(ACTION, producer, &self.client, &cause))
    }

    /// The coordinator refuses a topic without naming it.
    fn judge_transaction(&self, producer: &Producer, events: &[Sendable<'_>], cause: &KafkaError) -> Failure {
        let (code, error) = (code_of(cause), failure("send events", producer, &self.client, cause));
        match events {
            _ if code != Code::TopicAuthorizationFailed => error.into(),
            [event] => judge(producer, &[(event, code)], 1),
            _ if events.iter().any(|event| event.route.own_topic) => {
                Refusal::Invalid(error.to_string()).into()
            }
            _ => error.into(),
        }
    }
}

/// Whose fault it is that these events failed, of `sent` in all.
fn judge(producer: &Producer, failures: &[(&Sendable<'_>, Code)], sent: usize) -> Failure {
    let (mut rejected, mut suspect, mut partition_counts) = (Vec::new(), None, Default::default());
    for &(event, code) in failures {
        // A broker refuses a whole request for one record's sake.
        if blames_a_record(code) && sent > 1 {
            suspect = Some((event, code));
        } else if is_hopeless(producer, event, code, &mut partition_counts) {
            rejected.push((event.route.index, refusal(event, code)));
        } else {
            return undelivered(producer, &event.route.topic, code).into();
        }
    }
    match suspect.filter(|_| rejected.is_empty()) {
        Some((event, code)) if blames_size(code) => Refusal::TooLarge(refusal(event, code)).into(),
        Some((event, code)) => Refusal::Invalid(refusal(event, code)).into(),
        None => Failure::Rejected(rejected),
    }
}

fn timeout(client: &Client) -> Duration {
    client.delivery_timeout().min(MAX_TIMEOUT)
}

/// Makes the producer the one that holds its transactional id, unless it has been that.
fn take_over(producer: &Producer, client: &Client) -> Result<(), Error> {
    if producer.has_transactions.get().is_none() {
        let begun = producer.handle().init_transactions(timeout(client));
        begun.map_err(|cause| failure("start transactions", producer, client, &cause))?;
        producer.has_transactions.get_or_init(|| ());
    }
    Ok(())
}

fn failure(action: &'static str, producer: &Producer, client: &Client, cause: &KafkaError) -> Error {
    Error::of_transaction(action, client.get("transactional.id"), cause, &producer.reporter().last_error())
}

fn has_receipt(client: &Client, receipt: &Receipt) -> Result<bool, Error> {
    let partition = [Partition::new(&receipt.topic, 0)];
    match with_group(client, |group| ask(&partition, |list| group.committed_offsets(list, timeout(client))))?
    {
        Ok(list) => Ok(read_list(&list, |_, text| text.to_owned()).get(&partition[0]) == Some(&receipt.text)),
        // The receipt has gone with its topic.
        Err(cause) if code_of(&cause) == Code::UnknownTopicOrPartition => Ok(false),
        Err(cause) => {
            Err(Error::of_transaction("read the position", client.get("transactional.id"), &cause, ""))
        }
    }
}

/// Lends a consumer of the receipts' group, which it never joins.
fn with_group<T>(client: &Client, call: impl FnOnce(&BaseConsumer<Reporter>) -> T) -> Result<T, Error> {
    let client = client.with("group.id", client.get("transactional.id")).without("transactional.id");
    // It then waits for the offsets of a transaction that is still being committed.
    let client = client.with("isolation.level", "read_committed").with("enable.auto.commit", "false");
    let consumer = client.create((), log::Level::Debug)?;
    let answer = call(&consumer);
    within(CLOSE_TIMEOUT, move || drop(consumer))?;
    Ok(answer)
}
