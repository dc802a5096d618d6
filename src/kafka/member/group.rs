//! librdkafka's consumer, with rebalances that wait for their answer and calls that end in time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;

use crate::api::Waker;
use crate::kafka::position::list_of;
use crate::kafka::reporter::Reporter;
use crate::kafka::{Client, Error, Partition, REQUEST_TIMEOUT, within};

const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// What the group asks. It waits for the member's answer.
#[derive(Clone)]
pub(crate) enum Change {
    Assign(Vec<Partition>),
    Revoke(Vec<Partition>),
}

type Handle = BaseConsumer<Reporter<Callbacks>>;

/// Dropping it leaves the group.
pub(super) struct GroupConsumer {
    /// Only `drop` empties it.
    handle: Option<Arc<Handle>>,
}

impl GroupConsumer {
    /// `waker` is woken when there is something to poll.
    pub fn new(client: &Client, waker: Waker) -> Result<Self, Error> {
        let mut handle: Handle = client.create(Callbacks::default(), log::Level::Warn)?;
        handle.set_nonempty_callback(move || waker.wake());
        Ok(Self { handle: Some(Arc::new(handle)) })
    }

    pub fn handle(&self) -> &Arc<Handle> {
        self.handle.as_ref().expect("the consumer has not been dropped")
    }

    pub fn reporter(&self) -> &Reporter<Callbacks> {
        self.handle().context()
    }

    pub fn change(&self) -> Option<Change> {
        self.reporter().callbacks.change.lock().clone()
    }

    /// The next record that is ready. There is none while a [`change`](Self::change) waits.
    pub fn poll(&self) -> Result<Option<BorrowedMessage<'_>>, Error> {
        use RDKafkaErrorCode::{AutoOffsetReset, BadCompression, BadMessage, Fatal, NotImplemented};
        while self.reporter().callbacks.change.lock().is_none() {
            match self.handle().poll(Duration::ZERO) {
                Some(Ok(record)) => return Ok(Some(record)),
                Some(Err(KafkaError::MessageConsumption(AutoOffsetReset))) => {
                    return Err(Error::OutOfRange(self.reporter().last_error()));
                }
                // The client would go on to the records after those that it could not read.
                Some(Err(
                    cause @ (KafkaError::MessageConsumptionFatal(_)
                    | KafkaError::MessageConsumption(
                        Fatal | BadCompression | BadMessage | NotImplemented,
                    )),
                )) => return Err(Error::Request { action: "read", cause }),
                // The rest has been logged, and the client tries again by itself.
                _ if self.reporter().take_has_reported() => {}
                _ => break,
            }
        }
        Ok(None)
    }

    /// Answers the change that waits, by taking the listed partitions on or by letting them go.
    pub fn answer(&self, assign: bool, list: &TopicPartitionList) -> Result<(), Error> {
        self.reporter().callbacks.change.lock().take();
        apply(self.handle(), assign, list).map_err(Error::of("follow the group's rebalance"))
    }

    /// Left to itself, the client would wait for a lost coordinator for a whole session.
    pub fn commit(&self, list: TopicPartitionList) -> Result<(), Error> {
        const ACTION: &str = "commit offsets";
        let handle = Arc::clone(self.handle());
        let answer = within(REQUEST_TIMEOUT, move || handle.commit(&list, CommitMode::Sync))?;
        answer.ok_or(Error::Silent(ACTION))?.map_err(Error::of(ACTION))
    }
}

impl Drop for GroupConsumer {
    fn drop(&mut self) {
        let name = self.reporter().name.clone();
        self.reporter().callbacks.leaving.store(true, Ordering::Relaxed);
        let answered = match self.change() {
            Some(Change::Assign(_)) => self.answer(true, &list_of(&[])),
            Some(Change::Revoke(partitions)) => self.answer(false, &list_of(&partitions)),
            None => Ok(()),
        };
        let handle = self.handle.take();
        let left = within(LEAVE_TIMEOUT, move || drop(handle));
        if let Err(error) = answered.and(left).and_then(|left| left.ok_or(Error::Silent("leave the group"))) {
            log::warn!("{name}: {error}");
        }
    }
}

fn apply(handle: &Handle, assign: bool, list: &TopicPartitionList) -> KafkaResult<()> {
    match (handle.rebalance_protocol(), assign) {
        (RebalanceProtocol::Cooperative, true) => handle.incremental_assign(list),
        (RebalanceProtocol::Cooperative, false) => handle.incremental_unassign(list),
        (_, true) => handle.assign(list),
        (_, false) => handle.unassign(),
    }
}

#[derive(Default)]
pub(super) struct Callbacks {
    change: Mutex<Option<Change>>,
    /// Nobody is left to answer a change.
    leaving: AtomicBool,
}

impl ConsumerContext for Reporter<Callbacks> {
    fn rebalance(&self, handle: &Handle, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assign = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.callbacks.leaving.load(Ordering::Relaxed) {
            if let Err(error) = apply(handle, assign, list) {
                log::warn!("{}: cannot leave the group in good order: {error}", self.name);
            }
            return;
        }
        let partitions = list.elements().iter().map(Partition::of).collect();
        *self.callbacks.change.lock() =
            Some(if assign { Change::Assign(partitions) } else { Change::Revoke(partitions) });
    }
}
