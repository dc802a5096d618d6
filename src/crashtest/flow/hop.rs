//! The hop from one channel to another, over a network that loses, delays and repeats messages.
//!
//! Its ends are those of the `avro` sink and source, without their sockets and encoding.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Batch;
use crate::api::{
    Batching, ChannelError, ComponentError, CursorStore, Delivery, Environment, EventId, Guarantee, Intake,
    Sink,
};
use crate::flow::{ChannelProcessor, Link, Routing};
use crate::sink::outgoing_ids::OutgoingIds;

/// What befalls one request. The sender gets an answer to none of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mishap {
    LostRequest,
    LostAnswer,
    /// It arrives at some later time, perhaps after its retry or after a crash.
    LateRequest,
}

struct Request {
    batch: Batch,
    ids: Vec<Option<EventId>>,
}

/// It outlasts the agents at its ends.
#[derive(Default)]
pub(super) struct Network {
    /// For the next requests.
    pub coming: VecDeque<Mishap>,
    late: VecDeque<Request>,
    /// Set when a request has failed for a mishap or a full channel, which is no fault of either agent's.
    pub has_failed: bool,
    /// Set when the receiver has left out events that it had.
    pub has_dropped_duplicates: bool,
}

impl Network {
    pub fn lose_late_requests(&mut self) {
        self.late.clear();
    }
}

/// The receiving end.
#[derive(Clone)]
pub(super) struct Receiver {
    environment: Environment,
    routing: Arc<Routing>,
    pub network: Arc<Mutex<Network>>,
}

impl Receiver {
    pub fn new(environment: Environment, channel: Link, network: Arc<Mutex<Network>>) -> Self {
        Self { environment, routing: Arc::new(Routing::replicating(vec![channel])), network }
    }

    fn receive(&self, Request { batch, ids }: &Request) -> Result<Vec<EventId>, ChannelError> {
        let intake = ChannelProcessor::with_routing(&self.environment, Arc::clone(&self.routing))?;
        let (outcome, mut network) = (intake.put_once(batch, ids), self.network.lock());
        network.has_failed |= matches!(outcome, Err(ChannelError::Full(_)));
        network.has_dropped_duplicates |= outcome.as_ref().is_ok_and(|known| !known.is_empty());
        outcome
    }

    /// Has the oldest late request arrive, if there is one.
    pub fn receive_late(&self) -> Result<(), ChannelError> {
        let request = self.network.lock().late.pop_front();
        request.map_or(Ok(()), |request| self.receive(&request).map(drop))
    }
}

pub(super) struct HopSink {
    ids: OutgoingIds,
    receiver: Receiver,
    batch_size: usize,
}

impl HopSink {
    pub fn new(environment: &Environment, receiver: Receiver, batch_size: usize) -> Self {
        Self { ids: OutgoingIds::new(environment), receiver, batch_size }
    }
}

impl Sink for HopSink {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        Ok(self.ids.load(cursors)?)
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let Receiver { network, .. } = &self.receiver;
        self.ids.send(batch, delivery, |batch, _, ids, known| {
            let (request, mishap) =
                (Request { batch: batch.clone(), ids: ids.to_vec() }, network.lock().coming.pop_front());
            let receive = || self.receiver.receive(&request).map_err(ComponentError::outage);
            match mishap {
                None => return receive().map(|named| known.extend(named)),
                Some(Mishap::LostRequest) => {}
                Some(Mishap::LostAnswer) => drop(receive()?),
                Some(Mishap::LateRequest) => network.lock().late.push_back(request),
            }
            network.lock().has_failed = true;
            Err(ComponentError::outage("the next agent did not answer"))
        })
    }

    fn abort(&mut self) {}

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn batching(&self) -> Batching {
        Batching::per_take(Some(self.batch_size))
    }
}
